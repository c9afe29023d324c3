"""This module filters warnings for one block of code, and is safe where a program runs logsum in several threads."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, Literal

_blocks = count()


@contextmanager
def filtered_warnings(
    action: Literal["ignore", "error"] = "ignore", category: type[Warning] = Warning, message: str = ""
) -> Iterator[None]:
    """Add one filter, and take just that one away afterwards.

    `warnings.catch_warnings` puts back the whole list that it found, so blocks that overlap in two threads leave
    one another's filters behind.
    """
    pattern = f"{message}(?#logsum {next(_blocks) % 256})"  # the comment tells overlapping blocks' filters apart
    warnings.filterwarnings(action, pattern, category)
    lists: list[Any] = [warnings.filters]
    try:
        yield
    finally:
        lists.append(warnings.filters)  # another thread may have swapped the list for a copy
        for filters in lists:
            for entry in [entry for entry in filters if getattr(entry[1], "pattern", None) == pattern]:
                with suppress(ValueError):
                    filters.remove(entry)
