"""This module renders data frames as text, HTML and LaTeX, with the same digits in each."""

import math
import re
from typing import Any, Literal

import pandas as pd

Form = Literal["plain", "html", "latex_booktabs"]
_NUMBER = re.compile(r"[<-]?[\d,.]+(e[-+]\d+)?( \(.*\))?")
_P_VALUES = ("p", "p against 1", "p against above")


def shown(value: Any, digits: int = 4) -> str:
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if pd.api.types.is_integer(value):
        return f"{value:,}"
    if pd.api.types.is_float(value):
        return f"{value:,.0f}" if 10**digits - 1 <= abs(value) < 1e15 else f"{value + 0.0:,.{digits}g}"
    return " ".join(str(value).split())


def fixed(value: float, decimals: int = 2) -> str:
    """Format with fixed decimals, as for log-likelihoods, whose differences matter whatever their size."""
    return f"{value:,.{decimals}f}" if math.isfinite(value) else ""


def _p_value(value: Any) -> str:
    return shown(value) if not pd.api.types.is_float(value) else "<0.0001" if value < 1e-4 else fixed(value, 4)


def render(frame: pd.DataFrame, form: Form) -> str:
    """Render a table, with users' text escaped as the form needs."""
    from tabulate import tabulate

    columns = [list(map(_p_value if name in _P_VALUES else shown, column)) for name, column in frame.items()]
    numeric = [2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in column) > sum(map(bool, column)) for column in columns]
    return tabulate(
        list(zip(*columns, strict=True)),
        list(map(str, frame.columns)),
        form,
        disable_numparse=True,
        colalign=["right" if flag else "left" for flag in numeric] if len(frame) else None,
    )


def headed(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with our own column names as words."""
    return frame.rename(columns=lambda name: name.replace("_", " "))
