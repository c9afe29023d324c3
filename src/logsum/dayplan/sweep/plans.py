"""Day plans as arrays, and as the trips table that users see."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logsum.core.arrays import Ints, Members
from logsum.core.clock import format_clock
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.kernels.arguments import ACTIVITY, ARRIVE, BY_MODE, DEPART, DESTINATION, ORIGIN, PLAN


@dataclass(frozen=True)
class Plans:
    persons: Ints  # [plan] its person, or one alike in every way that the model reads
    trips: Ints  # [trip, column] by plan, then by departure; times are steps

    def take(self, plans: Ints) -> "Plans":
        members = Members(self.trips[:, PLAN], len(self.persons))
        trips = self.trips[members.of(plans)]
        trips[:, PLAN] = np.repeat(np.arange(len(plans)), members.counts[plans])
        return Plans(self.persons[plans], trips)

    def between(self, first: int, end: int) -> "Plans":
        column = self.trips[:, PLAN]
        trips = self.trips[bisect_left(column, first) : bisect_left(column, end)].copy()
        trips[:, PLAN] -= first
        return Plans(self.persons[first:end], trips)

    def to_frame(self, region: Region) -> pd.DataFrame:
        spec, trips = region.spec, self.trips
        clock = [format_clock(time) for time in spec.day.time_at(np.arange(spec.day.steps + 1))]

        def named(names: list[str], column: int) -> pd.api.extensions.ExtensionArray:
            return pd.Series(names).array.take(trips[:, column])

        return pd.DataFrame(
            {
                "person": region.person_ids[self.persons[trips[:, PLAN]]],
                "depart": named(clock, DEPART),
                "origin": region.zone_ids[trips[:, ORIGIN]],
                "destination": region.zone_ids[trips[:, DESTINATION]],
                "mode": named([mode.name for mode in spec.modes], BY_MODE),
                "activity": named([activity.name for activity in spec.activities], ACTIVITY),
                "arrive": named(clock, ARRIVE),
            }
        )
