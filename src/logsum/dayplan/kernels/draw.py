"""Exact draws of whole days from a finished backward sweep.

Each decision takes one uniform number and runs through its options in an order that the model alone fixes, so a
day depends neither on the other lanes nor on the tiles.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.streams import mix, open_stream, uniform
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    AGE,
    ARRIVE,
    BY_MODE,
    BY_STEP,
    CLOSES,
    COMPONENTS_PER_ACTIVITY,
    DEPART,
    DESTINATION,
    END,
    FROM_HOME,
    IN_TOUR,
    LONGEST,
    MODE,
    OPENS,
    ORIGIN,
    PERSONAL,
    PLAN,
    PURPOSES,
    RATE,
    SHARED,
    START,
    TOUR,
    UNTIL,
    Batch,
    Layout,
    Links,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.backward import exit_row, extent, trip_type_component
from logsum.dayplan.kernels.lanes import in_logs, peek
from logsum.dayplan.kernels.rows import Cursor, locate, side_of
from logsum.dayplan.kernels.tiles import tile_of
from logsum.dayplan.kernels.trips import segment
from logsum.run.compile import inline, kernel, routine

for _function in (mix, open_stream, uniform):
    register_jitable(_function)


@inline
def _times(space: Array, one: float, other: float) -> float:
    return one + other if in_logs(space) else one * other


@inline
def _inverse(space: Array, value: float) -> float:
    return -value if in_logs(space) else 1 / value


@inline
def _share(space: Array, value: float, inverse: float) -> float:
    return math.exp(value + inverse) if in_logs(space) else value * inverse


@inline
def lane_weight(space: Array, shared: Floats, at: Cursor, zone: int, lane: int) -> float:
    return _times(space, shared[at[0] + zone * at[1]], peek(space, at[2] + zone * at[3], lane))


@inline
def may_take(day: Trellis, batch: Batch, trip_type: int, activity: int, layer: int, k: int) -> bool:
    """On leaving a stay into `layer`; home leaves into every tour of its state."""
    target = layer - layer % day.tours + day.trip_types[trip_type, TOUR]
    fits = day.trip_types[trip_type, FROM_HOME] > 0 if activity == 0 else target == layer
    return fits and batch.running[trip_type] and batch.window[target, 0] <= k


@kernel
def draw_days(
    space: Array,
    day: Trellis,
    at: Layout,
    links: Links,
    w: Weights,
    batch: Batch,
    lanes: Ints,
    keys: Array,
    seed: Any,
    first_plan: int,
    trips: Ints,
) -> int:
    """Draw a day for each of `lanes`, from the stream of its key. Returns the rows filled in `trips`."""
    filled = 0
    for plan in range(len(lanes)):
        lane, stream = lanes[plan], open_stream(keys[plan], seed)
        layer, activity, k, zone = np.intp(0), np.intp(0), np.intp(0), np.intp(batch.zones[0, lane])
        while True:
            depart = _draw_end(space, day, at, w.shared, batch, lane, layer, activity, k, zone, uniform(stream, 3 * k))
            if depart == day.steps:
                break
            left = uniform(stream, 3 * k + 1)
            layer, trip_type, arrive, destination = _draw_trip(
                space, day, at, links, w, batch, lane, layer, activity, depart, zone, left
            )
            purposes, left = day.trip_types[trip_type, PURPOSES], uniform(stream, 3 * k + 2)
            activity = _draw_activity(space, day, at, w.shared, batch, lane, layer, purposes, arrive, destination, left)
            trip = trips[filled]
            trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN] = first_plan + plan, depart, arrive, zone
            trip[DESTINATION], trip[BY_MODE], trip[ACTIVITY] = destination, day.trip_types[trip_type, MODE], activity
            trip[IN_TOUR] = layer % day.tours
            filled, k, zone = filled + 1, arrive, destination
    return filled


@routine
def _draw_end(
    space: Array,
    day: Trellis,
    at: Layout,
    shared: Floats,
    batch: Batch,
    lane: int,
    layer: int,
    activity: int,
    begun: int,
    zone: int,
    left: float,
) -> int:
    state, tour = divmod(layer, day.tours)
    component, place = COMPONENTS_PER_ACTIVITY * activity, 0 if day.anchored[activity] else zone
    ages = min(batch.longest[activity], batch.stays[layer, activity, UNTIL] + 1 - begun)
    source, timed = batch.lanes[side_of(batch, layer), lane], day.timed[activity]
    value = peek(space, at.stay[layer, activity] + begun * extent(day, at, activity)[1] + place, source)
    mass, chosen = _inverse(space, value), day.steps
    rate = locate(day.components, component + RATE, tour, state, 0, 0)
    shared_stride, personal_stride = (
        day.components[component + RATE, SHARED, BY_STEP],
        day.components[component + RATE, PERSONAL, BY_STEP],
    )
    rate = (rate[0] + place * rate[1], shared_stride, rate[2] + place * rate[3], personal_stride)  # now along k
    for age in range(ages):
        k = begun + age
        factor = lane_weight(space, shared, rate, k, lane)
        leave = peek(space, exit_row(day, at, batch.window, layer, activity, k + 1) + place, source)
        if timed:
            ageing = lane_weight(
                space, shared, locate(day.components, component + AGE, tour, state, k, age), place, lane
            )
            can_end = lane_weight(space, shared, locate(day.components, component + END, 0, 0, 0, age), 0, lane)
            factor, leave = _times(space, factor, ageing), _times(space, leave, can_end)
        mass = _times(space, mass, factor)
        share = _share(space, leave, mass)
        if share > 0:  # where rounding leaves a remainder, it goes to the last possible option
            chosen, left = k + 1, left - share
            if left < 0:
                break
    return chosen


@routine
def _draw_trip(
    space: Array,
    day: Trellis,
    at: Layout,
    links: Links,
    w: Weights,
    batch: Batch,
    lane: int,
    layer: int,
    activity: int,
    k: int,
    origin: int,
    left: float,
) -> tuple[int, int, int, int]:
    leave = exit_row(day, at, batch.window, layer, activity, k) + (0 if day.anchored[activity] else origin)
    inverse = _inverse(space, peek(space, leave, batch.lanes[side_of(batch, layer), lane]))
    first_layer, tiles = day.target[layer, activity], -(-day.zones // tile_of(space))
    chosen: Any = (first_layer, 0, day.steps - 1, origin)
    source = batch.lanes[side_of(batch, first_layer), lane]
    untoured = first_layer - first_layer % day.tours
    for steps in range(1, links.longest + 1):  # near zones first: they are the likelier
        for trip_type in range(len(day.trip_types)):
            target = untoured + day.trip_types[trip_type, TOUR]
            table = links.table_at[trip_type, k]
            if not may_take(day, batch, trip_type, activity, first_layer, k):
                continue
            if steps > min(links.tables[table, LONGEST], batch.window[target, 1] - k):
                continue
            factor = lane_weight(
                space, w.shared, locate(day.components, trip_type_component(day, trip_type), 0, 0, k, 0), 0, lane
            )
            if factor == (-math.inf if in_logs(space) else 0.0):
                continue
            scale = _times(space, factor, inverse)
            arrive = at.arrive[target, day.trip_types[trip_type, PURPOSES]] + (k + steps) * at.row
            tile, place = divmod(links.places[table, origin], tile_of(space))
            first, last = segment(links, links.tables[table], tiles, steps, tile)
            found = -1
            for row in range(first, last):
                value = peek(space, arrive + links.destinations[max(row, 0)], source)
                share = _share(space, _times(space, w.links[max(tile_of(space) * row + place, 0)], value), scale)
                found, left = row if share > 0 else found, left - share
                if left < 0:
                    break
            if found >= 0:
                chosen = (target, trip_type, k + steps, links.destinations[found])
            if left < 0:
                return chosen
    return chosen


@routine
def _draw_activity(
    space: Array,
    day: Trellis,
    at: Layout,
    shared: Floats,
    batch: Batch,
    lane: int,
    layer: int,
    purposes: int,
    k: int,
    zone: int,
    left: float,
) -> int:
    state, tour = divmod(layer, day.tours)
    source = batch.lanes[side_of(batch, layer), lane]
    inverse, chosen = _inverse(space, peek(space, at.arrive[layer, purposes] + k * at.row + zone, source)), 0
    for activity in range(len(day.anchored)):
        stays, anchored = batch.stays[layer, activity], day.anchored[activity]
        if not day.serves[purposes, activity] or not stays[OPENS] <= k <= stays[CLOSES]:
            continue
        if anchored and batch.zones[activity, lane] != zone:
            continue
        place, cursor = (
            0 if anchored else zone,
            locate(day.components, COMPONENTS_PER_ACTIVITY * activity + START, tour, state, k, 0),
        )
        value = peek(space, at.stay[layer, activity] + k * extent(day, at, activity)[1] + place, source)
        share = _share(space, _times(space, lane_weight(space, shared, cursor, place, lane), value), inverse)
        if share > 0:
            chosen, left = activity, left - share
            if left < 0:
                break
    return chosen
