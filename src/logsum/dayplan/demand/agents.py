"""This module turns simulated days into the agents of a traffic simulator, with places and times of their own.

The model knows only zones and steps. Left at those, thousands of agents would leave one point in the same second.
"""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints, ranks_within
from logsum.core.clock import parse_clock
from logsum.core.errors import Faults, InputError
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import PLAN
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.io.coordinates import distances_to_nearest, in_metres
from logsum.io.ids import spelling, stream_keys
from logsum.io.tables import Table
from logsum.run.memory import require_memory

_BYTES_AN_AGENT = 1500
_SPREADING = np.uint64(2**63)  # keeps these random numbers apart from those that drew the days
_ALWAYS_DOUBLE = ("income",)  # MATSim casts it so


def zone_places(
    region: Region, crs: str | None, to_crs: str | None, unit: str | None, spread: float | str | None
) -> tuple[pd.DataFrame, str | None]:
    """Return the zones with x, y and radius in metres, if they have coordinates, and the system that those are in."""
    zones, places = region.zones, pd.DataFrame({"zone": region.zone_ids})
    if not (zones.heading("x") or zones.heading("y")):
        return places, crs

    def known(name: str) -> Floats:
        if (unknown := ~np.isfinite(values := zones.numbers(name))).any():
            raise InputError(f"{zones.place(int(unknown.argmax()))}: {name} is missing, and MATSim needs it.")
        return values

    xy, crs = in_metres(np.column_stack([known("x"), known("y")]), crs, to_crs, unit)
    if spread is None:  # the largest disc that is all nearer to its own centre than to another
        radius = distances_to_nearest(xy) / 2
    else:
        radius = (
            known(spread)
            if isinstance(spread, str)
            else np.array(spread if isinstance(spread, Real) else np.nan, float)
        )
    if not ((radius >= 0) & (radius < np.inf)).all():
        raise InputError(f"spread: must be a radius of 0 metres or more, or a zone column of those, not {spread}.")
    return places.assign(x=xy[:, 0], y=xy[:, 1], radius=radius), crs


def person_attributes(persons: Table, columns: Mapping[str, str]) -> pd.DataFrame:
    """Return these columns under their new names: as whole numbers, other numbers, flags or text."""
    found, faults = {}, Faults()
    for name, column in columns.items():
        with faults.catch(f"attribute {name}"):
            if name in ("person", "weight"):
                raise InputError("every agent has this one already. Give the column another name.")
            (values, text), cells = persons.column(column), persons.cells(column).reset_index(drop=True)
            known = values[~np.isnan(values)]
            if text:
                found[name] = cells.astype(object).map(spelling).where(~np.isnan(values))
            elif not np.isfinite(known).all():
                raise InputError(f"{persons.place(int(np.isinf(values).argmax()))}: {column} is infinite.")
            elif len(known) and all(str(c).lower() in ("true", "false") for c in cells[~np.isnan(values)].unique()):
                found[name] = pd.Series(values, dtype="boolean")
            else:
                whole = name not in _ALWAYS_DOUBLE and ((known % 1 == 0) & (np.abs(known) < 2**31)).all()
                found[name] = pd.Series(values, dtype="Int32" if whole else float)
    faults.raise_any()
    return pd.DataFrame(found, range(len(persons)))


