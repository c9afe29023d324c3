"""What the exports return."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from logsum.api.results import Result
from logsum.core.arrays import Array, Floats
from logsum.io.matsim import write_population
from logsum.io.omx import omx_bytes
from logsum.report.tables import render


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matrices(Result):
    matrices: dict[str, Floats]  # by mode__period, each [origin, destination]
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
    agents: pd.DataFrame  # agent, person, home, weight, and the number of trips
    trips: pd.DataFrame  # agent, then as `simulate` gives them
    zones: pd.DataFrame  # zone, with x and y if the zones have them
    crs: str | None
    persons: int

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | {"agents": self.agents, "trips": self.trips}

    def files(self) -> dict[str, Any]:
        write = partial(write_population, agents=self.agents, trips=self.trips, zones=self.zones, crs=self.crs)
        return super().files() | {"plans.xml.gz": write}

    def __repr__(self) -> str:
        where = "\nThe zones have no columns x and y, so each activity names its zone as a facility." * (
            "x" not in self.zones
        )
        return f"{self._headcount(self.persons)}\n{len(self.agents):,} agents, with {len(self.trips):,} trips.{where}"
