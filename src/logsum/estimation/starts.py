"""This module chooses where the search begins."""

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.likelihood import Likelihood, is_concave
from logsum.core.parameters import Parameters
from logsum.estimation.newton import value_at

_SCATTER = 0.7  # the standard deviation of a random start, in units of utility


def best_start(likelihood: Likelihood, judge: Likelihood, parameters: Parameters) -> Floats:
    """Choose, by the value of `judge`, among the given start values and those that the likelihood offers."""
    starts = likelihood.starts(np.clip(parameters.theta, *parameters.bounds), parameters.bounds)
    if is_concave(likelihood) and all((start == starts[0]).all() for start in starts):
        return starts[0]
    values = [value_at(judge, start) for start in starts]
    if max(values) > -np.inf or is_concave(likelihood):
        return starts[int(np.argmax(values))]
    return _into_domain(judge, starts[0], parameters.bounds)


def _into_domain(judge: Likelihood, given: Floats, bounds: Floats) -> Floats:
    """Replace the zeros that leave a formula undefined, such as a scale's or a divisor's, if that is enough."""
    for value in (1.0, 0.01, -1.0, -0.01):
        theta = np.clip(np.where(given == 0, value, given), *bounds)
        if value_at(judge, theta) > -np.inf:
            for index in np.flatnonzero(theta != given):
                restored = np.where(np.arange(len(theta)) == index, given, theta)
                theta = restored if value_at(judge, restored) > -np.inf else theta
            return theta
    return given


def random_start(judge: Likelihood, centre: Floats, scale: Floats, bounds: Floats, number: int) -> Floats:
    """Draw start `number` around `centre`, within the bounds and the domain. The same number gives the same start.

    Each parameter moves by about its own size, plus what changes a utility by `_SCATTER`.
    """
    rng, (lower, upper) = np.random.default_rng(number), bounds
    spread = np.minimum(np.abs(centre) + _SCATTER / scale, (upper - lower) / 2)
    move, floor = spread * rng.standard_normal(len(centre)), -4 * abs(value_at(judge, centre)) - 10
    move = np.where((centre + move < lower) | (centre + move > upper), -move, move)
    for attempt in range(40):
        theta = np.clip(centre + move, lower, upper)
        if (value := value_at(judge, theta)) > floor:
            return theta
        crossing = theta * centre < 0  # most domains end at 0
        move = np.where(crossing, -centre / 2, move) if value == -np.inf and attempt == 1 else move * 0.6
    return centre
