"""This module runs the sweep at one parameter vector, and makes sure of its answer.

The fast form works with exp(V), which can leave the range of float64. Each batch goes through up to three tries:

1. If no weight and no value is near the ends of the range, nothing overflowed or underflowed: the answer is exact.
2. Underflow only ever loses weight. So the batch is swept again with a floor added to every value, larger than all
   that could have been lost there. That bounds Z from above. If the two agree, the underflow was harmless.
3. Otherwise the task is redone in logs, by the same kernels. See `kernels.products` for what keeps that quick.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import BEYOND_PRECISION, LARGEST_LOGSUM, RangeError
from logsum.dayplan.kernels.arguments import (
    LARGEST_UTILITY,
    TOTAL,
    TRIP_COLUMNS,
    WANTS_FLOW,
    Flows,
    Seeds,
    Weights,
)
from logsum.dayplan.kernels.backward import sweep_backward
from logsum.dayplan.kernels.draw import draw_days
from logsum.dayplan.kernels.forward import sweep_forward
from logsum.dayplan.kernels.lanes import lane_view, workspace
from logsum.dayplan.sweep.landmarks import Landmarks
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.plans import Plans, most_trips
from logsum.dayplan.sweep.schedule import Task, running_in
from logsum.dayplan.sweep.subregion import Subregion
from logsum.dayplan.sweep.utilities import Utilities
from logsum.dayplan.sweep.weights import LinkWeights
from logsum.run.progress import tracked
from logsum.run.threads import in_order

_LOWEST, _HIGHEST, _FLOOR = 1e-120, 1e220, 1e-190
_PLANS_AT_ONCE = 8192


class Draws(NamedTuple):
    """This asks for counts[group] plans, one for each key. Each group must have a feasible plan."""

    counts: Ints
    keys: Callable[[Ints], Array]  # for some groups, their keys in a row
    seed: int


@dataclass(frozen=True)
class Solved:
    """This holds what a sweep found for one task."""

    task: Task
    utilities: Utilities
    network: Network
    logsums: Floats  # of task.groups
    flows: Flows | None
    features: Floats  # [column] summed over the flows
    plans: Plans | None
    observed: list[Any]  # what `Request.observe` made of each batch


class BatchValues(NamedTuple):
    """This holds a batch's backward values, while they are in the workspace."""

    floats: Floats  # [cell, lane]
    logs: bool
    groups: Ints  # of the filled lanes
    utilities: Utilities
    longest: int  # of the network's trips, in whole steps
    landmarks: Landmarks | None


class Request(NamedTuple):
    """This says what a sweep is to find beside the logsums."""

    masses: Floats | None = None  # [group] asks for flows: those that a gradient needs, or with `every_flow` all
    draws: Draws | None = None
    every_flow: bool = False
    links: bool = True  # without it, lists skip the flows on their links, and the features are not found
    observe: Callable[[BatchValues], tuple[Any, Seeds | None]] | None = (
        None  # gives a result, and more seeds for the flows
    )
    visit: Callable[[tuple[Any, ...], Ints], None] | None = None  # gets the kernels' arguments and a batch's groups


