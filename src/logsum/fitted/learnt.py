"""This module learns transitions from logged rows.

    outcome j at (s, a) = trend(s, a) + e(j),    e(j) = logged result of row j - trend(s_j, a_j)

A result [row, column] is the next state and the reward, and j runs over the rows nearest to the state s.
A polynomial gives the trend of the reward and of the next state, and what it leaves unexplained at the nearest rows
gives the outcomes around that trend. So noise may have any shape, and may differ from place to place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from logsum.core.arrays import Bools, Floats, evenly
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import InputError
from logsum.fitted.local import nearest
from logsum.fitted.model import as_states, per_state
from logsum.fitted.regression import Polynomial
from logsum.fitted.space import Standardiser
from logsum.run.threads import using_threads

_HIGHEST_DEGREE, _MOST_TERMS, _ROWS_A_TERM = 8, 130, 4
_TREND_ROWS = 20_000
_MOST_OUTCOMES = 256


class _Trend:
    """This fits each column of the targets with the polynomial that best predicts a row from the others."""

    def __init__(self, inputs: Floats, targets: Floats) -> None:
        some = np.random.default_rng(0).permutation(len(inputs))[:_TREND_ROWS]
        inputs, targets, self.range = inputs[some], targets[some], (inputs.min(axis=0), inputs.max(axis=0))
        fits, errors = [], []
        for degree in range(_HIGHEST_DEGREE + 1):
            if degree and Polynomial(degree).terms(inputs.shape[1]) > min(_MOST_TERMS, len(inputs) / _ROWS_A_TERM):
                break
            space = Polynomial(degree).on(inputs)
            design, fit = space.features(inputs), space.fit(targets)
            leverage = np.minimum(np.einsum("ij,ji->i", design, space.projection), 1 - 1e-6)
            errors.append((((targets - design @ fit) / (1 - leverage[:, None])) ** 2).mean(axis=0))
            fits.append((space.basis, fit))
        self.error, best = np.min(errors, axis=0), np.argmin(errors, axis=0)
        self.fits = [(basis, fit * (best == degree)) for degree, (basis, fit) in enumerate(fits) if degree in best]

    def __call__(self, inputs: Floats) -> Any:
        return sum(basis(np.clip(inputs, *self.range)) @ fit for basis, fit in self.fits)


def _with_action(states: Floats, action: Any) -> Floats:
    return np.hstack([states, np.tile(np.ravel(action), (len(states), 1))])


def _blended(own: _Trend, joint: _Trend, jointly: Bools, action: Any, states: Floats) -> Floats:
    return np.where(jointly, joint(_with_action(states, action)), own(states))


class _Rows:
    def __init__(self, inputs: Floats, results: Floats, trend: Callable[[Floats], Floats], neighbours: int) -> None:
        """Keep the logged rows. Each of `results` is the next state, the reward and done."""
        self.scaled, self.trend = Standardiser(inputs), trend
        rows, self.repeats = np.unique(np.hstack([inputs, results]), axis=0, return_counts=True)
        inputs, self.logged, self.done = rows[:, : inputs.shape[1]], rows[:, inputs.shape[1] : -1], rows[:, -1]
        self.tree, self.residuals = KDTree(self.scaled(inputs)), self.logged - trend(inputs)
        self.neighbours = min(neighbours, len(rows))
        at_one_state = np.unique(inputs, axis=0, return_counts=True)[1].max()
        self.count = max(self.neighbours, min(int(at_one_state), _MOST_OUTCOMES))
        # Where the trend is right, the mean residual nearby is noise, which the best action would seek out. So only
        # the part of it is kept that surely predicts a row's own residual.
        probes = evenly(np.arange(len(rows)), min(len(rows), 5000))
        found = nearest(self.tree, self.tree.data[probes], min(neighbours + 1, len(rows)))[1]
        others = (self.residuals[found] * (found != probes[:, None])[..., None]).mean(axis=1)
        products = others * self.residuals[probes]
        sure = products.sum(axis=0) > 2 * np.sqrt((products**2).sum(axis=0))
        self.noise = 1 - sure * np.minimum(products.sum(axis=0) / np.where(sure, (others**2).sum(axis=0), 1), 1)

    def outcomes(self, inputs: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the chances, the next states with their rewards, and done, each by [state, outcome]."""
        distances, found = nearest(self.tree, self.scaled(inputs), self.count)
        own = self.repeats[found] * (distances == 0)
        # A state that was logged again and again speaks for itself.
        revisited = own.sum(axis=1, keepdims=True) > 1
        weights = np.where(revisited, own, self.repeats[found] * (np.arange(self.count) < self.neighbours))
        chances, residuals = weights / weights.sum(axis=1, keepdims=True), self.residuals[found]
        centre = self.trend(inputs) - self.noise * np.einsum("so,soc->sc", chances, residuals)
        results = np.where(revisited[..., None], self.logged[found], centre[:, None] + residuals)
        return chances, results, self.done[found]


