"""The measures of a validation, for diaries, for plans, and as the model expects them.

Each is an array [cell of persons, category] of weighted counts. Where a diary can hold something that the model has
no name for, the last category takes it.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.clock import format_clock
from logsum.core.problem import Measure
from logsum.dayplan.demand.travel import expect, link_lengths
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import ACTIVITY, ARRIVE, BY_MODE, DEPART, DESTINATION, ORIGIN, PLAN, PREVIOUS
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.plans import Plans
from logsum.run.progress import describe
from logsum.run.threads import kept

_OTHER = "(other)"
_MOST_TRIPS = 8
_DURATIONS = np.array([0, 30, 60, 120, 180, 240, 360, 480, 600])  # minutes
_DRAWN_DAYS = 60_000  # a share's standard deviation is then at most 0.2 percentage points


class Days(NamedTuple):
    persons: Ints  # [day]
    trips: Diaries  # whose `person` is the day
    arrive: Floats
    length: Floats


def days_of(region: Region, persons: Ints, trips: Diaries, arrive: Floats | None = None) -> Days:
    """Without `arrive`, each trip takes the model's time; or none, where the model has no such trip."""
    spec, day = region.spec, region.spec.day
    assert spec.tally is not None and spec.tally.length is not None
    step = np.clip(np.nan_to_num((trips.depart - day.start) // day.step), 0, day.steps - 1).astype(np.intp)
    tour, (time, length) = spec.tour_of_mode[trips.mode[trips.tour_start]], np.full((2, len(step)), np.nan)
    for index, mode in enumerate(spec.modes):
        own = np.flatnonzero((trips.mode == index) & (trips.origin >= 0) & (trips.destination >= 0))
        origin, destination = trips.origin[own], trips.destination[own]
        scope = Scope(
            region,
            persons[trips.person[own]],
            step[own],
            mode=mode,
            tour=tour[own],
            origin=origin,
            destination=destination,
        )
        time[own], length[own] = scope.value(mode.time), scope.value(spec.tally.length)
    exists = (time > 0) & (time < day.end - day.start)
    if arrive is None:
        arrive = np.fmin(
            trips.depart + np.where(exists, time, 0), np.where(trips.is_last, np.inf, np.roll(trips.depart, -1))
        )
    return Days(persons, trips, arrive, np.where(exists, length, np.nan))


def days_of_plans(region: Region, plans: Plans) -> Days:
    trips, time_at = plans.trips.T.astype(np.intp), region.spec.day.time_at
    origin, destination, mode, activity = trips[[ORIGIN, DESTINATION, BY_MODE, ACTIVITY]]
    left = region.spec.stay_activities[trips[PREVIOUS]]
    diaries = Diaries(trips[PLAN], time_at(trips[DEPART]), origin, destination, mode, activity, left)
    return days_of(region, plans.persons, diaries, time_at(trips[ARRIVE]))


def _spans(edges: Floats) -> list[str]:
    return [f"{a:g} to {b:g}" for a, b in pairwise(edges)] + [f"{edges[-1]:g} or more"]


def _class_of(lengths: Floats, edges: Floats) -> Ints:
    return np.where(np.isfinite(lengths), np.searchsorted(edges[1:], lengths, "right"), len(edges))


class _ByLength:
    """The flow in each class of length, and then the sum of the lengths."""

    def __init__(self, edges: Floats) -> None:
        self.edges = edges
        self._measured = kept(self._measure, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ByLength, (self.edges,)

    def _measure(self, network: Network) -> tuple[Ints, Floats]:
        lengths = link_lengths(network)
        return _class_of(lengths, self.edges), np.nan_to_num(lengths, posinf=0, neginf=0)

    def __call__(self, network: Network, flows: Floats) -> Floats:
        classes, lengths = self._measured(network)
        return np.append(np.bincount(classes, flows, len(self.edges) + 1), flows @ lengths)


class Measurer:
    def __init__(self, model: DayPlanModel, cell: Ints, cells: int, scored: Days) -> None:
        """`cell` is [person]. The scored plans set the classes of length."""
        self.model, self.region, self.cell, self.cells = model, model.region, cell, cells
        spec = self.region.spec
        self.hours = np.arange(spec.day.start // 60, -(-spec.day.end // 60))
        known = scored.length[np.isfinite(scored.length) & (scored.length > 0)]
        rough = np.quantile(known, 0.95) / 9 if len(known) else 1.0
        widths = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        self.lengths = np.arange(10) * widths[np.abs(np.log(widths / rough)).argmin()]

    def describe(self) -> dict[str, Measure]:
        spec = self.region.spec
        activities, day = [activity.name for activity in spec.activities], spec.day
        times = [format_clock(time) for time in day.time_at(np.arange(day.steps))]
        doing = [*activities, "(travel)", _OTHER]
        return {
            "trips": Measure(["trips a day"], "days", mean=True),
            "distance": Measure(["trip length"], "measured", mean=True),
            "minutes": Measure([f"minutes a day: {name}" for name in doing], "days", mean=True),
            "trips a day": Measure([*map(str, range(_MOST_TRIPS)), f"{_MOST_TRIPS} or more"], exact=False),
            "mode": Measure([*(mode.name for mode in spec.modes), _OTHER]),
            "purpose": Measure([*activities, _OTHER]),
            "departure hour": Measure([*(format_clock(60 * hour) for hour in self.hours), _OTHER]),
            "trip length": Measure([*_spans(self.lengths), _OTHER]),
            **{f"minutes a stay: {name}": Measure(_spans(_DURATIONS), exact=False) for name in activities[1:]},
            **{f"doing: {name}": Measure(times, "days") for name in doing},
        }

    def _count(self, cells: Ints, categories: Ints | int, weights: Floats, size: int) -> Floats:
        places = cells * size + np.mod(categories, size)  # -1 is the last
        return np.bincount(places, weights, self.cells * size).reshape(self.cells, size).astype(float)

    def _finished(self, counts: dict[str, Floats], present: Floats) -> dict[str, Floats]:
        """`present` is [cell, what, step]."""
        counts |= {
            "trips": counts["mode"].sum(axis=1, keepdims=True),
            "minutes": self.region.spec.day.step * present.sum(axis=2),
        }
        counts["measured"] = counts["trip length"][:, :-1].sum(axis=1, keepdims=True)
        doing = [name for name in self.describe() if name.startswith("doing: ")]
        return counts | dict(zip(doing, present.transpose(1, 0, 2), strict=True))

    def of_days(self, days: Days) -> dict[str, Floats]:
        spec, trips = self.region.spec, days.trips
        cell, weight = self.cell[days.persons], self.region.weights[days.persons]
        of_trip, activities = (cell[trips.person], weight[trips.person]), len(spec.activities)

        def per_trip(categories: Ints, size: int) -> Floats:
            return self._count(of_trip[0], categories, of_trip[1], size)

        hour = trips.depart // 60 - self.hours[0]
        made = np.bincount(trips.person, minlength=len(cell))
        counts = {
            "days": self._count(cell, 0, weight, 1),
            "distance": self._count(of_trip[0], 0, of_trip[1] * np.nan_to_num(days.length, posinf=0, neginf=0), 1),
            "trips a day": self._count(cell, np.minimum(made, _MOST_TRIPS), weight, _MOST_TRIPS + 1),
            "mode": per_trip(trips.mode, len(spec.modes) + 1),
            "purpose": per_trip(trips.activity, activities + 1),
            "departure hour": per_trip(
                np.where((hour >= 0) & (hour < len(self.hours)), hour, -1).astype(int), len(self.hours) + 1
            ),
            "trip length": per_trip(_class_of(days.length, self.lengths), len(self.lengths) + 1),
        }
        lasted = np.roll(trips.depart, -1) - days.arrive
        for index, activity in enumerate(spec.activities[1:], 1):
            own = (trips.activity == index) & ~trips.is_last & np.isfinite(lasted)
            classes = np.searchsorted(_DURATIONS[1:], lasted[own], "right")
            counts[f"minutes a stay: {activity.name}"] = self._count(
                of_trip[0][own], classes, of_trip[1][own], len(_DURATIONS)
            )
        return self._finished(counts, self._present(days, cell, weight))

    def _present(self, days: Days, cell: Ints, weight: Floats) -> Floats:
        """What everyone does at the middle of each step: each departure and arrival moves their weight."""
        spec, trips = self.region.spec, days.trips
        travel, other, steps = len(spec.activities), len(spec.activities) + 1, spec.day.steps
        timed = trips.take(known := np.isfinite(trips.depart))
        after = np.where(timed.activity < 0, other, timed.activity)
        at_home = timed.origin == self.region.limits.place[HOME, days.persons[timed.person]]
        first_stay = np.where(timed.before >= 0, timed.before, np.where(at_home, HOME, other))
        before = np.where(timed.is_first, first_stay, np.roll(after, 1))
        first = np.full(len(cell), HOME)
        first[timed.person[timed.is_first]] = before[timed.is_first]
        size = (other + 1) * (steps + 1)
        moves = self._count(cell, first * (steps + 1), weight, size)
        for times, left, begun in ((timed.depart, before, travel), (days.arrive[known], travel, after)):
            step = np.clip(np.ceil((times - spec.day.start) / spec.day.step - 0.5), 0, steps).astype(np.intp)
            for what, sign in ((left, -1), (begun, 1)):
                moves += self._count(cell[timed.person], what * (steps + 1) + step, sign * weight[timed.person], size)
        return _without_dust(np.cumsum(moves.reshape(self.cells, other + 1, steps + 1), axis=2)[..., :steps])

    def expected(self, theta: Floats, persons: Ints, seed: int) -> dict[str, Floats]:
        model, spec, weights = self.model, self.region.spec, self.region.weights
        describe("drawing days")
        repeat = np.tile(np.arange(-(-_DRAWN_DAYS // len(persons))), len(persons))
        many = np.repeat(persons, repeat.max() + 1)
        drawn = self.of_days(
            days_of_plans(self.region, model.simulate(theta, many, self.region.person_ids[many], seed, repeat))
        )
        counts = {name: values.copy() for name, values in drawn.items()}  # what is exact is replaced below
        present = np.zeros((self.cells, len(spec.activities) + 2, spec.day.steps))
        hour = (spec.day.time_at(np.arange(spec.day.steps)) // 60 - self.hours[0]).astype(int)
        by_length = _ByLength(self.lengths)
        counts["days"] = np.bincount(self.cell[persons], weights[persons], self.cells)[:, None]
        for cell, own in enumerate(rows_by(self.cell[persons], self.cells)):
            if not len(own):
                continue
            describe(f"expectations: part {cell + 1} of {self.cells}")
            travel = expect(model, theta, persons[own], weights[persons[own]], by_length)
            counts["mode"][cell, :-1], counts["purpose"][cell, :-1] = travel.trips.sum(axis=1), travel.starts
            counts["departure hour"][cell] = np.bincount(hour, travel.trips.sum(axis=0), len(self.hours) + 1)
            counts["trip length"][cell], counts["distance"][cell] = travel.on_links[:-1], travel.on_links[-1]
            present[cell, :-2], present[cell, -2] = travel.present, counts["days"][cell] - travel.present.sum(axis=0)
        return self._finished(counts, _without_dust(present))


def _without_dust(present: Floats) -> Floats:
    """Differences of sums leave rounding where nobody is."""
    return np.where(present > 1e-11 * present.sum(axis=1, keepdims=True), present, 0.0)
