"""This module computes the products over a list of trips. For a pair of zones with the weight w and the length m + q:

    leave[o] += w * ((1 - q) * marked[m, d] + q * marked[m + 1, d])      where 0 <= q < 1

A list goes by destination, then by the mark m, then by origin. A *run* of pairs shares d and m, so its two values stay
in registers, and the trips to a person's own zone lie together. Tiles of quarter steps would be over half padding.
"""

import math
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import LONGEST, PAIRS, ROWS, SEGMENTS, SHORTEST, SPARE, Layout, Links, Trellis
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
    width_of,
)
from logsum.dayplan.kernels.rows import as_plain, clear, plus, times
from logsum.dayplan.kernels.tiles import fetch_later, tile_of
from logsum.run.compile import inline, routine


@inline
def _column(space: Array, day: Trellis, table: Ints, zone: int) -> tuple[int, int, int]:
    """Return the place in `segments` of a destination's mark 0, the marks, and the way from a pair to its weight."""
    marks = day.marks * (table[LONGEST] + 1)
    return table[SEGMENTS] + zone * marks, marks, table[ROWS] * tile_of(space) - table[PAIRS]


@inline
def _run(links: Links, at: int) -> tuple[int, int]:
    return links.segments[np.uintp(at)], links.segments[np.uintp(at + 1)]  # unsigned, to spare a test for wrapping


@inline
def _trip(space: Array, links: Links, weights: Floats, pair: int, shift: int) -> tuple[Any, float, float]:
    """Return a pair's origin, and the weights of its lower and its upper mark."""
    origin, weight, late = (
        np.intp(links.starts[np.uintp(pair)]),
        weights[np.uintp(pair + shift)],
        links.late[np.uintp(pair)],
    )
    if in_logs(space):
        return origin, weight + math.log1p(-late), weight + math.log(late)
    return origin, weight * (1 - late), weight * late


@inline
def _fetch_next(space: Array, cell: int) -> None:
    """Ask the cache for the next destination's vector."""
    for offset in range(0, width_of(space), 8):
        fetch_later(space, (cell + 1) * width_of(space) + offset)


@routine
def pull_list(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, table: Ints, factor: Any,
    leave: int, arrive: int, least: int, most: int,
) -> None:  # fmt: skip
    """Add `factor` times the sum over trips of `least` to `most` whole steps to the row `leave`."""
    first, end = day.marks * max(table[SHORTEST], least), day.marks * (min(table[LONGEST], most) + 1)
    clear(space, at.spare_row, day.zones)
    for zone in range(day.zones):
        column, _, shift = _column(space, day, table, zone)
        for mark in range(max(first - 1, 0), end):
            (begin, stop), cell = _run(links, column + mark), arrive + mark * at.row + zone
            if begin == stop:
                continue
            _fetch_next(space, cell + at.row)
            sooner = load(space, cell) if mark >= first else nothing(space)
            later = load(space, cell + at.row) if mark + 1 < end else nothing(space)
            for pair in range(begin, stop):
                origin, early, late = _trip(space, links, weights, pair, shift)
                before = load(space, at.spare_row + origin)
                store(
                    space, at.spare_row + origin, before + spread(space, early) * sooner + spread(space, late) * later
                )
    for zone in range(day.zones):
        store(space, leave + zone, load(space, leave + zone) + factor * load(space, at.spare_row + zone))


@routine
def push_list(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, flows: Floats, table: Ints, factor: Any,
    leaving: int, arriving: int, arrive: int, k: int, ring: int, least: int, most: int, by_lane: bool,
) -> Any:  # fmt: skip
    """Send the mass in `leaving` along every trip from step k, into a `ring` of steps, as `trips.push` does."""
    first, end = day.marks * max(table[SHORTEST], least), day.marks * (min(table[LONGEST], most) + 1)
    now, size, carried = k % ring * day.marks, ring * day.marks, no_flow(space)
    for zone in range(day.zones):
        store(space, at.spare_row + zone, factor * load(space, leaving + zone))
    for zone in range(day.zones):
        column, _, shift = _column(space, day, table, zone)
        for mark in range(max(first - 1, 0), end):
            (begin, stop), cell = _run(links, column + mark), arrive + mark * at.row + zone
            if begin == stop:
                continue
            lower = now + mark if now + mark < size else now + mark - size
            upper = arriving + (lower + 1 if lower + 1 < size else 0) * at.row + zone if mark + 1 < end else SPARE
            lower = arriving + lower * at.row + zone if mark >= first else SPARE
            _fetch_next(space, upper)
            sooner = later = to_sooner = to_later = nothing(space)
            if len(flows) or by_lane:
                _fetch_next(space, cell + at.row)
                sooner = load(space, cell) if mark >= first else nothing(space)
                later = load(space, cell + at.row) if mark + 1 < end else nothing(space)
            for pair in range(begin, stop):
                origin, early, late = _trip(space, links, weights, pair, shift)
                mass = load(space, at.spare_row + origin)
                to_sooner, to_later = to_sooner + spread(space, early) * mass, to_later + spread(space, late) * mass
                if len(flows):
                    flows[np.uintp(pair + shift)] += total(dot(early, mass, sooner) + dot(late, mass, later))
            store(space, lower, load(space, lower) + to_sooner)
            store(space, upper, load(space, upper) + to_later)
            if by_lane:
                carried += plain(to_sooner * sooner) + plain(to_later * later)
    return carried


