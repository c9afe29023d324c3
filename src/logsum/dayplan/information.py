"""The Hessian and the days' scores, for standard errors.

Along one direction, a tiny step gives both: the change in the exact gradient, and in each person's logsum. That
costs one gradient a direction. Where all directions would take long, the covariance of drawn plans serves instead;
its sampling error is measured for each standard error, and any that it leaves too uncertain gets its exact direction.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.likelihood import Information
from logsum.dayplan.columns import EXTRA_COLUMNS
from logsum.dayplan.sample import Sample
from logsum.run.progress import describe

_EXACT_SECONDS = 8.0  # nominal, on one core
_STEP = 2e-6  # standard errors: truncation and rounding are then both near 1e-6
_ALLOWED_ERROR = 0.006  # a standard error's relative standard deviation, so that 2% is over three of them
_ROBUST_FACTOR = 1.5  # the sandwich has the Hessian twice, and noise in its filling: (4 + 2) / 4 times the variance
_MOST_DRAWS_A_TASK = 400_000


@dataclass(frozen=True)
class _Estimate:
    log_likelihood: float
    hessian: Floats
    expected: Floats  # [group, parameter]
    biases: Floats  # what the noise in `expected` adds to the two sums of squared scores
    draws: int = 0


def measure_information(sample: Sample, theta: Floats, guide: Floats, exact: bool) -> Information:
    size = len(theta)
    directions = np.linalg.inv(guide)  # a standard error depends, to first order, on the Hessian along its column only
    errors, uncertain = np.zeros(size), np.ones(size, bool)
    estimate = _Estimate(0.0, guide, np.zeros((len(sample.masses), size)), np.zeros((2, size, size)))
    if not exact and size * sample.seconds > _EXACT_SECONDS:
        estimate, errors = _from_draws(sample, theta, directions, _choose_draws(sample, theta, directions), seed=2)
        uncertain = ~(errors <= _ALLOWED_ERROR)
    if uncertain.any():
        estimate = _made_exact(sample, theta, estimate, guide, directions[:, uncertain])
    scores = sample.features[:, :-EXTRA_COLUMNS] - estimate.expected[sample.groups]
    weighted = sample.weights[:, None] * scores
    by_cluster = weighted if sample.clusters is None else pd.DataFrame(weighted).groupby(sample.clusters).sum().to_numpy()
    return Information(
        estimate.log_likelihood,
        estimate.hessian,
        weighted.T @ scores - estimate.biases[0],
        by_cluster.T @ by_cluster - estimate.biases[1],
        draws=0 if uncertain.all() else estimate.draws,
        error=float(errors[~uncertain].max(initial=0.0)),
    )


def _choose_draws(sample: Sample, theta: Floats, directions: Floats) -> int:
    """The cheapest mix of draws and exact directions, going by a pilot on some of the groups."""
    groups = np.count_nonzero(sample.masses)
    pilot = sample.thinned(groups // 8) if groups >= 2048 else sample
    describe("standard errors: trial draws")
    trial, errors = _from_draws(pilot, theta, directions, 60_000, seed=1)
    needed = np.sort(1.3 * trial.draws * (np.nan_to_num(errors, nan=1e3) / _ALLOWED_ERROR) ** 2)[::-1]
    # Sweeps with draws keep a task's plans in memory at once.
    needed = np.minimum(needed, _MOST_DRAWS_A_TASK * sample.masses.sum() / max(sample.masses[t.groups].sum() for t in sample.tasks))
    costs = needed * sample.draw_seconds + np.arange(len(needed)) * sample.seconds + (np.arange(len(needed)) > 0) * sample.seconds
    return max(int(needed[costs.argmin()]), 16 * groups)


def _from_draws(sample: Sample, theta: Floats, directions: Floats, total: int, seed: int) -> tuple[_Estimate, Floats]:
    counts = sample.draw_counts(total)
    clusters = np.arange(len(sample.groups)) if sample.clusters is None else sample.clusters
    shares = pd.Series(sample.weights).groupby([sample.groups, clusters]).sum()
    squared_shares = np.bincount(shares.index.get_level_values(0), shares.to_numpy() ** 2, len(counts))
    weightings = [sample.masses, *(weights / np.maximum(counts, 1) for weights in (sample.masses, squared_shares))]
    describe("standard errors: drawing plans")
    swept = sample.sweep(theta, False, counts, weightings, directions, seed)
    hessian, *biases = swept.covariances[:, :-EXTRA_COLUMNS, :-EXTRA_COLUMNS]
    with np.errstate(all="ignore"):
        errors = np.sqrt(_ROBUST_FACTOR * swept.noise) / np.abs(np.einsum("ij,ik,kj->j", directions, hessian, directions))
    means = swept.means[:, :-EXTRA_COLUMNS]
    return _Estimate(swept.log_likelihood, hessian, means, np.array(biases), int(counts.sum())), errors


def _made_exact(sample: Sample, theta: Floats, estimate: _Estimate, guide: Floats, directions: Floats) -> _Estimate:
    root = np.linalg.cholesky(guide).T
    whitened = np.linalg.qr(root @ directions)[0]
    basis, dual = np.linalg.solve(root, whitened), root.T @ whitened  # each of `basis` is one standard error long
    here = sample.sweep(theta)
    products, expected = np.empty_like(basis), np.empty((len(here.logsums), basis.shape[1]))
    for index, direction in enumerate(basis.T):
        describe(f"standard errors: direction {index + 1} of {basis.shape[1]}")
        there = sample.sweep(theta + _STEP * direction)
        products[:, index] = (here.gradient - there.gradient) / _STEP
        expected[:, index] = (there.logsums - here.logsums) / _STEP
    rest = np.eye(len(theta)) - basis @ dual.T
    across = rest.T @ products @ dual.T
    hessian = rest.T @ estimate.hessian @ rest + across + across.T + dual @ (basis.T @ products) @ dual.T
    return replace(
        estimate,
        log_likelihood=here.log_likelihood,
        hessian=(hessian + hessian.T) / 2,
        expected=estimate.expected @ rest + expected @ dual.T,
        biases=rest.T @ estimate.biases @ rest,
    )
