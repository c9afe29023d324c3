"""Without a discount, cycles can make the value infinite. Says why, and finds parameters at which they do not."""

from collections.abc import Callable

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.markov.process import Process

_LOOKAHEAD = 60
_MOST_STEPS = 100


def explain_divergence(process: Process, utilities: Floats, relevant: Bools) -> str:
    """Names a cycle that the best choices of a long horizon run into."""
    values, utilities = np.where(relevant, 0.0, -np.inf), np.where(relevant[process.state], utilities, -np.inf)
    for _ in range(_LOOKAHEAD):
        earlier, backup = values, process.backup(utilities, values)
        values = backup.values
    growth = np.where(relevant, values, 0) - np.where(relevant, earlier, 0)
    state, path = int(growth.argmax()), {}
    while state not in path and state < process.deciding:
        choices = np.arange(*process.first_choice[state : state + 2])
        moves = process.moves[choices]
        onward = backup.shares[choices] * (moves @ (growth > 0))
        path[state] = choices[onward.argmax()]
        ahead = moves[[onward.argmax()]]
        state = int(ahead.indices[(ahead.data * (growth[ahead.indices] > 0)).argmax()])
    reason = "Its cycles are worth so much that the sum over ever longer paths is infinite."
    if state in path:
        cycle = list(path)[list(path).index(state) :]
        worth = sum(utilities[path[member]] for member in cycle)
        names = [str(process.state_ids[member]) for member in (*cycle, state)]
        shown = " -> ".join(names if len(names) < 12 else [*names[:8], "...", names[-1]])
        why = "so going round once more never costs anything" if worth >= 0 else "and there are too many like it"
        reason = f"The cycle {shown} is worth {worth + 0.0:.4g}, {why}: the sum over ever longer paths is infinite."
    return (
        f"the value does not exist at these parameter values. {reason} "
        "Make such cycles cost more, or give [markov] a discount below 1 or a horizon."
    )


def leave_divergence(
    process: Process, relevant: Bools, theta: Floats, bounds: Floats, scale: Floats, exists: Callable[[Floats], bool]
) -> Floats:
    """Descend the value of a long horizon, which is convex in theta and which the worst cycles dominate."""
    for _ in range(_MOST_STEPS):
        inside = exists(theta)
        utilities = np.where(relevant[process.state], process.utilities(theta), -np.inf)
        values, slopes = np.where(relevant, 0.0, -np.inf), np.zeros((process.size, len(theta)))
        for _ in range(_LOOKAHEAD):
            backup = process.backup(utilities, values)
            values, slopes = backup.values, process.slopes(backup.shares, slopes)[0]
        shares = np.exp(values - values.max())
        slope = shares @ slopes / shares.sum() / scale
        slope *= np.where(slope > 0, theta > bounds[0], theta < bounds[1])
        if inside or not slope.any():
            break
        # Polyak's step, to where each decision of the horizon costs a little.
        step = (max(values.max(), 0) + 0.3 * _LOOKAHEAD) / max(slope @ slope, _LOOKAHEAD)
        theta = np.clip(theta - step * slope / scale, *bounds)
    return theta
