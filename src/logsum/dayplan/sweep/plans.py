"""This module holds day plans as arrays, and as the trips table that users see."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints, Members
from logsum.core.clock import format_clock
from logsum.core.coded import Coded, CodedTable, narrowed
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
    TRIP_COLUMNS,
    Trellis,
)

_TRIPS_AT_ONCE = 100_000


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
        """Make the trips table."""
        return trips_table(region, self.persons, [self.trips]).to_frame()


def trips_table(region: Region, persons: Ints, parts: Iterable[Ints]) -> CodedTable:
    """Make the trips table, in the order of `persons`. Each part has whole plans, and its PLAN indexes `persons`."""
    spec, found = region.spec, dict[str, list[Ints]]()
    for trips in _joined(parts):
        for name, own in _codes(region, persons, trips).items():
            found.setdefault(name, []).append(narrowed(own))
    order = np.argsort(np.concatenate(found["person"]), kind="stable")
    activities = [activity.name for activity in spec.activities]
    labels = {
        "person": region.person_ids[persons],
        **dict.fromkeys(["origin", "destination"], region.zone_ids.copy()),
        "mode": pd.Series([mode.name for mode in spec.modes]).array,
        "activity": pd.Series(activities).array,
        "from_activity": pd.Series([*activities, None]).array,
    }

    def column(name: str) -> Coded:
        codes = np.concatenate(found.pop(name))[order]
        if name in labels:
            return Coded(codes, labels[name])
        codes, seconds = pd.factorize(codes)
        return Coded(narrowed(codes), pd.Series([format_clock(own / 60) for own in seconds.tolist()] or [""]).array)

    return CodedTable({name: column(name) for name in list(found)})


def _joined(parts: Iterable[Ints]) -> Iterator[Ints]:
    """Join short parts, since evaluating formulas has a cost for each call."""
    waiting, rows = [np.zeros((0, TRIP_COLUMNS), np.int32)], 0
    for part in parts:
        if rows >= _TRIPS_AT_ONCE:
            yield np.concatenate(waiting)
            waiting, rows = [], 0
        waiting.append(part)
        rows += len(part)
    yield np.concatenate(waiting)


def _codes(region: Region, persons: Ints, trips: Ints) -> dict[str, Ints]:
    """Return each column's codes, with times in seconds.

    An interpolated trip arrives after its own time, or as the next one leaves.
    """
    spec = region.spec
    depart, arrive = spec.day.time_at(trips[:, DEPART]), spec.day.time_at(trips[:, ARRIVE])
    first = np.diff(trips[:, PLAN], prepend=-1) != 0
    if spec.day.interpolated:
        latest = np.where(np.roll(first, -1), spec.day.end, np.roll(depart, -1))
        arrive = np.minimum(depart + travel_times(region, persons, trips), latest)
    codes = {
        "person": trips[:, PLAN],
        "depart": np.round(60 * depart),
        "origin": trips[:, ORIGIN],
        "destination": trips[:, DESTINATION],
        "mode": trips[:, BY_MODE],
        "activity": trips[:, ACTIVITY],
        "arrive": np.round(60 * arrive),
    }
    if len(spec.stay_activities) > len(spec.activities):
        codes["from_activity"] = np.where(first, spec.stay_activities[trips[:, PREVIOUS]], len(spec.activities))
    return codes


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
