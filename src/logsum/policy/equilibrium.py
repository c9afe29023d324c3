"""This module finds the skims at which a model's expected trips, once assigned, give the same skims back.

    x = supply(demand(x))        gap = sum of trips * |x out - x in| / x in, over the sum of the trips

x holds each supplied skim as [period, origin, destination], and there is a gap for each period. The search is on the
logs of x, since times then stay above 0 and the steep end of a volume-delay curve is tamed. Tolls are often 0, so they
are searched as they are, and their gap is relative to their sum.

An assignment fixes the cost of the routes in use, but not how each pair's drivers split among them. So the gap is that
of the cost, and the skims that depend on the split count at a tenth of theirs.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logsum.core.arrays import Bools, Floats
from logsum.core.errors import NoEstimateError
from logsum.policy.fixed_point import Anderson
from logsum.run.array_checkpoint import ArrayCheckpoint
from logsum.run.progress import describe, log

type Skims = dict[str, Floats]  # by the model's name, each [period, origin, destination]
_LOOSEST_ASSIGNMENT = 1e-3
_SPLIT_SLACK = 10
_PAIR_SLACK = 100  # a pair whose time is far too long has no trips, so the mean alone would never mend it
_SHARPER = 30  # an assignment's gap is this much under the loop's, or its error would drown the loop's


class Answer(NamedTuple):
    """This holds what the supply side makes of some trips."""

    skims: Skims
    trips: Skims  # those that each skim applies to
    gaps: Floats  # [period] the assignment's own, or NaN where that is not known
    vehicles: Floats | None = None  # [period, link]
    route_cost: Mapping[str, float] | None = None  # the weight of each skim in the cost that drivers minimise


class Settled(NamedTuple):
    """This holds the last loop."""

    skims: Skims  # that went in
    trips: Floats  # [mode, period, origin, destination] that they gave
    answer: Answer
    loops: pd.DataFrame


def settle(
    start: Skims,
    demand: Callable[[Skims], Floats],
    supply: Callable[[Floats, float], Answer],
    periods: Sequence[str],
    plain: Collection[str],
    gap: float,
    most_loops: int,
    checkpoint: ArrayCheckpoint | None,
) -> Settled:
    """Loop until every gap is under `gap`. `supply` also gets the gap to assign to. Skims in `plain` may be 0."""
    skims, search, history = dict(start), Anderson(), np.zeros((0, 2, len(periods)))
    if checkpoint and (saved := checkpoint.load()):
        skims |= {name.removeprefix("skim."): own for name, own in saved.items() if name.startswith("skim.")}
        search, history = Anderson(list(saved["last"]), list(saved["changes"])), saved["history"]
        log.warning("Resuming after loop %d.", len(history))
    for _ in range(most_loops):
        best = history[:, 0].max(axis=1).min(initial=1.0)
        describe(f"equilibrium: loop {len(history) + 1}" + f", gap {best:.1e}" * bool(len(history)))
        trips = demand(skims)
        answer = supply(trips, min(max(gap, best / 3) / _SHARPER, _LOOSEST_ASSIGNMENT))
        history = np.append(history, [[_judged(skims, answer, plain), answer.gaps]], axis=0)
        if not (history[-1] >= gap).any():
            return Settled(skims, trips, answer, _table(history, periods))
        skims |= _advanced(search, skims, answer, plain)
        if checkpoint:
            supplied = {f"skim.{name}": skims[name] for name in answer.skims}
            checkpoint.save(search.to_arrays() | supplied | {"history": history})
    worst, unsettled = np.fmax(*history[-1]), (history[-1] >= gap).any(axis=0)
    raise NoEstimateError(
        "not converged",
        [period or "the day" for period, own in zip(periods, unsettled, strict=True) if own],
        f"After {len(history)} loops the gap is {worst.max():.2g}, and it must be under {gap:g}. Allow a larger --gap, "
        + ("or run the same command again to go on." if checkpoint else "or more --max-loops."),
    )


def _judged(skims: Skims, answer: Answer, plain: Collection[str]) -> Floats:
    """Return each period's gap over all the supplied skims."""
    gaps = np.max([_gaps(skims[n], own, answer.trips[n], n in plain) for n, own in answer.skims.items()], axis=0)
    if not (weights := answer.route_cost):
        return gaps
    given, found = (np.sum([weights[name] * own[name] for name in weights], axis=0) for own in (skims, answer.skims))
    mean = _gaps(given, found, answer.trips[next(iter(weights))], False)
    both = _comparable(given, found, False)
    worst = np.abs(np.log(np.where(both, found, 1.0) / np.where(both, given, 1.0))).max(axis=(1, 2))
    return np.max([mean, gaps / _SPLIT_SLACK, worst / _PAIR_SLACK], axis=0)


