"""This module builds the reports of a calibration and of an equilibrium."""

from collections.abc import Callable, Mapping

import pandas as pd
from matplotlib.ticker import MaxNLocator

from logsum.report.charts import bars, curves
from logsum.report.estimate import add_dropped
from logsum.report.page import Page


def calibration_page(tables: Mapping[str, pd.DataFrame], note: str, headcount: str) -> bytes:
    """Return the report of a calibration."""
    page, targets = Page("Calibration"), tables["targets"].set_index("name")
    page.text(
        "Hard targets hold to one part in a million. Soft ones are fitted by weighted least squares, and reported "
        "ones take no part."
    )
    page.heading("Targets")
    if "value" in targets and len(known := targets[targets["value"].fillna(0) != 0]):
        off = known.reindex(columns=["before", "after"]).div(known["value"], axis=0) - 1
        page.charts([bars("off the target by", off, shares=True)])
    page.table(tables["targets"])
    if "moves" in tables:
        page.heading("Moves")
        page.text(f"A move of several standard errors means that the survey and the targets disagree. {note}")
        if "in_std_errors" in (moves := tables["moves"].set_index("parameter")):
            page.charts([bars("in standard errors", moves[["in_std_errors"]].dropna().set_axis(["move"], axis=1))])
        page.table(tables["moves"])
    add_dropped(page, tables, headcount)
    return page.render()


def equilibrium_page(tables: Mapping[str, pd.DataFrame], headcount: str, add_maps: Callable[[Page], None]) -> bytes:
    """Return the report of an equilibrium."""
    page = Page("Equilibrium")
    page.table(tables["periods"])
    add_maps(page)
    page.heading("The loops")
    page.text(
        "The gap is the trip-weighted mean relative difference between the skims going in and coming out. The "
        "assignment gap is the share of drivers' time that they could save on the shortest paths."
    )
    gaps = tables["loops"].pivot_table("gap", "loop", "period", sort=False)
    figure = curves("gap", "loop", gaps.clip(lower=1e-16))
    figure.axes[0].set_yscale("log")
    figure.axes[0].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    page.charts([figure])
    page.table(tables["loops"].dropna(axis=1, how="all"), "The gaps as numbers")
    add_dropped(page, tables, headcount)
    return page.render()
