"""This module writes the report of an estimate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from logsum.policy.intervals import Z
from logsum.policy.scales import order_notes
from logsum.report.charts import COLOURS, by_clock, chart, lines
from logsum.report.page import Page
from logsum.report.tables import fixed

_MOST_PAIRS = 10


def estimate_page(
    tables: Mapping[str, pd.DataFrame],
    convergence: Mapping[str, str],
    notes: list[str],
    curves: Mapping[str, pd.DataFrame],
    profiles: pd.DataFrame,
    headcount: str,
    presence: Mapping[str, pd.DataFrame],
) -> bytes:
    """Render the report. The tables "classes", "scales" and "maxima" get a section each, if they are there.

    `presence` has the share of each class that is in each activity, through the day.
    """
    page = Page("Estimation report")
    page.heading("Fit")
    page.facts(dict(tables["fit"].itertuples(index=False)))
    page.heading("Parameters")
    for note in notes:
        page.text(note)
    page.table(tables["parameters"])
    if "classes" in tables:
        _add_classes(page, tables, presence)
    if "scales" in tables:
        page.heading("Nest scales")
        page.text(
            "Utility maximisation needs each scale to be at most the one above it, and at most 1. A nest whose scale "
            "equals the one above it changes nothing. The tests are two-sided."
        )
        for note in order_notes(tables["scales"]):
            page.text(note)
        page.table(tables["scales"])
    if curves:
        page.heading("Curves")
        page.text("Bands are 95% intervals, point by point. They close at a fixed knot.")
        page.charts(_curve(name, points) for name, points in curves.items())
    if len(profiles):
        page.heading("Profile log-likelihoods")
        page.text(
            "At each value, the other parameters are estimated again. The 95% interval is where the curve is above "
            "the dotted line. The dashed curve is what the standard error implies."
        )
        page.table(tables["profile_intervals"])
        page.charts(_profile(row, profiles) for row in tables["profile_intervals"].itertuples())
    if len(tables["correlations"]):
        page.heading("The strongest correlations")
        page.table(tables["correlations"].head(_MOST_PAIRS))
    page.heading("Convergence")
    page.facts(convergence)
    if "maxima" in tables:
        page.heading("Where the starts ended")
        page.text("The estimate is the first. Maxima that are equally high count as one.")
        page.table(tables["maxima"].assign(log_likelihood=tables["maxima"]["log_likelihood"].map(fixed)))
    add_dropped(page, tables, headcount)
    return page.render()


def _add_classes(page: Page, tables: Mapping[str, pd.DataFrame], presence: Mapping[str, pd.DataFrame]) -> None:
    page.heading("Classes")
    page.text(
        "A share is the mean probability of membership, with its 95% interval. Panels are counted by their posterior "
        "probabilities. Certainty is the mean posterior of the panels for which that class is the likeliest."
    )
    page.table(tables["classes"])
    for name, title, text in (
        (
            "members",
            "Who is in each class",
            "Means of the persons' columns, and shares of each value of a text column.",
        ),
        (
            "typical",
            "A typical day" if presence else "Typical choices",
            "Means of the observations as they are scored.",
        ),
    ):
        if name in tables:
            page.heading(title)
            page.text(f"{text} Each counts with its weight times its posterior probability.")
            page.table(tables[name], verbatim=True)
    if presence:
        page.charts(lines(f"doing: {name}", shares, shares=True) for name, shares in presence.items())


def add_dropped(page: Page, tables: Mapping[str, pd.DataFrame], headcount: str) -> None:
    """Add the section on who was kept and who was left out."""
    page.heading("Kept and left out")
    page.text(headcount)
    if "dropped" in tables:
        page.table(tables["dropped"])
    if "kept_and_dropped" in tables:
        page.text(
            "Weighted means, and shares of each value of a text column. The gap is in standard deviations of "
            "everyone, and the largest come first."
        )
        page.table(tables["kept_and_dropped"])


def _curve(name: str, points: pd.DataFrame) -> Figure:
    figure, axes = chart(name, 0.19)
    axes.fill_between(points["at"], points["low"], points["high"], color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(points["at"], points["value"], "o-", color=COLOURS[0], markersize=3, markevery=points["knot"].tolist())
    if points.attrs["clock"]:
        by_clock(axes, np.ptp(points["at"]))
    return figure


def _profile(row: Any, profiles: pd.DataFrame) -> Figure:
    points = profiles[profiles["parameter"] == row.parameter]
    figure, axes = chart(row.parameter)
    at = np.linspace(points["value"].min(), points["value"].max())
    axes.plot(at, -row.threshold * ((at - row.value) / (row.wald_high - row.value)) ** 2, "--", color="grey")
    axes.plot(points["value"], points["change"], "o-", color=COLOURS[0], markersize=3)
    axes.axhline(-row.threshold, color="grey", linestyle=":")
    axes.set_ylim(-row.threshold * (3.2 / Z) ** 2, 0.1 * row.threshold)
    axes.locator_params(axis="x", nbins=4)
    return figure
