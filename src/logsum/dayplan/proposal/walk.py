"""Days drawn under the fitted values, with their exact probabilities.

After each step of a stay comes one decision. The *guide* stays or leaves in proportion to the fitted values, and
picks a trip in proportion to its weight times the fitted value of arriving. The *floor* knows nothing of values: it
tosses a coin between staying and leaving, where the stay's own rules allow both, and picks a mode and an activity, and
then a zone, evenly. A decision is the floor's with a small chance, or surely where the guide sees no way on.

The same walk, told which decisions to take, gives an observed plan's probability.
"""

import math
from typing import Any

from logsum.core.arrays import Floats, Ints
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    AGE,
    ARRIVE,
    BY_MODE,
    DEPART,
    DESTINATION,
    END,
    IN_TOUR,
    MODE,
    ORIGIN,
    PLAN,
    PURPOSES,
    RATE,
    START,
    Trellis,
)
from logsum.dayplan.proposal.arguments import Factors, Persons, Trips, Values, Walks, component_of, factor
from logsum.dayplan.proposal.values import ZERO, layer_after, trip_type_factor, weigh_options
from logsum.run.compile import inline, kernel, routine

_LEAVE, _OPTION, _ZONE, _NUMBERS = range(4)  # the random numbers of one decision
_STAYING, _LEAVING, _MAY_STAY, _MAY_LEAVE = range(4)


@inline
def _usable(total: float) -> bool:
    return 0 < total < math.inf


@routine
def _weigh_stay(
    day: Trellis, f: Factors, v: Values, layer: int, activity: int, begun: int, end: int, spot: int, onward: Floats
) -> None:
    """Fill in `onward` for each step up to `end`, at which the stay is over at the latest."""
    staying, allowed, timed, target = 0.0, 0.0, day.timed[activity], day.target[layer, activity]
    for k in range(end, begun, -1):
        age = k - begun - 1
        may_end = factor(f, component_of(activity, END), layer, k - 1, age, ZERO) if timed else 1.0
        leaving = may_end * (v.exits[target, activity, k] if day.anchored[activity] else v.leave[target, k, spot])
        onward[k, _STAYING], onward[k, _LEAVING] = staying, leaving
        onward[k, _MAY_STAY], onward[k, _MAY_LEAVE] = allowed, may_end > 0 and k < day.steps - 1
        rate = factor(f, component_of(activity, RATE), layer, k - 1, age, spot)
        aged = factor(f, component_of(activity, AGE), layer, k - 1, age, spot) if timed else 1.0
        staying, allowed = v.fades[k - 1] * (staying + leaving) * rate * aged, 1.0 if rate > 0 and aged > 0 else 0.0
    onward[begun, _MAY_STAY] = allowed


@routine
def _pick(weights: Floats, left: float) -> int:
    """Where the running sum passes `left`; if rounding keeps it short, the last that has a weight."""
    picked = 0
    for index in range(len(weights)):
        if weights[index] > 0:
            picked, left = index, left - weights[index]
            if left < 0:
                break
    return picked


@routine
def _open_pairs(day: Trellis, f: Factors, layer: int, from_home: bool, k: int, pairs: Floats) -> float:
    """Mark each (trip_type, activity) that the floor may pick with a 1, and count them."""
    count, activities = 0.0, len(day.anchored)
    for trip_type in range(len(day.trip_types)):
        runs = trip_type_factor(day, f, trip_type, layer, from_home, k) > 0
        for activity in range(activities):
            pairs[trip_type * activities + activity] = (
                runs and day.serves[day.trip_types[trip_type, PURPOSES], activity]
            )
            count += pairs[trip_type * activities + activity]
    return count


@routine
def _stay(
    day: Trellis, trips: Trips, f: Factors, v: Values, w: Walks, places: Ints,
    layer: int, activity: int, zone: int, begun: int, decided: int, stream: Any, depart: int,
) -> tuple[int, float, float, float, bool]:  # fmt: skip
    """Decide until the stay ends; if following, at `depart`. `decided` is when the last decision was.

    Returns the step at which it ends, the log of the chance of staying so long, the chances that the guide and the
    floor then leave, and whether it was the floor.
    """
    onward, home, log_q, chance = w.onward, activity == 0, 0.0, 1.0
    for k in range(begun + 1, day.steps):
        staying, leaving, may_leave = onward[k, _STAYING], onward[k, _LEAVING], onward[k, _MAY_LEAVE]
        if w.power != 1:
            known = w.totals[layer, int(home), k]
            if leaving > 0 and math.isnan(known[zone]):
                known[zone] = weigh_options(day, trips, f, v, places, layer, home, k, zone, w.power)
            staying, leaving = staying**w.power, known[zone] if leaving > 0 else 0.0
        share, decided, total = min(w.floor * (k - decided), 1.0), k, staying + leaving
        if not _usable(total):
            share, staying, leaving, total = 1.0 if w.floor else 0.0, 0.0, 0.0, 1.0
        side = share * 0.5 if may_leave and onward[k, _MAY_STAY] else share
        guided, floored = (1 - share) * (leaving / total), side * may_leave
        stays = (1 - share) * (staying / total) + side * onward[k, _MAY_STAY]
        luck = uniform(stream, _NUMBERS * k + _LEAVE) * (guided + floored + stays)
        if k == depart if w.follow else luck < guided + floored:
            return k, log_q + math.log(chance), guided, floored, luck >= guided
        if chance * stays < 1e-200:
            log_q, chance, stays = log_q + math.log(chance) + math.log(stays), 1.0, 1.0
            if log_q == -math.inf:
                break
        chance *= stays
    return day.steps, log_q + math.log(chance), 0.0, 0.0, False


