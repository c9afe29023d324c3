"""This module states the rules of a day: which trip may follow which stay, and what it is worth.

The sweep, the draws and the proposals read these rules as the tables that `Rules` makes of them. The matching of
diaries reads the same functions as formulas.

stay type     an activity, or the day's first stay in an activity that has `starts_day`
trip type     a mode on one kind of tour, between the stay types that its formulas do not tell apart
exit          stay types that have the same trip types to choose from, and so the same value of leaving
arrival set   the activities that a trip type may lead to
bundle        trip types that the same exits sum; in a nested model, the node of one activity
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.core.formula.tree import ONE, ZERO, Node, Term, apply, number, substitute, text, variable, variables
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME, Mode, Spec

MARKS = 4  # in a step, where destinations are nested and times are interpolated


def opens_tour(spec: Spec) -> Bools:
    """Flag the stay types after which the next trip sets the kind of tour."""
    types = np.arange(len(spec.stay_activities))
    return (types == HOME) | (types >= len(spec.activities))


def modes_after(spec: Spec) -> Bools:
    """Flag, as [stay type, mode, tour], the trips that can follow each stay."""
    sets_it = spec.tour_of_mode[:, None] == np.arange(len(spec.tours))
    return np.where(opens_tour(spec)[:, None, None], sets_it, spec.modes_on_tours)


def may_follow(spec: Spec) -> Bools:
    """Flag the pairs [activity left, activity begun] that may occur. An anchored one repeats only with `loop`."""
    return ~np.diag([activity.at is not None and activity.loop is None for activity in spec.activities])


def ends_day(spec: Spec) -> Bools:
    """Flag the stay types in which the day can end. A first stay away from home needs a trip."""
    can = [index == HOME or activity.ends_day is not None for index, activity in enumerate(spec.activities)]
    return np.pad(can, (0, len(spec.stay_activities) - len(can)))


def trip_utility(spec: Spec, mode: Mode) -> tuple[Term, ...]:
    """Return a mode's utility, with that of any loop."""
    loops = []
    for activity in spec.activities:
        both = (apply("==", variable(name), text(activity.name)) for name in ("previous", "purpose"))
        is_loop = apply("and", *both)
        loops += [Term(term.parameter, apply("if", is_loop, term.feature, ZERO)) for term in activity.loop or ()]
    return (*mode.utility, *loops)


def has_own_loop(region: Region) -> Bools:
    """Flag the activities that could follow themselves, where that is forbidden or has a utility of its own."""
    limits = region.limits
    repeats: Bools = ((limits.max_times > 1) & (limits.place >= 0)).any(axis=1)
    return repeats & [activity.at is not None and activity.loop != () for activity in region.spec.activities]


class Pairs(Enum):
    """This says which pairs of zones a trip type's links join."""

    ALL = 0
    BETWEEN = 1  # two different zones
    WITHIN = 2
    TO_ANCHOR = 3  # from any zone to the person's own zone for some activity
    AT_ANCHOR = 4  # within that zone

    @property
    def anchored(self) -> bool:
        return self in (Pairs.TO_ANCHOR, Pairs.AT_ANCHOR)

    @property
    def reach(self) -> "Pairs":
        """These are the pairs that it can join, wherever the anchor is."""
        return {Pairs.TO_ANCHOR: Pairs.ALL, Pairs.AT_ANCHOR: Pairs.WITHIN}.get(self, self)


class TripFormulas(NamedTuple):
    """This holds a mode's formulas in terms of the data and the parameters alone."""

    time: Node
    available: Node
    terms: tuple[Term, ...]


class TripType(NamedTuple):
    tour: int
    sources: tuple[int, ...]  # the stay types that it can follow
    anchor: int  # the activity in whose zone it ends, or -1
    mode: int
    purposes: tuple[int, ...]
    pairs: Pairs
    formulas: TripFormulas
    scale: int  # of its destinations, as a place in `Rules.scales`


class Nest(NamedTuple):
    """A nest is a choice among earlier nodes, of which the trip types are the first."""

    anchor: int
    scale: int
    children: tuple[int, ...]


class Bundle(NamedTuple):
    anchor: int
    tour: int
    first: int
    end: int
    exits: tuple[int, ...]


