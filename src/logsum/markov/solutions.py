"""This module solves the Bellman equation V = T(V) on tables of numbers, and differentiates the solution.

With F the slopes of T in V, and b those of T in the tables:

    dV = (I - F)^-1 b                        forward: one solve for each parameter
    x  = (I - F')^-1 (adjoint of V)          reverse: one solve for any weighted sum of values and log probabilities

Under a horizon both are plain recursions over the periods. Newton's method on V = T(V) is policy iteration, as in
Rust (1987), "Optimal replacement of GMC bus engines".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import RangeError
from logsum.markov.bellman import Backup, BellmanTables, Openings, Pulled, Pushed, terminal_values
from logsum.markov.linear import Chooser, Diverges, System, Triangular
from logsum.markov.process import Graph

_MOST_NEWTON_STEPS = 300
_SWEEPS_A_STEP = 40  # a Newton step carries news of a better choice one move further; these cost as much, and go far


class Solution(Protocol):
    """A solution's lists run over the periods. Without a horizon there is one period."""

    @property
    def backups(self) -> Sequence[Backup]: ...

    def pull(self, of_values: Sequence[Floats], chosen: Sequence[Floats]) -> list[Pulled]:
        """Return the adjoints of the sum, over all periods, of of_values * V + chosen * log P."""

    def push(self, slopes: Sequence[BellmanTables]) -> Iterator[tuple[int, Pushed]]:
        """Yield each period with its slopes, given those of its tables."""


class BackwardInduction:
    """This makes one backup a period, from the terminal values. A static logit is the case of one period."""

    def __init__(self, graph: Graph, tables: Sequence[BellmanTables], openings: Sequence[Openings]) -> None:
        self.backups: list[Backup] = []
        values = terminal_values(graph, tables[-1])
        for own, opening in zip(reversed(tables), reversed(openings), strict=True):
            self.backups.insert(0, Backup(graph, own, opening, values))
            values = self.backups[0].values

    def pull(self, of_values: Sequence[Floats], chosen: Sequence[Floats]) -> list[Pulled]:
        pulls: list[Pulled] = []
        for backup, seeds, weights in zip(self.backups, of_values, chosen, strict=True):
            pulls.append(backup.pull(seeds + pulls[-1].next_values if pulls else seeds, weights))
        if (terminal := pulls[-1].tables.terminal) is not None:
            terminal += pulls[-1].next_values
        return pulls

    def push(self, slopes: Sequence[BellmanTables]) -> Iterator[tuple[int, Pushed]]:
        of_next = slopes[-1].terminal
        for period in reversed(range(len(self.backups))):
            pushed = self.backups[period].push(slopes[period], of_next)
            of_next = pushed.values
            yield period, pushed


@dataclass
class Hints:
    """These make the next solution of one graph quicker. They change that solution by rounding only."""

    chooser: Chooser
    order: Callable[[], Ints]  # lists the states that can get to an end, those nearest an end first
    values: Floats | None = None  # a guess at the solution, such as the last


