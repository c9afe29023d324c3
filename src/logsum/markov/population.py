"""This module gives the commands a table model with the episodes to simulate. See `core.problem.Population`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints, Members, evenly, ranks_within
from logsum.core.causes import Causes
from logsum.core.errors import InputError
from logsum.core.formula.tree import Term
from logsum.core.notes import note
from logsum.core.problem import Outlook
from logsum.core.streams import open_stream
from logsum.io.ids import stream_keys
from logsum.io.tables import Table
from logsum.markov.draws import Paths, Walkers, draw_paths
from logsum.markov.episodes import looks_shuffled
from logsum.markov.flows import expected_choices
from logsum.markov.formulas import Formula
from logsum.markov.likelihood import MarkovLikelihood
from logsum.markov.model import MarkovModel
from logsum.markov.observations import Observations, first_rows
from logsum.markov.process import flags
from logsum.markov.sampler import PathSampler
from logsum.markov.solved import SolvedBlock
from logsum.markov.spec import MarkovSpec


class Starters(Observations):
    """This holds each episode of the observations, at its first state."""

    table_name = "observations"

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any]) -> None:
        super().__init__(spec, frames, ["person", "state"])
        self._unread = copy.deepcopy(self.causes)  # those whose rows are at fault, wherever their episodes start
        self._start_at(self.episodes.starts)
        if looks_shuffled(self.process, self.sequenced, self.is_start):
            note(
                f"{self.table.label}: most rows cannot follow the one before, yet only their order says where each "
                "person starts. Add a column period, or put them in the order of time."
            )

    def _start_at(self, is_start: Bools) -> None:
        starts, rank = np.flatnonzero(is_start), np.append(self.process.state_rank, -1)
        keys = self.period, rank[self.goal], rank[self.state], self.person
        self.starts = starts[np.lexsort([key[starts] for key in keys])]  # by person, whatever the order of the rows
        self.is_start, self._starts_of = is_start, Members(self.person[self.starts], len(self.person_ids))
        self.causes = copy.deepcopy(self._unread)
        self.fail(is_start & (self.state < 0), "a state is not in the model", "state {state} is not in the model")
        rows = self.kept(self.starts)
        self._last = rows, MarkovModel(self.definition, self.visits(rows, False))
        dead = flags(rows[~self._last[1].feasible()], len(self.table))
        self.fail(dead, "a first state is a dead end", "state {state} is a dead end")

    def starting_like(self, base: "Starters") -> "Starters":
        """Return this scenario with the base's episodes, if it has the base's observations.

        A scenario may remove or redirect a choice that was observed, which must not cut an episode in two.
        """
        if np.array_equal(self.is_start, base.is_start) or not self.table.frame.equals(base.table.frame):
            return self
        scenario = copy.copy(self)
        scenario._start_at(base.is_start)
        return scenario

    @property
    def persons(self) -> Table:
        """Return a row for each person: of the table of persons, or else where their episodes start."""
        return self._person_rows if self.listed else first_rows(self.table, self.starts, self.person)

    def model_for(self, rows: Ints) -> MarkovModel:
        """Return the model whose visits are the episodes that start in these rows."""
        last = self._last
        if not np.array_equal(rows, last[0]):
            self._last = last = rows, MarkovModel(self.definition, self.visits(rows, False))
        return last[1]

    def most_decisions(self, rows: Ints) -> Floats:
        """Say when each episode stops at the latest. One that may never end lasts as long as it was observed."""
        if self.runs_to_end:
            return (self.process.horizon or np.inf) - self.period[rows]
        return np.ceil(np.bincount(self.sequence) / np.bincount(self.sequence, self.is_start))[self.sequence[rows]]

    def _draw(self, theta: Floats, rows: Ints, ids: Any, counts: Ints, seed: int) -> Paths:
        """Draw the episodes of the persons `ids`, who have `counts` of the `rows` each."""
        keys, number = stream_keys(ids).repeat(counts), ranks_within(counts)
        keys = np.where(number == 0, keys, open_stream(keys, number.astype(np.uint64)))
        visit, distinct = pd.factorize(rows)
        return draw_paths(self.model_for(distinct), theta, Walkers(keys, visit, self.most_decisions(rows)), seed)

    def _episodes_of(self, persons: Ints) -> tuple[Ints, Ints]:
        """Return the rows in which these persons' episodes start, and how many each person has."""
        return self.starts[self._starts_of.of(persons)], self._starts_of.counts[persons]

    def simulate(self, theta: Floats, seed: int) -> pd.DataFrame:
        persons = np.flatnonzero(~self.causes.infeasible)
        rows, counts = self._episodes_of(persons)
        paths = self._draw(theta, rows, self.person_ids[persons], counts, seed)
        return self.frame(rows[paths.walker], paths.choice, paths.period)

    def outlook(self, theta: Floats, persons: Ints, masses: Floats, slopes: bool) -> Outlook:
        """Compute logsums and expected counts. A person's logsum is the sum of their episodes'."""
        rows, counts = self._episodes_of(persons)
        found = self.outlook_from(theta, rows, masses.repeat(counts), slopes)
        return found._replace(logsums=np.bincount(np.arange(len(persons)).repeat(counts), found.logsums))

    def outlook_from(self, theta: Floats, rows: Ints, masses: Floats, slopes: bool) -> Outlook:
        """Return the outlook of the episodes that start in these rows."""
        most, logsums = self.most_decisions(rows), np.empty(len(rows))

        def work(solved: SolvedBlock) -> Floats:
            own, block, totals = solved.rows, solved.block, np.zeros(len(self._totals))
            logsums[own] = solved.logsums()
            for period, flows in enumerate(expected_choices(solved, masses[own], most[own]) if self._totals else ()):
                for index, (name, formula) in enumerate(self._totals.items()):
                    bound = block.bound("utility", formula, period)
                    block.refuse_missing(f"total.{name}", "utility", bound, flows > 0)
                    totals[index] += flows @ bound.offset
            return np.append(solved.gradient(masses[own], of_logsums=True) if slopes else 0 * theta, totals)

        sums = np.sum(list(self.model_for(rows).map_blocks(theta, work)), axis=0)
        names = pd.MultiIndex.from_tuples([("total", name, "") for name in self._totals], names=[None] * 3)
        return Outlook(logsums, sums[: len(theta)], pd.Series(sums[len(theta) :], names))

    @cached_property
    def _totals(self) -> dict[str, Formula]:
        return {name: Formula([Term(None, node)], ()) for name, node in self.definition.spec.totals.items()}

    def experiment(self, theta: Floats, size: int, seed: int) -> tuple[MarkovLikelihood, Callable[[], PathSampler]]:
        rows, counts = self._episodes_of(evenly(np.flatnonzero(~self.causes.infeasible), size))
        paths = self._draw(theta, rows, np.arange(size), counts, seed)
        visits = self.visits(rows[paths.walker], False)
        visits = visits._replace(state=self.process.state[paths.choice], period=paths.period, choice=paths.choice)
        ids, person = np.unique(np.arange(size).repeat(counts)[paths.walker], return_inverse=True)
        likelihood = MarkovLikelihood(MarkovModel(self.definition, visits), person, np.ones(len(ids)))
        starts, ends = (np.flatnonzero(np.diff(paths.walker, **{side: -1})) for side in ("prepend", "append"))
        return likelihood, partial(PathSampler, likelihood, ids, starts, ends)


