"""Certain moves and no discount. Z = exp(V) then solves (I - M) Z = [the goal], with M = exp(u) on the moves, and
one factorisation serves every goal (Fosgerau, Frejinger and Karlström, 2013)."""

import numpy as np
from scipy import sparse

from logsum.core.arrays import Bools, Floats, Ints
from logsum.markov.linear import Factorised
from logsum.markov.process import ANY_END, Process
from logsum.markov.solutions import Terms

_RANGE = 1e200  # of Z; a goal with values beyond it is left to the solver that works in logs
LARGEST_UTILITY = 200.0


class Routes:
    def __init__(self, process: Process, utilities: Floats, relevant: Bools) -> None:
        """Raises Diverges if the value does not exist. Only the `relevant` states have a say in that."""
        self.process, self.utilities, self.target = process, utilities, process.moves.indices
        self.weights = np.exp(utilities) * (relevant[process.state] & relevant[self.target])
        self.system = Factorised(self._matrix(self.weights))
        self.slope_matrices = [self._matrix(self.weights * feature) for feature in process.features.T]

    def _matrix(self, entries: Floats) -> sparse.csr_array:
        return sparse.csr_array((entries, self.target, self.process.first_choice), (self.process.size,) * 2)

    def exps(self, goals: Ints, alive: Bools) -> tuple[Floats, Bools]:
        """Z as [state, goal], and for which goals it can be trusted."""
        ends = np.zeros((self.process.size, len(goals)))
        ends[self.process.deciding :, goals == ANY_END] = 1
        ends[goals, np.arange(len(goals))] += goals != ANY_END
        exps = self.system.solve(ends)
        return exps, ((exps < _RANGE) & ((exps > 1 / _RANGE) | ~alive)).all(axis=0)

    def terms(self, exps: Floats, choices: Ints, column: Ints) -> Terms:
        """For observations whose goals are these columns of `exps`."""
        process, features = self.process, self.process.features
        here, there = (process.state[choices], column), (self.target[choices], column)
        net = np.zeros_like(exps)  # along a whole route, all but its two ends cancel
        np.add.at(net, here, 1)
        np.add.at(net, there, -1)
        cells = np.nonzero(net)
        counts = net[cells]
        net[cells] /= exps[cells]
        masses = self.system.solve(net, transposed=True)
        slopes, pulls = np.empty((2, features.shape[1], *exps.shape))
        for slope, pull, matrix in zip(slopes, pulls, self.slope_matrices, strict=True):
            slope[:], pull[:] = self.system.solve(matrix @ exps), matrix.T @ masses

        def value_slopes(cells: tuple[Ints, ...]) -> Floats:
            return (slopes[:, cells[0], cells[1]] / exps[cells]).T

        flows = self.weights * np.vecdot(masses[process.state], exps[self.target])
        across, means = np.tensordot(pulls, slopes, ([1, 2], [1, 2])), value_slopes(cells)
        hessian = features.T * flows @ features + across + across.T - means.T * counts @ means
        scores = features[choices] + value_slopes(there) - value_slopes(here)
        return Terms(
            np.log(exps[here]), self.utilities[choices] + np.log(exps[there]) - np.log(exps[here]), scores, hessian
        )
