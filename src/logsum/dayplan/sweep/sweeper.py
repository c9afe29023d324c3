"""A sweeper calls the kernels on one workspace, which is in a core's memory or on a GPU."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import (
    TOTAL,
    TRIP_COLUMNS,
    Batch,
    Flows,
    Gather,
    Layout,
    Seeds,
    Tree,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.backward import sweep_backward
from logsum.dayplan.kernels.draw import draw_days
from logsum.dayplan.kernels.forward import sweep_forward
from logsum.dayplan.kernels.lanes import lane_view, workspace
from logsum.dayplan.sweep.plans import most_trips
from logsum.dayplan.sweep.weights import LinkWeights


class Sweeper:
    """This sweeps on the thread that calls it. `values` gives the workspace's numbers by [cells, lanes]."""

    plans_at_once = 8192

    def __init__(self, values: Any) -> None:
        self.values = values

    def prepare(
        self, day: Trellis, layout: Layout, tree: Tree | None, links: LinkWeights, shared: Floats, personal: Floats,
        gather: Gather,
    ) -> None:  # fmt: skip
        """Take the tables for the batches that follow."""
        self.day, self.tree, self.gather = day, tree, gather
        self.head = self._head(layout, links, Weights(links.values, shared, personal, None))

    def _head(self, layout: Layout, links: LinkWeights, weights: Weights) -> tuple[Any, ...]:
        """Return the first arguments of every kernel."""
        if links.logs:
            weights = weights._replace(rescaled=links.rescaled(lane_view(self.values, False)))
        return lane_view(self.values, links.logs), self.day, layout, links.shared.network.links, weights

    def head_on_host(self) -> tuple[Any, ...]:
        """Return those arguments for a kernel that only runs on a core, and only reads."""
        return self.head

    def backward(self, batch: Batch, floor: float) -> tuple[float, float]:
        return sweep_backward(*self.head, self.gather, batch, self.tree, floor)

    def totals(self, count: int) -> Floats:
        """Return the first lanes' values of the whole day."""
        return self.values[np.full(count, TOTAL), np.arange(count)]

    def forward(self, batch: Batch, masses: Floats, seeds: Seeds, flows: Flows) -> None:
        sweep_forward(*self.head, self.gather, batch, self.tree, masses, seeds, flows)

    def draw(self, batch: Batch, lanes: Ints, keys: Array, seed: Any, first_plan: int) -> Ints:
        """Return the trips of a day for each of `lanes`, which are `plans_at_once` at most."""
        trips = np.empty((len(lanes) * most_trips(self.day), TRIP_COLUMNS), np.int32)
        return trips[: draw_days(*self.head, batch, self.tree, lanes, keys, seed, first_plan, trips)].copy()


class Workspaces:
    """This keeps memory that outlives threads and evaluations, since fresh pages are slow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free: dict[int, list[Floats]] = {}

    def _take(self, width: int, vectors: int) -> Floats:
        with self._lock:
            free = self._free.setdefault(width, [])
            if free and vectors <= len(floats := free.pop()) <= 4 * vectors:
                return floats
        return workspace(vectors + vectors // 4, width)  # to suit other landmarks too

    @contextmanager
    def sweeper(self, width: int, vectors: int) -> Iterator[Sweeper]:
        floats = self._take(width, vectors)
        try:
            yield Sweeper(floats)
        finally:
            self._free[width].append(floats)
