"""This module sums a population's exact expected trips into matrices between zones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.clock import format_clock
from logsum.dayplan.demand.travel import by_pair, expect
from logsum.dayplan.inputs.day import Day
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied

_SECOND = 1 / 60


def for_matrices(spec: Spec, periods: Mapping[str, str] | None = None) -> Spec:
    """Return the model with the flows of each period kept apart. By default the periods are its own."""
    return tallied(spec, periods=periods or {name: format_clock(begins) for name, begins in spec.periods.items()})


def period_hours(day: Day, periods: Mapping[str, float]) -> Floats:
    """Return the hours that each period has within the day."""
    seconds = Day(day.start + _SECOND / 2, day.end + _SECOND / 2, _SECOND)
    return np.bincount(period_at(seconds, periods), minlength=len(periods)) / 3600


def trip_matrices(people: Any, theta: Floats, persons: Ints) -> Floats:
    """Return these persons' weighted trips as [mode, period, origin, destination]."""
    theta = np.pad(theta, (0, len(people.totals)))
    return expect(people.model, theta, persons, people.weights[persons], by_pair).on_links
