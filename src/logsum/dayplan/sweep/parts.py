"""This module cuts formulas into parts that each read few axes, and sorts them into components and link sets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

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
    factors,
    join,
    largest_subtrees,
    number,
    parameters_in,
    substitute,
    variable,
    variables,
    whole,
)
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Pairs, Rules, TripType, ends_day
from logsum.dayplan.inputs.scope import Scope, axes_of, axis_of, number_alike
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import AGE, CLOSE, COMPONENTS_PER_STAY, END, RATE, START
from logsum.dayplan.sweep.layers import States, most_stays


@dataclass(frozen=True, eq=False)
class Part:
    """A part is some terms that read the same things, or one condition."""

    component: int
    where: str  # the key in the model file
    terms: tuple[Term, ...]
    condition: Node | None
    axes: frozenset[str]
    activity: int | None  # None for a trip type's parts, and for conditions that hold without `at`
    profile: Ints | None  # [person] equal for those to whom the part looks the same; None if it does to all
    per_step: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [self.condition] if self.condition else [term.feature for term in self.terms]

    @cached_property
    def nonlinear(self) -> bool:
        return bool(parameters_in(*self.nodes))

    @cached_property
    def has_parameters(self) -> bool:
        return self.nonlinear or any(term.parameter for term in self.terms)


class LinkTerm(NamedTuple):
    """This is a coefficient that reads only the person and the parameters, times a feature of the link."""

    coefficient: Node
    feature: Node
    nonlinear: bool


@dataclass(frozen=True, eq=False)
class LinkSet:
    """This holds what some trip types read of zones. They share one set of links."""

    mode: int
    pairs: Pairs
    scale: int
    time: Node
    available: Node
    terms: tuple[LinkTerm, ...]
    phase_at: Ints  # [step] equal where its links are
    structure: Ints  # [person] equal where the same links exist, with the same lengths
    user_class: Ints  # [person] equal where its terms are
    examples: Ints  # [user class] a person in it
    purpose: int  # the one activity that its trips lead to, if the tally keeps those apart, or else -1
    leads_to: tuple[int, ...] = ()  # see `Parts.by_purposes`

    @property
    def key(self) -> tuple[Any, ...]:
        """This is equal for link sets whose trips are the same, though one may use only those to an anchor."""
        return self.mode, self.pairs.reach, self.scale, self.time, self.available, self.terms, self.purpose

    @cached_property
    def phase_steps(self) -> list[int]:
        """These are the first steps of the phases."""
        return np.unique(self.phase_at, return_index=True)[1].tolist()

    @cached_property
    def personal(self) -> list[bool]:
        """Flag the terms that differ between persons."""
        return [len(self.examples) > 1 and "person" in axes_of(term.coefficient, term.feature) for term in self.terms]


@dataclass(frozen=True)
class Parts:
    rules: Rules
    parts: list[Part]
    link_sets: list[LinkSet]
    links_of: Ints  # [trip type] its link set
    timed: Bools  # [stay type]

    @property
    def first_trip_component(self) -> int:
        return COMPONENTS_PER_STAY * len(self.timed)

    @property
    def component_count(self) -> int:
        return self.first_trip_component + len(self.links_of)

    @cached_property
    def by_purposes(self) -> "Parts":
        """Return the same parts, with the trips to any zone in separate link sets for each set of purposes."""
        types, sets = self.rules.trip_types, self.link_sets
        keys = [
            (index, () if own.pairs.anchored else own.purposes) for index, own in zip(self.links_of, types, strict=True)
        ]
        places = {key: index for index, key in enumerate(dict.fromkeys(keys))}
        link_sets = [replace(sets[index], leads_to=purposes) for index, purposes in places]
        return replace(self, link_sets=link_sets, links_of=np.array([places[key] for key in keys], np.int64))


def split_model(region: Region, states: States) -> Parts:
    """Cut every formula of the model into parts and link sets."""
    rules = Rules(region)
    splitter, stays = _Splitter(region, states, rules), range(len(rules.activity_of))
    parts = [part for stay in stays for part in splitter.of_stay(stay)]
    timed = np.array([any(p.component - COMPONENTS_PER_STAY * s in (AGE, END) for p in parts) for s in stays])
    keys = []
    for index, trip_type in enumerate(rules.trip_types):
        key, outer = splitter.of_trip_type(trip_type, COMPONENTS_PER_STAY * len(stays) + index)
        keys.append(key)
        parts += outer
    places = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    links_of = np.array([places[key] for key in keys], np.int64)
    return Parts(rules, parts, [splitter.link_set(*key) for key in places], links_of, timed)


def _link_terms(term: Term) -> Iterator[LinkTerm]:
    """Pull what reads no zone out of each product, so that persons and parameter values can share the rest."""
    nonlinear, alike = bool(parameters_in(term.feature)), defaultdict(list)
    for piece in addends(term.feature) if nonlinear or "person" in axes_of(term.feature) else ():
        parts = factors(piece)
        outside = [part for part in parts if axes_of(part) <= {"person"} and (variables(part) or parameters_in(part))]
        alike[join("*", outside, ONE)].append(join("*", [part for part in parts if part not in outside], ONE))
    for outer, features in alike.items() if set(alike) - {ONE} else [(ONE, [term.feature])]:
        yield LinkTerm(whole(Term(term.parameter, outer)), join("+", features, ZERO), nonlinear)


def _limit(name: str, activity: int) -> Node:
    return variable(f"limit.{name}.{activity}")


def _at(terms: tuple[Term, ...] | None, time: float) -> list[Term]:
    return [Term(term.parameter, substitute(term.feature, {"t": number(time)})) for term in terms or ()]


class _Splitter:
    def __init__(self, region: Region, states: States, rules: Rules) -> None:
        self.region, self.states, self.spec, self.rules = region, states, region.spec, rules
        self.profile = cache(self._profile)  # many trip types read the same of persons

    def traits(self, nodes: Iterable[Node], activity: int | None = None) -> tuple[Node, ...]:
        """Find what these formulas derive from the person alone: `person.cars > 0`, not `person.cars`."""
        own = ("person", "zone") if activity is not None and self.spec.activities[activity].at else ("person",)
        found = (trait for node in nodes for trait in largest_subtrees(node, lambda name: axis_of(name) in own))
        return tuple(dict.fromkeys(found))

    def _profile(self, traits: tuple[Node, ...], activity: int | None = None) -> Ints:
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
        alike: dict[tuple[frozenset[str], tuple[Node, ...], bool], list[Term]] = defaultdict(list)
        for term in [Term(None, content)] if isinstance(content, Node) else content:
            alike[
                axes_of(term.feature), self.traits([term.feature], activity), bool(parameters_in(term.feature))
            ].append(term)
        for (axes, traits, _), terms in alike.items() if condition != ONE else ():
            if activity is not None and self.spec.activities[activity].at and "zone" in axes:
                axes = axes - {"zone"} | {"person"}
            profile = self.profile(traits, activity) if traits else None
            if profile is not None and not profile.any():
                profile = None
            yield Part(
                component, where, () if condition else tuple(terms), condition, axes, activity, profile, per_step
            )

    def of_stay(self, stay: int) -> Iterator[Part]:
        index, limits, day = int(self.rules.activity_of[stay]), self.region.limits, self.spec.day
        activity, component = self.spec.activities[index], COMPONENTS_PER_STAY * stay
        where = f"activities.{activity.name}"
        if stay == index:
            yield from self.parts(component + START, f"{where}.on_start", activity.on_start, index)
            yield from self.parts(component + START, f"{where}.can_start", activity.can_start, index)
        else:
            yield from self.parts(component + START, f"{where}.starts_day", _at(activity.starts_day, day.start), index)
        yield from self.parts(component + RATE, f"{where}.available", activity.available, index, True)
        for kind in (RATE, AGE):
            terms = [
                Term(term.parameter, apply("*", number(day.step), term.feature))
                for term in activity.per_minute
                if ("age" in axes_of(term.feature)) == (kind == AGE)
            ]
            yield from self.parts(component + kind, f"{where}.per_minute", terms, index, True)
        if (limits.place[index] < 0).any():
            yield from self.parts(component + START, f"{where}.at", apply(">=", _limit("place", index), ZERO), None)
        if (limits.max_times[index] < most_stays(self.region)).any():
            below = apply("<", variable(f"count.{activity.name}"), _limit("max_times", index))
            yield from self.parts(component + START, f"{where}.max_times", below, index)
        if stay == index and (limits.min_steps[index] > 1).any():
            long_enough = apply(">=", variable("lasted"), _limit("min_steps", index))
            yield from self.parts(component + END, f"{where}.min_duration", long_enough, index)
        if (limits.max_steps[index] < day.steps).any():
            short_enough = apply("<=", variable("lasted"), _limit("max_steps", index))
            yield from self.parts(component + AGE, f"{where}.max_duration", short_enough, index)
        if ends_day(self.spec)[stay]:
            yield from self.parts(component + CLOSE, f"{where}.ends_day", _at(activity.ends_day, day.end), index)
            for other, required in enumerate(self.spec.activities):
                if (limits.min_times[other] > 0).any():
                    count = apply("+", variable(f"count.{required.name}"), number(other == index))
                    enough = apply(">=", count, _limit("min_times", other))
                    yield from self.parts(component + CLOSE, f"activities.{required.name}.min_times", enough, None)

    def of_trip_type(self, trip_type: TripType, component: int) -> tuple[tuple[Any, ...], list[Part]]:
        """Return a trip type's key to its link set, and its parts. What reads no zone stays off the links."""
        time, available, terms = trip_type.formulas

        def is_outer(node: Node) -> bool:
            return bool(axes := axes_of(node)) and "pair" not in axes

        split = []
        for term in terms:
            pieces = addends(term.feature) if axes_of(term.feature) > {"pair"} else [term.feature]
            for outer in (False, True):
                if kept := [piece for piece in pieces if is_outer(piece) == outer]:
                    split.append(term if len(kept) == len(pieces) else Term(term.parameter, join("+", kept, ZERO)))
        conditions, where = conjuncts(available), f"modes.{self.spec.modes[trip_type.mode].name}"
        outer_parts = [
            *self.parts(component, f"{where}.utility", [term for term in split if is_outer(term.feature)], None),
            *self.parts(component, f"{where}.available", join("and", list(filter(is_outer, conditions)), ONE), None),
        ]
        on_links = tuple(own for term in split if not is_outer(term.feature) for own in _link_terms(term))
        condition = join("and", [node for node in conditions if not is_outer(node)], ONE)
        purpose = trip_type.purposes[0] if self.spec.tally and self.spec.tally.purposes else -1
        return (trip_type.mode, trip_type.pairs, trip_type.scale, time, condition, on_links, purpose), outer_parts

    def link_set(
        self,
        mode: int,
        pairs: Pairs,
        scale: int,
        time: Node,
        available: Node,
        terms: tuple[LinkTerm, ...],
        purpose: int,
    ) -> LinkSet:
        utility = [node for term in terms for node in (term.coefficient, term.feature)]
        structure, user_class = self.profile(self.traits([time, available])), self.profile(self.traits(utility))
        examples = np.zeros(user_class.max(initial=0) + 1, np.int64)
        examples[user_class[::-1]] = np.arange(len(user_class))[::-1]
        phases = self.phases([time, available, *utility])
        return LinkSet(mode, pairs, scale, time, available, terms, phases, structure, user_class, examples, purpose)

    def phases(self, nodes: list[Node]) -> Ints:
        steps, tally = np.arange(self.spec.day.steps), self.spec.tally
        nodes = [*nodes, tally.length] if tally and tally.length else nodes
        clock = [subtree for node in nodes for subtree in largest_subtrees(node, lambda name: name == "t")]
        skims = [name.partition(".")[2] for name in variables(*nodes) if name.startswith("skim.")]
        columns = [Scope(self.region, step=steps).value(subtree) for subtree in clock]
        columns += [period_at(self.spec.day, tally.periods)] if tally else []
        return number_alike([*columns, *(self.region.skims[name].variant_at for name in skims)], len(steps))[0]
