"""This module calls the kernels on a GPU. The workspace and the links stay there, and only results come back."""

import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import (
    GRID_ORIGINS,
    LONGEST,
    PLAN,
    SEGMENTS,
    TRIP_COLUMNS,
    Batch,
    Flows,
    Layout,
    Links,
    Seeds,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.backward import sweep_backward
from logsum.dayplan.kernels.draw import draw_days
from logsum.dayplan.kernels.forward import sweep_forward
from logsum.dayplan.kernels.grid import fill_grid, read_lanes
from logsum.dayplan.kernels.lanes import lane_dtype, lane_view
from logsum.dayplan.kernels.team import PRIVATE_CELLS
from logsum.dayplan.sweep.network import Network
from logsum.dayplan.sweep.plans import most_trips
from logsum.dayplan.sweep.sweeper import Sweeper
from logsum.dayplan.sweep.weights import LinkWeights
from logsum.run.gpu import Resident, Stream

_links: WeakKeyDictionary[Network, Links] = WeakKeyDictionary()  # their copies on the GPU
_links_lock = threading.Lock()


class _Values:
    """This is a workspace on a GPU."""

    def __init__(self, stream: Stream, width: int, vectors: int) -> None:
        self.stream, self.shape, gpu = stream, (vectors, width), stream.gpu
        self._offset = 8 * width * PRIVATE_CELLS * gpu.processors * gpu.block // gpu.warp
        self._memory = stream.workspace(self._offset + 8 * width * vectors)

    def space(self, logs: bool = False) -> Resident:
        kind = lane_dtype(self.shape[1], logs, self.stream.gpu.warp)
        return Resident(self._memory, self.shape[:1], kind, self._offset)

    def on_host(self) -> Floats:
        return self.stream.get(Resident(self._memory, self.shape, np.dtype(float), self._offset))

    def __getitem__(self, places: tuple[Ints, Ints]) -> Floats:
        cells, lanes = np.broadcast_arrays(*places)
        found = self.stream.filled((cells.size,), float)
        self.stream.run(read_lanes, self.space(), *(own.astype(np.int64).ravel() for own in (cells, lanes)), found)
        return self.stream.get(found).reshape(cells.shape)


class GpuSweeper(Sweeper):
    plans_at_once = 16384

    def __init__(self, stream: Stream, width: int, vectors: int) -> None:
        super().__init__(_Values(stream, width, vectors))
        self.stream = stream

    def _head(self, layout: Layout, links: LinkWeights, weights: Weights) -> tuple[Any, ...]:
        network, stream = links.shared.network, self.stream
        self._logs, self._on_host = links.logs, (self.day, layout, network.links, weights)
        with _links_lock:
            if network not in _links:
                _links[network] = self._with_grid(self.day, network.links)
        held: Any = map(stream.put, weights[:3])
        return self.values.space(links.logs), self.day, layout, _links[network], Weights._make([*held, None])

    def _with_grid(self, day: Trellis, links: Links) -> Links:
        """Copy the links to the GPU, and make a grid of each list."""
        stride, size, tables = -(-day.zones // GRID_ORIGINS) * GRID_ORIGINS, 0, []
        lists: dict[tuple[int, int], tuple[int, int]] = {}
        places = np.zeros((len(links.tables), 2), np.int64)
        for index, table in enumerate(links.tables):
            ends = links.segments[table[SEGMENTS] + np.arange(day.zones + 1) * day.marks * (table[LONGEST] + 1)]
            if (key := (ends[0], ends[-1])) not in lists:
                counts, origins = np.diff(ends), links.starts[slice(*key)]
                is_within = counts.max() <= 1 and np.array_equal(origins, np.flatnonzero(counts))
                lists[key] = size, 0 if is_within else stride
                size += stride * (1 if is_within else day.zones)
                tables.append(index)
            places[index] = lists[key]
        stream, with_places = self.stream, links._replace(grid_at=places)
        fields: Any = {
            name: stream.put(own) for name, own in with_places._asdict().items() if isinstance(own, np.ndarray)
        }
        held = links._replace(**fields | {"grid": stream.filled((size,), np.int64, 0xFF)})
        stream.run(fill_grid, self.values.space(), day, held, np.array(tables, np.int64))
        return held

    def head_on_host(self) -> tuple[Any, ...]:
        return lane_view(self.values.on_host(), self._logs), *self._on_host

    def backward(self, batch: Batch, floor: float) -> tuple[float, float]:
        lowest, highest = self.stream.run(sweep_backward, *self.head, self.gather, batch, self.tree, floor).T
        return lowest.min(), highest.max()

    def forward(self, batch: Batch, masses: Floats, seeds: Seeds, flows: Flows) -> None:
        added: Any = Flows._make(self.stream.filled(own.shape, float) for own in flows)
        self.stream.run(sweep_forward, *self.head, self.gather, batch, self.tree, masses, seeds, added)
        with np.errstate(all="ignore"):
            for own, part in zip(flows, added, strict=True):
                own += self.stream.get(part)

    def draw(self, batch: Batch, lanes: Ints, keys: Array, seed: Any, first_plan: int) -> Ints:
        room = self.stream.filled((len(lanes) * most_trips(self.day), TRIP_COLUMNS), np.int32, 0xFF)
        self.stream.run(draw_days, *self.head, batch, self.tree, lanes, keys, seed, first_plan, room)
        trips = self.stream.get(room)
        return trips[trips[:, PLAN] >= 0]
