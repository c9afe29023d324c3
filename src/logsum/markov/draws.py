"""Simulated paths. Everyone takes each step together, from a stream of random numbers of their own."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints, ranges
from logsum.core.streams import open_stream, uniform
from logsum.markov.model import MarkovModel
from logsum.markov.process import Process


class Walkers(NamedTuple):
    keys: Array
    state: Ints
    goal: Ints
    period: Ints
    most: Floats  # decisions; a walker also stops at an end


def _options(
    process: Process, utilities: Floats, values: Floats, here: Ints, goal: Ints, period: Ints, temperature: float
) -> tuple[Ints, Ints, Floats]:
    """How many choices each of these states has, the choices, and their log probabilities."""
    moves = process.moves
    counts, options = _spans(process.first_choice, here)
    outcomes, targets = _spans(moves.indptr, options)
    owner, starts = np.repeat(np.repeat(np.arange(len(here)), counts), outcomes), np.cumsum(counts) - counts
    ahead = (
        moves.data[targets] * values[goal[owner], period[owner] + 1 if process.horizon else 0, moves.indices[targets]]
    )
    q = (utilities[options] + process.ahead(np.add.reduceat(ahead, np.cumsum(outcomes) - outcomes))) / temperature
    q -= np.repeat(np.maximum.reduceat(q, starts), counts)
    return counts, options, q - np.repeat(np.log(np.add.reduceat(np.exp(q), starts)), counts)


def log_shares_of(
    model: MarkovModel, theta: Floats, temperature: float, choices: Ints, goal: Ints, period: Ints
) -> Floats:
    process, utilities = model.process, model.process.utilities(theta)
    shape = len(model.goals), process.horizon or 1, len(utilities)
    rows, distinct = pd.factorize(np.ravel_multi_index((goal, period * bool(process.horizon), choices), shape))
    (goal, period, choices), found = np.unravel_index(distinct, shape), np.empty(len(distinct))
    for goals, values in model.values(theta):
        if len(own := np.flatnonzero(np.isin(goal, goals))):
            where = process.state[choices[own]], goal[own] - goals[0], period[own]
            counts, options, log_shares = _options(process, utilities, values, *where, temperature)
            found[own] = log_shares[options == np.repeat(choices[own], counts)]
    return found[rows]


def draw_paths(
    model: MarkovModel, theta: Floats, people: Walkers, seed: int, temperature: float = 1.0
) -> tuple[Ints, Ints, Ints]:
    """The walker, choice and period of each decision."""
    process, moves, utilities = model.process, model.process.moves, model.process.utilities(theta)
    keys, state, goal, period, most = people
    streams, rows = open_stream(keys, np.uint64(seed)), [(state[:0],) * 3]
    for goals, values in model.values(theta):
        walkers = np.flatnonzero(np.isin(goal, goals))
        here, step = state[walkers], 0
        while (going := (here < process.deciding) & (step < most[walkers])).any():
            walkers, here = walkers[going], here[going]
            where = here, goal[walkers] - goals[0], period[walkers] + step
            counts, options, log_shares = _options(process, utilities, values, *where, temperature)
            choices = options[_pick(np.exp(log_shares), counts, uniform(streams[walkers], np.array([2 * step])))]
            rows.append((walkers, choices, period[walkers] + step))
            outcomes, targets = _spans(moves.indptr, choices)
            picked = _pick(moves.data[targets], outcomes, uniform(streams[walkers], np.array([2 * step + 1])))
            here, step = moves.indices[targets[picked]], step + 1
    walker, choice, periods = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(walker, kind="stable")
    return walker[order], choice[order], periods[order]


def _spans(firsts: Ints, owners: Ints) -> tuple[Ints, Ints]:
    counts = firsts[owners + 1] - firsts[owners]
    return counts, ranges(firsts[owners], counts)


def _pick(weights: Floats, counts: Ints, uniforms: Floats) -> Ints:
    """One position in each run of weights. Whole numbers add exactly, so no run depends on those before it."""
    starts = np.cumsum(counts) - counts
    shares = weights / np.repeat(np.add.reduceat(weights, starts), counts)
    ticks = (shares * 2.0**52).astype(np.uint64)
    ends = np.cumsum(ticks)  # may wrap around, which differences undo
    within = ends - np.repeat(ends[starts] - ticks[starts], counts)
    drawn = (uniforms * within[starts + counts - 1]).astype(np.uint64)
    return starts + np.add.reduceat(within <= np.repeat(drawn, counts), starts, dtype=np.int64)
