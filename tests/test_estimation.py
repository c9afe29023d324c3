import json
import logging

import numpy as np
import pandas as pd
import pytest
from oracle import logsumexp
from random_models import diaries, random_case
from scipy.stats import chi2
from test_enumeration import free_values, plan_features

import logsum
from logsum.dayplan.scoring import information
from logsum.estimation import fit as fitting
from logsum.run.checkpoint import Checkpoint

ERRORS = ["std_error", "bhhh_std_error", "robust_std_error"]


def zeros(folder):
    return dict.fromkeys(logsum.score(folder).gradient.index, 0)


def no_estimate(folder, **options):
    with pytest.raises(logsum.NoEstimateError) as caught:
        logsum.estimate(folder, **options)
    return caught.value.reason, set(caught.value.parameters)


@pytest.mark.slow
def test_simulated_diaries_give_back_the_parameters(grid):
    truth = logsum.estimate(grid)  # from the true values
    fit = logsum.estimate(grid, params=zeros(grid))
    assert fit.parameters["value"].tolist() == pytest.approx(truth.parameters["value"].tolist(), rel=1e-6, abs=1e-9)
    ratio = 2 * (fit.log_likelihood - logsum.score(grid).log_likelihood)
    assert 0.001 < chi2.cdf(ratio, len(fit.covariances["hessian"])) < 0.999
    assert logsum.score(grid, params=fit).log_likelihood == pytest.approx(fit.log_likelihood, rel=1e-13)


def test_weighted_and_clustered_errors_equal_enumeration():
    case = random_case(7, steps=7, persons=4)
    names = ["by_clock[07:30]", "by_clock[10:15]", "extra"]
    case.model["parameters"] = {
        name: entry
        if name == "by_clock"
        else (entry if isinstance(entry, dict) else {"value": entry}) | {"fixed": True}
        for name, entry in case.model["parameters"].items()
    } | {"extra": 0.3}
    case.model["activities"]["home"]["on_start"] += " + extra"
    oracle, rng = case.oracle(), np.random.default_rng(0)
    plans = {person: oracle.plans(person) for person in oracle.persons}
    features = plan_features(case, free_values(case) | {"extra": 0.3}, names, plans)
    kinds = rng.choice(list(features), 120)
    persons = case.tables["persons"].set_index("person").loc[kinds]
    persons = persons.assign(person=range(120), weight=rng.uniform(1, 9, 120), family=rng.integers(40, size=120))
    picks = [rng.integers(len(plans[kind])) for kind in kinds]
    trips = diaries({who: list(plans[kind])[pick] for who, (kind, pick) in enumerate(zip(kinds, picks, strict=True))})
    case.model["data"] |= {"weight": "weight", "cluster": "family"}
    fit = logsum.estimate(case.model, trips=trips, **case.tables | {"persons": persons.reset_index(drop=True)})

    oracle.set_values(fit.parameters["value"].to_dict())
    weights, hessian, scores = persons["weight"].to_numpy() / persons["weight"].mean(), 0, []
    utilities = {kind: np.array(list(oracle.plans(kind).values())) for kind in features}
    for kind, pick, weight in zip(kinds, picks, weights, strict=True):
        shares = np.exp(utilities[kind] - logsumexp(utilities[kind]))
        centred = features[kind] - shares @ features[kind]
        hessian += weight * centred.T * shares @ centred
        scores.append(centred[pick])
    weighted = weights[:, None] * scores
    by_family, bread = (
        pd.DataFrame(weighted).groupby(persons["family"].to_numpy()).sum().to_numpy(),
        np.linalg.inv(hessian),
    )
    assert weighted.sum(axis=0) @ bread @ weighted.sum(axis=0) < 1e-12
    matrices = {
        "hessian": bread,
        "bhhh": np.linalg.inv(weighted.T @ scores),
        "robust": bread @ by_family.T @ by_family @ bread,
    }
    for kind, matrix in matrices.items():
        assert fit.covariances[kind].loc[names, names].to_numpy() == pytest.approx(matrix, rel=1e-4)
    assert "robust s.e." in str(fit).partition(" t ")[0]


