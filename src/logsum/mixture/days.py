"""This module scores a day-plan model in one class.

A copy is a day with its own random terms, as columns of a new table of persons.

A nest's scale is one number for everyone. So the terms that a scale reads are further parameters instead, and the
copies that agree on those are solved together.
"""

import copy
from collections.abc import Iterator
from dataclasses import astuple, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints, rows_by
from logsum.core.formula.tree import Term, parameter, variable, variables
from logsum.core.identity import digest
from logsum.core.mixture import column_of, in_class
from logsum.core.parameters import Parameter, Parameters
from logsum.core.problem import Outlook
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import with_totals
from logsum.dayplan.kernels.arguments import PLAN
from logsum.dayplan.kernels.features import STAY_STATE
from logsum.dayplan.scoring.likelihood import DayPlanLikelihood
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.layers import States
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.solver import Request
from logsum.mixture.plain import ClassModel

_STEP = 2e-6  # standard errors, as for a plain model


class DayClass(ClassModel):
    """This is a `ClassModel` of day plans. Its `base` is an `ObservedDays` or a `DayPlanPopulation`."""

    exact = False

    @property
    def drawable(self) -> bool:
        return not self.spec.nests

    def utilities(self) -> Iterator[Term]:
        yield from (term for terms in self.spec.utilities().values() for term in terms)
        yield from (Term(None, scale) for scale in (self.spec.nests.formulas().values() if self.spec.nests else ()))

    @cached_property
    def in_scales(self) -> list[int]:
        """List the random terms that a scale reads."""
        read = variables(*self.spec.nests.formulas().values()) if self.spec.nests else []
        return [index for index in self.terms if column_of(self.mixture.terms[index]) in read]

    @cached_property
    def _solved_spec(self) -> Spec:
        terms, known = self.mixture.terms, self.whole.parameters
        extra = {terms[index]: Parameter(terms[index]) for index in self.in_scales}
        leaves = {term: parameter(term) if term in extra else variable(column_of(term)) for term in terms}
        spec = replace(
            in_class(self.whole, self.name, leaves), parameters=Parameters(known.by_name | extra, known.curves)
        )
        return with_totals(spec) if getattr(self.base, "totals", None) else spec

    def _build(self, region: Region) -> DayPlanModel:
        model, first = DayPlanModel(region), self.base.model
        model.workspaces = first.workspaces  # classes are solved in turn
        return model

    @cached_property
    def _model(self) -> DayPlanModel:
        """Return the model of the persons themselves, for a class that reads no random term."""
        if not self.mixture.terms and self.name == next(iter(self.mixture.classes)):
            return self.base.model
        return self._build(replace(self.base.region, spec=self._solved_spec))

    def model_of(self, persons: Ints, z: Floats) -> tuple[DayPlanModel, Ints]:
        """Return a model that has these copies, and their rows in it."""
        if not self.terms:
            return self._model, persons
        region = self.base.region.take(persons)
        columns = {name.partition(".")[2]: values for name, values in self.columns(z).items()}
        region = replace(region, spec=self._solved_spec, person_columns={**region.person_columns, **columns})
        return self._build(region), np.arange(len(persons))

    def parts(self, z: Floats) -> list[tuple[Ints, Floats]]:
        """List the copies that are solved together, and the further parameters that they have."""
        if not self.in_scales:
            return [(np.arange(len(z)), np.zeros(0))]
        values, part = np.unique(z[:, self.in_scales], axis=0, return_inverse=True)
        return list(zip(rows_by(part.ravel(), len(values)), values, strict=True))

    def bytes_each(self) -> float:
        graphs = getattr(self.base, "graphs", None)
        size = sum(getattr(graphs, own.name).nbytes for own in fields(graphs)) / len(graphs.persons) if graphs else 0
        return 500 + 3 * size + 40 * len(self.whole.parameters.free)

    def copies(self, persons: Ints, z: Floats) -> "DayCopies":
        (model, rows), matched = self.model_of(persons, z), self.base.matched
        days, parts = np.searchsorted(matched.persons, persons), []
        states = _renumbered(self.base.model.engine.tabulator.states, model.engine.tabulator.states)
        for own, extra in self.parts(z):
            plans = replace(matched.take(days[own]), persons=rows[own])
            graphs = replace(self.base.graphs.take(days[own]), persons=rows[own])
            if not np.array_equal(states, np.arange(len(states))):
                graphs = replace(graphs, arrivals=graphs.arrivals.copy())
                graphs.arrivals[:, STAY_STATE] = states[graphs.arrivals[:, STAY_STATE]]
            parts.append((own, extra, Sample(model, plans, graphs, np.ones(len(own)), None)))
        return DayCopies(parts, np.flatnonzero(self.reads))

    def fingerprint(self) -> str:
        region, graphs = self.base.region, self.base.graphs
        skims = [array for skim in region.skims.values() for array in (skim.matrices, skim.variant_at)]
        diaries = graphs.arrivals, graphs.departures, graphs.log_shares, graphs.trips
        rules = astuple(self.spec.day), self.spec.modes, self.spec.activities, self.spec.nests
        return digest(rules, *skims, *region.zone_columns.values(), *region.person_columns.values(), *diaries)

    def pieces(self, theta: Floats, persons: Ints, z: Floats) -> Iterator[tuple[DayPlanModel, Floats, Ints, Ints]]:
        """Yield a model, its parameters, some of the copies, and their rows in that model."""
        for first in range(0, len(persons), size := self.at_once if self.terms else len(persons)):
            model, rows = self.model_of(persons[first : first + size], z[first : first + size])
            for own, extra in self.parts(z[first : first + size]):
                yield model, np.append(theta, extra), first + own, rows[own]

    def logsums(self, theta: Floats, persons: Ints, z: Floats) -> Floats:
        found = np.empty(len(persons))
        for model, values, own, rows in self.pieces(theta, persons, z):
            tasks, logsums = model.tasks_for(rows), np.empty(model.group_count)
            utilities = model.at(_with_totals_at_0(model, values), tasks)
            for task, part in zip(tasks, model.sweep(_logsums, utilities, tasks, Request()), strict=True):
                logsums[task.groups] = part
            found[own] = logsums[model.engine.group_of[rows]]
        return found

    def outlook(self, theta: Floats, persons: Ints, z: Floats, masses: Floats, slopes: bool) -> Outlook:
        logsums, slope, counts = np.empty(len(persons)), np.zeros(len(theta)), 0.0
        for model, values, own, rows in self.pieces(theta, persons, z):
            people = copy.copy(self.base)
            people.model = model
            found = people.outlook(values, rows, masses[own], slopes)
            logsums[own], slope, counts = found.logsums, slope + found.slopes[: len(theta)], counts + found.counts
        return Outlook(logsums, slope, counts)

    def draw(self, theta: Floats, persons: Ints, z: Floats, ids: Array, seed: int, repeat: Ints | None) -> Ints:
        """Draw a day for each copy. Return the trips, whose PLAN is the copy."""
        found = []
        for model, values, own, rows in self.pieces(theta, persons, z):
            trips = model.simulate(values, rows, ids[own], seed, None if repeat is None else repeat[own]).trips
            trips[:, PLAN] = own[trips[:, PLAN]]
            found.append(trips)
        return np.concatenate(found)


