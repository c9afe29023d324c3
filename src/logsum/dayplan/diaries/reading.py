"""This module reads the trips table into the model's own numbers, and puts each day's trips in order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.causes import Causes
from logsum.core.errors import Faults, listing, suggestion
from logsum.core.notes import note
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME, Activity, Mode, Spec
from logsum.io.derive import open_extended
from logsum.io.ids import Lookup, canonical, spelling
from logsum.io.tables import Table
from logsum.io.times import read_times

TRIP_FIELDS = ["person", "depart", "origin", "destination", "mode", "activity"]
ZONE_FIELDS = ["origin", "destination"]
FIRST_STAY = "from_activity"


@dataclass(frozen=True)
class Diaries:
    """This holds trips by person, then in the order of the day. What is unknown is -1, or NaN for a departure."""

    person: Ints
    depart: Floats
    origin: Ints
    destination: Ints
    mode: Ints
    activity: Ints
    before: Ints  # the activity left, where the table says; it counts on a day's first trip

    def take(self, rows: Ints | Bools | slice) -> "Diaries":
        return Diaries(*(getattr(self, field.name)[rows] for field in fields(Diaries)))

    def gaps(self) -> dict[str, Bools]:
        """Flag the trips for which each column of the trips table is unknown."""
        return {
            name: ~(getattr(self, name) >= 0 if name != "depart" else np.isfinite(self.depart))
            for name in TRIP_FIELDS[1:]
        }

    @property
    def is_first(self) -> Bools:
        return np.diff(self.person, prepend=-1) != 0

    @property
    def is_last(self) -> Bools:
        return np.diff(self.person, append=-1) != 0

    @property
    def position(self) -> Ints:
        """Return each trip's place in its person's day, from 0."""
        return np.arange(len(self.person)) - latest(self.is_first)

    @property
    def tour_start(self) -> Ints:
        """Return the first trip of each trip's tour."""
        return latest(self.is_first | (np.roll(self.activity, 1) == HOME))


@dataclass(frozen=True)
class Reports:
    """This holds trips in the table's own order, before any is moved to the next morning."""

    rows: Diaries
    dated: Bools
    sequence: Floats
    strays: Mapping[str, Array]  # by column, the cells that name what the model lacks; NaN elsewhere

    def take(self, rows: Ints | Bools) -> "Reports":
        strays = {column: cells[rows] for column, cells in self.strays.items()}
        return Reports(self.rows.take(rows), self.dated[rows], self.sequence[rows], strays)


@dataclass(frozen=True)
class Survey(Diaries):
    """This holds everyone's diaries, with the reports from which they can be put in order again under other rules."""

    reports: Reports


