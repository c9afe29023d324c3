"""Observed days, and sums over them of what the sweep gives for their groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.columns import EXTRA_COLUMNS, coefficients
from logsum.dayplan.model import DayPlanModel, ranks_within
from logsum.dayplan.solver import Draws, Solved


@dataclass(frozen=True)
class Swept:
    log_likelihood: float
    logsums: Floats  # [group]
    gradient: Floats
    means: Floats  # [group, column] of the drawn plans' features
    covariances: Floats  # [weighting, column, column] the groups' covariances, summed
    noise: Floats  # [direction] the sampling variance of the first of those along each


class Sample:
    def __init__(
        self, model: DayPlanModel, persons: Ints, features: Floats, weights: Floats, clusters: Ints | None
    ) -> None:
        self.model, self.persons, self.features, self.weights, self.clusters = model, persons, features, weights, clusters
        self.groups = model.engine.group_of[persons]
        self.masses = np.bincount(self.groups, weights, model.group_count)
        self.tasks = model.tasks_for(persons)
        self.observed = weights @ features
        self.seconds = sum(task.seconds + 2e-4 for task in self.tasks)
        day = model.engine.day
        self.draw_seconds = 1e-8 * day.steps + 6e-9 * day.zones + 1e-8 * model.columns

    def draw_counts(self, total: int) -> Ints:
        """Plans for each group, in proportion to its weight. A covariance takes two."""
        return np.where(self.masses > 0, np.maximum(total * self.masses / self.masses.sum(), 2), 0).astype(np.int64)

    def sweep(
        self,
        theta: Floats,
        gradient: bool = True,
        counts: Ints | None = None,
        covariance_weights: Sequence[Floats] = (),
        directions: Floats | None = None,
        seed: int = 0,
    ) -> Swept:
        """With `counts`, also draw that many plans for each group. `directions` is [parameter, direction]."""
        model, columns = self.model, self.model.columns

        def keys(groups: Ints) -> Array:
            assert counts is not None
            return (np.repeat(groups << 32, counts[groups]) + ranks_within(counts[groups])).astype(np.uint64)

        def finish(solved: Solved) -> tuple[Any, ...]:
            groups = solved.task.groups
            means[groups], covariances, noise = self._moments(solved, counts, covariance_weights, directions)
            logsums[groups] = solved.logsums
            return model.expected_features(solved), covariances, noise

        logsums = np.zeros(model.group_count)
        means = np.zeros((model.group_count, 0 if counts is None else columns))
        draws = None if counts is None else Draws(counts, keys, seed)
        sums: tuple[Any, ...] = (0.0, 0.0, 0.0)
        for terms in model.sweep(finish, theta, self.tasks, self.masses if gradient else None, draws):
            sums = tuple(total + term for total, term in zip(sums, terms, strict=True))
        log_likelihood = self.weights @ (self.features @ coefficients(theta) - logsums[self.groups])
        return Swept(float(log_likelihood), logsums, (self.observed - sums[0])[:-EXTRA_COLUMNS], means, *sums[1:])

    def _moments(
        self, solved: Solved, counts: Ints | None, weightings: Sequence[Floats], directions: Floats | None
    ) -> tuple[Any, Any, Any]:
        if solved.plans is None or counts is None or not len(solved.plans.persons):
            return 0.0, 0.0, 0.0
        groups = solved.task.groups
        drawn, counts = counts[groups] > 0, counts[groups]
        features = self.model.cohort_features(solved.tables, solved.plans)
        means = np.zeros((len(groups), features.shape[1]))
        means[drawn] = np.add.reduceat(features, (np.cumsum(counts) - counts)[drawn]) / counts[drawn, None]
        features -= np.repeat(means, counts, axis=0)
        covariances, noise = [], 0.0
        for weights in weightings:
            scaled = features * np.repeat(np.sqrt(weights[groups] / np.maximum(counts - 1, 1)), counts)[:, None]
            covariances.append(scaled.T @ scaled)
            if directions is not None and len(covariances) == 1:
                squares = np.square(scaled[:, :-EXTRA_COLUMNS] @ directions)
                noise = np.einsum("ij,ij->j", squares, squares)
        return means, np.array(covariances), noise

    def thinned(self, size: int) -> "Sample":
        """About `size` groups. One costs the same however many it stands for, so heavy ones are likelier."""
        luck = np.random.default_rng(0).random(len(self.masses))
        priority = self.masses / luck  # priority sampling (Duffield, Lund and Thorup, 2007)
        threshold = np.partition(priority, -size - 1)[-size - 1]
        kept = (priority > threshold)[self.groups]
        weights = self.weights[kept] * np.maximum(threshold / self.masses[self.groups[kept]], 1)
        weights *= weights.sum() / (weights @ weights)  # to sum to the effective number of days
        return Sample(self.model, self.persons[kept], self.features[kept], weights, None)