def draw_agents(
    model: DayPlanModel, kept: Ints, theta: Floats, repeats: int, scale: float | None, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the agents, indexed by their person's row, and their trips. A first agent has the day of `simulate`."""
    region = model.region
    counts, weights = np.full(len(kept), float(repeats)), region.weights[kept] / repeats
    if scale is not None:  # rounded at random, so that totals are right on average
        luck = uniform(open_stream(~stream_keys(region.person_ids[kept]), np.uint64(seed)), 0)
        counts, weights = np.floor(region.weights[kept] * scale + luck), np.full(len(kept), 1 / scale)
    if not counts.any():
        raise InputError("at this scale there is no agent to write.")
    require_memory(counts.sum() * _BYTES_AN_AGENT, f"{counts.sum():,.0f} agents need", "Ask for fewer.")
    counts = counts.astype(np.int64)
    persons, repeat = kept.repeat(counts), ranks_within(counts)
    ids = region.person_ids[persons]
    plans = model.simulate(theta, persons, ids, seed, repeat)
    names = (
        ids
        if repeats == 1 and scale is None
        else (pd.Series(ids).astype(str) + "_" + (repeat + 1).astype(str)).to_numpy()
    )
    agents = pd.DataFrame(
        {
            "agent": names,
            "person": ids,
            "home": region.zone_ids[region.limits.place[HOME, persons]],
            "weight": weights.repeat(counts),
            "trips": np.bincount(plans.trips[:, PLAN], minlength=len(ids)),
        },
        persons,
    )
    trips = plans.to_frame(region)
    trips.insert(0, "agent", names[plans.trips[:, PLAN]])
    return agents, trips


def list_activities(
    region: Region, agents: pd.DataFrame, trips: pd.DataFrame, zones: pd.DataFrame, modes: Mapping[str, str], seed: int
) -> pd.DataFrame:
    """Return each agent's stays in order, with places spread in their zones and times spread in their steps.

    All of an agent's times move by the same share of a step, so every stay and trip keeps its length. Home, and
    each activity with an `at`, has one place for the whole day. Other stays each have their own.
    """
    spec, counts, persons = region.spec, agents["trips"].to_numpy() + 1, agents.index.to_numpy()
    owner, rank = np.arange(len(agents)).repeat(counts), ranks_within(counts)
    reached, left = rank > 0, rank < counts[owner] - 1  # by a trip, and the trips are in the same order
    names, zone_ids = pd.Index([activity.name for activity in spec.activities]), pd.Index(region.zone_ids)

    activity, zone = np.full(len(owner), HOME), zone_ids.get_indexer(agents["home"])[owner]
    if "from_activity" in trips:
        activity[left] = np.maximum(positions(names, trips["from_activity"]), HOME)
    zone[left] = positions(zone_ids, trips["origin"])
    activity[reached], zone[reached] = positions(names, trips["activity"]), positions(zone_ids, trips["destination"])

    repeat = ranks_within(np.bincount(persons)).astype(np.uint64)
    streams = open_stream(open_stream(stream_keys(region.person_ids)[persons], repeat + _SPREADING), np.uint64(seed))
    shift = np.floor(uniform(streams, 0) * 60 * spec.day.step)[owner]
    start, end = np.full((2, len(owner)), np.nan)
    start[reached], end[left] = seconds_of(trips["arrive"]), seconds_of(trips["depart"])
    start = np.where(end < start, end, start)  # a real arrival may come after the step that it was rounded to

    stays = {
        "agent": agents["agent"].array.take(owner),
        "activity": pd.Categorical.from_codes(activity, names),
        "zone": pd.Categorical.from_codes(zone, zone_ids),
    }
    if "x" in zones:
        anchored = np.array([own.at is not None for own in spec.activities])
        place = 2 * np.where(anchored[activity], activity, len(names) + rank)
        distance = zones["radius"].to_numpy()[zone] * np.sqrt(uniform(streams[owner], place + 1))
        angle = 2 * np.pi * uniform(streams[owner], place + 2)
        stays["x"] = (zones["x"].to_numpy()[zone] + distance * np.cos(angle)).round()
        stays["y"] = (zones["y"].to_numpy()[zone] + distance * np.sin(angle)).round()
    renamed, labels = pd.factorize(pd.Series([modes.get(mode.name, mode.name) for mode in spec.modes]))
    mode = np.full(len(owner), -1)
    mode[left] = renamed[positions(pd.Index([own.name for own in spec.modes]), trips["mode"])]
    return pd.DataFrame(
        stays | {"start_time": start + shift, "end_time": end + shift, "mode": pd.Categorical.from_codes(mode, labels)}
    )


def positions(known: pd.Index, column: pd.Series) -> Array:
    """Return each cell's position in `known`, or -1."""
    codes, distinct = pd.factorize(column)
    return np.append(known.get_indexer(distinct), -1)[codes]


def seconds_of(clocks: pd.Series) -> Floats:
    """Return clock times as seconds after midnight."""
    codes, distinct = pd.factorize(clocks)
    return np.array([round(60 * parse_clock(text)) for text in distinct], float)[codes]
