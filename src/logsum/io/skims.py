"""This module reads skims from OMX files, tables, labelled frames or arrays, and joins them to the zones by id."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.notes import note
from logsum.io.ids import Lookup, canonical
from logsum.io.tables import Table, open_table

type SkimInput = Path | pd.DataFrame | Mapping[str, Any]
_ENDS = {"origin": "from", "destination": "to"}  # and what MATSim's tools call them


class _Matrix(NamedTuple):
    read: Callable[[], Floats]
    label: str  # of its file
    absent: Bools | None = None  # [end, zone] whether its table has no row from, and no row to, each zone


class Skims:
    """This knows the matrices on offer, and reads only those that are asked for.

    An input that is a mapping names each of its files, frames or arrays by a skim, or by one of `periods`.
    """

    def __init__(self, inputs: Sequence[SkimInput], source: Source, zones: Array, periods: Sequence[str] = ()) -> None:
        self._source, self._zones, self._periods, self.size = source, zones, list(periods), len(zones)
        self._matrices: dict[str, _Matrix] = {}
        self._repeated: set[str] = set()
        self._read: list[str] = []
        self._marked: dict[tuple[str, float], bool] = {}  # whether each marker of [data.missing] has been met
        faults = Faults()
        for given in inputs:
            for label, item in given.items() if isinstance(given, Mapping) else [(None, given)]:
                with faults.catch():
                    matrices = self._open(item, None) if label is None else self._open_named(str(label), item)
                    self._repeated |= matrices.keys() & self._matrices.keys()
                    self._matrices |= matrices
        faults.raise_any()
        self._lookup = Lookup(self._matrices)
        for name in source.missing:
            if not self._family(name):
                faults.add(f"data.missing.skims.{name}: no such matrix.{suggestion(name, self.names)}")
        faults.raise_any()

    @property
    def names(self) -> list[str]:
        return list(self._matrices)

    def _base(self, name: str) -> str:
        return self._source.columns.get(name, name)

    def _family(self, name: str) -> list[str]:
        """Return the stored names of a skim and of all its variants, whether or not their periods exist."""
        mapped = {self.find(name, period) for period in (None, *self._periods)}
        prefix = f"{self.find(name) or self._base(name)}__".casefold()
        return [stored for stored in self.names if stored in mapped or stored.casefold().startswith(prefix)]

    def find(self, name: str, period: str | None = None) -> str | None:
        """Return the stored name of a matrix, or of its variant for a period."""
        wanted = self._base(name)
        if period:
            wanted = self._source.columns.get(f"{name}__{period}", f"{wanted}__{period}")
        position = self._lookup.find([wanted])[0]
        return self.names[position] if position >= 0 else None

    def variants(self, name: str, periods: Sequence[str], others: Collection[str] = ()) -> list[str]:
        """Return the stored matrix of a skim for each period. `others` are all the skims that formulas read."""
        own, plain = {period: self.find(name, period) if period else None for period in periods}, self.find(name)
        lacking = [period for period, stored in own.items() if stored is None]
        claimed = {self.find(other, period) for other in (name, *others) for period in (None, *self._periods)}
        ignored = [stored for stored in self._family(name) if stored not in claimed]
        for period in filter(None, lacking):
            if (mapped := self._source.columns.get(f"{name}__{period}")) is not None:
                raise InputError(f'the skims have no matrix "{mapped}".{suggestion(mapped, self.names)}')
            spellings = {_letters(f"{self._base(name)}{period}"), _letters(f"{period}{self._base(name)}")}
            ignored += [stored for stored in self.names if stored not in claimed and _letters(stored) in spellings]
        if ignored and any(lacking):
            raise InputError(
                f"no period reads {listing(ignored)}, and {name} has no matrix for the periods {listing(lacking)}. "
                f"Rename the periods, or give each its matrix under [data.columns.skims], as in "
                f'{name}__{lacking[0]} = "{ignored[0]}"' + (f' or "{plain}".' if plain else ".")
            )
        if lacking and plain is None:
            raise InputError(f'the skims have no matrix "{name}"{self._hint(name, lacking, len(periods), ignored)}')
        if ignored:
            note(f"{listing(ignored)}: not read, since [periods] names no such period.")
        return [own[period] or plain or "" for period in periods]

    def _hint(self, name: str, lacking: list[str], periods: int, ignored: list[str]) -> str:
        if len(lacking) < periods:
            return f", and none for {listing([f'{name}__{period}' for period in lacking])}."
        if ignored:
            return f". To use {listing(ignored)}, name their periods under [periods]."
        mapped = f', which [data.columns.skims] calls "{self._base(name)}"' * (name in self._source.columns)
        return f"{mapped}.{suggestion(self._base(name), (other.partition('__')[0] for other in self.names))}"

    def stack(self, stored: Sequence[str]) -> Floats:
        """Return these matrices, [matrix, origin, destination]."""
        return np.stack([self.read(name) for name in stored])

    def read(self, stored: str) -> Floats:
        """Return a matrix, [origin, destination], with NaN where it is missing."""
        if stored in self._repeated:
            raise InputError(
                f"the matrix {stored} is in more than one of the skim files. If each is for one period, "
                'name them under [data], as in skims = { AM = "am.omx", PM = "pm.omx" }.'
            )
        matrix = self._matrices[stored].read()
        self._read.append(stored)
        for name, markers in self._source.missing.items():
            for marker in markers if stored in self._family(name) else ():
                if not isinstance(marker, str):
                    with np.errstate(over="ignore"):  # a marker such as 999.99 differs in a float32 file
                        marked = (matrix == marker) | (matrix == np.float32(marker))
                    self._marked[name, marker] = self._marked.get((name, marker), False) or bool(marked.any())
                    matrix[marked] = np.nan
        return matrix

    def check_use(self) -> None:
        """Once the skims are read, refuse a zone that none of them has, and note names that matched nothing."""
        for (name, marker), met in self._marked.items():
            if not met:
                note(f"data.missing.skims.{name}: no cell is {marker}.")
        for name, theirs in self._source.columns.items():
            if name not in (*_ENDS, "zone") and not self._family(name):
                note(f'data.columns.skims.{name}: the skims have no matrix "{theirs}".')
        read = [self._matrices[stored] for stored in self._read]
        gaps = {matrix.label: matrix.absent for matrix in read if matrix.absent is not None}
        everywhere = [np.zeros((2, self.size), bool) if m.absent is None else m.absent for m in read]
        if gaps and (absent := np.all(everywhere, axis=0)).any():
            raise InputError(f"{listing(list(gaps))}: {self._lacks(absent)} Add rows, or take it out of the zones.")
        for label, absent in gaps.items():
            if absent.any():
                note(f"{label}: {self._lacks(absent)} Its skims are missing there.")

    def _lacks(self, absent: Bools) -> str:
        way = "for" if (absent[0] == absent[1]).all() else "from" if absent[0].any() else "to"
        return f"there is no row {way} zone {listing(self._zones[absent[int(way == 'to')]].tolist())}."

    def _open(self, given: Any, label: str | None) -> dict[str, _Matrix]:
        if isinstance(given, Path) and given.suffix.lower() in (".omx", ".h5", ".hdf5") and given.is_file():
            from logsum.io.omx_reading import open_omx

            readers = open_omx(given, self._zones, self._source.columns.get("zone"))
            return {name: _Matrix(read, given.name) for name, read in readers.items()}
        if not isinstance(given, Path | pd.DataFrame):
            raise InputError("skims must be a path, a data frame, a dict of name to matrix, or a list of these.")
        return _open_table(given, self._source, self._zones, label)

    def _open_named(self, label: str, given: Any) -> dict[str, _Matrix]:
        if isinstance(given, pd.Series) and given.index.nlevels == 2:
            ends = given.index.names if set(given.index.names) == set(_ENDS) else list(_ENDS)
            given = given.rename_axis(ends).to_frame(label)
        if not isinstance(given, str | PathLike) and not _is_long(given, self._source):
            return {label: _Matrix(partial(_from_square, label, given, self._zones), label)}
        matrices = self._open(Path(given) if isinstance(given, str | PathLike) else given, label)
        if Lookup(self._periods).find([label])[0] >= 0:
            return {f"{name}__{label}": matrix for name, matrix in matrices.items()}
        names = list(matrices)
        found = [0] if len(names) == 1 else Lookup(names).find([label, label.partition("__")[0], "value"]).tolist()
        if (position := next((at for at in found if at >= 0), None)) is None:
            raise InputError(
                f'data.skims.{label}: it has the matrices {listing(names)}, so "{label}" must be one of them, '
                f"or a period.{suggestion(label, [*self._periods, *names])}"
            )
        return {label: matrices[names[position]]}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_long(given: Any, source: Source) -> bool:
    """Say whether this is a frame with a row for each pair of zones."""
    if not isinstance(given, pd.DataFrame):
        return False
    headings = Lookup([*given.columns, *filter(None, given.index.names)])
    ends = ([source.columns.get(end, end), end, other] for end, other in _ENDS.items())
    return all((headings.find(names) >= 0).any() for names in ends)


def _from_square(name: str, matrix: Any, zones: Array) -> Floats:
    """Join a frame to the zones by its labels. An array, or a frame that has none, is in the zones' order."""
    if isinstance(matrix, pd.DataFrame):
        places = [Lookup(axis.get_level_values(-1).to_numpy()).find(zones) for axis in matrix.axes]
        unlabelled = [
            isinstance(axis, pd.RangeIndex) and axis.equals(pd.RangeIndex(len(zones))) for axis in matrix.axes
        ]
        if not all(unlabelled) or np.min(places) >= 0:
            for kind, found in zip(("row", "column"), places, strict=True):
                if (found < 0).any():
                    raise InputError(
                        f"the skim {name} has no single {kind} for zone {listing(zones[found < 0].tolist())}."
                    )
            matrix = matrix.iloc[places[0], places[1]]
    if np.shape(matrix) != (len(zones), len(zones)):
        raise InputError(f"the skim {name} has shape {np.shape(matrix)}, but there are {len(zones)} zones.")
    try:
        if isinstance(matrix, pd.DataFrame):
            return matrix.to_numpy(float, na_value=np.nan, copy=True)
        return np.ma.filled(np.ma.array(matrix, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"the skim {name} must hold numbers: {error}.") from None


def _zones_of(table: Table, end: str, zones: Array, strictly: bool) -> Ints:
    """Find each row's zone. `strictly`, 1.10 is not zone 1.1 in a table that also has 1.1."""
    cells = table.filled(end)
    if not strictly:
        return Lookup(zones).find(cells)
    codes, distinct = pd.factorize(cells)
    found = Lookup(zones).find(distinct)
    exact = np.array([canonical(cell) == canonical(zones[at]) for cell, at in zip(distinct, found, strict=True)])
    return np.where(exact | ~np.isin(found, found[exact]), found, -1)[codes]


def _open_table(given: Path | pd.DataFrame, source: Source, zones: Array, label: str | None) -> dict[str, _Matrix]:
    table = open_table(given, source, [], [*_ENDS, *_ENDS.values()])
    others = {end: other for end, other in _ENDS.items() if not table.heading(end) and table.heading(other)}
    table = replace(table, source=replace(source, columns={**source.columns, **others}))
    if label and isinstance(given, pd.DataFrame):
        table = replace(table, label=f"the skim {label}")
    table.require(*_ENDS)
    for strictly in (False, True):
        origin, destination = (_zones_of(table, end, zones, strictly) for end in _ENDS)
        rows = np.flatnonzero((origin >= 0) & (destination >= 0))  # skims often cover more zones than a study does
        pairs = origin[rows] * len(zones) + destination[rows]
        if not (repeated := pd.Series(pairs).duplicated().to_numpy()).any():
            break
    else:
        row = rows[repeated.argmax()]
        raise InputError(f"{table.place(row)}: the pair {zones[origin[row]]} to {zones[destination[row]]} is repeated.")
    if not len(rows):
        raise InputError(f"{table.label} has no pair of the zones {listing(zones.tolist())}.")
    absent = np.array([np.bincount(end[rows], minlength=len(zones)) == 0 for end in (origin, destination)])

    def read(name: str) -> Floats:
        # A marker that is text must go before the cells are read as numbers.
        owners = {(label or name).partition("__")[0].casefold(), (label or name).casefold(), name.casefold()}
        marking = [key for key in source.missing if {key.casefold(), source.columns.get(key, key).casefold()} & owners]
        words = tuple(marker for key in marking for marker in source.missing[key] if isinstance(marker, str))
        matrix = np.full(len(zones) ** 2, np.nan)
        matrix[pairs] = replace(table, source=replace(source, columns={}, missing={name: words})).numbers(name)[rows]
        return matrix.reshape(len(zones), -1)

    ends = {table.heading(end) for end in _ENDS}
    return {name: _Matrix(partial(read, name), table.label, absent) for name in table.frame.columns if name not in ends}
