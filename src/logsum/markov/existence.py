"""Without a discount, cycles can make the value infinite. This module says why, and finds parameters where they do not.

Both rest on the value of a long horizon, V_n = T^n(0), which the cycles that are worth most come to dominate.
"""

from collections.abc import Callable

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import RangeError
from logsum.markov.bellman import Backup, BellmanTables, Openings
from logsum.markov.blocks import Block

_LOOKAHEAD = 60
_MOST_STEPS = 100


class DivergesIn(Exception):
    """The value does not exist in this block. Finding the cause takes work, so only `explained` does it."""

    def __init__(self, block: Block, openings: Openings, theta: Floats) -> None:
        self.block, self.openings, self.theta = block, openings, theta

    def explained(self) -> RangeError:
        """Name a cycle that the best choices of a long horizon run into."""
        block, graph = self.block, self.block.graph
        tables, values = block.values_of(block.tables(self.theta)[0]), np.zeros(graph.size)
        for step in range(_LOOKAHEAD):
            backup = Backup(graph, tables, self.openings, values)
            values = backup.values
            if step == _LOOKAHEAD // 2:
                earlier = values
        growth = np.where(self.openings.moving, values - earlier, -np.inf)
        state, path = int(growth.argmax()), {}
        while state not in path and self.openings.moving[state]:
            choices = np.arange(*graph.choices.first[state : state + 2])
            moves = graph.moves[choices]
            onward = backup.probabilities[choices] * (moves @ (growth > 0))
            if not onward.any():
                break
            path[state], ahead = choices[onward.argmax()], moves[[onward.argmax()]]
            state = int(ahead.indices[(ahead.data * (growth[ahead.indices] > 0)).argmax()])
        reason = "Its cycles are worth so much that the sum over ever longer paths is infinite."
        if state in path:
            cycle = list(path)[list(path).index(state) :]
            worth = sum(tables.utility[path[member]] for member in cycle)
            names = [str(name) for name in block.layout.process.state_ids[block.layout.states[[*cycle, state]]]]
            shown = " -> ".join(names if len(names) < 12 else [*names[:8], "...", names[-1]])
            why = "so going round once more never costs anything" if worth >= 0 else "and there are too many like it"
            reason = f"The cycle {shown} is worth {worth + 0.0:.4g}, {why}: the sum over ever longer paths is infinite."
        return RangeError(
            f"the value does not exist at these parameter values. {reason} "
            "Make such cycles cost more, or give [markov] a discount below 1 or a horizon."
        )


def leave_divergence(
    failure_at: Callable[[Floats], DivergesIn | None], theta: Floats, bounds: Floats, scale: Floats, movable: Bools
) -> Floats:
    """Descend the value of a long horizon in the `movable` parameters, until the model has a value."""
    for _ in range(_MOST_STEPS):
        try:
            if (failure := failure_at(theta)) is None:
                break
            block, moving, (tables,) = failure.block, failure.openings.moving, failure.block.tables(theta)
        except RangeError:  # some formula is undefined, which no descent of this kind mends
            break
        values, slopes = np.zeros(block.graph.size), None
        for _ in range(_LOOKAHEAD):
            backup = Backup(block.graph, block.values_of(tables)._replace(terminal=None), failure.openings, values)
            values, slopes = backup.values, backup.push(BellmanTables(tables.utility.slopes), slopes, logs=False).values
        best = values[moving].max()
        shares = np.exp(np.where(moving, values - best, -np.inf))
        slope = shares @ slopes / shares.sum() / scale * movable
        slope *= np.where(slope > 0, theta > bounds[0], theta < bounds[1])
        if not slope.any():
            break
        # Polyak's step, to where each decision of the horizon costs a little.
        step = (max(best, 0) + 0.3 * _LOOKAHEAD) / max(slope @ slope, _LOOKAHEAD)
        theta = np.clip(theta - step * slope / scale, *bounds)
    return theta
