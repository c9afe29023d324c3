"""How well a ranking or a pruned search agrees with true values, with bounds from resampling whole games.

Values and scores have a row for each root and a column for each action, with NaN for an illegal one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from logsum.core.arrays import Array, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

RESAMPLES = 10_000


@dataclass(frozen=True)
class Bounded:
    """A figure with its one-sided 95% bounds, and the least difference that so many games could detect."""

    value: float
    lower: float
    upper: float
    floor: float


def checked_values(values: Any) -> Floats:
    values = np.asarray(values, float)
    if values.ndim != 2 or not values.size or np.isinf(values).any() or np.isnan(values).all(axis=1).any():
        raise InputError("values must have a row for each root, with a finite number for each legal action.")
    return values


def per_root(name: str, given: Any, roots: int) -> Array:
    if np.shape(given) != (roots,):
        raise InputError(f"{name} must have one entry for each of the {roots:,} roots, not shape {np.shape(given)}.")
    return np.asarray(given)


def bootstrap(numerators: Any, games: Any, denominators: Any = None, *, seed: int = 0) -> Bounded:
    """The mean over roots, or the ratio of two totals. With one game there are no bounds, and they are NaN."""
    group = np.unique(per_root("games", games, len(numerators)), return_inverse=True)[1]
    above = np.bincount(group, np.asarray(numerators, float))
    below = np.bincount(group, None if denominators is None else per_root("denominators", denominators, len(group)))
    value, count = float(above.sum() / below.sum()), len(above)
    if count < 2:
        return Bounded(value, np.nan, np.nan, np.nan)
    random = np.random.default_rng(seed)
    picks = (random.integers(count, size=(RESAMPLES // 100, count)) for _ in range(100))
    lower, upper = np.quantile([above[pick].sum(axis=1) / below[pick].sum(axis=1) for pick in picks], [0.05, 0.95])
    return Bounded(value, float(lower), float(upper), float(1.645 * np.std(above / below, ddof=1) / np.sqrt(count)))


def regrets(values: Any, chosen: Any) -> tuple[Floats, Floats]:
    """What each choice loses: in points, and as a share of the range of its root's values."""
    values = checked_values(values)
    chosen, best = per_root("chosen", chosen, len(values)), np.nanmax(values, axis=1)
    if chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= values.shape[1]:
        raise InputError(f"chosen actions must be whole numbers from 0 to {values.shape[1] - 1}.")
    raw, spread = best - values[np.arange(len(values)), chosen], best - np.nanmin(values, axis=1)
    if np.isnan(raw).any():
        raise InputError(f"the action chosen at root {np.isnan(raw).argmax()} is illegal.")
    return raw, np.divide(raw, spread, out=np.zeros(len(raw)), where=spread > 0)


def ranked(values: Any, scores: Any, order: Sequence[int] | None = None) -> Array:
    """Each root's actions, best score first and illegal ones last. Ties follow `order`."""
    values, scores = checked_values(values), np.asarray(scores, float)
    if scores.shape != values.shape or np.isnan(scores[~np.isnan(values)]).any():
        raise InputError("scores must have the shape of values, and a number for each legal action.")
    ties = np.arange(values.shape[1]) if order is None else np.asarray(order)
    if sorted(ties) != list(range(values.shape[1])):
        raise InputError(f"order must list each of the {values.shape[1]} actions once.")
    return ties[np.argsort(-np.where(np.isnan(values), np.nan, scores)[:, ties], axis=1, kind="stable")]


def recalled(values: Any, ranking: Array, k: int) -> Array:
    """Whether one of each root's first k actions is a best one."""
    values = checked_values(values)
    leading = np.take_along_axis(values, ranking[:, : whole_number("k", k)], axis=1)
    return np.nanmax(leading, axis=1) == np.nanmax(values, axis=1)


def _table(figures: dict[str, Bounded]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([vars(figure) for figure in figures.values()], index=list(figures))


def judge_ranking(
    values: Any, scores: Any, games: Any, *, order: Sequence[int] | None = None, ks: Sequence[int] = (2, 3, 4)
) -> "pd.DataFrame":
    """Top-1, recall@k and regret of a prior's scores, over the roots that offer a choice."""
    values, ranking = checked_values(values), ranked(values, scores, order)
    if not (free := np.isfinite(values).sum(axis=1) > 1).any():
        raise InputError("no root has more than one legal action.")
    games, values, ranking = per_root("games", games, len(values))[free], values[free], ranking[free]
    raw, share = regrets(values, ranking[:, 0])
    figures = {"top1": raw == 0} | {f"recall@{k}": recalled(values, ranking, k) for k in ks}
    figures |= {"regret": share, "raw_regret": raw}
    return _table({name: bootstrap(figure, games) for name, figure in figures.items()})


def judge_search(values: Any, chosen: Any, games: Any, work: Any, full_work: Any) -> "pd.DataFrame":
    """Agreement, regret and work ratio of a search's choices, against the values of a full one."""
    raw, share = regrets(values, chosen)
    figures = {"agreement": raw == 0, "regret": share, "raw_regret": raw}
    ratio = bootstrap(per_root("work", work, len(raw)), games, per_root("full_work", full_work, len(raw)))
    return _table({name: bootstrap(figure, games) for name, figure in figures.items()} | {"work_ratio": ratio})
