"""Operations on one row of zones, shared by the backward and forward sweeps."""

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
    FLOOR,
    HIGHEST,
    LOWEST,
    PERSONAL,
    SHARED,
    SPARE,
    Batch,
)
from logsum.dayplan.kernels.lanes import (
    in_logs,
    larger,
    load,
    nothing,
    peek,
    poke,
    smaller_unless_zero,
    splat,
    store,
    width_of,
)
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
    return splat(space, shared, at[0] + zone * at[1]) * load(space, at[2] + zone * at[3])


@inline
def is_open(window: Ints, layer: int, k: int) -> Any:
    """Whether a trip can leave in this layer at step k."""
    return window[layer, 0] <= k < window[layer, 1]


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
    """The row of `batch.lanes` that holds in this layer."""
    return np.intp(layer >= batch.end)


@routine
def gather(space: Array, row: int, zones: Ints, lanes: Ints) -> Any:
    """Each lane's value at its own zone."""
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
