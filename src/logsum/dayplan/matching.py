"""From diary to plan: the feasible departures nearest the reported ones, by dynamic programming along the diary."""

from itertools import pairwise

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.causes import Causes
from logsum.core.clock import format_clock
from logsum.core.formula.tree import ONE
from logsum.dayplan.diaries import Diaries, latest
from logsum.dayplan.kernels.arguments import TRIP_COLUMNS
from logsum.dayplan.scope import Scope
from logsum.dayplan.world import World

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


def match_diaries(world: World, diaries: Diaries, max_shift: float, causes: Causes | None) -> Ints:
    """The trips of the plans, with persons in the PLAN column. Diaries that have none get their cause."""
    day = world.spec.day
    options = int(max(1, min(2 * max_shift / day.step + 1 + _TOLERANCE, day.steps)))
    starts, rows = np.flatnonzero(diaries.is_first), len(diaries.person)
    chunk = starts // max(1, _CELLS_AT_ONCE // max(options**2, day.steps))
    edges = [*starts[np.diff(chunk, prepend=-1) > 0].tolist(), rows]
    trips = [_Chain(world, diaries.take(slice(a, b)), max_shift, options).match(causes) for a, b in pairwise(edges)]
    return np.concatenate([np.zeros((0, TRIP_COLUMNS), np.int32), *trips])


class _Chain:
    """What each trip, and the stay after it, allows for each of its possible departures. Arrays are [trip, option]."""

    def __init__(self, world: World, diaries: Diaries, max_shift: float, options: int) -> None:
        self.world, self.diaries, self.max_shift = world, diaries, max_shift
        day, limits = world.spec.day, world.limits
        earliest = np.ceil((diaries.depart - max_shift - _TOLERANCE - day.start) / day.step)
        self.depart = np.clip(earliest, 1, day.steps).astype(np.int64)[:, None] + np.arange(options)
        self.shift = day.time_at(self.depart) - diaries.depart[:, None]
        self.in_day = (np.abs(self.shift) <= max_shift + _TOLERANCE) & (self.depart <= day.steps - 2)
        self.has_time, self.available, steps = self._trips()
        self.arrive = self.depart + steps
        self.can_start, self.closes = self._stays()
        self.earliest_end = self.arrive + limits.min_steps[diaries.activity, diaries.person][:, None]
        self.latest_end = self.arrive + limits.max_steps[diaries.activity, diaries.person][:, None]
        self.possible = self.in_day & self.has_time & self.available & (self.arrive < day.steps) & self.can_start

    def _trips(self) -> tuple[Bools, Bools, Ints]:
        diaries, day = self.diaries, self.world.spec.day
        time, available = np.empty(self.depart.shape), np.empty(self.depart.shape)
        for index, mode in enumerate(self.world.spec.modes):
            rows = np.flatnonzero(diaries.mode == index)
            scope = Scope(
                self.world,
                diaries.person[rows, None],
                np.minimum(self.depart[rows], day.steps - 1),
                mode=mode,
                origin=diaries.origin[rows, None],
                destination=diaries.destination[rows, None],
                purpose=diaries.activity[rows, None],
            )
            time[rows], available[rows] = scope.value(mode.time), scope.value(mode.available)
        # A missing condition counts as true here; the model's audit refuses it.
        return np.isfinite(time) & (time > 0), available != 0, day.to_steps(time)

    def _stays(self) -> tuple[Bools, Ints]:
        """Whether the stay can start, and the first step from then on at which it is not available."""
        diaries, spec, steps = self.diaries, self.world.spec, self.world.spec.day.steps
        can_start, closes = np.ones(self.depart.shape, bool), np.full(self.depart.shape, steps)
        stays = diaries.activity == np.arange(len(spec.activities))[:, None]
        earlier = np.cumsum(stays, axis=1) - stays
        counts, tour = earlier - earlier[:, latest(diaries.is_first)], spec.tour_of_mode[diaries.mode]
        begins = np.minimum(self.arrive, steps - 1)
        for index, activity in enumerate(spec.activities):
            rows = np.flatnonzero(stays[index])
            facts = {"zone": diaries.destination[rows, None], "tour": tour[rows, None], "counts": counts[:, rows, None]}
            person = diaries.person[rows, None]
            can_start[rows] = Scope(self.world, person, begins[rows], False, **facts).value(activity.can_start) != 0
            if activity.available != ONE:
                hours = np.arange(steps, dtype=np.int16)
                is_open = Scope(self.world, person, hours, True, **facts).value(activity.available) != 0
                closed_at = np.broadcast_to(np.where(is_open, steps, hours), (len(rows), steps))
                next_closed = np.minimum.accumulate(closed_at[:, ::-1], axis=1)[:, ::-1]
                closes[rows] = np.take_along_axis(next_closed, begins[rows], axis=1)
        return can_start, closes

    def _follows(self, rows: Ints) -> Bools:
        """[row, option, next trip's option]"""
        then = self.depart[rows + 1, None, :]
        latest_end = np.minimum(self.latest_end[rows], self.closes[rows])
        return (self.earliest_end[rows, :, None] <= then) & (then <= latest_end[:, :, None])

    def match(self, causes: Causes | None) -> Ints:
        diaries = self.diaries
        position, goes_on = diaries.position, ~diaries.is_last
        by_position = [np.flatnonzero((position == p) & goes_on) for p in range(position.max())]
        cost = np.where(self.possible, self.shift**2, np.inf)  # of this trip and all after it
        for rows in reversed(by_position):
            cost[rows] += np.where(self._follows(rows), cost[rows + 1, None, :], np.inf).min(axis=2)
        chosen = _first_least(cost)
        for rows in by_position:
            allowed = self._follows(rows)[np.arange(len(rows)), chosen[rows]]
            chosen[rows + 1] = _first_least(np.where(allowed, cost[rows + 1], np.inf))
        matched = np.isfinite(cost.min(axis=1))[latest(diaries.is_first)]
        if causes and not matched.all():
            self._explain(causes, [rows[~matched[rows]] for rows in by_position])
        depart, arrive = (times[np.arange(len(chosen)), chosen] for times in (self.depart, self.arrive))
        columns = [diaries.person, depart, arrive, diaries.origin, diaries.destination, diaries.mode, diaries.activity]
        return np.column_stack(columns).astype(np.int32)[matched]

    def _explain(self, causes: Causes, by_position: list[Ints]) -> None:
        """Apply the rules one by one, and blame the first that leaves a trip no departure."""
        diaries, world, spec = self.diaries, self.world, self.world.spec
        position = diaries.position

        def blame(rows: Ints, options: Bools, kind: str, cause: str) -> None:
            def describe(index: int) -> tuple[str, str]:
                row = rows[index]
                words = {
                    "mode": spec.modes[diaries.mode[row]].name, "time": format_clock(diaries.depart[row]),
                    "purpose": spec.activities[diaries.activity[row]].name, "shift": f"{self.max_shift:g} minutes",
                    "before": spec.activities[diaries.activity[row - 1]].name,
                    "origin": world.zone_ids[diaries.origin[row]], "zone": world.zone_ids[diaries.destination[row]],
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
