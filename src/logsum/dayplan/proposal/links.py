"""The trips' weights at one parameter vector: between all zones, and from each landmark to each cell."""

import numpy as np

from logsum.core.arrays import Floats, Ints, evenly
from logsum.dayplan.inputs.columns import columns_of
from logsum.dayplan.inputs.scope import Scope, number_alike
from logsum.dayplan.proposal.arguments import Trips, factors_of
from logsum.dayplan.proposal.landmarks import Landmarks
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.network import trip_steps
from logsum.dayplan.sweep.parts import Carrier
from logsum.run.threads import in_order, thread_count

_MOST_TASTES = 12
_PROBES = 8
_LINKS_AT_ONCE = 50_000  # stays in the cache


def _utilities(scope: Scope, carrier: Carrier, coefficients: Floats) -> Floats:
    """Missing values count as 0: no feasible plan meets one."""
    total = np.zeros(())
    with np.errstate(all="ignore"):
        for column, term in zip(columns_of(carrier.terms, scope.world.spec.parameters), carrier.terms, strict=True):
            total = total + coefficients[column] * scope.value(term.feature)
    return np.where(np.isfinite(total), total, 0.0)


def stand_ins(engine: Engine, coefficients: Floats) -> Ints:
    """[group] the person whose links guide its draws.

    Those links exist for just the same pairs as the group's own. Where their utilities are personal, as with cost over
    income, groups are ranked by how much they mind travel, and a few stand in for all.
    """
    examples, tastes = engine.taste_examples, engine.taste
    if len(examples) <= _MOST_TASTES:
        return examples[tastes]
    probes = evenly(np.arange(engine.day.zones), _PROBES)
    pairs = Scope(engine.world, examples[:, None, None], 0, origin=probes[:, None], destination=probes)
    minds = np.zeros(len(examples))
    for carrier in engine.parts.carriers:
        if carrier.taste.any():
            minds += np.broadcast_to(_utilities(pairs, carrier, coefficients), (len(minds), _PROBES, _PROBES)).mean(
                (1, 2)
            )
    # Equal classes would be too wide in the tails, and equal widths in the middle.
    ranks = np.searchsorted(np.sort(minds), minds) / len(minds)
    places = (ranks + (minds - minds.min()) / (np.ptp(minds) or 1)) / 2
    classes = number_alike([engine.structure, (places * _MOST_TASTES).astype(int)[tastes]], len(tastes))[0]
    order, sizes = np.lexsort([minds[tastes], classes]), np.bincount(classes)
    return engine.persons[order[np.cumsum(sizes) - 1 - sizes // 2]][classes]


def weigh_trips(engine: Engine, landmarks: Landmarks, person: int, coefficients: Floats) -> Trips:
    carriers, zones, cells = engine.parts.carriers, np.arange(engine.day.zones), len(landmarks.zones)
    phases = [np.unique(carrier.phase_at, return_index=True)[1] for carrier in carriers]
    tables = [(carrier, step) for carrier, firsts in zip(carriers, phases, strict=True) for step in firsts.tolist()]
    shape = len(tables), len(zones), len(zones)
    steps, weights = np.empty(shape, np.uint16), np.empty(shape)
    steps_to, weights_to = np.empty_like(steps), np.empty_like(weights)

    def fill(job: tuple[int, slice]) -> None:
        (carrier, step), origins = tables[job[0]], zones[job[1], None]
        pairs = Scope(engine.world, person, step, origin=origins, destination=zones)
        steps[job] = np.where(pairs.value(carrier.available) != 0, trip_steps(pairs, carrier.time), 0)
        weights[job] = factors_of(_utilities(pairs, carrier, coefficients)) * (steps[job] > 0)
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
        table_at=np.array([carrier.phase_at for carrier in carriers], np.int64).reshape(-1, axes[1]) + offsets,
        steps=steps,
        weights=weights,
        steps_to=steps_to,
        weights_to=weights_to,
        first=np.searchsorted(source, np.arange(len(taken) + 1)),
        entries=np.column_stack([length, cell]).astype(np.uint16),
        means=sums / np.bincount(landmarks.cells, minlength=cells)[cell],
    )
