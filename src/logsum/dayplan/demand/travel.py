"""This module reads exact expected trips and stays off a forward sweep's flows. The model must have a tally."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.formula.tree import substitute
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.kernels.arguments import COMPONENTS_PER_STAY, RATE, START
from logsum.dayplan.sweep.link_tables import LinkTable, made_finite
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.solver import Request, Solved


class Travel(NamedTuple):
    """These are sums over some persons, each times a mass."""

    logsums: Floats  # [person] not summed
    features: Floats  # [column] or empty, if they were not asked for
    trips: Floats  # [mode, step of departure]
    starts: Floats  # [activity]
    present: Floats  # [activity, step]
    on_links: Floats  # what `of_links` made of the links' flows


def expect_features(model: DayPlanModel, theta: Floats, persons: Ints, masses: Floats) -> tuple[Floats, Floats]:
    """Return the persons' logsums, and the slopes of their sum times the masses. This one needs no tally."""
    tasks, logsums, features = model.tasks_for(persons), np.empty(model.group_count), np.zeros(model.columns)
    groups = model.engine.group_of[persons]
    request = Request(np.bincount(groups, masses, model.group_count))
    swept = model.sweep(lambda solved: (solved.logsums, solved.features), model.at(theta, tasks), tasks, request)
    for task, (own, part) in zip(tasks, swept, strict=True):
        logsums[task.groups] = own
        features += part
    return logsums[groups], features[: len(theta)]


def expect(
    model: DayPlanModel,
    theta: Floats,
    persons: Ints,
    masses: Floats,
    of_links: Callable[[Network, Floats], Floats] | None = None,
    features: bool = True,
) -> Travel:
    """Compute expected travel. `of_links` gets a network and each link's flow, and must be linear in the flows.

    If its result has several axes, the last two are the network's origins and destinations. Without it and without
    `features`, the sweep skips the links' flows, which is quicker.
    """
    spec = model.region.spec
    activities, groups = len(spec.activities), model.engine.group_of[persons]

    def finish(solved: Solved) -> tuple[Floats, ...]:
        flows = solved.flows
        assert flows is not None
        parts = model.engine.parts

        def by_step(component: int) -> Floats:
            return model.engine.tabulator.component_view(flows.shared, component).sum(axis=(0, 1, 2, 4, 5))

        trips, (starts, present) = (
            np.zeros((len(spec.modes), spec.day.steps)),
            np.zeros((2, activities, spec.day.steps)),
        )
        for index, trip_type in enumerate(parts.rules.trip_types):
            trips[trip_type.mode] += by_step(parts.first_trip_component + index)
        for stay, activity in enumerate(parts.rules.activity_of):
            starts[activity] += by_step(COMPONENTS_PER_STAY * stay + START) * (stay == activity)
            present[activity] += by_step(COMPONENTS_PER_STAY * stay + RATE)
        on_links = of_links(solved.network, flows.links) if of_links else np.zeros(0)
        return (
            solved.logsums,
            on_links,
            solved.features if features else np.zeros(0),
            trips,
            starts.sum(axis=1),
            present,
        )

    tasks, logsums = model.tasks_for(persons), np.empty(model.group_count)
    sums: list[Floats] = []
    summed: Floats | None = None
    request = Request(np.bincount(groups, masses, model.group_count), every_flow=True, links=features or bool(of_links))
    swept = model.sweep(finish, model.at(theta, tasks), tasks, request)
    for task, (own, on_links, *parts) in zip(tasks, swept, strict=True):
        logsums[task.groups] = own
        sums = [np.add(total, part, out=total) for total, part in zip(sums, parts, strict=True)] if sums else parts
        zones = task.landmarks.zones if task.landmarks and on_links.ndim > 1 else None
        if summed is None:
            summed = np.zeros(
                on_links.shape if zones is None else (*on_links.shape[:-2], *[model.engine.day.zones] * 2)
            )
        summed[... if zones is None else (..., zones[:, None], zones)] += on_links
    expected, trips, starts, present = sums
    return Travel(logsums[groups], expected, trips, starts, present, np.asarray(summed))


def by_pair(network: Network, flows: Floats) -> Floats:
    """Sum the flows by [mode, period, origin, destination], among the network's zones."""
    region = network.tables[0].region
    assert region.spec.tally is not None
    periods, zones = region.spec.tally.periods, len(region.zone_ids)
    matrices, period = (
        np.zeros((len(region.spec.modes), max(len(periods), 1), zones**2)),
        period_at(region.spec.day, periods),
    )
    for table, span in zip(network.tables, network.spans, strict=True):
        pairs = table.origin.astype(np.intp) * zones + table.destination
        matrices[table.links.mode, period[table.step]] += np.bincount(pairs, flows[span], zones**2)
    return matrices.reshape(*matrices.shape[:2], zones, zones)


def link_lengths(network: Network) -> Floats:
    """Return the tally's length of each link."""
    lengths = np.empty(network.size)
    for table, span in zip(network.tables, network.spans, strict=True):
        lengths[span] = _lengths(table)
    return lengths


def total_length(network: Network, flows: Floats) -> Floats:
    """Sum the flows times the lengths, a table at a time, since a large region has many links."""
    tables = zip(network.tables, network.spans, strict=True)
    return np.array([sum(np.sum(flows[span] * made_finite(_lengths(table))[0]) for table, span in tables)])


def _lengths(table: LinkTable) -> Floats:
    tally = table.region.spec.tally
    assert tally is not None and tally.length is not None
    return table.scope(table.person).value(substitute(tally.length, {"time": table.links.time}))
