"""The products over links, which are nearly all of the work.

Both run through trips by their number of marks, so the one row that they read at a time stays in the cache. With many
zones the links do not, and the processor does not see their stream among the other loads, so both ask ahead for it.
"""

from typing import Any

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.kernels.arguments import LONGEST, ORIGINS, ROWS, ROWS_AHEAD, SEGMENTS, SHORTEST, SPARE, Links
from logsum.dayplan.kernels.lanes import load, load_plain, no_flow, nothing, peek, plain, poke, store, width_of
from logsum.dayplan.kernels.rows import as_plain, plus, times
from logsum.dayplan.kernels.tiles import (
    add_link_flows,
    add_origins,
    add_to_row,
    fetch_later,
    fetch_soon,
    link_weights,
    load_tile,
    repeat,
    tile_of,
)
from logsum.run.compile import inline, routine

_LINE = 8  # floats in a cache line
_FLOATS_AHEAD = 512


@inline
def segment(links: Links, table: Ints, tiles: int, marks: int, tile: int) -> tuple[int, int]:
    """The rows of one tile's trips of one length."""
    at = table[SEGMENTS] + marks * tiles + tile
    return table[ROWS] + links.segments[at], table[ROWS] + links.segments[at + 1]


@inline
def _is_left(space: Array, origins: Ints, among: Bools) -> Any:
    """`among` flags the zones that anyone can leave from."""
    for i in range(tile_of(space)):  # noqa: SIM110 (Numba compiles no generator here)
        if among[max(origins[i], 0)]:
            return True
    return False


