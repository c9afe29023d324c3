"""This module holds what the exports return."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from logsum.api.results import Result
from logsum.core.arrays import Array, Floats, rows_by
from logsum.core.errors import InputError
from logsum.dayplan.demand.matrices import trip_matrices
from logsum.dayplan.demand.tours import tours_and_trips
from logsum.dayplan.inputs.spec import Spec
from logsum.io.ids import as_labels
from logsum.io.matsim import write_population
from logsum.io.omx import omx_bytes
from logsum.io.segments import segment
from logsum.report.tables import render
from logsum.run.memory import require_memory

_MOST_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matrices(Result):
    """This holds the expected trips between zones. See `export_omx` for an example.

    Attributes
    ----------
    matrices : dict of ndarray
        The expected trips as [origin, destination], under "MODE__PERIOD", or without periods under the mode's name.
        Then come "__PURPOSE" and "__COLUMN_VALUE", if those were asked for.
    zones : ndarray
        The id of each row and column.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    matrices: dict[str, Floats]
    zones: Array
    persons: int

    def tables(self) -> dict[str, pd.DataFrame]:
        sums = [(name, matrix.sum()) for name, matrix in self.matrices.items()]
        return {"matrices": pd.DataFrame(sums, columns=["matrix", "trips"])} | super().tables()

    _error_file = "export-approximation.json"

    def files(self) -> dict[str, Any]:
        return super().files() | {"trips.omx": omx_bytes(self.zones, self.matrices)}

    def __repr__(self) -> str:
        sums = self.tables()["matrices"]
        more = f"\nand {len(sums) - _MOST_SHOWN:,} more" * (len(sums) > _MOST_SHOWN)
        return f"{self._headcount(self.persons)}\n{render(sums.head(_MOST_SHOWN), 'plain')}{more}"


