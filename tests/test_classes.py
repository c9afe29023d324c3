"""Latent classes and random terms, against the oracles, closed forms and SciPy's integrals."""

import json
import math
import random
import runpy

import numpy as np
import pandas as pd
import pytest
from choice_oracle import ChoiceOracle
from pages import follow
from random_models import richer_case
from scipy.integrate import quad
from scipy.special import expit, log_expit, logsumexp
from scipy.stats import lognorm, norm
from table_oracle import FORMULAS, Case
from test_richer_days import assert_gradient_is_the_slope, trips_of

import logsum
from logsum.mixture import likelihood

RANDOM = {"random": {"z": "normal"}}


def hermite(order):
    z, weights = np.polynomial.hermite_e.hermegauss(order)
    return list(zip(z.tolist(), (weights / weights.sum()).tolist(), strict=True))


def mixed_days(nested):
    """Four days in two panels. Only the second class has the random term, which a nest's scale reads too."""
    case = richer_case(3, nested, steps=5, persons=2)
    model, persons = case.model, case.tables["persons"]
    case.tables["persons"] = pd.concat([persons, persons]).assign(panel=[*persons["person"]] * 2, person=[1, 3, 2, 4])
    model["parameters"] |= {"spread": 0.2, "extra": 0.6, "share": 0.01}
    model["define"]["taste"] = "0 if latent == 'a' else extra * exp(spread * z)"
    model["modes"]["bus"]["utility"] += " + taste * time / 30"
    model["activities"]["shop"]["on_start"] += " - taste"
    if nested:
        model["nests"]["mode"] = "top * exp(-taste / 4)"
    model |= RANDOM | {"classes": {"a": 0, "b": "share * person.age"}}
    model["data"]["panel"] = "panel"
    return case


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.slow
def test_days_equal_the_tree_of_choices(nested):
    case, terms = mixed_days(nested), []
    persons = case.tables["persons"]
    second = expit(0.01 * persons["age"].to_numpy())
    for latent, z, weight in [("a", 0, 1 - second), *(("b", z, weight * second) for z, weight in hermite(5))]:
        oracle, rng = ChoiceOracle(case.model, **case.tables), random.Random(0)
        oracle.names |= {"latent": latent, "z": z}
        diaries, chances = zip(*(oracle.draw(person, rng) for person in oracle.persons), strict=True)
        together = pd.Series(chances).groupby(persons["panel"].to_numpy()).transform("prod").to_numpy()
        terms.append((weight * together, weight * [oracle.first_stays(person)[0] for person in oracle.persons]))
    (joint, logsums), trips = (
        np.array(terms).transpose(1, 0, 2),
        trips_of(dict(zip(oracle.persons, diaries, strict=True))),
    )
    model = logsum.load(case.model, trips=trips, **case.tables)
    found = logsum.score(model).persons.set_index("person").loc[persons["person"]]
    assert found["log_likelihood"].to_numpy() == pytest.approx(np.log(joint.sum(axis=0)) / 2, rel=1e-6)
    assert found["logsum"].to_numpy() == pytest.approx(logsums.sum(axis=0), rel=1e-6)
    assert found["class_a"].to_numpy() == pytest.approx(joint[0] / joint.sum(axis=0), rel=1e-6)
    if not nested:
        assert_gradient_is_the_slope(model)


def test_a_dynamic_table_model_equals_value_iteration():
    case = Case(3, "acyclic exits", {*FORMULAS, "nests"})
    model, truth = case.model | RANDOM | {"classes": {"slow": 0, "fast": 0.5}}, case.model["parameters"]
    model["markov"]["utility"] = model["markov"]["utility"].replace("c * choice.y", "c * exp(0.3 * z) * choice.y")
    model["nests"]["pair"]["scale"] = "within * (1 if latent == 'slow' else 0.5)"
    answers, shares = {}, {"slow": expit(-0.5), "fast": expit(0.5)}
    for latent, factor in (("slow", 1), ("fast", 0.5)):
        for z, weight in hermite(11):
            values = truth | {"c": truth["c"] * math.exp(0.3 * z), "within": truth["within"] * factor}
            answers[latent, z, weight] = case.solve(values, 2.0, None)[0]
    taken = [key for key, chance in answers[latent, z, weight][2].items() if chance and key[0] == 0]
    rows = pd.DataFrame(taken, columns=["state", "action"]).assign(person=range(len(taken)), income=2.0)
    loaded = logsum.load(model, observations=rows, **case.tables)
    expected = [sum(shares[name] * w * own[2][key] for (name, _, w), own in answers.items()) for key in taken]
    assert logsum.score(loaded).persons["log_likelihood"].tolist() == pytest.approx(np.log(expected), rel=1e-6)
    assert_gradient_is_the_slope(loaded)
    solved = logsum.solve(loaded)
    for latent, share in shares.items():
        value = sum(w * own[0][0] for (name, _, w), own in answers.items() if name == latent)
        assert solved.values.query("latent == @latent and state == 0")["value"].item() == pytest.approx(value, rel=1e-6)
        leaving = solved.flows.query("latent == @latent and state == 0")["expected"].sum()
        assert leaving == pytest.approx(share * len(rows))


