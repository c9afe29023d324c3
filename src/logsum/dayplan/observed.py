"""A model with its diaries matched to plans."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from logsum.core.errors import Faults, InputError
from logsum.dayplan.causes import Causes
from logsum.dayplan.diaries import open_trips, read_diaries
from logsum.dayplan.feasibility import note_impossible
from logsum.dayplan.likelihood import DayPlanLikelihood
from logsum.dayplan.matching import match_diaries
from logsum.dayplan.model import DayPlanModel
from logsum.dayplan.plans import Plans
from logsum.dayplan.spec import Spec
from logsum.dayplan.world import load_world


@dataclass(frozen=True)
class Observed:
    model: DayPlanModel
    plans: Plans  # of the days kept
    causes: Causes

    def likelihood(self) -> DayPlanLikelihood:
        if not self.model.world.weights[self.plans.persons].any():
            raise InputError("every day that is kept has the weight 0.")
        return DayPlanLikelihood.of(self.model, self.plans.persons, self.model.features(self.plans))


def observe(spec: Spec, frames: Mapping[str, Any]) -> Observed:
    faults = Faults()
    with faults.catch():
        table = open_trips(spec, frames)
    world = load_world(spec, frames, faults)
    everyone = np.arange(len(world.person_ids))
    causes = Causes(len(everyone))
    with faults.catch():
        trips = match_diaries(world, read_diaries(world, table, causes), spec.max_shift, causes)
    with faults.catch():
        model = DayPlanModel(world)
    faults.raise_any()
    note_impossible(model, np.flatnonzero(causes.infeasible), causes)
    return Observed(model, Plans(everyone, trips).select(~causes.infeasible), causes)


def population(spec: Spec, frames: Mapping[str, Any]) -> tuple[DayPlanModel, Causes]:
    """A model without its diaries, and those who have no feasible plan."""
    model = DayPlanModel(load_world(spec, frames, Faults()))
    causes = Causes(len(model.world.person_ids))
    note_impossible(model, np.arange(len(causes.infeasible)), causes)
    return model, causes
