"""This module applies the Bellman operator and its first two derivatives to tables of numbers.

    Q(s, a) = u(s, a) + discount * sum_s' P(s' | s, a) V(s')
    V(s)    = soft(scale(s); each option's value)        soft(m; q) = m log sum exp(q / m)

A nest's value is soft(its scale; Q of its choices). With p the shares in one such sum and H = -sum p log p:

    d soft  = sum p dq + H dm            d log p  = (dq - d soft - log p dm) / m
    d2 soft = m sum p (d log p)^2        d2 log p = -(d2 soft + 2 dm d log p) / m

The second line leaves out the terms in d2q and d2m, which adjoints carry. `push` takes slopes [row, parameter] forward
through a backup, and `pull` takes adjoints [row] back. The scale that varies by state is that of Mai, Fosgerau and
Frejinger (2015), "A nested recursive logit model for route choice analysis".
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from logsum.core.arrays import Bools, Floats, Ints
from logsum.markov.process import Graph, Runs


class BellmanTables(NamedTuple):
    """This holds the values, slopes or adjoints of each of the model's tables. None stands for the default."""

    utility: Any  # [choice]
    discount: Any = None  # [state]; as a value, it may be one number
    terminal: Any = None  # [state]
    scale: Any = None  # [state]
    nest_scale: Any = None  # [option] with the state's scale multiplied in


class Openings(NamedTuple):
    """This says what can be chosen in one period. It does not depend on the parameters."""

    closed: Ints  # the choices whose probability is 0
    moving: Bools  # [state] has an open choice; any other keeps its terminal value
    alive: Bools  # [state] is no dead end; the value that a dead end keeps is never read


class Soft:
    """This holds the soft maximum of each run of values."""

    def __init__(self, values: Floats, runs: Runs, scale: Floats | None) -> None:
        self.runs, self.scale = runs, scale
        scaled = self._over_scale(values)
        best = np.maximum.reduceat(scaled, runs.first[:-1])
        self._gaps = scaled - np.where(best > -np.inf, best, 0)[runs.owner]
        self.shares = np.exp(self._gaps)
        totals = np.maximum(runs.sums(self.shares), 1)
        self.shares /= totals[runs.owner]
        self._log_totals = np.log(totals)
        self.values = best + self._log_totals if scale is None else (best + self._log_totals) * scale

    def _over_scale(self, values: Floats) -> Floats:
        return values if self.scale is None else values / self.scale[self.runs.owner]

    def log_shares(self, items: Any = ...) -> Floats:
        return self._gaps[items] - self._log_totals[self.runs.owner[items]]

    @cached_property
    def _finite_logs(self) -> Floats:
        return np.where(self._gaps > -np.inf, self.log_shares(), 0)

    @cached_property
    def _entropy(self) -> Floats:
        return -self.runs.sums(self.shares * self._finite_logs)

    @cached_property
    def _mean(self) -> sparse.csr_array:
        return self.runs.matrix(self.shares)

    def push(self, of_items: Floats, of_scale: Floats | None) -> Floats:
        """Return the slopes of the soft maxima."""
        slopes = self._mean @ of_items
        return slopes if of_scale is None else slopes + self._entropy[:, None] * of_scale

    def log_slopes(self, of_items: Floats, of_scale: Floats | None, of_values: Floats) -> Floats:
        """Return the slopes of the log shares, given those of the soft maxima too."""
        slopes = of_items - of_values.take(self.runs.owner, axis=0)
        if of_scale is not None:
            slopes -= self._finite_logs[:, None] * of_scale.take(self.runs.owner, axis=0)
        if self.scale is not None:
            slopes /= self.scale[self.runs.owner, None]
        return slopes

    def pull(self, of_values: Floats, chosen: Floats) -> "SoftAdjoints":
        """Return the adjoints of sum(of_values * soft maxima) + sum(chosen * log shares)."""
        direct = self._over_scale(chosen)
        net = of_values - self.runs.sums(direct)
        of_scale = None if self.scale is None else net * self._entropy - self.runs.sums(direct * self._finite_logs)
        return SoftAdjoints(direct + net[self.runs.owner] * self.shares, of_scale, net, direct)

    def curvature(self, adjoints: "SoftAdjoints", log_slopes: Floats, of_scale: Floats | None) -> Floats:
        """Return what this sum's own second derivatives add to the Hessian."""
        net = adjoints.net if self.scale is None else adjoints.net * self.scale
        matrix = log_slopes.T * (net[self.runs.owner] * self.shares) @ log_slopes
        if of_scale is None:
            return matrix
        across = of_scale.T @ (self.runs.matrix(adjoints.direct) @ log_slopes)
        return matrix - across - across.T


class SoftAdjoints(NamedTuple):
    items: Floats
    scale: Floats | None
    net: Floats  # [run] of the soft maximum, through the log shares too
    direct: Floats  # [item] the part that comes straight from its own log share


class Pulled(NamedTuple):
    """This holds the adjoints of one backup."""

    tables: BellmanTables
    next_values: Floats  # [state]
    levels: list[SoftAdjoints]


class Pushed(NamedTuple):
    """This holds the slopes of one backup."""

    tables: BellmanTables
    values: Floats  # [state, parameter]
    ahead: Floats | None  # [choice, parameter] of the expected next value
    levels: list[Floats]  # of each level's log shares; empty unless they were asked for


