"""Runs the sweep at one parameter vector, and makes sure of its answer.

The fast form works with exp(V), which can leave the range of float64. Each batch goes through up to three tries:

1. If no weight and no value is near the ends of the range, nothing overflowed or underflowed: the answer is exact.
2. Underflow only ever loses weight. So the batch is swept again with a floor added to every value, larger than all
   that could have been lost there. That bounds Z from above. If the two agree, the underflow was harmless.
3. Otherwise the task is redone in logs, by the same kernels.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import BEYOND_PRECISION, LARGEST_LOGSUM, RangeError
from logsum.dayplan.kernels.arguments import (
    LARGEST_UTILITY,
    TOTAL,
    TRIP_COLUMNS,
    WANTS_FLOW,
    Flows,
    Weights,
)
from logsum.dayplan.kernels.backward import sweep_backward
from logsum.dayplan.kernels.draw import draw_days
from logsum.dayplan.kernels.forward import sweep_forward
from logsum.dayplan.kernels.lanes import lane_view, workspace
from logsum.dayplan.sweep.blocks import Tables
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.plans import Plans
from logsum.dayplan.sweep.schedule import Task, running_in
from logsum.dayplan.sweep.weights import Exponentials, LinkWeights, SharedLinks, require_finite
from logsum.run.progress import tracked
from logsum.run.threads import in_order, kept, thread_count

Result = TypeVar("Result")
_LOWEST, _HIGHEST, _FLOOR = 1e-120, 1e220, 1e-190
_PLANS_AT_ONCE = 8192


class Draws(NamedTuple):
    """A request for plans: counts[group] of them, one for each key. Each group must have a feasible plan."""

    counts: Ints
    keys: Callable[[Ints], Array]  # for some groups, their keys in a row
    seed: int


@dataclass(frozen=True)
class Solved:
    task: Task
    tables: Tables
    network: Network
    logsums: Floats  # of task.groups
    flows: Flows | None
    personal_links: Floats  # [column] the expected features of those links' terms that read the person
    plans: Plans | None


class Workspaces:
    """Memory that outlives threads and evaluations, since fresh pages are slow."""

    def __init__(self, vectors: int) -> None:
        self._vectors, self._lock = vectors, threading.Lock()
        self._free: dict[int, list[Floats]] = {}

    def take(self, width: int) -> Floats:
        with self._lock:
            free = self._free.setdefault(width, [])
            return free.pop() if free else workspace(self._vectors, width)

    def give_back(self, floats: Floats) -> None:
        self._free[floats.shape[1]].append(floats)


class Solver:
    def __init__(
        self,
        engine: Engine,
        workspaces: Workspaces,
        coefficients: Floats,
        masses: Floats | None = None,
        draws: Draws | None = None,
        every_flow: bool = False,
        visit: Callable[[tuple[Any, ...], Ints], None] | None = None,
    ) -> None:
        """With `masses` [group], also find the flows: those that a gradient needs, or with `every_flow` all.

        `visit` gets the kernels' arguments and the groups of each batch, while its values are in the workspace.
        """
        self.visit = visit
        # A utility that overflowed to -inf would pass for an impossible plan.
        require_finite(float(np.abs(coefficients).max()) * 1e100)
        self.engine, self.workspaces, self.coefficients = engine, workspaces, coefficients
        self.masses, self.draws, self.every_flow, self.day = masses, draws, every_flow, engine.day
        if every_flow:
            self.day = self.day._replace(components=self.day.components.copy())
            self.day.components[..., WANTS_FLOW] = 1
        with np.errstate(all="ignore"):
            self.shared = Exponentials(engine.tabulator.shared_utilities(coefficients))
        self._links = kept(lambda *key: SharedLinks(engine.network(*key), coefficients), thread_count() + 1)
        self._personal = kept(lambda chunk: _weigh_chunk(engine.tables(chunk), coefficients), thread_count() + 1)

    def map(self, finish: Callable[[Solved], Result], tasks: list[Task]) -> Iterator[Result]:
        """Solve every task, and `finish` it on the same thread."""
        threads = self.engine.threads_for(max((task.width for task in tasks), default=1))
        return tracked(in_order(lambda task: finish(self.solve(task)), tasks, threads), len(tasks))

    def solve(self, task: Task) -> Solved:
        floats = self.workspaces.take(task.width)
        try:
            solved = self._attempt(task, floats, logs=False) if task.tail else None
            solved = solved or self._attempt(task.unshared(), floats, logs=False)
            solved = solved or self._attempt(task.unshared(), floats, logs=True)
        finally:
            self.workspaces.give_back(floats)
        if solved is None:
            raise RangeError(BEYOND_PRECISION)
        return solved

    def _attempt(self, task: Task, floats: Floats, logs: bool) -> Solved | None:
        common, (tables, personal) = self._links(task.structure, task.width), self._personal(task.chunk)
        gather = tables.gather._replace(credited=len(tables.gather.entries)) if self.every_flow else tables.gather
        shared = self.shared.logs if logs else self.shared.exps
        head = (lane_view(floats, logs), self.day, self.engine.layout, common.network.links)
        flows = (
            None
            if self.masses is None
            else Flows(*(workspace(len(w), 1).reshape(-1) for w in (common.exps, shared, personal)))
        )
        links, offset = LinkWeights(common, logs, flows and flows.links), task.chunk * self.engine.chunk_size
        weights, totals, drawn = Weights(links.values, shared, personal), [], 0
        trips: list[Ints] = []
        for user_class, own in groupby(task.jobs, lambda job: job.user_class):
            jobs = list(own)
            links.set_user_class(self.engine.user_class_examples[user_class], running_in(jobs))
            faint = links.faint or self.shared.least < -LARGEST_UTILITY
            if task.tail:
                lowest, highest = sweep_backward(*head, weights, gather, task.tail, 0.0)
                if faint or lowest < _LOWEST or highest > _HIGHEST:
                    return None
            for job in jobs:
                groups, arguments = offset + job.batch.groups, (*head, weights, gather, job.batch)
                # A visit may raise what underflowed to a power, or follow a plan through it.
                total = _sure_totals(arguments, floats[TOTAL, : job.filled], logs, faint, not (task.tail or self.visit))
                if total is None:
                    return None
                totals.append(total)
                if self.visit:
                    self.visit((*head, weights, job.batch), groups[: job.filled])
                if self.draws:
                    counts = self.draws.counts[groups[: job.filled]]
                    trips += self._draw((*head, weights, job.batch), groups[: job.filled], counts, drawn)
                    drawn += int(counts.sum())
                if self.masses is not None:
                    masses = self.masses[groups]
                    masses[job.filled :] = 0
                    sweep_forward(*arguments, masses, flows)
        if flows and task.tail:
            sweep_forward(*head, weights, gather, task.tail, np.zeros(task.width), flows)
        with np.errstate(all="ignore"):
            if flows and not np.isfinite(sum(flow.sum() for flow in flows)):
                return None
            logsums = np.concatenate(totals) if logs else np.log(np.concatenate(totals))
        plans = None
        if self.draws:
            persons = np.repeat(self.engine.persons[task.groups], self.draws.counts[task.groups])
            plans = Plans(persons, np.concatenate([np.zeros((0, TRIP_COLUMNS), np.int32), *trips]))
        return Solved(task, tables, common.network, logsums, flows, links.finish(), plans)

    def _draw(self, arguments: tuple[Any, ...], groups: Ints, counts: Ints, first_plan: int) -> Iterator[Ints]:
        assert self.draws is not None
        lanes, keys, seed = (
            np.repeat(np.arange(len(groups)), counts),
            self.draws.keys(groups),
            np.uint64(self.draws.seed),
        )
        trips = np.empty((min(len(lanes), _PLANS_AT_ONCE) * (self.day.steps // 2), TRIP_COLUMNS), np.int32)
        for start in range(0, len(lanes), _PLANS_AT_ONCE):
            some = slice(start, start + _PLANS_AT_ONCE)
            yield trips[: draw_days(*arguments, lanes[some], keys[some], seed, first_plan + start, trips)].copy()


def _weigh_chunk(tables: Tables, coefficients: Floats) -> tuple[Tables, Floats]:
    with np.errstate(all="ignore"):
        utilities = tables.personal_utilities(coefficients)
    require_finite(utilities.max(initial=0.0))
    return tables, utilities


def _sure_totals(arguments: tuple[Any, ...], totals: Floats, logs: bool, faint: bool, may_bound: bool) -> Floats | None:
    """Sweep a batch backward, and copy `totals` from the workspace; or None, if they cannot be trusted."""
    lowest, highest = sweep_backward(*arguments, 0.0)
    found = totals.copy()
    if logs:
        return found if ((np.abs(found) <= LARGEST_LOGSUM) | (found == -np.inf)).all() else None
    if not (highest <= _HIGHEST and found.max() <= _HIGHEST):
        return None
    if faint or lowest < _LOWEST:
        if not may_bound or sweep_backward(*arguments, _FLOOR * highest)[1] > 1e3 * highest:
            return None
        if not (totals <= found * (1 + 1e-13)).all():
            return None
        sweep_backward(*arguments, 0.0)
    return found
