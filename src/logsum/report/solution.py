"""This report plots a solved table model's policy and value against a column of the states."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logsum.report import charts
from logsum.report.page import Page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 100  # a column with more values is cut into classes
_MOST_ACTIONS = 6
_SHOWN_ROWS = 50


def solution_page(
    tables: Mapping[str, pd.DataFrame], along: pd.Series | None, observed: pd.DataFrame | None, summary: str
) -> bytes:
    """Render the page. `along` is a number for each state, and `observed` counts the choices."""
    page = Page("The solved model")
    page.text(summary)
    if along is not None and along.notna().any():
        page.heading(f"By {along.name}")
        page.charts(_against(tables, _in_classes(along), observed))
        page.text(
            "Lines are the model's, as plain means over the states, and over any persons, goals and periods, that "
            "share a point." + " Dots are the observed shares." * (observed is not None)
        )
    if "flows" in tables:
        sums = {"expected": tables["flows"].groupby("action")["expected"].sum()}
        sums |= {} if observed is None else {"observed": observed.groupby("action")["observed"].sum()}
        page.heading("Choices")
        page.charts([charts.bars("Times that each action is taken", pd.DataFrame(sums))])
    page.heading("Tables")
    for name, table in tables.items():
        rows = f"the first {_SHOWN_ROWS} of {len(table):,} rows" if len(table) > _SHOWN_ROWS else "all its rows"
        page.table(table.head(_SHOWN_ROWS), f"{name}.csv: {rows}")
    return page.render()


def _in_classes(along: pd.Series) -> pd.Series:
    along = along.where(np.isfinite(along))
    if along.nunique() <= _MOST_POINTS:
        return along
    return along.groupby(pd.qcut(along, _MOST_POINTS // 2, labels=False, duplicates="drop")).transform("mean")


def _against(tables: Mapping[str, pd.DataFrame], along: pd.Series, observed: pd.DataFrame | None) -> Iterator["Figure"]:
    def by_point(table: pd.DataFrame, *more: str) -> Any:
        return table.groupby([table["state"].map(along).rename("point"), *more])

    def shares(table: pd.DataFrame, column: str) -> pd.DataFrame:
        sums = by_point(table, "action")[column].sum()
        return sums / sums.groupby("point").transform("sum")

    name, policy, values = str(along.name), shares(tables["policy"], "probability"), tables["values"]
    actions = policy.groupby("action").sum().nlargest(_MOST_ACTIONS).index.sort_values()

    def wide(long: pd.DataFrame) -> pd.DataFrame:
        return long[long.index.isin(actions, "action")].unstack(fill_value=0.0).reindex(columns=actions)

    points = wide(policy)[:0] if observed is None else wide(shares(observed, "observed"))
    yield charts.curves("The probability of each action", name, wide(policy), points)
    yield charts.curves("The value", name, by_point(values[np.isfinite(values["value"])])[["value"]].mean())
    if "stationary" in tables:
        mass = by_point(tables["stationary"])[["probability"]].sum()
        yield charts.curves("The stationary distribution", name, mass / tables["stationary"]["probability"].sum())
