"""Day plans for the sampled estimators, without an exact solve."""

import threading
from functools import partial

import numpy as np

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.errors import BEYOND_RANGE, InputError, RangeError, listing
from logsum.core.sampling import Drawn, ExcludedError
from logsum.dayplan.inputs.columns import SLACK, coefficients
from logsum.dayplan.kernels.arguments import FROM_HOME, PERSONAL, PERSONAL_WEIGHTS, PLAN, TOUR, TRIP_COLUMNS
from logsum.dayplan.proposal.arguments import Persons, Trips, Walks, empty_values, factors_of
from logsum.dayplan.proposal.exact import DayPlanSampler
from logsum.dayplan.proposal.landmarks import place_landmarks
from logsum.dayplan.proposal.links import stand_ins, weigh_trips
from logsum.dayplan.proposal.values import fit_day
from logsum.dayplan.proposal.walk import walk_days
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.plans import Plans
from logsum.io.ids import stream_keys
from logsum.run.progress import tracked
from logsum.run.threads import in_order

_PLANS_AT_ONCE, _PERSONS_AT_ONCE = 8192, 64


def _persons(engine: Engine, chunk: int, shared: Floats, utility: Floats) -> Persons:
    tables, reach, day = engine.tables(chunk), engine.reach[chunk], engine.day
    opens_tour = (day.trip_types[:, TOUR, None] == np.arange(day.tours)) & (day.trip_types[:, FROM_HOME, None] > 0)
    exits = np.zeros_like(reach.permitted)
    np.logical_or.at(exits, (engine.tabulator.states.after, np.arange(len(day.anchored))), reach.permitted)
    return Persons(
        places=np.ascontiguousarray(reach.zones.T, np.int64),
        longest=np.ascontiguousarray(reach.longest.T, np.int64),
        permitted=np.ascontiguousarray(np.moveaxis(reach.permitted, -1, 0)),
        exits=np.ascontiguousarray(np.moveaxis(exits, -1, 0)),
        window=np.ascontiguousarray(np.stack([reach.first.T, reach.last.T], axis=-1), np.int64),
        touring=np.ascontiguousarray(reach.running.T @ opens_tour | (np.arange(day.tours) == 0)),
        shared=shared,
        utilities=tables.personal_utilities(utility),
        entries=tables.gather.entries,
        bases=tables.gather.bases,
    )


class FittedSampler(DayPlanSampler):
    def __init__(self, sample: Sample, plans: Plans, floor: float, landmarks: int) -> None:
        super().__init__(sample, plans)
        self.engine = engine = self.model.engine
        if floor > (decisions := max(engine.day.steps - 1, 1)):
            raise InputError(f"the floor counts decisions, and a day has at most {decisions}. It cannot be {floor:g}.")
        self.floor, self.landmarks = floor / decisions, place_landmarks(engine, landmarks)

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        drawn = self.walk(theta, temperature, count, seed, persons)
        if len(excluded := persons[drawn.observed_log_q == -np.inf]):
            raise ExcludedError(
                f"The proposal gives no chance to {len(excluded):,} of the observed plans, those of person "
                f"{listing(self.model.region.person_ids[self.plans.persons[excluded]].tolist())}. "
                "Use a --floor above 0."
            )
        return drawn

    def walk(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        """As `draw`, but an observed plan may have the probability 0."""
        engine, groups, utility = self.engine, self.kinds[persons], coefficients(theta)
        if not np.abs(utility).max() < 1e200:
            raise RangeError(BEYOND_RANGE)
        shape = len(persons), count
        drawn = Drawn(np.empty((*shape, len(utility) + SLACK)), np.empty(shape), np.empty(len(persons)))
        round_ = _Round(self, drawn, persons, 1 / temperature, seed)
        shared, size = (
            factors_of(engine.tabulator.shared_utilities(utility)),
            min(_PERSONS_AT_ONCE, -(-_PLANS_AT_ONCE // count)),
        )
        examples, network = np.unique(stand_ins(engine, utility)[groups], return_inverse=True)
        for example, rows in zip(examples.tolist(), rows_by(network, len(examples)), strict=True):
            trips, chunks = weigh_trips(engine, self.landmarks, example, utility), groups[rows] // engine.chunk_size
            for chunk in np.unique(chunks).tolist():
                own = rows[chunks == chunk]
                jobs = _cut(
                    own[np.argsort(groups[own], kind="stable")], groups, size, max(size, _PLANS_AT_ONCE // count)
                )
                work = partial(round_.walk, trips, _persons(engine, chunk, shared, utility))
                list(tracked(in_order(work, jobs, engine.threads_for(1)), len(jobs)))
        return drawn


def _cut(rows: Ints, groups: Ints, most_groups: int, most_rows: int) -> list[Ints]:
    """Rows in the order of their groups, cut into jobs."""
    number = np.cumsum(np.diff(groups[rows], prepend=-1) != 0) - 1
    cuts = np.diff(number // most_groups) + np.diff(np.arange(len(rows)) // most_rows)
    return np.split(rows, np.flatnonzero(cuts) + 1)


class _Round(threading.local):
    """One call's draws. Each thread has its own values and scratch."""

    def __init__(self, sampler: FittedSampler, drawn: Drawn, persons: Ints, power: float, seed: int) -> None:
        self.sampler, self.drawn, self.persons = sampler, drawn, persons
        day, personal = sampler.engine.day, PERSONAL_WEIGHTS + sampler.engine.tabulator.sizes[PERSONAL]
        self.values = empty_values(day, personal, len(sampler.landmarks.zones))
        totals = np.empty((len(day.target) * (power != 1), 2, day.steps, day.zones))
        scratch = totals, np.empty((day.steps + 1, 4)), np.empty(len(self.values.sums))
        self.walks = partial(Walks, np.uint64(seed), float(power), sampler.floor, *scratch)
        self.totals = totals

    def walk(self, trips: Trips, who: Persons, rows: Ints) -> None:
        sampler, day, count = self.sampler, self.sampler.engine.day, self.drawn.log_q.shape[1]
        persons, values = self.persons[rows], self.values
        keys, observed = stream_keys(((persons << 32)[:, None] + np.arange(count)).ravel()), sampler.plans.take(persons)
        log_q, observed_log_q = np.empty(len(keys)), np.empty(len(rows))
        room, used = np.empty((len(keys) * (day.steps // 2), TRIP_COLUMNS), np.int32), 0
        groups, firsts = np.unique(sampler.kinds[persons] % sampler.engine.chunk_size, return_index=True)
        for group, first, end in zip(groups.tolist(), firsts.tolist(), [*firsts[1:].tolist(), len(rows)], strict=True):
            fit_day(day, trips, sampler.landmarks, who, values, group)
            self.totals.fill(np.nan)
            walk, plans = partial(walk_days, day, trips, who, values, group), slice(first * count, end * count)
            walk(self.walks(True, keys, observed.between(first, end).trips, observed_log_q[first:end]))
            written = walk(self.walks(False, keys[plans], room[used:], log_q[plans]))
            room[used : used + written, PLAN] += plans.start
            used += written
        features = sampler.model.features(Plans(observed.persons.repeat(count), room[:used]))
        self.drawn.features[rows] = features[:, :SLACK].reshape(len(rows), count, -1)
        self.drawn.log_q[rows] = np.where(log_q > -np.inf, log_q, np.inf).reshape(len(rows), count)
        self.drawn.observed_log_q[rows] = observed_log_q
