"""This module packs the trips of one link set in one phase of the day, as tiles or as a list."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.formula.tree import Node, largest_subtrees, parameters_in
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Pairs
from logsum.dayplan.inputs.scope import Scope, axes_of, axis_of
from logsum.dayplan.sweep.parts import LinkSet
from logsum.run.memory import large_zeros
from logsum.run.threads import in_order, thread_count

_PAIRS_A_BAND = 2_200_000  # so that a formula's intermediate arrays stay small


def threads_on(region: Region) -> int:
    """Return the threads that are to make a region's tables. Small ones would only wait for each other."""
    return thread_count() if len(region.zone_ids) > 300 else 1


def made_finite(values: Floats) -> tuple[Floats, Bools | None]:
    """Return the values with 0 for any that is missing or infinite, and where those are."""
    with np.errstate(all="ignore"):
        if math.isfinite(values.sum()) or (finite := np.isfinite(values)).all():
            return values, None
    return np.where(finite, values, 0.0), ~finite


def _trips(pairs: Scope, links: LinkSet, marks: int) -> tuple[Ints, Floats, Bools | None]:
    """Return each pair's lower mark or -1, the weight of the next mark, and where availability has no value."""
    day, available = pairs.region.spec.day, pairs.value(links.available)
    length, late = day.trip_lengths(pairs.value(links.time), marks)
    exists = (available != 0) & (length >= 0) & (length < marks * (day.steps - 1))  # it fits between two stays
    exists = np.broadcast_to(exists, np.broadcast_shapes(pairs.origin.shape, pairs.destination.shape))
    if links.pairs is Pairs.BETWEEN:
        exists = exists & (pairs.origin != pairs.destination)
    undefined = None if np.isfinite(available).all() else exists & ~np.isfinite(available)
    return (
        np.where(exists, length, -1).astype(np.int16),
        late,
        undefined if undefined is not None and undefined.any() else None,
    )


def linked_pairs(region: Region, links: LinkSet, step: int, person: int) -> Bools:
    """Flag the [origin, destination] pairs that have a link."""
    zones = np.arange(len(region.zone_ids))
    found = _trips(Scope(region, person, step, origin=zones[:, None], destination=zones), links, 1)[0] >= 0
    return found & np.eye(len(zones), dtype=bool) if links.pairs.reach is Pairs.WITHIN else found


class LinkTable:
    """This holds some links of a link set, as they are for `person` in the phase of the day that has `step`.

    `features` holds the terms' features that depend neither on the person nor on the parameters, and `known` the parts
    of the other features that do not vary either. Both stay empty until `tabulate` is called.
    """

    origin: Ints  # [link]
    destination: Ints
    log_weights: Floats  # -inf for padding
    undefined_availability: Bools | None

    def __init__(self, region: Region, links: LinkSet, step: int, person: int) -> None:
        self.region, self.links, self.step, self.person = region, links, step, person
        self.features: dict[int, tuple[Floats, Bools | None]] = {}
        self.known: dict[Node, Floats] = {}

    def tabulate(self) -> None:
        scope, differ = self.scope(self.person), len(self.links.examples) > 1
        for index, term in enumerate(self.links.terms):
            if parameters_in(term.feature) or (differ and "person" in axes_of(term.feature)):
                self.known |= self.steady_parts(term.feature, scope)
            else:
                self.features[index] = made_finite(scope.value(term.feature))

    @staticmethod
    def steady_parts(feature: Node, scope: Scope) -> dict[Node, Floats]:
        """Evaluate the parts of a feature that read neither the person nor a parameter."""
        return {node: scope.value(node) for node in largest_subtrees(feature, lambda name: axis_of(name) != "person")}

    def scope(self, person: Ints | int) -> Scope:
        return Scope(self.region, person, self.step, origin=self.origin, destination=self.destination)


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


