"""This module shows a progress bar for long work, and notes for the user."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("logsum")
_bar: ContextVar[Any] = ContextVar("bar", default=None)
_QUIET_SECONDS = 1.0


@contextmanager
def showing_progress(label: str, wanted: bool | None) -> Iterator[None]:
    """Show a bar once the work has run for a second. By default, only on a terminal."""
    if not (sys.stderr is not None and sys.stderr.isatty() if wanted is None else wanted):
        yield
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar:24}| {elapsed}"
    with tqdm(desc=label, total=1, delay=_QUIET_SECONDS, leave=False, miniters=0, bar_format=layout) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


@contextmanager
def without_progress() -> Iterator[None]:
    """Hide the progress of work that is one step of something with a bar of its own."""
    token = _bar.set(None)
    try:
        yield
    finally:
        _bar.reset(token)


def describe(label: str) -> None:
    if (bar := _bar.get()) is not None:
        bar.set_description_str(label, refresh=False)


def tracked[Item](items: Iterable[Item], total: int) -> Iterator[Item]:
    """Fill the bar once as `items` arrive."""
    bar = _bar.get()
    for done, item in enumerate(items, 1):
        if bar is not None:
            bar.n = bar.last_print_n = done / total
            bar.update(0)
        yield item
