"""This module gives a day-plan model's logsums, expected features, drawn plans and features of given plans."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints, Members
from logsum.core.formula.tree import variable
from logsum.core.streams import open_stream
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS, SLACK
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import trip_utility
from logsum.dayplan.kernels.arguments import ARRIVE, DEPART, PLAN
from logsum.dayplan.kernels.features import STAY_COLUMNS, add_stay_features, list_stays
from logsum.dayplan.sweep.audit import Audit
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.landmarks import current_neighbourhoods, landmarks_of
from logsum.dayplan.sweep.plans import Plans, trips_by_mode
from logsum.dayplan.sweep.schedule import Task, schedule, schedule_at
from logsum.dayplan.sweep.solver import Draws, Request, Solved, Solver, Workspaces
from logsum.dayplan.sweep.utilities import Utilities
from logsum.io.ids import stream_keys
from logsum.run.cluster import current_cluster
from logsum.run.progress import tracked


class DayPlanModel:
    """This holds the persons of a region with their model, checked for undefined values."""

    def __init__(self, region: Region, audited: bool = False) -> None:
        self.region, self.engine, spec = region, Engine(region), region.spec
        self.workspaces = Workspaces()
        self.group_count = len(self.engine.persons)
        self.columns = len(spec.parameters.free) + EXTRA_COLUMNS
        self.linear = not spec.nonlinear_parameters()
        self._trip_terms = [trip_utility(spec, mode) for mode in spec.modes]
        self._audit = Audit(self.engine, self.workspaces)
        self._unaudited = np.full(self.group_count, not audited)
        self._scheduled: tuple[object, list[Task]] | None = None
        if not audited and current_neighbourhoods() is None:  # landmarks are chosen later
            _ = self._everyone

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the inputs, so that another machine builds its own."""
        return DayPlanModel, (self.region, True)

    @property
    def _everyone(self) -> list[Task]:
        if not self._scheduled or self._scheduled[0] != current_neighbourhoods():
            self._scheduled = current_neighbourhoods(), self._schedule(np.ones(self.group_count, bool))
        return self._scheduled[1]

    def _schedule(self, chosen: Bools) -> list[Task]:
        engine, groups = self.engine, np.flatnonzero(chosen & ~self._groups_of(self.region.needs_all_zones))
        landmarks, neighbourhood = landmarks_of(self.region, engine.persons[groups])
        groups, exact = groups[neighbourhood >= 0], chosen.copy()
        exact[groups] = False
        tasks = schedule(engine, exact) if exact.any() else []
        tasks += schedule_at(engine, groups, landmarks, neighbourhood[neighbourhood >= 0])
        if (chosen & self._unaudited).any():
            self._audit.of_data(tasks)
            self._unaudited &= ~chosen
        return tasks

    def _groups_of(self, persons: Ints | Bools) -> Bools:
        """Flag the groups that have any of these persons."""
        return np.bincount(self.engine.group_of[persons], minlength=self.group_count) > 0

    def tasks_for(self, persons: Ints) -> list[Task]:
        chosen = self._groups_of(persons)
        return self._everyone if chosen.all() else self._schedule(chosen)

    def at(self, theta: Floats, tasks: list[Task] | None = None, tilt: Floats | float = 0.0) -> Utilities:
        """Return the tables at `theta`. Raise RangeError where a plan of those tasks' persons has no utility."""
        if not self.linear:
            self._audit.at(theta, self._everyone if tasks is None else tasks)
        return Utilities(self.engine, theta, tilt)

    def sweep[Result](
        self, finish: Callable[[Solved], Result], utilities: Utilities, tasks: list[Task], request: Request
    ) -> Iterator[Result]:
        """Solve the tasks, on the cluster if there is one. So `finish` must do nothing but return its result."""
        if (cluster := current_cluster()) is None:
            return Solver(utilities, self.workspaces, request).map(finish, tasks)
        theta, tilt = utilities.theta, utilities.tilt

        def prepare() -> Callable[[Task], Result]:
            solve = Solver(Utilities(self.engine, theta, tilt), self.workspaces, request).solve
            return lambda task: finish(solve(task))

        cluster.share(self)
        return tracked(cluster.map(prepare, tasks), len(tasks))

    def has_plan(self, persons: Ints) -> Bools:
        """Return whether any day at all is feasible. It may need any zone, so these persons are never fitted."""
        feasible, chosen = np.ones(self.group_count, bool), self._groups_of(persons)
        self.region.needs_all_zones[chosen[self.engine.group_of]] = True
        neutral = Utilities(self.engine, self.region.spec.parameters.theta, neutral=True)
        solver = Solver(neutral, self.workspaces, Request())
        for groups, logsums in solver.map(lambda s: (s.task.groups, s.logsums), schedule(self.engine, chosen)):
            feasible[groups] = logsums > -np.inf
        return feasible[self.engine.group_of[persons]]

    def term_sizes(self, utilities: Utilities) -> Floats:
        """Return the largest value of each parameter's features, for the first persons."""
        sizes, task = np.zeros(self.columns), self._everyone[0]
        for block in utilities.tables(0).blocks:
            np.maximum.at(sizes, block.columns, np.abs(block.values).max(axis=tuple(range(len(block.shape)))))
        for table in self.engine.network_on(*task.links).tables:
            for person in (None, self.engine.persons[task.groups[0]]):
                for piece in utilities.link_features.of(table, person):
                    sizes = np.maximum(sizes, np.abs(piece.loadings) * np.abs(piece.values).max(initial=0.0))
        return sizes[:-EXTRA_COLUMNS]

    def features(self, plans: Plans, utilities: Utilities) -> Floats:
        """Return the features [plan, column] of feasible plans, without the weights of interpolated times."""
        count = len(plans.persons) + len(plans.trips)
        owners, stays = np.empty(count, np.int64), np.empty((count, STAY_COLUMNS), np.int32)
        after = self.engine.tabulator.states.after.take(self.engine.parts.rules.activity_of, axis=1)
        list_stays(plans.trips, after, self.engine.day.steps, owners, stays)
        features = np.zeros((len(plans.persons), self.columns))
        chunks, groups = np.divmod(self.engine.group_of[plans.persons], self.engine.chunk_size)
        present = np.flatnonzero(np.bincount(chunks)).tolist()
        for chunk in present:
            own, terms = (
                chunks[owners] == chunk if len(present) > 1 else slice(None),
                utilities.tables(chunk).stay_terms,
            )
            add_stay_features(terms, groups, owners[own], stays[own], np.empty(len(terms.columns)), features)
        for rows, terms_of_mode in self.trip_features(plans.persons, plans.trips, utilities):
            cells = plans.trips[rows, PLAN].astype(np.intp) * self.columns
            for column, values in terms_of_mode:
                np.add.at(features.reshape(-1), cells + column, values)
        return features

    def trip_features(
        self, persons: Ints, trips: Ints, utilities: Utilities
    ) -> Iterator[tuple[Ints, list[tuple[int, Floats]]]]:
        """Yield each mode's rows among `trips`, and the columns with their values. PLAN indexes `persons`."""
        spec = self.region.spec
        for mode, rows, scope in trips_by_mode(self.region, persons, trips):
            time = scope.value(spec.modes[mode].time)
            known = {variable("time"): time}
            found = [pair for term in self._trip_terms[mode] for pair in utilities.tangent.features(term, scope, known)]
            slack = (trips[rows, ARRIVE] - trips[rows, DEPART]) * spec.day.step - time
            yield rows, [*found, (self.columns + SLACK, slack)]

    def simulate(self, theta: Floats, persons: Ints, ids: Array, seed: int, repeat: Ints | None = None) -> Plans:
        """Draw a day for each of `persons`, who must have one. It depends only on the seed, their id and `repeat`."""
        trips = np.concatenate(list(self.draw(theta, persons, ids, seed, repeat)))
        return Plans(persons, trips.take(np.argsort(trips[:, PLAN], kind="stable"), axis=0))

    def draw(self, theta: Floats, persons: Ints, ids: Array, seed: int, repeat: Ints | None = None) -> Iterator[Ints]:
        """Return the trips of `simulate` as each task draws them. Their PLAN indexes `persons`."""
        members, keys = Members(self.engine.group_of[persons], self.group_count), stream_keys(ids)
        if repeat is not None:
            keys = np.where(repeat > 0, open_stream(keys, repeat.astype(np.uint64)), keys)

        def finish(solved: Solved) -> Ints:
            assert solved.plans is not None
            trips = solved.plans.trips
            trips[:, PLAN] = members.of(solved.task.groups)[trips[:, PLAN]]
            return trips

        draws = Draws(members.counts, lambda groups: keys[members.of(groups)], seed)
        tasks = self.tasks_for(persons)
        return self.sweep(finish, self.at(theta, tasks), tasks, Request(draws=draws))
