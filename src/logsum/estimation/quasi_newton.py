"""This module searches a likelihood that is not concave.

`Likelihood.evaluate` then gives only a guide G to minus the Hessian, which may be dear and far off. The search keeps
its own estimate H, and corrects it after every step by BFGS, damped as in Powell (1978) where the likelihood curves
upwards. When a new guide G+ arrives, from a later point or a larger sample, H keeps its proportion to the guide:

    H+ = T H T'   with   T = (G+ G^-1)^(1/2),   so that   T G T' = G+

All of these are [parameter, parameter]. The trust region's metric follows the slopes of the utilities as they change.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import RangeError
from logsum.core.likelihood import Evaluation, Likelihood, is_concave
from logsum.estimation.newton import NEAR, NewtonSearch, Point, bfgs, evaluate, gain_of, next_radius, value_at
from logsum.estimation.step import Quadratic

_MOST_CORRECTION = 30.0  # the ratio of H to the guide, in any direction, that outlives a new guide
_STRIDE = 2.0  # it holds back a parameter with next to no effect, which the metric does not
_SCALE_MEMORY = 0.5  # a scale at most halves in the metric, or a parameter that is losing its effect would run off


@dataclass(kw_only=True)
class QuasiNewtonPoint(Point):
    """This is a point with what the search has learnt. Its value, gradient and Hessian hold no penalty."""

    guide: Floats  # the one that `hessian` is a correction of
    scale: Floats  # as last reported; 0 for a parameter without effect
    trusted_scale: Floats  # the one in `metric`
    metric: Floats
    reach: Floats  # the longest step that each parameter may take towards the edge of the domain, signed; 0 for any
    stride: float = _STRIDE  # no parameter moves by more than this many times 1 + its size
    exact: bool = False  # the guide is the true Hessian
    ridge: bool = False  # the last guide came with `Evaluation.ridge`
    undefined: int = 0  # trial points outside the domain, so far


def search_for(likelihood: Likelihood, bounds: Floats, centre: Floats, penalty: float = 0.0) -> NewtonSearch:
    """Choose the search that suits a likelihood. `penalty` is per squared unit of utility away from `centre`."""
    lower, upper = bounds
    if is_concave(likelihood):
        return NewtonSearch(likelihood, likelihood.metric, lower, upper, centre, penalty * likelihood.scale**2)
    return QuasiNewtonSearch(likelihood, likelihood.metric, lower, upper, centre, np.full(len(centre), penalty))


class QuasiNewtonSearch(NewtonSearch):
    """This maximises any smooth likelihood. `penalty` is multiplied by the square of each parameter's current scale."""

    def begin(self, theta: Floats, radius: float, earlier: Point | None = None) -> QuasiNewtonPoint:
        size, likelihood = len(theta), self.likelihood
        known = earlier if isinstance(earlier, QuasiNewtonPoint) else None
        fresh = known is None or known.exact or known.value >= 0 or likelihood.hessian_seconds <= likelihood.seconds
        self.evaluations += 1
        found, zeros = evaluate(likelihood, theta, fresh), np.zeros(size)
        place: dict[str, Any] = {"theta": theta, "value": float(found.log_likelihood), "gradient": found.gradient}
        if known is None:
            assert found.hessian is not None
            place |= {"hessian": found.hessian, "guide": found.hessian, "metric": self.metric}
            point = QuasiNewtonPoint(**place, radius=radius, scale=zeros, trusted_scale=zeros, reach=zeros)
            return self._rescaled(point, found)
        point = replace(
            known, **place, radius=radius, reach=zeros, stride=_STRIDE, hessian_age=0, decrement=1e300, steps=0
        )
        if fresh:
            return _with_guide(self._rescaled(point, found), found)
        growth = abs(point.value / known.value)  # log-likelihood and Hessian both grow with the sample
        return replace(point, hessian=growth * known.hessian, guide=growth * known.guide)

    def restore(self, saved: dict[str, Any]) -> Point:
        return QuasiNewtonPoint.from_json(saved)

    def _rescaled(self, point: QuasiNewtonPoint, found: Evaluation) -> QuasiNewtonPoint:
        """Take the scale and metric of an evaluation, where it has them."""
        point = replace(point, exact=found.exact, ridge=bool(found.ridge))
        if found.scale is None:
            return replace(point, scale=self.likelihood.scale, trusted_scale=self.likelihood.scale)
        trusted = np.maximum(found.scale, _SCALE_MEMORY * point.trusted_scale)
        diagonal = np.where(trusted > 1e-100, trusted, self.likelihood.scale) ** 2
        own = np.diag(found.scale**2) if found.metric is None else found.metric
        metric = own + np.diag(1.02 * diagonal - found.scale**2 + 1e-9 * own.diagonal())
        return replace(point, scale=found.scale, trusted_scale=trusted, metric=metric)

    def _penalised(self, point: Point, scale: Floats) -> Point:
        penalty, away = self.penalty * scale**2, point.theta - self.centre
        value, gradient = point.value - penalty @ away**2 / 2, point.gradient - penalty * away
        return Point(point.theta, value, gradient, point.hessian + np.diag(penalty), point.radius)

    def _quadratic(self, point: Point, limits: tuple[Floats, Floats] | None = None) -> Quadratic:
        assert isinstance(point, QuasiNewtonPoint)
        own = self._penalised(point, point.scale)
        limits = limits or (self.lower - point.theta, self.upper - point.theta)
        return Quadratic(own.gradient, own.hessian, point.metric, *limits)

    def _limits(self, point: QuasiNewtonPoint) -> tuple[Floats, Floats]:
        """Return the least and greatest step that the bounds, the stride and the edge of the domain allow."""
        stride = point.stride * (1 + np.abs(point.theta))
        lower = np.maximum(self.lower - point.theta, np.where(point.reach < 0, point.reach, -stride))
        return lower, np.minimum(self.upper - point.theta, np.where(point.reach > 0, point.reach, stride))

    def _wants_guide(self, point: QuasiNewtonPoint, decrement: float) -> bool:
        cost = self.likelihood.hessian_seconds / self.likelihood.seconds
        if cost < 0.2 or (decrement > 0.3 * point.decrement and point.hessian_age >= 5 + 2 * cost):
            return True
        return decrement > NEAR * len(point.theta) * 2 and point.hessian_age + 1 >= cost

    def _advance(self, point: Point, quadratic: Quadratic, step: Floats, decrement: float) -> Point:
        assert isinstance(point, QuasiNewtonPoint)
        point = replace(point, steps=point.steps + 1)
        lower, upper = self._limits(point)
        if ((step < lower) | (step > upper)).any():
            quadratic = self._quadratic(point, (lower, upper))
            step = quadratic.best_within(point.radius)
        predicted, at_edge = quadratic.gain(step), point.reach.any()
        if predicted <= 1e-9 * decrement * at_edge:  # only the edge of the domain is left to climb to
            return replace(point, radius=0.0)
        theta, length, fresh = self._moved(point, step), quadratic.length(step), self._wants_guide(point, decrement)
        self.evaluations += 1
        try:
            found = evaluate(self.likelihood, theta, fresh)
        except RangeError:
            return self._turned_back(point, step, length)
        trial = replace(point, theta=theta, value=float(found.log_likelihood), gradient=found.gradient)
        ends = self._penalised(point, point.scale), self._penalised(trial, point.scale)
        agreement, fall = gain_of(step, *ends) / predicted, point.gradient - trial.gradient
        point.radius, point.stride = trial.radius, trial.stride = _resized(point, step, length, agreement)
        if agreement > 1e-4:
            reach = np.where(np.abs(step) >= 0.99 * np.abs(point.reach), 2 * point.reach, 0.0)
            point = replace(trial, reach=reach, decrement=decrement, hessian_age=0 if fresh else point.hessian_age + 1)
            if fresh:
                point = self._rescaled(point, found)
                stalled = decrement > 0.3 * trial.decrement and trial.hessian_age >= 5
                if decrement >= NEAR or found.exact or stalled:
                    point = _with_guide(point, found)
        # Far outside the region where the quadratic holds, a step says nothing of the curvature here.
        if not (point.exact and point.hessian_age == 0) and agreement > -2:
            point.hessian = _damped_bfgs(point.hessian, step, fall)
        return point

    def _turned_back(self, point: QuasiNewtonPoint, step: Floats, length: float) -> Point:
        """Shorten a step that left the domain.

        If that keeps happening, only the parameter to blame is held back, so that the others can move along the edge.
        """
        point.undefined += 1
        if point.undefined <= 2:
            point.radius, point.stride = _resized(point, step, length, -np.inf)
            return point
        defined, undefined = 0, len(step)  # how many parameters take their part of the step
        while undefined - defined > 1:
            middle = (defined + undefined) // 2
            self.evaluations += 1
            if value_at(self.likelihood, self._moved(point, step * (np.arange(len(step)) < middle))) > -np.inf:
                defined = middle
            else:
                undefined = middle
        reach = np.where(np.arange(len(step)) == defined, step / 4, point.reach)
        return replace(point, reach=reach, radius=min(point.radius, max(length, 0.01)))


