"""Newton's method in a trust region, with bounds.

It stops on the Newton decrement, g' H^-1 g: the squared distance to the maximum in standard errors, whatever the
units. Gradients are exact, so a rough Hessian slows the approach but does not move the maximum. Near the maximum,
each step's change in the gradient corrects the Hessian (BFGS).
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import RangeError
from logsum.core.likelihood import Evaluation, Likelihood
from logsum.estimation.step import Quadratic

_NEAR = 4.0  # a decrement below which the Hessian hardly changes any more


@dataclass
class Point:
    """All that the search needs to go on, so that it resumes from a checkpoint to the same answer."""

    theta: Floats
    value: float
    gradient: Floats
    hessian: Floats
    radius: float
    hessian_age: int = 0
    decrement: float = 1e300  # before the last step
    steps: int = 0

    def to_json(self) -> dict[str, Any]:
        return {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Point":
        arrays: dict[str, Any] = {name: np.array(saved[name], float) for name in ("theta", "gradient", "hessian")}
        return cls(**saved | arrays)


@dataclass
class Search:
    """Maximises a likelihood, less penalty * (theta - centre)^2 / 2 for each parameter."""

    likelihood: Likelihood
    metric: Floats
    lower: Floats
    upper: Floats
    centre: Floats
    penalty: Floats
    evaluations: int = 0
    latest: Evaluation | None = None  # at the current point, if that has a Hessian of its own

    def begin(self, theta: Floats, radius: float) -> Point:
        point, self.latest = self._evaluate(theta, True, radius)
        return point

    def _evaluate(self, theta: Floats, hessian: bool, radius: float) -> tuple[Point, Evaluation]:
        self.evaluations += 1
        found, away = self.likelihood.evaluate(theta, hessian), theta - self.centre
        matrix = np.diag(self.penalty) + (0 if found.hessian is None else found.hessian)
        value = found.log_likelihood - self.penalty @ away**2 / 2
        return Point(theta, float(value), found.gradient - self.penalty * away, matrix, radius), found

    def _quadratic(self, point: Point) -> Quadratic:
        return Quadratic(point.gradient, point.hessian, self.metric, self.lower - point.theta, self.upper - point.theta)

    def _moved(self, point: Point, step: Floats) -> Floats:
        """Rounding must not leave a parameter just short of the bound that stopped it."""
        stopped = [step <= self.lower - point.theta, step >= self.upper - point.theta]
        return np.select(stopped, [self.lower, self.upper], np.clip(point.theta + step, self.lower, self.upper))

    def climb(
        self, point: Point, tolerance: float, most_steps: int, on_step: Callable[[Point], None]
    ) -> tuple[Point, Floats, bool]:
        """The last point evaluated, where its Newton step leads, and whether the decrement met the tolerance."""
        while True:
            quadratic = self._quadratic(point)
            step = quadratic.best_within(point.radius)
            decrement = 2 * quadratic.gain(quadratic.best())
            if decrement <= tolerance or point.steps >= most_steps or point.radius < 1e-13:
                return point, self._moved(point, step), decrement <= tolerance
            point = self._advance(point, quadratic, step, decrement)
            on_step(point)

    def _advance(self, point: Point, quadratic: Quadratic, step: Floats, decrement: float) -> Point:
        near, length = decrement < _NEAR, quadratic.length(step)
        stalled = point.hessian_age >= 5 and decrement > 0.3 * point.decrement
        fresh = not near or stalled or self.likelihood.hessian_seconds < 0.2 * self.likelihood.seconds
        point.steps += 1
        try:
            trial, found = self._evaluate(self._moved(point, step), fresh, point.radius)
        except RangeError:
            point.radius = length / 4
            return point
        fall = point.gradient - trial.gradient
        gain = trial.value - point.value
        if abs(gain) < 1e-11 * (1 + abs(point.value)):  # lost in rounding, which the slopes are not
            gain = float((point.gradient + trial.gradient) @ step / 2)
        agreement = gain / quadratic.gain(step)
        if agreement > 1e-4:
            trial.steps, trial.decrement = point.steps, decrement
            if not fresh:
                trial.hessian, trial.hessian_age = point.hessian, point.hessian_age + 1
            point, self.latest = trial, found if fresh else None
        if near:
            point.hessian = _secant(point.hessian, step, fall)
        if agreement > 0.7:
            point.radius = max(point.radius, 2.5 * length)
        elif not agreement > 0.25:
            point.radius = length / (2 if agreement > 0 else 4)
        return point


def _secant(hessian: Floats, step: Floats, fall: Floats) -> Floats:
    product = hessian @ step
    if not step @ fall > 0:
        return hessian
    removed = np.outer(product, product) / (step @ product) if step @ product > 1e-8 * (step @ fall) else 0
    return hessian - removed + np.outer(fall, fall) / (step @ fall)
