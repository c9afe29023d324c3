"""This module reads a text file, a Parquet file or folder, or a spreadsheet into a data frame."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from logsum.core.errors import InputError, suggestion
from logsum.core.quiet import filtered_warnings
from logsum.io.ids import spelling
from logsum.io.numerals import marks_shown

_HEAD_ROWS = 30
_PLAIN = re.compile(r"0|-?[1-9][0-9]*")
_POWERS_OF_TEN = 10 ** np.arange(1, 19)


def read_file(
    path: Path, wanted: set[str], text: set[str], padded: set[str], decimal: str | None
) -> tuple[pd.DataFrame, bool]:
    """Return a file's table, and whether its layout goes with decimal commas.

    The header is the row that has most of the headings `wanted`. The columns in `text` keep their spelling,
    though only those in `padded` are sure to keep an integer's leading zeros. All three sets are in lower case.
    """
    parquet = path.suffix.lower() in (".parquet", ".pq")
    if not path.exists():
        neighbours = [other.name for other in path.parent.glob("*")]
        raise InputError(f"{path}: no such file.{suggestion(path.name, neighbours)}")
    if path.is_dir() and not parquet and not any(path.rglob("*.parquet")) and not any(path.rglob("*.pq")):
        raise InputError(f"{path} is a folder, and holds no Parquet files.")
    try:
        if parquet or path.is_dir():
            return with_index_as_columns(pd.read_parquet(path)).reset_index(drop=True), False
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _read_sheet(path, wanted), False
        return _read_text(path, wanted, text, padded, decimal)
    except InputError:
        raise
    except ImportError:
        raise InputError(f'{path.name}: reading it needs an extra: pip install ".[parquet,excel]".') from None
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"{path.name} cannot be read: {str(error).strip()}") from None


def with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn the named levels of a frame's index into columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def decoded(content: bytes) -> str:
    """Return the text of bytes in UTF-8, UTF-16 with its byte-order mark, or Windows-1252."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "" if content else ""


def _matches(row: Sequence[Any], wanted: set[str]) -> int:
    return len(wanted & {spelling(cell).casefold() for cell in row})


def _read_sheet(path: Path, wanted: set[str]) -> pd.DataFrame:
    sheet = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, na_values=[""])
    if sheet.empty:
        raise InputError(f"{path.name}: its first sheet is empty.")
    header = max(range(min(len(sheet), _HEAD_ROWS)), key=lambda row: _matches(sheet.iloc[row], wanted))
    sheet.index += 1
    return sheet.iloc[header + 1 :].set_axis(sheet.iloc[header].fillna(""), axis=1).infer_objects()


def _read_text(
    path: Path, wanted: set[str], text: set[str], padded: set[str], decimal: str | None
) -> tuple[pd.DataFrame, bool]:
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        content = decoded(file.handle.read()).encode()
    lines = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"), _HEAD_ROWS))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path.name} is empty: it needs at least a header.")
    if "\0" in lines[0]:
        raise InputError(f'{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".')

    def split(line: str, mark: str) -> list[str]:
        return next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])

    # The header is the row, and the separator the mark, that show most of the columns we need.
    readings = [(row, mark, split(line, mark)) for row, line in enumerate(lines) for mark in ",;\t|"]
    row, mark, header = max(readings, key=lambda r: (_matches(r[2], wanted), -r[0], len(r[2])))
    head = [split(line, mark) for line in lines[row + 1 :]]
    commas_likely = mark == ";" or (decimal == "," and mark != ",")
    commas_likely |= "," in marks_shown([cell for cells in head for cell in cells])

    def parse(as_text: list[int], only: list[int] | None = None) -> pd.DataFrame:
        with filtered_warnings("error", pd.errors.ParserWarning):  # pandas would cut rows longer than the header
            frame = pd.read_csv(
                io.BytesIO(content),
                sep=mark,
                skiprows=row + 1,
                names=range(len(header)),
                usecols=only,
                index_col=False,
                dtype=dict.fromkeys(as_text, object),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        for column in as_text:
            frame[column] = _integers_if_plain(frame[column])
        return frame

    # Text is slow to parse, so a column that starts with integers is read as text only if it turns out to hold more.
    spelt = [i for i, name in enumerate(header) if commas_likely or name.strip().casefold() in text]
    hopeful = [
        i
        for i in spelt
        if header[i].strip().casefold() not in padded
        and all(i < len(cells) and _PLAIN.fullmatch(cells[i]) for cells in head)
    ]
    frame = parse([i for i in spelt if i not in hopeful])
    if again := [i for i in hopeful if frame[i].dtype.kind == "f"]:
        frame[again] = parse(again, again)[again]
    frame.index += row + 2
    return frame.set_axis(header, axis=1), commas_likely


def _integers_if_plain(cells: pd.Series) -> Any:
    """Turn text into numbers, which are quicker to join, if every cell is an integer in its shortest spelling."""
    try:
        head = cells.head(_HEAD_ROWS).dropna().to_numpy().astype(np.int64)  # most other columns fail here
        all_differ = len(set(head)) == _HEAD_ROWS and not cells.hasnans  # then numbering them first gains nothing
        codes, texts = (np.arange(len(cells)), cells.to_numpy()) if all_differ else pd.factorize(cells.to_numpy())
        numbers = texts.astype(np.int64)
    except (ValueError, OverflowError):
        return cells
    lengths = 1 + np.searchsorted(_POWERS_OF_TEN, np.abs(numbers), side="right") + (numbers < 0)
    if lengths.sum() != sum(map(len, texts)):
        return cells
    if (codes >= 0).all():
        return numbers[codes]
    return np.append(numbers, np.nan)[codes] if (np.abs(numbers) < 2**53).all() else cells
