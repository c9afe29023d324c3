"""This module gives the optimiser the exact likelihood of observed days.

Its value and gradient are exact. The Hessian that guides the steps is rough. In a plain logit it is the covariance of
the features of drawn plans, less that within the diaries. In a nested model it is the outer product of some days'
scores, found by differences.
"""

import hashlib
from dataclasses import replace
from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import RangeError
from logsum.core.formula.tree import variables
from logsum.core.likelihood import Evaluation, Information
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, SLACK
from logsum.dayplan.scoring.information import measure_information
from logsum.dayplan.scoring.moments import Drawing
from logsum.dayplan.scoring.sample import Sample, Swept
from logsum.dayplan.sweep.utilities import Utilities

_FREE = slice(-EXTRA_COLUMNS)
_SMALLEST_WARM_UP = 48  # groups
_FEWEST_NEIGHBOURHOODS = 8
_GUIDE_GROUPS = 8  # for each parameter, whose scores guide the steps of a nested model
_WARM_UP_ERROR = 0.05  # of a standard error, where the Hessian serves only to find a saddle
_BACKWARD_SHARE = 0.3  # of a gradient's time
_ENTROPY = 3.0  # of a typical choice within a nest, which is what a unit of its scale adds to utility
_RIDGE_REASON = (
    "Every minute of the day is spent in a stay or on a trip, and these put a rate on all of them, so only the "
    "rounding of trip times to steps tells them apart. Fix one of them, such as the rate at home."
)


