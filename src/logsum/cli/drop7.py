"""The commands under `logsum drop7`."""

from typing import Any


def add_commands(commands: Any) -> None:
    """Add to the main parser's subcommands."""


def run(**arguments: Any) -> str:
    """Run a command, and return what to print."""
    raise NotImplementedError
