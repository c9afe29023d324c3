"""Users' tables, from a file or a data frame, under the model's column names."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from logsum.core.arrays import Floats
from logsum.core.datafiles import Source
from logsum.core.errors import InputError, listing, suggestion
from logsum.core.formula.text import text_code
from logsum.io.ids import Lookup, spelling

_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null"], np.nan)
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_HEAD_ROWS = 30


class Column(NamedTuple):
    values: Floats  # NaN where missing; text as `text_code`
    first_text: str | None  # the first cell that is no number, and where it is


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # indexed by row as the user's editor counts them
    label: str
    source: Source
    decimal_comma: bool = False  # may numbers have one?
    ambiguous: frozenset[str] = frozenset()  # headings that a joined table has too, with other values

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def names(self) -> list[str]:
        return [*self.source.columns, *self.frame.columns]

    def heading(self, name: str) -> str | None:
        """The file's heading for the model's column `name`. Logsum's own output needs no column map."""
        found = Lookup(self.frame.columns).find([self.source.columns.get(name, name), name])
        return next((self.frame.columns[position] for position in found if position >= 0), None)

    def require(self, *names: str) -> None:
        absent = [self.source.columns.get(name, name) for name in names if self.heading(name) is None]
        if absent:
            raise InputError(*(f'{self.label} has no column "{n}".{suggestion(n, self.frame.columns)}' for n in absent))

    def place(self, row: int) -> str:
        return f"{self.label}, row {self.frame.index[row]}"

    def cells(self, name: str) -> pd.Series:
        """A column as it was written, with the values of [data.missing] blanked."""
        self.require(name)
        heading = self.heading(name)
        if heading in self.ambiguous:
            raise InputError(
                f"{self.label}: both have a column {heading}, and they differ. To read the households', give it "
                f"another name under [data.columns.households]. The name {heading} then means the persons'."
            )
        cells = self.frame[heading]
        markers = [v for key, values in self.source.missing.items() if self.heading(key) == heading for v in values]
        return cells.mask(Lookup(markers, [0] * len(markers)).find(cells) >= 0) if markers else cells

    def filled(self, name: str) -> pd.Series:
        """`cells`, where none may be empty."""
        cells = self.cells(name)
        if (empty := cells.isna().to_numpy()).any():
            raise InputError(f"{self.place(int(empty.argmax()))}: {self.heading(name)} is empty.")
        return cells

    def column(self, name: str) -> Column:
        cells = self.cells(name)
        if pd.api.types.is_numeric_dtype(cells):
            return Column(cells.to_numpy(float, na_value=np.nan), None)
        codes, distinct = pd.factorize(cells)
        texts = [spelling(value) for value in distinct]
        numbers = [read_number(text) for text in self._with_points(name, texts)]
        values = [text_code(text) if value is None else value for text, value in zip(texts, numbers, strict=True)]
        first_text = None
        if None in numbers:
            first = numbers.index(None)
            first_text = f'"{texts[first]}" in {self.place(int(np.argmax(codes == first)))}'
        return Column(np.array([*values, np.nan])[codes], first_text)

    def numbers(self, name: str) -> Floats:
        values, first_text = self.column(name)
        if first_text:
            raise InputError(f"{self.heading(name)} must hold numbers, but has {first_text}.")
        return values

    @cached_property
    def _shows_decimal_commas(self) -> bool:
        return any(_has_decimal_comma(str(cell)) for _, cells in self.frame.items() for cell in cells.unique())

    def _with_points(self, name: str, texts: list[str]) -> list[str]:
        commas = list(filter(_has_decimal_comma, texts))
        points = [text for text in texts if "." in text and _NUMBER.fullmatch(text)]
        if self.decimal_comma and points and all(map(_GROUPED.fullmatch, points)) and self._shows_decimal_commas:
            raise InputError(
                f'{self.label} has decimal commas, so "{points[0]}" in {self.heading(name)} may count thousands. '
                "Save it without thousands separators."
            )
        if not commas or (not self.decimal_comma and all(map(_GROUPED.fullmatch, commas))):
            return texts
        if points:
            raise InputError(f'{self.label}: {self.heading(name)} has both "{commas[0]}" and "{points[0]}".')
        return [text.replace(",", ".") for text in texts]