class EachEpisode:
    """This treats each episode that starts in `rows` as a person of its own, for a welfare calculation."""

    def __init__(self, people: Starters, rows: Ints, table: Table) -> None:
        self.people, self.rows, self.persons = people, rows, replace(table, frame=table.frame.iloc[rows])
        self.person_ids, self.weights = (own[people.person[rows]] for own in (people.person_ids, people.weights))
        self.id_columns, self.causes = people.id_columns, Causes(len(rows))

    def outlook(self, theta: Floats, persons: Ints, masses: Floats, slopes: bool) -> Outlook:
        return self.people.outlook_from(theta, self.rows[persons], masses, slopes)


def units_for(base: Any, scenario: Any, kept: Ints, rows: Ints, by: Sequence[str]) -> tuple[Any, Any, Ints, Ints]:
    """Return what welfare compares: the persons `kept` with the scenario's `rows`, or else their episodes.

    It takes episodes where a column in `by` is not one of a person as a whole.
    """
    try:
        for name in map(base.column_in, by):
            base.persons.cells(name.removeprefix("person."))
    except InputError:
        (own, counts), (other, others) = base._episodes_of(kept), scenario._episodes_of(rows)
        if not np.array_equal(counts, others):
            raise InputError("by: that goes by episode, and the two models have different episodes.") from None
        table, everyone = base.with_columns([*by, *(base.persons.names if base.listed else ())]), np.arange(len(own))
        return EachEpisode(base, own, table), EachEpisode(scenario, other, scenario.table), everyone, everyone
    return base, scenario, kept, rows
