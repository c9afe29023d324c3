"""Day plans for the sampled estimators."""

from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints, Members
from logsum.core.sampling import Drawn, Sampler
from logsum.dayplan.inputs.columns import SLACK, coefficients
from logsum.dayplan.kernels.arguments import TRIP_COLUMNS
from logsum.dayplan.kernels.tempered import TemperedWalks, walk_days
from logsum.dayplan.scoring.sample import Sample
from logsum.dayplan.sweep.plans import Plans
from logsum.dayplan.sweep.solver import Draws, Solved, Solver
from logsum.io.ids import stream_keys

_PLANS_AT_ONCE = 8192


class DayPlanSampler:
    def __init__(self, sample: Sample, plans: Plans) -> None:
        self.sample, self.model, self.plans, self.observed = sample, sample.model, plans, sample.features[:, :SLACK]
        self.weights, self.clusters, self.kinds = sample.weights, sample.clusters, sample.groups

    def can_draw(self, theta: Floats) -> bool:
        return True

    def fitted(self, floor: float, landmarks: int) -> Sampler:
        from logsum.dayplan.proposal.sampler import FittedSampler

        return FittedSampler(self.sample, self.plans, floor, landmarks)

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        model, groups, utility = self.model, self.kinds[persons], coefficients(theta)[:SLACK]
        members = Members(groups, model.group_count)
        sizes, rows_of = members.counts, members.of
        drawn = Drawn(
            np.empty((len(persons), count, len(utility))), np.empty((len(persons), count)), np.empty(len(persons))
        )

        def keys(groups: Ints) -> Any:
            return stream_keys(((persons[rows_of(groups)] << 32)[:, None] + np.arange(count)).ravel())

        def at_one(solved: Solved) -> tuple[Floats, Floats]:
            assert solved.plans is not None
            return solved.logsums, model.features(solved.plans)[:, :SLACK]

        def tempered(arguments: tuple[Any, ...], groups: Ints) -> None:
            day, rows, lanes = model.engine.day, rows_of(groups), np.repeat(np.arange(len(groups)), sizes[groups])
            scratch = np.empty(2 * len(day.target) * day.steps * day.zones), np.empty(2 * day.steps)

            def walk(lanes: Ints, keys: Any, follow: bool, trips: Ints) -> tuple[Ints, Floats]:
                walks = TemperedWalks(
                    lanes, keys, np.uint64(seed), float(temperature), follow, trips, np.empty(len(lanes)), *scratch
                )
                return trips[: walk_days(*arguments, walks)], walks.log_q

            all_keys, own = keys(groups).reshape(len(rows), count), self.plans.take(persons[rows])
            drawn.observed_log_q[rows] = walk(lanes, all_keys[:, 0].copy(), True, own.trips)[1]
            for some in np.array_split(np.arange(len(rows)), min(len(rows), -(-len(rows) * count // _PLANS_AT_ONCE))):
                room = np.empty((len(some) * count * (day.steps // 2), TRIP_COLUMNS), np.int32)
                trips, log_q = walk(lanes[some].repeat(count), all_keys[some].ravel(), False, room)
                features = model.features(Plans(own.persons[some].repeat(count), trips))
                drawn.features[rows[some]] = features[:, :SLACK].reshape(len(some), count, -1)
                drawn.log_q[rows[some]] = log_q.reshape(len(some), count)

        tasks = model.tasks_for(self.plans.persons[persons])
        if temperature == 1:
            swept = model.sweep(at_one, theta, tasks, draws=Draws(sizes * count, keys, seed))
            for task, (logsums, features) in zip(tasks, swept, strict=True):  # a plan's probability is the model's own
                rows, logsums = rows_of(task.groups), np.repeat(logsums, sizes[task.groups])
                drawn.features[rows] = features = features.reshape(len(rows), count, -1)
                drawn.log_q[rows] = features @ utility - logsums[:, None]
                drawn.observed_log_q[rows] = self.observed[persons[rows]] @ utility - logsums
        else:
            solver = Solver(model.engine, model.workspaces, coefficients(theta), visit=tempered)
            list(solver.map(lambda _: None, tasks))
        return drawn
