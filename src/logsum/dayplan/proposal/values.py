"""This module runs fitted value iteration backward through one group's day, with the logsum as its backup.

Nearly all the work of the exact sweep is in trips from any zone to any zone. Here their value is backed up at the
landmarks alone, with destinations pooled in cells, and then spread over all zones by the approximator's weights.
Stays, trips within a zone, and trips from or to an anchored place such as home take time linear in the zones, and are
not approximated. The recursion is that of `kernels.backward`.
"""

from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.kernels.arguments import AGE, CLOSE, END, OPENS_TOUR, PURPOSES, RATE, START, TOUR, Trellis
from logsum.dayplan.kernels.rows import trip_component
from logsum.dayplan.proposal.arguments import (
    BEGIN,
    LEAVE,
    Factors,
    Persons,
    Trips,
    Values,
    apply_factor,
    component_of,
    factor,
    gather_factors,
)
from logsum.dayplan.proposal.landmarks import LandmarkCells
from logsum.run.compile import inline, kernel, routine

ZERO: Any = np.intp(0)  # a literal would compile each routine once more


@inline
def _clear(row: Floats) -> None:
    for index in range(len(row)):
        row[index] = 0.0


@inline
def _look_ahead(v: Values, k: int) -> None:
    ratio, steps = 1.0, len(v.ahead) - 1
    v.ahead[k, 0] = 1.0
    for length in range(1, steps):
        ratio = min(ratio * v.fades[k + length - 1], 1e130) if k + length < steps else 0.0
        v.ahead[k, length] = ratio


@inline
def layer_after(day: Trellis, trip_type: int, layer: int) -> int:
    """Return the layer in which a trip arrives, if the stay before it was left into `layer`."""
    return layer - layer % day.tours + day.trip_types[trip_type, TOUR]


@routine
def variant_factor(day: Trellis, trips: Trips, f: Factors, variant: int, layer: int, stay: int, k: int) -> float:
    """Return the factor of a trip that reads no zone. It is 0 unless the variant can follow the stay."""
    if not trips.offered[stay, layer % day.tours, variant]:
        return 0.0
    return factor(f, trip_component(day, trips.types[variant]), ZERO, k, ZERO, ZERO)


@inline
def link_of(trips: Trips, variant: int, k: int, origin: int, destination: int) -> tuple[int, float]:
    """Return the steps and the weight of one link."""
    table = trips.table_at[variant, k]
    if trips.within[variant]:
        return trips.steps_within[table, origin], trips.weights_within[table, origin] * (origin == destination)
    return trips.steps[table, origin, destination], trips.weights[table, origin, destination]


@inline
def only_place(day: Trellis, trips: Trips, places: Ints, variant: int, activity: int, origin: int) -> int:
    """Return the one zone that a trip can lead to, or -1 if it has a choice."""
    return places[activity] if day.anchored[activity] else origin if trips.within[variant] else -1


@routine
def weigh_options(
    day: Trellis, trips: Trips, f: Factors, v: Values, places: Ints,
    layer: int, stay: int, k: int, origin: int, power: float,
) -> float:  # fmt: skip
    """Fill in `options` and `sums` for every trip from `origin`, and return their total.

    A pair with only one place has its option in the place of zone 0.
    """
    total, ahead, last, stays = 0.0, v.ahead[k], np.uint64(day.steps - k), len(day.anchored)
    for variant in range(len(trips.types)):
        outer, trip_type = variant_factor(day, trips, f, variant, layer, stay, k), trips.types[variant]
        target, table = layer_after(day, trip_type, layer), trips.table_at[variant, k]
        for activity in range(stays):
            pair, subtotal = variant * stays + activity, 0.0
            if outer > 0 and day.serves[day.trip_types[trip_type, PURPOSES], activity]:
                place = only_place(day, trips, places, variant, activity, origin)
                if place >= 0:
                    length, weight = link_of(trips, variant, k, origin, place)
                    begun = v.begin[
                        target, activity, min(k + length, day.steps), 0 if day.anchored[activity] else place
                    ]
                    subtotal = outer * weight * ahead[length] * begun
                    subtotal = v.options[pair, 0] = subtotal**power if power != 1 else subtotal
                else:
                    row, begin = v.options[pair], v.begin[target, activity, k:]
                    steps, weights = trips.steps[table, origin], trips.weights[table, origin]
                    for zone in range(len(row)):
                        row[zone] = outer * weights[zone] * ahead[steps[zone]] * begin[min(steps[zone], last), zone]
                    for zone in range(len(row) if power != 1 else 0):
                        row[zone] = row[zone] ** power
                    subtotal = _sum(row)
            v.sums[pair] = subtotal
            total += subtotal
    return total


