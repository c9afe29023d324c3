"""Ids and names as users spell them: 12, 12.0, 012 and " 12" are one id."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Ints

_WHOLE = re.compile(r"([+-]?)0*(\d+)(?:[.,]0*)?")
_NEEDLESS_DECIMALS = re.compile(r"^(-?\d+)[.,]0*$")
SPREADSHEET_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def spelling(value: Any) -> str:
    """A cell as text, without padding or the quote that keeps it text in a spreadsheet."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    text = str(value).strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(SPREADSHEET_FORMULA) else text


def canonical(value: Any) -> str:
    text = spelling(value)
    whole = _WHOLE.fullmatch(text)
    return text if whole is None else "-" * (whole[1] == "-" and whole[2] != "0") + whole[2]


def as_labels(cells: Array) -> Array:
    """Ids for output: integers where that loses nothing, as it would with 007, and text otherwise."""
    if cells.dtype.kind == "i":
        return cells
    for form in (str, lambda cell: _NEEDLESS_DECIMALS.sub(r"\1", spelling(cell))):
        texts = list(map(form, cells.tolist()))
        with suppress(ValueError, OverflowError):
            if list(map(str, numbers := list(map(int, texts)))) == texts:
                return np.array(numbers, np.int64)
    return np.array([spelling(cell) for cell in cells.tolist()], object)


class Lookup:
    """Finds cells among known names: by spelling, then as a number, then whatever the case, if that is unambiguous."""

    def __init__(self, names: Iterable[Any], positions: Iterable[int] | None = None) -> None:
        self.names = list(names)
        self.positions = list(range(len(self.names)) if positions is None else positions)

    def find(self, cells: Iterable[Any]) -> Ints:
        """The position of each cell, or -1."""
        codes, distinct = pd.factorize(cells if isinstance(cells, pd.Series | np.ndarray) else np.array(cells, object))
        values, found = distinct.tolist(), np.full(len(distinct) + 1, -1)
        for form in (spelling, canonical, lambda value: canonical(value).casefold()):
            if not len(unfound := np.flatnonzero(found[:-1] < 0)):
                break
            known: dict[str, int] = {}
            for name, position in zip(map(form, self.names), self.positions, strict=True):
                known[name] = position if known.get(name, position) == position else -1
            found[unfound] = [known.get(form(values[i]), -1) for i in unfound.tolist()]
        return found[codes]
