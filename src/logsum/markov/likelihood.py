"""The likelihood of observed choices: the sum of Q - V. Its derivatives are all exact."""

import hashlib
from functools import cached_property

import numpy as np

from logsum.core.arrays import Floats, Ints, cluster_sums
from logsum.core.likelihood import Evaluation, Information
from logsum.markov.existence import leave_divergence
from logsum.markov.model import MarkovModel
from logsum.markov.solutions import Terms


class MarkovLikelihood:
    hessian_seconds = 0.0

    def __init__(self, model: MarkovModel, person: Ints, choices: Ints, goal: Ints, periods: Ints) -> None:
        """Each array runs over the observations."""
        self.model, self.person, self.observations = model, person, (choices, goal, periods)
        process = model.process
        sweeps = len(model.goals) * (process.horizon or (1 if process.acyclic or model.by_routes else 30))
        self.seconds = 1e-3 + 4e-9 * sweeps * process.moves.nnz * (2 + process.features.shape[1])

    @cached_property
    def scale(self) -> Floats:
        features = self.model.process.features
        squares = np.einsum("ij,ij->j", features, features) / np.maximum(np.count_nonzero(features, axis=0), 1)
        return np.where(squares > 0, np.sqrt(squares), 1.0)

    @cached_property
    def metric(self) -> Floats:
        return np.cov(self.model.process.features, rowvar=False, bias=True) + np.diag(0.02 * self.scale**2)

    def terms(self, theta: Floats) -> Terms:
        return self.model.terms(theta, *self.observations)

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        model, neutral = self.model, np.clip(0.0, *bounds)
        if not model.process.may_diverge:
            return [given, neutral]
        relevant = model.alive.any(axis=1)
        found = leave_divergence(model.process, relevant, neutral, bounds, self.scale, model.is_well_within_range)
        return [theta for theta in (given, found) if model.is_well_within_range(theta)] or [given, found]

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        terms = self.terms(theta)
        matrix = terms.hessian
        if np.linalg.eigvalsh(matrix / np.outer(self.scale, self.scale))[0] < -1e-9:
            matrix = terms.scores.T @ terms.scores  # where the likelihood is not concave, this still leads uphill
        return Evaluation(float(terms.log_likelihoods.sum()), terms.scores.sum(axis=0), matrix)

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        terms = self.terms(theta)
        by_person = cluster_sums(terms.scores, self.person)
        outer, clustered = (scores.T @ scores for scores in (terms.scores, by_person))
        return Information(float(terms.log_likelihoods.sum()), (terms.hessian + terms.hessian.T) / 2, outer, clustered)

    def warm_ups(self) -> list["MarkovLikelihood"]:
        return []

    def fingerprint(self) -> str:
        process, moves = self.model.process, self.model.process.moves
        digest = hashlib.sha256(repr((process.discount, process.horizon)).encode())
        arrays = process.state, process.features, process.offset, moves.indptr, moves.indices, moves.data
        for array in (*arrays, self.model.goals, *self.observations):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
