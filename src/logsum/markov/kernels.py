"""Compiled loops, for recursions that no array operation expresses."""

import math

from logsum.core.arrays import Floats, Ints
from logsum.run.compile import inline, kernel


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
        if len(own) == 1:  # loops of one turn cost several times their work
            rest = own[0]
            for entry in range(first[row], first[row + 1]):
                if columns[entry] == row:
                    pivot = entries[entry]
                else:
                    rest -= entries[entry] * rows[columns[entry], 0]
            own[0] = rest / pivot
            continue
        for entry in range(first[row], first[row + 1]):
            other, factor = rows[columns[entry]], entries[entry]
            if columns[entry] == row:
                pivot = factor
                continue
            for side in range(len(own)):
                own[side] -= factor * other[side]
        for side in range(len(own)):
            own[side] /= pivot
