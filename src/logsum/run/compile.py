"""Kernels are compiled once per machine and version of their code, cached on disk, and never compiled per model.

Numba's own cache watches only the file that defines a function, so it misses an edit to a helper or a constant in
another file. Here each entry is checked against a digest of everything that the function draws on. Numba has no
public way to do that, so this module alone uses its cache classes.
"""

import gc
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler import Compiler
from numba.core.serialize import dumps

from logsum.run.digest import code_digest


class _Compiler(Compiler):
    def define_pipelines(self) -> Any:
        """Give the function's code a name that no other process gives.

        Numba's names hold numbers that each process counts from 1. Code from two caches could then share a name, and
        one kernel would call another's helper.
        """
        self.state.func_id.unique_id = uuid.uuid4().hex
        return super().define_pipelines()

    def compile_extra(self, function: Any) -> Any:
        """Pause the garbage collector, which would go through the compiler's many objects again and again."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


# Kernels allocate nothing, so reference counting would only slow their calls.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "pipeline_class": _Compiler,
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point, which Python threads call."""
    dispatcher = njit(function, nogil=True, **_OPTIONS)
    # The digest waits for the first call, when the helpers further down the module exist.
    cache_on_disk(dispatcher, lambda: code_digest(dispatcher, function.__module__.partition(".")[0]))
    return dispatcher


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return njit(function, no_cpython_wrapper=True, **_OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a small function into each kernel that calls it."""
    return njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def cache_on_disk(dispatcher: Any, version: Callable[[], str]) -> None:
    """Keep a jitted function's machine code on disk for as long as `version()` gives the same text."""
    with suppress(RuntimeError, AttributeError):  # no source file, nowhere to write, or NUMBA_DISABLE_JIT
        dispatcher._cache = _Cache(dispatcher.py_func, version)


class _Cache(FunctionCache):
    def __init__(self, function: Any, version: Callable[[], str]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__.rpartition('.')[2]}"
        self._cache_file = _Entries(self.cache_path, name, cache(version))

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # unpickling a damaged file can raise anything, and compiling again mends it
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next run its time, and this one nothing
            super().save_overload(signature, compiled)


class _Entries:
    """A function's cached code. Each signature has its own files, so processes that compile at once cannot mix them."""

    def __init__(self, folder: str, name: str, version: Callable[[], str]) -> None:
        self.folder, self.name, self.version = folder, name, version

    def _file(self, key: Any) -> Any:
        signature, processor = key[:2]
        name = f"{self.name}-{code_digest((str(signature), processor))[:12]}.{sys.implementation.cache_tag}"
        return IndexDataCacheFile(self.folder, name, self.version())

    def _checksum(self, key: Any, content: bytes) -> bytes:
        # Numba writes the index before the data, so after a crash a new index may point to old code.
        return hashlib.sha256(f"{self.version()}{code_digest(key[0])}".encode() + content).digest()

    def load(self, key: Any) -> Any:
        checksum, content = self._file(key).load(0) or (None, b"")
        return pickle.loads(content) if checksum == self._checksum(key, content) else None

    def save(self, key: Any, compiled: Any) -> None:
        file, content = self._file(key), dumps(compiled)
        file.flush()  # the old index may be unreadable
        file.save(0, (self._checksum(key, content), content))

    def flush(self) -> None:
        for index in Path(self.folder).glob(f"{self.name}-*.nbi"):
            index.unlink(missing_ok=True)
