"""This module takes a product over a table of trips to any zone, whether it is a list or tiles.

In logs, each term of a sum would cost an exp and a log. But the values that one product reads seldom span more than
float64 can hold. So they are divided by each lane's largest, and the product is taken in exp(V). Values under the
table's floor are raised to it. Where that could show in the result, the product is taken in logs after all.
"""

import math
from typing import Any

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.kernels.arguments import LONGEST, PAIRS, SHORTEST, SPARE, Layout, Links, Rescaled, Trellis
from logsum.dayplan.kernels.lanes import (
    exp_of,
    fill,
    from_log,
    larger,
    load,
    load_plain,
    log_of,
    no_flow,
    peek,
    smaller_unless_zero,
    store,
    width_of,
)
from logsum.dayplan.kernels.lists import pull_list, push_list
from logsum.dayplan.kernels.rows import clear, ring_of, tile_count
from logsum.dayplan.kernels.trips import pull, push
from logsum.run.compile import inline, routine

_UNSEEN = 50.0  # a value that is so far under a sum, in logs, leaves no trace in it


@inline
def pull_links(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, rescaled: Rescaled | None, index: int,
    among: Bools, factor: Any, leave: int, marked: int, least: int, most: int,
) -> None:  # fmt: skip
    """Add `factor` times the sum over a table's trips of `least` to `most` whole steps to the row `leave`."""
    if rescaled is None or not _pull_rescaled(
        space, day, at, links, rescaled, index, among, factor, leave, marked, least, most
    ):
        _pull(space, day, at, links, weights, links.tables[index], among, factor, leave, marked, least, most)


@inline
def push_links(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, rescaled: Rescaled | None, flows: Floats,
    index: int, among: Bools, factor: Any, leaving: int, marking: int, marked: int, k: int, least: int, most: int,
    by_lane: bool,
) -> Any:  # fmt: skip
    """Send the mass in `leaving` along the same trips, from step k. Returns each lane's whole flow, if `by_lane`."""
    if rescaled is not None:
        done, carried = _push_rescaled(
            space, day, at, links, rescaled, flows, index, among, factor, leaving, marking, marked, k, least, most,
            by_lane,
        )  # fmt: skip
        if done:
            return carried
    table = links.tables[index]
    return _push(
        space, day, at, links, weights, flows, table, among, factor, leaving, marking, marked, k, least, most, by_lane
    )


@inline
def _pull(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, table: Ints, among: Bools, factor: Any,
    leave: int, marked: int, least: int, most: int,
) -> None:  # fmt: skip
    if table[PAIRS] >= 0:
        pull_list(space, day, at, links, weights, table, factor, leave, marked, least, most)
    else:
        pull(space, links, weights, table, among, factor, leave, marked, at.row, tile_count(space, day), least, most)


@inline
def _push(
    space: Array, day: Trellis, at: Layout, links: Links, weights: Floats, flows: Floats, table: Ints, among: Bools,
    factor: Any, leaving: int, marking: int, marked: int, k: int, least: int, most: int, by_lane: bool,
) -> Any:  # fmt: skip
    ring = ring_of(day, links, False)
    if table[PAIRS] >= 0:
        return push_list(
            space, day, at, links, weights, flows, table, factor, leaving, marking, marked, k, ring, least, most,
            by_lane,
        )  # fmt: skip
    return push(
        space, links, weights, flows, table, among, factor, leaving, marking, marked, at.row,
        tile_count(space, day), k, ring, least, most, by_lane,
    )  # fmt: skip


@inline
def _marks(day: Trellis, table: Ints, least: int, most: int) -> tuple[int, int]:
    return day.marks * max(table[SHORTEST], least), day.marks * (min(table[LONGEST], most) + 1)