def binary(utility, taste, persons=300, each=6, seed=0, parameters=None, **more):
    """Panels that take an offer of size x, or leave it. `taste` draws each person's coefficient of x."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(persons, each))
    took = rng.random(x.shape) < expit(taste(rng, persons)[:, None] * x)
    states = np.arange(x.size)
    choices = pd.DataFrame({"state": states.repeat(2), "action": ["take", "leave"] * x.size})
    choices["x"] = np.column_stack([x.ravel(), 0 * states]).ravel()
    rows = pd.DataFrame({"person": states // each, "state": states, "action": np.where(took.ravel(), "take", "leave")})
    model = {"markov": {"utility": utility}, "parameters": parameters or {"b": 0, "s": 0}} | more
    return logsum.load(model, choices=choices, observations=rows), np.where(took, x, -x)


def normal(mean, spread):
    return lambda rng, count: rng.normal(mean, spread, count)


def two_kinds(rng, count):
    return np.where(rng.random(count) < 0.7, 2.0, -1.0)


@pytest.mark.parametrize("terms", [1, 2, 4])
def test_narrow_peaks_are_integrated(terms):
    """A sum of independent normal terms is one normal term."""
    names = [f"z{index}" for index in range(terms)]
    utility = f"(b + s * ({' + '.join(names)}) / sqrt({terms})) * choice.x"
    model, signed = binary(utility, normal(1, 3), 6, 60, random=dict.fromkeys(names, "normal"))

    def integral(row):
        def density(z):
            return math.exp(log_expit((1 + 3 * z) * row).sum() - z * z / 2) / math.sqrt(2 * math.pi)

        return math.log(quad(density, -9, 9, points=np.linspace(-2, 2, 9), epsabs=0)[0])

    score, exact = logsum.score(model, params={"b": 1, "s": 3}), sum(map(integral, signed))
    assert score.log_likelihood == pytest.approx(exact, rel=1e-6 if terms < 3 else 1e-3)
    assert score.integration["rule"] == ("adaptive grid" if terms < 3 else "scrambled Sobol")


def test_a_fit_leaves_a_spread_of_0_and_has_the_true_standard_errors():
    model, signed = binary("exp(b + s * z) * choice.x", lambda rng, n: np.exp(rng.normal(0.2, 0.7, n)), **RANDOM)
    fit, z = logsum.estimate(model), np.linspace(-7, 7, 141)

    def logs(theta):
        inner = log_expit(np.exp(theta[0] + theta[1] * z) * signed[..., None]).sum(axis=1)
        return logsumexp(inner + norm.logpdf(z), axis=1) + math.log(0.1)

    def scores(theta):
        return np.array([logs(theta + h) - logs(theta - h) for h in 1e-4 * np.eye(2)]) / 2e-4

    theta, errors = fit.parameters["value"].to_numpy(), fit.parameters["std_error"].to_numpy()
    inverse = np.linalg.inv([(scores(theta - h) - scores(theta + h)).sum(axis=1) / 2e-4 for h in 1e-4 * np.eye(2)])
    assert fit.log_likelihood == pytest.approx(logs(theta).sum(), rel=1e-7)
    assert (np.abs(inverse @ scores(theta).sum(axis=1)) < 0.01 * errors).all()
    assert (np.abs(theta - [0.2, 0.7]) < 3 * errors).all()
    assert errors == pytest.approx(np.sqrt(inverse.diagonal()), rel=2e-3)
    robust = np.sqrt(((inverse @ scores(theta)) ** 2).sum(axis=1))
    assert fit.parameters["robust_std_error"].to_numpy() == pytest.approx(robust, rel=2e-3)
    table, known = (
        fit.distribution("exp(b + s * z)").set_index("statistic"),
        lognorm(theta[1], scale=math.exp(theta[0])),
    )
    expected = [known.mean(), known.std(), *known.ppf([0.05, 0.25, 0.5, 0.75, 0.95])]
    assert table["value"].tolist() == pytest.approx(expected, rel=1e-3)
    ends = np.exp(theta[0] + 1.96 * errors[0] * np.array([-1, 1]))
    assert table.loc["median", ["low", "high"]].tolist() == pytest.approx(ends, rel=0.01)
    plain = logsum.estimate(
        binary("exp(b) * choice.x", lambda rng, n: np.exp(rng.normal(0.2, 0.7, n)), parameters={"b": 0})[0]
    )
    assert "z has no effect, which is the boundary" in " ".join(repr(logsum.compare(plain, fit)).split())


def test_sobol_points_give_the_estimate_and_the_profile_of_a_grid():
    one, three = (
        logsum.estimate(
            binary(f"(b + s * {z}) * choice.x", normal(1, 2), 40, 20, random=terms)[0], starts=1, profile="b"
        )
        for z, terms in (("z", {"z": "normal"}), ("(u + v + w) / sqrt(3)", dict.fromkeys("uvw", "normal")))
    )
    error = one.parameters["std_error"]
    assert ((three.parameters["value"] - one.parameters["value"]).abs() < 0.1 * error).all()
    assert three.parameters["std_error"].tolist() == pytest.approx(error.tolist(), rel=0.05)
    ends = [fit.profile_intervals[["low", "high"]].to_numpy() for fit in (one, three)]
    assert ends[1] == pytest.approx(ends[0], abs=0.1 * error["b"])


TWO = {"classes": {"keen": 0, "shy": "k"}, "parameters": {"b": 0, "c": 0, "k": 0}}
BY_CLASS = "(b if latent == 'keen' else c) * choice.x"


def test_equal_classes_come_apart_and_are_reported(tmp_path):
    model, signed = binary(BY_CLASS, two_kinds, **TWO)
    fit = logsum.estimate(model, out=tmp_path)
    b, c, k = fit.parameters["value"]
    assert sorted([b, c]) == pytest.approx([-1, 2], abs=0.3)
    joint = np.array([expit(-k) * expit(b * signed).prod(axis=1), expit(k) * expit(c * signed).prod(axis=1)])
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(axis=0)).sum(), rel=1e-10)
    classes, error = fit.classes.set_index("class"), fit.parameters.at["k", "std_error"]
    assert classes["panels"].tolist() == pytest.approx((joint / joint.sum(axis=0)).sum(axis=1))
    assert classes.loc["shy", ["share", "low", "high"]].tolist() == pytest.approx(
        expit(k + 1.96 * error * np.array([0, -1, 1])), rel=1e-4
    )
    assert fit.maxima["starts"].sum() == 5
    assert "Typical choices" in (tmp_path / "report.html").read_text(encoding="utf-8")
    plain = logsum.estimate(binary("b * choice.x", two_kinds, parameters={"b": 0})[0])
    assert "a class is empty or equals another" in " ".join(repr(logsum.compare(plain, fit)).split())


def test_classes_that_took_each_others_parts_are_swapped():
    """The second class's formula suits the minority, but the start gives it the majority."""
    utility = "(b if latent == 'keen' else -b / 2) * choice.x"
    model, _ = binary(utility, two_kinds, parameters={"b": -2, "k": 1}, classes=TWO["classes"])
    assert logsum.estimate(model, starts=1).parameters.at["b", "value"] < 0
    assert logsum.estimate(model, starts=3).parameters.at["b", "value"] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("utility", "message"),
    [
        ("(b if latent == 'keen' else -9) * choice.x", "The class shy is empty"),
        ("b * choice.x", "keen and shy coincide"),
    ],
)
def test_a_needless_class_is_named(utility, message):
    model, _ = binary(utility, normal(2, 0), 60, 12, parameters={"b": 0, "k": 0}, classes=TWO["classes"])
    with pytest.raises(logsum.NoEstimateError, match=message):
        logsum.estimate(model, starts=1)


