"""This module reads the columns of zones and persons that formulas use, so that equal ids get equal values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats
from logsum.core.errors import Faults
from logsum.core.formula.kinds import Text
from logsum.core.formula.text import TEXT_RANGE, text_code
from logsum.core.formula.tree import Node, variables
from logsum.io.comparisons import (
    Held,
    compared_variables,
    compared_with_literals,
    held_by,
    match_comparisons,
    respelt,
    results,
)
from logsum.io.ids import Lookup, id_values, loses_ids, number_ids
from logsum.io.tables import Table

ZONE_TABLES = ("zone", "origin", "destination")


class Variables:
    """This holds the columns that some formulas read. Call `zones`, then `persons`, then `matched`.

    `formulas` holds each formula with the key that it was written under.
    """

    def __init__(self, formulas: Sequence[tuple[str, Node]], faults: Faults) -> None:
        self._formulas, self._faults = formulas, faults
        self.readers: dict[str, str] = {}  # the first key that reads each variable
        for where, node in formulas:
            for name in variables(node):
                self.readers.setdefault(name, where)
        self._pairs = compared_variables(node for _, node in formulas)
        self._columns: dict[str, tuple[Any, Floats]] = {}  # each variable's cells and values
        self._zone_ids: Array | None = None
        self._texts: dict[str, Text] = {}
        self._naming_zones: list[str] = []  # the variables whose cells are zones

    @property
    def texts(self) -> dict[str, Text]:
        """Return the variables that hold text."""
        if "zone" in self._texts and not self._texts["zone"].computable:  # then any column may hold ids, of either kind
            return {name: about._replace(numbers_too=True) for name, about in self._texts.items()}
        return self._texts

    def zones(self, table: Table, ids: Array) -> dict[str, Floats]:
        """Return the zones' columns by name, and their ids under ""."""
        self._zone_ids, values = ids, id_values(ids)
        self._columns |= dict.fromkeys(ZONE_TABLES, (ids, values))
        if ids.dtype.kind != "i" or np.abs(values).max() >= 2**53:
            about = f'is text ("{ids[values.argmax()]}" in {table.place(int(values.argmax()))})'
            computable = bool(values.max() < TEXT_RANGE)
            self._texts |= {name: Text(f"{name} {about}", None, True, computable) for name in ZONE_TABLES}
        return self._read(table, ZONE_TABLES, []) | {"": values}

    def persons(self, table: Table, places: Sequence[Node]) -> dict[str, Floats]:
        """Return the persons' columns by name. `places` are the formulas whose result is a zone."""
        return self._read(table, ("person",), [n.value for at in places for n in results(at) if n.op == "variable"])

    def matched[Holder](self, holder: Holder) -> Holder:
        """Return what holds the formulas, with each text and zone that they compare spelt as its cells are."""
        compared = set(compared_with_literals(node for _, node in self._formulas))
        held: dict[str, Held] = {
            name: held_by(cells, values, complete=name in ZONE_TABLES)
            for name, (cells, values) in self._columns.items()
            if name in compared and (name in self._texts or name in (*ZONE_TABLES, *self._naming_zones))
        }
        for name in compared.intersection(self._naming_zones):
            held[name] = Held({**held_by(*self._columns["zone"]).values, **held[name].values}, ids=True)
        return respelt(holder, match_comparisons(self._formulas, held, self._faults))

    def _read(self, table: Table, prefixes: tuple[str, ...], places: list[str]) -> dict[str, Floats]:
        columns: dict[str, Floats] = {}
        of_zones = {name.partition(".")[2] for name in (*places, *(a for a, b in self._pairs if b in ZONE_TABLES))}
        for name, where in self.readers.items():
            prefix, _, column = name.partition(".")
            if prefix not in prefixes or not column:
                continue
            with self._faults.catch(where):
                cells = table.cells(column)
                if column in of_zones and self._zone_ids is not None:
                    values, first_text = self._as_zones(table, column)
                    self._naming_zones.append(name)
                    if "zone" in self._texts:
                        self._texts[name] = self._texts["zone"]._replace(about=f"{name} holds zone ids")
                else:
                    values, first_text = table.column(column)
                    values = self._like_its_partner(name, cells, values, bool(first_text))
                self._columns[name] = cells, columns.setdefault(column, values)
                if first_text:
                    self._texts[name] = Text(f"{name} holds text ({first_text})")
        return columns

    def _as_zones(self, table: Table, column: str) -> tuple[Floats, str | None]:
        """Give each cell that names a zone that zone's value, and no other cell the value of a zone."""
        (ids, zones), cells = self._columns["zone"], table.cells(column)
        found = Lookup(ids).find(cells)
        values = np.append(zones, np.nan)[found]
        if (stray := (found < 0) & cells.notna().to_numpy()).any():
            own, first_text = table.column(column)
            values[stray] = np.where(np.isin(own[stray], zones), text_code("no zone"), own[stray])
            return values, first_text
        return values, None

    def _like_its_partner(self, name: str, cells: pd.Series, values: Floats, text: bool) -> Floats:
        """Match a column of text or long ids with one that formulas compare it to, such as a district's name."""
        partners = [other for own, other in self._pairs if own == name]
        if not partners or not (text or loses_ids(cells, values)):
            return values
        earlier = [self._columns[other] for other in partners if other in self._columns]
        ids, (*theirs, own) = number_ids([*(pd.Series(other) for other, _ in earlier), cells])
        by_id = np.append(id_values(ids), np.nan)
        for places, (_, known) in zip(theirs, earlier, strict=True):
            by_id[places] = known
        return np.where(text & (values < TEXT_RANGE), values, by_id[own])
