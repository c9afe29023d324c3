"""This module reads a column of departure times, as minutes after midnight."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.clock import parse_clock
from logsum.core.errors import InputError
from logsum.io.ids import spelling
from logsum.io.numerals import read_number
from logsum.io.tables import Table

_DATED = re.compile(r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4})[ T,]+(.+?)\s*(Z|UTC|GMT)?(?:([+-])(\d\d?):?(\d\d)?)?", re.I)
_ELAPSED = re.compile(r"(\d) days?,? (.+)")


_PLACEHOLDER = pd.Timestamp("1971-01-01")  # programs give a date before this to a time that has none


class Times(NamedTuple):
    """This holds a column of times."""

    minutes: Floats  # NaN where empty
    dated: Bools  # whether the cell says which day it means


def read_times(table: Table, name: str, unit: str | None, owners: Ints) -> Times:
    """Read local times. With dates, each owner's times count from the midnight of their first date."""
    codes, distinct = pd.factorize(table.cells(name))
    minutes, dates = np.full(len(distinct) + 1, np.nan), {}
    offsets = minutes.copy()  # minutes ahead of UTC
    for index, cell in enumerate(distinct):
        text, days = spelling(cell), 0
        if dated := _DATED.fullmatch(text):
            dates[index], text, utc, sign, hours, rest = dated.groups()
            if utc or sign:
                offsets[index] = (60 * int(hours or 0) + int(rest or 0)) * (-1 if sign == "-" else 1)
        elif elapsed := _ELAPSED.fullmatch(text):
            days, text = int(elapsed[1]), elapsed[2]
        try:
            number = read_number(text.replace(",", "."))
            minutes[index] = 1440 * days + (parse_clock(text) if number is None else _from_number(number, unit))
        except InputError as error:
            raise InputError(f"{table.place(int(np.argmax(codes == index)))}: {table.heading(name)} {error}") from None
    if (in_utc := offsets[codes] == 0).any() and not table.source.time_zone:
        row = int(in_utc.argmax())
        raise InputError(
            f'{table.place(row)}: {table.heading(name)} "{spelling(distinct[codes[row]])}" is in UTC. '
            'Say where the trips were made, as in time_zone = "Europe/Stockholm" under [data].'
        )
    if not dates:
        return Times(minutes[codes], np.zeros(len(codes), bool))
    readings = [_on_dates(table, days, minutes, offsets, codes, owners) for days in _date_readings(table, dates)]
    # Day and month may come in either order: the right reading is the one that makes one day follow another.
    return min(readings, key=lambda times: np.nansum(times.minutes // 1440))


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


def _date_readings(table: Table, dates: dict[int, str]) -> list[pd.Series]:
    """Parse the dates in every layout that fits them all."""
    written = pd.Series(dates).str.replace(r"[/.]", "-", regex=True)
    layouts = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y")
    readings = [pd.to_datetime(written, format=layout, errors="coerce") for layout in layouts]
    if not (readings := [parsed for parsed in readings if parsed.notna().all()]):
        raise InputError(f'{table.label}: dates such as "{next(iter(dates.values()))}" do not all follow one layout.')
    return readings


def _on_dates(table: Table, dates: pd.Series, minutes: Floats, offsets: Floats, codes: Ints, owners: Ints) -> Times:
    dates, minutes = dates.reindex(range(len(minutes))), minutes.copy()
    if table.source.time_zone and (zoned := ~np.isnan(offsets + minutes)).any():
        instants = dates[zoned] + pd.to_timedelta(np.round(60_000 * (minutes - offsets)[zoned]), unit="ms")
        local = instants.dt.tz_localize("UTC").dt.tz_convert(table.source.time_zone).dt.tz_localize(None)
        dates = dates.mask(zoned, local.dt.normalize())
        minutes[zoned] = (local - local.dt.normalize()).dt.total_seconds().to_numpy() / 60
    days = pd.Series((dates - dates.min()).dt.days.to_numpy(float)[codes])
    since_first = (days - days.groupby(owners).transform("min")).fillna(0).to_numpy(float)
    return Times(minutes[codes] + 1440 * since_first, (dates >= _PLACEHOLDER).to_numpy()[codes])
