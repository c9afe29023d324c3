"""A column of departure times, as minutes after midnight."""

import re

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints
from logsum.core.clock import parse_clock
from logsum.core.errors import InputError
from logsum.io.ids import spelling
from logsum.io.tables import Table, read_number

_DATED = re.compile(r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4})[ T,]+(.+?)\s*(?:Z|UTC|[+-]\d\d:?\d\d)?")
_ELAPSED = re.compile(r"(\d) days?,? (.+)")


def read_times(table: Table, name: str, unit: str | None, owners: Ints) -> Floats:
    """NaN where empty. With dates, each owner's times count from the midnight of their first date."""
    codes, distinct = pd.factorize(table.cells(name))
    minutes, dates = np.full(len(distinct) + 1, np.nan), {}
    for index, cell in enumerate(distinct):
        text, days = spelling(cell), 0
        if dated := _DATED.fullmatch(text):
            dates[index], text = dated.groups()
        elif elapsed := _ELAPSED.fullmatch(text):
            days, text = int(elapsed[1]), elapsed[2]
        try:
            number = read_number(text.replace(",", "."))
            minutes[index] = 1440 * days + (parse_clock(text) if number is None else _from_number(number, unit))
        except InputError as error:
            raise InputError(f"{table.place(int(np.argmax(codes == index)))}: {table.heading(name)} {error}") from None
    return minutes[codes] + (1440 * _days_since_first(table, dates, codes, owners) if dates else 0)


def _from_number(number: float, unit: str | None) -> float:
    if np.isnan(number):
        return number
    if unit is None:
        raise InputError(f'{number:g} is a bare number. Add depart_unit = "hours", "minutes" or "hhmm" under [data].')
    if number < 0 or number == np.inf or (unit == "hhmm" and (number % 100 >= 60 or number % 1)):
        raise InputError(
            f'{number:g} is not a time in "{unit}". If it means "none", list it under [data.missing.trips].'
        )
    return round({"minutes": number, "hours": 60 * number, "hhmm": number // 100 * 60 + number % 100}[unit], 6)


def _days_since_first(table: Table, dates: dict[int, str], codes: Ints, owners: Ints) -> Floats:
    """Day and month may come in either order: the right reading is the one that makes one day follow another."""
    written, readings = pd.Series(dates), []
    for layout in ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y"):
        parsed = pd.to_datetime(written.str.replace(r"[/.]", "-", regex=True), format=layout, errors="coerce")
        if parsed.notna().all():
            days = (parsed - parsed.min()).dt.days.reindex(codes).reset_index(drop=True)
            readings.append((days - days.groupby(owners).transform("min")).fillna(0).to_numpy(float))
    if not readings:
        raise InputError(f'{table.label}: dates such as "{written.iloc[0]}" do not all follow one layout.')
    return min(readings, key=np.sum)
