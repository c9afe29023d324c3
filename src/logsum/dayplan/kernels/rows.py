"""This module locates rows of zones in the workspace, and has the operations on them that all kernels share."""

import math
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import (
    BASE,
    BY_AGE,
    BY_STATE,
    BY_STEP,
    BY_TOUR,
    BY_ZONE,
    COMPONENTS_PER_STAY,
    FLOOR,
    HIGHEST,
    LOWEST,
    PERSONAL,
    SHARED,
    SPARE,
    Batch,
    Layout,
    Links,
    Trellis,
)
from logsum.dayplan.kernels.lanes import (
    in_logs,
    larger,
    load,
    nothing,
    peek,
    poke,
    smaller_unless_zero,
    spread,
    store,
    width_of,
)
from logsum.dayplan.kernels.tiles import tile_of
from logsum.run.compile import inline, routine

Cursor = tuple[int, int, int, int]  # a component's shared index and its stride by zone, then the personal ones


@inline
def cell(fields: Ints, tour: int, state: int, k: int, age: int) -> Any:
    return fields[BASE] + tour * fields[BY_TOUR] + state * fields[BY_STATE] + k * fields[BY_STEP] + age * fields[BY_AGE]


@inline
def locate(components: Ints, component: int, tour: int, state: int, k: int, age: int) -> Cursor:
    shared, personal = components[component, SHARED], components[component, PERSONAL]
    return cell(shared, tour, state, k, age), shared[BY_ZONE], cell(personal, tour, state, k, age), personal[BY_ZONE]


@inline
def weight(space: Array, shared: Floats, at: Cursor, zone: int) -> Any:
    return spread(space, shared[np.uintp(at[0] + zone * at[1])]) * load(space, at[2] + zone * at[3])


@inline
def times(space: Array, one: float, other: float) -> float:
    """Return the product of two numbers in the workspace's form."""
    return one + other if in_logs(space) else one * other


@inline
def plus(space: Array, one: float, other: float) -> float:
    """Return the sum of two numbers in the workspace's form."""
    if not in_logs(space):
        return one + other
    top, low = max(one, other), min(one, other)
    return top + math.log1p(math.exp(low - top)) if low > -math.inf else top


@inline
def as_plain(space: Array, value: float) -> float:
    return math.exp(value) if in_logs(space) else value


@inline
def is_open(day: Trellis, window: Ints, layer: int, k: int) -> Any:
    """Tell whether a trip can leave in this layer at step k."""
    return window[layer, 0] <= k <= window[layer, 1] - day.shortest


@inline
def extent(day: Trellis, at: Layout, anchored: bool) -> tuple[int, int]:
    """Say how many zones a plane's rows have, and how far apart they are."""
    return (1, 1) if anchored else (day.zones, at.row)


@inline
def tile_count(space: Array, day: Trellis) -> int:
    return -(-day.zones // tile_of(space))


@inline
def trip_component(day: Trellis, trip_type: int) -> int:
    return COMPONENTS_PER_STAY * len(day.anchored) + trip_type


@inline
def exit_row(day: Trellis, at: Layout, window: Ints, layer: int, stay: int, k: int) -> int:
    """Locate the value of ending a stay at k."""
    if day.anchored[stay]:
        return at.exits[layer, stay] + k
    if k == day.steps:
        return at.closing[layer, stay]
    target = day.target[layer, stay]
    return at.leave[target, day.exit_of[stay]] + k * at.row if is_open(day, window, target, k) else at.empty_row


@inline
def leaving_row(at: Layout, layer: int, exit_: int, k: int) -> int:
    """Locate the mass of those who leave at k."""
    return at.leaving[layer, exit_] + k % at.leaving_rows[layer] * at.row


@inline
def ring_of(day: Trellis, links: Links, anchored: bool) -> int:
    """Count the steps in a ring of arriving masses. An anchored one is so small that it need not wrap."""
    return 2 * (day.steps + 1) if anchored else links.longest + 2


@inline
def reachable(day: Trellis, batch: Batch, layer: int, arrival_set: int, k: int) -> tuple[int, int]:
    """Return the shortest and the longest trip from step k, in whole steps, that can lead to an arrival."""
    first, last = batch.arrivals[layer, arrival_set, 0], batch.arrivals[layer, arrival_set, 1]
    return first - k - (day.marks > 1), last - k


@routine
def add_row(space: Array, row: int, other: int, count: int) -> None:
    for zone in range(count):
        store(space, row + zone, load(space, row + zone) + load(space, other + zone))


@routine
def where_equal(space: Array, value: Any, zones: Ints, others: Ints) -> Any:
    """Return `value` in the lanes whose two zones are the same, and the value of no plan in the others."""
    store(space, SPARE, value)
    for lane in range(width_of(space)):
        if zones[lane] != others[lane]:
            poke(space, SPARE, lane, -math.inf if in_logs(space) else 0.0)
    return load(space, SPARE)


@routine
def clear(space: Array, row: int, count: int) -> None:
    for zone in range(count):
        store(space, row + zone, nothing(space))


@routine
def settle(space: Array, row: int, count: int) -> None:
    """Add the floor to a finished row, and note its range. See `dayplan.sweep.solver` for what these prove."""
    if in_logs(space):
        return
    floor, lowest, highest = load(space, FLOOR), load(space, LOWEST), load(space, HIGHEST)
    for zone in range(count):
        value = load(space, row + zone) + floor
        store(space, row + zone, value)
        lowest, highest = smaller_unless_zero(lowest, value), larger(highest, value)
    store(space, LOWEST, lowest)
    store(space, HIGHEST, highest)


@inline
def side_of(batch: Batch, layer: int) -> Any:
    """Return the row of `batch.lanes` that holds in this layer."""
    return np.intp(layer >= batch.end)


@routine
def gather(space: Array, row: int, zones: Ints, lanes: Ints) -> Any:
    """Return each lane's value at its own zone."""
    for lane in range(width_of(space)):
        poke(space, SPARE, lane, peek(space, row + zones[lane], lanes[lane]))
    return load(space, SPARE)


@routine
def scatter_add(space: Array, row: int, zones: Ints, lanes: Ints, value: Any) -> None:
    if in_logs(space):  # then there is no shared tail, so no two lanes meet
        value += gather(space, row, zones, lanes)
    store(space, SPARE, value)
    for lane in range(width_of(space)):
        before = 0.0 if in_logs(space) else peek(space, row + zones[lane], lanes[lane])
        poke(space, row + zones[lane], lanes[lane], before + peek(space, SPARE, lane))
