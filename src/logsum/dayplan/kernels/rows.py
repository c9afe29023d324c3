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
    load_plain,
    nothing,
    peek,
    poke,
    smaller_unless_zero,
    spread,
    store,
)
from logsum.dayplan.kernels.team import add_to_lane, in_team, leads, own_lanes, private, share, swap, sync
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


@inline
def store_once(space: Array, cell: int, value: Any) -> None:
    """Store a row of one cell."""
    if leads(space):
        store(space, cell, value)


@inline
def add_value(space: Array, cell: int, lane: int, value: float) -> None:
    """Add a number in the workspace's form to a lane that other threads may add to at once."""
    if not in_logs(space):
        add_to_lane(space, cell, lane, value)
        return
    done = value == -math.inf
    while not done:
        before = peek(space, cell, lane)
        done = swap(space, cell, lane, before, plus(space, before, value))


@inline
def add_flows(space: Array, cell: int, flows: Any) -> None:
    """Add ordinary numbers to a cell that other warps may add to at once."""
    if not in_team(space):
        store(space, cell, load_plain(space, cell) + flows)
        return
    store(space, private(space, SPARE), flows)
    for lane in own_lanes(space):
        add_to_lane(space, cell, lane, peek(space, private(space, SPARE), lane))


@inline
def add_vector(space: Array, cell: int, values: Any) -> None:
    """Do as `add_flows` does, for values in the workspace's form."""
    store(space, private(space, SPARE), values)
    for lane in own_lanes(space):
        add_value(space, cell, lane, peek(space, private(space, SPARE), lane))


@routine
def add_row(space: Array, row: int, other: int, count: int) -> None:
    for zone in share(space, count):
        store(space, row + zone, load(space, row + zone) + load(space, other + zone))


@routine
def where_equal(space: Array, value: Any, zones: Ints, others: Ints) -> Any:
    """Return `value` in the lanes whose two zones are the same, and the value of no plan in the others."""
    spare = private(space, SPARE)
    store(space, spare, value)
    for lane in own_lanes(space):
        if zones[lane] != others[lane]:
            poke(space, spare, lane, -math.inf if in_logs(space) else 0.0)
    return load(space, spare)


@routine
def clear(space: Array, row: int, count: int) -> None:
    for zone in share(space, count):
        store(space, row + zone, nothing(space))


@routine
def settle(space: Array, row: int, count: int) -> None:
    """Add the floor to a finished row, and note its range. See `dayplan.sweep.solver` for what these prove."""
    if in_logs(space) or not len(share(space, count)):
        return
    floor, low, high = load(space, private(space, FLOOR)), private(space, LOWEST), private(space, HIGHEST)
    lowest, highest = load(space, low), load(space, high)
    for zone in share(space, count):
        value = load(space, row + zone) + floor
        store(space, row + zone, value)
        lowest, highest = smaller_unless_zero(lowest, value), larger(highest, value)
    store(space, low, lowest)
    store(space, high, highest)


@inline
def side_of(batch: Batch, layer: int) -> Any:
    """Return the row of `batch.lanes` that holds in this layer."""
    return np.intp(layer >= batch.end)


@routine
def gather(space: Array, row: int, zones: Ints, lanes: Ints) -> Any:
    """Return each lane's value at its own zone. In a team, only the warp that leads gets it."""
    sync(space)
    if leads(space):
        for lane in own_lanes(space):
            poke(space, SPARE, lane, peek(space, row + zones[lane], lanes[lane]))
    sync(space)
    return load(space, private(space, SPARE))


@routine
def scatter_add(space: Array, row: int, zones: Ints, lanes: Ints, value: Any) -> None:
    """Add each lane's value at its own zone. In a team, `value` is that of the warp that leads."""
    sync(space)
    if leads(space):
        store(space, SPARE, value)
        for lane in own_lanes(space):
            add_value(space, row + zones[lane], lanes[lane], peek(space, SPARE, lane))
    sync(space)
