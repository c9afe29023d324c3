"""A process with the goals that its persons have: picks the way to solve it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints, ranges, rows_by
from logsum.core.errors import BEYOND_PRECISION, LARGEST_LOGSUM, InputError, RangeError
from logsum.markov.existence import explain_divergence
from logsum.markov.linear import Chooser, Diverges
from logsum.markov.process import ANY_END, Process, reached
from logsum.markov.routes import LARGEST_UTILITY, Routes
from logsum.markov.solutions import FiniteHorizon, Stationary, Terms
from logsum.run.progress import tracked
from logsum.run.threads import in_order, memory_size, thread_count

_GOALS_AT_ONCE = 32


class MarkovModel:
    def __init__(self, process: Process, goals: Ints, starts: Ints) -> None:
        """`goals` are the distinct ones. States that cannot be reached from `starts` play no part."""
        self.process, self.goals = process, goals
        if process.horizon and 24 * process.horizon * process.size > memory_size():
            raise InputError(
                f"markov.horizon: {process.horizon:,} periods of {process.size:,} states do not fit in memory."
            )
        if process.may_diverge and process.deciding == process.size:
            raise InputError(
                "every state has choices, so the process runs in a cycle for ever, and without a discount its value "
                "does not exist. Give [markov] a discount below 1 or a horizon, or add an end."
            )
        self.by_routes = process.certain and process.discount == 1 and process.horizon is None
        self.by_routes &= not process.acyclic or len(goals) > _GOALS_AT_ONCE
        self._starts, chooser = np.unique(starts), Chooser()
        self.solvers: list[Stationary | FiniteHorizon] = [
            FiniteHorizon(process, goal, process.horizon)
            if process.horizon
            else Stationary(process, self.alive[:, index], chooser)
            for index, goal in enumerate(goals.tolist())
        ]

    @cached_property
    def alive(self) -> Bools:
        """[state, goal] where there is no horizon."""
        process, graph = self.process, self.process.graph(np.ones(len(self.process.state), bool))
        backward = graph.T.tocsr()

        def of_goal(goal: int) -> Bools:
            return reached(backward, np.array([goal])) if self.by_routes and goal != ANY_END else process.alive(goal)

        alive = np.array([of_goal(goal) for goal in self.goals.tolist()], bool).reshape(-1, process.size).T
        return alive & reached(graph, self._starts)[:, None] if process.may_diverge else alive

    def is_alive(self, states: Ints, goal: Ints, periods: Ints) -> Bools:
        """Whether V is above -inf. `goal` indexes `goals`."""
        if not self.process.horizon:
            return self.alive[states, goal]
        alive, nothing = np.zeros(len(states), bool), np.zeros(len(self.process.state))
        for solver, rows in zip(self.solvers, rows_by(goal, len(self.goals)), strict=False):
            alive[rows] = solver.values(nothing)[periods[rows], states[rows]] > -np.inf
        return alive

    def is_open(self, choices: Ints, goal: Ints, periods: Ints) -> Bools:
        """Whether these choices have a probability above 0."""
        moves = self.process.moves[choices]
        row = np.repeat(np.arange(len(choices)), np.diff(moves.indptr))
        return np.bincount(row, ~self.is_alive(moves.indices, goal[row], periods[row] + 1), len(choices)) == 0

    def _routes(self, utilities: Floats) -> Routes | None:
        usable = self.by_routes and utilities.max() < LARGEST_UTILITY
        return Routes(self.process, utilities, self.alive.any(axis=1)) if usable else None

    def _chunks(self) -> list[Ints]:
        return np.array_split(
            np.arange(len(self.goals)), -(-len(self.goals) // (_GOALS_AT_ONCE if self.by_routes else 1))
        )

    def _explained(self, utilities: Floats) -> RangeError:
        return RangeError(explain_divergence(self.process, utilities, self.alive.any(axis=1)))

    def is_well_within_range(self, theta: Floats) -> bool:
        """Whether the value exists, and the quick way to it works."""
        try:
            utilities = self.process.utilities(theta)
            if routes := self._routes(utilities):
                return all(routes.exps(self.goals[chunk], self.alive[:, chunk])[1].all() for chunk in self._chunks())
            return not self.by_routes and all(solver.values(utilities).size for solver in self.solvers)
        except RangeError:
            return False

    def values(self, theta: Floats) -> Iterator[tuple[Ints, Floats]]:
        """Some goals at a time: their indices, and V as [goal, period, state]."""
        utilities = self.process.utilities(theta)
        try:
            routes = self._routes(utilities)
            for chunk in self._chunks():
                exps, trusted = (
                    routes.exps(self.goals[chunk], self.alive[:, chunk]) if routes else (None, [False] * len(chunk))
                )
                with np.errstate(divide="ignore"):
                    values = [
                        np.log(exps[:, column])
                        if exps is not None and trusted[column]
                        else self.solvers[index].values(utilities)
                        for column, index in enumerate(chunk)
                    ]
                yield chunk, np.array(values).reshape(len(chunk), -1, self.process.size)
        except Diverges:
            raise self._explained(utilities) from None

    def _by_goal(self, theta: Floats, goal: Ints) -> Iterator[tuple[Ints, Floats]]:
        """For each goal, the rows that have it and V as [period, state]."""
        rows = rows_by(goal, len(self.goals))
        for chunk, values in self.values(theta):
            yield from zip((rows[index] for index in chunk), values, strict=True)

    def values_at(self, theta: Floats, states: Ints, goal: Ints, periods: Ints) -> Floats:
        found = np.empty(len(states))
        for rows, values in self._by_goal(theta, goal):
            found[rows] = values[periods[rows], states[rows]]
        if not np.abs(found).max() <= LARGEST_LOGSUM:
            raise RangeError(BEYOND_PRECISION)
        return found

    def expected_actions(
        self, theta: Floats, states: Ints, goal: Ints, periods: Ints, cell: Ints, cells: int
    ) -> Floats:
        """[cell, action] summed over these visits to states."""
        process, utilities = self.process, self.process.utilities(theta)
        expected, sizes = np.zeros((cells, len(process.action_ids))), np.diff(process.first_choice)
        for rows, values in self._by_goal(theta, goal):
            for period in np.unique(periods[rows]).tolist():
                own = rows[periods[rows] == period]
                shares = process.backup(utilities, values[period + bool(process.horizon)]).shares
                choices = ranges(process.first_choice[states[own]], sizes[states[own]])
                np.add.at(expected, (cell[own].repeat(sizes[states[own]]), process.action[choices]), shares[choices])
        return expected

    def terms(self, theta: Floats, choices: Ints, goal: Ints, periods: Ints) -> Terms:
        utilities, size = self.process.utilities(theta), len(theta)
        observed = rows_by(goal, len(self.goals))

        def solve(chunk: Ints) -> list[tuple[Ints, Terms]]:
            found = []
            if routes:
                exps, trusted = routes.exps(self.goals[chunk], self.alive[:, chunk])
                rows = np.concatenate([observed[0][:0], *(observed[index] for index in chunk[trusted])])
                columns = np.searchsorted(chunk[trusted], goal[rows])
                found.append((rows, routes.terms(np.ascontiguousarray(exps[:, trusted]), choices[rows], columns)))
                chunk = chunk[~trusted]
            for index in chunk.tolist():
                rows = observed[index]
                found.append((rows, self.solvers[index].terms(utilities, choices[rows], periods[rows])))
            return found

        whole = Terms.empty(len(choices), size)
        try:
            routes, chunks = self._routes(utilities), self._chunks()
            for found in tracked(in_order(solve, chunks, thread_count()), len(chunks)):
                for rows, terms in found:
                    whole.logsums[rows], whole.log_likelihoods[rows], whole.scores[rows] = terms[:3]
                    whole.hessian[:] += terms.hessian
        except Diverges:
            raise self._explained(utilities) from None
        if not np.abs(whole.logsums).max() <= LARGEST_LOGSUM:
            raise RangeError(BEYOND_PRECISION)
        return whole
