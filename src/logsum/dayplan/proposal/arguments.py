"""This module defines the arguments of the fitted proposal's kernels. Terms are as in `dayplan.kernels`.

A *variant* is a trip type with one of its lengths: with interpolated times it has two, the shorter and the longer.
Values are exp(V), divided by a scale for each step that keeps them in range.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.kernels.arguments import BY_ZONE, COMPONENTS_PER_STAY, PERSONAL, SHARED, Trellis
from logsum.dayplan.kernels.rows import cell
from logsum.run.compile import inline, routine

# A proposal need only be known, not right. So utilities are cut off here, and a factor is 0 only if it is forbidden.
LEAST_UTILITY, MOST_UTILITY = -300.0, 120.0
LEAVE, BEGIN = range(2)


class Trips(NamedTuple):
    """This holds the variants and their links. A table holds those of one length in one phase of the day.

    A variant that stays within its zone has its tables in `steps_within` and `weights_within`.
    """

    types: Ints  # [variant] its trip type
    within: Bools  # [variant]
    offered: Bools  # [stay type, tour, variant] it can follow that stay, when that is left into that tour
    pooled: Bools  # [arrival set] some trip between zones leads to it
    alike: Ints  # [stay type] for a flexible one, the first flexible one with the same exit; else itself
    table_at: Ints  # [variant, k]
    steps: Ints  # [table, origin, destination]
    weights: Floats  # 0 where there is no link
    steps_to: Ints  # [table, destination, origin]
    weights_to: Floats
    steps_within: Ints  # [table, zone]
    weights_within: Floats
    first: Ints  # [table * landmarks + 1] where each landmark's entries begin
    entries: Ints  # [entry] steps and cell, by steps
    means: Floats  # [entry] the weight of the links that take those steps, over the number of zones in the cell


class Persons(NamedTuple):
    """This holds the groups of a chunk, which are the first axis, and their factors."""

    places: Ints  # [stay type] for anchored ones
    longest: Ints  # [stay type] steps
    permitted: Bools  # [state, stay type]
    exits: Bools  # [state, stay type] a stay in it, or in one alike, can end in that state
    window: Ints  # [state] the first departure and the last arrival
    touring: Bools  # [tour]
    shared: Floats  # factors
    utilities: Floats  # personal ones, which `entries` and `bases` gather as in `Gather`
    entries: Ints
    bases: Ints


class Values(NamedTuple):
    """This is one group's fitted value function. An anchored stay has its value in the place of zone 0."""

    personal: Floats  # factors
    fades: Floats  # [k] the scale of k + 1 over that of k
    ahead: Floats  # [k, steps] the scale that many steps ahead over that of k; 0 beyond the day
    leave: Floats  # [layer, stay type, k, zone] of leaving a flexible stay into that layer; see `Trips.alike`
    exits: Floats  # [layer, stay type, k] of leaving an anchored one
    begin: Floats  # [layer, stay type, k, zone] of arriving
    in_use: Bools  # [LEAVE or BEGIN, layer, stay type, k] rows that are not in use hold zeros
    cells: Floats  # [layer, arrival set, k, cell] `begin`, summed over a cell and the flexible activities
    stay: Floats  # [layer, stay type, zone] of being in a stay at the present step
    at_landmarks: Floats
    arriving: Floats  # [steps] at one anchored place
    options: Floats  # [pair, zone] of the trips from one origin; pair = variant * stay types + stay type
    sums: Floats  # [pair]


class Walks(NamedTuple):
    """This holds the plans to draw or to follow."""

    seed: Any
    power: float  # 1 / temperature
    floor: float  # the chance of a floor decision, for each step since the last decision
    totals: Floats  # [layer, exit, k, zone] the tempered sum over all trips, or NaN until it is needed
    onward: Floats  # scratch [k, 4]
    pairs: Floats  # scratch [pair]
    follow: bool  # `trips` holds the plans to take, numbered from 0, and is not filled in
    keys: Array  # [plan]
    trips: Ints
    log_q: Floats  # [plan] -inf for a dead end, which gets no trips


def empty_values(day: Trellis, personal: int, landmarks: int) -> Values:
    """Make room for one group's values. Pages that no kernel touches cost no memory."""
    (layers, stays), times, zones = day.target.shape, day.steps + 1, day.zones
    pairs = len(day.trip_types) * (2 - day.shortest) * stays
    return Values(
        personal=np.zeros(personal),
        fades=np.ones(times),
        ahead=np.zeros((times, times)),
        leave=np.zeros((layers, stays, times, zones)),
        exits=np.zeros((layers, stays, times)),
        begin=np.zeros((layers, stays, times, zones)),
        in_use=np.zeros((2, layers, stays, times), bool),
        cells=np.zeros((layers, len(day.serves), times, landmarks)),
        stay=np.zeros((layers, stays, zones)),
        at_landmarks=np.zeros(landmarks),
        arriving=np.zeros(times),
        options=np.zeros((pairs, zones)),
        sums=np.zeros(pairs),
    )


def factors_of(utilities: Floats) -> Floats:
    """Return the exps of utilities, cut off at the limits above."""
    return np.exp(np.clip(utilities, LEAST_UTILITY, MOST_UTILITY)) * (utilities > -np.inf)


class Factors(NamedTuple):
    """This holds the components' tables for one group, as exps."""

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
def component_of(stay: int, kind: int) -> int:
    return COMPONENTS_PER_STAY * stay + kind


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
