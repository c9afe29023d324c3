"""Likelihoods that are not concave, written by hand. Their slopes come from complex steps, so they are exact."""

import numpy as np

from logsum.core.errors import RangeError
from logsum.core.likelihood import Evaluation, Information
from logsum.core.parameters import Parameter, Parameters


def parameters(**given):
    """Each is a start value, or (value, lower, upper)."""
    return Parameters({name: Parameter(name, *np.atleast_1d(v).astype(float)) for name, v in given.items()}, {})


def slopes(function, theta):
    return np.stack([function(theta + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(theta))], axis=-1)


def positive(x):
    if (np.real(x) <= 0).any():
        raise RangeError("a formula is undefined.")
    return x


def log_sum_exp(values):
    top = values.real.max(axis=-1, keepdims=True)
    return (top + np.log(np.exp(values - top).sum(axis=-1, keepdims=True)))[..., 0]


class ByHand:
    """`logs(theta, rows)` gives log-probabilities, and `utilities(theta, rows)` whatever sets the scale."""

    concave, hessian_seconds = False, 0.0

    def __init__(self, logs, utilities, size, rows, seconds=0.0, distortion=None):
        self.logs, self.utilities, self.rows, self.distortion = logs, utilities, rows, distortion
        self.seconds, self.scale, self.metric = seconds or 1e-3, np.ones(size), np.eye(size)
        self.gradients = self.hessians = 0

    def starts(self, given, bounds):
        return [given]

    def warm_ups(self):
        sizes = [len(self.rows) // 16, len(self.rows) // 4] if self.seconds > 1 else []
        same = self.logs, self.utilities, len(self.scale)
        return [type(self)(*same, self.rows[:size], 1.0, self.distortion) for size in sizes]

    def fingerprint(self):
        return "by hand"

    def scores(self, theta):
        return self.logs(theta, self.rows), slopes(lambda at: self.logs(at, self.rows), theta)

    def effects(self, theta):
        return slopes(lambda at: self.utilities(at, self.rows), theta).reshape(-1, len(theta))

    def evaluate(self, theta, hessian=False):
        self.gradients += 1
        with np.errstate(all="ignore"):
            logs, scores = self.scores(theta)
            if not hessian:
                return Evaluation(logs.sum(), scores.sum(axis=0))
            rough = scores if self.distortion is None else scores @ self.distortion
            scale = np.sqrt((self.effects(theta) ** 2).mean(axis=0))
            return Evaluation(logs.sum(), scores.sum(axis=0), rough.T @ rough, scale=scale)

    def information(self, theta, guide, exact):
        self.hessians += 1
        with np.errstate(all="ignore"):
            logs, scores = self.scores(theta)
            steps = np.diag(1e-5 / np.sqrt(guide.diagonal()))
            ends = [[self.scores(theta + sign * step)[1].sum(axis=0) for step in steps] for sign in (-1, 1)]
        hessian = np.subtract(*ends) / (2 * steps.diagonal()[:, None])
        return Information(logs.sum(), (hessian + hessian.T) / 2, scores.T @ scores, scores.T @ scores)


def binary_logit(utility, truth, size=None, count=600, seed=0, **options):
    """`utility(theta, x)` is that of choosing 1, where x holds three positive columns. `truth(x)` makes the data."""
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.8, (3, count))
    sign = np.where(truth(x) + rng.logistic(size=count) > 0, 1, -1)

    def utilities(theta, rows):
        return utility(theta, x[:, rows]) + 0 * theta[0] * rows

    def logs(theta, rows):
        own = sign[rows] * utilities(theta, rows)
        return own - log_sum_exp(np.stack([own, 0 * own], axis=-1))

    likelihood = ByHand(logs, utilities, size, np.arange(count), **options)
    likelihood.x, likelihood.sign = x, sign
    return likelihood


def panel_mixture(tastes, shares, true_tastes, size, persons=150, seed=0, **options):
    """Each person makes eight binary choices with one taste for x, out of `tastes(theta)` with log `shares(theta)`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 1.5, (persons, 8))
    x *= np.where(true_tastes(rng, persons)[:, None] * x + rng.logistic(size=x.shape) > 0, 1, -1)

    def logs(theta, rows):
        own = x[rows, :, None] * tastes(theta)
        by_taste = (own - log_sum_exp(np.stack([own, 0 * own], axis=-1))).sum(axis=1)
        return log_sum_exp(by_taste + shares(theta)) - log_sum_exp(shares(theta) + 0 * theta[0])

    return ByHand(logs, lambda theta, _: tastes(theta) + shares(theta), size, np.arange(persons), **options)


def nested_logit(count, seed=0, distorted=False):
    """Three nests of three, with 30 coefficients on correlated features and a scale for each nest."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 3, 3, 30)) @ (np.eye(30) + 0.15 * rng.normal(size=(30, 30)))
    x += rng.normal(size=(count, 3, 1, 30))
    truth = np.r_[rng.normal(0, 0.12, 30), 0.3, 0.5, 0.7]

    def parts(theta, rows):
        inner = x[rows] @ theta[:30] / positive(theta[30:, None])
        sums = log_sum_exp(inner)
        return inner - sums[..., None], sums * theta[30:] - log_sum_exp(sums * theta[30:])[:, None]

    within, between = parts(truth, np.arange(count))
    picks = ((within + between[..., None]).reshape(count, 9) + rng.gumbel(size=(count, 9))).argmax(axis=1)

    class Nested(ByHand):
        def scores(self, theta):
            within, between = parts(theta, self.rows)
            each, (nest, option), scales = np.arange(len(self.rows)), divmod(picks[self.rows], 3), theta[30:]
            means = np.einsum("nma,nmak->nmk", np.exp(within), x[self.rows])
            entropy, own = -(np.exp(within) * within).sum(axis=2), np.eye(3)[nest]
            by_taste = (x[self.rows, nest, option] - means[each, nest]) / scales[nest, None]
            by_taste += np.einsum("nm,nmk->nk", own - np.exp(between), means)
            by_scale = (own - np.exp(between)) * entropy - own * (within[each, :, option] + entropy) / scales
            return within[each, nest, option] + between[each, nest], np.hstack([by_taste, by_scale])

        def effects(self, theta):
            return np.r_[np.full(30, 1.6), 1 / theta[30:]][None]

    # The guide is then wrong by a factor of up to ten in some directions.
    axes = np.linalg.qr(rng.normal(size=(33, 33)))[0]
    distortion = axes * np.r_[10 ** rng.uniform(-0.5, 0.5, 10), np.ones(23)] @ axes.T if distorted else None
    start = parameters(**{f"b{k}": 0 for k in range(30)}, **{f"scale{k}": 1 for k in range(3)})
    return Nested(None, None, 33, np.arange(count), 10.0, distortion), start, truth
