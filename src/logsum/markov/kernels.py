"""Compiled loops, for recursions that no array operation expresses."""

import math

from logsum.core.arrays import Floats, Ints
from logsum.run.compile import kernel


@kernel
def sweep_in_place(
    first_choice: Ints,
    first_move: Ints,
    target: Ints,
    chance: Floats,
    utilities: Floats,
    discount: float,
    values: Floats,
) -> None:
    """Back up each state with choices in turn. Where all moves lead to lower states or ends, once is exact."""
    for state in range(len(first_choice) - 1):
        best, total = -math.inf, 0.0
        for choice in range(first_choice[state], first_choice[state + 1]):
            expected = 0.0
            for move in range(first_move[choice], first_move[choice + 1]):
                expected += chance[move] * values[target[move]]
            if expected > -math.inf:
                q = utilities[choice] + discount * expected
                total = total * math.exp(best - q) + 1 if q > best else total + math.exp(q - best)
                best = max(best, q)
        values[state] = best + math.log(total) if total else -math.inf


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