def test_a_simulated_person_keeps_their_class_and_term():
    model, signed = binary(BY_CLASS + " * exp(z)", normal(50, 0), 3000, 2, **TWO | RANDOM)
    rows = logsum.simulate(model, params={"b": 3, "c": -2, "k": -1}).observations.sort_values("state")
    observed = logsum.check(model).plans.sort_values("state")
    both = (rows["action"].to_numpy() == observed["action"].to_numpy()).reshape(-1, 2).all(axis=1)
    parts = [(share * w, b * math.exp(z)) for share, b in ((expit(1), 3), (expit(-1), -2)) for z, w in hermite(30)]
    chances = sum(weight * expit(taste * signed).prod(axis=1) for weight, taste in parts)
    assert abs((both - chances).sum()) < 3.5 * np.sqrt(chances @ (1 - chances))


def test_welfare_is_put_in_money_before_it_is_averaged():
    model, _ = binary("b * (action == 'take')", normal(0, 0), 3, 1, **TWO | RANDOM)
    gift = {"markov": {"utility": "inherited + (c + (latent == 'shy') * z) * (action == 'take')"}}
    money = "-(1 if latent == 'keen' else 3) * exp(0.4 * z)"
    found = logsum.welfare(model, gift, params={"b": -1, "c": 0.5, "k": 0.3}, money=money)
    keen, shy = (
        sum(
            w * (np.logaddexp(0, -0.5 + flag * z) - np.logaddexp(0, -1)) / (size * math.exp(0.4 * z))
            for z, w in hermite(40)
        )
        for flag, size in ((0, 1), (1, 3))
    )
    assert found.persons["change"].tolist() == pytest.approx([expit(-0.3) * keen + expit(0.3) * shy] * 3, rel=1e-6)
    assert found.segments.query("by == 'latent'")["mean"].tolist() == pytest.approx([keen, shy], rel=1e-6)
    with pytest.raises(logsum.InputError, match="below 0"):
        logsum.welfare(model, gift, money="-1 + 0.3 * z")


