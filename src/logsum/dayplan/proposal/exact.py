"""This proposal draws under the exact values."""

from typing import Any

import numpy as np

from logsum.core.arrays import Floats, Ints, Members
from logsum.dayplan.kernels.arguments import TRIP_COLUMNS
from logsum.dayplan.kernels.tempered import TemperedWalks, walk_days
from logsum.dayplan.proposal.draws import PLANS_AT_ONCE, DrawnDays, features_of
from logsum.dayplan.sweep.plans import Plans, most_trips
from logsum.dayplan.sweep.solver import Draws, Request, Solved, Solver


def draw_exactly(days: DrawnDays) -> None:
    """Fill in `days`."""
    members = Members(days.sample.groups, days.model.group_count)
    (_draw_from_model if days.temperature == 1 else _draw_tempered)(days, members)


def _draw_from_model(days: DrawnDays, members: Members) -> None:
    """Draw at temperature 1, where a plan's probability is the model's own."""
    model, tasks, utility = days.model, days.sample.tasks, np.append(days.utilities.theta, 1)
    keys = days.keys(np.arange(len(days.numbers))).reshape(-1, days.count)

    def finish(solved: Solved) -> tuple[Floats, Floats, Plans | None]:
        assert solved.plans is not None
        features = features_of(model, solved.plans, solved.utilities)
        return solved.logsums, features, None if model.linear else solved.plans

    draws = Draws(members.counts * days.count, lambda groups: keys[members.of(groups)].ravel(), days.seed)
    swept = model.sweep(finish, days.utilities, tasks, Request(draws=draws))
    for task, (logsums, features, plans) in zip(tasks, swept, strict=True):
        rows, logsums = members.of(task.groups), np.repeat(logsums, members.counts[task.groups])
        days.add(rows, plans, features @ utility - logsums.repeat(days.count), features)
        days.given_log_q[rows] = days.given_features[rows] @ utility - logsums[:, None]


def _draw_tempered(days: DrawnDays, members: Members) -> None:
    day, count = days.model.engine.day, days.count

    def visit(arguments: tuple[Any, ...], groups: Ints) -> None:
        rows, lanes = members.of(groups), np.repeat(np.arange(len(groups)), members.counts[groups])
        scratch = np.empty(len(day.target) * len(day.exits) * day.steps * day.zones), np.empty(2 * day.steps)

        def walk(lanes: Ints, keys: Any, follow: bool, trips: Ints) -> tuple[Ints, Floats]:
            log_q = np.empty(len(lanes))
            walks = TemperedWalks(lanes, keys, np.uint64(days.seed), days.temperature, follow, trips, log_q, *scratch)
            return trips[: walk_days(*arguments, walks)].copy(), log_q

        own = lanes.repeat(days.given_count)
        followed = walk(own, np.zeros(len(own), np.uint64), True, days.given_for(rows).trips)[1]
        days.given_log_q[rows] = followed.reshape(len(rows), -1)
        for some in np.array_split(np.arange(len(rows)), min(len(rows), -(-len(rows) * count // PLANS_AT_ONCE))):
            room = np.empty((len(some) * count * most_trips(day), TRIP_COLUMNS), np.int32)
            trips, log_q = walk(lanes[some].repeat(count), days.keys(rows[some]), False, room)
            days.add(rows[some], Plans(days.sample.persons[rows[some]].repeat(count), trips), log_q)

    list(Solver(days.utilities, days.model.workspaces, Request(visit=visit)).map(lambda _: None, days.sample.tasks))