@inline
def _fetch_vector(space: Array, index: int) -> None:
    for offset in range(0, width_of(space) // _LINE * _LINE, _LINE):
        fetch_soon(space, index * width_of(space) + offset)


@routine
def pull(
    space: Array,
    links: Links,
    weights: Floats,
    table: Ints,
    among: Bools,
    factor: Any,
    leave: int,
    arrive: int,
    stride: int,
    least: int,
    most: int,
) -> None:
    """leave[o] += factor * sum of w[o, d, s] * arrive[s, d], over trips of `least` to `most` marks."""
    tiles, width = -((1 - stride) // tile_of(space)), width_of(space)
    for marks in range(max(table[SHORTEST], least), min(table[LONGEST], most) + 1):
        source = arrive + marks * stride
        ahead, end = (source + stride) * width, (source + 2 * stride) * width
        for tile in range(tiles):
            first, last = segment(links, table, tiles, marks, tile)
            origins = links.origins[table[ORIGINS] + tile]
            if first == last or not _is_left(space, origins, among):
                continue
            for i in range(tile_of(space)):
                _fetch_vector(space, leave + origins[i])
            total = b = c = d = repeat(nothing(space))
            for row in range(first, last):
                total += link_weights(space, weights, row) * repeat(
                    load(space, source + links.destinations[max(row, 0)])
                )
                if width == 1:  # four sums in turn, so that no addition waits for the one before
                    total, b, c, d = b, c, d, total
                else:
                    fetch_soon(weights, tile_of(space) * row + _FLOATS_AHEAD)
                    fetch_later(space, ahead)
                    ahead = min(ahead + _LINE, end)
            add_to_row(space, leave, origins, repeat(factor) * ((total + b) + (c + d) if width == 1 else total))


@inline
def _fetch_ahead(
    space: Array, links: Links, weights: Floats, flows: Floats, row: int, source: int, target: int
) -> None:
    if width_of(space) > 1:
        fetch_soon(weights, tile_of(space) * row + _FLOATS_AHEAD)
        fetch_soon(flows, tile_of(space) * row + _FLOATS_AHEAD)
        zone = links.destinations[max(row + ROWS_AHEAD, 0)]
        _fetch_vector(space, source + zone)
        _fetch_vector(space, target + zone)


@routine
def push(
    space: Array,
    links: Links,
    weights: Floats,
    flows: Floats,
    table: Ints,
    among: Bools,
    factor: Any,
    leaving: int,
    arriving: int,
    arrive: int,
    stride: int,
    mark: int,
    ring: int,
    least: int,
    most: int,
    by_lane: bool,
) -> Any:
    """Send the mass in `leaving` along every link, and add up the links' flows.

    The trips leave at `mark`, and `arriving` is a ring of rows. Returns each lane's whole flow, if `by_lane`.
    """
    tiles = -((1 - stride) // tile_of(space))
    carried = no_flow(space)
    for marks in range(max(table[SHORTEST], least), min(table[LONGEST], most) + 1):
        source, target = arrive + marks * stride, arriving + (mark + marks) % ring * stride
        for tile in range(tiles):
            first, last = segment(links, table, tiles, marks, tile)
            origins = links.origins[table[ORIGINS] + tile]
            if first == last or not _is_left(space, origins, among):
                continue
            masses = repeat(factor) * load_tile(space, leaving, origins)
            if by_lane:
                for row in range(first, last):
                    _fetch_ahead(space, links, weights, flows, row, source, target)
                    zone = links.destinations[max(row, 0)]
                    sent, value = (
                        add_origins(nothing(space), link_weights(space, weights, row) * masses),
                        load(space, source + zone),
                    )
                    store(space, target + zone, load(space, target + zone) + sent)
                    carried += plain(sent * value)
                    add_link_flows(space, flows, weights, row, masses * repeat(value))
                continue
            for row in range(first, last):
                _fetch_ahead(space, links, weights, flows, row, source, target)
                zone = links.destinations[max(row, 0)]
                store(
                    space,
                    target + zone,
                    add_origins(load(space, target + zone), link_weights(space, weights, row) * masses),
                )
                add_link_flows(space, flows, weights, row, masses * repeat(load(space, source + zone)))
    return carried


@routine
def pull_to_anchor(
    space: Array,
    links: Links,
    weights: Floats,
    table: Ints,
    zones: Ints,
    span: int,
    factor: Any,
    leave: int,
    arrive: int,
) -> None:
    """As `pull`, for trips from `span` origins to each lane's own one of `zones`."""
    store(space, SPARE, factor)
    for lane in range(width_of(space)):
        first, own = zones[lane] * span, peek(space, SPARE, lane)
        for origin in range(span):
            link = max(table[ROWS] * tile_of(space) + 2 * (first + origin), 0)
            source = arrive + links.lengths[max(table[SEGMENTS] + first + origin, 0)]
            early = times(space, weights[link], peek(space, source, lane))
            both = plus(space, early, times(space, weights[link + 1], peek(space, source + 1, lane)))
            poke(space, leave + origin, lane, plus(space, peek(space, leave + origin, lane), times(space, own, both)))


@routine
def push_to_anchor(
    space: Array, links: Links, weights: Floats, flows: Floats, table: Ints, zones: Ints, span: int, factor: Any,
    leaving: int, arriving: int, arrive: int,
) -> Any:  # fmt: skip
    """As `push`, for the same trips as `pull_to_anchor`."""
    store(space, SPARE, factor)
    for lane in range(width_of(space)):
        first, own, carried = zones[lane] * span, peek(space, SPARE, lane), 0.0
        for origin in range(span):
            link = max(table[ROWS] * tile_of(space) + 2 * (first + origin), 0)
            marks = links.lengths[max(table[SEGMENTS] + first + origin, 0)]
            mass = times(space, own, peek(space, leaving + origin, lane))
            for side in range(2):
                sent, target = times(space, mass, weights[link + side]), arriving + marks + side
                flow = as_plain(space, times(space, sent, peek(space, arrive + marks + side, lane)))
                poke(space, target, lane, plus(space, peek(space, target, lane), sent))
                flows[link + side] += flow
                carried += flow
        poke(space, SPARE, lane, carried)
    return load_plain(space, SPARE)
