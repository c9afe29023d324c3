"""A day-plan model, ready to solve: logsums, expected features, drawn plans and the features of given plans."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints, Members
from logsum.core.formula.tree import variable
from logsum.core.streams import open_stream
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, SLACK, coefficients, columns_of
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels.arguments import ACTIVITY, BY_MODE, DEPART, DESTINATION, IN_TOUR, ORIGIN, PLAN
from logsum.dayplan.kernels.features import STAY_COLUMNS, add_stay_features, list_stays
from logsum.dayplan.sweep.audit import audit
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.plans import Plans
from logsum.dayplan.sweep.schedule import Task, schedule
from logsum.dayplan.sweep.solver import Draws, Solved, Solver, Workspaces
from logsum.io.ids import stream_keys
from logsum.run.cluster import current_cluster
from logsum.run.progress import tracked

Result = TypeVar("Result")


class DayPlanModel:
    def __init__(self, region: Region, audited: bool = False) -> None:
        self.region, self.engine = region, Engine(region)
        self.workspaces = Workspaces(self.engine.vectors)
        self.group_count = len(self.engine.persons)
        self.columns = len(region.spec.parameters.free) + EXTRA_COLUMNS
        self._trip_columns = [columns_of(mode.utility, region.spec.parameters) for mode in region.spec.modes]
        if not audited:
            audit(self.engine, self.workspaces, self._everyone)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine gets the inputs, and builds its own."""
        return DayPlanModel, (self.region, True)

    @cached_property
    def _everyone(self) -> list[Task]:
        return schedule(self.engine, np.ones(self.group_count, bool))

    def tasks_for(self, persons: Ints) -> list[Task]:
        chosen = np.bincount(self.engine.group_of[persons], minlength=self.group_count) > 0
        return self._everyone if chosen.all() else schedule(self.engine, chosen)

    def sweep(
        self,
        finish: Callable[[Solved], Result],
        theta: Floats,
        tasks: list[Task],
        masses: Floats | None = None,
        draws: Draws | None = None,
        every_flow: bool = False,
    ) -> Iterator[Result]:
        """On the cluster if there is one, so `finish` must do nothing but return its result."""

        def solver() -> Solver:
            return Solver(self.engine, self.workspaces, coefficients(theta), masses, draws, every_flow)

        def prepare() -> Callable[[Task], Result]:
            solve = solver().solve
            return lambda task: finish(solve(task))

        if (cluster := current_cluster()) is None:
            return solver().map(finish, tasks)
        cluster.settle(self)
        return tracked(cluster.map(prepare, tasks), len(tasks))

    def has_plan(self, persons: Ints) -> Bools:
        """Whether any day at all is feasible."""
        feasible = np.ones(self.group_count, bool)
        solver = Solver(self.engine, self.workspaces, np.zeros(self.columns))
        for groups, logsums in solver.map(lambda s: (s.task.groups, s.logsums), self.tasks_for(persons)):
            feasible[groups] = logsums > -np.inf
        return feasible[self.engine.group_of[persons]]

    def expected_features(self, solved: Solved) -> Floats:
        features = solved.personal_links.copy()
        if solved.flows:
            solved.tables.add_expected(solved.flows, features)
            solved.network.add_expected(solved.flows.links, features)
        return features

    def term_sizes(self) -> Floats:
        """For each parameter, the largest value of its terms for the first persons, or 1 where there is none."""
        sizes, task = np.zeros(self.columns), self._everyone[0]
        for block in self.engine.tables(0).blocks:
            np.maximum.at(sizes, block.columns, np.abs(block.values).max(axis=tuple(range(len(block.shape)))))
        for table in self.engine.network(task.structure, task.width).tables:
            for column, values in (*table.shared, *table.personal_terms(self.engine.persons[task.groups[0]], [])):
                sizes[column] = np.abs(values).max(initial=sizes[column])
        return np.where(sizes > 0, sizes, 1.0)[:-EXTRA_COLUMNS]

    def features(self, plans: Plans) -> Floats:
        """[plan, column] for feasible plans of anyone."""
        count = len(plans.persons) + len(plans.trips)
        owners, stays = np.empty(count, np.int64), np.empty((count, STAY_COLUMNS), np.int32)
        list_stays(plans.trips, self.engine.tabulator.states.after, self.engine.day.steps, owners, stays)
        features = self.stay_features(plans.persons, owners, stays)
        self.add_trip_features(plans.persons, plans.trips, features)
        return features

    def stay_features(self, persons: Ints, owners: Ints, stays: Ints) -> Floats:
        """[owner, column], where stay i is one of persons[owners[i]]."""
        features = np.zeros((len(persons), self.columns))
        chunks, groups = np.divmod(self.engine.group_of[persons], self.engine.chunk_size)
        present = np.flatnonzero(np.bincount(chunks)).tolist()
        for chunk in present:
            own = chunks[owners] == chunk if len(present) > 1 else slice(None)
            terms = self.engine.tables(chunk).stay_terms
            add_stay_features(terms, groups, owners[own], stays[own], np.empty(len(terms.columns)), features)
        return features

    def add_trip_features(self, persons: Ints, all_trips: Ints, features: Floats) -> None:
        """The PLAN column of a trip indexes `persons` and `features`."""
        cells = features.reshape(-1)
        for index, (mode, columns) in enumerate(zip(self.region.spec.modes, self._trip_columns, strict=True)):
            own = np.flatnonzero(all_trips[:, BY_MODE] == index)
            trips = all_trips.take(own, axis=0).T.astype(np.intp, order="C")
            scope = Scope(
                self.region,
                persons[trips[PLAN]],
                trips[DEPART],
                mode=mode,
                tour=trips[IN_TOUR],
                origin=trips[ORIGIN],
                destination=trips[DESTINATION],
                purpose=trips[ACTIVITY],
            )
            rows, known = trips[PLAN] * self.columns, {variable("time"): scope.value(mode.time)}
            for column, term in zip(columns, mode.utility, strict=True):
                np.add.at(cells, rows + column, scope.value(term.feature, known))
            np.add.at(cells, rows + (self.columns + SLACK), scope.value(variable("slack")))

    def simulate(self, theta: Floats, persons: Ints, ids: Array, seed: int, repeat: Ints | None = None) -> Plans:
        """One day for each of `persons`, who must have one. It depends on the seed, their id and `repeat` alone."""
        members, keys = Members(self.engine.group_of[persons], self.group_count), stream_keys(ids)
        if repeat is not None:
            keys = np.where(repeat > 0, open_stream(keys, repeat.astype(np.uint64)), keys)

        def finish(solved: Solved) -> Ints:
            assert solved.plans is not None
            trips = solved.plans.trips
            trips[:, PLAN] = members.of(solved.task.groups)[trips[:, PLAN]]
            return trips

        draws = Draws(members.counts, lambda groups: keys[members.of(groups)], seed)
        trips = np.concatenate(list(self.sweep(finish, theta, self.tasks_for(persons), draws=draws)))
        return Plans(persons, trips.take(np.argsort(trips[:, PLAN], kind="stable"), axis=0))