def latest(flags: Bools) -> Ints:
    """Return, for each row, the last row so far that is flagged."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), 0))


def open_trips(spec: Spec, frames: Mapping[str, Any], persons: Table | None) -> Table:
    table = open_extended(
        spec.sources["trips"], frames, TRIP_FIELDS, [*TRIP_FIELDS, FIRST_STAY], rows_needed=False, persons=persons
    )
    read_times(table, "depart", spec.depart_unit, np.zeros(len(table), np.int64))  # to list its faults with the rest
    return table


def read_diaries(
    region: Region, table: Table, causes: Causes, fitting: Callable[[Diaries], Ints] | None = None
) -> Survey:
    """Read everyone's diaries, with -1 for what the model does not know.

    Parameters
    ----------
    region, table
        The model with its data, and the trips.
    causes
        Gets the cause of each person whose diary names what the model lacks.
    fitting
        Returns the persons among some diaries whose times fit a feasible day. It is asked only about those who
        leave just before the day starts, with no date or sequence to say on which morning.
    """
    spec, faults = region.spec, Faults()
    person = Lookup(region.person_ids).find(table.cells("person"))
    if (stray := person < 0).any():
        ids = listing([spelling(cell) for cell in pd.unique(table.cells("person").fillna("(empty)")[stray])])
        faults.add(f"{table.place(int(stray.argmax()))}: trips belong to persons who are not among the persons: {ids}.")
    sequence = np.zeros(len(table))
    with faults.catch():
        sequence = table.numbers("sequence") if table.heading("sequence") else sequence
    faults.raise_any()
    depart, dated = read_times(table, "depart", spec.depart_unit, person)
    half = (spec.depart_resolution or 0) / 2
    depart = depart + half * spec.rounded_down  # the middle of its interval
    zones = Lookup(region.zone_ids)
    rows = Diaries(
        person,
        depart,
        zones.find(table.cells("origin")),
        zones.find(table.cells("destination")),
        _named(spec.modes).find(table.cells("mode")),
        _named(spec.activities).find(table.cells("activity")),
        _named(spec.activities).find(table.cells(FIRST_STAY)) if table.heading(FIRST_STAY) else np.full(len(table), -1),
    )
    _note_unused_codes(table, "mode", "modes", spec.modes)
    _note_unused_codes(table, "activity", "activities", spec.activities)
    strays: dict[str, Array] = {}
    for column, found in _found(rows).items():
        if table.heading(column) and (found < 0).any():
            cells = table.cells(column).astype(object).where(found < 0)
            strays |= {column: cells.to_numpy()} if cells.notna().any() else {}
    reports = Reports(rows, dated, sequence, strays)
    return Survey(**vars(order_diaries(region, reports, causes, fitting)), reports=reports)


def order_diaries(
    region: Region, reports: Reports, causes: Causes, fitting: Callable[[Diaries], Ints] | None
) -> Diaries:
    """Put each day's trips in order. The arguments are as in `read_diaries`."""
    spec, rows, sequence = region.spec, reports.rows, reports.sequence
    half = (spec.depart_resolution or 0) / 2
    early = rows.depart + half <= spec.day.start if half else rows.depart < spec.day.start
    if early.any():
        later = _next_morning(region, rows, early, reports.dated, sequence, fitting)
        rows = replace(rows, depart=rows.depart + 1440 * later)
    order = _in_order(region, rows, sequence)
    diaries = rows.take(order)
    for column, cells in reports.strays.items():
        _refuse_strays(spec, diaries, column, cells[order], causes)
    return diaries


def _found(rows: Diaries) -> dict[str, Ints]:
    """Return the columns that name a zone, a mode or an activity, in the order in which they are checked."""
    names = "destination", "origin", "mode", "activity"
    return {name: getattr(rows, name) for name in names} | {FIRST_STAY: rows.before}


def _in_order(region: Region, rows: Diaries, sequence: Floats) -> Ints:
    """Order the trips. A day with an unknown departure goes by a complete `sequence`, or else by its rows."""
    if (untimed := np.isin(rows.person, rows.person[np.isnan(rows.depart)])).any():
        numbered = ~np.isin(rows.person, rows.person[np.isnan(sequence)])
        rows, sequence = (
            replace(rows, depart=np.where(untimed, np.nan, rows.depart)),
            np.where(untimed & ~numbered, 0, sequence),
        )
    order = np.lexsort([sequence, rows.depart, rows.person])
    return order[_join_ties(rows.take(order), sequence[order], region.limits.place[HOME])]


def _next_morning(
    region: Region,
    rows: Diaries,
    early: Bools,
    dated: Bools,
    sequence: Floats,
    fitting: Callable[[Diaries], Ints] | None,
) -> Bools:
    """Say which of the `early` trips, which leave before the day starts, are made 24 hours later."""
    spec, person, everyone = region.spec, rows.person, len(region.person_ids)
    first = np.full(everyone, np.nan)  # the least sequence among a person's other trips
    np.fmin.at(first, person[~early], sequence[~early])
    before, after = sequence < first[person], sequence > first[person]
    by_date = dated & np.isin(person, person[dated & ~early])
    later = early & ~before & (after | ~by_date)
    reach = spec.max_shift + (spec.depart_resolution or 0) / 2
    undecided = later & ~after & (rows.depart >= spec.day.start - reach)
    if not undecided.any():
        return later
    own = np.isin(person, person[undecided])

    def merit(moved: Bools) -> Ints:
        """Score each person 2 for a feasible day, and 1 more for trips that join up from home to home."""
        diaries = replace(rows, depart=rows.depart + 1440 * moved).take(own)
        diaries = diaries.take(_in_order(region, diaries, sequence[own]))
        whole = ~np.isin(np.arange(everyone), diaries.person[_is_broken(region, diaries)])
        timely = diaries.take(~np.isin(diaries.person, diaries.person[diaries.depart > spec.day.end + reach]))
        fits = fitting(timely) if fitting and len(timely.person) else timely.person[whole[timely.person]]
        return whole + 2 * np.isin(np.arange(everyone), fits)

    this_morning = later & ~undecided
    return np.where((merit(this_morning) > merit(later))[person], this_morning, later) if own.any() else later


