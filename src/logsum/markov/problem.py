"""A table model with its observations, as the commands see it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints, evenly
from logsum.core.causes import Causes
from logsum.core.errors import Faults, InputError, suggestion
from logsum.core.identity import Identity
from logsum.core.problem import Forecast, Measure, Outlook, Scores
from logsum.io.ids import Lookup, as_labels, canonical, stream_keys
from logsum.io.tables import open_source
from logsum.markov.draws import Walkers, draw_paths
from logsum.markov.identity import identify
from logsum.markov.likelihood import MarkovLikelihood
from logsum.markov.model import MarkovModel
from logsum.markov.process import ANY_END
from logsum.markov.sampler import PathSampler
from logsum.markov.spec import MarkovSpec
from logsum.markov.tables import find_choices, load_process


class _Observations:
    """What scoring and simulation both read. Arrays run over the rows of the observations."""

    unit, widened, clusters = "persons", None, None
    id_columns = ("person", "state", "action", "goal")

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any], required: list[str]) -> None:
        faults = Faults()
        with faults.catch():
            required = required + ["period"] * bool(spec.horizon)
            self.table = table = open_source(
                spec.sources["observations"], frames, required, ["person"], rows_needed=True
            )
            codes, cells = pd.factorize(table.filled("person"))
            merged, self.person_ids = pd.factorize(as_labels(np.asarray(cells)))
            self.person = merged[codes]
        self.process = process = load_process(spec, frames, faults)
        self.causes, states = Causes(len(self.person_ids)), Lookup(process.state_ids)
        self.first = np.unique(self.person, return_index=True)[1]
        self.persons, self.weights = replace(table, frame=table.frame.iloc[self.first]), np.ones(len(self.first))
        self.state, self.goal = states.find(table.cells("state")), np.full(len(table), ANY_END)
        self.period = np.zeros(len(table), np.int64)
        if table.heading("goal"):
            self._read_goals(states)
        if spec.horizon:
            periods = table.numbers("period")
            valid = (periods >= 0) & (periods < spec.horizon) & (periods == np.floor(periods))
            self.fail(
                ~valid, "a period is outside the horizon", f"period {{period}} is not one of 0 to {spec.horizon - 1}"
            )
            self.period[valid] = periods[valid]

    def fail(self, rows: Bools, kind: str, cause: str) -> None:
        """`cause` may name the row's cells in braces."""
        names = [name for name in ("state", "action", "goal", "period") if f"{{{name}}}" in cause]
        cells = {name: self.table.cells(name).to_numpy() for name in names if rows.any()}

        def describe(row: int) -> tuple[str, str]:
            words = {
                name: "(empty)" if pd.isna(column[row]) else canonical(column[row]) for name, column in cells.items()
            }
            return kind, f"{self.table.place(row)}: {cause.format(**words)}"

        self.causes.add(self.person, rows, describe)

    def _read_goals(self, states: Lookup) -> None:
        """A person has one goal, which any of their rows may give."""
        given, goals = self.table.cells("goal").notna().to_numpy(), states.find(self.table.cells("goal"))
        self.fail(given & (goals < 0), "a goal is no state", "the goal {goal} is no state")
        if (passable := (goals >= 0) & (goals < self.process.deciding)).any():
            row = int(passable.argmax())
            raise InputError(
                f"{self.table.place(row)}: the goal {self.process.state_ids[goals[row]]} has choices, so it is no end. "
                "Give it a choice that leads to an end of its own, and make that the goal."
            )
        own = np.full(len(self.person_ids), ANY_END)
        own[self.person[given]] = goals[given]
        self.goal = own[self.person]
        self.fail(given & (goals != self.goal), "a person has two goals", "the goal {goal} differs from a later one")

    def model_for(self, rows: Ints) -> tuple[MarkovModel, Ints]:
        goals, index = np.unique(self.goal[rows], return_inverse=True)
        return MarkovModel(self.process, goals, self.state[rows]), index

    def kept(self, rows: Ints) -> Ints:
        return rows[~self.causes.infeasible[self.person[rows]]]

    def frame(self, rows: Ints, choices: Ints, periods: Ints) -> pd.DataFrame:
        """In the layout of the observations, with the person and goal of `rows`."""
        process, goals = self.process, self.goal[rows]
        columns = {
            "person": self.person_ids[self.person[rows]],
            "state": process.state_ids[process.state[choices]],
            "action": process.action_ids[process.action[choices]],
        }
        if process.horizon:
            columns["period"] = periods
        if self.table.heading("goal"):
            ids = process.state_ids[goals]
            columns["goal"] = np.where(goals == ANY_END, None, ids) if (goals == ANY_END).any() else ids
        return pd.DataFrame(columns)


