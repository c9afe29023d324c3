"""This module calls the user's `step`, and checks what comes back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from logsum.core.arrays import Array, Floats, Ints, evenly
from logsum.core.checks import finite_numbers, numbers, probabilities
from logsum.core.errors import InputError
from logsum.fitted.stratified import Stratified

Step = Callable[[Floats, Any, np.random.Generator], Any]
_TRIED_STATES = 100
_RETURNS = "(next_states, rewards, done), or a list of (probability, next_states, rewards, done)"


def as_states(given: Any, columns: int | None = None, name: str = "states") -> Floats:
    """Return [state, column]. A flat array is a column, or one state where states have several columns."""
    states = finite_numbers(name, given)
    if states.ndim < 2:
        states = states.reshape((-1, 1) if columns in (None, 1) else (1, -1))
    if states.ndim > 2 or states.shape[1] != (columns or max(states.shape[1], 1)) or not (columns or len(states)):
        raise InputError(f"{name} must have the shape (n, {columns or 'd'}), not {np.shape(given)}.")
    return states


def as_actions(given: Any) -> list[Any]:
    if not isinstance(given, Integral) and (isinstance(given, str) or not np.iterable(given)):
        raise InputError(f"actions must be a list of actions, or their number, not {given!r}.")
    if not (actions := list(range(int(given)) if isinstance(given, Integral) else given)):
        raise InputError("there must be at least one action.")
    return actions


def action_array(actions: list[Any]) -> Array:
    """Return an array of numbers, text or vectors if the actions are all of one such kind, and otherwise of objects."""
    if len({(isinstance(action, str), np.asarray(action, object).shape) for action in actions}) == 1:
        array = np.array(actions)
        if array.dtype.kind != "U" or isinstance(actions[0], str):
            return array
    return np.fromiter(actions, object)


class Outcomes(NamedTuple):
    """These are the results of one action at some states. Outcomes that end the episode have no row in `after`."""

    rewards: Floats  # [state] expected; -inf where the action is unavailable
    after: Floats  # [outcome, column]
    chances: sparse.csc_array  # [state, outcome]

    def at(self, states: Ints) -> "Outcomes":
        """Keep the outcomes of some of the states."""
        chances = self.chances[states]
        kept = np.flatnonzero(np.diff(chances.indptr))
        return Outcomes(self.rewards[states], self.after[kept], chances[:, kept])

    def on_either_side(self, shifts: Floats) -> "Outcomes":
        """Split each outcome into pairs, moved forward and back by its state's `shifts` [pair, state, column]."""
        own = np.concatenate([shifts, -shifts])[:, self.chances.indices]
        chances = sparse.hstack([self.chances / len(own)] * len(own), format="csc")
        return Outcomes(self.rewards, (self.after + own).reshape(-1, self.after.shape[1]), chances)


@dataclass(frozen=True)
class StepModel:
    step: Step
    actions: list[Any]
    draws: int
    seed: int
    drew: set[bool] = field(default_factory=set, compare=False)  # holds True once `step` has used its generator

    def seems_random(self, states: Floats) -> bool:
        """Try `step` twice on a few states, which also finds one that has a random generator of its own."""
        some = evenly(states, min(len(states), _TRIED_STATES))
        for action in self.actions:
            with suppress(Exception):  # the fit itself reports faults, and may call `step` with all states only
                one, other = (_gathered(some, replace(self, draws=1)._branches(some, action)) for _ in range(2))
                if self.drew or not (
                    np.array_equal(one.rewards, other.rewards) and np.array_equal(one.after, other.after)
                ):
                    return True
        return False

    def outcomes(self, states: Floats) -> Iterator[Outcomes]:
        """Yield each action's outcomes. All get the same random numbers, so that luck does not pick the best."""
        for action in self.actions:
            try:
                yield _gathered(states, self._branches(states, action))
            except InputError as error:
                raise InputError(f"step, for action {action}: {error}") from None

    def _branches(self, states: Floats, action: Any) -> list[Any]:
        rng, branches = Stratified(self.seed, self.draws), []
        for draw in range(self.draws):
            drawn = self.step(states.copy(), action, rng.begin(draw))
            if rng.used:
                self.drew.add(True)
            if isinstance(drawn, list | tuple) and drawn and all(isinstance(b, tuple) and len(b) == 4 for b in drawn):
                if not rng.used:
                    return list(drawn)
            elif isinstance(drawn, list | tuple) and len(drawn) == 3:
                drawn = [(1.0, *drawn)]
            else:
                raise InputError(f"it must return {_RETURNS}.")
            # The arrays are copied, in case `step` reuses them.
            branches += [(numbers("probability", p) / self.draws, *map(np.array, rest)) for p, *rest in drawn]
        return branches


def per_state(name: str, given: Any, count: int) -> Floats:
    values = numbers(name, given)
    if values.shape not in ((), (count,), (count, 1)):
        raise InputError(f"{name} must have one entry for each of the {count:,} states, not the shape {values.shape}.")
    return np.full(count, values) if values.ndim == 0 else values.reshape(count)


def _next_states(given: Any, shape: tuple[int, ...]) -> Floats:
    after = numbers("next_states", given)
    if after.shape != shape and (*after.shape, 1) != shape:
        raise InputError(f"next_states must have the shape of the states, {shape}, not {after.shape}.")
    return after.reshape(shape)


def _gathered(states: Floats, branches: list[Any]) -> Outcomes:
    count = len(states)
    chances, rewards, done = (
        np.array([per_state(name, branch[part], count) for branch in branches])
        for name, part in (("probability", 0), ("rewards", 2), ("done", 3))
    )
    after = np.array([_next_states(branch[1], states.shape) for branch in branches])
    chances = probabilities("the outcomes' probabilities", chances.T).T
    chances = chances / chances.sum(axis=0)
    rewards = np.where(chances > 0, rewards, 0)
    _refuse(states, np.nonzero(~(rewards < np.inf))[1], "a reward is NaN or +inf. Give -inf for an unavailable action")
    expected = (chances * rewards).sum(axis=0)
    goes_on = np.flatnonzero((chances > 0) & (done == 0) & (expected > -np.inf))
    after, owner = after.reshape(-1, states.shape[1]).take(goes_on, axis=0), goes_on % max(count, 1)
    if not np.isfinite(after).all():
        _refuse(states, owner[~np.isfinite(after).all(axis=1)], "a next state is NaN or infinite")
    # Products inherit these short indices, and the sweeps are bound by memory.
    entries = chances.take(goes_on), owner.astype(np.int32), np.arange(len(owner) + 1, dtype=np.int32)
    return Outcomes(expected, after, sparse.csc_array(entries, (count, len(owner))))


def _refuse(states: Floats, faulty: Ints, fault: str) -> None:
    if len(faulty):
        raise InputError(f"at the state {states[faulty[0]].tolist()}, {fault}.")
