"""Named periods of the day."""

from collections.abc import Mapping

import numpy as np

from logsum.core.arrays import Ints
from logsum.core.section import Section
from logsum.dayplan.inputs.day import Day


def read_periods(table: Section, day: Day) -> dict[str, float]:
    names: dict[float, str] = {}
    for name in table:
        if (begins := table.clock(name)) is not None and names.setdefault(begins, name) != name:
            table.fault(name, f"begins at the same time as {names[begins]}.")
    return {names[begins]: begins for begins in sorted(names)}


def period_at(day: Day, periods: Mapping[str, float]) -> Ints:
    """[step] The last period also covers the time before the first."""
    later = np.searchsorted(list(periods.values()), day.time_at(np.arange(day.steps)), side="right")
    return (later - 1) % max(len(periods), 1)
