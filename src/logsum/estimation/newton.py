"""This module runs Newton's method in a trust region, with bounds.

With g the gradient and H minus the Hessian, the search stops on the Newton decrement g' H^-1 g: the squared distance
to the maximum in standard errors, whatever the units. Gradients are exact, so a rough Hessian slows the approach but
does not move the maximum. Near the maximum, each step s and the fall y of the gradient over it correct H by BFGS:

    H <- H - H s s' H / (s' H s) + y y' / (s' y)

Vectors are [parameter]. See Nocedal and Wright, Numerical Optimization, chapters 4 and 6.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.core.likelihood import Evaluation, Likelihood
from logsum.estimation.step import Quadratic

NEAR = 4.0  # a decrement below which the Hessian hardly changes any more
FIRST_RADIUS = 4.0
RARE = 10.0  # occurrences in the sample


@dataclass
class Point:
    """This holds all that the search needs to go on, so that it resumes from a checkpoint to the same answer."""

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
        content: dict[str, Any] = {k: np.array(v, float) if isinstance(v, list) else v for k, v in saved.items()}
        return cls(**content)


def evaluate(likelihood: Likelihood, theta: Floats, hessian: bool = False) -> Evaluation:
    """Evaluate the likelihood, and raise RangeError unless all of the result is finite."""
    found = likelihood.evaluate(theta, hessian)
    parts = found.log_likelihood, found.gradient, found.hessian, found.scale, found.metric
    if not all(np.isfinite(part).all() for part in parts if part is not None):
        raise RangeError(BEYOND_RANGE)
    return found


def value_at(likelihood: Likelihood, theta: Floats) -> float:
    """Return the log-likelihood, or minus infinity where there is none."""
    try:
        if hasattr(likelihood, "value"):  # it spares the gradient
            return likelihood.value(theta)
        return evaluate(likelihood, theta).log_likelihood
    except RangeError:
        return -np.inf


@dataclass
class NewtonSearch:
    """This maximises a concave likelihood, less penalty * (theta - centre)^2 / 2 for each parameter.

    A parameter whose two bounds are equal is held there.
    """

    likelihood: Likelihood
    metric: Floats
    lower: Floats
    upper: Floats
    centre: Floats
    penalty: Floats
    evaluations: int = 0
    latest: Evaluation | None = None  # at the current point, if that has a Hessian of its own

    def begin(self, theta: Floats, radius: float, earlier: Point | None = None) -> Point:
        """Evaluate the first point. `earlier` is where a search of a like likelihood ended."""
        point, self.latest = self._evaluate(theta, True, radius)
        self._fill_in(point, np.zeros(len(theta)))
        return point

    def restore(self, saved: dict[str, Any]) -> Point:
        return Point.from_json(saved)

    def pressed(self, point: Point) -> Bools:
        """Tell which parameters press against a bound."""
        return (point.theta <= self.lower) & (point.gradient < 0) | (point.theta >= self.upper) & (point.gradient > 0)

    def climb(
        self, point: Point, tolerance: float, most_steps: int, on_step: Callable[[Point], None] = lambda _: None
    ) -> tuple[Point, Floats, bool]:
        """Return the last point evaluated, where its Newton step leads, and whether the decrement met the tolerance."""
        while True:
            quadratic = self._quadratic(point)
            step = quadratic.best_within(max(point.radius, 1e-13))
            decrement = 2 * quadratic.gain(quadratic.newton)
            if decrement <= tolerance or point.steps >= most_steps or point.radius < 1e-13:
                return point, self._moved(point, step), decrement <= tolerance
            point = self._advance(point, quadratic, step, decrement)
            on_step(point)

    def _evaluate(self, theta: Floats, hessian: bool, radius: float) -> tuple[Point, Evaluation]:
        self.evaluations += 1
        found, away = evaluate(self.likelihood, theta, hessian), theta - self.centre
        matrix = np.diag(self.penalty) + (0 if found.hessian is None else found.hessian)
        value = found.log_likelihood - self.penalty @ away**2 / 2
        return Point(theta, float(value), found.gradient - self.penalty * away, matrix, radius), found

    def _fill_in(self, point: Point, before: Floats) -> None:
        """Supply the curvature for rare events that a Hessian from drawn plans has missed. `before` is the last one.

        An event's count is about Poisson, so its variance is its mean. If it never happened, that is minus the slope.
        If it did, the slope vanishes near the maximum, and the far greater curvature that the steps have shown is kept.
        """
        if self.likelihood.hessian_seconds:
            scale = self.likelihood.scale
            counts = np.abs(point.gradient) / scale
            missed = (point.hessian.diagonal() < 1e-6 * counts * scale**2) & (counts < RARE)
            known = np.where(before < 4 * counts * scale**2, 0, np.minimum(before, RARE * scale**2))
            point.hessian = point.hessian + np.diag(missed * np.maximum(counts * scale**2, known))

    def _quadratic(self, point: Point) -> Quadratic:
        return Quadratic(point.gradient, point.hessian, self.metric, self.lower - point.theta, self.upper - point.theta)

    def _moved(self, point: Point, step: Floats) -> Floats:
        """Take the step. Rounding must not leave a parameter just short of the bound that stopped it."""
        stopped = [step <= self.lower - point.theta, step >= self.upper - point.theta]
        return np.select(stopped, [self.lower, self.upper], np.clip(point.theta + step, self.lower, self.upper))

    def _advance(self, point: Point, quadratic: Quadratic, step: Floats, decrement: float) -> Point:
        near, length = decrement < NEAR, quadratic.length(step)
        stalled = point.hessian_age >= 5 and decrement > 0.3 * point.decrement
        fresh = not near or stalled or self.likelihood.hessian_seconds < 0.2 * self.likelihood.seconds
        point.steps += 1
        try:
            trial, found = self._evaluate(self._moved(point, step), fresh, point.radius)
        except RangeError:
            point.radius = length / 4
            return point
        fall = point.gradient - trial.gradient
        agreement = gain_of(step, point, trial) / quadratic.gain(step)
        if agreement > 1e-4:
            trial.steps, trial.decrement = point.steps, decrement
            if fresh:
                self._fill_in(trial, point.hessian.diagonal())
            else:
                trial.hessian, trial.hessian_age = point.hessian, point.hessian_age + 1
            point, self.latest = trial, found if fresh else None
        if near:
            point.hessian = bfgs(point.hessian, step, fall)
        point.radius = next_radius(point.radius, length, agreement)
        return point


def gain_of(step: Floats, before: Point, after: Point) -> float:
    """Return the rise in value over a step, from the slopes where rounding would hide it."""
    gain = after.value - before.value
    return (
        gain if abs(gain) >= 1e-11 * (1 + abs(before.value)) else float((before.gradient + after.gradient) @ step / 2)
    )


def next_radius(radius: float, length: float, agreement: float) -> float:
    """Resize the trust region after a step of `length` that gained `agreement` times what was predicted."""
    if agreement > 0.7:
        return max(radius, 2.5 * length)
    return radius if agreement > 0.25 else length / (2 if agreement > 0 else 4)


def bfgs(hessian: Floats, step: Floats, fall: Floats) -> Floats:
    """Correct the Hessian so that it predicts the gradient's `fall` over `step`, if that shows any curvature."""
    product = hessian @ step
    if not step @ fall > 0:
        return hessian
    removed = np.outer(product, product) / (step @ product) if step @ product > 1e-8 * (step @ fall) else 0
    return hessian - removed + np.outer(fall, fall) / (step @ fall)
