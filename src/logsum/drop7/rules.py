"""This module applies the game's rules on bitboards.

A board is four integers, one for each bit of the cell codes: 0 empty, 1 to 7 numbered, 8 solid, 9 cracked. A cell is
bit 8 * row + column, with row 0 at the top, so bits ascend in reading order and the eighth of each byte stays clear.
"""

import math

import numpy as np

from logsum.core.arrays import Array
from logsum.drop7.machine import count, reverse_each_byte
from logsum.run.compile import inline
from logsum.search.chance import event_key, face, rotated_point

Board = tuple[int, int, int, int]
COLUMN, TOP = 0x01010101010101, 0x7F
BOTTOM, CELLS = TOP << 48, TOP * COLUMN
RISE_BONUS, CLEAR_BONUS, DROPS_PER_RISE = 17_000, 70_000, 5
REVEAL_TAG = 0x5245564C
MOST_REVEALS = 56  # a full board, and the row that rises
_WAVE_POINTS = np.array([math.isqrt(49 * wave**5) for wave in range(64)])


@inline
def draw_number(seed: int, event: int, stratum: int, strata: int, tag: int) -> int:
    """Draw a disc's number as the source does. It only rotates the strata, so a move's draws are not independent."""
    return face(7, rotated_point(event_key(seed, event, tag), stratum, strata), strata)


@inline
def occupied(board: Board) -> int:
    return board[0] | board[1] | board[2] | board[3]


@inline
def landings(filled: int) -> int:
    """Mark the cell where a disc would come to rest, in each column that has room."""
    return (filled >> 8 | BOTTOM) & ~filled


@inline
def code_at(board: Board, cell: int) -> int:
    return (
        (board[0] >> cell & 1) | (board[1] >> cell & 1) << 1 | (board[2] >> cell & 1) << 2 | (board[3] >> cell & 1) << 3
    )


@inline
def showing(board: Board, ones: int, twos: int, fours: int) -> int:
    """Mark the discs whose number is the one that three bitboards spell at their cell."""
    return (board[0] | board[1] | board[2]) & ~(board[3] | board[0] ^ ones | board[1] ^ twos | board[2] ^ fours)


@inline
def _with_disc(board: Board, cell_bit: int, disc: int) -> Board:
    a, b, c, covers = board
    return a | cell_bit * (disc & 1), b | cell_bit * (disc >> 1 & 1), c | cell_bit * (disc >> 2), covers


@inline
def _poppers(board: Board) -> int:
    """Mark the discs that pop. Heights and run lengths are counted in binary, for all cells at once."""
    filled = occupied(board)
    odd = filled ^ filled >> 32
    odd ^= odd >> 16  # byte 0: the parity of the odd elevations; byte 1: that of the even ones
    ones, twos, fours = (odd ^ odd >> 8) & TOP, odd >> 8 & TOP, filled >> 24 & TOP
    by_column = showing(board, ones * COLUMN, twos * COLUMN, fours * COLUMN)
    # l3 marks cells that end a run of 3 or more from the left, themselves included; r3, those with 3 to their right.
    l2 = filled & filled << 1
    l3, l4 = l2 & l2 << 1, l2 & l2 << 2
    l5, l6, l7 = l4 & l4 << 1, l4 & l4 << 2, l4 & l4 << 3
    r1, r2, r3, r4, r5, r6 = l2 >> 1, l3 >> 2, l4 >> 3, l5 >> 4, l6 >> 5, l7 >> 6
    left_twos, right_twos = l2 ^ l4 ^ l6, r2 ^ r4 ^ r6
    left_ones, right_ones = filled ^ l3 ^ l5 ^ l7 ^ left_twos, r1 ^ r3 ^ r5 ^ right_twos
    carry, half = left_ones & right_ones, left_twos ^ right_twos
    fours = l4 | r4 | left_twos & right_twos | carry & half
    return by_column | showing(board, left_ones ^ right_ones, half ^ carry, fours)


@inline
def _settled(board: Board) -> Board:
    while True:
        filled = occupied(board)
        falling = (CELLS & ~filled) >> 8
        if not falling & filled:
            return board
        falling |= falling >> 8
        falling |= falling >> 16
        falling |= falling >> 32
        a, b, c, d = board
        stay = ~falling
        board = (
            a & stay | (a & falling) << 8,
            b & stay | (b & falling) << 8,
            c & stay | (c & falling) << 8,
            d & stay | (d & falling) << 8,
        )


@inline
def drop(
    board: Board, disc: int, drops: int, column: int, seed: int, stratum: int, strata: int, reveals: Array
) -> tuple[Board, int, int, bool, int]:
    """Play a move. Return the board, the drops until the rise, the points, whether it is over, and the covers opened.

    Opened covers take their numbers from a stratum of the search or, if there are no strata, from `reveals`.
    """
    board = _with_disc(board, landings(occupied(board)) & COLUMN << column, disc)
    points = wave = opened = 0
    drops -= 1
    while True:
        popped = _poppers(board)
        if not popped:
            filled = occupied(board)
            points += CLEAR_BONUS * (not filled)
            if drops or filled & TOP:
                return board, drops, points, not drops or filled & TOP == TOP, opened
            board = board[0] >> 8, board[1] >> 8, board[2] >> 8, board[3] >> 8 | BOTTOM
            points, drops = points + RISE_BONUS, DROPS_PER_RISE
            continue
        wave += 1
        points += count(popped) * _WAVE_POINTS[wave & 63]
        above, below, left, right = popped >> 8, popped << 8, popped >> 1, popped << 1
        hit = board[3] & (above | below | left | right)
        opening = hit & (board[0] | above & below | left & right | (above | below) & (left | right))
        keep = ~(popped | opening)
        board = (board[0] | hit) & keep, board[1] & keep, board[2] & keep, board[3] & keep
        while opening:
            number = draw_number(seed, opened, stratum, strata, REVEAL_TAG) if strata else reveals[opened]
            board = _with_disc(board, opening & -opening, number)
            opening &= opening - 1
            opened += 1
        board = _settled(board)


@inline
def canonical(board: Board) -> Board:
    """Return the board or its mirror image, whichever has the smaller digits in reading order."""
    a, b, c, d = board
    e, f = reverse_each_byte(a) >> 1, reverse_each_byte(b) >> 1
    g, h = reverse_each_byte(c) >> 1, reverse_each_byte(d) >> 1
    differ = a ^ e | b ^ f | c ^ g | d ^ h
    larger = d & ~h | ~(d ^ h) & (c & ~g | ~(c ^ g) & (b & ~f | ~(b ^ f) & a & ~e))
    flip = -1 if larger & differ & -differ else 0
    return a ^ (a ^ e) & flip, b ^ (b ^ f) & flip, c ^ (c ^ g) & flip, d ^ (d ^ h) & flip
