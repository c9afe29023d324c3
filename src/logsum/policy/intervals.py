"""This module computes 95% intervals for functions of the estimates.

Money and values of time are ratios, whose errors are skewed. Fieller's (1954) interval allows for that: it holds the
t for which numerator - t * denominator is within Z standard errors of 0. Without a denominator it is the usual one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.errors import InputError
from logsum.core.formula.quantity import Quantity
from logsum.core.parameters import Parameters

Z = 1.959963984540054
_STEP = 1e-6  # of a parameter's size, for the slopes of formulas


class Interval(NamedTuple):
    """These are NaN where the covariance is. The ends are also NaN if the denominator may be 0."""

    std_error: Floats
    low: Floats
    high: Floats


def interval(values: Floats, slopes: Floats, divisor_slopes: Floats, covariance: Floats) -> Interval:
    """Compute intervals from [value, parameter] slopes: the values' own, and those of their denominators' logs."""

    def product(one: Floats, other: Floats) -> Floats:
        unknown = ((one != 0) @ np.isnan(covariance) & (other != 0)).any(axis=1)
        return np.where(unknown, np.nan, (one @ np.nan_to_num(covariance) * other).sum(axis=1))

    variance, across = np.maximum(product(slopes, slopes), 0), Z**2 * product(slopes, divisor_slopes)
    room = 1 - Z**2 * product(divisor_slopes, divisor_slopes)
    room = np.where(room > 0, room, np.nan)
    half = np.sqrt(across**2 + room * Z**2 * variance)
    return Interval(np.sqrt(variance), values + (-across - half) / room, values + (half - across) / room)


def parameter_steps(parameters: Parameters, covariance: pd.DataFrame) -> dict[str, float]:
    """Choose each parameter's step for the slopes of formulas. A value near 0 goes by its standard error."""
    errors = np.sqrt(np.nan_to_num(covariance.to_numpy().diagonal()).clip(0))
    return {
        name: _STEP * (max(abs(parameters.by_name[name].value), 0.01 * error) or 1.0)
        for name, error in zip(covariance.index, errors.tolist(), strict=True)
        if name in parameters.by_name
    }


def nobody(name: str) -> tuple[Floats, None]:
    """Refuse to read a person's column."""
    raise InputError(f"an estimate holds no person.{name}. Write a number in its place, or ask `welfare`.")


def ratio_of(quantity: Quantity, covariance: pd.DataFrame) -> pd.Series:
    """Return the value, standard error and interval of a formula that reads no person."""
    steps = parameter_steps(quantity.formulas.parameters, covariance)
    (value, slopes), (divisor, below) = quantity.at(nobody, steps), quantity.divisor().at(nobody, steps)
    if not np.isfinite(value):
        raise InputError(f"{quantity.where}: {quantity.source} is not finite.")
    vectors = np.array([[[own.get(name, 0.0) for name in covariance.index]] for own in (slopes, below)], float)
    ends = interval(value.reshape(1), vectors[0], vectors[1] / divisor, covariance.to_numpy())
    return pd.Series({"value": float(value)} | {name: float(end[0]) for name, end in ends._asdict().items()})
