"""This module lays out a solved model's values, policy, flows and stationary distribution as tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints, Members
from logsum.core.errors import Faults, InputError
from logsum.markov.blocks import Visits
from logsum.markov.definition import Definition
from logsum.markov.flows import expected_choices, stationary_distribution
from logsum.markov.model import MarkovModel
from logsum.markov.observations import open_persons
from logsum.markov.population import Starters
from logsum.markov.process import ANY_END
from logsum.markov.solved import SolvedBlock, checked
from logsum.markov.spec import MarkovSpec
from logsum.markov.tables import ProcessTables, find_named, load_process
from logsum.markov.variables import first_alike, read_columns
from logsum.run.memory import require_memory

_WHOLE_ROWS = 2_000_000  # of the policy; beyond them, each group has only the components that its persons are in
_BYTES_A_ROW = 300


class Answers(NamedTuple):
    """This holds the tables of `logsum solve`. The last two are None where there are none."""

    values: pd.DataFrame
    policy: pd.DataFrame
    flows: pd.DataFrame | None
    stationary: pd.DataFrame | None


class Question:
    """This lists the groups to solve for: those of any observations, and every kind of person for `goals`."""

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any], people: Starters | None, goals: Sequence[Any]):
        faults, self.people = Faults(), people
        self.tables: ProcessTables = people.tables if people else load_process(spec, frames, faults)
        asked = find_named(tuple(goals), self.tables.process.state_ids, "goal", "state", faults)
        faults.raise_any()
        if people:
            self.definition, kinds = people.definition, np.unique(people.all_alike)
            self.rows = people.kept(people.starts)
            self.starts = people.visits(self.rows, False)
        else:
            if spec.discounted:
                self.tables.refuse_stray_ends(asked)
            persons, ids = open_persons(spec, frames) or (None, np.zeros(1, np.int64))
            spec, columns = read_columns(spec, self.tables, persons)
            self.definition = Definition(spec, self.tables.process, columns, ids)
            kinds, self.starts = (
                np.unique(first_alike(spec, columns, np.arange(len(ids)))),
                Visits(*np.zeros((4, 0), np.int64)),
            )
        if not len(asked) and (self.starts.goal == ANY_END).all():
            asked = np.array([ANY_END])
        unseen = np.column_stack([kinds.repeat(len(asked)), np.tile(asked, len(kinds))])
        seen = np.column_stack([self.starts.person, self.starts.goal])
        self.groups, group = np.unique(np.vstack([seen, unseen]), axis=0, return_inverse=True)
        self.group = group.ravel()[: len(seen)]  # [start]

    def _visits(self) -> Visits:
        """Return the starts, and then a visit to each state for each group."""
        process, count = self.tables.process, len(self.groups)
        parts, rows = int(process.component.max()) + 1, len(process.state) * self.definition.periods
        whole = count * rows <= _WHOLE_ROWS or parts == 1 or not len(self.group)
        cells = np.unique(self.group * parts + process.component[self.starts.state])
        sizes = np.bincount(process.component[process.state]) * self.definition.periods
        needed = _BYTES_A_ROW * (count * rows if whole else int(sizes[cells % parts].sum()))
        advice = "Solve for fewer persons or goals at a time."
        require_memory(needed, f"the policies of {count:,} kinds of person and goal need", advice)
        group, part = np.divmod(np.arange(count * parts) if whole else cells, parts)
        states = Members(process.component, parts)
        person, goal = self.groups[group.repeat(states.counts[part])].T
        everywhere = person, goal, states.of(part), np.zeros(len(goal), np.int64)
        return Visits(*map(np.append, self.starts, everywhere))

    def answer(self, theta: Floats) -> Answers:
        """Solve the model."""
        people, visits = self.people, self._visits()
        masses, most = np.zeros(len(visits.state)), np.full(len(visits.state), np.inf)
        if people:
            most[:] = np.inf if people.runs_to_end else 0
            masses[: len(self.rows)] = people.weights[people.person[self.rows]]
            most[: len(self.rows)] = people.most_decisions(self.rows)

        def work(solved: SolvedBlock) -> tuple[dict[str, Any], dict[str, Any]]:
            flows = expected_choices(solved, masses[solved.rows], most[solved.rows]) if people else None
            return _by_state(solved), _by_choice(solved, flows)

        states, choices = map(
            self._named, zip(*MarkovModel(self.definition, visits).map_blocks(theta, work), strict=True)
        )
        stationary = states.drop(columns="value").dropna(subset="probability", ignore_index=True)
        return Answers(
            states.drop(columns="probability"),
            choices.drop(columns="expected", errors="ignore"),
            choices.drop(columns=["q", "probability"]) if people else None,
            stationary if len(stationary) else None,
        )

    def _named(self, parts: Sequence[dict[str, Any]]) -> pd.DataFrame:
        """Join the blocks' rows, sort them, and put ids in place of numbers."""
        process, definition = self.tables.process, self.definition
        columns: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        person, goal, period, state = map(columns.pop, ("person", "goal", "period", "state"))
        choice = columns.pop("choice", None)
        keys = [process.state_rank[state], period, np.append(process.state_rank, -1)[goal], person]
        order = np.lexsort(keys if choice is None else [process.action_rank[choice], *keys])
        ids: dict[str, Any] = {}
        if definition.spec.reads("person"):
            ids["person"] = _labels(definition.person_ids, person[order])
        if (goal != ANY_END).any():
            ids["goal"] = _labels(process.state_ids, goal[order])
        if process.horizon:
            ids["period"] = period[order]
        ids["state"] = _labels(process.state_ids, state[order])
        if choice is not None:
            ids["action"] = _labels(process.action_ids, process.action[choice[order]])
        return pd.DataFrame(ids | {name: values[order] for name, values in columns.items()}, copy=False)

    def state_column(self, name: str | None) -> pd.Series | None:
        """Return a numeric column of the states by id: by default their first, or else the ids if those are numbers."""
        process, states = self.tables.process, self.tables.states
        ids = pd.Index(process.state_ids)
        if name is None and states:
            skipped = states.heading("state"), states.heading("end")
            numeric = (own for own in states.frame.columns if own not in skipped and not states.column(own).first_text)
            name = next(numeric, None)
        if name in (None, "state") and ids.dtype.kind == "i":
            return pd.Series(process.state_ids, ids, float, "state")
        if name is None:
            return None
        if states is None:
            raise InputError(f'against: [data] names no states, so there is no column "{name}".')
        values = states.numbers(name.removeprefix("state."))
        return pd.Series(np.append(values, np.nan)[self.tables.state_rows], ids, name=name.removeprefix("state."))

    def observed_counts(self) -> pd.DataFrame | None:
        """Return the weighted number of times that each choice was observed, if the observations have actions."""
        if self.people is None or not len(rows := self.people.kept(np.flatnonzero(self.people.choice >= 0))):
            return None
        process, people = self.tables.process, self.people
        counts = np.bincount(people.choice[rows], people.weights[people.person[rows]], len(process.state))
        names = {"state": process.state_ids[process.state], "action": process.action_ids[process.action]}
        return pd.DataFrame(names | {"observed": counts})


