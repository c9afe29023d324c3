"""This module computes nest scales at an estimate, with their tests.

Utility maximisation needs each scale to be at most the one above it, and the highest at most 1 (McFadden, 1978). With
d the difference between two scales and J its slopes in the parameters, the test of d = 0 is t = d / sqrt(J' V J), where
V is the [parameter, parameter] covariance.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from logsum.core.formula.slopes import differentiate
from logsum.core.formula.tree import ONE, Node, apply, parameters_in
from logsum.policy.intervals import interval

_COLUMNS = ["nest", "scale", "std_error", "t_against_1", "p_against_1", "above", "t_against_above", "p_against_above"]
_NO_SCALES = pd.DataFrame(columns=_COLUMNS).assign(in_order=False)  # far quicker to copy than to make


def scale_table(
    scales: Sequence[tuple[str, Node, Node]], parameters: pd.DataFrame, covariance: pd.DataFrame
) -> pd.DataFrame:
    """Tabulate each nest's scale, with two-sided tests against 1 and against the scale above it.

    Parameters
    ----------
    scales
        A label, the scale and the scale just above it, as formulas of the free parameters.
    parameters
        The estimate's table of parameters, with the columns `value` and `at_bound`.
    covariance
        The covariance of the free parameters, by name.

    Returns
    -------
    pandas.DataFrame
        A row for each nest. A test is left out where nothing in it is estimated, or a parameter is at its bound.
    """
    if not scales:
        return _NO_SCALES.copy()
    values = parameters["value"].to_dict()

    def estimate(node: Node) -> tuple[float, float]:
        value, slopes = differentiate(node, lambda _: np.nan, values)
        row = np.array([[slopes.get(name, 0.0) for name in covariance.index]], float)
        error = float(interval(value.reshape(1), row, 0 * row, covariance.to_numpy()).std_error[0])
        return float(value), error or np.nan

    def test(scale: Node, other: Node) -> tuple[float, float]:
        gap, error = estimate(apply("-", scale, other))
        t = np.nan if parameters.loc[parameters_in(scale, other), "at_bound"].any() else gap / error
        return t, math.erfc(abs(t) / math.sqrt(2))

    rows = [
        (label, *estimate(scale), *test(scale, ONE), estimate(above)[0], *test(scale, above))
        for label, scale, above in scales
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return table.assign(in_order=table["scale"] <= table["above"] * (1 + 1e-12))


def order_notes(table: pd.DataFrame) -> list[str]:
    """Say, for each row of `scale_table` that breaks the order of the scales, that it does."""
    return [
        f"The scale of {row.nest}, {row.scale:.3g}, exceeds the one above it, {row.above:.3g}"
        + f" (t = {row.t_against_above:.2f})" * math.isfinite(row.t_against_above)
        + ", so the estimate is not consistent with utility maximisation."
        for row in table.itertuples()
        if not row.in_order
    ]
