"""Ids and names as users spell them: 12, 12.0, 012 and " 12" are one id."""

import hashlib
import re
from collections.abc import Iterable, Sequence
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


def number_ids(columns: Sequence[pd.Series]) -> tuple[Array, list[Ints]]:
    """The distinct ids in these columns, and each cell's position among them."""
    codes, distinct = zip(*map(pd.factorize, columns), strict=True)
    if all(_all_whole(values) for values in distinct):
        labels = np.concatenate([np.asarray(values, np.int64) for values in distinct])
    else:
        labels = np.array([canonical(value) for values in distinct for value in values], object)
    positions, ids = pd.factorize(labels)
    starts = np.cumsum([0, *map(len, distinct)])
    return as_labels(ids), [positions[start + own] for start, own in zip(starts, codes, strict=False)]


def _all_whole(values: Any) -> bool:
    values = np.asarray(values)
    return values.dtype.kind == "i" or (
        values.dtype.kind == "f" and bool(((abs(values) < 2**53) & (values == values.round())).all())
    )


def stream_keys(ids: Array) -> Array:
    """64 bits for each id, whatever the other ids look like."""
    if ids.dtype.kind == "i":
        return ids.astype(np.int64).view(np.uint64)

    def key(label: str) -> int:
        if label.removeprefix("-").isdecimal() and abs(int(label)) < 2**63 and label == str(int(label)):
            return int(label) % 2**64
        return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest())

    return np.array([key(label) for label in ids], np.uint64)


class Lookup:
    """Finds cells among known names: by spelling, then as a number, then whatever the case, if that is unambiguous."""

    def __init__(self, names: Iterable[Any], positions: Iterable[int] | None = None) -> None:
        self.names = names if isinstance(names, np.ndarray) else np.array(list(names), object)
        self.positions = np.arange(len(self.names)) if positions is None else np.array(list(positions), np.int64)

    def find(self, cells: pd.Series | Array | Sequence[Any]) -> Ints:
        """The position of each cell, or -1."""
        codes, distinct = pd.factorize(np.array(cells, object) if isinstance(cells, Sequence) else cells)
        if self.names.dtype.kind == "i" and _all_whole(distinct) and (index := pd.Index(self.names)).is_unique:
            return np.append(np.append(self.positions, -1)[index.get_indexer(np.asarray(distinct, np.int64))], -1)[
                codes
            ]
        values, found = distinct.tolist(), np.full(len(distinct) + 1, -1)
        for form in (spelling, canonical, lambda value: canonical(value).casefold()):
            if not len(unfound := np.flatnonzero(found[:-1] < 0)):
                break
            known: dict[str, int] = {}
            for name, position in zip(map(form, self.names.tolist()), self.positions.tolist(), strict=True):
                known[name] = position if known.get(name, position) == position else -1
            found[unfound] = [known.get(form(values[i]), -1) for i in unfound.tolist()]
        return found[codes]
