"""This module computes the logsum over the plans that agree with a diary, and the moments of their features.

A diary is a small graph (`diaries.graph`). From an arrival a stay leads to each of a range of departures, and from a
departure each trip leads to an arrival. With u the utility of a stay or a trip, and the log of its weight:

    V(arrival)   = log sum over departures of  exp(u + V(departure))
    V(departure) = log share + log sum over trips of  exp(u + V(arrival))

Flows go forward from the day's start with the resulting probabilities. Mean features go backward, and the covariance
of a day's features is the sum of what each of its choices adds. Indices within the graph count from the day's first.
"""

import math
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.streams import uniform
from logsum.dayplan.kernels.features import BEGUN, STAY_TYPE, StayTerms, add_stay, paid_steps, stay_cell
from logsum.run.compile import inline, kernel, routine
from logsum.run.records import by_address

# Columns of the graph's arrivals, which begin as a list of stays does, and of its departures.
FIRST_DEPARTURE, END_DEPARTURE, ARRIVAL_LEVEL = range(BEGUN + 1, BEGUN + 4)
STEP, FIRST_TRIP, END_TRIP, DEPARTURE_LEVEL = range(4)
Graph = tuple[Ints, Ints, int]  # one day's arrivals, its departures, and the place of its first trip


@by_address
class Graphs(NamedTuple):
    """This holds some days' graphs, with their utilities at one parameter vector."""

    groups: Ints  # [day] within the chunk
    starts: Ints  # [day + 1, 3] its first arrival, departure and trip
    arrivals: Ints
    departures: Ints
    log_shares: Floats  # [departure]
    targets: Ints  # [trip] its arrival
    trip_logs: Floats  # [trip] utility, and the log of its weight
    trip_columns: Ints  # [trip, term]
    trip_values: Floats
    stay_utilities: Floats  # [cell]


@by_address
class DiaryResults(NamedTuple):
    """These buffers take the results. Leave `covariance` or `means` empty to save their cost."""

    logsums: Floats  # [day]
    means: Floats  # [day, column]
    covariance: Floats  # [column, column] its upper triangle, summed with the days' weights
    stay_chances: Floats  # scratch for one day: [arrival, each of its departures]
    trip_chances: Floats  # [trip] given its departure
    trip_flows: Floats  # [trip] given the diary
    values: Floats  # scratch [arrival, then departure]
    flows: Floats
    onward: Floats  # scratch [arrival, then departure, then 2 more; column]
    sums: Floats  # scratch [term]
    nonzero: Ints  # scratch [column]


@kernel
def solve_diaries(terms: StayTerms, g: Graphs, weights: Floats, days: Ints, found: DiaryResults) -> None:
    """Fill in `found` for these days."""
    for index in range(len(days)):
        day = days[index]
        now, then = g.starts[day], g.starts[day + 1]
        own = g.arrivals[now[0] : then[0]], g.departures[now[1] : then[1]], now[2]
        _flows(g, own, _values(terms, g, day, own, found), found)
        if len(found.means):
            _moments(terms, g, day, own, weights[day], found)


@kernel
def draw_diaries(terms: StayTerms, g: Graphs, days: Ints, found: DiaryResults, streams: Array, taken: Bools) -> None:
    """Draw a plan from each day's graph for each of its `streams`, and mark its trips in taken[stream, trip]."""
    for index in range(len(days)):
        day = days[index]
        now, then = g.starts[day], g.starts[day + 1]
        arrivals, departures = g.arrivals[now[0] : then[0]], g.departures[now[1] : then[1]]
        stays = _values(terms, g, day, (arrivals, departures, now[2]), found)
        for plan in range(streams.shape[1]):
            stream, place = streams[day, plan], stays
            reached = pick(found.flows[: len(arrivals)], uniform(stream, 0))
            for node in range(len(arrivals)):
                first, end = arrivals[node, FIRST_DEPARTURE], arrivals[node, END_DEPARTURE]
                place -= end - first
                if node == reached:
                    first += pick(found.stay_chances[place : place + end - first], uniform(stream, 2 * node + 1))
                    trip, last = now[2] + departures[first, FIRST_TRIP], now[2] + departures[first, END_TRIP]
                    if trip < last:
                        trip += pick(found.trip_chances[trip:last], uniform(stream, 2 * node + 2))
                        taken[plan, trip], reached = True, g.targets[trip]


@routine
def pick(weights: Floats, left: float) -> int:
    """Return where the running sum passes `left`; if rounding keeps it short, the last place that has a weight."""
    picked = 0
    for index in range(len(weights)):
        if weights[index] > 0:
            picked, left = index, left - weights[index]
            if left < 0:
                break
    return picked


@inline
def _normalise(logs: Floats) -> float:
    """Turn logs into shares, and return their logsum."""
    if len(logs) == 1:
        only, logs[0] = logs[0], 1.0
        return only
    top, total = -math.inf, 0.0
    for value in logs:
        top = max(top, value)
    for index in range(len(logs)):
        logs[index] = math.exp(logs[index] - top)
        total += logs[index]
    for index in range(len(logs)):
        logs[index] /= total
    return top + math.log(total)


