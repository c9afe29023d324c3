"""This module gives Drop7 to `logsum.search`.

A state is a canonical board, then 8 * drops until the rise + the next disc.
"""

import numpy as np

from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError
from logsum.drop7.leaf import WEIGHTS, board_value, disc_term
from logsum.drop7.rules import CELLS, DROPS_PER_RISE, Board, canonical, code_at, draw_number, drop, occupied
from logsum.run.compile import inline, routine
from logsum.search.chance import LOW_32, STRIDE, mix
from logsum.search.game import Game

CENTRE_ORDER = (3, 2, 4, 1, 5, 0, 6)
DEATH = -1_000_000.0
DISC_TAG = 0x44495343
_MEMORY_BITS = 13  # more would leave the processor's cache, and is no faster


@inline
def unpack(state: Array) -> tuple[Board, int, int]:
    """Return the board, the next disc and the drops until the rise."""
    return (state[0], state[1], state[2], state[3]), state[4] & 7, state[4] >> 3


@routine
def _actions(state: Array, out: Array) -> int:
    board, disc, drops = unpack(state)
    filled, found = occupied(board), 0
    stray = filled & ~CELLS | filled << 8 & CELLS & ~filled | board[3] & (board[1] | board[2])
    if stray or not disc or not 1 <= drops <= DROPS_PER_RISE:
        raise InputError("this is not a state of Drop7. Position.canonical() makes one.")
    for column in CENTRE_ORDER:
        if not filled >> column & 1:
            out[found] = column
            found += 1
    return found


@routine
def node_seed(state: Array, depth: int) -> int:
    """Hash the cells in reading order with FNV-1a."""
    board, disc, drops = unpack(state)
    bits = 0x811C9DC5
    for row in range(7):
        for column in range(7):
            bits = (bits ^ code_at(board, 8 * row + column) + 1) * 0x01000193 & LOW_32
    return mix((bits ^ disc) * 0x01000193 ^ drops ^ 0xD7075EED ^ (depth + 1) * STRIDE)


@routine
def _move(state: Array, column: int, seed: int, after: Array, points: Floats, over: Array) -> None:
    board, disc, drops = unpack(state)
    strata, opened = len(points), 1
    for i in range(strata):
        if opened:  # a move that opens no cover is the same in every stratum
            result, left, gained, ended, opened = drop(board, disc, drops, column, seed, i, strata, state)
            result = canonical(result)
        after[i, 0], after[i, 1], after[i, 2], after[i, 3] = result
        after[i, 4] = left << 3 | draw_number(seed, 0, i, strata, DISC_TAG)
        points[i], over[i] = gained, ended


@inline
def _differ(one: Board, other: Board) -> int:
    return one[0] ^ other[0] | one[1] ^ other[1] | one[2] ^ other[2] | one[3] ^ other[3]


@inline
def _place(key: Board) -> int:
    a, b, c, d = key
    bits = a * 0x1E3779B97F4A7C15 ^ b * 0x3F58476D1CE4E5B9 ^ c * 0x14D049BB133111EB ^ d * 0x2545F4914F6CDD1D
    return 5 * ((bits ^ bits >> 32) * 0x1E3779B97F4A7C15 >> 64 - _MEMORY_BITS & (1 << _MEMORY_BITS) - 1)


@routine
def _leaves(states: Array, over: Array, values: Floats, memory: Array) -> None:
    """Value the leaves. Several orders of the same drops reach one board, so `memory` keeps recent values."""
    last, value = (-1, 0, 0, 0), 0.0
    for i in range(len(over)):
        if over[i]:
            continue
        board, disc, drops = unpack(states[i])
        key = board[0], board[1], board[2], board[3] | drops << 56
        if _differ(key, last):
            last, at = key, _place(key)
            if _differ(key, (memory[at], memory[at + 1], memory[at + 2], memory[at + 3])):
                value = board_value(board, drops)
                memory[at], memory[at + 1], memory[at + 2], memory[at + 3] = key
                memory[at + 4] = np.float64(value).view(np.int64)
            else:
                value = np.int64(memory[at + 4]).view(np.float64)
        values[i] = value + WEIGHTS[17] * disc_term(occupied(board), disc)


GAME = Game(
    state_size=5,
    action_count=7,
    actions=_actions,
    seed=node_seed,
    move=_move,
    leaves=_leaves,
    end_value=DEATH,
    memory_size=5 << _MEMORY_BITS,
)
