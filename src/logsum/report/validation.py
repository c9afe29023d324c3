"""The report of a validation."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from logsum.core.clock import parse_clock
from logsum.core.problem import MEANS, SOURCES
from logsum.io.segments import EVERYONE
from logsum.report.charts import bars, lines
from logsum.report.estimate import add_dropped
from logsum.report.page import Page

_MOST_SEGMENTS = 25  # more would bury the page; validation.csv has them all


def validation_page(measures: pd.DataFrame, tables: Mapping[str, pd.DataFrame], held_out: str, headcount: str) -> bytes:
    page = Page("Validation")
    page.text(
        "Diaries are everything as reported, infeasible days too; their trips take the model's times, unrounded. "
        "Plans are the kept days as they are scored, in whole steps. "
        "Model is the expectation for the kept persons: exact, unless marked as drawn. All are weighted."
    )
    whole = measures[measures["by"] == EVERYONE]
    if "means" in tables:
        page.table(tables["means"])
    page.heading("Held-out persons")
    page.text(held_out)
    if "held_out" in tables:
        page.table(tables["held_out"])
    shares = whole[whole["measure"] != MEANS]
    through_the_day = shares["measure"].str.startswith("doing: ")
    for title, rows in (("Shares", shares[~through_the_day]), ("Who is doing what", shares[through_the_day])):
        if len(rows):
            page.heading(title)
            page.charts(_chart(name, own) for name, own in rows.groupby("measure", sort=False))
    page.table(shares.loc[~through_the_day, ["measure", "category", *SOURCES]], "The shares as numbers")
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
            page.table(own[["segment", "category", *SOURCES]], measure)
    add_dropped(page, tables, headcount)
    return page.render()


def _chart(name: str, rows: pd.DataFrame) -> Figure:
    title, frame = name + " (drawn)" * (not rows["exact"].all()), rows.set_index("category")[SOURCES]
    if name == "departure hour" or name.startswith("doing: "):
        frame = frame[frame.index.str.contains(":")]
        return lines(title.removeprefix("doing: "), frame.set_axis(frame.index.map(parse_clock)), shares=True)
    return bars(title, frame, shares=True)
