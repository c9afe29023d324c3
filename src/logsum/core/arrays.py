"""This module names the array types, and has helpers for ragged arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# The names say what an array holds. NumPy's stubs lose track of dtypes too often to check that.
type Array = NDArray[Any]
type Floats = Array
type Ints = Array
type Bools = Any  # they type `any(axis=...)` as a scalar or an array


def ranks_within(counts: Ints) -> Ints:
    """Count from 0 to count - 1 for each count in turn, so that [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Join the ranges from start to start + count - 1, so that [5, 9] and [2, 1] give [5, 6, 9]."""
    return np.repeat(starts, counts) + ranks_within(counts)


class Members:
    """This finds the rows that have a label. Labels run from 0 to count - 1."""

    def __init__(self, labels: Ints, count: int) -> None:
        self.counts, self._order = np.bincount(labels, minlength=count), np.argsort(labels, kind="stable")
        self._starts = np.cumsum(self.counts) - self.counts

    def of(self, labels: Ints) -> Ints:
        """Return the rows of each of these labels in turn."""
        return self._order[ranges(self._starts[labels], self.counts[labels])]


def rows_by(labels: Ints, count: int) -> list[Ints]:
    """Return the rows that have each label from 0 to count - 1."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(1, count)))


def cluster_sums(rows: Floats, clusters: Ints | None) -> Floats:
    """Sum the rows within each cluster. Without clusters, each row is its own."""
    return rows if clusters is None else np.column_stack([np.bincount(clusters, column) for column in rows.T])


def evenly(values: Array, count: int) -> Array:
    """Pick `count` evenly spaced values. They repeat if there are too few."""
    return values[(2 * np.arange(count) + 1) * len(values) // (2 * count)]