class TiledTable(LinkTable):
    """In tiles, a trip has a link for each number of steps that it can take."""

    def __init__(self, region: Region, links: LinkSet, step: int, person: int, origins: Ints | int) -> None:
        """Pack the links. `origins` are the tiles, or how many origins each is to have."""
        super().__init__(region, links, step, person)
        zones, day, within = np.arange(len(region.zone_ids)), region.spec.day, links.pairs is Pairs.WITHIN
        pairs = Scope(region, person, step, origin=zones[:, None], destination=zones[:, None] if within else zones)
        length, late, undefined = _trips(pairs, links, 1)
        has_upper = (length >= 0) & (length + 2 < day.steps) & (late > 0)
        self.longest, self.shortest = (
            int((length + has_upper).max()),
            int(length.min(where=length >= 0, initial=day.steps)),
        )
        self.tile = origins if isinstance(origins, int) else origins.shape[1]
        extra = self._pack(length, has_upper, origins)
        cells = self.origin, 0 if within else self.destination
        if day.interpolated:
            share = np.broadcast_to(late, length.shape)[cells]
            with np.errstate(divide="ignore"):
                self.log_weights = np.log(np.where(extra == 0, 1 - share, share * (extra == 1)))
        else:
            self.log_weights = np.where(extra == 0, 0.0, -np.inf)
        self.undefined_availability = None if undefined is None else undefined[cells]
        self.tabulate()

    def _pack(self, length: Ints, has_upper: Bools, origins: Ints | int) -> Ints:
        """Return each link's steps beyond its trip's lower length, or -1 for padding."""
        count, within = len(length), self.links.pairs is Pairs.WITHIN
        if within:
            self.origins = np.minimum(np.arange(count + -count % self.tile, dtype=np.int32), count).reshape(
                -1, self.tile
            )
        else:
            gap = 1 - self.region.spec.day.shortest_trip
            self.origins = _tile_origins(length + gap * (length >= 0), origins) if isinstance(origins, int) else origins

        def tiled(lengths: Ints) -> Ints:
            """Return [tile, destination, origin], where a tile's own zones are its only destinations if `within`."""
            rows = np.vstack([lengths, np.full_like(lengths[:1], -1)])[self.origins].transpose(0, 2, 1)
            return np.where(np.eye(self.tile, dtype=bool), rows, -1) if within else rows

        sides = [tiled(length), *([tiled(np.where(has_upper, length + 1, -1))] if has_upper.any() else [])]
        tiles, width = sides[0].shape[:2]
        used = np.zeros((self.longest + 2, tiles, width), bool)  # the last takes the pairs without a link
        for side in sides:
            used[side, np.arange(tiles)[:, None, None], np.arange(width)[:, None]] = True
        steps, tile, column = np.nonzero(used[:-1])
        self.segments = np.searchsorted(steps * tiles + tile, np.arange((self.longest + 1) * tiles + 1))
        self.destinations = (self.origins[tile, column] if within else column).astype(np.int32)
        extra = np.full((len(tile), self.tile), -1, np.int8)
        for index, side in enumerate(sides):
            extra[side[tile, column] == steps[:, None]] = index
        # Padding repeats a real link of its row, so that formulas have a value there too.
        stand_in = self.origins[tile, (extra >= 0).argmax(axis=1)]
        self.origin = np.where(extra >= 0, self.origins[tile], stand_in[:, None]).ravel()
        return extra.ravel()

    @property
    def destination(self) -> Ints:  # type: ignore[override]
        return np.repeat(self.destinations, self.tile)


def tiled_tables(region: Region, links: LinkSet, person: int, tile: Ints | int) -> list[TiledTable]:
    """Return one table for each phase. Periods change trip times little, so they share their tiles."""
    tables: list[TiledTable] = []
    steps, make = links.phase_steps.copy(), partial(TiledTable, region, links, person=person)
    while steps and not (tables and tables[-1].longest >= 0):
        tables.append(make(steps.pop(0), origins=tile))
    return [*tables, *in_order(partial(make, origins=tables[-1].origins), steps, threads_on(region))]


class Band(NamedTuple):
    """These are the pairs of a list that end in some consecutive zones."""

    zones: Ints
    counts: Ints  # [zone]
    starts: Ints  # [pair]
    undefined_availability: Bools | None


class TripList(NamedTuple):
    first: int  # of its pairs, among those of all lists
    segments: Ints  # the first pair of each (destination, lower mark), and the end
    shortest: int  # in whole steps
    longest: int
    bands: list[Band]


