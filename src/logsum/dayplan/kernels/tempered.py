"""This module draws days at a temperature, and computes their probabilities.

The first decision is the day's first stay. After each step of a stay, one is taken among "stay one more step" and every
(mode, zone, arrival step, activity). Each has a probability proportional to exp(Q / temperature), with Q from the
backward sweep. The same walk, told which decisions to take, gives an observed plan's probability. All here is in logs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    AGE,
    ANCHOR,
    ARRIVE,
    BY_MODE,
    CLOSES,
    COMPONENTS_PER_STAY,
    DEPART,
    DESTINATION,
    END,
    IN_TOUR,
    LONGEST,
    MODE,
    OPENS,
    ORIGIN,
    PAIRS,
    PLAN,
    PREVIOUS,
    PURPOSES,
    RATE,
    SHORTEST,
    TOUR,
    UNTIL,
    Batch,
    Layout,
    Links,
    Trellis,
    Weights,
)
from logsum.dayplan.kernels.draw import begin_value, lane_weight, may_take
from logsum.dayplan.kernels.lanes import in_logs, peek
from logsum.dayplan.kernels.lists import listed_weight
from logsum.dayplan.kernels.rows import exit_row, extent, locate, reachable, side_of, trip_component
from logsum.dayplan.kernels.tiles import tile_of
from logsum.dayplan.kernels.trips import segment
from logsum.run.compile import inline, kernel, routine
from logsum.run.records import by_address


@by_address
class TemperedWalks(NamedTuple):
    lanes: Ints  # [plan] in runs, so that what is worked out for one lane serves all its plans
    keys: Array
    seed: Any
    temperature: float
    follow: bool  # `trips` holds the plans to take, numbered from 0, and is not filled in
    trips: Ints
    log_q: Floats  # [plan]
    totals: Floats  # scratch [layer, exit, k, zone]: the tempered logsum of all trips
    onward: Floats  # scratch [age]


@inline
def _log(space: Array, value: float) -> float:
    return value if in_logs(space) else math.log(value)


@inline
def _add(one: float, other: float) -> float:
    top = max(one, other)
    return top + math.log1p(math.exp(min(one, other) - top)) if min(one, other) > -math.inf else top


@inline
def _is_given(walks: TemperedWalks, row: int, plan: int) -> Any:
    return row < len(walks.trips) and walks.trips[row, PLAN] == plan


@kernel
def walk_days(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, walks: TemperedWalks
) -> int:
    """Draw or follow each plan, and return the number of trips."""
    row, totals = 0, walks.totals
    for plan in range(len(walks.lanes)):
        lane, stream, log_q = walks.lanes[plan], open_stream(walks.keys[plan], walks.seed), 0.0
        if plan == 0 or lane != walks.lanes[plan - 1]:
            for cell in range(len(totals)):
                totals[cell] = math.nan
        layer, activity, begun, zone = np.intp(0), np.intp(0), np.intp(0), batch.zones[0, lane]
        if day.starts_day[-1]:
            if walks.follow and _is_given(walks, row, plan):
                activity, zone = np.intp(walks.trips[row, PREVIOUS]), np.intp(walks.trips[row, ORIGIN])
            luck = uniform(stream, 2 * day.steps)
            activity, zone, log_q = _first_stay(space, day, at, w, batch, walks, lane, activity, zone, luck)
        while begun < day.steps:
            given = walks.follow and _is_given(walks, row, plan)
            k, ages = begun, _fill_ages(space, day, at, w, batch, lane, layer, activity, begun, zone, walks.onward)
            leaving = total = -math.inf
            for age in range(ages):
                k = begun + age + 1
                if k == day.steps:
                    break
                staying, leaving = walks.onward[2 * age + 1] / walks.temperature, -math.inf
                if walks.onward[2 * age] > -math.inf:
                    cell = day.target[layer, activity] * len(day.exits) + day.exit_of[activity]
                    cell = (cell * day.steps + k) * day.zones + zone
                    if math.isnan(totals[cell]):
                        totals[cell] = _trips(
                            space, day, at, links, w, batch, walks, lane, layer, activity, k, zone, 0.0, math.inf, -1
                        )[0]
                    leaving = totals[cell]
                total = _add(staying, leaving)
                if walks.follow:
                    if given and walks.trips[row, DEPART] == k:
                        break
                elif staying == -math.inf or uniform(stream, 2 * k) < math.exp(leaving - total):
                    break
                log_q += staying - total
            if k == day.steps:
                break
            left = math.inf if walks.follow else uniform(stream, 2 * k + 1)
            previous = activity
            _, worth, layer, mode, arrive, destination, activity = _trips(
                space, day, at, links, w, batch, walks, lane, layer, previous, k, zone, leaving, left,
                row if walks.follow else -1,
            )  # fmt: skip
            if not walks.follow:
                trip = walks.trips[row]
                trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN] = plan, k, arrive, zone
                trip[DESTINATION], trip[BY_MODE], trip[ACTIVITY] = destination, mode, activity
                trip[IN_TOUR], trip[PREVIOUS] = layer % day.tours, previous
            log_q, row, begun, zone = log_q + worth - total, row + 1, arrive, destination
        walks.log_q[plan] = log_q
    return row


@routine
def _first_stay(
    space: Array, day: Trellis, at: Layout, w: Weights, batch: Batch, walks: TemperedWalks,
    lane: int, stay: int, zone: int, left: float,
) -> tuple[int, int, float]:  # fmt: skip
    """Return the day's first stay, its zone and the log of its chance. If following, they are `stay` and `zone`."""
    total = chosen = -math.inf
    for choosing in range(2):
        for option in range(len(day.anchored)):
            can_start = (option == 0 or day.starts_day[option]) and batch.stays[0, option, OPENS] == 0
            for place in range(extent(day, at, day.anchored[option])[0] if can_start else 0):
                value = peek(space, at.stay[0, 0], lane)  # the first stay at home is no arrival
                if option > 0:
                    value = begin_value(space, day, at, w.shared, batch, lane, 0, option, 0, place)
                worth = _log(space, value) / walks.temperature
                where = batch.zones[option, lane] if day.anchored[option] else place
                if not choosing:
                    total = _add(total, worth)
                elif option == stay and where == zone if walks.follow else left >= 0 and worth > -math.inf:
                    stay, zone, chosen, left = option, where, worth, left - math.exp(worth - total)
    return stay, zone, chosen - total


