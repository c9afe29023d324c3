"""This module draws days under the fitted values, and computes their exact probabilities.

After each step of a stay comes one decision. The *guide* stays or leaves in proportion to the fitted values, and
picks a trip in proportion to its weight times the fitted value of arriving. The *floor* knows nothing of values: it
tosses a coin between staying and leaving, where the stay's own rules allow both, and picks a mode and an activity, and
then a zone, evenly. A decision is the floor's with a small chance, or surely where the guide sees no way on.
Where the day may start away from home, its first stay is one more decision of the same kind.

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
    CLOSE,
    DEPART,
    DESTINATION,
    END,
    IN_TOUR,
    MODE,
    ORIGIN,
    PLAN,
    PREVIOUS,
    PURPOSES,
    RATE,
    START,
    Trellis,
)
from logsum.dayplan.kernels.diaries import pick
from logsum.dayplan.proposal.arguments import Factors, Persons, Trips, Values, Walks, component_of, factor
from logsum.dayplan.proposal.values import ZERO, layer_after, link_of, only_place, variant_factor, weigh_options
from logsum.run.compile import inline, kernel, routine

_LEAVE, _OPTION, _ZONE, _NUMBERS = range(4)  # the random numbers of one decision
_STAYING, _LEAVING, _MAY_STAY, _MAY_LEAVE = range(4)


@inline
def _usable(total: float) -> bool:
    return 0 < total < math.inf


@inline
def _closing(day: Trellis, f: Factors, layer: int, stay: int, spot: int) -> float:
    return factor(f, component_of(stay, CLOSE), layer, ZERO, ZERO, spot) if day.ends_day[stay] else 0.0


@routine
def _weigh_stay(
    day: Trellis, f: Factors, v: Values,
    layer: int, stay: int, alike: int, begun: int, end: int, spot: int, onward: Floats,
) -> None:  # fmt: skip
    """Fill in `onward` for each step up to `end`, at which the stay is over at the latest."""
    staying, allowed, timed, target = 0.0, 0.0, day.timed[stay], day.target[layer, stay]
    for k in range(end, begun, -1):
        age = k - begun - 1
        may_end = factor(f, component_of(stay, END), layer, k - 1, age, ZERO) if timed else 1.0
        leaving = may_end * (v.exits[target, stay, k] if day.anchored[stay] else v.leave[target, alike, k, spot])
        if k == day.steps:
            leaving = _closing(day, f, layer, stay, spot)
        onward[k, _STAYING], onward[k, _LEAVING] = staying, leaving
        onward[k, _MAY_STAY], onward[k, _MAY_LEAVE] = allowed, may_end > 0 and k < day.steps - day.shortest
        rate = factor(f, component_of(stay, RATE), layer, k - 1, age, spot)
        aged = factor(f, component_of(stay, AGE), layer, k - 1, age, spot) if timed else 1.0
        staying, allowed = v.fades[k - 1] * (staying + leaving) * rate * aged, 1.0 if rate > 0 and aged > 0 else 0.0
    onward[begun, _MAY_STAY] = allowed


@routine
def _open_pairs(
    day: Trellis, trips: Trips, f: Factors, places: Ints, layer: int, stay: int, k: int, zone: int, pairs: Floats
) -> float:
    """Mark each (variant, activity) that the floor may pick with a 1, and count them."""
    count, stays = 0.0, len(day.anchored)
    for variant in range(len(trips.types)):
        runs = variant_factor(day, trips, f, variant, layer, stay, k) > 0
        for activity in range(stays):
            elsewhere = trips.within[variant] and day.anchored[activity] and places[activity] != zone
            serves = day.serves[day.trip_types[trips.types[variant], PURPOSES], activity]
            pairs[variant * stays + activity] = runs and serves and not elsewhere
            count += pairs[variant * stays + activity]
    return count


@routine
def _first_stay(day: Trellis, v: Values, w: Walks, stream: Any, stay: int, spot: int) -> tuple[int, int, float]:
    """Return the day's first stay, its zone if it is flexible, and its chance. If following, those given are taken."""
    total, kinds = 0.0, 0.0
    for option in range(len(day.anchored)):
        w.pairs[option], v.sums[option] = option == 0 or day.starts_day[option], 0.0
        for place in range(0 if not w.pairs[option] else 1 if day.anchored[option] else day.zones):
            v.options[option, place] = v.begin[0, option, 0, place] ** w.power
            v.sums[option] += v.options[option, place]
        total, kinds = total + v.sums[option], kinds + w.pairs[option]
    if not (_usable(total) or w.floor):
        return stay, spot, 0.0
    share = w.floor if _usable(total) else 1.0
    by_floor, luck, stays = uniform(stream, _LEAVE) < share, uniform(stream, _OPTION), len(day.anchored)
    if not w.follow:
        stay = pick(w.pairs[:stays], luck * kinds) if by_floor else pick(v.sums[:stays], luck * total)
    width, luck = 1 if day.anchored[stay] else day.zones, uniform(stream, _ZONE)
    if not w.follow:
        spot = int(luck * width) if by_floor else pick(v.options[stay, :width], luck * v.sums[stay])
    return stay, spot, share / kinds / width + ((1 - share) * v.options[stay, spot] / total if share < 1 else 0.0)


