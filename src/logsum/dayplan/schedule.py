"""Cuts groups into batches of lanes, and batches into tasks for threads.

Nothing here depends on the number of threads, so neither do sums over tasks.

Once work is over, workers who differ only in their work have the same rest of the day. Where that saves enough, a
task sweeps those *tail* layers once, with one lane for each kind of tail, and its batches sweep only the layers before.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.dayplan.engine import Engine
from logsum.dayplan.kernels.arguments import OPENS, TOUR, UNTIL, Batch
from logsum.dayplan.kernels.lanes import TILE, WIDE
from logsum.dayplan.reach import make_batches

_WIDE_WORKSPACE_BYTES = 2.5e9
_TASK_LINKS = 2**19  # links times tastes that a task tabulates at once
_TASK_SECONDS = 0.02  # long beside the cost of turning a task's flows into a gradient
_GROUPS_A_TAIL = 3  # with fewer, the wider windows of shared tails cost what they save
_BATCHES_A_TAIL = 64


class Job(NamedTuple):
    batch: Batch
    filled: int  # lanes; the rest repeat the last
    taste: int  # within the task


class Task(NamedTuple):
    """What one thread does at a time: batches of one width, cohort and network."""

    cohort: int
    structure: int
    tastes: tuple[int, ...]
    jobs: list[Job]
    groups: Ints  # of the filled lanes, in order, numbered over all cohorts
    seconds: float  # a nominal time for its gradient on one core, from its size alone
    tail: Batch | None = None

    @property
    def width(self) -> int:
        return len(self.jobs[0].batch.groups)

    def unshared(self) -> "Task":
        if self.tail is None:
            return self
        jobs = [job._replace(batch=job.batch._replace(end=self.tail.end)) for job in self.jobs]
        return self._replace(jobs=jobs, tail=None)


def schedule(engine: Engine, chosen: Bools) -> list[Task]:
    """Tasks for these groups."""
    # A taste too rare to fill lanes runs one group at a time, where that saves enough to pay for its compiling.
    rare = np.bincount(engine.taste[chosen], minlength=len(engine.taste_examples))[engine.taste] <= WIDE // 8
    narrow = rare & ((rare & chosen).sum() * engine.day.zones**2 > 2e4)
    narrow |= 8 * WIDE * engine.vectors > _WIDE_WORKSPACE_BYTES
    tasks = [task for cohort in range(len(engine.reach)) for task in _Cohort(engine, cohort).tasks(chosen, narrow)]
    # Long tasks first, so that threads finish together; but those that share tables stay together.
    return sorted(tasks, key=lambda task: (task.cohort, task.structure, task.tastes[0], -task.seconds))


def _runs(keys: Ints) -> list[tuple[int, int]]:
    return list(pairwise(np.flatnonzero(np.diff(keys, prepend=-1, append=-1)).tolist()))


class _Cohort:
    def __init__(self, engine: Engine, index: int) -> None:
        self.engine, self.index, self.reach = engine, index, engine.reach[index]
        self.own = slice(index * engine.cohort_size, (index + 1) * engine.cohort_size)
        self.taste, self.structure = engine.taste[self.own], engine.structure[self.own]

    def tasks(self, chosen: Bools, narrow: Bools) -> Iterator[Task]:
        reach, likeness = self.reach, self.reach.likeness()
        wide, narrow = (chosen & ~narrow)[self.own], (chosen & narrow)[self.own]
        order = np.lexsort([reach.tail, *likeness[2:], self.taste])
        order = order[(wide & (reach.tail >= 0))[order]]
        for start, end in _runs(self.taste[order]):
            groups = order[start:end]
            kinds = np.cumsum(np.diff(reach.tail[groups], prepend=-1) != 0) - 1
            if len(groups) >= _GROUPS_A_TAIL * max(kinds[-1] + 1, WIDE):
                wide[groups] = False
                for first, last in _runs(kinds // WIDE):
                    by_window = first + np.lexsort([likeness[0][groups[first:last]], likeness[3][groups[first:last]]])
                    for cut in range(0, last - first, _BATCHES_A_TAIL * WIDE):
                        some = by_window[cut : cut + _BATCHES_A_TAIL * WIDE]
                        yield self._sharing_a_tail(groups[some], kinds[some] % WIDE)
        order = np.lexsort([*likeness, self.taste, self.structure])
        for width, wanted in ((WIDE, wide), (1, narrow)):
            if len(groups := order[wanted[order]]):
                yield from self._plain(groups, width)

    def _lanes(self, groups: Ints, width: int) -> tuple[Ints, list[int]]:
        """Positions in `groups` as [batch, lane], and how many lanes each batch fills."""
        starts = np.concatenate([np.arange(start, end, width) for start, end in _runs(self.taste[groups])])
        filled = np.diff(starts, append=len(groups))
        return starts[:, None] + np.minimum(np.arange(width), filled[:, None] - 1), filled.tolist()

    def _task(self, jobs: list[Job], tastes: list[int], seconds: float, tail: Batch | None = None) -> Task:
        groups = np.concatenate([job.batch.groups[: job.filled] for job in jobs])
        structure = int(self.structure[groups[0]])
        return Task(self.index, structure, tuple(tastes), jobs, self.own.start + groups, seconds, tail)

    def _sharing_a_tail(self, groups: Ints, tail_lanes: Ints) -> Task:
        day, begin = self.engine.day, self.engine.grid.states.tail * self.engine.day.tours
        positions, filled = self._lanes(groups, WIDE)
        heads = [
            batch._replace(end=begin, lanes=np.stack([np.arange(WIDE), tail_lanes[lanes]]))
            for batch, lanes in zip(make_batches(self.reach, day, groups[positions]), positions, strict=True)
        ]
        examples = np.full(WIDE, groups[0])
        examples[tail_lanes] = groups
        (lanes,), (everyone,) = (make_batches(self.reach, day, members[None]) for members in (examples, groups))
        tail = everyone._replace(groups=lanes.groups, zones=lanes.zones, lanes=lanes.lanes, begin=begin)
        jobs = [Job(batch, count, 0) for batch, count in zip(heads, filled, strict=True)]
        return self._task(jobs, [int(self.taste[groups[0]])], self._seconds([tail, *heads]).sum(), tail)

    def _plain(self, groups: Ints, width: int) -> Iterator[Task]:
        positions, filled = self._lanes(groups, width)
        batches = make_batches(self.reach, self.engine.day, groups[positions])
        seconds, links = self._seconds(batches), self.engine.network(int(self.structure[groups[0]])).size
        budget = min(_TASK_SECONDS, max(seconds.sum() / 8, _TASK_SECONDS / 10))
        jobs: list[Job] = []
        tastes: list[int] = []
        spent = 0.0
        for batch, count, cost in zip(batches, filled, seconds.tolist(), strict=True):
            taste, structure = int(self.taste[batch.groups[0]]), self.structure[batch.groups[0]]
            crowded = taste not in tastes[-1:] and (len(tastes) + 1) * links > _TASK_LINKS
            if jobs and (spent >= budget or crowded or structure != self.structure[jobs[0].batch.groups[0]]):
                yield self._task(jobs, tastes, spent)
                jobs, tastes, spent = [], [], 0.0
            if taste not in tastes[-1:]:
                tastes.append(taste)
            jobs.append(Job(batch, count, len(tastes) - 1))
            spent += cost
        yield self._task(jobs, tastes, spent)

    def _seconds(self, batches: list[Batch]) -> Floats:
        """Nominal times of a gradient, which only ever choose between equally right ways to work."""
        day, network = self.engine.day, self.engine.network(int(self.structure[batches[0].groups[0]]))
        window, stays, running, begin, end = (
            np.array([getattr(batch, field) for batch in batches])
            for field in ("window", "stays", "running", "begin", "end")
        )
        swept = (begin[:, None] <= np.arange(len(day.target))) & (np.arange(len(day.target)) < end[:, None])
        hours = (
            (np.maximum(window[..., 1] - window[..., 0], 0) * swept).reshape(len(batches), -1, day.tours).sum(axis=1)
        )
        rows = np.array([(span.stop - span.start) // TILE for span in network.spans])[network.links.table_at[:, 0]]
        link_rows = (hours[:, day.carriers[:, TOUR]] * running) @ (rows + 4 * day.zones)
        cells = np.where(day.pinned, 4, day.zones + 4) * np.where(day.timed, day.steps / 3, 1)
        stay_cells = (np.maximum(stays[..., UNTIL] - stays[..., OPENS], 0) * swept[..., None]).sum(axis=1) @ cells
        return 5e-5 + (9e-9 * link_rows + 3e-8 * stay_cells) * (1 if len(batches[0].groups) > 1 else 0.3)
