"""The fitted proposal for day plans, against the list of all plans."""

import json
import math
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from oracle import logsumexp
from pages import follow
from random_models import diaries, random_case
from scipy.stats import chi2
from test_sampling import sampler_of, tempered_chances

import logsum
from logsum.dayplan.sweep.solver import Solver

pytestmark = pytest.mark.slow


@cache
def every_plan(seed):
    """A sampler whose observed plans are all those of one person, with those plans and their utilities."""
    case = random_case(seed, persons=3)
    oracle = case.oracle()
    person, plans = max(((person, oracle.plans(person)) for person in oracle.persons), key=lambda pair: len(pair[1]))
    copies = case.tables["persons"].set_index("person").loc[[person] * len(plans)].assign(person=range(len(plans)))
    case.model["data"]["depart_resolution"] = 0
    tables = case.tables | {"persons": copies, "trips": diaries(dict(enumerate(plans)))}
    return *sampler_of(case.model, **tables), plans, oracle


@pytest.mark.parametrize("seed", range(700, 714))
def test_with_a_landmark_in_every_zone_and_no_floor_it_is_the_model(seed):
    sampler, theta, plans, oracle = every_plan(seed)
    fitted, persons, utilities = sampler.fitted(0, 3), np.arange(len(plans)), np.array(list(plans.values()))
    drawn = fitted.draw(theta, 1, 2, seed, persons)
    assert drawn.observed_log_q == pytest.approx(utilities - logsumexp(utilities), abs=1e-9)
    assert drawn.features @ np.append(theta, 1) - drawn.log_q == pytest.approx(logsumexp(utilities), abs=1e-9)
    tempered = list(tempered_chances(plans, 1.7, oracle.start, oracle.end).values())
    assert fitted.draw(theta, 1.7, 1, seed, persons).observed_log_q == pytest.approx(tempered, abs=1e-9)


