"""This module holds what the exports return."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from logsum.api.results import Result
from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError
from logsum.io.matsim import write_population
from logsum.io.omx import omx_bytes
from logsum.report.tables import render


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matrices(Result):
    """`export_omx` returns this, and shows an example.

    Attributes
    ----------
    matrices : dict of ndarray
        The expected trips as [origin, destination], under "MODE__PERIOD", or without periods under the mode's name.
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

    def files(self) -> dict[str, Any]:
        return super().files() | {"trips.omx": omx_bytes(self.zones, self.matrices)}

    def __repr__(self) -> str:
        return f"{self._headcount(self.persons)}\n{render(self.tables()['matrices'], 'plain')}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Agents(Result):
    """`export_matsim` returns this, and shows an example.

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
