"""Persons sorted into segments by columns of their table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.errors import Faults, InputError
from logsum.io.ids import spelling
from logsum.io.tables import Table

EVERYONE = "all"
_MISSING = "(missing)"
_MOST_NUMBERS = 20  # a column with more is cut into classes, unless they are ids
_CLASSES = 5
_MOST_CELLS = 5000


@dataclass(frozen=True)
class Segments:
    """A *cell* holds the persons who are alike in every column, so that each segment is a sum of cells."""

    labels: pd.DataFrame  # by, segment; everyone is first
    cell: Ints  # [person]
    members: sparse.csr_array  # [segment, cell]

    @property
    def cells(self) -> int:
        return int(self.members.shape[1])

    def sums(self, values: Floats) -> Floats:
        """[segment] of a value for each person."""
        return self.members @ np.bincount(self.cell, np.broadcast_to(values, self.cell.shape), self.cells)


def segment(table: Table, by: Sequence[str], rows: Ints, weights: Floats, id_columns: Collection[str] = ()) -> Segments:
    """Segments of these rows, which have these weights. `by` holds columns, each perhaps with classes: "income:4"."""
    faults, columns = Faults(), {}
    for wanted in by:
        with faults.catch(f"by {wanted}"):
            name, _, classes = wanted.removeprefix("person.").rpartition(":")
            if not (name and classes.isdecimal()) or table.heading(wanted):
                name, classes = wanted.removeprefix("person."), ""
            columns[name] = _classes(table, name, rows, weights, int(classes) if classes else None, name in id_columns)
    faults.raise_any()
    codes = np.array([np.zeros(len(rows), int), *(column.codes for column in columns.values())])
    cell = pd.DataFrame(codes.T).groupby(list(range(len(codes)))).ngroup().to_numpy()
    kinds = codes[:, np.unique(cell, return_index=True)[1]]
    if kinds.shape[1] > _MOST_CELLS:
        raise InputError(
            f"by: these columns tell {kinds.shape[1]:,} kinds of person apart, and the most is {_MOST_CELLS:,}. "
            "Ask for fewer columns at a time, or for classes, as in income:5."
        )
    labels = [(EVERYONE, EVERYONE), *((name, label) for name, c in columns.items() for label in c.categories)]
    firsts = np.cumsum([0, 1, *(len(column.categories) for column in columns.values())])[:-1]
    places = (kinds + firsts[:, None]).ravel(), np.tile(np.arange(kinds.shape[1]), len(kinds))
    return Segments(
        pd.DataFrame(labels, columns=["by", "segment"]), cell, sparse.csr_array((np.ones(kinds.size), places))
    )


def _classes(table: Table, name: str, rows: Ints, weights: Floats, count: int | None, ids: bool) -> pd.Categorical:
    values, text = table.column(name)
    values = values[rows]
    known = ~np.isnan(values)
    distinct, first, codes = np.unique(values[known], return_index=True, return_inverse=True)
    labels = [spelling(cell) for cell in table.cells(name).to_numpy(object)[rows[known][first]]]
    if count is not None and (text or count < 1):
        raise InputError("only numbers can be cut into classes, and into 1 or more.")
    if text:
        codes, labels = np.argsort(np.argsort(labels))[codes], sorted(labels)
    elif len(distinct) > (count or (np.inf if ids else _MOST_NUMBERS)):
        mass = np.bincount(codes, weights[known]) + 1e-300
        rank = np.minimum((np.cumsum(mass) - mass / 2) / mass.sum(), 1 - 1e-12)
        _, starts, classes = np.unique((rank * (count or _CLASSES)).astype(int), return_index=True, return_inverse=True)
        ends = np.append(starts[1:], len(distinct)) - 1
        short = [f"{value:.6g}" for value in distinct[np.union1d(starts, ends)]]
        form = ".6g" if len(set(short)) == len(short) and np.abs(distinct).max() < 1e6 else ".15g"
        spans = zip(distinct[starts], distinct[ends], strict=True)
        codes, labels = classes[codes], [f"{a:{form}}" + f" to {b:{form}}" * bool(a < b) for a, b in spans]
    everyone = np.full(len(rows), len(labels))
    everyone[known] = codes
    return pd.Categorical.from_codes(everyone, labels + [_MISSING] * (not known.all()))


def contrast(
    table: Table, dropped: Bools, weights: Floats, extra: dict[str, Floats], skip: Collection[str]
) -> pd.DataFrame:
    """How the dropped persons differ from the kept: weighted means of numbers, and shares of texts with few values."""
    measures, skipped = dict(extra), {table.heading(name) for name in skip}
    for name in (name for name in table.frame.columns if name not in skipped):
        try:
            values, text = table.column(name)
        except InputError:  # a column that no formula reads may hold anything
            continue
        if not text:
            measures[name] = values
        elif (cells := table.cells(name)).nunique() <= _MOST_NUMBERS:
            measures |= {f"{name} = {spelling(v)}": (cells == v).to_numpy(float) for v in cells.dropna().unique()}

    def mean(values: Floats, among: Bools) -> float:
        among = among & np.isfinite(values)
        return float(weights[among] @ values[among] / weights[among].sum())

    rows = []
    with np.errstate(all="ignore"):
        for name, values in measures.items():
            kept, left = mean(values, ~dropped), mean(values, dropped)
            spread = np.sqrt(mean((values - mean(values, True)) ** 2, True))
            rows.append((name, kept, left, (left - kept) / spread if spread > 1e-12 * abs(kept) else np.nan))
    frame = pd.DataFrame(rows, columns=["column", "kept", "dropped", "gap"])
    return frame.sort_values("gap", key=abs, ascending=False, kind="stable", ignore_index=True)