class FixedPoint:
    """This solves a model without a horizon: by one backward sweep if it has no cycle, or else by Newton steps."""

    def __init__(
        self, graph: Graph, tables: BellmanTables, openings: Openings, hints: Hints, values: Floats | None = None
    ) -> None:
        """Solve the equation, unless `values` are its solution already."""
        self.graph, self.tables, self.openings, self.hints = graph, tables, openings, hints
        if values is not None:
            values = np.where(openings.moving, values, terminal_values(graph, tables))
        self.backups = [self._solve() if values is None else self._backup(values)]

    def _backup(self, values: Floats) -> Backup:
        return Backup(self.graph, self.tables, self.openings, values)

    def system(self, matrix: Any, near: bool = False) -> System:
        """Prepare to solve with I - matrix, where that is [state, next state]."""
        if self.graph.acyclic:
            return Triangular(matrix, self.graph.deciding)
        return self.hints.chooser.system(matrix, near)

    @cached_property
    def _system(self) -> System:
        return self.system(self.backups[0].jacobian())

    def _sweep(self, values: Floats, order: Ints, times: int = 1) -> None:
        from logsum.markov.kernels import sweep_in_place

        graph, tables, moves = self.graph, self.tables, self.graph.moves
        utility = tables.utility.copy()
        utility[self.openings.closed] = -np.inf
        indices = order, graph.options.first, graph.members.first, moves.indptr, moves.indices
        sizes = (tables.discount, graph.size), (tables.scale, graph.size), (tables.nest_scale, len(graph.options.owner))
        factors = [np.full(size, 1.0 if table is None else table) for table, size in sizes]
        sweep_in_place(*(np.asarray(a, np.int64) for a in indices), moves.data, utility, *factors, times, values)

    def _solve(self) -> Backup:
        graph, hints = self.graph, self.hints
        if graph.acyclic:
            values = terminal_values(graph, self.tables)
            self._sweep(values, np.flatnonzero(self.openings.moving))
            return self._backup(values)
        backup = None
        if (guess := self._guess()) is not None:
            try:
                backup = self._newton(guess)
            except RangeError:  # far from the solution, a policy may go round for ever, as far as floats can tell
                hints.values = None
        backup = backup or self._newton(self._first_values())
        hints.values = backup.values
        return backup

    def _guess(self) -> Floats | None:
        """Return the hinted values, unless they are much further off than none at all."""
        if self.hints.values is None:
            return None
        moving, plain = self.openings.moving, terminal_values(self.graph, self.tables)
        guess = np.where(moving, self.hints.values, plain)
        if self.hints.chooser.factors and moving.any():  # only then are steps dear enough to ask
            spreads = [np.ptp((self._backup(values).values - values)[moving]) for values in (guess, plain)]
            return guess if spreads[0] < 100 * spreads[1] else None
        return guess

    def _first_values(self) -> Floats:
        """Without a discount, start from values whose policy surely ends."""
        graph, tables, values = self.graph, self.tables, terminal_values(self.graph, self.tables)
        if np.max(tables.discount) < 1:
            return values
        if graph.certain and graph.size > 1000 and len(order := self.hints.order()) == self.openings.moving.sum():
            values[self.openings.moving] = -np.inf
            self._sweep(values, order, 3)
            return values
        evenly = Backup(graph, BellmanTables(0 * tables.utility, tables.discount), self.openings, 0 * values)
        gains = np.bincount(graph.state, evenly.probabilities * tables.utility, graph.size)
        return self.system(evenly.jacobian()).solve(np.where(self.openings.moving, gains, values)[:, None])[:, 0]

    def _newton(self, values: Floats) -> Backup:
        discount, moving, chooser = np.max(self.tables.discount), self.openings.moving, self.hints.chooser
        tolerance = max(1e-9, 1e-14 / (1 - discount)) if discount < 1 else 1e-9
        loosest = np.clip(0.1 * (1 - discount), 1e-5, 1e-3) if discount < 1 else 1e-4  # of a step's linear solve
        stretch = 1 / (1 - discount) if discount < 1 else None  # the error in V for each unit of its residual
        for _ in range(_MOST_NEWTON_STEPS):
            backup = self._backup(values)
            gap, size = backup.values - values, 1 + np.abs(values).max()
            residual = np.abs(gap).max()
            if stretch and residual <= size * max(1e-15, min(1e-12 / stretch, 1e-10 / size)):
                return backup
            wanted = min(loosest, max(residual, 1e-16 * size / (residual + 1e-300)))
            system = self.system(backup.jacobian(), near=residual < 0.3)
            step = system.solve(gap[:, None], tolerance=wanted)[:, 0] * moving
            values, length = values + step, np.abs(step).max()
            if discount == 1:
                if length > 1e11 * residual:  # episodes would last that many decisions
                    raise Diverges
                stretch = 10 * length / residual + 1 if residual else 1
            spread = np.ptp(gap[moving]) if moving.any() else 0.0
            if chooser.mixes_slowly and discount < 1 and spread > 1:
                states = np.flatnonzero(moving)
                self._sweep(values, np.append(states, states[::-1]), _SWEEPS_A_STEP // 2)
            if length <= tolerance * size and spread <= 1e-7 + 1e-14 * size and residual * wanted <= 1e-15 * size:
                return self._backup(values)
        if discount == 1:
            raise Diverges
        raise RangeError("at these parameter values the Bellman equation cannot be solved in floating point.")

    def pull(self, of_values: Sequence[Floats], chosen: Sequence[Floats]) -> list[Pulled]:
        backup = self.backups[0]
        direct = of_values[0] + backup.pull(0 * of_values[0], chosen[0]).next_values
        return [backup.pull(self._system.solve(direct[:, None], transposed=True)[:, 0], chosen[0])]

    def push(self, slopes: Sequence[BellmanTables]) -> Iterator[tuple[int, Pushed]]:
        backup = self.backups[0]
        yield 0, backup.push(slopes[0], self._system.solve(backup.push(slopes[0], None, logs=False).values))
