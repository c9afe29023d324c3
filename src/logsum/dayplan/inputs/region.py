"""This module joins a model file to its zones, skims and persons."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.errors import Faults, InputError, listing
from logsum.core.formula.text import TEXT_RANGE
from logsum.core.formula.tree import Node, evaluate
from logsum.core.limits import MOST_ZONES
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import HOME, LIMITS, Spec
from logsum.dayplan.inputs.variables import ZONE_TABLES as ZONE_TABLES
from logsum.dayplan.inputs.variables import Variables
from logsum.io.derive import compared_columns, open_extended
from logsum.io.ids import as_labels, canonical, number_ids
from logsum.io.inputs import reuse
from logsum.io.skims import Skims
from logsum.io.tables import Table, inputs_of
from logsum.run.memory import large_zeros, memory_size, require_disk, require_memory

_MANY_ZONES = 2500


@dataclass(frozen=True)
class Skim:
    matrices: Floats  # [variant, origin, destination]; large ones may be float32
    variant_at: Ints  # [step]

    def has_gaps(self) -> bool:
        """Tell whether it is 0 between some two zones."""
        return any((matrix == 0).sum() > (matrix.diagonal() == 0).sum() for matrix in self.matrices)


@dataclass(frozen=True)
class Limits:
    """Each limit is [activity, person]. One that cannot bind is held at one more than the day's steps."""

    place: Ints  # the zone of `at`, or -1 where that is missing; 0 for activities without one
    min_times: Ints
    max_times: Ints
    min_steps: Ints
    max_steps: Ints


@dataclass(frozen=True)
class Region:
    spec: Spec
    zone_ids: Array
    person_ids: Array
    zone_columns: Mapping[str, Floats]  # only those that formulas read; "" holds the ids
    person_columns: Mapping[str, Floats]
    skims: Mapping[str, Skim]
    limits: Limits
    weights: Floats
    clusters: Ints | None
    zones: Table
    needs_all_zones: Bools  # [person] set in place by `DayPlanModel.has_plan`, so that every model of them knows
    gapped: frozenset[str]  # those of the modes' `path_skims` that are 0 between some two zones

    def take(self, persons: Ints) -> "Region":
        """Return the region with these persons alone, and without clusters."""
        return replace(
            self,
            person_ids=self.person_ids[persons],
            person_columns={name: values[persons] for name, values in self.person_columns.items()},
            limits=Limits(*(getattr(self.limits, own.name)[:, persons] for own in fields(Limits))),
            weights=self.weights[persons],
            clusters=None,
            needs_all_zones=self.needs_all_zones[persons],
        )


def open_persons(spec: Spec, frames: Mapping[str, Any], faults: Faults) -> Table | None:
    with faults.catch():
        households = spec.sources["households"]
        if frames.get("households") is not None and not households.on:
            raise InputError('data.households: say how they join the persons, as in households = { on = "household" }.')
        formulas = [*(node for _, node in spec.formulas()), *spec.sources["trips"].derive.values()]
        id_columns = [*spec.id_columns, *compared_columns(formulas)]
        return open_extended(spec.sources["persons"], frames, ["person", "home"], id_columns, households=households)
    return None


def load_region(spec: Spec, frames: Mapping[str, Any], persons: Table | None, faults: Faults) -> Region:
    """Read what the formulas need. `frames` stand in for files, by table. Raises these faults with `faults`."""
    read = Variables(list(spec.formulas()), faults)
    with faults.catch():
        spelt = ["zone", *compared_columns(node for _, node in spec.formulas())]
        zones = open_extended(spec.sources["zones"], frames, ["zone"], spelt)
        if len(zones) > MOST_ZONES:
            raise InputError(f"{zones.label} has {len(zones):,} zones, and the most is {MOST_ZONES:,}.")
        zone_ids = _ids(zones, "zone", np.array([canonical(c) for c in zones.filled("zone").to_numpy()], object))
        zone_columns = read.zones(zones, zone_ids)
        skims = _skims(spec, frames, zone_ids, read.readers, faults)
    if persons is None:
        raise InputError(*faults.messages)
    with faults.catch():
        person_columns = read.persons(persons, [activity.at for activity in spec.activities if activity.at])
        weights, clusters = np.ones(len(persons)), None
        with faults.catch("data.weight"):
            weights = _weights(persons, spec.weight) if spec.weight else weights
        with faults.catch("data.panel" if spec.mixture and spec.cluster == spec.mixture.panel else "data.cluster"):
            clusters = number_ids([persons.filled(spec.cluster)])[1][0] if spec.cluster else None
        person_ids = _ids(persons, "person", persons.filled("person").to_numpy())
    spec.check_kinds(read.texts, faults)
    spec = read.matched(spec)
    faults.raise_any()
    limits = _limits(spec, persons, person_ids, person_columns, zone_columns[""], faults)
    faults.raise_any()
    gapped = frozenset(n for mode in spec.modes for n in mode.path_skims if skims[n.removeprefix("skim.")].has_gaps())
    return Region(
        spec, zone_ids, person_ids, zone_columns, person_columns, skims, limits, weights, clusters, zones,
        needs_all_zones=np.zeros(len(person_ids), bool), gapped=gapped,
    )  # fmt: skip


