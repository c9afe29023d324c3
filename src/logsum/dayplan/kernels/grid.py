"""This module computes the products over a list of trips on a GPU, as `lists` does on one core.

The sum at an origin must stay in one warp's registers. So a pull goes through the list's *grid*, which has an entry for
each destination and origin: the pair's number and its lower mark, or -1. A warp takes four origins, and its neighbours
take the next ones, so the few values that a destination has are read from the cache. A push goes by the list itself.

Both take four pairs at a time without a branch, so that their loads are under way together.
"""

import math
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.kernels.arguments import GRID_ORIGINS, SPARE, Layout, Links, Rescaled, Trellis
from logsum.dayplan.kernels.lanes import (
    dot,
    in_logs,
    load,
    load_plain,
    no_flow,
    nothing,
    peek,
    plain,
    poke,
    spread,
    store,
    total,
)
from logsum.dayplan.kernels.lists import column_of, marks_of, run_of, trip_of
from logsum.dayplan.kernels.rows import add_value, add_vector, as_plain, plus, ring_of, times
from logsum.dayplan.kernels.team import add_number, own_lanes, private, share, sync, thread_share, warps_in
from logsum.run.compile import inline, kernel, routine

_MARK_BITS = 16
_PIECES_A_WARP = 6  # so that warps finish together
_MOST_PARTS = 32


@kernel
def fill_grid(space: Array, day: Trellis, links: Links, tables: Ints) -> None:
    """Enter the pairs of these tables in `links.grid`."""
    for index in tables:
        for zone in thread_share(space, day.zones):
            column, marks, _ = column_of(space, day, links.tables[index], zone)
            for mark in range(marks):
                begin, stop = run_of(links, column + mark)
                for pair in range(begin, stop):
                    links.grid[_place(links, index, zone) + links.starts[pair]] = pair << _MARK_BITS | mark


@kernel
def read_lanes(space: Array, cells: Ints, lanes: Ints, values: Floats) -> None:
    for index in thread_share(space, len(cells)):
        values[index] = peek(space, cells[index], lanes[index])


@inline
def _place(links: Links, index: int, zone: int) -> Any:
    """Return where a table's grid has the entries of a destination."""
    return links.grid_at[index, 0] + zone * links.grid_at[index, 1]


@inline
def _entry(links: Links, index: int, origin: int, zone: int) -> Any:
    return links.grid[_place(links, index, zone) + origin] if links.grid_at[index, 1] or origin == zone else -1


@inline
def _trip(space: Array, links: Links, weights: Floats, entry: int, shift: int) -> tuple[int, float, float]:
    """Return an entry's lower mark, and the weights of that and of the next. Without a pair the mark is -2."""
    pair, none = entry >> _MARK_BITS, -math.inf if in_logs(space) else 0.0
    _, early, late = trip_of(space, links, weights, max(pair, -shift, 0), shift)
    return (entry & (1 << _MARK_BITS) - 1, early, late) if entry >= 0 else (-2, none, none)