@inline
def _sum(row: Floats) -> float:
    """Sum in four parts, since each addition would otherwise wait for the last."""
    a = b = c = d = 0.0
    for index in range(len(row) // 4):
        a, b, c, d = a + row[4 * index], b + row[4 * index + 1], c + row[4 * index + 2], d + row[4 * index + 3]
    for index in range(len(row) - len(row) % 4, len(row)):
        a += row[index]
    return a + b + c + d


@routine
def _fit_leaving(
    day: Trellis, trips: Trips, marks: LandmarkCells, f: Factors, v: Values, places: Ints, layer: int, stay: int, k: int
) -> None:
    row, at_landmarks, ahead = v.leave[layer, stay, k], v.at_landmarks, v.ahead[k]
    last = np.uint64(day.steps - k)
    _clear(at_landmarks)
    _clear(row)
    for variant in range(len(trips.types)):
        outer, table = variant_factor(day, trips, f, variant, layer, stay, k), trips.table_at[variant, k]
        if outer == 0:
            continue
        target, purposes = layer_after(day, trips.types[variant], layer), day.trip_types[trips.types[variant], PURPOSES]
        if trips.within[variant]:
            steps, weights = trips.steps_within[table], trips.weights_within[table]
            for activity in range(len(day.anchored)):
                begin, place = v.begin[target, activity, k:], places[activity]
                if day.serves[purposes, activity] and day.anchored[activity]:
                    row[place] += outer * weights[place] * ahead[steps[place]] * begin[min(steps[place], last), 0]
                elif day.serves[purposes, activity]:
                    for zone in range(len(row)):
                        row[zone] += outer * weights[zone] * ahead[steps[zone]] * begin[min(steps[zone], last), zone]
            continue
        cells, first = v.cells[target, purposes, k:], trips.first[table * len(at_landmarks) :]
        for landmark in range(len(at_landmarks)):
            total = 0.0
            for entry in range(np.uint64(first[landmark]), np.uint64(first[landmark + 1])):
                length = trips.entries[entry, 0]
                total += trips.means[entry] * ahead[length] * cells[min(length, last), trips.entries[entry, 1]]
            at_landmarks[landmark] += outer * total
        for activity in range(len(day.anchored)):
            if day.anchored[activity] and day.serves[purposes, activity]:
                arriving, some = v.arriving, False
                for length in range(min(len(ahead), day.steps - k + 1)):
                    arriving[length] = outer * ahead[length] * v.begin[target, activity, k + length, 0]
                    some |= arriving[length] > 0
                steps, weights = trips.steps_to[table, places[activity]], trips.weights_to[table, places[activity]]
                for zone in range(len(row) if some else 0):
                    row[zone] += weights[zone] * arriving[min(steps[zone], last)]
    for zone in range(len(row)):
        row[zone] += at_landmarks[marks.cells[zone]]


@routine
def _step_back(
    day: Trellis, f: Factors, v: Values, layer: int, stay: int, alike: int, k: int, age: int, row: Floats
) -> None:
    """Go from the value of being in the stay during step k + 1 to that during step k."""
    target, fade = day.target[layer, stay], v.fades[k]
    if k + 1 == day.steps:
        for zone in range(len(row)):
            row[zone] = fade * day.ends_day[stay]
        apply_factor(f, component_of(stay, CLOSE), layer, ZERO, ZERO, row)
    else:
        leaving = v.exits[target, stay, k + 1 :] if day.anchored[stay] else v.leave[target, alike, k + 1]
        may_end = factor(f, component_of(stay, END), layer, k, age, ZERO)
        for zone in range(len(row)):
            row[zone] = fade * (row[zone] + may_end * leaving[zone])
    apply_factor(f, component_of(stay, RATE), layer, k, age, row)
    apply_factor(f, component_of(stay, AGE), layer, k, age, row)


@routine
def _begin_stay(day: Trellis, f: Factors, v: Values, layer: int, stay: int, alike: int, k: int, ages: int) -> None:
    width = 1 if day.anchored[stay] else day.zones
    staying, row = v.stay[layer, stay, :width], v.begin[layer, stay, k, :width]
    if not day.timed[stay]:
        _step_back(day, f, v, layer, stay, alike, k, ZERO, staying)
    elif k == 0 or width > 1 or factor(f, component_of(stay, START), layer, k, ZERO, ZERO) > 0:
        _clear(staying)
        for age in range(ages - 1, -1, -1):
            _step_back(day, f, v, layer, stay, alike, k + age, age, staying)
    for zone in range(width):
        row[zone] = staying[zone]
    if k > 0 or stay > 0:  # the first stay at home is no arrival
        apply_factor(f, component_of(stay, START), layer, k, ZERO, row)


@routine
def _fit_arrivals(
    day: Trellis,
    trips: Trips,
    marks: LandmarkCells,
    f: Factors,
    who: Persons,
    v: Values,
    group: int,
    layer: int,
    k: int,
) -> float:
    """Fill in `begin` and `cells` for one layer and step, and return a value of about the largest size."""
    (state, tour), window, largest = divmod(layer, day.tours), who.window[group], 0.0
    possible = who.touring[group, tour] and window[state, 0] <= k
    for purposes in range(len(day.serves)):
        _clear(v.cells[layer, purposes, k, : len(marks.zones) * trips.pooled[purposes]])
    for stay in range(len(day.anchored)):
        until = window[day.target[layer, stay] // day.tours, 1] + (stay == 0)
        until = day.steps if day.ends_day[stay] and stay > 0 else until
        needed = not day.starts_day[stay] or (tour == 0 and (k == 0 or not day.timed[stay]))
        wanted, row = possible and needed and who.permitted[group, state, stay] and k < until, v.begin[layer, stay, k]
        if v.in_use[BEGIN, layer, stay, k] and not wanted:
            _clear(row)
        v.in_use[BEGIN, layer, stay, k] = wanted
        if not wanted:
            continue
        _begin_stay(day, f, v, layer, stay, trips.alike[stay], k, min(who.longest[group, stay], until - k))
        largest = max(largest, row[0], v.stay[layer, stay, 0])
        for purposes in range(0 if day.anchored[stay] else len(day.serves)):
            cells = v.cells[layer, purposes, k]
            for zone in range(len(row) if trips.pooled[purposes] and day.serves[purposes, stay] else 0):
                cells[marks.cells[zone]] += row[zone]
    return largest


@kernel
def fit_day(day: Trellis, trips: Trips, marks: LandmarkCells, who: Persons, v: Values, group: int) -> None:
    """Fill in the values `v` of one group."""
    gather_factors(who, group, v.personal)
    f, places, window = Factors(day.components, who.shared, v.personal, day.tours), who.places[group], who.window[group]
    layers, stays = day.target.shape
    for layer in range(layers):
        for stay in range(stays):
            _clear(v.stay[layer, stay, : 1 if day.anchored[stay] else day.zones])
    largest = 1.0
    for k in range(day.steps - 1, -1, -1):
        v.fades[k] = 1 / largest if 1e-130 < largest < 1e300 else 1.0
        _look_ahead(v, k)
        largest = 0.0
        for layer in range(layers):  # arrivals first, since a trip may take no step
            largest = max(largest, _fit_arrivals(day, trips, marks, f, who, v, group, layer, k))
        for layer in range(layers):
            state, tour = divmod(layer, day.tours)
            leaves = who.touring[group, tour] and window[state, 0] <= k <= window[state, 1] - day.shortest
            for stay in range(stays):
                wanted = leaves and who.exits[group, state, stay]
                wanted = wanted and (tour == 0 or not day.exits[day.exit_of[stay], OPENS_TOUR])
                if day.anchored[stay]:
                    value = (
                        weigh_options(day, trips, f, v, places, layer, stay, k, places[stay], 1.0) if wanted else 0.0
                    )
                    v.exits[layer, stay, k] = value
                elif trips.alike[stay] == stay:
                    if wanted:
                        _fit_leaving(day, trips, marks, f, v, places, layer, stay, k)
                    elif v.in_use[LEAVE, layer, stay, k]:
                        _clear(v.leave[layer, stay, k])
                    v.in_use[LEAVE, layer, stay, k] = wanted
