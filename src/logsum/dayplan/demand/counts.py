"""This module makes a validation's counts: of the diaries, of their scored plans, and as the model expects them.

Each count is a weighted array [cell of persons, category]. Where a diary can hold something that the model has no name
for, the last category takes it. For standard errors, most counts are also kept by random group of persons.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints, rows_by
from logsum.core.causes import Causes
from logsum.core.clock import format_clock
from logsum.core.errors import InputError
from logsum.core.measures import ARRIVALS, GROUPED, SQUARES
from logsum.core.problem import Measure
from logsum.core.streams import mix, open_stream, uniform
from logsum.dayplan.demand.days import (
    Days,
    as_reported,
    drawn_days,
    pattern_keys,
    reported_days,
    scored_days,
    standing_in,
)
from logsum.dayplan.demand.matrices import by_destination
from logsum.dayplan.demand.travel import Travel, expect, link_lengths
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.plans import Plans
from logsum.io.ids import stream_keys
from logsum.io.segments import segment
from logsum.io.tables import Table
from logsum.run.progress import describe
from logsum.run.threads import kept

_OTHER = "(other)"
_FOREIGN = ('the model has no mode "', 'the model has no activity "', "a trip's zone is not among")  # kinds of cause
_MOST_TRIPS, _MOST_TOURS, _MOST_STOPS = 8, 4, 5
_PATTERNS = 10
_MOST_TRAITS, _MOST_VALUES = 8, 6  # person columns by which staying home is counted, and the values of each
_DURATIONS = np.array([0, 30, 60, 120, 180, 240, 360, 480, 600])  # minutes
_DRAWN_DAYS = 60_000  # a share's standard deviation is then at most 0.2 percentage points


def count_days(
    model: DayPlanModel,
    persons: Table,
    diaries: Diaries,
    matched: Plans,
    causes: Causes,
    theta: Floats,
    cell: Ints,
    cells: int,
    seed: int,
    expect: Callable[..., Travel] = expect,
) -> tuple[Mapping[str, Measure], list[dict[str, Floats]]]:
    """Describe the measures, and count them for each of `core.problem.SOURCES`. `cell` is [person].

    A model with classes brings its own `expect`, and has only the `region` and `simulate` of a `DayPlanModel`.
    """
    region, foreign = model.region, np.zeros(len(cell), bool)
    foreign[[person for person, (kind, _) in causes.found.items() if kind.startswith(_FOREIGN)]] = True
    reported = reported_days(region, diaries, foreign)
    scored = scored_days(region, matched, reported)
    describe("drawing days")
    repeats = -(-_DRAWN_DAYS // len(matched.persons))
    # Repeat 0 is the day that `simulate` draws, which these diaries may be.
    many, repeat = np.repeat(matched.persons, repeats), np.tile(1 + np.arange(repeats), len(matched.persons))
    drawn = drawn_days(region, model.simulate(theta, many, region.person_ids[many], seed, repeat))
    streams = open_stream(open_stream(stream_keys(region.person_ids)[many], repeat.astype(np.uint64)), np.uint64(seed))
    drawn = as_reported(region, drawn, scored, mix(streams))  # mixed, or these numbers would be those of the draws
    measurer = Measurer(region, persons, cell, cells, scored, drawn)
    expected = measurer.count(drawn, 1 / repeats) | measurer.exact(partial(expect, model, theta), matched.persons)
    return measurer.describe(), [measurer.count(reported), measurer.count(scored), expected]


def _spans(edges: Floats) -> list[str]:
    return [f"{a:g} to {b:g}" for a, b in pairwise(edges)] + [f"{edges[-1]:g} or more"]


def _up_to(most: int) -> list[str]:
    return [*map(str, range(most)), f"{most} or more"]


def _class_of(lengths: Floats, edges: Floats) -> Ints:
    return np.where(np.isfinite(lengths), np.searchsorted(edges[1:], lengths, "right"), len(edges))


class _ByLength:
    """This sums the flow in each class of length, then the lengths themselves, then the flow into each zone."""

    def __init__(self, edges: Floats, zones: int) -> None:
        self.edges, self.zones = edges, zones
        self._measured = kept(self._measure, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ByLength, (self.edges, self.zones)

    def _measure(self, network: Network) -> tuple[Ints, Floats]:
        lengths = link_lengths(network)
        return _class_of(lengths, self.edges), np.nan_to_num(lengths, posinf=0, neginf=0)

    def __call__(self, network: Network, flows: Floats) -> Floats:
        classes, lengths = self._measured(network)
        sums = np.bincount(classes, flows, len(self.edges) + 1), [flows @ lengths]
        return np.concatenate([*sums, by_destination(self.zones, network, flows)])


class Measurer:
    """This fixes the categories of every measure, and counts days in them."""

    def __init__(self, region: Region, persons: Table, cell: Ints, cells: int, scored: Days, drawn: Days) -> None:
        """The scored days set the classes of length. With the drawn ones, they set the patterns that are named."""
        self.region, self.spec, self.cell, self.cells = region, region.spec, cell, cells
        self.activities = [activity.name for activity in self.spec.activities]
        self.groups = int(np.clip(2**15 // cells, 16, 64))
        self.part = cell * self.groups + _ranks(region) % self.groups  # [person]
        self.hours = np.arange(self.spec.day.start // 60, -(-self.spec.day.end // 60))
        known = scored.length[np.isfinite(scored.length) & (scored.length > 0)]
        rough = np.quantile(known, 0.95) / 9 if len(known) else 1.0
        widths = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        self.lengths = np.arange(10) * widths[np.abs(np.log(widths / rough)).argmin()]
        self.patterns = self._commonest(scored, drawn)
        alike: dict[bytes, tuple[list[str], Ints]] = {}  # columns that split the persons alike are shown once
        for labels, own in _traits(region, persons):
            alike.setdefault(pd.factorize(own[region.weights > 0])[0].tobytes(), (labels, own))
        self.traits = list(alike.values())

    def _commonest(self, *sources: Days) -> dict[int, str]:
        """Name the patterns with the largest shares in any source, so that one which only the model has shows too."""
        found: list[tuple[float, str, int]] = []
        for days in sources:
            weights = standing_in(days, self.region.weights[days.persons], days.trips.activity < 0)
            keys, examples, inverse = np.unique(pattern_keys(days), return_index=True, return_inverse=True)
            shares = np.bincount(inverse, weights) / (weights.sum() or 1)
            for index in (index for index in np.argsort(-shares, kind="stable")[:_PATTERNS] if shares[index]):
                own = slice(*np.searchsorted(days.trips.person, examples[index] + np.arange(2)))
                stays = [self.activities[activity] for activity in days.trips.activity[own]]
                first = "(away)" if days.starts_away[examples[index]] else "home"
                found.append((-shares[index], " > ".join([first, *stays]), int(keys[index])))
        return dict(list({key: name for _, name, key in sorted(found)}.items())[:_PATTERNS])

    def describe(self) -> dict[str, Measure]:
        spec, activities = self.spec, self.activities
        times = [format_clock(time) for time in spec.day.time_at(np.arange(spec.day.steps))]
        modes, doing = [*(mode.name for mode in spec.modes), _OTHER], [*activities, "(travel)", _OTHER]
        on_grid = not spec.depart_resolution  # or else the model's departures are rounded as the diaries' are
        whole_steps = on_grid and not spec.day.interpolated  # or else the sweep's stays do not begin at the arrivals
        homely = [label for labels, _ in self.traits for label in labels]
        return {
            "trips": Measure(["trips a day"], "days", mean=True),
            "tours": Measure(["tours a day"], "ordered days", exact=False, mean=True),
            "stops": Measure(["stops a tour"], "tours", exact=False, mean=True),
            "distance": Measure(["trip length"], "measured", mean=True),
            "minutes": Measure([f"minutes a day: {name}" for name in doing], "timed days", whole_steps, mean=True),
            "trips a day": Measure(_up_to(_MOST_TRIPS), exact=False),
            "tours a day": Measure(_up_to(_MOST_TOURS), exact=False),
            "stops a tour": Measure(_up_to(_MOST_STOPS), exact=False),
            "day pattern": Measure([*self.patterns.values(), _OTHER], exact=False),
            "loops": Measure([f"{name} > {name}" for name in activities], "linked trips", exact=False),
            "stays home": Measure(homely, "days by trait", exact=False),
            "mode": Measure(modes),
            "purpose": Measure([*activities, _OTHER]),
            **{f"mode to: {name}": Measure(modes, exact=False) for name in activities},
            "departure hour": Measure([*(format_clock(60 * hour) for hour in self.hours), _OTHER], exact=on_grid),
            "trip length": Measure([*_spans(self.lengths), _OTHER]),
            **{f"minutes a stay: {name}": Measure(_spans(_DURATIONS), exact=False) for name in activities[1:]},
            **{f"doing: {name}": Measure(times, "timed days", whole_steps) for name in doing},
        }

    def _sum(self, parts: Ints, weights: Floats, categories: Ints | int = 0, size: int = 1) -> Floats:
        """Return [part, category], without what is in a category below 0."""
        places = np.where(np.less(categories, 0), 0, 1 + parts * size + categories)
        return np.bincount(places, weights, 1 + self.cells * self.groups * size)[1:].reshape(-1, size).astype(float)

    def count(self, days: Days, share: float = 1.0) -> dict[str, Floats]:
        """Count these days, each with `share` of its person's weight."""
        part, weight = self.part[days.persons], share * self.region.weights[days.persons]
        timed = standing_in(days, weight, np.isnan(days.arrive) | (days.trips.activity < 0) | (days.trips.before < 0))
        minutes, present = self._through_the_day(days, part, timed)
        counts = (
            self._of_days(days, part, weight) | self._of_trips(days, part, weight) | self._of_tours(days, part, weight)
        )
        counts |= {"timed days": self._sum(part, timed), "minutes": minutes}
        grouped = {name: values.reshape(self.cells, self.groups, -1) for name, values in counts.items()}
        sums = {name: values.sum(axis=1) for name, values in grouped.items()}
        known = days.trips.take(days.trips.destination >= 0)
        sums[ARRIVALS] = np.bincount(known.destination, weight[known.person], len(self.region.zone_ids))
        return sums | {GROUPED + name: values for name, values in grouped.items()} | self._doing(present)

    def _of_days(self, days: Days, part: Ints, weight: Floats) -> dict[str, Floats]:
        made = np.bincount(days.trips.person, minlength=len(part))

        def by_trait(weights: Floats) -> Floats:
            return np.hstack([self._sum(part, weights, own[days.persons], len(labels)) for labels, own in self.traits])

        return {
            "days": self._sum(part, weight),
            SQUARES: self._sum(part, weight**2),
            "trips": self._sum(part, weight * made),
            "trips a day": self._sum(part, weight, np.minimum(made, _MOST_TRIPS), _MOST_TRIPS + 1),
            "stays home": by_trait(weight * (made == 0)),
            "days by trait": by_trait(weight),
        }

    def _of_trips(self, days: Days, part: Ints, weight: Floats) -> dict[str, Floats]:
        trips, modes, activities = days.trips, len(self.spec.modes) + 1, len(self.activities)
        part, weight = part[trips.person], weight[trips.person]

        def among(rows: Bools, categories: Ints, size: int) -> Floats:
            return self._sum(part[rows], weight[rows], categories[rows], size)

        hour, measured = np.nan_to_num(trips.depart // 60 - self.hours[0]).astype(int), np.isfinite(days.length)
        hour[(hour < 0) | (hour > len(self.hours))] = len(self.hours)
        anchored = np.array([*(activity.at is not None for activity in self.spec.activities), False])
        is_loop = (trips.before == trips.activity) & anchored[trips.activity]
        counts = {
            "mode": self._sum(part, weight, trips.mode, modes),
            "purpose": self._sum(part, weight, trips.activity, activities + 1),
            "departure hour": among(np.isfinite(trips.depart), hour, len(self.hours) + 1),
            "trip length": among(~np.isnan(days.length), _class_of(days.length, self.lengths), len(self.lengths) + 1),
            "distance": self._sum(part, weight * np.where(measured, days.length, 0)),
            "measured": self._sum(part, weight * measured),
            "loops": among(is_loop, trips.activity, activities),
            "linked trips": self._sum(part, weight * ((trips.before >= 0) & (trips.activity >= 0))),
        }
        lasted = np.roll(trips.depart, -1) - days.arrive
        classes, ended = _class_of(lasted, _DURATIONS), ~trips.is_last & np.isfinite(lasted)
        for index, name in enumerate(self.activities):
            counts[f"mode to: {name}"] = among(own := trips.activity == index, trips.mode, modes)
            if index != HOME:
                counts[f"minutes a stay: {name}"] = among(own & ended, classes, len(_DURATIONS))
        return counts

    def _of_tours(self, days: Days, part: Ints, weight: Floats) -> dict[str, Floats]:
        """Count tours, which run from home to home unless the day cuts them, and their stops elsewhere."""
        trips, weight = days.trips, standing_in(days, weight, days.trips.activity < 0)
        begins = trips.is_first | (trips.before == HOME)
        day, tours = trips.person[begins], np.bincount(trips.person[begins], minlength=len(part))
        stops = np.bincount(np.cumsum(begins) - 1, trips.activity != HOME).astype(int)
        stops += trips.is_first[begins] & days.starts_away[day]
        pattern = pd.Index(list(self.patterns), np.int64).get_indexer(pattern_keys(days)) % (len(self.patterns) + 1)
        return {
            "ordered days": self._sum(part, weight),
            "tours": self._sum(part, weight * tours),
            "stops": self._sum(part[day], weight[day] * stops),
            "tours a day": self._sum(part, weight, np.minimum(tours, _MOST_TOURS), _MOST_TOURS + 1),
            "stops a tour": self._sum(part[day], weight[day], np.minimum(stops, _MOST_STOPS), _MOST_STOPS + 1),
            "day pattern": self._sum(part, weight, pattern, len(self.patterns) + 1),
        }

    def _through_the_day(self, days: Days, part: Ints, weight: Floats) -> tuple[Floats, Floats]:
        """Return the minutes as [part, what], and the persons present on average as [cell, what, step].

        Each departure and arrival moves a person's weight from one thing to another, for the rest of the day.
        """
        day, rows = self.spec.day, weight[days.trips.person] > 0
        trips, travel, kinds = days.trips.take(rows), len(self.activities), len(self.activities) + 2
        before, after = (own + (own == travel) for own in (trips.before, trips.activity))
        first = np.full(len(part), HOME)
        first[trips.person[trips.is_first]] = before[trips.is_first]
        minutes = self._sum(part, weight * (day.end - day.start), first, kinds)
        width, part, mass = day.steps + 2, part[trips.person], weight[trips.person]
        size, cell = self.cells * kinds * width, part // self.groups
        moves = np.bincount((self.cell[days.persons] * kinds + first) * width, weight, size)
        for times, left, begun in ((trips.depart, before, travel), (days.arrive[rows], travel, after)):
            times = np.clip(times, day.start, day.end)
            step, late = np.divmod((times - day.start) / day.step, 1)
            for what, moved in ((left, -mass), (begun, mass)):
                minutes += self._sum(part, moved * (day.end - times), what, kinds)
                places = (cell * kinds + what) * width + step.astype(np.intp)
                moves += np.bincount(places, moved * (1 - late), size) + np.bincount(places + 1, moved * late, size)
        return _without_dust(minutes), np.cumsum(moves.reshape(self.cells, kinds, width), axis=2)[..., : day.steps]

    def _doing(self, present: Floats) -> dict[str, Floats]:
        names = (f"doing: {name}" for name in (*self.activities, "(travel)", _OTHER))
        return dict(zip(names, _without_dust(present).transpose(1, 0, 2), strict=True))

    def exact(self, expecting: Callable[..., Travel], persons: Ints) -> dict[str, Floats]:
        """Return the counts that follow from the sweep's flows."""
        day, weights, by_length = self.spec.day, self.region.weights, _ByLength(self.lengths, len(self.region.zone_ids))
        trips = np.zeros((self.cells, len(self.spec.modes) + 1, day.steps))
        starts, lengths = (np.zeros((self.cells, size)) for size in (len(self.activities) + 1, len(self.lengths) + 2))
        present = np.zeros((self.cells, len(self.activities) + 2, day.steps))
        arrivals = np.zeros(len(self.region.zone_ids))
        for cell, own in enumerate(rows_by(self.cell[persons], self.cells)):
            if len(own):
                describe(f"expectations: part {cell + 1} of {self.cells}")
                travel = expecting(persons[own], weights[persons[own]], by_length)
                trips[cell, :-1], starts[cell, :-1] = travel.trips, travel.starts
                lengths[cell], ending = np.split(travel.on_links, [lengths.shape[1]])
                arrivals += ending
                present[cell, :-2] = travel.present
                present[cell, -2] = weights[persons[own]].sum() - travel.present.sum(axis=0)
        hour = day.time_at(np.arange(day.steps)) // 60 - self.hours[0]
        counts = {
            "trips": trips.sum(axis=(1, 2))[:, None],
            "mode": trips.sum(axis=2),
            "purpose": starts,
            ARRIVALS: arrivals,
            "departure hour": trips.sum(axis=1) @ (hour[:, None] == np.arange(len(self.hours) + 1)),
            "trip length": lengths[:, :-1],
            "distance": lengths[:, -1:],
            "measured": lengths[:, :-2].sum(axis=1, keepdims=True),
        }
        if self.spec.depart_resolution:
            del counts["departure hour"]
        elif not day.interpolated:
            counts |= {"minutes": day.step * _without_dust(present).sum(axis=2)} | self._doing(present)
        return counts


def _ranks(region: Region) -> Ints:
    """Number the clusters, or the persons, in a random order that depends on neither the rows nor the absent."""
    luck = pd.Series(uniform(open_stream(stream_keys(region.person_ids), np.uint64(0)), 1)).where(region.weights > 0)
    shared = luck if region.clusters is None else luck.groupby(region.clusters).transform("min")
    return shared.rank(method="dense").fillna(0).to_numpy(np.int64)


def _traits(region: Region, persons: Table) -> Iterator[tuple[list[str], Ints]]:
    """Yield some ways to tell persons apart, each as its labels and as [person] a place among them, or -1."""
    spec, present = region.spec, np.flatnonzero(region.weights > 0)
    yield ["everyone"], np.zeros(len(persons), np.int64)
    for activity, places in zip(spec.activities, region.limits.place, strict=True):
        if np.ptp(lacking := (places < 0).astype(np.int64)[present]):
            yield [f"with{out} a place for {activity.name}" for out in ("", "out")], _spread(lacking, present, persons)
    room = _MOST_TRAITS
    for name in (name for name in persons.names if name not in (*spec.id_columns, spec.weight)):
        with suppress(InputError):  # a column that the model never reads may be unreadable
            if room and 1 < persons.cells(name).iloc[present].nunique(dropna=False) <= _MOST_VALUES:
                found, room = segment(persons, [name], present, region.weights[present]), room - 1
                labels = [f"{name} = {value}" for value in found.labels["segment"][1:]]
                yield labels, _spread(found.cell, present, persons)


def _spread(values: Ints, rows: Ints, persons: Table) -> Ints:
    spread = np.full(len(persons), -1)
    spread[rows] = values
    return spread


def _without_dust(sums: Floats) -> Floats:
    """Clear the rounding that differences of sums leave where nobody is."""
    return np.where(sums > 1e-11 * sums.sum(axis=1, keepdims=True), sums, 0.0)
