"""How kernels are compiled: once per machine, cached on disk, and never per model."""

from collections.abc import Callable
from typing import Any

from numba import njit

# Kernels allocate nothing, so reference counting would only slow their calls.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point, called from Python threads."""
    try:
        return njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # nowhere to write a cache
        return njit(function, nogil=True, **_OPTIONS)


def routine(function: Callable[..., Any]) -> Any:
    """A function called only by kernels."""
    return njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    return njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
