"""This module says which device a call's sweeps run on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from logsum.core.errors import InputError, suggestion

if TYPE_CHECKING:
    from logsum.run.gpu import Gpu

DEVICES = ("cpu", "gpu")
_gpu: ContextVar[Gpu | None] = ContextVar("gpu", default=None)


def current_gpu() -> Gpu | None:
    return _gpu.get()


@contextmanager
def using_device(name: str) -> Iterator[None]:
    """Have every model that is built meanwhile sweep on this device. A GPU's memory is given back afterwards."""
    if name not in DEVICES:
        raise InputError(f'device must be "cpu" or "gpu", not "{name}".{suggestion(str(name), DEVICES)}')
    gpu = None
    if name == "gpu":
        from logsum.run.gpu import open_gpu

        gpu = open_gpu()
    token = _gpu.set(gpu)
    try:
        yield
    finally:
        _gpu.reset(token)
        if gpu:
            gpu.release()