def test_welfares_interval_allows_for_the_classes_shares():
    model, _ = binary(BY_CLASS, two_kinds, 100, **TWO)
    fit, gift = logsum.estimate(model, starts=1), {"markov": {"utility": "inherited + 0.5 * (choice.x > 0)"}}

    def total(params):
        return logsum.welfare(model, gift, params=params, money="-1 - (latent == 'shy')").segments.iloc[0]

    values = fit.parameters["value"]
    slopes = np.array([total(values + h)["total"] - total(values - h)["total"] for h in 1e-4 * np.eye(3)]) / 2e-4
    assert total(fit)["std_error"] == pytest.approx(np.sqrt(slopes @ fit.covariances["hessian"] @ slopes), rel=1e-4)


def with_classes(town, **more):
    """The town with two classes, and each class as a plain model."""
    document, name = town.document(), "car"
    utility = document["modes"][name]["utility"]

    def changed(term):
        return document | {"modes": document["modes"] | {name: document["modes"][name] | {"utility": utility + term}}}

    mixed = changed(" + lazy * (latent == 'lazy')") | {"classes": {"fit": 0, "lazy": "k"}} | more
    mixed["parameters"] = document["parameters"] | {"lazy": 2.0, "k": 0.4}
    return mixed, [changed(""), changed(" + 2")]


def test_expected_travel_is_the_mean_of_the_classes(town):
    (mixed, plain), shares = with_classes(town), expit([-0.4, 0.4])
    for measure in (
        lambda model: np.array([*logsum.export_omx(model).matrices.values()]),
        lambda model: logsum.elasticities(model, close="car").diversion["after"].to_numpy(),
    ):
        expected = sum(share * np.asarray(measure(model)) for share, model in zip(shares, plain, strict=True))
        assert expected.any() and np.asarray(measure(mixed)) == pytest.approx(expected, rel=1e-9, abs=1e-12)
    trips = np.array([matrix.sum() for matrix in logsum.export_omx(mixed).matrices.values()])
    trips = trips.reshape(len(mixed["modes"]), -1).sum(axis=1)
    found = logsum.validate(mixed, trips=logsum.simulate(mixed).trips, holdout=0).measures
    found = found.query("measure == 'mode' and by == 'all'")["model"]
    assert found.tolist() == pytest.approx(trips / trips.sum(), rel=1e-9)


