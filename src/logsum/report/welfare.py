"""This module writes the report of a change in welfare."""

from collections.abc import Callable, Mapping

import pandas as pd
from matplotlib.figure import Figure

from logsum.core.clock import parse_clock
from logsum.io.segments import EVERYONE
from logsum.report.charts import COLOURS, chart, intervals, lines
from logsum.report.estimate import add_dropped
from logsum.report.page import Page

_MOST_SEGMENTS = 16


def welfare_page(
    facts: Mapping[str, str],
    note: str,
    tables: Mapping[str, pd.DataFrame],
    changes: pd.Series,
    weights: pd.Series,
    hourly: pd.DataFrame,
    headcount: str,
    add_maps: Callable[[Page], None],
) -> bytes:
    page = Page("The change in welfare")
    page.facts(facts)
    page.text(f"A gain is positive. Income effects are ignored. {note}")
    segments = tables["segments"]
    page.heading("Who gains and who loses")
    figure, axes = chart("persons, by their change", 0.19)
    axes.hist(changes, 30, weights=weights, color=COLOURS[0], histtype="stepfilled")
    by_column = [
        intervals(f"mean change, by {by}", *(rows[name] for name in ("segment", "mean", "mean_low", "mean_high")))
        for by, rows in segments[segments["by"] != EVERYONE].groupby("by", sort=False)
        if len(rows) <= _MOST_SEGMENTS
    ]
    page.charts([figure, *by_column])
    page.table(segments.dropna(axis=1, how="all"))
    add_maps(page)
    for name, title in (("totals", "Expected totals"), ("ratios", "Ratios"), ("modes", "Expected trips")):
        if name in tables:
            page.heading(title)
            table = tables[name].dropna(axis=1, how="all")
            page.table(table[table["by"] == EVERYONE].drop(columns=["by", "segment"]))
            if (table["by"] != EVERYONE).any():
                page.table(table[table["by"] != EVERYONE], "By segment")
    if "distributions" in tables:
        page.heading("How the ratios vary between persons")
        spreads = tables["distributions"].dropna(axis=1, how="all")
        page.charts(
            quantile_chart(str(name), rows) for name, rows in tables["distributions"].groupby("name", sort=False)
        )
        page.table(spreads)
    if len(hourly):
        by_mode = hourly.pivot_table("change", "hour", "mode", "sum", sort=False)
        in_all = hourly.groupby("hour", sort=False)[["base", "scenario"]].sum()
        titled = {"trips, by hour of departure": in_all, "change in trips, by mode": by_mode}
        page.charts(lines(title, frame.set_axis(frame.index.map(parse_clock))) for title, frame in titled.items())
        page.table(hourly, "By mode and hour")
    add_dropped(page, tables, headcount)
    return page.render()


def quantile_chart(name: str, rows: pd.DataFrame) -> Figure:
    """Draw everyone's quantiles of a ratio, with their intervals."""
    rows = rows[(rows["class"] == EVERYONE) & ~rows["statistic"].isin(["mean", "std_dev"])]
    return intervals(f"{name}: quantiles", *(rows[column] for column in ("statistic", "value", "low", "high")))
