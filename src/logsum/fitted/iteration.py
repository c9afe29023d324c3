"""This module repeats rounds of fitted value iteration, until the values settle or plainly never will.

Each round sets u <- T(fit(u)), where u [state] holds the values at the sampled states, fit is the approximator and T is
the Bellman operator (Gordon, 1995).

A round's *residual* is the largest change that it makes at the sampled states. If residuals shrink by a factor r a
round, the values are within residual * r / (1 - r) of their limit. With an averager, r is at most the discount, and
that is a bound. With anything else r is only what the last rounds showed.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from logsum.core.arrays import Floats
from logsum.fitted.backup import BellmanOperator
from logsum.fitted.neural import NeuralSpace
from logsum.fitted.space import Averager, Space
from logsum.markov.linear import Chooser, Diverges

CONVERGED, DIVERGED, CYCLING, UNFINISHED = "converged", "diverged", "cycling", "out of iterations"
FEW_DRAWS = "too few draws"
_ROUNDING = 2e-15
_BLOWN_UP = 1e6  # times the most that the rewards could add up to
_TRAINING_STATES, _TRAINING_STEPS = 20_000, 600
_TRAININGS = 8, 150  # the fewest and the most
_STEPS_A_PERIOD = 15
_SWEEPS = 40  # between looks at the rate
_SWEEPS_WORTH_A_SOLVE = 400  # for a large problem; a small one is solved at once


class Rounds(NamedTuple):
    periods: list[tuple[Space, Floats]]  # a space and its backed-up values, for each period or for all
    residuals: list[float]
    status: str
    error_bound: float | None = None


def _memory(discount: float) -> float:
    """Return the number of rounds over which a reward is felt."""
    return 1 / (1 - discount) if discount < 1 else 500


def usual_rounds(discount: float, tolerance: float) -> int:
    """Allow several times the rounds that a contraction needs."""
    return 1000 + int(3 * _memory(discount) * math.log(_memory(discount) / min(tolerance, 0.1)))


def _size(values: Floats) -> float:
    return float(np.abs(values).max())


def solve(
    backup: BellmanOperator, targets: Floats, horizon: int | None, tolerance: float | None, most: int | None
) -> Rounds:
    """Solve by the method that suits the horizon and the approximator."""
    if horizon:
        return backward(backup, targets, horizon)
    method = train if isinstance(backup.space, NeuralSpace) else iterate
    if isinstance(backup.space, Averager) and backup.discount < 1:
        method, tolerance = solve_finite, tolerance or 1e-10
    tolerance = tolerance or 1e-6
    return method(backup, targets, tolerance, most or usual_rounds(backup.discount, tolerance))


def iterate(backup: BellmanOperator, targets: Floats, tolerance: float, most: int) -> Rounds:
    """Repeat the backup, and stop when the values converge, diverge or cycle."""
    discount, window = backup.discount, max(50, min(2000, int(2 * _memory(backup.discount))))
    start = _size(targets)
    ceiling = _BLOWN_UP * (start + backup.largest_reward * _memory(discount))
    residuals: list[float] = []
    sizes: list[float] = []

    def ending(status: str) -> Rounds:
        return Rounds([(backup.space, targets)], residuals, status)

    for done in range(1, most + 1):
        with np.errstate(over="ignore", invalid="ignore"):
            new = backup(targets)
        if not (size := _size(new)) <= ceiling:
            return ending(DIVERGED)
        residuals.append(residual := _size(new - targets))
        sizes.append(size)
        targets, span = new, min(done - 1, 10)
        if residual <= _ROUNDING * size:
            return ending(CONVERGED)
        rate = max((residual / residuals[-1 - span]) ** (1 / span), residual / residuals[-2]) if span else 1
        rate = max(rate, discount if discount < 1 else 0.99)
        # Values that are bound for 0 have no size of their own.
        if residual <= tolerance * (1 - rate) * max(size, tolerance * start):
            return ending(CONVERGED)
        if done % window == 0 and done > window:
            before, lately = residuals[-2 * window : -window], residuals[-window:]
            if max(lately) <= 1e3 * _ROUNDING * size:  # the fit's own rounding
                return ending(CONVERGED)
            drift = abs(max(sizes[-window:]) - max(sizes[-2 * window : -window]))
            if max(before) * (1 - 1e-9) <= max(lately) <= 2 * max(before) and drift <= max(lately):
                return ending(CYCLING)
    last = np.array([residuals, sizes])[:, most // 2 :]
    growing = most >= 10 and last[0, -1] >= last[0, 0] * (1 + 1e-9) and last[1, -1] >= last[1].max() > last[1, 0]
    return ending(DIVERGED if growing else UNFINISHED)


def train(backup: BellmanOperator, targets: Floats, tolerance: float, most: int) -> Rounds:
    """Let a network learn its features between short runs of rounds, and then keep them so that values can settle."""
    backup = replace(backup.keeping_outcomes(), clipped=True)  # a network extrapolates wildly
    network = backup.space
    assert isinstance(network, NeuralSpace) and backup.outcomes
    some = np.random.default_rng(network.seed).permutation(len(targets))[:_TRAINING_STATES]
    outcomes, policy = [each.at(some) for each in backup.outcomes], backup.policy
    part = replace(backup, outcomes=outcomes, policy=None if policy is None else policy[:, some])
    network = network.changed(states=network.states[some], pairs=1, precision=np.dtype(np.float32))
    # New features must be averaged over all outcomes afresh, so a model with many gets fewer and longer trainings.
    count = max(sum(len(each.after) for each in outcomes) / len(some), 1)
    trainings = min(int(np.clip(_TRAININGS[1] * 4 / count, *_TRAININGS)), most // 4)
    rounds = min(math.ceil(3 * _memory(backup.discount) / max(trainings, 1)), most // max(2 * trainings, 1))
    values, residuals = targets[some], []
    for training in range(trainings):
        if network is not part.space:
            part = replace(part, space=network)
        for _ in range(rounds):
            new = part(values)
            residuals.append(_size(new - values))
            values = new
        network = network.trained(values, min(_TRAINING_STEPS // trainings, 15), min(1, 2 - 2 * training / trainings))
    fit, pairs = network.fit(values), math.ceil(16 / max(count, 2))
    network = network.changed(states=backup.space.states, pairs=pairs, precision=np.dtype(float))
    backup = replace(backup, space=network)
    run = iterate(backup, network.values(fit, network.states), tolerance, most - len(residuals))
    return run._replace(residuals=residuals + run.residuals)


def solve_finite(backup: BellmanOperator, targets: Floats, tolerance: float, most: int) -> Rounds:
    """Find an averager's fixed point, which is the value of a finite problem whose moves are the weights.

    Sweeps solve it where they gain fast. Otherwise Newton steps, which for a hard maximum are policy iteration, come
    in between. Either way the last round is a sweep, whose residual gives the bound.
    """
    discount, chooser, start = backup.discount, Chooser(), _size(targets)
    patience = _SWEEPS_WORTH_A_SOLVE * (len(targets) > 3000)
    residuals: list[float] = []
    while True:
        q = backup.action_values(targets)
        new = backup.state_values(q)
        residuals.append(residual := _size(new - targets))
        size = _size(new)
        goal = max(tolerance * (1 - discount) * max(size, tolerance * start), _ROUNDING * size)
        if residual <= goal or len(residuals) == most:
            bound = (discount * residual + _ROUNDING * size) / (1 - discount)
            return Rounds([(backup.space, new)], residuals, CONVERGED if residual <= goal else UNFINISHED, bound)
        # Where episodes end, residuals collapse without warning. So sweeps first get as long as solving would take.
        if len(residuals) % _SWEEPS == 0 and len(residuals) >= patience:
            rate = min(residual / residuals[-11], 1) ** 0.1
            if residual * rate**patience > goal:
                new = _newton_step(backup, chooser, q, targets, new)
        targets = new


def _newton_step(backup: BellmanOperator, chooser: Chooser, q: Floats, targets: Floats, new: Floats) -> Floats:
    space, shares = backup.space, backup.discount * backup.shares(q)
    assert isinstance(space, Averager)
    action, state = np.nonzero(shares)
    picked = sparse.csr_array((shares[action, state], (state, action * len(new) + state)), (len(new), q.size))
    moves = picked @ sparse.vstack(backup.ahead.blocks, format="csr")
    try:
        system = chooser.system(moves if space.pooling is None else space.pooling @ moves)
        return new + moves @ system.solve(space.fit(new - targets)[:, None])[:, 0]
    except Diverges:  # the discount is within rounding of 1
        return new


def backward(backup: BellmanOperator, targets: Floats, horizon: int) -> Rounds:
    """Back up each period's values from the next one's, starting with those after the last decision."""
    if isinstance(backup.space, NeuralSpace):
        backup = backup.keeping_outcomes()
    ceiling = 10 * (_size(targets) + backup.largest_reward * horizon)
    periods: list[tuple[Space, Floats]] = []
    residuals: list[float] = []
    while True:
        if isinstance(backup.space, NeuralSpace):
            backup = replace(backup, space=backup.space.trained(targets, _STEPS_A_PERIOD))
        periods.insert(0, (backup.space, targets))
        if len(periods) > horizon:
            status = CONVERGED if _size(targets) <= ceiling else DIVERGED
            return Rounds(periods, residuals, status, 0.0 if isinstance(backup.space, Averager) else None)
        with np.errstate(over="ignore", invalid="ignore"):
            new = backup(targets)
        if not _size(new) <= _BLOWN_UP * ceiling:
            return Rounds(periods[:1] * (horizon + 1 - len(periods)) + periods, residuals, DIVERGED)
        residuals.append(_size(new - targets))
        targets = new
