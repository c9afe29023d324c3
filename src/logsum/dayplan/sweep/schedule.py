"""This module cuts groups into batches of lanes, and batches into tasks for threads.

Nothing here depends on the number of threads, so neither do sums over tasks.

Once work is over, workers who differ only in their work have the same rest of the day. Where that saves enough, a
task sweeps those *tail* layers once, with one lane for each kind of tail, and its batches sweep only the layers before.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints, rows_by
from logsum.dayplan.kernels.arguments import ANCHOR, OPENS, SPAN, TOUR, UNTIL, Batch
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.landmarks import Landmarks
from logsum.dayplan.sweep.reach import NEVER, make_batches

_TASK_SECONDS = 0.02  # long beside the cost of turning a task's flows into a gradient
_GROUPS_A_TAIL = 1.3, 4  # with fewer, shared tails cannot pay for their wider windows; with more, they surely do
_HEAD_SHARE = 0.6  # roughly what a batch before the tail costs, beside the tail
_BATCHES_A_TAIL = 64
_LANDMARK_TASK_SECONDS = 4.0  # a task at landmarks first has to make its links
_NARROW_SHARE = 0.2  # the cost of one lane, beside that of a wide batch
_BATCH_LANES, _LANE_SHARE = 5.5, 0.83  # a batch costs the first, and the second for each lane
_MIDDLE_WIDTH, _MIDDLE_ZONES = 8, 300  # in a smaller region, one more width does not pay for its compiling
_MOST_GROUPS_HELD = 50_000  # with more, the batches at landmarks are made as each task needs them
_ROWS_A_PAIR = 0.7
_ANCHOR_ROWS, _NEST_ROWS = 10, 25  # for each origin, the rows of links that cost as much as these


class Job(NamedTuple):
    batch: Batch
    filled: int  # lanes; the rest repeat the last
    user_class: int


class _JobsToMake(Sequence[Job]):
    """These jobs are made anew on each pass, since a batch takes far more memory than the numbers of its groups."""

    __slots__ = ("_make", "width")

    def __init__(self, make: Callable[[], list[Job]], width: int) -> None:
        self._make, self.width = make, width

    def __iter__(self) -> Iterator[Job]:
        return iter(self._make())

    def __getitem__(self, index: Any) -> Any:
        return self._make()[index]

    def __len__(self) -> int:
        return len(self._make())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._make(),)


def batch_lanes(width: int) -> float:
    """Return the cost of a batch. The unit is a lane's share in a batch of 32."""
    return _BATCH_LANES + _LANE_SHARE * width


def widths_at(engine: Engine, widest: int) -> list[int]:
    """List the widths that a batch at landmarks may have, the widest first."""
    return sorted({widest, 1, min(widest, _MIDDLE_WIDTH if engine.day.zones >= _MIDDLE_ZONES else 1)}, reverse=True)


