"""This module reads [network] from a model file, without touching any data."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from logsum.api.targets import forecast_source
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, suggestion
from logsum.core.section import Section
from logsum.dayplan.inputs.spec import Spec

ROLES = ("time", "distance", "toll")  # the skims that a road network can supply


@dataclass(frozen=True)
class NetworkSpec:
    """This holds what [network] says."""

    nodes: Source
    links: Source
    vehicles: Mapping[str, float]  # road vehicles a trip, by mode
    skims: Mapping[str, str]  # the model's name for each of ROLES that is supplied
    through_centroids: bool
    value_of_time: float | None  # money an hour, at which tolls count in the choice of routes


def read_network(document: Mapping[str, Any], spec: Spec, whole: bool) -> NetworkSpec:
    """Read [network]. Unless it must be `whole`, as for the built-in assignment, every key is optional."""
    if whole and "network" not in document:
        raise InputError(
            "the model file has no [network]. Add one with nodes, links, vehicles and time, "
            "or bring your own assignment with --supply."
        )
    faults, needed = Faults(), ["nodes", "links", "vehicles", "time"]
    table = Section(document.get("network", {}), "network", faults)
    table.expect([*needed, *ROLES, "through_centroids", "value_of_time"], required=needed * whole)
    skims = {role: name.removeprefix("skim.") for role in ROLES if (name := table.text(role))}
    if len(set(skims.values())) < len(skims):
        faults.add("network: time, distance and toll must name different skims.")
    if (worth := table.number("value_of_time", inf) if "value_of_time" in table else None) is not None and worth <= 0:
        table.fault("value_of_time", f"must be above 0, not {worth:g}.")
    if whole and "toll" in table and worth is None:
        table.fault(
            "toll",
            "needs value_of_time, the money that drivers would pay to save an hour. With inf, no toll changes a route.",
        )
    if whole and "toll" not in table and (worth or inf) < inf:
        table.fault("value_of_time", 'needs a name for the skim of the tolls paid, as in toll = "car_toll".')
    network = NetworkSpec(
        nodes=forecast_source(document, "nodes", table.text("nodes"), faults),
        links=forecast_source(document, "links", table.text("links"), faults),
        vehicles=read_vehicles(table.section("vehicles"), spec) if "vehicles" in table else {},
        skims=skims,
        through_centroids=table.flag("through_centroids") or "through_centroids" not in table,
        value_of_time=worth,
    )
    faults.raise_any()
    return network


def read_vehicles(table: Section, spec: Spec) -> dict[str, float]:
    """Read a table of road vehicles a trip, by mode."""
    modes, known = [mode.name for mode in spec.modes], len(table.faults.messages)
    for name in table:
        if name not in modes:
            table.fault(name, f"the model has no such mode.{suggestion(str(name), modes)}")
    vehicles = {name: table.number(name, 0.0, least=0) for name in table}
    if not any(vehicles.values()) and len(table.faults.messages) == known:
        table.faults.add(f"{table.path}: must give some mode a number above 0, as in {{ {modes[0]} = 1 }}.")
    return vehicles
