"""This module gives the commands a mixture with its persons alone. See `core.problem.Population`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.mixture import refuse_sampling, stand_in
from logsum.core.problem import Outlook
from logsum.dayplan.inputs.spec import Spec
from logsum.mixture.people import MixedPeople, day_facts, table_facts


def mixed_population(spec: Any, frames: Mapping[str, Any]) -> "MixedPopulation":
    """Read the tables of a model with classes or random terms."""
    return (MixedDayPlans if isinstance(spec, Spec) else MixedStarters)(spec, frames)


class MixedPopulation(MixedPeople):
    """This holds what both kinds of model share."""

    @property
    def table_name(self) -> str:
        return self.base.table_name

    def outlook(self, theta: Floats, persons: Ints, masses: Floats, slopes: bool) -> Outlook:
        """Return the means by the classes' shares and the normal density."""
        logsums, slope, counts = np.zeros(len(persons)), np.zeros(len(theta)), 0.0
        for model, cells, shares, share_slopes, _ in self.parts(theta, persons):
            found = model.outlook(theta, persons[cells.unit], cells.z, masses[cells.unit] * shares, slopes)
            own = np.bincount(cells.unit, shares * found.logsums)
            logsums, slope, counts = logsums + own, slope + found.slopes, counts + found.counts
            slope[self.membership.reads] += masses * own @ share_slopes
        return Outlook(logsums, slope, counts)

    def experiment(self, theta: Floats, size: int, seed: int) -> NoReturn:
        refuse_sampling(self, "a study")
        raise AssertionError


class MixedDayPlans(MixedPopulation):
    """This holds a day-plan model's persons."""

    def __init__(self, spec: Spec, frames: Mapping[str, Any]) -> None:
        from logsum.dayplan.population import DayPlanPopulation
        from logsum.mixture.days import DayClass
        from logsum.mixture.travel import MixedDayModel

        base = DayPlanPopulation(stand_in(spec), frames)
        whole, columns, _ = day_facts(base)
        super().__init__(base, whole, DayClass, columns, None)
        self.days, self.region = MixedDayModel(self), base.region  # whose `spec` has the first class's utilities

    def open_pairs(self) -> dict[str, Bools]:
        return self.base.open_pairs()

    def simulate(self, theta: Floats, seed: int) -> pd.DataFrame:
        persons = np.flatnonzero(~self.causes.infeasible)
        return self.days.simulate(theta, persons, self.person_ids[persons], seed).to_frame(self.region)


class MixedStarters(MixedPopulation):
    """This holds a table model's persons, at the first states of their episodes."""

    def __init__(self, spec: Any, frames: Mapping[str, Any]) -> None:
        from logsum.markov.population import Starters

        self._begin(Starters(stand_in(spec), frames))

    def _begin(self, base: Any) -> None:
        from logsum.mixture.tables import TableClass

        whole, columns, _ = table_facts(base)
        super().__init__(base, whole, TableClass, columns, None)
        self._persons: Any = None  # where episodes stand in for them

    @property
    def persons(self) -> Any:
        return self.base.persons if self._persons is None else self._persons

    def starting_like(self, base: Any) -> "MixedStarters":
        """See `Starters.starting_like`."""
        scenario = copy.copy(self)
        scenario._begin(self.base.starting_like(getattr(base, "base", base)))
        return scenario

    def by_episode(self, each: Any) -> "MixedStarters":
        """Return these people with the episodes of an `EachEpisode` in place of the persons."""
        view, person = copy.copy(self), self.base.person[each.rows]
        view.person_ids, view.weights, view.causes, view._persons = (
            each.person_ids,
            each.weights,
            each.causes,
            each.persons,
        )
        view.models, view.membership = (
            [replace(own, episodes=each.rows) for own in self.models],
            self.membership.of(person),
        )
        return view

    def simulate(self, theta: Floats, seed: int) -> pd.DataFrame:
        persons = np.flatnonzero(~self.causes.infeasible)
        drawn = self.drawn(theta, persons, seed, None)
        table = pd.concat([frame for model, own, z in drawn for frame in model.draw(theta, persons[own], z, seed)])
        order = np.argsort(pd.Index(self.person_ids).get_indexer(table["person"]), kind="stable")
        return table.iloc[order].reset_index(drop=True)


def units_for(base: Any, scenario: Any, kept: Ints, rows: Ints, by: Sequence[str]) -> tuple[Any, Any, Ints, Ints]:
    """Do what `markov.population.units_for` does, for table models with classes or without."""
    from logsum.markov import population

    sides = base, scenario
    plain = [side.base if isinstance(side, MixedStarters) else side for side in sides]
    *units, kept, rows = population.units_for(plain[0], plain[1], kept, rows, by)
    before, after = (
        side if unit is own else side.by_episode(unit) if side is not own else unit
        for side, own, unit in zip(sides, plain, units, strict=True)
    )
    return before, after, kept, rows
