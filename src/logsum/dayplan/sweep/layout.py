"""The shape of the sweep, and the places of its arrays in a thread's workspace."""

import numpy as np

from logsum.core.arrays import Ints
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import PERSONAL, PERSONAL_WEIGHTS, Layout, Trellis
from logsum.dayplan.sweep.blocks import Tabulator


def make_trellis(tabulator: Tabulator) -> Trellis:
    spec, trip_types = tabulator.region.spec, tabulator.parts.trip_types
    tours, activities = len(spec.tours), len(spec.activities)
    purposes = list(dict.fromkeys(trip_type.purposes for trip_type in trip_types))
    state, tour = np.divmod(np.arange(len(tabulator.states) * tours), tours)
    target = tabulator.states.after[state] * tours + tour[:, None] * (np.arange(activities) != HOME)
    described = [(c.tour, purposes.index(c.purposes), c.mode, c.tour == spec.tour_of_mode[c.mode]) for c in trip_types]
    return Trellis(
        steps=spec.day.steps,
        zones=len(tabulator.region.zone_ids),
        tours=tours,
        anchored=np.array([activity.at is not None for activity in spec.activities]),
        timed=tabulator.parts.timed,
        target=np.ascontiguousarray(target),
        serves=np.array(purposes, bool).reshape(-1, activities),
        trip_types=np.array(described, np.int64).reshape(-1, 4),
        components=tabulator.components,
    )


def make_layout(day: Trellis, tabulator: Tabulator) -> tuple[Layout, int]:
    """The layout, and the vectors it takes. Much of that is never touched, and so never takes memory."""
    used = PERSONAL_WEIGHTS + 2 * tabulator.sizes[PERSONAL]

    def take(sizes: Ints | int, *shape: int) -> Ints:
        nonlocal used
        each = np.broadcast_to(sizes, shape)
        starts = used + np.cumsum(each).reshape(shape) - each
        used += int(each.sum())
        return starts

    row, column = day.zones + 1, day.steps + 1
    layers, activities = day.target.shape
    flexible_timed = bool((day.timed & ~day.anchored).any())
    in_tail = np.arange(layers) >= tabulator.states.tail * day.tours
    leaving_rows, width = np.where(in_tail | flexible_timed, column, 2), np.where(day.anchored, 1, row)
    empty_row, spare_row, flow_row = take(row, 3).tolist()
    layout = Layout(
        row=row,
        personal_flows=tabulator.sizes[PERSONAL],
        empty_row=empty_row,
        spare_row=spare_row,
        flow_row=flow_row,
        ages=int(take(column * (row if flexible_timed else 1), 1)[0]),
        leave=take(column * row, layers),
        arrive=take(column * row, layers, len(day.serves)),
        stay=take(column * width, layers, activities),
        exits=take(column * day.anchored, layers, activities),
        openings=take(column, layers),
        opening=take(2, layers),
        leaving=take(leaving_rows * row, layers),
        arriving=take(column * row, layers, len(day.serves)),
        staying=take(width, layers, activities),
        exiting=take(column * day.anchored, layers, activities),
        leaving_rows=leaving_rows,
    )
    return layout, used
