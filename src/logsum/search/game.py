"""What a user supplies: a game, and a prior that ranks its actions."""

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
    """A game of one player against chance, as functions that Numba can compile. A state is `state_size` integers.

    actions(state, out) -> count: write the legal actions, each from 0 to `action_count` - 1. Ties go to the first.
    step(state, action, seed, stratum, strata) -> (points, over): change `state`, a copy, into its successor.
    move(state, action, seed, after, points, over): in place of `step`, fill in every stratum at once.
    leaf(state) -> value: what a state is worth where the search stops.
    leaves(states, over, values, memory): in place of `leaf`, value all strata that are not over. `memory` is
    `memory_size` integers, zero at first, that the game may use to remember values.
    seed(state, depth) -> seed: the source of a node's draws. By default a hash of both.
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
    """A cheap ranking of a node's actions: by a search of `plies`, by a function, or else in the game's own order.

    score(state, action, seed, strata, weights) -> (score, work): higher is better, and `work` is added to the count.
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
