"""The search with 600 parameters, without bounds and with bounds of which about half bind.

python benchmarks/bounded.py
"""

import time

import numpy as np
from scipy.special import expit, log_expit

from logsum.core.likelihood import Evaluation, Information
from logsum.core.parameters import Parameter, Parameters
from logsum.estimation.fit import maximise

SIZE, COUNT = 600, 6000


class BinaryLogit:
    seconds, hessian_seconds, scale, metric = 0.1, 0.0, np.ones(SIZE), np.eye(SIZE)

    def __init__(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(COUNT, SIZE))
        x += 0.7 * np.roll(x, 1, axis=1)
        self.x = x * np.sign(x @ rng.normal(0.02, 0.05, SIZE) + rng.logistic(size=COUNT))[:, None]

    def starts(self, given, bounds):
        return [given]

    def warm_ups(self):
        return []

    def evaluate(self, theta, hessian=False):
        utility = self.x @ theta
        rows = self.x * np.sqrt(expit(utility) * expit(-utility))[:, None]
        return Evaluation(log_expit(utility).sum(), expit(-utility) @ self.x, rows.T @ rows)

    def information(self, theta, guide, exact):
        found, scores = self.evaluate(theta), self.x * expit(-self.x @ theta)[:, None]
        return Information(found.log_likelihood, found.hessian, *2 * [scores.T @ scores])


if __name__ == "__main__":
    likelihood = BinaryLogit()
    for label, lower in (("unbounded", -np.inf), ("bounded", 0.0)):
        parameters = Parameters({f"b{k}": Parameter(f"b{k}", 0.0, lower) for k in range(SIZE)}, {})
        begun = time.process_time()
        fit = maximise(likelihood, parameters)
        print(f"{label}: {time.process_time() - begun:.1f} CPU seconds, {fit.at_bound.sum()} parameters at a bound")
