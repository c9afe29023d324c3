"""The sampled estimators on six plans. Every outcome is listed and weighted by its probability, so means are exact."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import logsumexp, softmax

from logsum.core.parameters import Parameter, Parameters
from logsum.core.sampling import Drawn, Sets
from logsum.estimation.sampled import SampledFitting, Sampling

X = np.array([[0.2, 1.0], [1.5, 0.5], [0.7, 2.5], [2.0, 3.0], [-0.8, 1.5], [1.1, 0.3]])
Q = np.array([0.3, 0.05, 0.15, 0.1, 0.1, 0.3])  # a proposal that has nothing to do with the model
TRUTH, ORIGIN = np.array([0.6, -0.5]), np.array([0.2, -0.1])
SINGLE, SETS = np.arange(6), np.array([0, 0, 1, 2, 3, 3])  # the observation that each plan gives


def utility(theta, linear):
    return X @ theta if linear else theta[0] * X[:, 0] + (1 + theta[0]) * X[:, 1] ** theta[1]


def features(theta, linear):
    slopes = np.column_stack([utility(theta + 1e-20j * unit, linear).imag * 1e20 for unit in np.eye(2)])
    return np.column_stack([slopes, utility(theta, linear) - slopes @ theta])


def within(theta, linear, labels):
    """[plan, plan] The second one's probability in the set of the first."""
    return softmax(np.where(labels[:, None] == labels, utility(theta, linear), -np.inf), axis=1)


def outcomes(linear, labels, count, q=Q):
    """Each person is a true plan, two members of its set, and the draws."""
    rows = [row for row in product(range(6), repeat=3 + count) if len(set(labels[list(row[:3])])) == 1]
    (y, first, second), draws = np.array(rows).T[:3], np.array(rows)[:, 3:]
    shares = within(ORIGIN, linear, labels)
    chances = softmax(utility(TRUTH, linear))[y] * shares[y, first] * shares[y, second] * q[draws].prod(axis=1)

    def observed(theta):
        slopes = within(theta, linear, labels) @ features(theta, linear)[:, :2]
        logsums = logsumexp(utility(theta, linear), b=labels[:, None] == labels, axis=1)
        return np.column_stack([slopes, logsums - slopes @ theta])[y]

    def covariance(theta, weights):
        away = features(theta, linear)[:, :2] - observed(theta)[:, None, :2]
        return np.einsum("n,np,npi,npj->ij", weights, within(theta, linear, labels)[y], away, away)

    def of(plans):
        return features(ORIGIN, linear)[plans] if linear else lambda theta: features(theta, linear)[plans]

    sets = Sets(of(second[:, None]), np.log(q[second, None]), covariance) if labels is not SINGLE else None
    drawn = Drawn(of(draws), np.log(q[draws]), np.log(q[first] / shares[y, first]), observed if sets else of(y), sets)
    return drawn, 1000 * chances, SimpleNamespace(y=y, first=first, second=second, draws=draws)


def fits(drawn, weights, method):
    sampler = SimpleNamespace(weights=weights, clusters=None, draw=lambda *_: drawn, can_draw=lambda _: True)
    parameters = Parameters({name: Parameter(name, value) for name, value in zip("ab", ORIGIN, strict=True)}, {})
    fitting = SampledFitting(SimpleNamespace(scale=np.ones(2), metric=np.eye(2)), sampler, parameters)
    fitting._confirm = lambda *_: None  # there is no exact likelihood to ask
    return [fit for fit, _ in fitting.fits(Sampling(method, drawn.log_q.shape[1], proposal="fixed"))]


def jacobian(function, theta):
    return (approx_fprime(theta, function, 1e-4) + approx_fprime(theta, function, -1e-4)) / 2


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("labels", [SINGLE, SETS], ids=["plans", "sets"])
@pytest.mark.parametrize("linear", [True, False])
def test_sa_is_consistent_under_any_proposal_and_has_the_right_errors(linear, labels, count):
    drawn, weights, who = outcomes(linear, labels, count)
    (fit,) = fits(drawn, weights, "sa")
    assert fit.theta == pytest.approx(TRUTH, abs=1e-4)

    def scores(theta):
        x, r = features(theta, linear)[:, :2], np.exp(utility(theta, linear)) / Q
        total, shares, before = r[who.draws].sum(axis=1), *(within(at, linear, labels) for at in (theta, ORIGIN))
        mean = (r[:, None] * x)[who.draws].sum(axis=1) / total[:, None]
        whole = (r[who.first] * before[who.y, who.first] / shares[who.y, who.first])[:, None]
        c, s = whole / (whole + total[:, None]), (r[who.second] / (r[who.second] + total))[:, None]
        importance = (shares / np.maximum(before, 1e-300))[who.y, who.second, None]
        return (1 - c) * (shares[who.y] @ x - mean) - importance * (s - c) * (x[who.second] - mean)

    bread = np.linalg.inv(jacobian(lambda theta: weights @ scores(theta), TRUTH))
    sandwich = bread @ (scores(TRUTH).T * weights @ scores(TRUTH)) @ bread.T
    assert fit.covariances["hessian"] == pytest.approx(sandwich, rel=2e-3)
    assert fit.covariances["bhhh"] == pytest.approx(sandwich, rel=2e-3)


@pytest.mark.parametrize("labels", [SINGLE, np.array([0, 1, 2, 3, 4, 1])], ids=["plans", "sets"])
@pytest.mark.parametrize("linear", [True, False])
def test_rl_maximises_its_objective_and_the_correction_brings_it_nearer(linear, labels):
    q = softmax(utility(TRUTH, linear) / 1.5)
    drawn, weights, who = outcomes(linear, labels, 4, q)
    both = fits(drawn, weights, "rl")
    for corrected, fit in enumerate(both):

        def objective(theta, corrected=corrected):
            r = (np.exp(worth := utility(theta, linear)) / q)[who.draws]
            s, own = r / r.sum(axis=1, keepdims=True), logsumexp(worth, b=labels[:, None] == labels, axis=1)
            return weights @ (own[who.y] - np.log(r.mean(axis=1)) - corrected * (s**2 / 2 + s**3 / 3).sum(axis=1))

        assert jacobian(objective, fit.theta) == pytest.approx(0, abs=1e-4)
        hessian = -jacobian(lambda theta: jacobian(objective, theta), fit.theta)
        assert fit.information.hessian == pytest.approx(hessian, rel=1e-4)
    assert np.linalg.norm(both[1].theta - TRUTH) < np.linalg.norm(both[0].theta - TRUTH) / 2