@pytest.mark.parametrize("floor, temperature, stretch", [(0.5, 1, 1), (7, 1, 1), (0.1, 2, 1), (0.3, 1, 2000)])
@pytest.mark.parametrize("seed", range(700, 704))
def test_every_plan_has_a_chance_and_with_the_dead_ends_they_sum_to_one(seed, floor, temperature, stretch):
    sampler, theta, plans, _ = every_plan(seed)
    count, persons = -(-40_000 // len(plans)), np.arange(len(plans))
    drawn = sampler.fitted(floor, 1).draw(stretch * theta, temperature, count, seed, persons)
    assert np.isfinite(drawn.observed_log_q).all()

    def keys(utilities, log_q):  # pi keeps short decimals off ties in the rounding
        return list(zip((math.pi * utilities).round(6), log_q.round(6), strict=True))

    alive, chances, expected = np.isfinite(drawn.log_q), np.exp(drawn.observed_log_q), Counter()
    for key, chance in zip(keys(np.array(list(plans.values())), drawn.observed_log_q), chances, strict=True):
        expected[key] += chance * alive.size
    seen = Counter(keys(drawn.features[alive] @ np.append(theta, 1), drawn.log_q[alive]))
    assert seen.keys() <= expected.keys()
    dead = 1 - chances.sum()
    assert dead > -1e-12 and abs((~alive).mean() - dead) <= 4 * math.sqrt(abs(dead) / alive.size) + 1e-12
    common = [key for key, count in expected.items() if count >= 5]
    assert chi2.sf(sum((seen[key] - expected[key]) ** 2 / expected[key] for key in common), len(common) or 1) > 1e-4


def shopping(ends="10:00", **changes):
    """Four zones in a row, with a shop in each."""
    pairs = [(o, d, 10 + 5 * abs(o - d)) for o in range(1, 5) for d in range(1, 5)]
    model = {
        "day": {"start": "07:00", "end": ends, "step": 30, "travel": "rounded"},
        "data": {"depart_resolution": 0},
        "parameters": {"b_time": -0.05, "b_shop": 0.5},
        "modes": {"walk": {"time": "skim.time", "utility": "b_time * time"} | changes},
        "activities": {"home": {"loop": 0}, "shop": {"on_start": "b_shop"}},
    }
    skims = pd.DataFrame(pairs, columns=["origin", "destination", "time"])
    persons = pd.DataFrame({"person": range(1500), "home": 1, "income": np.linspace(0.5, 2, 1500)})
    return model, {"zones": pd.DataFrame({"zone": range(1, 5)}), "skims": skims, "persons": persons}


def test_the_probabilities_are_those_of_the_floor_by_hand():
    # Under the floor alone, a trip is a coin, one of two purposes, and for a shop one of four zones.
    model, tables = shopping("09:30")
    tables["persons"] = tables["persons"][:2]
    trips = diaries({1: [(450, 1, 3, "walk", "shop", 480), (510, 3, 1, "walk", "home", 540)]})
    sampler, theta = sampler_of(model, **tables, trips=trips)
    log_q = sampler.fitted(4, 1).draw(theta, 1, 1, 0, np.arange(2)).observed_log_q
    assert np.exp(log_q) == pytest.approx([0.5**3, (0.5 * 0.5 / 4) * (0.5 * 0.5)])


def test_an_excluded_plan_is_refused_and_the_floor_recovers_the_estimate():
    # From zone 4 the way home is through another shop. The one landmark, in the middle, has no such trips.
    model, tables = shopping("11:00", available="origin == 1 or (purpose == 'shop') == (origin == 4)")
    tables["trips"] = logsum.simulate(model, **tables).table
    exact = logsum.estimate(model, **tables).parameters

    options = tables | {"method": "sa", "draws": 200, "proposal": "fitted", "landmarks": 1}
    with pytest.raises(logsum.NoEstimateError, match=r"no chance to \d+ of the observed plans.*--floor above 0"):
        logsum.estimate(model, floor=0, **options)
    fit = logsum.estimate(model, floor=0.5, **options).parameters
    assert ((fit["value"] - exact["value"]).abs() < 0.4 * exact["std_error"]).all()


def test_the_study_sweeps_the_floor(tmp_path, open_page):
    design = logsum.example("study-floor", tmp_path)
    text = (
        design.read_text().replace("replications = 200", "replications = 2").replace("0.01, 0.05, 0.3, 1, ", "0.05, ")
    )
    design.write_text(text.replace("sa_draws = [50]", "sa_draws = [10, 50]"))
    study = logsum.study(design, out=tmp_path / "out", threads=1)
    by_floor = study.overview.query("method == 'sa' and draws == 50").set_index("floor")
    assert by_floor["share_with_maximum"].to_dict() == {0: 0, 0.05: 1, 3: 1}
    assert by_floor["dead_ends"][0.05] < 0.05 < by_floor["dead_ends"][3]
    assert set(study.failures["outcome"]) == {"excluded plans"} and study.laws["slope"].notna().all()
    assert "The floor's benefit and cost" in open_page(tmp_path / "out/report.html").inner_text("body")
    design.write_text(text.replace('"fitted"', '"fixed"'))
    with pytest.raises(logsum.InputError, match=r'floors.*needs proposal = "fitted"'):
        logsum.study(design)


def test_the_page_on_sampling_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("docs/sampling.md") == []
    assert json.loads((tmp_path / "fitted/results.json").read_text())["sampling"]["landmarks"] == 3


@pytest.mark.parametrize("method", ["sa", "rl"])
def test_it_finds_the_maximum_with_no_exact_solve(smallnet, monkeypatch, method):
    exact = logsum.estimate(smallnet).parameters
    monkeypatch.setattr(Solver, "map", None)
    for start in (0 * exact["value"], 0 * exact["value"] + 50, None):
        fit = logsum.estimate(smallnet, params=start, method=method, proposal="fitted")
        assert ((fit.parameters["value"] - exact["value"]) / exact["std_error"]).abs().max() < 0.6
        assert (fit.parameters["std_error"] / exact["std_error"]).between(0.85, 1.2).all()
    results = []
    for threads in (1, 2):
        assert smallnet.run("estimate", "--method", method, "--proposal", "fitted", "--threads", threads) == 0
        results.append(json.loads((smallnet.out / "results.json").read_text()))
    assert results[0] == results[1] and results[0]["log_likelihood"] is None
    assert results[0]["sampling"]["floor"] == 0.05 and 0 < results[0]["sampling"]["dead_ends"] < 0.05


def test_personal_user_classes_are_guided_by_stand_ins_and_still_weighed_exactly():
    model, tables = shopping(utility="b_time * time / person.income")
    tables["persons"] = tables["persons"][::10]
    tables["trips"] = logsum.simulate(model, **tables).table
    sampler, theta = sampler_of(model, **tables)
    drawn = sampler.fitted(0.05, 2).draw(theta, 1, 400, 0, np.arange(150))
    ratios = np.exp(drawn.features @ np.append(theta, 1) - drawn.log_q).mean(axis=1)
    ratios /= np.exp(logsum.score(model, **tables).persons["logsum"])
    assert ratios.mean() == pytest.approx(1, abs=0.005) and 0 < ratios.std() < 0.03


def test_what_it_cannot_do_is_refused(smallnet, example):
    for options, message in [
        ({"proposal": "fitted", "floor": -0.1}, "0 or more"),
        ({"proposal": "fitted", "floor": math.nan}, "0 or more"),
        ({"proposal": "fitted", "floor": 1000}, "a day has at most"),
        ({"floor": 0.1}, "is for --proposal fitted"),
    ]:
        with pytest.raises(logsum.InputError, match=message):
            logsum.estimate(smallnet, method="sa", **options)
    with pytest.raises(logsum.InputError, match="is for day plans"):
        logsum.estimate(example("trellis"), method="sa", proposal="fitted")
