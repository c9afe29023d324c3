"""This module finds maxima near one that is known: on a part of the persons, or with one parameter held.

With l the log-likelihood and theta [parameter] its maximum, the profile of parameter j and its signed root are

    p(x) = max of l over the other parameters, with parameter j at x
    r(x) = sign(x - theta[j]) sqrt(2 (l(theta) - p(x)))

An interval ends where r is a normal quantile. Newton's method finds that, since p's slope is l's slope in j.
"""

from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import NoEstimateError, RangeError
from logsum.core.likelihood import Information, Likelihood, is_concave
from logsum.core.parameters import Parameters
from logsum.estimation.diagnosis import diagnose, involved
from logsum.estimation.fit import maximise
from logsum.estimation.newton import FIRST_RADIUS, Point
from logsum.estimation.quasi_newton import search_for
from logsum.estimation.starts import best_start
from logsum.run.progress import describe

_MOST_STEPS = 200
_CLOSE = 0.03  # in the signed root of twice the fall, which counts standard errors
_MOST_TRIES = 12


def refit(likelihood: Likelihood, parameters: Parameters) -> Floats:
    """Find the maximum. Where the likelihood is concave, that needs no true Hessian, which is most of a fit's time."""
    if not is_concave(likelihood):
        return maximise(likelihood, parameters, starts=1).theta
    start = best_start(likelihood, [*likelihood.warm_ups(), likelihood][0], parameters)
    search = search_for(likelihood, parameters.bounds, start)
    _, theta, converged = search.climb(search.begin(start, FIRST_RADIUS), 1e-5, _MOST_STEPS)
    if not converged:
        raise NoEstimateError("not converged", parameters.names, f"It still rises after {_MOST_STEPS} steps.")
    found, names = likelihood.evaluate(theta, hessian=True), np.array(parameters.names)
    assert found.hessian is not None
    rough = Information(found.log_likelihood, found.hessian, found.hessian, found.hessian)
    lower, upper = parameters.bounds
    diagnosis = diagnose(likelihood, theta, rough, (lower < theta) & (theta < upper))
    if diagnosis.flat.any():
        raise NoEstimateError("not identified", names[diagnosis.flat].tolist(), "")
    if diagnosis.rising:
        unbounded = involved(diagnosis.rising[0] * likelihood.scale)
        raise NoEstimateError("no finite maximum", names[unbounded].tolist(), "")
    return theta


@dataclass
class Profile:
    """This finds the log-likelihood's maximum at each value of one parameter."""

    likelihood: Likelihood
    parameters: Parameters
    index: int
    theta: Floats
    top: float
    covariance: Floats  # the inverse Hessian

    def __post_init__(self) -> None:
        self.points = {float(self.theta[self.index]): (0.0, self.theta)}  # value: the change, and where it is reached
        self.last: Point | None = None  # the end of the last climb, whose Hessian the next one may use

    def _fall(self, value: float) -> tuple[float, float]:
        """Return the root of twice the fall from the top, and the log-likelihood's slope there."""
        describe(f"profile of {self.parameters.names[self.index]}: at {value:.4g}")
        nearest = min(self.points, key=lambda known: abs(known - value))
        column = np.nan_to_num(self.covariance[self.index] / self.covariance[self.index, self.index])
        start = np.clip(self.points[nearest][1] + (value - nearest) * column, *self.parameters.bounds)
        held = self.parameters.bounds
        held[:, self.index] = start[self.index] = value
        search = search_for(self.likelihood, held, start)
        point, theta, converged = search.climb(search.begin(start, FIRST_RADIUS, self.last), 1e-4, _MOST_STEPS)
        if not converged:
            raise RangeError("no maximum")
        self.points[value], self.last = (point.value - self.top, theta), point
        return float(np.sqrt(max(2 * (self.top - point.value), 0.0))), float(point.gradient[self.index])

    def end(self, root: float) -> float:
        """Find where the signed root of twice the fall is `root`, or the bound before that; NaN if that fails."""
        best, side = float(self.theta[self.index]), np.sign(root)
        bound = abs(self.parameters.bounds[int(root > 0), self.index] - best)
        inside, outside, away = 0.0, np.inf, abs(root) * np.sqrt(self.covariance[self.index, self.index])
        for _ in range(_MOST_TRIES if bound and np.isfinite(away) else 0):
            away = min(away, bound)
            try:
                fallen, slope = self._fall(best + side * away)
            except RangeError:  # the model has no value there
                outside, away = away, (inside + away) / 2
                continue
            inside, outside = (away, outside) if fallen < abs(root) else (inside, away)
            if inside == bound:
                break
            onward = away + (abs(root) - fallen) * fallen / -(side * slope) if side * slope < 0 else np.inf
            if abs(fallen - abs(root)) < _CLOSE and inside <= onward <= outside:  # Newton's error is its square
                return float(best + side * min(onward, bound))
            away = min(onward, 3 * away) if inside < onward < outside else min((inside + outside) / 2, 3 * away)
        return float(best + side * bound) if inside == bound else np.nan

    def fill(self, low: float, high: float) -> None:
        """Add points inside and beyond the interval, for the chart."""
        best = float(self.theta[self.index])
        values = [best + share * (end - best) for end in (low, high) if np.isfinite(end) for share in (0.5, 1.4)]
        for value in np.unique(np.clip(values, *self.parameters.bounds[:, self.index])).tolist():
            if value not in self.points:
                try:
                    self._fall(value)
                except RangeError:
                    continue
