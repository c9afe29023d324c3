"""The backward sweep works in Z = exp(V). For steps k, zones o, d and z, and trips of s steps with the weight w:

    leave[k, o]  = sum over trip types and links of  w[o, d, s] * arrive[k + s, d]
    arrive[k, z] = sum over activities of  start * stay[k, z]
    stay[k, z]   = rate * (stay[k + 1, z] + leave[k + 1, z])

This is the recursion of Rust (1987) with certain moves and no discount. A timed stay repeats the last line for every
age, from each of its starts. In a nested model the first line is that of `nests`. Where every trip takes a step,
`leave` is known a step early, and both sweeps take two steps at a time through each table of links.
"""

import math
from typing import Any

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import (
    AGE,
    ANCHOR,
    CLOSE,
    CLOSES,
    COMPONENTS_PER_STAY,
    END,
    FIRST,
    FLOOR,
    FROM_ANCHORS,
    HIGHEST,
    LARGEST_UTILITY,
    LAST,
    LOWEST,
    OPENS,
    OPENS_TOUR,
    PERSONAL_WEIGHTS,
    PURPOSES,
    RATE,
    SCALE,
    SPAN,
    START,
    TOTAL,
    TOUR,
    UNTIL,
    Batch,
    Gather,
    Layout,
    Links,
    Tree,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.lanes import (
    fill,
    from_log,
    in_logs,
    lift,
    load,
    load_plain,
    no_flow,
    nothing,
    peek,
    poke,
    store,
    width_of,
)
from logsum.dayplan.kernels.lists import pull_to_anchor
from logsum.dayplan.kernels.nests import node_row, value_marks, value_nest, value_trip_type
from logsum.dayplan.kernels.products import pull_links
from logsum.dayplan.kernels.rows import (
    add_row,
    clear,
    exit_row,
    extent,
    gather,
    is_open,
    leaving_row,
    locate,
    reachable,
    scatter_add,
    settle,
    side_of,
    trip_component,
    weight,
    where_equal,
)
from logsum.run.compile import inline, kernel, routine


@kernel
def sweep_backward(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, personal: Gather, batch: Batch,
    tree: Tree | None, floor: float,
) -> tuple[float, float]:  # fmt: skip
    """Leave each lane's Z at TOTAL. Returns the least value above 0, or 0 if a weight is faint, and the greatest."""
    faint = load_personal_weights(space, w.personal, personal, batch.groups)
    for lane in range(width_of(space)):
        poke(space, FLOOR, lane, floor)
        poke(space, LOWEST, lane, 1.0)
        poke(space, HIGHEST, lane, 1.0)
    clear(space, at.empty_row, at.row)
    clear(space, TOTAL, 1)
    for layer in range(batch.begin, batch.end):
        for arrival_set in range(len(day.arrivals)):
            if day.arrivals[arrival_set, ANCHOR] >= 0 and batch.arrivals[layer, arrival_set, 1] >= 0:
                clear(space, at.marked[layer, arrival_set], 2 * day.marks * (day.steps + 1))
    for state in range(batch.end // day.tours - 1, batch.begin // day.tours - 1, -1):
        for k in range(day.steps - 1, -1, -1):
            for layer in range(state * day.tours, (state + 1) * day.tours):
                _arrive(space, day, at, w.shared, batch, layer, k)
                if tree is not None:
                    for arrival_set in range(len(day.arrivals)):
                        if has_marks(day, batch, layer, arrival_set, k):
                            value_marks(space, day, at, tree, batch, layer, arrival_set, k)
            first, end = open_steps(day, batch.window, state, k + 1 - day.stride)
            if (day.steps - 1 - k) % day.stride == 0 and first < end:
                _leave(space, day, at, links, w, batch, tree, state, first, end)
    if batch.begin > 0:  # a shared tail: the batches that lead into it will add their masses here
        for layer in range(batch.begin, batch.end):
            clear_leaving(space, day, at, batch.window, layer)
    elif batch.stays[0, 0, OPENS] == 0:
        add_row(space, TOTAL, at.stay[0, 0], 1)
    lowest, highest = 0.0 if faint else 1.0, 1.0
    for lane in range(width_of(space)):
        lowest, highest = min(lowest, peek(space, LOWEST, lane)), max(highest, peek(space, HIGHEST, lane))
    return lowest, highest


@routine
def load_personal_weights(space: Array, utilities: Floats, personal: Gather, groups: Ints) -> bool:
    """Put each lane's own factors in the workspace. Returns whether one is so small that products may underflow."""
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
def open_steps(day: Trellis, window: Ints, state: int, k: int) -> tuple[int, int]:
    """Return the range of the steps, in the stride from k, at which a trip can leave. All tours in use share it."""
    layer = state * day.tours
    return max(k, window[layer, 0]), min(k + day.stride, window[layer, 1] + 1 - day.shortest)


@inline
def can_arrive(batch: Batch, layer: int, arrival_set: int, k: int) -> Any:
    return batch.arrivals[layer, arrival_set, 0] <= k <= batch.arrivals[layer, arrival_set, 1]


@inline
def has_marks(day: Trellis, batch: Batch, layer: int, arrival_set: int, k: int) -> Any:
    """Tell whether some mark from step k to before k + 1 can lead to an arrival."""
    return batch.arrivals[layer, arrival_set, 0] - (day.marks > 1) <= k <= batch.arrivals[layer, arrival_set, 1]


@inline
def exit_layer(day: Trellis, state: int, tour: int, exit_: int) -> int:
    """Return the layer that holds an exit's values for trips on this tour."""
    return state * day.tours + (0 if day.exits[exit_, OPENS_TOUR] else tour)


@inline
def outer_weight(space: Array, day: Trellis, shared: Floats, trip_type: int, k: int) -> Any:
    """Return the factor of a trip that reads no zone."""
    return weight(space, shared, locate(day.components, trip_component(day, trip_type), 0, 0, k, 0), 0)


@inline
def origins_of(day: Trellis, batch: Batch, trip_type: int, layer: int, k: int) -> int:
    """Return the row of `batch.origins` that applies to a trip type at step k."""
    return int(k >= batch.flexible[layer] and not day.trip_types[trip_type, FROM_ANCHORS])


@routine
def clear_leaving(space: Array, day: Trellis, at: Layout, window: Ints, layer: int) -> None:
    for exit_ in range(len(day.exits)):
        for k in range(window[layer, 0], min(window[layer, 1] + 1, window[layer, 0] + at.leaving_rows[layer])):
            clear(space, leaving_row(at, layer, exit_, k), 1 if day.exits[exit_, ANCHOR] >= 0 else at.row)


@routine
def _leave(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, tree: Tree | None,
    state: int, first: int, end: int,
) -> None:  # fmt: skip
    _on_exits(space, day, at, batch, state, first, end, False)
    if tree is not None:
        for node in range(len(tree.nodes)):
            if first > batch.live[state, node]:
                continue
            if node >= len(day.trip_types):
                value_nest(space, day, at, tree, batch, state, node, first)
                continue
            row, span = node_row(day, at, tree, state, node, first), day.trip_types[node, SPAN]
            clear(space, row, span + (tree.nodes[node, ANCHOR] < 0))
            _sum_links(space, day, at, links, w, batch, state, node, first, lift(space, fill(space, 1.0)), row)
            scale = tree.scales[tree.nodes[node, SCALE]]
            value_trip_type(space, row, span, scale, outer_weight(space, day, w.shared, node, first))
    for bundle in range(len(day.bundles)):
        fields, used = day.bundles[bundle], False
        count, stride = extent(day, at, fields[ANCHOR] >= 0)
        for member in range(fields[FIRST], fields[LAST]):
            if first > batch.live[state, member]:
                continue
            if tree is not None:
                row = node_row(day, at, tree, state, member, first)
                for zone in range(count):
                    store(space, at.sums + zone, from_log(space, load_plain(space, row + zone)))
            else:
                clear(space, at.sums, 0 if used else (end - first) * stride)
                for k in range(first, end):
                    factor, row = outer_weight(space, day, w.shared, member, k), at.sums + (k - first) * stride
                    _sum_links(space, day, at, links, w, batch, state, member, k, factor, row)
            used = True
        for k in range(first, end if used else first):
            _feed_exits(space, day, at, batch, state, bundle, k, at.sums + (k - first) * stride)
    _on_exits(space, day, at, batch, state, first, end, True)


@routine
def _on_exits(
    space: Array, day: Trellis, at: Layout, batch: Batch, state: int, first: int, end: int, done: bool
) -> None:
    """Clear the exits' rows for these steps, or settle them once they are `done`."""
    for tour in range(day.tours):
        layer = state * day.tours + tour
        for exit_ in range(len(day.exits) if batch.window[layer, 1] >= 0 else 0):
            count, stride = extent(day, at, day.exits[exit_, ANCHOR] >= 0)
            for k in range(first, end if exit_layer(day, state, tour, exit_) == layer else first):
                if done:
                    settle(space, at.leave[layer, exit_] + k * stride, count)
                else:
                    clear(space, at.leave[layer, exit_] + k * stride, count)


@routine
def _sum_links(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch,
    state: int, trip_type: int, k: int, factor: Any, row: int,
) -> None:  # fmt: skip
    fields, index = day.trip_types[trip_type], links.table_at[trip_type, k]
    layer = state * day.tours + fields[TOUR]
    marked = at.marked[layer, fields[PURPOSES]]
    if fields[ANCHOR] >= 0:
        zones, table = batch.zones[fields[ANCHOR]], links.tables[index]
        pull_to_anchor(space, day, links, w.links, table, zones, fields[SPAN], factor, row, marked + day.marks * k)
        return
    (least, most), marked = reachable(day, batch, layer, fields[PURPOSES], k), marked + k * day.marks * at.row
    among = batch.origins[origins_of(day, batch, trip_type, layer, k)]
    pull_links(space, day, at, links, w.links, w.rescaled, index, among, factor, row, marked, least, most)


@routine
def _feed_exits(
    space: Array, day: Trellis, at: Layout, batch: Batch, state: int, bundle: int, k: int, row: int
) -> None:
    for exit_ in range(len(day.exits)):
        if not day.feeds[bundle, exit_]:
            continue
        anchor, leave = (
            day.exits[exit_, ANCHOR],
            at.leave[exit_layer(day, state, day.bundles[bundle, TOUR], exit_), exit_],
        )
        count, stride = extent(day, at, anchor >= 0)
        if anchor >= 0 and day.bundles[bundle, ANCHOR] < 0:
            store(space, leave + k, load(space, leave + k) + gather(space, row, batch.zones[anchor], batch.lanes[0]))
        else:
            add_row(space, leave + k * stride, row, count)


@routine
def _arrive(space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, layer: int, k: int) -> None:
    for arrival_set in range(len(day.arrivals)):
        if can_arrive(batch, layer, arrival_set, k):
            count, stride = extent(day, at, day.arrivals[arrival_set, ANCHOR] >= 0)
            clear(space, at.arrive[layer, arrival_set] + k * stride, count)
    for stay in range(len(day.anchored)):
        if batch.stays[layer, stay, OPENS] <= k <= batch.stays[layer, stay, UNTIL]:
            _stay(space, day, at, shared, batch, layer, stay, k)
            if k <= batch.stays[layer, stay, CLOSES]:
                _begin(space, day, at, shared, batch, layer, stay, k)
    for arrival_set in range(len(day.arrivals)):
        if can_arrive(batch, layer, arrival_set, k):
            count, stride = extent(day, at, day.arrivals[arrival_set, ANCHOR] >= 0)
            settle(space, at.arrive[layer, arrival_set] + k * stride, count)


@routine
def _stay(space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, layer: int, stay: int, k: int) -> None:
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, day.anchored[stay])
    component, row = COMPONENTS_PER_STAY * stay, at.stay[layer, stay] + k * stride
    leave = exit_row(day, at, batch.window, layer, stay, k + 1)
    if k + 1 == day.steps and day.ends_day[stay]:
        close = locate(day.components, component + CLOSE, tour, state, 0, 0)
        for zone in range(count):
            store(space, leave + zone, weight(space, shared, close, zone))
    elif day.anchored[stay]:
        target, exit_ = day.target[layer, stay], day.exit_of[stay]
        if not is_open(day, batch.window, target, k + 1):
            store(space, leave, nothing(space))
        elif day.exits[exit_, ANCHOR] >= 0:
            store(space, leave, load(space, at.leave[target, exit_] + k + 1))
        else:
            zones = at.leave[target, exit_] + (k + 1) * at.row
            store(space, leave, gather(space, zones, batch.zones[stay], batch.lanes[side_of(batch, target)]))
    if not day.timed[stay]:
        rate = locate(day.components, component + RATE, tour, state, k, 0)
        after = row + stride if k < batch.stays[layer, stay, UNTIL] else at.empty_row
        for zone in range(count):
            onward = load(space, after + zone) + load(space, leave + zone)
            store(space, row + zone, weight(space, shared, rate, zone) * onward)
        settle(space, row, count)
    elif k <= batch.stays[layer, stay, CLOSES]:
        value_by_age(space, day, at, shared, batch, layer, stay, k)
        for zone in range(count):
            store(space, row + zone, load(space, at.ages + zone))


@routine
def _begin(space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, layer: int, stay: int, k: int) -> None:
    """Add the value of beginning a stay to each arrival set that serves it, or to the day's total."""
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, day.anchored[stay])
    start = locate(day.components, COMPONENTS_PER_STAY * stay + START, tour, state, k, 0)
    row = at.stay[layer, stay] + k * stride
    for zone in range(count):
        store(space, at.spare_row + zone, weight(space, shared, start, zone) * load(space, row + zone))
    for zone in range(count if day.starts_day[stay] else 0):
        add_row(space, TOTAL, at.spare_row + zone, 1)
    for arrival_set in range(len(day.arrivals)):
        if not day.serves[arrival_set, stay] or not can_arrive(batch, layer, arrival_set, k):
            continue
        anchor, arrive = day.arrivals[arrival_set, ANCHOR], at.arrive[layer, arrival_set]
        if anchor >= 0 and day.anchored[stay]:
            begun = where_equal(space, load(space, at.spare_row), batch.zones[anchor], batch.zones[stay])
            store(space, arrive + k, load(space, arrive + k) + begun)
        elif anchor >= 0:
            begun = gather(space, at.spare_row, batch.zones[anchor], batch.lanes[0])
            store(space, arrive + k, load(space, arrive + k) + begun)
        elif day.anchored[stay]:
            scatter_add(space, arrive + k * at.row, batch.zones[stay], batch.lanes[0], load(space, at.spare_row))
        else:
            add_row(space, arrive + k * at.row, at.spare_row, count)


