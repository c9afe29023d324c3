"""The search on likelihoods that are not concave, held to closed forms and to SciPy's optimisers."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize
from small_likelihoods import ByHand, binary_logit, nested_logit, panel_mixture, parameters, positive

from logsum.core.errors import NoEstimateError, RangeError
from logsum.core.likelihood import Information, effective_clusters
from logsum.estimation import fit as fitting
from logsum.estimation.covariance import covariances
from logsum.estimation.fit import maximise
from logsum.estimation.refit import Profile, refit
from logsum.estimation.step import Quadratic
from logsum.run.checkpoint import Checkpoint

cheap_and_dear = pytest.mark.parametrize("seconds", [0, 10])  # a dear likelihood has warm-ups, and stops sooner


def by_scipy(likelihood, start):
    def loss(theta):
        try:
            return -likelihood.logs(theta, likelihood.rows).sum()
        except RangeError:
            return np.inf

    found = minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9})
    return found.x, -found.fun


def refusal(likelihood, start, **options):
    with pytest.raises(NoEstimateError) as caught:
        maximise(likelihood, start, **options)
    return caught.value.reason, set(caught.value.parameters)


def boxcox(x, power):
    return np.log(x) * (1 + power * np.log(x) / 2) if abs(power) < 1e-9 else np.expm1(power * np.log(x)) / power


SADDLES = {
    "product": (lambda t, x: t[0] * t[1] * x[0] + t[1] * t[2] * x[1] + t[2] * t[0] * x[2], [1, -0.8, -0.5]),
    "size": (lambda t, x: t[0] * np.log(x[0] + np.exp(t[1]) * x[1]) + t[2], [2, 1, -2]),
    "boxcox": (lambda t, x: t[0] * boxcox(30 * x[0], t[1]) + t[2], [-0.5, 0.5, 4]),
    "cube": (lambda t, x: t[0] ** 3 * x[0] + t[1] ** 3 * x[1] + t[2] ** 3 * x[2], [-1, 0.7, -1]),
    "divisor": (lambda t, x: (x[0] + t[0] * x[1] + t[1]) / positive(t[2]), [-1, 0.3, 0.4]),
}


@cheap_and_dear
@pytest.mark.parametrize("name", SADDLES)
def test_zeros_lead_to_the_maximum(name, seconds):
    utility, truth = SADDLES[name]
    likelihood = binary_logit(utility, lambda x: utility(np.array(truth), x), 3, seconds=seconds)
    fit = maximise(likelihood, parameters(a=0, b=0, c=0), starts=4 if name == "product" else 1)
    theta, top = by_scipy(likelihood, truth)
    assert fit.information.log_likelihood == pytest.approx(top, abs=1e-4)
    assert np.abs(fit.theta) == pytest.approx(np.abs(theta), abs=5e-3)


@cheap_and_dear
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_coefficient_written_as_an_exponential_has_delta_method_errors(unit, seconds):
    plain = binary_logit(lambda t, x: t[0] + t[1] * x[0], lambda x: 1 - x[0], 2)
    bent = binary_logit(
        lambda t, x: t[0] * unit - np.exp(t[1] / unit) * 99 * x[0], lambda x: 1 - x[0], 2, seconds=seconds
    )
    plain, bent = (maximise(own, parameters(a=0, b=0)) for own in (plain, bent))
    assert [bent.theta[0] * unit, -99 * np.exp(bent.theta[1] / unit)] == pytest.approx(plain.theta, rel=1e-3)
    slopes = np.array([unit, plain.theta[1] / unit])
    for kind, matrix in plain.covariances.items():
        assert bent.covariances[kind] * np.outer(slopes, slopes) == pytest.approx(matrix, rel=1e-2 if seconds else 1e-5)


def normal_taste(spread, **options):
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    tastes, truth = lambda t: t[0] + t[1] * nodes, lambda rng, n: 1 + spread * rng.normal(size=n)
    return panel_mixture(tastes, lambda _: np.log(weights), truth, 2, **options)


@cheap_and_dear
@pytest.mark.parametrize("spread", [0, (0, 0, np.inf)])
def test_a_spread_leaves_zero(spread, seconds):
    likelihood = normal_taste(1, seconds=seconds)
    assert abs(maximise(likelihood, parameters(mean=0, spread=spread)).theta) == pytest.approx(
        by_scipy(likelihood, [1, 1])[0], abs=2e-3
    )


@cheap_and_dear
def test_a_spread_of_zero_can_be_the_maximum(seconds):
    likelihood = normal_taste(0, seed=2, seconds=seconds)
    assert abs(by_scipy(likelihood, [1, 0.5])[0][1]) < 1e-3
    fit = maximise(likelihood, parameters(mean=0, spread=0.5))
    assert abs(fit.theta[1]) < 2e-3 and np.isfinite(fit.covariances["hessian"]).all()


def two_classes(**options):
    truth = lambda rng, n: np.where(rng.random(n) < 0.3, -1, 1.5)  # noqa: E731
    return panel_mixture(lambda t: t[:2], lambda t: t[2] * np.array([0, 1]), truth, 3, **options)


@cheap_and_dear
def test_equal_classes_come_apart_and_swapped_names_are_one_maximum(seconds):
    likelihood = two_classes(seconds=seconds)
    top = by_scipy(likelihood, [-1, 1.5, 1])[1]
    assert maximise(likelihood, parameters(a=0, b=0, share=0)).information.log_likelihood == pytest.approx(top)
    likelihood.default_starts = 4
    assert [(m.starts, m.outcome) for m in maximise(likelihood, parameters(a=0, b=0, share=0)).maxima] == [
        (4, "maximum")
    ]


@cheap_and_dear
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(
    "coefficient", [lambda a, b: a * b, lambda a, b: -np.exp(a) - b**3, lambda a, b: a / np.exp(b)]
)
def test_a_bent_ridge_is_not_identified(coefficient, start, seconds):
    likelihood = binary_logit(
        lambda t, x: coefficient(*t[:2]) * x[0] + t[2], lambda x: 2 - 1.5 * x[0], 3, seconds=seconds
    )
    assert refusal(likelihood, parameters(a=start, b=0.5 * start, c=0)) == ("not identified", {"a", "b"})


@cheap_and_dear
@pytest.mark.parametrize(
    ("utility", "truth"),
    [
        (lambda t, x: t[0] - np.exp(t[1]) * x[0], lambda x: x[0] - 1),
        (
            lambda t, x: t[0] * np.log(x[0] + np.exp(t[1]) * x[1]),
            lambda x: 2 * np.log(x[0]) - 0.3 * np.log(x[1] / x[0]),
        ),
    ],
)
def test_a_weight_that_wants_the_other_sign_has_no_finite_maximum(utility, truth, seconds):
    likelihood = binary_logit(utility, truth, 2, count=1600, seconds=seconds)
    assert refusal(likelihood, parameters(a=0, w=0)) == ("no finite maximum", {"w"})
    fit = maximise(likelihood, parameters(a=0, w=(0, -30, np.inf)))
    assert (fit.theta[1], fit.at_bound.tolist()) == (-30, [False, True])


@cheap_and_dear
def test_a_start_on_a_plateau_is_not_taken_for_a_missing_maximum(seconds):
    likelihood = binary_logit(lambda t, x: t[0] - np.exp(t[1]) * x[0], lambda x: 1 - x[0], 2, seconds=seconds)
    assert maximise(likelihood, parameters(a=0, w=-40)).theta == pytest.approx(
        by_scipy(likelihood, [1, 0])[0], abs=2e-3
    )


@cheap_and_dear
def test_a_rise_to_the_edge_of_the_domain_is_not_converged(seconds):
    likelihood = binary_logit(lambda t, x: t[0] - positive(1 - t[1]) * x[0], lambda x: x[0] - 1, 2, seconds=seconds)
    assert refusal(likelihood, parameters(a=0, b=0)) == ("not converged", {"b"})
    assert likelihood.gradients < 100


@cheap_and_dear
def test_an_event_that_never_happened_has_no_finite_maximum(seconds):
    def utility(t, x):
        return t[0] * np.log(x[0] + np.exp(t[1]) * x[1]) + t[2] * (x[2] > 5)

    likelihood = binary_logit(utility, lambda x: utility([2, 1, -99], x), 3, seconds=seconds)
    assert refusal(likelihood, parameters(a=0, w=0, rare=0)) == ("no finite maximum", {"rare"})


def cauchy():
    """The location of a Cauchy sample with two clumps has a maximum near each."""
    points = np.r_[np.linspace(-0.3, 0.3, 5), np.linspace(5.7, 6.3, 7)]
    return ByHand(lambda t, rows: -np.log(1 + (points[rows] - t[0]) ** 2), lambda t, _: t / 9, 1, np.arange(12))


def test_several_starts_list_every_maximum():
    fit = maximise(cauchy(), parameters(place=0), starts=8)
    expected = [by_scipy(cauchy(), [start]) for start in (6, 0)]
    assert [m.log_likelihood for m in fit.maxima] == pytest.approx([top for _, top in expected])
    assert [m.theta[0] for m in fit.maxima] == pytest.approx([theta[0] for theta, _ in expected], abs=1e-4)
    assert sum(m.starts for m in fit.maxima) == 8 and fit.theta == fit.maxima[0].theta
    assert maximise(cauchy(), parameters(place=0)).theta == fit.maxima[1].theta


@cheap_and_dear
@pytest.mark.parametrize("saves", [3, 12, 30])
def test_several_starts_resume_to_the_same_answer(tmp_path, monkeypatch, saves, seconds):
    def run(path=None):
        return maximise(two_classes(seconds=seconds), parameters(a=0, b=0, share=0), checkpoint=path, starts=4)

    whole, save, left = run(), Checkpoint.save, iter(range(saves))

    def save_then_stop(self, state):
        save(self, state)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "_SAVE_EVERY", 0)
        patch.setattr(Checkpoint, "save", save_then_stop)
        run(tmp_path / "saved.json")
    resumed = run(tmp_path / "saved.json")
    assert (resumed.theta.tolist(), resumed.evaluations) == (whole.theta.tolist(), whole.evaluations)


def test_a_nested_logit_takes_few_gradients_of_the_whole_sample():
    likelihood, start, truth = nested_logit(4800)
    fit = maximise(likelihood, start)
    assert likelihood.gradients <= 10 and likelihood.hessians == 1
    gradient, covariance = likelihood.evaluate(fit.theta).gradient, fit.covariances["hessian"]
    assert gradient @ covariance @ gradient < 1e-5
    assert (np.abs(fit.theta - truth) < 4 * np.sqrt(covariance.diagonal())).all()


def test_refits_and_profiles_use_the_same_search():
    utility, truth = SADDLES["size"]
    likelihood, start = binary_logit(utility, lambda x: utility(np.array(truth), x), 3), parameters(a=0, b=0, c=0)
    fit = maximise(likelihood, start)
    top = fit.information.log_likelihood
    assert refit(likelihood, start) == pytest.approx(fit.theta)
    for root in (-2, 2):
        end = Profile(likelihood, start, 1, fit.theta, top, fit.covariances["hessian"]).end(root)
        held = binary_logit(lambda t, x, w=end: utility([t[0], w, t[1]], x), lambda x: utility(np.array(truth), x), 2)
        assert top - by_scipy(held, [2, -2])[1] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(("heavy", "enough"), [(3, True), (1e4, False)])
def test_weight_on_one_observation_leaves_too_few_clusters(heavy, enough):
    weights, scores = np.r_[heavy, np.ones(99)], np.random.default_rng(0).normal(size=(100, 2))
    outer = scores.T @ scores
    information = Information(0.0, outer, outer, outer, clusters=effective_clusters(weights, None))
    found = covariances(information, np.zeros(2, bool), np.ones(2))
    assert np.isfinite(found["robust"]).any() == enough and np.isfinite(found["hessian"]).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_bounded_step_equals_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(70, 60)) + seed * rng.normal(size=(70, 1)), 5 * rng.normal(size=70)
    lower, upper = -rng.choice([0, 0.2, np.inf], 60), rng.choice([0.1, np.inf], 60)
    step = Quadratic(matrix.T @ target, matrix.T @ matrix, np.eye(60), lower, upper).newton
    assert step == pytest.approx(lsq_linear(matrix, target, (lower, upper), "bvls", tol=1e-14).x, abs=1e-7)
