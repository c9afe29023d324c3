"""A board's value is a weighted sum of 18 terms.

Sums run in reading order, so that values agree with the source's to the last bit.

A disc's readiness is its nearness to popping: by discs added to its row or column, or by others leaving them.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from logsum.core.arrays import Array
from logsum.drop7.machine import count, first, insert_sorted, least_byte, zeros
from logsum.drop7.rules import TOP, Board, code_at, landings, occupied, showing
from logsum.run.compile import inline, routine

TERMS = {
    "open_columns": 180, "height_load": -20, "solid_cells": -620, "cracked_cells": -220, "numbered_cells": -18,
    "high_low_numbers": -90, "direct_potential": 1600, "latent_chain_potential": 700, "cracked_exposure": 100,
    "solid_exposure": 40, "adjacent_ones": -550, "triple_twos": -750, "dead_low_numbers": -120,
    "covered_height_risk": -95, "low_number_height_risk": -85, "danger_height_squared": -1250, "rise_pressure": -35,
    "next_disc_vertical_options": 220,
}  # fmt: skip
WEIGHTS = np.array(list(TERMS.values()), float)


def _runs() -> tuple[Array, Array, Array]:
    """Tabulate, by a row's occupied cells and a column, the length of the run there and its number within the row.

    For each disc, the tables also say where a longer run of exactly the disc's number could start.
    """
    lengths, numbers, starts = np.zeros(1024, np.uint8), np.zeros(1024, np.uint8), np.zeros((1024, 8), np.uint8)
    for row in range(128):
        gaps = [x for x in range(-1, 8) if x < 0 or not row >> x & 1]
        for left, right in pairwise(gaps):
            cells = slice(8 * row + left + 1, 8 * row + right)
            lengths[cells], numbers[cells] = right - left - 1, (left + 1) // 2
            for disc in range(right - left, 8) if right > left + 1 else ():
                starts[cells, disc] = sum(1 << x + 1 for x in gaps if x <= left and right <= x + 1 + disc in gaps)
    return lengths, numbers, starts.ravel()


RUN_LENGTH, _RUN_NUMBER, _STARTS = _runs()
_BYTES = np.array([sum((row >> x & 1) << 8 * x for x in range(7)) for row in range(128)])  # a byte for each bit
_GAPS_BEFORE = np.array([sum((~row & (1 << x) - 1).bit_count() << 8 * x for x in range(8)) for row in range(128)])
_NEARNESS = np.array([2.0 ** (1 - k) if 1 <= k < 64 else 0.0 for k in range(256)])  # of k & 255 steps
_COVER_RISK = np.array(
    [(7 - cell // 8) ** 2 * (1.65 if cell % 8 in (0, 6) else 1) * wear for wear in (1, 0.72) for cell in range(64)]
)
_PRESSURE = np.array([height**3 / max(drops, 1) for drops in range(8) for height in range(8)])


@inline
def _either(one: float, other: float) -> float:
    return 1 - (1 - one) * (1 - other)


@inline
def _larger(one: float, other: float) -> float:
    return one if one > other else other


@inline
def _smaller(one: float, other: float) -> float:
    return one if one < other else other


@inline
def _release(ranked: Any, start: int, excess: int, own: float) -> float:
    """Measure how near a line is to losing `excess` other discs, whose readiness descends from ranked[start]."""
    at = start + (excess - 1 & 7)
    return ranked[at + (ranked[at] <= own)] * _NEARNESS[excess & 255]


@inline
def _line_of_twos(twos: int, cell: int, stride: int, ready: Any) -> float:
    if (twos << stride) >> cell & 1:
        return 0.0
    length, best = 0, 0.0
    while twos >> cell & 1:
        length, best, cell = length + 1, _larger(best, ready[cell]), cell + stride
    return (length - 2) * (length - 2) * (1 - best) if length >= 3 else 0.0


@routine
def board_terms(board: Board, drops: int, terms: Any) -> None:
    """Write terms 0 to 16, which do not depend on the next disc."""
    filled, covers = occupied(board), board[3]
    numbered, cracked = filled & ~covers, covers & board[0]
    ones, twos = showing(board, -1, 0, 0), showing(board, 0, -1, 0)
    lows = ones | twos
    heights = load = low_risk = 0
    for elevation in range(1, 8):
        shift = 56 - 8 * elevation
        heights += _BYTES[filled >> shift & TOP]
        load += count(filled & TOP << shift) * elevation * elevation
        low_risk += count(lows & TOP << shift) * max(0, elevation - 2) * max(0, elevation - 2)

    # Readiness by additions, ranked within each column and each run.
    by_row, by_column, added, ranked, gaps = zeros(56), zeros(56), zeros(56), zeros(288), zeros(8)
    total = 0
    for row in range(6, -1, -1):  # byte x: the discs needed to fill the columns before x up to this row
        total += _GAPS_BEFORE[filled >> 8 * row & TOP]
        gaps[row] = np.int64(total).view(np.float64)
    direct, rest = 0.0, numbered
    while rest:
        cell, rest = first(rest), rest & rest - 1
        x, disc = cell & 7, code_at(board, cell) & 7
        place = (filled >> (cell & 56) & TOP) << 3 | x
        needed = np.float64(gaps[cell >> 3]).view(np.int64)
        costs = (needed >> 8 * disc) - needed | ~(_BYTES[_STARTS[place << 3 | disc]] * 255)
        by_row[cell] = across = _NEARNESS[least_byte(costs)]
        by_column[cell] = upward = _NEARNESS[disc - (heights >> 8 * x) & 255]
        added[cell] = own = _either(across, upward)
        direct += own
        insert_sorted(ranked, 8 * x, own)
        insert_sorted(ranked, 56 + 4 * (cell & 56) + 8 * np.int64(_RUN_NUMBER[place]), own)

    # Readiness by removals, and in all. `ready` has a margin of one row.
    ready, latent, dead, rest = zeros(72), 0.0, 0.0, numbered
    while rest:
        cell, rest = first(rest), rest & rest - 1
        x, disc, own = cell & 7, code_at(board, cell) & 7, added[cell]
        place = (filled >> (cell & 56) & TOP) << 3 | x
        too_long, too_high = np.int64(RUN_LENGTH[place]) - disc, (heights >> 8 * x & 7) - disc
        across = _release(ranked, 56 + 4 * (cell & 56) + 8 * np.int64(_RUN_NUMBER[place]), too_long, own)
        upward = _release(ranked, 8 * x, too_high, own)
        removed = _either(across, upward)
        latent += removed
        ready[cell + 8] = overall = _either(own, removed)
        by_row[cell], by_column[cell] = _either(by_row[cell], across), _either(by_column[cell], upward)
        dead += (1 - overall) * ((disc <= 2) & (too_long > 0) & (too_high > 0))

    touching = covers & (numbered >> 8 | numbered << 8 | numbered >> 1 | numbered << 1)
    cracked_exposure, solid_exposure, rest = 0.0, 0.0, touching
    while rest:
        cell, rest = first(rest), rest & rest - 1
        up, down, left, right = ready[cell], ready[cell + 16], ready[cell + 7], ready[cell + 9]
        one, other = _larger(up, down), _larger(left, right)
        second = _larger(_smaller(one, other), _larger(_smaller(up, down), _smaller(left, right)))
        is_cracked = float(cracked >> cell & 1)
        cracked_exposure += (1 - (1 - up) * (1 - down) * (1 - left) * (1 - right)) * is_cracked
        solid_exposure += (0.35 * _larger(one, other) + 0.65 * second) * (1 - is_cracked)

    pairs, rest = 0.0, ones & (ones >> 1 | ones >> 8)
    while rest:
        cell, rest = first(rest), rest & rest - 1
        if ones >> cell & 2:
            pairs += 1 - _larger(by_column[cell], by_column[cell + 1])
        if ones >> cell & 256:
            pairs += 1 - _larger(by_row[cell], by_row[cell + 8])
    triples, rest = 0.0, twos & (twos >> 1 & twos >> 2 | twos >> 8 & twos >> 16)
    while rest:
        cell, rest = first(rest), rest & rest - 1
        triples += _line_of_twos(twos, cell, 1, by_column)
        triples += _line_of_twos(twos, cell, 8, by_row)

    cover_risk, rest = 0.0, covers
    while rest:
        cell, rest = first(rest), rest & rest - 1
        cover_risk += _COVER_RISK[(cracked >> cell & 1) << 6 | cell]
    pressure = 0.0
    for x in range(7):
        pressure += _PRESSURE[(drops & 7) << 3 | heights >> 8 * x & 7]
    danger = 3 - (first(filled | 1 << 24) >> 3)

    terms[0], terms[1], terms[2], terms[3] = 7 - count(filled & TOP), load, count(covers ^ cracked), count(cracked)
    terms[4], terms[5], terms[6], terms[7] = count(numbered), count(lows & 0xFFFFFF), direct, latent
    terms[8], terms[9], terms[10], terms[11], terms[12] = cracked_exposure, solid_exposure, pairs, triples, dead
    terms[13], terms[14], terms[15], terms[16] = cover_risk, low_risk, danger * danger, pressure


@inline
def disc_term(filled: int, disc: int) -> int:
    """Compute term 17, which counts the columns in which the next disc would pop by height."""
    return count(landings(filled) >> 56 - 8 * disc & TOP)


@inline
def board_value(board: Board, drops: int) -> float:
    """Value a board by the leaf, without its last term."""
    terms, value = zeros(17), 0.0
    board_terms(board, drops, terms)
    for index in range(17):
        value += WEIGHTS[index] * terms[index]
    return value
