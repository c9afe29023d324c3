"""This module runs an expectimax search (Michie, 1966), with chance sampled in strata.

    Q(s, a, d) = mean over strata i of [points(s, a, i) + V(next(s, a, i), d - 1)]
    V(s, d) = max over the kept actions a of Q(s, a, d),    V(s, 0) = leaf(s)

A state s is an array of integers, d is the number of plies left, and Q is [action]. After a move that ends the game,
V is the game's `end_value`. This module holds the settings and the memory, and `kernels` does the search.
"""

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.run.memory import memory_size
from logsum.run.threads import thread_count
from logsum.search import kernels
from logsum.search.game import Game, Prior
from logsum.search.native import Native, native

MOST_DEPTH, MOST_STRATA = 2**kernels.DEPTH_BITS - 1, 10_000
_FIRST_ROWS = 2**18


@dataclass(frozen=True)
class Pruning:
    """This rule says which actions to search below the root. Its lists run from depth - 1 plies left down to 2.

    Parameters
    ----------
    prior : Prior or list of Prior
        What ranks the actions.
    widths : list of int
        A node keeps this many of its best actions by the prior.
    gaps : list of float, optional
        Of those, it keeps only the ones whose score is within this of the best.

    Examples
    --------
    >>> from logsum import search
    >>> def actions(state, out):
    ...     out[0], out[1] = 0, 1
    ...     return 2
    >>> def step(state, action, seed, stratum, strata):  # take 3 points, or roll a die for them
    ...     return search.roll(6, seed, 0, stratum, strata) if action else 3, False
    >>> game = search.Game(state_size=1, action_count=2, actions=actions, step=step, leaf=lambda state: 0)
    >>> first_only = search.Pruning(search.Prior(), widths=[1])
    >>> search.Search(game, 3, 6, first_only).decide([0]).values
    array([ 9.5, 10. ])
    """

    prior: Prior | Sequence[Prior]
    widths: Sequence[int]
    gaps: Sequence[float] | None = None

    def layers(self, depth: int) -> list[tuple[Prior, int, float]]:
        """Return the prior, the width and the gap of each ply that a search of this depth cuts."""
        count = max(depth - 2, 0)
        priors = [self.prior] * count if isinstance(self.prior, Prior) else self.prior
        gaps = [math.inf] * count if self.gaps is None else self.gaps
        for name, given in ("widths", self.widths), ("priors", priors), ("gaps", gaps):
            if np.ndim(given) != 1 or len(given) != count:  # type: ignore[arg-type]
                raise InputError(
                    f"depth {depth} needs a list of {count} {name}, not {given!r}: one for each ply but the first and "
                    "the last, which are never cut."
                )
        if not all(isinstance(prior, Prior) for prior in priors):
            raise InputError(f"each prior must be a Prior, not {self.prior!r}.")
        if not all(isinstance(gap, Real) and float(gap) >= 0 for gap in gaps):
            raise InputError(f"gaps must be 0 or more, not {gaps!r}.")
        return list(zip(priors, [whole_number("a width", width) for width in self.widths], gaps, strict=True))


@dataclass(frozen=True, eq=False)
class Decision:
    """This is the answer of a search, as `Search.decide` returns it.

    Attributes
    ----------
    action : int
        The best action.
    values : array
        Each action's value, or NaN if it is illegal.
    work : int
        The number of simulated moves and leaves, the prior's included.
    prior_work : int
        The prior's part of that.
    """

    action: int
    values: Floats  # by action; NaN for an illegal one
    work: int  # simulated moves and leaves, the prior's included
    prior_work: int


@cache
def _expand() -> Native:
    return native(kernels.expand, kernels.EXPAND)


