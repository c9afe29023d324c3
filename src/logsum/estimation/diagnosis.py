"""This module tests whether the point where the search stopped is a maximum that the data pins down.

A direction is suspect if the Hessian has next to no curvature along it, or the wrong sign, or if no observation's
score has a part in it (Rothenberg, 1971). The exact likelihood decides. If it rises along the direction, the point is
a saddle. If it falls on neither side, the parameters are not identified; if on one only, there is no finite maximum.
Where the likelihood is not concave a ridge may bend, so the other parameters are estimated again on each side.

Directions are [parameter]. Times `scale`, they are in units of utility, and are then called units.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import RangeError
from logsum.core.likelihood import Information, Likelihood
from logsum.estimation.newton import RARE, Point, evaluate, value_at
from logsum.estimation.quasi_newton import search_for
from logsum.run.progress import describe

_FAR = 200.0  # utility: no test needs to go further
_WEAK = 1e-5  # curvature per squared unit of utility
_LEVEL = 1e-3  # a change in the log-likelihood that counts as none
_CLEAR_FALL = 0.05, 2.0  # near enough for a bent ridge to be found again, and far enough to tell it from a maximum


@dataclass(frozen=True)
class Diagnosis:
    """This says what keeps a point from being a strict, finite maximum."""

    flat: Bools  # [parameter] on a ridge
    rising: list[Floats]  # directions in which the likelihood never falls
    at_edge: tuple[int, ...] = ()  # parameters along which it does not fall before the domain ends


class _Curvature:
    """This holds the Hessian of the `tested` parameters, in units of utility, and the directions in doubt."""

    def __init__(self, theta: Floats, information: Information, scale: Floats, tested: Bools) -> None:
        self.tested, self.scale, self.position = tested, scale[tested], (theta * scale)[tested]
        block, sizes = np.ix_(tested, tested), np.outer(self.scale, self.scale)
        self.hessian, self.outer = information.hessian[block] / sizes, information.outer[block] / sizes
        self.curvatures, self.axes = np.linalg.eigh(self.hessian)
        self.weak = self.axes[:, self.curvatures < _WEAK]

    def suspects(self, least_share: float = 1e-3) -> list[Floats]:
        """Return the weak units, and those in which the squared scores are under `least_share` of the Hessian."""
        strong = self.curvatures >= _WEAK
        whitening = self.axes[:, strong] / np.sqrt(self.curvatures[strong])
        shares, directions = np.linalg.eigh(whitening.T @ self.outer @ whitening)
        unscored = whitening @ directions[:, shares < least_share]
        return _sparse_basis(self.weak) + (_sparse_basis(np.hstack([self.weak, unscored])) if unscored.size else [])

    def direction(self, unit: Floats) -> Floats:
        """Return the move of one standard error along a unit, or as far as any test needs to go."""
        distance = min(max(abs(unit @ self.hessian @ unit), 1e-30) ** -0.5, max(_FAR, 1.5 * abs(unit @ self.position)))
        direction = np.zeros(len(self.tested))
        direction[self.tested] = distance * unit / self.scale
        return direction

    def drift(self) -> Floats:
        """Return the mix of weak directions along which the search has run off."""
        drift = self.weak @ (self.weak.T @ self.position)
        return drift / max(float(np.linalg.norm(drift)), 1e-300)


def diagnose(likelihood: Likelihood, theta: Floats, information: Information, tested: Bools) -> Diagnosis:
    """Test a concave likelihood, whose ridges are straight, along directions among the `tested` parameters."""
    scale = likelihood.scale
    curvature, flat = _Curvature(theta, information, scale, tested), np.zeros(len(theta), bool)
    rising: list[Floats] = []

    def falls(unit: Floats) -> tuple[Floats, list[float]]:
        describe("testing weak directions")
        direction = curvature.direction(unit)
        return direction, [information.log_likelihood - value_at(likelihood, theta + s * direction) for s in (1, -1)]

    unexplained = []
    for unit in curvature.suspects():
        direction, (ahead, behind) = falls(unit)
        if max(abs(ahead), abs(behind)) < 1e-4:
            flat |= involved(direction * scale)
        elif min(ahead, behind) < 1e-2 * min(max(ahead, behind), 1):
            rising.append(direction if ahead < behind else -direction)
        elif unit @ curvature.hessian @ unit < _WEAK:
            unexplained.append(direction)
    if unexplained:  # several weak directions may rise only in some mix
        direction, (ahead, behind) = falls(curvature.drift())
        if ahead < 1e-2 * min(behind, 1):
            rising.append(direction)
        elif curvature.curvatures[0] < 1e-8:
            flat |= np.any([involved(direction * scale) for direction in unexplained], axis=0)
    return Diagnosis(flat, rising)


def never_chosen(likelihood: Likelihood, point: Point, bounds: Floats) -> Bools:
    """Tell which parameters of a concave likelihood rise without end by themselves. This needs no true Hessian.

    They are those of rare events that never happened, whose slope still points the same way far ahead.
    """
    scale, signs, found = likelihood.scale, np.sign(point.gradient), np.zeros(len(point.theta), bool)
    unbounded = np.isinf(np.where(signs > 0, bounds[1], bounds[0]))
    for index in np.flatnonzero((point.hessian.diagonal() < 2 * RARE * scale**2) & (signs != 0) & unbounded):
        with suppress(RangeError):
            ahead = evaluate(likelihood, point.theta + 40 * signs / scale * (np.arange(len(scale)) == index))
            gain = (ahead.log_likelihood - point.value) / (1 + abs(point.value))
            gone = (
                signs[index] * point.theta[index] * scale[index] > 5
            )  # so far that rounding hides what is left to gain
            rises = gain > (-1e-13 if gone else 1e-13)
            found[index] = rises and signs[index] * ahead.gradient[index] >= 0
    return found


class Surroundings:
    """This probes a likelihood of any shape around `theta`, within the bounds and the domain."""

    def __init__(
        self, likelihood: Likelihood, theta: Floats, information: Information, scale: Floats, bounds: Floats
    ) -> None:
        self.likelihood, self.theta, self.information = likelihood, theta, information
        self.scale, self.bounds = scale, bounds
        self.best, self.gain = theta, 0.0  # the highest point seen

    @property
    def has_higher(self) -> bool:
        return self.gain > _LEVEL

    def leave_saddle(self) -> bool:
        """Look for a higher point along the directions of upward curvature, and tell whether there is one."""
        curvature = _Curvature(self.theta, self.information, self.scale, np.ones(len(self.theta), bool))
        upward = curvature.axes[:, curvature.curvatures < -100 * _WEAK]
        # Their sum leaves several saddles at once. The first parameter that moves goes up, as a spread should.
        units = [unit * np.sign(unit[involved(unit)][0]) for unit in upward.T[:8]]
        directions = [curvature.direction(unit) for unit in units]
        for direction in [np.sum(directions, axis=0)] * (len(units) > 1) + directions:
            describe("leaving a saddle")
            for signed in (direction, -direction):
                self._walk(signed)
            if self.has_higher:
                return True
        return False

    def diagnose(self, tested: Bools) -> Diagnosis:
        """Test the directions among the `tested` parameters. The result is void if a higher point turns up."""
        curvature = _Curvature(self.theta, self.information, self.scale, tested)
        (flat, at_edge), rising = np.zeros((2, len(self.theta)), bool), []
        units, count = curvature.suspects(0.05), curvature.weak.shape[1]
        if count > 1:  # a product of three parameters at 0 rises only if all three move
            for mix in (np.ones(count), *np.random.default_rng(0).standard_normal((2, count))):
                direction = curvature.direction(np.array(units[:count]).T @ mix / np.linalg.norm(mix))
                self._walk(direction)
                self._walk(-direction)
            units += [curvature.drift()] * bool(curvature.drift().any())
        for unit in units:
            if self.has_higher:
                break
            describe("testing weak directions")
            direction = curvature.direction(unit * involved(unit))
            ahead, behind = self._side(direction), self._side(-direction)
            moving = involved(direction * self.scale, 1e-2)  # off the very top of a bent ridge, its line is less sure
            if "edge" in (ahead, behind) and "falls" in (ahead, behind):
                at_edge |= moving
            elif "falls" not in (ahead, behind) and (ahead, behind) != ("blocked", "blocked"):
                flat |= moving
            elif "level" in (ahead, behind):
                rising.append(moving * (direction if ahead == "level" else -direction))
        return Diagnosis(flat, rising, tuple(np.flatnonzero(at_edge).tolist()))

    def _length(self, move: Floats) -> float:
        return float(np.linalg.norm(move * self.scale))

    def _fall(self, theta: Floats) -> float:
        theta = np.clip(theta, *self.bounds)
        return self._noted(theta, value_at(self.likelihood, theta))

    def _noted(self, theta: Floats, value: float) -> float:
        fall = self.information.log_likelihood - value
        if -fall > self.gain + 1e-6 * abs(self.gain):  # of two sides that differ only by rounding, the first stays
            self.best, self.gain = theta, -fall
        return fall

    def higher(self) -> Floats:
        """Return the best point seen, after doubling the move to it for as long as that gains much."""
        for _ in range(12):
            before = self.gain
            if -self._fall(2 * self.best - self.theta) < before + min(before, 0.25):
                break
        return self.best

    def _walk(self, direction: Floats) -> tuple[float, float]:
        """Find a share of the move at which the likelihood has risen, or clearly fallen. Return it and the fall.

        Failing that, it is the furthest share that has a value.
        """
        inside, outside, share, fall_inside, factor = 0.0, np.inf, 1.0, 0.0, 2.0
        furthest = max(_FAR / max(self._length(direction), 1e-300), 1.0)
        for _ in range(24):
            fall = self._fall(self.theta + share * direction)
            if fall < -_LEVEL or _CLEAR_FALL[0] <= fall <= _CLEAR_FALL[1]:
                return share, fall
            inside, outside, fall_inside = (share, outside, fall) if fall < 1 else (inside, share, fall_inside)
            if outside < 1.01 * inside or inside >= 0.99 * furthest:
                break
            factor *= 2
            if outside == np.inf:
                share = min(inside * factor, furthest)
            else:
                share = float(np.sqrt(inside * outside)) if inside else outside / factor
        return inside, fall_inside

    def _side(self, direction: Floats) -> Literal["falls", "level", "edge", "blocked"]:
        """Tell what the likelihood does along a direction, with the other parameters at their best."""
        pivot = int(np.abs(direction * self.scale).argmax())
        if self.theta[pivot] == self.bounds[int(direction[pivot] > 0), pivot]:
            return "blocked"
        share, fall = self._walk(direction)
        if fall < _LEVEL and self._length(share * direction) < 1:
            beyond = np.clip(self.theta + 2 * max(share, 1e-12) * direction, *self.bounds)
            if not share or value_at(self.likelihood, beyond) == -np.inf:
                return "edge"
        predicted = direction @ self.information.hessian @ direction / 2
        if fall >= _LEVEL and not (share == 1 and predicted / 2 < fall < 2 * predicted):
            there, held = np.clip(self.theta + share * direction, *self.bounds), self.bounds.copy()
            held[:, pivot] = there[pivot]
            search = search_for(self.likelihood, held, there)
            point = search.climb(search.begin(there, 1.0), _LEVEL / 100, 40)[0]
            fall = self._noted(point.theta, point.value)
        return "level" if fall < _LEVEL else "falls"


def involved(unit: Floats, share: float = 1e-4) -> Bools:
    """Tell which parameters have a part in a direction that is given in units of utility."""
    return np.abs(unit) > share * np.abs(unit).max()


def _sparse_basis(vectors: Floats) -> list[Floats]:
    """Return unit vectors with the same span, each with a parameter of its own, so that unrelated faults come apart."""
    if not vectors.shape[1]:
        return []
    from scipy.linalg import qr

    vectors = np.linalg.qr(vectors)[0]
    pivots = qr(vectors.T, pivoting=True)[2][: vectors.shape[1]]
    basis = np.linalg.solve(vectors[pivots].T, vectors.T)
    return list(basis / np.linalg.norm(basis, axis=1, keepdims=True))
