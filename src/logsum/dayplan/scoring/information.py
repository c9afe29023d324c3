"""This module measures the Hessian and the days' scores, for standard errors.

Along one direction, a tiny step gives both: the change in the exact gradient, and in each day's log-probability. That
costs one gradient a direction. Where all directions would take long, a plain logit's covariance of drawn plans serves
instead, with exact directions for the parameters that do not enter linearly. Its sampling error is measured for each
standard error, and any that it leaves too uncertain gets its exact direction.
Rare events cause most of that error, so the plans are drawn under a tilt that makes them commoner.
A nested model turns to `subsamples` instead.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, cluster_sums
from logsum.core.likelihood import Information, effective_clusters
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.scoring.diaries import DiaryValues
from logsum.dayplan.scoring.moments import Drawing, Moments
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.scoring.subsamples import from_subsamples, subsample_size
from logsum.run.progress import describe

_EXACT_SECONDS = 8.0  # nominal, on one core
_STEP = 2e-6  # standard errors: truncation and rounding are then both near 1e-6
ALLOWED_ERROR = 0.006  # a standard error's relative standard deviation, so that 2% is over three of them
ROBUST_FACTOR = 1.5  # the sandwich has the Hessian twice, and noise in its filling: (4 + 2) / 4 times the variance
_MOST_DRAWS_A_TASK = 600_000  # whose trips are in memory together
_SUBSAMPLES_IN_ALL = 10  # in a smaller sample, subsamples save too little
_PILOT_DRAWS = 80_000


@dataclass(frozen=True)
class Derivatives:
    log_likelihood: float
    hessian: Floats
    scores: Floats  # [day, parameter]
    biases: Floats  # what the noise in `scores` adds to the two sums of squared scores
    draws: int = 0


def measure_information(
    sample: Sample, theta: Floats, guide: Floats, exact: bool, allowed: float | None = None
) -> Information:
    """Measure what standard errors need. `guide` is a positive definite Hessian from nearby."""
    size, spec, allowed = len(theta), sample.model.region.spec, allowed or ALLOWED_ERROR
    directions = np.linalg.inv(guide)  # a standard error depends, to first order, on the Hessian along its column only
    errors, uncertain, curved = np.zeros(size), np.ones(size, bool), np.zeros(size, bool)
    estimate = Derivatives(0.0, guide, np.zeros((len(sample.weights), size)), np.zeros((2, size, size)))
    groups, days = np.count_nonzero(sample.masses), 0
    if not (exact or sample.nested) and size * sample.seconds > _EXACT_SECONDS:
        observed = sample.observed(sample.model.at(theta, sample.tasks), covariance=True)
        lost = observed.covariance[:-EXTRA_COLUMNS, :-EXTRA_COLUMNS]  # to what the diaries leave open
        estimate, errors = _from_draws(
            sample, theta, directions, observed, *plan_draws(sample, theta, guide, directions, lost, allowed)
        )
        uncertain, curved = ~(errors <= allowed), np.isin(spec.parameters.names, spec.nonlinear_parameters())
    elif not exact and size * sample.seconds > _EXACT_SECONDS and groups >= _SUBSAMPLES_IN_ALL * subsample_size(size):
        blank = estimate

        def hessian_of(part: Sample) -> Floats:
            return made_exact(
                part, theta, replace(blank, scores=blank.scores[: len(part.weights)]), guide, directions
            ).hessian

        if found := from_subsamples(sample, theta, guide, hessian_of, allowed):
            estimate = replace(blank, log_likelihood=found.log_likelihood, hessian=found.hessian, scores=found.scores)
            errors, uncertain, days = found.errors, ~(found.errors <= allowed), found.days
    if uncertain.any() or curved.any():
        wanted = directions if uncertain.all() else np.hstack([np.eye(size)[:, curved], directions[:, uncertain]])
        estimate = made_exact(sample, theta, estimate, guide, wanted[:, :size])
    weighted = sample.weights[:, None] * estimate.scores
    by_cluster = cluster_sums(weighted, sample.clusters)
    return Information(
        estimate.log_likelihood,
        estimate.hessian,
        weighted.T @ estimate.scores - estimate.biases[0],
        by_cluster.T @ by_cluster - estimate.biases[1],
        draws=0 if uncertain.all() else estimate.draws,
        days=0 if uncertain.all() else days,
        error=float(errors[~uncertain].max(initial=0.0)),
        clusters=effective_clusters(sample.weights, sample.clusters),
    )


def _errors(moments: Moments, directions: Floats, lost: Floats | float) -> Floats:
    """Return each standard error's relative standard deviation, or NaN if no drawn plan bears on it."""
    hessian = np.asarray(moments.covariance)[:-EXTRA_COLUMNS, :-EXTRA_COLUMNS] - lost
    with np.errstate(all="ignore"):
        return np.sqrt(ROBUST_FACTOR * moments.noise) / np.abs((directions * (hessian @ directions)).sum(axis=0))