@inline
def may_end(space: Array, day: Trellis, shared: Floats, stay: int, k: int, age: int) -> Any:
    """Return the weight of ending a timed stay after step k. One that the day's end cuts has no least duration."""
    if k + 1 == day.steps:
        return load(space, PERSONAL_WEIGHTS)
    return weight(space, shared, locate(day.components, COMPONENTS_PER_STAY * stay + END, 0, 0, 0, age), 0)


@routine
def value_by_age(
    space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, layer: int, stay: int, begun: int
) -> int:
    """Fill `ages` with the value of a timed stay at each age. Returns the number of ages."""
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, day.anchored[stay])
    component = COMPONENTS_PER_STAY * stay
    ages = min(batch.longest[stay], batch.stays[layer, stay, UNTIL] + 1 - begun)
    after = at.empty_row
    for age in range(ages - 1, -1, -1):
        k, row = begun + age, at.ages + age * stride
        rate = locate(day.components, component + RATE, tour, state, k, 0)
        ageing = locate(day.components, component + AGE, tour, state, k, age)
        can_end, leave = may_end(space, day, shared, stay, k, age), exit_row(day, at, batch.window, layer, stay, k + 1)
        for zone in range(count):
            onward = load(space, after + zone) + can_end * load(space, leave + zone)
            store(space, row + zone, weight(space, shared, rate, zone) * weight(space, shared, ageing, zone) * onward)
        settle(space, row, count)
        after = row
    return ages
