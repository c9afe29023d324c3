"""This module matches diaries to sets of plans, by finding the steps that each reported departure stands for.

An exact departure stands for one step. Together, a day's steps are the feasible ones nearest to those reported, by the
sum of squared shifts. A rounded departure stands for every step that overlaps its interval, and where no plan does, the
day's intervals grow until they hold the grid times of one. Any less, and that plan's share, and so the day's
likelihood, could be as near 0 as one likes. An unknown departure stands for every step.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, Ints, ranges
from logsum.core.causes import Causes
from logsum.dayplan.diaries.graph import DiaryGraphs
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.diaries.unfolding import Level, Rows, Unfolding
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    BY_MODE,
    DEPART,
    DESTINATION,
    ORIGIN,
    PLAN,
    PREVIOUS,
    TRIP_COLUMNS,
)
from logsum.dayplan.kernels.diaries import ARRIVAL_LEVEL, DEPARTURE_LEVEL
from logsum.dayplan.sweep.layers import States, count_states
from logsum.dayplan.sweep.plans import Plans
from logsum.run.memory import require_memory

_TOLERANCE = 1e-7  # minutes, or squared minutes: times with seconds are not exact in binary
_ROWS_AT_ONCE, _DAYS_AT_ONCE = 400_000, 20_000
_BYTES_A_ROW = 400


class Reading(NamedTuple):
    """This says how reported departures are taken."""

    max_shift: float
    resolution: float = 0.0  # above 0, each stands for an interval this long, with the departure at its centre


class Matched(NamedTuple):
    """This holds the days that have a plan."""

    graphs: DiaryGraphs
    plans: Plans  # for each, the plan nearest to what was reported
    widened: int  # days whose intervals had to grow


def match_diaries(region: Region, diaries: Diaries, persons: Ints, reading: Reading, causes: Causes | None) -> Matched:
    """Match the days of `persons`, who are in rising order and whose trips are `diaries`. The others get a cause."""
    matcher, widened = _Matcher(region, count_states(region), diaries, reading), 0
    slack = np.zeros(len(diaries.person))
    windows = matcher.usual_windows(slack)
    found = list(matcher.graphs(persons, windows, slack))
    if len(failed := np.setdiff1d(persons, np.concatenate([graphs.persons for graphs, _ in found]))):
        moved = []
        for unfolding, rows in matcher.unfold(failed, matcher.widest_windows(), causes):
            moved.append(unfolding.persons[unfolding.fits])
            if reading.resolution:
                slack[rows] = np.repeat(matcher.widening(unfolding, rows), unfolding.trip_count)
            else:
                known = np.isfinite(diaries.depart[rows]) & np.repeat(unfolding.fits, unfolding.trip_count)
                windows[rows[known]] = matcher.nearest_plans(unfolding, rows)[
                    known[np.repeat(unfolding.fits, unfolding.trip_count)], DEPART, None
                ]
        if reading.resolution:
            windows, widened = matcher.usual_windows(slack), sum(map(len, moved))
        found += matcher.graphs(np.concatenate(moved), windows, slack)
    graphs, trips = DiaryGraphs.joined([graphs for graphs, _ in found]), np.concatenate([trips for _, trips in found])
    trips = trips.take(np.argsort(trips[:, PLAN], kind="stable"), axis=0)
    trips[:, PLAN] = np.searchsorted(graphs.persons, trips[:, PLAN])
    return Matched(graphs, Plans(graphs.persons, trips), widened)


def graphs_of_plans(region: Region, plans: Plans) -> DiaryGraphs | None:
    """Return the diaries that some plans would be reported as, or None where each is just its plan."""
    spec, trips = region.spec, plans.trips.T.astype(np.int64)
    if not (spec.day.interpolated or spec.nests):
        return None
    days = np.arange(len(plans.persons))
    copies = region.take(plans.persons)
    reported = *trips[[ORIGIN, DESTINATION, BY_MODE, ACTIVITY]], spec.stay_activities[trips[PREVIOUS]]
    matcher = _Matcher(
        copies, count_states(region), Diaries(trips[PLAN], spec.day.time_at(trips[DEPART]), *reported), Reading(0)
    )
    found = matcher.graphs(days, trips[[DEPART, DEPART]].T, np.zeros(len(plans.trips)))
    return replace(DiaryGraphs.joined([graphs for graphs, _ in found]), persons=plans.persons)


def persons_who_fit(region: Region, diaries: Diaries, reading: Reading) -> Ints:
    """Return those among the diaries' persons who have a plan."""
    matcher = _Matcher(region, count_states(region), diaries, reading)
    unfoldings = matcher.unfold(np.unique(diaries.person), matcher.widest_windows(), None)
    return np.concatenate([unfolding.persons[unfolding.fits] for unfolding, _ in unfoldings])


