"""Sampling of alternatives, root importance sampling, and the study of their errors."""

import json
import math
import tomllib
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import logsumexp
from random_models import diaries, random_case
from scipy.stats import chi2
from test_estimation import no_estimate, zeros

import logsum
from logsum.api import study as study_api
from logsum.api.running import running
from logsum.cli.main import main
from logsum.run.checkpoint import Checkpoint


def sampler_of(model, **tables):
    with running("test", model, None, None, [], tables) as run:
        return run.observed().sampler(), run.spec.parameters.theta


def estimated_logsums(sampler, theta, temperature, count, seed):
    drawn = sampler.draw(theta, temperature, count, seed, np.arange(len(sampler.weights)))
    return np.logaddexp.reduce(drawn.features @ np.append(theta, 1) - drawn.log_q, axis=1) - math.log(count)


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("name", ["trellis", "routes", "town"])
def test_at_temperature_one_any_number_of_draws_gives_the_logsum(example, name, count):
    folder = example(name)
    logsums = estimated_logsums(*sampler_of(folder), 1, count, seed=0)
    assert logsums.tolist() == pytest.approx(logsum.score(folder).persons["logsum"].tolist(), rel=1e-11)


def test_at_temperature_two_the_logsum_is_low_by_one_over_b(example):
    trellis = example("trellis")
    sampler, exact = sampler_of(trellis), logsum.score(trellis).persons["logsum"][0]
    biases = []
    for count in (4, 16, 64):
        errors = np.concatenate([estimated_logsums(*sampler, 2, count, seed) for seed in range(8)]) - exact
        assert abs(np.expm1(errors).mean()) < 4 * errors.std() / len(errors) ** 0.5  # unbiased before the log
        biases.append((errors - np.expm1(errors)).mean())  # so taking that off removes only noise
    assert max(biases) < 0
    assert np.polyfit(np.log([4, 16, 64]), np.log(np.negative(biases)), 1)[0] == pytest.approx(-1, abs=0.15)


def test_rl_approaches_the_exact_estimate(example):
    trellis = example("trellis")
    exact = logsum.estimate(trellis).parameters
    fits = [logsum.estimate(trellis, method="rl", draws=b, temperature=2, proposal="fixed") for b in (5, 50, 1000)]
    gaps = [(fit.parameters["value"] - exact["value"]) / exact["std_error"] for fit in fits]
    assert gaps[0].abs().max() > gaps[1].abs().max() > gaps[2].abs().max() < 0.15
    jensen = pd.Series(fits[0].sampling["jensen_bias"]["parameters"]) / exact["std_error"]
    assert gaps[0].abs().max() < (gaps[0] + jensen).abs().max() / 2  # the published estimate is that much further off
    assert gaps[1].abs().max() < 0.5


