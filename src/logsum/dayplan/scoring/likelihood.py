"""The exact likelihood of observed day plans.

Utility is linear, so the log-likelihood is concave, its gradient is the observed features minus the expected ones,
and minus its Hessian is the covariance of the features.
"""

import hashlib
from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.formula.tree import variables
from logsum.core.likelihood import Evaluation, Information
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, SLACK
from logsum.dayplan.scoring.information import measure_information
from logsum.dayplan.scoring.moments import Drawing
from logsum.dayplan.scoring.sample import Sample

_SMALLEST_WARM_UP = 48  # groups
_RIDGE_REASON = (
    "Every minute of the day is spent in a stay or on a trip, and these put a rate on all of them, so only the "
    "rounding of trip times to steps tells them apart. Fix one of them, such as the rate at home."
)


class DayPlanLikelihood:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.model = sample, sample.model
        self.seconds = sample.seconds
        self._draws = max(40 * self.model.columns, int(0.12 * self.seconds / sample.draw_seconds))
        self.hessian_seconds = sample.draw_counts(self._draws).sum() * sample.draw_seconds

    @cached_property
    def scale(self) -> Floats:
        features = self.sample.features[:, :-EXTRA_COLUMNS]
        squares = np.einsum("ij,ij->j", features, features) / np.maximum(np.count_nonzero(features, axis=0), 1)
        return np.sqrt(squares) if squares.all() else np.where(squares > 0, np.sqrt(squares), self.model.term_sizes())

    @cached_property
    def metric(self) -> Floats:
        observed = np.cov(self.sample.features, rowvar=False, bias=True)[:-EXTRA_COLUMNS, :-EXTRA_COLUMNS]
        return observed + np.diag(0.02 * self.scale**2)

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        return [given, np.clip(0.0, *bounds)]

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        sample = self.sample
        if not hessian:
            swept = sample.sweep(theta)
            return Evaluation(swept.log_likelihood, swept.gradient)
        swept = sample.sweep(theta, drawing=Drawing(sample.draw_counts(self._draws)))
        covariance, residuals = np.asarray(swept.moments.covariance), sample.features - swept.means[sample.groups]
        ridge = self._rounding_ridge(covariance + residuals.T @ residuals)
        matrix = covariance[:-EXTRA_COLUMNS, :-EXTRA_COLUMNS]
        return Evaluation(swept.log_likelihood, swept.gradient, matrix, ridge, _RIDGE_REASON)

    @cached_property
    def _rates_and_others(self) -> tuple[Bools, Bools]:
        """Which parameters are rates per minute, and which do not read `slack`."""
        spec = self.model.region.spec
        rates = {term.parameter for activity in spec.activities for term in activity.per_minute}
        slack = {term.parameter for mode in spec.modes for term in mode.utility if "slack" in variables(term.feature)}
        names = spec.parameters.names
        return np.array([name in rates for name in names]), np.array([name not in slack for name in names])

    def _rounding_ridge(self, spread: Floats) -> tuple[int, ...]:
        """Parameters, with a rate among them, whose features add up to nothing but a day's slack."""
        rates, others = self._rates_and_others
        sizes = np.sqrt(spread.diagonal())
        used = np.flatnonzero(others & (sizes[:-EXTRA_COLUMNS] > 1e-9 * self.scale))
        if not rates[used].any() or sizes[SLACK] < 1e-6:
            return ()
        with_slack = spread[used, SLACK] / sizes[used] / sizes[SLACK]
        correlations = spread[np.ix_(used, used)] / np.outer(sizes[used], sizes[used])
        loadings = np.linalg.solve(correlations + 1e-13 * np.eye(len(used)), with_slack)
        ridge = used[np.abs(loadings) > 1e-4]
        return tuple(ridge.tolist()) if with_slack @ loadings > 1 - 1e-7 and rates[ridge].any() else ()

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        return measure_information(self.sample, theta, guide, exact)

    def warm_ups(self) -> list["DayPlanLikelihood"]:
        sizes, size = [], int(np.count_nonzero(self.sample.masses)) // 4
        while size >= max(_SMALLEST_WARM_UP, self.model.columns):
            sizes.append(size)
            size //= 4
        return [DayPlanLikelihood(self.sample.thinned(size)) for size in reversed(sizes)]

    def fingerprint(self) -> str:
        region, sample = self.model.region, self.sample
        digest = hashlib.sha256(repr((region.spec.day, region.spec.modes, region.spec.activities)).encode())
        skims = [array for skim in region.skims.values() for array in (skim.matrices, skim.variant_at)]
        columns = [*region.zone_columns.values(), *region.person_columns.values()]
        for array in (*skims, *columns, sample.persons, sample.features, sample.weights):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
