"""The report of a study."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation
from scipy.stats import gaussian_kde

from logsum.report.page import Page

_COLOURS = {"exact": "#1c2026", "sa": "#0072b2", "rl": "#d55e00"}
_PANELS = [  # method, x, y, their labels, and the predicted slope
    ("exact", "size", "relative_sd", "persons, N", "exact: SD over that at the largest N", -0.5),
    ("sa", "draws", "excess_variance", "draws, K", "sa: paired excess variance", -1),
    ("rl", "draws", "excess_variance", "draws, B", "rl: paired excess variance", -1),
    ("sa", "draws", "variance_ratio", "draws, K", "sa: variance ratio", None),
    ("rl", "draws", "variance_ratio", "draws, B", "rl: variance ratio", None),
    ("sa", "draws", "relative_bias", "draws, K", "sa: |bias against exact| / SD", None),
    ("rl", "draws", "relative_bias", "draws, B", "rl: |bias against exact| / SD", -1),
]
_FLOOR_PANELS = {
    "share_with_maximum": "share of fits with an estimate",
    "relative_bias": "|bias against exact| / SD",
    "excess_variance": "paired excess variance",
    "effective_sample_size": "effective sample size",
    "dead_ends": "share of draws in dead ends",
    "seconds": "seconds a fit",
}


def study_page(
    design: Mapping[str, Any],
    replications: pd.DataFrame,
    summary: pd.DataFrame,
    at_all_floors: pd.DataFrame,
    overview: pd.DataFrame,
    laws: pd.DataFrame,
    failures: pd.DataFrame,
) -> bytes:
    """`replications` and `summary` are at one floor, and `at_all_floors` is the whole summary."""
    page = Page("The error of each estimator")
    shown = {key: ", ".join(map(str, np.ravel(value))) for key, value in design.items()}
    page.text("; ".join(f"{key.replace('_', ' ')}: {value}" for key, value in shown.items() if value) + ".")
    page.heading("Each setting")
    page.text("Medians over the parameters, apart from coverage, which is their mean. Failed fits are in no average.")
    page.table(overview)
    page.table(at_all_floors, "Each parameter")
    if len(failures):
        page.heading("Fits without an estimate")
        page.table(failures)
    exact = summary[summary["method"] == "exact"].set_index(["size", "parameter"])["sd"]
    summary = summary.assign(
        relative_sd=summary["sd"] / summary["parameter"].map(exact[max(design["sizes"])]),
        relative_bias=summary["bias_against_exact"].abs() / summary["parameter"].map(exact[design["size"]]),
        relative_rmse=summary["rmse"] / summary["parameter"].map(exact[design["size"]]),
    )
    with warnings.catch_warnings(action="ignore"):  # log axes of settings that have no fits
        if len(design.get("floors", ())) > 1 and (sampled := at_all_floors["method"] != "exact").any():
            page.heading("The floor's benefit and cost")
            page.text(
                "The floor is the expected number of decisions in a plan that ignore the fitted values. It buys a "
                "chance for the plans that those values rule out or underrate. It costs draws, which end in dead ends "
                f"or in unlikely plans. The sections below are at a floor of {design['usual_floor']:g}."
            )
            bias = at_all_floors["bias_against_exact"].abs() / at_all_floors["parameter"].map(exact[design["size"]])
            page.figure(
                _floors(at_all_floors.assign(relative_bias=bias)[sampled]), "Errors and draws against the floor"
            )
        if len(laws):
            page.heading("Scaling laws")
            page.text("A law holds if its log-log slope is within 0.2 of -1. Intervals are 95%, from resampling.")
            page.text("Variances are pooled by their median over the parameters, and biases by their root mean square.")
            page.table(laws[laws["parameter"] == laws["parameter"].iloc[-1]].drop(columns="parameter"))
            page.table(laws, "Each parameter")
            page.text(
                "Thin lines are parameters, the thick one is their median, and the dashed one has the predicted slope."
            )
            page.figure(_scaling(summary), "Errors against the number of persons and of draws")
        page.heading("The estimates")
        page.text(f"At N = {design['size']} and the most draws. The dotted line is the true value.")
        page.figure(_densities(replications[replications["size"] == design["size"]]), "Densities of the estimates")
        page.heading("Error against time")
        page.figure(_cost(summary[summary["size"] == design["size"]]), "Error against the time of a fit")
    return page.render()


def _grid(count: int, columns: int = 3) -> tuple[Figure, list[Any]]:
    rows = -(-max(count, 1) // columns)
    figure = Figure((3.3 * columns, 2.6 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _scaling(summary: pd.DataFrame) -> Figure:
    panels = [panel for panel in _PANELS if summary.loc[summary["method"] == panel[0], panel[1]].nunique() > 1]
    figure, axes = _grid(len(panels))
    for ax, (method, x, y, x_label, title, slope) in zip(axes, panels, strict=True):
        lines = summary[summary["method"] == method].pivot(index=x, columns="parameter", values=y)
        middle = lines.median(axis=1).dropna()
        ax.set(xscale="log", xlabel=x_label)
        ax.set_title(title, fontsize=10)
        if middle.empty:
            ax.text(0.5, 0.5, "no estimates", ha="center", transform=ax.transAxes)
            continue
        ax.semilogy(lines.index, lines.to_numpy(), color=_COLOURS[method], alpha=0.25, linewidth=0.8)
        ax.plot(middle.index, middle, "o-", color=_COLOURS[method])
        if slope:
            ax.plot(middle.index, middle.iloc[-1] * (middle.index / middle.index[-1]) ** slope, "--", color="grey")
        ax.set_xticks(lines.index, lines.index)
        ax.set_xticks([], minor=True)
    return figure


def _floors(summary: pd.DataFrame) -> Figure:
    figure, axes = _grid(len(_FLOOR_PANELS))
    for (method, draws), rows in summary.groupby(["method", "draws"]):
        medians = rows.groupby("floor")[list(_FLOOR_PANELS)].median()
        style = {"color": _COLOURS[method], "alpha": 0.3 + 0.7 * draws / summary["draws"].max()}
        for ax, (column, title) in zip(axes, _FLOOR_PANELS.items(), strict=True):
            ax.plot(medians[column].to_numpy(), "o-", label=f"{method}, {draws} draws", **style)
            ax.set_xticks(range(len(medians)), [f"{floor:g}" for floor in medians.index])
            ax.set_title(title, fontsize=10)
    for ax in axes:
        ax.set(xlabel="floor", ylim=(0, 1.05 * ax.get_ylim()[1]))
    axes[0].legend(frameon=False)
    return figure


def _densities(replications: pd.DataFrame) -> Figure:
    largest = replications[replications["draws"] == replications.groupby("method")["draws"].transform("max")]
    by_parameter = list(largest.groupby("parameter", sort=False))
    figure, axes = _grid(len(by_parameter), 4)
    for ax, (name, rows) in zip(axes, by_parameter, strict=True):
        for method, values in rows.dropna(subset="value").groupby("method")["value"]:
            if values.nunique() > 2:
                at = np.linspace(values.min() - values.std(), values.max() + values.std(), 100)
                ax.plot(at, gaussian_kde(values.to_numpy(float))(at), color=_COLOURS[method], label=method)
        ax.axvline(rows["truth"].iloc[0], color="grey", linestyle=":")
        ax.set_title(name, parse_math=False)
        ax.set_yticks([])
        ax.locator_params(axis="x", nbins=4)
    axes[0].legend(frameon=False)
    return figure


def _cost(summary: pd.DataFrame) -> Figure:
    figure = Figure((6, 3.6), layout="constrained")
    ax = figure.add_subplot(xscale="log", xlabel="seconds a fit", ylabel="RMSE / exact SD, median")
    ax.xaxis.set_minor_formatter(LogFormatterSciNotation(minor_thresholds=(0.5, 0.2)))
    for method, rows in summary.groupby("method"):
        points = rows.groupby("draws")[["seconds", "relative_rmse"]].median().dropna()
        ax.plot(points["seconds"], points["relative_rmse"], "o-", color=_COLOURS[method], label=method)
        for draws, point in points.iterrows():
            ax.annotate(draws or "", point.to_numpy(), xytext=(4, 4), textcoords="offset points", fontsize=9)
    ax.legend(frameon=False)
    return figure
