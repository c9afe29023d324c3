"""Fitted value iteration for one group's day, backward over the steps, with the logsum as its backup.

Nearly all the work of the exact sweep is in trips from any zone to any zone. Here their value is backed up at the
landmarks alone, with destinations pooled in cells, and then spread over all zones by the approximator's weights.
Stays, and trips from or to a anchored place such as home, take time linear in the zones, and are not approximated.
"""

from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.kernels.arguments import AGE, END, FROM_HOME, PURPOSES, RATE, START, TOUR, Trellis
from logsum.dayplan.proposal.arguments import (
    Factors,
    Persons,
    Trips,
    Values,
    apply_factor,
    component_of,
    factor,
    gather_factors,
)
from logsum.dayplan.proposal.landmarks import Landmarks
from logsum.run.compile import inline, kernel, routine

ZERO: Any = np.intp(0)  # a literal would compile each routine once more


@inline
def _clear(row: Floats) -> None:
    for index in range(len(row)):
        row[index] = 0.0


@inline
def _look_ahead(v: Values, k: int) -> None:
    ratio, steps = 1.0, len(v.ahead) - 1
    for length in range(1, steps):
        ratio = min(ratio * v.fades[k + length - 1], 1e130) if k + length < steps else 0.0
        v.ahead[k, length] = ratio


@inline
def layer_after(day: Trellis, trip_type: int, layer: int) -> int:
    return layer - layer % day.tours + day.trip_types[trip_type, TOUR]


@routine
def trip_type_factor(day: Trellis, f: Factors, trip_type: int, layer: int, from_home: bool, k: int) -> float:
    """0 unless the trip_type can be taken on leaving a stay into `layer`."""
    fits = (
        day.trip_types[trip_type, FROM_HOME] > 0 if from_home else day.trip_types[trip_type, TOUR] == layer % day.tours
    )
    return factor(f, component_of(len(day.anchored), 1) + trip_type, ZERO, k, ZERO, ZERO) if fits else 0.0


@routine
def weigh_options(
    day: Trellis, trips: Trips, f: Factors, v: Values, places: Ints,
    layer: int, from_home: bool, k: int, origin: int, power: float,
) -> float:  # fmt: skip
    """Fill in `options` and `sums` for every trip from `origin`, and return their total."""
    total, ahead = 0.0, v.ahead[k]
    for trip_type in range(len(day.trip_types)):
        outer, target = trip_type_factor(day, f, trip_type, layer, from_home, k), layer_after(day, trip_type, layer)
        table = trips.table_at[trip_type, k]
        steps, weights = trips.steps[table, origin], trips.weights[table, origin]
        for activity in range(len(day.anchored)):
            pair = trip_type * len(day.anchored) + activity
            subtotal, row, begin = 0.0, v.options[pair], v.begin[target, activity, k:]
            last = np.uint64(day.steps - k)
            if outer > 0 and day.serves[day.trip_types[trip_type, PURPOSES], activity]:
                if day.anchored[activity]:
                    row, place = row[:1], places[activity]
                    row[0] = outer * weights[place] * ahead[steps[place]] * begin[min(steps[place], last), 0]
                else:
                    for zone in range(len(row)):
                        row[zone] = outer * weights[zone] * ahead[steps[zone]] * begin[min(steps[zone], last), zone]
                if power != 1:
                    for zone in range(len(row)):
                        row[zone] = row[zone] ** power
                subtotal = _sum(row)
            v.sums[pair] = subtotal
            total += subtotal
    return total


