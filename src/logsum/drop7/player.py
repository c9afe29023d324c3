"""These players search. They advise on one position, or play many seeded games."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from logsum.core.checks import whole_number
from logsum.core.errors import InputError
from logsum.drop7.game import GAME
from logsum.drop7.position import Position
from logsum.drop7.priors import PriorInput, named_pruning
from logsum.drop7.seeded import MOST_MOVES, play_game, read_seed
from logsum.drop7.workers import across_threads
from logsum.io.output import prepare_folder, write_files
from logsum.run.progress import log, showing_progress
from logsum.run.threads import using_threads
from logsum.search import Decision, Search
from logsum.search.expectimax import MOST_STRATA

if TYPE_CHECKING:
    import pandas as pd


class Player:
    """This policy searches. Its attribute `work` adds up over its decisions. Make one for each thread.

    Parameters
    ----------
    depth, strata : int
        The number of moves to look ahead, and of draws after each.
    prior : str, Prior or Pruning, optional
        What ranks the columns: "best", a name in `PRIORS`, or one for each ply with commas between.
    widths, gaps : list, optional
        The columns to keep at each inner ply, and how far below the best their scores may be.
    **counting
        `cache_slots` and `deepening`, as for `logsum.search.Search`.

    Examples
    --------
    >>> from logsum import drop7
    >>> drop7.Player(depth=1)(drop7.Position("7777770/" * 6 + "7777778", disc=3))
    6
    """

    def __init__(
        self,
        depth: int = 4,
        strata: int = 7,
        prior: PriorInput = None,
        widths: Sequence[int] | None = None,
        gaps: Sequence[float] | None = None,
        **counting: Any,
    ) -> None:
        self.search, self.work = Search(GAME, depth, strata, named_pruning(depth, prior, widths, gaps), **counting), 0

    def decide(self, position: Position) -> Decision:
        """Find the best column, and each column's value.

        Parameters
        ----------
        position : Position
            The position to search from.

        Returns
        -------
        Decision
        """
        state, mirrored = position.canonical()
        found = self.search.decide(state)
        self.work += found.work
        return replace(found, action=6 - found.action, values=found.values[::-1]) if mirrored else found

    def __call__(self, position: Position) -> int:
        return self.decide(position).action


@dataclass(frozen=True, eq=False)
class Advice(Decision):
    """This is the `Decision` that `advise` returns, which prints as a table."""

    def __str__(self) -> str:
        lines = [
            f"{column:6}  {'full' if np.isnan(value) else f'{value:,.4f}':>16}{'  best' * (column == self.action)}"
            for column, value in enumerate(self.values)
        ]
        return "\n".join([f"column  {'value':>16}", *lines, f"Play column {self.action}. Work: {self.work:,}."])


def advise(board: str, disc: int, drops: int = 5, *, depth: int = 4, strata: int = 7, **pruning: Any) -> Advice:
    """Value each column of a position.

    Parameters
    ----------
    board : str
        Rows of seven digits, top first, joined by "/". 0 is empty, 1 to 7 a disc, 8 a solid cover and 9 a cracked one.
        Empty top rows may be left out.
    disc : int
        The disc to drop.
    drops : int
        The drops until the rise, with this one.
    depth, strata : int
        The number of moves to look ahead, and of draws after each.
    **pruning
        `prior`, `widths` and `gaps`, as for `play`.

    Returns
    -------
    Advice

    Examples
    --------
    >>> from logsum import drop7
    >>> drop7.advise("0000900/3588488", disc=6, drops=3).action
    4
    """
    position = Position(board, disc, drops)
    if not position.legal:
        raise InputError("every column is full, so the game is over.")
    return Advice(**vars(Player(depth, strata, **pruning).decide(position)))


def play(
    *,
    depth: int = 4,
    strata: int = 7,
    seed: int | str = 0,
    games: int = 1,
    prior: PriorInput = None,
    widths: Sequence[int] | None = None,
    gaps: Sequence[float] | None = None,
    out: str | PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> "pd.DataFrame":
    """Play seeded games with a searching player.

    Parameters
    ----------
    depth, strata : int
        The number of moves to look ahead, and of draws after each.
    seed : int or str
        The first seed. The others follow it.
    games : int
        The number of games.
    prior : str, Prior or Pruning, optional
        What ranks the columns: "best", a name in `PRIORS`, or one for each ply with commas between.
    widths, gaps : list, optional
        The columns to keep at each inner ply, and how far below the best their scores may be.
    out : path, optional
        A folder in which to write the table as games.csv.
    threads : int, optional
        By default every core is used.
    progress : bool, optional
        Whether to show a progress bar. By default there is one on a terminal.

    Returns
    -------
    pandas.DataFrame
        Each game's seed, score, moves, work and processor seconds.

    Examples
    --------
    >>> from logsum import drop7
    >>> drop7.play(depth=1, seed=7, games=2)["seed"].tolist()
    [7, 8]
    """
    import pandas as pd

    first, pruning = read_seed(seed, games), named_pruning(depth, prior, widths, gaps)
    whole_number("strata", strata, 1, MOST_STRATA)
    if out is not None:
        prepare_folder(Path(out), (), ())

    def one_game(seed: int, check: Callable[[], None]) -> tuple[int, int, int, int, float]:
        player = Player(depth, strata, pruning, deepening=True)

        def policy(position: Position) -> int:
            check()
            return player(position)

        record = play_game(policy, seed)
        if record.censored:
            log.warning("The game with seed %d was stopped after %d moves.", seed, MOST_MOVES)
        return seed, record.score, record.moves, player.work, round(record.seconds, 4)

    with using_threads(threads), showing_progress("play", progress):
        rows = across_threads(one_game, range(first, first + games))
    table = pd.DataFrame(rows, columns=["seed", "score", "moves", "work", "seconds"])
    if out is not None:
        write_files(Path(out), {"games.csv": table})
    return table
