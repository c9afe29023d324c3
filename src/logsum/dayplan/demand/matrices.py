"""This module sums a population's exact expected trips into matrices between zones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.clock import format_clock
from logsum.dayplan.demand.travel import by_pair, expect
from logsum.dayplan.inputs.day import Day
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied
from logsum.dayplan.sweep.network import Network

_SECOND = 1 / 60


def for_matrices(spec: Spec, periods: Mapping[str, str] | None = None, purposes: bool = False) -> Spec:
    """Return the model with the flows of each period kept apart, and perhaps those of each purpose.

    By default the periods are its own.
    """
    spec = tallied(spec, periods=periods or {name: format_clock(begins) for name, begins in spec.periods.items()})
    assert spec.tally is not None
    return replace(spec, tally=replace(spec.tally, purposes=purposes))


def by_destination(zones: int, network: Network, flows: Floats) -> Floats:
    """Sum the links' flows into [zone]."""
    tables = zip(network.tables, network.spans, strict=True)
    return np.sum([np.bincount(network.zone_of[own.destination], flows[span], zones) for own, span in tables], axis=0)


def period_hours(day: Day, periods: Mapping[str, float]) -> Floats:
    """Return the hours that each period has within the day."""
    seconds = Day(day.start + _SECOND / 2, day.end + _SECOND / 2, _SECOND)
    return np.bincount(period_at(seconds, periods), minlength=len(periods)) / 3600


def trip_matrices(people: Any, theta: Floats, persons: Ints) -> Floats:
    """Return these persons' weighted trips as [mode, period, origin, destination].

    If the model keeps the purposes apart, the axis [purpose] comes first.
    """
    spec, weights = people.region.spec, people.weights[persons]
    summed: Callable[[Network, Floats], Floats] = _by_purpose if spec.tally.purposes else by_pair
    if spec.mixture:
        return people.days.expect(theta, persons, weights, summed).on_links
    return expect(people.model, theta, persons, weights, summed).on_links


def _by_purpose(network: Network, flows: Floats) -> Floats:
    sizes = [span.stop - span.start for span in network.spans]
    purpose = np.repeat([table.links.purpose for table in network.tables], sizes)
    count = len(network.tables[0].region.spec.activities)
    return np.array([by_pair(network, flows[: len(purpose)] * (purpose == own)) for own in range(count)])