def _labels(ids: Any, positions: Ints) -> Any:
    """Take ids by position, where -1 stands for none."""
    if (positions >= 0).all():
        return pd.Series(ids).array.take(positions)
    return pd.Series(ids, dtype="Int64" if ids.dtype.kind == "i" else None).array.take(positions, allow_fill=True)


def _keys(solved: SolvedBlock, states: Ints) -> dict[str, Any]:
    """Return the group, period and state of some of a block's states, once for each period."""
    block, periods = solved.block, len(solved.backups)
    own = {"person": block.person, "goal": block.goal, "state": block.layout.states}
    keys = {name: np.tile(np.broadcast_to(values, block.graph.size)[states], periods) for name, values in own.items()}
    return keys | {"period": np.arange(periods).repeat(len(states))}


def _by_state(solved: SolvedBlock) -> dict[str, Any]:
    block, size = solved.block, solved.block.graph.size
    values = np.concatenate([np.where(own.openings.alive, own.values, -np.inf) for own in solved.backups])
    checked(np.where(values > -np.inf, values, 0))
    shares = stationary_distribution(
        solved, np.zeros(size, np.int64) if block.layout.group is None else block.layout.group
    )
    return _keys(solved, np.arange(size)) | {"value": values, "probability": np.tile(shares, len(solved.backups))}


def _by_choice(solved: SolvedBlock, flows: Floats | None) -> dict[str, Any]:
    block = solved.block
    own = np.flatnonzero(~block.at_goal[block.graph.state])
    columns = _keys(solved, block.graph.state[own]) | {
        "choice": np.tile(block.layout.choices[own], len(solved.backups)),
        "q": np.concatenate([backup.q[own] for backup in solved.backups]),
        "probability": np.concatenate([backup.probabilities[own] for backup in solved.backups]),
    }
    return columns if flows is None else columns | {"expected": flows[:, own].ravel()}
