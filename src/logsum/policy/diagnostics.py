"""This module computes what an estimation report needs of the model and the data, beyond the fit."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import InputError, RangeError
from logsum.core.formula.slopes import differentiate
from logsum.core.formula.tree import Node, parameters_in
from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.core.problem import Observed
from logsum.estimation.fit import Fit
from logsum.estimation.refit import Profile
from logsum.io.ids import spelling
from logsum.io.tables import Table
from logsum.policy.intervals import Z
from logsum.run.progress import describe

_MOST_TEXTS = 20
_NO_PROFILES = {  # an empty frame is far quicker to copy than to make
    "profiles": pd.DataFrame(columns=["parameter", "value", "change"]),
    "profile_intervals": pd.DataFrame(
        columns=["parameter", "value", "low", "high", "wald_low", "wald_high", "threshold"]
    ),
}


def null_values(parameters: Parameters, scales: Sequence[tuple[str, Node, Node]]) -> Floats:
    """Put every free parameter at 0, but those of the nests' scales at 1 where that makes the model a plain logit."""
    ones = parameters_in(*(scale for _, scale, _ in scales))
    values = {name: float(name in ones) for name in parameters.names}
    plain = all(differentiate(scale, lambda _: np.nan, values)[0] == 1 for _, scale, _ in scales)
    return plain * np.array(list(values.values()), float)


def at_zero(observed: Observed, null: Floats) -> float:
    describe("the log-likelihood at zero")
    weights = observed.weights[~observed.causes.infeasible]
    try:
        return float(weights @ observed.log_likelihoods(null) / weights.mean())
    except RangeError:
        return np.nan


def kept_and_dropped(observed: Observed) -> pd.DataFrame | None:
    if not observed.causes.found:
        return None
    return _contrast(
        observed.persons, observed.causes.infeasible, observed.weights, observed.reported(), observed.id_columns
    )


def profiles(
    likelihood: Likelihood, parameters: Parameters, fit: Fit, names: list[str], robust: bool
) -> dict[str, pd.DataFrame]:
    """Compute profiles. With weights or clusters, the fall that marks 95% is scaled by robust over plain variance."""
    points, intervals = [], []
    for name in names:
        index, plain = parameters.names.index(name), fit.covariances["hessian"]
        value, variance = fit.theta[index], fit.covariances["robust" if robust else "hessian"][index, index]
        root = Z * np.sqrt(variance / plain[index, index])
        profile = Profile(likelihood, parameters, index, fit.theta, fit.information.log_likelihood, plain)
        low, high = profile.end(-root), profile.end(root)
        profile.fill(low, high)
        points += [(name, at, change) for at, (change, _) in sorted(profile.points.items())]
        intervals.append(
            (name, value, low, high, value - Z * np.sqrt(variance), value + Z * np.sqrt(variance), root**2 / 2)
        )
    return {
        name: pd.DataFrame(rows, columns=empty.columns) if rows else empty.copy()
        for (name, empty), rows in zip(_NO_PROFILES.items(), (points, intervals), strict=True)
    }


def weighted_means(table: Table, weights: Floats, skip: Collection[str]) -> pd.DataFrame:
    """Return the means of the persons' columns under each column of `weights` [person, group]."""
    with np.errstate(all="ignore"):
        means = {
            name: values[known] @ weights[known] / weights[known].sum(axis=0)
            for name, values in _measures(table, skip).items()
            if (known := np.isfinite(values)).any()
        }
    return pd.DataFrame.from_dict(means, orient="index", columns=range(weights.shape[1]))


def _measures(table: Table, skip: Collection[str]) -> dict[str, Floats]:
    """Return the columns of numbers, and a flag for each value of a text column that has few."""
    measures, skipped = {}, {table.heading(name) for name in skip}
    for name in (name for name in table.frame.columns if name not in skipped):
        try:
            values, text = table.column(name)
        except InputError:  # a column that no formula reads may hold anything
            continue
        if not text:
            measures[name] = values
        elif (cells := table.cells(name)).nunique() <= _MOST_TEXTS:
            measures |= {f"{name} = {spelling(v)}": (cells == v).to_numpy(float) for v in cells.dropna().unique()}
    return measures


def _contrast(
    table: Table, dropped: Bools, weights: Floats, extra: dict[str, Floats], skip: Collection[str]
) -> pd.DataFrame:
    """Contrast the dropped persons with the kept, by means of numbers and by shares of texts with few values."""
    measures = extra | _measures(table, skip)

    def mean(values: Floats, among: Bools) -> float:
        among = among & np.isfinite(values)
        return float(weights[among] @ values[among] / weights[among].sum())

    rows = []
    with np.errstate(all="ignore"):
        for name, values in measures.items():
            kept, left = mean(values, ~dropped), mean(values, dropped)
            spread = np.sqrt(mean((values - mean(values, True)) ** 2, True))
            rows.append((name, kept, left, (left - kept) / spread if spread > 1e-12 * abs(kept) else np.nan))
    frame = pd.DataFrame(rows, columns=["column", "kept", "dropped", "gap"])
    return frame.sort_values("gap", key=abs, ascending=False, kind="stable", ignore_index=True)
