"""This module turns the rules of the day into the kernels' arrays, and places their planes in a workspace."""

from collections.abc import Iterable, Sequence

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.dayplan.inputs.rules import Pairs, Rules, ends_day
from logsum.dayplan.kernels.arguments import (
    ANCHOR,
    LAST,
    PERSONAL,
    PERSONAL_WEIGHTS,
    PURPOSES,
    SPAN,
    TOUR,
    Layout,
    Tree,
    Trellis,
)
from logsum.dayplan.sweep.blocks import Tabulator


def _table(rows: Iterable[Sequence[int]], columns: int) -> Ints:
    return np.array(list(rows), np.int64).reshape(-1, columns)


def _flags(members: Sequence[Sequence[int]], count: int) -> Bools:
    flags = np.zeros((len(members), count), bool)
    for row, own in zip(flags, members, strict=True):
        row[list(own)] = True
    return flags


def make_trellis(tabulator: Tabulator, zones: int) -> Trellis:
    spec, rules = tabulator.region.spec, tabulator.parts.rules
    tours, stays, types = len(spec.tours), len(rules.activity_of), rules.trip_types
    keys = [(own.anchor, own.scale, own.purposes) for own in types]
    arrivals = list(dict.fromkeys(keys))
    state, tour = np.divmod(np.arange(len(tabulator.states) * tours), tours)
    target = tabulator.states.after[state][:, rules.activity_of] * tours + tour[:, None] * ~rules.opens_tour
    described = (
        (
            own.anchor, own.tour, own.scale, arrivals.index(key), own.mode, own.tour == spec.tour_of_mode[own.mode],
            all(rules.anchored[list(own.sources)]), 1 if own.pairs is Pairs.AT_ANCHOR else zones,
        )
        for own, key in zip(types, keys, strict=True)
    )  # fmt: skip
    return Trellis(
        steps=spec.day.steps,
        zones=zones,
        tours=tours,
        marks=rules.marks,
        shortest=spec.day.shortest_trip,
        stride=1 if spec.nests else 1 + spec.day.shortest_trip,
        anchored=rules.anchored,
        timed=tabulator.parts.timed,
        starts_day=np.arange(stays) >= len(spec.activities),
        ends_day=ends_day(spec),
        target=np.ascontiguousarray(target),
        exit_of=rules.exit_of,
        exits=_table(rules.exits, 2),
        serves=_flags([purposes for _, _, purposes in arrivals], stays),
        arrivals=_table(((anchor, 0, scale) for anchor, scale, _ in arrivals), 3),
        trip_types=_table(described, SPAN + 1),
        uses=_flags([own.sources for own in types], stays),
        draw_order=rules.draw_order,
        bundles=_table(((own.anchor, own.tour, 0, own.first, own.end) for own in rules.bundles), LAST + 1),
        feeds=_flags([own.exits for own in rules.bundles], len(rules.exits)),
        components=tabulator.components,
    )


def make_tree(rules: Rules) -> Tree | None:
    """Return the nests with every scale at 1, or None for a plain logit."""
    if not rules.spec.nests:
        return None
    ends = np.cumsum([len(nest.children) for nest in rules.nests], dtype=int)
    leaves = [(rules.node_anchor(index), 0, own.scale, 0, 0) for index, own in enumerate(rules.trip_types)]
    nests = [(n.anchor, 0, n.scale, end - len(n.children), end) for n, end in zip(rules.nests, ends, strict=True)]
    children = np.array([child for nest in rules.nests for child in nest.children], np.int64)
    return Tree(_table([*leaves, *nests], LAST + 1), children, np.ones(len(rules.scales)))


def make_layout(day: Trellis, tree: Tree | None, tabulator: Tabulator) -> tuple[Layout, int]:
    """Return the layout, and the vectors that it takes. Many are never touched, and so take no memory."""
    used = PERSONAL_WEIGHTS + 2 * tabulator.sizes[PERSONAL]

    def take(sizes: Ints | int, *shape: int) -> Ints:
        nonlocal used
        each = np.broadcast_to(sizes, shape)
        starts = used + np.cumsum(each).reshape(shape) - each
        used += int(each.sum())
        return starts

    row, column, (layers, stays) = day.zones + 1, day.steps + 1, day.target.shape
    flexible_timed = bool((day.timed & ~day.anchored).any())
    in_tail = np.arange(layers) >= tabulator.states.tail * day.tours
    leaving_rows, width = np.where(in_tail | flexible_timed, column, 2), np.where(day.anchored, 1, row)
    empty_row, spare_row, flow_row, sums, _ = take(row, 5).tolist()
    served = np.zeros((day.tours, len(day.arrivals)), bool)
    served[day.trip_types[:, TOUR], day.trip_types[:, PURPOSES]] = True
    # Trips to an anchor read and write past the day's end, which spares them a test.
    arrivals = np.tile(served, (layers // day.tours, 1)) * column * np.where(day.arrivals[:, ANCHOR] >= 0, 2, row)
    arrive, arriving = take(arrivals, *arrivals.shape), take(arrivals, *arrivals.shape)
    nodes = np.where(tree.nodes[:, ANCHOR] >= 0, 1, row) if tree else np.zeros(0, np.int64)
    closes = day.ends_day & ~day.anchored
    layout = Layout(
        row=row,
        personal_flows=tabulator.sizes[PERSONAL],
        empty_row=empty_row,
        spare_row=spare_row,
        flow_row=flow_row,
        sums=sums,
        ages=int(take(column * (row if flexible_timed else 1), 1)[0]),
        rescaled=int(take(day.marks * column * row, 1)[0]),
        rescaled_masses=int(take(day.marks * column * row, 1)[0]),
        leave=take(column * np.where(day.exits[:, ANCHOR] >= 0, 1, row), layers, len(day.exits)),
        arrive=arrive,
        marked=take(day.marks * arrivals, *arrivals.shape) if tree else arrive,
        stay=take(column * width, layers, stays),
        exits=take(column * day.anchored, layers, stays),
        closing=np.where(closes, take(row * closes, layers, stays), empty_row),
        nodes=take(column * nodes, layers // day.tours, len(nodes)),
        leaving=take(leaving_rows[:, None] * row, layers, len(day.exits)),
        arriving=arriving,
        marking=take(day.marks * arrivals, *arrivals.shape) if tree else arriving,
        staying=take(width, layers, stays),
        exiting=take(column * day.anchored, layers, stays),
        closed=np.where(closes, take(row * closes, layers, stays), spare_row),
        node_flows=take(nodes, len(nodes)),
        leaving_rows=leaving_rows,
    )
    return layout, used
