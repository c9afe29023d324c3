"""This module joins the tables of all trips between zones into the arrays that the kernels take.

Trips of whole steps go in tiles, which are the faster. Trips in quarter steps, trips to a person's own zone, and all
trips of a region too large for tiles go in lists. The largest networks are *lean*: they keep no features, and each
task works out the weights that it needs. What still does not fit in memory goes in temporary files.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Pairs
from logsum.dayplan.kernels.arguments import PAIRS, ROWS_AHEAD, Links
from logsum.dayplan.sweep.link_tables import LinkTable, ListedTable, TiledTable, TripLists, threads_on, tiled_tables
from logsum.dayplan.sweep.parts import LinkSet, Parts
from logsum.run.memory import large_zeros, memory_size, require_disk
from logsum.run.threads import in_order

_MOST_TILE_BYTES = 6e9
_MOST_KEPT_LINKS = 2e7  # beyond them, a network of lists is lean
_PAIR_BYTES, _LINK_BYTES = 10, 16  # of a list; and of a task's weight and flow
_ROWS_A_PAIR = 0.8  # the rows of tiles that take as long


class Network:
    """This holds the tables of every link set, for those to whom the same links exist as to `person`.

    `tables` are the pieces that formulas are evaluated on, and `spans` their places among the weights and the flows.
    """

    def __init__(
        self, region: Region, parts: Parts, person: int, tile: int,
        tiled: Callable[[LinkSet], list[TiledTable]] | None = None, zone_of: Ints | None = None,
    ) -> None:  # fmt: skip
        """Build the tables, or take them from `tiled`. For a sample of zones, `zone_of` gives their true places."""
        zones, self._tile, self._memory = len(region.zone_ids), tile, memory_size()
        self.zone_of = np.arange(zones) if zone_of is None else zone_of
        listed = parts.rules.marks > 1 or _tile_bytes(region, parts) > min(_MOST_TILE_BYTES, self._memory / 2)
        # In a list, the trips to an anchor are among those to any zone, unless the zones are a weighted sample.
        places: dict[object, LinkSet] = {}
        served = [places.setdefault(own.key if listed and zone_of is None else own, own) for own in parts.link_sets]
        in_lists = [own for own in places.values() if listed or own.pairs.anchored]
        in_tiles = [own for own in places.values() if own not in in_lists]
        self.has_tiles = bool(in_tiles)
        lists = self._make_room(region, parts, person, in_lists, listed)

        self.tables: list[LinkTable] = []
        self.spans: list[slice] = []
        self.extents: list[slice] = []  # of the kernels' tables, some of which take several spans
        self.size = 0
        self._fields: list[tuple[int, ...]] = []
        self._origins, self._segments = [np.zeros((0, tile), np.int32)], [np.zeros(0, np.int64)]
        self._places: list[Ints] = []
        self._costs: list[float] = []
        firsts, destinations = {}, []
        tiled = tiled or partial(tiled_tables, region, person=person, tile=tile)
        for own, tables in zip(in_tiles, in_order(tiled, in_tiles, threads_on(region)), strict=True):
            firsts[own] = len(self._fields)
            for table in tables:
                self._add([table], table.origins, table.segments, table.shortest, table.longest, -1)
                destinations.append(table.destinations)
        made, first_listed = lists.make(in_lists, person), len(self.tables)
        for own in in_lists:
            firsts[own] = len(self._fields)
            for step in own.phase_steps:
                trips = made[lists.key(own, step, person)]
                bands: list[LinkTable] = [ListedTable(region, own, step, person, band) for band in trips.bands]
                self._add(bands, self._origins[0], trips.segments, trips.shortest, trips.longest, trips.first)
        list(in_order(LinkTable.tabulate, [] if self.lean else self.tables[first_listed:], threads_on(region)))

        sets = [served[index] for index in parts.links_of]
        self._serves = np.array([[table.links is own for table in self.tables] for own in sets], bool)
        table_at = np.array([firsts[own] + own.phase_at for own in sets], np.int64).reshape(-1, region.spec.day.steps)
        self.rows = np.array(self._costs)[table_at[:, 0]]  # [trip type] what a product costs, in rows of tiles
        self.links = Links(
            table_at=table_at,
            tables=np.array(self._fields, np.int64).reshape(-1, PAIRS + 1),
            origins=np.concatenate(self._origins),
            segments=np.concatenate(self._segments),
            destinations=np.concatenate([*destinations, np.zeros(ROWS_AHEAD, np.int32)]),
            places=np.array(self._places, np.int64).reshape(-1, zones),
            starts=lists.starts,
            late=lists.late,
            longest=max([0, *(longest for *_, longest, _ in self._fields)]),
        )
        del self._origins, self._segments, self._places

    def _make_room(self, region: Region, parts: Parts, person: int, sets: list[LinkSet], listed: bool) -> TripLists:
        sizes = [(TripLists.key(own, step, person), _pairs(region, own)) for own in sets for step in own.phase_steps]
        pairs, links = sum(dict(sizes).values()), sum(size for _, size in sizes)
        needed = _PAIR_BYTES * pairs + _LINK_BYTES * links
        self.on_disk = needed > self._memory / 2
        self.lean = self.on_disk or (listed and links > _MOST_KEPT_LINKS)
        if self.on_disk:
            require_disk(needed, "the model's trips need", _cause(region, parts))
        return TripLists(region, parts.rules.marks, pairs, self.on_disk)

    def _add(
        self, tables: list[LinkTable], origins: Ints, segments: Ints, shortest: int, longest: int, pair: int
    ) -> None:
        """Add one table of the kernels, which may come in several bands. `pair` is a list's first, or else -1."""
        first, zones = self.size, len(self.zone_of)
        begin = sum(map(len, self._origins)), sum(map(len, self._segments)), -(-first // self._tile)
        self._fields.append((*begin, shortest, longest, pair + -first % self._tile))  # tiles come first, in whole rows
        for table in tables:
            self.spans.append(slice(self.size, self.size + len(table.log_weights)))
            self.size = self.spans[-1].stop
        self.extents.append(slice(first, self.size))
        self._costs.append((self.size - first) * (1 / self._tile if len(origins) else _ROWS_A_PAIR))
        self.tables += tables
        self._origins.append(origins)
        self._segments.append(segments)
        self._places.append(np.argsort(origins.ravel())[:zones] if len(origins) else np.zeros(zones, np.int64))

    def in_use(self, running: Bools) -> Bools:
        """Tell which tables are in use, given which trip types are `running`."""
        return running @ self._serves.reshape(len(running), len(self.tables))

    def empty(self) -> Floats:
        """Return room for a number for each link, in memory."""
        floats = np.empty(self.size + 8)
        return floats[-floats.ctypes.data % 64 // 8 :][: self.size]  # on a cache line

    def zeros(self) -> Floats:
        """Return a 0 for each link."""
        return large_zeros(self.size, float, self.on_disk)


def _pairs(region: Region, links: LinkSet) -> int:
    return len(region.zone_ids) ** (1 if links.pairs.reach is Pairs.WITHIN else 2)


def _tile_bytes(region: Region, parts: Parts) -> float:
    numbers = sum(len(own.phase_steps) * (len(own.terms) + 6) * _pairs(region, own) for own in parts.link_sets)
    return 12 * (1 + region.spec.day.interpolated) * numbers


def _cause(region: Region, parts: Parts) -> str:
    links, spec = max(parts.link_sets, key=lambda own: len(own.phase_steps)), region.spec
    if len(links.phase_steps) > 2 * len(spec.periods) + 4:
        return (
            f"modes.{spec.modes[links.mode].name} mixes t with zones, and so needs {len(links.phase_steps):,} matrices."
        )
    return f"{len(region.zone_ids):,} zones need a large matrix for each mode and period."
