"""The trips that exist between zones, packed for the kernels."""

import math

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.formula.tree import Node, largest_subtrees, parameters_in
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Pairs
from logsum.dayplan.inputs.scope import Scope, axes_of, axis_of
from logsum.dayplan.kernels.arguments import LONGEST, ROWS, ROWS_AHEAD, Links
from logsum.dayplan.sweep.parts import LinkSet, Parts
from logsum.run.threads import in_order, thread_count


def _tile_origins(steps: Ints, size: int) -> Ints:
    """Put origins with like trip lengths in one tile, since they then share rows. The last tile is padded."""
    zones = len(steps)
    lengths = np.sqrt(np.where(steps > 0, steps, steps.max() + 2)).astype(np.float32)
    lengths -= lengths.mean(axis=0)
    products = lengths @ lengths.T
    distance = products.diagonal()[:, None] + products.diagonal() - 2 * products
    taken = np.zeros(zones, np.float32)
    order: list[int] = []
    for seed in np.argsort(-products.diagonal(), kind="stable").tolist():  # outliers first, while they have a choice
        if taken[seed]:
            continue
        nearness, member = taken.copy(), seed
        for _ in range(min(size, zones - len(order))):
            order.append(member)
            nearness += distance[member]
            nearness[member] = taken[member] = np.inf
            member = int(nearness.argmin())
    return np.array(order + [zones] * (-zones % size), np.int32).reshape(-1, size)