@routine
def _values(terms: StayTerms, g: Graphs, day: int, graph: Graph, found: DiaryResults) -> int:
    """Go backward for the chances of stays and trips. Returns the number of stays, which are stored last first."""
    arrivals, departures, trips = graph
    values, offset, known, stays, roots = found.values, len(arrivals), len(departures), 0, 0
    for node in range(len(arrivals) - 1, -1, -1):
        stay = arrivals[node]
        while known > stay[FIRST_DEPARTURE]:
            known -= 1
            first, end = trips + departures[known, FIRST_TRIP], trips + departures[known, END_TRIP]
            for trip in range(first, end):
                found.trip_chances[trip] = g.trip_logs[trip] + values[g.targets[trip]]
            onward = _normalise(found.trip_chances[first:end]) if first < end else 0.0
            values[offset + known] = g.log_shares[g.starts[day, 1] + known] + onward
        chances = found.stay_chances[stays : stays + stay[END_DEPARTURE] - stay[FIRST_DEPARTURE]]
        utility, since = 0.0, np.intp(stay[BEGUN])
        for option in range(len(chances)):
            until = np.intp(departures[stay[FIRST_DEPARTURE] + option, STEP])
            for block in range(terms.firsts[stay[STAY_TYPE]], terms.firsts[stay[STAY_TYPE] + 1]):
                low, high = paid_steps(terms, block, stay, since, until)
                for k in range(low, high):
                    utility += g.stay_utilities[stay_cell(terms, block, g.groups[day], stay, k)]
            chances[option], since = utility + values[offset + stay[FIRST_DEPARTURE] + option], until
        values[node], stays, roots = _normalise(chances), stays + len(chances), roots + (stay[ARRIVAL_LEVEL] == 0)
    for node in range(len(arrivals) + len(departures)):
        found.flows[node] = values[node] if node < roots else 0.0
    found.logsums[day] = _normalise(found.flows[:roots])
    return stays


@routine
def _flows(g: Graphs, graph: Graph, stays: int, found: DiaryResults) -> None:
    arrivals, departures, trips = graph
    flows, offset, sent = found.flows, len(arrivals), 0
    for node in range(len(arrivals)):
        stay = arrivals[node]
        while departures[sent, DEPARTURE_LEVEL] < stay[ARRIVAL_LEVEL]:
            for trip in range(trips + departures[sent, FIRST_TRIP], trips + departures[sent, END_TRIP]):
                found.trip_flows[trip] = flows[offset + sent] * found.trip_chances[trip]
                flows[g.targets[trip]] += found.trip_flows[trip]
            sent += 1
        stays -= stay[END_DEPARTURE] - stay[FIRST_DEPARTURE]
        for option in range(stay[END_DEPARTURE] - stay[FIRST_DEPARTURE]):
            flows[offset + stay[FIRST_DEPARTURE] + option] += flows[node] * found.stay_chances[stays + option]


@routine
def _take_option(
    found: DiaryResults, mean: Floats, own: Floats, onward: Floats, chance: float, before: float, flow: float
) -> None:
    """Add an option to the running mean and covariance (West, 1979). Earlier ones have the chance `before`."""
    share, gap, count = chance / (before + chance) if chance > 0 else 0.0, found.onward[-1], 0
    for column in range(len(mean)):
        gap[column] = own[column] + onward[column] - mean[column]
        mean[column] += share * gap[column]
    weight = flow * before * share
    for column in range(len(found.covariance) if weight > 0 else 0):
        found.nonzero[count] = column
        count += gap[column] != 0
    for one in range(count):
        row, scaled = found.covariance[found.nonzero[one]], weight * gap[found.nonzero[one]]
        for other in range(one, count):
            column = max(found.nonzero[other], 0)
            row[column] += scaled * gap[column]


@inline
def _zero(row: Floats) -> None:
    for column in range(len(row)):
        row[column] = 0.0


@routine
def _moments(terms: StayTerms, g: Graphs, day: int, graph: Graph, weight: float, found: DiaryResults) -> None:
    arrivals, departures, trips = graph
    onward, own, offset, known, stays = found.onward, found.onward[-2], len(arrivals), len(departures), 0
    for node in range(len(arrivals) - 1, -1, -1):
        stay = arrivals[node]
        while known > stay[FIRST_DEPARTURE]:
            known -= 1
            mean, flow, before = onward[offset + known], weight * found.flows[offset + known], 0.0
            _zero(mean)
            for trip in range(trips + departures[known, FIRST_TRIP], trips + departures[known, END_TRIP]):
                _zero(own)
                for term in range(g.trip_columns.shape[1]):
                    own[g.trip_columns[trip, term]] += g.trip_values[trip, term]
                _take_option(found, mean, own, onward[g.targets[trip]], found.trip_chances[trip], before, flow)
                before += found.trip_chances[trip]
        _zero(own)
        _zero(onward[node])
        since, before = np.intp(stay[BEGUN]), 0.0
        for departure in range(stay[FIRST_DEPARTURE], stay[END_DEPARTURE]):
            until, chance = np.intp(departures[departure, STEP]), found.stay_chances[stays]
            add_stay(terms, g.groups[day], stay, since, until, found.sums, own)
            _take_option(
                found, onward[node], own, onward[offset + departure], chance, before, weight * found.flows[node]
            )
            since, before, stays = until, before + chance, stays + 1
    _zero(own)
    before = 0.0
    for node in range(len(arrivals)):
        if arrivals[node, ARRIVAL_LEVEL] == 0:
            _take_option(found, found.means[day], own, onward[node], found.flows[node], before, weight)
            before += found.flows[node]
