"""This module gives the drawn days, the expected travel and the typical days of a day-plan mixture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.demand.travel import Travel, expect
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME, Spec
from logsum.dayplan.kernels.arguments import ACTIVITY, ARRIVE, BY_MODE, DEPART, PLAN, PREVIOUS
from logsum.dayplan.sweep.plans import Plans
from logsum.mixture.people import MixedPeople

_GRID = np.linspace(-5, 5, 21)


@dataclass(frozen=True)
class MixedDayModel:
    """This stands in for a `DayPlanModel`. Its region's `spec` has the first class's utilities.

    With `on_grid`, random terms are drawn from a grid, so that many days share a solve. That keeps the shares of single
    days, as the trapezoidal rule does, but would not do for long panels.
    """

    people: MixedPeople
    on_grid: bool = False

    @property
    def region(self) -> Region:
        return self.people.base.region

    def simulate(self, theta: Floats, persons: Ints, ids: Array, seed: int, repeat: Ints | None = None) -> Plans:
        """Draw days as `DayPlanModel.simulate` does. Each repeat of a panel has its own class and terms."""
        found, reached = [], np.exp(-(_GRID**2) / 2).cumsum()
        for model, own, z in self.people.drawn(theta, persons, seed, repeat):
            z = _GRID[np.searchsorted(reached, ndtr(z) * reached[-1])] if self.on_grid else z
            found.append(model.draw(theta, persons[own], z, ids[own], seed, None if repeat is None else repeat[own]))
            found[-1][:, PLAN] = own[found[-1][:, PLAN]]
        trips = np.concatenate(found)
        return Plans(persons, trips.take(np.argsort(trips[:, PLAN], kind="stable"), axis=0))

    def expect(
        self, theta: Floats, persons: Ints, masses: Floats, of_links: Callable[..., Any] | None = None
    ) -> Travel:
        """Compute expected travel as `demand.travel.expect` does, without the logsums and the features."""
        pieces = self.people.pieces(theta, persons, masses)
        sums: list[Any] = [0.0] * 4
        for model, values, rows, own in pieces:
            sums = list(map(np.add, sums, expect(model, values, rows, own, of_links)[2:]))
        return Travel(np.zeros(0), np.zeros(0), *sums)


def typical_days(spec: Spec, plans: Plans, shares: Floats) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return `MixedObserved.habits`, from each plan's share of each class."""
    trips, steps, count = plans.trips, spec.day.steps, len(spec.activities)
    own, left = shares[trips[:, PLAN]], spec.stay_activities[trips[:, PREVIOUS]]
    first = np.diff(trips[:, PLAN], prepend=-1) != 0
    moves = np.zeros((count + 1, steps + 1, shares.shape[1]))  # the last activity is travel
    moves[HOME, 0] = 1 - own[first].sum(axis=0)
    np.add.at(moves, (left[first], 0), own[first])
    away = np.full(len(trips), count)
    for step, source, target in ((trips[:, DEPART], left, away), (trips[:, ARRIVE], away, trips[:, ACTIVITY])):
        np.add.at(moves, (source, np.minimum(step, steps)), -own)
        np.add.at(moves, (target, np.minimum(step, steps)), own)
    present = moves.cumsum(axis=1)[:, :steps].clip(0)
    names = [activity.name for activity in spec.activities]
    rows = {"trips": own.sum(axis=0)}
    rows |= {f"trips by {mode.name}": own[trips[:, BY_MODE] == i].sum(axis=0) for i, mode in enumerate(spec.modes)}
    rows |= {f"trips to {name}": own[trips[:, ACTIVITY] == index].sum(axis=0) for index, name in enumerate(names)}
    rows |= {f"minutes: {name}": spec.day.step * present[index].sum(axis=0) for index, name in enumerate(names)}
    clock = spec.day.time_at(np.arange(steps) + 0.5)
    return pd.DataFrame(rows).T, {name: pd.DataFrame(present[index], clock) for index, name in enumerate(names)}