@pytest.mark.slow
def test_errors_from_drawn_plans_are_within_two_percent(grid, monkeypatch):
    rng = np.random.default_rng(0)
    persons = grid.table("persons").assign(w=rng.lognormal(0, 0.5, 3000), family=np.arange(3000) // 3)
    grid.edit("[parameters]", 'weight = "w"\ncluster = "family"\n[parameters]')
    monkeypatch.setattr(information, "_EXACT_SECONDS", 0)
    exact = logsum.estimate(grid, persons=persons, hessian="exact")
    for allowed in 0.006, 0.003:
        monkeypatch.setattr(information, "ALLOWED_ERROR", allowed)
        drawn = logsum.estimate(grid, persons=persons)
        assert [fit.to_dict()["hessian"]["source"] for fit in (drawn, exact)] == ["drawn plans", "exact"]
        assert drawn.parameters["value"].equals(exact.parameters["value"])
        assert (drawn.parameters[ERRORS] / exact.parameters[ERRORS] - 1).abs().max().max() < allowed * 10 / 3


def test_units_do_not_move_the_optimum(smallnet):
    plain = logsum.estimate(smallnet)
    smallnet.edit("delta - alpha *", "delta * 1e6 - alpha * 1e-6 *")
    fit = logsum.estimate(smallnet, params=dict.fromkeys(plain.parameters.index, 50))
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-12)
    for column in ["value", *ERRORS]:
        rescaled = fit.parameters[column][["delta", "alpha"]] * [1e6, 1e-6]
        assert rescaled.tolist() == pytest.approx(plain.parameters[column][["delta", "alpha"]].tolist(), rel=1e-5)


def test_a_bound_that_binds_gives_the_fit_with_that_value_fixed(smallnet):
    bounded = logsum.estimate(smallnet.edit("delta = 0.03", "delta = { value = 0.5, upper = 0.02 }"))
    fixed = logsum.estimate(smallnet.edit("value = 0.5, upper = 0.02", "value = 0.02, fixed = true"))
    assert bounded.parameters["value"].tolist() == pytest.approx(fixed.parameters["value"].tolist(), rel=1e-7)
    assert bounded.parameters["at_bound"].tolist() == [True] + 7 * [False]
    assert bounded.parameters.at["delta", "value"] == 0.02
    assert fixed.to_dict()["parameters"]["delta"]["std_error"] is None


def with_terms(folder, parameters, **utilities):
    for mode, terms in utilities.items():
        text = (folder.path / "model.toml").read_text().partition(f"[modes.{mode}]")[2]
        line = next(line for line in text.splitlines() if line.startswith("utility"))
        folder.edit(line, f'{line[:-1]} + {terms}"')
    return folder.edit("[parameters]", f"[parameters]\n{parameters}")


FERRY = '[modes.ferry]\ntime = "skim.car_time"\nutility = "{}"\n[activities.home]'


def test_opposite_features_are_not_identified(smallnet, capsys):
    with_terms(smallnet, "x1 = 0\nx2 = 0.3", car="x1 * time - x2 * time")
    assert no_estimate(smallnet) == ("not identified", {"x1", "x2"})
    assert smallnet.run("estimate") == 3
    assert "not identified: x1, x2" in capsys.readouterr().err
    assert not list(smallnet.out.iterdir())


@pytest.mark.parametrize("entry", ["1", "{ value = 1, lower = 1 }"])
def test_a_parameter_that_changes_nothing_is_not_identified(smallnet, entry):
    assert no_estimate(smallnet.edit("[parameters]", f"[parameters]\nidle = {entry}")) == ("not identified", {"idle"})


@pytest.mark.parametrize("time", ["time", "time + slack"])
@pytest.mark.slow
def test_a_rate_on_every_minute_of_the_day_is_not_identified(grid, time):
    grid.edit(', fixed = ["06:00"]', "")
    model = grid.document()
    for mode in model["modes"].values():
        mode["utility"] = mode["utility"].replace("* time", f"* ({time})")
    reason, names = no_estimate(model)
    assert reason == "not identified"
    assert names == {name for name in zeros(grid) if "_rate[" in name or name.startswith("time_")}


@pytest.mark.parametrize("utility", ["ferry", "ferry * 1000", "ferry * time / 1e4"])
def test_a_mode_that_nobody_uses_has_no_finite_maximum(smallnet, utility):
    smallnet.edit("[activities.home]", FERRY.format(utility)).edit("[parameters]", "[parameters]\nferry = 0")
    assert no_estimate(smallnet) == ("no finite maximum", {"ferry"})


@pytest.mark.slow
def test_an_unused_mode_is_found_where_errors_come_from_draws(grid, monkeypatch):
    monkeypatch.setattr(information, "_EXACT_SECONDS", 0)
    monkeypatch.setattr(fitting, "_CHEAP_SECONDS", 0)
    grid.edit("[activities.home]", FERRY.format("ferry + time_car * time")).edit(
        "[parameters]", "[parameters]\nferry = 0"
    )
    assert no_estimate(grid) == ("no finite maximum", {"ferry"})


def test_dummies_that_no_diary_has_are_all_named(grid):
    trips, model = grid.table("trips"), grid.document()
    walked = trips[trips["mode"] == "walk"].groupby(["origin", "destination"]).size().sort_values()
    never = [pair for pair in walked.index.swaplevel() if pair not in walked.index][:9]
    for a, b in [*walked.index[:30], *never]:
        model["parameters"][f"d{a}_{b}"] = 0
        model["modes"]["walk"]["utility"] += f" + d{a}_{b} * (origin == {a} and destination == {b})"
    with pytest.raises(logsum.NoEstimateError) as caught:
        logsum.estimate(model, max_steps=30)
    assert caught.value.parameters == ("d4_7",)  # too far to walk, so it changes nothing
    unbounded = ", ".join(f"d{a}_{b}" for a, b in never if (a, b) != (4, 7))
    assert len(never) == 9 and f"no finite maximum in {unbounded}." in str(caught.value)


