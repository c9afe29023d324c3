"""This module defines the commands under `logsum drop7`."""

import argparse
from collections.abc import Callable
from typing import Any

import logsum


def _list_of(kind: Callable[[str], Any], example: str) -> Callable[[str], list[Any]]:
    def read(text: str) -> list[Any]:
        try:
            return [kind(item) for item in text.split(",")]
        except ValueError:
            raise argparse.ArgumentTypeError(f'takes a list such as {example}, not "{text}"') from None

    return read


def _add_search(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--depth", type=int, default=4, metavar="D", help="drops to look ahead (default: 4)")
    add("--strata", type=int, default=7, metavar="S", help="draws of chance after each (default: 7)")
    about = "prune by centre, six-feature, linear, ranking, d1 or d2, or one for each ply; or by best, with no widths"
    add("--prior", metavar="NAME", help=about)
    about = "columns to keep at each ply but the first and the last, such as 3,3 (default with a prior: 3)"
    add("--widths", type=_list_of(int, "3,3"), metavar="W,W", help=about)
    about = "also cut columns whose score is this far below the best"
    add("--gaps", type=_list_of(float, "2000,1500"), metavar="G,G", help=about)


def _add_running(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", default="results", metavar="DIR", help="where to write (default: results)")
    command.add_argument("--threads", type=int, metavar="N", help="default: every core")


def add_commands(commands: Any) -> None:
    """Add to the main parser's subcommands."""
    parser = commands.add_parser("drop7", help="play the game Drop7 by expectimax, and study how to prune it")
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    play = actions.add_parser("play", help="play seeded games, and write games.csv")
    _add_search(play)
    play.add_argument("--seed", default="0", help="of the first game, such as 12 or 0xa51d1000 (default: 0)")
    play.add_argument("--games", type=int, default=1, metavar="N", help="default: 1")
    _add_running(play)

    advise = actions.add_parser("advise", help="give each column's value for a board")
    about = "rows of 7 digits, top first, such as 0000900/3588488: 0 empty, 1-7 a disc, 8 solid, 9 cracked"
    advise.add_argument("board", metavar="BOARD", help=about)
    advise.add_argument("--disc", type=int, required=True, metavar="N", help="the disc to drop")
    advise.add_argument("--drops", type=int, default=5, metavar="M", help="until the rise, with this one (default: 5)")
    _add_search(advise)

    study = actions.add_parser("study", help="test whether priors can prune the search, and write a report")
    study.add_argument("--quick", action="store_true", help="a few short games, for trying it")
    study.add_argument("--whole-games", action="store_true", help="also compare the scores of whole games")
    _add_running(study)


def run(action: str, **arguments: Any) -> str:
    """Run a command, and return what to print."""
    result = getattr(logsum.drop7, action)(**arguments)
    if action == "advise":
        return str(result)
    if action == "play":
        total = result.sum()
        result = (
            f"{len(result):,} game{'s' * (len(result) > 1)}: mean score {total.score / len(result):,.2f}, "
            f"mean moves {total.moves / len(result):,.2f}. A move took {total.work / total.moves:,.0f} work "
            f"and {1000 * total.seconds / total.moves:,.2f} ms."
        )
    return f"{result}\nWrote its files in {arguments['out']}"
