"""This module writes the report of a validation."""

from collections.abc import Callable, Mapping

import pandas as pd
from matplotlib.figure import Figure

from logsum.core.clock import parse_clock
from logsum.core.problem import MEANS, SOURCES
from logsum.io.segments import EVERYONE
from logsum.report.charts import bars, lines
from logsum.report.estimate import add_dropped
from logsum.report.page import Page
from logsum.report.tables import fixed

_MOST_SEGMENTS = 25  # more would bury the page; validation.csv has them all
_AS_TABLES = {  # their labels are too long for a chart
    "day pattern": ("The commonest days", "Shares of days, by their activities in order. The model's are drawn."),
    "loops": ("Loops", "Shares of trips that lead straight back to the place and activity that they left."),
    "stays home": ("Who stays home", "Shares of these persons who make no trip. The model's are drawn."),
}


def validation_page(
    measures: pd.DataFrame,
    tables: Mapping[str, pd.DataFrame],
    held_out: str,
    headcount: str,
    add_maps: Callable[[Page], None],
) -> bytes:
    page = Page("Validation")
    if "misfits" in tables:
        page.heading("The worst misfits")
        page.text(
            "z is the plans' value less the model's, in standard errors. Among so many comparisons, chance seldom "
            "takes one beyond 4. Each measure is listed once, by its worst category."
        )
        page.table(tables["misfits"])
        page.heading("Means")
    page.text(
        "Diaries are everything as reported, infeasible days too. Plans are the kept days as they are scored. "
        "Model is the expectation for the kept persons: exact, unless marked as drawn. All are weighted."
    )
    whole = measures[measures["by"] == EVERYONE]
    if "means" in tables:
        page.table(tables["means"].assign(drawn=~whole.loc[tables["means"].index, "exact"]))
    shares = whole[whole["measure"] != MEANS]
    through_the_day, to_purpose = (shares["measure"].str.startswith(start) for start in ("doing: ", "mode to: "))
    for measure, (title, about) in _AS_TABLES.items():
        if len(rows := shares[shares["measure"] == measure]):
            page.heading(title)
            page.text(about)
            page.table(_numbers(rows, "category").rename(columns={"category": measure}))
    charted = shares[~through_the_day & ~to_purpose & ~shares["measure"].isin(_AS_TABLES)]
    for title, rows in (("Shares", charted), ("Who is doing what", shares[through_the_day])):
        if len(rows):
            page.heading(title)
            page.charts(_chart(name, own) for name, own in rows.groupby("measure", sort=False))
        if rows is charted:
            page.table(_numbers(charted, "measure", "category"), "The shares as numbers")
    if len(rows := shares[to_purpose]):
        page.heading("Mode by purpose")
        page.text("Shares of the trips to each activity. The model's are drawn.")
        named = rows.assign(purpose=rows["measure"].str.removeprefix("mode to: "), mode=rows["category"])
        page.table(_numbers(named, "purpose", "mode"))
    add_maps(page)
    page.heading("Held-out persons")
    page.text(held_out)
    if "held_out" in tables:
        page.table(tables["held_out"])
    for by, rows in measures[measures["by"] != EVERYONE].groupby("by", sort=False):
        page.heading(f"By {by}")
        if rows["segment"].nunique() > _MOST_SEGMENTS:
            page.text(f"The first {_MOST_SEGMENTS} values. validation.csv has them all.")
            rows = rows[rows["segment"].isin(rows["segment"].unique()[:_MOST_SEGMENTS])]
        shown = rows[rows["measure"].isin(["mode", "action"]) | (rows["category"] == "trips a day")]
        page.charts(
            bars(f"{'' if measure == MEANS else 'share: '}{name}", own.set_index("segment")[SOURCES], measure != MEANS)
            for (measure, name), own in list(shown.groupby(["measure", "category"], sort=False))[:9]
        )
        for measure, own in rows[~rows["measure"].str.startswith("doing: ")].groupby("measure", sort=False):
            page.table(_numbers(own, "segment", "category"), measure)
    add_dropped(page, tables, headcount)
    return page.render()


def _numbers(rows: pd.DataFrame, *labels: str) -> pd.DataFrame:
    table = rows[[*labels, *SOURCES]]
    return table.assign(z=[fixed(round(z, 1) + 0.0, 1) for z in rows["z"]]) if rows["z"].notna().any() else table


def _chart(name: str, rows: pd.DataFrame) -> Figure:
    title, frame = name + " (drawn)" * (not rows["exact"].all()), rows.set_index("category")[SOURCES]
    if name == "departure hour" or name.startswith("doing: "):
        frame = frame[frame.index.str.contains(":")]
        return lines(title.removeprefix("doing: "), frame.set_axis(frame.index.map(parse_clock)), shares=True)
    return bars(title, frame, shares=True)
