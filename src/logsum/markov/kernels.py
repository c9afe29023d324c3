"""These compiled loops run the recursions that no array operation expresses.

They sweep the Bellman equation in place, and solve (I - M) x = b for a sparse M [state, state] in CSR form. With M
split into its diagonal and its triangles,

    I - M = diag(pivots) (I - L - U)

and BiCGSTAB runs on (I - L)^-1 (I - L - U) (I - U)^-1, which is the system with symmetric Gauss-Seidel preconditioning.
"""

import math

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.run.compile import inline, kernel, routine


@inline
def _added(best: float, total: float, value: float) -> tuple[float, float]:
    """Add exp(value) to the sum exp(best) * total."""
    if value > best:
        return value, total * math.exp(best - value) + 1 if total else 1.0
    return best, total + math.exp(value - best) if value > -math.inf else total


@kernel
def sweep_in_place(
    order: Ints,
    first_option: Ints,
    first_choice: Ints,
    first_move: Ints,
    target: Ints,
    chance: Floats,
    utility: Floats,
    discount: Floats,
    scale: Floats,
    nest_scale: Floats,
    times: int,
    values: Floats,
) -> None:
    """Back up these states in turn (Gauss-Seidel). Where all moves lead to earlier states or ends, once is exact."""
    for _ in range(times):
        for state in order:
            best, total = -math.inf, 0.0
            for option in range(first_option[state], first_option[state + 1]):
                alone = first_choice[option + 1] - first_choice[option] == 1
                value, inner = -math.inf, 0.0
                for choice in range(first_choice[option], first_choice[option + 1]):
                    expected = 0.0
                    for move in range(first_move[choice], first_move[choice + 1]):
                        expected += chance[move] * values[target[move]]
                    if expected > -math.inf:
                        q = utility[choice] + discount[state] * expected
                        value, inner = (q, 0.0) if alone else _added(value, inner, q / nest_scale[option])
                if inner:
                    value = nest_scale[option] * (value + math.log(inner))
                best, total = _added(best, total, value / scale[state])
            values[state] = scale[state] * (best + math.log(total)) if total else -math.inf


@kernel
def substitute(first: Ints, columns: Ints, entries: Floats, upper: bool, rows: Floats) -> None:
    """Solve a triangular CSR system in place, for all the columns of `rows` at once.

    SciPy's solvers take right-hand sides one at a time, which leaves the vector units idle.
    """
    for step in range(len(rows)):
        row = len(rows) - 1 - step if upper else step
        own, pivot = rows[row], 1.0
        for entry in range(first[row], first[row + 1]):
            other, factor = rows[columns[entry]], entries[entry]
            if columns[entry] == row:
                pivot = factor
                continue
            for side in range(len(own)):
                own[side] -= factor * other[side]
        for side in range(len(own)):
            own[side] /= pivot


@kernel
def split_triangles(
    first: Ints, columns: Ints, entries: Floats, bounds: Ints, targets: Ints, parts: Floats, pivots: Floats
) -> None:
    """Write I - M as diag(pivots) (I - L - U), where M is given in CSR form and may repeat entries.

    Row i of L is entries bounds[0, i] to bounds[0, i + 1] of targets[0] and parts[0]; U has the index 1.
    """
    lower = upper = 0
    bounds[0, 0] = bounds[1, 0] = 0
    for row in range(len(pivots)):
        pivot = 1.0
        for entry in range(first[row], first[row + 1]):
            if columns[entry] == row:
                pivot -= entries[entry]
        for entry in range(first[row], first[row + 1]):
            column, part = columns[entry], entries[entry] / pivot
            if part != 0 and column < row:
                targets[0, lower], parts[0, lower] = column, part
                lower += 1
            elif part != 0 and column > row:
                targets[1, upper], parts[1, upper] = column, part
                upper += 1
        pivots[row], bounds[0, row + 1], bounds[1, row + 1] = pivot, lower, upper


@inline
def _substitute(bounds: Ints, targets: Ints, parts: Floats, upper: bool, side: Floats, found: Floats) -> None:
    """Solve (I - triangle) found = side. The two may be one array."""
    size = len(side)
    for step in range(size):
        row = np.uint64(size - 1 - step if upper else step)
        total = side[row]
        for entry in range(bounds[row], bounds[row + np.uint64(1)]):
            total += parts[entry] * found[targets[entry]]
        found[row] = total


