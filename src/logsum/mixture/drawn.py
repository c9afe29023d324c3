"""This module estimates the Hessian and the scores of a day-plan mixture without nests, from drawn plans.

Differences of exact sweeps take a gradient of every class for each parameter. Drawn plans give all parameters at once:
a class's Hessian is the covariance of their features, and a day's score is its features less their mean. `posterior`
has the equation that joins the classes. The noise in a mean adds to every sum of squared scores, so it is measured and
taken off. As in a plain model, a standard error that the draws leave too uncertain gets an exact direction.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from logsum.core.arrays import Floats, Ints
from logsum.core.likelihood import Information
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.scoring.information import ALLOWED_ERROR, ROBUST_FACTOR, Derivatives, made_exact, plan_draws
from logsum.dayplan.scoring.moments import Drawing
from logsum.estimation.quasi_newton import positive
from logsum.mixture.posterior import Posterior
from logsum.run.progress import describe

GUIDE_SHARE = 0.25  # of a gradient's time, spent on the draws that guide a step
_FREE = slice(-EXTRA_COLUMNS)
_LEAST_CURVATURE = 0.005  # in a guide, as a share of what it would be if the classes and the terms were observed
_WARM_UP_DRAWS = 100_000
_SCORE_NOISE = 1.5  # the factor by which noise in the scores raises the variance of a Hessian


class _DrawnBatch:
    """In this batch, each copy is weighted by its panel's weight times its posterior probability."""

    def __init__(self, here: Posterior, number: int) -> None:
        batch, panels = here.batches[number], here.likelihood.panels
        self.theta, self.model = here.theta, here.likelihood.models[batch.latent]
        cell = np.arange(len(batch.counts)).repeat(batch.counts)
        panel, chances = batch.cells.unit[cell], here.of_cells(number)[cell]
        scored: Any = here.scored[number]
        self.sample, self.logsums = scored.weighted(np.maximum(chances * panels.weights[panel], 1e-100))
        weights, groups, roots = self.sample.weights, self.sample.groups, np.sqrt(panels.weights[panel])

        def squares(owners: Ints, values: Floats) -> Floats:
            sums = pd.Series(values).groupby([groups, owners]).sum()
            return np.bincount(sums.index.get_level_values(0), sums.to_numpy() ** 2, len(self.sample.masses))

        clusters = panel if panels.clusters is None else panels.clusters[panel]
        # How often a group's mean stands in sum w p t t', in sum w s s', and in the sum over clusters.
        self.noise_weights = (
            squares(cell, np.sqrt(weights)),
            squares(panel, roots * chances),
            squares(clusters, weights),
        )

    def draw(self, total: int, tilt: Floats | None = None, directions: Floats | None = None) -> None:
        """Set the `estimate` from about `total` plans, the exact `gradient`, and the `noise` along `directions`."""
        counts = self.sample.draw_counts(total)
        drawing = Drawing(counts, 3, tilt, None if tilt is None else self.logsums, directions, self.noise_weights)
        swept = self.sample.sweep(self.theta, directions is None, drawing, covariance=tilt is None)
        observed = swept.observed if tilt is None else self._observed()
        hessian = swept.moments.covariance[_FREE, _FREE] - observed.covariance[_FREE, _FREE]
        scores = (observed.means - swept.means[self.sample.groups])[:, _FREE]
        biases = swept.moments.mean_noise[:, _FREE, _FREE]
        self.estimate = Derivatives(0.0, hessian, scores, biases, int(counts.sum()))
        self.gradient, self.noise = swept.gradient, swept.moments.noise

    def draw_enough(self, guide: Floats, directions: Floats) -> None:
        """Draw as many plans as a plain model with these weights would, under its tilt."""
        lost = self._observed().covariance[_FREE, _FREE]
        self.draw(*plan_draws(self.sample, self.theta, guide, directions, lost), directions)

    def _observed(self) -> Any:
        return self.sample.observed(self.sample.model.at(self.theta, self.sample.tasks), covariance=True)

    def make_exact(self, guide: Floats, directions: Floats) -> None:
        """Replace the draws by differences along these directions, as far as this class reads them."""
        reads = self.model.reads
        root = np.linalg.cholesky(guide[np.ix_(reads, reads)]).T
        whitened = root @ directions[reads]
        axes, sizes, _ = np.linalg.svd(whitened / (np.linalg.norm(whitened, axis=0) + 1e-300), full_matrices=False)
        own = np.zeros((len(reads), np.count_nonzero(sizes > 1e-8)))
        own[reads] = np.linalg.solve(root, axes[:, : own.shape[1]])
        if own.size:
            apart = guide * (reads[:, None] == reads)  # so that the rest of the estimate stays within what is read
            self.estimate = made_exact(self.sample, self.theta, self.estimate, apart, own)


def _joined(here: Posterior, batches: list[_DrawnBatch]) -> Information:
    """Join the batches' estimates, less what their noise adds."""
    found = here.information(*here.joined(lambda n: (batches[n].estimate.scores, batches[n].estimate.hessian)))
    cells, panels, clusters = np.sum([batch.estimate.biases for batch in batches], axis=0)
    return Information(
        found.log_likelihood,
        found.hessian + cells - panels,
        found.outer - panels,
        found.clustered - clusters,
        draws=sum(batch.estimate.draws for batch in batches),
        clusters=found.clusters,
    )


def guided(here: Posterior, metric: Floats) -> tuple[Floats, Floats]:
    """Return the exact gradient, and a rough positive definite Hessian."""
    batches = [_DrawnBatch(here, number) for number in range(len(here.batches))]
    for batch in batches:
        sample = batch.sample
        batch.draw(max(40 * sample.model.columns, int(GUIDE_SHARE * sample.seconds / sample.draw_seconds)))
    complete = positive(sum(batch.estimate.hessian for batch in batches) + here.share_hessian(), metric, 1e-6)
    shares, axes = eigh(_joined(here, batches).hessian, complete)
    axes = complete @ axes
    gradient = sum(batch.gradient for batch in batches) + here.share_gradient()
    return gradient, axes * np.abs(shares).clip(_LEAST_CURVATURE, 1) @ axes.T


def drawn_information(here: Posterior, guide: Floats, rough: bool) -> Information:
    """Return what standard errors to 2% are made of; or if `rough`, only enough to see a saddle."""
    batches, directions = [_DrawnBatch(here, number) for number in range(len(here.batches))], np.linalg.inv(guide)
    for batch in batches:
        describe("standard errors: drawing plans")
        if rough:
            batch.draw(_WARM_UP_DRAWS // len(batches))
        else:
            batch.draw_enough(guide, directions)
    found = _joined(here, batches)
    if rough:
        return found
    noise = _SCORE_NOISE * ROBUST_FACTOR * sum(batch.noise for batch in batches)
    with np.errstate(all="ignore"):
        errors = np.sqrt(noise) / (directions * (found.hessian @ directions)).sum(axis=0)
    uncertain = ~((errors > 0) & (errors <= ALLOWED_ERROR))
    better = positive(found.hessian, guide, 1e-3)
    for batch in batches:
        curved = np.isin(batch.model.whole.parameters.names, batch.model.spec.nonlinear_parameters())
        batch.make_exact(better, np.hstack([np.eye(len(guide))[:, curved], np.linalg.inv(better)[:, uncertain]]))
    return replace(_joined(here, batches), error=float(errors[~uncertain].max(initial=0.0)))
