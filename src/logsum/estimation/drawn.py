"""This module computes the objective of `sa` and `rl` on drawn plans.

With r = exp(U) / q for a plan, and R the sum of r over a person's K or B draws, an observed plan y scores

    sa:  log(r(y) / (r(y) + R))     sampling of alternatives (McFadden, 1978)
    rl:  U(y) - log(R / B)          root importance sampling (Nazamuddin, 2026)

For an observed set, U(y) is the set's own logsum. That is all that `rl` needs; for `sa`, see `estimation.sets`.

The log of a mean is too low on average (Jensen's inequality). With s = r / R, Quenouille's jackknife corrects it by
-sum(log(1 - s)), up to constants. The corrected `rl` takes that series as far as sum(s^2 / 2 + s^3 / 3), which
removes the bias of order 1 / B, and stays finite where one draw has all the weight.

Arrays are [person, draw, parameter]. Features are as `core.sampling` defines them.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from logsum.core.arrays import Floats, Ints, cluster_sums
from logsum.core.errors import BEYOND_RANGE, RangeError
from logsum.core.identity import digest
from logsum.core.likelihood import Evaluation, Information, Likelihood, effective_clusters
from logsum.core.sampling import Drawn, Features, features_at
from logsum.run.threads import in_order, thread_count

_CELLS_AT_ONCE = 100_000  # stays in the cache
_NUDGE = 1e-5  # utility: the step of a finite difference


class _Sums(NamedTuple):
    values: Floats  # [person]
    scores: Floats  # [person, parameter]
    leads: Floats  # [person] how far the move from the proposal favours some draw over y
    squares: Floats  # [person] the sum of the draws' squared shares among themselves
    drawn_shares: Floats  # [person] of the normaliser; the rest is y's
    hessian: Floats  # without the second derivatives of U
    sampling: Floats  # the variance that the draws add to the gradient


class Unbounded(Exception):
    """The objective grows without end along a move, of which `loadings` are each parameter's part."""

    def __init__(self, loadings: Floats) -> None:
        self.loadings = loadings