def test_calibration_finds_a_classs_share(town):
    mixed, by_car = with_classes(town)[0], "mode == 'car'"
    trips = logsum.welfare(mixed, {"parameters": {}}, money=-1, totals={"car": by_car}).totals.at[0, "base"]
    found = logsum.calibrate(mixed, params={"k": -1}, targets={"car": {"total": by_car, "value": trips, "adjust": "k"}})
    assert found.parameters.at["k", "value"] == pytest.approx(0.4, abs=1e-3)


@pytest.mark.slow
def test_drawn_plans_give_the_standard_errors_of_differences(town, monkeypatch):
    mixed, persons = with_classes(town)[0], town.table("persons")
    persons = persons.loc[persons.index.repeat(60)].assign(person=lambda own: range(len(own)))
    persons = persons.assign(panel=persons["person"] // 3, weight=1 + persons["person"] // 3 % 2)
    mixed["data"] |= {"panel": "panel", "weight": "weight"}
    model = logsum.load(mixed, persons=persons, trips=logsum.simulate(mixed, persons=persons).trips)
    observed = model._observed(model._file.spec)
    function, theta = observed.likelihood(), observed.parameters.theta
    guide = function.evaluate(theta, hessian=True).hessian
    monkeypatch.setattr(likelihood, "_EXACT_SECONDS", 0)
    exact, drawn = (function.information(theta, guide, flag) for flag in (True, False))
    assert drawn.draws and not exact.draws

    def errors(found):
        inverse = np.linalg.inv(found.hessian)
        return np.sqrt(
            [own.diagonal() for own in (inverse, np.linalg.inv(found.outer), inverse @ found.clustered @ inverse)]
        )

    assert errors(drawn) == pytest.approx(errors(exact), rel=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"random": {"z": "uniform"}}, 'must be "normal"'),
        ({"random": {"time": "normal"}}, "already use the name"),
        ({"classes": {"a": 0, "b": "z"}}, "z cannot be read here"),
        ({"modes": {"bus": {"time": "20 + z"}}}, "z cannot be read here"),
        ({"modes": {"bus": {"available": "latent == 'a'"}}}, "latent cannot be read here"),
        ({"modes": {"bus": {"utility": "latent == 'c'"}}}, "latent"),
        ({"data": {"panel": "everyone"}}, "must agree on person.age"),
        ({"data": {"panel": "pannel"}}, "data.panel"),
    ],
)
def test_faults_are_named(change, message):
    case = mixed_days(False)
    case.tables["persons"] = case.tables["persons"].assign(everyone=1, age=[20, 30, 20, 30])
    with pytest.raises(logsum.InputError, match=message):
        logsum.simulate({"extends": case.model} | change, **case.tables)


@pytest.mark.parametrize("method", ["sa", "rl"])
def test_sampled_estimators_refuse(town, method):
    with pytest.raises(logsum.InputError, match=rf"{method} cannot take a model with \[classes\]"):
        logsum.estimate(with_classes(town)[0], method=method)


@pytest.mark.parametrize(("name", "tolerance"), [("classes", 1e-9), ("random", 1e-6), ("everything", 1e-9)])
def test_the_village(shared, name, tolerance):
    answer = json.loads((shared / "cases/village/expected.json").read_text())[name][1]
    score = logsum.score(shared / f"cases/village/{name}.toml", params=answer["params"])
    assert score.log_likelihood == pytest.approx(answer["log_likelihood"], rel=tolerance)
    assert score.persons["logsum"].tolist() == pytest.approx(list(answer["logsums"].values()), rel=tolerance)


def test_swissmetros_maxima(shared, tmp_path):
    runpy.run_path(str(shared / "tools/make_swissmetro.py"))["make"](tmp_path)
    for name, top, values in (
        ("classes", -5208.498, [-0.3976, 0.1246, -2.7979, -1.2641, -1.0944]),
        ("random", -5214.893, [-0.4019, 0.1371, -2.2598, -1.2856, 1.6576]),
        ("panel", -4359.413, [-0.5752, 0.2819, -3.2216, -1.6603, 3.6521]),
    ):
        fit = logsum.estimate(tmp_path / f"{name}.toml")
        assert [fit.log_likelihood, *fit.parameters["value"]] == pytest.approx([top, *values], abs=1e-3)


@pytest.mark.slow
def test_the_page_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("docs/classes.md") == []