@routine
def _fill_ages(
    space: Array, day: Trellis, at: Layout, w: Weights, batch: Batch,
    lane: int, layer: int, activity: int, begun: int, zone: int, onward: Floats,
) -> int:  # fmt: skip
    """Fill in the values of leaving and of staying on, for the end of each step of a stay. Return the steps."""
    state, tour = divmod(layer, day.tours)
    component, place, source = (
        COMPONENTS_PER_STAY * activity,
        0 if day.anchored[activity] else zone,
        batch.lanes[side_of(batch, layer), lane],
    )
    ages, staying = min(batch.longest[activity], batch.stays[layer, activity, UNTIL] + 1 - begun), -math.inf
    for age in range(ages - 1, -1, -1):
        k = begun + age
        leaving = peek(space, exit_row(day, at, batch.window, layer, activity, k + 1) + place, source)
        onward[2 * age + 1] = staying
        if day.timed[activity]:
            leaving = _log(space, leaving)
            if k + 1 < day.steps:  # a stay that the day's end cuts has no least duration
                can_end = locate(day.components, component + END, 0, 0, 0, age)
                leaving += _log(space, lane_weight(space, w.shared, can_end, 0, lane))
            staying = _add(staying, leaving)
            for kind in (RATE, AGE):
                staying += _log(
                    space,
                    lane_weight(
                        space, w.shared, locate(day.components, component + kind, tour, state, k, age), place, lane
                    ),
                )
        else:  # only whether leaving is possible matters
            leaving = leaving if in_logs(space) else 0.0 if leaving > 0 else -math.inf
            staying = _log(
                space,
                peek(space, at.stay[layer, activity] + k * extent(day, at, day.anchored[activity])[1] + place, source),
            )
        onward[2 * age] = leaving
    return ages


@routine
def _trips(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, walks: TemperedWalks,
    lane: int, layer: int, activity: int, k: int, origin: int, whole: float, left: float, given: int,
) -> tuple[float, float, int, int, int, int, int]:  # fmt: skip
    """Run through the trips from here until their shares of `whole` use up `left`, or until the `given` one.

    Returns the tempered logsum if it ran through all with `left` infinite, and the last trip: its tempered value,
    layer, mode, arrival, zone and activity.
    """
    first_layer, tiles, total = day.target[layer, activity], -(-day.zones // tile_of(space)), -math.inf
    zone: Any
    chosen: Any = (total, total, layer, layer, day.steps, origin, activity)
    for index in range(len(day.trip_types)):
        trip_type = day.draw_order[index]
        if not may_take(day, batch, trip_type, activity, first_layer, k):
            continue
        fields, table = day.trip_types[trip_type], links.table_at[trip_type, k]
        target, mode, own = first_layer - first_layer % day.tours + fields[TOUR], fields[MODE], links.tables[table]
        factor = locate(day.components, trip_component(day, trip_type), 0, 0, k, 0)
        outer = _log(space, lane_weight(space, w.shared, factor, 0, lane))
        least, most = reachable(day, batch, target, fields[PURPOSES], k)
        tile, place = divmod(links.places[table, origin], tile_of(space))
        zones = (origin, origin + 1) if fields[ANCHOR] >= 0 else (0, day.zones)  # a plain logit anchors only loops
        for steps in range(max(least, own[SHORTEST], day.shortest), min(most, own[LONGEST]) + 1):
            first, last = zones if own[PAIRS] >= 0 else segment(links, own, tiles, steps, tile)
            for row in range(first, last):
                if own[PAIRS] >= 0:
                    link, zone = listed_weight(space, day, links, w.links, own, origin, row, steps), row
                else:
                    link, zone = w.links[tile_of(space) * row + place], np.intp(links.destinations[row])
                link, arrive = outer + _log(space, link), k + steps
                for then in range(len(day.anchored) if link > -math.inf else 0):
                    stays, anchored = batch.stays[target, then], day.anchored[then]
                    if not day.serves[fields[PURPOSES], then] or not stays[OPENS] <= arrive <= stays[CLOSES]:
                        continue
                    if anchored and batch.zones[then, lane] != zone:
                        continue
                    spot = 0 if anchored else zone
                    value = begin_value(space, day, at, w.shared, batch, lane, target, then, arrive, spot)
                    worth = (link + _log(space, value)) / walks.temperature
                    if worth == -math.inf:
                        continue
                    chosen = (total, worth, target, mode, arrive, zone, then)
                    if given >= 0:
                        trip = walks.trips[given]
                        same = trip[BY_MODE] == mode and trip[DESTINATION] == zone and trip[ACTIVITY] == then
                        if same and trip[ARRIVE] == arrive:
                            return chosen
                    elif left == math.inf:
                        total = _add(total, worth)
                    else:
                        left -= math.exp(worth - whole)
                        if left < 0:
                            return chosen
    return total, chosen[1], chosen[2], chosen[3], chosen[4], chosen[5], chosen[6]
