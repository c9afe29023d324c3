"""With certain moves, no discount and no scale, one linear system serves every goal.

With M = exp(u) on the moves, G = (I - M)^-1 [state, state] sums exp(utility) over all paths, and exp V(s) is
G(s, goal) / G(goal, goal). The divisor takes out the paths that pass the goal and come back. It is 1 for a goal that
has no choices, and no probability depends on it. Source: Fosgerau, Frejinger and Karlström (2013), "A link based
network route choice model with unrestricted choice set".
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from logsum.core.arrays import Floats
from logsum.markov.bellman import Openings
from logsum.markov.blocks import Block
from logsum.markov.existence import DivergesIn
from logsum.markov.linear import Diverges, Factorised
from logsum.markov.process import ANY_END
from logsum.markov.solved import SolvedBlock, SolvedVisits, VisitDerivatives, checked

_RANGE = 1e200  # of G; a goal with values beyond it is left to the solver that works in logs
LARGEST_UTILITY = 200.0


class RouteNetwork:
    """This holds the blocks of one kind of person, one for each goal."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks, self.graph = blocks, blocks[0].graph

    @cached_property
    def openings(self) -> Openings:
        """Find what can be chosen on the way to any of the goals."""
        open_choices = np.zeros(len(self.graph.state), bool)
        for block in self.blocks:
            open_choices |= block.open_choices()
        moving = self.graph.any_of(open_choices)
        return Openings(np.flatnonzero(~open_choices), moving, moving)

    def factorised(self, theta: Floats) -> "RouteSystem | None":
        """Factorise I - M; or return None where each goal must be solved in logs."""
        for block in self.blocks:  # they share their tables, and each checks the rows that it needs
            (tables,) = block.tables(theta)
        weights = tables.utility.values.copy()
        weights[self.openings.closed] = -np.inf
        if not weights.max() < LARGEST_UTILITY:
            return None
        try:
            return RouteSystem(self.blocks[0], theta, np.exp(weights))
        except Diverges:
            if any(0 <= block.goal < self.graph.deciding for block in self.blocks):
                return None  # the cycles that are worth too much may all pass through the goal
            raise DivergesIn(self.blocks[0], self.openings, theta) from None


class RouteSystem:
    """This factorises I - M at given parameters."""

    def __init__(self, block: Block, theta: Floats, weights: Floats) -> None:
        self.graph, self.theta, self.weights = block.graph, theta, weights
        tables = block.tables(theta)[0]
        self.utility, self.terminal = tables.utility, tables.terminal.values if tables.terminal else None
        self.factors = Factorised(self.graph.transitions(weights))

    @cached_property
    def slope_matrices(self) -> list[sparse.csr_array]:
        return [self.graph.transitions(self.weights * slope) for slope in self.utility.slopes.T]

    def solve(self, blocks: list[Block]) -> Iterator[SolvedVisits]:
        """Solve for these goals: all at once, but for those whose values are too large or small for that."""
        graph, goals = self.graph, np.array([block.goal for block in blocks])
        ends = np.zeros((graph.size, len(goals)))
        with np.errstate(all="ignore"):
            worth = 1.0 if self.terminal is None else np.exp(self.terminal[graph.deciding :, None])
            ends[graph.deciding :, goals == ANY_END] = worth
            ends[goals, np.arange(len(goals))] += goals != ANY_END
            exps = self.factors.solve(ends)
        needed = np.array([block.openings[0].moving | block.ends for block in blocks]).T
        trusted = ((exps < _RANGE) & ((exps > 1 / _RANGE) | ~needed)).all(axis=0)
        if trusted.any():
            own = [block for block, flag in zip(blocks, trusted, strict=True) if flag]
            yield SolvedRoutes(self, own, np.ascontiguousarray(exps[:, trusted]))
        yield from (SolvedBlock(block, self.theta) for block, flag in zip(blocks, trusted, strict=True) if not flag)


class SolvedRoutes:
    """This is a `SolvedVisits` for routes. `exps` is G as [state, goal]."""

    def __init__(self, system: RouteSystem, blocks: list[Block], exps: Floats) -> None:
        self.system, self._blocks, self.exps, self.graph = system, blocks, exps, system.graph
        self.rows = np.concatenate([block.rows for block in blocks])
        self.column = np.repeat(np.arange(len(blocks)), [len(block.rows) for block in blocks])
        self.here = np.concatenate([block.here for block in blocks]), self.column
        goals = np.array([block.goal for block in blocks])
        terminal = 0.0 if system.terminal is None else system.terminal[goals]
        self.shift = (terminal - np.log(np.maximum(exps[goals, np.arange(len(goals))], 1))) * (goals != ANY_END)

    @cached_property
    def choice(self) -> Floats:
        return np.concatenate([block.choice for block in self._blocks])

    @property
    def there(self) -> tuple[Floats, Floats]:
        return self.graph.moves.indices[self.choice], self.column

    def blocks(self) -> Iterator[SolvedBlock]:
        for block, exps, shift in zip(self._blocks, self.exps.T, self.shift, strict=True):
            values = np.log(exps, out=np.zeros(len(exps)), where=exps > 0) + shift
            yield SolvedBlock(block, self.system.theta, values)

    def logsums(self) -> Floats:
        return checked(np.log(self.exps[self.here]) + self.shift[self.column])

    def log_probabilities(self) -> Floats:
        return self.system.utility.values[self.choice] + np.log(self.exps[self.there]) - np.log(self.exps[self.here])

    def _pull(self, weights: Floats) -> tuple[tuple[Floats, ...], Floats, Floats, Floats]:
        """Return the cells of G that the sum reads, their weights, the adjoints of G, and the expected choices."""
        net = np.zeros_like(self.exps)  # along a whole route, all but its two ends cancel
        np.add.at(net, self.here, weights)
        np.add.at(net, self.there, -weights)
        cells = np.nonzero(net)
        counts = net[cells]
        net[cells] /= self.exps[cells]
        masses = self.system.factors.solve(net, transposed=True)
        flows = self.system.weights * np.vecdot(masses[self.graph.state], self.exps[self.graph.moves.indices])
        return cells, counts, masses, flows

    def _chosen(self, weights: Floats) -> Floats:
        return np.bincount(self.choice, weights, len(self.graph.state))

    def gradient(self, weights: Floats) -> Floats:
        return self.system.utility.pull(self._chosen(weights) - self._pull(weights)[3])

    def derivatives(self, weights: Floats | None) -> VisitDerivatives:
        system, exps, features = self.system, self.exps, self.system.utility.slopes
        slopes = np.empty((features.shape[1], *exps.shape))
        for slope, matrix in zip(slopes, system.slope_matrices, strict=True):
            slope[:] = system.factors.solve(matrix @ exps)

        def value_slopes(cells: tuple[Floats, ...]) -> Floats:
            return (slopes[:, cells[0], cells[1]] / exps[cells]).T

        scores = features[self.choice] + value_slopes(self.there) - value_slopes(self.here)
        if weights is None:
            return VisitDerivatives(scores, None)
        cells, counts, masses, flows = self._pull(weights)
        flat, means = slopes.reshape(len(slopes), -1), value_slopes(cells)
        across = np.array([flat @ (matrix.T @ masses).ravel() for matrix in system.slope_matrices])
        hessian = features.T * flows @ features + across + across.T - means.T * counts @ means
        return VisitDerivatives(scores, hessian + system.utility.curvature(flows - self._chosen(weights)))
