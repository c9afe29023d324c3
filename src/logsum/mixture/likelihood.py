"""This module computes the likelihood of panels that belong to latent classes and have random terms.

    L(panel) = sum over classes c and nodes z of  share(c) weight(z) exp l(panel, c, z)

Here l is the sum of the plain log-probabilities of the panel's days. Each term of that sum is a *cell*, and its part of
L is its posterior p. With t [cell, parameter] the slope of the log of a term, and w a panel's weight (Louis, 1982):

    score(panel) = sum p t        -Hessian = sum w (sum p (-dt) - sum p t t' + score score')

So the plain models need only give their gradients, or their Hessians, under the weights w p.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from logsum.core.arrays import Bools, Floats, Ints, cluster_sums
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.core.likelihood import Evaluation, Information, effective_clusters
from logsum.core.streams import uniform
from logsum.estimation.newton import FIRST_RADIUS
from logsum.estimation.quasi_newton import search_for
from logsum.mixture import nodes
from logsum.mixture.drawn import GUIDE_SHARE, drawn_information, guided
from logsum.mixture.nodes import Cells, Terms
from logsum.mixture.panels import Membership, Panels
from logsum.mixture.plain import ClassModel, Copies, Scored
from logsum.run.memory import require_memory
from logsum.run.progress import describe
from logsum.run.threads import in_order, thread_count

_GUIDE_PANELS = 8  # for each parameter, whose scores guide the steps where a Hessian is dear
_BACKWARD_SHARE = 0.4  # of a day plan's gradient
_SWAP_STEPS, _SWAP_PENALTY = 8, 0.05
_FAR = 1.0  # a decrement
_EXACT_SECONDS = 12.0  # nominal, for a Hessian by differences
_SECONDS_TO_WARM_UP = 0.1
_FEW_PANELS = 200  # enough to see a parameter's scale


class _ClassBatch(NamedTuple):
    """This holds some cells of one class, with a copy of each of their persons."""

    index: int  # of the class
    cells: Cells
    counts: Ints  # [cell] of copies
    copies: Copies


def _by_cell(values: Floats, counts: Ints) -> Floats:
    return values if len(values) == len(counts) else np.add.reduceat(values, np.cumsum(counts) - counts)


def terms_of(model: ClassModel) -> Terms:
    return Terms(model.terms, len(model.mixture.terms))


class MixedLikelihood:
    """This `Likelihood` integrates by `rules`, one for each class, or else by rough ones.

    `points` is the number of Sobol points in a class that has them. Rules that were fitted to some parameter values
    hold only near those, so a likelihood with `rules` offers no other starts.
    """

    concave = False

    def __init__(
        self,
        models: Sequence[ClassModel],
        membership: Membership,
        panels: Panels,
        start: Floats,
        rules: Sequence[Cells] | None = None,
        points: int = nodes.FIRST_POINTS,
    ) -> None:
        self.models, self.membership, self.panels, self.start = models, membership, panels, start
        self.points, self.is_rough, self.exact = points, rules is None, models[0].exact
        self.rules = rules or [self.fixed_rule(model, points) for model in models]
        self.drawable, self.is_part = all(model.drawable for model in models), False  # of the panels
        self.excluded: Floats | float = 0.0  # [panel, class] -inf where a panel is known not to be in a class
        self.has_terms = any(model.terms for model in models)
        self.has_points = any(len(model.terms) > nodes.MOST_ON_GRID for model in models)
        self.highest: tuple[float, Floats] | None = None  # of the values seen, to explain a search that fails

    def fixed_rule(self, model: ClassModel, points: int) -> Cells:
        """Return a rule that does not depend on the parameters."""
        keys = self.panels.keys if model.separate else None
        if len(model.terms) <= nodes.MOST_ON_GRID:
            return nodes.rough(terms_of(model), len(self.panels), keys)
        self.require_memory(model, points * len(self.panels.persons))
        return nodes.sobol(terms_of(model), len(self.panels), points, keys)

    def require_memory(self, model: ClassModel, copies: int) -> None:
        """Refuse more copies than the memory holds."""
        what = f"integrating over the random terms takes {copies:,} copies of the {model.base.unit}, which need"
        require_memory(copies * model.bytes_each(), what, "Use fewer random terms, or a part of the sample.")

    def with_rules(self, rules: Sequence[Cells], start: Floats, points: int) -> "MixedLikelihood":
        return MixedLikelihood(self.models, self.membership, self.panels, start, rules, points)

    def _on_some(self, size: int) -> "MixedLikelihood":
        if size >= len(self.panels) and (self.is_rough or not self.has_terms):
            return self
        part = MixedLikelihood(self.models, self.membership, self.panels.some(size), self.start)
        part.is_part = True
        return part

    def integrand(self, model: ClassModel, theta: Floats) -> nodes.Integrand:
        """Return l as a function of panels and nodes."""

        def logs(panels: Ints, z: Floats) -> Floats:
            persons, counts = self.panels.persons_of(panels)
            return _by_cell(model.measure(theta, "log_likelihoods", persons, z.repeat(counts, axis=0)), counts)

        return logs

    @cached_property
    def _batches(self) -> list[_ClassBatch]:
        batches = []
        for index, (model, rule) in enumerate(zip(self.models, self.rules, strict=True)):
            ends = np.cumsum(self.panels.members.counts[rule.unit])
            self.require_memory(model, int(ends[-1]) * bool(model.terms))
            cuts = np.flatnonzero(np.diff(ends // model.at_once)) + 1 if model.terms else []
            for first, end in zip([0, *cuts], [*cuts, len(ends)], strict=True):
                cells = rule.take(slice(first, end))
                persons, counts = self.panels.persons_of(cells.unit)
                batches.append(_ClassBatch(index, cells, counts, model.copies(persons, cells.z.repeat(counts, axis=0))))
        return batches

    def each(self, work: Callable[[int], Any]) -> Iterator[Any]:
        """Apply `work` to the number of each batch. A model that is not `separate` uses the threads itself."""
        threads = thread_count() if all(model.separate for model in self.models) else 1
        return in_order(work, range(len(self._batches)), threads)

    def at(self, theta: Floats) -> "Posterior":
        """Solve every class at `theta`. Raise RangeError where one has no value."""
        found = Posterior(self, self._batches, theta)
        if self.highest is None or found.log_likelihood > self.highest[0]:
            self.highest = found.log_likelihood, theta.copy()
        return found

    @cached_property
    def seconds(self) -> float:
        return sum(batch.copies.seconds for batch in self._batches) * (1 if self.exact else 1 + _BACKWARD_SHARE)

    @cached_property
    def hessian_seconds(self) -> float:
        if self.exact:
            return 0.0
        if self.drawable:
            return GUIDE_SHARE / (1 + _BACKWARD_SHARE) * self.seconds
        return _BACKWARD_SHARE * sum(b.copies.seconds * self.models[b.index].reads.sum() for b in self._guides._batches)

    @property
    def default_starts(self) -> int:
        return 5 if len(self.models) > 1 and self.seconds < 1 else 3

    @cached_property
    def _guides(self) -> "MixedLikelihood":
        size = max(_GUIDE_PANELS * len(self.start), 256 * len(self.panels) // len(self.panels.persons))
        return self if len(self.panels) <= 1.5 * size else self._on_some(size)

    @cached_property
    def _typical(self) -> list[Copies]:
        """Return each class's copies of some persons, with every random term at 1 or -1."""
        many = self.exact or not self.has_terms  # these are cheap, or are there already
        persons = self.panels.persons if many else self.panels.some(10 * _FEW_PANELS).persons
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, len(self.models[0].mixture.terms)))
        z = (signs[0] * np.array([[1], [-1]]))[np.arange(len(persons)) % 2]
        return [model.copies(persons, z) for model in self.models]

    def _sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the scale and the metric: a parameter's largest in any class, and the classes' mean."""
        scale, metric = np.zeros(len(theta)), np.zeros((len(theta),) * 2)
        for model, copies in zip(self.models, self._typical, strict=True):
            own, spread = copies.sizes(theta)
            scale = np.maximum(scale, own * model.reads)
            metric += spread * np.outer(model.reads, model.reads) / len(self.models)
        if len(reads := self.membership.reads):
            slopes = self.membership.at(theta, self.panels.first).slopes
            slopes = (slopes - slopes.mean(axis=1, keepdims=True)).reshape(-1, len(reads))
            spread = slopes.T @ slopes / len(slopes)
            scale[reads] = np.maximum(scale[reads], np.sqrt(len(self.models) * 2 * spread.diagonal()))
            metric[np.ix_(reads, reads)] += spread
        return scale, metric + np.diag(0.02 * scale**2)

    @cached_property
    def _first_sizes(self) -> tuple[Floats, Floats]:
        try:
            scale, metric = self._sizes(self.start)
        except RangeError:
            scale, metric = np.zeros(len(self.start)), np.zeros((len(self.start),) * 2)
        return np.where(scale > 0, scale, 1.0), metric + np.diag(1.0 * (scale == 0))

    @property
    def scale(self) -> Floats:
        return self._first_sizes[0]

    @property
    def metric(self) -> Floats:
        return self._first_sizes[1]

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        if not self.is_rough:
            return [given]
        valid, neutral = given.copy(), given.copy()
        for model, copies in zip(self.models, self._typical, strict=True):
            own = copies.starts(given, bounds)
            valid[model.reads], neutral[model.reads] = own[0][model.reads], own[-1][model.reads]
        return [self._apart(theta, bounds) for theta in (valid, neutral)]

    @property
    def spreads(self) -> Bools:
        """Flag the pairs [term, parameter] that multiply each other in some class."""
        return np.any([model.spreads for model in self.models], axis=0)

    def upright(self, theta: Floats, bounds: Floats) -> Floats:
        """Make each term's first spread positive, where changing the signs of the term and its spreads does nothing."""
        persons = self.panels.persons[:: -(-len(self.panels.persons) // 32)]
        z = np.random.default_rng(0).normal(size=(len(persons), len(self.spreads)))
        for term, own in enumerate(self.spreads):
            turned, mirrored = np.where(own, -theta, theta), np.where(np.arange(z.shape[1]) == term, -z, z)
            allowed = (turned == turned.clip(*bounds)).all() and not own[self.membership.reads].any()
            with suppress(RangeError):
                if allowed and own.any() and theta[own][0] < 0:
                    ends = [
                        [model.measure(at, "log_likelihoods", persons, points) for model in self.models]
                        for at, points in ((theta, z), (turned, mirrored))
                    ]
                    theta = turned if np.allclose(ends[0], ends[1], rtol=1e-10, atol=0) else theta
        return theta

    def _apart(self, theta: Floats, bounds: Floats) -> Floats:
        """Move off the stationary points at which a spread is 0, or two classes are equal."""
        spreads = self.spreads.any(axis=0) & (theta == 0)
        theta = np.clip(theta + spreads * np.minimum(0.5 / self.scale, 0.5), *bounds)
        try:
            twins = self._on_some(16).at(theta).twins(1e-9) if len(self.models) > 1 else []
        except RangeError:
            return theta
        own = np.zeros(len(theta), bool)
        for one, other in twins:
            own |= self.models[one].reads != self.models[other].reads
        moves = np.random.default_rng(0).normal(0, 0.3, len(theta)) / self.scale / np.sqrt(max(own.sum() / 2, 1))
        return np.clip(theta + own * moves.clip(-0.3, 0.3), *bounds)

    def other_start(self, number: int, highest: Floats, bounds: Floats) -> Floats | None:
        """For every second start, return the best fit to the members of `highest` with two classes swapped.

        Where the classes' formulas differ, a search can end with each in the other's part, and no small step helps.
        """
        pairs = list(combinations(range(len(self.models)), 2))
        if number % 2 or number // 2 > len(pairs):
            return None
        part, (one, other) = copy.copy([*self.warm_ups(), self][0]), pairs[number // 2 - 1]
        reached = part.at(highest).classes.cumsum(axis=1)[:, :-1]
        drawn = (uniform(part.panels.keys[:, None], np.array([number])) >= reached).sum(axis=1)
        swapped = np.select([drawn == one, drawn == other], [other, one], drawn)
        part.excluded = np.where(swapped[:, None] == np.arange(len(self.models)), 0.0, -np.inf)
        search = search_for(part, bounds, highest, _SWAP_PENALTY)
        return search.climb(search.begin(highest, FIRST_RADIUS), len(highest) / 2, _SWAP_STEPS)[0].theta

    def value(self, theta: Floats) -> float:
        """Return the log-likelihood alone."""
        return self.at(theta).log_likelihood

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        here = self.at(theta)
        if not hessian:
            return Evaluation(here.log_likelihood, here.gradient())
        scale, metric = self._sizes(theta)
        if self.exact:
            scores, matrix = here.derivatives(metric)
            gradient = self.panels.weights @ scores
            return Evaluation(here.log_likelihood, gradient, matrix, exact=True, scale=scale, metric=metric)
        if self.drawable:
            gradient, matrix = guided(here, metric + np.diag(1e-6 * self.scale**2))
            # Far from the top, what the last steps showed of the curvature is out of date, and the draws are better.
            far = bool(gradient @ np.linalg.solve(matrix, gradient) > _FAR)
            return Evaluation(here.log_likelihood, gradient, matrix, *self._ridge(theta), far, scale, metric)
        # The outer product of some panels' scores. What few of them tell is filled in from the metric.
        guides, units = self._guides, np.where(scale > 0, scale, 1.0)
        scores = (here if guides is self else guides.at(theta)).derivatives(np.diag(units**2), hessian=False)[0]
        shares = guides.panels.weights / guides.panels.weights.sum()
        scores -= shares @ scores
        outer = (scores.T * shares) @ scores + min(len(theta) / len(shares), 0.5) / 8 * metric
        matrix = self.panels.weights.sum() * outer
        return Evaluation(here.log_likelihood, here.gradient(), matrix, *self._ridge(theta), scale=scale, metric=metric)

    def _ridge(self, theta: Floats) -> tuple[tuple[int, ...], str]:
        """Find a class's ridge that every class which reads its parameters has too."""
        if self.models[0].ridgeless:
            return (), ""
        ridges = [copies.ridge(theta) for copies in self._on_some(_FEW_PANELS)._typical]
        for ridge, reason in ridges:
            pairs = zip(self.models, ridges, strict=True)
            if ridge and all(index in own for model, (own, _) in pairs for index in ridge if model.reads[index]):
                return ridge, reason
        self.models[0].ridgeless = True
        return (), ""

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        describe("standard errors")
        here = self.at(theta)
        if self.drawable and not exact and (self.is_part or len(theta) * self.seconds > _EXACT_SECONDS):
            return drawn_information(here, guide, self.is_part)
        return here.information(*here.derivatives(guide))

    def warm_ups(self) -> list["MixedLikelihood"]:
        """Offer ever larger parts of the panels, as far as they are cheaper."""
        found, size = [self], len(self.panels) // 4
        days = (4 if self.drawable else 12) * len(self.start)
        least = max(days * len(self.panels) // len(self.panels.persons), 100)
        while self.is_rough and size >= least and found[0].seconds > _SECONDS_TO_WARM_UP:
            if (smaller := self._on_some(size)).seconds < 0.6 * found[0].seconds:
                found.insert(0, smaller)
            size //= 4
        return found[:-1]

    def fingerprint(self) -> str:
        formulas = [[*model.spec.formulas(), *model.utilities()] for model in self.models], self.membership.classes
        digest = hashlib.sha256(f"{formulas}{self.models[0].fingerprint()}".encode())
        for array in (self.panels.persons, self.panels.panel, self.panels.weights, *(rule.z for rule in self.rules)):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()


class Posterior:
    """This evaluates a mixture at one parameter vector.

    Attributes
    ----------
    by_class : array [panel, class]
        The log-likelihood of a panel that is known to be in that class.
    by_panel : array [panel]
        Its log-likelihood.
    """

    def __init__(self, likelihood: MixedLikelihood, batches: list[_ClassBatch], theta: Floats) -> None:
        self.likelihood, self.batches, self.theta, panels = likelihood, batches, theta, likelihood.panels
        self.shares = likelihood.membership.at(theta, panels.first)
        self.scored: list[Scored] = list(likelihood.each(lambda number: batches[number].copies.at(theta)))
        self.by_class, self._logs = np.full(self.shares.logs.shape, -np.inf), []
        for batch, scored in zip(batches, self.scored, strict=True):
            self._logs.append(_by_cell(scored.log_likelihoods, batch.counts) + batch.cells.log_weights)
            first, end = batch.cells.unit[0], batch.cells.unit[-1] + 1
            sums = self.by_class[first:end, batch.index]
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
        return np.exp(self._logs[number] + (self._priors[:, batch.index] - self.by_panel)[batch.cells.unit])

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
            slopes = _by_cell(slopes, counts)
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
