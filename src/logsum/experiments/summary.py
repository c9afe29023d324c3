"""This module turns replications into errors and scaling laws. Failed fits are counted, and never averaged in.

With e [replication, parameter] a sampled estimator's estimates, and x the exact ones on the same data:

    paired excess variance = var(e - x) / var(x)        bias against exact = |mean(e - x)| / sd(x)

A law is the slope of the log of such a measure against the log of the sample size or of the draws (Nazamuddin, 2026).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints
from logsum.core.quiet import filtered_warnings
from logsum.experiments.design import RL_METHODS, Design

POOLED = "(all)"
OF_DRAWS = ["effective_sample_size", "dead_ends"]  # kept for the fitted proposal
_Z = 1.959964
_RESAMPLES = 400


class Law(NamedTuple):
    name: str
    method: str
    axis: str
    measure: Callable[[Floats, Floats], Floats]  # of estimates [setting, replication, parameter] and the exact ones


def _excess(values: Floats, exact: Floats) -> Floats:
    return np.nanvar(values - exact, axis=-2, ddof=1) / np.nanvar(exact, axis=-2, ddof=1)


def _bias(values: Floats, exact: Floats) -> Floats:
    return np.abs(np.nanmean(values - exact, axis=-2)) / np.nanstd(exact, axis=-2, ddof=1)


LAWS = [
    Law("exact variance against N", "exact", "size", lambda values, _: np.nanvar(values, axis=-2, ddof=1)),
    Law("sa excess variance against K", "sa", "draws", _excess),
    Law("rl excess variance against B", "rl", "draws", _excess),
    Law("rl bias against B", "rl", "draws", _bias),
    Law("rl corrected excess variance against B", "rl corrected", "draws", _excess),
]


def setting_of(table: pd.DataFrame) -> list[str]:
    """Return the columns that tell settings apart."""
    return [name for name in ("method", "size", "draws", "floor") if name in table]


def at_floor(table: pd.DataFrame, floor: float | None) -> pd.DataFrame:
    """Leave out the sampled fits at other floors."""
    return table if floor is None else table[table["floor"].isna() | (table["floor"] == floor)]


def _matrix(rows: pd.DataFrame, column: str) -> Floats:
    """Arrange one setting's column as [replication, parameter]."""
    return rows[column].to_numpy(float).reshape(rows["replication"].nunique(), -1)


def _exact(replications: pd.DataFrame, size: int) -> Floats:
    return _matrix(replications[(replications["method"] == "exact") & (replications["size"] == size)], "value")


