"""The features of given plans' stays, read from the tables that the sweep uses."""

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.kernels.arguments import ACTIVITY, ARRIVE, BY_MODE, BY_ZONE, DEPART, DESTINATION, PLAN

# A block's description continues a slot's, with strides counted in values.
from logsum.dayplan.kernels.rows import cell
from logsum.run.compile import inline, kernel

BY_PROFILE, OF_ACTIVITY, PER_STEP, COLUMNS, COLUMN_COUNT = range(BY_ZONE + 1, BY_ZONE + 6)


@inline
def _add(features: Floats, columns: Ints, values: Floats) -> None:
    for term in range(len(columns)):
        features[max(columns[term], 0)] += values[term]


@kernel
def add_stay_features(
    blocks: Ints,
    values: Floats,
    columns: Ints,
    profiles: Ints,
    next_state: Ints,
    tour_of_mode: Ints,
    steps: int,
    groups: Ints,
    trips: Ints,
    sums: Floats,
    features: Floats,
) -> None:
    """Add to features[plan] the stays of the plan of groups[plan], whose trips are in order. `sums` is scratch."""
    trip = 0
    for plan in range(len(groups)):
        state = tour = activity = zone = begun = 0
        while True:
            last = trip == len(trips) or trips[trip, PLAN] != plan
            end = steps if last else trips[trip, DEPART]
            for block in range(len(blocks)):
                fields = blocks[block]
                if fields[OF_ACTIVITY] != activity or (begun == 0 and not fields[PER_STEP]):
                    continue
                count, own = fields[COLUMN_COUNT], profiles[block, groups[plan]] * fields[BY_PROFILE]
                for term in range(count):
                    sums[term] = 0.0
                for k in range(begun, end if fields[PER_STEP] else begun + 1):
                    at = cell(fields, tour, state, k, k - begun) + own + zone * fields[BY_ZONE]
                    for term in range(count):
                        sums[term] += values[max(at, 0) + term]
                _add(features[plan], columns[fields[COLUMNS] : fields[COLUMNS] + count], sums)
            if last:
                break
            if activity == 0:
                tour = tour_of_mode[trips[trip, BY_MODE]]
            state = next_state[state, activity]
            activity, zone, begun = trips[trip, ACTIVITY], trips[trip, DESTINATION], trips[trip, ARRIVE]
            trip += 1
