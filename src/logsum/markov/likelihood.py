"""The log-likelihood is the weighted sum of log P(action | state), over persons and their observations.

Its gradient comes from one adjoint solve, and its scores and Hessian from one forward solve for each parameter.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from logsum.core.arrays import Floats, Ints, cluster_sums, evenly
from logsum.core.errors import RangeError
from logsum.core.formula.tree import ONE, ZERO, number
from logsum.core.likelihood import Evaluation, Information, effective_clusters
from logsum.core.streams import mix
from logsum.io.ids import stream_keys
from logsum.markov.blocks import slopes_of
from logsum.markov.definition import Definition
from logsum.markov.existence import leave_divergence
from logsum.markov.identity import plain_features
from logsum.markov.linear import widest_front
from logsum.markov.model import MarkovModel
from logsum.markov.solved import SolvedVisits, VisitDerivatives

_SECONDS_TO_WARM_UP = 0.2
_EASY_DISCOUNTS = 0.9, 0.99
_DISCOUNT_WORTH = 5.0  # units of utility that a change of 1 in the discount typically makes


class PersonTerms:
    """This solves the model once, for a caller that weights the persons afterwards, as a mixture does.

    Attributes
    ----------
    log_likelihoods : array [person]
        The unweighted log probability of all of each person's choices.
    """

    def __init__(self, likelihood: "MarkovLikelihood", parts: Iterable[SolvedVisits]) -> None:
        self._likelihood, self._parts = likelihood, [(part, likelihood.person[part.rows]) for part in parts]
        count = len(likelihood.weights)
        self.log_likelihoods: Floats = np.zeros(count)
        for part, person in self._parts:
            self.log_likelihoods += np.bincount(person, part.log_probabilities(), count)

    def gradient(self, weights: Floats) -> Floats:
        """Return the gradient of weights @ log_likelihoods. Weights may have either sign."""
        return np.sum([part.gradient(weights[person]) for part, person in self._parts], axis=0)

    def derivatives(self, weights: Floats | None = None) -> tuple[Floats, Floats | None]:
        """Return the scores [person, parameter], and with weights minus the Hessian of weights @ log_likelihoods."""
        found = [part.derivatives(None if weights is None else weights[person]) for part, person in self._parts]
        scores = self._likelihood.by_person @ self._likelihood.in_order(
            [part.rows for part, _ in self._parts], [own.scores for own in found]
        )
        return scores, None if weights is None else np.sum([own.hessian for own in found], axis=0)

    def scores(self) -> Floats:
        """Return the slopes of `log_likelihoods`, as [person, parameter]."""
        return self.derivatives()[0]


class MarkovLikelihood:
    """This is a table model's `Likelihood`. `person` numbers the persons of the model's visits from 0."""

    hessian_seconds = 0.0

    def __init__(self, model: MarkovModel, person: Ints, weights: Floats, clusters: Ints | None = None) -> None:
        self.model, self.person, self.weights, self.clusters = model, person, weights, clusters
        self.spec, process = model.definition.spec, model.process
        self.concave = self.spec.linear
        sweeps = process.horizon or (1 if process.acyclic or model.by_routes else 30)
        moves = sum(max(block.graph.moves.nnz, len(block.graph.state)) for block in model.blocks)
        self.seconds = 1e-3 + 4e-9 * sweeps * moves * (2 + len(self.spec.parameters.free))

    def at(self, theta: Floats) -> PersonTerms:
        """Solve the model at `theta`, and keep the solution. Raise RangeError where it has none."""
        return PersonTerms(self, self.model.map(theta, lambda solved: solved))

    @cached_property
    def by_person(self) -> sparse.csr_array:
        """Return the matrix [person, visit] that sums each person's visits."""
        count = len(self.person)
        return sparse.csr_array((np.ones(count), (self.person, np.arange(count))), (len(self.weights), count))

    def in_order(self, rows: list[Ints], parts: list[Floats]) -> Floats:
        """Join the parts' arrays in the order of the visits."""
        if len(self.model.blocks) == 1:
            return parts[0]
        whole = np.empty((len(self.person), *parts[0].shape[1:]))
        whole[np.concatenate(rows)] = np.concatenate(parts)
        return whole

    @cached_property
    def _visit_weights(self) -> Floats:
        return self.weights[self.person]

    def _sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the scale and the metric at `theta`, from the slopes of some blocks' tables."""
        blocks, size = self.model.blocks, len(theta)
        squares, counts, metric, others = np.zeros(size), np.zeros(size), np.zeros((size, size)), np.zeros(size)
        chosen = [blocks[index] for index in evenly(np.arange(len(blocks)), min(len(blocks), 8))]
        for block in chosen:
            periods = list(dict.fromkeys(block.tables(theta, checked=False)))
            for utility, *rest in map(slopes_of, periods):
                products, mean = utility.T @ utility, np.ones(len(utility)) @ utility / len(utility)
                squares, counts = squares + products.diagonal(), counts + np.ones(len(utility)) @ (utility != 0)
                metric += (products / len(utility) - np.outer(mean, mean)) / len(periods) / len(chosen)
                for slopes, worth in zip(rest, (_DISCOUNT_WORTH, 1, 1, 1), strict=True):
                    if slopes is not None:
                        own = (slopes**2).sum(axis=0) / np.maximum(np.count_nonzero(slopes, axis=0), 1)
                        others = np.maximum(others, worth**2 * own)
        return np.sqrt(squares / np.maximum(counts, 1) + others), metric + np.diag(others)

    @cached_property
    def _first_sizes(self) -> tuple[Floats, Floats]:
        bounds = self.spec.parameters.bounds
        return self._sizes(self._with_valid_shape(np.clip(0.0, *bounds), bounds))

    @cached_property
    def scale(self) -> Floats:
        return np.where(self._first_sizes[0] > 0, self._first_sizes[0], 1.0)

    @cached_property
    def metric(self) -> Floats:
        return self._first_sizes[1] + np.diag(0.02 * self.scale**2)

    @cached_property
    def _shapes(self) -> Floats:
        """Flag the parameters of the discount and the scales."""
        return np.isin(self.spec.parameters.names, self.spec.shape_parameters)

    def _with_valid_shape(self, theta: Floats, bounds: Floats) -> Floats:
        """Where the discount or a scale is out of range, as a scale of 0 is, try the usual values in its place."""
        for value in (None, 1.0, 0.5, 0.0) if self._shapes.any() else ():
            trial = theta if value is None else np.clip(np.where(self._shapes, value, theta), *bounds)
            try:
                self.model.blocks[0].tables(trial)
            except RangeError:
                continue
            return trial
        return theta

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        model, given = self.model, self._with_valid_shape(given, bounds)
        neutral = np.where(self._shapes, given, 0.0)
        if self.spec.discount.op == "parameter":  # at 1, the value may not exist
            index = self.spec.parameters.names.index(self.spec.discount.value)
            neutral[index] = min(neutral[index], 0.9)
        neutral = np.clip(neutral, *bounds)
        if not model.definition.may_diverge:
            return [given, neutral]
        found = leave_divergence(model.failure_at, neutral, bounds, self.scale, ~self._shapes)
        return [theta for theta in (given, found) if model.is_well_within_range(theta)] or [given, found]

    def _with_derivatives(self, theta: Floats) -> tuple[float, VisitDerivatives]:
        """Return the log-likelihood and its derivatives."""
        weights = self._visit_weights

        def work(solved: SolvedVisits) -> tuple[Any, ...]:
            own = weights[solved.rows]
            return solved.rows, own @ solved.log_probabilities(), *solved.derivatives(own)

        rows, values, scores, hessians = map(list, zip(*self.model.map(theta, work), strict=True))
        hessian = np.sum(hessians, axis=0)
        return float(sum(values)), VisitDerivatives(self.in_order(rows, scores), (hessian + hessian.T) / 2)

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        weights = self._visit_weights
        if not hessian:

            def work(solved: SolvedVisits) -> tuple[Any, Floats]:
                return weights[solved.rows] @ solved.log_probabilities(), solved.gradient(weights[solved.rows])

            values, gradients = zip(*self.model.map(theta, work), strict=True)
            return Evaluation(float(sum(values)), np.sum(gradients, axis=0))
        value, (scores, matrix) = self._with_derivatives(theta)
        gradient = weights @ scores
        if not self.concave:
            curved = any(formula and formula.curved for formula in self.model.definition.formulas)
            scale, metric = self._sizes(theta) if curved else self._first_sizes
            metric = metric + np.diag(0.02 * scale**2)
            return Evaluation(value, gradient, matrix, exact=True, scale=scale, metric=metric)
        if np.linalg.eigvalsh(matrix / np.outer(self.scale, self.scale))[0] < -1e-9:
            matrix = scores.T * weights @ scores  # where the likelihood is not concave, this still leads uphill
        return Evaluation(value, gradient, matrix)

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        value, (scores, hessian) = self._with_derivatives(theta)
        weights, cluster = self._visit_weights, self.person if self.clusters is None else self.clusters[self.person]
        sums = cluster_sums(scores * weights[:, None], cluster)
        clusters = effective_clusters(weights, cluster)
        return Information(value, hessian, scores.T * weights @ scores, sums.T @ sums, clusters=clusters)

    def warm_ups(self) -> list["MarkovLikelihood"]:
        """Offer a sample of the goals where there are many, or else a lower discount where it is near 1."""
        model, definition = self.model, self.model.definition
        if self.seconds < _SECONDS_TO_WARM_UP or model.process.horizon or model.process.acyclic:
            return []
        visits = model.visits
        if len(model.blocks) >= 64:
            keys = mix(stream_keys(model.process.state_rank[visits.goal])) ^ mix(
                stream_keys(definition.person_ids)[visits.person]
            )
            rows = np.flatnonzero(np.isin(keys, np.unique(keys)[: len(model.blocks) // 10]))
            return [MarkovLikelihood(MarkovModel(definition, visits.take(rows)), self.person[rows], self.weights)]
        if self.spec.discount.op != "number" or not 0.999 <= self.spec.discount.value < 1:
            return []
        if widest_front(model.process.transitions(np.ones(len(model.process.state)))) > model.process.size / 8:
            return []  # it mixes so fast that the discount hardly matters to the solver
        specs = (replace(self.spec, discount=number(discount)) for discount in _EASY_DISCOUNTS)
        easier = (Definition(spec, model.process, definition.columns, definition.person_ids) for spec in specs)
        return [MarkovLikelihood(MarkovModel(own, visits), self.person, self.weights) for own in easier]

    def fingerprint(self) -> str:
        spec, definition, visits = self.spec, self.model.definition, self.model.visits
        process, moves = definition.process, definition.process.moves
        digest = hashlib.sha256(repr((spec.stated_discount, process.horizon)).encode())
        plain = spec.linear and (spec.available, spec.terminal) == (ONE, ZERO)
        if plain and not any(map(spec.reads, ("person", "goal", "period"))):
            features = plain_features(definition, visits)
            tables = [features[:, :-1], features[:, -1]]
        else:
            digest.update(repr((spec.utility, list(spec.formulas()), spec.nests)).encode())
            tables = [*definition.columns.values(), visits.person]
        arrays = process.state, *tables, moves.indptr, moves.indices, moves.data
        goals, goal = np.unique(visits.goal, return_inverse=True)
        for array in (*arrays, goals, visits.choice, goal, visits.period, *[self.weights] * bool(spec.weight)):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
