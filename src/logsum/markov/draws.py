"""This module simulates paths. Everyone takes each step together, each from their own stream of random numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, Ints, Members, ranges
from logsum.core.errors import InputError
from logsum.core.streams import open_stream, uniform
from logsum.markov.bellman import Backup, Soft
from logsum.markov.blocks import Block
from logsum.markov.model import MarkovModel
from logsum.markov.solved import SolvedBlock

_BATCH_CELLS = 2_000_000  # of the policies that are walked at once
_MOST_DECISIONS = 100_000_000  # in all; and
_LONGEST_EPISODE = 200_000


class Walkers(NamedTuple):
    """This holds the episodes to draw."""

    keys: Array
    visit: Ints  # the model's visit at which each starts
    most: Floats  # decisions; a walker also stops at an end


class Paths(NamedTuple):
    """This holds the decisions of the walkers, each walker's in turn."""

    walker: Ints
    choice: Ints  # in the process
    period: Ints
    log_probability: Floats
    place: Ints  # the choice's position among those of all the model's blocks and periods; see `first_places`


def first_places(model: MarkovModel) -> dict[Block, int]:
    """Number the choices of all blocks, each block's as [period, choice], and return where each block begins."""
    sizes = [len(block.graph.state) * model.definition.periods for block in model.blocks]
    return dict(zip(model.blocks, (np.cumsum(sizes) - sizes).tolist(), strict=True))


def tempered(backup: Backup, temperature: float) -> Floats:
    """Return log probabilities by choice. At another temperature than 1, they are proportional to exp(Q / that)."""
    if temperature == 1:
        return backup.log_probabilities()
    return Soft(backup.q / temperature, backup.graph.choices, None).log_shares()


def policies(model: MarkovModel, theta: Floats, temperature: float) -> Iterator[list[tuple[Block, Floats]]]:
    """Yield batches of blocks that share a graph, each with its log probabilities as [period, choice]."""

    def policy(solved: SolvedBlock) -> tuple[Block, Floats]:
        solved.logsums()
        return solved.block, np.array([tempered(backup, temperature) for backup in solved.backups])

    batch: list[tuple[Block, Floats]] = []
    for block, logs in model.map_blocks(theta, policy):
        if batch and (block.graph is not batch[0][0].graph or len(batch) * logs.size > _BATCH_CELLS):
            yield batch
            batch = []
        batch.append((block, logs))
    yield from [batch] * bool(batch)


def draw_paths(model: MarkovModel, theta: Floats, walkers: Walkers, seed: int) -> Paths:
    """Draw each walker's episode."""
    return joined([walk(model, batch, walkers, seed) for batch in policies(model, theta, 1.0)])


def joined(parts: list[Paths]) -> Paths:
    paths = Paths(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(paths.walker, kind="stable")
    return Paths(*(values[order] for values in paths))


def walk(model: MarkovModel, batch: list[tuple[Block, Floats]], walkers: Walkers, seed: int) -> Paths:
    """Draw the episodes that start in one batch of `policies`."""
    blocks, logs = [block for block, _ in batch], np.array([own for _, own in batch])
    layout, graph, timed = blocks[0].layout, blocks[0].graph, bool(model.process.horizon)
    moving = np.array([[own.moving for own in block.openings] for block in blocks])
    rows, by_visit = np.concatenate([block.rows for block in blocks]), Members(walkers.visit, len(model.visits.state))
    who, counts = by_visit.of(rows), by_visit.counts[rows]
    here = np.concatenate([block.here for block in blocks]).repeat(counts)
    lane = np.repeat(np.arange(len(blocks)), [len(block.rows) for block in blocks]).repeat(counts)
    places = np.array(list(map(first_places(model).__getitem__, blocks)))
    streams, first = open_stream(walkers.keys, np.uint64(seed)), model.visits.period[walkers.visit]
    found, step, decisions = [Paths(who[:0], who[:0], who[:0], np.zeros(0), who[:0])], 0, 0
    while True:
        going = np.flatnonzero(step < walkers.most[who])
        going = going[moving[lane[going], (first[who[going]] + step) * timed, here[going]]]
        if not len(going):
            return Paths(*map(np.concatenate, zip(*found, strict=True)))
        who, here, lane = who[going], here[going], lane[going]
        period, (counts, options) = (first[who] + step) * timed, _spans(graph.choices.first, here)
        options = layout.choice_order[options]
        own = logs[lane.repeat(counts), period.repeat(counts), options]
        picked = _pick(np.exp(own), counts, uniform(streams[who], np.array([2 * step])))
        choices = options[picked]
        place = places[lane] + period * len(graph.state) + choices
        found.append(Paths(who, layout.choices[choices], period, own[picked], place))
        onward = graph.outcomes[choices] > 0
        who, lane, (counts, moves) = who[onward], lane[onward], _spans(graph.moves.indptr, choices[onward])
        if not graph.certain and len(who):
            moves = layout.move_order[moves]
            moves = moves[_pick(graph.moves.data[moves], counts, uniform(streams[who], np.array([2 * step + 1])))]
        here, step, decisions = graph.moves.indices[moves], step + 1, decisions + len(who)
        if np.isinf(walkers.most[who]).any() and (step > _LONGEST_EPISODE or decisions > _MOST_DECISIONS):
            raise InputError(f"at these parameter values, some episodes have not ended after {step:,} decisions.")


def _spans(firsts: Ints, owners: Ints) -> tuple[Ints, Ints]:
    counts = firsts[owners + 1] - firsts[owners]
    return counts, ranges(firsts[owners], counts)


def _pick(weights: Floats, counts: Ints, uniforms: Floats) -> Ints:
    """Pick one position in each run of weights. Whole numbers add exactly, so no run depends on those before it."""
    starts = np.cumsum(counts) - counts
    shares = weights / np.repeat(np.add.reduceat(weights, starts), counts)
    ticks = (shares * 2.0**52).astype(np.uint64)
    ends = np.cumsum(ticks)  # may wrap around, which differences undo
    within = ends - np.repeat(ends[starts] - ticks[starts], counts)
    drawn = (uniforms * within[starts + counts - 1]).astype(np.uint64)
    return starts + np.add.reduceat(within <= np.repeat(drawn, counts), starts, dtype=np.int64)
