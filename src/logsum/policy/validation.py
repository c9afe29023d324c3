"""This module sets observations beside the model's expectation, and scores persons whom the fit has not seen.

Each measure is a ratio R = Y / X of weighted counts. A misfit is z = (R of the plans - R of the model) / its standard
error. That comes from random groups g of persons, which keep each cluster together:

    variance = G / (G - 1) * sum over g of (r_g of the plans - r_g of drawn days) ** 2,    r_g = (Y_g - R X_g) / X

Both sides have the same persons, so differences between persons that the model explains cancel.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import NoEstimateError, RangeError
from logsum.core.measures import GROUPED, SQUARES
from logsum.core.parameters import Parameters
from logsum.core.problem import MEANS, SOURCES, Measure, Observed
from logsum.core.streams import mix, open_stream, uniform
from logsum.io.ids import stream_keys
from logsum.io.segments import Segments
from logsum.mixture.fit import refit
from logsum.run.progress import describe

_CLOCK = re.compile(r"\d+:[\d:]+")
_FEWEST_GROUPS = 16  # for a standard error
_ALWAYS = ("trips a day", "home > home", "everyone")  # categories whose 0 is worth seeing
_MISFITS = 10


def side_by_side(
    measures: Mapping[str, Measure], sources: Sequence[Mapping[str, Floats]], segments: Segments
) -> pd.DataFrame:
    """Return a row for each segment, measure and category. Categories that nothing falls in are left out."""
    tables, count = [], len(segments.labels)
    for name, measure in measures.items():
        values = [np.divide(*_fraction(counts, name, measure, segments)) for counts in sources]
        used: Bools = np.asarray((np.array(values) > 0).any(axis=(0, 1)))
        used |= [bool(used.any() and _CLOCK.fullmatch(label)) or label in _ALWAYS for label in measure.categories]
        if not used.any():
            continue
        z = np.full(values[0].shape, np.nan)
        if GROUPED + name in sources[1]:
            z = (values[1] - values[2]) / _gap_error(sources[1:], name, measure, segments, values[2])
        table = segments.labels.iloc[np.repeat(np.arange(count), used.sum())].assign(
            measure=MEANS if measure.mean else name,
            category=np.tile(np.array(measure.categories, object)[used], count),
            **{source: value[:, used].ravel() for source, value in zip(SOURCES, values, strict=True)},
            exact=measure.exact,
            z=z[:, used].ravel(),
        )
        tables.append(table)
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _by_segment(counts: Floats, segments: Segments) -> Floats:
    return (segments.members @ counts.reshape(len(counts), -1)).reshape(-1, *counts.shape[1:])


def _fraction(counts: Mapping[str, Floats], name: str, measure: Measure, segments: Segments) -> tuple[Floats, Floats]:
    """Return a measure's numerators, and its denominators with NaN for 0."""
    sums = _by_segment(counts[name], segments)
    wholes = _by_segment(counts[measure.over], segments) if measure.over else sums.sum(axis=1, keepdims=True)
    return sums, np.where(wholes > 0, wholes, np.nan)


def _gap_error(
    sources: Sequence[Mapping[str, Floats]], name: str, measure: Measure, segments: Segments, expected: Floats
) -> Floats:
    """Return the standard error of the plans' value less the model's, as [segment, category]."""
    residuals, totals = [], []
    for counts in sources:
        sums = _by_segment(counts[GROUPED + name], segments)
        wholes = _by_segment(counts[GROUPED + measure.over], segments) if measure.over else sums.sum(2, keepdims=True)
        total = np.where(wholes.any(axis=1, keepdims=True), wholes.sum(axis=1, keepdims=True), np.nan)
        residuals.append((sums - wholes * sums.sum(axis=1, keepdims=True) / total) / total)
        totals.append((total[:, 0], np.count_nonzero(wholes, axis=1)))
    total, groups = totals[0]
    groups = np.where(groups >= _FEWEST_GROUPS, groups, np.nan)
    variance = ((residuals[0] - residuals[1]) ** 2).sum(axis=1) * groups / (groups - 1)
    if not measure.mean:  # the groups show too little spread in a share that is hardly ever observed
        squares, days = _fraction(sources[0], SQUARES, Measure([], "days"), segments)
        variance = np.maximum(variance, expected * (1 - expected) * squares / days / total)
    return np.sqrt(np.maximum(variance, (1e-6 * expected) ** 2 + 1e-18))  # or rounding would pass for a misfit


def worst_misfits(measures: pd.DataFrame) -> pd.DataFrame:
    """Rank the rows by the size of z. A measure's categories move together, so each measure gives only its worst."""
    rows = measures.dropna(subset="z").sort_values("z", key=lambda z: -z.abs().round(6), kind="stable")
    topic = rows["measure"].mask(rows["measure"] == MEANS, rows["category"])
    worst = rows[~topic.duplicated()].head(_MISFITS)
    return worst[["measure", "category", "by", "segment", *SOURCES[1:], "z"]].reset_index(drop=True)


def hold_out(
    observed: Observed, parameters: Parameters, null: Floats, share: float, seed: int
) -> tuple[pd.DataFrame | None, str]:
    """Fit without this share of the clusters, and score both parts. Returns their table, or none, and what to say."""
    kept = np.flatnonzero(~observed.causes.infeasible)
    weights = observed.weights[kept]
    clusters = np.arange(len(kept)) if observed.clusters is None else pd.factorize(observed.clusters[kept])[0]
    # Mixed once more, or diaries that were simulated with this seed would be held out by their first departure.
    luck = pd.Series(uniform(mix(open_stream(stream_keys(observed.person_ids[kept]), np.uint64(seed))), 0))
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
        at_zero = observed.log_likelihoods(null)
    except RangeError:
        at_zero = np.full(len(kept), np.nan)
    rows = []
    for name, own in (("fitted", ~out), ("held out", out)):
        shares = weights[own] / weights[own].sum()
        mean, zero = shares @ fitted[own], shares @ at_zero[own]
        spread = np.linalg.norm(np.bincount(clusters[own], shares * (fitted[own] - mean)))
        rows.append((name, int(own.sum()), own.sum() * mean, mean, spread, zero, 1 - mean / zero if zero else np.nan))
    columns = ["part", "persons", "log_likelihood", "mean", "std_error", "mean_at_zero", "rho_squared"]
    unit = "persons" if observed.clusters is None else "clusters"
    note = f"The model was estimated again without {share:.0%} of the {unit}. Both parts are scored at that estimate."
    return pd.DataFrame(rows, columns=columns), note
