"""This module holds the two supply sides of an equilibrium: the built-in roads, and the user's own assignment."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from logsum.api.network_file import NetworkSpec
from logsum.api.supplied_skims import OwnSkims, skims_in
from logsum.core.arrays import Floats
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.notes import note
from logsum.dayplan.demand.matrices import period_hours
from logsum.dayplan.inputs.spec import Spec
from logsum.io.gmns import Roads, read_roads
from logsum.io.omx import omx_bytes
from logsum.io.shapes import located
from logsum.io.skims import Skims
from logsum.policy.assignment import Assigner
from logsum.policy.equilibrium import Answer

_LAST_LINES = 20  # of a failed command's output


class Supply:
    """This is the base of both kinds of supply. `start` holds the skims of the first loop."""

    roads: Roads | None = None

    def __init__(self, spec: Spec, network: NetworkSpec, own: OwnSkims) -> None:
        self.spec, self.network, self.own, faults = spec, network, own, Faults()
        self.hours = period_hours(spec.day, spec.periods)[own.used]
        self.within = np.eye(len(own.zones), dtype=bool)
        self.vehicles = np.array([network.vehicles.get(mode.name, 0.0) for mode in spec.modes])
        if (time := network.skims.get("time")) and time not in own.readers:
            faults.add(f'network.time: no formula reads the skim "{time}".{suggestion(time, own.readers)}')
        optional = [name for role, name in network.skims.items() if role != "time"]
        self.start: dict[str, Floats] = {}
        for name in dict.fromkeys([*own.readers, *optional]):
            with faults.catch(own.readers.get(name, "network")):
                lacking = name in optional and not own.has(name)
                self.start[name] = np.zeros((len(own.periods), *self.within.shape)) if lacking else own.read(name)
        faults.raise_any()

    def __call__(self, trips: Floats, gap: float) -> Answer:
        """Answer the trips [mode, period, origin, destination]. Our own assignment stops within `gap`."""
        raise NotImplementedError

    def on_the_road(self, trips: Floats) -> Floats:
        """Return the vehicles between different zones, as [period, origin, destination]."""
        return np.tensordot(self.vehicles, trips, 1) * ~self.within


class RoadSupply(Supply):
    """This assigns trips to the model file's own [network]."""

    roads: Roads

    def __init__(self, spec: Spec, network: NetworkSpec, own: OwnSkims, frames: Mapping[str, Any]) -> None:
        super().__init__(spec, network, own)
        self.roads = read_roads((network.nodes, network.links), frames, own.zones, own.periods)
        if self.roads.xy is not None:
            self.roads = replace(self.roads, xy=located(self.roads.xy, own.map.crs))
        if self.roads.columns["toll"].any() and network.value_of_time is None:
            note("the links have tolls, which change no route, since [network] has no value_of_time.")
        worth = network.value_of_time or inf
        self.assigner = Assigner(self.roads, own.zones, network.skims, network.through_centroids, worth)
        if lacking := [role for role, name in network.skims.items() if not own.has(name)]:
            empty = self.assigner.assign(np.zeros((len(own.periods), *self.within.shape)), 1.0).skims
            self.start |= {network.skims[role]: np.where(self.within, 0.0, empty[role]) for role in lacking}

    def __call__(self, trips: Floats, gap: float) -> Answer:
        vehicles = self.on_the_road(trips)
        found = self.assigner.assign(vehicles / self.hours[:, None, None], gap)
        skims = {n: np.where(self.within, self.start[n], found.skims[role]) for role, n in self.network.skims.items()}
        weights = {"time": 1.0, "toll": self.assigner.minutes}
        cost = {name: weights[role] for role, name in self.network.skims.items() if role in weights}
        return Answer(skims, dict.fromkeys(skims, vehicles), found.gaps, found.vehicles, cost)


class UserSupply(Supply):
    """This runs a function from trip matrices to skims, or a command that reads one OMX file and writes another."""

    def __init__(self, spec: Spec, network: NetworkSpec, own: OwnSkims, supply: Callable[..., Any] | str) -> None:
        super().__init__(spec, network, own)
        self.supply, self.supplied = supply, list(network.skims.values())

    def __call__(self, trips: Floats, gap: float) -> Answer:
        matrices = self.own.named({mode.name: own.copy() for mode, own in zip(self.spec.modes, trips, strict=True)})
        with tempfile.TemporaryDirectory(prefix="logsum-") as folder:
            given = self.supply(matrices) if callable(self.supply) else self._run(self.supply, matrices, Path(folder))
            faults = Faults()
            with faults.catch("supply"):
                skims = self._read(Path(given) if isinstance(given, str | PathLike) else given)
            faults.raise_any()
        return Answer(skims, {name: self._trips_for(name, trips) for name in skims}, np.full(len(self.hours), np.nan))

    def _run(self, command: str, matrices: Mapping[str, Floats], folder: Path) -> Path:
        trips, skims = folder / "trips.omx", folder / "skims.omx"
        trips.write_bytes(omx_bytes(self.own.zones, matrices))
        try:
            words = (
                [word.strip('"') for word in shlex.split(command, posix=False)]
                if os.name == "nt"
                else shlex.split(command)
            )
            done = subprocess.run(
                [*words, trips, skims], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except (OSError, ValueError) as error:
            raise InputError(f"supply: cannot run {command}: {getattr(error, 'strerror', error)}.") from None
        if done.returncode or not skims.is_file():
            lines = done.stdout.decode(errors="replace").splitlines()[-_LAST_LINES:]
            what = f"ended with status {done.returncode}" if done.returncode else "wrote no skims at its second path"
            raise InputError(f"supply: {command} {what}." + "".join(f"\n  {line}" for line in lines))
        return skims

    def _read(self, given: Any) -> dict[str, Floats]:
        """Read the skims that the model uses, under its own names or under those of its files."""
        own, marked = self.own, self.own.source.missing
        columns = {key: name for key, name in own.source.columns.items() if key != "zone"}
        offers = [Skims([given], Source("skims", columns=names), own.zones, own.periods) for names in ({}, columns)]
        found = {}
        for name in self.start:
            if offered := next((offered for offered in offers if own.has(name, offered)), None):
                # A period that the supply leaves out keeps the model's own matrix.
                stored = [offered.find(name, period) or offered.find(name) for period in own.periods]
                skim = np.array(
                    [offered.read(s) if s else old for s, old in zip(stored, self.start[name], strict=True)]
                )
                skim[np.isin(skim, [marker for marker in marked.get(name, ()) if not isinstance(marker, str)])] = np.nan
                if name in self.timed and (skim < 0).any():
                    raise InputError(f"{name} has a time below 0.")
                found[name] = np.where(self.within & ~(np.isfinite(skim) & (skim > 0)), self.start[name], skim)
        if lacking := [name for name in self.supplied if name not in found] or ([] if found else list(self.start)):
            raise InputError(
                f"it gave {listing(offers[0].names, 12) or 'no matrix'}, and not the model's {listing(lacking, 12)}."
            )
        self.supplied = list(found)
        return found

    @property
    def timed(self) -> list[str]:
        return skims_in(*(mode.time for mode in self.spec.modes))

    def _trips_for(self, name: str, trips: Floats) -> Floats:
        """Return the trips that weigh a skim's gap: [network]'s vehicles, or else those of the modes reading it."""
        if self.vehicles.any() and name in self.network.skims.values():
            return self.on_the_road(trips)
        modes = self.spec.modes
        reads = np.array([name in skims_in(m.time, m.available, *(term.feature for term in m.utility)) for m in modes])
        return trips[reads if reads.any() else ...].sum(axis=0)
