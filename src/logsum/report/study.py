"""This module writes the report of a study."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation
from scipy.stats import gaussian_kde

from logsum.core.quiet import filtered_warnings
from logsum.report.page import Page

_COLOURS = {"exact": "#1c2026", "sa": "#0072b2", "rl": "#d55e00", "rl corrected": "#009e73"}
_PANELS = [  # method, x, y, their labels, and the predicted slope
    ("exact", "size", "relative_sd", "persons, N", "exact: SD over that at the largest N", -0.5),
    ("sa", "draws", "excess_variance", "draws, K", "sa: paired excess variance", -1),
    ("rl", "draws", "excess_variance", "draws, B", "rl: paired excess variance", -1),
    ("rl corrected", "draws", "excess_variance", "draws, B", "rl corrected: paired excess variance", -1),
    ("sa", "draws", "variance_ratio", "draws, K", "sa: variance ratio", None),
    ("rl", "draws", "variance_ratio", "draws, B", "rl: variance ratio", None),
    ("rl corrected", "draws", "variance_ratio", "draws, B", "rl corrected: variance ratio", None),
    ("sa", "draws", "relative_bias", "draws, K", "sa: |bias against exact| / SD", None),
    ("rl", "draws", "relative_bias", "draws, B", "rl: |bias against exact| / SD", -1),
    ("rl corrected", "draws", "relative_bias", "draws, B", "rl corrected: |bias against exact| / SD", None),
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
    tables: Mapping[str, pd.DataFrame],
) -> bytes:
    """Render a study's page.

    `replications` and `summary` are at one floor, `at_all_floors` is the whole summary, and `tables` has those of the
    study's other tables that have rows.
    """
    page = Page("The error of each estimator")
    shown = {key: ", ".join(map(str, np.ravel(value))) for key, value in design.items()}
    page.text("; ".join(f"{key.replace('_', ' ')}: {value}" for key, value in shown.items() if value) + ".")
    page.heading("Each setting")
    page.text("Medians over the parameters, apart from coverage, which is their mean. Failed fits are in no average.")
    page.table(tables["overview"])
    page.table(at_all_floors, "Each parameter")
    if "failures" in tables:
        page.heading("Fits without an estimate")
        page.table(tables["failures"])
    if "gates" in tables:
        page.heading("Beside the published figures")
        page.text(f"The logsums are at the true values. Biases are at temperature {design['temperature']:g}.")
        page.table(tables["gates"])
    if "rl_comparison" in tables:
        page.heading("rl as published, and corrected")
        page.text(
            "Both use the same draws. The corrected one, which logsum estimate uses, removes the Jensen bias of order "
            "1 / B. Biases are against the exact estimate, in its SDs, as a root mean square over the parameters."
        )
        page.table(tables["rl_comparison"])
    exact = summary[summary["method"] == "exact"].set_index(["size", "parameter"])["sd"]
    summary = summary.assign(
        relative_sd=summary["sd"] / summary["parameter"].map(exact[max(design["sizes"])]),
        relative_bias=summary["bias_against_exact"].abs() / summary["parameter"].map(exact[design["size"]]),
        signed_bias=summary["bias"] / summary["parameter"].map(exact[design["size"]]),
        relative_rmse=summary["rmse"] / summary["parameter"].map(exact[design["size"]]),
    )
    with filtered_warnings():  # log axes of settings that have no fits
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
        if (laws := tables.get("laws")) is not None and len(laws):
            page.heading("Scaling laws")
            page.text("A law holds if its log-log slope is within 0.2 of -1. Intervals are 95%, from resampling.")
            page.text("Variances are pooled by their median over the parameters, and biases by their root mean square.")
            page.table(laws[laws["parameter"] == laws["parameter"].iloc[-1]].drop(columns="parameter"))
            page.text("Each parameter's own slopes, beside the pooled ones:")
            slopes = laws.pivot(index="parameter", columns="law", values="slope")
            page.table(
                slopes.loc[laws["parameter"].unique()[np.r_[-1, : len(slopes) - 1]], laws["law"].unique()]
                .rename_axis(columns=None)
                .reset_index(),
                verbatim=True,
            )
            page.table(laws, "Each parameter's intervals")
            page.text(
                "Thin lines are parameters, the thick one is their median, and the dashed one has the predicted slope."
            )
            page.figure(_scaling(summary), "Errors against the number of persons and of draws")
        page.heading("The estimates")
        page.text(f"At N = {design['size']}, for each K and B. The dotted line is the true value.")
        page.figure(_densities(replications[replications["size"] == design["size"]]), "Densities of the estimates")
        page.heading("Bias")
        page.text("The mean estimate less the true value, in SDs of the exact estimate, with its 95% interval.")
        page.figure(_biases(summary[summary["size"] == design["size"]]), "The signed bias of each setting")
        page.heading("Error against time")
        page.figure(_cost(summary[summary["size"] == design["size"]]), "Error against the time of a fit")
    return page.render()


def _grid(count: int, columns: int = 3, height: float = 2.6, left: float = 0.65) -> tuple[Figure, list[Any]]:
    """Lay out panels with fixed margins, in inches: measuring each panel's labels would take seconds."""
    rows = -(-max(count, 1) // columns)
    figure, below = Figure((3.3 * columns, height * rows)), 0.5 if left > 0.5 else 0.3
    sides = np.array([3.3 * columns, height * rows] * 2)
    corners = [
        (3.3 * (index % columns) + left, height * (rows - 1 - index // columns) + below) for index in range(count)
    ]
    return figure, [figure.add_axes(tuple([x, y, 3.15 - left, height - below - 0.35] / sides)) for x, y in corners]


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


def _label(method: str, draws: int) -> str:
    return method if method == "exact" else f"{'K' if method == 'sa' else 'B'} = {draws}"


def _shades(table: pd.DataFrame) -> dict[tuple[str, int], Any]:
    """Give each setting its method's colour, darker with more draws."""
    return {
        (method, draws): to_rgba(_COLOURS[method], 0.2 + 0.8 * rank / len(counts))
        for method in _COLOURS
        for counts in [sorted(table.loc[table["method"] == method, "draws"].unique())]
        for rank, draws in enumerate(counts, 1)
    }


def _densities(replications: pd.DataFrame) -> Figure:
    """Draw a row of panels for each parameter, with a panel for each sampled method."""
    shades, by_parameter = _shades(replications), list(replications.groupby("parameter", sort=False))
    methods = [method for method in _COLOURS if method != "exact" and method in set(replications["method"])]
    methods = methods or ["exact"]
    figure, axes = _grid(len(by_parameter) * len(methods), 4 if len(methods) < 3 else 3, height=1.9, left=0.2)
    for ax, ((name, rows), method) in zip(axes, product(by_parameter, methods), strict=True):
        found = {key: values.dropna().to_numpy(float) for key, values in rows.groupby(["method", "draws"])["value"]}
        found = {key: values for key, values in found.items() if key[0] in ("exact", method) and len(set(values)) > 2}
        truth = rows["truth"].iloc[0]
        if found:  # by quantiles, since a few estimates may lie very far out
            low, high = np.quantile(np.concatenate([[truth], *found.values()]), [0.02, 0.98])
            at = np.linspace(low - (high - low) / 3, high + (high - low) / 3, 150)
            for key, values in found.items():
                ax.plot(at, gaussian_kde(values)(at), color=shades[key], label=_label(*key))
        ax.axvline(truth, color="grey", linestyle=":")
        ax.set_title(f"{name}: {method}", parse_math=False, fontsize=10)
        ax.set_yticks([])
        ax.locator_params(axis="x", nbins=4)
        if found and name == by_parameter[0][0]:
            ax.legend(frameon=False, fontsize=8, loc="upper right")
    return figure


def _biases(summary: pd.DataFrame) -> Figure:
    shades, names = _shades(summary), summary["parameter"].unique()
    figure = Figure((9.9, 1.2 + len(names) * (0.2 + 0.1 * len(shades))), layout="constrained")
    ax, height = figure.add_subplot(xlabel="bias / exact SD"), 0.85 / len(shades)
    exact_sd = summary.loc[summary["method"] == "exact", "sd"].to_numpy()
    for index, ((method, draws), colour) in enumerate(shades.items()):
        rows = summary[(summary["method"] == method) & (summary["draws"] == draws)]
        label = method if method == "exact" else f"{method}, {_label(method, draws)}"
        label += ": no estimates" if rows["bias"].isna().all() else ""
        margins = 1.96 * rows["sd"].to_numpy() / exact_sd / np.sqrt(rows["fits"].to_numpy())
        at, whiskers = np.arange(len(names)) + (index + 0.5) * height - 0.425, {"ecolor": "grey", "elinewidth": 0.6}
        ax.barh(at, rows["signed_bias"], height, xerr=margins, color=colour, label=label, error_kw=whiskers)
    if summary["signed_bias"].abs().max() > 3:
        ax.set_xscale("symlog", linthresh=1)
    ax.axvline(0, color="grey", linewidth=0.8)
    for between in np.arange(len(names) - 1) + 0.5:
        ax.axhline(between, color="lightgrey", linewidth=0.6)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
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
