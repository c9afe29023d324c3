"""This module solves a block at given parameters. It is where formulas and the solver meet:

tables = block.tables(theta)                  formulas in, numbers out
solution = solve(tables)                      V at every state; it knows no formula
adjoints = solution.pull(seeds)               a slope for each cell of the tables
gradient = sum of table.pull(adjoint)         back to the parameters
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import BEYOND_PRECISION, LARGEST_LOGSUM, RangeError
from logsum.markov.bellman import Pulled
from logsum.markov.blocks import Block, slopes_of
from logsum.markov.existence import DivergesIn
from logsum.markov.formulas import Evaluated
from logsum.markov.linear import Diverges
from logsum.markov.solutions import BackwardInduction, FixedPoint, Solution


class VisitDerivatives(NamedTuple):
    scores: Floats  # [visit, parameter] the slopes of each log probability
    hessian: Any  # minus the weighted sum of their second derivatives, if weights were given


class SolvedVisits(Protocol):
    """This holds some visits, solved. Arrays run over `rows`, and no method solves the Bellman equation again."""

    @property
    def rows(self) -> Ints: ...

    def logsums(self) -> Floats:
        """Return V at each visit."""

    def log_probabilities(self) -> Floats: ...

    def gradient(self, weights: Floats) -> Floats:
        """Return the gradient of the weighted sum of the log probabilities. Weights may have either sign."""

    def derivatives(self, weights: Floats | None) -> VisitDerivatives: ...

    def blocks(self) -> Iterator["SolvedBlock"]:
        """Yield the whole solution, a block at a time."""


def checked(logsums: Floats) -> Floats:
    """Refuse values so large that rounding decides the probabilities."""
    if not np.abs(logsums).max() <= LARGEST_LOGSUM:
        raise RangeError(BEYOND_PRECISION)
    return logsums


class SolvedBlock:
    """This is a `SolvedVisits` for one block. `values` are the solution, if it is known already."""

    def __init__(self, block: Block, theta: Floats, values: Floats | None = None) -> None:
        self.block, self.rows, self.theta, self.tables = block, block.rows, theta, block.tables(theta)
        graph, numbers = block.graph, [block.values_of(own) for own in self.tables]
        self.solution: Solution
        if block.definition.process.horizon or graph.static:
            self.solution = BackwardInduction(graph, numbers, block.openings)
        else:
            if block.tangent and not graph.acyclic:  # the value of the last policy, nearly
                last, known, slopes = block.tangent
                block.hints.values, block.tangent = known + slopes @ (theta - last), None
            try:
                self.solution = FixedPoint(graph, numbers[0], block.openings[0], block.hints, values)
            except Diverges:
                raise DivergesIn(block, block.openings[0], theta) from None
        self.backups = self.solution.backups

    def blocks(self) -> Iterator["SolvedBlock"]:
        yield self

    def _gathered(self, by_period: Sequence[Floats]) -> Floats:
        if len(by_period) == 1:
            return by_period[0]
        found = np.empty((len(self.rows), *by_period[0].shape[1:]))
        found[np.concatenate(self.block.by_period)] = np.concatenate(by_period)
        return found

    def _each(self, places: Ints) -> Iterator[tuple[Any, Ints]]:
        return zip(self.backups, (places[own] for own in self.block.by_period), strict=True)

    def logsums(self) -> Floats:
        return checked(self._gathered([backup.values[states] for backup, states in self._each(self.block.here)]))

    def log_probabilities(self) -> Floats:
        self.logsums()
        return self._gathered([backup.log_probabilities(choices) for backup, choices in self._each(self.block.choice)])

    def _pull(self, weights: Floats, of_logsums: bool = False) -> list[Pulled]:
        block, graph = self.block, self.block.graph
        places, size = (block.here, graph.size) if of_logsums else (block.choice, len(graph.state))
        seeds = [np.bincount(places[own], weights[own], size).astype(float, copy=False) for own in block.by_period]
        none = [np.zeros(len(graph.state) if of_logsums else graph.size)] * len(seeds)
        return self.solution.pull(seeds, none) if of_logsums else self.solution.pull(none, seeds)

    def _adjoints(self, pulls: list[Pulled]) -> Any:
        """Pair each table that reads parameters with its adjoints, summed over the periods that share it."""
        sums: dict[Evaluated, Floats] = {}
        for tables, pulled in zip(self.tables, pulls, strict=True):
            for table, adjoints in zip(tables, pulled.tables, strict=True):
                if table and not table.formula.constant:
                    sums[table] = sums[table] + adjoints if table in sums else adjoints
        return sums.items()

    def gradient(self, weights: Floats, of_logsums: bool = False) -> Floats:
        """Differentiate the weighted sum of log-probabilities, or with `of_logsums` that of V at the visits."""
        pulls = self._pull(weights, of_logsums)
        return sum((table.pull(adjoints) for table, adjoints in self._adjoints(pulls)), 0 * self.theta)

    def derivatives(self, weights: Floats | None) -> VisitDerivatives:
        block, scores, hessian = self.block, [], np.zeros((len(self.theta),) * 2)
        pulls: list[Pulled] = []
        for period, pushed in self.solution.push([slopes_of(tables) for tables in self.tables]):
            if weights is not None and not pulls:  # after the push, whose many solves may have called for factors
                pulls = self._pull(weights)
            if isinstance(self.solution, FixedPoint) and block.has_room_for(pushed.values):
                block.tangent = self.theta.copy(), self.backups[0].values, pushed.values
            scores.append(self.backups[period].scores(pushed, block.choice[block.by_period[period]]))
            if pulls:
                hessian -= self.backups[period].curvature(pulls[period], pushed)
        for table, adjoints in self._adjoints(pulls) if pulls else ():
            hessian -= table.curvature(adjoints)
        return VisitDerivatives(self._gathered(scores[::-1]), hessian if pulls else None)
