"""This module computes elasticities of expected travel, their standard errors, and where a closed mode's trips go.

    Q_j = dW / d tau_j                                    W is the weighted sum of logsums
    E_j = (log Q_j(f x) - log Q_j(x / f)) / (2 log f)     the arc elasticity to x, with f = 1 + change

Each total j, the trips or the distance by one mode, has a parameter tau_j that stays at 0. So one gradient of W holds
every Q_j. The delta method needs their slopes in the estimates theta. Second derivatives are symmetric:

    dQ_j / d theta = d (dW / d theta) / d tau_j

That takes one more gradient for each total, however many parameters there are. A standard error needs few digits, so
those gradients are taken on a sample of the persons. Arrays of totals are [measure, mode], with all modes last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.problem import Population
from logsum.io.ids import stream_keys
from logsum.policy.intervals import interval

MEASURES = ("trips", "distance")
ALL_MODES = "(all)"
_SAMPLE = 512  # persons
_STEP = 1e-5  # of a trip's utility. With less, rounding shows in the difference of two such slopes


class Totals(NamedTuple):
    """This holds expected travel in one variant of the model."""

    values: Floats  # [measure, mode]
    log_slopes: Floats | None  # [measure, mode, parameter]


class Demand:
    """This computes expected travel in variants of a model that count it. See `counting_travel`."""

    def __init__(self, base: Population, modes: Sequence[str], parameters: pd.Series) -> None:
        self.base, self.modes, self.names = base, list(modes), parameters.index
        self.theta = np.pad(parameters.to_numpy(float), (0, len(MEASURES) * len(modes)))
        self.kept = ~base.causes.infeasible & (base.weights > 0)
        persons = np.flatnonzero(self.kept)
        outlook = base.outlook(self.theta, persons, base.weights[persons], True)
        self.everyone = self._by_mode(outlook.slopes[len(self.names) :])
        # Persons with like logsums respond alike, so a sample at even strides in this order is a stratified one.
        self.order = persons[np.lexsort((stream_keys(base.person_ids[persons]), outlook.logsums.round(8)))]

    def _by_mode(self, rows: Floats) -> Floats:
        """Arrange a row for each total as [measure, mode, ...], and add their sum."""
        rows = rows.reshape(len(MEASURES), len(self.modes), *rows.shape[1:])
        return np.concatenate([rows, rows.sum(axis=1, keepdims=True)], axis=1)

    def totals(self, people: Population, among: Bools, slopes: bool = False) -> Totals:
        """Sum the travel of the persons flagged `among`."""
        persons, first = np.flatnonzero(among), len(self.names)
        if not len(persons):
            return Totals(self._by_mode(np.zeros(len(self.theta) - first)), None)
        gradient = people.outlook(self.theta, persons, people.weights[persons], True).slopes
        found = self._by_mode(gradient[first:])
        if not slopes:
            return Totals(found, None)
        sample, masses = _sample(self.order[among[self.order]], people.weights)
        if len(sample) < len(persons):
            gradient = people.outlook(self.theta, sample, masses, True).slopes
        if ((gradient[first:] == 0) & (found[:, :-1].ravel() != 0)).any():  # the sample missed those who have a mode
            sample, masses = persons, people.weights[persons]
            gradient = people.outlook(self.theta, sample, masses, True).slopes
        with np.errstate(all="ignore"):
            return Totals(found, self._slopes(people, sample, masses, gradient) / self._by_mode(gradient[first:, None]))

    def _slopes(self, people: Population, persons: Ints, masses: Floats, gradient: Floats) -> Floats:
        first = len(self.names)
        totals = gradient[first:].reshape(len(MEASURES), -1)
        slopes = np.zeros((totals.size, first))
        for index in np.flatnonzero(totals):
            moved = self.theta.copy()
            moved[first + index] = step = _STEP * totals[0, index % len(self.modes)] / totals.flat[index]
            slopes[index] = (people.outlook(moved, persons, masses, True).slopes - gradient)[:first] / step
        return self._by_mode(slopes)

    def elasticities(self, up: Totals, down: Totals, factor: float, covariance: pd.DataFrame | None) -> pd.DataFrame:
        """Return a row for each measure and mode. A mode that nobody takes has no elasticity."""
        span, index = 2 * np.log(factor), pd.MultiIndex.from_product([MEASURES, [*self.modes, ALL_MODES]])
        with np.errstate(all="ignore"):
            values = (np.log(up.values / down.values) / span).ravel()
        values[~np.isfinite(values)] = np.nan
        ends = dict.fromkeys(("std_error", "low", "high"), np.full(len(values), np.nan))
        if covariance is not None and up.log_slopes is not None and down.log_slopes is not None:
            slopes = (up.log_slopes - down.log_slopes).reshape(len(values), -1) / span
            slopes[np.isnan(values)] = np.nan
            known = covariance.reindex(index=self.names, columns=self.names, fill_value=0.0).to_numpy()
            ends = interval(values, slopes, np.zeros_like(slopes), known)._asdict()
        table = pd.DataFrame({"base": self.everyone.ravel(), "elasticity": values, **ends}, index)
        return table.reset_index(names=["measure", "mode"])

    def diversion(self, closed: str, people: Population) -> tuple[pd.DataFrame, dict[str, float]]:
        """Compare the trips of those who still have a feasible day, and count the others apart."""
        stranded, own = self.kept & people.causes.infeasible, self.modes.index(closed)
        able = self.kept & ~stranded
        before = (self.totals(self.base, able).values if stranded.any() else self.everyone)[0]
        after = self.totals(people, able).values[0]
        shares = (after - before) / (before[own] or np.nan)
        table = pd.DataFrame({"mode": [*self.modes, ALL_MODES], "base": before, "after": after, "share": shares})
        return table, {
            "trips": before[own],
            "to_other_modes": 1 + shares[-1],
            "stranded_persons": int(stranded.sum()),
            "stranded_trips": self.totals(self.base, stranded).values[0, own],
        }


def _sample(persons: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Take persons at even strides of their summed weights. Return them with their masses."""
    if len(persons) <= _SAMPLE:
        return persons, weights[persons]
    ends = np.cumsum(weights[persons])
    drawn, counts = np.unique(
        persons[np.searchsorted(ends, (np.arange(_SAMPLE) + 0.5) / _SAMPLE * ends[-1])], return_counts=True
    )
    return drawn, counts.astype(float)
