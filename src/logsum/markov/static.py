"""In a multinomial logit every choice ends its episode and there is no scale, so nothing needs solving.

    P(a | s) = exp u(s, a) / sum_b exp u(s, b)        score = x(s, a) - sum_b P(b | s) x(s, b)

Here x is the slope of u. The visited states' choices are padded to [action, state], so that each sum runs along whole
rows of memory. That is several times as quick as the ragged sums of the general solver.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from logsum.core.arrays import Floats
from logsum.markov.blocks import Block
from logsum.markov.solved import SolvedBlock, VisitDerivatives, checked


class PaddedChoices:
    """This holds the choices of a block's visited states, as [action, state]."""

    def __init__(self, block: Block) -> None:
        first = block.graph.choices.first
        states, self.column = np.unique(block.here, return_inverse=True)
        counts = np.diff(first)[states]
        ranks = np.arange(counts.max())[:, None]
        self.block, self.choice = block, first[states] + np.minimum(ranks, counts - 1)
        self.barred = np.where((ranks < counts) & block.open_choices()[self.choice], 0, -np.inf)
        self.cell = (block.choice - first[block.here]) * len(states) + self.column  # [visit] in the flattened table
        self._last: tuple[Floats, Floats] | None = None

    @staticmethod
    def suits(block: Block) -> bool:
        """Say whether the block is such a logit, and its states have about equally many choices."""
        definition, graph = block.definition, block.graph
        if not graph.static or definition.process.horizon or definition.spec.scaled or definition.formulas.terminal:
            return False
        return bool(np.diff(graph.choices.first).max() * graph.deciding <= 3 * len(graph.state))

    def padded(self, columns: Floats) -> Floats:
        """Turn [choice, column] into [column, action, state]. Features never change, so the last result is kept."""
        if (last := self._last) is None or last[0] is not columns:
            self._last = last = columns, np.ascontiguousarray(np.moveaxis(columns[self.choice], 2, 0))
        return last[1]


class SolvedLogit:
    """This is a `SolvedVisits` for a multinomial logit."""

    def __init__(self, choices: PaddedChoices, theta: Floats) -> None:
        self.choices, self.theta, self.rows = choices, theta, choices.block.rows
        self.utility = choices.block.tables(theta)[0].utility
        self._gaps = self.utility.values.take(choices.choice) + choices.barred
        self._best = self._gaps.max(axis=0)
        self._gaps -= self._best
        self.shares = np.exp(self._gaps)
        totals = self.shares.sum(axis=0)
        self.shares /= totals
        self._log_totals = np.log(totals)

    def blocks(self) -> Iterator[SolvedBlock]:
        yield SolvedBlock(self.choices.block, self.theta)

    def logsums(self) -> Floats:
        return checked(self._best + self._log_totals).take(self.choices.column)

    def log_probabilities(self) -> Floats:
        checked(self._best)
        return self._gaps.take(self.choices.cell) - self._log_totals.take(self.choices.column)

    def _adjoints(self, weights: Floats) -> Floats:
        """Return the slope of the weighted log-likelihood in each choice's utility."""
        choices = self.choices
        net = np.bincount(choices.cell, weights, self.shares.size) - self._expected(weights).ravel()
        return np.bincount(choices.choice.ravel(), net, len(self.utility.values))

    def _expected(self, weights: Floats) -> Floats:
        return self.shares * np.bincount(self.choices.column, weights)

    def gradient(self, weights: Floats) -> Floats:
        return self.utility.pull(self._adjoints(weights))

    @cached_property
    def _centred(self) -> tuple[Floats, Floats]:
        """Centre each column in its state, as [column, cell]. Also return the [column, parameter] that give slopes."""
        columns, chain = self.utility.factored_slopes()
        padded = self.choices.padded(columns)
        centred = padded - np.einsum("kas,as->ks", padded, self.shares)[:, None]
        return centred.reshape(len(padded), self.shares.size), chain

    def derivatives(self, weights: Floats | None) -> VisitDerivatives:
        centred, chain = self._centred
        scores = (chain.T @ centred.take(self.choices.cell, axis=1)).T
        if weights is None:
            return VisitDerivatives(scores, None)
        hessian = chain.T @ (centred * self._expected(weights).ravel() @ centred.T) @ chain
        if self.utility.formula.curved:
            hessian -= self.utility.curvature(self._adjoints(weights))
        return VisitDerivatives(scores, hessian)