class Rules:
    """This holds the rules as tables. `exits` holds each exit's anchor and whether it opens a tour."""

    def __init__(self, region: Region) -> None:
        self.spec = spec = region.spec
        self._gapped = region.gapped
        self.activity_of, self.opens_tour = spec.stay_activities, opens_tour(spec)
        self.anchored = np.array([activity.at is not None for activity in spec.activities])[self.activity_of]
        self.marks = MARKS if spec.nests and spec.day.interpolated else 1
        self._own_loop = has_own_loop(region)[self.activity_of]
        self.scales: list[Node] = [ONE]
        allowed = modes_after(spec)
        found = [
            trip_type
            for mode, tour in np.argwhere(spec.modes_on_tours).tolist()
            for trip_type in self._trip_types(mode, tour, np.flatnonzero(allowed[:, mode, tour]).tolist())
        ]
        # A bundle's types lie together, and so do those that read the same values.
        order = sorted(range(len(found)), key=lambda index: (*found[index][:3], found[index].purposes))
        self.trip_types, self.draw_order = [found[index] for index in order], np.argsort(order).astype(np.int64)
        self.exits, self.exit_of = self._exits()
        self.nests: list[Nest] = []
        # [stay type, tour, mode, purpose] a trip's nodes: its type, its group and its activity
        self.paths = np.full(
            (len(self.activity_of), len(spec.tours), len(spec.modes), len(spec.activities), 3) if spec.nests else (), -1
        )
        self.bundles = list(self._nested_bundles() if spec.nests else self._plain_bundles())
        self.path_scales = self._path_scales() if spec.nests else np.zeros(0, np.int64)

    def _scale(self, formula: Node) -> int:
        if formula not in self.scales:
            self.scales.append(formula)
        return self.scales.index(formula)

    def _versions(
        self, mode: Mode, tour: int, sources: list[int]
    ) -> Iterator[tuple[list[int], list[int], TripFormulas]]:
        """Yield the sources and the purposes that share each version of a mode's formulas."""
        spec, names = self.spec, [activity.name for activity in self.spec.activities]
        meaning = {"tour": text(spec.tours[tour])}
        time = substitute(mode.time, meaning)
        meaning |= {"time": time, "slack": apply("-", apply("*", spec.day.rounded(time), number(spec.day.step)), time)}
        read = variables(mode.available, *(term.feature for term in mode.utility))

        @cache
        def version(previous: str, purpose: str) -> TripFormulas:
            known = meaning | {"previous": text(previous), "purpose": text(purpose)}
            terms = (Term(term.parameter, substitute(term.feature, known)) for term in mode.utility)
            available = substitute(mode.available, known)
            if available != ZERO and (has_path := mode.has_path(self._gapped)) != ONE:
                available = apply("and", available, has_path)
            return TripFormulas(time, available, tuple(term for term in terms if term.feature != ZERO))

        by_row = defaultdict(list)
        for source in sources:
            previous = names[self.activity_of[source]] * ("previous" in read)
            by_row[tuple(version(previous, name * ("purpose" in read)) for name in names)].append(source)
        for row, alike in by_row.items():
            for formulas in dict.fromkeys(row):
                if formulas.available != ZERO:
                    purposes = [index for index, own in enumerate(row) if own == formulas]
                    for some in [[one] for one in purposes] if spec.tally and spec.tally.purposes else [purposes]:
                        yield alike, some, formulas

    def _trip_types(self, mode: int, tour: int, allowed: list[int]) -> Iterator[TripType]:
        spec = self.spec

        def made(
            sources: Iterable[int], purposes: list[int], pairs: Pairs, formulas: TripFormulas, anchor: int = -1
        ) -> list[TripType]:
            if not (sources := tuple(sources)) or not purposes:
                return []
            scale = self._scale(spec.nests.scales(mode, spec.activities[purposes[0]].name)[0]) if spec.nests else 0
            return [TripType(tour, sources, int(anchor), mode, tuple(purposes), pairs, formulas, scale)]

        for sources, purposes, formulas in self._versions(spec.modes[mode], tour, allowed):
            looping = {
                s: int(self.activity_of[s]) for s in sources if self._own_loop[s] and self.activity_of[s] in purposes
            }
            for source, activity in looping.items():
                if (loop := spec.activities[activity].loop) is not None:
                    with_loop = formulas._replace(terms=(*formulas.terms, *loop))
                    yield from made([source], [activity], Pairs.AT_ANCHOR, with_loop, activity)
            if spec.nests:  # each activity is a choice of its own
                for purpose in purposes:
                    where = (
                        (Pairs.TO_ANCHOR, formulas, purpose) if self.anchored[purpose] else (Pairs.ALL, formulas, -1)
                    )
                    yield from made((s for s in sources if looping.get(s) != purpose), [purpose], *where)
            elif not looping:
                yield from made(sources, purposes, Pairs.ALL, formulas)
            else:  # a loop stays within its zone, so all trips between zones still share one product
                yield from made(sources, purposes, Pairs.BETWEEN, formulas)
                yield from made((s for s in sources if s not in looping), purposes, Pairs.WITHIN, formulas)
                for source, activity in looping.items():
                    others = [purpose for purpose in purposes if purpose != activity]
                    yield from made([source], others, Pairs.AT_ANCHOR, formulas, activity)

    def _exits(self) -> tuple[list[tuple[int, bool]], Ints]:
        """Number the exits. Home, and what has loops of its own, is left from one zone, and the others from any."""
        keys = [
            (
                stay if stay == HOME or self._own_loop[stay] else -1,
                bool(self.opens_tour[stay]),
                tuple(stay in trip_type.sources for trip_type in self.trip_types),
            )
            for stay in range(len(self.activity_of))
        ]
        distinct = list(dict.fromkeys(keys))
        return [key[:2] for key in distinct], np.array([distinct.index(key) for key in keys], np.int64)

    def _plain_bundles(self) -> Iterator[Bundle]:
        first = 0
        for (tour, sources, anchor), members in groupby(self.trip_types, lambda trip_type: trip_type[:3]):
            end = first + len(list(members))
            yield Bundle(anchor, tour, first, end, tuple(set(self.exit_of[list(sources)].tolist())))
            first = end

    def node_anchor(self, node: int) -> int:
        """Return the stay type whose zone is the only one that a node is valued in, or -1."""
        if node >= len(self.trip_types):
            return self.nests[node - len(self.trip_types)].anchor
        return self.trip_types[node].anchor if self.trip_types[node].pairs is Pairs.AT_ANCHOR else -1

    def _nest(self, anchor: int, scale: Node, children: Iterable[int]) -> int:
        children = tuple(dict.fromkeys(children))
        if len(children) == 1:
            return children[0]
        if (nest := Nest(anchor, self._scale(scale), children)) not in self.nests:
            self.nests.append(nest)
        return len(self.trip_types) + self.nests.index(nest)

    def _nested_bundles(self) -> Iterator[Bundle]:
        nests, feeding = self.spec.nests, defaultdict(list)
        assert nests is not None
        for exit_, (anchor, opens) in enumerate(self.exits):
            stays, options = np.flatnonzero(self.exit_of == exit_), defaultdict(list)
            for index, own in enumerate(self.trip_types):
                if stays[0] in own.sources:
                    options[0 if opens else own.tour, own.purposes[0]].append((index, own))
            for (tour, purpose), choices in sorted(options.items()):
                name, middles = self.spec.activities[purpose].name, {}
                for index, own in choices:
                    group = nests.group_of(own.mode)
                    members = [other for other, it in choices if it.mode in (group.modes if group else [own.mode])]
                    middles[index] = self._nest(anchor, nests.scales(own.mode, name)[1], members)
                top = self._nest(anchor, nests.scales(0, name)[2], middles.values())
                feeding[tour, top].append(exit_)
                for index, own in choices:
                    self.paths[stays, own.tour, own.mode, purpose] = index, middles[index], top
        for (tour, node), exits in feeding.items():
            yield Bundle(self.node_anchor(node), tour, node, node + 1, tuple(exits))

    def _path_scales(self) -> Ints:
        """Return, by [mode, purpose], the places in `scales` of a trip's three scales, from the lowest."""
        assert self.spec.nests is not None
        nests, modes, activities = self.spec.nests, range(len(self.spec.modes)), self.spec.activities
        return np.array([[list(map(self._scale, nests.scales(mode, a.name))) for a in activities] for mode in modes])
