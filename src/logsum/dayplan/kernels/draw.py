"""This module draws whole days exactly, from a finished backward sweep.

Each decision takes one uniform number and runs through its options in an order that the model alone fixes, so a
day depends neither on the other lanes nor on the tiles. Where rounding leaves a remainder, it goes to the last
possible option.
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
    ANCHOR,
    ARRIVE,
    BY_MODE,
    BY_STEP,
    CLOSES,
    COMPONENTS_PER_STAY,
    DEPART,
    DESTINATION,
    END,
    FIRST,
    IN_TOUR,
    LAST,
    LONGEST,
    MODE,
    OPENS,
    OPENS_TOUR,
    ORIGIN,
    PAIRS,
    PERSONAL,
    PLAN,
    PREVIOUS,
    PURPOSES,
    RATE,
    SCALE,
    SHARED,
    SHORTEST,
    START,
    TOTAL,
    TOUR,
    UNTIL,
    Batch,
    Layout,
    Links,
    Tree,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.backward import exit_layer
from logsum.dayplan.kernels.lanes import in_logs, peek
from logsum.dayplan.kernels.lists import listed_weight
from logsum.dayplan.kernels.nests import arrive_rows, node_row
from logsum.dayplan.kernels.rows import (
    Cursor,
    as_plain,
    exit_row,
    extent,
    locate,
    reachable,
    side_of,
    tile_count,
    times,
    trip_component,
)
from logsum.dayplan.kernels.tiles import tile_of
from logsum.dayplan.kernels.trips import segment
from logsum.run.compile import inline, kernel, routine

for _function in (mix, open_stream, uniform):
    register_jitable(_function)

_NESTED_DECISIONS = 4  # the activity, the group, the mode and the arrival step


@inline
def _inverse(space: Array, value: float) -> float:
    return -value if in_logs(space) else 1 / value


@inline
def _share(space: Array, value: float, inverse: float) -> float:
    return as_plain(space, times(space, value, inverse))


@inline
def lane_weight(space: Array, shared: Floats, at: Cursor, zone: int, lane: int) -> float:
    return times(space, shared[at[0] + zone * at[1]], peek(space, at[2] + zone * at[3], lane))


@inline
def may_take(day: Trellis, batch: Batch, trip_type: int, stay: int, layer: int, k: int) -> bool:
    """Tell whether a trip type can follow a stay that is left into `layer` at k."""
    state, tour = divmod(layer, day.tours)
    fits = day.exits[day.exit_of[stay], OPENS_TOUR] > 0 or day.trip_types[trip_type, TOUR] == tour
    return fits and day.uses[trip_type, stay] and k <= batch.live[state, trip_type]


@kernel
def draw_days(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, tree: Tree | None,
    lanes: Ints, keys: Array, seed: Any, first_plan: int, trips: Ints,
) -> int:  # fmt: skip
    """Draw a day for each of `lanes`, from the stream of its key. Returns the rows filled in `trips`."""
    filled = 0
    for plan in range(len(lanes)):
        lane, stream, layer, k = lanes[plan], open_stream(keys[plan], seed), np.intp(0), np.intp(0)
        stay, zone = draw_first_stay(space, day, at, w.shared, batch, lane, uniform(stream, 3 * day.steps))
        while True:
            depart = _draw_end(space, day, at, w.shared, batch, lane, layer, stay, k, zone, uniform(stream, 3 * k))
            if depart == day.steps:
                break
            left, target = uniform(stream, 3 * k + 1), day.target[layer, stay]
            source = batch.lanes[side_of(batch, layer), lane]
            whole = peek(
                space,
                exit_row(day, at, batch.window, layer, stay, depart) + (0 if day.anchored[stay] else zone),
                source,
            )
            if tree is not None:
                trip_type, arrive, destination = _draw_nested_trip(
                    space, day, at, links, w, batch, tree, lane, target, stay, depart, zone, whole, left, stream
                )
            else:
                trip_type, arrive, destination = _draw_trip(
                    space, day, at, links, w, batch, lane, target, stay, depart, zone, whole, left
                )
            fields, trip, left = day.trip_types[trip_type], trips[filled], uniform(stream, 3 * k + 2)
            layer, trip[PREVIOUS] = target - target % day.tours + fields[TOUR], stay
            stay = _draw_activity(
                space, day, at, w.shared, batch, lane, layer, fields[PURPOSES], arrive, destination, left
            )
            trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN] = first_plan + plan, depart, arrive, zone
            trip[DESTINATION], trip[BY_MODE], trip[ACTIVITY], trip[IN_TOUR] = (
                destination,
                fields[MODE],
                stay,
                fields[TOUR],
            )
            filled, k, zone = filled + 1, arrive, destination
    return filled


@inline
def begin_value(
    space: Array,
    day: Trellis,
    at: Layout,
    shared: Floats,
    batch: Batch,
    lane: int,
    layer: int,
    stay: int,
    k: int,
    place: int,
) -> float:
    """Return the value of beginning a stay. `place` is its zone, or 0 if it is anchored."""
    state, tour = divmod(layer, day.tours)
    start = locate(day.components, COMPONENTS_PER_STAY * stay + START, tour, state, k, 0)
    row = at.stay[layer, stay] + k * extent(day, at, day.anchored[stay])[1]
    value = peek(space, row + place, batch.lanes[side_of(batch, layer), lane])
    return times(space, lane_weight(space, shared, start, place, lane), value)


@routine
def draw_first_stay(
    space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch, lane: int, left: float
) -> tuple[int, int]:
    """Draw the stay type and the zone in which a day starts."""
    chosen: Any
    chosen, inverse = (np.intp(0), batch.zones[0, lane]), _inverse(space, peek(space, TOTAL, lane))
    if batch.stays[0, 0, OPENS] == 0:
        left -= _share(space, peek(space, at.stay[0, 0], lane), inverse)
    for stay in range(len(day.anchored)):
        if not day.starts_day[stay] or batch.stays[0, stay, OPENS] != 0:
            continue
        for place in range(extent(day, at, day.anchored[stay])[0]):
            if left < 0:
                return chosen
            share = _share(space, begin_value(space, day, at, shared, batch, lane, 0, stay, 0, place), inverse)
            if share > 0:
                chosen, left = (stay, batch.zones[stay, lane] if day.anchored[stay] else place), left - share
    return chosen


@routine
def _draw_end(
    space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch,
    lane: int, layer: int, stay: int, begun: int, zone: int, left: float,
) -> int:  # fmt: skip
    state, tour = divmod(layer, day.tours)
    component, place = COMPONENTS_PER_STAY * stay, 0 if day.anchored[stay] else zone
    ages = min(batch.longest[stay], batch.stays[layer, stay, UNTIL] + 1 - begun)
    source, timed = batch.lanes[side_of(batch, layer), lane], day.timed[stay]
    value = peek(space, at.stay[layer, stay] + begun * extent(day, at, day.anchored[stay])[1] + place, source)
    mass, chosen = _inverse(space, value), day.steps
    rate, fields = locate(day.components, component + RATE, tour, state, 0, 0), day.components[component + RATE]
    rate = (rate[0] + place * rate[1], fields[SHARED, BY_STEP], rate[2] + place * rate[3], fields[PERSONAL, BY_STEP])
    for age in range(ages):
        k = begun + age
        factor = lane_weight(space, shared, rate, k, lane)  # this cursor runs along k
        leave = peek(space, exit_row(day, at, batch.window, layer, stay, k + 1) + place, source)
        if timed:
            ageing = locate(day.components, component + AGE, tour, state, k, age)
            factor = times(space, factor, lane_weight(space, shared, ageing, place, lane))
            if k + 1 < day.steps:
                can_end = locate(day.components, component + END, 0, 0, 0, age)
                leave = times(space, leave, lane_weight(space, shared, can_end, 0, lane))
        mass = times(space, mass, factor)
        share = _share(space, leave, mass)
        if share > 0:
            chosen, left = k + 1, left - share
            if left < 0:
                break
    return chosen


@routine
def _draw_listed(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, table: Ints,
    marked: int, lane: int, k: int, steps: int, origin: int, anchor: int, scale: float, left: float,
) -> tuple[int, float]:  # fmt: skip
    """Do as `_draw_link` does, for a list of trips to the zone `anchor`, or with -1 to any."""
    count, stride = extent(day, at, anchor >= 0)
    found, none = -1, -math.inf if in_logs(space) else 0.0
    for beyond in range(day.marks):
        row = marked + (day.marks * (k + steps) + beyond) * stride
        for place in range(count):
            zone = max(anchor, place)
            link = listed_weight(space, day, links, weights, table, origin, zone, day.marks * steps + beyond)
            share = _share(space, times(space, link, peek(space, row + place, lane)), scale) if link > none else 0.0
            found, left = beyond * at.row + zone if share > 0 else found, left - share
            if left < 0:
                return found, left
    return found, left


@inline
def _draw_link(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, batch: Batch,
    lane: int, state: int, trip_type: int, k: int, steps: int, origin: int, scale: float, left: float,
) -> tuple[Any, float]:  # fmt: skip
    """Take the shares of a trip type's trips of so many whole steps off `left`.

    Also returns the last of them, as its zone plus `Layout.row` for each mark beyond the whole steps, or -1.
    """
    fields, table = day.trip_types[trip_type], links.table_at[trip_type, k]
    layer, found = state * day.tours + fields[TOUR], -1
    marked, source = at.marked[layer, fields[PURPOSES]], batch.lanes[side_of(batch, layer), lane]
    if links.tables[table, PAIRS] >= 0:
        anchor = batch.zones[fields[ANCHOR], lane] if fields[ANCHOR] >= 0 else -1
        own = links.tables[table]
        return _draw_listed(space, day, at, links, weights, own, marked, source, k, steps, origin, anchor, scale, left)
    tile, place = divmod(links.places[table, origin], tile_of(space))
    first, last = segment(links, links.tables[table], tile_count(space, day), steps, tile)
    marked += (k + steps) * at.row
    for row in range(first, last):
        value = peek(space, marked + links.destinations[np.uintp(row)], source)
        share = _share(space, times(space, weights[np.uintp(tile_of(space) * row + place)], value), scale)
        found, left = row if share > 0 else found, left - share
        if left < 0:
            break
    return np.intp(links.destinations[found]) if found >= 0 else found, left


@inline
def _lengths(day: Trellis, links: Links, batch: Batch, state: int, trip_type: int, k: int) -> tuple[int, int]:
    """Return the shortest and the longest trip of a type that can be made at k, in whole steps."""
    fields, table = day.trip_types[trip_type], links.table_at[trip_type, k]
    least, most = reachable(day, batch, state * day.tours + fields[TOUR], fields[PURPOSES], k)
    return max(least, links.tables[table, SHORTEST]), min(most, links.tables[table, LONGEST])


@routine
def _draw_trip(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch,
    lane: int, layer: int, stay: int, k: int, origin: int, whole: float, left: float,
) -> tuple[int, int, int]:  # fmt: skip
    state, inverse = layer // day.tours, _inverse(space, whole)
    chosen: Any = (np.intp(0), day.steps - 1, origin)
    for steps in range(day.shortest, links.longest + 1):  # near zones first: they are the likelier
        for index in range(len(day.trip_types)):
            trip_type = day.draw_order[index]
            if not may_take(day, batch, trip_type, stay, layer, k):
                continue
            least, most = _lengths(day, links, batch, state, trip_type, k)
            if not least <= steps <= most:
                continue
            factor = lane_weight(
                space, w.shared, locate(day.components, trip_component(day, trip_type), 0, 0, k, 0), 0, lane
            )
            if factor == (-math.inf if in_logs(space) else 0.0):
                continue
            scale = times(space, factor, inverse)
            found, left = _draw_link(
                space, day, at, links, w.links, batch, lane, state, trip_type, k, steps, origin, scale, left
            )
            if found >= 0:
                chosen = (trip_type, k + steps, found)
            if left < 0:
                return chosen
    return chosen


@inline
def _node_value(
    space: Array,
    day: Trellis,
    at: Layout,
    tree: Tree,
    batch: Batch,
    lane: int,
    state: int,
    node: int,
    k: int,
    zone: int,
) -> float:
    if k > batch.live[state, node]:
        return -math.inf
    return peek(space, node_row(day, at, tree, state, node, k) + (zone if tree.nodes[node, ANCHOR] < 0 else 0), lane)


@routine
def _draw_nested_trip(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, tree: Tree,
    lane: int, layer: int, stay: int, k: int, origin: int, whole: float, for_link: float, stream: Any,
) -> tuple[Any, int, int]:  # fmt: skip
    state, exit_, number = layer // day.tours, day.exit_of[stay], 3 * day.steps + 1 + _NESTED_DECISIONS * k
    node, left, above = np.intp(0), uniform(stream, number), whole if in_logs(space) else math.log(whole)
    for bundle in range(len(day.bundles)):
        option = day.bundles[bundle, FIRST]
        if left >= 0 and day.feeds[bundle, exit_] and exit_layer(day, state, day.bundles[bundle, TOUR], exit_) == layer:
            share = math.exp(_node_value(space, day, at, tree, batch, lane, state, option, k, origin) - above)
            node, left = option if share > 0 else node, left - share
    while node >= len(day.trip_types):
        number += 1
        fields, left = tree.nodes[node], uniform(stream, number)
        above = _node_value(space, day, at, tree, batch, lane, state, node, k, origin)
        for index in range(fields[FIRST], fields[LAST]):
            value = _node_value(space, day, at, tree, batch, lane, state, tree.children[index], k, origin)
            if left >= 0 and value > -math.inf:
                node, left = tree.children[index], left - math.exp((value - above) / tree.scales[fields[SCALE]])

    fields = day.trip_types[node]
    outer = lane_weight(space, w.shared, locate(day.components, trip_component(day, node), 0, 0, k, 0), 0, lane)
    above = _node_value(space, day, at, tree, batch, lane, state, node, k, origin)
    scale = ((outer if in_logs(space) else math.log(outer)) - above) / tree.scales[fields[SCALE]]
    scale = scale if in_logs(space) else math.exp(scale)
    least, most = _lengths(day, links, batch, state, node, k)
    arrive, cell = k + least, origin
    for steps in range(least, most + 1):
        found, for_link = _draw_link(
            space, day, at, links, w.links, batch, lane, state, node, k, steps, origin, scale, for_link
        )
        if found >= 0:
            arrive, cell = k + steps, found
        if for_link < 0:
            break

    late, destination = cell // at.row / day.marks, cell % at.row
    now, then = arrive_rows(day, at, batch, state * day.tours + fields[TOUR], fields[PURPOSES], arrive)
    place = 0 if fields[ANCHOR] >= 0 else destination
    odds = _share(space, peek(space, then + place, lane), _inverse(space, peek(space, now + place, lane)))
    luck = uniform(stream, 3 * day.steps + _NESTED_DECISIONS * (k + 1))
    return node, arrive + (late > 0 and luck >= (1 - late) / (1 - late + late * odds)), destination


@routine
def _draw_activity(
    space: Array, day: Trellis, at: Layout, shared: Floats, batch: Batch,
    lane: int, layer: int, arrival_set: int, k: int, zone: int, left: float,
) -> int:  # fmt: skip
    row = at.arrive[layer, arrival_set] + (k if day.arrivals[arrival_set, ANCHOR] >= 0 else k * at.row + zone)
    inverse, chosen = _inverse(space, peek(space, row, batch.lanes[side_of(batch, layer), lane])), 0
    for stay in range(len(day.anchored)):
        if (
            not day.serves[arrival_set, stay]
            or not batch.stays[layer, stay, OPENS] <= k <= batch.stays[layer, stay, CLOSES]
        ):
            continue
        if day.anchored[stay] and batch.zones[stay, lane] != zone:
            continue
        value = begin_value(space, day, at, shared, batch, lane, layer, stay, k, 0 if day.anchored[stay] else zone)
        share = _share(space, value, inverse)
        if share > 0:
            chosen, left = stay, left - share
            if left < 0:
                break
    return chosen
