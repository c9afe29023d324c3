"""This module computes a solved policy's expected choices, and its distribution in the long run.

With P [state, next state] the policy's moves, undiscounted, and m the mass that starts in each state:

    visits = m + P' visits                   to the end of the episode
    visits = sum over k < n of P'^k m        for n decisions
    stationary = P' stationary

A choice is expected to be made visits(state) * P(choice | state) times.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.errors import RangeError
from logsum.markov.linear import Diverges, Factorised
from logsum.markov.solutions import FixedPoint
from logsum.markov.solved import SolvedBlock

_POWER_STEPS = 1000
_LEAK = 1e-11  # of the chain whose factors serve for inverse iteration


def expected_choices(solved: SolvedBlock, masses: Floats, most: Floats) -> Floats:
    """Return [period, choice] for episodes that start at the block's visits, and last at most `most` decisions."""
    block, graph, solution = solved.block, solved.block.graph, solved.solution
    if not isinstance(solution, FixedPoint):
        flows, visits = [], np.zeros(graph.size)
        for backup, own in zip(solved.backups, block.by_period, strict=True):
            visits += np.bincount(block.here[own], masses[own], graph.size)
            flows.append(visits[graph.state] * backup.probabilities)
            visits = flows[-1] @ graph.moves
        return np.array(flows)
    probabilities = solved.backups[0].probabilities
    moves = graph.transitions(probabilities)
    if np.isinf(most).all():
        try:
            visits = solution.system(moves).solve(np.bincount(block.here, masses, graph.size)[:, None], True)[:, 0]
        except Diverges:
            raise RangeError(
                "at these parameter values some episodes never end, so their flows are infinite."
            ) from None
    else:
        visits, present, onward = np.zeros(graph.size), np.zeros(graph.size), moves.T.tocsr()
        for own in reversed(rows_by(most.astype(np.int64), int(most.max()) + 1)[1:]):  # all episodes end together
            present = onward @ present
            np.add.at(present, block.here[own], masses[own])
            visits += present
    return (np.maximum(visits, 0)[graph.state] * probabilities)[None]


def stationary_distribution(solved: SolvedBlock, group: Ints) -> Floats:
    """Return [state] shares that sum to 1 in each `group`; NaN where its chain can end, or has several."""
    block, graph = solved.block, solved.block.graph
    open_choices, moving = block.open_choices(), block.openings[0].moving
    if not isinstance(solved.solution, FixedPoint):
        return np.full(graph.size, np.nan)
    links = graph.links(open_choices)
    links.sum_duplicates()
    count, label = csgraph.connected_components(links, connection="strong")
    origins, targets = links.nonzero()
    closed = np.bincount(label[origins], label[origins] != label[targets], count) == 0
    recurrent = closed[label] & moving
    leaks = graph.any_of(open_choices & ((graph.outcomes == 0) | (graph.moves @ ~moving > 0)))
    groups = int(group.max()) + 1
    classes = np.bincount(group[recurrent][np.unique(label[recurrent], return_index=True)[1]], minlength=groups)
    single = ((classes == 1) & (np.bincount(group, leaks, groups) == 0))[group]
    shares, states = np.where(single, 0.0, np.nan), np.flatnonzero(recurrent & single)
    if len(states):
        moves = graph.transitions(solved.backups[0].probabilities)[states][:, states]
        shares[states] = _fixed_shares(moves, group[states])
    return shares


def _fixed_shares(moves: sparse.csr_array, group: Ints) -> Floats:
    """Find the eigenvector by plain iteration if the chain mixes fast, for its factors would then fill the memory."""

    def normalised(shares: Floats) -> Floats:
        return shares / np.bincount(group, shares)[group]

    shares, onward = normalised(np.ones(len(group))), moves.T.tocsr()
    for _ in range(_POWER_STEPS * (len(group) > 3000)):
        shares, last = (shares + onward @ shares) / 2, shares
        if np.abs(shares - last).sum() < 1e-15 * (1 + group.max()):
            return normalised(shares)
    factors = Factorised((1 - _LEAK) * moves)
    for _ in range(200):
        shares, last = normalised(factors.solve(shares[:, None], transposed=True)[:, 0]), shares
        if np.abs(shares - last).max() < 1e-14:
            break
    return shares
