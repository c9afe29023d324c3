"""This module puts diaries, scored plans and drawn plans in one form, so that a validation counts them alike.

A blank in a diary stays unknown, also where the day is scored: the plan that fills it is only one of many.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.formula.tree import substitute, variables
from logsum.core.streams import uniform
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import ACTIVITY, ARRIVE, BY_MODE, DEPART, DESTINATION, ORIGIN, PLAN, PREVIOUS
from logsum.dayplan.sweep.plans import Plans

UNKNOWN = -1


class Days(NamedTuple):
    """This holds days with their trips. A mode or activity that the model lacks has the number after its last."""

    persons: Ints  # [day]
    trips: Diaries  # whose `person` is the day, and whose `before` is filled in on every trip
    arrive: Floats  # [trip] NaN if it is unknown
    length: Floats  # [trip] NaN if it is unknown, and infinite if the model has none for the trip
    starts_away: Bools  # [day]


def reported_days(region: Region, diaries: Diaries, foreign: Bools) -> Days:
    """Return everyone's days as reported. The persons flagged `foreign` name something that the model lacks."""
    spec, lacks = region.spec, foreign[diaries.person]
    trips = replace(
        _with_implied_zones(region, diaries),
        mode=np.where(lacks & (diaries.mode < 0), len(spec.modes), diaries.mode),
        activity=np.where(lacks & (diaries.activity < 0), len(spec.activities), diaries.activity),
    )
    # Without `from_activity`, the first stay is home if the first trip leaves the home zone.
    starters = spec.stay_activities[len(spec.activities) :].tolist() or [len(spec.activities)]
    elsewhere = (trips.origin != region.limits.place[HOME, trips.person]) & ((trips.origin >= 0) | lacks)
    implied = np.where(elsewhere, starters[0] if len(starters) == 1 else UNKNOWN, HOME)
    implied[(trips.origin < 0) & ~lacks] = UNKNOWN
    trips = replace(trips, before=np.where(trips.before >= 0, trips.before, implied))
    return _days(region, np.arange(len(foreign)), trips, lacks)


def drawn_days(region: Region, plans: Plans) -> Days:
    """Return whole plans. With interpolated times a trip takes its own time, whichever step the plan arrives in."""
    trips, spec = plans.trips.T.astype(np.intp), region.spec
    origin, destination, mode, activity = trips[[ORIGIN, DESTINATION, BY_MODE, ACTIVITY]]
    depart, left = spec.day.time_at(trips[DEPART]), spec.stay_activities[trips[PREVIOUS]]
    diaries = Diaries(trips[PLAN], depart, origin, destination, mode, activity, left)
    days = _days(region, plans.persons, diaries, np.zeros(len(plans.trips), bool))
    return days if spec.day.interpolated else days._replace(arrive=spec.day.time_at(trips[ARRIVE]))


def scored_days(region: Region, plans: Plans, reported: Days) -> Days:
    """Return the plans that diaries were matched to, without what those diaries leave unknown."""
    days, rows = drawn_days(region, plans), np.isin(reported.trips.person, plans.persons)
    said = reported.trips.take(rows)

    def where_known(values: Floats, reports: Floats) -> Floats:
        return np.where(np.isnan(reports), np.nan, values)

    depart, arrive = where_known(days.trips.depart, said.depart), where_known(days.arrive, reported.arrive[rows])
    if region.spec.depart_resolution:  # what is scored is each interval, and the nearest plan is only one within it
        depart, arrive = said.depart, reported.arrive[rows]
    return days._replace(
        trips=replace(said, person=days.trips.person, depart=depart),
        arrive=arrive,
        length=where_known(days.length, reported.length[rows]),
        starts_away=reported.starts_away[plans.persons],
    )


