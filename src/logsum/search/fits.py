"""This module fits the weights w of a linear prior, whose score of an action is x w.

    ridge:    minimise mean (x w - v)^2 + penalty |w|^2                          (Hoerl and Kennard, 1970)
    ranking:  minimise -mean log softmax(x w)[best action] + penalty |w|^2 / 2   (the logit of McFadden, 1974)

The features x are [root, action, feature], standardised, and the true values v are [root, action].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError, NoEstimateError
from logsum.search.metrics import checked_values, per_root

PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0)
_FOLDS = 4


@dataclass(frozen=True, eq=False)
class LinearScore:
    """This holds the weights that `fit_ridge` or `fit_ranking` found.

    Attributes
    ----------
    weights : array (features,)
        In the features' own units. A constant feature gets 0.
    penalty : float
        The penalty that was used.
    """

    weights: Floats  # in the features' own units; 0 for a constant feature
    penalty: float

    def scores(self, features: Any) -> Floats:
        """Return the weighted sum of the features.

        Parameters
        ----------
        features : array (..., features)
            Any leading axes are kept.

        Returns
        -------
        array (...)
        """
        return (np.asarray(features, float) * self.weights).sum(axis=-1)  # BLAS might round equal rows differently


def _standardised(features: Any, values: Any) -> tuple[Floats, Floats, Array, Floats]:
    """Return features of mean 0 and deviation 1, the values, which actions are legal, and each feature's scale."""
    values, features = checked_values(values), np.asarray(features, float)
    legal = ~np.isnan(values)
    if features.ndim != 3 or features.shape[:2] != values.shape or not np.isfinite(features[legal]).all():
        raise InputError("features must be an array by root, action and feature, and finite for each legal action.")
    rows = features[legal]
    scale = np.divide(1, rows.std(axis=0), out=np.zeros(rows.shape[1]), where=np.ptp(rows, axis=0) > 0)
    return np.where(legal[..., None], (features - rows.mean(axis=0)) * scale, np.nan), values, legal, scale


def _positive(penalties: Sequence[float]) -> None:
    if not len(penalties) or not all(0 < penalty < np.inf for penalty in penalties):
        raise InputError(f"a penalty must be a positive number, not {penalties!r}.")


def fit_ridge(
    features: Any, values: Any, games: Any, *, centred: bool = True, penalties: Sequence[float] = PENALTIES
) -> LinearScore:
    """Fit the values by least squares, with the penalty that does best over four folds of games.

    Parameters
    ----------
    features : array (roots, actions, features)
        What the prior knows of each action.
    values : array (roots, actions)
        The true values, with NaN for an illegal action.
    games : array (roots,)
        The game that each root came from.
    centred : bool
        Whether to explain only the differences among each root's actions.
    penalties : list of float
        The penalties to try.

    Returns
    -------
    LinearScore

    Examples
    --------
    >>> from logsum import search
    >>> fit = search.fit_ridge([[[0], [1]], [[2], [0]]], [[0, 3], [6, 0]], games=[0, 1])
    >>> fit.weights.round(1)
    array([3.])
    """
    _positive(penalties)
    x, y, legal, scale = _standardised(features, values)
    if centred:
        x, y = x - np.nanmean(x, axis=1, keepdims=True), y - np.nanmean(y, axis=1, keepdims=True)
    x, y = x[legal], y[legal] - y[legal].mean()
    fold = np.unique(per_root("games", games, len(legal)), return_inverse=True)[1][legal.nonzero()[0]] % _FOLDS
    if len(penalties) > 1 and not fold.any():
        raise InputError("choosing among penalties needs at least two games.")

    def solve(rows: Any, penalty: float) -> Floats:
        part, count = x[rows], len(y[rows])
        return np.linalg.solve(part.T @ part / count + penalty * np.eye(len(scale)), part.T @ y[rows] / count)

    def error(penalty: float) -> float:
        return sum(np.sum((x[fold == k] @ solve(fold != k, penalty) - y[fold == k]) ** 2) for k in np.unique(fold))

    penalty = min(penalties, key=error) if len(penalties) > 1 else penalties[0]
    return LinearScore(solve(slice(None), penalty) * scale, penalty)


def fit_ranking(features: Any, values: Any, *, penalty: float = 1e-5) -> LinearScore:
    """Fit a logit for which action is best. Scores are then log-odds of being the best, and tied actions share.

    Unlike least squares, it gives no more weight to a root whose values are far apart.

    Parameters
    ----------
    features : array (roots, actions, features)
        What the prior knows of each action.
    values : array (roots, actions)
        The true values, with NaN for an illegal action.
    penalty : float
        The penalty on the standardised weights.

    Returns
    -------
    LinearScore

    Examples
    --------
    >>> from logsum import search
    >>> fit = search.fit_ranking([[[0], [1]]] * 3, [[0, 5], [0, 9], [1, 0]])
    >>> fit.weights.round(2)  # the log of 2 to 1
    array([0.69])
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    _positive([penalty])
    x, y, legal, scale = _standardised(features, values)
    x, best = np.nan_to_num(x), y == np.nanmax(y, axis=1, keepdims=True)
    target = best / best.sum(axis=1, keepdims=True)

    def log_shares(weights: Floats) -> Floats:
        return log_softmax(np.where(legal, x @ weights, -np.inf), axis=1)

    def loss(weights: Floats) -> tuple[float, Floats]:
        logs = log_shares(weights)
        value = -(target[best] @ logs[best]) / len(x) + penalty * (weights @ weights) / 2
        return value, np.tensordot(np.exp(logs) - target, x) / len(x) + penalty * weights

    def curvature(weights: Floats) -> Floats:
        shares = np.exp(log_shares(weights))[..., None]
        apart = (np.sqrt(shares) * (x - (shares * x).sum(axis=1, keepdims=True)))[legal]
        return apart.T @ apart / len(x) + penalty * np.eye(len(scale))

    found = minimize(loss, np.zeros(len(scale)), jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-7})
    if np.abs(found.jac).max() > 1e-6:
        raise NoEstimateError("not converged", ["weights"], "Try a larger penalty.")
    return LinearScore(found.x * scale, penalty)
