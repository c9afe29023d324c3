"""This module finds where the observed episodes begin, and which routes do not hang together.

A *sequence* is one person's rows that have one goal. A new episode begins after every end. Rows are put in order by
`period` where there is one. Certain moves need no order at all: an episode begins in each state that a sequence leaves
more often than it enters. Nor does one episode of an acyclic process. Only where none of this holds
is the order of the rows taken as the order of time.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats, Ints, ranges
from logsum.markov.process import ANY_END, Process


class ObservedRows(NamedTuple):
    """These are the observations. A state or a choice is -1 where it is not known."""

    sequence: Ints
    goal: Ints
    state: Ints
    choice: Ints
    period: Floats | None


class Episodes(NamedTuple):
    """These flags run over the rows of the observations."""

    starts: Bools
    may_end: Bools  # the episode can end with this choice
    jumps: Bools  # no other row of its route leads here
    stops_short: Bools  # the last of a route that has not reached its goal


def find_episodes(process: Process, rows: ObservedRows) -> Episodes:
    """Split the sequences into episodes."""
    count, sequence = len(rows.state), rows.sequence
    if process.static:
        return Episodes(*np.ones((2, count), bool), *np.zeros((2, count), bool))
    ends, may_end = _endings(process, rows)

    def by_sequence(flags: Bools) -> Ints:
        return np.bincount(sequence, flags)[sequence]

    order = np.argsort(sequence, kind="stable")
    if rows.period is not None:
        order = np.lexsort([process.state_rank[rows.state], rows.period, sequence])
    elif process.acyclic and not process.certain:
        order = _chained(process, rows)
    before = np.empty(count, np.int64)
    before[order] = np.roll(order, 1)
    first = (sequence != sequence[before]) | (np.arange(count) == order[0])
    if not may_end.any() and not (process.certain and _has_ends(process, rows)):
        return Episodes(first, may_end, *np.zeros((2, count), bool))
    follows = _leads_to(process, rows.choice[before], rows.state)
    starts = first | ends[before] | may_end[before] & ~follows
    broken = ~starts & ~follows
    if rows.period is not None:
        steps = np.where(first, 1, rows.period - rows.period[before])
        broken &= steps <= 1  # periods that were not observed are no jump
        together = (by_sequence(steps == 0) > 0) & (by_sequence(may_end) > 0)
        starts = np.where(together, _beyond_continuing(order, first, steps, ends), starts) if together.any() else starts
    if not process.certain:
        return Episodes(starts, may_end, *np.zeros((2, count), bool))

    known = by_sequence(rows.choice < 0) == 0
    left_more, entered_more = _unbalanced(process, rows, ends | ~known)
    begun, loose = by_sequence(left_more), by_sequence(entered_more)
    whole = known & (begun > 0) & ((loose == 0) | (begun == 1))
    short = known & (rows.goal != ANY_END) & ((loose > 0) | (begun == 0))
    last = np.ones(count, bool)
    last[before[~first]] = False
    return Episodes(
        np.where(whole, left_more, starts),
        may_end,
        broken & known & ~whole & ((begun > 0) | (loose > 0)),
        short & np.where(whole, entered_more, last & ~ends),
    )


def _chained(process: Process, rows: ObservedRows) -> Ints:
    """Order the rows of an acyclic process: by their states where that makes one chain, and otherwise as given."""
    order = np.lexsort([-rows.state, rows.sequence])
    sequence = rows.sequence[order[1:]]
    apart = (sequence == rows.sequence[order[:-1]]) & ~_leads_to(
        process, rows.choice[order[:-1]], rows.state[order[1:]]
    )
    return np.lexsort([-rows.state * ~np.isin(rows.sequence, sequence[apart]), rows.sequence])


def looks_shuffled(process: Process, rows: ObservedRows, starts: Bools) -> bool:
    """Say whether the order of the rows had to stand for time, though most rows cannot follow the one before."""
    if rows.period is not None or process.certain or process.acyclic:
        return False
    order = np.argsort(rows.sequence, kind="stable")
    later = ~starts[order[1:]] & (rows.choice[order[:-1]] >= 0)
    return bool(
        2 * _leads_to(process, rows.choice[order[:-1]][later], rows.state[order[1:]][later]).sum() < later.sum()
    )


def _has_ends(process: Process, rows: ObservedRows) -> bool:
    return bool(process.deciding < process.size or process.horizon or (rows.goal >= 0).any() or 0 in process.outcomes)


def _leads_to(process: Process, choices: Ints, states: Ints) -> Bools:
    """Say whether each choice may lead to the state beside it."""
    counts = np.where(choices >= 0, process.outcomes[choices], 0)
    targets, row = (
        process.moves.indices[ranges(process.moves.indptr[choices], counts)],
        np.arange(len(counts)).repeat(counts),
    )
    return np.bincount(row, targets == states[row], len(counts)) > 0


def _endings(process: Process, rows: ObservedRows) -> tuple[Bools, Bools]:
    """Flag the rows that surely end their episode, and those that may."""
    onward = np.bincount(process.move_choice, process.moves.indices < process.deciding, len(process.state))
    known, own = rows.choice >= 0, onward[rows.choice]
    if (passable := (rows.goal >= 0) & (rows.goal < process.deciding)).any():
        own = own - (passable & _leads_to(process, rows.choice, rows.goal))
    ends = np.where(known, own == 0, (rows.state >= 0) & ~process.any_of(onward > 0)[rows.state])
    if process.horizon and rows.period is not None:
        ends |= rows.period + 1 == process.horizon
    return ends, ends | known & (own < process.outcomes[rows.choice])


def _beyond_continuing(order: Ints, first: Bools, steps: Floats, ends: Bools) -> Bools:
    """Where episodes share their periods, flag in each period the rows beyond those that go on from the last."""
    cell = np.cumsum(steps[order] != 0) - 1
    leaders = np.flatnonzero(steps[order] != 0)
    continuing = np.roll(np.bincount(cell, ~ends[order]), 1) * ~first[order][leaders]
    starts = np.empty(len(order), bool)
    starts[order] = np.arange(len(order)) - leaders[cell] >= continuing[cell]
    return starts


def _unbalanced(process: Process, rows: ObservedRows, ends: Bools) -> tuple[Bools, Bools]:
    """Match each certain move with a row that goes on from there. Flag the rows, and then the moves, left over."""
    count, going = len(ends), np.flatnonzero(~ends)
    period = rows.period.astype(np.int64) if process.horizon and rows.period is not None else np.full(count, -1)
    places = np.append(rows.state, process.moves.indices[process.moves.indptr[rows.choice[going]]]) + 1
    times = np.append(period, period[going] + bool(process.horizon)) + 1
    keys = pd.factorize(np.append(rows.sequence, rows.sequence[going]) * (process.size + 1) + places)[0]
    keys = pd.factorize(keys * (times.max() + 1) + times)[0]
    left, entered = keys[:count], keys[count:]

    def surplus(own: Ints, other: Ints) -> Bools:
        later = pd.Series(own).groupby(own).cumcount(ascending=False).to_numpy()
        return later >= np.bincount(other, minlength=len(keys))[own]

    entered_more = np.zeros(count, bool)
    entered_more[going] = surplus(entered, left)
    return surplus(left, entered), entered_more
