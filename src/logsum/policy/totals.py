"""This module computes ratios of a population's expected totals, and their slopes in the parameters.

    v = (N T) / (D T)

T [total] holds the weighted totals, then the sum of the weights, then 1. N and D [target, total] pick from it.

Slopes are forward differences. In a day-plan model, add lambda times each total's formula to the trips' utility. The
totals are then the slopes of the logsum L in lambda, and second derivatives are symmetric:

    dT / d theta = d (dL / d theta) / d lambda

So one sweep for each target gives its slopes in every parameter, and one for each parameter gives every target's.
"""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.errors import RangeError
from logsum.core.problem import Population

_FIRST_SAMPLE, _GROWTH = 256, 4
_CHANGE = 1e-7  # the relative change that a difference aims at: far above rounding, and far below curvature


class Ratios:
    """This computes the targets' values for a population, as functions of the parameters in `columns`.

    `tilted` takes theta followed by lambda, some persons and their masses, and returns the slopes of L in both.
    """

    def __init__(
        self,
        people: Population,
        theta: Floats,
        columns: Ints,
        totals: Sequence[str],
        picks: tuple[Ints, Ints],
        tilted: Callable[[Floats, Ints, Floats], Floats] | None = None,
    ) -> None:
        self.people, self.theta, self.columns, self.tilted = people, theta, columns, tilted
        self.totals, self.picks = [("total", name, "") for name in totals], picks
        kept = np.flatnonzero(~people.causes.infeasible)
        self.samples, size = [(kept, people.weights[kept])], _FIRST_SAMPLE
        while 2 * size < len(kept):
            self.samples.insert(-1, _drawn(kept, people.weights[kept], size))
            size *= _GROWTH
        self.levels = len(self.samples)
        self.sweeps = 0.0  # the work so far, in sweeps of everyone
        self._steps = 1e-7 * np.maximum(np.abs(theta), 0.01)
        self._last: dict[int, tuple[Floats, Floats]] = {}

    def only(self, targets: Bools, moving: Bools | None = None) -> "Ratios":
        """Return the same for some of the targets, and perhaps of the columns. The two share their last sweeps."""
        some = copy.copy(self)
        some.sweeps, some.columns = 0.0, self.columns if moving is None else self.columns[moving]
        some.picks = self.picks[0][targets], self.picks[1][targets]
        return some

    def _at(self, adjusted: Floats) -> Floats:
        theta = self.theta.copy()
        theta[self.columns] = adjusted
        return theta

    def _sweep(self, theta: Floats, level: int, tilt: Floats | float = 0.0) -> Floats:
        """Return the slopes of L in theta, or zeros where they are of no use, followed by T."""
        persons, masses = self.samples[level]
        self.sweeps += len(persons) / len(self.samples[-1][0])
        if self.tilted:
            found = self.tilted(np.append(theta, np.zeros(len(self.totals)) + tilt), persons, masses)
        else:
            found = np.append(0 * theta, self.people.outlook(theta, persons, masses, False).counts[self.totals])
        return np.append(found, [masses.sum(), 1.0])

    def _base(self, theta: Floats, level: int) -> Floats:
        if level not in self._last or not np.array_equal(self._last[level][0], theta):
            self._last[level] = theta, self._sweep(theta, level)
        return self._last[level][1]

    def parts(self, adjusted: Floats, level: int | None = None) -> tuple[Floats, Floats]:
        """Return each target's numerator and denominator."""
        totals = self._base(self._at(adjusted), self.levels - 1 if level is None else level)[len(self.theta) :]
        return totals[self.picks[0]], totals[self.picks[1]]

    def values(self, adjusted: Floats) -> Floats:
        """Return each target's value for everyone, or NaN where its denominator is 0."""
        above, below = self.parts(adjusted)
        return above / np.where(below == 0, np.nan, below)

    def slopes(self, adjusted: Floats, level: int, columns: Ints | None = None) -> Floats:
        """Return [target, parameter], by default for the adjusted parameters."""
        theta, count = self._at(adjusted), len(self.theta)
        base, (above, below) = self._base(theta, level), self.parts(adjusted, level)
        below = np.where(below == 0, np.inf, below)  # a subsample may hold nobody whom a target counts
        eye = np.eye(len(base) - count)
        combine = (eye[self.picks[0]] - (above / below)[:, None] * eye[self.picks[1]]) / below[:, None]  # dv / dT
        if columns is not None and self.tilted and len(above) < len(columns):
            rows = [self._tilted_row(theta, level, base, row[:-2]) for row in combine]
            return np.array(rows).reshape(len(above), count)[:, columns]
        found = np.zeros((len(eye), len(columns := self.columns if columns is None else columns)))
        for place, column in enumerate(columns):
            along = np.arange(count) == column
            slope, self._steps[column] = _difference(
                lambda step, along=along: self._sweep(theta + step * along, level),  # type: ignore[misc]
                base,
                self._steps[column],
                slice(count, None),
            )
            found[:, place] = slope[count:]
        # A ratio that cannot move, such as a share of 1, is left with rounding error alone.
        return np.where(np.abs(combine @ found) > 1e-7 * np.abs(combine) @ np.abs(found), combine @ found, 0.0)

    def _tilted_row(self, theta: Floats, level: int, base: Floats, direction: Floats) -> Floats:
        if not direction.any():
            return 0 * theta
        trips = 3 * base[-2]  # about
        sizes = np.abs(base[len(theta) : -2] * direction).max() / trips  # of the tilt in a trip's utility
        first = _CHANGE / max(sizes, np.abs(direction).max())
        slope, _ = _difference(lambda step: self._sweep(theta, level, step * direction), base, first, slice(None))
        return slope[: len(theta)]


def _drawn(persons: Ints, weights: Floats, size: int) -> tuple[Ints, Floats]:
    """Draw one person from each of `size` equal slices of the weights, the same on every run."""
    places = (np.arange(size) + np.random.default_rng(0).random(size)) * weights.sum() / size
    chosen, counts = np.unique(np.searchsorted(np.cumsum(weights)[:-1], places), return_counts=True)
    return persons[chosen], counts * weights.sum() / size


def _difference(function: Callable[[float], Floats], base: Floats, step: float, watched: slice) -> tuple[Floats, float]:
    """Return a function's slope at 0, where it is `base`, and a step that moves `watched` by about _CHANGE."""
    for attempts_left in (2, 1, 0):
        try:
            change = function(step) - base
        except RangeError:  # the edge of the parameter's domain
            step = -step
            change = function(step) - base
        size = np.abs(change / np.where(base == 0, np.inf, base))[watched].max()
        if _CHANGE / 30 < size < _CHANGE * 300 or not attempts_left:
            break
        step *= _CHANGE / max(size, _CHANGE / 100)
    if size < 1e-13:  # rounding error
        return 0 * base, np.copysign(min(abs(step), 1e-7), step)
    return change / step, step * _CHANGE / size if size > _CHANGE / 30 else step
