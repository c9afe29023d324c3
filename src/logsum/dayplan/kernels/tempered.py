"""Days drawn at a temperature, with their probabilities.

After each step of a stay, one decision is taken among "stay one more step" and every (mode, zone, activity), with
probability proportional to exp(Q / temperature). The same walk, told which decisions to take, gives an observed
plan's probability. Everything here is in logs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    AGE,
    ARRIVE,
    BY_MODE,
    CLOSES,
    COMPONENTS_PER_ACTIVITY,
    DEPART,
    DESTINATION,
    END,
    IN_TOUR,
    LONGEST,
    MODE,
    OPENS,
    ORIGIN,
    PLAN,
    PURPOSES,
    RATE,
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
from logsum.dayplan.kernels.draw import lane_weight, may_take
from logsum.dayplan.kernels.lanes import in_logs, peek
from logsum.dayplan.kernels.rows import locate, side_of
from logsum.dayplan.kernels.tiles import tile_of
from logsum.dayplan.kernels.trips import segment
from logsum.run.compile import inline, kernel, routine


class TemperedWalks(NamedTuple):
    lanes: Ints  # [plan] in runs, so that what is worked out for one lane serves all its plans
    keys: Array
    seed: Any
    temperature: float
    follow: bool  # `trips` holds the plans to take, numbered from 0, and is not filled in
    trips: Ints
    log_q: Floats  # [plan]
    totals: Floats  # scratch [layer, from home, k, zone]: the tempered logsum of all trips
    onward: Floats  # scratch [age]


@inline
def _log(space: Array, value: float) -> float:
    return value if in_logs(space) else math.log(value)


@inline
def _add(one: float, other: float) -> float:
    top = max(one, other)
    return top + math.log1p(math.exp(min(one, other) - top)) if min(one, other) > -math.inf else top


@kernel
def walk_days(
    space: Array, day: Trellis, at: Layout, links: Links, w: Weights, batch: Batch, walks: TemperedWalks
) -> int:
    """Returns the number of trips."""
    row, totals = 0, walks.totals
    for plan in range(len(walks.lanes)):
        lane, stream, log_q = walks.lanes[plan], open_stream(walks.keys[plan], walks.seed), 0.0
        if plan == 0 or lane != walks.lanes[plan - 1]:
            for cell in range(len(totals)):
                totals[cell] = math.nan
        layer, activity, begun, zone = np.intp(0), np.intp(0), np.intp(0), batch.zones[0, lane]
        while begun < day.steps:
            given = walks.follow and row < len(walks.trips) and walks.trips[row, PLAN] == plan
            k, ages = begun, _fill_ages(space, day, at, w, batch, lane, layer, activity, begun, zone, walks.onward)
            leaving = total = -math.inf
            for age in range(ages):
                k = begun + age + 1
                if k == day.steps:
                    break
                staying, leaving = walks.onward[2 * age + 1] / walks.temperature, -math.inf
                if walks.onward[2 * age] > -math.inf:
                    cell = ((day.target[layer, activity] * 2 + (activity == 0)) * day.steps + k) * day.zones + zone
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
            _, worth, layer, mode, arrive, destination, activity = _trips(
                space,
                day,
                at,
                links,
                w,
                batch,
                walks,
                lane,
                layer,
                activity,
                k,
                zone,
                leaving,
                left,
                row if walks.follow else -1,
            )
            if not walks.follow:
                trip = walks.trips[row]
                trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN], trip[DESTINATION] = (
                    plan,
                    k,
                    arrive,
                    zone,
                    destination,
                )
                trip[BY_MODE], trip[ACTIVITY], trip[IN_TOUR] = mode, activity, layer % day.tours
            log_q, row, begun, zone = log_q + worth - total, row + 1, arrive, destination
        walks.log_q[plan] = log_q
    return row


@routine
def _fill_ages(
    space: Array,
    day: Trellis,
    at: Layout,
    w: Weights,
    batch: Batch,
    lane: int,
    layer: int,
    activity: int,
    begun: int,
    zone: int,
    onward: Floats,
) -> int:
    """For the end of each step of a stay: the value of leaving, then of staying on. Returns the number of steps."""
    state, tour = divmod(layer, day.tours)
    component, place, source = (
        COMPONENTS_PER_ACTIVITY * activity,
        0 if day.anchored[activity] else zone,
        batch.lanes[side_of(batch, layer), lane],
    )
    ages, staying = min(batch.longest[activity], batch.stays[layer, activity, UNTIL] + 1 - begun), -math.inf
    for age in range(ages - 1, -1, -1):
        k = begun + age
        leaving = peek(space, exit_row(day, at, batch.window, layer, activity, k + 1) + place, source)
        onward[2 * age + 1] = staying
        if day.timed[activity]:
            leaving = _log(space, leaving) + _log(
                space, lane_weight(space, w.shared, locate(day.components, component + END, 0, 0, 0, age), 0, lane)
            )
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
                space, peek(space, at.stay[layer, activity] + k * extent(day, at, activity)[1] + place, source)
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
    chosen: Any = (total, total, layer, layer, day.steps, origin, activity)
    for trip_type in range(len(day.trip_types)):
        target = first_layer - first_layer % day.tours + day.trip_types[trip_type, TOUR]
        if not may_take(day, batch, trip_type, activity, first_layer, k):
            continue
        table, mode = links.table_at[trip_type, k], day.trip_types[trip_type, MODE]
        outer = _log(
            space,
            lane_weight(
                space, w.shared, locate(day.components, trip_type_component(day, trip_type), 0, 0, k, 0), 0, lane
            ),
        )
        tile, place = divmod(links.places[table, origin], tile_of(space))
        state, tour = divmod(target, day.tours)
        for steps in range(1, min(links.tables[table, LONGEST], batch.window[target, 1] - k) + 1):
            first, last = segment(links, links.tables[table], tiles, steps, tile)
            for row in range(first, last):
                link, zone, arrive = (
                    outer + _log(space, w.links[tile_of(space) * row + place]),
                    np.intp(links.destinations[row]),
                    k + steps,
                )
                for then in range(len(day.anchored) if link > -math.inf else 0):
                    stays, anchored = batch.stays[target, then], day.anchored[then]
                    if (
                        not day.serves[day.trip_types[trip_type, PURPOSES], then]
                        or not stays[OPENS] <= arrive <= stays[CLOSES]
                    ):
                        continue
                    if anchored and batch.zones[then, lane] != zone:
                        continue
                    spot, source = 0 if anchored else zone, batch.lanes[side_of(batch, target), lane]
                    start = lane_weight(
                        space,
                        w.shared,
                        locate(day.components, COMPONENTS_PER_ACTIVITY * then + START, tour, state, arrive, 0),
                        spot,
                        lane,
                    )
                    stay = peek(space, at.stay[target, then] + arrive * extent(day, at, then)[1] + spot, source)
                    worth = (link + (start + stay if in_logs(space) else math.log(start * stay))) / walks.temperature
                    if worth == -math.inf:
                        continue
                    chosen = (total, worth, target, mode, arrive, zone, then)
                    if given >= 0:
                        trip = walks.trips[given]
                        if trip[BY_MODE] == mode and trip[DESTINATION] == zone and trip[ACTIVITY] == then:
                            return chosen
                    elif left == math.inf:
                        total = _add(total, worth)
                    else:
                        left -= math.exp(worth - whole)
                        if left < 0:
                            return chosen
    return total, chosen[1], chosen[2], chosen[3], chosen[4], chosen[5], chosen[6]
