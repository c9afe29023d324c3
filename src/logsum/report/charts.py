"""These charts have one size, so a page can set them side by side. Fitting their margins would double the time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from logsum.core.clock import format_clock
from logsum.report.tables import shown

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#1c2026", "#999999")
_MOST_BARS = 16
_LONGEST_LABEL = 20


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.6g}%"


def chart(title: str, left: float = 0.17, legend_rows: int = 0) -> tuple[Figure, Any]:
    figure = Figure((4.2, 3.0))
    bottom = 0.11 + 0.075 * legend_rows
    axes = figure.add_axes((left, bottom, 0.95 - left, 0.89 - bottom))
    axes.set_title(_cut(title, round(46 * (1 - left))), loc="left", fontsize=11, parse_math=False, y=1.0)
    axes.spines[["top", "right"]].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5))
        axis.set_major_formatter(FuncFormatter(lambda value, _: shown(round(float(value), 12))))
    return figure, axes


def _cut(text: object, most: int = _LONGEST_LABEL) -> str:
    return text if len(text := shown(str(text))) <= most else f"{text[: most - 1]}…"


def _legend(figure: Figure, handles: list[Any], names: Any) -> None:
    labels = [_cut(name, 12) for name in names]
    legend = figure.legend(handles, labels, loc="lower center", ncols=3, frameon=False, borderaxespad=0, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)


def by_clock(axes: Any, span: float) -> None:
    axes.xaxis.set_major_locator(MultipleLocator(60 * max(1, round(span / 300))))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda minutes, _: format_clock(minutes)))


def lines(title: str, frame: pd.DataFrame, shares: bool = False) -> Figure:
    """Draw a line for each column, against an index of clock minutes."""
    figure, axes = chart(title, legend_rows=-(-frame.shape[1] // 3))
    handles = [
        axes.plot(frame.index, column, color=COLOURS[i % len(COLOURS)], linestyle=("-", "--", ":")[i % 3])[0]
        for i, (_, column) in enumerate(frame.items())
    ]
    by_clock(axes, np.ptp(frame.index))
    if shares:
        axes.yaxis.set_major_formatter(_percent)
        axes.set_ylim(bottom=0)
    _legend(figure, handles, frame.columns)
    return figure


def curves(title: str, along: str, frame: pd.DataFrame, points: pd.DataFrame | None = None) -> Figure:
    """Draw a line for each column against a numeric index, and `points` with the same columns as shares beside them."""
    figure, axes = chart(title, legend_rows=1 + -(-frame.shape[1] // 3) * (frame.shape[1] > 1))
    handles = []
    for i, (name, column) in enumerate(frame.items()):
        colour = COLOURS[i % len(COLOURS)]
        handles += axes.plot(frame.index, column, color=colour, marker="_" if len(frame) == 1 else "")
        if points is not None:
            axes.plot(points.index, points[name], "o", color=colour, markersize=2.5, alpha=0.6)
            axes.yaxis.set_major_formatter(_percent)
    axes.set_xlabel(_cut(along, 40), parse_math=False)
    if frame.shape[1] > 1:
        _legend(figure, handles, frame.columns)
    return figure


def _rows(title: str, labels: Any, legend_rows: int) -> tuple[Figure, Any]:
    labels = [_cut(label) for label in labels]
    figure, axes = chart(title, 0.06 + 0.017 * max(map(len, labels)), legend_rows)
    axes.set_yticks(range(len(labels)), labels, parse_math=False, fontsize=9)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure, axes


def bars(title: str, frame: pd.DataFrame, shares: bool = False) -> Figure:
    """Draw a group of bars for each row, or of many rows for the largest."""
    if len(frame) > _MOST_BARS:
        frame, title = frame.iloc[np.argsort(-frame.abs().max(axis=1).to_numpy())[:_MOST_BARS]], f"{title}: the largest"
    figure, axes = _rows(title, frame.index, 1)
    height = 0.8 / frame.shape[1]
    handles = [
        axes.stairs(  # one path for a column's bars, which draws several times as fast as a patch for each
            np.column_stack([column.fillna(0), np.zeros(len(frame))]).ravel()[:-1],
            (np.arange(len(frame))[:, None] - 0.4 + height * np.array([i, i + 1])).ravel(),
            orientation="horizontal",
            fill=True,
            color=COLOURS[i],
            linewidth=0,
        )
        for i, (_, column) in enumerate(frame.items())
    ]
    if shares:
        axes.xaxis.set_major_formatter(_percent)
    _legend(figure, handles, frame.columns)
    return figure


def intervals(title: str, labels: Any, values: Any, low: Any, high: Any) -> Figure:
    figure, axes = _rows(title, labels, 0)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.hlines(range(len(values)), low, high, color=COLOURS[0])
    axes.plot(values, range(len(values)), "o", color=COLOURS[0], markersize=5)
    return figure