def summarise(replications: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each setting and parameter."""
    tables, keys = [], setting_of(replications)
    for key, rows in replications.groupby(keys, sort=True, dropna=False):
        setting = dict(zip(keys, key, strict=True)) | {"parameter": rows["parameter"].unique()}
        values, errors, truth = (_matrix(rows, column) for column in ("value", "std_error", "truth"))
        exact, found = _exact(replications, setting["size"]), np.isfinite(values[:, 0])
        with filtered_warnings():  # a setting may have no fit at all
            columns = {
                "truth": truth[0],
                "fits": int(found.sum()),
                "share_with_maximum": found.mean(),
                "bias": np.nanmean(values - truth, axis=0),
                "sd": np.nanstd(values, axis=0, ddof=1),
                "rmse": np.sqrt(np.nanmean((values - truth) ** 2, axis=0)),
                "coverage": (np.abs(values - truth) <= _Z * errors)[found].mean(axis=0),
                "variance_ratio": np.nanvar(values + 0 * exact, axis=0) / np.nanvar(exact + 0 * values, axis=0),
                "excess_variance": _excess(values, exact),
                "bias_against_exact": np.nanmean(values - exact, axis=0),
                "seconds": rows["seconds"].median(),
            }
            columns |= {name: rows[name].mean() for name in OF_DRAWS if name in rows}
        tables.append(pd.DataFrame(setting | columns))
    return pd.concat(tables, ignore_index=True)


def compare_rl(summary: pd.DataFrame, size: int) -> pd.DataFrame:
    """Set the two `rl` estimators side by side, with a row for each B; no rows unless the study has both.

    The bias is against the exact estimate, in its SDs, as a root mean square over the parameters.
    """
    sd = summary[(summary["method"] == "exact") & (summary["size"] == size)].set_index("parameter")["sd"]
    rows = summary.assign(bias=(summary["bias_against_exact"] / summary["parameter"].map(sd)) ** 2)
    pooling = {"bias": lambda squares: squares.mean() ** 0.5, "excess_variance": "median", "coverage": "mean"}
    pooled = {name: rows[rows["method"] == method].groupby("draws").agg(pooling) for name, method in RL_METHODS.items()}
    columns = {f"{name}_{measure}": pooled[name][measure] for measure in pooling for name in RL_METHODS}
    return pd.DataFrame() if any(table.empty for table in pooled.values()) else pd.DataFrame(columns).reset_index()


def count_failures(replications: pd.DataFrame) -> pd.DataFrame:
    """Count the fits without an estimate, by setting and reason."""
    fits = replications.drop_duplicates(["replication", *setting_of(replications)])
    failed = fits[fits["outcome"] != "converged"]
    return failed.groupby([*setting_of(fits), "outcome"], dropna=False).size().rename("count").reset_index()


def measure_laws(replications: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Measure log-log slopes, each predicted to be -1, with 95% intervals from resampling the replications.

    A setting counts if at least half of its fits have a maximum.
    """
    replications = at_floor(replications, design.usual_floor)
    names, exact, found = [*replications["parameter"].unique(), POOLED], _exact(replications, design.size), []
    for law in LAWS:
        settings = {
            x: _matrix(rows, "value")
            for x, rows in replications[replications["method"] == law.method].groupby(law.axis)
        }
        if len(settings) < 2:
            continue
        usable = {x: values for x, values in settings.items() if np.isfinite(values[:, 0]).mean() >= 0.5}
        slopes = low = high = fits = np.full(len(names), np.nan)
        if len(usable) >= min(3, len(settings)):
            x, values, rng = np.log(list(usable)), np.array(list(usable.values())), np.random.default_rng(design.seed)
            with filtered_warnings():
                slopes, fits = _line(law, x, values, exact, np.arange(len(exact)))
                again = [
                    _line(law, x, values, exact, rng.integers(len(exact), size=len(exact)))[0]
                    for _ in range(_RESAMPLES)
                ]
                low, high = np.nanpercentile(again, [2.5, 97.5], axis=0)
        verdict = np.select(
            [~np.isfinite(slopes), np.abs(slopes + 1) <= 0.2, (low <= -0.8) & (high >= -1.2)],
            ["unmeasurable", "holds", "inconclusive"],
            "fails",
        )
        figures = {"slope": slopes, "prediction": -1.0, "low": low, "high": high, "r_squared": fits, "verdict": verdict}
        found.append(pd.DataFrame({"law": law.name, "parameter": names} | figures))
    return pd.concat(found, ignore_index=True) if found else pd.DataFrame(columns=["law", "parameter"])


def _line(law: Law, x: Floats, values: Floats, exact: Floats, rows: Ints) -> tuple[Floats, Floats]:
    """Return the slopes and R squared, for each parameter and pooled."""
    measured = law.measure(values[:, rows], exact[rows])
    # One heavy-tailed parameter would sway a mean. But a bias may be near 0, where its log is all noise.
    logs = np.log(measured)
    median = np.median(logs - logs.mean(axis=0), axis=1)
    pooled = np.log((measured**2).mean(axis=1)) / 2 if law.measure is _bias else median
    y, x = np.column_stack([logs, pooled]), x - x.mean()
    y -= y.mean(axis=0)
    slopes = x @ y / (x @ x)
    return slopes, slopes**2 * (x @ x) / (y**2).sum(axis=0)