class LinkTable:
    """The links of one link set in one phase of the day.

    A trip has a link for each length that it can take. Arrays over links also hold padding, whose `log_weights` are
    -inf. `features` holds the terms' features that depend neither on the person nor on the parameters.
    """

    def __init__(self, region: Region, links: LinkSet, marks: int, step: int, person: int, origins: Ints | int) -> None:
        """`origins` are the tiles, or how many origins each is to have."""
        self.region, self.links, self.step, self.person = region, links, step, person
        zones, day = np.arange(len(region.zone_ids)), region.spec.day
        within = links.pairs in (Pairs.WITHIN, Pairs.AT_ANCHOR)
        pairs = Scope(region, person, step, origin=zones[:, None], destination=zones[:, None] if within else zones)
        available = np.broadcast_to(pairs.value(links.available), (len(zones), 1 if within else len(zones)))
        length, late = day.trip_lengths(pairs.value(links.time), marks)
        too_long = marks * (day.steps - 1)  # to fit between two stays
        length = np.where((available != 0) & (length < too_long), length, -1).astype(np.int16)
        if links.pairs is Pairs.BETWEEN:
            np.fill_diagonal(length, -1)
        late = np.where((length >= 0) & (length + 1 < too_long), late, -late) if day.interpolated else late
        self.marks, self.longest = marks, int(np.where(late > 0, length + 1, length).max()) // marks
        self.shortest = int(length.min(where=length >= 0, initial=too_long)) // marks
        self.tile = origins if isinstance(origins, int) else origins.shape[1]
        self.origins, self.segments = np.zeros((0, self.tile), np.int32), np.zeros(0, np.int64)
        self.lengths = np.zeros(0, np.int16)
        extra = self._pack_densely(length) if links.pairs.anchored else self._pack_in_tiles(length, late > 0, origins)
        # A negative `late` stands for an upper length that does not fit in the day.
        cells = self.origin, 0 if within else self.destination
        if day.interpolated:
            share = late[cells]
            with np.errstate(divide="ignore"):
                self.log_weights = np.log(np.where(extra == 0, 1 - np.abs(share), np.maximum(share, 0) * (extra == 1)))
        else:
            self.log_weights = np.where(extra == 0, 0.0, -np.inf)
        self.undefined_availability = (
            None if np.isfinite(available[length >= 0]).all() else ~np.isfinite(available[cells])
        )
        self._tabulate_features()

    def _pack_densely(self, length: Ints) -> Ints:
        """Returns each link's marks beyond its trip's lower length, or -1 for padding."""
        zones, span = length.shape
        size = -(-2 * zones * span // self.tile) * self.tile
        self._dense, origin = np.divmod(np.minimum(np.arange(size, dtype=np.int32) // 2, length.size - 1), span)
        self.origin = origin if span == zones else self._dense
        self.destinations, self.lengths = np.zeros(size // self.tile, np.int32), length.T.ravel()
        extra = np.where(length.T.reshape(-1, 1) >= 0, np.arange(2), -1).ravel()
        return np.pad(extra, (0, size - len(extra)), constant_values=-1)

    def _pack_in_tiles(self, length: Ints, has_upper: Bools, origins: Ints | int) -> Ints:
        """Returns each link's marks beyond its trip's lower length, or -1 for padding."""
        count, within = len(length), self.links.pairs is Pairs.WITHIN
        if within:
            self.origins = np.pad(np.arange(count, dtype=np.int32), (0, -count % self.tile), constant_values=count)
            self.origins = self.origins.reshape(-1, self.tile)
        else:
            gap = 1 - self.region.spec.day.shortest_trip
            self.origins = _tile_origins(length + gap * (length >= 0), origins) if isinstance(origins, int) else origins

        def tiled(lengths: Ints) -> Ints:
            """[tile, destination, origin], where a tile's own zones are its only destinations if `within`."""
            rows = np.vstack([lengths, np.full_like(lengths[:1], -1)])[self.origins].transpose(0, 2, 1)
            return np.where(np.eye(self.tile, dtype=bool), rows, -1) if within else rows

        sides = [tiled(length), *([tiled(np.where(has_upper, length + 1, -1))] if has_upper.any() else [])]
        tiles, width = sides[0].shape[:2]
        used = np.zeros(
            ((self.longest + 2) * self.marks, tiles, width), bool
        )  # the last takes the pairs without a link
        for side in sides:
            used[side, np.arange(tiles)[:, None, None], np.arange(width)[:, None]] = True
        used = used.reshape(-1, self.marks, tiles, width)[:-1].transpose(0, 2, 1, 3)
        steps, tile, beyond, column = np.nonzero(used)
        segment, marks = steps * tiles + tile, steps * self.marks + beyond
        self.segments = np.searchsorted(segment, np.arange((self.longest + 1) * tiles + 1))
        self.destinations = (beyond * (count + 1) + (self.origins[tile, column] if within else column)).astype(np.int32)
        extra = np.full((len(tile), self.tile), -1, np.int8)
        for index, side in enumerate(sides):
            extra[side[tile, column] == marks[:, None]] = index
        # Padding repeats a real link of its row, so that formulas have a value there too.
        stand_in = self.origins[tile, (extra >= 0).argmax(axis=1)]
        self.origin = np.where(extra >= 0, self.origins[tile], stand_in[:, None]).ravel()
        return extra.ravel()

    def _tabulate_features(self) -> None:
        scope, differ = self.scope(self.person), len(self.links.examples) > 1
        self.features: dict[int, tuple[Floats, Bools | None]] = {}
        self.known: dict[Node, Floats] = {}  # the parts of the other features that do not vary either
        for index, term in enumerate(self.links.terms):
            if parameters_in(term.feature) or (differ and "person" in axes_of(term.feature)):
                steady = largest_subtrees(term.feature, lambda name: axis_of(name) != "person")
                self.known |= {node: scope.value(node) for node in steady}
            else:
                self.features[index] = made_finite(scope.value(term.feature))

    @property
    def destination(self) -> Ints:
        return (
            self._dense
            if self.links.pairs.anchored
            else np.repeat(self.destinations % (len(self.region.zone_ids) + 1), self.tile)
        )

    def scope(self, person: Ints | int) -> Scope:
        return Scope(self.region, person, self.step, origin=self.origin, destination=self.destination)


def made_finite(values: Floats) -> tuple[Floats, Bools | None]:
    """The values with 0 for any that is missing or infinite, and where those are."""
    with np.errstate(all="ignore"):
        if math.isfinite(values.sum()) or (finite := np.isfinite(values)).all():
            return values, None
    return np.where(finite, values, 0.0), ~finite


class Network:
    """The tables of every link set, for persons to whom the same links exist."""

    def __init__(self, tables: list[list[LinkTable]], parts: Parts, zones: int, steps: int, tile: int) -> None:
        self.tables = [table for phases in tables for table in phases]
        self.link_set_of = [index for index, phases in enumerate(tables) for _ in phases]
        self._serves = parts.links_of[:, None] == self.link_set_of  # [trip type, table]
        firsts = np.cumsum([0, *map(len, tables)])[:-1]
        sizes = [(len(t.origins), len(t.segments), len(t.destinations), len(t.lengths)) for t in self.tables]
        starts = np.cumsum([(0, 0, 0, 0), *sizes], axis=0)
        self.size = tile * int(starts[-1, ROWS])
        self.spans = [slice(tile * a, tile * b) for a, b in zip(starts[:-1, ROWS], starts[1:, ROWS], strict=True)]
        fields = [
            (origins, lengths if len(table.lengths) else segments, rows, table.shortest, table.longest)
            for table, (origins, segments, rows, lengths) in zip(self.tables, starts.tolist(), strict=False)
        ]
        places = [np.argsort(t.origins.ravel())[:zones] if len(t.origins) else np.zeros(zones) for t in self.tables]
        phases = np.array([links.phase_at for links in parts.link_sets], np.int64).reshape(-1, steps)

        def joined(name: str, *after: Array) -> Array:
            return np.concatenate([*(getattr(table, name) for table in self.tables), *after])

        self.links = Links(
            table_at=(phases + firsts[:, None])[parts.links_of],
            tables=np.array(fields, np.int64).reshape(-1, LONGEST + 1),
            origins=joined("origins", np.zeros((0, tile), np.int32)),
            segments=joined("segments", np.zeros(0, np.int64)),
            destinations=joined("destinations", np.zeros(ROWS_AHEAD, np.int32)),
            places=np.array(places, np.int64).reshape(-1, zones),
            lengths=joined("lengths", np.zeros(0, np.int16)),
            longest=max([0, *(table.longest for table in self.tables)]),
        )

    def in_use(self, running: Bools) -> Bools:
        """[table] given which trip types are `running`."""
        return running @ self._serves


def build_tables(region: Region, links: LinkSet, marks: int, person: int, tile: int) -> list[LinkTable]:
    """One table for each phase. Periods change trip times little, so they share their tiles."""
    tables: list[LinkTable] = []
    steps = np.unique(links.phase_at, return_index=True)[1].tolist()
    while steps and not (tables and tables[-1].longest >= 0):
        tables.append(LinkTable(region, links, marks, steps.pop(0), person, tile))
    threads, tiles = thread_count() if len(region.zone_ids) > 300 else 1, tables[-1].origins
    return [*tables, *in_order(lambda step: LinkTable(region, links, marks, step, person, tiles), steps, threads)]
