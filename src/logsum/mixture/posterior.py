"""This module solves a mixture at one parameter vector, and finds its derivatives there.

    L(panel) = sum over classes c and nodes z of  share(c) weight(z) exp l(panel, c, z)

Here l is the sum of the plain log-probabilities of the panel's days. Each term of that sum is a *cell*, and its part of
L is its posterior p. With t [cell, parameter] the slope of the log of a term, and w a panel's weight (Louis, 1982):

    score(panel) = sum p t        -Hessian = sum w (sum p (-dt) - sum p t t' + score score')

So the plain models need only give their gradients, or their Hessians, under the weights w p.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from logsum.core.arrays import Bools, Floats, Ints, cluster_sums
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.core.likelihood import Information, effective_clusters
from logsum.mixture import nodes
from logsum.mixture.nodes import Cells
from logsum.mixture.plain import Copies, Scored


class ClassBatch(NamedTuple):
    """This holds some cells of one class, with a copy of each of their persons."""

    latent: int  # the class
    cells: Cells
    counts: Ints  # [cell] of copies
    copies: Copies


def by_cell(values: Floats, counts: Ints) -> Floats:
    return values if len(values) == len(counts) else np.add.reduceat(values, np.cumsum(counts) - counts)


class Posterior:
    """This evaluates a mixture at one parameter vector.

    Attributes
    ----------
    by_class : array [panel, class]
        The log-likelihood of a panel that is known to be in that class.
    by_panel : array [panel]
        Its log-likelihood.
    """

    def __init__(self, likelihood: Any, batches: list[ClassBatch], theta: Floats) -> None:
        self.likelihood, self.batches, self.theta, panels = likelihood, batches, theta, likelihood.panels
        self.shares = likelihood.membership.at(theta, panels.first)
        self.scored: list[Scored] = list(likelihood.each(lambda number: batches[number].copies.at(theta)))
        self.by_class, self._logs = np.full(self.shares.logs.shape, -np.inf), []
        for batch, scored in zip(batches, self.scored, strict=True):
            self._logs.append(by_cell(scored.log_likelihoods, batch.counts) + batch.cells.log_weights)
            first, end = batch.cells.unit[0], batch.cells.unit[-1] + 1
            sums = self.by_class[first:end, batch.latent]
            np.logaddexp(sums, nodes.log_sums(batch.cells.unit - first, self._logs[-1], end - first), out=sums)
        self._priors = self.shares.logs + likelihood.excluded
        joint = self.by_class + self._priors
        self.by_panel = joint[:, 0] if joint.shape[1] == 1 else logsumexp(joint, axis=1)
        if not np.isfinite(self.by_panel).all():
            raise RangeError(BEYOND_RANGE)
        self.log_likelihood = float(panels.weights @ self.by_panel)
        self.classes = np.exp(joint - self.by_panel[:, None])  # [panel, class] posterior probabilities

    def of_cells(self, number: int) -> Floats:
        """Return the posterior probability of each cell of a batch."""
        batch = self.batches[number]
        return np.exp(self._logs[number] + (self._priors[:, batch.latent] - self.by_panel)[batch.cells.unit])

    def _weights(self, number: int) -> Floats:
        """Return w p for each copy of a batch."""
        batch = self.batches[number]
        weights = self.of_cells(number) * self.likelihood.panels.weights[batch.cells.unit]
        return weights if len(weights) == len(self.scored[number].log_likelihoods) else weights.repeat(batch.counts)

    def share_gradient(self) -> Floats:
        """Return the part of the gradient that comes from the classes' shares."""
        gradient, weights = np.zeros(len(self.theta)), self.likelihood.panels.weights[:, None] * self.classes
        gradient[self.likelihood.membership.reads] = np.einsum("pc,pck->k", weights, self.shares.slopes)
        return gradient

    def share_hessian(self) -> Floats:
        """Return the part of sum w p (-dt) that comes from them."""
        matrix, panels = np.zeros((len(self.theta),) * 2), self.likelihood.panels
        if len(reads := self.likelihood.membership.reads):
            weights = panels.weights[:, None] * self.classes
            matrix[np.ix_(reads, reads)] = self.likelihood.membership.hessian(self.theta, panels.first, weights)
        return matrix

    def gradient(self) -> Floats:
        """Return the gradient of the weighted log-likelihood."""
        return sum(self.likelihood.each(lambda n: self.scored[n].gradient(self._weights(n))), self.share_gradient())

    def derivatives(self, guide: Floats, hessian: bool = True) -> tuple[Floats, Floats]:
        """Return the scores [panel, parameter], and if it is asked for minus the Hessian."""
        return self.joined(lambda n: self.scored[n].derivatives(self._weights(n) if hessian else None, guide), hessian)

    def joined(self, of_batch: Callable[[int], tuple[Floats, Any]], hessian: bool = True) -> tuple[Floats, Floats]:
        """Return the `derivatives`, given those of each batch's copies."""
        panels, membership, size = self.likelihood.panels, self.likelihood.membership, len(self.theta)

        def work(number: int) -> tuple[Ints, Floats, Any]:
            (index, cells, counts, _), (slopes, own) = self.batches[number], of_batch(number)
            slopes = by_cell(slopes, counts)
            if len(membership.reads):
                slopes = slopes.copy()
                slopes[:, membership.reads] += self.shares.slopes[cells.unit, index]
            weighted, firsts = slopes.T * self.of_cells(number), np.flatnonzero(np.diff(cells.unit, prepend=-1))
            sums = np.add.reduceat(weighted, firsts, axis=1).T
            return cells.unit[firsts], sums, own - weighted * panels.weights[cells.unit] @ slopes if hessian else 0.0

        scores, matrix = np.zeros((len(panels), size)), self.share_hessian() if hessian else np.zeros((size, size))
        for units, sums, own in self.likelihood.each(work):
            scores[units] += sums
            matrix += own
        matrix += scores.T * panels.weights @ scores
        return scores, (matrix + matrix.T) / 2

    def information(self, scores: Floats, hessian: Floats) -> Information:
        """Return what standard errors are made of, given the `derivatives`."""
        weights, clusters = self.likelihood.panels.weights, self.likelihood.panels.clusters
        sums, count = cluster_sums(scores * weights[:, None], clusters), effective_clusters(weights, clusters)
        return Information(self.log_likelihood, hessian, scores.T * weights @ scores, sums.T @ sums, clusters=count)

    def twins(self, tolerance: float) -> list[tuple[int, int]]:
        """List the pairs of classes that give the panels the same log-likelihoods, to this root mean square."""
        weights, pairs = self.likelihood.panels.weights, list(combinations(range(len(self.likelihood.models)), 2))
        gaps = [weights @ (self.by_class[:, one] - self.by_class[:, other]) ** 2 for one, other in pairs]
        return [pair for pair, gap in zip(pairs, gaps, strict=True) if gap <= tolerance**2 * weights.sum()]

    def empty(self, least: float) -> Bools:
        """Flag the classes with fewer than `least` panels, going by the posterior."""
        return self.classes.sum(axis=0) < least