def _has_decimal_comma(text: str) -> bool:
    return "," in text and _NUMBER.fullmatch(text.strip().replace(",", ".")) is not None


def read_number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.casefold())


def inputs_of(source: Source, frames: Mapping[str, Any]) -> list[Any]:
    """What the caller gave in `frames` for this table, or else the model file's paths."""
    given = frames.get(source.name)
    if given is None and not source.paths:
        raise InputError(f'data.{source.name}: is required, as in {source.name} = "{source.name}.csv".')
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
    """Unless `whole`, columns that the model file maps or marks may still be to come."""
    given, *more = inputs_of(source, frames)
    if more or not isinstance(given, Path | pd.DataFrame):
        raise InputError(f"{source.name} must be one data frame or one path.")
    table = open_table(given, source, required, text)
    if whole:
        table.require(*source.missing, *source.columns)
    if rows_needed and not len(table):
        raise InputError(f"{table.label} has no rows.")
    return table


def open_table(
    given: Path | pd.DataFrame, source: Source, required: Sequence[str], text: Collection[str] = ()
) -> Table:
    """Read a table that must have the columns `required`. Those in `text` keep their spelling."""
    decimal_comma = False
    if isinstance(given, pd.DataFrame):
        named_index = [name for name in given.index.names if name is not None and name not in given.columns]
        frame, label = given.reset_index(named_index) if named_index else given, f"the {source.name} frame"
    else:
        label = given.name

        def spellings(names: Collection[str]) -> set[str]:
            return {form.casefold() for name in names for form in (name, source.columns.get(name, name))}

        frame, decimal_comma = _read_file(given, spellings(required), spellings(text))
    frame = frame.rename(columns=spelling).dropna(how="all")
    frame = frame.loc[:, frame.columns != ""]
    if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise InputError(f"{label} has more than one column called {listing(repeated)}.")
    table = Table(frame, label, source, decimal_comma)
    table.require(*required)
    return table


def _read_file(path: Path, required: set[str], text: set[str]) -> tuple[pd.DataFrame, bool]:
    if not path.is_file():
        neighbours = [other.name for other in path.parent.glob("*")]
        raise InputError(f"{path}: no such file.{suggestion(path.name, neighbours)}")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(path).pipe(lambda frame: frame.reset_index(drop=frame.index.name is None)), False
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _read_sheet(path, required), False
        return _read_text(path, required, text)
    except InputError:
        raise
    except ImportError:
        raise InputError(f'{path.name}: reading it needs an extra: pip install ".[parquet,excel]".') from None
    except UnicodeError:
        raise InputError(f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"{path.name} cannot be read: {str(error).strip()}") from None


def _matches(row: Sequence[Any], required: set[str]) -> int:
    return len(required & {spelling(cell).casefold() for cell in row})


def _read_sheet(path: Path, required: set[str]) -> pd.DataFrame:
    sheet = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, na_values=[""])
    header = max(range(min(len(sheet), _HEAD_ROWS)), key=lambda row: _matches(sheet.iloc[row], required))
    sheet.index += 1
    return sheet.iloc[header + 1 :].set_axis(sheet.iloc[header].fillna(""), axis=1).infer_objects()


def _read_text(path: Path, required: set[str], text: set[str]) -> tuple[pd.DataFrame, bool]:
    with get_handle(path, "r", encoding="utf-8-sig", compression="infer") as file:
        lines = list(islice(file.handle, _HEAD_ROWS))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path.name} is empty: it needs at least a header.")
    # The header is the row, and the separator the mark, that show most of the columns we need.
    readings = [
        (row, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for row, line in enumerate(lines)
        for mark in ",;\t|"
    ]
    row, mark, header = max(readings, key=lambda r: (_matches(r[2], required), -r[0], len(r[2])))
    with warnings.catch_warnings():
        warnings.simplefilter("error", pd.errors.ParserWarning)  # pandas would cut rows longer than the header
        frame = pd.read_csv(
            path,
            sep=mark,
            encoding="utf-8-sig",
            skiprows=row + 1,
            names=range(len(header)),
            index_col=False,
            dtype={i: object for i, name in enumerate(header) if name.strip().casefold() in text or mark == ";"},
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    frame.index += row + 2
    return frame.set_axis(header, axis=1), mark == ";"
