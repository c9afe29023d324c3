"""A day-plan model with its diaries, or with its persons alone, as the commands see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.causes import Causes
from logsum.core.errors import Faults, InputError
from logsum.core.problem import Scores
from logsum.dayplan.columns import coefficients
from logsum.dayplan.diaries import open_trips, read_diaries
from logsum.dayplan.feasibility import note_impossible
from logsum.dayplan.likelihood import DayPlanLikelihood
from logsum.dayplan.matching import match_diaries
from logsum.dayplan.model import DayPlanModel
from logsum.dayplan.plans import Plans
from logsum.dayplan.sample import Sample
from logsum.dayplan.spec import Spec
from logsum.dayplan.world import load_world


class ObservedDays:
    unit = "days"

    def __init__(self, spec: Spec, frames: Mapping[str, Any]) -> None:
        faults = Faults()
        with faults.catch():
            table = open_trips(spec, frames)
        self.world = world = load_world(spec, frames, faults)
        self.person_ids, self.causes = world.person_ids, Causes(len(world.person_ids))
        self.leads_with_robust = bool(spec.weight or spec.cluster)
        with faults.catch():
            trips = match_diaries(world, read_diaries(world, table, self.causes), spec.max_shift, self.causes)
        with faults.catch():
            self.model = DayPlanModel(world)
        faults.raise_any()
        note_impossible(self.model, np.flatnonzero(self.causes.infeasible), self.causes)
        self.matched = Plans(np.arange(len(world.person_ids)), trips).select(~self.causes.infeasible)
        self.count = len(self.matched.persons)

    def plans(self) -> pd.DataFrame:
        return self.matched.to_frame(self.world)

    def _sample(self) -> Sample:
        persons, clusters = self.matched.persons, self.world.clusters
        if not (weights := self.world.weights[persons]).any():
            raise InputError("every day that is kept has the weight 0.")
        features = self.model.features(self.matched)
        return Sample(
            self.model, persons, features, weights / weights.mean(), None if clusters is None else clusters[persons]
        )

    def score(self, theta: Floats) -> Scores:
        sample = self._sample()
        swept = sample.sweep(theta)
        logsums = swept.logsums[sample.groups]
        return Scores(swept.log_likelihood, swept.gradient, logsums, sample.features @ coefficients(theta) - logsums)

    def likelihood(self) -> DayPlanLikelihood:
        return DayPlanLikelihood(self._sample())


class Residents:
    unit, table_name = "days", "trips"

    def __init__(self, spec: Spec, frames: Mapping[str, Any]) -> None:
        self.model = DayPlanModel(load_world(spec, frames, Faults()))
        self.person_ids = self.model.world.person_ids
        self.causes = Causes(len(self.person_ids))
        note_impossible(self.model, np.arange(len(self.person_ids)), self.causes)

    def simulate(self, theta: Floats, seed: int) -> pd.DataFrame:
        return self.model.simulate(theta, np.flatnonzero(~self.causes.infeasible), seed).to_frame(self.model.world)