@routine
def _apply(bounds: Ints, targets: Ints, parts: Floats, vector: Floats, half: Floats, found: Floats) -> None:
    """Multiply by (I - L)^-1 (I - L - U) (I - U)^-1, which by Eisenstat's (1981) identity takes one pass."""
    _substitute(bounds[1], targets[1], parts[1], True, vector, half)
    for row in range(len(vector)):
        found[row] = vector[row] - half[row]
    _substitute(bounds[0], targets[0], parts[0], False, found, found)
    for row in range(len(vector)):
        found[row] += half[row]


@inline
def _dot(a: Floats, b: Floats) -> float:
    """Compute a dot product in four running sums, so that the additions overlap."""
    s0 = s1 = s2 = s3 = 0.0
    for quarter in range(len(a) // 4):
        i = 4 * quarter
        s0, s1, s2, s3 = s0 + a[i] * b[i], s1 + a[i + 1] * b[i + 1], s2 + a[i + 2] * b[i + 2], s3 + a[i + 3] * b[i + 3]
    for i in range(len(a) // 4 * 4, len(a)):
        s0 += a[i] * b[i]
    return s0 + s1 + s2 + s3


@kernel
def bicgstab(
    bounds: Ints, targets: Ints, parts: Floats, tolerance: float, most: int, work: Floats, side: Floats
) -> int:
    """Solve (I - L - U) x = side in place, and return the steps taken. `work` is [7, state].

    This is BiCGSTAB (van der Vorst, 1992), preconditioned by Gauss-Seidel sweeps both ways. SciPy's takes the sweeps as
    a Python callback, which for a few thousand states costs more than the arithmetic, and holds the GIL.
    """
    x, r, shadow, p, v, t, half = work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    _substitute(bounds[0], targets[0], parts[0], False, side, r)
    size = left = _dot(r, r)
    for i in range(len(side)):
        # Any shadow residual serves. One without zeros does not break down when the side has few entries.
        x[i], p[i], shadow[i] = 0.0, r[i], r[i] + math.sqrt(size / len(side)) * (i * 40503 % 1024 / 1024 - 0.5)
    rho, steps = _dot(shadow, r), 0
    while steps < most and left > tolerance**2 * size:
        steps += 1
        _apply(bounds, targets, parts, p, half, v)
        alpha = rho / _dot(shadow, v)
        for i in range(len(side)):
            r[i] -= alpha * v[i]
        _apply(bounds, targets, parts, r, half, t)
        length = _dot(t, t)
        omega = _dot(t, r) / length if length else 0.0
        for i in range(len(side)):
            x[i] += alpha * p[i] + omega * r[i]
            r[i] -= omega * t[i]
        last, rho, left = rho, _dot(shadow, r), _dot(r, r)
        beta = rho / last * alpha / omega
        if not math.isfinite(beta):
            break
        for i in range(len(side)):
            p[i] = r[i] + beta * (p[i] - omega * v[i])
    _substitute(bounds[1], targets[1], parts[1], True, x, side)
    return steps


@kernel
def finishing_order(first: Ints, targets: Ints, order: Ints, path: Ints, unread: Ints) -> bool:
    """Number the states of a graph as a depth-first search finishes them, or return False at a cycle.

    `order` starts at -1. The search takes each state's last move first. Checkpoints depend on the numbers, and those of
    SciPy's strong components change between its releases.
    """
    finished, on_path = 0, -2
    for root in range(len(order)):
        if order[root] >= 0:
            continue
        depth, path[0], unread[0], order[root] = 0, root, first[root + 1], on_path
        while depth >= 0:
            if unread[depth] == first[path[depth]]:
                order[path[depth]] = finished
                finished, depth = finished + 1, depth - 1
                continue
            unread[depth] -= 1
            state = targets[unread[depth]]
            if order[state] == on_path:
                return False
            if order[state] < 0:
                depth += 1
                path[depth], unread[depth], order[state] = state, first[state + 1], on_path
    return True
