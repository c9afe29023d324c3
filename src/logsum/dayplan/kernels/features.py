"""This module reads the features of given stays from the tables that the sweep uses."""

from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.kernels.arguments import (
    ACTIVITY,
    ARRIVE,
    BASE,
    BY_ZONE,
    CLOSE,
    DEPART,
    DESTINATION,
    IN_TOUR,
    ORIGIN,
    PLAN,
    PREVIOUS,
    START,
)
from logsum.dayplan.kernels.rows import cell
from logsum.run.compile import inline, kernel, routine
from logsum.run.records import by_address

# A block's description continues a component's, with strides counted in cells.
BY_PROFILE, OF_STAY, KIND, VALUES, COLUMNS, COLUMN_COUNT = range(BY_ZONE + 1, BY_ZONE + 7)
# Columns of a list of stays.
STAY_TYPE, STAY_ZONE, STAY_TOUR, STAY_STATE, BEGUN, ENDED = range(6)
STAY_COLUMNS = 6


@by_address
class StayTerms(NamedTuple):
    """These are the blocks of a chunk that hold utilities of stays, in the order of their stay types."""

    blocks: Ints
    firsts: Ints  # [stay type + 1] its first block
    values: Floats  # [cell, term] for each block in turn
    columns: Ints
    profiles: Ints  # [block, group]
    steps: int


@kernel
def list_stays(trips: Ints, next_state: Ints, steps: int, owners: Ints, stays: Ints) -> None:
    """Fill in the stays of plans whose trips are in order, and the plan that each belongs to."""
    trip = plan = kind = zone = tour = state = begun = 0
    for row in range(len(stays)):
        last = trip == len(trips) or trips[trip, PLAN] != plan
        if not last and begun == 0:
            kind, zone, tour = trips[trip, PREVIOUS], trips[trip, ORIGIN], 0
        stay, owners[row] = stays[row], plan
        stay[STAY_TYPE], stay[STAY_ZONE], stay[STAY_TOUR], stay[STAY_STATE] = kind, zone, tour, state
        stay[BEGUN], stay[ENDED] = begun, steps if last else trips[trip, DEPART]
        if last:
            plan, kind, state, begun = plan + 1, 0, 0, 0
            continue
        state, tour = next_state[state, kind], trips[trip, IN_TOUR]
        kind, zone, begun = trips[trip, ACTIVITY], trips[trip, DESTINATION], trips[trip, ARRIVE]
        trip += 1


@inline
def paid_steps(terms: StayTerms, block: int, stay: Ints, first: int, end: int) -> tuple[int, int]:
    """Return the range of the steps, among those from `first` to before `end` of a stay, at which a block is paid."""
    if terms.blocks[block, KIND] == START:  # the day's first stay at home is no arrival
        return first, first + (first == stay[BEGUN] and (first > 0 or stay[STAY_TYPE] > 0))
    if terms.blocks[block, KIND] == CLOSE:
        return end - (end == terms.steps), end
    return first, end


@inline
def stay_cell(terms: StayTerms, block: int, group: int, stay: Ints, k: int) -> int:
    """Return the place of a stay's step k among the cells of all blocks."""
    fields = terms.blocks[block]
    own = terms.profiles[block, group] * fields[BY_PROFILE] + stay[STAY_ZONE] * fields[BY_ZONE]
    return max(cell(fields, stay[STAY_TOUR], stay[STAY_STATE], k, k - stay[BEGUN]) + own, 0)


@routine
def add_stay(terms: StayTerms, group: int, stay: Ints, first: int, end: int, sums: Floats, features: Floats) -> None:
    """Add the features of a stay's steps from `first` to before `end`. `sums` is scratch."""
    for block in range(terms.firsts[stay[STAY_TYPE]], terms.firsts[stay[STAY_TYPE] + 1]):
        fields = terms.blocks[block]
        count, (since, until) = fields[COLUMN_COUNT], paid_steps(terms, block, stay, first, end)
        for term in range(count):
            sums[term] = 0.0
        for k in range(since, until):
            at = fields[VALUES] + (stay_cell(terms, block, group, stay, k) - fields[BASE]) * count
            for term in range(count):
                sums[term] += terms.values[max(at, 0) + term]
        for term in range(count):
            features[terms.columns[fields[COLUMNS] + term]] += sums[term]


@kernel
def add_stay_features(
    terms: StayTerms, groups: Ints, owners: Ints, stays: Ints, sums: Floats, features: Floats
) -> None:
    """Add each stay to features[its owner], whose group is groups[owner]. `sums` is scratch."""
    for row in range(len(stays)):
        stay, owner = stays[row], owners[row]
        add_stay(terms, groups[owner], stay, np.intp(stay[BEGUN]), np.intp(stay[ENDED]), sums, features[owner])
