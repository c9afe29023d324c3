"""What the proposal's kernels are given, and how they read a plan's factors. Terms are as in `dayplan.kernels`.

Values are exp(V), divided by a scale for each step that keeps them in range.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.kernels.arguments import BY_ZONE, COMPONENTS_PER_ACTIVITY, PERSONAL, SHARED, Trellis
from logsum.dayplan.kernels.rows import cell
from logsum.run.compile import inline, routine

# A proposal need only be known, not right. So utilities are cut off here, and a factor is 0 only if it is forbidden.
LEAST_UTILITY, MOST_UTILITY = -300.0, 120.0


class Trips(NamedTuple):
    """A table is one trip_type's links in one phase of the day."""

    table_at: Ints  # [trip_type, k]
    steps: Ints  # [table, origin, destination] 0 where there is no link
    weights: Floats
    steps_to: Ints  # [table, destination, origin]
    weights_to: Floats
    first: Ints  # [table * landmarks + 1] where each landmark's entries begin
    entries: Ints  # [entry] steps and cell, by steps
    means: Floats  # [entry] the weight of the links that take those steps, over the number of zones in the cell


class Persons(NamedTuple):
    """The groups of a chunk, which are the first axis, and their factors."""

    places: Ints  # [activity] for anchored ones
    longest: Ints  # [activity] steps
    permitted: Bools  # [state, activity]
    exits: Bools  # [state, activity] a stay in it can end in that state
    window: Ints  # [state] the first departure and the last arrival
    touring: Bools  # [tour]
    shared: Floats  # factors
    utilities: Floats  # personal ones, which `entries` and `bases` gather as in `Gather`
    entries: Ints
    bases: Ints


class Values(NamedTuple):
    """One group's fitted value function. A anchored activity has its value in the place of zone 0."""

    personal: Floats  # factors
    fades: Floats  # [k] the scale of k + 1 over that of k
    ahead: Floats  # [k, steps] the scale that many steps ahead over that of k; 0 for no steps, and beyond the day
    leave: Floats  # [layer, k, zone] of leaving a stay that can be anywhere
    exits: Floats  # [layer, activity, k] of leaving a anchored stay, into that layer
    begin: Floats  # [layer, activity, k, zone] of arriving
    in_use: Bools  # [layer, activity or -1 for `leave`, k] rows that are not in use hold zeros
    cells: Floats  # [layer, purposes, k, cell] `begin`, summed over a cell and the activities that can be anywhere
    stay: Floats  # [layer, activity, zone] of being in a stay at the present step
    at_landmarks: Floats
    arriving: Floats  # [steps] at one anchored place
    options: Floats  # [pair, zone] of the trips from one origin; pair = trip_type * activities + activity
    sums: Floats  # [pair]


class Walks(NamedTuple):
    seed: Any
    power: float  # 1 / temperature
    floor: float  # the chance of a floor decision, for each step since the last decision
    totals: Floats  # [layer, from home, k, zone] the tempered sum over all trips, or NaN until it is needed
    onward: Floats  # scratch [k, 4]
    pairs: Floats  # scratch [pair]
    follow: bool  # `trips` holds the plans to take, numbered from 0, and is not filled in
    keys: Array  # [plan]
    trips: Ints
    log_q: Floats  # [plan] -inf for a dead end, which gets no trips


def empty_values(day: Trellis, personal: int, landmarks: int) -> Values:
    (layers, activities), times, zones, trip_types = day.target.shape, day.steps + 1, day.zones, len(day.trip_types)
    return Values(
        personal=np.zeros(personal),
        fades=np.ones(times),
        ahead=np.zeros((times, times)),
        leave=np.zeros((layers, times, zones)),
        exits=np.zeros((layers, activities, times)),
        begin=np.zeros((layers, activities, times, zones)),
        in_use=np.zeros((layers, activities + 1, times), bool),
        cells=np.zeros((layers, len(day.serves), times, landmarks)),
        stay=np.zeros((layers, activities, zones)),
        at_landmarks=np.zeros(landmarks),
        arriving=np.zeros(times),
        options=np.zeros((trip_types * activities, zones)),
        sums=np.zeros(trip_types * activities),
    )


def factors_of(utilities: Floats) -> Floats:
    return np.exp(np.clip(utilities, LEAST_UTILITY, MOST_UTILITY)) * (utilities > -np.inf)


class Factors(NamedTuple):
    components: Ints
    shared: Floats
    personal: Floats
    tours: int


@routine
def gather_factors(who: Persons, group: int, personal: Floats) -> None:
    for index in range(len(personal)):
        personal[index] = 0.0
    for row in range(len(who.entries)):
        personal[who.entries[row, 0]] += who.utilities[who.entries[row, 1] + who.bases[who.entries[row, 2], group]]
    for index in range(len(personal)):
        utility = personal[index]
        personal[index] = math.exp(min(max(utility, LEAST_UTILITY), MOST_UTILITY)) if utility > -math.inf else 0.0


@inline
def component_of(activity: int, kind: int) -> int:
    return COMPONENTS_PER_ACTIVITY * activity + kind


@inline
def _cells(f: Factors, component: int, layer: int, k: int, age: int) -> tuple[int, int]:
    state, tour = np.uint32(layer) // np.uint32(f.tours), np.uint32(layer) % np.uint32(f.tours)
    return cell(f.components[component, SHARED], tour, state, k, age), cell(
        f.components[component, PERSONAL], tour, state, k, age
    )


@routine
def factor(f: Factors, component: int, layer: int, k: int, age: int, spot: int) -> float:
    shared, personal = _cells(f, component, layer, k, age)
    return (
        f.shared[shared + spot * f.components[component, SHARED, BY_ZONE]]
        * f.personal[personal + spot * f.components[component, PERSONAL, BY_ZONE]]
    )


@routine
def apply_factor(f: Factors, component: int, layer: int, k: int, age: int, row: Floats) -> None:
    shared, personal = _cells(f, component, layer, k, age)
    common = 1.0 if f.components[component, SHARED, BY_ZONE] else f.shared[shared]
    common *= 1.0 if f.components[component, PERSONAL, BY_ZONE] else f.personal[personal]
    if f.components[component, SHARED, BY_ZONE]:
        factors = f.shared[shared:]
        for zone in range(len(row)):
            row[zone] *= common * factors[zone]
    elif common != 1:
        for zone in range(len(row)):
            row[zone] *= common
    if f.components[component, PERSONAL, BY_ZONE]:
        factors = f.personal[personal:]
        for zone in range(len(row)):
            row[zone] *= factors[zone]
