"""A model file joined to its zones, skims and persons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.formula.kinds import Text
from logsum.core.formula.text import TEXT_RANGE
from logsum.core.formula.tree import Node, evaluate, variables
from logsum.core.limits import MOST_ZONES
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import HOME, LIMITS, Spec
from logsum.io.derive import open_extended
from logsum.io.ids import as_labels, canonical
from logsum.io.skims import Skims
from logsum.io.tables import Table, inputs_of
from logsum.run.threads import require_memory

ZONE_TABLES = ("zone", "origin", "destination")


@dataclass(frozen=True)
class Skim:
    matrices: Floats  # [variant, origin, destination]
    variant_at: Ints  # [step]


@dataclass(frozen=True)
class Limits:
    """Each is [activity, person]. A limit that cannot bind is held at one more than the day's steps."""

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


def open_persons(spec: Spec, frames: Mapping[str, Any], faults: Faults) -> Table | None:
    with faults.catch():
        households = spec.sources["households"]
        if frames.get("households") is not None and not households.on:
            raise InputError('data.households: say how they join the persons, as in households = { on = "household" }.')
        id_columns = ["person", *filter(None, [spec.cluster])]
        return open_extended(spec.sources["persons"], frames, ["person", "home"], id_columns, households=households)
    return None


def load_region(spec: Spec, frames: Mapping[str, Any], persons: Table | None, faults: Faults) -> Region:
    """Read what the formulas need. `frames` stand in for files, by table. Raises these faults with `faults`."""
    readers: dict[str, str] = {}
    for where, node in spec.formulas():
        for name in variables(node):
            readers.setdefault(name, where)
    texts: dict[str, Text] = {}
    with faults.catch():
        zones = open_extended(spec.sources["zones"], frames, ["zone"], ["zone"])
        if len(zones) > MOST_ZONES:
            raise InputError(f"{zones.label} has {len(zones):,} zones, and the most is {MOST_ZONES:,}.")
        zone_columns = _columns(zones, ZONE_TABLES, readers, texts, faults)
        zone_ids = _ids(zones, "zone", np.array([canonical(cell) for cell in zones.filled("zone")], object))
        zone_columns[""], first_text = zones.column("zone")
        if np.isnan(zone_columns[""]).any():  # ids such as NA
            raise InputError(f"{zones.place(int(np.isnan(zone_columns['']).argmax()))}: that is no zone id.")
        if first_text:
            texts |= {name: Text(f"{name} is text ({first_text})", numbers_too=True) for name in ZONE_TABLES}
        skims = _skims(
            spec, Skims(inputs_of(spec.sources["skims"], frames), spec.sources["skims"], zone_ids), readers, faults
        )
    if persons is None:
        raise InputError(*faults.messages)
    with faults.catch():
        person_columns = _columns(persons, ("person",), readers, texts, faults)
        weights, clusters = np.ones(len(persons)), None
        with faults.catch("data.weight"):
            weights = _weights(persons, spec.weight) if spec.weight else weights
        with faults.catch("data.cluster"):
            clusters = pd.factorize(as_labels(persons.filled(spec.cluster).to_numpy()))[0] if spec.cluster else None
        person_ids = _ids(persons, "person", persons.filled("person").to_numpy())
    if "zone" in texts:  # then any column may hold ids, of either kind
        texts = {name: about._replace(numbers_too=True) for name, about in texts.items()}
    spec.check_kinds(texts, faults)
    faults.raise_any()
    limits = _limits(spec, persons, person_ids, person_columns, zone_columns[""], faults)
    faults.raise_any()
    return Region(spec, zone_ids, person_ids, zone_columns, person_columns, skims, limits, weights, clusters, zones)


def _ids(table: Table, name: str, cells: Array) -> Array:
    ids = as_labels(cells)
    if (repeated := pd.Series(ids).duplicated().to_numpy()).any():
        names = listing(pd.unique(ids[repeated]).tolist())
        raise InputError(
            f"{table.place(int(repeated.argmax()))}: each {name} needs one row, but these repeat: {names}."
        )
    return ids


def _columns(
    table: Table, prefixes: tuple[str, ...], readers: Mapping[str, str], texts: dict[str, Text], faults: Faults
) -> dict[str, Floats]:
    columns = {}
    for name, where in readers.items():
        prefix, _, column = name.partition(".")
        if prefix in prefixes and column:
            with faults.catch(where):
                columns[column], first_text = table.column(column)
                if first_text:
                    texts[name] = Text(f"{name} holds text ({first_text})")
    return columns


def _weights(persons: Table, name: str) -> Floats:
    weights = persons.numbers(name)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise InputError(f"{persons.place(int(bad.argmax()))}: {name} must be a number of 0 or more.")
    return weights


def _skims(spec: Spec, offered: Skims, readers: Mapping[str, str], faults: Faults) -> dict[str, Skim]:
    periods, period = list(spec.periods) or [""], period_at(spec.day, spec.periods)
    skims: dict[str, Skim] = {}
    for name, where in readers.items():
        prefix, _, matrix = name.partition(".")
        if prefix != "skim":
            continue
        with faults.catch(where):
            stored = {i: offered.find(matrix, periods[i]) or offered.find(matrix) for i in np.unique(period)}
            if lacking := [periods[i] for i, found in stored.items() if found is None]:
                raise InputError(_no_matrix(matrix, lacking, len(lacking) < len(stored), offered.names))
            distinct = [found for found in dict.fromkeys(stored.values()) if found]
            variant_at = np.array([distinct.index(stored[i]) for i in period])  # type: ignore[arg-type]
            held = sum(len(skim.matrices) for skim in skims.values()) + 3 * len(distinct)
            require_memory(8 * held * offered.size**2, "reading the skims needs", "Use fewer zones or periods.")
            skims[matrix] = Skim(np.stack([offered.read(found) for found in distinct]), variant_at)
    return skims


def _no_matrix(name: str, periods: list[str], has_some: bool, offered: list[str]) -> str:
    if has_some:
        return f'the skims have no matrix "{name}", and none for {listing([f"{name}__{p}" for p in periods])}.'
    if variants := [other for other in offered if other.startswith(f"{name}__")]:
        return f'the skims have no matrix "{name}". To use {listing(variants)}, name their periods under [periods].'
    return f'the skims have no matrix "{name}".{suggestion(name, (other.partition("__")[0] for other in offered))}'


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
                first, column = int(stray.argmax()), str(activity.at.value).partition(".")[2]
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
