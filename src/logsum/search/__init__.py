"""This package searches any game of one player against chance, by expectimax. See docs/search.md."""

from logsum.search.chance import roll, uniform
from logsum.search.expectimax import Decision, Pruning, Search
from logsum.search.fits import LinearScore, fit_ranking, fit_ridge
from logsum.search.game import Game, Prior
from logsum.search.metrics import Bounded, bootstrap, judge_ranking, judge_search, regrets

__all__ = [
    "Bounded",
    "Decision",
    "Game",
    "LinearScore",
    "Prior",
    "Pruning",
    "Search",
    "bootstrap",
    "fit_ranking",
    "fit_ridge",
    "judge_ranking",
    "judge_search",
    "regrets",
    "roll",
    "uniform",
]  # fmt: skip
