"""This proposal draws under fitted values, without an exact solve."""

import threading
from functools import partial

import numpy as np

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.errors import InputError
from logsum.dayplan.kernels.arguments import FROM_HOME, PERSONAL, PERSONAL_WEIGHTS, PLAN, TOUR, TRIP_COLUMNS
from logsum.dayplan.proposal.arguments import Persons, Trips, Walks, empty_values, factors_of
from logsum.dayplan.proposal.draws import PLANS_AT_ONCE, DrawnDays
from logsum.dayplan.proposal.landmarks import place_landmarks
from logsum.dayplan.proposal.links import stand_ins, weigh_trips
from logsum.dayplan.proposal.values import fit_day
from logsum.dayplan.proposal.walk import walk_days
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.plans import Plans, most_trips
from logsum.dayplan.sweep.utilities import Utilities
from logsum.run.progress import tracked
from logsum.run.threads import in_order

_PERSONS_AT_ONCE = 64


class FittedProposal:
    """This fills in `DrawnDays`. A plan is expected to have `floor` decisions that ignore the values."""

    def __init__(self, engine: Engine, floor: float, landmarks: int) -> None:
        if floor > (decisions := max(engine.day.steps - 1, 1)):
            raise InputError(f"the floor counts decisions, and a day has at most {decisions}. It cannot be {floor:g}.")
        self.engine, self.floor, self.landmarks = engine, floor / decisions, place_landmarks(engine, landmarks)

    def __call__(self, days: DrawnDays) -> None:
        engine, groups, utilities = self.engine, days.sample.groups, days.utilities
        round_, shared, values = _Round(self, days), factors_of(utilities.shared.logs), utilities.tangent.values
        size = min(_PERSONS_AT_ONCE, -(-PLANS_AT_ONCE // days.count))
        examples, network = np.unique(stand_ins(engine, values)[groups], return_inverse=True)
        for example, rows in zip(examples.tolist(), rows_by(network, len(examples)), strict=True):
            trips, chunks = weigh_trips(engine, self.landmarks, example, values), groups[rows] // engine.chunk_size
            for chunk in np.unique(chunks).tolist():
                own = rows[chunks == chunk]
                own = own[np.argsort(groups[own], kind="stable")]
                jobs = _cut(own, groups, size, max(size, PLANS_AT_ONCE // days.count))
                work = partial(round_.walk, trips, _persons(utilities, chunk, shared, trips.alike))
                list(tracked(in_order(work, jobs, engine.threads_for(1)), len(jobs)))


def _persons(utilities: Utilities, chunk: int, shared: Floats, alike: Ints) -> Persons:
    engine, gather = utilities.engine, utilities.tables(chunk).gather
    reach, day = engine.reach[chunk], engine.day
    opens_tour = (day.trip_types[:, TOUR, None] == np.arange(day.tours)) & (day.trip_types[:, FROM_HOME, None] > 0)
    exits = np.zeros_like(reach.permitted)
    np.logical_or.at(exits, (day.target[:: day.tours] // day.tours, alike), reach.permitted)
    return Persons(
        places=np.ascontiguousarray(reach.zones.T, np.int64),
        longest=np.ascontiguousarray(reach.longest.T, np.int64),
        permitted=np.ascontiguousarray(np.moveaxis(reach.permitted, -1, 0)),
        exits=np.ascontiguousarray(np.moveaxis(exits, -1, 0)),
        window=np.ascontiguousarray(np.stack([reach.first.T, reach.last.T], axis=-1), np.int64),
        touring=np.ascontiguousarray(reach.running.T @ opens_tour | (np.arange(day.tours) == 0)),
        shared=shared,
        utilities=utilities.personal(chunk),
        entries=gather.entries,
        bases=gather.bases,
    )


def _cut(rows: Ints, groups: Ints, most_groups: int, most_rows: int) -> list[Ints]:
    """Cut rows, which are in the order of their groups, into jobs."""
    number = np.cumsum(np.diff(groups[rows], prepend=-1) != 0) - 1
    cuts = np.diff(number // most_groups) + np.diff(np.arange(len(rows)) // most_rows)
    return np.split(rows, np.flatnonzero(cuts) + 1)


class _Round(threading.local):
    """This makes one call's draws. Each thread has its own values and scratch."""

    def __init__(self, proposal: FittedProposal, days: DrawnDays) -> None:
        self.proposal, self.days, engine = proposal, days, proposal.engine
        day, personal = engine.day, PERSONAL_WEIGHTS + engine.tabulator.sizes[PERSONAL]
        self.values = empty_values(day, personal, len(proposal.landmarks.zones))
        self.totals = np.empty((len(day.target) * (days.temperature != 1), len(day.exits), day.steps, day.zones))
        scratch = self.totals, np.empty((day.steps + 1, 4)), np.empty(len(self.values.sums))
        self.walks = partial(Walks, np.uint64(days.seed), 1 / days.temperature, proposal.floor, *scratch)

    def walk(self, trips: Trips, who: Persons, rows: Ints) -> None:
        days, engine, values = self.days, self.proposal.engine, self.values
        day, keys, given = engine.day, days.keys(rows), days.given_for(rows)
        log_q, given_log_q = np.empty(len(keys)), np.empty(len(given.persons))
        no_keys = np.zeros(len(given_log_q), np.uint64)
        room, used = np.empty((len(keys) * most_trips(day), TRIP_COLUMNS), np.int32), 0
        groups, firsts = np.unique(days.sample.groups[rows] % engine.chunk_size, return_index=True)
        for group, first, end in zip(groups.tolist(), firsts.tolist(), [*firsts[1:].tolist(), len(rows)], strict=True):
            fit_day(day, trips, self.proposal.landmarks, who, values, group)
            self.totals.fill(np.nan)
            walk = partial(walk_days, day, trips, who, values, group)
            plans, own = (slice(first * count, end * count) for count in (days.count, days.given_count))
            walk(self.walks(True, no_keys, given.between(own.start, own.stop).trips, given_log_q[own]))
            written = walk(self.walks(False, keys[plans], room[used:], log_q[plans]))
            room[used : used + written, PLAN] += plans.start
            used += written
        drawn = Plans(days.sample.persons[rows].repeat(days.count), room[:used].copy())
        days.add(rows, drawn, np.where(log_q > -np.inf, log_q, np.inf))
        days.given_log_q[rows] = given_log_q.reshape(len(rows), -1)
