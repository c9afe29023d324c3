"""This module sorts persons into segments by columns of their table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from logsum.core.arrays import Floats, Ints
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
        """Sum a value for each person over each segment."""
        return self.members @ np.bincount(self.cell, np.broadcast_to(values, self.cell.shape), self.cells)


def segment(table: Table, by: Sequence[str], rows: Ints, weights: Floats, id_columns: Collection[str] = ()) -> Segments:
    """Sort weighted rows into segments by the columns `by`, each perhaps with a count of classes, as in "income:4"."""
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
