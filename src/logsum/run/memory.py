"""This module measures how much memory this process may use."""

import ctypes
import gc
import mmap
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from logsum.core.arrays import Array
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


def require_disk(size: float, what: str, cause: str) -> None:
    """Refuse what is too large for memory and for the folder of temporary files too."""
    if size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise InputError(
            f"{what} about {size / 1e9:,.1f} GB of memory, more than half of the {memory_size() / 1e9:,.1f} there are, "
            f"and {tempfile.gettempdir()} has only {free / 1e9:,.1f} GB free. {cause} Set TMPDIR to a larger disk."
        )


def return_freed_memory() -> None:
    """Hand small freed arrays back to the system. Glibc would hold them, beside any large ones that follow."""
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):  # other C libraries lack it
        ctypes.CDLL(None).malloc_trim(0)


def large_zeros(size: int, kind: DTypeLike, on_disk: bool = False) -> Array:
    """Return zeros that begin on a cache line. `on_disk` puts them in a temporary file, which goes when they do."""
    length = size * np.dtype(kind).itemsize
    if not (on_disk and size):
        memory = np.zeros(length + 64, np.uint8)
        return memory[-memory.ctypes.data % 64 :][:length].view(kind)
    try:
        with tempfile.TemporaryFile() as file:
            file.truncate(length)
            return np.frombuffer(mmap.mmap(file.fileno(), length), kind)
    except OSError as error:
        raise InputError(
            f"the model needs {length / 1e9:,.1f} GB more of memory or of temporary files: {error}."
        ) from None
