"""Landmarks are the zones at which a run with fitted values solves a person's day.

A person's *anchors* are the zones of their activities with `at`, such as home and work. Persons whose anchors lie close
together form a *neighbourhood*, and share its landmarks. Those are all their anchors, and a random sample of the other
zones. `dayplan.fitting` chooses them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.inputs.region import Region


@dataclass(frozen=True, eq=False)
class Landmarks:
    """This holds the zones of one neighbourhood."""

    zones: Ints  # in rising order
    chances: Floats  # that each had of being taken
    values: Mapping[str, float]  # the parameters at which `expansion` makes them stand for all zones

    def places(self, zones: Ints) -> Ints:
        """Return where each of these zones is among the landmarks."""
        return np.searchsorted(self.zones, zones)


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """This holds the landmarks for some combinations of a segment of persons and anchors, in one system of zones."""

    zone_ids: pd.Index
    segments: pd.Series  # by person id. Each segment has neighbourhoods of its own
    combinations: pd.MultiIndex
    neighbourhood: Ints  # [combination]
    landmarks: list[Landmarks]

    def of(self, region: Region, persons: Ints) -> Ints:
        """Return these persons' neighbourhoods, with -1 for those who are in none."""
        own = [self.segments.reindex(region.person_ids[persons], fill_value=-2), *anchors_of(region, persons)]
        if len(own) != self.combinations.nlevels or not self.zone_ids.equals(pd.Index(region.zone_ids)):
            return np.full(len(persons), -1)
        return np.append(self.neighbourhood, -1)[self.combinations.get_indexer(pd.MultiIndex.from_arrays(own))]


def anchors_of(region: Region, persons: Ints) -> Ints:
    """Return the zones as [activity with `at`, person], with -1 for a person who has none."""
    anchored = [index for index, activity in enumerate(region.spec.activities) if activity.at is not None]
    return region.limits.place[np.ix_(np.array(anchored), persons)]


_current: ContextVar[Sequence[Neighbourhoods] | None] = ContextVar("neighbourhoods", default=None)


@contextmanager
def solving_at(neighbourhoods: Sequence[Neighbourhoods] | None) -> Iterator[None]:
    """Solve each person at the first of these that holds them. None asks for exact values."""
    token = _current.set(neighbourhoods)
    try:
        yield
    finally:
        _current.reset(token)


def current_neighbourhoods() -> tuple[Neighbourhoods, ...] | None:
    """Return those that this run has so far, or None if it asks for exact values."""
    return None if (found := _current.get()) is None else tuple(found)


def landmarks_of(region: Region, persons: Ints) -> tuple[list[Landmarks], Ints]:
    """Return this run's landmarks, and each person's place in that list. It is -1 for those who need all zones."""
    landmarks: list[Landmarks] = []
    found = np.full(len(persons), -1)
    for neighbourhoods in _current.get() or ():
        rows = np.flatnonzero(found < 0)
        own = neighbourhoods.of(region, persons[rows])
        found[rows] = np.where(own < 0, -1, len(landmarks) + own)
        landmarks += neighbourhoods.landmarks
    whole = [len(own.zones) == len(region.zone_ids) for own in landmarks]
    return landmarks, np.where(np.array([*whole, True])[found], -1, found)