@pytest.mark.parametrize("clusters", [1, 2, 6])
def test_too_few_clusters_give_no_robust_errors(smallnet, clusters):
    persons = smallnet.table("persons").assign(c=np.arange(200) % clusters)
    smallnet.edit("[data]", '[data]\ncluster = "c"')
    full, model = logsum.estimate(smallnet, persons=persons), smallnet.document()
    enough = clusters == 6
    assert full.parameters["robust_std_error"].notna().tolist() == 8 * [enough]
    assert ("too few clusters" in repr(full)) != enough and np.isfinite(full.ratio("alpha / beta")["low"]) == enough
    for name, value in full.parameters["value"][:6].items():  # more restrictions than six clusters can test
        model["parameters"][name] = {"value": 1.01 * value, "fixed": True}
    test = logsum.compare(full, logsum.estimate(model, persons=persons)).tests.iloc[0]
    assert test["test"] == "none" and "too few clusters" in test["reason"]


def test_a_mix_of_parameters_can_have_no_finite_maximum(smallnet):
    smallnet.edit("[activities.home]", FERRY.format("a + b"))
    with_terms(smallnet, "a = 0\nb = 0", car="a - b")
    assert no_estimate(smallnet) == ("no finite maximum", {"a", "b"})


@pytest.mark.parametrize("lower", [-5, -60])
def test_a_bound_gives_an_unused_mode_a_maximum(smallnet, lower):
    smallnet.edit("[activities.home]", FERRY.format("ferry"))
    fit = logsum.estimate(smallnet.edit("[parameters]", f"[parameters]\nferry = {{ lower = {lower} }}"))
    assert fit.parameters.loc["ferry", ["value", "at_bound"]].tolist() == [lower, True]
    assert fit.parameters["std_error"].drop("ferry").notna().all()


def test_a_discount_that_rises_to_1_is_not_an_estimate(example):
    bus = example("bus").edit("0.9999", '"beta"').edit("[parameters]", "[parameters]\nbeta = 0.5")
    with pytest.raises(logsum.NoEstimateError, match=r"not converged: beta\. .* undefined"):
        logsum.estimate(bus)
    bounded = logsum.estimate(bus.edit("beta = 0.5", "beta = { value = 0.5, upper = 0.999 }"))
    held = logsum.estimate(bus.edit("value = 0.5, upper = 0.999", "value = 0.999, fixed = true"))
    assert bounded.parameters["value"].tolist() == pytest.approx(held.parameters["value"].tolist())
    assert "beta on or beyond its bound" in logsum.compare(bounded, held).tests.at[0, "reason"]


def test_a_step_limit_is_never_called_converged(smallnet):
    assert no_estimate(smallnet, params=zeros(smallnet), max_steps=3)[0] == "not converged"


@pytest.fixture
def interrupt(monkeypatch):
    """Runs an estimation that Ctrl-C stops after some saves of its checkpoint."""

    def run(folder, saves):
        save, left = Checkpoint.save, iter(range(saves - 1))

        def save_then_stop(self, state):
            save(self, state)
            if next(left, None) is None:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(fitting, "_SAVE_EVERY", 0)
            patch.setattr(Checkpoint, "save", save_then_stop)
            assert folder.run("estimate") == 130
        assert [path.name for path in folder.out.iterdir()] == ["checkpoint.json"]

    return run


@pytest.mark.parametrize("saves", [1, 8])
@pytest.mark.slow
def test_an_interrupted_fit_resumes_to_the_same_bytes(grid, interrupt, caplog, saves):
    whole = logsum.estimate(grid).to_dict()
    interrupt(grid, saves)
    with caplog.at_level(logging.WARNING):
        assert grid.run("estimate") == 0
    assert "Resuming" in caplog.text
    assert json.loads((grid.out / "results.json").read_text()) == whole
    assert not (grid.out / "checkpoint.json").exists()


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("skims.csv", "0,1,30,150", "0,1,30,151"), ("model.toml", "2.756", "2.7"), ("out/checkpoint.json", "{", "")],
)
def test_a_checkpoint_from_something_else_is_not_used(smallnet, interrupt, caplog, file, old, new):
    interrupt(smallnet, 2)
    smallnet.edit(old, new, file)
    assert logsum.estimate(smallnet, out=smallnet.out).to_dict() == logsum.estimate(smallnet).to_dict()
    assert "is not used" in caplog.text


@pytest.mark.slow
def test_threads_change_no_byte(grid):
    one, three = (logsum.estimate(grid, threads=threads).to_dict() for threads in (1, 3))
    assert one == three
