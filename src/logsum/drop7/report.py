"""This module writes the study's report."""

import json
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from logsum.drop7.clauses import AGREEMENT, REGRET, WORK
from logsum.drop7.panel import Results
from logsum.drop7.seeded import replay
from logsum.report.charts import COLOURS, chart
from logsum.report.page import Page

_FIGURES = ["agreement", "regret", "raw_regret", "work_ratio"]
_DECIMALS = {"regret": 4, "gain": 4, "raw_regret": 0, "difference": 0}


def _with_bounds(table: pd.DataFrame, labels: list[str], figures: list[str]) -> pd.DataFrame:
    def cell(name: str, value: float, lower: float, upper: float) -> str:
        value_text, *bounds = (f"{number:,.{_DECIMALS.get(name, 3)}f}" for number in (value, lower, upper))
        return value_text if np.isnan(lower) else f"{value_text} ({' to '.join(bounds)})"

    cells = {
        name: [cell(name, *row) for row in table[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()]
        for name in figures
    }
    return table[labels].assign(**cells)


def _against_work(title: str, figure_name: str, claim: float, pruned: pd.DataFrame, better: pd.DataFrame) -> Figure:
    figure, axes = chart(title, legend_rows=3)
    priors = pruned["search"].str.split().str[0]
    for colour, marker, (name, rows) in zip(COLOURS, "os^v", pruned.groupby(priors, sort=False), strict=False):
        axes.plot(rows["work_ratio"], rows[figure_name], marker=marker, markersize=4, color=colour, label=name)
    axes.plot(better["work_ratio"], better[figure_name], "*", markersize=10, color=COLOURS[6], label="better")
    axes.axhline(claim, color="grey", linestyle=":", label="the claim")
    axes.axvline(WORK, color="grey", linestyle=":")
    axes.set_xlabel("share of the full search's work", fontsize=9)
    figure.legend(loc="lower center", ncols=3, frameon=False, borderaxespad=0, fontsize=9)
    return figure


def _recall(rankers: pd.DataFrame) -> Figure:
    figure, axes = chart("The best column is in the first k", legend_rows=2)
    recalls = rankers.set_index("ranker")[["top1", "recall@2", "recall@3", "recall@4"]]
    names = ["centre", "linear", "six-feature", "d1", "ranking", "d2"]
    for colour, marker, name in zip(COLOURS, "os^vDP", names, strict=False):
        axes.plot([1, 2, 3, 4], recalls.loc[name], marker=marker, markersize=4, color=colour, label=name)
    axes.set_xticks([1, 2, 3, 4])
    figure.legend(loc="lower center", ncols=3, frameon=False, borderaxespad=0, fontsize=9)
    return figure


def _viewer(game: dict[str, Any]) -> str:
    steps, score = [], 0
    turns = replay(game["seed"], game["columns"])
    for (position, column, outcome), values in zip(turns, Results.of(game["rows"]).values, strict=True):
        shown = [None if np.isnan(value) else round(value) for value in values[:: -1 if position.canonical()[1] else 1]]
        steps.append(
            {"board": position.board, "disc": position.disc, "drops": position.drops, "score": score,
             "column": column, "values": shown}
        )  # fmt: skip
        score += outcome.points
    steps.append({"board": outcome.board, "score": score, "over": outcome.over})
    return files("logsum.drop7").joinpath("viewer.html").read_text("utf-8").replace("STEPS", json.dumps(steps))


def study_page(tables: dict[str, pd.DataFrame], strata: int, shown_game: dict[str, Any], caution: str) -> bytes:
    page = Page("Can a prior prune expectimax in Drop7?")
    page.text(
        "Clauses (a) to (d) are the claims of the study in keshavsaharia/drop7-bench, judged by its own criteria. "
        f"The better prior was chosen on the training games alone. {caution}"
    )
    page.table(tables["clauses"][["clause", "verdict", "needed", "measured"]])
    held_out = tables["better"].iloc[:1]
    page.charts(
        [
            _against_work("Agreement with the full search", "agreement", AGREEMENT, tables["pruned"], held_out),
            _against_work("Normalised regret", "regret", REGRET, tables["pruned"], held_out),
            _recall(tables["rankers"]),
        ]
    )
    page.heading("The games")
    page.text(
        f"A full search to depth 4 with {strata} strata played them, and each position is a root. "
        "Agreement and top-1 are the share of roots at which a best column is chosen. Raw regret is the points lost, "
        "and regret is that over the range of the root's values. Work counts simulated moves and leaves, the prior's "
        "included. In brackets are one-sided 95% bounds, from resampling whole games."
    )
    page.table(tables["panel"])
    page.heading("Ranking the columns of held-out roots")
    page.table(_with_bounds(tables["rankers"], ["ranker"], ["top1", "recall@2", "recall@3", "regret"]))
    page.table(tables["weights"], "The fitted weights")
    page.heading("Pruned searches to depth 4")
    page.text("A search is named by its priors, then the columns kept at each ply between the first and the last.")
    page.table(_with_bounds(tables["pruned"], ["search"], _FIGURES))
    above = sum(tables[name]["above_full"].sum() for name in ("pruned", "candidates", "better", "deep"))
    page.text(f"Pruned values above the full search's, in the whole study: {above}.")
    page.heading("The better prior")
    page.text(f"The candidate of most agreement within the limit of work is {held_out['search'].iloc[0]}.")
    page.table(_with_bounds(tables["better"], ["set"], [*_FIGURES, "time_ratio"]))
    page.table(_with_bounds(tables["candidates"], ["search"], _FIGURES), "The candidates, on training roots")
    page.heading("Pruned searches to depth 5")
    page.text(
        f"Against the full search to depth 5, on {tables['deep']['roots'].iloc[0]} held-out roots. Work is relative "
        "to the full search to depth 4, and the gain is its regret less the row's."
    )
    page.table(_with_bounds(tables["deep"], ["search"], ["agreement", "regret", "work_ratio", "gain"]))
    if (whole := tables.get("whole_games")) is not None:
        page.heading("Whole games")
        page.text("Differences are from the first row, on the same seeds. One within its floor is inconclusive.")
        shown = _with_bounds(whole, ["search", "games", "score", "moves", "work"], ["difference"])
        page.table(shown.join(whole[["floor", "won", "lost"]]))
    page.heading(f"A held-out game, seed {shown_game['seed']:#x}")
    page.parts.append(_viewer(shown_game))
    return page.render()
