"""From diary to plan: the feasible departures nearest the reported ones, by dynamic programming along the diary."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.causes import Causes
from logsum.core.clock import format_clock
from logsum.core.formula.tree import ONE
from logsum.dayplan.diaries.edges import END, Edges, table
from logsum.dayplan.diaries.reading import Diaries, latest
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import TRIP_COLUMNS
from logsum.dayplan.sweep.layers import count_states

_TOLERANCE = 1e-7  # minutes, or squared minutes: times with seconds are not exact in binary
_CELLS_AT_ONCE = 2_000_000
_NO_TRIP = "{mode} is not available from zone {origin} to {zone}"
_ON_ARRIVAL = " in zone {zone} after leaving at {time} (activities.{purpose}"
_OWN_FAULTS = {  # kind: cause
    "a trip leaves outside the day": "leaves at {time}, too far outside the day",
    "{mode} has no travel time": _NO_TRIP + ": its time is missing, or not above 0",
    "{mode} is not available": _NO_TRIP + " at {time} (modes.{mode}.available)",
    "a trip ends after the day": "{mode} from zone {origin} to {zone} at {time} cannot arrive before the day ends",
    "{purpose} cannot start then": "{purpose} cannot start" + _ON_ARRIVAL + ".can_start)",
    "{purpose} is not available": "{purpose} is not available" + _ON_ARRIVAL + ".available)",
}
_CHAIN_FAULTS = {
    "trips overlap at the model's travel times": "leaves time for the trips and stays before it",
    "{before} is too short": "lets {before} last its min_duration",
    "{before} is too long": "keeps {before} within its max_duration",
    "{before} is not available": "ends {before} in zone {origin} while it is available",
}


class Reading(NamedTuple):
    """How reported departures are taken."""

    max_shift: float
    resolution: float = 0.0  # above 0, each stands for an interval this long, with the departure at its centre


class Matched(NamedTuple):
    trips: Ints  # of the nearest plans, with persons in the PLAN column
    edges: list[Edges]  # with a resolution: all the plans that fit
    widened: int  # days whose intervals had to grow


def match_diaries(region: Region, diaries: Diaries, reading: Reading, causes: Causes | None) -> Matched:
    """Diaries that have no plan get their cause."""
    day = region.spec.day
    reach = reading.resolution / 2 + max(reading.max_shift, day.step / 2 * (reading.resolution > 0))
    options = int(max(1, min(2 * reach / day.step + 1 + _TOLERANCE, day.steps)))
    starts, rows = np.flatnonzero(diaries.is_first), len(diaries.person)
    chunk = starts // max(1, _CELLS_AT_ONCE // max(options**2, day.steps))
    trips, widened = [np.zeros((0, TRIP_COLUMNS), np.int32)], 0
    edges: list[Edges] = []
    for first, end in pairwise([*starts[np.diff(chunk, prepend=-1) > 0].tolist(), rows]):
        chain = _Chain(region, diaries.take(slice(first, end)), reading.max_shift, reach, options)
        if reading.resolution:
            shares, count = chain.fit_intervals(reading.resolution)
            edges += chain.edges(shares, len(region.person_ids) + first * options)
            widened += count
        trips.append(chain.match(causes))
    return Matched(np.concatenate(trips), edges, widened)


class _Chain:
    """What each trip, and the stay after it, allows for each of its possible departures. Arrays are [trip, option]."""

    def __init__(self, region: Region, diaries: Diaries, max_shift: float, reach: float, options: int) -> None:
        self.region, self.diaries, self.max_shift = region, diaries, max_shift
        day, limits, position = region.spec.day, region.limits, diaries.position
        goes_on, self.opener = ~diaries.is_last, latest(diaries.is_first)
        self.by_position = [np.flatnonzero((position == p) & goes_on) for p in range(position.max())]
        self.tour = region.spec.tour_of_mode[diaries.mode[diaries.tour_start]]
        earliest = np.ceil((diaries.depart - reach - _TOLERANCE - day.start) / day.step)
        self.depart = np.clip(earliest, 1, day.steps).astype(np.int64)[:, None] + np.arange(options)
        self.shift = day.time_at(self.depart) - diaries.depart[:, None]
        self.in_day = (np.abs(self.shift) <= reach + _TOLERANCE) & (self.depart <= day.steps - 2)
        self.has_time, self.available, steps = self._trips()
        self.arrive = self.depart + steps
        self.can_start, self.closes = self._stays()
        self.earliest_end = self.arrive + limits.min_steps[diaries.activity, diaries.person][:, None]
        self.latest_end = self.arrive + limits.max_steps[diaries.activity, diaries.person][:, None]
        self.possible = self.in_day & self.has_time & self.available & (self.arrive < day.steps) & self.can_start

    def _trips(self) -> tuple[Bools, Bools, Ints]:
        diaries, day = self.diaries, self.region.spec.day
        time, available = np.empty(self.depart.shape), np.empty(self.depart.shape)
        for index, mode in enumerate(self.region.spec.modes):
            rows = np.flatnonzero(diaries.mode == index)
            scope = Scope(
                self.region,
                diaries.person[rows, None],
                np.minimum(self.depart[rows], day.steps - 1),
                mode=mode,
                tour=self.tour[rows, None],
                origin=diaries.origin[rows, None],
                destination=diaries.destination[rows, None],
                purpose=diaries.activity[rows, None],
            )
            time[rows], available[rows] = scope.value(mode.time), scope.value(mode.available)
        # A missing condition counts as true here; the model's audit refuses it.
        return np.isfinite(time) & (time > 0), available != 0, day.to_steps(time)

    def _stays(self) -> tuple[Bools, Ints]:
        """Whether the stay can start, and the first step from then on at which it is not available."""
        diaries, spec, steps = self.diaries, self.region.spec, self.region.spec.day.steps
        can_start, closes = np.ones(self.depart.shape, bool), np.full(self.depart.shape, steps)
        stays = diaries.activity == np.arange(len(spec.activities))[:, None]
        earlier = np.cumsum(stays, axis=1) - stays
        counts, tour = earlier - earlier[:, self.opener], self.tour
        begins = np.minimum(self.arrive, steps - 1)
        for index, activity in enumerate(spec.activities):
            rows = np.flatnonzero(stays[index])
            facts = {"zone": diaries.destination[rows, None], "tour": tour[rows, None], "counts": counts[:, rows, None]}
            person = diaries.person[rows, None]
            can_start[rows] = Scope(self.region, person, begins[rows], False, **facts).value(activity.can_start) != 0
            if activity.available != ONE:
                hours = np.arange(steps, dtype=np.int16)
                is_open = Scope(self.region, person, hours, True, **facts).value(activity.available) != 0
                closed_at = np.broadcast_to(np.where(is_open, steps, hours), (len(rows), steps))
                next_closed = np.minimum.accumulate(closed_at[:, ::-1], axis=1)[:, ::-1]
                closes[rows] = np.take_along_axis(next_closed, begins[rows], axis=1)
        return can_start, closes

    def _follows(self, rows: Ints) -> Bools:
        """[row, option, next trip's option]"""
        then = self.depart[rows + 1, None, :]
        latest_end = np.minimum(self.latest_end[rows], self.closes[rows])
        return (self.earliest_end[rows, :, None] <= then) & (then <= latest_end[:, :, None])

    def _best_onward(self, costs: Floats, combine: np.ufunc) -> Floats:
        """The least cost of each option together with the trips after it; inf where it leads to no plan."""
        costs = np.where(self.possible, costs, np.inf)
        for rows in reversed(self.by_position):
            onward = np.where(self._follows(rows), costs[rows + 1, None, :], np.inf).min(axis=2)
            costs[rows] = combine(costs[rows], onward)
        return costs

    def fit_intervals(self, resolution: float) -> tuple[Floats, int]:
        """Keep the options whose steps overlap the intervals. Returns those shares, and how many days were widened.

        Where no plan overlaps them, a day's intervals grow until they hold the grid times of one. Any less, and
        that plan's share, and so the day's likelihood, could be as near 0 as one likes.
        """
        step, outside = self.region.spec.day.step, np.maximum(np.abs(self.shift) - resolution / 2, 0)
        self.in_day &= (outside <= self.max_shift + _TOLERANCE) | (outside < step / 2 - _TOLERANCE)
        self.possible &= self.in_day
        needed = self._best_onward(outside, np.maximum).min(axis=1)[self.opener]
        widening = np.where((needed < step / 2 - _TOLERANCE) | (needed == np.inf), 0, needed)
        half = resolution / 2 + widening[:, None]
        shares = (np.minimum(self.shift + step / 2, half) - np.maximum(self.shift - step / 2, -half)) / step
        self.possible &= shares > _TOLERANCE / step
        return shares, int(np.count_nonzero(widening[self.diaries.is_first]))

    def _trip_table(self, rows: Ints, options: Ints) -> Ints:
        own, times = self.diaries.take(rows), (self.depart[rows, options], self.arrive[rows, options])
        return table(own.person, *times, own.origin, own.destination, own.mode, own.activity, self.tour[rows])

    def edges(self, shares: Floats, first_node: int) -> Iterator[Edges]:
        diaries, position, after = self.diaries, self.diaries.position, count_states(self.region).after
        nodes = first_node + np.arange(shares.size).reshape(shares.shape)
        useful = np.isfinite(self._best_onward(np.zeros(shares.shape), np.add))
        state = np.zeros(len(shares), np.int64)

        def after_trips(rows: Ints, options: Ints, end: Ints | int) -> tuple[Ints, Ints, Ints, Ints]:
            place = diaries.activity[rows], diaries.destination[rows], self.tour[rows], state[rows]
            return (
                diaries.person[rows],
                position[rows] + 1,
                nodes[rows, options],
                table(*place, self.arrive[rows, options], end),
            )

        rows, options = np.nonzero(useful & diaries.is_first[:, None])
        person, stays = diaries.person[rows], table(HOME, diaries.origin[rows], 0, 0, 0, self.depart[rows, options])
        into = nodes[rows, options], np.log(shares[rows, options])
        yield Edges(person, 0 * rows, person, *into, stays, self._trip_table(rows, options))
        for trips in self.by_position:
            pairs = self._follows(trips) & useful[trips, :, None] & useful[trips + 1, None, :]
            useful[trips + 1], state[trips + 1] = pairs.any(axis=1), after[state[trips], diaries.activity[trips]]
            index, options, then = np.nonzero(pairs)
            rows = trips[index]
            *whence, stays = after_trips(rows, options, self.depart[rows + 1, then])
            into = nodes[rows + 1, then], np.log(shares[rows + 1, then])
            yield Edges._make((*whence, *into, stays, self._trip_table(rows + 1, then)))
        rows, options = np.nonzero(useful & diaries.is_last[:, None])
        *whence, stays = after_trips(rows, options, self.region.spec.day.steps)
        yield Edges._make((*whence, 0 * rows + END, 0.0 * rows, stays, self._trip_table(rows, options)))

    def match(self, causes: Causes | None) -> Ints:
        cost, by_position = self._best_onward(self.shift**2, np.add), self.by_position
        chosen = _first_least(cost)
        for rows in by_position:
            allowed = self._follows(rows)[np.arange(len(rows)), chosen[rows]]
            chosen[rows + 1] = _first_least(np.where(allowed, cost[rows + 1], np.inf))
        matched = np.isfinite(cost.min(axis=1))[self.opener]
        if causes and not matched.all():
            self._explain(causes, [rows[~matched[rows]] for rows in by_position])
        return self._trip_table(np.flatnonzero(matched), chosen[matched])

    def _explain(self, causes: Causes, by_position: list[Ints]) -> None:
        """Apply the rules one by one, and blame the first that leaves a trip no departure."""
        diaries, region, spec = self.diaries, self.region, self.region.spec
        position = diaries.position

        def blame(rows: Ints, options: Bools, kind: str, cause: str) -> None:
            def describe(index: int) -> tuple[str, str]:
                row = rows[index]
                words = {
                    "mode": spec.modes[diaries.mode[row]].name, "time": format_clock(diaries.depart[row]),
                    "purpose": spec.activities[diaries.activity[row]].name, "shift": f"{self.max_shift:g} minutes",
                    "before": spec.activities[diaries.activity[row - 1]].name,
                    "origin": region.zone_ids[diaries.origin[row]], "zone": region.zone_ids[diaries.destination[row]],
                }  # fmt: skip
                return kind.format(**words), f"trip {position[row] + 1}: {cause.format(**words)}"

            causes.add(diaries.person[rows], ~options.any(axis=1), describe)

        reached = np.ones(self.depart.shape, bool)
        in_time, is_open = self.arrive < spec.day.steps, self.closes > self.arrive
        alone = self.in_day, self.has_time, self.available, in_time, self.can_start, is_open
        for allowed, (kind, cause) in zip(alone, _OWN_FAULTS.items(), strict=True):
            reached &= allowed
            blame(np.arange(len(reached)), reached, kind, cause)
        for rows in by_position:
            then, pairs = self.depart[rows + 1, None, :], reached[rows, :, None] & reached[rows + 1, None, :]
            arrive, earliest, last, closes = (
                steps[rows, :, None] for steps in (self.arrive, self.earliest_end, self.latest_end, self.closes)
            )
            rules = then > arrive, then >= earliest, then <= last, then <= closes
            for allowed, (kind, cause) in zip(rules, _CHAIN_FAULTS.items(), strict=True):
                pairs &= allowed
                blame(rows + 1, pairs.any(axis=1), kind, "no departure within {shift} of {time} " + cause)
            reached[rows + 1] = pairs.any(axis=1)


def _first_least(costs: Floats) -> Ints:
    return (costs <= costs.min(axis=1, keepdims=True) + _TOLERANCE).argmax(axis=1)
