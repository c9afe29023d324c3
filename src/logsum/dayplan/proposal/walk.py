"""Days drawn under the fitted values, with their exact probabilities.

After each step of a stay comes one decision. The *guide* stays or leaves in proportion to the fitted values, and
picks a trip in proportion to its weight times the fitted value of arriving. The *floor* knows nothing of values: it
tosses a coin between staying and leaving, where the stay's own rules allow both, and picks a mode and an activity, and
then a zone, evenly. A decision is the floor's with a small chance, or surely where the guide sees no way on.

The same walk, told which decisions to take, gives an observed plan's probability.
"""

import math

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
from logsum.dayplan.proposal.arguments import Factors, Persons, Trips, Values, Walks, factor, slot_of
from logsum.dayplan.proposal.values import ZERO, carrier_factor, layer_after, look_ahead, weigh_options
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
        may_end = factor(f, slot_of(activity, END), layer, k - 1, age, ZERO) if timed else 1.0
        leaving = may_end * (v.exits[target, activity, k] if day.pinned[activity] else v.leave[target, k, spot])
        onward[k, _STAYING], onward[k, _LEAVING] = staying, leaving
        onward[k, _MAY_STAY], onward[k, _MAY_LEAVE] = allowed, may_end > 0 and k < day.steps - 1
        rate = factor(f, slot_of(activity, RATE), layer, k - 1, age, spot)
        aged = factor(f, slot_of(activity, AGE), layer, k - 1, age, spot) if timed else 1.0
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
    """Mark each (carrier, activity) that the floor may pick with a 1, and count them."""
    count, activities = 0.0, len(day.pinned)
    for carrier in range(len(day.carriers)):
        runs = carrier_factor(day, f, carrier, layer, from_home, k) > 0
        for activity in range(activities):
            pairs[carrier * activities + activity] = runs and day.serves[day.carriers[carrier, PURPOSES], activity]
            count += pairs[carrier * activities + activity]
    return count


@kernel
def walk_days(day: Trellis, trips: Trips, who: Persons, v: Values, group: int, w: Walks) -> int:
    """Walk each plan of one group, whose values are `v`. Returns the number of trips written."""
    f, places = Factors(day.slots, who.shared, v.personal, day.tours), who.places[group]
    activities, onward, row = len(day.pinned), w.onward, 0
    for plan in range(len(w.log_q)):
        stream, first_row, log_q = open_stream(w.keys[plan], w.seed), row, 0.0
        layer, activity, begun, zone, decided, complete = ZERO, ZERO, ZERO, places[0], ZERO, False
        while True:
            spot, home = ZERO if day.pinned[activity] else zone, activity == 0
            end, target = min(begun + who.longest[group, activity], day.steps), day.target[layer, activity]
            _weigh_stay(day, f, v, layer, activity, begun, end, spot, onward)
            if not onward[begun, _MAY_STAY]:
                break
            given = w.follow and row < len(w.trips) and w.trips[row, PLAN] == plan
            k, leaves, by_floor, guided, floored, chance = begun, False, False, 0.0, 0.0, 1.0
            while not leaves and k + 1 < day.steps and chance > 0:
                k += 1
                staying, leaving, may_leave = onward[k, _STAYING], onward[k, _LEAVING], onward[k, _MAY_LEAVE]
                if w.power != 1:
                    known = w.totals[target, int(home), k]
                    if leaving > 0 and math.isnan(known[zone]):
                        look_ahead(v, k)
                        known[zone] = weigh_options(day, trips, f, v, places, target, home, k, zone, w.power)
                    staying, leaving = staying**w.power, known[zone] if leaving > 0 else 0.0
                share, decided, total = min(w.floor * (k - decided), 1.0), k, staying + leaving
                if not _usable(total):
                    share, staying, leaving, total = 1.0 if w.floor else 0.0, 0.0, 0.0, 1.0
                sides = max(may_leave + onward[k, _MAY_STAY], 1.0)
                guided, floored = (1 - share) * leaving / total, share * may_leave / sides
                stays = (1 - share) * staying / total + share * onward[k, _MAY_STAY] / sides
                if w.follow:
                    leaves = given and w.trips[row, DEPART] == k
                else:
                    luck = uniform(stream, _NUMBERS * k + _LEAVE) * (guided + floored + stays)
                    leaves, by_floor = luck < guided + floored, luck >= guided
                if not leaves:
                    chance *= stays
                    if 0 < chance < 1e-100:
                        log_q, chance = log_q + math.log(chance), 1.0
            log_q += math.log(chance)
            if not leaves:
                at_end = factor(f, slot_of(activities, 0), layer, ZERO, ZERO, ZERO)
                complete = chance > 0 and home and at_end > 0
                break

            look_ahead(v, k)
            total = weigh_options(day, trips, f, v, places, target, home, k, zone, w.power) if guided else 0.0
            if not _usable(total):  # the fitted value of leaving was wrong
                floored, guided, by_floor = floored + guided if w.floor else 0.0, 0.0, True
            count = _open_pairs(day, f, target, home, k, w.pairs)
            if not (count and guided + floored):
                break
            if w.follow:
                pair, destination = _given_pair(day, w.pairs, w.trips[row]), int(w.trips[row, DESTINATION])
            else:
                luck = uniform(stream, _NUMBERS * k + _OPTION)
                pair = _pick(w.pairs, luck * count) if by_floor else _pick(v.sums, luck * total)
                luck = uniform(stream, _NUMBERS * k + _ZONE)
                if day.pinned[pair % activities]:
                    destination = places[pair % activities]
                else:
                    destination = int(luck * day.zones) if by_floor else _pick(v.options[pair], luck * v.sums[pair])
            carrier, activity = divmod(pair, activities)
            spot, pinned = ZERO if day.pinned[activity] else destination, day.pinned[activity]
            chance = guided * v.options[pair, spot] / total if guided and v.sums[pair] > 0 else 0.0
            log_q += math.log(chance + floored / count / (1 if pinned else day.zones))
            layer, begun = (
                layer_after(day, carrier, target),
                k + trips.steps[trips.table_at[carrier, k], zone, destination],
            )
            if not (k < begun < day.steps and factor(f, slot_of(activity, START), layer, begun, ZERO, spot) > 0):
                break
            if not w.follow:
                trip = w.trips[row]
                trip[PLAN], trip[DEPART], trip[ARRIVE], trip[ORIGIN] = plan, k, begun, zone
                trip[DESTINATION], trip[BY_MODE] = destination, day.carriers[carrier, MODE]
                trip[ACTIVITY], trip[IN_TOUR] = activity, layer % day.tours
            row, zone = row + 1, destination
        w.log_q[plan] = log_q if complete else -math.inf
        if w.follow:
            while row < len(w.trips) and w.trips[row, PLAN] == plan:
                row += 1
        elif not complete:
            row = first_row
    return row


@inline
def _given_pair(day: Trellis, pairs: Floats, trip: Ints) -> int:
    for carrier in range(len(day.carriers)):
        if day.carriers[carrier, MODE] == trip[BY_MODE] and pairs[carrier * len(day.pinned) + trip[ACTIVITY]]:
            break
    return carrier * len(day.pinned) + trip[ACTIVITY]
