"""This module moves some parameters until a model's expected totals meet their targets.

    minimise  sum over soft targets of ((v(a) - value) / std_error)^2    such that  v(a) = value  for the hard ones

a [adjusted] are the parameters that move, and v [target] is what the model gives for each target. The search is
Gauss-Newton in a trust region (Nocedal and Wright 2006, chapters 10, 11 and 18). Hard residuals are nearly logs, in
which a logit's constants are nearly linear. Where the targets leave a direction open, the shortest step is taken.

The Jacobian dv/da [target, adjusted] comes from a subsample of the persons, and Broyden's update corrects it. The
subsample grows whenever it misleads, and no target is given up until the Jacobian is that of everyone.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import lsq_linear

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import NoEstimateError, RangeError
from logsum.run.progress import describe

TOLERANCE = 1e-6  # of a hard target, relative to its value
UNMET, CONTRADICTORY = "targets cannot be met", "targets contradict each other"
_SINGULAR = 1e-6  # of the largest singular value: differences cannot tell a smaller one from 0
_SOFT_WEIGHT = 1e-6  # in a step, so that the hard targets come first
_FIRST_RADIUS = 2.0  # in the log of the target that a parameter moves most
_FADED = 2e-5  # a hard target that holds only once its response has shrunk this much holds only in the limit
_MOST_STEPS = 100


class Response(Protocol):
    """This computes what a model gives for the targets, as the adjusted parameters move."""

    @property
    def levels(self) -> int:
        """Return the number of sample sizes. The last is everyone."""

    def values(self, adjusted: Floats) -> Floats:
        """Return each target's value, over all persons."""

    def slopes(self, adjusted: Floats, level: int) -> Floats:
        """Return the slopes [target, adjusted], from the sample of that level."""


class Goals:
    """This holds the targets that take part, given what the model gives at the start. Each array is [target]."""

    def __init__(self, names: list[str], values: Floats, errors: Floats, start: Floats) -> None:
        self.names, self.values, self.errors, self.hard = names, values, errors, np.isnan(errors)
        # A hard target's error is relative to its value, unless that is 0.
        self.sizes = np.abs(np.where(values != 0, values, np.where(start != 0, start, 1.0)))
        self._span, self.knees = np.maximum(np.abs(start), self.sizes), 0.01 * self.sizes
        self.straighten(start)

    def straighten(self, found: Floats) -> None:
        """A residual is a log above its knee, and linear below. Raise the knee of any total that changes its sign."""
        signed = ((found * self.values < 0) | (self.values == 0)) & (self.knees < self._span)
        self.knees = np.where(signed, self._span, self.knees)

    def misses(self, found: Floats) -> Floats:
        """Return the hard targets' relative errors, and 0 for the soft ones."""
        return np.where(self.hard, np.abs(found - self.values) / self.sizes, 0.0)

    def residuals(self, found: Floats) -> Floats:
        logs = np.arcsinh(found / self.knees) - np.arcsinh(self.values / self.knees)
        return np.where(self.hard, logs, (found - self.values) / self.errors)

    def weights(self, found: Floats) -> Floats:
        """Return the slopes of `residuals`."""
        return 1 / np.where(self.hard, np.hypot(found, self.knees), self.errors)


class Calibrated(NamedTuple):
    """This says where the search ended."""

    adjusted: Floats
    found: Floats  # [target]
    units: Floats  # [adjusted] the moves that count as equally long
    steps: int


def _gain(jacobian: Floats, hard: Bools) -> tuple[Floats, Floats]:
    """Return A and B such that the step s minimises |A s + B r|, for residuals r. The hard rows come first."""
    rows, gains = [np.zeros((0, jacobian.shape[1]))], [np.zeros((0, len(hard)))]
    for own, weight in ((hard, 1.0), (~hard, _SOFT_WEIGHT)):
        if jacobian[own].any():
            left, sizes, right = np.linalg.svd(jacobian[own], full_matrices=False)
            kept = sizes > _SINGULAR * sizes[0]
            rows.append(weight / sizes[0] * sizes[kept, None] * right[kept])
            gains.append(weight / sizes[0] * left[:, kept].T @ np.eye(len(hard))[own])
    stacked, gain = np.vstack(rows), np.vstack(gains)
    if len(rows) < 3:
        return stacked, gain
    # Both kinds may span the same directions, as shares that sum to 1 do. Rounding must not pass for one more.
    _, sizes, right = np.linalg.svd(stacked / np.linalg.norm(stacked, axis=1, keepdims=True))
    idle = right[(sizes > 10 * _SINGULAR).sum() :]
    stacked = np.vstack([stacked - stacked @ idle.T @ idle, 1e-3 * _SOFT_WEIGHT * idle])
    return stacked, np.pad(gain, ((0, len(idle)), (0, 0)))