@routine
def _stay(
    day: Trellis, trips: Trips, f: Factors, v: Values, w: Walks, places: Ints,
    layer: int, stay: int, zone: int, begun: int, decided: int, stream: Any, depart: int,
) -> tuple[int, float, float, float, bool]:  # fmt: skip
    """Decide until the stay ends; if following, at `depart`. `decided` is when the last decision was.

    Returns the step at which it ends, the log of the chance of staying so long, the chances that the guide and the
    floor then leave, and whether it was the floor.
    """
    onward, log_q, chance = w.onward, 0.0, 1.0
    for k in range(begun + 1, day.steps):
        staying, leaving, may_leave = onward[k, _STAYING], onward[k, _LEAVING], onward[k, _MAY_LEAVE]
        if w.power != 1:
            known = w.totals[layer, day.exit_of[stay], k]
            if leaving > 0 and math.isnan(known[zone]):
                known[zone] = weigh_options(day, trips, f, v, places, layer, stay, k, zone, w.power)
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
def _given_pair(day: Trellis, trips: Trips, pairs: Floats, trip: Ints) -> int:
    pair = 0
    for variant in range(len(trips.types)):
        pair = variant * len(day.anchored) + trip[ACTIVITY]
        if day.trip_types[trips.types[variant], MODE] == trip[BY_MODE] and pairs[pair]:
            length, weight = link_of(trips, variant, trip[DEPART], trip[ORIGIN], trip[DESTINATION])
            if weight > 0 and trip[DEPART] + length == trip[ARRIVE]:
                break
    return pair


@routine
def _trip(
    day: Trellis, trips: Trips, f: Factors, v: Values, w: Walks, places: Ints, layer: int, stay: int, zone: int,
    k: int, guided: float, floored: float, by_floor: bool, stream: Any, row: int,
) -> tuple[int, int, float]:  # fmt: skip
    """Return the pair and the destination, with the chance of leaving by that trip."""
    total = weigh_options(day, trips, f, v, places, layer, stay, k, zone, w.power) if guided else 0.0
    if not _usable(total):  # the fitted value of leaving was wrong
        floored, guided, by_floor = floored + guided if w.floor else 0.0, 0.0, True
    count = _open_pairs(day, trips, f, places, layer, stay, k, zone, w.pairs)
    if not (count and guided + floored):
        return 0, 0, 0.0
    if w.follow:
        pair = _given_pair(day, trips, w.pairs, w.trips[row])
    else:
        luck = uniform(stream, _NUMBERS * k + _OPTION)
        pair = pick(w.pairs, luck * count) if by_floor else pick(v.sums, luck * total)
    destination = only = only_place(day, trips, places, pair // len(places), pair % len(places), zone)
    if only < 0 and w.follow:
        destination = int(w.trips[row, DESTINATION])
    elif only < 0:
        luck = uniform(stream, _NUMBERS * k + _ZONE)
        destination = int(luck * day.zones) if by_floor else pick(v.options[pair], luck * v.sums[pair])
    chance = guided * (v.options[pair, destination if only < 0 else 0] / total) if guided and v.sums[pair] else 0.0
    return pair, destination, chance + floored / count / (day.zones if only < 0 else 1)


@inline
def _is_given(w: Walks, row: int, plan: int) -> Any:
    return w.follow and row < len(w.trips) and w.trips[row, PLAN] == plan


@kernel
def walk_days(day: Trellis, trips: Trips, who: Persons, v: Values, group: int, w: Walks) -> int:
    """Walk each plan of one group, whose values are `v`. Return the number of trips written."""
    f, places, row = Factors(day.components, who.shared, v.personal, day.tours), who.places[group], ZERO
    for plan in range(len(w.log_q)):
        stream, first_row, log_q, complete = open_stream(w.keys[plan], w.seed), row, 0.0, False
        layer, stay, begun, spot, k = ZERO, ZERO, ZERO, ZERO, ZERO
        if day.starts_day[-1]:
            if _is_given(w, row, plan):
                stay = int(w.trips[row, PREVIOUS])
                spot = ZERO if day.anchored[stay] else int(w.trips[row, ORIGIN])
            stay, spot, chance = _first_stay(day, v, w, stream, stay, spot)
            log_q = math.log(chance)
        zone = places[stay] if day.anchored[stay] else spot
        while log_q > -math.inf:
            if (begun > 0 or stay > 0) and not factor(f, component_of(stay, START), layer, begun, ZERO, spot) > 0:
                break
            end, within = min(begun + who.longest[group, stay], day.steps), layer
            _weigh_stay(day, f, v, layer, stay, trips.alike[stay], begun, end, spot, w.onward)
            if not w.onward[begun, _MAY_STAY]:
                break
            layer, depart = day.target[layer, stay], w.trips[row, DEPART] if _is_given(w, row, plan) else -1
            k, stayed, guided, floored, by_floor = _stay(
                day, trips, f, v, w, places, layer, stay, zone, begun, k, stream, depart
            )
            log_q += stayed
            if k == day.steps:
                complete = log_q > -math.inf and _closing(day, f, within, stay, spot) > 0
                break
            pair, destination, chance = _trip(
                day, trips, f, v, w, places, layer, stay, zone, k, guided, floored, by_floor, stream, row
            )
            if not chance > 0:
                break
            previous, (variant, stay) = stay, divmod(pair, len(places))
            trip_type, (length, weight) = trips.types[variant], link_of(trips, variant, k, zone, destination)
            spot, layer = ZERO if day.anchored[stay] else destination, layer_after(day, trip_type, layer)
            begun = k + length
            if not (weight > 0 and begun < day.steps):
                break
            if not w.follow:
                trip = w.trips[row]
                trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN] = plan, k, begun, zone
                trip[DESTINATION], trip[BY_MODE] = destination, day.trip_types[trip_type, MODE]
                trip[ACTIVITY], trip[IN_TOUR], trip[PREVIOUS] = stay, layer % day.tours, previous
            log_q, row, zone = log_q + math.log(chance), row + 1, destination
        w.log_q[plan] = log_q if complete else -math.inf
        while _is_given(w, row, plan):
            row += 1
        if not (w.follow or complete):
            row = first_row
    return row
