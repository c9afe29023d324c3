"""This module computes the log-probabilities of observed days at one parameter vector.

In a plain logit a day's log-probability is its diary's logsum less the person's. The gradient is then the diaries' mean
features less the model's. `nested` has the other case.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.dayplan.diaries.graph import DiaryGraphs
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, coefficients
from logsum.dayplan.scoring.diaries import DiaryValues, TripTerms, trip_terms, value_diaries
from logsum.dayplan.scoring.moments import Drawing, Moments, task_moments
from logsum.dayplan.scoring.nested import NestedDiaries, Observation
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import Plans
from logsum.dayplan.sweep.solver import Request, Solved
from logsum.dayplan.sweep.utilities import Utilities


@dataclass(frozen=True)
class Swept:
    """This holds a sample's results at one parameter vector."""

    log_likelihood: float  # weighted, as is the gradient
    log_likelihoods: Floats  # [day]
    logsums: Floats  # [group]
    gradient: Floats
    observed: DiaryValues | None  # in a plain logit
    means: Floats  # [group, column] of the drawn plans' features
    moments: Moments


class Sample:
    """This holds days with their weights. `plans` holds the nearest plan of each of the `graphs`."""

    def __init__(
        self, model: DayPlanModel, plans: Plans, graphs: DiaryGraphs | None, weights: Floats, clusters: Ints | None
    ) -> None:
        self.model, self.plans, self.persons, self.weights, self.clusters = (
            model,
            plans,
            plans.persons,
            weights,
            clusters,
        )
        self.nested = model.engine.tree is not None
        self.graphs = graphs if graphs is not None and (self.nested or not graphs.single) else None
        self.groups = model.engine.group_of[self.persons]
        self.masses = np.bincount(self.groups, weights, model.group_count)
        self.tasks = model.tasks_for(self.persons)
        self.seconds = sum(task.seconds + 2e-4 for task in self.tasks)
        if self.graphs is not None:
            self.seconds += (2e-7 + 3e-9 * model.columns) * len(self.graphs.trips)
        day = model.engine.day
        self.draw_seconds = 1e-8 * day.steps + 6e-9 * day.zones + 1.5e-8 * model.columns
        self._kept: dict[str, Any] = {}  # what a linear model need not work out again

    def features(self, utilities: Utilities) -> Floats:
        """Return the features of the nearest plans, as [day, column]."""
        if (features := self._kept.get("features")) is None:
            with np.errstate(all="ignore"):
                features = self.model.features(self.plans, utilities)
            if not np.abs(features).max(initial=0.0) < 1e150:  # their squares must exist
                raise RangeError(BEYOND_RANGE)
            self._kept |= {"features": features} if self.model.linear else {}
        return features

    def observed(self, utilities: Utilities, means: bool = True, covariance: bool = False) -> DiaryValues:
        """Return the diaries' logsums and features, in a plain logit."""
        linear = coefficients(utilities.theta)
        if self.graphs is None:
            features, size = self.features(utilities), self.model.columns
            return DiaryValues(features @ linear, features, np.zeros((size * covariance, size)), np.zeros(0))
        if (terms := self._kept.get("terms")) is None:
            terms = trip_terms(self.model, self.graphs, utilities)
            self._kept |= {"terms": terms} if self.model.linear else {}
        else:
            terms = TripTerms(terms.columns, terms.values, np.einsum("ij,ij->i", terms.values, linear[terms.columns]))
        return value_diaries(self.graphs, utilities, terms, self.weights if covariance else None, means or covariance)

    def draw_counts(self, total: int) -> Ints:
        """Share out the plans among the groups by their weights. A covariance takes at least two."""
        return np.where(self.masses > 0, np.maximum(total * self.masses / self.masses.sum(), 2), 0).astype(np.int64)

    @cached_property
    def _nested_diaries(self) -> NestedDiaries:
        assert self.graphs is not None
        return NestedDiaries(self.model, self.graphs)

    def sweep(
        self,
        theta: Floats,
        gradient: bool = True,
        drawing: Drawing | None = None,
        covariance: bool = False,
        weights: Floats | None = None,
    ) -> Swept:
        """Score the days, with `weights` in place of their own. Plans are drawn only in a plain logit."""
        model, weights = self.model, self.weights if weights is None else weights
        utilities = model.at(theta, self.tasks, drawing.tilt if drawing and drawing.tilt is not None else 0.0)
        masses = self.masses if weights is self.weights else np.bincount(self.groups, weights, model.group_count)

        def finish(solved: Solved) -> tuple[Floats, Floats, list[Observation], tuple[Moments, Floats] | None]:
            drawn = task_moments(model, solved, drawing, masses) if drawing else None
            return solved.logsums, solved.features, solved.observed, drawn

        observe = partial(self._nested_diaries.observe, weights=weights if gradient else None) if self.nested else None
        request = Request(masses if gradient else None, drawing.request if drawing else None, observe=observe)
        logsums, means = np.zeros(model.group_count), np.zeros((model.group_count, model.columns if drawing else 0))
        logs, slope, moments = np.zeros(len(weights)), np.zeros(model.columns), Moments()
        for task, (own, expected, batches, drawn) in zip(
            self.tasks, model.sweep(finish, utilities, self.tasks, request), strict=True
        ):
            logsums[task.groups] = own
            slope -= expected
            for batch in batches:
                logs[batch.days] = batch.logs
                slope += batch.features if gradient else 0.0
            if drawn:
                moments.add(drawn[0])
                means[task.groups] = drawn[1]
        observed = None
        if not self.nested:
            observed = self.observed(utilities, gradient or drawing is not None, covariance)
            logs, slope = observed.logsums, slope + (weights @ observed.means if gradient else 0.0)
        logs = logs - logsums[self.groups]
        return Swept(float(weights @ logs), logs, logsums, slope[:-EXTRA_COLUMNS], observed, means, moments)

    def differences(self, theta: Floats, here: Swept, step: Floats, gradient: bool = True) -> tuple[Floats, Floats]:
        """Return the changes over a tiny `step` in the days' log-probabilities and in the gradient."""
        try:
            there, sign = self.sweep(theta + step, gradient), 1
        except RangeError:  # at the edge of the values that have a meaning
            there, sign = self.sweep(theta - step, gradient), -1
        return sign * (there.log_likelihoods - here.log_likelihoods), sign * (there.gradient - here.gradient)

    def part(self, days: Ints, weights: Floats, clusters: Ints | None = None) -> "Sample":
        """Return some of the days, with other weights."""
        part = Sample(self.model, self.plans.take(days), self.graphs and self.graphs.take(days), weights, clusters)
        part._kept = {"features": self._kept["features"][days]} if "features" in self._kept else {}
        return part

    def choose(self, size: int, seed: int = 0) -> tuple[Ints, Floats]:
        """Return the days of about `size` groups, and the weights by which they stand for all.

        A group costs the same however many it stands for, so heavy ones are likelier. This is the priority sampling
        of Duffield, Lund and Thorup (2007). In a nested model, each large user class gives whole batches.
        """
        luck, masses = np.random.default_rng(seed).random(len(self.masses)), self.masses.copy()
        for task in (together := [task for task in self.tasks if task.landmarks]):  # its groups are far cheaper so
            luck[task.groups], masses[task.groups] = luck[task.groups[0]], masses[task.groups].mean()
        priority, classes = masses / luck, self.model.engine.user_class
        threshold = np.partition(priority, -size - 1)[-size - 1]
        thresholds = np.full(len(masses), min(threshold, np.nextafter(priority.max(), 0)))
        width = max(task.width for task in self.tasks)
        batches = np.bincount(classes, masses > 0) * size / np.count_nonzero(masses) / width
        for user_class in np.flatnonzero(batches > 0.5) if self.nested and not together else ():
            own, count = classes == user_class, width * round(batches[user_class])
            thresholds[own] = np.sort(priority[own])[-count - 1] if count < own.sum() else 0.0
        days = np.flatnonzero((priority > thresholds)[self.groups])
        return days, self.weights[days] * np.maximum(thresholds[self.groups[days]] / masses[self.groups[days]], 1)

    def thinned(self, size: int) -> "Sample":
        """Return about `size` groups, whose weights sum to their effective number of days."""
        days, weights = self.choose(size)
        return self.part(days, weights * (weights.sum() / (weights @ weights)))
