"""A local approximator's value at a state is a weighted mean of those at nearby states.

    U(s) = sum_i w(s, i) u(i),    w >= 0,    sum_i w(s, i) = 1

u [state] holds the backed-up values, and the weights w [query, state] are sparse. With such weights the iteration
contracts at the rate of the discount (Gordon, 1995).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from logsum.core.arrays import Array, Floats, Ints, evenly
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import InputError
from logsum.fitted.space import Approximator, Averager, Standardiser
from logsum.run.memory import memory_size
from logsum.run.threads import thread_count

_REACH = 3.5  # bandwidths
_CELLS = (0.25, 0.5, 1.0)  # bandwidths
_FEW, _MOST = 48, 256  # neighbours within reach


def _rows(weights: Floats, columns: Ints, width: int) -> sparse.csr_array:
    starts = np.arange(len(weights) + 1, dtype=np.int32) * weights.shape[1]
    return sparse.csr_array((weights.ravel(), columns.ravel().astype(np.int32), starts), (len(weights), width))


def nearest(tree: KDTree, points: Floats, count: int) -> tuple[Floats, Ints]:
    """Return the distances and the positions of the nearest states, as [point, neighbour]."""
    distances, found = tree.query(points, count, workers=thread_count() if len(points) * count > 10_000 else 1)
    return distances.reshape(len(points), count), found.reshape(len(points), count)


@dataclass
class Grid(Approximator):
    """This interpolates multilinearly, and is flat beyond the edges. Values are backed up at its own nodes.

    Parameters
    ----------
    axes : list
        For each column, its rising coordinates, or a number of nodes to spread evenly over the states' range.

    Examples
    --------
    >>> from logsum.fitted import Grid, fit_values
    >>> def square(states, action, rng):
    ...     return states, states**2, True
    >>> fit_values(square, 1, [0, 1, 2], Grid([3]), discount=1).value([0.75]).round(4)
    array([0.75])
    """

    axes: Sequence[Any]

    def __post_init__(self) -> None:
        if not np.iterable(self.axes) or not len(axes := list(self.axes)):
            raise InputError("axes must be a list, with the coordinates or the number of nodes for each column.")
        if all(np.ndim(axis) == 0 for axis in axes) and not all(
            isinstance(a, int | np.integer) and a > 1 for a in axes
        ):
            axes = [axes]  # the coordinates of the only column
        self.axes = [_axis(f"axis {index}", axis) for index, axis in enumerate(axes)]

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> Averager:
        if len(self.axes) != states.shape[1]:
            raise InputError(f"the grid has {len(self.axes)} axes, but the states have {states.shape[1]} columns.")
        axes = [
            np.unique(np.linspace(column.min(), column.max(), axis)) if isinstance(axis, int) else np.array(axis)
            for axis, column in zip(self.axes, states.T, strict=True)
        ]
        if (nodes := math.prod(map(len, axes))) * 2 ** len(axes) * 48 > memory_size():
            raise InputError(f"a grid of {nodes:,} nodes does not fit in memory. Use fewer, or Neighbours.")
        return _Interpolation(axes)


def _axis(name: str, given: Any) -> int | list[float]:
    if np.ndim(given) == 0:
        return whole_number(f"the number of nodes on {name}", given, 2)
    axis = finite_numbers(name, given)
    if axis.ndim != 1 or not len(axis) or (np.diff(axis) <= 0).any():
        raise InputError(f"{name} must be a list of rising coordinates.")
    return axis.tolist()


class _Interpolation(Averager):
    def __init__(self, axes: list[Floats]) -> None:
        self.axes = axes
        self.states = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))

    def features(self, states: Floats) -> sparse.csr_array:
        weights, nodes = np.ones((1, len(states))), np.zeros((1, len(states)), np.int32)
        for axis, column in zip(self.axes, states.T, strict=True):
            if len(axis) > 1:
                below = np.clip(np.searchsorted(axis, column, "right") - 1, 0, len(axis) - 2)
                share = np.clip((column - axis[below]) / (axis[below + 1] - axis[below]), 0, 1)
                nodes = nodes * len(axis) + below
                weights, nodes = np.vstack([weights * (1 - share), weights * share]), np.vstack([nodes, nodes + 1])
        return _rows(weights.T, nodes.T, len(self.states))


@dataclass
class Neighbours(Approximator):
    """This takes the mean over the nearest states, with each column measured in standard deviations.

    Parameters
    ----------
    k : int
        The number of states in each mean.

    Examples
    --------
    >>> from logsum.fitted import Neighbours, fit_values
    >>> def square(states, action, rng):
    ...     return states, states**2, True
    >>> fit_values(square, 1, [0, 1, 2], Neighbours(2), discount=1).value([0.75]).round(4)
    array([0.5])
    """

    k: int = 5

    def __post_init__(self) -> None:
        self.k = whole_number("k", self.k)

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> Averager:
        if self.k > len(states):
            raise InputError(f"k is {self.k}, but there are only {len(states)} states.")
        return _Nearest(states, self.k)


class _Nearest(Averager):
    def __init__(self, states: Floats, k: int) -> None:
        self.states, self.k, self.scaled = states, k, Standardiser(states)
        self.tree = KDTree(self.scaled(states), balanced_tree=False)

    def features(self, states: Floats) -> sparse.csr_array:
        found = nearest(self.tree, self.scaled(states), self.k)[1]
        return _rows(np.full(found.shape, 1 / self.k), found, len(self.states))


@dataclass
class Kernel(Approximator):
    """This takes a mean with Gaussian weights.

    Parameters
    ----------
    bandwidth : float or list of float
        The width of the weights in standard deviations, for all columns or for each.

    Examples
    --------
    >>> from logsum.fitted import Kernel, fit_values
    >>> def square(states, action, rng):
    ...     return states, states**2, True
    >>> fit_values(square, 1, [0, 1, 2], Kernel(0.05), discount=1).value([0.75]).round(4)
    array([1.])
    """

    bandwidth: float | Sequence[float] = 0.05

    def __post_init__(self) -> None:
        bandwidth = finite_numbers("bandwidth", self.bandwidth)
        if bandwidth.ndim > 1 or not (bandwidth > 0).all():
            raise InputError(f"the bandwidth must be above 0, or a list of such numbers, not {self.bandwidth}.")
        self.bandwidth = bandwidth.tolist()

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> Averager:
        if np.size(self.bandwidth) not in (1, states.shape[1]):
            raise InputError(f"there are {np.size(self.bandwidth)} bandwidths for {states.shape[1]} columns.")
        return _Smoothing(states, np.array(self.bandwidth))


class _Smoothing(Averager):
    """Where states crowd, those in one small cell act as one at their centre. The work then grows as n, not n^2."""

    def __init__(self, states: Floats, bandwidth: Floats) -> None:
        self.states, self.scaled = states, Standardiser(states)
        self.scaled.spread = self.scaled.spread * bandwidth
        points = self.scaled(states)
        self.tree, self.sizes = KDTree(points, balanced_tree=False), np.ones(len(points), int)
        for side in _CELLS:
            if self._crowd() <= _FEW:
                break
            corners = np.floor(points / side)
            order = np.lexsort(corners.T)
            starts = np.flatnonzero(np.r_[True, np.diff(corners[order], axis=0).any(axis=1), True])
            self.sizes = np.diff(starts)
            self.pooling = sparse.csr_array((np.repeat(1 / self.sizes, self.sizes), order, starts))
            self.tree = KDTree(self.pooling @ points, balanced_tree=False)
        self.count = min(max(self._crowd(), 2 * states.shape[1]), _MOST, self.tree.n)

    def _crowd(self) -> int:
        probes = evenly(self.tree.data, min(self.tree.n, 200))
        return int(self.tree.query_ball_point(probes, _REACH, return_length=True).max())

    def features(self, states: Floats) -> sparse.csr_array:
        distances, found = nearest(self.tree, self.scaled(states), self.count)
        # Relative to the nearest, weights do not all vanish far from the states.
        exponents = (distances[:, :1] ** 2 - distances**2) / 2
        weights = np.exp(np.maximum(exponents, -50)) * (exponents > -(_REACH**2)) * self.sizes[found]
        return _rows(weights / weights.sum(axis=1, keepdims=True), found, self.tree.n)
