"""This module reads the named periods of the day, and finds each step's period."""

from collections.abc import Mapping

import numpy as np

from logsum.core.arrays import Ints
from logsum.core.clock import format_clock
from logsum.core.notes import note
from logsum.core.section import Section
from logsum.dayplan.inputs.day import Day


def read_periods(table: Section, day: Day, of_skims: bool = False) -> dict[str, float]:
    """Return when each period begins, in the order of the clock, and refuse one that covers no step.

    A region's skims have the same periods however short a model's day is. So with `of_skims`, a period that is listed
    in its place and lies outside the day only gets a note.
    """
    names: dict[float, str] = {}
    for name in table:
        if (begins := table.clock(name)) is not None and names.setdefault(begins, name) != name:
            table.fault(name, f"begins at the same time as {names[begins]}.")
    periods = {names[begins]: begins for begins in sorted(names)}
    if periods and not table.faults.messages:  # a day with faults has no steps to count
        ends, used = [*list(periods.values())[1:], np.inf], period_at(day, periods)
        for index, (name, begins) in enumerate(periods.items()):
            if index in used:
                continue
            message = (
                f"begins at {format_clock(begins)}, and covers no step of the day, which has one every {day.step:g} "
                f"minutes from {format_clock(day.start)} to {format_clock(day.end)}."
            )
            outside = ends[index] <= day.start or day.end <= begins < 1440
            if of_skims and outside and list(names) == sorted(names):
                note(f"{table.where(name)}: {message}")
            else:
                table.fault(name, message)
    return periods


def period_at(day: Day, periods: Mapping[str, float]) -> Ints:
    """Return the period of each step.

    The last period also covers the time before the first. One that begins before the day does, such as a night from
    00:00, begins again 24 hours later, unless another is written to begin then or after.
    """
    begins = np.array(list(periods.values()), float)
    again = np.flatnonzero((begins < day.start) & (begins + 1440 > begins.max(initial=0)))
    starts, owners = np.append(begins, begins[again] + 1440), np.append(np.arange(len(begins)), again)
    later = np.searchsorted(starts, day.time_at(np.arange(day.steps)), side="right")
    return np.append(max(len(begins) - 1, 0), owners)[later]
