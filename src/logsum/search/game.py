"""A user supplies a game, and may supply a prior that ranks its actions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numba import types

from logsum.core.arrays import Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.search.native import Native, native

INT, FLOAT = types.int64, types.float64
INTS, FLOATS, FLAGS, STATES = INT[::1], FLOAT[::1], types.boolean[::1], INT[:, ::1]
SIGNATURES = {
    "actions": INT(INTS, INTS),
    "seed": INT(INTS, INT),
    "step": types.Tuple((FLOAT, types.boolean))(INTS, INT, INT, INT, INT),
    "move": types.none(INTS, INT, INT, STATES, FLOATS, FLAGS),
    "leaf": FLOAT(INTS),
    "leaves": types.none(STATES, FLAGS, FLOATS, INTS),
}
SCORE = types.Tuple((FLOAT, INT))(INTS, INT, INT, INT, FLOATS)


@dataclass(frozen=True, kw_only=True)
class Game:
    """This is a game of one player against chance, given as functions that Numba can compile.

    Parameters
    ----------
    state_size : int
        The number of 64-bit integers in a state.
    action_count : int
        Actions are numbers from 0 to `action_count` - 1.
    actions : callable
        `actions(state, out)` writes the legal actions and returns their number. Ties go to the first.
    step : callable
        `step(state, action, seed, stratum, strata)` changes `state`, a copy, into its successor. It returns the points
        and whether the game is over.
    move : callable
        In place of `step`, `move(state, action, seed, after, points, over)` fills in every stratum at once.
    leaf : callable
        `leaf(state)` returns what a state is worth where the search stops.
    leaves : callable
        In place of `leaf`, `leaves(states, over, values, memory)` values all the strata that are not over.
    seed : callable, optional
        `seed(state, depth)` returns the source of a node's draws. By default it is a hash of both.
    end_value : float
        Added to the points of a move that ends the game.
    memory_size : int
        The number of integers in `memory`, zero at first, in which `leaves` may remember values.

    Examples
    --------
    >>> from logsum import search
    >>> def actions(state, out):
    ...     out[0], out[1] = 0, 1
    ...     return 2
    >>> def step(state, action, seed, stratum, strata):  # take 3 points, or roll a die for them
    ...     return search.roll(6, seed, 0, stratum, strata) if action else 3, False
    >>> game = search.Game(state_size=1, action_count=2, actions=actions, step=step, leaf=lambda state: 0)
    >>> search.Search(game, depth=1, strata=6).decide([0]).action
    1
    """

    state_size: int
    action_count: int
    actions: Callable[..., Any]
    step: Callable[..., Any] | None = None
    move: Callable[..., Any] | None = None
    leaf: Callable[..., Any] | None = None
    leaves: Callable[..., Any] | None = None
    seed: Callable[..., Any] | None = None
    end_value: float = 0.0  # added to the points of a move that ends the game
    memory_size: int = 0

    def __post_init__(self) -> None:
        whole_number("state_size", self.state_size)
        whole_number("action_count", self.action_count)
        whole_number("memory_size", self.memory_size, 0)
        if not isinstance(self.end_value, Real) or not math.isfinite(self.end_value):
            raise InputError(f"end_value must be a finite number, not {self.end_value!r}.")
        if self.actions is None:
            raise InputError("a game needs the function actions.")
        for one, other in ("step", "move"), ("leaf", "leaves"):
            if (getattr(self, one) is None) == (getattr(self, other) is None):
                raise InputError(f"a game needs either {one} or {other}, and not both.")

    @cached_property
    def compiled(self) -> dict[str, Native]:
        given = {name: getattr(self, name) for name in SIGNATURES}
        return {name: native(function, SIGNATURES[name]) for name, function in given.items() if function is not None}


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior ranks a node's actions cheaply. Without arguments, it keeps the game's own order.

    Parameters
    ----------
    score : callable, optional
        `score(state, action, seed, strata, weights)` returns a score, of which higher is better, and the work to count.
    weights : list of float
        Passed to `score`.
    plies : int
        In place of `score`, rank by a search of this depth.

    Examples
    --------
    >>> from logsum import search
    >>> search.Prior(plies=1).plies
    1
    """

    score: Callable[..., Any] | None = None
    weights: Sequence[float] | Floats = ()
    plies: int = 0

    def __post_init__(self) -> None:
        if whole_number("plies", self.plies, 0) and self.score is not None:
            raise InputError("a prior has either a score or plies, and not both.")
        weights = np.asarray(self.weights)
        if weights.ndim != 1 or weights.dtype.kind not in "iuf" or not np.isfinite(weights).all():
            raise InputError("a prior's weights must be a list of finite numbers.")

    @cached_property
    def compiled(self) -> Native | None:
        return None if self.score is None else native(self.score, SCORE)
