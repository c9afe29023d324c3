"""The objective on drawn plans: U(y) less the log of a sum of exp(U - log q).

Sampling of alternatives puts the observed plan y in the sum, and corrects U(y) too (McFadden, 1978). Root importance
sampling takes the mean over the draws alone. Nothing else differs, and both are concave.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints, cluster_sums
from logsum.core.likelihood import Evaluation, Information, Likelihood
from logsum.core.sampling import Drawn, Sampler
from logsum.run.threads import in_order, thread_count

_CELLS_AT_ONCE = 100_000  # stays in the cache


class _Sums(NamedTuple):
    values: Floats  # [person]
    scores: Floats  # [person, parameter]
    leads: Floats  # [person] how far the move from the proposal favours some draw over y
    squares: Floats  # [person] the sum of the draws' squared shares among themselves
    hessian: Floats
    sampling: Floats
    tilt: Floats


class DrawnLikelihood:
    hessian_seconds = 0.0

    def __init__(
        self,
        sampler: Sampler,
        drawn: Drawn,
        method: str,
        origin: Floats,
        bounds: Floats,
        scale: Floats,
        metric: Floats,
        rows: Ints | slice = slice(None),
    ) -> None:
        """`origin` is where the plans were drawn, and `rows` for whom."""
        self.weights, self.method, observed = sampler.weights[rows], method, sampler.observed[rows]
        self.clusters = None if sampler.clusters is None else sampler.clusters[rows]
        self.origin, self.bounds, self.scale, self.metric = origin, bounds, scale, metric
        persons, self.count = drawn.log_q.shape
        # Taken relative to y, large features lose no digits, and y's own are 0.
        extra = int(method == "sa")
        self.features = np.zeros((persons, self.count + extra, len(origin)))
        np.subtract(drawn.features[..., :-1], observed[:, None, :-1], out=self.features[:, : self.count])
        self.offsets = np.zeros(self.features.shape[:2])
        self.offsets[:, : self.count] = drawn.features[..., -1] - observed[:, -1:] - drawn.log_q
        self.offsets[:, : self.count] += drawn.observed_log_q[:, None] if extra else -np.log(self.count)
        if (dead := np.isposinf(drawn.log_q)).any():  # as copies of a live draw, they widen no hull
            person, draw = np.nonzero(dead)
            self.features[person, draw] = self.features[person, np.isfinite(self.offsets).argmax(axis=1)[person]]
        self.dead_ends = dead.mean(axis=1)
        self.seconds = 1e-4 + 5e-9 * self.features.size
        size = max(1, _CELLS_AT_ONCE // self.features[0].size)
        self._chunks = [slice(start, start + size) for start in range(0, persons, size)]

    def _sums(self, theta: Floats, noise: bool = False) -> _Sums:
        def of_chunk(own: slice) -> _Sums:
            features, weights = self.features[own], self.weights[own, None]
            flat = features.reshape(-1, len(theta))
            worth, moved = (np.stack([theta, theta - self.origin]) @ flat.T).reshape(2, *features.shape[:2])
            worth += self.offsets[own]
            best = worth.max(axis=1, keepdims=True)
            shares = np.exp(np.maximum(worth - best, -700))
            totals = shares.sum(axis=1, keepdims=True)
            shares /= totals
            means = (shares[:, None] @ features)[:, 0]
            hessian = flat.T @ (flat * (weights * shares).reshape(-1, 1)) - means.T @ (weights * means)
            sampling, tilt, squares = 0 * hessian, 0 * theta, totals[:, 0]
            if noise:
                centred, squared = (features - means[:, None]).reshape(flat.shape), (weights * shares**2).ravel()
                hessian = centred.T * (weights * shares).ravel() @ centred
                sampling, tilt = centred.T * (squared * weights.repeat(shares.shape[1])) @ centred, squared @ centred
                among = np.exp(worth[:, : self.count] - worth[:, : self.count].max(1, keepdims=True, initial=-1e300))
                squares = np.maximum((among**2).sum(axis=1), 1) / np.maximum(among.sum(axis=1), 1) ** 2
            return _Sums(-(best + np.log(totals))[:, 0], -means, moved.max(axis=1), squares, hessian, sampling, tilt)

        parts = list(zip(*in_order(of_chunk, self._chunks, thread_count()), strict=True))
        return _Sums._make([*map(np.concatenate, parts[:4]), *map(sum, parts[4:])])

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        return [self.origin]

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        sums, move = self._sums(theta), theta - self.origin
        unbounded = np.isinf(np.where(move > 0, self.bounds[1], self.bounds[0])[move != 0]).all()
        # Far along `move`, only each person's leading draw counts. If y beats those in sum, there is no top.
        if unbounded and self.weights @ sums.leads < -1e-9 * self.weights.sum():
            raise Unbounded(np.abs(move * self.scale))
        return Evaluation(float(self.weights @ sums.values), self.weights @ sums.scores, sums.hessian)

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        sums = self._sums(theta, noise=True)
        weighted = self.weights[:, None] * sums.scores
        by_cluster = cluster_sums(weighted, self.clusters)
        # With y among the draws, the objective is a likelihood in its own right, whose Hessian has the sampling in it.
        sampling = sums.sampling if self.method == "rl" else None
        outer, clustered = weighted.T @ sums.scores, by_cluster.T @ by_cluster
        return Information(float(self.weights @ sums.values), sums.hessian, outer, clustered, sampling=sampling)

    def diagnostics(self, theta: Floats) -> dict[str, Any]:
        """Of the importance weights exp(U - log q), scaled to mean 1 within each person."""
        sums = self._sums(theta, noise=True)
        sizes = (self.dead_ends < 1) / sums.squares
        found: dict[str, Any] = {
            "effective_sample_size": float(sizes.mean()),
            "least_effective_sample_size": float(sizes.min()),
            "weight_variance": float(max((self.count * sums.squares - 1).mean(), 0)),
        }
        if self.method == "rl":
            # The log of a mean is low by half its squared relative error; the slope of that moves the maximum.
            found["jensen_bias"] = {
                "objective": float(self.weights @ (sums.squares - 1 / self.count) / 2),
                "parameters": (
                    np.linalg.pinv(sums.hessian / np.outer(self.scale, self.scale))
                    @ (sums.tilt / self.scale)
                    / self.scale
                ),
            }
        return found

    def warm_ups(self) -> Sequence[Likelihood]:
        return []

    def fingerprint(self) -> str:
        return hashlib.sha256(self.features.tobytes() + self.offsets.tobytes() + self.weights.tobytes()).hexdigest()


class Unbounded(Exception):
    """The objective grows without end along a move, of which `loadings` are each parameter's part."""

    def __init__(self, loadings: Floats) -> None:
        self.loadings = loadings