def _comparable(given: Floats, found: Floats, plain: bool) -> Bools:
    """Flag the cells that have a number on both sides. Elsewhere a skim says that there is no path."""
    return _has_path(given, plain) & _has_path(found, plain)


def _has_path(skim: Floats, plain: bool) -> Bools:
    return np.isfinite(skim) & (plain | (skim > 0))


def _gaps(given: Floats, found: Floats, trips: Floats, plain: bool) -> Floats:
    """Return each period's gap. It is at least 1 while a pair of zones is being opened or closed."""
    both = _comparable(given, found, plain)
    one, other = np.where(both, given, 1.0), np.where(both, found, 1.0)
    difference, size = np.abs(other - one), np.maximum(np.abs(one), np.abs(other)) * both
    above, below = (trips * difference, trips * size) if plain else (trips * difference / one, trips)
    gaps = above.sum(axis=(1, 2)) / np.where((sums := below.sum(axis=(1, 2))) > 0, sums, np.inf)
    changed = ~both & (np.nan_to_num(given, posinf=0) != np.nan_to_num(found, posinf=0))
    return np.maximum(gaps, changed.any(axis=(1, 2)))


def _advanced(search: Anderson, skims: Skims, answer: Answer, plain: Collection[str]) -> Skims:
    """Return the skims for the next loop."""
    points, residuals, weights = [], [], []
    for name, found in answer.skims.items():
        both, trips = _comparable(skims[name], found, name in plain), answer.trips[name]
        out = np.where(_has_path(found, name in plain), found, 1.0)
        ends: Any = np.where(both, skims[name], out), out
        ends = ends if name in plain else tuple(map(np.log, ends))
        shares = trips / np.maximum(trips.sum(axis=(1, 2), keepdims=True), 1e-300)
        unit = np.abs(ends).max() if name in plain else 1.0
        points.append(ends[0])
        residuals.append(ends[1] - ends[0])
        weights.append(np.sqrt(np.maximum(shares, 0)) / (unit or 1.0))
    point, residual, weight = (np.ravel(own) for own in (points, residuals, weights))
    if search.last and search.last[0].shape != point.shape:
        search.last, search.changes = [], []
    following = search.advance(point, residual, weight).reshape(np.shape(points))
    advanced = {}
    for (name, found), own, given, step in zip(answer.skims.items(), following, points, residuals, strict=True):
        # Extrapolation may not stray far from what went in and came out, and a cell that both agree on stays.
        low, high = np.minimum(given, given + step), np.maximum(given, given + step)
        margin = (high * (low > 0) / 2 if name in plain else 0.3) * (step != 0)
        own = np.clip(own, low - margin, high + margin)
        own = np.maximum(own, np.minimum(low, 0)) if name in plain else np.exp(own)
        advanced[name] = np.where(_has_path(found, name in plain) & (step != 0), own, found)
    return advanced


def _table(history: Floats, periods: Sequence[str]) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([range(1, len(history) + 1), periods], names=["loop", "period"])
    columns: Mapping[str, Floats] = {"gap": history[:, 0].ravel(), "assignment_gap": history[:, 1].ravel()}
    return pd.DataFrame(columns, index).reset_index()
