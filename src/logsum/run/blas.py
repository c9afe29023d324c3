"""BLAS is held to one thread during a call, and put back afterwards however the host's threads overlap."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any


class _Limit:
    """Most builds of BLAS have one limit for the whole process. The first call sets that, and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0

    @cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    def _set(self, counts: dict[Any, int]) -> None:
        # Newer threadpoolctl ignores all other threads until the one that set a limit has left a `with` block.
        with self._controller.select(internal_api=[]).limit():
            for library, count in counts.items():
                library.set_num_threads(count)

    def _enter(self) -> dict[Any, int]:
        if not self._calls:
            self._original: dict[Any, int] = {}
            self._per_thread: set[Any] = set()
            self._callers: set[int] = set()
            self._filters = warnings.filters
        found = {library: n for library in self._controller.lib_controllers if (n := library.num_threads) != 1}
        self._per_thread |= found.keys() & self._original.keys()  # another thread's limit did not reach this one
        self._original = found | self._original
        self._set(dict.fromkeys(found, 1))
        self._calls += 1
        self._callers.add(threading.get_ident())
        return found

    def _leave(self, found: dict[Any, int]) -> None:
        self._calls -= 1
        self._set({library: count for library, count in found.items() if library in self._per_thread})
        if not self._calls:
            self._set({library: count for library, count in self._original.items() if library not in self._per_thread})
            # pandas swaps the warning filters for a longer copy, which overlapping threads can leave in place.
            if len(self._callers) > 1 and set(self._filters) <= set(warnings.filters):
                warnings.filters = self._filters

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            found = self._enter()
        try:
            yield
        finally:
            with self._lock:
                self._leave(found)


one_blas_thread = _Limit()
