"""These tables describe a finished estimate. They compute nothing on the model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.errors import listing
from logsum.core.parameters import Curve
from logsum.estimation.covariance import FEWEST_CLUSTERS
from logsum.policy.intervals import Z, interval

_MOST_PAIRS = 20


def _number(value: float | None, form: str) -> str:
    return "" if value is None or not math.isfinite(value) else f"{value:{form}}"


def fit_facts(results: Mapping[str, Any]) -> dict[str, str]:
    """Return the measures of fit, as text, from the content of a results.json."""
    free = sum(not entry["fixed"] for entry in results["parameters"].values())
    top, null = (
        math.nan if (v := results.get(key)) is None else v for key in ("log_likelihood", "log_likelihood_at_zero")
    )
    return {
        "method": results["method"],
        "persons kept": f"{results['persons']:,}",
        "persons dropped": f"{results['dropped']:,}",
        "observations": f"{results['observations']:,}",
        "free parameters": f"{free:,}",
        "log-likelihood at zero": _number(null, ",.2f"),
        "log-likelihood": _number(top, ",.2f"),
        "rho-squared": _number(1 - top / (null or math.nan), ".4f"),
        "adjusted rho-squared": _number(1 - (top - free) / (null or math.nan), ".4f"),
        "AIC": _number(2 * free - 2 * top, ",.2f"),
        "BIC": _number(math.log(results["observations"]) * free - 2 * top, ",.2f"),
    }


def convergence_facts(results: Mapping[str, Any]) -> dict[str, str]:
    """Return how the search ended, as text, from the content of a results.json."""
    hessian, sampling = results["hessian"], results.get("sampling") or {}
    source = {"exact": "the exact Hessian", "objective": "the sampled objective"}.get(hessian["source"])
    if source is None:
        sample = f"{hessian['days']:,} sampled days" if "days" in hessian else f"{hessian['draws']:,} drawn plans"
        source = f"{sample}, good to {3 * hessian['relative_error']:.1%}"
    return {
        "converged": "yes, to a strict and finite maximum",
        "starts": _number(sum(end["starts"] for end in results.get("maxima", ())) or None, ","),
        "evaluations": f"{results['evaluations']:,}",
        "distance to the maximum before the last step": f"{results['newton_decrement'] ** 0.5:.1g} standard errors",
        "standard errors from": source,
        "objective": _number(results.get("objective"), ",.2f"),
        "proposal": sampling.get("proposal", ""),
        "floor": _number(sampling.get("floor"), "g"),
        "draws in dead ends": _number(sampling.get("dead_ends"), ".1%"),
        "draws a person": _number(sampling.get("draws"), ","),
        "effective sample size": _number(sampling.get("effective_sample_size"), ".1f"),
    }


def parameter_table(parameters: pd.DataFrame, leading: str) -> pd.DataFrame:
    """Tabulate the parameters, with t and p from the standard errors in the column `leading`."""
    t = (parameters["value"] / parameters[leading]).where(~parameters["at_bound"] & (parameters[leading] > 0))
    others = [name for name in parameters.columns if name.endswith("std_error") and name != leading]
    table = (
        parameters[["value", leading]].assign(t=t, p=(t.abs() / math.sqrt(2)).map(math.erfc)).join(parameters[others])
    )
    note = np.select([parameters["fixed"], parameters["at_bound"]], ["fixed", "at its bound"], "")
    return table.assign(note=note).reset_index()


def cluster_notes(parameters: pd.DataFrame) -> list[str]:
    """Say which robust standard errors are missing because there are too few clusters, if any are."""
    estimated = parameters[parameters["std_error"].notna() & ~parameters["at_bound"]]
    missing = estimated.index[estimated["robust_std_error"].isna()].tolist()
    if not missing:
        return []
    if len(missing) < len(estimated):
        return [f"There are too few clusters that bear on {listing(missing)} for a robust standard error."]
    return [
        "There are too few clusters for robust standard errors, or for tests and intervals that use them. It takes "
        f"at least {FEWEST_CLUSTERS} clusters (persons, if no cluster is named) of about equal weight."
    ]


def maxima_table(maxima: Sequence[tuple[float, Any, int, str]], names: Sequence[str]) -> pd.DataFrame:
    """Tabulate `Fit.maxima`. Each row has its parameters in the column `values`. One start gives no rows."""
    rows = [
        (value, starts, outcome, dict(zip(names, theta.tolist(), strict=True)))
        for value, theta, starts, outcome in maxima
    ]
    table = pd.DataFrame(rows, columns=["log_likelihood", "starts", "outcome", "values"])
    return table if table["starts"].sum() > 1 else table[:0]


def maxima_notes(maxima: pd.DataFrame) -> list[str]:
    """Say where the starts of `maxima_table` ended."""
    if len(maxima) < 2:
        return [f"All {starts:,} starts reached this maximum." for starts in maxima["starts"]]
    others = [
        f"{row.log_likelihood:,.2f} ({row.starts:,}{f', {row.outcome}' * (row.outcome != 'maximum')})"
        for row in maxima[1:].itertuples()
    ]
    reached = f"{maxima['starts'].iloc[0]:,} of {maxima['starts'].sum():,} starts reached this maximum."
    return [f"{reached} The others ended lower, at {', '.join(others)}. More starts may find a higher one."]


def integration_notes(integration: Mapping[str, Any] | None) -> list[str]:
    """Say how good the integral over the random terms is, if there is one."""
    if not integration:
        return []
    rule, error, move = integration["rule"], abs(integration["error"]), integration.get("move")
    head = f"The random terms are integrated over {integration['nodes']:,.0f} nodes a panel ({rule})."
    if move is None:
        return [f"{head} The last that were added changed the log-likelihood by {error:.1g}."]
    return [
        f"{head} More change the log-likelihood by {error:.1g}, and no estimate by over {move:.1g} standard errors."
    ]


def correlations(covariance: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the pairs of estimates that are most strongly correlated."""
    matrix, names = covariance.to_numpy(), covariance.index.to_numpy()
    one, other = np.triu_indices(len(matrix), 1)
    with np.errstate(all="ignore"):
        values = matrix[one, other] / np.sqrt(matrix[one, one] * matrix[other, other])
    order = np.argsort(-np.abs(values), kind="stable")[:_MOST_PAIRS]
    return pd.DataFrame(
        {"parameter": names[one[order]], "with": names[other[order]], "correlation": values[order]}
    ).dropna()


def curve_bands(curves: Mapping[str, Curve], values: pd.Series, covariance: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Tabulate each curve at its knots and between them, with 95% intervals."""
    bands = {}
    for name, curve in curves.items():
        if len(curve.knots) < 2:
            continue
        names, places = list(curve.names), np.arange(4 * len(curve.knots) - 3) / 4
        weights = np.maximum(1 - np.abs(places[:, None] - np.arange(len(names))), 0)
        own, heights = covariance.reindex(names, columns=names, fill_value=0.0).to_numpy(), weights @ values[names]
        error = interval(heights, weights, 0 * weights, own).std_error
        points = {
            "at": weights @ curve.knots,
            "value": heights,
            "low": heights - Z * error,
            "high": heights + Z * error,
        }
        bands[name] = pd.DataFrame(points | {"knot": places % 1 == 0})
        bands[name].attrs["clock"] = curve.clock
    return bands
