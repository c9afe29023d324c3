"""The forward sweep is the adjoint of the backward one.

A mass F is the slope of some sum in a backward value Z, so F * Z is its slope in V = log Z: a flow. The day starts
with F = (the lane's weight) / Z, and flows are then expected numbers of trips and stays. A nested model also takes
seeds later in the day. In exp(V) they may have either sign; in logs, each sign needs a sweep of its own.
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
    DAY_MASS,
    FIRST,
    LAST,
    OPENS,
    PERSONAL,
    PERSONAL_WEIGHTS,
    PURPOSES,
    RATE,
    SCALE,
    SHARED,
    SPAN,
    START,
    TOTAL,
    TOUR,
    UNTIL,
    WANTS_FLOW,
    Batch,
    Flows,
    Gather,
    Layout,
    Links,
    Seeds,
    Tree,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.backward import (
    can_arrive,
    clear_leaving,
    exit_layer,
    has_marks,
    load_personal_weights,
    may_end,
    open_steps,
    origins_of,
    outer_weight,
    value_by_age,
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
    plain,
    poke,
    store,
    total,
    width_of,
)
from logsum.dayplan.kernels.lists import push_to_anchor
from logsum.dayplan.kernels.nests import (
    add_node_flows,
    flow_from_marks,
    flow_through_nest,
    mass_of_trip_type,
    node_row,
    seed_marks,
    seed_nodes,
)
from logsum.dayplan.kernels.products import push_links
from logsum.dayplan.kernels.rows import (
    Cursor,
    add_row,
    clear,
    extent,
    gather,
    is_open,
    leaving_row,
    locate,
    reachable,
    ring_of,
    scatter_add,
    side_of,
    trip_component,
    weight,
    where_equal,
)
from logsum.run.compile import inline, kernel, routine


@kernel
def sweep_forward(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, personal: Gather, batch: Batch,
    tree: Tree | None, masses: Floats, seeds: Seeds, flows: Flows,
) -> None:  # fmt: skip
    """After `sweep_backward`, add the flows of each lane's mass, and of the seeds, to `flows`."""
    _reset(space, day, at, links, personal, batch)
    if batch.begin > 0:
        load_personal_weights(space, w.personal, personal, batch.groups)
    else:
        for lane in range(width_of(space)):
            whole = peek(space, TOTAL, lane)
            if in_logs(space):
                poke(space, DAY_MASS, lane, math.log(masses[lane]) - whole if whole > -math.inf else whole)
            else:
                poke(space, DAY_MASS, lane, masses[lane] / whole if whole > 0 else 0.0)
        store(space, at.staying[0, 0], load(space, DAY_MASS))
    states = len(day.target) // day.tours
    for k in range(day.steps):
        for layer in range(batch.begin, batch.end):
            if tree is not None:
                if layer % day.tours == 0:
                    seed_marks(space, seeds, 2 * (k * states + layer // day.tours))
                for arrival_set in range(len(day.arrivals)):
                    if has_marks(day, batch, layer, arrival_set, k):
                        slope = flow_from_marks(space, day, at, links, tree, batch, layer, arrival_set, k)
                        flows.scales[day.arrivals[arrival_set, SCALE]] += slope
            _arrive(space, day, at, links, w.shared, flows.shared, batch, layer, k)
        for state in range(batch.begin // day.tours, batch.end // day.tours):
            first, end = open_steps(day, batch.window, state, k + 2 - day.stride)
            if k % day.stride or first >= end:
                continue
            if tree is not None:
                _leave_by_nests(space, day, at, links, w, batch, tree, seeds, flows, state, first)
            else:
                _leave(space, day, at, links, w, batch, flows, state, first, end)
            _clear_exits(space, day, at, batch, state, first, end)
    for entry in range(personal.credited):
        cell, source, block = personal.entries[entry, 0], personal.entries[entry, 1], personal.entries[entry, 2]
        for lane in range(width_of(space)):
            flow = peek(space, cell + at.personal_flows, lane)
            flows.personal[source + personal.bases[block, batch.groups[lane]]] += flow


@routine
def _reset(space: Array, day: Trellis, at: Layout, links: Links, personal: Gather, batch: Batch) -> None:
    for cell in range(personal.size):
        store(space, PERSONAL_WEIGHTS + at.personal_flows + cell, no_flow(space))
    for layer in range(batch.begin, batch.end):
        if batch.window[layer, 0] > batch.window[layer, 1]:
            continue
        if batch.begin == 0:
            clear_leaving(space, day, at, batch.window, layer)
        for arrival_set in range(len(day.arrivals)):
            anchored = day.arrivals[arrival_set, ANCHOR] >= 0
            size = ring_of(day, links, anchored) * extent(day, at, anchored)[1]
            if batch.arrivals[layer, arrival_set, 1] >= 0:
                clear(space, at.arriving[layer, arrival_set], size)
                clear(space, at.marking[layer, arrival_set], day.marks * size)
        for stay in range(len(day.anchored)):
            clear(space, at.staying[layer, stay], extent(day, at, day.anchored[stay])[0])
            if day.anchored[stay]:
                clear(space, at.exiting[layer, stay], day.steps + 1)
            elif day.ends_day[stay]:
                clear(space, at.closed[layer, stay], day.zones)


@routine
def _credit(
    space: Array, at: Layout, components: Ints, flows: Floats, component: int, cursor: Cursor, count: int
) -> None:
    """Add the row at `flow_row` to the flows of a component."""
    if components[component, SHARED, WANTS_FLOW] and cursor[1]:
        for zone in range(count):
            flows[cursor[0] + zone] += total(load_plain(space, at.flow_row + zone))
    elif components[component, SHARED, WANTS_FLOW]:
        whole = no_flow(space)
        for zone in range(count):
            whole += load_plain(space, at.flow_row + zone)
        flows[cursor[0]] += total(whole)
    if components[component, PERSONAL, WANTS_FLOW]:
        for zone in range(count):
            cell = cursor[2] + zone * cursor[3] + at.personal_flows
            store(space, cell, load_plain(space, cell) + load_plain(space, at.flow_row + zone))


@routine
def _credit_trips(space: Array, day: Trellis, at: Layout, flows: Floats, trip_type: int, k: int, carried: Any) -> None:
    component = trip_component(day, trip_type)
    store(space, at.flow_row, carried)
    _credit(space, at, day.components, flows, component, locate(day.components, component, 0, 0, k, 0), 1)


@routine
def _drain_exits(
    space: Array, day: Trellis, at: Layout, batch: Batch, state: int, bundle: int, k: int, row: int
) -> None:
    """Put in `row` the mass of all the exits that a bundle feeds."""
    count, stride = extent(day, at, day.bundles[bundle, ANCHOR] >= 0)
    clear(space, row, stride)
    for exit_ in range(len(day.exits)):
        if not day.feeds[bundle, exit_]:
            continue
        anchor = day.exits[exit_, ANCHOR]
        leaving = leaving_row(at, exit_layer(day, state, day.bundles[bundle, TOUR], exit_), exit_, k)
        if anchor >= 0 and day.bundles[bundle, ANCHOR] < 0:
            scatter_add(space, row, batch.zones[anchor], batch.lanes[0], load(space, leaving))
        else:
            add_row(space, row, leaving, count)


@routine
def _clear_exits(space: Array, day: Trellis, at: Layout, batch: Batch, state: int, first: int, end: int) -> None:
    for layer in range(state * day.tours, (state + 1) * day.tours):
        for exit_ in range(len(day.exits) if batch.window[layer, 1] >= 0 else 0):
            for k in range(first, end):
                clear(space, leaving_row(at, layer, exit_, k), extent(day, at, day.exits[exit_, ANCHOR] >= 0)[0])


@routine
def _leave(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, flows: Flows,
    state: int, first: int, end: int,
) -> None:  # fmt: skip
    for bundle in range(len(day.bundles)):
        drained = False
        for trip_type in range(day.bundles[bundle, FIRST], day.bundles[bundle, LAST]):
            if first > batch.live[state, trip_type]:
                continue
            wants = day.components[trip_component(day, trip_type)]
            by_lane = wants[SHARED, WANTS_FLOW] + wants[PERSONAL, WANTS_FLOW] > 0
            for k in range(first, end):
                row, factor = at.sums + (k - first) * at.row, outer_weight(space, day, w.shared, trip_type, k)
                if not drained:
                    _drain_exits(space, day, at, batch, state, bundle, k, row)
                carried = _send(space, day, at, links, w, flows.links, batch, state, trip_type, k, factor, row, by_lane)
                _credit_trips(space, day, at, flows.shared, trip_type, k, carried)
            drained = True


@routine
def _leave_by_nests(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, tree: Tree, seeds: Seeds,
    flows: Flows, state: int, k: int,
) -> None:  # fmt: skip
    for node in range(len(tree.nodes)):
        for zone in range(extent(day, at, tree.nodes[node, ANCHOR] >= 0)[0] if k <= batch.live[state, node] else 0):
            store(space, at.node_flows[node] + zone, no_flow(space))
    seed_nodes(space, seeds, 2 * (k * (len(day.target) // day.tours) + state) + 1)
    for bundle in range(len(day.bundles)):
        node, anchor = day.bundles[bundle, FIRST], day.bundles[bundle, ANCHOR]
        if k > batch.live[state, node]:
            continue
        _drain_exits(space, day, at, batch, state, bundle, k, at.sums)
        row = node_row(day, at, tree, state, node, k)
        for zone in range(extent(day, at, anchor >= 0)[0]):
            value = from_log(space, load_plain(space, row + zone))
            store(space, at.flow_row + zone, plain(load(space, at.sums + zone) * value))
        add_node_flows(space, day, at, tree, batch, node, anchor)
    for node in range(len(tree.nodes) - 1, -1, -1):
        scale = tree.nodes[node, SCALE]
        if k > batch.live[state, node]:
            continue
        if node >= len(day.trip_types):
            flows.scales[scale] += flow_through_nest(space, day, at, tree, batch, state, node, k)
            continue
        masses, row, span = at.node_flows[node], node_row(day, at, tree, state, node, k), day.trip_types[node, SPAN]
        factor, one = outer_weight(space, day, w.shared, node, k), lift(space, fill(space, 1.0))
        carried, slope = mass_of_trip_type(space, masses, row, span, tree.scales[scale], factor)
        flows.scales[scale] += slope
        clear(space, masses + span, int(tree.nodes[node, ANCHOR] < 0))
        _send(space, day, at, links, w, flows.links, batch, state, node, k, one, masses, k < 0)
        _credit_trips(space, day, at, flows.shared, node, k, carried)


@routine
def _send(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, flows: Floats, batch: Batch,
    state: int, trip_type: int, k: int, factor: Any, row: int, by_lane: bool,
) -> Any:  # fmt: skip
    """Send the masses in `row` along a trip type's links. Returns each lane's whole flow, if `by_lane`."""
    fields, index = day.trip_types[trip_type], links.table_at[trip_type, k]
    layer, mark = state * day.tours + fields[TOUR], day.marks * k
    marked, marking = at.marked[layer, fields[PURPOSES]], at.marking[layer, fields[PURPOSES]]
    if fields[ANCHOR] >= 0:
        zones, span, table = batch.zones[fields[ANCHOR]], fields[SPAN], links.tables[index]
        return push_to_anchor(
            space, day, links, w.links, flows, table, zones, span, factor, row, marking + mark, marked + mark
        )
    least, most = reachable(day, batch, layer, fields[PURPOSES], k)
    among = batch.origins[origins_of(day, batch, trip_type, layer, k)]
    return push_links(
        space, day, at, links, w.links, w.rescaled, flows, index, among, factor, row, marking, marked + mark * at.row,
        k, least, most, by_lane,
    )  # fmt: skip


@inline
def _arriving_row(day: Trellis, at: Layout, links: Links, layer: int, arrival_set: int, k: int) -> int:
    anchored = day.arrivals[arrival_set, ANCHOR] >= 0
    return at.arriving[layer, arrival_set] + k % ring_of(day, links, anchored) * extent(day, at, anchored)[1]


@routine
def _arrive(
    space: Array,
    day: Trellis,
    at: Layout,
    links: Links,
    shared: Floats,
    flows: Floats,
    batch: Batch,
    layer: int,
    k: int,
) -> None:
    for stay in range(len(day.anchored)):
        if batch.stays[layer, stay, OPENS] <= k <= batch.stays[layer, stay, UNTIL]:
            if k <= batch.stays[layer, stay, CLOSES]:
                _begin(space, day, at, links, shared, flows, batch, layer, stay, k)
            _stay(space, day, at, shared, flows, batch, layer, stay, k)
    for arrival_set in range(len(day.arrivals)):
        if day.arrivals[arrival_set, ANCHOR] < 0 and has_marks(day, batch, layer, arrival_set, k):
            clear(space, _arriving_row(day, at, links, layer, arrival_set, k), day.zones)


@routine
def _begin(
    space: Array, day: Trellis, at: Layout, links: Links, shared: Floats, flows: Floats, batch: Batch,
    layer: int, stay: int, k: int,
) -> None:  # fmt: skip
    """Add those who begin a stay at k to those who are in it."""
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, day.anchored[stay])
    for zone in range(count):
        store(space, at.spare_row + zone, load(space, DAY_MASS) if day.starts_day[stay] else nothing(space))
    for arrival_set in range(len(day.arrivals)):
        if not day.serves[arrival_set, stay] or not can_arrive(batch, layer, arrival_set, k):
            continue
        anchor, arriving = day.arrivals[arrival_set, ANCHOR], _arriving_row(day, at, links, layer, arrival_set, k)
        if anchor >= 0 and day.anchored[stay]:
            mass = where_equal(space, load(space, arriving), batch.zones[anchor], batch.zones[stay])
            store(space, at.spare_row, load(space, at.spare_row) + mass)
        elif anchor >= 0:
            scatter_add(space, at.spare_row, batch.zones[anchor], batch.lanes[0], load(space, arriving))
        elif day.anchored[stay]:
            mass = gather(space, arriving, batch.zones[stay], batch.lanes[0])
            store(space, at.spare_row, load(space, at.spare_row) + mass)
        else:
            add_row(space, at.spare_row, arriving, count)
    component, staying, values = (
        COMPONENTS_PER_STAY * stay + START,
        at.staying[layer, stay],
        at.stay[layer, stay] + k * stride,
    )
    start = locate(day.components, component, tour, state, k, 0)
    for zone in range(count):
        begun = weight(space, shared, start, zone) * load(space, at.spare_row + zone)
        store(space, staying + zone, load(space, staying + zone) + begun)
        store(space, at.flow_row + zone, plain(begun * load(space, values + zone)))
    _credit(space, at, day.components, flows, component, start, count)


@inline
def _exit_row(day: Trellis, at: Layout, window: Ints, layer: int, stay: int, k: int) -> Any:
    """Return the row that takes the mass of stays that end at k."""
    if day.anchored[stay]:
        return at.exiting[layer, stay] + k
    if k == day.steps:
        return at.closed[layer, stay]
    target = day.target[layer, stay]
    return leaving_row(at, target, day.exit_of[stay], k) if is_open(day, window, target, k) else at.spare_row


@routine
def _stay(
    space: Array, day: Trellis, at: Layout, shared: Floats, flows: Floats, batch: Batch, layer: int, stay: int, k: int
) -> None:
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, day.anchored[stay])
    component, timed = COMPONENTS_PER_STAY * stay, day.timed[stay]
    staying, values, ages = at.staying[layer, stay], at.stay[layer, stay] + k * stride, 0 if timed else 1
    if timed and k <= batch.stays[layer, stay, CLOSES]:
        ages, values = value_by_age(space, day, at, shared, batch, layer, stay, k), at.ages
    for age in range(ages):
        rate = locate(day.components, component + RATE, tour, state, k + age, 0)
        ageing = locate(day.components, component + AGE, tour, state, k + age, age)
        can_end = may_end(space, day, shared, stay, k + age, age)
        leaving = _exit_row(day, at, batch.window, layer, stay, k + age + 1)
        for zone in range(count):
            mass = load(space, staying + zone)
            store(space, at.flow_row + zone, plain(mass * load(space, values + age * stride + zone)))
            factor = weight(space, shared, rate, zone)
            if timed:
                factor = factor * weight(space, shared, ageing, zone)
            mass = mass * factor
            store(space, staying + zone, mass)
            store(space, leaving + zone, load(space, leaving + zone) + (can_end * mass if timed else mass))
        _credit(space, at, day.components, flows, component + RATE, rate, count)
        if timed:
            _credit(space, at, day.components, flows, component + AGE, ageing, count)
    if timed and ages:
        clear(space, staying, count)
    ended, target, exit_ = (
        _exit_row(day, at, batch.window, layer, stay, k + 1),
        day.target[layer, stay],
        day.exit_of[stay],
    )
    if k + 1 == day.steps and day.ends_day[stay]:
        close = locate(day.components, component + CLOSE, tour, state, 0, 0)
        for zone in range(count):
            store(space, at.flow_row + zone, plain(load(space, ended + zone) * weight(space, shared, close, zone)))
        _credit(space, at, day.components, flows, component + CLOSE, close, count)
    elif day.anchored[stay] and is_open(day, batch.window, target, k + 1):
        leaving = leaving_row(at, target, exit_, k + 1)
        if day.exits[exit_, ANCHOR] >= 0:
            add_row(space, leaving, ended, 1)
        else:
            scatter_add(space, leaving, batch.zones[stay], batch.lanes[side_of(batch, target)], load(space, ended))
