"""This module computes the nested choice on leaving a stay, and its adjoint. With s a node's scale:

    marked[mark, d] = ((1 - q) arrive[k, d] + q arrive[k + 1, d]) ** (1 / s)      where mark = k + q
    V(trip type)    = its utility that reads no zone + s log sum over links of  w * marked
    V(nest)         = s log sum over children of  exp(V(child) / s)

The sum over links is the plain model's product, with w = (the mark's weight) * exp(utility / s). Nodes hold V itself,
so only `marked` can leave the range of float64. Going forward, a node's flow is split by its children's shares.
"""

import math
from typing import Any

from logsum.core.arrays import Array
from logsum.dayplan.kernels.arguments import (
    ANCHOR,
    FIRST,
    HIGHEST,
    LAST,
    LOWEST,
    SCALE,
    SPARE,
    Batch,
    Layout,
    Links,
    Seeds,
    Tree,
    Trellis,
)
from logsum.dayplan.kernels.lanes import (
    exp_of,
    fill,
    from_log,
    in_logs,
    larger,
    lift,
    load,
    load_plain,
    log_of,
    no_flow,
    nothing,
    over,
    peek,
    plain,
    poke,
    smaller_unless_zero,
    store,
    total,
    width_of,
)
from logsum.dayplan.kernels.rows import extent, gather, plus, ring_of, settle
from logsum.run.compile import inline, routine

_LEEWAY = 1e50  # a mark may be so much smaller than other values, since only a link's weight multiplies it
_FAR_BELOW = -1e300  # stands in for the log of nothing where that is multiplied by a flow of 0


@inline
def node_row(day: Trellis, at: Layout, tree: Tree, state: int, node: int, k: int) -> int:
    return at.nodes[state, node] + k * extent(day, at, tree.nodes[node, ANCHOR] >= 0)[1]


@inline
def arrive_rows(day: Trellis, at: Layout, batch: Batch, layer: int, arrival_set: int, k: int) -> tuple[int, int]:
    """Return the values of arriving at k and at k + 1."""
    stride = extent(day, at, day.arrivals[arrival_set, ANCHOR] >= 0)[1]
    first, last = batch.arrivals[layer, arrival_set, 0], batch.arrivals[layer, arrival_set, 1]
    row = at.arrive[layer, arrival_set] + k * stride
    return row if k >= first else at.empty_row, row + stride if k < last else at.empty_row


@routine
def value_marks(
    space: Array, day: Trellis, at: Layout, tree: Tree, batch: Batch, layer: int, arrival_set: int, k: int
) -> None:
    """Fill in `marked` from step k to before k + 1."""
    count, stride = extent(day, at, day.arrivals[arrival_set, ANCHOR] >= 0)
    now, then = arrive_rows(day, at, batch, layer, arrival_set, k)
    inverse = fill(space, 1 / tree.scales[day.arrivals[arrival_set, SCALE]])
    lowest, highest, leeway = load(space, LOWEST), load(space, HIGHEST), lift(space, fill(space, _LEEWAY))
    for mark in range(day.marks):
        early, late = lift(space, fill(space, 1 - mark / day.marks)), lift(space, fill(space, mark / day.marks))
        row = at.marked[layer, arrival_set] + (day.marks * k + mark) * stride
        for zone in range(count):  # one loop for each function, so that its calls overlap
            store(space, row + zone, log_of(early * load(space, now + zone) + late * load(space, then + zone)))
        for zone in range(count):
            value = from_log(space, load_plain(space, row + zone) * inverse)
            store(space, row + zone, value)
            lowest, highest = smaller_unless_zero(lowest, value * leeway), larger(highest, value)
    store(space, LOWEST, lowest)
    store(space, HIGHEST, highest)


@routine
def flow_from_marks(
    space: Array, day: Trellis, at: Layout, links: Links, tree: Tree, batch: Batch, layer: int, arrival_set: int, k: int
) -> float:
    """Pass the mass at those marks on to the arrivals at k and k + 1. Returns the slope in the marks' scale."""
    anchored = day.arrivals[arrival_set, ANCHOR] >= 0
    (count, stride), ring = extent(day, at, anchored), ring_of(day, links, anchored)
    now, then = arrive_rows(day, at, batch, layer, arrival_set, k)
    sooner = at.arriving[layer, arrival_set] + k % ring * stride
    later = at.arriving[layer, arrival_set] + (k + 1) % ring * stride
    slope = no_flow(space)
    for mark in range(day.marks):
        early, late = lift(space, fill(space, 1 - mark / day.marks)), lift(space, fill(space, mark / day.marks))
        row = at.marked[layer, arrival_set] + (day.marks * k + mark) * stride
        masses = at.marking[layer, arrival_set] + (k % ring * day.marks + mark) * stride
        for zone in range(count):
            value = load(space, row + zone)
            flow = load(space, masses + zone) * value
            mass = over(flow, early * load(space, now + zone) + late * load(space, then + zone))
            store(space, sooner + zone, load(space, sooner + zone) + early * mass)
            store(space, later + zone, load(space, later + zone) + late * mass)
            store(space, masses + zone, nothing(space))
            slope += plain(flow) * larger(fill(space, _FAR_BELOW), log_of(value))
    return -total(slope)


