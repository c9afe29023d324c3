"""Observed days, and sums over them of what the sweep gives for their groups."""

from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, coefficients
from logsum.dayplan.scoring.moments import Drawing, Moments, task_moments
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.solver import Solved


@dataclass(frozen=True)
class Swept:
    log_likelihood: float
    logsums: Floats  # [group]
    gradient: Floats
    means: Floats  # [group, column] of the drawn plans' features
    moments: Moments


class Sample:
    def __init__(
        self,
        model: DayPlanModel,
        persons: Ints,
        features: Floats,
        weights: Floats,
        clusters: Ints | None,
        among: Bools = None,
    ) -> None:
        """Only the days flagged in `among` are swept; the others must have the weight 0."""
        self.model, self.persons, self.features = model, persons, features
        self.weights, self.clusters = weights, clusters
        self.groups = model.engine.group_of[persons]
        self.masses = np.bincount(self.groups, weights, model.group_count)
        self.tasks = model.tasks_for(persons if among is None else persons[among])
        self.observed = weights @ features
        self.seconds = sum(task.seconds + 2e-4 for task in self.tasks)
        day = model.engine.day
        self.draw_seconds = 1e-8 * day.steps + 6e-9 * day.zones + 1.5e-8 * model.columns

    def draw_counts(self, total: int) -> Ints:
        """Plans for each group, in proportion to its weight. A covariance takes two."""
        return np.where(self.masses > 0, np.maximum(total * self.masses / self.masses.sum(), 2), 0).astype(np.int64)

    def sweep(self, theta: Floats, gradient: bool = True, drawing: Drawing | None = None) -> Swept:
        model = self.model
        logsums, means = np.zeros(model.group_count), np.zeros((model.group_count, model.columns if drawing else 0))

        masses = self.masses

        def finish(solved: Solved) -> tuple[Floats, Floats, tuple[Moments, Floats] | None]:
            drawn = task_moments(model, solved, drawing, masses) if drawing else None
            return solved.logsums, model.expected_features(solved), drawn

        slope, moments = self.observed.copy(), Moments()
        swept = model.sweep(
            finish, theta, self.tasks, masses if gradient else None, drawing.request if drawing else None
        )
        for task, (own, expected, drawn) in zip(self.tasks, swept, strict=True):
            logsums[task.groups] = own
            slope -= expected
            if drawn:
                moments.add(drawn[0])
                means[task.groups] = drawn[1]
        log_likelihood = self.weights @ (self.features @ coefficients(theta) - logsums[self.groups])
        return Swept(float(log_likelihood), logsums, slope[:-EXTRA_COLUMNS], means, moments)

    def thinned(self, size: int) -> "Sample":
        """About `size` groups. One costs the same however many it stands for, so heavy ones are likelier."""
        luck = np.random.default_rng(0).random(len(self.masses))
        priority = self.masses / luck  # priority sampling (Duffield, Lund and Thorup, 2007)
        threshold = np.partition(priority, -size - 1)[-size - 1]
        kept = (priority > threshold)[self.groups]
        weights = self.weights[kept] * np.maximum(threshold / self.masses[self.groups[kept]], 1)
        weights *= weights.sum() / (weights @ weights)  # to sum to the effective number of days
        return Sample(self.model, self.persons[kept], self.features[kept], weights, None)