def _renumbered(states: States, fewer: States) -> Ints:
    """Find each state among those of a model that reads fewer counts, or has fewer persons."""
    counts = np.minimum(states.counts, fewer.counts.max(axis=1, keepdims=True))
    return pd.MultiIndex.from_arrays(fewer.counts).get_indexer(pd.MultiIndex.from_arrays(counts))


def _with_totals_at_0(model: DayPlanModel, theta: Floats) -> Floats:
    return np.pad(theta, (0, len(model.region.spec.parameters.free) - len(theta)))


def _logsums(solved: Any) -> Floats:
    return solved.logsums


def _with_weights(sample: Sample, weights: Floats) -> Sample:
    other = copy.copy(sample)
    other.weights, other.masses = weights, np.bincount(sample.groups, weights, len(sample.masses))
    return other


class DayCopies:
    """These are `Copies` of days. Each part is some copies, their further parameters and their sample."""

    def __init__(self, parts: list[tuple[Ints, Floats, Sample]], reads: Ints) -> None:
        self.parts, self.reads = parts, reads
        self.seconds = sum(sample.seconds for _, _, sample in parts)

    def at(self, theta: Floats) -> "ScoredDays":
        return ScoredDays(self, theta)

    def _plain(self, theta: Floats) -> tuple[DayPlanLikelihood, Floats]:
        _, extra, sample = self.parts[0]
        return DayPlanLikelihood(sample, values := np.append(theta, extra)), values

    def sizes(self, theta: Floats) -> tuple[Floats, Floats]:
        likelihood, size = self._plain(theta)[0], len(theta)
        return likelihood.scale[:size], likelihood.metric[:size, :size]

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        likelihood, values = self._plain(given)
        return [
            own[: len(given)]
            for own in likelihood.starts(values, np.pad(bounds, ((0, 0), (0, len(values) - len(given)))))
        ]

    def ridge(self, theta: Floats) -> tuple[tuple[int, ...], str]:
        likelihood, values = self._plain(theta)
        found = likelihood.evaluate(values, hessian=True)
        return tuple(index for index in found.ridge if index < len(theta)), found.ridge_reason


