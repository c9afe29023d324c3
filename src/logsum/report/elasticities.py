"""This module writes the report of elasticities."""

from collections.abc import Mapping

import pandas as pd

from logsum.report.charts import intervals
from logsum.report.estimate import add_dropped
from logsum.report.page import Page

_HEADINGS = {"trips": "Trips", "distance": "Distance", "diversion": "When a mode closes"}
_MOST_CHARTS = 24


def elasticities_page(
    rows: pd.DataFrame, tables: Mapping[str, pd.DataFrame], captions: Mapping[str, str], headcount: str
) -> bytes:
    page = Page("Elasticities")
    page.text(
        "An elasticity is the percentage change in travel for each percent added to a variable. Everyone plans their "
        "whole day again, so trips also move to other places and times, or are not made. All are exact expectations."
    )
    for name in (name for name in captions if name in tables):
        if name in _HEADINGS:
            page.heading(_HEADINGS[name])
        page.text(captions[name])
        page.table(tables[name], verbatim=True)
        if name == "trips":
            trips = rows[rows["measure"] == name].dropna(subset="elasticity")
            page.charts(
                intervals(str(variable), own["mode"], own["elasticity"], own["low"], own["high"])
                for variable, own in list(trips.groupby("variable", sort=False))[:_MOST_CHARTS]
            )
    if len(rows):
        page.table(rows.dropna(axis=1, how="all"), "Every elasticity, with its base and any 95% interval")
    add_dropped(page, tables, headcount)
    return page.render()
