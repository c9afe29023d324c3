"""The trips that exist between zones, packed into tiles for the kernels."""

import math
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.core.formula.tree import Node, largest_subtrees
from logsum.dayplan.inputs.columns import columns_of
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope, axes_of, axis_of
from logsum.dayplan.kernels.arguments import ROWS_AHEAD, Links
from logsum.dayplan.sweep.parts import TripType
from logsum.run.threads import in_order, thread_count


def trip_steps(scope: Scope, time: Node) -> Ints:
    """The steps of each trip, or 0 where `time` rules it out or it cannot fit between two stays."""
    day, minutes = scope.region.spec.day, scope.value(time)
    steps = day.to_steps(minutes)
    return np.where(np.isfinite(minutes) & (minutes > 0) & (steps <= day.steps - 2), steps, 0)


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


class Undefined(NamedTuple):
    """Links whose formula has a missing or infinite value."""

    key: str
    cells: Bools


class LinkTable:
    """The links of one trip_type in one phase of the day. Arrays over links hold the tiles' padding too."""

    def __init__(self, region: Region, trip_type: TripType, step: int, person: int, origins: Ints | int) -> None:
        """`origins` are the tiles, or how many origins each is to have."""
        self.region, self.trip_type, self.step, self.person = region, trip_type, step, person
        zones = np.arange(len(region.zone_ids))
        pairs = Scope(region, person, step, origin=zones[:, None], destination=zones)
        available = np.broadcast_to(pairs.value(trip_type.available), (len(zones), len(zones)))
        steps = np.where(available != 0, trip_steps(pairs, trip_type.time), 0).astype(np.int16)
        self.origins = _tile_origins(steps, origins) if isinstance(origins, int) else origins
        self.longest = int(steps.max())

        tiled = np.vstack([steps, np.zeros_like(steps[:1])])[self.origins].transpose(0, 2, 1)
        used = np.zeros((self.longest + 1, *tiled.shape[:2]), bool)
        used[tiled, np.arange(len(tiled))[:, None, None], zones[:, None]] = True
        segment, destination = np.divmod(np.flatnonzero(used[1:]), len(zones))
        length, tile = np.divmod(segment, len(tiled))
        self.segments = np.searchsorted(segment, np.arange(self.longest * len(tiled) + 1))
        self.destinations = destination.astype(np.int32)
        real = tiled[tile, destination] == length[:, None] + 1
        # Padding repeats a real link of its row, so that formulas have a value there too.
        origin = np.where(real, self.origins[tile], self.origins[tile, real.argmax(axis=1)][:, None])
        self.real, self.origin = real.ravel(), origin.ravel()
        self.padding = np.where(self.real, 0.0, -np.inf)

        self.undefined: list[Undefined] = []
        if not np.isfinite(available[steps > 0]).all():
            self.undefined.append(Undefined("available", ~np.isfinite(available[self.origin, self.destination])))
        user_classes_differ = bool(trip_type.user_class.any())
        columns = columns_of(trip_type.terms, region.spec.parameters)
        scope = self.scope(person)
        self.shared: list[tuple[int, Floats]] = []
        self.personal: list[tuple[int, Node]] = []
        self.known: dict[Node, Floats] = {}
        for column, term in zip(columns.tolist(), trip_type.terms, strict=True):
            if user_classes_differ and "person" in axes_of(term.feature):
                self.personal.append((column, term.feature))
                impersonal = largest_subtrees(term.feature, lambda name: axis_of(name) != "person")
                self.known |= {node: scope.value(node) for node in impersonal}
            else:
                self.shared.append((column, _defined(scope.value(term.feature), self.undefined)))

    @property
    def destination(self) -> Ints:
        return np.repeat(self.destinations, self.origins.shape[1])

    def personal_terms(self, person: Ints | int, undefined: list[Undefined]) -> list[tuple[int, Floats]]:
        scope = Scope(self.region, person)
        return [(column, _defined(scope.value(node, self.known), undefined)) for column, node in self.personal]

    def scope(self, person: Ints | int) -> Scope:
        return Scope(self.region, person, self.step, origin=self.origin, destination=self.destination)


def _defined(values: Floats, undefined: list[Undefined]) -> Floats:
    with np.errstate(all="ignore"):
        if math.isfinite(values.sum()) or (finite := np.isfinite(values)).all():
            return values
    undefined.append(Undefined("utility", ~finite))
    return np.where(finite, values, 0.0)


class Network:
    """The tables of every trip_type, for persons to whom the same links exist."""

    def __init__(
        self, tables: list[list[LinkTable]], trip_types: list[TripType], zones: int, steps: int, tile: int
    ) -> None:
        self.tables = [table for phases in tables for table in phases]
        self.trip_type_of = [trip_type for trip_type, phases in enumerate(tables) for _ in phases]
        firsts = np.cumsum([0, *map(len, tables)])[:-1]
        sizes = [(len(table.origins), len(table.segments), len(table.destinations)) for table in self.tables]
        starts = np.cumsum([(0, 0, 0), *sizes], axis=0)
        self.size = tile * int(starts[-1, 2])
        self.spans = [slice(tile * a, tile * b) for a, b in zip(starts[:-1, 2], starts[1:, 2], strict=True)]
        longest = np.array([table.longest for table in self.tables], np.int64)
        places = [np.argsort(table.origins.ravel())[:zones] for table in self.tables]
        self.links = Links(
            table_at=np.array([c.phase_at for c in trip_types], np.int64).reshape(-1, steps) + firsts[:, None],
            tables=np.column_stack([starts[:-1], longest]),
            origins=np.concatenate([np.zeros((0, tile), np.int32), *(table.origins for table in self.tables)]),
            segments=np.concatenate([np.zeros(0, np.int64), *(table.segments for table in self.tables)]),
            destinations=np.concatenate(
                [*(table.destinations for table in self.tables), np.zeros(ROWS_AHEAD, np.int32)]
            ),
            places=np.array(places, np.int64).reshape(-1, zones),
            longest=int(longest.max(initial=0)),
        )

    def undefined(self, person: int, running: Bools) -> list[list[Undefined]]:
        """[table] The person's own terms are looked at only for the trip_types that are `running`."""
        found = [list(table.undefined) for table in self.tables]
        for table, own, trip_type in zip(self.tables, found, self.trip_type_of, strict=True):
            if table.personal and running[trip_type]:
                table.personal_terms(person, own)
        return found

    def add_expected(self, flows: Floats, features: Floats) -> None:
        """Of the terms that read nothing of the person."""
        for table, span in zip(self.tables, self.spans, strict=True):
            for column, values in table.shared:
                features[column] += flows[span] @ values if values.ndim else flows[span].sum() * values


def build_tables(region: Region, trip_type: TripType, person: int, tile: int) -> list[LinkTable]:
    """One table for each phase. Periods change trip times little, so they share their tiles."""
    tables: list[LinkTable] = []
    steps = np.unique(trip_type.phase_at, return_index=True)[1].tolist()
    while steps and not (tables and tables[-1].longest):
        tables.append(LinkTable(region, trip_type, steps.pop(0), person, tile))
    threads = thread_count() if len(region.zone_ids) > 300 else 1
    return [
        *tables,
        *in_order(lambda step: LinkTable(region, trip_type, step, person, tables[-1].origins), steps, threads),
    ]
