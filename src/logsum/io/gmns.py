"""This module reads a road network in the General Modeling Network Specification's tables of nodes and links."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.datafiles import Source
from logsum.core.errors import Faults, InputError, listing
from logsum.core.notes import note
from logsum.io.ids import Lookup, as_labels, spelling
from logsum.io.tables import Table, open_source

_ENDS = ("from_node_id", "to_node_id")
_TRUTH = {"true": True, "1": True, "yes": True, "t": True, "false": False, "0": False, "no": False, "f": False}
# Each column's default, if it has one, and its least value. Where that is None, it must be above 0.
_COLUMNS = {
    "length": (None, 0.0),
    "free_speed": (None, None),
    "lanes": (None, None),
    "capacity": (None, None),
    "alpha": (0.15, 0.0),
    "beta": (4.0, 1.0),
    "toll": (0.0, 0.0),
}


@dataclass(frozen=True)
class Roads:
    """A road network in which every link has one direction."""

    node_ids: Array
    xy: Floats | None  # [node, x or y]
    centroids: Ints  # [zone] its node
    outside: Bools  # [node] the centroids of zones that the model lacks
    link_ids: Array  # an undirected link's id comes twice
    ends: Ints  # [from or to, link]
    columns: Mapping[str, Floats]  # each of _COLUMNS, as [period, link]

    @property
    def free_flow(self) -> Floats:
        """Return the free-flow times in minutes, as [period, link]."""
        return 60 * self.columns["length"] / self.columns["free_speed"]

    @property
    def capacity(self) -> Floats:
        """Return the capacities in vehicles an hour, as [period, link]."""
        return self.columns["lanes"] * self.columns["capacity"]

    def times(self, vehicles: Floats) -> Floats:
        """Return the minutes that each link takes at these vehicles an hour, both as [period, link]."""
        return self.free_flow * (1 + self.columns["alpha"] * (vehicles / self.capacity) ** self.columns["beta"])


def read_roads(
    sources: tuple[Source, Source], frames: Mapping[str, Any], zones: Array, periods: Sequence[str]
) -> Roads:
    """Read the nodes and the links. A column such as toll__AM takes the place of toll in that one of `periods`."""
    nodes = open_source(sources[0], frames, ["node_id", "zone_id"], ["node_id", "zone_id"], rows_needed=True)
    needed = ["link_id", *_ENDS, "directed", *(name for name, (default, _) in _COLUMNS.items() if default is None)]
    links = open_source(sources[1], frames, needed, ["link_id", *_ENDS], rows_needed=True)
    node_ids, link_ids, faults = _ids(nodes, "node_id"), _ids(links, "link_id"), Faults()

    def refuse(bad: Bools, fault: str) -> None:
        if bad.any():
            faults.add(f"{links.place(int(bad.argmax()))}: link {listing(link_ids[bad].tolist())}: {fault}")

    ends = np.array([Lookup(node_ids).find(links.filled(end)) for end in _ENDS])
    for end, found in zip(_ENDS, ends, strict=True):
        stray = spelling(links.cells(end).iloc[int(found.argmin())])
        refuse(found < 0, f"{links.heading(end)} {stray} is not in {nodes.label}.")
    directed = links.filled("directed").map(lambda cell: _TRUTH.get(spelling(cell).casefold()))
    refuse(directed.isna().to_numpy(), f"{links.heading('directed')} must be true or false.")
    columns = {}
    for name, (default, least) in _COLUMNS.items():
        with faults.catch():
            columns[name] = np.full((len(periods), len(links)), np.nan if default is None else default)
            for row, period in zip(columns[name], periods, strict=True):
                read = [own for own in (name, f"{name}__{period}") if links.heading(own)]
                for values in map(links.numbers, read):
                    np.copyto(row, values, where=~np.isnan(values))
                rule = "above 0" if least is None else f"of {least:g} or more"
                valid = np.isfinite(row) & (row > 0 if least is None else row >= least)
                refuse(~valid, f"{links.heading(read[-1]) if read else name} must be a number {rule}.")
    used = {links.heading(f"{name}__{period}") for name in _COLUMNS for period in periods}
    variants = [own for own in links.frame.columns if "__" in own and own.partition("__")[0].casefold() in _COLUMNS]
    if unread := [own for own in variants if own not in used]:
        note(f"{links.label}: {listing(unread)}: not read, since the model's day has no such period.")
    with faults.catch():
        centroids, outside = _centroids(nodes, node_ids, zones)
        located = nodes.heading("x_coord") and nodes.heading("y_coord")
        xy = np.column_stack([nodes.numbers("x_coord"), nodes.numbers("y_coord")]) if located else None
    faults.raise_any()
    rows = np.arange(len(links)).repeat(2 - directed.to_numpy(bool))
    ends = np.where(np.diff(rows, prepend=-1) == 0, ends[::-1, rows], ends[:, rows])
    return Roads(node_ids, xy, centroids, outside, link_ids[rows], ends, {k: v[:, rows] for k, v in columns.items()})


def _ids(table: Table, name: str) -> Array:
    ids = as_labels(table.filled(name).to_numpy())
    if (repeated := pd.Series(ids).duplicated().to_numpy()).any():
        names = listing(pd.unique(ids[repeated]).tolist())
        raise InputError(
            f"{table.place(int(repeated.argmax()))}: each {name} needs one row, but these repeat: {names}."
        )
    return ids


def _centroids(nodes: Table, node_ids: Array, zones: Array) -> tuple[Ints, Bools]:
    cells = nodes.cells("zone_id")
    zone = np.where(marked := cells.notna().to_numpy(), Lookup(zones).find(cells), -1)
    counts = np.bincount(zone[zone >= 0], minlength=len(zones))
    if (counts == 0).any():
        lacking = listing(zones[counts == 0].tolist())
        raise InputError(f"{nodes.label}: no road reaches zone {lacking}, since no node has that zone_id.")
    if (counts > 1).any():
        first = int((counts > 1).argmax())
        raise InputError(
            f"{nodes.label}: the nodes {listing(node_ids[zone == first].tolist())} all have the zone_id "
            f"{zones[first]}. Give it to the zone's centroid alone."
        )
    filler = cells.duplicated(keep=False).to_numpy()  # such as 0 or -1 on every ordinary node
    return np.flatnonzero(zone >= 0)[np.argsort(zone[zone >= 0])], marked & (zone < 0) & ~filler
