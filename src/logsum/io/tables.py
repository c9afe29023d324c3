"""This module reads users' tables, from a file or a data frame, under the model's column names."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.datafiles import Source
from logsum.core.errors import InputError, listing, suggestion
from logsum.core.formula.text import text_code
from logsum.core.notes import note
from logsum.io.formats import read_file, with_index_as_columns
from logsum.io.ids import Lookup, spelling
from logsum.io.inputs import reuse
from logsum.io.numerals import MISSING_WORDS, marks_shown, read_number, with_points

_ID_COLUMNS = ("person", "zone", "home", "state", "action", "next", "goal")  # in whichever table
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class Column(NamedTuple):
    """This is a column as formulas see it."""

    values: Floats  # NaN where missing; text as `text_code`
    first_text: str | None  # the first cell that is no number, and where it is


@dataclass(frozen=True)
class Table:
    """This finds a table's columns by the model's names, and tells its faults in the user's."""

    frame: pd.DataFrame  # indexed by row as the user's editor counts them
    label: str
    source: Source
    decimal_comma: bool = False  # may numbers have one?
    ambiguous: frozenset[str] = frozenset()  # headings that a joined table has too, with other values
    joined: Mapping[str, tuple["Table", str]] = field(default_factory=dict)  # where a heading's cells came from

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def names(self) -> list[str]:
        return [*self.source.columns, *self.frame.columns]

    @cached_property
    def _headings(self) -> Lookup:
        return Lookup(self.frame.columns.tolist())

    def heading(self, name: str) -> str | None:
        """Return the file's heading for the model's column `name`. Logsum's own output needs no column map."""
        if (wanted := self.source.columns.get(name, name)) in self.frame.columns:
            return wanted
        return next((self._headings.names[at] for at in self._headings.find([wanted, name]) if at >= 0), None)

    def require(self, *names: str) -> None:
        absent = [self.source.columns.get(name, name) for name in names if self.heading(name) is None]
        if absent:
            raise InputError(*(f'{self.label} has no column "{n}".{suggestion(n, self.frame.columns)}' for n in absent))

    def place(self, row: int) -> str:
        return f"{self.label}, row {self.frame.index[row]}"

    def cells(self, name: str) -> pd.Series:
        """Return a column as it was written, with every missing cell blank."""
        self.require(name)
        heading = self.heading(name)
        if heading in self.ambiguous:
            raise InputError(
                f"{self.label}: both have a column {heading}, and they differ. To read the households', give it "
                f"another name under [data.columns.households]. The name {heading} then means the persons'."
            )
        cells = self.frame[heading]
        markers = [v for key, values in self.source.missing.items() if self.heading(key) == heading for v in values]
        if not pd.api.types.is_numeric_dtype(cells):
            words = [c for c in cells.unique().tolist() if isinstance(c, str) and c.strip().lower() in MISSING_WORDS]
            cells = cells.mask(cells.isin(words)) if words else cells
        if not markers:
            return cells
        marked = Lookup(markers, [0] * len(markers)).find(cells) >= 0
        if marked.any() and cells.dtype.kind in "iu" and cells.abs().max() >= 2**53:
            cells = cells.astype(object)  # floats would round these ids
        return cells.mask(marked)

    def filled(self, name: str) -> pd.Series:
        """Return `cells`, and refuse a missing one."""
        cells = self.cells(name)
        if (empty := cells.isna().to_numpy()).any():
            row, heading = int(empty.argmax()), self.heading(name)
            written = self.frame[heading].iloc[row]
            what = "empty" if pd.isna(written) else f'missing ("{spelling(written)}")'
            raise InputError(f"{self.place(row)}: {heading} is {what}.")
        return cells

    def check_names(self) -> None:
        """Refuse a mapped or marked column that is absent, and note each marker that no cell has."""
        self.require(*self.source.missing, *self.source.columns)
        for name, markers in self.source.missing.items():
            found = Lookup(markers).find(self.frame[self.heading(name)].unique())
            if unused := [marker for index, marker in enumerate(markers) if index not in found]:
                note(f"data.missing.{self.source.name}.{name}: no cell of {self.label} is {listing(unused)}.")

    def column(self, name: str) -> Column:
        """Return a column as floats, which stand for its text too."""
        cells = self.cells(name)
        if pd.api.types.is_numeric_dtype(cells):
            return Column(cells.to_numpy(float, na_value=np.nan), None)
        codes, distinct = pd.factorize(cells)
        texts = [spelling(value) for value in distinct]
        origin, there = self.joined.get(self.heading(name) or "", (self, name))

        def place(text: str) -> str:
            rows, found = (codes, distinct) if origin is self else pd.factorize(origin.cells(there))
            first = next((index for index, cell in enumerate(found) if spelling(cell) == text), 0)
            return origin.place(int(np.argmax(rows == first)))

        def refusal(text: str, fault: str) -> InputError:
            key = f"decimal = {{ {origin.source.name} = "
            return InputError(
                f'{place(text)}: "{text}" in {self.heading(name)} {fault}. '
                f'Give the decimal mark under [data]: {key}"," }} or {key}"." }}.'
            )

        plain = with_points(texts, origin.source.decimal, origin.decimal_comma, lambda: origin._marks_shown, refusal)
        numbers = [read_number(text) for text in plain]
        values = [text_code(text) if value is None else value for text, value in zip(texts, numbers, strict=True)]
        first_text = None
        if None in numbers:
            first = texts[numbers.index(None)]
            first_text = f'"{first}" in {place(first)}'
        return Column(np.array([*values, np.nan])[codes], first_text)

    def numbers(self, name: str) -> Floats:
        """Return a column that must hold no text."""
        values, first_text = self.column(name)
        if first_text:
            raise InputError(f"{self.heading(name)} must hold numbers, but has {first_text}.")
        return values

    @cached_property
    def _marks_shown(self) -> set[str]:
        return marks_shown(
            [cell for _, cells in self.frame.items() for cell in cells.unique() if isinstance(cell, str)]
        )


