"""This module turns a table of road links into a route choice model, where a state is the link just travelled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints, Members
from logsum.core.datafiles import Source
from logsum.core.errors import InputError, listing
from logsum.io.ids import Lookup, as_labels, number_ids
from logsum.io.tables import Table, open_source

_GMNS_LINK, _OSM_LINK = ("link_id", "from_node_id", "to_node_id"), ("key", "u", "v")
_GMNS_NODE, _OSM_NODE = ("node_id", "x_coord", "y_coord"), ("osmid", "x", "y")
_OWN_COLUMNS = ("state", "action", "next", "end", "link", "angle", "left", "right", "u_turn")
_LEAST_TURN, _LEAST_U_TURN = 40, 177  # degrees


def _open(
    name: str, given: Any, gmns: tuple[str, ...], osm: tuple[str, ...], ids: int
) -> tuple[Table, tuple[str, ...]]:
    """Open a table in either layout, and return it with that layout's columns, of which the first `ids` hold ids."""
    table = open_source(Source(name), {name: given}, [], [*gmns[:ids], *osm[:ids]], rows_needed=True)
    names = osm if table.heading(osm[1]) and not table.heading(gmns[1]) else gmns
    table.require(*(own for own in names if own != "key"))
    return table, names


def _link_ids(links: Table, names: tuple[str, ...]) -> Array:
    parts = [name for name in ("u", "v", "key") if links.heading(name)] if names == _OSM_LINK else ["link_id"]
    ids, *more = (as_labels(links.filled(name).to_numpy()) for name in parts)
    ids = np.array(["-".join(map(str, own)) for own in zip(ids, *more, strict=True)], object) if more else ids
    if (repeated := pd.Index(ids).duplicated()).any():
        raise InputError(f"{links.place(int(repeated.argmax()))}: link {ids[repeated][0]} is repeated.")
    return ids


def _attributes(links: Table, names: tuple[str, ...]) -> pd.DataFrame:
    skipped = {links.heading(name) for name in (*names, "geometry", "directed")}
    columns = {}
    for name in (name for name in links.frame.columns if name not in skipped):
        if name.casefold() in _OWN_COLUMNS:
            raise InputError(f'{links.label} has a column "{name}", and the turns need that name. Rename or drop it.')
        if any(
            isinstance(cell, list) for cell in links.frame[name]
        ):  # OSMnx lists the values of the ways that it merged
            columns[name] = links.frame[name].map(str, na_action="ignore").to_numpy()
            continue
        values, text = links.column(name)
        columns[name] = links.cells(name).to_numpy() if text else values
    return pd.DataFrame(columns, range(len(links)))


def _places(nodes: Any, ids: Array, degrees: bool) -> Floats:
    """Return each node's place as a complex number, on a map that keeps angles."""
    table, (name, *axes) = _open("nodes", nodes, _GMNS_NODE, _OSM_NODE, 1)
    rows = Lookup(as_labels(table.filled(name).to_numpy())).find(ids)
    x, y = (np.append(table.numbers(axis), np.nan)[rows] for axis in axes)
    if (unknown := ~np.isfinite(x + y)).any():
        raise InputError(f"{table.label} does not give node {listing(ids[unknown].tolist())} one place.")
    if degrees and np.abs(y).max() >= 90:
        raise InputError(f"{table.label}: {axes[1]} reaches {np.abs(y).max():g}, which is no latitude in degrees.")
    return np.radians(x) + 1j * np.arcsinh(np.tan(np.radians(y))) if degrees else x + 1j * y


def _turn_columns(tail: Ints, head: Ints, before: Ints, after: Ints, places: Floats | None) -> dict[str, Array]:
    back = (head[after] == tail[before]) & (head[before] != tail[before])
    if places is None:
        return {"u_turn": back.astype(int)}
    ways = places[head] - places[tail]
    angle = np.degrees(np.angle(ways[after] * ways[before].conj() + 0.0))
    back |= np.abs(angle) > _LEAST_U_TURN
    sides = {"left": (angle > _LEAST_TURN) & ~back, "right": (angle < -_LEAST_TURN) & ~back, "u_turn": back}
    return {"angle": angle.round(1)} | {name: flags.astype(int) for name, flags in sides.items()}


def make_turns(links: Any, nodes: Any, zones: Sequence[Any], degrees: bool) -> dict[str, pd.DataFrame]:
    """Return the tables of choices and states. `logsum.turns` describes them."""
    table, names = _open("links", links, _GMNS_LINK, _OSM_LINK, 3)
    ids, attributes = _link_ids(table, names), _attributes(table, names)
    node_ids, (tail, head) = number_ids([table.filled(name) for name in names[1:]])
    if table.heading("directed") and len(both := np.flatnonzero(table.numbers("directed") == 0)):
        ids = np.array([*map(str, ids), *(f"{own} back" for own in ids[both])], object)
        tail, head = np.append(tail, head[both]), np.append(head, tail[both])
        attributes = pd.concat([attributes, attributes.iloc[both]], ignore_index=True)
    zone = Lookup(node_ids).find(zones) if len(zones) else tail[:0]
    if (zone < 0).any():
        raise InputError(
            f"zones: no link has the node {listing([z for z, at in zip(zones, zone, strict=True) if at < 0])}."
        )
    zone, leaving = pd.unique(zone), Members(tail, len(node_ids))
    ids = ids.astype(str).astype(object) if len(zone) else ids
    sources, sinks = (np.array([f"{word} {node}" for node in node_ids], object) for word in ("from", "to"))

    before, after = np.arange(len(ids)).repeat(leaving.counts[head]), leaving.of(head)
    turning = _turn_columns(tail, head, before, after, None if nodes is None else _places(nodes, node_ids, degrees))
    first, last = leaving.of(zone), np.flatnonzero(np.isin(head, zone))
    straight = dict.fromkeys(turning, 0)
    nothing = {name: 0.0 if column.dtype.kind == "f" else "stop" for name, column in attributes.items()}

    def onto(states: Array, taken: Ints, turn: dict[str, Any]) -> pd.DataFrame:
        moves = pd.DataFrame({"state": states, "action": ids[taken], "next": ids[taken], "link": 1} | turn)
        return moves.join(attributes.iloc[taken].reset_index(drop=True))

    choices = [onto(ids[before], after, turning)]
    states = [pd.DataFrame({"state": ids, "end": (leaving.counts[head] == 0) & ~np.isin(head, zone)}).join(attributes)]
    if len(zone):
        stops = {"state": ids[last], "action": "stop", "next": sinks[head[last]], "link": 0}
        choices += [onto(sources[tail[first]], first, straight), pd.DataFrame(stops | straight | nothing)]
        for labels, is_end in ((sources[np.unique(tail[first])], False), (sinks[np.unique(head[last])], True)):
            states.append(pd.DataFrame({"state": labels, "end": is_end} | nothing))
    return {"choices": pd.concat(choices, ignore_index=True), "states": pd.concat(states, ignore_index=True)}
