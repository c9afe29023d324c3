"""This module computes the products over tiles of links, which are nearly all of the work.

Both run through trips by their number of whole steps, so the one row that they read at a time stays in the cache.
With many zones the links do not, and the processor does not see their stream among the other loads, so both ask ahead
for it.
"""

from typing import Any

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.kernels.arguments import LONGEST, ORIGINS, ROWS, ROWS_AHEAD, SEGMENTS, SHORTEST, Links
from logsum.dayplan.kernels.lanes import load, no_flow, nothing, plain, store, width_of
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
def segment(links: Links, table: Ints, tiles: int, steps: int, tile: int) -> tuple[int, int]:
    """Return the rows of one tile's trips of one length."""
    at = table[SEGMENTS] + steps * tiles + tile
    return table[ROWS] + links.segments[at], table[ROWS] + links.segments[at + 1]


@inline
def _is_left(space: Array, origins: Ints, among: Bools) -> Any:
    """Tell whether anyone can leave from a tile's origins. `among` flags the zones that can be left."""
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
    tiles: int,
    least: int,
    most: int,
) -> None:
    """Add factor * sum of w[o, d, s] * arrive[s, d] to leave[o], over trips of `least` to `most` whole steps."""
    width = width_of(space)
    for steps in range(max(table[SHORTEST], least), min(table[LONGEST], most) + 1):
        source = arrive + steps * stride
        ahead, end = (source + stride) * width, (source + 2 * stride) * width
        for tile in range(tiles):
            first, last = segment(links, table, tiles, steps, tile)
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
    tiles: int,
    k: int,
    ring: int,
    least: int,
    most: int,
    by_lane: bool,
) -> Any:
    """Send the mass in `leaving` along every link, and add up the links' flows.

    The trips leave at step k, and `arriving` is a ring over steps. Returns each lane's whole flow, if `by_lane`.
    """
    carried = no_flow(space)
    for steps in range(max(table[SHORTEST], least), min(table[LONGEST], most) + 1):
        source, target = arrive + steps * stride, arriving + (k + steps) % ring * stride
        for tile in range(tiles):
            first, last = segment(links, table, tiles, steps, tile)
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