@inline
def _parts(space: Array, pieces: int, most: int) -> int:
    """Return the number of parts to cut each of so many pieces of work into."""
    return max(min(_PIECES_A_WARP * warps_in(space) // pieces, most), 1)


@inline
def _pulled(
    space: Array, at: Layout, links: Links, weights: Floats, entry: int, shift: int, column: int, first: int, end: int,
    interpolated: bool, summed: Any,
) -> Any:  # fmt: skip
    # Without a pair the mark is beyond `end`, so any weight will do.
    _, early, late = trip_of(space, links, weights, max(entry >> _MARK_BITS, -shift, 0), shift)
    mark = entry & (1 << _MARK_BITS) - 1
    cell, count = column + mark * at.row, np.uint32(max(end - first, 0))
    summed += spread(space, early) * load(space, cell if np.uint32(mark - first) < count else at.empty_row)
    if not interpolated:
        return summed
    later = load(space, cell + at.row if np.uint32(mark + 1 - first) < count else at.empty_row)
    return summed + spread(space, late) * later


@inline
def _pull_origins(
    space: Array, at: Layout, links: Links, weights: Floats, index: int, shift: int, origin: int, zones: range,
    marked: int, first: int, end: int, interpolated: bool, row: int,
) -> None:  # fmt: skip
    """Put in `row` the sums from four origins to these zones."""
    one = two = three = four = nothing(space)
    place, stride = _place(links, index, zones.start) + origin, links.grid_at[index, 1]
    for zone in zones:
        a, b = links.grid[np.uintp(place)], links.grid[np.uintp(place + 1)]
        c, d = links.grid[np.uintp(place + 2)], links.grid[np.uintp(place + 3)]
        place += stride
        if a & b & c & d >= 0:
            one = _pulled(space, at, links, weights, a, shift, marked + zone, first, end, interpolated, one)
            two = _pulled(space, at, links, weights, b, shift, marked + zone, first, end, interpolated, two)
            three = _pulled(space, at, links, weights, c, shift, marked + zone, first, end, interpolated, three)
            four = _pulled(space, at, links, weights, d, shift, marked + zone, first, end, interpolated, four)
    for offset, summed in enumerate((one, two, three, four)):
        store(space, row + min(origin + offset, at.row - 1), summed)


@routine
def pull_grid(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, rescaled: Rescaled | None, index: int,
    among: Bools, factor: Any, leave: int, marked: int, least: int, most: int,
) -> None:  # fmt: skip
    """Do as `products.pull_links` does."""
    (first, end), shift = (
        marks_of(day, links.tables[index], least, most),
        column_of(space, day, links.tables[index], 0)[2],
    )
    if not links.grid_at[index, 1]:
        for zone in share(space, day.zones):
            entry = _entry(links, index, zone, zone)
            summed = _pulled(space, at, links, weights, entry, shift, marked + zone, first, end, True, nothing(space))
            store(space, leave + zone, load(space, leave + zone) + factor * summed)
        return
    groups = -(-day.zones // GRID_ORIGINS)
    parts = _parts(space, groups, min(_MOST_PARTS, day.steps))
    sync(space)
    for piece in share(space, parts * groups):
        part, group = divmod(piece, groups)
        zones, row = range(part * day.zones // parts, (part + 1) * day.zones // parts), at.rescaled + part * at.row
        origin = GRID_ORIGINS * group
        if day.shortest:  # each case is compiled by itself
            _pull_origins(space, at, links, weights, index, shift, origin, zones, marked, first, end, False, row)
        else:
            _pull_origins(space, at, links, weights, index, shift, origin, zones, marked, first, end, True, row)
    sync(space)
    for zone in share(space, day.zones):
        summed = nothing(space)
        for part in range(parts):
            summed += load(space, at.rescaled + part * at.row + zone)
        store(space, leave + zone, load(space, leave + zone) + factor * summed)


@inline
def _leaving(space: Array, at: Layout, links: Links, weights: Floats, pair: int, stop: int, shift: int) -> Any:
    """Return the mass at a pair's origin, and the pair's two weights. From `stop` on there is no mass."""
    origin, early, late = trip_of(space, links, weights, min(pair, stop - 1), shift)
    return load(space, at.spare_row + origin if pair < stop else at.empty_row), early, late


@inline
def _flow(trip: Any, sooner: Any, later: Any) -> Any:
    return total(dot(trip[1], trip[0], sooner) + dot(trip[2], trip[0], later))


@routine
def push_grid(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, rescaled: Rescaled | None, flows: Floats,
    index: int, among: Bools, factor: Any, leaving: int, marking: int, marked: int, k: int, least: int, most: int,
    by_lane: bool,
) -> Any:  # fmt: skip
    """Do as `products.push_links` does. Each warp returns a part of the lanes' flow."""
    table, ring, carried = links.tables[index], day.marks * ring_of(day, links, False), no_flow(space)
    (first, end), parts = marks_of(day, table, least, most), _parts(space, day.zones, _MOST_PARTS)
    for zone in share(space, day.zones):
        store(space, at.spare_row + zone, factor * load(space, leaving + zone))
    sync(space)
    for piece in share(space, parts * day.zones):
        part, zone = divmod(piece, day.zones)
        column, marks, shift = column_of(space, day, table, zone)
        low, size = links.segments[column], links.segments[column + marks] - links.segments[column]
        low, high = low + part * size // parts, low + (part + 1) * size // parts
        for mark in range(max(first - 1, 0), end):
            begin, stop = run_of(links, column + mark)
            begin, stop, cell = max(begin, low), min(stop, high), marked + mark * at.row + zone
            if begin >= stop:
                continue
            sooner = load(space, cell if mark >= first else at.empty_row)
            later = load(space, cell + at.row if mark + 1 < end else at.empty_row)
            to_sooner = to_later = nothing(space)
            for pair in range(begin, stop, 4):
                a = _leaving(space, at, links, weights, pair, stop, shift)
                b = _leaving(space, at, links, weights, pair + 1, stop, shift)
                c = _leaving(space, at, links, weights, pair + 2, stop, shift)
                d = _leaving(space, at, links, weights, pair + 3, stop, shift)
                for mass, early, late in (a, b, c, d):
                    to_sooner, to_later = to_sooner + spread(space, early) * mass, to_later + spread(space, late) * mass
                if len(flows):
                    found = (
                        _flow(a, sooner, later),
                        _flow(b, sooner, later),
                        _flow(c, sooner, later),
                        _flow(d, sooner, later),
                    )
                    for offset in range(4):
                        add_number(space, flows, min(pair + offset, stop - 1) + shift, found[offset])
            if mark >= first:
                add_vector(space, marking + (day.marks * k + mark) % ring * at.row + zone, to_sooner)
            if mark + 1 < end and not day.shortest:
                add_vector(space, marking + (day.marks * k + mark + 1) % ring * at.row + zone, to_later)
            if by_lane:
                carried += plain(to_sooner * sooner) + plain(to_later * later)
    sync(space)
    return carried


@routine
def pull_grid_to_anchor(
    space: Array, day: Trellis, links: Links, weights: Floats, index: int, zones: Ints, span: int, factor: Any,
    leave: int, arrive: int,
) -> None:  # fmt: skip
    """Do as `lists.pull_to_anchor` does."""
    spare, shift = private(space, SPARE), column_of(space, day, links.tables[index], 0)[2]
    sync(space)
    for place in share(space, span):
        for lane in own_lanes(space):
            entry = _entry(links, index, place if span > 1 else zones[lane], zones[lane])
            mark, early, late = _trip(space, links, weights, entry, shift)
            sooner, later = peek(space, arrive + max(mark, 0), lane), peek(space, arrive + max(mark, 0) + 1, lane)
            poke(space, spare, lane, plus(space, times(space, early, sooner), times(space, late, later)))
        store(space, leave + place, load(space, leave + place) + factor * load(space, spare))


@routine
def push_grid_to_anchor(
    space: Array, day: Trellis, links: Links, weights: Floats, flows: Floats, index: int, zones: Ints, span: int,
    factor: Any, leaving: int, arriving: int, arrive: int,
) -> Any:  # fmt: skip
    """Do as `lists.push_to_anchor` does. Each warp returns a part of the lanes' flow."""
    spare, shift, carried = private(space, SPARE), column_of(space, day, links.tables[index], 0)[2], no_flow(space)
    sync(space)
    for place in share(space, span):
        store(space, spare, factor * load(space, leaving + place))
        for lane in own_lanes(space):
            entry, flow = _entry(links, index, place if span > 1 else zones[lane], zones[lane]), 0.0
            mark, early, late = _trip(space, links, weights, entry, shift)
            if entry >= 0:
                for offset, weight in enumerate((early, late)):
                    mass = times(space, peek(space, spare, lane), weight)
                    add_value(space, arriving + mark + offset, lane, mass)
                    flow += as_plain(space, times(space, mass, peek(space, arrive + mark + offset, lane)))
                if len(flows):
                    add_number(space, flows, (entry >> _MARK_BITS) + shift, flow)
            poke(space, spare, lane, flow)
        carried += load_plain(space, spare)
    sync(space)
    return carried


@inline
def grid_weight(
    space: Array, day: Trellis, links: Links, weights: Floats, index: int, origin: int, zone: int, mark: int
) -> float:
    """Do as `lists.listed_weight` does."""
    entry = _entry(links, index, origin, zone)
    if entry < 0 or not 0 <= mark - (entry & (1 << _MARK_BITS) - 1) <= 1:
        return -math.inf if in_logs(space) else 0.0
    lower, early, late = _trip(space, links, weights, entry, column_of(space, day, links.tables[index], 0)[2])
    return early if lower == mark else late