def inputs_of(source: Source, frames: Mapping[str, Any]) -> list[Any]:
    """Return what the caller gave in `frames` for this table, or else the model file's paths."""
    given = frames.get(source.name)
    if given is None and not source.paths:
        raise InputError(f'data.{source.name}: is required, as in {source.name} = "{source.name}.csv".')
    if given is None and source.labels:
        return [dict(zip(source.labels, source.paths, strict=True))]
    inputs = source.paths if given is None else given if isinstance(given, list | tuple) else [given]
    return [Path(item) if isinstance(item, str | PathLike) else item for item in inputs]


def open_source(
    source: Source,
    frames: Mapping[str, Any],
    required: Sequence[str],
    text: Collection[str] = (),
    rows_needed: bool = False,
    whole: bool = True,
) -> Table:
    """Open the one table of an entry of [data].

    Unless `whole`, columns that the model file maps or marks may still be to come.
    """
    given, *more = inputs_of(source, frames)
    if more or not isinstance(given, Path | pd.DataFrame):
        raise InputError(f"{source.name} must be one data frame or one path.")
    table = reuse(frames, [source.name], ("table", frozenset(text)), lambda: open_table(given, source, required, text))
    table.require(*required)
    if whole:
        table.check_names()
    if rows_needed and not len(table):
        raise InputError(f"{table.label} has no rows.")
    return table


def open_table(
    given: Path | pd.DataFrame, source: Source, required: Sequence[str], text: Collection[str] = ()
) -> Table:
    """Read a table that must have the columns `required`. Those in `text` keep their spelling."""
    decimal_comma = False
    if isinstance(given, pd.DataFrame):
        frame, label = with_index_as_columns(given), f"the {source.name} frame"
    else:
        label = given.name

        def spellings(names: Collection[str]) -> set[str]:
            return {form.casefold() for name in names for form in (name, source.columns.get(name, name))}

        frame, decimal_comma = read_file(
            given,
            spellings([*required, *text]),
            spellings([*text, *_ID_COLUMNS]),
            spellings(["person", "depart"]),
            source.decimal,
        )
    if (headings := list(map(spelling, frame.columns.tolist()))) != frame.columns.tolist():
        frame = frame.set_axis(headings, axis="columns")
    if not any(isinstance(kind, np.dtype) and kind.kind in "iub" for kind in frame.dtypes):  # those have no blanks
        frame = frame.dropna(how="all")
    frame = frame.loc[:, frame.columns != ""] if "" in headings else frame.copy(deep=not _COPIES_ON_WRITE)
    if repeated := [name for name, count in Counter(filter(None, headings)).items() if count > 1]:
        raise InputError(f"{label} has more than one column called {listing(repeated)}.")
    table = Table(frame, label, source, decimal_comma)
    table.require(*required)
    return table
