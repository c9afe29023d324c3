"""This module extends the sampling of alternatives to observations that are each a set S of plans.

For one plan y, the score of `sa` is (1 - s(y)) (x(y) - m). Here x is the slope of U, m its mean over the draws by
their r = exp(U) / q, and s(y) = r(y) / (r(y) + R). That score has mean 0 at the truth, for any number of draws and any
proposal. So has its average over S, by the model's probabilities within S:

    psi = E[(1 - s(y)) (x(y) - m) | S]  =  (1 - c) (E[x | S] - m)  -  E[(s(y) - c) (x(y) - m) | S]

This holds for any c. With c the share that S has as a single alternative, the first term is the gradient of
`DrawnLikelihood`. The second, the *remainder*, is 0 under a perfect proposal. A few members drawn from S estimate it
without bias, each weighted by its probability in S at theta over that when it was drawn.

The estimate solves sum(psi) = 0, and its covariance is the sandwich of an estimating equation (Huber, 1967).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from logsum.core.arrays import Floats
from logsum.core.likelihood import Evaluation, Information, Likelihood
from logsum.core.sampling import features_at
from logsum.estimation.drawn import DrawnLikelihood, weighted_products


class AveragedScore:
    """This is a `Likelihood` whose gradient is sum(psi), so that the optimiser finds its root.

    No function has just that gradient. The value here, which judges steps, is the objective's plus the integral of the
    remainder along the search's path: by the trapezoid rule, from the highest point so far.
    """

    concave, hessian_seconds = False, 0.0

    def __init__(self, objective: DrawnLikelihood) -> None:
        self.objective, self.starts, self.fingerprint = objective, objective.starts, objective.fingerprint
        self.scale, self.metric, self.seconds = objective.scale, objective.metric, 2 * objective.seconds
        assert objective.sets is not None
        self.sets, origin, zeros = objective.sets, objective.origin, np.zeros_like(objective.origin)
        # A member's probability in its set is exp(U - the set's logsum), times what does not depend on theta.
        within = features_at(self.sets.features, origin) - objective.plans_at(origin)[2][:, None]
        self._log_shares = within @ np.append(origin, 1)
        self._top, self._top_value, self._top_slope, self._top_integral = objective.origin, -np.inf, zeros, 0.0

    def _integral(self, theta: Floats, slope: Floats) -> float:
        return self._top_integral + float((self._top_slope + slope) @ (theta - self._top)) / 2

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        found, (remainders, jacobian) = self.objective.evaluate(theta, hessian), self._remainder(theta)
        slope = self.objective.weights @ remainders
        integral = self._integral(theta, slope)
        if (value := found.log_likelihood + integral) > self._top_value:
            self._top, self._top_value, self._top_slope, self._top_integral = theta.copy(), value, slope, integral
        matrix = None if found.hessian is None else found.hessian - (jacobian + jacobian.T) / 2
        return replace(found, log_likelihood=value, gradient=found.gradient + slope, hessian=matrix)

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        objective, weights, sizes = self.objective, self.objective.weights, np.outer(self.scale, self.scale)
        found, (remainders, jacobian) = objective.information(theta, guide, exact), self._remainder(theta, True)
        scores = objective.scores(theta) + remainders
        for column, slopes in objective.differences(lambda at: weights @ self._remainder(at)[0], theta).items():
            jacobian[:, column] = slopes
        bread = found.hessian - jacobian
        hessian = (bread + bread.T) / 2
        # The bread is not symmetric. These scores give the same sandwich with its symmetric part.
        scores += scores @ ((hessian - bread) @ (np.linalg.pinv(bread / sizes) / sizes)).T
        outer, clustered = objective.products(scores)
        value = found.log_likelihood + self._integral(theta, weights @ remainders)
        sandwich = {"hessian": hessian, "outer": outer, "clustered": clustered, "sampling": outer - hessian}
        return replace(found, log_likelihood=value, **sandwich)

    def noise(self, theta: Floats) -> Floats:
        """Return the variance that the draws and the members add to psi."""
        remainders = self.objective.weights[:, None] * self._remainder(theta)[0]
        return self.objective.noise(theta) + remainders.T @ remainders

    def warm_ups(self) -> Sequence[Likelihood]:
        return []

    def _remainder(self, theta: Floats, whole: bool = False) -> tuple[Floats, Floats]:
        """Return what psi adds to each person's score, and the Jacobian of the weighted sum, for a linear U.

        Unless `whole`, the Jacobian lacks one small term that is dear.
        """
        objective, sets, utility = self.objective, self.sets, np.append(theta, 1)
        slopes, log_r, reference = objective.plans_at(theta)
        members = features_at(sets.features, theta) - reference[:, None]
        best = log_r[:, :-1].max(axis=1, keepdims=True, initial=-1e300)
        among = np.exp(log_r[:, :-1] - best)
        totals = np.maximum(among.sum(axis=1, keepdims=True), 1)  # 1 where every draw is a dead end
        among, log_total = among / totals, best + np.log(totals)
        mean = among[:, None] @ slopes[:, :-1]
        away, set_away = members[..., :-1] - mean, slopes[:, -1:] - mean

        worth, set_worth = members @ utility, log_r[:, -1:]  # log r is U - log q + the set's log q
        shares, set_share = (
            expit(worth - sets.log_q + objective.observed_log_q[:, None] - log_total),
            expit(set_worth - log_total),
        )
        importance = np.exp(worth - set_worth - self._log_shares) / worth.shape[1]
        excess, weights = importance * (shares - set_share), objective.weights[:, None]
        jacobian = weighted_products(away, weights * (excess + importance * set_share * (1 - set_share)), set_away)
        jacobian -= weighted_products(away, weights * (excess + importance * shares * (1 - shares)), away)
        if whole:
            centred = slopes[:, :-1] - mean
            jacobian += weighted_products(centred, weights * excess.sum(axis=1, keepdims=True) * among, centred)
        return -(excess[:, None] @ away)[:, 0], jacobian
