"""The identity of a day-plan sample. It does not depend on the order of the persons, zones or modes."""

import numpy as np

from logsum.core.arrays import Array, Ints
from logsum.core.formula.tree import variables
from logsum.core.identity import Identity, digest, sketch
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.columns import SLACK
from logsum.dayplan.inputs.region import ZONE_TABLES, Region
from logsum.dayplan.kernels.arguments import ACTIVITY, BY_MODE, DEPART, DESTINATION, PLAN
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.plans import Plans
from logsum.io.ids import stream_keys


def _codes(labels: Array | list[str]) -> Ints:
    return stream_keys(np.array(labels, str).astype(object)) % 2**52


def identify(region: Region, plans: Plans, sample: Sample, diaries: Diaries) -> Identity:
    spec, keys = region.spec, stream_keys(region.person_ids[plans.persons])
    order, zones = np.argsort(keys), np.argsort(_codes(region.zone_ids))
    persons, trips = plans.persons[order], plans.take(order).trips
    modes, activities = sorted(spec.modes, key=lambda m: m.name), sorted(spec.activities, key=lambda a: a.name)
    names: dict[int, Array | list[str]] = {
        DESTINATION: region.zone_ids,
        BY_MODE: [m.name for m in spec.modes],
        ACTIVITY: [a.name for a in spec.activities],
    }
    observed = [
        trips[:, PLAN],
        trips[:, DEPART],
        *(_codes(labels)[trips[:, column]] for column, labels in names.items()),
    ]
    if spec.depart_resolution:
        reported = np.bincount(diaries.person, np.nan_to_num(diaries.depart), len(region.person_ids))
        observed += [reported[persons], np.array([spec.depart_resolution])]

    rules = [(mode.name, mode.time, mode.available, mode.vehicle, mode.binding) for mode in modes]
    nodes = [node for mode in modes for node in (mode.time, mode.available)]
    nodes += [node for a in activities for node in (a.at, a.available, a.can_start, *a.limits.values()) if node]
    data = []
    for table, _, column in (name.partition(".") for name in sorted(variables(*nodes))):
        if table == "person":
            data.append(region.person_columns[column][persons])
        elif table == "skim":
            data += [region.skims[column].matrices[:, zones[:, None], zones], region.skims[column].variant_at]
        elif table in ZONE_TABLES:
            data.append(region.zone_columns[column][zones])
    stays = [(a.name, a.at, a.available, a.can_start, sorted(a.limits.items())) for a in activities]
    return Identity(
        sample=digest(keys[order].astype(object), sample.weights[order].astype(np.float32), *observed),
        choices=digest(rules, stays, len(zones), *data),
        independent=sample.clusters is None and not np.ptp(sample.weights),
        sketch=sketch(keys, sample.features[:, :SLACK]),
    )