@routine
def _given_pair(day: Trellis, pairs: Floats, trip: Ints) -> int:
    for trip_type in range(len(day.trip_types)):
        if day.trip_types[trip_type, MODE] == trip[BY_MODE] and pairs[trip_type * len(day.anchored) + trip[ACTIVITY]]:
            break
    return trip_type * len(day.anchored) + trip[ACTIVITY]


@routine
def _trip(
    day: Trellis, trips: Trips, f: Factors, v: Values, w: Walks, places: Ints, layer: int, home: bool, zone: int,
    k: int, guided: float, floored: float, by_floor: bool, stream: Any, row: int,
) -> tuple[int, int, float]:  # fmt: skip
    """The pair and the destination, with the chance of leaving by that trip."""
    total = weigh_options(day, trips, f, v, places, layer, home, k, zone, w.power) if guided else 0.0
    if not _usable(total):  # the fitted value of leaving was wrong
        floored, guided, by_floor = floored + guided if w.floor else 0.0, 0.0, True
    count, luck = _open_pairs(day, f, layer, home, k, w.pairs), uniform(stream, _NUMBERS * k + _OPTION)
    if not (count and guided + floored):
        return 0, 0, 0.0
    if w.follow:
        pair = _given_pair(day, w.pairs, w.trips[row])
    else:
        pair = _pick(w.pairs, luck * count) if by_floor else _pick(v.sums, luck * total)
    luck, anchored = uniform(stream, _NUMBERS * k + _ZONE), day.anchored[pair % len(places)]
    if anchored:
        destination = places[pair % len(places)]
    elif w.follow:
        destination = int(w.trips[row, DESTINATION])
    else:
        destination = int(luck * day.zones) if by_floor else _pick(v.options[pair], luck * v.sums[pair])
    chance = guided * (v.options[pair, 0 if anchored else destination] / total) if guided and v.sums[pair] else 0.0
    return pair, destination, chance + floored / count / (1 if anchored else day.zones)


@kernel
def walk_days(day: Trellis, trips: Trips, who: Persons, v: Values, group: int, w: Walks) -> int:
    """Walk each plan of one group, whose values are `v`. Returns the number of trips written."""
    f, places, row = Factors(day.components, who.shared, v.personal, day.tours), who.places[group], ZERO
    for plan in range(len(w.log_q)):
        stream, first_row, log_q, complete = open_stream(w.keys[plan], w.seed), row, 0.0, False
        layer, activity, begun, zone, spot, k = ZERO, ZERO, ZERO, places[0], ZERO, ZERO
        while True:
            end, home = min(begun + who.longest[group, activity], day.steps), activity == 0
            _weigh_stay(day, f, v, layer, activity, begun, end, spot, w.onward)
            if not w.onward[begun, _MAY_STAY]:
                break
            layer = day.target[layer, activity]
            depart = w.trips[row, DEPART] if w.follow and row < len(w.trips) and w.trips[row, PLAN] == plan else -1
            k, stayed, guided, floored, by_floor = _stay(
                day, trips, f, v, w, places, layer, activity, zone, begun, k, stream, depart
            )
            log_q += stayed
            if k == day.steps:
                complete = home and factor(f, component_of(len(places), 0), layer, ZERO, ZERO, ZERO) > 0
                complete &= log_q > -math.inf
                break
            pair, destination, chance = _trip(
                day, trips, f, v, w, places, layer, home, zone, k, guided, floored, by_floor, stream, row
            )
            if not chance > 0:
                break
            trip_type, activity = divmod(pair, len(places))
            spot, layer = ZERO if day.anchored[activity] else destination, layer_after(day, trip_type, layer)
            begun = k + trips.steps[trips.table_at[trip_type, k], zone, destination]
            if not (k < begun < day.steps and factor(f, component_of(activity, START), layer, begun, ZERO, spot) > 0):
                break
            if not w.follow:
                trip = w.trips[row]
                trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN] = plan, k, begun, zone
                trip[DESTINATION], trip[BY_MODE] = destination, day.trip_types[trip_type, MODE]
                trip[ACTIVITY], trip[IN_TOUR] = activity, layer % day.tours
            log_q, row, zone = log_q + math.log(chance), row + 1, destination
        w.log_q[plan] = log_q if complete else -math.inf
        if w.follow:
            while row < len(w.trips) and w.trips[row, PLAN] == plan:
                row += 1
        elif not complete:
            row = first_row
    return row
