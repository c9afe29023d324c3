"""The forward sweep. A mass F starts at (the lane's weight) / Z, and F times a backward value is an expected flow."""

import math
from typing import Any

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import (
    AGE,
    CLOSES,
    COMPONENTS_PER_ACTIVITY,
    END,
    FROM_HOME,
    OPENS,
    PERSONAL,
    PERSONAL_WEIGHTS,
    PURPOSES,
    RATE,
    SHARED,
    START,
    TOTAL,
    UNTIL,
    WANTS_FLOW,
    Batch,
    Flows,
    Gather,
    Layout,
    Links,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.backward import (
    clear_leaving,
    extent,
    leaving_row,
    load_personal_weights,
    open_pair,
    runs_in,
    trip_type_component,
    value_by_age,
)
from logsum.dayplan.kernels.lanes import (
    in_logs,
    load,
    load_plain,
    no_flow,
    peek,
    plain,
    poke,
    store,
    total,
    width_of,
)
from logsum.dayplan.kernels.rows import Cursor, clear, gather, is_open, locate, scatter_add, side_of, weight
from logsum.dayplan.kernels.trips import push
from logsum.run.compile import inline, kernel, routine


@kernel
def sweep_forward(
    space: Array,
    day: Trellis,
    at: Layout,
    links: Links,
    w: Weights,
    personal: Gather,
    batch: Batch,
    masses: Floats,
    flows: Flows,
) -> None:
    """After `sweep_backward`, add the flows of each lane, times its mass, to `flows`."""
    if batch.begin == 0 and batch.stays[0, 0, OPENS] != 0:
        return
    _reset(space, day, at, links, personal, batch)
    if batch.begin > 0:
        load_personal_weights(space, w.personal, personal, batch.groups)
    for lane in range(0 if batch.begin > 0 else width_of(space)):
        whole = peek(space, TOTAL, lane)
        if in_logs(space) and masses[lane] > 0 and whole > -math.inf:
            poke(space, at.staying[0, 0], lane, math.log(masses[lane]) - whole)
        elif not in_logs(space) and whole > 0:
            poke(space, at.staying[0, 0], lane, masses[lane] / whole)
    for k in range(day.steps):
        for layer in range(batch.begin, batch.end):
            for activity in range(len(day.anchored)):
                if batch.stays[layer, activity, OPENS] <= k <= batch.stays[layer, activity, UNTIL]:
                    _stay(space, day, at, w.shared, flows.shared, batch, layer, activity, k, k % (links.longest + 1))
            if batch.window[layer, 0] <= k <= batch.window[layer, 1]:
                for purposes in range(len(day.serves)):
                    clear(space, at.arriving[layer, purposes] + k % (links.longest + 1) * at.row, day.zones)
        for layer in range(batch.begin, batch.begin if k % 2 else batch.end):
            _leave(space, day, at, links, w, batch, flows, layer, k)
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
        clear(space, at.opening[layer], 2)
        if batch.begin == 0:
            clear_leaving(space, at, batch.window, layer)
        for purposes in range(len(day.serves)):
            clear(space, at.arriving[layer, purposes], (links.longest + 1) * at.row)
        for activity in range(len(day.anchored)):
            clear(space, at.staying[layer, activity], extent(day, at, activity)[0])
            if day.anchored[activity]:
                clear(space, at.exiting[layer, activity], day.steps + 1)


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
def _leave(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, flows: Flows, layer: int, pair: int
) -> None:
    first, end = open_pair(batch.window, layer, pair)
    for turn in range(2 * len(day.trip_types)):
        from_home, trip_type = divmod(turn, len(day.trip_types))
        component, purposes = trip_type_component(day, trip_type), day.trip_types[trip_type, PURPOSES]
        for k in range(first, end):
            leaving = leaving_row(at, layer, k)
            if from_home and trip_type == 0:  # the modes that cannot open this tour have gone: add those who leave home
                scatter_add(space, leaving, batch.zones[0], batch.lanes[0], load(space, at.opening[layer] + k % 2))
                clear(space, at.opening[layer] + k % 2, 1)
            if not runs_in(day, batch, trip_type, layer) or day.trip_types[trip_type, FROM_HOME] != from_home:
                continue
            cursor = locate(day.components, component, 0, 0, k, 0)
            carried = push(
                space,
                links,
                w.links,
                flows.links,
                links.tables[links.table_at[trip_type, k]],
                batch.origins[int(k >= batch.flexible[layer])],
                weight(space, w.shared, cursor, 0),
                leaving,
                at.arriving[layer, purposes],
                at.arrive[layer, purposes] + k * at.row,
                at.row,
                k,
                batch.window[layer, 1] - k,
                day.components[component, SHARED, WANTS_FLOW] + day.components[component, PERSONAL, WANTS_FLOW] > 0,
            )
            store(space, at.flow_row, carried)
            _credit(space, at, day.components, flows.shared, component, cursor, 1)
    for k in range(first, end):
        clear(space, leaving_row(at, layer, k), day.zones)


@inline
def _exit_row(day: Trellis, at: Layout, window: Ints, layer: int, activity: int, k: int) -> Any:
    """Where the mass of stays that end at k goes."""
    if day.anchored[activity]:
        return at.exiting[layer, activity] + k
    target = day.target[layer, activity]
    return leaving_row(at, target, k) if is_open(window, target, k) else at.spare_row


@routine
def _stay(
    space: Array,
    day: Trellis,
    at: Layout,
    shared: Floats,
    flows: Floats,
    batch: Batch,
    layer: int,
    activity: int,
    k: int,
    ring_row: int,
) -> None:
    state, tour = divmod(layer, day.tours)
    count, stride = extent(day, at, activity)
    component, timed = COMPONENTS_PER_ACTIVITY * activity, day.timed[activity]
    staying, values = at.staying[layer, activity], at.stay[layer, activity] + k * stride
    ages = 0 if timed else 1
    if k <= batch.stays[layer, activity, CLOSES]:
        start = locate(day.components, component + START, tour, state, k, 0)
        for purposes in range(len(day.serves)):
            if not day.serves[purposes, activity]:
                continue
            arriving = at.arriving[layer, purposes] + ring_row * at.row
            if day.anchored[activity]:
                store(space, at.spare_row, gather(space, arriving, batch.zones[activity], batch.lanes[0]))
                arriving = at.spare_row
            for zone in range(count):
                begun = weight(space, shared, start, zone) * load(space, arriving + zone)
                store(space, staying + zone, load(space, staying + zone) + begun)
                store(space, at.flow_row + zone, plain(begun * load(space, values + zone)))
            _credit(space, at, day.components, flows, component + START, start, count)
        if timed:
            ages, values = value_by_age(space, day, at, shared, batch, layer, activity, k), at.ages
    for age in range(ages):
        rate = locate(day.components, component + RATE, tour, state, k + age, 0)
        ageing = locate(day.components, component + AGE, tour, state, k + age, age)
        can_end = weight(space, shared, locate(day.components, component + END, 0, 0, 0, age), 0)
        leaving = _exit_row(day, at, batch.window, layer, activity, k + age + 1)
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
    if day.anchored[activity]:
        first, mass = day.target[layer, activity], load(space, at.exiting[layer, activity] + k + 1)
        for target in range(first, first + (day.tours if activity == 0 else 1)):
            if not is_open(batch.window, target, k + 1):
                continue
            if activity == 0:
                homes = at.opening[target] + (k + 1) % 2
                store(space, homes, load(space, homes) + mass)
            else:
                leaving = leaving_row(at, target, k + 1)
                scatter_add(space, leaving, batch.zones[activity], batch.lanes[side_of(batch, target)], mass)
