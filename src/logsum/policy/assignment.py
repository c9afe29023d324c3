"""This module assigns vehicles to roads, in Wardrop's (1952) user equilibrium, through AequilibraE.

    time = free flow * (1 + alpha * (vehicles / capacity) ** beta)        cost = time + toll / value of time

Every route in use between two zones has the least cost. Link arrays are [period, link], and skims are [period, origin,
destination]. The library's method is the bi-conjugate Frank-Wolfe of Mitradjieva and Lindberg (2013).

Routes in use have one cost, but they may differ in length and toll. Those skims are means over the routes in use, and
the time is the least cost less the mean toll's part in it.
"""

import logging
import os
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError, listing
from logsum.io.gmns import Roads
from logsum.run.threads import in_order, thread_count

_LEAST_MINUTES = 1e-9  # the library takes no link of length 0
_MOST_ITERATIONS = 3000
_SUMMED = {"distance": "length", "toll": "toll"}  # the links' column behind each skim other than time


class Assigned(NamedTuple):
    """This holds an assignment of every period."""

    vehicles: Floats  # [period, link] an hour
    skims: dict[str, Floats]  # by role: "time", and those of "distance" and "toll" that were asked for
    gaps: Floats  # [period] the relative gap: the share of all cost that lies above the shortest paths'


class Assigner:
    """This assigns trips to a road network. It refuses one in which some zone cannot reach another."""

    def __init__(
        self, roads: Roads, zones: Array, roles: Collection[str], through_centroids: bool, value_of_time: float
    ) -> None:
        _import_library()
        self.roads, self.through_centroids, self.minutes = roads, through_centroids, 60 / value_of_time
        self.summed = [role for role in _SUMMED if role in roles]
        self.open = roads.ends[0] != roads.ends[1]
        if not through_centroids:
            self.open &= ~roads.outside[roads.ends].any(axis=0)
        lost = ~np.eye(len(zones), dtype=bool)
        if self.open.any():
            lost &= ~np.isfinite(self._shortest(self._network(0), roads.free_flow[0]))
        if lost.any():
            raise InputError(_disconnected(lost, zones, through_centroids))

    def _network(self, period: int) -> Any:
        from aequilibrae.routing import Network

        roads, columns = self.roads, {name: own[period] for name, own in self.roads.columns.items()}
        time = np.maximum(roads.free_flow[period], _LEAST_MINUTES)
        links = pd.DataFrame(
            {"a_node": roads.ends[0] + 1, "b_node": roads.ends[1] + 1, "direction": 1, "modes": "c", "time": time}
            | {"capacity": roads.capacity[period], "alpha": columns["alpha"], "beta": columns["beta"]}
            | {role: columns[name] for role, name in _SUMMED.items()}
            | {"cost": time + self.minutes * columns["toll"], "link_id": np.arange(len(time)) + 1}
        )
        return Network(links[self.open], modes="c", centroids=roads.centroids + 1)

    def _shortest(self, network: Any, costs: Floats) -> Floats:
        """Return the least cost between zones, with inf where there is no path."""
        graph = network.build_graph("c", "cost", skimming=["cost"], block_centroid_flows=not self.through_centroids)
        graph.set_costs(np.maximum(costs[self.open], _LEAST_MINUTES))
        return np.array(graph.compute_skims(cores=1).results.skims["cost"])

    def assign(self, demand: Floats, gap: float) -> Assigned:
        """Assign [period, origin, destination] vehicles an hour, until the relative gap is under `gap`.

        Each period has one thread, so that the result does not depend on their number.
        """
        periods, roads = range(len(demand)), self.roads
        demand = demand * ~np.eye(demand.shape[1], dtype=bool)
        networks = [self._network(period) for period in periods]
        loads = list(in_order(lambda p: self._load(networks[p], demand[p], gap), periods, thread_count()))
        vehicles = np.array([own for own, _ in loads])
        costs = roads.times(vehicles) + self.minutes * roads.columns["toll"]
        least = np.array(list(in_order(lambda p: self._shortest(networks[p], costs[p]), periods, thread_count())))
        least[:, np.eye(demand.shape[1], dtype=bool)] = 0.0
        skims = {role: np.array([own[role] for _, own in loads]) for role in self.summed}
        skims["time"] = least - self.minutes * skims.get("toll", 0.0)
        spent = (costs * vehicles).sum(axis=1)
        gaps = np.abs(spent - (least * demand).sum(axis=(1, 2))) / np.where(spent > 0, spent, 1.0)
        return Assigned(vehicles, skims, gaps)

    def _load(self, network: Any, demand: Floats, gap: float) -> tuple[Floats, dict[str, Floats]]:
        from aequilibrae.matrix import AequilibraeMatrix
        from aequilibrae.traffic import TrafficAssignment, TrafficClass
        from aequilibrae.traffic.vdf import bpr

        matrix = AequilibraeMatrix(index=self.roads.centroids + 1)
        matrix["trips"] = np.maximum(demand, 0.0)
        options = {"block_centroid_flows": not self.through_centroids}
        drivers = TrafficClass(mode="c", cost="cost", demand=matrix, skimming=tuple(self.summed), graph_options=options)
        assignment = TrafficAssignment(
            network=network,
            classes=[drivers],
            time_field="time",
            capacity_field="capacity",
            vdf=bpr,
            name_mapping={"alpha": "alpha", "beta": "beta"},
            algorithm="bfw",
        )
        loads = assignment.execute(max_iterations=_MOST_ITERATIONS, rgap=float(gap), cores=1, elementwise_cores=1)
        vehicles = loads["trips_ab"].reindex(np.arange(len(self.open)) + 1, fill_value=0.0).to_numpy()
        skims = assignment.class_results["c"].skims
        return vehicles, {role: np.array(skims.to_matrix(matrix.index)[role]) for role in self.summed}


def _import_library() -> None:
    os.environ.setdefault("AEQ_SHOW_PROGRESS", "FALSE")  # it reads this on import, and we have a bar of our own
    try:
        import aequilibrae.traffic  # noqa: F401
    except ImportError:
        raise InputError(
            'the assignment needs an extra: pip install ".[network]". Or bring your own, with --supply.'
        ) from None
    if not (logger := logging.getLogger("aequilibrae")).level:  # we judge the gaps ourselves
        logger.setLevel(logging.CRITICAL)


def _disconnected(lost: Any, zones: Array, through_centroids: bool) -> str:
    """Name the zones that are cut off, given the [origin, destination] pairs without a path."""
    hub = int((lost.sum(axis=0) + lost.sum(axis=1)).argmin())  # the best connected
    faults = [
        f"no road leads {way} zone {listing(zones[own].tolist(), 12)} {back} zone {zones[hub]}"
        for own, way, back in ((lost[hub], "to", "from"), (lost[:, hub], "from", "to"))
        if own.any()
    ]
    origin, destination = np.argwhere(lost)[0]
    found = ", and ".join(faults) or f"no road leads from zone {zones[origin]} to zone {zones[destination]}"
    found += " without passing another centroid" * (not through_centroids)
    return f"network: {found}. Check the links, and their directions."
