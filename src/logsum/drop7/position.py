"""This module defines what a player can see, and the moves of a real game."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import types

from logsum.core.arrays import Array
from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.drop7.game import unpack
from logsum.drop7.rules import DROPS_PER_RISE, MOST_REVEALS, code_at, drop
from logsum.run.compile import routine
from logsum.search.game import INT, INTS
from logsum.search.native import native

START = "8888888"
_PLANES = [str.maketrans("0123456789", "".join(str(code >> bit & 1) for code in range(10))) for bit in range(4)]


def _read_board(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"a board is text, such as 0000900/3588488, not {text!r}.")
    digits = re.sub(r"[\s/]+", "/", text).strip("/")
    if not re.fullmatch(r"(?:[0-9]{7}/?){1,7}", digits):
        raise InputError(
            f'the board "{text}" must be 1 to 7 rows of 7 digits, top row first, such as 0000900/3588488: '
            "0 is empty, 1 to 7 a disc, 8 a solid cover and 9 a cracked one."
        )
    digits = digits.replace("/", "").zfill(49)
    for column in range(7):
        if "0" in digits[column::7].lstrip("0"):
            raise InputError(f'column {column} of the board "{text}" has a gap under a disc. The top row comes first.')
    return digits


def _pack(board: str, disc: int, drops: int) -> Array:
    cells = "0".join(board[at : at + 7] for at in range(0, 49, 7))[::-1]
    return np.array([*(int(cells.translate(plane), 2) for plane in _PLANES), drops << 3 | disc], np.int64)


@dataclass(frozen=True, slots=True)
class Position:
    """A position is all that a policy may see. The board is kept as 49 digits.

    Parameters
    ----------
    board : str
        Rows of seven digits, top first, joined by "/". 0 is empty, 1 to 7 a disc, 8 a solid cover and 9 a cracked one.
        Empty top rows may be left out.
    disc : int
        The disc to drop.
    drops : int
        The drops until the rise, with this one.

    Examples
    --------
    >>> from logsum import drop7
    >>> drop7.Position("3800000", disc=3).drop(2, reveals=[7]).points
    14
    """

    board: str
    disc: int
    drops: int = DROPS_PER_RISE  # until the rise

    def __post_init__(self) -> None:
        object.__setattr__(self, "board", _read_board(self.board))
        object.__setattr__(self, "disc", whole_number("the disc", self.disc, 1, 7))
        object.__setattr__(self, "drops", whole_number("the drops until the rise", self.drops, 1, DROPS_PER_RISE))

    @property
    def legal(self) -> list[int]:
        return [column for column in range(7) if self.board[column] == "0"]

    def canonical(self) -> tuple[Array, bool]:
        """Return the state that the search takes, and whether its columns are mirrored."""
        mirror = "".join(self.board[at : at + 7][::-1] for at in range(0, 49, 7))
        return _pack(min(mirror, self.board), self.disc, self.drops), mirror < self.board

    def state(self) -> Array:
        """Return the same five integers as `canonical`, but never mirrored."""
        return _pack(self.board, self.disc, self.drops)

    def drop(self, column: int, reveals: Sequence[int] | Array = ()) -> "Outcome":
        """Drop the disc in a column.

        Parameters
        ----------
        column : int
            From 0, on the left, to 6.
        reveals : list of int
            The numbers that opened covers take, in turn.

        Returns
        -------
        Outcome
        """
        given = [whole_number("a revealed number", number, 1, 7) for number in reveals[:MOST_REVEALS]]
        outcome = self.resolve(column, np.array(given + [7] * (MOST_REVEALS - len(given)), np.int64))
        if outcome.opened > len(given):
            raise InputError(f"this move opens more covers than the {len(given)} that reveals has numbers for.")
        return outcome

    def resolve(self, column: int, reveals: Array) -> "Outcome":
        """Do what `drop` does, for a caller that holds as many reveals as any move can need."""
        if self.board[whole_number("the column", column, 0, 6)] != "0":
            raise InputError(f"column {column} is full.")
        if reveals.shape != (MOST_REVEALS,) or reveals.dtype != np.int64 or not reveals.flags.c_contiguous:
            raise InputError(f"resolve takes an int64 array of {MOST_REVEALS} reveals; drop takes any list.")
        digits = np.empty(49, np.uint8)
        drops, points, over, opened = _compiled_play()(self.state(), column, reveals, digits)
        return Outcome(digits.tobytes().decode(), drops, points, bool(over), opened)


@dataclass(frozen=True, slots=True)
class Outcome:
    """This is the result of a move, as `Position.drop` returns it.

    Attributes
    ----------
    board : str
        The board after it, as 49 digits.
    drops : int
        The drops until the rise, or 0 after a rise that was blocked.
    points, opened : int
        The points that it earned, and the covers that it opened.
    over : bool
        Whether it ended the game.
    """

    board: str
    drops: int
    points: int
    over: bool
    opened: int


@routine
def _play(state: Array, column: int, reveals: Array, digits: Array) -> tuple[int, int, int, int]:
    board, disc, drops = unpack(state)
    board, drops, points, over, opened = drop(board, disc, drops, column, 0, 0, 0, reveals)
    for cell in range(49):
        digits[cell] = 48 + code_at(board, cell + cell // 7)
    return drops, points, int(over), opened


@cache
def _compiled_play() -> Any:
    return native(_play, types.UniTuple(INT, 4)(INTS, INT, INTS, types.uint8[::1])).call