class Search:
    """This is an expectimax search of one game. Threads that share one take turns.

    Parameters
    ----------
    game : Game
        The game.
    depth : int
        The number of the player's moves to look ahead.
    strata : int
        The number of draws of chance after each move.
    pruning : Pruning, optional
        Which actions to skip. By default none are.
    cache_slots : int, optional
        Count the work as a direct-mapped cache of this size would. It changes no value.
    deepening : bool
        Add the work of the searches to depths 1, 2 and so on. It changes no value.

    Examples
    --------
    >>> from logsum import search
    >>> def actions(state, out):
    ...     out[0], out[1] = 0, 1
    ...     return 2
    >>> def step(state, action, seed, stratum, strata):  # take 3 points, or roll a die for them
    ...     return search.roll(6, seed, 0, stratum, strata) if action else 3, False
    >>> game = search.Game(state_size=1, action_count=2, actions=actions, step=step, leaf=lambda state: 0)
    >>> search.Search(game, depth=2, strata=6).decide([0]).values
    array([6.5, 7. ])
    """

    def __init__(
        self,
        game: Game,
        depth: int,
        strata: int,
        pruning: Pruning | None = None,
        *,
        cache_slots: int | None = None,
        deepening: bool = False,
    ) -> None:
        self.game, self.pruning, self.deepening = game, pruning, deepening
        self.depth, self.strata = (
            whole_number("depth", depth, 1, MOST_DEPTH),
            whole_number("strata", strata, 1, MOST_STRATA),
        )
        if 2 * game.action_count * strata >> kernels.WORK_BITS:
            raise InputError(f"{game.action_count:,} actions with {strata:,} strata are too many.")
        slots = np.zeros(0 if cache_slots is None else whole_number("cache_slots", cache_slots, 1, 2**30), np.int32)
        self._cuts, self._lock = self._plan(pruning), threading.Lock()
        self._control = control = np.zeros(1, kernels.CONTROL)[0]
        for name, function in game.compiled.items():
            control[name] = function.address
        control["expand"], control["end_value"] = _expand().address, game.end_value
        by_action, by_stratum = (depth, game.action_count), (depth, strata)
        self._tree = kernels.SearchTree(
            control, *self._cuts, np.zeros(by_action, np.int64), np.zeros(by_action),
            np.zeros((*by_stratum, game.state_size), np.int64), np.zeros(by_stratum), np.zeros(by_stratum, bool),
            np.zeros(by_stratum), np.zeros((0, 0), np.int64), slots, np.zeros(game.memory_size, np.int64),
        )  # fmt: skip
        most_nodes = (game.action_count * self.strata) ** (self.depth - 1)
        self._make_table(min(4 << most_nodes.bit_length(), _FIRST_ROWS))

    def decide(self, state: Sequence[int] | Array) -> Decision:
        """Find the best action in a state, and the value of each.

        Parameters
        ----------
        state : array of int
            The game's `state_size` integers.

        Returns
        -------
        Decision
        """
        return self._searches(state, [self._cuts])[0]

    def compare(self, state: Sequence[int] | Array, prunings: Iterable[Pruning | None]) -> list[Decision]:
        """Decide under each of several prunings. The searches share the last ply's values.

        Parameters
        ----------
        state : array of int
            The game's `state_size` integers.
        prunings : list of Pruning or None
            None is the full width.

        Returns
        -------
        list of Decision
        """
        kept = list(prunings)  # their compiled priors must outlive the searches
        return self._searches(state, [self._plan(pruning) for pruning in kept])

    def preview(self, state: Sequence[int] | Array, plies: int) -> Decision:
        """Decide as a prior of `plies` would: by a shallower search, whose first ply has this search's draws.

        Parameters
        ----------
        state : array of int
            The game's `state_size` integers.
        plies : int
            The depth of the shallower search.

        Returns
        -------
        Decision
        """
        return self._searches(state, [self._cuts], whole_number("plies", plies, 1, self.depth))[0]

    def _searches(self, state: Sequence[int] | Array, plans: list[Any], plies: int | None = None) -> list[Decision]:
        words = np.asarray(state)
        if words.shape != (self.game.state_size,) or words.dtype.kind not in "iub":
            raise InputError(f"a state of this game is {self.game.state_size} integers, not {state!r}.")
        with self._lock:
            self._forget()
            return [self._search(words.astype(np.int64), plan, plies) for plan in plans]

    def _plan(self, pruning: Pruning | None) -> tuple[Array, Floats]:
        layers = [] if pruning is None else pruning.layers(self.depth)
        cuts = np.zeros(self.depth + 1, kernels.CUT)
        cuts["width"], cuts["gap"] = self.game.action_count, math.inf
        weights = np.zeros((len(cuts), max((len(prior.weights) for prior, _, _ in layers), default=0)))
        for left, (prior, width, gap) in enumerate(reversed(layers), 2):
            count, address = len(prior.weights), prior.compiled.address if prior.compiled else 0
            cuts[left] = min(width, self.game.action_count), min(prior.plies, left - 1), address, count, gap
            weights[left, :count] = prior.weights
        return cuts, weights

    def _make_table(self, rows: int) -> None:
        width = self.game.state_size + kernels.EXTRA
        memory = np.zeros(rows * width + 8, np.int64)
        table = memory[-memory.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)  # on cache lines
        self._tree = self._tree._replace(table=table)
        self._control["may_grow"] = rows < 2**29 and 4 * table.nbytes < memory_size() / (3 * thread_count())
        self._forget()

    def _forget(self) -> None:
        self._control["generation"] += 1
        self._control["room"] = len(self._tree.table) * 5 // 8

    def _search(self, state: Array, cuts: tuple[Any, Any], plies: int | None) -> Decision:
        control, tree = self._control, kernels.SearchTree(self._control, *cuts, *self._tree[3:])
        control["work"] = control["prior_work"] = 0
        control["visit"] += 1
        tree.slots.fill(-1)
        try:
            for depth in range(1 if self.deepening and not plies else self.depth, self.depth + 1):
                count = _expand().call(state, depth, plies or depth, 0, tree)
        except MemoryError as error:
            if error.args != (kernels.FULL,):
                raise
            self._make_table(4 * len(tree.table))
            return self._search(state, cuts, plies)
        actions, found = tree.actions[0, :count].tolist(), tree.values[0, :count]
        if not actions:
            raise InputError("this state has no legal action.")
        if min(actions) < 0 or max(actions) >= self.game.action_count:
            raise InputError(f"actions must be from 0 to {self.game.action_count - 1}, not {actions}.")
        values = np.full(self.game.action_count, np.nan)
        values[actions] = found
        return Decision(actions[found.argmax()], values, int(control["work"]), int(control["prior_work"]))