def following(goals: Goals, solution: Calibrated, slopes: Floats, moving: Bools) -> Floats:
    """Return how the adjusted parameters answer a rise in each target's value, as [adjusted, target].

    `slopes` are [target, adjusted] at the solution. Parameters that are not `moving` rest on a bound.
    """
    weights, units = goals.weights(solution.found), solution.units * moving
    rows, gains = _gain(weights[:, None] * slopes * units, goals.hard)
    return units[:, None] * (np.linalg.pinv(rows, rtol=1e-13) @ gains) * weights


class CalibrationSearch:
    """This searches for the adjusted parameters from `start`, where the model gives `found`."""

    def __init__(self, response: Response, goals: Goals, start: Floats, found: Floats, bounds: Floats) -> None:
        self.response, self.goals, self.bounds = response, goals, bounds
        self.point, self.found, self.level = start, found, 0
        self._renew()
        while not (self.slopes.any(axis=0).all() and self.slopes.any(axis=1).all()) and not self.exact:
            self._renew(larger=1)
        self.first = self._relative_slopes
        reach = np.abs(self.first).max(axis=0)
        self.units = np.divide(1, reach, out=np.zeros_like(reach), where=reach > 0)
        self.radius, self.penalty = _FIRST_RADIUS, 1.0

    @property
    def exact(self) -> bool:
        return self.fresh and self.level == self.response.levels - 1

    def _renew(self, larger: int = 0) -> None:
        """Compute the Jacobian anew, on a sample that is so many levels larger."""
        self.level = min(self.level + larger, self.response.levels - 1)
        self.slopes, self.fresh = self.response.slopes(self.point, self.level), True

    @property
    def _relative_slopes(self) -> Floats:
        return self.slopes / np.hypot(self.found, self.goals.knees)[:, None]

    @property
    def _response_left(self) -> Floats:
        """Return how strongly each target responds to the parameters, relative to the start."""
        then, now = (np.abs(own * self.units).max(axis=1) for own in (self.first, self._relative_slopes))
        return np.divide(now, then, out=np.ones_like(now), where=then > 0)

    @property
    def _jacobian(self) -> Floats:
        """Return the Jacobian of the residuals, in `units`."""
        return self.goals.weights(self.found)[:, None] * self.slopes * self.units

    def _step(self, found: Floats, radius: float) -> Floats:
        """Return the Gauss-Newton step for the residuals of `found`, in `units`."""
        rows, gains = _gain(self._jacobian, self.goals.hard)
        if not len(rows):
            return np.zeros(len(self.point))
        room = np.clip((self.bounds - self.point) / np.where(self.units > 0, self.units, 1), -radius, radius)
        return lsq_linear(rows, -gains @ self.goals.residuals(found), tuple(room), "bvls", tol=1e-30).x

    def _merit(self, residuals: Floats) -> float:
        soft = residuals[~self.goals.hard]
        return float(soft @ soft + self.penalty * np.linalg.norm(residuals[self.goals.hard]))

    def _raise_penalty(self, expected: Floats) -> None:
        """Keep the hard targets dearer than their Lagrange multipliers, so that the merit is least where they hold."""
        hard, jacobian = self.goals.hard, self._jacobian
        if hard.any() and not hard.all():
            multipliers = np.linalg.lstsq(jacobian[hard].T, 2 * expected[~hard] @ jacobian[~hard], _SINGULAR)[0]
            self.penalty = max(self.penalty, 2 * float(np.linalg.norm(multipliers)))

    def run(self) -> Calibrated:
        """Return the solution, or raise NoEstimateError with the targets that are not met."""
        goals, stalls, only_hard = self.goals, 0, self.goals.hard.all()
        for count in range(_MOST_STEPS):
            miss, length = goals.misses(self.found).max(), np.abs(self._step(self.found, 1e3)).max()
            describe(f"calibrate: step {count + 1}, off by {max(miss, length):.0e}")
            if miss <= TOLERANCE / 2 and length < (1e-3 if only_hard else TOLERANCE):
                if self.exact or (only_hard and self._response_left.min() > _FADED**0.5):
                    break
                self._renew(self.response.levels)  # least squares end where the true Jacobian says
                continue
            was_exact, gain = self.exact, self._try_step()
            stalls = 0 if gain > (0.003 if only_hard else 1e-11) else stalls + was_exact
            if stalls >= 4 or self.radius < 1e-9:
                break
        if goals.misses(self.found).max() > TOLERANCE:
            raise self._unmet()
        if self._response_left[goals.hard].min(initial=1) < _FADED or np.abs(self._step(self.found, 1e3)).max() > 0.01:
            raise self._endless()
        return Calibrated(self.point, self.found, self.units, count)

    def _values(self, step: Floats) -> tuple[Floats, Floats]:
        """Return the point after a step, and what the model gives there, which is NaN outside its domain."""
        point = np.clip(self.point + step * self.units, *self.bounds)
        try:
            return point, self.response.values(point) if step.any() else self.found
        except RangeError:
            return point, np.full_like(self.found, np.nan)

    def _try_step(self) -> float:
        """Take a step if it helps, mend the Jacobian and the radius, and return the share of the merit that it won."""
        goals, hard, step, exact = self.goals, self.goals.hard, self._step(self.found, self.radius), self.exact
        (point, found), length = self._values(step), float(np.abs(step).max())
        if not np.isfinite(found).all():
            self.radius = length / 4
            return 0.0
        goals.straighten(found)
        residuals = goals.residuals(self.found)
        self._raise_penalty(expected := residuals + self._jacobian @ step)
        before = self._merit(residuals)
        won, hoped = before - self._merit(goals.residuals(found)), before - self._merit(expected)
        if (
            won < 0.7 * hoped and hard.any() and not hard.all()
        ):  # curved hard targets spoil a good step: go back to them
            back = np.linalg.lstsq(self._jacobian[hard], (expected - goals.residuals(found))[hard], _SINGULAR)[0]
            if (better := before - self._merit(goals.residuals((other := self._values(step + back))[1]))) > won:
                won, (point, found) = better, other
        good, stuck = won > 0.7 * hoped > 0, won < 0.01 * before
        misled = self.fresh and not good and length <= 0.5
        if won > 0:
            weights = goals.weights(found)
            change = np.outer(goals.residuals(found) - expected, step / np.where(self.units > 0, self.units, np.inf))
            self.slopes = (goals.weights(self.found)[:, None] * self.slopes + change / (step @ step)) / weights[:, None]
            self.point, self.found, self.fresh = point, found, False
        if good:
            self.radius = max(self.radius, min(2 * length, 16 * _FIRST_RADIUS))
        elif (exact or length > 0.5) and not won > 0.25 * hoped > 0:
            self.radius = length / 3
        if not self.exact and (not good or stuck or length > 0.05 or not hard.all()):
            self._renew(self.response.levels if stuck and not hard.all() else int(stuck or misled))
        return won / before if before else 0.0

    def _told(self, chosen: Bools) -> tuple[list[str], str]:
        order = [i for i in np.argsort(-np.abs(self.goals.residuals(self.found)), kind="stable") if chosen[i]]
        lines = (f"\n  {self.goals.names[i]}: {self.found[i]:.7g}, for {self.goals.values[i]:.7g}" for i in order)
        return [self.goals.names[i] for i in order], "".join(lines)

    def _endless(self) -> NoEstimateError:
        """Name the targets that are met only in the limit, as a share of 0 is."""
        left = self._response_left
        names, lines = self._told(left <= max(left.min() ** 0.5, left.min()))
        return NoEstimateError(UNMET, names, f"They only come nearer as a parameter grows without end:{lines}")

    def _unmet(self) -> NoEstimateError:
        """Name the hard targets that are left over, and tell a contradiction from a value out of reach."""
        hard, residuals = self.goals.hard, np.where(self.goals.hard, self.goals.residuals(self.found), 0.0)
        left, sizes, _ = np.linalg.svd((self.first * self.units)[hard])
        tied = np.zeros(len(hard), bool)  # whether a target's slopes were a combination of others' from the start
        null = left[:, (sizes > _SINGULAR * sizes[0]).sum() :]
        tied[hard] = (np.abs(null).max(axis=1, initial=0) > 1e-5) & self.first[hard].any(axis=1)
        worst, missed = int(np.abs(residuals).argmax()), self.goals.misses(self.found) > TOLERANCE / 100
        if tied[worst]:
            tied[hard] = np.abs(null @ null[hard[:worst].sum()]) > 1e-6
            names, lines = self._told(tied & missed)
            if len(names) > 1:
                advice = "The adjusted parameters cannot move these apart. Make them agree, or give some a std_error."
                return NoEstimateError(CONTRADICTORY, names, f"{advice} The nearest found:{lines}")
        names, lines = self._told(hard & (np.abs(residuals) >= np.abs(residuals[worst]) / 4))
        cause = "No values of the adjusted parameters reach them"
        if not self.first[worst].any():
            cause = f"No adjusted parameter has any effect on {names[0]}"
        elif (self.point == self.bounds).any():
            cause += " within their bounds"
        return NoEstimateError(UNMET, names, f"{cause}. The nearest found:{lines}")
