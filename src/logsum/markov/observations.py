"""This module reads a table model's observations and persons, and joins them to the process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.causes import Causes
from logsum.core.errors import Faults, InputError, listing
from logsum.core.formula.tree import variables
from logsum.io.derive import open_extended
from logsum.io.ids import Lookup, as_labels, canonical, number_ids
from logsum.io.tables import Table
from logsum.markov.blocks import Visits
from logsum.markov.definition import Definition
from logsum.markov.episodes import Episodes, ObservedRows, find_episodes
from logsum.markov.process import ANY_END
from logsum.markov.spec import MarkovSpec
from logsum.markov.tables import find_choices, is_given, load_process, spelt_columns
from logsum.markov.variables import first_alike, read_columns


@dataclass(frozen=True)
class FirstRows(Table):
    """This takes each person's first row, and refuses a column in which one person's rows differ."""

    whole: Any = None  # the table with several
    person: Any = None  # [row of `whole`]

    def cells(self, name: str) -> pd.Series:
        cells, first = self.whole.cells(name), super().cells(name)
        if len(cells) > len(first):
            codes = pd.factorize(pd.concat([first, cells]))[0]
            if (differs := codes[len(first) :] != codes[self.person]).any():
                raise InputError(
                    f"{self.whole.place(int(differs.argmax()))}: {self.heading(name)} differs between the rows of one "
                    "person, and is needed for the person as a whole."
                )
        return first


def first_rows(table: Table, rows: Ints, person: Ints) -> Table:
    """Take the first of `rows` for each person."""
    whole = table if len(rows) == len(table) else replace(table, frame=table.frame.iloc[rows])
    own = {field.name: getattr(table, field.name) for field in fields(table)}
    own["frame"] = table.frame.iloc[rows[np.unique(person[rows], return_index=True)[1]]]
    return FirstRows(**own, whole=whole, person=person[rows])


def open_persons(spec: MarkovSpec, frames: Mapping[str, Any]) -> tuple[Table, Ints] | None:
    """Open the table of persons, if there is one, and return it with their ids."""
    if not is_given(spec, frames, "persons"):
        return None
    table = open_extended(spec.sources["persons"], frames, ["person"], spelt_columns(spec))
    ids = as_labels(table.filled("person").to_numpy())
    if (repeated := pd.Index(ids).duplicated()).any():
        raise InputError(f"{table.place(int(repeated.argmax()))}: person {ids[repeated][0]} is repeated.")
    return table, ids


class Observations:
    """Scoring and simulation both read this. Arrays run over the rows of the observations, unless they say."""

    unit, widened = "persons", None

    def __init__(self, spec: MarkovSpec, frames: Mapping[str, Any], required: list[str]) -> None:
        faults, self.spec = Faults(), spec
        self.id_columns = ("person", "state", "action", "goal", *filter(None, [spec.cluster]))
        self.listed = None  # the table of persons, and their ids
        with faults.catch():
            self.listed = open_persons(spec, frames)
            required, text = required + ["period"] * bool(spec.horizon), spelt_columns(spec)
            listed = self.listed and self.listed[0]
            self.table = table = open_extended(spec.sources["observations"], frames, required, text, persons=listed)
            codes, cells = pd.factorize(table.filled("person"))
            merged, self.person_ids = pd.factorize(as_labels(np.asarray(cells)))
            self.person = merged[codes]
            self._join_persons()
        self.tables = load_process(spec, frames, faults)
        self.process = process = self.tables.process
        self.causes, states = Causes(len(self.person_ids)), Lookup(process.state_ids)
        self.causes.leave_out(self.weights == 0)
        self.state, self.goal = states.find(table.cells("state")), np.full(len(table), ANY_END)
        self.action = self.choice = np.full(len(table), -1)
        if table.heading("action"):
            self.action = Lookup(process.action_ids).find(table.cells("action"))
            self.choice = find_choices(process.state, process.action, self.state, self.action)
        if table.heading("goal"):
            self._read_goals(states)
        if spec.discounted:
            self.tables.refuse_stray_ends(self.goal)
        self._read_periods()
        self._define()

    def _join_persons(self) -> None:
        """Find each person's own columns: in the table of persons, or else in their observations."""
        spec, table = self.spec, self.table
        if self.listed:
            self.listed_row = rows = Lookup(self.listed[1]).find(self.person_ids)
            if (rows < 0).any():
                where, absent = table.place(int((rows[self.person] < 0).argmax())), self.person_ids[rows < 0].tolist()
                raise InputError(f"{where}: {self.listed[0].label} has no person {listing(absent)}.")
        self.weights, self.clusters, faults = np.ones(len(self.person_ids)), None, Faults()
        with faults.catch("data.weight"):
            if spec.weight:
                self.weights = (holder := self._holder(spec.weight)).numbers(spec.weight)
                if (bad := ~(np.isfinite(self.weights) & (self.weights >= 0))).any():
                    raise InputError(f"{holder.place(int(bad.argmax()))}: {spec.weight} must be a number of 0 or more.")
                if not self.weights.any():
                    raise InputError("every person has the weight 0.")
        with faults.catch("data.cluster"):
            if spec.cluster:
                self.clusters = number_ids([self._holder(spec.cluster).filled(spec.cluster)])[1][0]
        faults.raise_any()

    @cached_property
    def _own_rows(self) -> Table:
        return first_rows(self.table, np.arange(len(self.table)), self.person)

    @cached_property
    def _person_rows(self) -> Table:
        if not self.listed:
            return self._own_rows
        return replace(self.listed[0], frame=self.listed[0].frame.iloc[self.listed_row])

    @property
    def persons(self) -> Table:
        """Return a table with a row for each person."""
        return self._person_rows

    def _holder(self, name: str) -> Table:
        """Return the persons' rows of the table that has this column."""
        if self.listed and self.listed[0].heading(name) is None and self.table.heading(name):
            return self._own_rows
        return self._person_rows

    def _define(self) -> None:
        """Read what the formulas need, and find who shares a solve."""
        spec, count = self.spec, len(self.person_ids)
        table, ids = self.listed or (self._own_rows if spec.reads("person") else None, self.person_ids)
        spec, columns = read_columns(spec, self.tables, table)
        self.definition = Definition(spec, self.process, columns, ids)
        self.all_alike = first_alike(
            spec, columns, np.argsort(ids) if table and not self.listed else np.arange(len(ids))
        )
        self.alike = self.all_alike[self.listed_row if self.listed else np.arange(count)]  # [person]

    def _read_goals(self, states: Lookup) -> None:
        """Read the goals. A row without one has that of the person's other rows, or of the one before it."""
        given, goals = self.table.cells("goal").notna().to_numpy(), states.find(self.table.cells("goal"))
        self.fail(given & (goals < 0), "a goal is no state", "the goal {goal} is no state")
        if not given.all():
            filled = pd.Series(goals).where(given).groupby(self.person).ffill().groupby(self.person).bfill()
            goals = filled.fillna(ANY_END).to_numpy(np.int64)
        self.goal = goals

    def _read_periods(self) -> None:
        """Read the periods. Without a horizon, they only put the rows in order."""
        table, horizon = self.table, self.spec.horizon
        self.period, self.time = np.zeros(len(table), np.int64), None
        if horizon:
            periods = table.numbers("period")
            valid = (periods >= 0) & (periods < horizon) & (periods == np.floor(periods))
            self.fail(~valid, "a period is outside the horizon", f"period {{period}} is not one of 0 to {horizon - 1}")
            self.period[valid] = periods[valid]
            self.time = self.period.astype(float)
        elif table.heading("period") and not self.process.static:
            periods, text = table.column("period")
            self.time = None if text or np.isnan(periods).any() else periods

    def fail(self, rows: Bools, kind: str, cause: str) -> None:
        """Make these rows' persons infeasible. `cause` may name the row's cells in braces."""
        if not rows.any():
            return
        names = [name for name in ("state", "action", "goal", "period") if f"{{{name}}}" in cause]
        cells = {name: self.table.cells(name).to_numpy() for name in names}

        def describe(row: int) -> tuple[str, str]:
            words = {name: "(empty)" if pd.isna(own[row]) else canonical(own[row]) for name, own in cells.items()}
            return kind, f"{self.table.place(row)}: {cause.format(**words)}"

        self.causes.add(self.person, rows, describe)

    @cached_property
    def sequence(self) -> Ints:
        """Number the pairs of person and goal."""
        return (
            pd.factorize(self.person * (self.process.size + 1) + self.goal)[0] if self.goal.max() >= 0 else self.person
        )

    @cached_property
    def episodes(self) -> Episodes:
        return find_episodes(self.process, self.sequenced)

    @property
    def sequenced(self) -> ObservedRows:
        return ObservedRows(self.sequence, self.goal, self.state, self.choice, self.time)

    @property
    def runs_to_end(self) -> bool:
        """Tell whether a simulated episode runs to its end, and not just for as many decisions as were observed."""
        return self.spec.runs_to_end or not self.spec.discounted or bool(self.process.horizon) or self.process.acyclic

    def column_in(self, wanted: str) -> str:
        """Return the column that a segmentation such as "income:4" names."""
        name, _, classes = wanted.rpartition(":")
        return name if name and classes.isdecimal() and not self.table.heading(wanted) else wanted

    def with_columns(self, by: Sequence[str]) -> Table:
        """Return the observations, with those of these columns that only the persons or the states have."""
        sources = [
            ("person.", self.listed and self._person_rows, self.person),
            ("state.", self.tables.states, np.append(self.tables.state_rows, -1)[self.state]),
        ]
        added = {}
        for name in (name for name in map(self.column_in, by) if not self.table.heading(name)):
            for prefix, table, rows in reversed(sources):
                if table and table.heading(column := name.removeprefix(prefix)):
                    cells = table.cells(column).reset_index(drop=True).reindex(rows)
                    added[name.removeprefix("person.")] = cells.to_numpy()
        return replace(self.table, frame=self.table.frame.assign(**added))

    def kept(self, rows: Ints) -> Ints:
        return rows[~self.causes.infeasible[self.person[rows]]]

    def visits(self, rows: Ints, chosen: bool) -> Visits:
        own = self.alike[self.person[rows]], self.goal[rows], self.state[rows], self.period[rows]
        return Visits(*own, self.choice[rows] if chosen else None)

    def person_weights(self, persons: Ints) -> Floats:
        """Return these persons' weights, scaled to a mean of 1."""
        if not len(persons):
            raise InputError("every person who is kept has the weight 0.")
        return self.weights[persons] / self.weights[persons].mean()

    def frame(self, rows: Ints, choices: Ints, periods: Ints) -> pd.DataFrame:
        """Lay out these choices as observations, with the person and goal of `rows`."""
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
        carried = {name: self.table.cells(name).to_numpy()[rows] for name in self._carried() if name not in columns}
        return pd.DataFrame(columns | carried)

    def _carried(self) -> list[str]:
        """List the person's columns that the model reads from the observations, so that it can read its own output."""
        spec, derived = self.spec, self.spec.sources["observations"].derive
        read = [] if self.listed else variables(*(node for _, node in spec.formulas()))
        names = [name.removeprefix("person.") for name in read if name.startswith("person.")]
        names += [name for name in (spec.weight, spec.cluster) if name and self._holder(name) is self._own_rows]
        for name in reversed(list(derived)):
            names += variables(derived[name]) if name in names else []
        return [name for name in dict.fromkeys(names) if self.table.heading(name)]