class Backup:
    """This applies the Bellman operator once. Its *levels* are the sums within nests, if any, and then by state."""

    def __init__(self, graph: Graph, tables: BellmanTables, openings: Openings, next_values: Floats) -> None:
        self.graph, self.tables, self.openings = graph, tables, openings
        self.discount = tables.discount[graph.state] if np.ndim(tables.discount) else tables.discount
        self._ahead = graph.moves @ next_values if graph.moves.nnz else 0.0
        self.q = tables.utility + self.discount * self._ahead
        self.q[openings.closed] = -np.inf
        self.levels = [] if graph.nest is None else [Soft(self.q, graph.members, tables.nest_scale)]
        options = self.levels[0].values if self.levels else self.q
        self.levels.append(Soft(options, graph.options, self._deciding(tables.scale)))
        self.values = terminal_values(graph, tables)
        np.copyto(self.values[: graph.deciding], self.levels[-1].values, where=openings.moving[: graph.deciding])

    def _deciding(self, by_state: Floats | None) -> Any:
        return None if by_state is None else by_state[: self.graph.deciding]

    def _scales(self, tables: BellmanTables) -> list[Any]:
        return [tables.nest_scale, self._deciding(tables.scale)][-len(self.levels) :]

    @cached_property
    def probabilities(self) -> Floats:
        """Return each choice's probability, which is also the slope of V in its Q."""
        top = self.levels[-1].shares
        return top if len(self.levels) == 1 else self.levels[0].shares * top[self.graph.members.owner]

    def log_probabilities(self, choices: Any = ...) -> Floats:
        logs = self.levels[0].log_shares(choices)
        return logs if len(self.levels) == 1 else logs + self.levels[1].log_shares(self.graph.members.owner[choices])

    def jacobian(self) -> sparse.csr_array:
        """Return the slopes of V in the next V, as [state, next state]."""
        return self.graph.transitions(self.discount * self.probabilities)

    def push(self, slopes: BellmanTables, of_next: Floats | None, logs: bool = True) -> Pushed:
        """Take the slopes of the tables and of the next V forward: to V, and with `logs` to the log shares."""
        graph, items, ahead = self.graph, slopes.utility, None
        if of_next is not None and graph.moves.nnz:
            ahead = graph.moves @ of_next
            items = items + np.reshape(self.discount, (-1, 1)) * ahead
        if slopes.discount is not None:
            items = items + np.reshape(self._ahead, (-1, 1)) * slopes.discount.take(graph.state, axis=0)
        levels = []
        for level, of_scale in zip(self.levels, self._scales(slopes), strict=True):
            sums = level.push(items, of_scale)
            levels += [level.log_slopes(items, of_scale, sums)] if logs else []
            items = sums
        values = np.zeros((graph.size, items.shape[1]))
        values[: graph.deciding] = items
        if slopes.terminal is not None:
            values += slopes.terminal * ~self.openings.moving[:, None]
        return Pushed(slopes, values, ahead, levels)

    def scores(self, pushed: Pushed, choices: Ints) -> Floats:
        """Return the slopes of these choices' log probabilities."""
        scores = pushed.levels[0].take(choices, axis=0)
        return scores if len(self.levels) == 1 else scores + pushed.levels[1][self.graph.members.owner[choices]]

    def pull(self, of_values: Floats, chosen: Floats) -> Pulled:
        """Return the adjoints of sum(of_values * V) + sum(chosen * log P). Either may have any sign."""
        graph, tables, moving = self.graph, self.tables, self.openings.moving
        by_option = chosen if len(self.levels) == 1 else graph.members.sums(chosen)
        levels = [self.levels[-1].pull(self._deciding(of_values * moving), by_option)]
        if len(self.levels) > 1:
            levels.insert(0, self.levels[0].pull(levels[0].items, chosen))
        of_q, of_scale = levels[0].items, levels[-1].scale
        adjoints = BellmanTables(
            utility=of_q,
            discount=np.bincount(graph.state, of_q * self._ahead, graph.size) if np.ndim(tables.discount) else None,
            terminal=None if tables.terminal is None else of_values * ~moving,
            scale=None if of_scale is None else np.append(of_scale, np.zeros(graph.size - graph.deciding)),
            nest_scale=levels[0].scale if len(levels) > 1 else None,
        )
        of_next = (self.discount * of_q) @ graph.moves if graph.moves.nnz else np.zeros(graph.size)
        return Pulled(adjoints, of_next, levels)

    def curvature(self, pulled: Pulled, pushed: Pushed) -> Floats:
        """Return what this backup adds to the Hessian of the sum that was pulled, apart from the tables' curvature."""
        parts: Any = zip(self.levels, pulled.levels, pushed.levels, self._scales(pushed.tables), strict=True)
        matrix: Any = sum(level.curvature(*rest) for level, *rest in parts)
        if pushed.tables.discount is not None and pushed.ahead is not None:
            across = pushed.tables.discount[self.graph.state].T * pulled.tables.utility @ pushed.ahead
            matrix += across + across.T
        return matrix


def terminal_values(graph: Graph, tables: BellmanTables) -> Floats:
    """Return a new array of V after the last decision."""
    return np.zeros(graph.size) if tables.terminal is None else tables.terminal.copy()
