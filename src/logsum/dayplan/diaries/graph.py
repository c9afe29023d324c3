"""This module holds each diary as a set of plans.

A diary leaves things open: the step at which each trip arrives, the steps that a rounded time stands for, and whatever
is blank. The plans that agree with it are the paths of a small graph. Its *arrivals* are the starts of stays. From
each, the stay leads to any of a range of *departures*, of which the last are the day's end. From a departure, *trips*
lead to the next arrivals. `kernels.diaries` sums over the paths.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from logsum.core.arrays import Floats, Ints, ranges
from logsum.dayplan.kernels.arguments import BY_MODE, PLAN
from logsum.dayplan.kernels.diaries import ARRIVAL_LEVEL
from logsum.dayplan.kernels.features import STAY_TYPE, STAY_ZONE

ARRIVALS, DEPARTURES, TRIPS = range(3)


@dataclass(frozen=True)
class DiaryGraphs:
    """This holds some days' graphs, one after another. Indices within a graph count from its first row."""

    persons: Ints  # [day]
    counts: Ints  # [day, ARRIVALS, DEPARTURES or TRIPS]
    arrivals: Ints  # [arrival, column] as in `kernels.diaries`
    departures: Ints  # [departure, column]
    log_shares: Floats  # [departure] of its step that lies in the reported interval
    trips: Ints  # [trip, column] as in a plan; PLAN is the day
    targets: Ints  # [trip] its arrival
    log_weights: Floats  # [trip] of its arriving at that step

    @cached_property
    def starts(self) -> Ints:
        """Return each day's first rows, as [day + 1, ARRIVALS, DEPARTURES or TRIPS]."""
        return np.cumsum(np.vstack([np.zeros((1, 3), np.int64), self.counts]), axis=0)

    @property
    def single(self) -> bool:
        """Tell whether every day is one plan, at the weight 1."""
        return len(self.arrivals) == len(self.departures) == len(self.trips) + len(self.persons) and not (
            self.log_shares.any() or self.log_weights.any()
        )

    @cached_property
    def timing_only(self) -> bool:
        """Tell whether the plans of each day differ in nothing but their times."""
        days = np.repeat(np.arange(len(self.persons)), self.counts[:, ARRIVALS])
        same_stay = np.diff(days) | np.diff(self.arrivals[:, ARRIVAL_LEVEL]) == 0
        levels = self.arrivals[self.starts[self.trips[:, PLAN], ARRIVALS] + self.targets, ARRIVAL_LEVEL]
        same_trip = np.diff(self.trips[:, PLAN]) | np.diff(levels) == 0
        other_stay = np.diff(self.arrivals[:, [STAY_TYPE, STAY_ZONE]], axis=0)[same_stay].any()
        return not (other_stay or np.diff(self.trips[:, BY_MODE])[same_trip].any())

    def rows(self, days: Ints, kind: int) -> Ints:
        return ranges(self.starts[days, kind], self.counts[days, kind])

    def take(self, days: Ints) -> "DiaryGraphs":
        if len(days) == len(self.persons) and (days == np.arange(len(days))).all():
            return self
        arrivals, departures, trips = (self.rows(days, kind) for kind in (ARRIVALS, DEPARTURES, TRIPS))
        table = self.trips.take(trips, axis=0)
        table[:, PLAN] = np.repeat(np.arange(len(days)), self.counts[days, TRIPS])
        return DiaryGraphs(
            self.persons[days], self.counts[days], self.arrivals.take(arrivals, axis=0),
            self.departures.take(departures, axis=0), self.log_shares[departures],
            table, self.targets[trips], self.log_weights[trips],
        )  # fmt: skip

    @classmethod
    def joined(cls, parts: list["DiaryGraphs"]) -> "DiaryGraphs":
        """Join several parts, in the order of the persons."""
        if len(parts) == 1:
            return parts[0]
        both = cls(*(np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls)))
        both.trips[:, PLAN] = np.repeat(np.arange(len(both.persons)), both.counts[:, TRIPS])
        return both.take(np.argsort(both.persons, kind="stable"))