def _ids(table: Table, name: str, cells: Array) -> Array:
    ids = as_labels(cells)
    if (repeated := pd.Series(ids).duplicated().to_numpy()).any():
        names = listing(pd.unique(ids[repeated]).tolist())
        raise InputError(
            f"{table.place(int(repeated.argmax()))}: each {name} needs one row, but these repeat: {names}."
        )
    return ids


def _weights(persons: Table, name: str) -> Floats:
    weights = persons.numbers(name)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise InputError(f"{persons.place(int(bad.argmax()))}: {name} must be a number of 0 or more.")
    return weights


def _skims(
    spec: Spec, frames: Mapping[str, Any], zones: Array, readers: Mapping[str, str], faults: Faults
) -> dict[str, Skim]:
    source, key = spec.sources["skims"], (tuple(zones.tolist()), tuple(spec.periods))
    offered = reuse(
        frames, ["skims"], ("skims", *key), lambda: Skims(inputs_of(source, frames), source, zones, list(spec.periods))
    )
    periods, period = list(spec.periods) or [""], period_at(spec.day, spec.periods)
    used = np.unique(period).tolist()
    matrices = {name.partition(".")[2]: where for name, where in readers.items() if name.startswith("skim.")}
    skims: dict[str, Skim] = {}
    for matrix, where in matrices.items():
        with faults.catch(where):
            stored = dict(zip(used, offered.variants(matrix, [periods[i] for i in used], matrices), strict=True))
            distinct = list(dict.fromkeys(stored.values()))
            variant_at = np.array([distinct.index(stored[i]) for i in period])
            require_memory(24 * offered.size**2, "reading one skim needs", f"It has {offered.size:,} zones. Use fewer.")
            skims[matrix] = Skim(
                reuse(frames, ["skims"], ("matrices", *key, *distinct), partial(_stack, offered, distinct, skims)),
                variant_at,
            )
    with faults.catch():
        offered.check_use()
    return skims


def _stack(offered: Skims, stored: list[str], earlier: Mapping[str, Skim]) -> Floats:
    """Read these matrices. Large ones are float32 where that loses nothing, and go on disk if memory is short."""
    if offered.size < _MANY_ZONES:
        return offered.stack(stored)
    size, held = len(stored) * offered.size**2, np.zeros((0, offered.size, offered.size), np.float32)
    if on_disk := 8 * size + sum(skim.matrices.nbytes for skim in earlier.values()) > memory_size() / 4:
        require_disk(8 * size, "the skims need", f"They have {offered.size:,} zones.")
    for index, matrix in enumerate(map(offered.read, stored)):
        with np.errstate(over="ignore"):
            kind = held.dtype if np.array_equal(matrix.astype(held.dtype), matrix, equal_nan=True) else matrix.dtype
        if not index or kind != held.dtype:
            held, before = large_zeros(size, kind, on_disk).reshape(-1, *matrix.shape), held[:index]
            held[:index] = before
        held[index] = matrix
    return held


def _limits(
    spec: Spec, persons: Table, ids: Array, columns: Mapping[str, Floats], zones: Floats, faults: Faults
) -> Limits:
    def values(node: Node) -> Floats:
        return np.broadcast_to(evaluate(node, lambda name: columns[name.partition(".")[2]]), len(ids))

    def refuse(where: str, bad: Array, what: str) -> None:
        if bad.any():
            faults.add(f"{where}: {what} for person {listing(ids[bad].tolist())}.")

    unlimited = spec.day.steps + 1
    limits = Limits(*(np.full((len(spec.activities), len(ids)), v, np.int16) for v in (0, 0, unlimited, 1, unlimited)))
    for index, activity in enumerate(spec.activities):
        where, read = f"activities.{activity.name}", np.ones(len(ids), bool)
        if activity.at:
            at = values(activity.at)
            limits.place[index], read = pd.Index(zones).get_indexer(at), ~np.isnan(at)
            if index == HOME:
                refuse(persons.label, ~read, "home is missing")
            if (stray := read & (limits.place[index] < 0)).any():
                first = int(stray.argmax())
                column = activity.at.value.partition(".")[2] if activity.at.op == "variable" else ""
                shown = persons.cells(column).iloc[first] if column else at[first]
                shown = "text" if not column and at[first] >= TEXT_RANGE else canonical(shown)
                hint = ' If it means "none", list it under [data.missing.persons].' * (index != HOME)
                key = f"{persons.label}: home" if index == HOME else f"{where}.at:"
                faults.add(f"{key} {shown} is no zone (person {listing(ids[stray].tolist())}).{hint}")
        tables = (limits.min_times, limits.max_times, limits.min_steps, limits.max_steps)
        for key, table in zip(LIMITS, tables, strict=True):
            if key not in activity.limits:
                continue
            given, needed = values(activity.limits[key]), read | (key == "min_times")
            refuse(f"{where}.{key}", needed & ~np.isfinite(given), "is missing or infinite")
            needed &= np.isfinite(given)
            refuse(f"{where}.{key}", needed & (given < 0) & (key == "max_times"), "is below 0")
            given = given[needed]
            if key.endswith("duration"):
                table[index, needed] = spec.day.to_steps(given)
            else:  # a count lies within 0.5 and 2.5 if it lies within 1 and 2
                table[index, needed] = np.clip((np.ceil if key == "min_times" else np.floor)(given), 0, unlimited)
    return limits
