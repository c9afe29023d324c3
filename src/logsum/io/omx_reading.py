"""This module reads Open Matrix files: HDF5 with matrices under /data, and optional row labels under /lookup."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import InputError, listing, suggestion
from logsum.core.limits import MOST_ZONES
from logsum.core.notes import note
from logsum.io.formats import decoded
from logsum.io.ids import Lookup

_LARGEST = 2 * MOST_ZONES


def open_omx(path: Path, zones: Array, chosen: str | None) -> dict[str, Callable[[], Floats]]:
    """Return a function for each matrix that reads it in the order of `zones`. `chosen` names the zones' lookup."""
    try:
        with h5py.File(path) as file:
            shapes = {name: matrix.shape for name, matrix in _datasets(file["data"]).items()}
            lookups = {
                name: (_labels(path, lookup), np.ravel(lookup.attrs.get("DIM", [0, 1])).astype(int).tolist())
                for name, lookup in _datasets(file.get("lookup", {})).items()
                if chosen in (None, name) and lookup.size <= _LARGEST
            }
            if chosen is not None and chosen not in lookups:
                raise InputError(f'{path.name} has no lookup "{chosen}".{suggestion(chosen, file.get("lookup", {}))}')
    except (OSError, KeyError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not an OMX file: {error}") from None
    if (shape := next((shape for shape in shapes.values() if shape and len(shape) == 2), None)) is None:
        raise InputError(f"{path.name} holds no matrix.")
    if max(shape) > _LARGEST:
        raise InputError(f"{path.name} has {max(shape):,} zones, and the most in a skim file is {_LARGEST:,}.")
    # A lookup's DIM attribute says whether it labels the rows (0) or the columns (1). Without one it labels both.
    own = [{name: ids for name, (ids, axes) in lookups.items() if axis in axes} for axis in (0, 1)]
    if shape[0] == shape[1]:  # what names the zones on one axis alone names them on both
        naming = [{name: ids for name, ids in each.items() if (Lookup(ids).find(zones) >= 0).all()} for each in own]
        own = [naming[axis] or naming[1 - axis] or own[axis] for axis in (0, 1)]
    rows = _positions(path, own[0], chosen is not None, shape[0], zones)
    alike = own[0].keys() == own[1].keys() and shape[0] == shape[1]
    columns = rows if alike else _positions(path, own[1], chosen is not None, shape[1], zones)

    def read(name: str) -> Floats:
        if shapes[name] != shape:
            raise InputError(f"{path.name}: {name} has shape {shapes[name]}, not {shape[0]} by {shape[1]}.")
        try:
            with h5py.File(path) as file:
                stored = _contents(path, file["data"][name])[np.ix_(rows, columns)]
                matrix = stored.astype(float)
                for marker in np.ravel(file["data"][name].attrs.get("NA", [])).tolist():
                    matrix[_is_marked(stored, marker)] = np.nan
                return matrix
        except (OSError, ValueError) as error:
            raise InputError(f"{path.name}: {name} cannot be read: {error}") from None

    return {name: partial(read, name) for name in shapes}


def _datasets(group: Any) -> dict[str, Any]:
    return {name: item for name, item in group.items() if isinstance(item, h5py.Dataset)}


def _contents(path: Path, dataset: Any) -> Array:
    layout = dataset.id.get_create_plist()
    if not all(h5py.h5z.filter_avail(layout.get_filter(index)[0]) for index in range(layout.get_nfilters())):
        try:
            import hdf5plugin  # noqa: F401 (importing it registers blosc, zstd and more with HDF5)
        except ImportError:
            raise InputError(f'{path.name}: its compression needs an extra: pip install ".[blosc]".') from None
    return dataset[()]


def _labels(path: Path, lookup: Any) -> Array:
    ids = np.ravel(_contents(path, lookup))
    if ids.dtype.kind in "SO":
        return np.array([decoded(label) if isinstance(label, bytes) else str(label) for label in ids.tolist()], object)
    return ids


def _is_marked(stored: Array, marker: Any) -> Any:
    try:
        marker = float(marker)
    except (TypeError, ValueError):  # such as the text "NA", which no number equals
        return False
    with np.errstate(over="ignore"):
        return stored == marker  # NumPy rounds a Python float as a float32 matrix rounded it


def _positions(path: Path, lookups: dict[str, Array], chosen: bool, size: int, zones: Array) -> Ints:
    """Return the position of each zone along one axis."""
    found = {name: Lookup(ids).find(zones) for name, ids in lookups.items()}
    whole = {name: rows for name, rows in found.items() if (rows >= 0).all() and len(lookups[name]) == size}
    if len({rows.tobytes() for rows in whole.values()}) > 1:
        raise InputError(
            f"{path.name}: the lookups {listing(list(whole))} all fit the zones, in different orders. "
            f'Choose one under [data.columns.skims], as in zone = "{next(iter(whole))}".'
        )
    if whole:
        rows = next(iter(whole.values()))
        if len(np.unique(rows)) == len(rows):
            return rows
        shared = zones[pd.Series(rows).duplicated(keep=False).to_numpy()].tolist()
        raise InputError(
            f"{path.name}: the lookup {next(iter(whole))} does not tell the zones {listing(shared)} apart."
        )
    distinct = [name for name, ids in lookups.items() if chosen or pd.Index(ids).is_unique]
    rows = Lookup(np.arange(1, size + 1)).find(zones)
    numbered = (rows >= 0).all() and (len(zones) == size or not any(lookups[n].dtype.kind != "O" for n in distinct))
    if distinct and (chosen or not numbered or any((found[name] >= 0).any() for name in distinct)):
        name = min(distinct, key=lambda name: (found[name] < 0).sum())
        if len(lookups[name]) != size:
            raise InputError(f"{path.name}: the lookup {name} has {len(lookups[name])} ids for {size} rows.")
        absent = listing(zones[found[name] < 0].tolist())
        raise InputError(f"{path.name}: the lookup {name} lacks or repeats the zones {absent}.")
    if not numbered:
        repeats = f" ({listing(list(lookups))} has repeats)" if lookups else ""
        raise InputError(
            f"{path.name} has no zone lookup{repeats}, so its zones are 1 to {size}. "
            f"That leaves out {listing(zones[rows < 0].tolist())}."
        )
    if distinct or len(zones) < size:
        note(f"{path.name}: no lookup names the zones, so its {size:,} rows are taken as zones 1 to {size:,}.")
    return rows