class DayPlanLikelihood:
    """This is the likelihood of a sample of days. Its units are first taken at `start`."""

    def __init__(self, sample: Sample, start: Floats, allowed_error: float | None = None) -> None:
        self.sample, self.model, self.start, self.allowed_error = sample, sample.model, start, allowed_error
        # Plans that differ only in their times bend the likelihood little. The search still looks for a saddle.
        alike = not sample.nested and (sample.graphs is None or sample.graphs.timing_only)
        self.seconds, self.concave = sample.seconds, self.model.linear and alike
        self._draws = max(40 * self.model.columns, int(0.12 * self.seconds / sample.draw_seconds))
        self.hessian_seconds = sample.draw_counts(self._draws).sum() * sample.draw_seconds
        if sample.nested:
            self.hessian_seconds = len(start) * _BACKWARD_SHARE * self._guides.seconds
        elif sample.graphs is not None:
            self.hessian_seconds += 1e-8 * self.model.columns * len(sample.graphs.departures)

    @cached_property
    def _guides(self) -> Sample:
        size = max(_GUIDE_GROUPS * len(self.start), 256)
        return self.sample.thinned(size) if np.count_nonzero(self.sample.masses) > 1.5 * size else self.sample

    def _units(self, utilities: Utilities) -> tuple[Floats, Floats]:
        """Return the scale and the metric at some parameter values. The scale is 0 for what has no effect there."""
        features = self.sample.features(utilities)[:, _FREE]
        scale = np.sqrt(np.einsum("ij,ij->j", features, features) / np.maximum(np.count_nonzero(features, axis=0), 1))
        scale = scale if scale.all() else np.where(scale > 0, scale, self.model.term_sizes(utilities))
        of_nests = _ENTROPY * np.abs(utilities.scale_slopes[:, _FREE] / utilities.scales[:, None]).max(axis=0)
        spread = np.cov(self.sample.features(utilities), rowvar=False, bias=True)[_FREE, _FREE]
        return np.hypot(scale, of_nests), spread + np.diag(of_nests**2)

    @cached_property
    def _first_units(self) -> tuple[Floats, Floats]:
        try:
            scale, spread = self._units(self.model.at(self.start, self.sample.tasks))
        except RangeError:
            if self.concave:
                raise
            scale, spread = np.zeros(len(self.start)), np.zeros((len(self.start),) * 2)
        scale = np.where(scale > 0, scale, 1.0)
        return scale, spread + np.diag(0.02 * scale**2)

    @property
    def scale(self) -> Floats:
        return self._first_units[0]

    @property
    def metric(self) -> Floats:
        return self._first_units[1]

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        """Offer the given values, and the same with zeros for the parameters that enter linearly."""
        spec = self.model.region.spec
        return [
            given,
            np.where(np.isin(spec.parameters.names, spec.nonlinear_parameters()), given, np.clip(0.0, *bounds)),
        ]

    def value(self, theta: Floats) -> float:
        """Return the log-likelihood alone, which takes only the backward sweep."""
        found = self.sample.sweep(theta, gradient=False).log_likelihood
        return found if np.isfinite(found) else -np.inf

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        sample = self.sample
        drawing = Drawing(sample.draw_counts(self._draws)) if hessian and not sample.nested else None
        swept = sample.sweep(theta, drawing=drawing, covariance=drawing is not None)
        found = Evaluation(swept.log_likelihood, swept.gradient)
        if not hessian:
            return found
        if not self.concave:
            scale, spread = self._units(self.model.at(theta, sample.tasks))
            found = replace(found, scale=scale, metric=spread + np.diag(0.02 * scale**2))
        if swept.observed is None:
            return self._with_outer_product(theta, found, swept)
        covariance, residuals = np.asarray(swept.moments.covariance), swept.observed.means - swept.means[sample.groups]
        ridge, matrix = self._rounding_ridge(covariance + residuals.T @ residuals), covariance[_FREE, _FREE]
        if sample.graphs is not None:
            sizes = np.outer(self.scale, self.scale)
            curvatures, axes = np.linalg.eigh((matrix - swept.observed.covariance[_FREE, _FREE]) / sizes)
            matrix = axes * np.abs(curvatures) @ axes.T * sizes
        return replace(found, hessian=matrix, ridge=ridge, ridge_reason=_RIDGE_REASON)

    def _with_outer_product(self, theta: Floats, found: Evaluation, swept: Swept) -> Evaluation:
        guides = self._guides
        assert found.scale is not None and found.metric is not None
        here = swept if guides is self.sample else guides.sweep(theta, False)
        steps = 1e-6 / np.where(found.scale > 0, found.scale, 1.0)
        scores = np.column_stack([guides.differences(theta, here, step, False)[0] for step in np.diag(steps)]) / steps
        shares = guides.weights / guides.weights.sum()
        scores -= shares @ scores
        # What few days tell is filled in from the spread of all days' features.
        outer = (scores.T * shares) @ scores + min(len(theta) / len(shares), 0.5) / 4 * found.metric
        drawn = self.model.simulate(
            theta, persons := np.resize(guides.persons, 20 * self.model.columns), np.arange(len(persons)), 0
        )
        features = self.model.features(drawn, self.model.at(theta, guides.tasks))
        ridge = self._rounding_ridge(np.cov(features, rowvar=False))
        return replace(found, hessian=self.sample.weights.sum() * outer, ridge=ridge, ridge_reason=_RIDGE_REASON)

    @cached_property
    def _rates_and_others(self) -> tuple[Bools, Bools]:
        """Flag the parameters that are rates per minute, and those that do not read `slack`."""
        spec = self.model.region.spec
        rates = {term.parameter for activity in spec.activities for term in activity.per_minute}
        slack = {term.parameter for mode in spec.modes for term in mode.utility if "slack" in variables(term.feature)}
        names = spec.parameters.names
        return np.array([name in rates for name in names]), np.array([name not in slack for name in names])

    def _rounding_ridge(self, spread: Floats) -> tuple[int, ...]:
        """Find parameters, with a rate among them, whose features add up to nothing but a day's slack."""
        rates, others = self._rates_and_others
        sizes = np.sqrt(spread.diagonal())
        used = np.flatnonzero(others & (sizes[_FREE] > 1e-9 * self.scale))
        if not rates[used].any() or sizes[SLACK] < 1e-6:
            return ()
        with_slack = spread[used, SLACK] / sizes[used] / sizes[SLACK]
        correlations = spread[np.ix_(used, used)] / np.outer(sizes[used], sizes[used])
        loadings = np.linalg.solve(correlations + 1e-13 * np.eye(len(used)), with_slack)
        ridge = used[np.abs(loadings) > 1e-4]
        return tuple(ridge.tolist()) if with_slack @ loadings > 1 - 1e-7 and rates[ridge].any() else ()

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        return measure_information(self.sample, theta, guide, exact, self.allowed_error)

    def warm_ups(self) -> list["DayPlanLikelihood"]:
        sizes, size = [], int(np.count_nonzero(self.sample.masses)) // 4
        # A neighbourhood's persons are alike, and are taken together.
        shared = [len(task.groups) for task in self.sample.tasks if task.landmarks]
        least = _FEWEST_NEIGHBOURHOODS * sum(shared) // max(len(shared), 1)
        while size >= max(_SMALLEST_WARM_UP, least / 2, self.model.columns * (1.5 if self.sample.nested else 1)):
            sizes.append(max(size, least))
            size //= 4
        return [DayPlanLikelihood(self.sample.thinned(size), self.start, _WARM_UP_ERROR) for size in reversed(sizes)]

    def stages_on_nearest_plans(self) -> list["DayPlanLikelihood"]:
        """Return the warm-ups by which release 0.2 fitted rounded diaries, and none for any other model."""
        sample, spec = self.sample, self.model.region.spec
        if not spec.depart_resolution or spec.day.interpolated or sample.nested or not self.model.linear:
            return []
        nearest = DayPlanLikelihood(Sample(self.model, sample.plans, None, sample.weights, sample.clusters), self.start)
        return [*nearest.warm_ups(), nearest]

    def fingerprint(self) -> str:
        region, sample, spec = self.model.region, self.sample, self.model.region.spec
        digest = hashlib.sha256(repr((spec.day, spec.modes, spec.activities)).encode())
        skims = [array for skim in region.skims.values() for array in (skim.matrices, skim.variant_at)]
        columns = [*region.zone_columns.values(), *region.person_columns.values()]
        observed = [
            sample.features(self.model.at(self.start)) if self.model.linear else sample.plans.trips,
            sample.weights,
        ]
        if graphs := sample.graphs:
            observed += [graphs.arrivals, graphs.departures, graphs.log_shares, graphs.trips]
        for array in (*skims, *columns, sample.persons, *observed):
            digest.update(np.ascontiguousarray(array).data)
        # Only what format 1 first had no key for, so that its checkpoints keep their fingerprints.
        stays = [(a.loop, a.starts_day, a.ends_day) for a in spec.activities]
        if (
            spec.day.interpolated
            or spec.nests
            or stays != [(() if a.at else None, None, None) for a in spec.activities]
        ):
            digest.update(repr((spec.day.interpolated, spec.nests, stays)).encode())
        return digest.hexdigest()
