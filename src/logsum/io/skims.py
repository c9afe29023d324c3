"""Skim matrices from OMX files, tables or arrays, joined to the zones by id."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.limits import MOST_ZONES
from logsum.io.ids import Lookup
from logsum.io.tables import open_table

SkimInput: TypeAlias = Path | pd.DataFrame | Mapping[str, Any]
Readers = dict[str, Callable[[], Floats]]


class Skims:
    """The matrices on offer. Only those that are asked for are read."""

    def __init__(self, inputs: Sequence[SkimInput], source: Source, zones: Array) -> None:
        self._readers: Readers = {}
        self._repeated: set[str] = set()
        faults = Faults()
        for given in inputs:
            with faults.catch():
                readers = _open(given, source, zones)
                self._repeated |= readers.keys() & self._readers.keys()
                self._readers |= readers
        faults.raise_any()
        self._source, self.size = source, len(zones)
        self._lookup = Lookup(self._readers)
        for name in source.missing:
            if not any(self._base(name) in (stored, stored.rpartition("__")[0]) for stored in self.names):
                faults.add(f"data.missing.skims.{name}: no such matrix.{suggestion(name, self.names)}")
        faults.raise_any()

    @property
    def names(self) -> list[str]:
        return list(self._readers)

    def _base(self, name: str) -> str:
        return self._source.columns.get(name, name)

    def find(self, name: str, period: str | None = None) -> str | None:
        """The stored name of a matrix, or of its variant for a period."""
        wanted = self._base(name)
        if period:
            wanted = self._source.columns.get(f"{name}__{period}", f"{wanted}__{period}")
        position = self._lookup.find([wanted])[0]
        return self.names[position] if position >= 0 else None

    def read(self, stored: str) -> Floats:
        if stored in self._repeated:
            raise InputError(f"the matrix {stored} is in more than one of the skim files.")
        matrix = self._readers[stored]()
        for name, markers in self._source.missing.items():
            if self._base(name) in (stored, stored.rpartition("__")[0]):
                numbers = np.array([marker for marker in markers if not isinstance(marker, str)], float)
                with np.errstate(over="ignore"):  # a marker such as 999.99 differs in a float32 file
                    matrix = np.where(np.isin(matrix, [numbers, numbers.astype(np.float32)]), np.nan, matrix)
        return matrix


def _open(given: SkimInput, source: Source, zones: Array) -> Readers:
    if isinstance(given, Mapping):
        return {name: partial(_from_array, name, matrix, len(zones)) for name, matrix in given.items()}
    if isinstance(given, Path) and given.suffix.lower() in (".omx", ".h5", ".hdf5") and given.is_file():
        return _open_omx(given, source, zones)
    return _open_table(given, source, zones)


def _from_array(name: str, matrix: Any, size: int) -> Floats:
    if np.shape(matrix) != (size, size):
        raise InputError(f"the skim {name} has shape {np.shape(matrix)}, but there are {size} zones.")
    return np.array(matrix, float)


def _open_table(given: Path | pd.DataFrame, source: Source, zones: Array) -> Readers:
    table = open_table(given, source, ["origin", "destination"])
    origin, destination = (Lookup(zones).find(table.filled(end)) for end in ("origin", "destination"))
    rows = np.flatnonzero((origin >= 0) & (destination >= 0))  # skims often cover more zones than a study does
    if not len(rows):
        raise InputError(f"{table.label} has no pair of the zones {listing(zones.tolist())}.")
    pairs = origin[rows] * len(zones) + destination[rows]
    if (repeated := pd.Series(pairs).duplicated().to_numpy()).any():
        row = rows[repeated.argmax()]
        raise InputError(f"{table.place(row)}: the pair {zones[origin[row]]} to {zones[destination[row]]} is repeated.")

    def read(name: str) -> Floats:
        matrix = np.full(len(zones) ** 2, np.nan)
        matrix[pairs] = table.numbers(name)[rows]
        return matrix.reshape(len(zones), -1)

    ends = {table.heading("origin"), table.heading("destination")}
    return {name: partial(read, name) for name in table.frame.columns if name not in ends}


def _open_omx(path: Path, source: Source, zones: Array) -> Readers:
    import h5py

    try:
        with h5py.File(path) as file:
            shapes = {name: matrix.shape for name, matrix in file["data"].items()}
            lookups = {name: lookup[: 2 * MOST_ZONES + 1] for name, lookup in file.get("lookup", {}).items()}
    except (OSError, KeyError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not an OMX file: {error}") from None
    if not shapes:
        raise InputError(f"{path.name} holds no matrix.")
    size = (next(iter(shapes.values())) or [0])[0]
    if size > 2 * MOST_ZONES:
        raise InputError(f"{path.name} has {size:,} zones, and the most in a skim file is {2 * MOST_ZONES:,}.")
    rows = _omx_rows(path, lookups, source.columns.get("zone"), size, zones)

    def read(name: str) -> Floats:
        if shapes[name] != (size, size):
            raise InputError(f"{path.name}: {name} has shape {shapes[name]}, not {size} by {size}.")
        try:
            with h5py.File(path) as file:
                return file["data"][name][()][np.ix_(rows, rows)].astype(float)
        except (OSError, ValueError) as error:
            raise InputError(f"{path.name}: {name} cannot be read: {error}") from None

    return {name: partial(read, name) for name in shapes}


def _omx_rows(path: Path, lookups: dict[str, Array], chosen: str | None, size: int, zones: Array) -> Array:
    """The matrix row of each zone."""
    if not lookups:
        rows = Lookup(range(1, size + 1)).find(zones)
        if (rows < 0).any() or len(zones) != size:
            raise InputError(
                f"{path.name} has no zone lookup, so the zones must be numbered 1 to {size}; "
                f"the {len(zones)} zones are {listing(zones.tolist())}."
            )
        return rows
    if chosen is not None and chosen not in lookups:
        raise InputError(f'{path.name} has no lookup "{chosen}".{suggestion(chosen, lookups)}')
    found = {
        name: Lookup(np.char.decode(ids.astype(bytes)) if ids.dtype.kind in "SO" else ids).find(zones)
        for name, ids in lookups.items()
        if chosen in (None, name)
    }
    whole = {name: rows for name, rows in found.items() if (rows >= 0).all() and len(lookups[name]) == size}
    if not whole:
        name = min(found, key=lambda name: (found[name] < 0).sum())
        if len(lookups[name]) != size:
            raise InputError(f"{path.name}: the lookup {name} has {len(lookups[name])} ids for {size} rows.")
        absent = listing(zones[found[name] < 0].tolist())
        raise InputError(f"{path.name}: the lookup {name} lacks or repeats the zones {absent}.")
    if len({rows.tobytes() for rows in whole.values()}) > 1:
        raise InputError(
            f"{path.name}: the lookups {listing(list(whole))} all fit the zones, in different orders. "
            f'Choose one under [data.columns.skims], as in zone = "{next(iter(whole))}".'
        )
    return next(iter(whole.values()))
