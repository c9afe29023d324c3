"""This module gives the commands a day-plan model with its diaries."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.causes import Causes
from logsum.core.errors import Faults, InputError
from logsum.core.identity import Identity
from logsum.core.likelihood import Likelihood
from logsum.core.problem import Forecast, Measure, Scores
from logsum.core.sampling import Sampler
from logsum.dayplan.diaries.feasibility import note_impossible
from logsum.dayplan.diaries.graph import DiaryGraphs
from logsum.dayplan.diaries.heaping import heaping
from logsum.dayplan.diaries.matching import Reading, match_diaries, persons_who_fit
from logsum.dayplan.diaries.reading import open_trips, read_diaries
from logsum.dayplan.inputs.region import load_region, open_persons
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.scoring.identity import identify
from logsum.dayplan.scoring.likelihood import DayPlanLikelihood
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.forecast import forecast
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import Plans
from logsum.io.tables import Table


class ObservedDays:
    """This holds the persons of a model, each with the set of plans that their diary stands for."""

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
        if not self.weights.any():
            raise InputError("every day has the weight 0.")
        with faults.catch():
            reading = Reading(spec.max_shift, spec.depart_resolution or 0)
            self.diaries = read_diaries(region, table, self.causes, lambda some: persons_who_fit(region, some, reading))
            self.causes.leave_out(self.weights == 0)
            diaries = self.diaries.take(~self.causes.infeasible[self.diaries.person])
            found = match_diaries(region, diaries, np.flatnonzero(~self.causes.infeasible), reading, self.causes)
            heaped = spec.depart_resolution is None and heaping(diaries.depart, spec.day.step)
            if heaped and not _is_own_output(table, found.plans.to_frame(region)):
                raise InputError(heaped)
        with faults.catch():
            self.model = DayPlanModel(region)
        faults.raise_any()
        note_impossible(self.model, np.array(sorted(self.causes.found), np.int64), self.causes)
        self.matched, self.graphs, self.count = found.plans, found.graphs, len(found.plans.persons)
        self.widened = found.widened if spec.depart_resolution else None
        self._kept = self.diaries.take(~self.causes.infeasible[self.diaries.person])
        counts = {name: len(np.unique(self._kept.person[gaps])) for name, gaps in self._kept.gaps().items()}
        self.incomplete = {name: count for name, count in counts.items() if count}

    def plans(self) -> pd.DataFrame:
        """Return the nearest plans as a trips table. What a diary leaves unknown stays empty."""
        frame, gaps = self.matched.to_frame(self.region), self._kept.gaps()
        for name in self.incomplete:
            frame[name] = frame[name].astype(object).mask(gaps[name])
            frame["arrive"] = frame["arrive"].mask(gaps[name] & (name != "activity"))
        return frame

    @cached_property
    def _sample(self) -> Sample:
        return self._sample_of(self.matched, self.graphs)

    def _sample_of(self, plans: Plans, graphs: DiaryGraphs) -> Sample:
        weights, clusters = self.region.weights[plans.persons], self.region.clusters
        clusters = None if clusters is None else clusters[plans.persons]
        return Sample(self.model, plans, graphs, weights / weights.mean(), clusters)

    def score(self, theta: Floats) -> Scores:
        swept = self._sample.sweep(theta)
        return Scores(swept.log_likelihood, swept.gradient, swept.logsums[self._sample.groups], swept.log_likelihoods)

    def log_likelihoods(self, theta: Floats) -> Floats:
        return self._sample.sweep(theta, gradient=False).log_likelihoods

    def likelihood(self, among: Bools = None) -> Likelihood:
        if among is None:
            sample = self._sample
        else:
            sample = self._sample_of(self.matched.take(days := np.flatnonzero(among)), self.graphs.take(days))
        return DayPlanLikelihood(sample, self.region.spec.parameters.theta)

    def sampler(self) -> Sampler:
        return sampler_of(self._sample)

    def reported(self) -> dict[str, Floats]:
        return {"trips reported": np.bincount(self.diaries.person, minlength=len(self.person_ids)).astype(float)}

    def forecast(self) -> Forecast:
        return forecast(self.model, self.model.tasks_for(self.matched.persons), int(self.graphs.counts.sum()))

    def identity(self) -> Identity:
        return identify(self.region, self._sample, self.diaries)

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], list[dict[str, Floats]]]:
        from logsum.dayplan.demand.counts import count_days

        assert self.persons is not None
        return count_days(self.model, self.persons, self.diaries, self.matched, self.causes, theta, cell, cells, seed)


def _is_own_output(table: Table, plans: pd.DataFrame) -> bool:
    """Tell whether the trips were simulated, by their arriving just when the model says. Such days may heap."""
    if table.heading("arrive") is None:
        return False
    written = table.cells("arrive").value_counts()
    return all(written.get(time, 0) >= count for time, count in plans["arrive"].value_counts().items())


def sampler_of(sample: Sample) -> Sampler:
    """Return the sampled estimators' view of some days."""
    from logsum.dayplan.proposal.sampler import DayPlanSampler

    return DayPlanSampler(sample)
