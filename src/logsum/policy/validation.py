"""Observations beside the model's expectation, and the likelihood of persons whom the fit has not seen."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats
from logsum.core.errors import NoEstimateError, RangeError
from logsum.core.parameters import Parameters
from logsum.core.problem import MEANS, SOURCES, Measure, Observed
from logsum.core.streams import open_stream, uniform
from logsum.estimation.refit import refit
from logsum.io.ids import stream_keys
from logsum.io.segments import Segments
from logsum.run.progress import describe


def side_by_side(
    measures: Mapping[str, Measure], sources: Sequence[Mapping[str, Floats]], segments: Segments
) -> pd.DataFrame:
    """A row for each segment, measure and category. Categories that nothing falls in are left out."""
    tables, count = [], len(segments.labels)
    for name, measure in measures.items():
        values = []
        for counts in sources:
            sums = segments.members @ counts[name]
            wholes = segments.members @ counts[measure.over] if measure.over else sums.sum(axis=1, keepdims=True)
            values.append(sums / np.where(wholes > 0, wholes, np.nan))
        used = (np.array(values) > 0).any(axis=(0, 1))
        if not used.any() and name != "trips":
            continue
        used |= np.array([name == "trips" or (":" in label and not measure.mean) for label in measure.categories])
        table = segments.labels.iloc[np.repeat(np.arange(count), used.sum())].assign(
            measure=MEANS if measure.mean else name,
            category=np.tile(np.array(measure.categories, object)[used], count),
            **{source: value[:, used].ravel() for source, value in zip(SOURCES, values, strict=True)},
            exact=measure.exact,
        )
        tables.append(table)
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def hold_out(observed: Observed, parameters: Parameters, share: float, seed: int) -> tuple[pd.DataFrame | None, str]:
    """Fit without this share of the clusters, and score both parts. Returns their table, or none, and what to say."""
    kept = np.flatnonzero(~observed.causes.infeasible)
    weights = observed.weights[kept]
    clusters = np.arange(len(kept)) if observed.clusters is None else pd.factorize(observed.clusters[kept])[0]
    luck = pd.Series(uniform(open_stream(stream_keys(observed.person_ids[kept]), np.uint64(seed)), 0))
    ranks = luck.groupby(clusters).sum().mod(1).rank(method="first").to_numpy()  # whatever the order of the rows
    out = (ranks <= round(share * len(ranks)))[clusters]
    if not (weights[out].any() and weights[~out].any()):
        return None, "Nobody was held out." if not share else f"There are too few persons to hold out {share:.0%}."
    describe("fitting without the held-out persons")
    try:
        theta = refit(observed.likelihood(~out), parameters) if parameters.free else parameters.theta
    except NoEstimateError as error:
        return None, f"Without the {out.sum():,} held-out persons there is no estimate ({str(error).rstrip('. ')})."
    fitted = observed.log_likelihoods(theta)
    try:
        at_zero = observed.log_likelihoods(np.zeros_like(theta))
    except RangeError:
        at_zero = np.full(len(kept), np.nan)
    rows = []
    for name, own in (("fitted", ~out), ("held out", out)):
        shares = weights[own] / weights[own].sum()
        mean, null = shares @ fitted[own], shares @ at_zero[own]
        spread = np.linalg.norm(np.bincount(clusters[own], shares * (fitted[own] - mean)))
        rows.append((name, int(own.sum()), own.sum() * mean, mean, spread, null, 1 - mean / null if null else np.nan))
    columns = ["part", "persons", "log_likelihood", "mean", "std_error", "mean_at_zero", "rho_squared"]
    unit = "persons" if observed.clusters is None else "clusters"
    note = f"The model was estimated again without {share:.0%} of the {unit}. Both parts are scored at that estimate."
    return pd.DataFrame(rows, columns=columns), note
