"""This module computes the observed side of the likelihood: each diary's logsum over the plans that agree with it.

With U a plan's utility, f [column] its features, and W the product of its trips' weights and its departures' shares:

    logsum(diary) = log sum over its plans of  W exp(U)
    means(diary)  = sum over its plans of  f W exp(U - logsum)

`means` [day, column] is the slope of `logsums` [day]. `kernels.diaries` does the sums without listing the plans.
"""

from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.dayplan.diaries.graph import ARRIVALS, DEPARTURES, TRIPS, DiaryGraphs
from logsum.dayplan.inputs.columns import coefficients
from logsum.dayplan.kernels.arguments import PLAN
from logsum.dayplan.kernels.diaries import (
    END_DEPARTURE,
    FIRST_DEPARTURE,
    DiaryResults,
    Graphs,
    draw_diaries,
    solve_diaries,
)
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.plans import Plans
from logsum.dayplan.sweep.utilities import Utilities
from logsum.run.threads import in_order, thread_count

_DEPARTURES_AT_ONCE = 20_000


class TripTerms(NamedTuple):
    """This holds the features of the graphs' trips, as [trip, term]."""

    columns: Ints
    values: Floats
    utilities: Floats  # [trip]


class DiaryValues(NamedTuple):
    """This holds what the diaries are worth at one parameter vector."""

    logsums: Floats  # [day]
    means: Floats  # [day, column] of the features of its plans
    covariance: Floats  # [column, column] of those, summed with the days' weights; empty unless asked for
    trip_flows: Floats  # [trip] its probability, given the diary


def trip_terms(model: DayPlanModel, graphs: DiaryGraphs, utilities: Utilities) -> TripTerms:
    found = list(model.trip_features(graphs.persons, graphs.trips, utilities))
    shape = len(graphs.trips), max((len(terms) for _, terms in found), default=0)
    columns, values, linear = np.zeros(shape, np.int16), np.zeros(shape), coefficients(utilities.theta)
    for rows, terms in found:
        columns[rows, : len(terms)] = [column for column, _ in terms]
        for index, (_, own) in enumerate(terms):
            values[rows, index] = own
    return TripTerms(columns, values, np.einsum("ij,ij->i", values, linear[columns]))


def value_diaries(
    graphs: DiaryGraphs,
    utilities: Utilities,
    terms: TripTerms,
    weights: Floats | None = None,
    means: bool = True,
    threads: int | None = None,
    draws: tuple[Array, Bools] | None = None,
) -> DiaryValues:
    """Value the diaries, with the covariance if there are `weights`. With `draws`, run `draw_diaries` instead."""
    engine, count, size = utilities.engine, len(graphs.persons), utilities.tangent.size
    chunks, groups = np.divmod(engine.group_of[graphs.persons], engine.chunk_size)
    logsums, found, (chances, flows) = (
        np.zeros(count),
        np.zeros((count * means, size)),
        np.zeros((2, len(graphs.trips))),
    )
    options = graphs.arrivals[:, END_DEPARTURE] - graphs.arrivals[:, FIRST_DEPARTURE]
    stays = np.diff(np.concatenate([[0], np.cumsum(options, dtype=np.int64)])[graphs.starts[:, ARRIVALS]])
    trip_logs, covariance = terms.utilities + graphs.log_weights, np.zeros((size * (weights is not None), size))

    def solve(days: Ints) -> Floats:
        chunk = int(chunks[days[0]])
        stay_terms, nodes = utilities.tables(chunk).stay_terms, int(graphs.counts[days, :TRIPS].sum(axis=1).max())
        arrays = Graphs(
            groups, graphs.starts, graphs.arrivals, graphs.departures, graphs.log_shares, graphs.targets,
            trip_logs, terms.columns, terms.values, utilities.stay_utilities(chunk),
        )  # fmt: skip
        own = DiaryResults(
            logsums, found, np.zeros_like(covariance), np.empty(stays[days].max()), chances, flows, np.empty(nodes),
            np.empty(nodes), np.empty((nodes * means + 2, size)), np.empty(len(stay_terms.columns)),
            np.empty(size + 1, np.int64),
        )  # fmt: skip
        if draws:
            draw_diaries(stay_terms, arrays, days, own, *draws)
        else:
            solve_diaries(stay_terms, arrays, np.zeros(count) if weights is None else weights, days, own)
        return own.covariance

    order = np.argsort(chunks, kind="stable")
    cuts = np.diff(chunks[order] + np.cumsum(graphs.counts[order, DEPARTURES]) // _DEPARTURES_AT_ONCE)
    for part in in_order(solve, np.split(order, np.flatnonzero(cuts) + 1) if count else [], threads or thread_count()):
        covariance += part
    return DiaryValues(logsums, found, covariance + np.triu(covariance, 1).T if len(covariance) else covariance, flows)


def draw_from_diaries(model: DayPlanModel, graphs: DiaryGraphs, utilities: Utilities, streams: Array) -> Plans:
    """Draw plans by their probabilities given the diaries: one for each of streams[day], day by day."""
    count = streams.shape[1]
    taken = np.zeros((count, len(graphs.trips)), bool)
    value_diaries(graphs, utilities, trip_terms(model, graphs, utilities), means=False, draws=(streams, taken))
    plan, rows = np.nonzero(taken)
    trips = graphs.trips[rows]
    trips[:, PLAN] = count * trips[:, PLAN] + plan
    return Plans(graphs.persons.repeat(count), trips[np.argsort(trips[:, PLAN], kind="stable")])