class _Sorted(NamedTuple):
    """This is a band before it has a place in the network's arrays."""

    band: Band
    late: Floats | None
    runs: Ints  # [zone, lower mark] the number of pairs


class TripLists:
    """This holds a network's lists, with `room` for so many pairs of zones. Modes alike in time share a list."""

    def __init__(self, region: Region, marks: int, room: int, on_disk: bool) -> None:
        self.region, self.marks, self.used = region, marks, 0
        self.starts, self.late = large_zeros(room, np.uint16, on_disk), large_zeros(room, float, on_disk)

    @staticmethod
    def key(links: LinkSet, step: int, person: int) -> tuple[object, ...]:
        return links.time, links.available, links.pairs.reach, step, links.structure[person]

    def make(self, sets: list[LinkSet], person: int) -> dict[tuple[object, ...], TripList]:
        """Return the lists of these link sets in every phase, by `key`."""
        wanted = {self.key(own, step, person): (own, step) for own in sets for step in own.phase_steps}
        zones = np.arange(len(self.region.zone_ids))
        bands = {}
        for key, (own, _) in wanted.items():
            size = len(zones) if own.pairs.reach is Pairs.WITHIN else max(_PAIRS_A_BAND // len(zones), 1)
            bands[key] = [zones[start : start + size, None] for start in range(0, len(zones), size)]
        jobs = [(*wanted[key], person, ends) for key in wanted for ends in bands[key]]
        made = in_order(lambda job: self._sorted(*job), jobs, threads_on(self.region))
        return {key: self._add(islice(made, len(own))) for key, own in bands.items()}

    def _sorted(self, links: LinkSet, step: int, person: int, ends: Ints) -> _Sorted:
        within, zones = links.pairs.reach is Pairs.WITHIN, np.arange(len(self.region.zone_ids))
        pairs = Scope(self.region, person, step, origin=ends if within else zones, destination=ends)
        length, late, undefined = _trips(pairs, links, self.marks)
        order = np.argsort(length.view(np.uint16), axis=1, kind="stable")  # the pairs without a trip come last
        counts = np.count_nonzero(length >= 0, axis=1)
        starts, rows = order[np.arange(order.shape[1]) < counts[:, None]], np.repeat(np.arange(len(ends)), counts)
        cells, marks = rows * order.shape[1] + starts, int(length.max()) + 1
        undefined = None if undefined is None else undefined.take(cells)
        return _Sorted(
            Band(ends[:, 0], counts, (rows if within else starts).astype(np.uint16), undefined),
            np.broadcast_to(late, length.shape).take(cells) if self.region.spec.day.interpolated else None,
            np.bincount(rows * marks + length.take(cells), minlength=len(ends) * marks).reshape(len(ends), marks),
        )

    def _add(self, pieces: Iterable[_Sorted]) -> TripList:
        first, bands, runs = self.used, [], []
        for band, late, counts in pieces:
            own = slice(self.used, self.used + len(band.starts))
            self.starts[own], self.used = band.starts, own.stop
            if late is not None:
                self.late[own] = late
            bands.append(band._replace(starts=self.starts[own]))
            runs.append(counts)
        marks = max(own.shape[1] for own in runs)
        longest = (marks - 1 + self.region.spec.day.interpolated) // self.marks if marks else -1
        sizes = np.zeros((len(self.region.zone_ids), self.marks * (longest + 1)), np.int64)
        for band, counts in zip(bands, runs, strict=True):
            sizes[band.zones, : counts.shape[1]] = counts
        shortest = int(sizes.any(axis=0).argmax()) // self.marks if marks else 0
        return TripList(first, first + np.append(0, sizes.cumsum()), shortest, longest, bands)


class ListedTable(LinkTable):
    """In a list, a trip has one link, which the kernels divide between its two marks."""

    def __init__(self, region: Region, links: LinkSet, step: int, person: int, band: Band) -> None:
        super().__init__(region, links, step, person)
        self._band, self.undefined_availability = band, band.undefined_availability
        self.log_weights = np.broadcast_to(0.0, len(band.starts))

    @property
    def origin(self) -> Ints:  # type: ignore[override]
        return self._band.starts.astype(np.intp)

    @property
    def destination(self) -> Ints:  # type: ignore[override]
        return np.repeat(self._band.zones, self._band.counts)
