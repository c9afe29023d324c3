"""Maxima near one that is known: on a part of the persons, or with one parameter held."""

from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import NoEstimateError, RangeError
from logsum.core.likelihood import Evaluation, Information, Likelihood
from logsum.core.parameters import Parameters
from logsum.estimation.diagnosis import diagnose, involved_in
from logsum.estimation.fit import best_start
from logsum.estimation.newton import Point, Search
from logsum.run.progress import describe

_MOST_STEPS = 200
_CLOSE = 0.03  # in the signed root of twice the fall, which counts standard errors
_MOST_TRIES = 12


def _climb(likelihood: Likelihood, bounds: Floats, theta: Floats, tolerance: float) -> tuple[Point, Floats, bool]:
    search = Search(likelihood, likelihood.metric, bounds[0], bounds[1], theta, np.zeros(len(theta)))
    return search.climb(search.begin(theta, 4.0), tolerance, _MOST_STEPS, lambda _: None)


def refit(likelihood: Likelihood, parameters: Parameters) -> Floats:
    """The maximum, without the standard errors that take most of a fit's time."""
    start = best_start(likelihood, [*likelihood.warm_ups(), likelihood][0], parameters)
    _, theta, converged = _climb(likelihood, parameters.bounds, start, 1e-5)
    if not converged:
        raise NoEstimateError("not converged", parameters.names, f"It still rises after {_MOST_STEPS} steps.")
    found, names = likelihood.evaluate(theta, hessian=True), np.array(parameters.names)
    assert found.hessian is not None
    rough = Information(found.log_likelihood, found.hessian, found.hessian, found.hessian)
    lower, upper = parameters.bounds
    verdict = diagnose(likelihood, theta, rough, (lower < theta) & (theta < upper))
    if verdict.flat.any():
        raise NoEstimateError("not identified", names[verdict.flat].tolist(), "")
    if verdict.rising:
        raise NoEstimateError("no finite maximum", names[involved_in(likelihood, verdict.rising[0])].tolist(), "")
    return theta


class _Held:
    """A likelihood in all parameters but one."""

    def __init__(self, whole: Likelihood, index: int, value: float) -> None:
        self.whole, self.index, self.value = whole, index, value
        self.seconds, self.hessian_seconds, self.metric = whole.seconds, whole.hessian_seconds, self._less(whole.metric)
        self.slope = 0.0  # in the held parameter, at the last point

    def _less(self, matrix: Floats) -> Floats:
        return np.delete(np.delete(matrix, self.index, 0), self.index, 1)

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        found = self.whole.evaluate(np.insert(theta, self.index, self.value), hessian)
        self.slope = float(found.gradient[self.index])
        matrix = None if found.hessian is None else self._less(found.hessian)
        return Evaluation(found.log_likelihood, np.delete(found.gradient, self.index), matrix)


@dataclass
class Profile:
    """The log-likelihood's maximum at each value of one parameter."""

    likelihood: Likelihood
    parameters: Parameters
    index: int
    theta: Floats
    top: float
    covariance: Floats  # the inverse Hessian

    def __post_init__(self) -> None:
        self.points = {float(self.theta[self.index]): (0.0, self.theta)}  # value: the change, and where it is reached

    def _fall(self, value: float) -> tuple[float, float]:
        """The root of twice the fall from the top, and the log-likelihood's slope there."""
        describe(f"profile of {self.parameters.names[self.index]}: at {value:.4g}")
        nearest = min(self.points, key=lambda known: abs(known - value))
        column = np.nan_to_num(self.covariance[self.index] / self.covariance[self.index, self.index])
        start = np.clip(self.points[nearest][1] + (value - nearest) * column, *self.parameters.bounds)
        held, others = _Held(self.likelihood, self.index, value), np.delete(start, self.index)
        if len(others):
            point, others, converged = _climb(held, np.delete(self.parameters.bounds, self.index, 1), others, 1e-4)  # type: ignore[arg-type]
            if not converged:
                raise RangeError("no maximum")
        change = (point.value if len(others) else held.evaluate(others).log_likelihood) - self.top
        self.points[value] = change, np.insert(others, self.index, value)
        return float(np.sqrt(max(-2 * change, 0.0))), held.slope

    def end(self, root: float) -> float:
        """Where the signed root of twice the fall is `root`, or the bound before that. NaN if it was not found."""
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
        """More points, to draw it by."""
        best = float(self.theta[self.index])
        values = [best + share * (end - best) for end in (low, high) if np.isfinite(end) for share in (0.5, 1.4)]
        for value in np.unique(np.clip(values, *self.parameters.bounds[:, self.index])).tolist():
            if value not in self.points:
                try:
                    self._fall(value)
                except RangeError:
                    continue
