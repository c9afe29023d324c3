"""This module holds day plans as arrays, and as the trips table that users see."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints, Members
from logsum.core.clock import format_clock
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    ARRIVE,
    BY_MODE,
    DEPART,
    DESTINATION,
    IN_TOUR,
    ORIGIN,
    PLAN,
    PREVIOUS,
    Trellis,
)


@dataclass(frozen=True)
class Plans:
    """This holds whole days. A plan without trips is a day at home."""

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
        """Make the trips table. An interpolated trip arrives after its own time, or as the next one leaves."""
        spec, trips = region.spec, self.trips
        activities = [activity.name for activity in spec.activities]
        depart, arrive = spec.day.time_at(trips[:, DEPART]), spec.day.time_at(trips[:, ARRIVE])
        first = np.diff(trips[:, PLAN], prepend=-1) != 0
        if spec.day.interpolated:
            latest = np.where(np.roll(first, -1), spec.day.end, np.roll(depart, -1))
            arrive = np.minimum(depart + travel_times(region, self.persons, trips), latest)

        def named(names: Sequence[str | None], codes: Ints) -> pd.api.extensions.ExtensionArray:
            return pd.Series(names).array.take(codes)

        def clock(minutes: Floats) -> pd.api.extensions.ExtensionArray:
            codes, seconds = pd.factorize(np.round(60 * minutes))
            return named([format_clock(second / 60) for second in seconds.tolist()] or [""], codes)

        columns = {
            "person": region.person_ids[self.persons[trips[:, PLAN]]],
            "depart": clock(depart),
            "origin": region.zone_ids[trips[:, ORIGIN]],
            "destination": region.zone_ids[trips[:, DESTINATION]],
            "mode": named([mode.name for mode in spec.modes], trips[:, BY_MODE]),
            "activity": named(activities, trips[:, ACTIVITY]),
            "arrive": clock(arrive),
        }
        if len(spec.stay_activities) > len(activities):
            left = np.where(first, spec.stay_activities[trips[:, PREVIOUS]], len(activities))
            columns["from_activity"] = named([*activities, None], left)
        return pd.DataFrame(columns)


def most_trips(day: Trellis) -> int:
    """Bound the number of trips in one plan."""
    return day.steps // (1 + day.shortest)


def trips_by_mode(region: Region, persons: Ints, trips: Ints) -> Iterator[tuple[int, Ints, Scope]]:
    """Yield each mode, its rows among `trips`, and the scope of formulas on those.

    The PLAN column indexes `persons`.
    """
    activity_of = region.spec.stay_activities
    for index, mode in enumerate(region.spec.modes):
        if len(rows := np.flatnonzero(trips[:, BY_MODE] == index)):
            own = trips.take(rows, axis=0).T.astype(np.intp, order="C")
            places = {"origin": own[ORIGIN], "destination": own[DESTINATION]}
            stays = {"purpose": own[ACTIVITY], "previous": activity_of[own[PREVIOUS]]}
            yield (
                index,
                rows,
                Scope(region, persons[own[PLAN]], own[DEPART], mode=mode, tour=own[IN_TOUR], **places, **stays),
            )


def travel_times(region: Region, persons: Ints, trips: Ints) -> Floats:
    """Return each trip's time in minutes."""
    times = np.empty(len(trips))
    for mode, rows, scope in trips_by_mode(region, persons, trips):
        times[rows] = scope.value(region.spec.modes[mode].time)
    return times