class ScoredDays:
    """These are `Scored` days. Scores and Hessians are differences of exact sweeps, in the parameters read."""

    def __init__(self, copies: DayCopies, theta: Floats) -> None:
        self.theta, self.reads, count = theta, copies.reads, sum(len(own) for own, _, _ in copies.parts)
        self.log_likelihoods, self.logsums, self._parts = np.empty(count), np.empty(count), []
        for own, extra, sample in copies.parts:
            swept = sample.sweep(values := np.append(theta, extra), gradient=False)
            self.log_likelihoods[own], self.logsums[own] = swept.log_likelihoods, swept.logsums[sample.groups]
            self._parts.append((own, values, sample, swept))

    def gradient(self, weights: Floats) -> Floats:
        sweeps = (sample.sweep(values, weights=weights[own]) for own, values, sample, _ in self._parts)
        return np.sum([swept.gradient[: len(self.theta)] for swept in sweeps], axis=0)

    def weighted(self, weights: Floats) -> tuple[Sample, Floats]:
        """Return the one sample of a model without nests under these weights, and its groups' logsums."""
        ((_, _, sample, swept),) = self._parts
        return _with_weights(sample, weights), swept.logsums

    def derivatives(self, weights: Floats | None, guide: Floats) -> tuple[Floats, Any]:
        reads, size = self.reads, len(self.theta)
        root = np.linalg.cholesky(guide[np.ix_(reads, reads)])
        changes, products = np.empty((len(self.logsums), len(reads))), np.zeros((len(reads),) * 2)
        for own, values, sample, here in self._parts:
            if weights is not None:
                sample = _with_weights(sample, weights[own])
                here = sample.sweep(values)
            for index, direction in enumerate(np.linalg.inv(root)):  # each is one standard error long
                step = np.zeros(len(values))
                step[reads] = _STEP * direction
                changes[own, index], of_gradient = sample.differences(values, here, step, weights is not None)
                products[:, index] -= of_gradient[reads]
        scores, hessian = np.zeros((len(changes), size)), np.zeros((size, size))
        scores[:, reads], hessian[np.ix_(reads, reads)] = changes @ root.T / _STEP, products @ root.T / _STEP
        return scores, hessian
