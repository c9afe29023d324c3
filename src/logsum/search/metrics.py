"""These functions measure how well a ranking or a pruned search agrees with true values.

    regret = (max v - v[chosen]) / (max v - min v),    for the values v of one root

Bounds come from the bootstrap (Efron, 1979) over whole games, since the roots of one game are not independent.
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
    """This is a figure with its uncertainty, as `bootstrap` returns it.

    Attributes
    ----------
    value, lower, upper : float
        The figure, and its one-sided 95% bounds.
    floor : float
        The least difference that so many games could detect: 1.645 standard errors.
    """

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
    """Bound a mean over roots, or a ratio of two totals, by resampling whole games.

    Parameters
    ----------
    numerators : array (roots,)
        The numbers to average.
    games : array (roots,)
        The game that each root came from.
    denominators : array (roots,), optional
        With these, the figure is the ratio of the two totals.
    seed : int
        The seed of the resamples.

    Returns
    -------
    Bounded
        With one game, the bounds are NaN.

    Examples
    --------
    >>> from logsum import search
    >>> found = search.bootstrap([1, 1, 3, 3], games=[0, 0, 1, 1])
    >>> found.value, found.lower, found.upper
    (2.0, 1.0, 3.0)
    """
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
    """Measure what each choice loses against the best action.

    Parameters
    ----------
    values : array (roots, actions)
        The true values, with NaN for an illegal action.
    chosen : array (roots,)
        The action chosen at each root.

    Returns
    -------
    raw, share : array (roots,)
        The loss in points, and as a share of the range of its root's values.

    Examples
    --------
    >>> from logsum import search
    >>> search.regrets([[10, 6, 2]], [1])
    (array([4.]), array([0.5]))
    """
    values = checked_values(values)
    chosen, best = per_root("chosen", chosen, len(values)), np.nanmax(values, axis=1)
    if chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= values.shape[1]:
        raise InputError(f"chosen actions must be whole numbers from 0 to {values.shape[1] - 1}.")
    raw, spread = best - values[np.arange(len(values)), chosen], best - np.nanmin(values, axis=1)
    if np.isnan(raw).any():
        raise InputError(f"the action chosen at root {np.isnan(raw).argmax()} is illegal.")
    return raw, np.divide(raw, spread, out=np.zeros(len(raw)), where=spread > 0)


def ranked(values: Any, scores: Any, order: Sequence[int] | None = None) -> Array:
    """Sort each root's actions, best score first and illegal ones last. Ties follow `order`."""
    values, scores = checked_values(values), np.asarray(scores, float)
    if scores.shape != values.shape or np.isnan(scores[~np.isnan(values)]).any():
        raise InputError("scores must have the shape of values, and a number for each legal action.")
    ties = np.arange(values.shape[1]) if order is None else np.asarray(order)
    if sorted(ties) != list(range(values.shape[1])):
        raise InputError(f"order must list each of the {values.shape[1]} actions once.")
    return ties[np.argsort(-np.where(np.isnan(values), np.nan, scores)[:, ties], axis=1, kind="stable")]


def recalled(values: Any, ranking: Array, k: int) -> Array:
    """Say whether one of each root's first k actions is a best one."""
    values = checked_values(values)
    leading = np.take_along_axis(values, ranking[:, : whole_number("k", k)], axis=1)
    return np.nanmax(leading, axis=1) == np.nanmax(values, axis=1)


def _table(figures: dict[str, Bounded]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([vars(figure) for figure in figures.values()], index=list(figures))


def judge_ranking(
    values: Any, scores: Any, games: Any, *, order: Sequence[int] | None = None, ks: Sequence[int] = (2, 3, 4)
) -> "pd.DataFrame":
    """Measure the top-1, recall@k and regret of a prior's scores, over the roots that offer a choice.

    Parameters
    ----------
    values : array (roots, actions)
        The true values, with NaN for an illegal action.
    scores : array (roots, actions)
        The prior's scores.
    games : array (roots,)
        The game that each root came from.
    order : list of int, optional
        The order in which ties are broken.
    ks : list of int
        The k of each recall.

    Returns
    -------
    pandas.DataFrame
        A row for each figure, with the attributes of `Bounded` as columns.

    Examples
    --------
    >>> from logsum import search
    >>> figures = search.judge_ranking([[1, 2], [2, 1]], scores=[[0, 1], [0, 1]], games=[0, 1])
    >>> float(figures.value["top1"])
    0.5
    """
    values, ranking = checked_values(values), ranked(values, scores, order)
    if not (free := np.isfinite(values).sum(axis=1) > 1).any():
        raise InputError("no root has more than one legal action.")
    games, values, ranking = per_root("games", games, len(values))[free], values[free], ranking[free]
    raw, share = regrets(values, ranking[:, 0])
    figures = {"top1": raw == 0} | {f"recall@{k}": recalled(values, ranking, k) for k in ks}
    figures |= {"regret": share, "raw_regret": raw}
    return _table({name: bootstrap(figure, games) for name, figure in figures.items()})


def judge_search(values: Any, chosen: Any, games: Any, work: Any, full_work: Any) -> "pd.DataFrame":
    """Measure the agreement, regret and work ratio of a search's choices, against the values of a full one.

    Parameters
    ----------
    values : array (roots, actions)
        The true values, with NaN for an illegal action.
    chosen : array (roots,)
        The action chosen at each root.
    games : array (roots,)
        The game that each root came from.
    work, full_work : array (roots,)
        The work of the search, and of the full one.

    Returns
    -------
    pandas.DataFrame
        A row for each figure, with the attributes of `Bounded` as columns.

    Examples
    --------
    >>> from logsum import search
    >>> figures = search.judge_search([[1, 2], [2, 1]], [1, 0], games=[0, 1], work=[1, 3], full_work=[8, 8])
    >>> figures.value[["agreement", "work_ratio"]].tolist()
    [1.0, 0.25]
    """
    raw, share = regrets(values, chosen)
    figures = {"agreement": raw == 0, "regret": share, "raw_regret": raw}
    ratio = bootstrap(per_root("work", work, len(raw)), games, per_root("full_work", full_work, len(raw)))
    return _table({name: bootstrap(figure, games) for name, figure in figures.items()} | {"work_ratio": ratio})