class LearntStep:
    """This is a `step` with weighted outcomes. `actions` are those logged, or None where they are continuous."""

    def __init__(self, models: dict[Any, _Rows] | _Rows, next_states: Floats) -> None:
        self.actions, self._models = list(models) if isinstance(models, dict) else None, models
        self._range = next_states.min(axis=0), next_states.max(axis=0)

    def __call__(self, states: ArrayLike, action: Any, rng: Any = None) -> list[tuple[Floats, Floats, Floats, Floats]]:
        states = as_states(states, len(self._range[0]))
        if not isinstance(self._models, dict):
            inputs = _with_action(states, finite_numbers("the action", action))
            chances, results, done = self._models.outcomes(as_states(inputs, self._models.tree.m, "(state, action)"))
        elif (key := tuple(action) if np.ndim(action) else action) in self._models:
            chances, results, done = self._models[key].outcomes(states)
        else:
            raise InputError(f"no logged row has the action {action}.")
        after = np.clip(results[..., :-1], *self._range).swapaxes(0, 1)
        return list(zip(chances.T, after, results[..., -1].T, done.T, strict=True))


@using_threads(None)
def learn_step(
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    done: ArrayLike = False,
    *,
    neighbours: int = 12,
) -> LearntStep:
    """Learn a model from logged transitions, to pass to `fit_values` as its `step`.

    Parameters
    ----------
    states, next_states : array (n, d)
        The states before and after each transition.
    actions : array (n,) or (n, k)
        The actions taken, as numbers, text or vectors.
    rewards : array (n,)
        The rewards received.
    done : bool or array (n,)
        Whether each transition ended its episode.
    neighbours : int
        The number of nearest rows whose residuals are the outcomes at a state.

    Returns
    -------
    callable
        A `step`. Its attribute `actions` lists the logged actions, and is None if they are continuous.

    Examples
    --------
    >>> from logsum.fitted import Neighbours, fit_values, learn_step
    >>> step = learn_step([0, 0, 1, 1], ["go"] * 4, [1, 1, 5, 5], [1, 1, 1, 1], done=[0, 0, 1, 1])
    >>> fit_values(step, step.actions, [0, 1], Neighbours(1), discount=1).value([0, 1])
    array([6., 5.])
    """
    states, taken, neighbours = as_states(states), np.asarray(actions), whole_number("neighbours", neighbours)
    after, count = as_states(next_states, states.shape[1], "next_states"), len(states)
    if len(after) != count or taken.shape[:1] != (count,) or taken.ndim > 2:
        raise InputError(f"there are {count:,} states, {len(after):,} next states and actions of shape {taken.shape}.")
    ends = [finite_numbers(name, per_state(name, v, count)) for name, v in (("rewards", rewards), ("done", done))]
    results, members, joint = np.column_stack([after, *ends]), dict[Any, list[int]](), None
    for row, action in enumerate(taken.tolist()):
        members.setdefault(tuple(action) if taken.ndim > 1 else action, []).append(row)
    if taken.dtype.kind in "iuf":
        inputs = np.column_stack([states, finite_numbers("actions", taken)])
        joint = _Trend(inputs, results[:, :-1])
        if taken.dtype.kind == "f" and len(members) > max(count / neighbours, neighbours):
            return LearntStep(_Rows(inputs, results, joint, neighbours), after)
    own = {action: _Trend(states[rows], results[rows, :-1]) for action, rows in members.items()}
    trends: dict[Any, Callable[[Floats], Floats]] = dict(own)
    if joint:  # actions that are numbers share a trend, in the columns where that predicts better
        jointly = joint.error < sum(own[action].error * len(rows) for action, rows in members.items()) / count
        trends = {action: partial(_blended, trend, joint, jointly, action) for action, trend in own.items()}
    known = sorted(members, key=None if joint else str)
    return LearntStep({a: _Rows(states[members[a]], results[members[a]], trends[a], neighbours) for a in known}, after)
