"""The model's formulas, cut into parts that each read few axes, and sorted into the sweep's components and trip_types."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.formula.tree import (
    ONE,
    ZERO,
    Node,
    Term,
    addends,
    apply,
    conjuncts,
    join,
    largest_subtrees,
    number,
    substitute,
    text,
    variable,
    variables,
)
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope, axes_of, axis_of, number_alike
from logsum.dayplan.inputs.spec import HOME, Mode
from logsum.dayplan.kernels.arguments import AGE, COMPONENTS_PER_ACTIVITY, END, RATE, START
from logsum.dayplan.sweep.layers import States, most_stays


@dataclass(frozen=True, eq=False)
class Part:
    """Terms that read the same things, or one condition."""

    component: int
    where: str  # the key in the model file
    terms: tuple[Term, ...]
    condition: Node | None
    axes: frozenset[str]
    activity: int | None  # None for a trip_type's parts, and for conditions that hold without `at`
    profile: Ints | None  # [person] equal for those to whom the part looks the same; None if it does to all
    per_step: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [self.condition] if self.condition else [term.feature for term in self.terms]


@dataclass(frozen=True, eq=False)
class TripType:
    """A mode on one kind of tour, for the purposes that it does not tell apart: what it reads of zones."""

    mode: int
    tour: int
    purposes: tuple[bool, ...]  # [activity]
    time: Node
    available: Node
    terms: tuple[Term, ...]
    phase_at: Ints  # [step] equal where its links are
    structure: Ints  # [person] equal where the same links exist, with the same steps
    user_class: Ints  # [person] equal where its terms are


@dataclass(frozen=True)
class Parts:
    parts: list[Part]
    trip_types: list[TripType]
    timed: Bools  # [activity]

    @property
    def component_count(self) -> int:
        return COMPONENTS_PER_ACTIVITY * len(self.timed) + 1 + len(self.trip_types)


def split_model(region: Region, states: States) -> Parts:
    splitter = _Splitter(region, states)
    activities = range(len(region.spec.activities))
    parts = [part for index in activities for part in splitter.of_activity(index)]
    parts += splitter.of_day_end(COMPONENTS_PER_ACTIVITY * len(activities))
    timed = np.array([any(p.component - COMPONENTS_PER_ACTIVITY * a in (AGE, END) for p in parts) for a in activities])
    trip_types: list[TripType] = []
    for mode, tour in np.argwhere(region.spec.modes_on_tours).tolist():
        for formulas, purposes in splitter.by_purpose(region.spec.modes[mode], tour).items():
            component = COMPONENTS_PER_ACTIVITY * len(activities) + 1 + len(trip_types)
            trip_type, outer = splitter.of_trip_type(mode, tour, component, *formulas, tuple(purposes))
            trip_types.append(trip_type)
            parts += outer
    return Parts(parts, trip_types, timed)


def _limit(name: str, activity: int) -> Node:
    return variable(f"limit.{name}.{activity}")


class _Splitter:
    def __init__(self, region: Region, states: States) -> None:
        self.region, self.states, self.spec = region, states, region.spec

    def traits(self, nodes: Iterable[Node], activity: int | None = None) -> tuple[Node, ...]:
        """What these formulas derive from the person alone: `person.cars > 0`, not `person.cars`."""
        own = ("person", "zone") if activity is not None and self.spec.activities[activity].at else ("person",)
        found = (trait for node in nodes for trait in largest_subtrees(node, lambda name: axis_of(name) in own))
        return tuple(dict.fromkeys(found))

    def profile(self, traits: tuple[Node, ...], activity: int | None = None) -> Ints:
        everyone = len(self.region.person_ids)
        place = self.region.limits.place[HOME if activity is None else activity]
        columns: list[Floats] = [Scope(self.region, person=slice(None), zone=place).value(trait) for trait in traits]
        if (unread := place < 0).any():
            columns = [unread, *(np.where(unread, 0.0, column) for column in columns)]
        return number_alike(columns, everyone)[0]

    def parts(
        self, component: int, where: str, content: Iterable[Term] | Node, activity: int | None, per_step: bool = False
    ) -> Iterator[Part]:
        condition = content if isinstance(content, Node) else None
        alike: dict[tuple[frozenset[str], tuple[Node, ...]], list[Term]] = defaultdict(list)
        for term in [Term(None, content)] if isinstance(content, Node) else content:
            alike[axes_of(term.feature), self.traits([term.feature], activity)].append(term)
        for (axes, traits), terms in alike.items() if condition != ONE else ():
            if activity is not None and self.spec.activities[activity].at and "zone" in axes:
                axes = axes - {"zone"} | {"person"}
            profile = self.profile(traits, activity) if traits else None
            if profile is not None and not profile.any():
                profile = None
            yield Part(
                component, where, () if condition else tuple(terms), condition, axes, activity, profile, per_step
            )

    def of_activity(self, index: int) -> Iterator[Part]:
        activity, limits = self.spec.activities[index], self.region.limits
        component, where = COMPONENTS_PER_ACTIVITY * index, f"activities.{activity.name}"
        yield from self.parts(component + START, f"{where}.on_start", activity.on_start, index)
        yield from self.parts(component + START, f"{where}.can_start", activity.can_start, index)
        yield from self.parts(component + RATE, f"{where}.available", activity.available, index, True)
        for kind in (RATE, AGE):
            terms = [
                Term(term.parameter, apply("*", number(self.spec.day.step), term.feature))
                for term in activity.per_minute
                if ("age" in axes_of(term.feature)) == (kind == AGE)
            ]
            yield from self.parts(component + kind, f"{where}.per_minute", terms, index, True)
        if (limits.place[index] < 0).any():
            yield from self.parts(component + START, f"{where}.at", apply(">=", _limit("place", index), ZERO), None)
        if (limits.max_times[index] < most_stays(self.region)).any():
            below = apply("<", variable(f"count.{activity.name}"), _limit("max_times", index))
            yield from self.parts(component + START, f"{where}.max_times", below, index)
        if (limits.min_steps[index] > 1).any():
            long_enough = apply(">=", variable("lasted"), _limit("min_steps", index))
            yield from self.parts(component + END, f"{where}.min_duration", long_enough, index)
        if (limits.max_steps[index] < self.spec.day.steps).any():
            short_enough = apply("<=", variable("lasted"), _limit("max_steps", index))
            yield from self.parts(component + END, f"{where}.max_duration", short_enough, index)

    def of_day_end(self, component: int) -> Iterator[Part]:
        for index, activity in enumerate(self.spec.activities):
            count = variable(f"count.{activity.name}")
            if (self.region.limits.min_times[index] > 0).any():
                enough = apply(">=", count, _limit("min_times", index))
                yield from self.parts(component, f"activities.{activity.name}.min_times", enough, None)

    def by_purpose(self, mode: Mode, tour: int) -> dict[tuple[Node, Node, tuple[Term, ...]], list[bool]]:
        """The mode's time, availability and utility as each purpose sees them, in terms of the data alone."""
        day, count, kind = self.spec.day, len(self.spec.activities), {"tour": text(self.spec.tours[tour])}
        time = substitute(mode.time, kind)
        slack = apply("-", apply("*", day.rounded(time), number(day.step)), time)
        versions: dict[tuple[Node, Node, tuple[Term, ...]], list[bool]] = defaultdict(lambda: [False] * count)
        for index, activity in enumerate(self.spec.activities):
            meaning = kind | {"time": time, "slack": slack, "purpose": text(activity.name)}
            terms = (Term(term.parameter, substitute(term.feature, meaning)) for term in mode.utility)
            if (available := substitute(mode.available, meaning)) != ZERO:
                versions[time, available, tuple(term for term in terms if term.feature != ZERO)][index] = True
        return versions

    def of_trip_type(
        self,
        index: int,
        tour: int,
        component: int,
        time: Node,
        available: Node,
        terms: tuple[Term, ...],
        purposes: tuple[bool, ...],
    ) -> tuple[TripType, list[Part]]:
        """What reads no zone stays off the links, so that persons and hours can share them."""
        mode = self.spec.modes[index]

        def is_outer(node: Node) -> bool:
            return bool(axes := axes_of(node)) and "pair" not in axes

        split = []
        for term in terms:
            pieces = addends(term.feature) if axes_of(term.feature) > {"pair"} else [term.feature]
            for outer in (False, True):
                if kept := [piece for piece in pieces if is_outer(piece) == outer]:
                    whole = len(kept) == len(pieces)
                    split.append(term if whole else Term(term.parameter, join("+", kept, ZERO)))
        conditions = conjuncts(available)
        where = f"modes.{mode.name}"
        outer_parts = [
            *self.parts(component, f"{where}.utility", [term for term in split if is_outer(term.feature)], None),
            *self.parts(component, f"{where}.available", join("and", list(filter(is_outer, conditions)), ONE), None),
        ]
        on_links = tuple(term for term in split if not is_outer(term.feature))
        condition = join("and", [node for node in conditions if not is_outer(node)], ONE)
        features = [term.feature for term in on_links]
        trip_type = TripType(
            index,
            tour,
            purposes,
            time,
            condition,
            on_links,
            self.phases([time, condition, *features]),
            self.profile(self.traits([time, condition])),
            self.profile(self.traits(features)),
        )
        return trip_type, outer_parts

    def phases(self, nodes: list[Node]) -> Ints:
        steps, tally = np.arange(self.spec.day.steps), self.spec.tally
        nodes = [*nodes, tally.length] if tally and tally.length else nodes
        clock = [subtree for node in nodes for subtree in largest_subtrees(node, lambda name: name == "t")]
        skims = [name.partition(".")[2] for name in variables(*nodes) if name.startswith("skim.")]
        columns = [Scope(self.region, step=steps).value(subtree) for subtree in clock]
        columns += [period_at(self.spec.day, tally.periods)] if tally else []
        return number_alike([*columns, *(self.region.skims[name].variant_at for name in skims)], len(steps))[0]