class DrawnLikelihood:
    """This is the `Likelihood` of `sa` or `rl` on fixed draws.

    Parameters
    ----------
    drawn
        The plans, and the observations of the same persons.
    method
        "sa" or "rl".
    weights, clusters
        [person] As the `Sampler` has them.
    origin
        The parameters at which the plans were drawn.
    bounds, scale, metric
        Those of the parameters, and of the exact likelihood.
    """

    hessian_seconds = 0.0

    def __init__(
        self,
        drawn: Drawn,
        method: str,
        weights: Floats,
        clusters: Ints | None,
        origin: Floats,
        bounds: Floats,
        scale: Floats,
        metric: Floats,
    ) -> None:
        self.method, self.weights, self.clusters, self.sets = method, weights, clusters, drawn.sets
        self.start, self.origin, self.observed_log_q = origin, origin, drawn.observed_log_q
        self.bounds, self.scale, self.metric, self.jackknife = bounds, scale, metric, False
        persons, self.count = drawn.log_q.shape
        self.dead_ends = np.isposinf(drawn.log_q).mean(axis=1)
        self.linear = not callable(drawn.features)
        self.concave = self.linear and not self.sets
        self._plans = _Plans(drawn, origin, with_observed=method == "sa")
        self._noisy: dict[bytes, _Sums] = {}  # at the last theta for which they were measured
        self.seconds = 1e-4 + 5e-9 * self._plans.slopes.size
        size = max(1, _CELLS_AT_ONCE // self._plans.slopes[0].size)
        self._chunks = [slice(start, start + size) for start in range(0, persons, size)]

    def without_jensen_bias(self, start: Floats) -> Self:
        """Return the corrected `rl` objective on the same draws, to be maximised from `start`."""
        corrected = copy.copy(self)
        corrected.jackknife, corrected.start, corrected._noisy = True, start, {}
        return corrected

    def _sums(self, theta: Floats, noise: bool = False) -> _Sums:
        if theta.tobytes() in self._noisy:
            return self._noisy[theta.tobytes()]
        plans, count = self._plans.at(theta), self.count

        def of_chunk(own: slice) -> _Sums:
            features, weights, observed = plans.slopes[own], self.weights[own, None], plans.observed[own]
            flat = features.reshape(-1, len(theta))
            worth, moved = (np.stack([theta, theta - self.origin]) @ flat.T).reshape(2, *features.shape[:2])
            worth += plans.offsets[own]
            best = worth.max(axis=1, keepdims=True)
            shares = np.exp(np.maximum(worth - best, -700))
            totals = shares.sum(axis=1, keepdims=True)
            shares /= totals
            means = (shares[:, None] @ features)[:, 0]
            values = observed @ np.append(theta, 1) - (best + np.log(totals))[:, 0]
            scores, sampling, squares = observed[:, :-1] - means, np.zeros((len(theta), len(theta))), totals[:, 0]
            if noise or self.jackknife:
                centred, pull, bend = features - means[:, None], shares, shares
                if self.jackknife:
                    second, third = shares**2, shares * shares * shares
                    values -= (second / 2 + third / 3).sum(axis=1) - (1 / 2 + 1 / 3 / count) / count
                    scores -= ((second + third)[:, None] @ centred)[:, 0]
                    pull = shares + second + third
                    bend = shares * (2 - pull.sum(axis=1, keepdims=True)) + 2 * second + 3 * third
                hessian = weighted_products(centred, weights * bend, centred)
                if noise and (self.method == "rl" or self.sets):
                    sampling = weighted_products(centred, (weights * pull) ** 2, centred)
            else:
                hessian = weighted_products(features, weights * shares, features) - means.T @ (weights * means)
            if noise:
                among = np.exp(worth[:, :count] - worth[:, :count].max(axis=1, keepdims=True, initial=-1e300))
                squares = np.maximum((among**2).sum(axis=1), 1) / np.maximum(among.sum(axis=1), 1) ** 2
            leads = moved.max(axis=1) - observed[:, :-1] @ (theta - self.origin)
            return _Sums(values, scores, leads, squares, 1 - shares[:, count:].sum(axis=1), hessian, sampling)

        parts = list(zip(*in_order(of_chunk, self._chunks, thread_count()), strict=True))
        sums = _Sums._make([*map(np.concatenate, parts[:5]), *map(sum, parts[5:])])
        if noise:
            self._noisy = {theta.tobytes(): sums}
        return sums

    def _hessian(self, theta: Floats, sums: _Sums) -> Floats:
        return sums.hessian - (self.sets.covariance(theta, self.weights * sums.drawn_shares) if self.sets else 0)

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        return [self.start]

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        sums, move = self._sums(theta), theta - self.origin
        unbounded = self.linear and np.isinf(np.where(move > 0, self.bounds[1], self.bounds[0])[move != 0]).all()
        # Far along `move`, only each person's leading draw counts. If y beats those in sum, there is no top.
        if unbounded and self.weights @ sums.leads < -1e-9 * self.weights.sum():
            raise Unbounded(np.abs(move * self.scale))
        matrix = self._hessian(theta, sums) if hessian else None
        found = Evaluation(float(self.weights @ sums.values), self.weights @ sums.scores, matrix, exact=self.linear)
        if self.linear or not hessian:
            return found
        # Where U is not linear, the parameters' units change with theta. A few draws of each person show them.
        slopes = self._plans.at(theta).slopes[:, : min(self.count, 4)].reshape(-1, len(theta))
        metric, entered = slopes.T @ slopes / len(slopes), (slopes != 0).mean(axis=0)
        return replace(found, scale=np.sqrt(metric.diagonal() / np.maximum(entered, 1e-300)), metric=metric)

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        sums = self._sums(theta, noise=True)
        hessian = self._hessian(theta, sums)
        for column, slopes in self.differences(lambda at: self.weights @ self._sums(at).scores, theta).items():
            hessian[:, column] = hessian[column] = -slopes
        # With y among the draws, the objective is a likelihood in its own right, whose Hessian has the sampling in it.
        sampling = sums.sampling if self.method == "rl" else None
        value, clusters = float(self.weights @ sums.values), effective_clusters(self.weights, self.clusters)
        return Information(value, hessian, *self.products(sums.scores), sampling=sampling, clusters=clusters)

    def noise(self, theta: Floats) -> Floats:
        """Return the variance that the draws add to the gradient, for `rl` and for sets."""
        return self._sums(theta, noise=True).sampling

    def scores(self, theta: Floats) -> Floats:
        """Return each person's gradient, as [person, parameter]."""
        return self._sums(theta).scores

    def products(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the weighted outer products of the scores, by person and by cluster."""
        weighted = self.weights[:, None] * scores
        by_cluster = cluster_sums(weighted, self.clusters)
        return weighted.T @ scores, by_cluster.T @ by_cluster

    def differences(self, function: Callable[[Floats], Floats], theta: Floats) -> dict[int, Floats]:
        """Differentiate `function` numerically in each parameter in which U has second derivatives."""
        if self.linear:
            return {}
        steps = _NUDGE * np.minimum(1 / self.scale, 1 + np.abs(theta))
        steps *= 1 + np.sqrt(np.arange(len(theta)) + 2) % 1  # uneven, so that no two cancel
        ahead, behind = np.clip([theta + steps, theta - steps], *self.bounds)
        before, after = self._plans.slope_sizes(behind), self._plans.slope_sizes(ahead)
        slopes = {}
        for column in np.flatnonzero(np.abs(after - before) > 1e-13 * before).tolist():
            high, low = (function(np.where(np.arange(len(theta)) == column, end, theta)) for end in (ahead, behind))
            slopes[column] = (high - low) / (ahead - behind)[column]
        return slopes

    def plans_at(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the slopes and log r of the draws and then y, and the features that both are relative to."""
        plans = self._plans.at(theta)
        return plans.slopes, plans.slopes @ theta + plans.offsets, plans.reference

    def diagnostics(self, theta: Floats) -> dict[str, Any]:
        """Describe the importance weights exp(U - log q), scaled to mean 1 within each person."""
        squares = self._sums(theta, noise=True).squares
        sizes = (self.dead_ends < 1) / squares
        return {
            "effective_sample_size": float(sizes.mean()),
            "least_effective_sample_size": float(sizes.min()),
            "weight_variance": float(max((self.count * squares - 1).mean(), 0)),
        }

    def warm_ups(self) -> Sequence[Likelihood]:
        return []

    def fingerprint(self) -> str:
        plans = self._plans.at(self.origin)
        return digest(plans.slopes, plans.offsets, self.weights, self.jackknife)


def weighted_products(left: Floats, weights: Floats, right: Floats) -> Floats:
    """Sum weights * left right' over all axes but the last."""
    return left.reshape(-1, left.shape[-1]).T @ (right * weights[..., None]).reshape(-1, right.shape[-1])


class _Plans:
    """This holds the terms of each normaliser at one theta: log r = slopes @ theta + offsets.

    Features are relative to the observed ones at the origin, so that large ones lose no digits.
    """

    def __init__(self, drawn: Drawn, origin: Floats, with_observed: bool) -> None:
        persons, self.count = drawn.log_q.shape
        self.reference, self.theta = features_at(drawn.observed, origin), origin
        self.observed = np.zeros_like(self.reference)
        self.slopes = np.zeros((persons, self.count + with_observed, len(origin)))
        self.offsets = np.zeros(self.slopes.shape[:2])
        self._log_q = drawn.log_q - (drawn.observed_log_q[:, None] if with_observed else -np.log(self.count))
        self._features = drawn.features if callable(drawn.features) else None
        self._observed = drawn.observed if callable(drawn.observed) else None
        self._take(features_at(drawn.features, origin))

    def _take(self, features: Floats) -> None:
        np.subtract(features[..., :-1], self.reference[:, None, :-1], out=self.slopes[:, : self.count])
        self.offsets[:, : self.count] = features[..., -1] - self.reference[:, -1:] - self._log_q
        if (dead := np.isposinf(self._log_q)).any():  # as copies of a live draw, they widen no hull
            person, draw = np.nonzero(dead)
            self.offsets[person, draw] = -np.inf
            self.slopes[person, draw] = self.slopes[person, np.isfinite(self.offsets).argmax(axis=1)[person]]

    def at(self, theta: Floats) -> Self:
        if not (self._features or self._observed) or np.array_equal(theta, self.theta):
            return self
        observed = _within_range(self._observed, theta) - self.reference if self._observed else self.observed
        if self._features:
            self._take(_within_range(self._features, theta))
        self.theta, self.observed = theta.copy(), observed
        self.slopes[:, self.count :], self.offsets[:, self.count :] = observed[:, None, :-1], observed[:, -1:]
        return self

    def slope_sizes(self, theta: Floats) -> Floats:
        """Return, for each parameter, a sum over the draws that changes with theta where their slopes do."""
        slopes = self.at(theta).slopes[:, : self.count].reshape(-1, len(theta))
        return np.random.default_rng(0).random(len(slopes)) @ np.abs(slopes)


def _within_range(features: Features, theta: Floats) -> Floats:
    with np.errstate(all="ignore"):
        found = features_at(features, theta)
    if not max(found.max(), -found.min()) < 1e150:  # their squares must exist
        raise RangeError(BEYOND_RANGE)
    return found
