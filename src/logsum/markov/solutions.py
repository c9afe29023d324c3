"""The value of a process for one goal, and the likelihood's derivatives.

With P the choice probabilities, F = P's moves and D the derivative of Q - V:

    dV  = (I - discount F)^-1 sum_a P x
    d2V = (I - discount F)^-1 sum_a P D D'

The log-likelihood is linear in V, so one transposed solve turns the second line into its exact Hessian.
"""

from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints, rows_by
from logsum.core.errors import RangeError
from logsum.markov.linear import Chooser, Diverges, System, Triangular
from logsum.markov.process import Backup, Process

_MOST_NEWTON_STEPS = 300
_SWEEPS_A_STEP = 60  # a Newton step carries news of a better choice one move further; these cost as much, and go far


class Terms(NamedTuple):
    """For some observations."""

    logsums: Floats
    log_likelihoods: Floats
    scores: Floats  # [observation, parameter]
    hessian: Floats  # minus the second derivatives, summed

    @classmethod
    def empty(cls, count: int, parameters: int) -> "Terms":
        return cls(np.empty(count), np.empty(count), np.empty((count, parameters)), np.zeros((parameters, parameters)))


def _hessian(process: Process, visits: Floats, shares: Floats, slopes: Floats) -> Floats:
    return slopes.T * (visits[process.state] * shares) @ slopes


class Stationary:
    """No horizon: one backward sweep where there is no cycle, and otherwise Newton steps on the Bellman equation."""

    def __init__(self, process: Process, alive: Bools, chooser: Chooser) -> None:
        self.process, self.alive, self.chooser = process, alive, chooser
        self._last: Floats | None = None

    def _system(self, shares: Floats) -> System:
        process = self.process
        flows = process.by_state(process.discount * shares) @ process.moves
        return Triangular(flows, process.deciding) if process.acyclic else self.chooser.system(flows)

    def _backup(self, utilities: Floats, values: Floats) -> Backup:
        return self.process.backup(np.where(self.alive[self.process.state], utilities, -np.inf), values)

    def _sweep(self, utilities: Floats, values: Floats, times: int = 1) -> None:
        from logsum.markov.kernels import sweep_in_place

        process, moves = self.process, self.process.moves
        indices = (
            process.first_choice[: process.deciding + 1],
            *(a.astype(np.int64) for a in (moves.indptr, moves.indices)),
        )
        for _ in range(times):
            sweep_in_place(*indices, moves.data, utilities, process.discount, values)

    def values(self, utilities: Floats) -> Floats:
        process, values = self.process, np.where(self.alive, 0.0, -np.inf)
        if process.acyclic:
            self._sweep(utilities, values)
            return values
        if process.discount == 1:  # start from the value of a policy that surely ends: every open choice alike
            evenly = self._backup(np.zeros_like(utilities), values).shares
            values += self._system(evenly).solve((process.by_state(evenly) @ utilities)[:, None])[:, 0]
        elif self._last is not None:
            values = self._last.copy()
        tolerance = max(1e-9, 1e-14 / (1 - process.discount)) if process.discount < 1 else 1e-9
        for _ in range(_MOST_NEWTON_STEPS):
            backup, gap = self._backup(utilities, values), np.zeros(process.size)
            gap[self.alive] = backup.values[self.alive] - values[self.alive]
            size = 1 + np.abs(values[self.alive]).max(initial=0.0)
            if process.discount < 1 and np.abs(gap).max() <= 1e-15 * size:
                break
            step = self._system(backup.shares).solve(gap[:, None])[:, 0]
            values += step
            if self.chooser.mixes_slowly and process.discount < 1 and np.ptp(gap) > 1:
                self._sweep(utilities, values, _SWEEPS_A_STEP)
            if np.abs(step).max() <= tolerance * size and np.ptp(gap[: process.deciding]) <= 1e-7 + 1e-14 * size:
                break
        else:
            raise (
                Diverges
                if process.discount == 1
                else RangeError("at these parameter values the Bellman equation cannot be solved in floating point.")
            )
        self._last = values
        return values

    def terms(self, utilities: Floats, choices: Ints, periods: Ints) -> Terms:
        process = self.process
        backup = self._backup(utilities, self.values(utilities))
        system, states = self._system(backup.shares), process.state[choices]
        _, slopes = process.slopes(backup.shares, system.solve(process.by_state(backup.shares) @ process.features))
        chosen = np.bincount(choices, minlength=len(utilities))
        net = np.bincount(states, minlength=process.size) - process.discount * (chosen @ process.moves)
        hessian = _hessian(process, system.solve(net[:, None], True)[:, 0], backup.shares, slopes)
        return Terms(backup.values[states], backup.log_shares[choices], slopes[choices], hessian)


class FiniteHorizon:
    """One backup a period."""

    def __init__(self, process: Process, goal: int, periods: int) -> None:
        self.process, self.goal, self.periods = process, goal, periods

    def values(self, utilities: Floats) -> Floats:
        """[period, state], with the values after the last decision too."""
        values = np.tile(self.process.end_values(self.goal), (self.periods + 1, 1))
        for period in reversed(range(self.periods)):
            values[period] = self.process.backup(utilities, values[period + 1]).values
        return values

    def terms(self, utilities: Floats, choices: Ints, periods: Ints) -> Terms:
        process, values, states = self.process, self.values(utilities), self.process.state[choices]
        observed = rows_by(periods, self.periods)
        visits = np.zeros_like(values)
        for period, rows in enumerate(observed):
            visits[period] += np.bincount(states[rows], minlength=process.size)
            expected = visits[period, process.state] * process.backup(utilities, values[period + 1]).shares
            net = expected - np.bincount(choices[rows], minlength=len(utilities))
            visits[period + 1] = process.discount * (net @ process.moves)
        size = process.features.shape[1]
        terms = Terms.empty(len(choices), size)
        terms.logsums[:] = values[periods, states]
        value_slopes = np.zeros((process.size, size))
        for period, rows in reversed(list(enumerate(observed))):
            backup = process.backup(utilities, values[period + 1])
            value_slopes, slopes = process.slopes(backup.shares, value_slopes)
            terms.log_likelihoods[rows], terms.scores[rows] = backup.log_shares[choices[rows]], slopes[choices[rows]]
            terms.hessian[:] += _hessian(process, visits[period], backup.shares, slopes)
        return terms