def _note_unused_codes(table: Table, column: str, key: str, options: Sequence[Mode | Activity]) -> None:
    if codes := [(option.name, code) for option in options for code in option.codes]:
        used = Lookup(code for _, code in codes).find(table.cells(column).unique())
        if unused := [f"{code} ({key}.{name})" for index, (name, code) in enumerate(codes) if index not in used]:
            note(f"no {table.heading(column)} in {table.label} has the code {listing(unused, 12)}.")


def _named(options: Sequence[Mode | Activity]) -> Lookup:
    spellings = [(word, index) for index, option in enumerate(options) for word in (option.name, *option.codes)]
    return Lookup(*zip(*spellings, strict=True))


def _join_ties(diaries: Diaries, sequence: Floats, homes: Ints) -> Ints:
    """Reorder trips that leave at the same time, so that each starts where the last one ended."""
    order, is_first = np.arange(len(sequence)), diaries.is_first
    tied = ~is_first & (diaries.depart == np.roll(diaries.depart, 1)) & ~(sequence > np.roll(sequence, 1))
    starts = np.flatnonzero(~tied & np.roll(tied, -1))
    ends = np.flatnonzero(tied & ~np.roll(tied, -1)) + 1
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        here = homes[diaries.person[start]] if is_first[start] else diaries.destination[order[start - 1]]
        legs = {row: (int(diaries.origin[row]), int(diaries.destination[row])) for row in range(start, end)}
        if trail := _first_trail(int(here), legs):
            order[start:end] = trail
    return order


def _first_trail(here: int, legs: dict[int, tuple[int, int]]) -> list[int] | None:
    """Order the legs by Fleury's rule: take the first after which all the others can still be reached."""

    def all_reachable(start: int, others: list[tuple[int, int]]) -> bool:
        seen = {start}
        while found := {end for origin, end in others if origin in seen} - seen:
            seen |= found
        return all(origin in seen for origin, _ in others)

    trail = []
    while legs:
        onward = (row for row, (origin, _) in legs.items() if origin == here)
        row = next((r for r in onward if all_reachable(legs[r][1], [v for k, v in legs.items() if k != r])), None)
        if row is None:
            return None
        trail.append(row)
        here = legs.pop(row)[1]
    return trail


def stray_kind(column: str, cell: object) -> str:
    """Return the kind of cause that a cell gives by naming what the model lacks."""
    if column in ZONE_FIELDS:
        return "a trip's zone is not among the zones"
    return f'the model has no {column.removeprefix("from_")} "{spelling(cell)}"'


def _refuse_strays(spec: Spec, diaries: Diaries, column: str, cells: Array, causes: Causes) -> None:
    """Make a day infeasible if a cell names what the model lacks. An empty cell is only unknown."""
    position, known = diaries.position, [own.name for own in (spec.modes if column == "mode" else spec.activities)]
    hint = cache(lambda word: suggestion(word, known))

    def describe(row: int) -> tuple[str, str]:
        cell, trip = cells[row], f"trip {position[row] + 1}"
        kind = stray_kind(column, cell)
        if column in ZONE_FIELDS:
            return kind, f"{trip}: {column} {canonical(cell)} is no zone"
        return kind, f"{trip}: {kind}.{hint(spelling(cell))}"

    causes.add(diaries.person, ~pd.isna(cells) & (diaries.is_first | (column != FIRST_STAY)), describe)


def _is_broken(region: Region, diaries: Diaries) -> Bools:
    """Flag the trips that fail to start where the last one ended, or to start or end the day at home."""
    here = np.where(diaries.is_first, region.limits.place[HOME, diaries.person], np.roll(diaries.destination, 1))
    return (diaries.origin != here) | diaries.is_last & (diaries.activity != HOME)