@inline
def _sum(row: Floats) -> float:
    """In four parts, since each addition would otherwise wait for the last."""
    a = b = c = d = 0.0
    for index in range(len(row) // 4):
        a, b, c, d = a + row[4 * index], b + row[4 * index + 1], c + row[4 * index + 2], d + row[4 * index + 3]
    for index in range(len(row) - len(row) % 4, len(row)):
        a += row[index]
    return a + b + c + d


@routine
def _fit_leaving(
    day: Trellis, trips: Trips, marks: Landmarks, f: Factors, v: Values, places: Ints, layer: int, k: int
) -> None:
    row, at_landmarks, ahead = v.leave[layer, k], v.at_landmarks, v.ahead[k]
    last = np.uint64(day.steps - k)
    _clear(at_landmarks)
    _clear(row)
    for trip_type in range(len(day.trip_types)):
        outer, table = trip_type_factor(day, f, trip_type, layer, k < 0, k), trips.table_at[trip_type, k]
        if outer == 0:
            continue
        purposes = day.trip_types[trip_type, PURPOSES]
        cells, first = v.cells[layer, purposes, k:], trips.first[table * len(at_landmarks) :]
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
                    arriving[length] = outer * ahead[length] * v.begin[layer, activity, k + length, 0]
                    some |= arriving[length] > 0
                steps, weights = trips.steps_to[table, places[activity]], trips.weights_to[table, places[activity]]
                for zone in range(len(row) if some else 0):
                    row[zone] += weights[zone] * arriving[min(steps[zone], last)]
    for zone in range(len(row)):
        row[zone] += at_landmarks[marks.cells[zone]]


@routine
def _step_back(day: Trellis, f: Factors, v: Values, layer: int, activity: int, k: int, age: int, row: Floats) -> None:
    """From the value of being in the stay during step k + 1 to that during step k."""
    target, fade = day.target[layer, activity], v.fades[k]
    leaving = v.exits[target, activity, k + 1 :] if day.anchored[activity] else v.leave[target, k + 1]
    may_end = factor(f, component_of(activity, END), layer, k, age, ZERO)
    for zone in range(len(row)):
        row[zone] = fade * (row[zone] + may_end * leaving[zone])
    apply_factor(f, component_of(activity, RATE), layer, k, age, row)
    apply_factor(f, component_of(activity, AGE), layer, k, age, row)


@routine
def _begin_stay(day: Trellis, f: Factors, v: Values, layer: int, activity: int, k: int, ages: int) -> None:
    width = 1 if day.anchored[activity] else day.zones
    stay, row = v.stay[layer, activity, :width], v.begin[layer, activity, k, :width]
    if not day.timed[activity]:
        _step_back(day, f, v, layer, activity, k, ZERO, stay)
    elif width > 1 or factor(f, component_of(activity, START), layer, k, ZERO, ZERO) > 0:
        _clear(stay)
        for age in range(ages - 1, -1, -1):
            _step_back(day, f, v, layer, activity, k + age, age, stay)
    for zone in range(width):
        row[zone] = stay[zone]
    apply_factor(f, component_of(activity, START), layer, k, ZERO, row)


@kernel
def fit_day(day: Trellis, trips: Trips, marks: Landmarks, who: Persons, v: Values, group: int) -> None:
    gather_factors(who, group, v.personal)
    f, places, window = Factors(day.components, who.shared, v.personal, day.tours), who.places[group], who.window[group]
    layers, activities = day.target.shape
    for layer in range(layers):
        for activity in range(activities):
            _clear(v.stay[layer, activity])
        v.exits[layer, 0, day.steps] = factor(f, component_of(activities, 0), layer, ZERO, ZERO, ZERO)
    largest = 1.0
    for k in range(day.steps - 1, -1, -1):
        v.fades[k] = 1 / largest if 1e-130 < largest < 1e300 else 1.0
        _look_ahead(v, k)
        largest = 0.0
        for layer in range(layers):
            state, tour = divmod(layer, day.tours)
            possible = who.touring[group, tour] and window[state, 0] <= k
            leaves = possible and k < window[state, 1]
            if leaves:
                _fit_leaving(day, trips, marks, f, v, places, layer, k)
            elif v.in_use[layer, activities, k]:
                _clear(v.leave[layer, k])
            v.in_use[layer, activities, k] = leaves
            for purposes in range(len(day.serves)):
                _clear(v.cells[layer, purposes, k])
            for activity in range(activities):
                home, origin = activity == 0, places[activity]
                wanted = (
                    leaves and day.anchored[activity] and (tour == 0 if home else who.exits[group, state, activity])
                )
                v.exits[layer, activity, k] = (
                    weigh_options(day, trips, f, v, places, layer, home, k, origin, 1.0) if wanted else 0.0
                )
                until = window[day.target[layer, activity] // day.tours, 1] + home
                if not (possible and who.permitted[group, state, activity] and k < until):
                    if v.in_use[layer, activity, k]:
                        _clear(v.begin[layer, activity, k])
                    v.in_use[layer, activity, k] = False
                    continue
                _begin_stay(day, f, v, layer, activity, k, min(who.longest[group, activity], until - k))
                row = v.begin[layer, activity, k]
                v.in_use[layer, activity, k], largest = True, max(largest, row[0], v.stay[layer, activity, 0])
                for purposes in range(0 if day.anchored[activity] else len(day.serves)):
                    cells = v.cells[layer, purposes, k]
                    for zone in range(len(row) if day.serves[purposes, activity] else 0):
                        cells[marks.cells[zone]] += row[zone]