def named_matrices(people: Any, spec: Spec, by: Sequence[str], occupancy: Mapping[str, float]) -> dict[str, Floats]:
    """Compute the matrices of every segment, with those of the vehicles, and name them."""
    assert spec.tally is not None
    kept, zones = np.flatnonzero(~people.causes.infeasible), len(people.region.zone_ids)
    segments = segment(people.persons, by, kept, people.weights[kept], people.id_columns)
    tags = (segments.labels["by"] + "_" + segments.labels["segment"]).str.replace(" ", "_").to_numpy()
    endings = ["".join(f"__{tag}" for tag in tags[rows[1:]]) for rows in segments.members.T.tolil().rows]
    modes = [mode.name for mode in spec.modes]
    vehicles = {"vehicles": list(occupancy)} if occupancy else {}
    vehicles |= {f"{name}_vehicles": [name] for name in occupancy if len(occupancy) > 1}
    periods = [f"__{name}" for name in spec.tally.periods] or [""]
    purposes = [f"__{activity.name}" for activity in spec.activities] if spec.tally.purposes else [""]
    names = ["".join(parts) for parts in product([*modes, *vehicles], periods, purposes, endings)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two matrices would be called {repeated[0]}. Rename a mode, or a value of the --by column.")
    require_memory(8 * len(names) * zones**2, f"{len(names):,} matrices need", "Ask for fewer segments or periods.")
    found = np.empty((len(modes) + len(vehicles), len(periods), len(purposes), len(endings), zones, zones))
    for cell, rows in enumerate(rows_by(segments.cell, segments.cells)):
        trips = trip_matrices(people, spec.parameters.theta, kept[rows])
        found[: len(modes), :, :, cell] = np.moveaxis(trips if spec.tally.purposes else trips[None], 0, 2)
    for index, own in enumerate(vehicles.values(), len(modes)):
        found[index] = sum(found[modes.index(name)] / occupancy[name] for name in own)
    return dict(zip(names, found.reshape(-1, zones, zones), strict=True))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TravelTables(Result):
    """This holds simulated tours and trips.

    Each table also has `person_id`, `household_id` and `weight`. See `export_tables` for an example.

    Attributes
    ----------
    persons : DataFrame
        A row for each simulated day, with the `person` whom it is drawn for, and their `home_zone_id`.
    tours : DataFrame
        `tour_id`, `tour_type`, `tour_category`, `primary_purpose`, `origin`, `destination`, `parent_tour_id`, `start`,
        `end`, `duration`, `tour_mode`, `stop_frequency`, `tour_num`, `tour_count` and `number_of_participants`.
    trips : DataFrame
        `trip_id`, `tour_id`, `primary_purpose`, `trip_num`, `trip_count`, `outbound`, `purpose`, `origin`,
        `destination`, the hour `depart`, `trip_mode`, and the clock times `depart_time` and `arrive_time`.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    persons: pd.DataFrame
    tours: pd.DataFrame
    trips: pd.DataFrame
    kept: int

    @classmethod
    def of(cls, people: Any, agents: pd.DataFrame, drawn: pd.DataFrame, **facts: Any) -> "TravelTables":
        spec, households = people.region.spec, agents["person"]
        keys = (spec.sources["households"].on, "household_id", "household")
        if key := next((key for key in keys if key and people.persons.heading(key)), None):
            households = pd.Series(
                as_labels(people.persons.cells(key).fillna("").to_numpy())[agents.index], agents.index
            )
        if not agents["agent"].equals(agents["person"]):  # each repeat has its own copy of the household
            households = households.astype(str) + "_" + agents["agent"].str.rpartition("_")[2]
        persons = agents.rename(columns={"agent": "person_id", "home": "home_zone_id"}).drop(columns="trips")
        persons.insert(1, "household_id", households)
        shared, tables = persons.set_index("person_id"), tours_and_trips(spec, drawn)
        for table in tables:
            table.insert(2, "household_id", table["person_id"].map(shared["household_id"]))
            table["weight"] = table["person_id"].map(shared["weight"])
        return cls(
            persons=persons.reset_index(drop=True), tours=tables[0], trips=tables[1], kept=people.causes.kept, **facts
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | {"persons": self.persons, "tours": self.tours, "trips": self.trips}

    _error_file = "export-approximation.json"

    def files(self) -> dict[str, Any]:
        return super().files() | {f"final_{name}.csv": getattr(self, name) for name in ("persons", "tours", "trips")}

    def __repr__(self) -> str:
        counts = f"{len(self.persons):,} days, with {len(self.tours):,} tours and {len(self.trips):,} trips."
        return f"{self._headcount(self.kept)}\n{counts}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Agents(Result):
    """This holds simulated days as MATSim agents. See `export_matsim` for an example.

    Attributes
    ----------
    agents : DataFrame
        Each `agent` with their `person`, `home`, `weight` and number of `trips`.
    trips : DataFrame
        The `agent`, then the columns of `simulate`, in the model's own zones, steps and names.
    activities : DataFrame
        The plans as MATSim gets them. A stay has its `agent`, `activity`, `zone`, `x` and `y` in metres, `start_time`
        and `end_time` in seconds after midnight, and the `mode` of the trip that follows.
    attributes : DataFrame
        The chosen person columns, with a row for each agent.
    zones : DataFrame
        Each `zone`, with its `x`, `y` and `radius` in metres if it has coordinates.
    crs : str or None
        The coordinate system of those.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    agents: pd.DataFrame
    trips: pd.DataFrame
    activities: pd.DataFrame
    attributes: pd.DataFrame
    zones: pd.DataFrame
    crs: str | None
    persons: int

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | {"agents": self.agents, "trips": self.trips}

    _error_file = "export-approximation.json"

    def files(self) -> dict[str, Any]:
        require_coordinates(self.zones)
        always = self.agents[["person", "weight"]].astype({"person": object})
        attributes = pd.concat([always, self.attributes], axis=1)
        write = partial(
            write_population, agents=self.agents, attributes=attributes, activities=self.activities, crs=self.crs
        )
        return super().files() | {"plans.xml.gz": write}

    def __repr__(self) -> str:
        where = f" Coordinates are metres in {self.crs}." if self.crs and "x" in self.zones else ""
        return f"{self._headcount(self.persons)}\n{len(self.agents):,} agents, with {len(self.trips):,} trips.{where}"


def require_coordinates(zones: pd.DataFrame) -> None:
    if "x" not in zones:
        raise InputError(
            "the zones have no columns x and y, and MATSim cannot place an activity without them. "
            'Add them, or name yours under [data.columns.zones], as in x = "easting".'
        )