class ObservedChoices(_Observations):
    leads_with_robust = False

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any]) -> None:
        super().__init__(spec, frames, ["person", "state", "action"])
        process, everything = self.process, np.arange(len(self.table))
        self.choice = find_choices(process.state_ids, process.action_ids, process.state, process.action, self.table)
        self.fail(self.state < 0, "a state is not in the model", "state {state} is not in the model")
        self.fail(
            self.state >= process.deciding, "a choice is made at an end", "state {state} is an end: it has no choices"
        )
        actions = self.table.cells("action")
        for action in pd.unique(actions[Lookup(process.action_ids).find(actions) < 0].dropna())[:20]:
            hint = suggestion(canonical(action), process.action_ids.tolist()).replace("{", "{{").replace("}", "}}")
            self.fail(
                (actions == action).to_numpy(),
                f'there is no action "{canonical(action)}"',
                f"there is no action {{action}}.{hint}",
            )
        self.fail(self.choice < 0, "an action is not open in its state", "state {state} has no action {action}")
        rows = self.kept(everything)
        self.model, self.goal_index = self.model_for(rows)
        closed = np.zeros(len(everything), bool)
        closed[rows] = ~self.model.is_open(self.choice[rows], self.goal_index, self.period[rows])
        self.fail(closed, "a choice leads to a dead end", "action {action} in state {state} may lead to a dead end")
        self.rows = self.kept(everything)
        self.count = len(self.rows)
        if self.count < len(rows):
            self.model, self.goal_index = self.model_for(self.rows)

    def plans(self) -> pd.DataFrame:
        return self.frame(self.rows, self.choice[self.rows], self.period[self.rows])

    def likelihood(self, among: Bools = None) -> MarkovLikelihood:
        own = slice(None) if among is None else among[np.unique(self.person[self.rows], return_inverse=True)[1]]
        rows, goal = self.rows[own], self.goal_index[own]
        return MarkovLikelihood(self.model, self.person[rows], self.choice[rows], goal, self.period[rows])

    def log_likelihoods(self, theta: Floats) -> Floats:
        return self.score(theta).log_likelihoods

    def reported(self) -> dict[str, Floats]:
        return {"observations": np.bincount(self.person).astype(float)}

    def forecast(self) -> Forecast:
        process = self.process
        memory = 6 * process.features.nbytes + 100 * process.moves.nnz + 24 * (process.horizon or 1) * process.size
        return Forecast(self.likelihood().seconds, memory + 400 * self.count, 1)

    def identity(self) -> Identity:
        return identify(self.process, self.plans())

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], list[dict[str, Floats]]]:
        rows, names = self.rows, [*map(str, self.process.action_ids.tolist()), "(other)"]
        action, of_row = (
            Lookup(self.process.action_ids).find(self.table.cells("action")) % len(names),
            cell[self.person],
        )
        counts = [np.bincount(of_row[own] * len(names) + action[own], None, cells * len(names)) for own in (..., rows)]
        visits = self.state[rows], self.goal_index, self.period[rows]
        counts.append(np.pad(self.model.expected_actions(theta, *visits, of_row[rows], cells), ((0, 0), (0, 1))))
        return {"action": Measure(names)}, [{"action": own.reshape(cells, -1).astype(float)} for own in counts]

    def sampler(self) -> PathSampler:
        return PathSampler(self.likelihood(), self.person_ids)

    def score(self, theta: Floats) -> Scores:
        terms = self.likelihood().terms(theta)
        _, first, person = np.unique(self.person[self.rows], return_index=True, return_inverse=True)
        by_person = np.bincount(person, terms.log_likelihoods)
        return Scores(float(by_person.sum()), terms.scores.sum(axis=0), terms.logsums[first], by_person)


class Starters(_Observations):
    """Each person of the observations, at their first state."""

    table_name = "observations"

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any]) -> None:
        super().__init__(spec, frames, ["person", "state"])
        is_first, dead = np.zeros((2, len(self.table)), bool)
        is_first[self.first] = True
        self.fail(is_first & (self.state < 0), "a state is not in the model", "state {state} is not in the model")
        rows = self.kept(self.first)
        model, goal = self.model_for(rows)
        dead[rows] = ~model.is_alive(self.state[rows], goal, self.period[rows])
        self.fail(dead, "a first state is a dead end", "state {state} is a dead end")

    def simulate(self, theta: Floats, seed: int) -> pd.DataFrame:
        rows = self.kept(self.first)
        _, _, (walker, choices, periods) = self._walk(theta, rows, self.person_ids[self.person[rows]], seed)
        return self.frame(rows[walker], choices, periods)

    def outlook(self, theta: Floats, persons: Ints, masses: Floats, slopes: bool) -> Outlook:
        rows = self.first[persons]
        model, goal = self.model_for(rows)

        def logsums(theta: Floats) -> Floats:
            return model.values_at(theta, self.state[rows], goal, self.period[rows])

        # They serve an interval only, so differences are near enough.
        steps = np.diag(1e-5 / np.maximum(np.abs(self.process.features).max(axis=0), 1e-100))[: len(theta) * slopes]
        found = [masses @ (logsums(theta + step) - logsums(theta - step)) / (2 * step.sum()) for step in steps]
        return Outlook(logsums(theta), np.array(found) if slopes else 0 * theta, pd.Series(dtype=float))

    def experiment(self, theta: Floats, size: int, seed: int) -> tuple[MarkovLikelihood, Callable[[], PathSampler]]:
        model, goal, (walker, choices, periods) = self._walk(
            theta, evenly(self.kept(self.first), size), np.arange(size), seed
        )
        likelihood = MarkovLikelihood(model, walker, choices, goal[walker], periods * bool(self.process.horizon))
        return likelihood, partial(PathSampler, likelihood, np.arange(size))

    def _walk(self, theta: Floats, rows: Ints, ids: Array, seed: int) -> tuple[MarkovModel, Ints, tuple[Ints, ...]]:
        process, (model, goal) = self.process, self.model_for(rows)
        if process.horizon:
            most = process.horizon - self.period[rows]
        elif process.discount < 1 and not process.acyclic:  # it may never end
            most = np.bincount(self.person)[self.person[rows]]
        else:
            most = np.full(len(rows), np.inf)
        walkers = Walkers(stream_keys(ids), self.state[rows], goal, self.period[rows], most)
        return model, goal, draw_paths(model, theta, walkers, seed)
