"""This module holds what `equilibrium` returns."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logsum.api.maps import LINK_KEYS, RoadMaps
from logsum.api.model import Model
from logsum.api.results import Result
from logsum.api.supplied_skims import SIGNATURE
from logsum.api.supply import Supply
from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError
from logsum.io.gmns import Roads
from logsum.io.omx import omx_bytes
from logsum.io.output import write_files
from logsum.io.shapes import LinkResults
from logsum.policy.equilibrium import Settled
from logsum.report.tables import headed, render

_LINK_COLUMNS = [*LINK_KEYS, "period", "vehicles", "time"]


def keep_other_models(folder: Path) -> None:
    """Refuse to write over a model.toml that somebody else wrote."""
    if (path := folder / "model.toml").is_file() and not path.read_bytes().startswith(SIGNATURE.encode()):
        raise InputError(f"{path} is a model of its own, and would be overwritten. Choose another folder.")


def _located(supply: Supply, roads: Roads, vehicles: Floats) -> LinkResults | None:
    """Return the links with a column for each period, if their nodes have coordinates."""
    if roads.xy is None or not np.isfinite(ends := roads.xy[roads.ends.T]).all(axis=(1, 2)).any():
        return None
    table = dict(zip(LINK_KEYS, (roads.link_ids, *roads.node_ids[roads.ends]), strict=True))
    by_period = {"vehicles_an_hour": vehicles, "time": roads.times(vehicles), "load": vehicles / roads.capacity}
    table |= {"vehicles": supply.hours @ vehicles} | supply.own.named(by_period)
    return LinkResults(pd.DataFrame(table), ends, bool(supply.own.map.crs))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equilibrium(Result):
    """This holds travel times that agree with the trips they cause. See `equilibrium` for an example.

    Attributes
    ----------
    model : Model
        The model with the times found. Every function takes it, and `welfare` takes two.
    skims : dict of ndarray
        The skims found, as [origin, destination], under "NAME__PERIOD", or without periods under their names.
    trips : dict of ndarray
        The expected trips at those skims, as `export_omx` gives them.
    zones : ndarray
        The id of each row and column.
    links : DataFrame or None
        For each `link_id`, `from_node_id`, `to_node_id` and `period`: the `vehicles` an hour, and the `time` in
        minutes. It is None with a `supply` of your own.
    loops : DataFrame
        For each `loop` and `period`: the `gap` between the skims going in and coming out, and the `assignment_gap`.
    periods : DataFrame
        Each `period` with its `hours`. With links also its `vehicles` an hour, `vehicle_km`, `vehicle_hours`, the
        `delay_hours` among those, the mean `speed`, and the `tolls` paid.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    skims: dict[str, Floats]
    trips: dict[str, Floats]
    zones: Array
    links: pd.DataFrame | None
    loops: pd.DataFrame
    periods: pd.DataFrame
    persons: int
    supply: Supply
    found: dict[str, Floats]  # the skims as [period, origin, destination]
    maps: RoadMaps

    @classmethod
    def of(cls, settled: Settled, supply: Supply, **facts: Any) -> "Equilibrium":
        own, roads, vehicles, links = supply.own, supply.roads, settled.answer.vehicles, None
        found = {name: settled.skims[name] for name in settled.answer.skims}
        periods = pd.DataFrame({"period": own.periods, "hours": supply.hours})
        drawn = None
        if roads and vehicles is not None:
            drawn = _located(supply, roads, vehicles)
            times, ends = roads.times(vehicles), roads.node_ids[roads.ends]
            rows = (
                pd.DataFrame(dict(zip(_LINK_COLUMNS, (roads.link_ids, *ends, *columns), strict=True)))
                for columns in zip(own.periods, vehicles, times, strict=True)
            )
            links = pd.concat(rows, ignore_index=True)
            periods["vehicles"] = supply.on_the_road(settled.trips).sum(axis=(1, 2)) / supply.hours
            sums = {"vehicle_km": roads.columns["length"], "vehicle_hours": times / 60}
            sums |= {"delay_hours": (times - roads.free_flow) / 60}
            sums |= {"tolls": tolls} if (tolls := roads.columns["toll"]).any() else {}
            periods = periods.assign(**{n: supply.hours * (vehicles * each).sum(axis=1) for n, each in sums.items()})
            periods["speed"] = periods["vehicle_km"] / periods["vehicle_hours"]
        return cls(
            skims=own.named(found),
            trips=own.named({mode.name: trips for mode, trips in zip(supply.spec.modes, settled.trips, strict=True)}),
            zones=own.zones,
            links=links,
            loops=settled.loops,
            periods=periods,
            supply=supply,
            found=found,
            maps=RoadMaps(own.places, links=drawn),
            **facts,
        )

    @cached_property
    def model(self) -> Model:
        return self.supply.own.settled(self.found, self.maps.links)

    def tables(self) -> dict[str, pd.DataFrame]:
        last = self.loops.tail(len(self.periods)).drop(columns="loop").dropna(axis=1, how="all")
        return {"periods": self.periods.merge(last), "loops": self.loops} | super().tables()

    _error_file = "equilibrium-approximation.json"

    def files(self) -> dict[str, Any]:
        """Return what `save` writes, but for the model file, whose paths depend on its folder."""
        from logsum.report.forecast import equilibrium_page

        page = equilibrium_page(self.tables(), self._headcount(self.persons, False), self.maps.add_to)
        written = {"skims.omx": omx_bytes(self.zones, self.supply.own.merged(self.found)), "loops.csv": self.loops}
        return (
            super().files()
            | written
            | self.maps.files()
            | ({} if self.links is None else {"links.csv": self.links})
            | {"report.html": page}
        )

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the files that the command writes: all of them, or none.

        Parameters
        ----------
        folder : path
            It is made if need be. No input is overwritten, and no other model file.
        """
        keep_other_models(Path(folder))
        files = self.files() | self.supply.own.model_files(self.found, Path(folder), bool(self.maps.links))
        write_files(Path(folder), files, self.model_files)

    def __repr__(self) -> str:
        loops = int(np.max(self.loops["loop"]))
        table = render(headed(self.tables()["periods"]), "plain")
        return f"{self._headcount(self.persons)}\nIn equilibrium after {loops} loop{'s' * (loops > 1)}.\n\n{table}"