class _Matcher:
    """This matches diaries. Where a method takes `rows`, those are an unfolding's trips among all the diaries'."""

    def __init__(self, region: Region, states: States, diaries: Diaries, reading: Reading) -> None:
        self.region, self.diaries, self.reading, self.day = region, diaries, reading, region.spec.day
        self.states, self.last_step = states, self.day.steps - 1 - self.day.shortest_trip

    def _within(self, reach: Floats | float) -> Ints:
        """Return the first and last step within `reach` minutes of each departure, as [trip, 2]."""
        day, depart = self.day, self.diaries.depart
        first = np.fmax(np.ceil((depart - reach - day.start) / day.step), 1).clip(max=day.steps)
        last = np.fmin(np.floor((depart + reach - day.start) / day.step), self.last_step).clip(min=0)
        return np.column_stack([first, last]).astype(np.int64)

    def _widest_reach(self) -> float:
        max_shift, resolution = self.reading
        return resolution / 2 + max(max_shift + _TOLERANCE, self.day.step / 2 * (resolution > 0) - _TOLERANCE)

    def widest_windows(self) -> Ints:
        return self._within(self._widest_reach())

    def usual_windows(self, slack: Floats) -> Ints:
        """Return the steps that overlap each interval widened by `slack`, or the one nearest an exact time."""
        day, depart = self.day, self.diaries.depart
        if resolution := self.reading.resolution:
            return self._within(np.minimum(resolution / 2 + slack + day.step / 2 - _TOLERANCE, self._widest_reach()))
        first, last = self.widest_windows().T
        nearest = np.ceil((depart - _TOLERANCE - day.start) / day.step - 0.5).clip(first, last)
        return np.where(
            ((first <= last) & np.isfinite(depart))[:, None], nearest[:, None], np.column_stack([first, last])
        ).astype(np.int64)

    def unfold(self, persons: Ints, windows: Ints, causes: Causes | None) -> Iterator[tuple[Unfolding, Ints]]:
        """Unfold a few days at a time, so that memory stays bounded."""
        diaries, spec, zones = self.diaries, self.region.spec, len(self.region.zone_ids)
        rows = np.flatnonzero(np.isin(diaries.person, persons))
        own = diaries.take(rows)
        anchored = np.array([*(bool(activity.at) for activity in spec.activities), False])[own.activity]
        anywhere = (own.destination < 0) & ((np.roll(own.origin, -1) < 0) | own.is_last) & ~anchored
        from_anywhere = np.where(
            own.is_first, (own.origin < 0) & (len(spec.stay_activities) > len(spec.activities)), np.roll(anywhere, 1)
        )
        unknown = (
            (own.mode < 0, len(spec.modes)),
            (own.activity < 0, len(spec.activities)),
            (anywhere, zones),
            (from_anywhere, zones),
        )
        sizes = np.prod([np.where(flags, float(count), 1.0) for flags, count in unknown], axis=0)
        sizes *= np.maximum(np.diff(windows[rows])[:, 0] + 1, 1) * (1 + self.day.interpolated)
        days = np.searchsorted(persons, own.person)
        sizes = np.bincount(days, sizes + self.day.steps / 100, len(persons))
        if len(persons):
            person = self.region.person_ids[persons[sizes.argmax()]]
            what = f"the diary of person {person} leaves so much open that it needs"
            require_memory(_BYTES_A_ROW * sizes.max(), what, "Fill in some of its zones or times, or leave it out.")
        cuts = np.diff(np.cumsum(sizes) // _ROWS_AT_ONCE + np.arange(len(persons)) // _DAYS_AT_ONCE)
        for first, end in pairwise([0, *(np.flatnonzero(cuts) + 1).tolist(), len(persons)]):
            some = rows[slice(*np.searchsorted(days, [first, end]))]
            yield (
                Unfolding(self.region, self.states, diaries.take(some), persons[first:end], windows[some], causes),
                some,
            )

    def _shifts(self, departures: Rows, rows: Ints) -> Floats:
        """Return the minutes after the reported time, with NaN for an unknown one and for the day's end."""
        return self.day.time_at(departures.step) - np.append(self.diaries.depart[rows], np.nan)[departures.row]

    def widening(self, unfolding: Unfolding, rows: Ints) -> Floats:
        """Return each day's least widening, in minutes, that puts some plan's departures in their intervals."""
        levels, half = unfolding.levels, self.reading.resolution / 2
        outside = [np.fmax(np.abs(self._shifts(level.departures, rows)) - half, 0) for level in levels]
        least = np.full(len(unfolding.persons), np.inf)
        for level, (costs, _, _) in zip(levels[:1], _least_onward(levels, outside, np.maximum), strict=False):
            np.minimum.at(least, level.arrivals.day, costs)
        return np.where(unfolding.fits, least, 0.0)

    def nearest_plans(self, unfolding: Unfolding, rows: Ints, costs: list[tuple[Floats, ...]] | None = None) -> Ints:
        """Return the trips of each day's nearest plan, with persons as PLAN. Ties go to the earlier departure."""
        levels = unfolding.levels
        costs, paths = costs or self._costs(unfolding, rows), []
        least = np.full(len(unfolding.persons), np.inf)
        for level, (of_arrivals, _, _) in zip(levels[:1], costs, strict=False):
            np.minimum.at(least, level.arrivals.day, of_arrivals)
            best = np.flatnonzero((of_arrivals <= least[level.arrivals.day] + _TOLERANCE) & (of_arrivals < np.inf))
            came_by, weights = np.full(len(of_arrivals), -1), np.zeros(len(of_arrivals))
        for index, ((arrivals, departures, trips), (of_arrivals, of_departures, of_trips)) in enumerate(
            zip(levels, costs, strict=True)
        ):
            # Of the equally near plans, all go on, and each departure remembers the likeliest way to it.
            best = best[np.argsort(weights[best], kind="stable")]
            counts = arrivals.end[best] - arrivals.first[best]
            arrival, departure = np.repeat(best, counts), ranges(arrivals.first[best], counts)
            near = of_departures[departure] <= of_arrivals[arrival] + _TOLERANCE
            earliest = np.full(len(least), self.day.steps)
            np.minimum.at(earliest, departures.day[departure[near]], departures.step[departure[near]])
            near &= (departures.step == earliest[departures.day])[departure] | np.isnan(self._shifts(departures, rows))[
                departure
            ]
            came_from = np.full(len(of_departures), -1)
            came_from[departure[near]] = arrival[near]
            paths.append((came_by, came_from))
            taken = np.flatnonzero(
                (came_from[trips.source] >= 0) & (of_trips <= of_departures[trips.source] + _TOLERANCE)
            )
            gains = weights[came_from[trips.source[taken]]] + trips.log_weight[taken]
            order, size = np.argsort(gains, kind="stable"), len(levels[index + 1].arrivals.day) if len(taken) else 0
            came_by, weights = np.full(size, -1), np.zeros(size)
            came_by[trips.target[taken[order]]], weights[trips.target[taken[order]]] = taken[order], gains[order]
            best = np.flatnonzero(came_by >= 0)
        tables, taken = [np.zeros((0, TRIP_COLUMNS), np.int32)], np.zeros(0, np.int64)
        for (_, departures, trips), (came_by, came_from) in zip(reversed(levels), reversed(paths), strict=True):
            tables.append(_trip_table(trips.take(taken), unfolding.persons))
            ends = np.flatnonzero((departures.row < 0) & (came_from >= 0))
            ends = ends[np.unique(departures.day[ends], return_index=True)[1]]
            taken = came_by[came_from[np.concatenate([trips.source[taken], ends])]]
        table = np.concatenate(tables[::-1])
        return table.take(np.argsort(table[:, PLAN], kind="stable"), axis=0)

    def _costs(self, unfolding: Unfolding, rows: Ints) -> list[tuple[Floats, ...]]:
        squares = [np.fmax(self._shifts(level.departures, rows) ** 2, 0) for level in unfolding.levels]
        return _least_onward(unfolding.levels, squares, np.add)

    def graphs(self, persons: Ints, windows: Ints, slack: Floats) -> Iterator[tuple[DiaryGraphs, Ints]]:
        """Yield the graphs of the `persons` who have a plan within `windows`, and their nearest plans' trips."""
        step, resolution = self.day.step, self.reading.resolution
        for unfolding, rows in self.unfold(persons, windows, None):
            log_shares = []
            for level in unfolding.levels:
                shift, half = (
                    self._shifts(level.departures, rows),
                    resolution / 2 + np.append(slack[rows], 0)[level.departures.row],
                )
                share = (np.minimum(shift + step / 2, half) - np.maximum(shift - step / 2, -half)) / step
                log_shares.append(np.log(np.fmin(share, 1)) if resolution else np.zeros(len(shift)))
            costs = self._costs(unfolding, rows)
            yield _graphs_of(unfolding, costs, log_shares), self.nearest_plans(unfolding, rows, costs)


def _least_onward(levels: list[Level], own: list[Floats], combine: np.ufunc) -> list[tuple[Floats, ...]]:
    """Find the least cost of the rest of the day, or inf, from each level's arrivals, departures and trips.

    `own` holds the departures' costs, which `combine` joins to those that follow.
    """
    found: list[tuple[Floats, ...]] = []
    following = np.zeros(0)
    for (arrivals, departures, trips), costs in zip(reversed(levels), reversed(own), strict=True):
        of_trips = combine(costs[trips.source], np.append(following, np.inf)[trips.target])
        of_departures = np.where(departures.row < 0, 0.0, np.inf)
        np.minimum.at(of_departures, trips.source, of_trips)
        bounds = np.column_stack([arrivals.first, arrivals.end]).ravel()
        following = np.minimum.reduceat(np.append(of_departures, np.inf), bounds)[::2]
        found.append((following, of_departures, of_trips))
    return found[::-1]


def _table(*columns: Ints | int) -> Ints:
    table = np.empty((len(columns[0]), len(columns)), np.int32)  # type: ignore[arg-type]
    for index, column in enumerate(columns):
        table[:, index] = column
    return table


def _trip_table(trips: Rows, plans: Ints) -> Ints:
    return _table(
        plans[trips.day],
        trips.step,
        trips.arrive,
        trips.zone,
        trips.destination,
        trips.mode,
        trips.purpose,
        trips.tour,
        trips.stay,
    )


def _graphs_of(unfolding: Unfolding, costs: list[tuple[Floats, ...]], log_shares: list[Floats]) -> DiaryGraphs:
    """Leave out what leads to no plan, and put each day's rows together."""
    day_of = np.cumsum(unfolding.fits) - 1
    counts = np.zeros((np.count_nonzero(unfolding.fits), 3), np.int64)
    parts: list[list[Array]] = [
        [np.zeros((0, ARRIVAL_LEVEL + 1), np.int32)],
        [np.zeros((0, DEPARTURE_LEVEL + 1), np.int32)],
        [np.zeros(0)],
        [np.zeros((0, TRIP_COLUMNS), np.int32)],
        [np.zeros(0, np.int32)],
        [np.zeros(0)],
    ]
    days: list[list[Ints]] = [[np.zeros(0, np.int64)] for _ in range(3)]
    targets = np.zeros(0, np.int64)
    for position, (level, own, shares) in enumerate(zip(unfolding.levels, costs, log_shares, strict=True)):
        kept, before, offsets = [], [], []
        for kind, (rows, cost) in enumerate(zip(level, own, strict=True)):
            kept.append(np.flatnonzero(cost < np.inf))
            before.append(np.concatenate([[0], np.cumsum(cost < np.inf)]))  # the rows kept before each
            days[kind].append(day_of[rows.day[kept[kind]]])
            added = np.bincount(days[kind][-1], minlength=len(counts))
            offsets.append(counts[:, kind] - (np.cumsum(added) - added))  # from a place in the level to one in the day
            counts[:, kind] += added
        arrivals, departures, trips = (rows.take(rows_kept) for rows, rows_kept in zip(level, kept, strict=True))
        parts[4].append((before[0][targets] + offsets[0][days[2][-2]]).astype(np.int32))
        reach = (before[1][end] + offsets[1][days[0][-1]] for end in (arrivals.first, arrivals.end))
        onward = (np.searchsorted(trips.source, kept[1], side) + offsets[2][days[1][-1]] for side in ("left", "right"))
        parts[0].append(
            _table(arrivals.stay, arrivals.zone, arrivals.tour, arrivals.state, arrivals.begun, *reach, position)
        )
        parts[1].append(_table(departures.step, *onward, position))
        parts[2].append(shares[kept[1]])
        parts[3].append(_trip_table(trips, day_of))
        parts[5].append(trips.log_weight)
        targets = trips.target
    orders = [np.argsort(np.concatenate(own), kind="stable") for own in days]
    arrays = (
        np.concatenate(part).take(orders[kind], axis=0) for part, kind in zip(parts, (0, 1, 1, 2, 2, 2), strict=True)
    )
    return DiaryGraphs(unfolding.persons[unfolding.fits], counts, *arrays)
