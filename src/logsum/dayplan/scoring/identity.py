"""This module digests a day-plan sample, whatever the order of the persons, zones or modes."""

import numpy as np

from logsum.core.arrays import Array, Ints
from logsum.core.formula.tree import Node, variables
from logsum.core.identity import Identity, digest, functional_form, sketch
from logsum.dayplan.diaries.reading import Diaries
from logsum.dayplan.inputs.columns import SLACK
from logsum.dayplan.inputs.region import ZONE_TABLES, Region
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.kernels.arguments import ACTIVITY, BY_MODE, DEPART, DESTINATION, PLAN
from logsum.dayplan.scoring.sample import Sample
from logsum.io.ids import stream_keys


def _codes(labels: Array | list[str]) -> Ints:
    return stream_keys(np.array(labels, str).astype(object)) % 2**52


def identify(region: Region, sample: Sample, diaries: Diaries) -> Identity:
    """Sum up the days, what could be chosen, and the utilities."""
    spec, plans, keys = region.spec, sample.plans, stream_keys(region.person_ids[sample.persons])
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
    for gaps in diaries.gaps().values():
        if (
            unknown := np.bincount(diaries.person, gaps * (diaries.position + 1), len(region.person_ids))[persons]
        ).any():
            observed.append(unknown)

    def data(name: str) -> list[Array]:
        table, _, column = name.partition(".")
        if table == "skim":
            return [region.skims[column].matrices[:, zones[:, None], zones], region.skims[column].variant_at]
        if table == "person":
            return [region.person_columns[column][persons]]
        return [region.zone_columns[column][zones]] if table in ZONE_TABLES else []

    rules: list[object] = [(mode.name, mode.time, mode.available, mode.vehicle, mode.binding) for mode in modes]
    nodes = [node for mode in modes for node in (mode.time, mode.available)]
    nodes += [node for a in activities for node in (a.at, a.available, a.can_start, *a.limits.values()) if node]
    stays = [(a.name, a.at, a.available, a.can_start, sorted(a.limits.items())) for a in activities]
    rules += [(a.name, "no loop") for a in activities if a.at and a.loop is None]
    rules += [(a.name, key) for a in activities for key in ("starts_day", "ends_day") if key in a.utilities()]
    read = variables(*(term.feature for terms in spec.utilities().values() for term in terms))
    read += variables(*(node for _, node in spec.mixture.formulas())) if spec.mixture else []
    features = np.zeros((len(keys), len(spec.parameters.free) + 1))
    if sample.model.linear:
        features = sample.features(sample.model.at(spec.parameters.theta))[:, :SLACK]
    return Identity(
        sample=digest(keys[order].astype(object), sample.weights[order].astype(np.float32), *observed),
        choices=digest(rules, stays, len(zones), *(own for name in sorted(variables(*nodes)) for own in data(name))),
        independent=sample.clusters is None and not np.ptp(sample.weights),
        sketch=sketch(keys, features),
        form=functional_form(
            spec.parameters, spec.utilities(), labelled_scales(spec), {n: digest(*data(n)) for n in read if data(n)}
        ),
    )


def labelled_scales(spec: Spec) -> dict[str, Node]:
    """Return the scales under labels that fix the tree, whatever its groups are called."""
    if not (nests := spec.nests):
        return {}
    scales = {}
    for index, mode in enumerate(spec.modes):
        group = nests.group_of(index)
        scales[f"destinations by {mode.name}"] = nests.destination or (group.scale if group else nests.mode)
        for other, second in enumerate(spec.modes):
            if mode.name < second.name:
                scales[f"between {mode.name} and {second.name}"] = (
                    group.scale if group and other in group.modes else nests.mode
                )
    return scales
