"""This module opens a table together with its joined and derived columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, listing
from logsum.core.formula.kinds import Text, require_any
from logsum.core.formula.text import TEXT_RANGE
from logsum.core.formula.tree import Node, evaluate, variables, walk
from logsum.io.comparisons import Held, compared_variables, held_by, match_comparisons, respelt, results
from logsum.io.ids import Lookup, as_labels, loses_ids, number_ids, spelling
from logsum.io.tables import Table, open_source


def open_extended(
    source: Source,
    frames: Mapping[str, Any],
    required: Sequence[str],
    text: Collection[str],
    rows_needed: bool = True,
    households: Source | None = None,
    persons: Table | None = None,
) -> Table:
    """Open a table, joined to `households`, with the columns of [data.derive]. Those may read `persons`."""
    key = [households.on] if households and households.on else []
    later = {*source.derive, *(["home"] if key else [])}
    text = [*text, *compared_columns(source.derive.values()), *_copied_columns(source.derive.values())]
    table = open_source(
        source,
        frames,
        [name for name in (*required, *key) if name not in later],
        [*text, *key],
        rows_needed,
        whole=False,
    )
    if households and households.on:
        spelt = [*key, *text, *(source.columns.get(name, name) for name in text)]
        table = _joined(table, open_source(households, frames, key, spelt), households.on)
    faults = Faults()
    for name, formula in source.derive.items():
        with faults.catch(f"data.derive.{source.name}.{name}"):
            table = _derived(table, name, formula, persons, faults)
        faults.raise_any()  # later ones may build on it
    table.require(*required, *table.source.missing, *table.source.columns)
    table.check_names()
    return table


def compared_columns(formulas: Iterable[Node]) -> list[str]:
    """Return the columns that these formulas compare with other columns. They may hold ids, so spelling counts."""
    return [name.rpartition(".")[2] for name, _ in compared_variables(formulas)]


def _copied_columns(formulas: Iterable[Node]) -> list[str]:
    return [leaf.value.rpartition(".")[2] for formula in formulas for leaf in results(formula) if leaf.op == "variable"]


def _rows_for(table: Table, name: str, other: Table) -> Any:
    """Return the row of `other` that each row of `table` names."""
    ids = as_labels(other.filled(name).to_numpy())
    if (repeated := pd.Series(ids).duplicated().to_numpy()).any():
        raise InputError(
            f"{other.place(int(repeated.argmax()))}: {other.heading(name)} {ids[repeated][0]} is repeated."
        )
    rows = Lookup(ids).find(table.filled(name))
    if (stray := rows < 0).any():
        missing = listing([spelling(cell) for cell in pd.unique(table.cells(name)[stray])])
        raise InputError(f"{table.place(int(stray.argmax()))}: {other.label} has no {other.heading(name)} {missing}.")
    return rows


def _joined(table: Table, households: Table, on: str) -> Table:
    rows, added, clashes = _rows_for(table, on, households), {}, set()
    renamed = {households.heading(name) for name in households.source.columns} & set(table.frame.columns)
    for name in dict.fromkeys(households.names):
        if households.heading(name) == households.heading(on) or name in renamed:
            continue
        cells = households.cells(name).iloc[rows].set_axis(table.frame.index)
        if (found := Lookup(table.frame.columns).find([name])[0]) < 0:
            added[name] = cells
        elif not cells.astype(object).equals(table.frame.iloc[:, found].astype(object)):
            clashes.add(table.frame.columns[found])
    return replace(
        table,
        frame=pd.concat([table.frame, pd.DataFrame(added, table.frame.index)], axis=1),
        label=f"{table.label} with {households.label}",
        joined={name: (households, name) for name in added},
        ambiguous=frozenset(clashes),
    )


def _compared(test: Node, columns: Mapping[str, Floats], written: Mapping[str, pd.Series], text: bool) -> Floats:
    """Compare two columns as ids where floats would not do: they hold text, or distinct ids that are equal floats."""
    names = [side.value for side in test.args]
    ids, places = number_ids([written[name] for name in names])
    values = np.concatenate([columns[name] for name in names])
    if text or len(ids) > pd.Series(values).nunique():
        columns = {name: np.where(own < 0, np.nan, own) for name, own in zip(names, places, strict=True)}
    return evaluate(test, columns.__getitem__)


def _derived(table: Table, name: str, formula: Node, persons: Table | None, faults: Faults) -> Table:
    columns: dict[str, Floats] = {}
    texts: dict[str, Text] = {}
    held: dict[str, Held] = {}
    written: dict[str, pd.Series] = {}
    for variable in variables(formula):
        prefix, _, column = variable.rpartition(".")
        owner = table if prefix != "person" or table.source.name == "persons" else persons
        if owner is None:
            raise InputError(f"reads {variable}, so the persons must be mended first.")
        values, first_text = owner.column(column)
        rows = slice(None) if owner is table else _rows_for(table, "person", owner)
        columns[variable], written[variable] = values[rows], owner.cells(column).iloc[rows]
        if first_text or (column == "zone" and table.source.name == "zones"):
            held[variable] = held_by(owner.cells(column), values, complete=not first_text)
        if first_text:
            texts[variable] = Text(
                f"{variable} holds text ({first_text})", numbers_too=bool((values < TEXT_RANGE).any())
            )
    require_any(formula, texts.get)
    changes = match_comparisons([(f"data.derive.{table.source.name}.{name}", formula)], held, faults)
    formula = respelt(formula, changes)
    known = {
        test: _compared(test, columns, written, any(side.value in texts for side in test.args))
        for test in walk(formula)
        if test.op in ("==", "!=") and all(side.op == "variable" for side in test.args)
    }
    spelt = {
        leaf.value: written[leaf.value].to_numpy(object)
        for leaf in results(formula)
        if leaf.op == "variable" and (leaf.value in texts or loses_ids(written[leaf.value], columns[leaf.value]))
    }

    def result(node: Node) -> Any:
        """Evaluate a formula, but pass text and ids on as they were written."""
        if node.op == "if":
            condition, yes, no = evaluate(node.args[0], columns.__getitem__, known), *map(result, node.args[1:])
            return np.where(np.isnan(condition), np.nan, np.where(condition != 0, yes, no))
        if node.op == "text" or (node.op == "variable" and node.value in spelt):
            return np.asarray(node.value if node.op == "text" else spelt[node.value], object)
        return evaluate(node, columns.__getitem__, known)

    cells = pd.Series(np.broadcast_to(result(formula), len(table)), table.frame.index)
    return replace(
        table,
        frame=table.frame.assign(**{name: cells}),
        source=replace(table.source, columns={a: b for a, b in table.source.columns.items() if a != name}),
        ambiguous=table.ambiguous - {name},
        joined={heading: origin for heading, origin in table.joined.items() if heading != name},
    )
