"""The trips' weights at one parameter vector: between all zones, and from each landmark to each cell."""

import numpy as np

from logsum.core.arrays import Floats, Ints, evenly
from logsum.dayplan.inputs.columns import columns_of
from logsum.dayplan.inputs.scope import Scope, number_alike
from logsum.dayplan.proposal.arguments import Trips, factors_of
from logsum.dayplan.proposal.landmarks import Landmarks
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.network import trip_steps
from logsum.dayplan.sweep.parts import TripType
from logsum.run.threads import in_order, thread_count

_MOST_USER_CLASSES = 12
_PROBES = 8
_LINKS_AT_ONCE = 50_000  # stays in the cache


def _utilities(scope: Scope, trip_type: TripType, coefficients: Floats) -> Floats:
    """Missing values count as 0: no feasible plan meets one."""
    total = np.zeros(())
    with np.errstate(all="ignore"):
        for column, term in zip(
            columns_of(trip_type.terms, scope.region.spec.parameters), trip_type.terms, strict=True
        ):
            total = total + coefficients[column] * scope.value(term.feature)
    return np.where(np.isfinite(total), total, 0.0)


def stand_ins(engine: Engine, coefficients: Floats) -> Ints:
    """[group] the person whose links guide its draws.

    Those links exist for just the same pairs as the group's own. Where their utilities are personal, as with cost over
    income, groups are ranked by how much they mind travel, and a few stand in for all.
    """
    examples, user_classes = engine.user_class_examples, engine.user_class
    if len(examples) <= _MOST_USER_CLASSES:
        return examples[user_classes]
    probes = evenly(np.arange(engine.day.zones), _PROBES)
    pairs = Scope(engine.region, examples[:, None, None], 0, origin=probes[:, None], destination=probes)
    minds = np.zeros(len(examples))
    for trip_type in engine.parts.trip_types:
        if trip_type.user_class.any():
            minds += np.broadcast_to(_utilities(pairs, trip_type, coefficients), (len(minds), _PROBES, _PROBES)).mean(
                (1, 2)
            )
    # Equal classes would be too wide in the tails, and equal widths in the middle.
    ranks = np.searchsorted(np.sort(minds), minds) / len(minds)
    places = (ranks + (minds - minds.min()) / (np.ptp(minds) or 1)) / 2
    classes = number_alike(
        [engine.structure, (places * _MOST_USER_CLASSES).astype(int)[user_classes]], len(user_classes)
    )[0]
    order, sizes = np.lexsort([minds[user_classes], classes]), np.bincount(classes)
    return engine.persons[order[np.cumsum(sizes) - 1 - sizes // 2]][classes]


def weigh_trips(engine: Engine, landmarks: Landmarks, person: int, coefficients: Floats) -> Trips:
    trip_types, zones, cells = engine.parts.trip_types, np.arange(engine.day.zones), len(landmarks.zones)
    phases = [np.unique(trip_type.phase_at, return_index=True)[1] for trip_type in trip_types]
    tables = [
        (trip_type, step) for trip_type, firsts in zip(trip_types, phases, strict=True) for step in firsts.tolist()
    ]
    shape = len(tables), len(zones), len(zones)
    steps, weights = np.empty(shape, np.uint16), np.empty(shape)
    steps_to, weights_to = np.empty_like(steps), np.empty_like(weights)

    def fill(job: tuple[int, slice]) -> None:
        (trip_type, step), origins = tables[job[0]], zones[job[1], None]
        pairs = Scope(engine.region, person, step, origin=origins, destination=zones)
        steps[job] = np.where(pairs.value(trip_type.available) != 0, trip_steps(pairs, trip_type.time), 0)
        weights[job] = factors_of(_utilities(pairs, trip_type, coefficients)) * (steps[job] > 0)
        steps_to[job[0], :, job[1]], weights_to[job[0], :, job[1]] = steps[job].T, weights[job].T

    rows = max(1, _LINKS_AT_ONCE // len(zones))
    jobs = [(table, slice(first, first + rows)) for table in range(len(tables)) for first in zones[::rows]]
    list(in_order(fill, jobs, thread_count() if rows < len(zones) else 1))

    taken = steps[:, landmarks.zones].reshape(-1, len(zones))
    source, zone = np.nonzero(taken)
    axes = len(taken), engine.day.steps, cells
    keys, entry = np.unique(
        np.ravel_multi_index((source, taken[source, zone], landmarks.cells[zone]), axes), return_inverse=True
    )
    sums = np.bincount(entry, weights[:, landmarks.zones].reshape(taken.shape)[source, zone])
    source, length, cell = np.unravel_index(keys, axes)
    offsets = np.cumsum([0, *map(len, phases)])[:-1, None]
    return Trips(
        table_at=np.array([trip_type.phase_at for trip_type in trip_types], np.int64).reshape(-1, axes[1]) + offsets,
        steps=steps,
        weights=weights,
        steps_to=steps_to,
        weights_to=weights_to,
        first=np.searchsorted(source, np.arange(len(taken) + 1)),
        entries=np.column_stack([length, cell]).astype(np.uint16),
        means=sums / np.bincount(landmarks.cells, minlength=cells)[cell],
    )
