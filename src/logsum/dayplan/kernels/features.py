"""The features of given stays, read from the tables that the sweep uses."""

from typing import NamedTuple

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.kernels.arguments import ACTIVITY, ARRIVE, BY_ZONE, DEPART, DESTINATION, IN_TOUR, PLAN
from logsum.dayplan.kernels.rows import cell
from logsum.run.compile import kernel

# A block's description continues a component's, with strides counted in values.
BY_PROFILE, OF_ACTIVITY, PER_STEP, COLUMNS, COLUMN_COUNT = range(BY_ZONE + 1, BY_ZONE + 6)
STAY_COLUMNS = 6  # activity, zone, tour, state, first step, end


class StayTerms(NamedTuple):
    blocks: Ints
    values: Floats
    columns: Ints
    profiles: Ints  # [block, group]


@kernel
def list_stays(trips: Ints, next_state: Ints, steps: int, owners: Ints, stays: Ints) -> None:
    """Fill in the stays of plans whose trips are in order, and the plan that each belongs to."""
    trip = plan = activity = zone = tour = state = begun = 0
    for row in range(len(stays)):
        last = trip == len(trips) or trips[trip, PLAN] != plan
        stay, owners[row] = stays[row], plan
        stay[0], stay[1], stay[2], stay[3], stay[4] = activity, zone, tour, state, begun
        stay[5] = steps if last else trips[trip, DEPART]
        if last:
            plan, activity, state, begun = plan + 1, 0, 0, 0
            continue
        state, tour = next_state[state, activity], trips[trip, IN_TOUR]
        activity, zone, begun = trips[trip, ACTIVITY], trips[trip, DESTINATION], trips[trip, ARRIVE]
        trip += 1


@kernel
def add_stay_features(
    terms: StayTerms, groups: Ints, owners: Ints, stays: Ints, sums: Floats, features: Floats
) -> None:
    """Add each stay to features[its owner], whose group is groups[owner]. `sums` is scratch."""
    for row in range(len(stays)):
        stay, owner = stays[row], owners[row]
        activity, zone, tour, state, begun, end = stay[0], stay[1], stay[2], stay[3], stay[4], stay[5]
        for block in range(len(terms.blocks)):
            fields = terms.blocks[block]
            if fields[OF_ACTIVITY] != activity or (begun == 0 and not fields[PER_STEP]):
                continue
            count, own = fields[COLUMN_COUNT], terms.profiles[block, groups[owner]] * fields[BY_PROFILE]
            for term in range(count):
                sums[term] = 0.0
            for k in range(begun, end if fields[PER_STEP] else begun + 1):
                at = cell(fields, tour, state, k, k - begun) + own + zone * fields[BY_ZONE]
                for term in range(count):
                    sums[term] += terms.values[max(at, 0) + term]
            for term in range(count):
                features[owner, terms.columns[fields[COLUMNS] + term]] += sums[term]