def cheapest_width(counts: Sequence[int], widths: Sequence[int]) -> tuple[float, int]:
    """Return the least cost in lanes of user classes with these counts of groups, and the width that gives it."""
    return min((batch_lanes(width) * sum(-(-count // width) for count in counts), width) for width in widths)


def running_in(jobs: Iterable[Job]) -> Bools:
    """Flag the trip types that any of these jobs uses."""
    return reduce(np.logical_or, (job.batch.running for job in jobs))


class Task(NamedTuple):
    """A task is what one thread does at a time: batches of one width, chunk and network."""

    chunk: int
    structure: int
    jobs: Sequence[Job]
    groups: Ints  # of the filled lanes, in order, numbered over all chunks
    seconds: float  # a nominal time for its gradient on one core, from its size alone
    tail: Batch | None = None
    landmarks: Landmarks | None = None  # by default it solves all zones

    @property
    def links(self) -> tuple[int, int, Landmarks | None]:
        """Return all that its network depends on."""
        return self.structure, self.width, self.landmarks

    @property
    def width(self) -> int:
        return self.jobs.width if isinstance(self.jobs, _JobsToMake) else len(self.jobs[0].batch.groups)

    def unshared(self) -> "Task":
        if self.tail is None:
            return self
        jobs = [job._replace(batch=job.batch._replace(end=self.tail.end)) for job in self.jobs]
        return self._replace(jobs=jobs, tail=None)


def schedule(engine: Engine, chosen: Bools) -> list[Task]:
    """Make tasks for these groups."""
    # A user class too rare to fill lanes runs one group at a time, where that saves enough to pay for its compiling.
    rare = (
        np.bincount(engine.user_class[chosen], minlength=len(engine.user_class_examples))[engine.user_class]
        <= engine.width // 8
    )
    narrow = rare & ((rare & chosen).sum() * engine.day.zones**2 > 2e4)
    narrow |= engine.width == 1
    tasks = [task for chunk in range(len(engine.reach)) for task in _Chunk(engine, chunk).tasks(chosen, narrow)]
    # Long tasks first, so that threads finish together; but those that share tables stay together.
    return sorted(tasks, key=lambda task: (task.chunk, task.structure, -task.seconds))


def schedule_at(engine: Engine, groups: Ints, landmarks: list[Landmarks], neighbourhood: Ints) -> list[Task]:
    """Return tasks for these groups, each at the landmarks of its neighbourhood."""
    chunks, tasks = groups // engine.chunk_size, list[Task]()
    for index in np.unique(chunks).tolist():
        chunk, rows = _Chunk(engine, index), chunks == index
        own, parts = groups[rows] - chunk.own.start, rows_by(neighbourhood[rows], len(landmarks))
        for members, zones in zip(parts, landmarks, strict=True):
            tasks += chunk.tasks_at(own[members], zones, len(groups) <= _MOST_GROUPS_HELD) if len(members) else []
    return tasks


def _runs(keys: Ints) -> list[tuple[int, int]]:
    return list(pairwise(np.flatnonzero(np.diff(keys, prepend=-1, append=-1)).tolist()))


def _total(tasks: Iterable[Task]) -> float:
    return sum(task.seconds for task in tasks)


class _Chunk:
    def __init__(self, engine: Engine, index: int) -> None:
        self.engine, self.index, self.reach = engine, index, engine.reach[index]
        self.own = slice(index * engine.chunk_size, (index + 1) * engine.chunk_size)
        self.user_class, self.structure = engine.user_class[self.own], engine.structure[self.own]
        self.likeness = self.reach.likeness()
        self._rates: dict[tuple[int, ...], float] = {}  # nominal seconds for each lane and pair of zones

    def tasks(self, chosen: Bools, narrow: Bools) -> Iterator[Task]:
        reach, likeness = self.reach, self.likeness
        wide, narrow = (chosen & ~narrow)[self.own], (chosen & narrow)[self.own]
        sharing, earliest = np.flatnonzero(wide & (reach.tail >= 0)), np.full(len(wide), NEVER)
        np.minimum.at(
            earliest,
            reach.tail[sharing],
            reach.first[self.engine.tabulator.states.tail :, sharing].min(axis=0, initial=NEVER),
        )
        order = sharing[
            np.lexsort([key[sharing] for key in (reach.tail, earliest[reach.tail], *likeness[2:], self.user_class)])
        ]
        for start, end in _runs(self.user_class[order]):
            groups = order[start:end]
            kinds = np.cumsum(np.diff(reach.tail[groups], prepend=-1) != 0) - 1
            if (each := len(groups) / max(kinds[-1] + 1, self.engine.width)) < _GROUPS_A_TAIL[0]:
                continue
            shared = list(self._sharing_tails(groups, kinds))
            if each >= _GROUPS_A_TAIL[1] or _total(shared) < _total(self._plain(groups, self.engine.width)):
                wide[groups] = False
                yield from shared
        for width, wanted in ((self.engine.width, wide), (1, narrow)):
            if wanted.any():
                yield from self._plain(np.flatnonzero(wanted), width)

    def tasks_at(self, groups: Ints, landmarks: Landmarks, held: bool) -> Iterator[Task]:
        """Make tasks of one width for these groups, since each width needs links of its own.

        Unless their batches are `held`, they take their nominal time from the first task that is like them.
        """
        zones, counts = len(landmarks.zones), np.unique(self.user_class[groups], return_counts=True)[1]
        lanes, width = cheapest_width(counts.tolist(), widths_at(self.engine, self.engine.frame(landmarks).width))
        if held or np.ptp(self.structure[groups]):
            yield from self._plain(groups, width, landmarks)
            return
        groups, kind = self._in_order(groups), (zones.bit_length(), int(self.likeness[3][groups].max()))
        if kind not in self._rates:
            self._rates[kind] = _total(self._plain(groups, width, landmarks)) / (lanes * zones**2)
        each = self._rates[kind] * batch_lanes(width) * zones**2
        starts = self._lanes(groups, width)[0][:: int(_LANDMARK_TASK_SECONDS / each) + 1, 0]
        for own in np.split(self.own.start + groups, starts[1:]):
            jobs = _JobsToMake(partial(self._jobs_of, own, width, landmarks), width)
            seconds = each * lanes / batch_lanes(width) * len(own) / len(groups)
            yield Task(self.index, int(self.structure[groups[0]]), jobs, own, seconds, None, landmarks)

    def _in_order(self, groups: Ints) -> Ints:
        return groups[np.lexsort([key[groups] for key in (*self.likeness, self.user_class, self.structure)])]

    def _jobs_of(self, groups: Ints, width: int, landmarks: Landmarks | None) -> list[Job]:
        """Make the jobs of these groups, which are in order and numbered over all chunks."""
        groups = groups - self.own.start
        positions, filled = self._lanes(groups, width)
        day = self.engine.frame(landmarks).day
        batches = make_batches(self.reach, day, self.engine.tree, groups[positions], landmarks)
        return [
            Job(own, count, int(self.user_class[own.groups[0]])) for own, count in zip(batches, filled, strict=True)
        ]

    def _sharing_tails(self, groups: Ints, kinds: Ints) -> Iterator[Task]:
        """Yield tasks that share tails. Each takes so many kinds that its batches are as full as can be."""
        starts, kind = np.searchsorted(kinds, np.arange(kinds[-1] + 2)), 0
        while kind <= kinds[-1]:
            first, ends = starts[kind], starts[kind + 1 : kind + 1 + self.engine.width]
            count = 1 + int(np.argmax((ends - first) / (1 + _HEAD_SHARE * -((first - ends) // self.engine.width))))
            own = groups[first : ends[count - 1]]
            by_window = first + np.lexsort([self.likeness[0][own], self.likeness[3][own]])
            for cut in range(0, len(own), _BATCHES_A_TAIL * self.engine.width):
                some = by_window[cut : cut + _BATCHES_A_TAIL * self.engine.width]
                yield self._sharing_a_tail(groups[some], kinds[some] - kind)
            kind += count

    def _lanes(self, groups: Ints, width: int) -> tuple[Ints, list[int]]:
        """Return positions in `groups` as [batch, lane], and how many lanes each batch fills."""
        starts = np.concatenate([np.arange(start, end, width) for start, end in _runs(self.user_class[groups])])
        filled = np.diff(starts, append=len(groups))
        return starts[:, None] + np.minimum(np.arange(width), filled[:, None] - 1), filled.tolist()

    def _task(
        self, jobs: list[Job], seconds: float, tail: Batch | None = None, landmarks: Landmarks | None = None
    ) -> Task:
        groups = np.concatenate([job.batch.groups[: job.filled] for job in jobs])
        structure = int(self.structure[groups[0]])
        return Task(self.index, structure, jobs, self.own.start + groups, seconds, tail, landmarks)

    def _sharing_a_tail(self, groups: Ints, tail_lanes: Ints) -> Task:
        day, begin = self.engine.day, self.engine.tabulator.states.tail * self.engine.day.tours
        positions, filled = self._lanes(groups, self.engine.width)
        heads = [
            batch._replace(end=begin, lanes=np.stack([np.arange(self.engine.width), tail_lanes[lanes]]))
            for batch, lanes in zip(make_batches(self.reach, day, None, groups[positions]), positions, strict=True)
        ]
        examples = np.full(self.engine.width, groups[0])
        examples[tail_lanes] = groups
        (lanes,), (everyone,) = (make_batches(self.reach, day, None, members[None]) for members in (examples, groups))
        tail = everyone._replace(groups=lanes.groups, zones=lanes.zones, lanes=lanes.lanes, begin=begin)
        jobs = [Job(batch, count, int(self.user_class[groups[0]])) for batch, count in zip(heads, filled, strict=True)]
        return self._task(jobs, self._seconds([tail, *heads]).sum(), tail)

    def _plain(self, groups: Ints, width: int, landmarks: Landmarks | None = None) -> Iterator[Task]:
        every = self._jobs_of(self.own.start + self._in_order(groups), width, landmarks)
        seconds = self._seconds([job.batch for job in every], landmarks)
        budget = max(
            min(_TASK_SECONDS, seconds.sum() / 8), _TASK_SECONDS / 10, min(seconds.sum() / 256, 5 * _TASK_SECONDS)
        )
        budget = budget if landmarks is None else _LANDMARK_TASK_SECONDS
        jobs: list[Job] = []
        spent = 0.0
        for job, cost in zip(every, seconds.tolist(), strict=True):
            if jobs and (
                spent >= budget or self.structure[job.batch.groups[0]] != self.structure[jobs[0].batch.groups[0]]
            ):
                yield self._task(jobs, spent, None, landmarks)
                jobs, spent = [], 0.0
            jobs.append(job)
            spent += cost
        yield self._task(jobs, spent, None, landmarks)

    def _seconds(self, batches: list[Batch], landmarks: Landmarks | None = None) -> Floats:
        """Return nominal times of a gradient. They only ever choose between equally right ways to work."""
        day = self.engine.frame(landmarks).day
        window, stays, running, begin, end = (
            np.array([getattr(batch, field) for batch in batches])
            for field in ("window", "stays", "running", "begin", "end")
        )
        swept = (begin[:, None] <= np.arange(len(day.target))) & (np.arange(len(day.target)) < end[:, None])
        hours = (
            (np.maximum(window[..., 1] - window[..., 0], 0) * swept).reshape(len(batches), -1, day.tours).sum(axis=1)
        )
        if landmarks is None:
            rows = self.engine.network(int(self.structure[batches[0].groups[0]]), len(batches[0].groups)).rows
        else:  # its links are not made until they are needed
            rows = np.full(len(day.trip_types), _ROWS_A_PAIR * day.zones**2)
        overhead = (_NEST_ROWS if self.engine.tree else 4) * day.trip_types[:, SPAN]
        rows = np.where(day.trip_types[:, ANCHOR] >= 0, _ANCHOR_ROWS * day.trip_types[:, SPAN], rows)
        link_rows = (hours[:, day.trip_types[:, TOUR]] * running) @ (rows + overhead)
        cells = np.where(day.anchored, 4, day.zones + 4) * np.where(day.timed, day.steps / 3, 1)
        stay_cells = (np.maximum(stays[..., UNTIL] - stays[..., OPENS], 0) * swept[..., None]).sum(axis=1) @ cells
        width = len(batches[0].groups)
        share = 1 if width > 1 else _NARROW_SHARE
        if landmarks is not None:
            share = batch_lanes(width) / batch_lanes(self.engine.frame(landmarks).width)
        return 5e-5 + (9e-9 * link_rows + 3e-8 * stay_cells) * share