def as_reported(region: Region, drawn: Days, scored: Days, streams: Array) -> Days:
    """Round the departures of drawn days as the scored ones were. `streams` is [day].

    Otherwise every stay that begins and ends in one interval would pass for a misfit. Where only a share of the
    reports are round times, that share of the drawn departures is rounded.
    """
    spec, trips = region.spec, drawn.trips
    if not (width := spec.depart_resolution):
        return drawn
    middle, reports = width / 2 * spec.rounded_down, scored.trips.depart[np.isfinite(scored.trips.depart)]
    share = np.isclose((reports - middle + width / 2) % width, width / 2).sum() / max(len(reports), 1)
    within, luck = (uniform(streams[trips.person], 2 * trips.position + index) for index in (0, 1))
    exact = trips.depart + (within - 0.5) * spec.day.step
    depart = np.where(luck < share, (exact - middle + width / 2) // width * width + middle, exact)
    depart = pd.Series(depart).groupby(trips.person).cummax().to_numpy()
    rounded = _days(region, drawn.persons, replace(trips, depart=depart), np.zeros(len(depart), bool))
    return rounded._replace(length=drawn.length)


def _with_implied_zones(region: Region, trips: Diaries) -> Diaries:
    """Fill in each blank zone that the next trip, the one before, or an activity's own place gives."""
    spec, places = region.spec, region.limits.place
    anchored = np.array([*(activity.at is not None for activity in spec.activities), False])

    def filled(zones: Ints, others: Ints, valid: Bools) -> Ints:
        return np.where((zones < 0) & valid, others, zones)

    destination = filled(trips.destination, np.roll(trips.origin, -1), ~trips.is_last)
    destination = filled(destination, places[trips.activity, trips.person], anchored[trips.activity])
    first = np.where((trips.before < 0) & (len(spec.stay_activities) == len(spec.activities)), HOME, trips.before)
    origin = filled(trips.origin, np.roll(destination, 1), ~trips.is_first)
    origin = filled(origin, places[first, trips.person], trips.is_first & anchored[first])
    return replace(trips, origin=origin, destination=destination)


def _days(region: Region, persons: Ints, trips: Diaries, lacks: Bools) -> Days:
    """Give each trip the model's time and length. A trip that the model does not have takes no time."""
    spec, day = region.spec, region.spec.day
    assert spec.tally is not None and spec.tally.length is not None
    step = np.clip(np.nan_to_num((trips.depart - day.start) // day.step), 0, day.steps - 1).astype(np.intp)
    tour = np.append(spec.tour_of_mode, 0)[trips.mode[trips.tour_start]]
    blank = ~lacks & ((trips.mode < 0) | (trips.origin < 0) | (trips.destination < 0))
    time, length = np.full((2, len(step)), np.nan)
    unmeasured = blank.copy()
    for index, mode in enumerate(spec.modes):
        own = np.flatnonzero((trips.mode == index) & (trips.origin >= 0) & (trips.destination >= 0))
        ends: dict[str, Any] = {"origin": trips.origin[own], "destination": trips.destination[own]}
        scope = Scope(region, persons[trips.person[own]], step[own], mode=mode, tour=tour[own], **ends)
        time[own], length[own] = scope.value(mode.time), scope.value(spec.tally.length)
        if _reads_clock(region, variables(substitute(spec.tally.length, {"time": mode.time}))):
            unmeasured[own] = np.isnan(trips.depart[own])
    exists = (time > 0) & (time < day.end - day.start)
    next_departure = np.where(trips.is_last, np.inf, np.roll(trips.depart, -1))
    arrive = np.fmin(trips.depart + np.where(exists, time, 0), next_departure)
    starts_away = np.zeros(len(persons), bool)
    starts_away[trips.person[trips.is_first]] = trips.before[trips.is_first] != HOME
    return Days(
        persons,
        replace(trips, before=np.where(trips.is_first, trips.before, np.roll(trips.activity, 1))),
        np.where(blank | np.isnan(trips.depart), np.nan, arrive),
        np.where(unmeasured, np.nan, np.where(exists & np.isfinite(length), length, np.inf)),
        starts_away,
    )


def _reads_clock(region: Region, names: list[str]) -> bool:
    skims = (region.skims[name.removeprefix("skim.")] for name in names if name.startswith("skim."))
    return "t" in names or any(len(skim.matrices) > 1 for skim in skims)


def standing_in(days: Days, weights: Floats, unknown: Bools) -> Floats:
    """Return [day] weights in which the days without any `unknown` trip stand in for the others.

    A day with more trips is likelier to have a blank, so each stands in for days with as many trips. Where over a
    twentieth of the weight has no such day, every weight is 0, and the measure is left empty.
    """
    if not unknown.any():
        return weights
    made = np.bincount(days.trips.person, minlength=len(weights))
    strata, complete = 2 * made + days.starts_away, np.bincount(days.trips.person, unknown, len(weights)) == 0
    everyone, known = np.bincount(strata, weights), np.bincount(strata, weights * complete)
    if everyone[known == 0].sum() > 0.05 * everyone.sum():
        return np.zeros(len(weights))
    return weights * complete * (everyone / np.where(known > 0, known, 1))[strata]


def pattern_keys(days: Days) -> Ints:
    """Return [day] numbers that are equal for days with the same activities in the same order."""
    trips, keys = days.trips, days.starts_away.astype(np.int64)
    salts = np.random.default_rng(0).integers(2**62, size=(trips.position.max(initial=0) + 1, 2))
    mixed = (salts[trips.position, 0] * (trips.activity + 2)) ^ salts[trips.position, 1]  # overflow only mixes it more
    np.add.at(keys, trips.person, mixed)
    return keys
