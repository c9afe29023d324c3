"""This module gives the values of a table model's variables, at given choices, states, goals, persons and periods."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import Faults, InputError
from logsum.core.formula.kinds import Text, require_number
from logsum.core.formula.text import TEXT_RANGE
from logsum.core.formula.tree import evaluate, largest_subtrees, variables
from logsum.io.comparisons import Held, compared_variables, compared_with_literals, held_by, match_comparisons, respelt
from logsum.io.ids import Lookup, id_values
from logsum.io.tables import Table
from logsum.markov.spec import MarkovSpec
from logsum.markov.tables import ProcessTables

_IDS = ("state", "goal", "action")
NEST = "(nest)"  # a variable of the solver's own: the number of an option's nest


class RowScope(NamedTuple):
    """This holds some rows to evaluate formulas on. Each index has one entry a row, or one for all."""

    columns: Mapping[str, Floats]
    state: Ints
    goal: Any
    person: Any
    choice: Any = None
    period: int = 0
    nest: Any = None

    def lookup(self, name: str) -> Any:
        table = name.partition(".")[0]
        if table in ("period", NEST):
            return np.asarray(self.nest if table == NEST else self.period, float)
        return self.columns[name][getattr(self, "choice" if table == "action" else table)]


def read_columns(
    spec: MarkovSpec, tables: ProcessTables, persons: Table | None
) -> tuple[MarkovSpec, dict[str, Floats]]:
    """Read each variable of the formulas, by choice, state or person. Return the model with its texts matched too.

    A goal's variables run over the states, with a last entry that is missing for those who have no goal.
    """
    faults, reading = Faults(), _VariablesRead(spec, tables, persons)
    for where, node in spec.formulas():
        known = len(faults.messages)
        for name in variables(node):
            if name not in reading.columns and name != "period":
                with faults.catch(where):
                    reading.read(name)
        if len(faults.messages) == known:
            with faults.catch(where):
                require_number(node, reading.texts.get)
    changes = match_comparisons(spec.formulas(), reading.held, faults)
    faults.raise_any()
    return respelt(spec, changes), reading.columns


class _VariablesRead:
    """This holds the variables that have been read, and what the checks of comparisons need to know of them."""

    def __init__(self, spec: MarkovSpec, tables: ProcessTables, persons: Table | None) -> None:
        self.tables, self.persons = tables, persons
        self.columns: dict[str, Floats] = {}
        self.texts: dict[str, Text] = {}
        self.held: dict[str, Held] = {}
        nodes = [node for _, node in spec.formulas()]
        self.literals = compared_with_literals(nodes)
        self.ids_in = {name: other for name, other in compared_variables(nodes) if other in _IDS}

    def _id_list(self, name: str) -> Array:
        return self.tables.process.action_ids if name == "action" else self.tables.process.state_ids

    def read(self, name: str) -> None:
        prefix = name.partition(".")[0]
        values = self._ids(name) if name in _IDS else self._column(name)
        self.columns[name] = np.append(values, np.nan) if prefix == "goal" else values

    def _ids(self, name: str) -> Floats:
        ids, process = self._id_list(name), self.tables.process
        values = id_values(ids)
        if (words := values >= TEXT_RANGE).any():
            self.texts[name] = Text(f'{name} holds text ("{ids[words][0]}")', numbers_too=not words.all())
        if name in self.literals:
            self.held[name] = held_by(ids, values, complete=name == "action" or bool(words.any()), ids=True)
        return values[process.action] if name == "action" else values

    def _column(self, name: str) -> Floats:
        tables, (prefix, _, column) = self.tables, name.partition(".")
        sources: dict[str, Any] = {"choice": (tables.choices, tables.process.row), "person": (self.persons, slice(-1))}
        table, rows = sources.get(prefix, (tables.states, tables.state_rows))
        if table is None:
            needed = "persons" if prefix == "person" else "states"
            raise InputError(f'reads {name}, so [data] needs {needed}, as in {needed} = "{needed}.csv".')
        values, first_text = table.column(column)
        if name in self.ids_in:  # it is compared with ids, so it means those that its cells name
            ids = self._id_list(self.ids_in[name])
            found = Lookup(ids).find(table.cells(column))
            values = np.where(found >= 0, id_values(ids)[found], values)
        if first_text or (name in self.ids_in and (values >= TEXT_RANGE).any()):
            self.texts[name] = Text(f"{name} holds text ({first_text or 'ids'})", numbers_too=name in self.ids_in)
            self.held |= {name: held_by(table.cells(column), values)} if name in self.literals else {}
        return np.append(values, np.nan)[rows]


def first_alike(spec: MarkovSpec, columns: Mapping[str, Floats], order: Ints) -> Ints:
    """Find, for each person, the first in `order` who agrees with them on all that the formulas derive from one."""
    nodes = (node for where, node in spec.formulas() if not where.startswith("classes."))
    derived = {part for node in nodes for part in largest_subtrees(node, lambda name: name.startswith("person."))}
    kind = np.zeros(len(order), np.int64)
    for node in derived:
        codes, distinct = pd.factorize(evaluate(node, columns.__getitem__), use_na_sentinel=False)
        kind = pd.factorize(kind * len(distinct) + codes)[0]
    return order[np.unique(kind[order], return_index=True)[1]][kind]
