"""The backward sweep, in Z = exp(V):

    leave[k, o]  = sum over trip_types and links of  w[o, d, s] * arrive[k + s, d]
    arrive[k, z] = sum over activities of  start * stay[k, z]
    stay[k, z]   = rate * (stay[k + 1, z] + leave[k + 1, z])

A timed stay repeats the last line for every age, from each of its starts. Since every trip takes a step, `leave` is
known a step early, and both sweeps take two steps at a time through each table of links while it is in the cache.
"""

import math

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import (
    AGE,
    CLOSES,
    COMPONENTS_PER_ACTIVITY,
    END,
    FLOOR,
    FROM_HOME,
    HIGHEST,
    LARGEST_UTILITY,
    LOWEST,
    OPENS,
    PERSONAL_WEIGHTS,
    PURPOSES,
    RATE,
    START,
    TOTAL,
    TOUR,
    UNTIL,
    Batch,
    Gather,
    Layout,
    Links,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.lanes import in_logs, load, no_flow, nothing, peek, poke, store, width_of
from logsum.dayplan.kernels.rows import clear, gather, is_open, locate, scatter_add, settle, side_of, weight
from logsum.dayplan.kernels.trips import pull
from logsum.run.compile import inline, kernel, routine


@kernel
def sweep_backward(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, personal: Gather, batch: Batch, floor: float
) -> tuple[float, float]:
    """Leave each lane's Z at TOTAL. Returns the least value above 0, or 0 if a weight is faint, and the greatest."""
    faint = load_personal_weights(space, w.personal, personal, batch.groups)
    for lane in range(width_of(space)):
        poke(space, FLOOR, lane, floor)
        poke(space, LOWEST, lane, 1.0)
        poke(space, HIGHEST, lane, 1.0)
    clear(space, at.empty_row, at.row)
    clear(space, TOTAL, 1)
    for state in range(batch.end // day.tours - 1, batch.begin // day.tours - 1, -1):
        for k in range(day.steps - 1, -1, -1):
            for tour in range(day.tours):
                layer = state * day.tours + tour
                if batch.window[layer, 0] <= k <= batch.window[layer, 1]:
                    for purposes in range(len(day.serves)):
                        clear(space, at.arrive[layer, purposes] + k * at.row, day.zones)
                for activity in range(len(day.anchored)):
                    if batch.stays[layer, activity, OPENS] <= k <= batch.stays[layer, activity, UNTIL]:
                        _stay(space, day, at, w.shared, batch, layer, activity, k)
                if batch.window[layer, 0] <= k <= batch.window[layer, 1]:
                    for purposes in range(len(day.serves)):
                        settle(space, at.arrive[layer, purposes] + k * at.row, day.zones)
                if (day.steps - k) % 2:
                    _leave(space, day, at, links, w, batch, layer, k - 1)
    if batch.begin > 0:  # a shared tail: the batches that lead into it will add their masses here
        for layer in range(batch.begin, batch.end):
            clear_leaving(space, at, batch.window, layer)
    elif batch.stays[0, 0, OPENS] == 0:
        store(space, TOTAL, load(space, at.stay[0, 0]))
    lowest, highest = 0.0 if faint else 1.0, 1.0
    for lane in range(width_of(space)):
        lowest, highest = min(lowest, peek(space, LOWEST, lane)), max(highest, peek(space, HIGHEST, lane))
    return lowest, highest


@routine
def load_personal_weights(space: Array, utilities: Floats, personal: Gather, groups: Ints) -> bool:
    for cell in range(PERSONAL_WEIGHTS, PERSONAL_WEIGHTS + personal.size):
        store(space, cell, no_flow(space))
    for entry in range(len(personal.entries)):
        cell, source, block = personal.entries[entry, 0], personal.entries[entry, 1], personal.entries[entry, 2]
        for lane in range(width_of(space)):
            poke(space, cell, lane, peek(space, cell, lane) + utilities[source + personal.bases[block, groups[lane]]])
    faint = False
    if not in_logs(space):
        for cell in range(PERSONAL_WEIGHTS, PERSONAL_WEIGHTS + personal.size):
            for lane in range(width_of(space)):
                utility = peek(space, cell, lane)
                faint |= -math.inf < utility < -LARGEST_UTILITY
                poke(space, cell, lane, math.inf if utility > LARGEST_UTILITY else math.exp(utility))
    return faint


@inline
def open_pair(window: Ints, layer: int, k: int) -> tuple[int, int]:
    """The range of those among k and k + 1 at which a trip can leave."""
    return max(k, window[layer, 0]), min(k + 2, window[layer, 1])


@routine
def _leave(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, layer: int, pair: int
) -> None:
    first, end = open_pair(batch.window, layer, pair)
    for k in range(first, end):
        clear(space, at.leave[layer] + k * at.row, at.row)
    for from_home in range(1, -1, -1):  # first the modes that open this kind of tour, then those that can only join it
        for trip_type in range(len(day.trip_types)):
            if not runs_in(day, batch, trip_type, layer) or day.trip_types[trip_type, FROM_HOME] != from_home:
                continue
            for k in range(first, end):
                pull(
                    space,
                    links,
                    w.links,
                    links.tables[links.table_at[trip_type, k]],
                    batch.origins[int(k >= batch.flexible[layer])],
                    weight(space, w.shared, locate(day.components, trip_type_component(day, trip_type), 0, 0, k, 0), 0),
                    at.leave[layer] + k * at.row,
                    at.arrive[layer, day.trip_types[trip_type, PURPOSES]] + k * at.row,
                    at.row,
                    batch.window[layer, 1] - k,
                )
        for k in range(first, end):
            leave = at.leave[layer] + k * at.row
            if from_home:
                store(space, at.openings[layer] + k, gather(space, leave, batch.zones[0], batch.lanes[0]))
            settle(space, at.openings[layer] + k if from_home else leave, 1 if from_home else day.zones)


@inline
def runs_in(day: Trellis, batch: Batch, trip_type: int, layer: int) -> bool:
    return day.trip_types[trip_type, TOUR] == layer % day.tours and batch.running[trip_type]


@inline
def leaving_row(at: Layout, layer: int, k: int) -> int:
    return at.leaving[layer] + k % at.leaving_rows[layer] * at.row


@routine
def clear_leaving(space: Array, at: Layout, window: Ints, layer: int) -> None:
    for k in range(window[layer, 0], min(window[layer, 1], window[layer, 0] + at.leaving_rows[layer])):
        clear(space, leaving_row(at, layer, k), at.row)


@inline
def trip_type_component(day: Trellis, trip_type: int) -> int:
    return COMPONENTS_PER_ACTIVITY * len(day.anchored) + 1 + trip_type


@inline
def extent(day: Trellis, at: Layout, activity: int) -> tuple[int, int]:
    """How many zones an activity's rows have, and how far apart they are."""
    return (1, 1) if day.anchored[activity] else (day.zones, at.row)


@inline
def exit_row(day: Trellis, at: Layout, window: Ints, layer: int, activity: int, k: int) -> int:
    """The value of ending a stay at k."""
    if day.anchored[activity]:
        return at.exits[layer, activity] + k
    target = day.target[layer, activity]
    return at.leave[target] + k * at.row if is_open(window, target, k) else at.empty_row


@routine
def _stay(
    space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, layer: int, activity: int, k: int
) -> None:
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, activity)
    component, stay = COMPONENTS_PER_ACTIVITY * activity, at.stay[layer, activity] + k * stride
    if day.anchored[activity]:
        value, first = nothing(space), day.target[layer, activity]
        for target in range(first, first + (day.tours if activity == 0 else 1)):
            if not is_open(batch.window, target, k + 1):
                continue
            if activity == 0:
                value += load(space, at.openings[target] + k + 1)
            else:
                leave = at.leave[target] + (k + 1) * at.row
                value = gather(space, leave, batch.zones[activity], batch.lanes[side_of(batch, target)])
        if activity == 0 and k + 1 == day.steps:
            value = weight(space, shared, locate(day.components, trip_type_component(day, -1), 0, state, 0, 0), 0)
        store(space, at.exits[layer, activity] + k + 1, value)
    can_start = k <= batch.stays[layer, activity, CLOSES]
    if not day.timed[activity]:
        rate = locate(day.components, component + RATE, tour, state, k, 0)
        after = stay + stride if k < batch.stays[layer, activity, UNTIL] else at.empty_row
        leave = exit_row(day, at, batch.window, layer, activity, k + 1)
        for zone in range(count):
            onward = load(space, after + zone) + load(space, leave + zone)
            store(space, stay + zone, weight(space, shared, rate, zone) * onward)
        settle(space, stay, count)
    elif can_start:
        value_by_age(space, day, at, shared, batch, layer, activity, k)
        for zone in range(count):
            store(space, stay + zone, load(space, at.ages + zone))
    if not can_start:
        return
    start = locate(day.components, component + START, tour, state, k, 0)
    for purposes in range(len(day.serves)):
        if not day.serves[purposes, activity]:
            continue
        arrive = at.arrive[layer, purposes] + k * at.row
        if day.anchored[activity]:
            begun = weight(space, shared, start, 0) * load(space, stay)
            scatter_add(space, arrive, batch.zones[activity], batch.lanes[0], begun)
            continue
        for zone in range(count):
            begun = weight(space, shared, start, zone) * load(space, stay + zone)
            store(space, arrive + zone, load(space, arrive + zone) + begun)


@routine
def value_by_age(
    space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, layer: int, activity: int, begun: int
) -> int:
    """Fill `ages` with the value of a timed stay at each age. Returns the number of ages."""
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, activity)
    component = COMPONENTS_PER_ACTIVITY * activity
    ages = min(batch.longest[activity], batch.stays[layer, activity, UNTIL] + 1 - begun)
    after = at.empty_row
    for age in range(ages - 1, -1, -1):
        k, row = begun + age, at.ages + age * stride
        rate = locate(day.components, component + RATE, tour, state, k, 0)
        ageing = locate(day.components, component + AGE, tour, state, k, age)
        can_end = weight(space, shared, locate(day.components, component + END, 0, 0, 0, age), 0)
        leave = exit_row(day, at, batch.window, layer, activity, k + 1)
        for zone in range(count):
            onward = load(space, after + zone) + can_end * load(space, leave + zone)
            store(space, row + zone, weight(space, shared, rate, zone) * weight(space, shared, ageing, zone) * onward)
        settle(space, row, count)
        after = row
    return ages
