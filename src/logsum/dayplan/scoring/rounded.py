"""The likelihood of rounded diaries: the probability of all the plans that fit each.

It is a difference of two logsums, so it need not be concave. Its Hessian is the exact likelihood's, less the covariance
of the features among the fitting plans: the information that rounding lost.
"""

import hashlib
from dataclasses import replace

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.likelihood import Evaluation, Information, Likelihood
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, coefficients
from logsum.dayplan.scoring.chains import Chains, Fitting
from logsum.dayplan.scoring.information import measure_information
from logsum.dayplan.scoring.likelihood import DayPlanLikelihood
from logsum.dayplan.scoring.sample import Sample

_FREE = slice(-EXTRA_COLUMNS)


class RoundedLikelihood:
    def __init__(self, nearest: DayPlanLikelihood, chains: Chains) -> None:
        self.nearest, self.sample, self.chains = nearest, nearest.sample, chains
        self.scale, self.metric, self.starts = nearest.scale, nearest.metric, nearest.starts
        edges = sum(len(level.source) for level in chains.levels)
        self.seconds = nearest.seconds + 1e-7 * edges
        self.hessian_seconds = nearest.hessian_seconds + 1e-8 * edges * chains.columns

    def _gain(self, theta: Floats, fitting: Fitting) -> float:
        """What all the fitting plans add to the log-likelihood of the nearest ones."""
        return float(self.sample.weights @ (fitting.logsums - self.sample.features @ coefficients(theta)))

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        found, fitting = self.nearest.evaluate(theta, hessian), self.chains.solve(theta, self.sample.weights, hessian)
        matrix = None
        if found.hessian is not None and fitting.covariance is not None:
            sizes = np.outer(self.scale, self.scale)
            curvatures, axes = np.linalg.eigh((found.hessian - fitting.covariance[_FREE, _FREE]) / sizes)
            matrix = axes * np.abs(curvatures) @ axes.T * sizes
        gradient = found.gradient + (fitting.expected - self.sample.observed)[_FREE]
        return replace(
            found, log_likelihood=found.log_likelihood + self._gain(theta, fitting), gradient=gradient, hessian=matrix
        )

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        sample, fitting = self.sample, self.chains.solve(theta, self.sample.weights, True)
        assert fitting.by_day is not None and fitting.covariance is not None
        averaged = Sample(sample.model, sample.persons, fitting.by_day, sample.weights, sample.clusters)
        found = measure_information(averaged, theta, guide, exact, lost=fitting.covariance[_FREE, _FREE])
        gain = sample.weights @ (fitting.logsums - fitting.by_day @ coefficients(theta))
        return replace(found, log_likelihood=found.log_likelihood + float(gain))

    def warm_ups(self) -> list[Likelihood]:
        return [*self.nearest.warm_ups(), self.nearest]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.nearest.fingerprint().encode())
        for level in self.chains.levels:
            for array in (level.target, level.log_shares, level.features.data):
                digest.update(array.data)
        return digest.hexdigest()
