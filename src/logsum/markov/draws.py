"""Simulated paths. Everyone takes each step together, from a stream of random numbers of their own."""

import numpy as np

from logsum.core.arrays import Array, Floats, Ints, ranks_within
from logsum.core.streams import open_stream, uniform
from logsum.markov.model import MarkovModel


def draw_paths(
    model: MarkovModel, theta: Floats, keys: Array, seed: int, state: Ints, goal: Ints, period: Ints, most: Floats
) -> tuple[Ints, Ints, Ints]:
    """The walker, choice and period of each decision. A walker stops at an end, or after its `most` decisions."""
    process, moves, utilities = model.process, model.process.moves, model.process.utilities(theta)
    streams, rows = open_stream(keys, np.uint64(seed)), [(state[:0],) * 3]
    for goals, values in model.values(theta):
        walkers = np.flatnonzero(np.isin(goal, goals))
        here, step = state[walkers], 0
        while (going := (here < process.deciding) & (step < most[walkers])).any():
            walkers, here = walkers[going], here[going]
            counts, options = _spans(process.first_choice, here)
            outcomes, targets = _spans(moves.indptr, options)
            walker = np.repeat(np.repeat(walkers, counts), outcomes)
            later = period[walker] + step + 1 if process.horizon else 0
            ahead = moves.data[targets] * values[goal[walker] - goals[0], later, moves.indices[targets]]
            q = utilities[options] + process.ahead(np.add.reduceat(ahead, np.cumsum(outcomes) - outcomes))
            shares = np.exp(q - np.repeat(np.maximum.reduceat(q, np.cumsum(counts) - counts), counts))
            choices = options[_pick(shares, counts, uniform(streams[walkers], np.array([2 * step])))]
            rows.append((walkers, choices, period[walkers] + step))
            outcomes, targets = _spans(moves.indptr, choices)
            picked = _pick(moves.data[targets], outcomes, uniform(streams[walkers], np.array([2 * step + 1])))
            here, step = moves.indices[targets[picked]], step + 1
    walker, choice, periods = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(walker, kind="stable")
    return walker[order], choice[order], periods[order]


def _spans(firsts: Ints, owners: Ints) -> tuple[Ints, Ints]:
    counts = firsts[owners + 1] - firsts[owners]
    return counts, np.repeat(firsts[owners], counts) + ranks_within(counts)


def _pick(weights: Floats, counts: Ints, uniforms: Floats) -> Ints:
    """One position in each run of weights. Whole numbers add exactly, so no run depends on those before it."""
    starts = np.cumsum(counts) - counts
    shares = weights / np.repeat(np.add.reduceat(weights, starts), counts)
    ticks = (shares * 2.0**52).astype(np.uint64)
    ends = np.cumsum(ticks)  # may wrap around, which differences undo
    within = ends - np.repeat(ends[starts] - ticks[starts], counts)
    drawn = (uniforms * within[starts + counts - 1]).astype(np.uint64)
    return starts + np.add.reduceat(within <= np.repeat(drawn, counts), starts, dtype=np.int64)
