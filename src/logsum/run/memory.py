"""This module measures how much memory this process may use."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from logsum.core.errors import InputError

_ROOT = Path("/")


@cache
def _limit_files(root: Path) -> list[Path]:
    """Find the files in which Linux's control groups cap this process, as Docker, Kubernetes and Slurm do."""
    groups = {"/"}
    with suppress(OSError):
        lines = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
        groups |= {path for _, controllers, path in lines if not controllers or "memory" in controllers.split(",")}
    folders = {folder.relative_to("/") for path in map(Path, groups) for folder in (path, *path.parents)}
    versions = ("sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("sys/fs/cgroup", "memory.max")
    files = [root / mount / folder / name for mount, name in versions for folder in folders]
    return [file for file in files if os.path.isfile(file)]  # noqa: PTH113, since Path.is_file can raise


def memory_size() -> float:
    """Return the bytes of memory on this machine, or the lowest cap that this process is under."""
    import psutil

    sizes = [psutil.virtual_memory().total]
    if sys.platform != "win32":
        import resource

        sizes.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        for file in _limit_files(_ROOT):
            with suppress(OSError, ValueError):  # a group without a cap says "max"
                sizes.append(int(file.read_bytes()))
    return float(min(size for size in sizes if size > 0))


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse, before anything is allocated, what would take over half of the memory."""
    if size > (memory := memory_size()) / 2:
        raise InputError(
            f"{what} about {size / 1e9:,.1f} GB of memory, more than half of the {memory / 1e9:,.1f} there are. "
            + advice
        )
