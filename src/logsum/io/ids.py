"""This module matches ids and names, however users spell them.

12, 12.0, 012 and " 12" are one id. Any other two spellings, such as 1.1 and 1.10, are two ids if one table lists
both. Otherwise `Lookup` lets either stand for the other.
"""

import hashlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.formula.text import text_code

_WHOLE = re.compile(r"([+-]?)0*(\d+)(?:[.,]0*)?")
_NEEDLESS_DECIMALS = re.compile(r"^(-?\d+)[.,]0*$")
_NUMERAL = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,3})?", re.I | re.A)
_EXACT = Context(prec=1000)
_EXACT_FLOATS = 2**53  # a float holds every whole number below this
SPREADSHEET_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def spelling(value: Any) -> str:
    """Return a cell as text, without padding or the quote that keeps it text in a spreadsheet."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(SPREADSHEET_FORMULA) else text


def canonical(value: Any) -> str:
    """Return a cell's spelling, with a whole number in its shortest form."""
    text = spelling(value)
    whole = _WHOLE.fullmatch(text)
    return text if whole is None else "-" * (whole[1] == "-" and whole[2] != "0") + whole[2]


def _as_number(value: Any) -> Decimal | None:
    text = spelling(value)
    return _EXACT.create_decimal(text.replace(",", ".")) if _NUMERAL.fullmatch(text) else None


def _as_float(value: Any) -> float | None:
    if isinstance(value, float):
        return value
    return None if (number := _as_number(value)) is None else float(number)


def _folded(value: Any) -> str:
    return unicodedata.normalize("NFC", canonical(value)).casefold()


def _is_inexact(value: Any) -> bool:
    """Say whether a value is a float that several ids could have become."""
    return isinstance(value, float) and math.isfinite(value) and not (value.is_integer() and abs(value) < _EXACT_FLOATS)


def _listed(values: Any) -> list[Any]:
    if getattr(values.dtype, "name", "").lower() == "float32":  # widening would turn 103.1 into 103.099998
        values = np.asarray(values, np.float32)
        return np.where(values == values.round(), values, values.astype(str).astype(float)).tolist()
    return values.tolist()


def as_labels(cells: Array) -> Array:
    """Return ids for output: integers where that loses nothing, as it would with 007, and text otherwise."""
    if cells.dtype.kind == "i":
        return cells
    if _all_whole(cells):
        return cells.astype(np.int64)
    for form in (str, lambda cell: _NEEDLESS_DECIMALS.sub(r"\1", spelling(cell))):
        with suppress(ValueError, OverflowError):
            list(map(int, map(form, cells[:1])))  # most text fails here, and saves a pass
            texts = list(map(form, cells.tolist()))
            if list(map(str, numbers := list(map(int, texts)))) == texts:
                return np.array(numbers, np.int64)
    return np.array([spelling(cell) for cell in _listed(cells)], object)


def number_ids(columns: Sequence[pd.Series]) -> tuple[Array, list[Ints]]:
    """Return the distinct ids in these columns, and each cell's position among them, or -1 where it is missing.

    The first column defines ids. A cell of another column adds one only if `Lookup` does not find it there.
    """
    codes, distinct = zip(*map(pd.factorize, columns), strict=True)
    if all(_all_whole(values) for values in distinct):
        labels = np.concatenate([np.asarray(values, np.int64) for values in distinct])
    else:
        defined, *others = ([canonical(value) for value in _listed(values)] for values in distinct)
        known = Lookup(dict.fromkeys(defined))
        for own, values in zip(others, distinct[1:], strict=True):
            found = known.find(values).tolist()
            defined += [label if at < 0 else known.names[at] for label, at in zip(own, found, strict=True)]
        labels = np.array(defined, object)
    positions, ids = pd.factorize(labels)
    parts = np.split(positions, np.cumsum([len(values) for values in distinct])[:-1])
    return as_labels(ids), [np.append(part, -1)[own] for part, own in zip(parts, codes, strict=True)]


def id_values(ids: Array) -> Floats:
    """Return what formulas see of distinct ids: an id's number if no other id has the same, and otherwise a code."""
    if ids.dtype.kind == "i":
        numbers = ids.astype(float)
    else:
        numbers = np.array([text_code(label) if (x := _as_float(label)) is None else x for label in ids], float)
    shared = pd.Series(numbers).duplicated(keep=False).to_numpy()
    numbers[shared] = [text_code(f"id {label}") for label in ids[shared]]
    return numbers


def loses_ids(cells: pd.Series, values: Floats) -> bool:
    """Say whether a column's floats may fail to tell its ids apart."""
    return cells.dtype.kind != "f" and bool(
        (np.abs(values) >= _EXACT_FLOATS).any() or cells.nunique() > pd.Series(values).nunique()
    )


def _all_whole(values: Any) -> bool:
    values = np.asarray(values)
    return values.dtype.kind == "i" or (
        values.dtype.kind == "f" and bool(((abs(values) < _EXACT_FLOATS) & (values == values.round())).all())
    )


def stream_keys(ids: Array) -> Array:
    """Return 64 bits for each id, whatever the other ids look like."""
    if ids.dtype.kind == "i":
        return ids.astype(np.int64).view(np.uint64)

    def key(label: str) -> int:
        if label.removeprefix("-").isdecimal() and abs(int(label)) < 2**63 and label == str(int(label)):
            return int(label) % 2**64
        return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest())

    return np.array([key(label) for label in ids], np.uint64)


class Lookup:
    """This finds cells among known names by spelling, then as a number, then in any case, if that is unambiguous.

    `positions` says what each name stands for, and by default that is its own place.

    >>> Lookup(["1.1", "1.10", "Work", 12]).find(["1.10", "1.100", "WORK", "012"]).tolist()
    [1, -1, 2, 3]
    """

    def __init__(self, names: Iterable[Any], positions: Iterable[int] | None = None) -> None:
        self.names = names if isinstance(names, np.ndarray) else np.array(list(names), object)
        self.positions = np.arange(len(self.names)) if positions is None else np.array(list(positions), np.int64)
        self._known: dict[Callable[[Any], Any], dict[Any, int]] = {}

    def find(self, cells: pd.Series | Array | Sequence[Any]) -> Ints:
        """Return the position of each cell, or -1."""
        if isinstance(cells, Sequence) and all(isinstance(cell, str) for cell in cells):  # a few names, as a rule
            return np.array(list(map(self._position, cells)), np.int64)
        codes, distinct = pd.factorize(np.array(cells, object) if isinstance(cells, Sequence) else cells)
        if self.names.dtype.kind == "i" and _all_whole(distinct) and (index := pd.Index(self.names)).is_unique:
            places = index.get_indexer(np.asarray(distinct, np.int64))
            return np.append(np.append(self.positions, -1)[places], -1)[codes]
        return np.array([*map(self._position, _listed(distinct)), -1], np.int64)[codes]

    def _position(self, value: Any) -> int:
        for form in (_as_float,) if _is_inexact(value) else (spelling, canonical, _as_number, _folded):
            if form not in self._known:
                known: dict[Any, int] = {}
                for name, position in zip(map(form, _listed(self.names)), self.positions.tolist(), strict=True):
                    known[name] = position if name is not None and known.get(name, position) == position else -1
                self._known[form] = known
            if (found := self._known[form].get(form(value), -1)) >= 0:
                return found
        return -1
