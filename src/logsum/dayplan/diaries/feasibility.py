"""This module finds persons for whom no day at all is feasible.

The sweep settles that, but costs as much as the work it is meant to precede. One feasible day is proof enough, and
for nearly everyone the plainest day is one: leave home, do what must be done, and come back.
"""

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.core.causes import Causes
from logsum.dayplan.diaries.matching import Reading, persons_who_fit
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.sweep.model import DayPlanModel

NO_PLAN = "no feasible plan at all"


def note_impossible(model: DayPlanModel, persons: Ints, causes: Causes) -> None:
    """Give those of `persons` who have no feasible plan that as their cause."""
    region, engine = model.region, model.engine
    needs = region.limits.min_times
    busy = persons[(needs[:, persons] > 0).any(axis=0)]  # the others can stay at home
    doubtful = np.unique(engine.group_of[busy])
    for mode in np.argsort(region.spec.tour_of_mode, kind="stable").tolist():
        if len(doubtful):
            doubtful = doubtful[~np.isin(engine.persons[doubtful], _have_plain_day(model, doubtful, mode))]
    if not len(doubtful):
        return
    impossible = doubtful[~model.has_plan(engine.persons[doubtful])]
    for person in busy[np.isin(engine.group_of[busy], impossible)].tolist():
        required = [(a, activity.name) for a, activity in enumerate(region.spec.activities) if needs[a, person]]
        if homeless := [name for a, name in required if region.limits.place[a, person] < 0]:
            why = f"min_times asks for {homeless[0]}, but activities.{homeless[0]}.at is missing for this person"
        else:
            why = f"no day fits the {' and '.join(name for _, name in required)} that min_times asks for"
        own = f"; also, {causes.found[person][1]}" if person in causes.found else ""
        causes.set(person, NO_PLAN, f"{NO_PLAN}: {why}{own}")


def _have_plain_day(model: DayPlanModel, groups: Ints, mode: int) -> Ints:
    """Return the examples of those groups who can make one tour by `mode`, through each required activity in turn."""
    region, engine = model.region, model.engine
    limits, day, activities = region.limits, region.spec.day, len(region.spec.activities)
    simple: Bools = ((limits.min_times <= (limits.place >= 0)) & (limits.min_times <= limits.max_times)).all(axis=0)
    groups = groups[simple[engine.persons[groups]]]
    persons = engine.persons[groups]
    opens = np.concatenate([reach.opens for reach in engine.reach], axis=1)[:, groups]
    here, ready = limits.place[HOME, persons].astype(np.intp), np.ones(len(persons), np.intp)
    legs = []
    for activity in [*range(1, activities), HOME]:
        rows = np.flatnonzero((limits.min_times[activity, persons] > 0) | (activity == HOME))
        who = persons[rows]
        there = limits.place[activity, who] if region.spec.activities[activity].at else here[rows]
        wanted = np.maximum(ready[rows], opens[activity, rows] * (activity != HOME))
        scope = Scope(
            region,
            who,
            np.minimum(wanted, day.steps - 1),
            origin=here[rows],
            destination=there,
            tour=region.spec.tour_of_mode[mode],
        )
        length, late = day.trip_lengths(scope.value(region.spec.modes[mode].time))
        steps = length + (late > 0)
        depart = np.maximum(ready[rows], wanted - steps)
        legs.append(
            (
                who,
                day.time_at(depart),
                here[rows],
                there,
                np.full(len(rows), mode),
                np.full(len(rows), activity),
                np.full(len(rows), HOME),
            )
        )
        here[rows], ready[rows] = there, depart + steps + limits.min_steps[activity, who]
    diaries = Diaries(*map(np.concatenate, zip(*legs, strict=True)))
    return persons_who_fit(region, diaries.take(np.argsort(diaries.person, kind="stable")), Reading(day.step))
