"""This module measures a nested model's Hessian H on subsamples, and corrects it by sweeps of everyone.

A standard error depends, to first order, only on the curvature d' H d along its own column d of the inverse. A backward
sweep, which costs a third of a gradient, gives that curvature exactly, and with it every day's score along d:

    d' H d = -2 (LL(theta + h d) - LL(theta) - h g' d) / h^2

The rest of H comes from differences of the gradient on subsamples. Their weights are calibrated (Deville and Särndal,
1992) to everyone's total features and scores, which explain most of a day's Hessian. The subsamples are independent,
so a jackknife over them measures the error that is left.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Floats, cluster_sums
from logsum.core.errors import RangeError
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.scoring.sample import Sample
from logsum.run.progress import describe

_STEP = 2e-3  # standard errors: truncation is then below 1e-3, and rounding near 1e-6
_RIDGE = 0.05  # on the calibration, since a subsample may lack a rare feature
_GROUPS_A_PARAMETER, _FEWEST_GROUPS = 5, 160  # in a subsample
_FEWEST_SUBSAMPLES, _MOST_SUBSAMPLES = 3, 6  # a jackknife over two is too often low
_VERIFIED = 3  # standard errors that get a sweep along their final direction, whatever the jackknife says
_LEAST_CURVATURE = 0.02  # of the guide's, in any direction; below it, the maximum itself is in doubt


class Measured(NamedTuple):
    log_likelihood: float
    hessian: Floats
    scores: Floats  # [day, parameter]
    errors: Floats  # [parameter] the relative standard deviation of its standard errors
    days: int  # in the subsamples


def subsample_size(parameters: int) -> int:
    """Return the groups in one subsample."""
    return max(_GROUPS_A_PARAMETER * parameters, _FEWEST_GROUPS)


def from_subsamples(
    sample: Sample, theta: Floats, guide: Floats, hessian_of: Callable[[Sample], Floats], allowed: float
) -> Measured | None:
    """Add directions and subsamples until the errors are `allowed`. Return None where the maximum is in doubt."""
    try:
        known, parts = _Curvatures(sample, theta, guide), []
        verified: set[int] = set()
        if not _is_clear(known.outer, guide):
            return None
        hessians: list[Floats] = []
        while len(hessians) < _MOST_SUBSAMPLES:
            parts.append(known.subsample(subsample_size(len(theta)), len(hessians) + 1))
            hessians.append(hessian_of(parts[-1]))
            if len(hessians) < _FEWEST_SUBSAMPLES:
                continue
            while _is_clear(hessian := known.corrected(np.mean(hessians, axis=0)), guide):
                errors = known.errors(hessians)
                worst = int(np.where([index in verified for index in range(len(theta))], -1, errors).argmax())
                is_fine = errors[worst] <= allowed and len(verified) >= _VERIFIED
                if (
                    is_fine
                    or worst in verified
                    or len(verified) > (len(hessians) - 1) * max(len(theta) // 6, _VERIFIED)
                ):
                    break
                verified.add(worst)
                known.verify(hessian, worst)
            else:
                return None
            if errors.max() <= allowed:
                break
    except RangeError:  # at the edge of the values that have a meaning
        return None
    return Measured(known.here.log_likelihood, hessian, known.scores, errors, sum(len(part.weights) for part in parts))


def _is_clear(matrix: Floats, guide: Floats) -> bool:
    from scipy.linalg import eigvalsh

    return bool(np.isfinite(matrix).all() and eigvalsh(matrix, guide)[0] > _LEAST_CURVATURE)


class _Curvatures:
    """These are everyone's exact scores at `theta`, and the exact curvatures along some directions."""

    def __init__(self, sample: Sample, theta: Floats, guide: Floats) -> None:
        self.sample, self.theta, self.guide, self.here = sample, theta, guide, sample.sweep(theta)
        self._directions: list[Floats] = []
        self._exact: list[float] = []
        inverse = np.linalg.inv(guide)
        self.scores = np.column_stack([self._along(column) for column in inverse]) @ guide  # [day, parameter]
        self.outer = self.scores.T * sample.weights @ self.scores
        by_cluster = cluster_sums(sample.weights[:, None] * self.scores, sample.clusters)
        self._clustered = by_cluster.T @ by_cluster
        features = sample.features(sample.model.at(theta, sample.tasks))[:, :-EXTRA_COLUMNS]
        self._known = _orthonormal(np.column_stack([np.ones(len(features)), features, self.scores]), sample.weights)

    def _along(self, direction: Floats) -> Floats:
        """Note the curvature along a direction, and return the days' scores along it."""
        describe(f"standard errors: sweep {len(self._exact) + 1} of about {len(direction) + _VERIFIED}")
        length = np.sqrt(direction @ self.guide @ direction)
        there = self.sample.sweep(self.theta + _STEP / length * direction, False)
        slopes = (there.log_likelihoods - self.here.log_likelihoods) / _STEP
        self._directions.append(direction / length)
        self._exact.append(2 * (self.here.gradient @ direction / length - self.sample.weights @ slopes) / _STEP)
        return slopes * length

    def verify(self, hessian: Floats, parameter: int) -> None:
        """Measure the curvature between the two directions on which its plain and its robust error depend."""
        inverse = np.linalg.inv(hessian)
        plain, robust = inverse[parameter], inverse @ self._clustered @ inverse[parameter]
        self._along(plain + robust * plain[parameter] / max(robust[parameter], 1e-300))

    def subsample(self, size: int, seed: int) -> Sample:
        """Return about `size` groups, whose weighted features and scores add up to everyone's."""
        days, weights = self.sample.choose(size, seed)
        known = self._known[days]
        gap, spread = self.sample.weights @ self._known - weights @ known, known.T * weights @ known
        return self.sample.part(days, weights * (1 + known @ np.linalg.solve(spread + _RIDGE * np.eye(len(gap)), gap)))

    def corrected(self, hessian: Floats) -> Floats:
        """Return the Hessian nearest to this one, in the guide's metric, that has the exact curvatures."""
        directions = np.array(self._directions)
        gaps, duals = self._exact - (directions @ hessian * directions).sum(axis=1), directions @ self.guide
        overlaps = np.square(duals @ directions.T) + 1e-5 * np.eye(len(gaps))
        return hessian + duals.T * np.linalg.solve(overlaps, gaps) @ duals

    def errors(self, hessians: list[Floats]) -> Floats:
        """Return each parameter's larger relative error, in its plain or robust standard error, by the jackknife."""
        count, whole = len(hessians), np.sum(hessians, axis=0)

        def log_errors(hessian: Floats) -> Floats:
            inverse = np.linalg.inv(self.corrected(hessian))
            with np.errstate(all="ignore"):
                return np.log([inverse.diagonal(), (inverse @ self._clustered @ inverse).diagonal()]) / 2

        others = np.array([log_errors((whole - own) / (count - 1)) for own in hessians])
        biases = (count - 1) * (others.mean(axis=0) - log_errors(whole / count))
        squares = np.nan_to_num((count - 1) * others.var(axis=0) + biases**2, nan=1.0).max(axis=0)
        return np.sqrt(np.maximum(squares, squares.mean()))  # so few subsamples may agree by chance


def _orthonormal(columns: Floats, weights: Floats) -> Floats:
    """Return a basis of the columns that is orthonormal under the weights."""
    columns = columns / np.maximum(np.sqrt(weights @ columns**2), 1e-300)
    sizes, axes = np.linalg.eigh(columns.T * weights @ columns)
    return columns @ (axes[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9]))