@routine
def _rescale(space: Array, day: Trellis, at: Layout, marked: int, first: int, end: int, floor: float) -> Any:
    """Put the exps of these marks, over each lane's largest, in `at.rescaled`. Returns the logs of those largest."""
    peak = fill(space, -1e300)
    for mark in range(first, end):
        for cell in range(mark * at.row, mark * at.row + day.zones):
            peak = larger(peak, load_plain(space, marked + cell))
    for mark in range(first, end):
        for cell in range(mark * at.row, mark * at.row + day.zones):
            value = load_plain(space, marked + cell)
            impossible = value - value  # NaN for the log of 0, whose exp is then 0 whatever the floor
            store(space, at.rescaled + cell, exp_of(larger(value - peak, fill(space, floor)) + impossible))
    return peak


@routine
def _extremes(space: Array, vector: Any) -> tuple[float, float]:
    store(space, SPARE, vector)
    least, most = math.inf, -math.inf
    for lane in range(width_of(space)):
        least, most = min(least, peek(space, SPARE, lane)), max(most, peek(space, SPARE, lane))
    return least, most


@routine
def _pull_rescaled(
    space: Array, day: Trellis, at: Layout, links: Links, rescaled: Rescaled, index: int, among: Bools, factor: Any,
    leave: int, marked: int, least: int, most: int,
) -> bool:  # fmt: skip
    """Do as `_pull` does, or else return False and leave the row as it is."""
    exps, table, floor = rescaled.space, links.tables[index], rescaled.floors[index]
    if floor > -_UNSEEN:
        return False
    (first, end), lowest = _marks(day, table, least, most), fill(space, 1.0)
    peak = _rescale(space, day, at, marked, first, end, floor) + fill(space, rescaled.peaks[index])
    clear(exps, at.flow_row, at.row)
    _pull(exps, day, at, links, rescaled.links, table, among, fill(space, 1.0), at.flow_row, at.rescaled, least, most)
    for zone in range(day.zones):
        lowest = smaller_unless_zero(lowest, load(exps, at.flow_row + zone))
    if _extremes(space, lowest)[0] < math.exp(floor + _UNSEEN):
        return False
    for zone in range(day.zones):
        summed = from_log(space, log_of(load(exps, at.flow_row + zone)) + peak)
        store(space, leave + zone, load(space, leave + zone) + factor * summed)
    return True


@routine
def _push_rescaled(
    space: Array, day: Trellis, at: Layout, links: Links, rescaled: Rescaled, flows: Floats, index: int, among: Bools,
    factor: Any, leaving: int, marking: int, marked: int, k: int, least: int, most: int, by_lane: bool,
) -> tuple[bool, Any]:  # fmt: skip
    """Do as `_push` does, or else return False and move no mass."""
    exps, table, floor = rescaled.space, links.tables[index], rescaled.floors[index]
    if floor > -_UNSEEN:
        return False, no_flow(space)
    (first, end), highest = _marks(day, table, least, most), fill(space, -math.inf)
    peak = _rescale(space, day, at, marked, first, end, floor)
    clear(exps, at.flow_row, at.row)
    for zone in range(day.zones):  # the masses take up the divisors, so that flows come out as they are
        mass = log_of(factor * load(space, leaving + zone)) + peak + fill(space, rescaled.peaks[index])
        highest = larger(highest, mass)
        store(exps, at.flow_row + zone, exp_of(mass))
    if _extremes(space, highest)[1] > -floor - _UNSEEN:
        return False, no_flow(space)
    clear(exps, at.rescaled_masses + first * at.row, (end - first) * at.row)
    carried = _push(
        exps, day, at, links, rescaled.links, flows, table, among, fill(space, 1.0), at.flow_row, at.rescaled_masses,
        at.rescaled, k - k, least, most, by_lane,
    )  # fmt: skip
    ring = day.marks * ring_of(day, links, False)
    for mark in range(first, end):
        source, target = at.rescaled_masses + mark * at.row, marking + (day.marks * k + mark) % ring * at.row
        for zone in range(day.zones):
            sent = from_log(space, log_of(load(exps, source + zone)) - peak)
            store(space, target + zone, load(space, target + zone) + sent)
    return True, carried