def plan_draws(
    sample: Sample, theta: Floats, guide: Floats, directions: Floats, lost: Floats | float, allowed: float | None = None
) -> tuple[int, Floats | None]:
    """Choose by trials how many plans to draw and under what tilt, for the cheapest mix with exact directions."""
    describe("standard errors: trial draws")
    groups = int(np.count_nonzero(sample.masses))
    pilot = sample.thinned(min(groups // 6, 1024)) if groups >= 1536 else sample
    counts = pilot.draw_counts(_PILOT_DRAWS // 4 if allowed and allowed > 4 * ALLOWED_ERROR else _PILOT_DRAWS)
    plain = pilot.sweep(theta, False, Drawing(counts, 1, directions=directions, keep=True))
    tilt = _fit_tilt(plain.moments, guide / sample.masses.sum(), directions)
    tilted = pilot.sweep(theta, False, Drawing(counts, 2, tilt, plain.logsums, directions))
    most = _MOST_DRAWS_A_TASK * sample.masses.sum() / max(sample.masses[task.groups].sum() for task in sample.tasks)
    plans = []
    for trial, its_tilt in ((plain, None), (tilted, tilt)):
        errors = np.sort(
            np.nan_to_num(_errors(trial.moments, directions, lost * pilot.masses.sum() / sample.masses.sum()), nan=1e3)
        )[::-1]
        needed = 1.3 * counts.sum() * (errors / (allowed or ALLOWED_ERROR)) ** 2  # if the worst i get exact directions
        sweeps = np.arange(len(needed)) + (np.arange(len(needed)) > 0) + (its_tilt is not None) / 3
        costs = np.where(needed <= most, needed * sample.draw_seconds + sweeps * sample.seconds, np.inf)
        plans.append((costs.min(), max(int(min(needed[costs.argmin()], most)), 16 * groups), its_tilt))
    return min(plans, key=lambda plan: plan[0])[1:]


def _fit_tilt(pilot: Moments, covariance: Floats, directions: Floats) -> Floats:
    """Find the change of parameters that makes the largest errors smallest, going by reweighted trial draws."""
    from scipy.optimize import minimize

    features, weights = map(np.concatenate, zip(*pilot.kept, strict=True))
    weights, whitening = weights / weights.sum(), np.linalg.inv(np.linalg.cholesky(covariance)).T
    squares = np.square(features @ (directions / np.sqrt(directions.diagonal())).astype(np.float32))
    squares /= np.maximum(weights @ squares, 1e-30).astype(np.float32)
    noise = np.square(squares, out=squares)

    def objective(whitened: Floats) -> tuple[float, Floats]:
        raised = np.clip(features @ (whitening @ whitened).astype(np.float32), -30, 30)
        drawn, counted = weights * np.exp(raised), weights * np.exp(-raised)
        variances = (counted.astype(np.float32) @ noise).astype(float) + 1
        worst = variances**3 / (variances**4).sum()  # the slope of a smooth maximum
        slope = drawn / drawn.sum() - counted * (noise @ worst.astype(np.float32))
        value = np.log(drawn.sum()) + np.log((variances**4).sum()) / 4 + whitened @ whitened / 2
        return value, whitening.T @ (slope.astype(np.float32) @ features) + whitened

    start = np.zeros(len(covariance))
    return whitening @ minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxfun": 30}).x


def _from_draws(
    sample: Sample, theta: Floats, directions: Floats, observed: DiaryValues, total: int, tilt: Floats | None
) -> tuple[Derivatives, Floats]:
    describe("standard errors: drawing plans")
    counts = sample.draw_counts(total)
    clusters = np.arange(len(sample.groups)) if sample.clusters is None else sample.clusters
    shares = pd.Series(sample.weights).groupby([sample.groups, clusters]).sum()
    squared_shares = np.bincount(shares.index.get_level_values(0), shares.to_numpy() ** 2, len(counts))
    drawing = Drawing(counts, 3, directions=directions, noise_weights=(sample.masses, squared_shares))
    if tilt is None:
        here = swept = sample.sweep(theta, False, drawing)
    else:
        here = sample.sweep(theta, False)
        swept = sample.sweep(theta, False, replace(drawing, tilt=tilt, logsums=here.logsums))
    hessian, biases = (
        np.asarray(matrix)[..., :-EXTRA_COLUMNS, :-EXTRA_COLUMNS]
        for matrix in (swept.moments.covariance, swept.moments.mean_noise)
    )
    lost, scores = observed.covariance[:-EXTRA_COLUMNS, :-EXTRA_COLUMNS], observed.means - swept.means[sample.groups]
    estimate = Derivatives(here.log_likelihood, hessian - lost, scores[:, :-EXTRA_COLUMNS], biases, int(counts.sum()))
    return estimate, _errors(swept.moments, directions, lost)


def made_exact(sample: Sample, theta: Floats, estimate: Derivatives, guide: Floats, directions: Floats) -> Derivatives:
    root = np.linalg.cholesky(guide).T
    whitened = np.linalg.qr(root @ directions)[0]
    basis, dual = np.linalg.solve(root, whitened), root.T @ whitened  # each of `basis` is one standard error long
    here = sample.sweep(theta)
    products, scores = np.empty_like(basis), np.empty((len(sample.weights), basis.shape[1]))
    for index, direction in enumerate(basis.T):
        describe(f"standard errors: direction {index + 1} of {basis.shape[1]}")
        of_days, of_gradient = sample.differences(theta, here, _STEP * direction)
        scores[:, index], products[:, index] = of_days / _STEP, -of_gradient / _STEP
    rest = np.eye(len(theta)) - basis @ dual.T
    across = rest.T @ products @ dual.T
    hessian = rest.T @ estimate.hessian @ rest + across + across.T + dual @ (basis.T @ products) @ dual.T
    return replace(
        estimate,
        log_likelihood=here.log_likelihood,
        hessian=(hessian + hessian.T) / 2,
        scores=estimate.scores @ rest + scores @ dual.T,
        biases=rest.T @ estimate.biases @ rest,
    )
