"""Tables with their joined and derived columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, listing
from logsum.core.formula.kinds import Text, require_any
from logsum.core.formula.text import TEXT_RANGE, text_code
from logsum.core.formula.tree import Node, evaluate, variables, walk
from logsum.io.ids import Lookup, as_labels, spelling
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
    """A table, joined to `households`, with the columns of [data.derive]. Those may read `persons`."""
    key = [households.on] if households and households.on else []
    later = {*source.derive, *(["home"] if key else [])}
    table = open_source(
        source,
        frames,
        [name for name in (*required, *key) if name not in later],
        [*text, *key],
        rows_needed,
        whole=False,
    )
    if households and households.on:
        table = _joined(table, open_source(households, frames, key, key), households.on)
    faults = Faults()
    for name, formula in source.derive.items():
        with faults.catch(f"data.derive.{source.name}.{name}"):
            table = _derived(table, name, formula, persons)
        faults.raise_any()  # later ones may build on it
    table.require(*required, *table.source.missing, *table.source.columns)
    return table


def _rows_for(table: Table, name: str, other: Table) -> Any:
    """The row of `other` that each row of `table` names."""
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
        decimal_comma=table.decimal_comma or households.decimal_comma,
        ambiguous=frozenset(clashes),
    )


def _derived(table: Table, name: str, formula: Node, persons: Table | None) -> Table:
    columns: dict[str, Floats] = {}
    texts: dict[str, Text] = {}
    words = [node.value for node in walk(formula) if node.op == "text"]
    for variable in variables(formula):
        prefix, _, column = variable.rpartition(".")
        owner = table if prefix != "person" or table.source.name == "persons" else persons
        if owner is None:
            raise InputError(f"reads {variable}, so the persons must be mended first.")
        values, first_text = owner.column(column)
        columns[variable] = values if owner is table else values[_rows_for(table, "person", owner)]
        if first_text:
            texts[variable] = Text(
                f"{variable} holds text ({first_text})", numbers_too=bool((values < TEXT_RANGE).any())
            )
            words += map(spelling, owner.cells(column).dropna().unique())
    require_any(formula, texts.get)
    cells = pd.Series(np.broadcast_to(evaluate(formula, columns.__getitem__), len(table)), table.frame.index)
    if words:
        decoded = cells.map({text_code(word): word for word in words if not word.isdecimal()})
        cells = decoded.astype(object).where(decoded.notna(), cells)
    kept = {ours: theirs for ours, theirs in table.source.columns.items() if ours != name}
    frame = table.frame.assign(**{name: cells})
    return replace(table, frame=frame, source=replace(table.source, columns=kept), ambiguous=table.ambiguous - {name})
