"""This module finds every plan that agrees with a diary, trip by trip and for many diaries at once.

Each round takes the arrivals that are still possible, lets their stays end in the window given for the next trip, and
makes that trip in every way that the diary leaves open. The rules are applied one at a time, so the first that leaves
a day no way on is the cause of its being infeasible.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Ints, ranges, ranks_within
from logsum.core.causes import Causes
from logsum.core.clock import format_clock
from logsum.core.formula.tree import ONE
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import ends_day, may_follow, modes_after, opens_tour
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.sweep.layers import States

_NO_TRIP = "{trip}: {mode} is not available from zone {zone} to {destination}"
_NO_DEPARTURE = "{trip}: no departure within {shift} of {time} "
_RULES = {  # the kind of cause, and its particulars
    "start": ("the day does not start at home", "the day does not start at home: {start}"),
    "end": (
        "the day does not end at home",
        "the day does not end at home: {last}, the last, goes to {before} in zone {zone}",
    ),
    "joined": (
        "a trip does not start where the one before ended",
        "{trip}: leaves from zone {origin}, but the trip before ended in zone {zone}",
    ),
    "has place": (
        "{purpose} by a person who has no zone for it",
        "{trip}: goes to {purpose} in zone {destination}, but activities.{purpose}.at is missing for this person",
    ),
    "place": (
        "{purpose} is not in the person's own zone for it",
        "{trip}: goes to {purpose} in zone {destination}, but this person's is in zone {place}",
    ),
    "keeps vehicle": (
        "a tour that starts by {opener} changes mode",
        "{trip}: goes by {mode}, but the tour started by {opener}, a vehicle that must serve all of its trips",
    ),
    "has vehicle": (
        "{mode} is used on a tour that started without it",
        "{trip}: goes by {mode}, a vehicle, but the tour started by {opener}",
    ),
    "loop": (
        "a trip goes from {purpose} straight to {purpose}",
        "{trip}: goes from {purpose} straight to {purpose}. To allow that, add loop = 0, or a utility, under "
        "[activities.{purpose}]",
    ),
    "max_times": (
        "too many stays in {purpose}",
        "too many stays in {purpose}: the day has {count}, and max_times is {most}",
    ),
    "min_times": (
        "too few stays in {purpose}",
        "too few stays in {purpose}: the day has {count}, and min_times is {least}",
    ),
    "in day": ("a trip leaves outside the day", "{trip}: leaves at {time}, too far outside the day"),
    "time": ("{mode} has no travel time", _NO_TRIP + ": its time is missing, or not above 0, or its skims are 0"),
    "mode": ("{mode} is not available", _NO_TRIP + " at {time} (modes.{mode}.available)"),
    "arrives": (
        "a trip ends after the day",
        "{trip}: {mode} from zone {zone} to {destination} at {time} cannot arrive before the day ends",
    ),
    "can_start": (
        "{purpose} cannot start then",
        "{trip}: {purpose} cannot start in zone {destination} after leaving at {time} (activities.{purpose}.can_start)",
    ),
    "open": (
        "{before} is not available",
        "{last}: {before} is not available in zone {zone} {since} (activities.{before}.available)",
    ),
    "overlap": (
        "trips overlap at the model's travel times",
        _NO_DEPARTURE + "leaves time for the trips and stays before it",
    ),
    "min_duration": ("{before} is too short", _NO_DEPARTURE + "lets {before} last its min_duration"),
    "max_duration": ("{before} is too long", "{ending} keeps {before} within its max_duration"),
    "stays open": ("{before} is not available", "{ending} ends {before} in zone {zone} while it is available"),
}  # fmt: skip


def kind_of(rule: str, name: str = "") -> str:
    """Return the kind of cause that a day gets by breaking a rule of the mode or activity `name`."""
    return _RULES[rule][0].format(**dict.fromkeys(["mode", "opener", "purpose", "before"], name))


class Rows(SimpleNamespace):
    """This holds columns of equal length."""

    def take(self, rows: Ints) -> "Rows":
        return Rows(**{name: column.take(rows) for name, column in vars(self).items()})

    def branch(self, given: Ints, count: int) -> tuple["Rows", Ints]:
        """Repeat each row whose `given` value is unknown for all `count` values. Also returns the values."""
        if (given >= 0).all():
            return self, given
        copies = np.where(given < 0, count, 1)
        rows = np.repeat(np.arange(len(given)), copies)
        return self.take(rows), np.maximum(given[rows], ranks_within(copies))


class Level(NamedTuple):
    """A level is one position in the day: a stay, and the trip after it. Rows are in the order of the days."""

    arrivals: Rows  # day, stay, zone, tour, state, begun; and the range of its departures, first and end
    departures: Rows  # day, step, and the diary's row, or -1 for the day's end
    trips: Rows  # as arrivals, and: source, step, mode, purpose, destination, arrive, log_weight, target


class Unfolding:
    """This finds the plans of some days. `diaries` holds the trips of just these `persons`, in rising order.

    `windows` is [trip, 2]: the first and last step at which each may leave. `fits` says which days have a plan.
    """

    def __init__(
        self, region: Region, states: States, diaries: Diaries, persons: Ints, windows: Ints, causes: Causes | None
    ) -> None:
        self.region, self.spec, self.states, self.causes = region, region.spec, states, causes
        self.diaries, self.persons, self.windows = diaries, persons, windows
        self.first_row = np.searchsorted(diaries.person, persons)
        self.trip_count = np.diff(self.first_row, append=len(diaries.person))
        self.activity_of, self.anchored = (
            self.spec.stay_activities,
            np.array([bool(a.at) for a in self.spec.activities]),
        )
        self.fits, self.position = np.zeros(len(persons), bool), 0
        self.levels: list[Level] = []
        self._destinations = np.where(
            (diaries.destination < 0) & ~diaries.is_last, np.roll(diaries.origin, -1), diaries.destination
        )
        self._opens_tour, self._ends_day = opens_tour(self.spec), ends_day(self.spec)
        self._modes_after, self._may_follow, self._tour_of = (
            modes_after(self.spec),
            may_follow(self.spec),
            self.spec.tour_of_mode,
        )
        self._binding = np.isin(
            np.arange(len(self.spec.tours)), self._tour_of[[mode.binding for mode in self.spec.modes]]
        )
        self._offered = 0  # arrivals that the last trips led to
        arrivals = self._first_stays()
        while len(arrivals.day):
            arrivals, departures = self._stay(arrivals)
            trips, following = self._travel(departures)
            if self.levels:  # arrivals that broke a rule are gone
                places = np.full(self._offered, -1)
                places[arrivals.number] = np.arange(len(arrivals.day))
                self.levels[-1].trips.target = places[self.levels[-1].trips.target]
            self.levels.append(Level(arrivals, departures, trips))
            arrivals, self.position, self._offered = following, self.position + 1, len(following.day)

    def _keep(self, rows: Rows, allowed: Bools, rule: str) -> Rows:
        if allowed.all():
            return rows
        if self.causes:
            left = np.bincount(rows.day[allowed], minlength=len(self.persons))
            words = lambda index: self._words(rows.take(index))  # noqa: E731
            self.causes.add(
                self.persons[rows.day], left[rows.day] == 0, lambda index: _filled(_RULES[rule], words(index))
            )
        return rows.take(np.flatnonzero(allowed))

    def _first_stays(self) -> Rows:
        """List the first stays. It is home without trips, or if the day leaves the home zone and says no more."""
        diaries, place, days = self.diaries, self.region.limits.place, np.arange(len(self.persons))
        row, moves = np.minimum(self.first_row, len(diaries.person) - 1), self.trip_count > 0
        home = place[HOME, self.persons].astype(np.int64)
        origin, said = (np.where(moves, np.append(cells, -1)[row], -1) for cells in (diaries.origin, diaries.before))
        said = np.where(~moves | (said < 0) & (origin == home), HOME, said)
        rows, stay = Rows(day=days, zone=origin, said=said).branch(
            np.where(said == HOME, HOME, -1), len(self.activity_of)
        )
        rows.stay, activity = stay, self.activity_of[stay]
        own = np.where(self.anchored[activity], place[activity, self.persons[rows.day]], rows.zone)
        allowed = (
            self._opens_tour[stay]
            & ((rows.said < 0) | (rows.said == activity))
            & ((rows.zone < 0) | (rows.zone == own))
        )
        allowed &= (place[activity, self.persons[rows.day]] >= 0) & (
            self.region.limits.max_times[activity, self.persons[rows.day]] > 0
        )
        rows.zone = own
        rows = self._keep(rows, allowed, "start")
        rows, zone = rows.branch(rows.zone, len(self.region.zone_ids))
        zeros = np.zeros_like(zone)
        return Rows(
            day=rows.day, stay=rows.stay, zone=zone, tour=zeros, state=zeros, begun=zeros, number=np.arange(len(zone))
        )

    def _stay(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the arrivals whose stay can end in its window, and the departures that they can reach."""
        limits, steps, diaries = self.region.limits, self.spec.day.steps, self.diaries
        rows.row = np.where(self.trip_count[rows.day] > self.position, self.first_row[rows.day] + self.position, -1)
        rows.person, rows.activity = self.persons[rows.day], self.activity_of[rows.stay]
        rows = self._keep(rows, (rows.row >= 0) | self._ends_day[rows.stay], "end")
        origin = np.append(diaries.origin, -1)[rows.row]
        rows = self._keep(rows, (origin < 0) | (origin == rows.zone), "joined")
        for required in np.flatnonzero(limits.min_times[:, self.persons].any(axis=1)):
            rows.purpose, made = (
                np.full(len(rows.day), required),
                self.states.counts[required, rows.state] + (rows.activity == required),
            )
            rows = self._keep(rows, (rows.row >= 0) | (made >= limits.min_times[required, rows.person]), "min_times")
            del rows.purpose
        rows.low, rows.high = np.vstack([self.windows, [steps, steps]])[rows.row].T
        rows.closes = self._closes(rows)
        rows = self._keep(rows, rows.closes > rows.begun, "open")
        rows = self._keep(rows, rows.low <= rows.high, "in day")
        rows = self._keep(rows, rows.high > rows.begun, "overlap")
        least = np.where((rows.row < 0) | (self.position == 0), 1, limits.min_steps[rows.activity, rows.person])
        rows.low = np.maximum(rows.low, rows.begun + least)
        rows = self._keep(rows, rows.low <= rows.high, "min_duration")
        rows.high = np.minimum(rows.high, rows.begun + limits.max_steps[rows.activity, rows.person])
        rows = self._keep(rows, rows.low <= rows.high, "max_duration")
        rows.high = np.minimum(rows.high, rows.closes)
        rows = self._keep(rows, rows.low <= rows.high, "stays open")
        self.fits[rows.day[rows.row < 0]] = True

        # Arrivals that differ only in their step share their departures. Their windows rise with that step.
        alike = ~_opens_run(rows.day, rows.stay, rows.zone, rows.tour, rows.state)
        since = np.where(alike, np.maximum(rows.low, np.roll(rows.high, 1) + 1), rows.low)
        added = np.maximum(rows.high + 1 - since, 0)
        rows.end = np.cumsum(added)
        rows.first = rows.end - (rows.high + 1 - rows.low)
        kept = ("day", "stay", "zone", "tour", "state", "row", "person", "activity")
        departures = Rows(**{name: np.repeat(getattr(rows, name), added) for name in kept}, step=ranges(since, added))
        return rows, departures

    def _closes(self, rows: Rows) -> Ints:
        """Return the first step, from each arrival on, at which its activity is not available."""
        steps = self.spec.day.steps
        closes, hours = np.full(len(rows.day), steps), np.arange(steps, dtype=np.int16)
        for index in np.unique(rows.activity).tolist():
            if (available := self.spec.activities[index].available) == ONE:
                continue
            own = np.flatnonzero(rows.activity == index)
            new = _opens_run(rows.day[own], rows.zone[own], rows.tour[own], rows.state[own])
            one = own[new, None]
            counts = self.states.counts[:, rows.state[one]]
            scope = Scope(
                self.region, rows.person[one], hours, True, zone=rows.zone[one], tour=rows.tour[one], counts=counts
            )
            closed_at = np.broadcast_to(np.where(scope.value(available) != 0, steps, hours), (len(one), steps))
            closes[own] = np.minimum.accumulate(closed_at[:, ::-1], axis=1)[
                np.cumsum(new) - 1, steps - 1 - rows.begun[own]
            ]
        return closes

    def _travel(self, departures: Rows) -> tuple[Rows, Rows]:
        """Return the trips that can follow, and the arrivals that they lead to."""
        rows = self._timed(self._choices(departures))
        sizes = (
            len(self.persons),
            len(self.activity_of),
            len(self.region.zone_ids),
            len(self.spec.tours),
            len(self.states),
            self.spec.day.steps,
        )
        keys = np.ravel_multi_index(
            (rows.day, rows.purpose, rows.destination, rows.tour, rows.state, rows.arrive), sizes
        )
        keys, rows.target = np.unique(keys, return_inverse=True)
        day, stay, zone, tour, state, begun = np.unravel_index(keys, sizes)
        return rows, Rows(
            day=day, stay=stay, zone=zone, tour=tour, state=state, begun=begun, number=np.arange(len(keys))
        )

    def _choices(self, departures: Rows) -> Rows:
        """Pair each departure with every activity, zone and mode that the diary and the rules allow."""
        limits, diaries, source = self.region.limits, self.diaries, np.flatnonzero(departures.row >= 0)
        rows = departures.take(source)
        rows.source, rows.state = source, self.states.after[rows.state, rows.activity]
        rows, purpose = rows.branch(diaries.activity[rows.row], len(self.spec.activities))
        rows.purpose, rows.destination = purpose, self._destinations[rows.row]
        rows.place = limits.place[purpose, rows.person]
        rows = self._keep(rows, rows.place >= 0, "has place")
        anchored = self.anchored[rows.purpose]
        rows.destination = np.where(anchored & (rows.destination < 0), rows.place, rows.destination)
        rows = self._keep(rows, ~anchored | (rows.destination == rows.place), "place")
        rows = self._keep(rows, self._may_follow[rows.activity, rows.purpose], "loop")
        made = self.states.counts[rows.purpose, rows.state]
        rows = self._keep(rows, made < limits.max_times[rows.purpose, rows.person], "max_times")
        rows, mode = rows.branch(diaries.mode[rows.row], len(self.spec.modes))
        rows.mode, rows.tour = mode, np.where(self._opens_tour[rows.stay], self._tour_of[mode], rows.tour)
        if not (rows_allowed := self._modes_after[rows.stay, mode, rows.tour]).all():
            rows = self._keep(rows, rows_allowed | ~self._binding[rows.tour], "keeps vehicle")
            rows = self._keep(rows, self._modes_after[rows.stay, rows.mode, rows.tour], "has vehicle")
        rows, destination = rows.branch(rows.destination, len(self.region.zone_ids))
        rows.destination = destination
        return rows

    def _timed(self, rows: Rows) -> Rows:
        """Keep those trips that exist, at each step at which they can arrive and their stay can start."""
        spec, (time, has_path, available) = self.spec, np.ones((3, len(rows.day)))
        for index in np.unique(rows.mode).tolist():
            own, mode = np.flatnonzero(rows.mode == index), spec.modes[index]
            places = {"origin": rows.zone[own], "destination": rows.destination[own]}
            stays = {"purpose": rows.purpose[own], "previous": rows.activity[own]}
            scope = Scope(
                self.region, rows.person[own], rows.step[own], mode=mode, tour=rows.tour[own], **places, **stays
            )
            formulas = mode.time, mode.has_path(self.region.gapped), mode.available
            time[own], has_path[own], available[own] = map(scope.value, formulas)
        length, late = spec.day.trip_lengths(time)
        # A missing condition counts as true here; the model's audit refuses it.
        rows.arrive, rows.late, rows.available = rows.step + length, np.broadcast_to(late, len(time)), available != 0
        rows = self._keep(rows, (length >= 0) & (has_path != 0), "time")
        rows = self._keep(rows, rows.available, "mode")
        rows, later = rows.branch(np.where(rows.late > 0, -1, 0), 2)
        rows.arrive, rows.log_weight = rows.arrive + later, np.log(np.where(later, rows.late, 1 - rows.late))
        rows = self._keep(rows, rows.arrive < spec.day.steps, "arrives")
        can_start = np.ones(len(rows.day), bool)
        for index, activity in enumerate(spec.activities):
            if activity.can_start != ONE and len(own := np.flatnonzero(rows.purpose == index)):
                facts = {
                    "zone": rows.destination[own],
                    "tour": rows.tour[own],
                    "counts": self.states.counts[:, rows.state[own]],
                }
                can_start[own] = (
                    Scope(self.region, rows.person[own], rows.arrive[own], **facts).value(activity.can_start) != 0
                )
        return self._keep(rows, can_start, "can_start")

    def _words(self, one: Rows) -> dict[str, object]:
        """Gather the words that a cause may use of one row."""
        spec, diaries, limits, person = self.spec, self.diaries, self.region.limits, self.persons[one.day]
        own = diaries.take(slice(self.first_row[one.day], self.first_row[one.day] + self.trip_count[one.day]))
        purpose, here = getattr(one, "purpose", HOME), min(self.position, len(own.person) - 1)

        def zone(index: int) -> object:
            return self.region.zone_ids[index] if index >= 0 else "(unknown)"

        def clock(trip: int) -> str:
            return format_clock(own.depart[trip]) if trip >= 0 and np.isfinite(own.depart[trip]) else "any time"

        words: dict[str, object] = {
            "trip": f"trip {self.position + 1}", "last": f"trip {self.position}" if self.position else "the first stay",
            "time": clock(here), "shift": f"{spec.max_shift:g} minutes", "zone": zone(one.zone),
            "since": f"after leaving at {clock(self.position - 1)}" if self.position else "as the day starts",
            "before": spec.activities[self.activity_of[one.stay]].name, "purpose": spec.activities[purpose].name,
            "mode": spec.modes[getattr(one, "mode", 0)].name, "destination": zone(getattr(one, "destination", -1)),
            "place": zone(limits.place[purpose, person]),
            "count": np.count_nonzero(np.append(own.activity, own.before[:1]) == purpose),
            "least": limits.min_times[purpose, person], "most": limits.max_times[purpose, person],
        }  # fmt: skip
        ending = "no way to reach the day's end" if self.position > here else _NO_DEPARTURE.format(**words).rstrip()
        if here >= 0:
            opener, home = own.mode[own.tour_start[here]], zone(limits.place[HOME, person])
            start = f"trip 1 leaves from zone {zone(own.origin[0])}, and home is zone {home}"
            if own.before[0] > HOME:
                start = f"it starts with {spec.activities[own.before[0]].name} in zone {zone(own.origin[0])}"
            words |= {"origin": zone(own.origin[here]), "start": start}
            words["opener"] = spec.modes[opener].name if opener >= 0 else "another mode"
        return words | {"ending": ending}


def _filled(rule: tuple[str, str], words: dict[str, object]) -> tuple[str, str]:
    return rule[0].format(**words), rule[1].format(**words)


def _opens_run(*columns: Ints) -> Bools:
    """Tell whether each row differs from the one before."""
    differs = np.ones(len(columns[0]), bool)
    differs[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return differs
