"""The products over links, which are nearly all of the work.

Both run through trips by their number of steps, so the one row that they read at a time stays in the cache.
"""

from typing import Any

from logsum.core.arrays import Array, Floats, Ints
from logsum.dayplan.kernels.arguments import LONGEST, ORIGINS, ROWS, SEGMENTS, Links
from logsum.dayplan.kernels.lanes import TILE, add_link_flows, load, no_flow, nothing, plain, splat, store
from logsum.run.compile import inline, routine


@inline
def segment(links: Links, table: Ints, tiles: int, steps: int, tile: int) -> tuple[int, int]:
    at = table[SEGMENTS] + (steps - 1) * tiles + tile
    return table[ROWS] + links.segments[at], table[ROWS] + links.segments[at + 1]


@inline
def _four(space: Array, weights: Floats, row: int) -> Any:
    at = TILE * row
    return (
        splat(space, weights, at),
        splat(space, weights, at + 1),
        splat(space, weights, at + 2),
        splat(space, weights, at + 3),
    )


@routine
def pull(
    space: Array,
    links: Links,
    weights: Floats,
    table: Ints,
    factor: Any,
    leave: int,
    arrive: int,
    stride: int,
    most: int,
) -> None:
    """leave[o] += factor * sum of w[o, d, s] * arrive[s, d], over trips of at most `most` steps."""
    tiles = (stride + TILE - 2) // TILE
    for steps in range(1, min(table[LONGEST], most) + 1):
        source = arrive + steps * stride
        for tile in range(tiles):
            first, last = segment(links, table, tiles, steps, tile)
            if first == last:
                continue
            a = b = c = d = nothing(space)
            for row in range(first, last):
                value = load(space, source + links.destinations[max(row, 0)])
                w = _four(space, weights, row)
                a += w[0] * value
                b += w[1] * value
                c += w[2] * value
                d += w[3] * value
            origins = links.origins[table[ORIGINS] + tile]
            store(space, leave + origins[0], load(space, leave + origins[0]) + factor * a)
            store(space, leave + origins[1], load(space, leave + origins[1]) + factor * b)
            store(space, leave + origins[2], load(space, leave + origins[2]) + factor * c)
            store(space, leave + origins[3], load(space, leave + origins[3]) + factor * d)


@routine
def push(
    space: Array,
    links: Links,
    weights: Floats,
    flows: Floats,
    table: Ints,
    factor: Any,
    leaving: int,
    arriving: int,
    arrive: int,
    stride: int,
    k: int,
    most: int,
    by_lane: bool,
) -> Any:
    """Send the mass in `leaving` along every link, and add up the links' flows.

    `arriving` is a ring of rows. Returns each lane's whole flow, if `by_lane`.
    """
    tiles = (stride + TILE - 2) // TILE
    carried = no_flow(space)
    for steps in range(1, min(table[LONGEST], most) + 1):
        source, target = arrive + steps * stride, arriving + (k + steps) % (links.longest + 1) * stride
        for tile in range(tiles):
            first, last = segment(links, table, tiles, steps, tile)
            if first == last:
                continue
            origins = links.origins[table[ORIGINS] + tile]
            a, b = factor * load(space, leaving + origins[0]), factor * load(space, leaving + origins[1])
            c, d = factor * load(space, leaving + origins[2]), factor * load(space, leaving + origins[3])
            if by_lane:
                for row in range(first, last):
                    zone, w = links.destinations[max(row, 0)], _four(space, weights, row)
                    sent = w[0] * a + w[1] * b + w[2] * c + w[3] * d
                    store(space, target + zone, load(space, target + zone) + sent)
                    value = load(space, source + zone)
                    carried += plain(sent * value)
                    add_link_flows(flows, weights, row, (a * value, b * value, c * value, d * value))
                continue
            for row in range(first, last):
                zone, w = links.destinations[max(row, 0)], _four(space, weights, row)
                store(space, target + zone, load(space, target + zone) + w[0] * a + w[1] * b + w[2] * c + w[3] * d)
                value = load(space, source + zone)
                add_link_flows(flows, weights, row, (a * value, b * value, c * value, d * value))
    return carried
