"""This module holds the tables that a caller gives in place of files, and caches what is made from them."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any


class CachedInputs(Mapping[str, Any]):
    """This holds the `frames` of a loaded model. Each cached entry knows the tables that it came from."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = dict(given)
        self._cache: dict[tuple[frozenset[str], Hashable], Any] = {}
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> Any:
        return self._given[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the inputs, so that another process fills its own cache."""
        return CachedInputs, (self._given,)

    def changed(self, given: Mapping[str, Any], stale: Collection[str]) -> "CachedInputs":
        """Return the inputs `given`, with every cached entry that came from none of the tables `stale`."""
        inputs = CachedInputs(given)
        with self._lock:
            inputs._cache = {key: made for key, made in self._cache.items() if key[0].isdisjoint(stale)}
        return inputs

    def cached[Made](self, tables: Collection[str], key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            if (entry := (frozenset(tables), key)) not in self._cache:
                self._cache[entry] = make()
            return self._cache[entry]


def reuse[Made](frames: Mapping[str, Any], tables: Collection[str], key: Hashable, make: Callable[[], Made]) -> Made:
    """Return `make()`. A loaded model keeps the result until one of `tables`, or its entry in [data], is replaced.

    `key` must hold all else that the result depends on, because scenarios with other formulas share the cache.
    Threads share it too, so nothing may change the result afterwards.
    """
    return frames.cached(tables, key, make) if isinstance(frames, CachedInputs) else make()
