"""This module gives the commands a day-plan model with its persons alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints, evenly
from logsum.core.causes import Causes
from logsum.core.clock import format_clock
from logsum.core.coded import CodedTable
from logsum.core.errors import Faults, InputError
from logsum.core.likelihood import Likelihood
from logsum.core.problem import Outlook
from logsum.core.sampling import Sampler
from logsum.dayplan.demand.travel import expect, expect_features
from logsum.dayplan.diaries.feasibility import note_impossible
from logsum.dayplan.diaries.matching import graphs_of_plans
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.inputs.region import Region, load_region, open_persons
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import with_totals
from logsum.dayplan.observed import sampler_of
from logsum.dayplan.scoring.likelihood import DayPlanLikelihood
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.link_tables import linked_pairs
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import trips_table


class DayPlanPopulation:
    unit, table_name = "days", "trips"
    widened = None

    def __init__(self, spec: Spec, frames: Mapping[str, Any]) -> None:
        faults = Faults()
        self.persons = open_persons(spec, frames, faults)
        self.region = region = load_region(spec, frames, self.persons, faults)
        self.totals = list(spec.tally.totals) if spec.tally else []
        self.model = _counting_totals(region) if self.totals else DayPlanModel(region)
        self.person_ids, self.weights, self.id_columns = region.person_ids, region.weights, spec.id_columns
        self.causes = Causes(len(self.person_ids))
        note_impossible(self.model, np.arange(len(self.person_ids)), self.causes)

    def simulate(self, theta: Floats, seed: int) -> CodedTable:
        persons = np.flatnonzero(~self.causes.infeasible)
        return trips_table(self.region, persons, self.model.draw(theta, persons, self.person_ids[persons], seed))

    def open_pairs(self) -> dict[str, Bools]:
        """Flag, for each mode, the [origin, destination] pairs that somebody can travel at some time."""
        zones = len(self.region.zone_ids)
        found = {mode.name: np.zeros((zones, zones), bool) for mode in self.region.spec.modes}
        parts = self.model.engine.parts
        for links in {links.key: links for links in parts.link_sets}.values():
            for person, step in product(np.unique(links.structure, return_index=True)[1], links.phase_steps):
                found[self.region.spec.modes[links.mode].name] |= linked_pairs(self.region, links, step, person)
        return found

    def outlook(self, theta: Floats, persons: Ints, masses: Floats, slopes: bool) -> Outlook:
        """Compute these persons' logsums and expected counts. Without a tally, it counts no trips."""
        if (spec := self.region.spec).tally is None:
            return Outlook(*expect_features(self.model, theta, persons, masses), pd.Series(dtype=float))
        padded = np.pad(theta, (0, len(self.totals)))
        travel = expect(self.model, padded, persons, masses, features=slopes or bool(self.totals))
        hours, starts = np.unique(spec.day.time_at(np.arange(spec.day.steps)) // 60, return_index=True)
        names = [("trips", mode.name, format_clock(60 * hour)) for mode in spec.modes for hour in hours]
        names += [("total", name, "") for name in self.totals]
        counts = np.append(np.add.reduceat(travel.trips, starts, axis=1), travel.features[len(theta) : -EXTRA_COLUMNS])
        found = travel.features[: len(theta)] if slopes else np.zeros(len(theta))
        return Outlook(travel.logsums, found, pd.Series(counts, pd.MultiIndex.from_tuples(names)))

    def solves_apart(self, persons: Ints, labels: Ints) -> bool:
        """Tell whether no batch has persons with different labels, so that a sweep for each label wastes nothing."""
        engine = self.model.engine
        classes = engine.user_class[engine.group_of[persons]]
        return len(number_alike([classes, labels], len(persons))[1]) == len(np.unique(classes))

    def experiment(self, theta: Floats, size: int, seed: int) -> tuple[Likelihood, Callable[[], Sampler]]:
        persons = evenly(np.flatnonzero(~self.causes.infeasible), size)
        plans = self.model.simulate(theta, persons, np.arange(size), seed)
        sample = Sample(self.model, plans, graphs_of_plans(self.region, plans), np.ones(size), None)
        return DayPlanLikelihood(sample, theta), partial(sampler_of, sample)


def _counting_totals(region: Region) -> DayPlanModel:
    try:
        return DayPlanModel(replace(region, spec=with_totals(region.spec)))
    except InputError as error:
        DayPlanModel(region)  # raises, if the fault is the model's own
        faults = (re.sub(r"^modes\.(.*)\.utility:", r"total: for trips by \1, one", fault) for fault in error.faults)
        raise InputError(*faults) from None
