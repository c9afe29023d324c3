"""This module gives the commands a table model with its observed choices. See `core.problem.Observed`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints, ranges
from logsum.core.errors import suggestion
from logsum.core.identity import Identity
from logsum.core.problem import Forecast, Measure, Scores
from logsum.io.ids import canonical
from logsum.io.segments import Segments, segment
from logsum.markov.identity import identify
from logsum.markov.likelihood import MarkovLikelihood
from logsum.markov.model import MarkovModel
from logsum.markov.observations import Observations
from logsum.markov.process import flags
from logsum.markov.sampler import PathSampler
from logsum.markov.solved import SolvedBlock, SolvedVisits
from logsum.markov.spec import MarkovSpec


class ObservedChoices(Observations):
    """Every row of the observations is a choice to score."""

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any]) -> None:
        super().__init__(spec, frames, ["person", "state", "action"])
        self.leads_with_robust = bool(spec.weight or spec.cluster)
        self._note_unknown()
        self._note_broken_routes()
        self.rows = self.kept(np.arange(len(self.table)))
        self.model = MarkovModel(self.definition, self.visits(self.rows, True))
        if not (feasible := self.model.feasible()).all():
            absent, closed = (flags(self.rows[~own], len(self.table)) for own in (self.model.offered(), feasible))
            self.fail(absent, "an action is not available", "action {action} is not available in state {state}")
            self.fail(closed, "a choice leads to a dead end", "action {action} in state {state} may lead to a dead end")
            self.rows = self.kept(self.rows)
            self.model = MarkovModel(self.definition, self.visits(self.rows, True))
        self.count = len(self.rows)
        self.model.refuse_missing()

    def _note_unknown(self) -> None:
        process, state = self.process, self.state
        self.fail(state < 0, "a state is not in the model", "state {state} is not in the model")
        at_end = (state >= process.deciding) | (state == self.goal)
        self.fail(at_end, "a choice is made at an end", "state {state} is an end: it has no choices")
        actions = self.table.cells("action")
        for action in pd.unique(actions[self.action < 0].dropna())[:20] if (self.action < 0).any() else ():
            hint = suggestion(canonical(action), process.action_ids.tolist()).replace("{", "{{").replace("}", "}}")
            kind = f'there is no action "{canonical(action)}"'
            self.fail((actions == action).to_numpy(), kind, f"there is no action {{action}}.{hint}")
        self.fail(self.choice < 0, "an action is not open in its state", "state {state} has no action {action}")

    def _note_broken_routes(self) -> None:
        if len(self.table) == len(self.person_ids):  # a sample of single decisions, which are no routes
            return
        episodes = self.episodes
        if self.sequence.max() >= len(self.person_ids):
            owner = self.person[np.unique(self.sequence, return_index=True)[1]]
            endless = np.bincount(self.sequence, episodes.may_end) == 0
            twice = (endless & (np.bincount(owner, endless) > 1)[owner])[self.sequence]
            twice &= self.runs_to_end | (np.bincount(self.sequence) == 1)[self.sequence]
            self.fail(twice, "a person has two goals", "the goal {goal} changes to another before any end")
        self.fail(episodes.jumps, "a route jumps between states", "no choice of this route leads to state {state}")
        if self.runs_to_end:
            cause = "the route stops after action {action} in state {state}, short of its goal"
            self.fail(episodes.stops_short, "a route stops short of its goal", cause)

    @property
    def ends(self) -> list[Any]:
        """Return the ids of the states at which an episode ends."""
        return list(self.tables.ends.tolist())

    def plans(self) -> pd.DataFrame:
        frame = self.frame(self.rows, self.choice[self.rows], self.period[self.rows])
        return frame if self.time is None or "period" in frame else frame.assign(period=self.time[self.rows])

    def likelihood(self, among: Bools = None) -> MarkovLikelihood:
        return self._whole_likelihood if among is None else self._likelihood_of(among)

    @cached_property
    def _whole_likelihood(self) -> MarkovLikelihood:
        return self._likelihood_of(None)

    def _likelihood_of(self, among: Bools) -> MarkovLikelihood:
        persons, rows, model = np.flatnonzero(~self.causes.infeasible), self.rows, self.model
        if among is not None:
            persons = persons[among]
            rows = rows[flags(persons, len(self.person_ids))[self.person[rows]]]
            model = MarkovModel(self.definition, self.visits(rows, True))
        position, clusters = np.cumsum(flags(persons, len(self.person_ids))) - 1, self.clusters
        weights = self.person_weights(persons)
        return MarkovLikelihood(
            model, position[self.person[rows]], weights, None if clusters is None else clusters[persons]
        )

    def log_likelihoods(self, theta: Floats) -> Floats:
        logs = self.model.by_visit(theta, lambda solved: solved.log_probabilities())
        return np.bincount(self.likelihood().person, logs)

    def score(self, theta: Floats) -> Scores:
        likelihood, (logsums, logs), gradient = self.likelihood(), np.empty((2, self.count)), 0 * theta
        person, weights = likelihood.person, likelihood.weights

        def work(solved: SolvedVisits) -> Floats:
            logsums[solved.rows], logs[solved.rows] = solved.logsums(), solved.log_probabilities()
            return solved.gradient(weights[person[solved.rows]])

        gradient = sum(self.model.map(theta, work), gradient)
        by_person, starts = np.bincount(person, logs), self.episodes.starts[self.rows]
        return Scores(float(weights @ by_person), gradient, np.bincount(person, logsums * starts), by_person)

    def reported(self) -> dict[str, Floats]:
        return {"observations": np.bincount(self.person).astype(float)}

    def forecast(self) -> Forecast:
        graph = max((block.graph for block in self.model.blocks), key=lambda own: len(own.state))
        choices, free = len(graph.state), len(self.spec.parameters.free)
        memory = 48 * choices * free + 100 * graph.moves.nnz + 64 * self.definition.periods * choices
        return Forecast(self.likelihood().seconds, memory + 400 * self.count, 1)

    def identity(self) -> Identity:
        return self._identity

    @cached_property
    def _identity(self) -> Identity:
        person, likelihood = self.person[self.rows], self.likelihood()
        weights, has_goals = likelihood.weights[likelihood.person], self.table.heading("goal") is not None
        clustered = self.clusters is not None
        return identify(self.definition, self.model.visits, self.person_ids[person], weights, has_goals, clustered)

    def sampler(self) -> PathSampler:
        starts, ends = (np.flatnonzero(own[self.rows]) for own in (self.episodes.starts, self.episodes.may_end))
        return PathSampler(self.likelihood(), self.person_ids[~self.causes.infeasible], starts, ends)

    def segments(self, by: Sequence[str]) -> Segments:
        """Sort the observations into segments by their own columns, their person's, or their state's."""
        rows = np.arange(len(self.table))
        return segment(self.with_columns(by), by, rows, self.weights[self.person], self.id_columns)

    def choices_at_visits(self, theta: Floats) -> tuple[Ints, Ints, Floats]:
        """Return each choice of each kept observation's state: the row, the action and its probability."""

        def work(solved: SolvedBlock) -> tuple[Ints, Ints, Floats]:
            block, first = solved.block, solved.block.graph.choices.first
            counts = np.diff(first)[block.here]
            choices, shares = ranges(first[block.here], counts), np.array([b.probabilities for b in solved.backups])
            actions = self.process.action[block.layout.choices[choices]]
            return self.rows[block.rows].repeat(counts), actions, shares[block.period.repeat(counts), choices]

        rows, actions, shares = map(np.concatenate, zip(*self.model.map_blocks(theta, work), strict=True))
        return rows, actions, shares

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], list[dict[str, Floats]]]:
        """Count observed and expected actions. `cell` runs over the observations, as `segments` gives it."""
        process, weights = self.process, self.weights[self.person]
        cell = cell if len(cell) == len(self.table) else cell[self.person]
        order = np.argsort(process.action_ids)
        names, rank = (
            [*map(str, process.action_ids[order].tolist()), "(other)"],
            np.append(np.argsort(order), len(order)),
        )

        def counted(rows: Any, actions: Ints, shares: Any) -> dict[str, Floats]:
            sums = np.bincount(cell[rows] * len(names) + rank[actions], weights[rows] * shares, cells * len(names))
            return {"action": sums.reshape(cells, -1)}

        observed = [counted(rows, self.action[rows], 1.0) for rows in (..., self.rows)]
        return {"action": Measure(names)}, [*observed, counted(*self.choices_at_visits(theta))]