def _resized(point: QuasiNewtonPoint, step: Floats, length: float, agreement: float) -> tuple[float, float]:
    """Return the radius and the stride after a step. One that was long only by the stride leaves the radius alone."""
    stride = float(np.max(np.abs(step) / (1 + np.abs(point.theta))))
    if agreement > 0.25:
        return next_radius(point.radius, length, agreement), max(point.stride, 2.5 * stride * (agreement > 0.7))
    if stride > max(length, 0.01):
        return point.radius, next_radius(point.stride, stride, agreement)
    return next_radius(point.radius, length, agreement), point.stride


def _with_guide(point: QuasiNewtonPoint, found: Evaluation) -> QuasiNewtonPoint:
    """Carry the point's correction of its old guide over to the new one."""
    assert found.hessian is not None
    if found.exact:
        return replace(point, hessian=found.hessian, guide=found.hessian)
    old, own, new = (positive(matrix, point.metric, 1e-6) for matrix in (point.guide, point.hessian, found.hessian))
    root = np.linalg.cholesky(old)
    inverse = np.linalg.inv(root)
    ratios, directions = np.linalg.eigh(inverse @ own @ inverse.T)
    growths, axes = np.linalg.eigh(inverse @ new @ inverse.T)
    factor = root @ (axes * np.sqrt(np.abs(growths))) @ axes.T @ directions
    ratios = np.clip(ratios, 1 / _MOST_CORRECTION, _MOST_CORRECTION)
    return replace(point, hessian=factor * ratios @ factor.T, guide=found.hessian)


def positive(matrix: Floats, metric: Floats, least: float) -> Floats:
    """Return the matrix with each curvature, in the metric's units, made positive and at least `least`."""
    root = np.linalg.cholesky(metric)
    inverse = np.linalg.inv(root)
    curvatures, axes = np.linalg.eigh(inverse @ matrix @ inverse.T)
    axes, sizes = root @ axes, np.abs(curvatures)
    return axes * np.maximum(sizes, max(least, 1e-12 * sizes.max())) @ axes.T


def _damped_bfgs(hessian: Floats, step: Floats, fall: Floats) -> Floats:
    """Apply BFGS, but lower the curvature along the step by at most a factor of ten, so that it stays positive."""
    product = hessian @ step
    expected, seen = step @ product, step @ fall
    if expected > 0 and seen < 0.1 * expected:
        share = 0.9 * expected / (expected - seen)
        fall = share * fall + (1 - share) * product
    return bfgs(hessian, step, fall)
