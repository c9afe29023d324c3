"""This module plays whole games. The seed stays here, and a policy is shown only positions."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from logsum.core.arrays import Array
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.drop7.position import START, Outcome, Position
from logsum.drop7.rules import DROPS_PER_RISE, MOST_REVEALS, REVEAL_TAG
from logsum.run.compile import inline, routine
from logsum.search.chance import GOLDEN, LOW_32, STRIDE, mix
from logsum.search.game import INT, INTS
from logsum.search.native import native

MOST_MOVES = 2000
_NEXT_TAG = 0x4E455854
Policy = Callable[[Position], int]


@dataclass(frozen=True)
class Record:
    """This is a game that `play_game` has played.

    Attributes
    ----------
    seed, score, moves : int
        The game's seed, its points and its length.
    columns : str
        A digit for each move.
    censored : bool
        Whether it was stopped at the limit of moves.
    seconds : float
        The processor time of its thread.
    """

    seed: int
    score: int
    columns: str
    censored: bool
    seconds: float

    @property
    def moves(self) -> int:
        return len(self.columns)


@inline
def _die(bits: int) -> int:
    return 1 + (7 * (bits & LOW_32) >> 32)


@routine
def _deal(seed: int, move: int, reveals: Array) -> int:
    """Return a move's disc, and fill its reveals from a Mulberry32 generator."""
    state = mix(seed ^ (move + 1) * STRIDE ^ REVEAL_TAG)
    for index in range(len(reveals)):
        state = state + 0x6D2B79F5 & LOW_32
        bits = (state ^ state >> 15) * (state | 1) & LOW_32
        bits ^= bits + ((bits ^ bits >> 7) * (bits | 61) & LOW_32) & LOW_32
        reveals[index] = _die(bits ^ bits >> 14)
    return _die(mix(seed ^ (move + 1) * GOLDEN ^ _NEXT_TAG))


@cache
def _compiled_deal() -> Any:
    return native(_deal, INT(INT, INT, INTS)).call


def read_seed(seed: int | str, games: int = 1) -> int:
    """Read the first of `games` seeds, given as a number or as decimal or hexadecimal text."""
    if isinstance(seed, str):
        try:
            seed = int(seed, 16 if seed.lower().startswith("0x") else 10)
        except ValueError:
            raise InputError(f'the seed must be a whole number, such as 12 or 0xa51d1000, not "{seed}".') from None
    return whole_number("the seed", seed, 0, 2**32 - whole_number("games", games, 1, 2**32))


def turns(policy: Policy, seed: int | str, most_moves: int = MOST_MOVES) -> Iterator[tuple[Position, int, Outcome]]:
    """Play one seeded game, move by move.

    Parameters
    ----------
    policy : callable
        A function from a `Position` to a column.
    seed : int or str
        The game, as a number or as decimal or hexadecimal text.
    most_moves : int
        The game is stopped after this many.

    Returns
    -------
    iterator of (Position, int, Outcome)
        Each position, the column played there, and what came of it.

    Examples
    --------
    >>> from logsum import drop7
    >>> [column for _, column, _ in drop7.turns(lambda position: 3, seed=1, most_moves=2)]
    [3, 3]
    """
    seed, board, drops, reveals = read_seed(seed), START, DROPS_PER_RISE, np.empty(MOST_REVEALS, np.int64)
    for move in range(whole_number("most_moves", most_moves)):
        position = Position(board, _compiled_deal()(seed, move, reveals), drops)
        column = policy(position)
        outcome = position.resolve(column, reveals)
        yield position, column, outcome
        if outcome.over:
            return
        board, drops = outcome.board, outcome.drops


def play_game(policy: Policy, seed: int | str, most_moves: int = MOST_MOVES) -> Record:
    """Play one seeded game with any policy.

    Parameters
    ----------
    policy : callable
        A function from a `Position` to a column.
    seed : int or str
        The game, as a number or as decimal or hexadecimal text.
    most_moves : int
        The game is stopped after this many.

    Returns
    -------
    Record

    Examples
    --------
    >>> from logsum import drop7
    >>> drop7.play_game(lambda position: position.legal[0], seed=1, most_moves=3).columns
    '000'
    """
    _compiled_deal(), Position(START, 1).drop(0)  # so that loading them is not timed
    begun, played = time.thread_time(), list(turns(policy, seed, most_moves))
    score, columns = sum(turn[2].points for turn in played), "".join(str(turn[1]) for turn in played)
    return Record(read_seed(seed), score, columns, not played[-1][2].over, time.thread_time() - begun)


def replay(seed: int | str, columns: str) -> list[tuple[Position, int, Outcome]]:
    left = iter(columns)
    return list(turns(lambda _: int(next(left)), seed, len(columns)))