@routine
def value_trip_type(space: Array, row: int, count: int, scale: float, factor: Any) -> None:
    """Turn a row of sums over links into values."""
    store(space, SPARE, factor)
    settle(space, SPARE, 1)
    outer = log_of(factor)
    for zone in range(count):
        store(space, row + zone, outer + fill(space, scale) * log_of(load(space, row + zone)))


@routine
def mass_of_trip_type(space: Array, flows: int, row: int, count: int, scale: float, factor: Any) -> tuple[Any, float]:
    """Turn a row of flows into the masses for its links. Returns each lane's whole flow, and the slope in the scale."""
    outer, inverse, carried, slope = log_of(factor), fill(space, 1 / scale), no_flow(space), no_flow(space)
    for zone in range(count):
        flow = load_plain(space, flows + zone)
        summed = larger(fill(space, _FAR_BELOW), (load_plain(space, row + zone) - outer) * inverse)
        store(space, flows + zone, over(lift(space, flow), from_log(space, summed)))
        carried += flow
        slope += flow * summed
    return carried, total(slope)


@inline
def _child_row(
    space: Array, day: Trellis, at: Layout, tree: Tree, batch: Batch, state: int, node: int, child: int, k: int
) -> int:
    """Return a child's values as its parent sees them. An anchored node reads each lane's own zone."""
    row, anchor = node_row(day, at, tree, state, child, k), tree.nodes[node, ANCHOR]
    if anchor < 0 or tree.nodes[child, ANCHOR] >= 0:
        return row
    store(space, at.spare_row, gather(space, row, batch.zones[anchor], batch.lanes[0]))
    return at.spare_row


@routine
def value_nest(space: Array, day: Trellis, at: Layout, tree: Tree, batch: Batch, state: int, node: int, k: int) -> None:
    fields, row = tree.nodes[node], node_row(day, at, tree, state, node, k)
    count, scale = extent(day, at, fields[ANCHOR] >= 0)[0], tree.scales[fields[SCALE]]
    for zone in range(count):
        store(space, row + zone, fill(space, -math.inf))
        store(space, at.sums + zone, no_flow(space))
    for summing in range(2):  # first the largest child, then the sum relative to that
        for index in range(fields[FIRST], fields[LAST]):
            if k > batch.live[state, tree.children[index]]:
                continue
            child = _child_row(space, day, at, tree, batch, state, node, tree.children[index], k)
            for zone in range(count):
                top, value = load_plain(space, row + zone), load_plain(space, child + zone)
                if summing:
                    share = exp_of((value - top) * fill(space, 1 / scale))
                    store(space, at.sums + zone, load_plain(space, at.sums + zone) + share)
                else:
                    store(space, row + zone, larger(top, value))
    for zone in range(count):
        soft = fill(space, scale) * log_of(load_plain(space, at.sums + zone))
        store(space, row + zone, load_plain(space, row + zone) + soft)


@routine
def flow_through_nest(
    space: Array, day: Trellis, at: Layout, tree: Tree, batch: Batch, state: int, node: int, k: int
) -> float:
    """Split a nest's flow among its children. Returns the slope in its scale, which is the flow times the entropy."""
    fields, row, slope = tree.nodes[node], node_row(day, at, tree, state, node, k), no_flow(space)
    count, inverse = extent(day, at, fields[ANCHOR] >= 0)[0], fill(space, 1 / tree.scales[fields[SCALE]])
    for index in range(fields[FIRST], fields[LAST]):
        child = tree.children[index]
        if k > batch.live[state, child]:
            continue
        values = _child_row(space, day, at, tree, batch, state, node, child, k)
        for zone in range(count):
            log_share = (load_plain(space, values + zone) - load_plain(space, row + zone)) * inverse
            flow = load_plain(space, at.node_flows[node] + zone) * exp_of(log_share)
            slope += flow * larger(fill(space, _FAR_BELOW), log_share)
            store(space, at.flow_row + zone, flow)
        add_node_flows(space, day, at, tree, batch, child, fields[ANCHOR])
    return -total(slope)


@routine
def add_node_flows(space: Array, day: Trellis, at: Layout, tree: Tree, batch: Batch, node: int, anchor: int) -> None:
    """Add the row at `flow_row`, which is in the zone of `anchor` or else in all zones, to a node's flows."""
    row = at.node_flows[node]
    if anchor >= 0 and tree.nodes[node, ANCHOR] < 0:
        for lane in range(width_of(space)):
            cell = row + batch.zones[anchor, lane]
            poke(space, cell, lane, peek(space, cell, lane) + peek(space, at.flow_row, lane))
        return
    for zone in range(extent(day, at, anchor >= 0)[0]):
        store(space, row + zone, load_plain(space, row + zone) + load_plain(space, at.flow_row + zone))


@routine
def seed_marks(space: Array, seeds: Seeds, turn: int) -> None:
    for index in range(seeds.starts[turn], seeds.starts[turn + 1]):
        cell, lane, slope = seeds.cells[index], seeds.lanes[index], seeds.slopes[index]
        value = peek(space, seeds.sources[index], lane)
        mass = math.log(slope) - value if in_logs(space) else slope / value
        poke(space, cell, lane, plus(space, peek(space, cell, lane), mass))


@routine
def seed_nodes(space: Array, seeds: Seeds, turn: int) -> None:
    for index in range(seeds.starts[turn], seeds.starts[turn + 1]):
        cell, lane = seeds.cells[index], seeds.lanes[index]
        poke(space, cell, lane, peek(space, cell, lane) + seeds.slopes[index])