class Workspaces:
    """This keeps memory that outlives threads and evaluations, since fresh pages are slow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free: dict[int, list[Floats]] = {}

    def take(self, width: int, vectors: int) -> Floats:
        with self._lock:
            free = self._free.setdefault(width, [])
            if free and vectors <= len(floats := free.pop()) <= 4 * vectors:
                return floats
        return workspace(vectors + vectors // 4, width)  # to suit other landmarks too

    def give_back(self, floats: Floats) -> None:
        self._free[floats.shape[1]].append(floats)


class Solver:
    """This solves tasks at one parameter vector."""

    def __init__(self, utilities: Utilities, workspaces: Workspaces, request: Request) -> None:
        self.utilities, self.workspaces, self.request, self.engine = utilities, workspaces, request, utilities.engine
        self.draws, self._components = request.draws, self.engine.day.components.copy()
        self._components[..., WANTS_FLOW] |= request.every_flow
        turns, none = 2 * self.engine.day.steps * len(self.engine.tabulator.states) + 3, np.zeros(0, np.int64)
        self._no_seeds = Seeds(np.zeros(turns, np.int64), none, none, none, np.zeros(0))

    def map[Result](self, finish: Callable[[Solved], Result], tasks: list[Task]) -> Iterator[Result]:
        """Solve every task, and `finish` it on the same thread."""
        largest = max(tasks, key=lambda task: task.width * self.engine.frame(task.landmarks).vectors, default=None)
        threads = self.engine.threads_for(largest.width, largest.structure, largest.landmarks) if largest else 1
        return tracked(in_order(lambda task: finish(self.solve(task)), tasks, threads), len(tasks))

    def solve(self, task: Task) -> Solved:
        floats = self.workspaces.take(task.width, self.engine.frame(task.landmarks).vectors)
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
        utilities, request, tree = self.utilities, self.request, self.utilities.tree
        common, gather = utilities.links(*task.links), utilities.tables(task.chunk).gather
        gather = gather._replace(credited=len(gather.entries)) if request.every_flow else gather
        shared, personal = utilities.shared.logs if logs else utilities.shared.exps, utilities.personal(task.chunk)
        frame, zones = self.engine.frame(task.landmarks), Subregion(self.engine.tabulator, task.landmarks)
        shared, gather = zones.shared(shared, logs), zones.gather(gather)
        flows, offset = None, task.chunk * self.engine.chunk_size
        if request.masses is not None:
            on_links = common.network.zeros() if request.links or common.network.has_tiles else np.zeros(0)
            flows = Flows(on_links, *(np.zeros(len(table)) for table in (shared, personal, utilities.scales)))
        links = LinkWeights(common, logs, flows if request.links else None)
        fixed = (
            lane_view(floats, logs),
            frame.day._replace(components=self._components),
            frame.layout,
            common.network.links,
        )
        # Nests and visits raise what underflowed to a power, or follow a plan through it.
        may_bound, totals, observed, drawn = not (task.tail or tree or request.visit), [], [], 0
        trips: list[Ints] = []
        for user_class, own in groupby(task.jobs, lambda job: job.user_class):
            jobs = list(own)
            links.set_user_class(self.engine.user_class_examples[user_class], running_in(jobs))
            rescaled = links.rescaled(lane_view(floats, False)) if logs else None
            head = *fixed, Weights(links.values, shared, personal, rescaled)
            faint = links.faint or utilities.shared.least < -LARGEST_UTILITY
            faint |= tree is not None and links.largest > LARGEST_UTILITY
            if task.tail:
                lowest, highest = sweep_backward(*head, gather, task.tail, tree, 0.0)
                if faint or lowest < _LOWEST or highest > _HIGHEST:
                    return None
            for job in jobs:
                groups, arguments = offset + job.batch.groups[: job.filled], (*head, gather, job.batch, tree)
                if (total := _sure_totals(arguments, floats[TOTAL, : job.filled], logs, faint, may_bound)) is None:
                    return None
                totals.append(total)
                seeds = None
                if request.observe:
                    result, seeds = request.observe(
                        BatchValues(floats, logs, groups, utilities, common.network.links.longest, task.landmarks)
                    )
                    observed.append(result)
                if request.visit:
                    request.visit((*head, job.batch), groups)
                if self.draws:
                    trips += self._draw((*head, job.batch, tree), groups, self.draws.counts[groups], drawn)
                    drawn += int(self.draws.counts[groups].sum())
                if flows and request.masses is not None:
                    masses = np.zeros(task.width)
                    masses[: job.filled] = request.masses[groups]
                    _add_flows(arguments, masses, seeds or self._no_seeds, flows, common.network if logs else None)
        if flows and task.tail:
            sweep_forward(*head, gather, task.tail, tree, np.zeros(task.width), self._no_seeds, flows)
        with np.errstate(all="ignore"):
            if flows and not np.isfinite(sum(flow.sum() for flow in flows)):
                return None
            if flows:
                zones.restore_flows(flows.shared)
            logsums = np.concatenate(totals) if logs else np.log(np.concatenate(totals))
            features = utilities.pull_back(task.chunk, flows, links.finish()) if flows else links.finish()
            features = features if request.links else np.full(len(features), np.nan)
        plans = None
        if self.draws:
            persons = np.repeat(self.engine.persons[task.groups], self.draws.counts[task.groups])
            plans = Plans(persons, np.concatenate([np.zeros((0, TRIP_COLUMNS), np.int32), *trips]))
            zones.restore_trips(plans.trips)
        return Solved(task, utilities, common.network, logsums, flows, features, plans, observed)

    def _draw(self, arguments: tuple[Any, ...], groups: Ints, counts: Ints, first_plan: int) -> Iterator[Ints]:
        assert self.draws is not None
        lanes, keys, seed = (
            np.repeat(np.arange(len(groups)), counts),
            self.draws.keys(groups),
            np.uint64(self.draws.seed),
        )
        trips = np.empty((min(len(lanes), _PLANS_AT_ONCE) * most_trips(self.engine.day), TRIP_COLUMNS), np.int32)
        for start in range(0, len(lanes), _PLANS_AT_ONCE):
            some = slice(start, start + _PLANS_AT_ONCE)
            yield trips[: draw_days(*arguments, lanes[some], keys[some], seed, first_plan + start, trips)].copy()


def _add_flows(arguments: tuple[Any, ...], masses: Floats, seeds: Seeds, flows: Flows, in_logs: Network | None) -> None:
    """Run the forward sweep. Logs cannot hold a negative mass, so there each sign has a sweep of its own."""
    if not (in_logs and min(masses.min(), seeds.slopes.min(initial=0)) < 0):
        sweep_forward(*arguments, masses, seeds, flows)
        return
    below = Flows(in_logs.zeros()[: len(flows.links)], *map(np.zeros_like, flows[1:]))
    for sign, into in ((1, flows), (-1, below)):
        sweep_forward(
            *arguments, np.maximum(sign * masses, 0), seeds._replace(slopes=np.maximum(sign * seeds.slopes, 0)), into
        )
    for flow, negative in zip(flows, below, strict=True):
        flow -= negative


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
