"""This module checks the arrays and numbers that users pass to the libraries."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import InputError

_SUM_TOLERANCE = 1e-4  # single precision passes


def numbers(name: str, given: Any) -> Floats:
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number or a rectangular array of numbers.") from None


def finite_numbers(name: str, given: Any) -> Floats:
    array = numbers(name, given)
    if not (finite := np.isfinite(array)).all():
        where = f" at {np.argwhere(~finite)[0].tolist()}" * (array.ndim > 0)
        raise InputError(f"{name} must be finite, but has {array[~finite][0]}{where}.")
    return array


def probabilities(name: str, given: Any) -> Floats:
    """Return `given` as an array, or refuse it unless it holds distributions along its last axis."""
    array = finite_numbers(name, given)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise InputError(f"{name} must be an array of probabilities, not one of shape {array.shape}.")
    if (array < 0).any():
        raise InputError(f"{name} has a negative probability, {array.min():g}.")
    if (wrong := np.abs((sums := array.sum(axis=-1)) - 1) > _SUM_TOLERANCE).any():
        raise InputError(f"{name} must sum to 1, not to {sums[wrong][0]:g}.")
    return array


def whole_number(name: str, given: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or not least <= int(given) <= most:
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {limits}, not {given!r}.")
    return int(given)