@routine
def pull_to_anchor(
    space: Array, day: Trellis, links: Links, weights: Floats, table: Ints, zones: Ints, span: int, factor: Any,
    leave: int, arrive: int,
) -> None:  # fmt: skip
    """Do as `pull_list` does, for trips from `span` origins to each lane's own one of `zones`."""
    store(space, SPARE, factor)
    for lane in range(width_of(space)):
        (column, marks, shift), own = _column(space, day, table, zones[lane]), peek(space, SPARE, lane)
        for mark in range(day.marks * table[SHORTEST], marks):
            sooner = times(space, own, peek(space, arrive + mark, lane))
            later = times(space, own, peek(space, arrive + mark + 1, lane))
            begin, stop = _run(links, column + mark)
            for pair in range(begin, stop):
                origin, early, late = _trip(space, links, weights, pair, shift)
                cell, both = (
                    leave + min(origin, span - 1),
                    plus(space, times(space, early, sooner), times(space, late, later)),
                )
                poke(space, cell, lane, plus(space, peek(space, cell, lane), both))


@routine
def push_to_anchor(
    space: Array, day: Trellis, links: Links, weights: Floats, flows: Floats, table: Ints, zones: Ints, span: int,
    factor: Any, leaving: int, arriving: int, arrive: int,
) -> Any:  # fmt: skip
    """Do as `push_list` does, for the same trips as `pull_to_anchor`."""
    store(space, SPARE, factor)
    for lane in range(width_of(space)):
        (column, marks, shift), own, carried = _column(space, day, table, zones[lane]), peek(space, SPARE, lane), 0.0
        for mark in range(day.marks * table[SHORTEST], marks):
            sooner, later = peek(space, arrive + mark, lane), peek(space, arrive + mark + 1, lane)
            to_sooner, to_later = peek(space, arriving + mark, lane), peek(space, arriving + mark + 1, lane)
            begin, stop = _run(links, column + mark)
            for pair in range(begin, stop):
                origin, early, late = _trip(space, links, weights, pair, shift)
                mass = times(space, own, peek(space, leaving + min(origin, span - 1), lane))
                early, late = times(space, mass, early), times(space, mass, late)
                to_sooner, to_later = plus(space, to_sooner, early), plus(space, to_later, late)
                flow = as_plain(space, times(space, early, sooner)) + as_plain(space, times(space, late, later))
                if len(flows):
                    flows[np.uintp(pair + shift)] += flow
                carried += flow
            poke(space, arriving + mark, lane, to_sooner)
            poke(space, arriving + mark + 1, lane, to_later)
        poke(space, SPARE, lane, carried)
    return load_plain(space, SPARE)


@inline
def listed_weight(
    space: Array, day: Trellis, links: Links, weights: Floats, table: Ints, origin: int, zone: int, mark: int
) -> float:
    """Return the weight of going from `origin` to `zone` in just so many marks."""
    column, _, shift = _column(space, day, table, zone)
    for lower in range(max(mark - 1, 0), mark + 1):
        pair, stop = _run(links, column + lower)
        count = stop - pair
        while count > 1:
            half = count >> 1
            pair, count = pair + half * (links.starts[np.uintp(pair + half)] <= origin), count - half
        if count and links.starts[np.uintp(pair)] == origin:
            _, early, late = _trip(space, links, weights, pair, shift)
            return early if lower == mark else late
    return -math.inf if in_logs(space) else 0.0
