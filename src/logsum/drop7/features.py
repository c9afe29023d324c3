"""This module computes the features of a drop: the six of Klein and Friedmann, and the 32 of the linear value."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import types

from logsum.core.arrays import Array, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.drop7.game import DISC_TAG, node_seed, unpack
from logsum.drop7.leaf import RUN_LENGTH, TERMS, WEIGHTS, board_terms, disc_term
from logsum.drop7.machine import count, first, zeros
from logsum.drop7.position import Position
from logsum.drop7.rules import COLUMN, TOP, Board, canonical, draw_number, drop, landings, occupied, showing
from logsum.run.compile import inline, routine
from logsum.search import Prior
from logsum.search.expectimax import MOST_DEPTH, MOST_STRATA
from logsum.search.game import FLOAT, FLOATS, INT, INTS, STATES
from logsum.search.native import native

SIX = {
    "min_eq_elem": 0.42875630348507293, "row_dets": 0.2765872952340636, "col_dets": 0.14505719805708117,
    "max_eq_elem": 0.0330060388696436, "1_dets": 0.7363281566255506, "elem_det": 0.4187569184948516,
}  # fmt: skip
FEATURES = [*TERMS, "points", "fatal", *SIX, *(f"drops_{drops}" for drops in range(1, 6)), "constant"]


@inline
def _damage(board: Board, cells: int) -> int:
    """Count 1 for each solid neighbour of these cells, and 2 for each cracked one."""
    total = 0
    for beside in (cells >> 8, cells << 8, cells >> 1, cells << 1):
        total += count(beside & board[3]) + count(beside & board[3] & board[0])
    return total


@inline
def _popping(board: Board, line: int, length: int) -> int:
    discs = line & showing(board, -(length & 1), -(length >> 1 & 1), -(length >> 2))
    return count(discs) + _damage(board, discs)


@inline
def _six(board: Board, disc: int, column: int) -> tuple[int, int, int, int, int, int]:
    filled = occupied(board)
    landing = landings(filled) & COLUMN << column
    shift, height = first(landing) & 56, count(filled & COLUMN << column)
    length, run = np.int64(RUN_LENGTH[((filled | landing) >> shift & TOP) << 3 | column]), landing
    for _ in range(6):
        run |= (run << 1 | run >> 1) & filled
    lower = level = 0
    for other in range(7):
        lower += count(filled & COLUMN << other) < height
        level += count(filled & COLUMN << other) == height
    own = _damage(board, landing)
    by_column = own + _popping(board, COLUMN << column, height + 1)
    pops = (1 + own) * (disc == length or disc == height + 1)
    tallest = lower + level == 7 and level <= 2
    return int(lower == 0), _popping(board, run, length), by_column, by_column * tallest, pops * (disc == 1), pops


@routine
def _add_features(state: Array, column: int, seed: int, strata: int, out: Any) -> int:
    """Fill 32 zeros, and return the logical work."""
    board, disc, drops = unpack(state)
    terms, opened, work = zeros(18), 1, strata
    for i in range(strata):
        if opened:
            after, left, points, over, opened = drop(board, disc, drops, column, seed, i, strata, state)
            after = canonical(after)
            if not over:
                board_terms(after, left, terms)
        out[18] += points
        out[19] += over
        if not over:
            terms[17] = disc_term(occupied(after), draw_number(seed, 0, i, strata, DISC_TAG))
            work += 1
            for index in range(18):
                out[index] += terms[index]
    for index in range(20):
        out[index] /= strata
    out[20], out[21], out[22], out[23], out[24], out[25] = _six(board, disc, column)
    out[25 + drops] = out[31] = 1
    return work


@routine
def linear_score(state: Array, column: int, seed: int, strata: int, weights: Floats) -> tuple[float, int]:
    features, score = zeros(32), 0.0
    work = _add_features(state, column, seed, strata, features)
    for index in range(min(len(weights), 32)):
        score += weights[index] * features[index]
    return score, work


@routine
def six_score(state: Array, column: int, seed: int, strata: int, weights: Floats) -> tuple[float, int]:
    board, disc, _ = unpack(state)
    score = 0.0
    for index, feature in enumerate(_six(board, disc, column)):
        score += weights[index] * feature
    return score, 0


@routine
def _tabulate(states: Array, depth: int, strata: int, out: Floats) -> None:
    for row in range(len(states)):
        state = states[row]
        seed, filled = node_seed(state, depth), occupied(unpack(state)[0])
        for column in range(7):
            if not filled >> column & 1:
                features = zeros(32)
                _add_features(state, column, seed, strata, features)
                for index in range(32):
                    out[row, column, index] = features[index]


@routine
def _leaf_terms(state: Array, out: Floats) -> None:
    board, disc, drops = unpack(state)
    terms = zeros(18)
    board_terms(board, drops, terms)
    terms[17] = disc_term(occupied(board), disc)
    for index in range(18):
        out[index] = terms[index]


@cache
def _compiled_table() -> Any:
    return native(_tabulate, types.none(STATES, INT, INT, FLOAT[:, :, ::1])).call


@cache
def _compiled_terms() -> Any:
    return native(_leaf_terms, types.none(INTS, FLOATS)).call


def feature_table(states: Array, depth: int, strata: int) -> Floats:
    """Return [state, column, feature] under the draws of a node with `depth` plies left, with NaN if illegal."""
    table = np.full((len(states), 7, len(FEATURES)), np.nan)
    _compiled_table()(np.ascontiguousarray(states, np.int64), depth, strata, table)
    return table


def leaf_terms(position: Position) -> Floats:
    """Compute the terms by which the search values a position where it stops.

    Parameters
    ----------
    position : Position
        The board, the disc and the drops until the rise.

    Returns
    -------
    array (18,)
        In the order of `TERMS`.

    Examples
    --------
    >>> from logsum import drop7
    >>> position = drop7.Position("8888888", disc=3)
    >>> len(drop7.leaf_terms(position)) == len(drop7.TERMS)
    True
    """
    _compiled_terms()(position.state(), terms := np.empty(len(TERMS)))
    return terms


def leaf_value(position: Position) -> float:
    """Value a position as the search does where it stops, by a weighted sum of `leaf_terms`.

    Parameters
    ----------
    position : Position
        The board, the disc and the drops until the rise.

    Returns
    -------
    float

    Examples
    --------
    >>> from logsum import drop7
    >>> position = drop7.Position("8888888", disc=3)
    >>> drop7.leaf_value(position) > drop7.leaf_value(drop7.Position("8888888" * 6, disc=3))
    True
    """
    return float(np.cumsum(WEIGHTS * leaf_terms(position))[-1])  # unlike a sum, in order


def q_features(position: Position, depth: int = 4, strata: int = 7) -> Floats:
    """Compute the features of each column's drop, from one simulated move.

    Parameters
    ----------
    position : Position
        The board, the disc and the drops until the rise.
    depth, strata : int
        Those of the search whose draws are used.

    Returns
    -------
    array (7, 32)
        In the order of `FEATURES`, with NaN for a full column.

    Examples
    --------
    >>> from logsum import drop7
    >>> position = drop7.Position("8888888", disc=3)
    >>> drop7.q_features(position).shape
    (7, 32)
    """
    state, mirrored = position.canonical()
    table = feature_table(
        state[None], whole_number("depth", depth, 1, MOST_DEPTH), whole_number("strata", strata, 1, MOST_STRATA)
    )
    return table[0, ::-1] if mirrored else table[0]


def six_features(position: Position) -> Floats:
    """Compute the six features of Klein and Friedmann for each column's drop.

    Parameters
    ----------
    position : Position
        The board, the disc and the drops until the rise.

    Returns
    -------
    array (7, 6)
        In the order that they have in `FEATURES`, with NaN for a full column.

    Examples
    --------
    >>> from logsum import drop7
    >>> position = drop7.Position("8888888", disc=3)
    >>> drop7.six_features(position).shape
    (7, 6)
    """
    return q_features(position, 1, 1)[:, 20:26]


def six_feature_policy(position: Position) -> int:
    """Choose a column by the six features alone. Ties go to the right.

    Parameters
    ----------
    position : Position
        The board, the disc and the drops until the rise.

    Returns
    -------
    int

    Examples
    --------
    >>> from logsum import drop7
    >>> position = drop7.Position("8888888", disc=3)
    >>> drop7.six_feature_policy(position) in position.legal
    True
    """
    scores = np.cumsum(six_features(position) * list(SIX.values()), axis=1)[:, -1]
    return 6 - int(np.nanargmax(scores[::-1]))


def linear_prior(weights: Sequence[float] | Floats) -> Prior:
    """Make a prior that ranks the columns by a weighted sum of `q_features`.

    Parameters
    ----------
    weights : array (32,)
        In the order of `FEATURES`.

    Returns
    -------
    Prior

    Examples
    --------
    >>> from logsum import drop7
    >>> greedy = drop7.linear_prior([float(name == "points") for name in drop7.FEATURES])
    >>> player = drop7.Player(depth=3, prior=greedy, widths=[2])
    """
    if np.shape(weights) != (len(FEATURES),):
        raise InputError(f"a linear prior has {len(FEATURES)} weights, one for each feature.")
    return Prior(linear_score, weights)
