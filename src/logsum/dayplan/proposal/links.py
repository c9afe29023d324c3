"""This module computes the trips' weights: between all zones, and from each landmark to each cell."""

from collections.abc import Mapping

import numpy as np

from logsum.core.arrays import Floats, Ints, evenly
from logsum.core.formula.tree import parameters_in
from logsum.dayplan.inputs.rules import Pairs
from logsum.dayplan.inputs.scope import Scope, number_alike
from logsum.dayplan.kernels.arguments import OPENS_TOUR, PURPOSES, TOUR
from logsum.dayplan.proposal.arguments import Trips, factors_of
from logsum.dayplan.proposal.landmarks import LandmarkCells
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.parts import LinkSet
from logsum.run.threads import in_order, thread_count

_MOST_USER_CLASSES = 12
_PROBES = 8
_LINKS_AT_ONCE = 50_000  # stays in the cache


def _utilities(scope: Scope, links: LinkSet, values: Mapping[str, float]) -> Floats:
    """Sum the links' terms. Missing values count as 0, since no feasible plan meets one."""
    total = np.zeros(())
    with np.errstate(all="ignore"):
        for coefficient, feature, _ in links.terms:
            found = scope.sloped(feature, values).value if parameters_in(feature) else scope.value(feature)
            total = total + scope.sloped(coefficient, values).value * found
    return np.where(np.isfinite(total), total, 0.0)


