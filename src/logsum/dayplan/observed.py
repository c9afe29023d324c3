"""A day-plan model with its diaries, as the commands see it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.causes import Causes
from logsum.core.clock import format_clock
from logsum.core.errors import BEYOND_RANGE, Faults, InputError, RangeError
from logsum.core.identity import Identity
from logsum.core.likelihood import Likelihood
from logsum.core.problem import Forecast, Measure, Scores
from logsum.core.sampling import Sampler
from logsum.dayplan.diaries.edges import Edges, days_at_home
from logsum.dayplan.diaries.feasibility import note_impossible
from logsum.dayplan.diaries.heaping import refuse_heaped
from logsum.dayplan.diaries.matching import Reading, match_diaries
from logsum.dayplan.diaries.reading import open_trips, read_diaries
from logsum.dayplan.inputs.columns import coefficients
from logsum.dayplan.inputs.region import load_region, open_persons
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.kernels.arguments import ARRIVE, PLAN
from logsum.dayplan.scoring.chains import Chains
from logsum.dayplan.scoring.identity import identify
from logsum.dayplan.scoring.likelihood import DayPlanLikelihood
from logsum.dayplan.scoring.rounded import RoundedLikelihood
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.forecast import forecast
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import Plans
from logsum.io.tables import Table


class ObservedDays:
    unit = "days"

    def __init__(self, spec: Spec, frames: Mapping[str, Any]) -> None:
        faults = Faults()
        self.persons = persons = open_persons(spec, frames, faults)
        with faults.catch():
            table = open_trips(spec, frames, persons)
        self.region = region = load_region(spec, frames, persons, faults)
        self.person_ids, self.causes = region.person_ids, Causes(len(region.person_ids))
        self.weights, self.clusters, self.id_columns = region.weights, region.clusters, spec.id_columns
        self.leads_with_robust = bool(spec.weight or spec.cluster)
        with faults.catch():
            self.diaries = read_diaries(region, table, self.causes)
            diaries = self.diaries.take(~self.causes.infeasible[self.diaries.person])
            found = match_diaries(region, diaries, Reading(spec.max_shift, spec.depart_resolution or 0), self.causes)
            if spec.depart_resolution is None and not _is_own_output(table, found.trips, spec):
                refuse_heaped(diaries.depart, spec.day.step)
        with faults.catch():
            self.model = DayPlanModel(region)
        faults.raise_any()
        note_impossible(self.model, np.flatnonzero(self.causes.infeasible), self.causes)
        self.matched = Plans(np.arange(len(region.person_ids)), found.trips).take(
            np.flatnonzero(~self.causes.infeasible)
        )
        self.count, self.edges = len(self.matched.persons), found.edges
        self.widened = found.widened if spec.depart_resolution else None

    def plans(self) -> pd.DataFrame:
        return self.matched.to_frame(self.region)

    @cached_property
    def _sample(self) -> Sample:
        persons, clusters = self.matched.persons, self.region.clusters
        if not (weights := self.region.weights[persons]).any():
            raise InputError("every day that is kept has the weight 0.")
        with np.errstate(all="ignore"):
            features = self.model.features(self.matched)
        if not np.abs(features).max() < 1e150:  # their squares must exist
            raise RangeError(BEYOND_RANGE)
        return Sample(
            self.model, persons, features, weights / weights.mean(), None if clusters is None else clusters[persons]
        )

    @cached_property
    def _chains(self) -> Chains | None:
        if not self.region.spec.depart_resolution:
            return None
        persons = self.matched.persons
        at_home = days_at_home(self.region, np.delete(persons, self.matched.trips[:, PLAN]))
        return Chains(self.model, Edges.joined([*self.edges, at_home]), persons)

    def score(self, theta: Floats) -> Scores:
        sample = self._sample
        swept, utilities = sample.sweep(theta), sample.features @ coefficients(theta)
        gradient, logsums = swept.gradient, swept.logsums[sample.groups]
        if chains := self._chains:
            fitting = chains.solve(theta, sample.weights, False)
            utilities, gradient = fitting.logsums, gradient + (fitting.expected - sample.observed)[: len(theta)]
        return Scores(float(sample.weights @ (utilities - logsums)), gradient, logsums, utilities - logsums)

    def log_likelihoods(self, theta: Floats) -> Floats:
        sample, chains = self._sample, self._chains
        utilities = (
            chains.solve(theta, sample.weights, False).logsums if chains else sample.features @ coefficients(theta)
        )
        return utilities - sample.sweep(theta, gradient=False).logsums[sample.groups]

    def likelihood(self, among: Bools = None) -> Likelihood:
        sample = self._sample
        if among is not None:
            weights = sample.weights * among / sample.weights[among].mean()
            sample = Sample(self.model, sample.persons, sample.features, weights, sample.clusters, among)
        nearest = DayPlanLikelihood(sample)
        return RoundedLikelihood(nearest, self._chains) if self._chains else nearest

    def sampler(self) -> Sampler:
        return sampler_of(self._sample, self.matched)

    def reported(self) -> dict[str, Floats]:
        return {"trips reported": np.bincount(self.diaries.person, minlength=len(self.person_ids)).astype(float)}

    def forecast(self) -> Forecast:
        return forecast(self.model, self.model.tasks_for(self.matched.persons))

    def identity(self) -> Identity:
        return identify(self.region, self.matched, self._sample, self.diaries)

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], list[dict[str, Floats]]]:
        from logsum.dayplan.demand.measures import Measurer, days_of, days_of_plans

        scored = days_of_plans(self.region, self.matched)
        measurer, reported = (
            Measurer(self.model, cell, cells, scored),
            days_of(self.region, np.arange(len(cell)), self.diaries),
        )
        expected = measurer.expected(theta, self.matched.persons, seed)
        return measurer.describe(), [measurer.of_days(reported), measurer.of_days(scored), expected]


def _is_own_output(table: Table, trips: Ints, spec: Spec) -> bool:
    """Simulated days may heap, as under an hourly timetable. They are known by arriving just when the model says."""
    if table.heading("arrive") is None:
        return False
    written = table.cells("arrive").value_counts()
    steps, counts = np.unique(trips[:, ARRIVE], return_counts=True)
    return all(written.get(format_clock(time), 0) >= n for time, n in zip(spec.day.time_at(steps), counts, strict=True))


def sampler_of(sample: Sample, plans: Plans) -> Sampler:
    from logsum.dayplan.proposal.exact import DayPlanSampler

    return DayPlanSampler(sample, plans)
