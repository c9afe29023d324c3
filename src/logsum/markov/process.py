"""A decision process as arrays, and the Bellman operator on it.

    V(s) = log sum_a exp Q(s, a)        Q(s, a) = u(s, a) + discount * sum_s' P(s' | s, a) V(s')

A dead end has V = -inf, and so has any choice that might lead to one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.errors import BEYOND_RANGE, RangeError

ANY_END = -1  # the goal of someone who has none


class Backup(NamedTuple):
    values: Floats  # [state]
    log_shares: Floats  # [choice] Q - V
    shares: Floats


@dataclass(frozen=True)
class Process:
    """States with choices come first, then the ends. Choices are in the order of their states."""

    state_ids: Array
    action_ids: Array
    state: Ints  # [choice]
    action: Ints
    moves: sparse.csr_array  # [choice, next state] probabilities
    features: Floats  # [choice, free parameter]
    offset: Floats  # [choice] the utility that has no free parameter
    discount: float
    horizon: int | None
    acyclic: bool  # then every move leads to an end, or to a lower state

    @property
    def size(self) -> int:
        return len(self.state_ids)

    @cached_property
    def first_choice(self) -> Ints:
        """[state + 1]"""
        return np.searchsorted(self.state, np.arange(self.size + 1))

    @property
    def deciding(self) -> int:
        return int(self.state[-1]) + 1

    @property
    def certain(self) -> bool:
        return self.moves.nnz == len(self.state)

    @property
    def may_diverge(self) -> bool:
        return self.discount == 1 and self.horizon is None and not self.acyclic

    def utilities(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            utilities = self.features @ theta + self.offset
        if not np.abs(utilities).max() < 1e100:
            raise RangeError(BEYOND_RANGE)
        return utilities

    def by_state(self, weights: Floats) -> sparse.csr_array:
        """[state, choice] sums over each state's choices, with these weights."""
        shape = self.size, len(self.state)
        return sparse.csr_array((weights, np.arange(len(self.state)), self.first_choice), shape)

    def end_values(self, goal: int) -> Floats:
        """0 at the states that have choices, and at the ends that count."""
        values = np.zeros(self.size)
        if goal != ANY_END:
            values[self.deciding :], values[goal] = -np.inf, 0.0
        return values

    def ahead(self, expected: Floats) -> Floats:
        """Discounts, but keeps a dead end dead even at a discount of 0."""
        return self.discount * expected if self.discount else np.where(expected > -np.inf, 0.0, -np.inf)

    def backup(self, utilities: Floats, next_values: Floats) -> Backup:
        """Ends keep their values."""
        starts, values = self.first_choice[: self.deciding], next_values.copy()
        q = utilities + self.ahead(self.moves @ next_values)
        best = np.maximum.reduceat(q, starts)
        q -= np.where(best > -np.inf, best, 0)[self.state]
        shares = np.exp(q)
        totals = np.maximum(np.add.reduceat(shares, starts), 1)
        values[: self.deciding] = best + np.log(totals)
        return Backup(values, q - np.log(totals)[self.state], shares / totals[self.state])

    def slopes(self, shares: Floats, next_slopes: Floats) -> tuple[Floats, Floats]:
        """The derivatives of V [state, parameter] and of Q - V [choice, parameter], from those of the next V."""
        of_q = self.features + self.discount * (self.moves @ next_slopes)
        of_values = self.by_state(shares) @ of_q
        return of_values, of_q - of_values[self.state]

    def graph(self, open_choices: Bools) -> sparse.csr_array:
        """[state, next state] where some open choice may lead."""
        return self.by_state(open_choices.astype(float)) @ self.moves

    def alive(self, goal: int) -> Bools:
        """States whose V is above -inf, where there is no horizon."""
        alive = self.end_values(goal) == 0
        while True:
            open_choices = self.moves @ ~alive == 0
            if self.discount == 1:  # going on for ever is worth nothing then
                ends = self.deciding + np.flatnonzero(alive[self.deciding :])
                still = reached(self.graph(open_choices).T, ends)
            else:
                still = alive.copy()
                still[: self.deciding] = np.logical_or.reduceat(open_choices, self.first_choice[: self.deciding])
            if (self.certain and self.discount == 1) or (still == alive).all():
                return still
            alive = still


def reached(graph: sparse.sparray, sources: Ints) -> Bools:
    if not len(sources):
        return np.zeros(graph.shape[0], bool)
    return np.isfinite(csgraph.dijkstra(graph, indices=sources, unweighted=True, min_only=True))