def stand_ins(engine: Engine, values: Mapping[str, float]) -> Ints:
    """Return for each group the person whose links guide its draws.

    Those links exist for just the same pairs as the group's own. Where their utilities are personal, as with cost over
    income, groups are ranked by how much they mind travel, and a few stand in for all.
    """
    examples, user_classes = engine.user_class_examples, engine.user_class
    if len(examples) <= _MOST_USER_CLASSES:
        return examples[user_classes]
    probes = evenly(np.arange(engine.day.zones), _PROBES)
    pairs = Scope(engine.region, examples[:, None, None], 0, origin=probes[:, None], destination=probes)
    minds = np.zeros(len(examples))
    for links in map(engine.parts.link_sets.__getitem__, engine.parts.links_of):
        if links.user_class.any() and not _is_within(links):
            minds += np.broadcast_to(_utilities(pairs, links, values), (len(minds), _PROBES, _PROBES)).mean((1, 2))
    # Equal classes would be too wide in the tails, and equal widths in the middle.
    ranks = np.searchsorted(np.sort(minds), minds) / len(minds)
    places = (ranks + (minds - minds.min()) / (np.ptp(minds) or 1)) / 2
    classes = number_alike(
        [engine.structure, (places * _MOST_USER_CLASSES).astype(int)[user_classes]], len(user_classes)
    )[0]
    order, sizes = np.lexsort([minds[user_classes], classes]), np.bincount(classes)
    return engine.persons[order[np.cumsum(sizes) - 1 - sizes // 2]][classes]


def _is_within(links: LinkSet) -> bool:
    return links.pairs in (Pairs.WITHIN, Pairs.AT_ANCHOR)


def _weigh(pairs: Scope, links: LinkSet, values: Mapping[str, float]) -> list[tuple[Ints, Floats]]:
    """Return the links' steps and weights, for each length that a trip can have."""
    day = pairs.region.spec.day
    steps, late = day.trip_lengths(pairs.value(links.time))
    exists = (pairs.value(links.available) != 0) & (steps >= 0)
    if links.pairs is Pairs.BETWEEN:
        exists = exists & (pairs.origin != pairs.destination)
    weights, found = factors_of(_utilities(pairs, links, values)), []
    for length, share in [(steps, 1 - late), (steps + 1, late)][: 1 + day.interpolated]:
        fits = exists & (length < day.steps - 1)  # between two stays
        found.append((length * fits, weights * share * fits))
    return found


def weigh_trips(engine: Engine, landmarks: LandmarkCells, person: int, values: Mapping[str, float]) -> Trips:
    """Weigh every link as `person` would, with the free parameters at `values`."""
    day, parts, zones = engine.day, engine.parts, np.arange(engine.day.zones)
    sides, firsts = 2 - day.shortest, []
    phases: tuple[list[tuple[LinkSet, int]], ...] = [], []  # between zones, and within them
    for links in parts.link_sets:
        firsts.append(len(own := phases[_is_within(links)]))
        own += [(links, step) for step in np.unique(links.phase_at, return_index=True)[1].tolist()]
    shape, shape_within = (sides * len(phases[0]), len(zones), len(zones)), (sides * len(phases[1]), len(zones))
    steps, steps_to, steps_within = (np.empty(size, np.uint16) for size in (shape, shape, shape_within))
    weights, weights_to, weights_within = (np.empty(size) for size in (shape, shape, shape_within))

    def fill(job: tuple[int, slice]) -> None:
        (links, step), origins = phases[0][job[0]], job[1]
        pairs = Scope(engine.region, person, step, origin=zones[origins, None], destination=zones)
        for table, found in enumerate(_weigh(pairs, links, values), sides * job[0]):
            steps[table, origins], weights[table, origins] = found
            steps_to[table, :, origins], weights_to[table, :, origins] = (
                steps[table, origins].T,
                weights[table, origins].T,
            )

    rows = max(1, _LINKS_AT_ONCE // len(zones))
    jobs = [(phase, slice(first, first + rows)) for phase in range(len(phases[0])) for first in zones[::rows]]
    list(in_order(fill, jobs, thread_count() if rows < len(zones) else 1))
    for phase, (links, step) in enumerate(phases[1]):
        pairs = Scope(engine.region, person, step, origin=zones, destination=zones)
        for table, found in enumerate(_weigh(pairs, links, values), sides * phase):
            steps_within[table], weights_within[table] = found

    types = day.draw_order.repeat(sides)
    link_sets = parts.links_of[types].tolist()
    within = np.array([_is_within(parts.link_sets[index]) for index in link_sets], bool)
    phase_at = np.array([firsts[index] + parts.link_sets[index].phase_at for index in link_sets], np.int64)
    on_tour = day.trip_types[types, TOUR] == np.arange(day.tours)[:, None]
    exits = [
        (own if anchored else -1, exit_)
        for own, (anchored, exit_) in enumerate(zip(day.anchored, day.exit_of, strict=True))
    ]
    return Trips(
        types,
        within,
        np.ascontiguousarray(
            day.uses[types].T[:, None] & (on_tour | (day.exits[day.exit_of, OPENS_TOUR, None, None] > 0))
        ),
        np.isin(np.arange(len(day.serves)), day.trip_types[types[~within], PURPOSES]),
        np.array([exits.index(exit_) for exit_ in exits], np.int64),
        sides * phase_at.reshape(-1, day.steps) + np.arange(len(types))[:, None] % sides,
        *(steps, weights, steps_to, weights_to, steps_within, weights_within),
        *_pooled(steps, weights, landmarks, day.steps),
    )


def _pooled(steps: Ints, weights: Floats, landmarks: LandmarkCells, longest: int) -> tuple[Ints, Ints, Floats]:
    """Return `first`, `entries` and `means` of `Trips`."""
    steps, weights = (table[:, landmarks.zones].reshape(-1, len(landmarks.cells)) for table in (steps, weights))
    (source, zone), axes = np.nonzero(weights), (len(steps), longest, len(landmarks.zones))
    keys = np.ravel_multi_index((source, steps[source, zone], landmarks.cells[zone]), axes)
    keys, entry = np.unique(keys, return_inverse=True)
    sums, (source, length, cell) = np.bincount(entry, weights[source, zone]), np.unravel_index(keys, axes)
    means = sums / np.bincount(landmarks.cells, minlength=axes[2])[cell]
    return np.searchsorted(source, np.arange(len(steps) + 1)), np.column_stack([length, cell]).astype(np.uint16), means