def tempered_chances(plans, temperature, start, end, step=30):
    """From the list of plans alone: Q of a decision is the logsum of the plans that take it, less a constant."""
    paths, below = {}, defaultdict(lambda: defaultdict(list))
    for plan, utility in plans.items():
        decisions, t = [], start + step
        for trip in (*plan, (end,)):
            decisions += ["stay"] * ((trip[0] - t) // step) + [trip]
            t = trip[-1] + step
        paths[plan] = [(tuple(decisions[:n]), decision) for n, decision in enumerate(decisions)]
        for history, decision in paths[plan]:
            below[history][decision].append(utility)
    q = {history: {d: logsumexp(us) / temperature for d, us in options.items()} for history, options in below.items()}
    return {plan: sum(q[h][d] - logsumexp(list(q[h].values())) for h, d in path) for plan, path in paths.items()}


@pytest.mark.parametrize("temperature", [0.7, 2])
@pytest.mark.parametrize("seed", range(700, 708))
def test_tempered_day_plans_equal_enumeration(seed, temperature):
    case = random_case(seed, persons=3)
    oracle = case.oracle()
    person, plans = max(((person, oracle.plans(person)) for person in oracle.persons), key=lambda pair: len(pair[1]))
    chances = tempered_chances(plans, temperature, oracle.start, oracle.end)
    copies = case.tables["persons"].set_index("person").loc[[person] * len(plans)].assign(person=range(len(plans)))
    case.model["data"]["depart_resolution"] = 0
    sampler, theta = sampler_of(
        case.model, **case.tables | {"persons": copies, "trips": diaries(dict(enumerate(plans)))}
    )
    drawn = sampler.draw(theta, temperature, -(-20_000 // len(plans)), seed, np.arange(len(plans)))
    assert drawn.observed_log_q.tolist() == pytest.approx(list(chances.values()), abs=1e-9)

    # Plans are told apart by their utility and probability. Pi keeps short decimals off ties in the rounding.
    expected = Counter()
    for plan, utility in plans.items():
        expected[round(math.pi * utility, 6), round(chances[plan], 6)] += math.exp(chances[plan]) * drawn.log_q.size
    seen = Counter(
        zip(
            (math.pi * drawn.features @ np.append(theta, 1)).ravel().round(6), drawn.log_q.ravel().round(6), strict=True
        )
    )
    assert seen.keys() <= expected.keys()
    common = [key for key, count in expected.items() if count >= 5]
    assert chi2.sf(sum((seen[key] - expected[key]) ** 2 / expected[key] for key in common), len(common)) > 1e-4


@pytest.mark.parametrize("method", ["sa", "rl"])
@pytest.mark.parametrize("name", ["smallnet", "trellis", "routes"])
def test_the_adaptive_proposal_finds_the_maximum_from_zeros(example, name, method):
    folder = example(name)
    exact, fit = logsum.estimate(folder), logsum.estimate(folder, params=zeros(folder), method=method, seed=3)
    assert ((fit.parameters["value"] - exact.parameters["value"]) / exact.parameters["std_error"]).abs().max() < 0.6
    assert (fit.parameters["std_error"] / exact.parameters["std_error"]).between(0.85, 1.2).all()
    assert fit.log_likelihood == pytest.approx(logsum.score(folder, params=fit).log_likelihood)
    assert 25 < fit.to_dict()["sampling"]["effective_sample_size"] <= 50


def test_one_seed_gives_one_sampled_fit(smallnet):
    results = []
    for options in (["--threads", 1], ["--threads", 2], ["--seed", 1]):
        assert smallnet.run("estimate", "--method", "sa", "--draws", 10, "--temperature", 1.2, *options) == 0
        results.append(json.loads((smallnet.out / "results.json").read_text()))
    assert results[0] == results[1] != results[2]
    assert results[0]["method"] == "sa"
    assert results[0]["objective"] > results[0]["log_likelihood"]


def test_weight_collapse_never_yields_a_number(smallnet, capsys):
    assert no_estimate(smallnet, method="rl", draws=10, temperature=2, proposal="fixed")[0] == "weight collapse"
    assert smallnet.run("estimate", "--method", "rl", "--draws", 10, "--temperature", 2, "--proposal", "fixed") == 3
    assert "effective sample size" in capsys.readouterr().err
    assert not list(smallnet.out.iterdir())


def test_what_cannot_be_sampled_is_refused_by_name(example):
    with pytest.raises(logsum.InputError, match="certain moves and no discount"):
        logsum.estimate(example("bus"), method="sa")
    trellis = example("trellis")
    with pytest.raises(logsum.InputError, match="person 1 are not"):
        logsum.estimate(trellis, method="sa", observations=trellis.table("observations").drop(4))
    with pytest.raises(logsum.InputError, match="nests: sa and rl need a plain logit"):
        logsum.estimate(example("town").edit("[modes.", "[nests]\nmode = 0.8\n[modes."), method="rl")


def test_a_sampled_estimate_never_lies_where_the_value_does_not_exist():
    # Routes that go round twice on average, and a proposal that seldom does: its draws call for a gain per lap.
    choices = pd.DataFrame({"state": "a", "action": ["round", "out"], "next": ["a", "end"], "lap": [1, 0]})
    rows = [(person, "a", action) for person in range(300) for action in ["round"] * (person % 5) + ["out"]]
    observations = pd.DataFrame(rows, columns=["person", "state", "action"])
    model = {"markov": {"utility": "b * choice.lap"}, "parameters": {"b": -1.2}}
    with pytest.raises(logsum.NoEstimateError, match="does not exist"):
        logsum.estimate(model, method="rl", draws=20, proposal="fixed", choices=choices, observations=observations)


def small_study(folder):
    settings = {"sizes": [100, 400], "sa_draws": [5, 20], "rl_draws": [1, 30], "temperature": 2, "proposal": "fixed"}
    return {"model": str(folder.path), "replications": 6} | settings


def timeless(study):
    return study.replications.drop(columns="seconds")


def test_a_study_is_the_same_on_any_number_of_workers_and_counts_failures(example):
    trellis = example("trellis").edit("b_gain * ", "b_gain * 3 * ")
    one, two = (logsum.study(small_study(trellis), threads=threads) for threads in (1, 2))
    pd.testing.assert_frame_equal(timeless(one), timeless(two))
    collapsed = one.summary.query("method == 'rl' and draws == 1")
    assert (collapsed["share_with_maximum"] == 0).all()
    assert collapsed["bias"].isna().all()
    assert one.failures["count"].sum() == 12

    values = one.replications.query("parameter == 'b_cost' and size == 400").pivot(
        index="replication", columns=["method", "draws"], values="value"
    )
    row = one.summary.query("method == 'sa' and draws == 5 and parameter == 'b_cost'").iloc[0]
    assert row["excess_variance"] == pytest.approx(
        (values["sa", 5] - values["exact", 0]).var() / values["exact", 0].var()
    )
    assert row["bias"] == pytest.approx(values["sa", 5].mean() + 0.5)


def test_a_study_resumes_and_reports(example, monkeypatch, caplog):
    trellis, save = example("trellis"), Checkpoint.save
    whole = logsum.study(small_study(trellis), threads=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(study_api, "_SAVE_EVERY", 0)
        patch.setattr(Checkpoint, "save", lambda *args: (save(*args), (_ for _ in ()).throw(KeyboardInterrupt)))
        logsum.study(small_study(trellis), out=trellis.out, threads=1)
    pd.testing.assert_frame_equal(
        timeless(logsum.study(small_study(trellis), out=trellis.out, threads=1)), timeless(whole)
    )
    assert "Resuming after 1" in caplog.text
    assert {path.name for path in trellis.out.iterdir()} == {"study.json", "replications.csv", "report.html"}
    assert (trellis.out / "report.html").read_text().count("<img") == 4


def test_a_checkpoint_without_the_corrected_rl_resumes_to_the_published_study(example, monkeypatch):
    trellis = example("trellis")
    design = small_study(trellis) | {"replications": 2, "sizes": [100], "sa_draws": []}
    published = logsum.study(design | {"rl_estimators": "published"}, threads=1)
    first = published.replications.query("replication == 0").to_dict("records")
    monkeypatch.setattr(Checkpoint, "load", lambda _: {"replications": [first]})
    pd.testing.assert_frame_equal(timeless(logsum.study(design, out=trellis.out, threads=1)), timeless(published))


@pytest.mark.slow
def test_the_trellis_passes_its_gates_and_the_correction_removes_most_of_the_bias(example):
    design = tomllib.loads((Path(logsum.__file__).parent / "examples/studies/study-trellis.toml").read_text())
    design |= {"model": str(example("trellis").path), "size": 3000, "rl_draws": [10, 30], "replications": 5}
    study = logsum.study(design, threads=1)
    listed, at_one, in_logsum, _ = (rows["value"].to_numpy() for _, rows in study.gates.groupby("gate", sort=False))
    assert np.abs([*listed, *at_one]).max() < 1e-9
    assert 2.5 < in_logsum[0] / in_logsum[1] < 4 and in_logsum[0] < 0
    assert study.gates["published"][0] == "under 1e-9"
    assert study.rl_comparison["corrected_bias"][0] < study.rl_comparison["published_bias"][0] / 3
    with pytest.raises(logsum.InputError, match="cannot be listed"):
        logsum.study(design | {"model": str(example("routes").path), "size": 20, "rl_draws": [2]}, threads=1)


@pytest.mark.slow
def test_the_published_study_is_an_example(tmp_path):
    assert main(["example", "study", str(tmp_path)]) == 0
    design = tmp_path / "study.toml"
    design.write_text(design.read_text().replace("replications = 30", "replications = 2"))
    assert main(["study", str(design), "--out", str(tmp_path / "out"), "--threads", "1"]) == 0
    assert len(pd.read_csv(tmp_path / "out/replications.csv")) == 2 * 17 * 8
