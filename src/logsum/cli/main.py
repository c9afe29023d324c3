"""This module runs a command, and returns its exit status: 0 done, 2 bad input, 3 no estimate, 130 interrupted."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, TextIO

import logsum
from logsum.cli import drop7
from logsum.cli.arguments import make_parser
from logsum.core.errors import InputError, NoEstimateError


def _run(command: str, arguments: dict[str, Any]) -> str:
    function = getattr(logsum, f"export_{arguments.pop('format')}" if command == "export" else command)
    result = function(*arguments.pop("estimates", ()), **arguments)
    return f"Wrote {result}" if command == "example" else f"{result}\nWrote its files in {arguments['out']}"


def _say(text: str, stream: TextIO | None) -> None:
    """Print, unless nobody reads any more, as after `| head`. The files and the exit status do not depend on it."""
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again at exit


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(make_parser().parse_args(argv))
    command = arguments.pop("command")
    logging.basicConfig(format="%(message)s")
    try:
        report = drop7.run(**arguments) if command == "drop7" else _run(command, arguments)
    except (InputError, NoEstimateError) as error:
        _say(f"logsum {command}: {error}\n", sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    except MemoryError:
        _say(f"logsum {command}: out of memory. Try fewer --threads, or a longer step.\n", sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumes = arguments.get("action", command) in ("estimate", "study", "equilibrium")
        _say("Interrupted." + " Run the same command to resume." * resumes + "\n", sys.stderr)
        return 130
    _say(f"{report}\n", sys.stdout)
    return 0


def run() -> NoReturn:
    # Importing pandas and Numba makes many objects that live to the end. Searching them for cycles, then and at
    # exit, would be a fifth of a short command's time.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, so that drafts and workers are cleared away
    if sys.stdout is not None:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = main()
    finally:  # argparse and logging write too
        _say("", sys.stdout)
        _say("", sys.stderr)
    gc.freeze()
    sys.exit(status)
