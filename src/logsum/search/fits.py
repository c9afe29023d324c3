"""Weights for a linear prior, from features by root, action and feature, and the true values by root and action."""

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
class Fit:
    weights: Floats  # in the features' own units; 0 for a constant feature
    penalty: float

    def scores(self, features: Any) -> Floats:
        return (np.asarray(features, float) * self.weights).sum(axis=-1)  # BLAS might round equal rows differently


def _standardised(features: Any, values: Any) -> tuple[Floats, Floats, Array, Floats]:
    """Features of mean 0 and deviation 1, the values, which actions are legal, and each feature's scale."""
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
) -> Fit:
    """Least squares, with the penalty that does best over four folds of games.

    A centred fit explains only the differences among each root's actions.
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
    return Fit(solve(slice(None), penalty) * scale, penalty)


def fit_ranking(features: Any, values: Any, *, penalty: float = 1e-5) -> Fit:
    """A logit for which action is best, tied ones sharing equally. Scores are then log-odds of being the best.

    Unlike least squares, it gives no more heed to a root whose values are far apart.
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
    return Fit(found.x * scale, penalty)
