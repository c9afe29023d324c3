"""The proposals and the sampled estimators on richer days: interpolated times, no loops, open ends, and gaps."""

import json
import math
import random
from functools import cache

import numpy as np
import pytest
from random_models import random_case
from test_sampling import sampler_of

import logsum
from logsum.core.sampling import features_at


def blurred(trips, seed, **shares):
    """The diaries with times rounded to the half hour, and some cells blank."""
    rng, clock = np.random.default_rng(seed), trips["depart"].str.split(":", expand=True).astype(int)
    halves = np.floor((60 * clock[0] + clock[1]) / 30 + rng.uniform(0.4999, 0.5001, len(trips))).astype(int)
    trips = trips.drop(columns="arrive").assign(depart=[f"{half // 2}:{30 * (half % 2):02}" for half in halves])
    return trips.assign(**{name: trips[name].mask(rng.random(len(trips)) < share) for name, share in shares.items()})


@cache
def rich(seed):
    """A random model with the newer rules, a sampler of simulated diaries with gaps, and the persons' logsums."""
    case, rng = random_case(seed, persons=12), random.Random(seed)
    model = json.loads(json.dumps(case.model).replace("slack", "time"))
    model["day"]["travel"] = "interpolated" if seed % 4 else "rounded"
    model["parameters"] |= {"away": -0.4, "power": 0.6}
    model["data"]["depart_resolution"] = 60 * (seed % 2)
    model["modes"]["bus"]["utility"] += rng.choice([" + away * (previous == 'shop')", " + away * skim.km ** power"])
    for name, table in model["activities"].items():
        if "loop" in table:
            table.update(loop="away") if rng.random() < 0.3 else table.pop("loop")
        if name != "home":
            table |= {key: "away + power * zone.size" for key in ("starts_day", "ends_day") if rng.random() < 0.4}
    trips = blurred(logsum.simulate(model, **case.tables).table, seed, mode=0.3, activity=0.1, destination=0.1)
    tables = case.tables | {"trips": trips}
    return *sampler_of(model, **tables), logsum.score(model, **tables).persons["logsum"].to_numpy()


def log_ratios(plans, theta):
    return features_at(plans.features, theta) @ np.append(theta, 1) - plans.log_q


@pytest.mark.parametrize("seed", range(800, 808))
@pytest.mark.slow
def test_the_sweep_and_the_fitted_values_give_plans_the_same_probabilities(seed):
    sampler, theta, logsums = rich(seed)
    persons, fitted = np.arange(len(logsums)), sampler.fitted(0, 3)
    for own, temperature in (sampler, 1), (sampler, 1 + 1e-13), (fitted, 1):
        drawn = own.draw(theta, temperature, 30, seed, persons)
        for plans in drawn, drawn.sets:
            assert np.abs(log_ratios(plans, theta) - logsums[:, None]).max() < 1e-9
        observed = features_at(drawn.observed, theta) @ np.append(theta, 1)
        assert observed - drawn.observed_log_q == pytest.approx(logsums, abs=1e-9)
    one, other = (own.draw(theta, 1.7, 1, seed, persons).sets.log_q for own in (sampler, fitted))
    assert one == pytest.approx(other, abs=1e-9)


@pytest.mark.parametrize("seed", range(800, 808))
def test_each_proposal_draws_plans_as_often_as_it_says(seed):
    sampler, theta, logsums = rich(seed)
    for own, temperature in (sampler, 1.4), (sampler.fitted(2, 2), 1):
        drawn = own.draw(theta, temperature, 2000, seed, np.arange(len(logsums)))
        ratios = np.exp(log_ratios(drawn, theta) - logsums[:, None])
        assert abs(ratios.mean() - 1) < min(4 * ratios.std() / math.sqrt(ratios.size), 0.1)


@pytest.mark.parametrize("seed", [801, 802])
def test_plans_drawn_from_a_diary_have_its_mean_features_and_covariance(seed):
    sampler, theta, logsums = rich(seed)
    draws = [sampler.draw(theta, 1, 1, own, np.arange(len(logsums))) for own in range(40)]
    members = np.hstack([features_at(drawn.sets.features, theta) for drawn in draws])[..., :-1]
    away = members - features_at(draws[0].observed, theta)[:, None, :-1]
    variances = draws[0].sets.covariance(theta, np.ones(len(logsums))).diagonal()
    assert (np.abs(away.sum(axis=0).mean(axis=0)) <= 4 * np.sqrt(variances / away.shape[1]) + 1e-9).all()
    assert (away**2).mean(axis=1).sum() == pytest.approx(variances.sum(), rel=0.3)


def test_sa_and_rl_find_the_exact_estimate_of_a_curved_utility_on_rounded_diaries_with_gaps():
    case = random_case(3, persons=4)
    model = {
        "day": {"start": "07:00", "end": "10:00", "step": 15},
        "data": {"depart_resolution": 30},
        "parameters": {"b_time": -0.3, "power": 0.7, "b_bus": 0.5, "b_shop": 0.5, "rate": 0.01},
        "modes": {
            "walk": {"time": "12 * skim.km", "utility": "b_time * time ** power"},
            "bus": {"time": "9 + 4 * skim.km", "utility": "b_bus + b_time * time ** power"},
        },
        "activities": {"shop": {"on_start": "b_shop", "per_minute": "rate"}},
    }
    tables = case.tables | {"persons": case.tables["persons"].iloc[np.arange(600) % 4].assign(person=range(600))}
    tables["trips"] = blurred(logsum.simulate(model, **tables).table, 0, mode=0.1)
    exact, start = logsum.estimate(model, **tables).parameters, dict.fromkeys(model["parameters"], 0.0)
    for options in {"method": "sa", "proposal": "fitted", "landmarks": 2}, {"method": "rl", "temperature": 1.1}:
        fit = logsum.estimate(model, params=start, draws=30, **tables, **options).parameters
        assert ((fit["value"] - exact["value"]).abs() < 0.7 * exact["std_error"]).all()
        assert (fit["std_error"] / exact["std_error"]).between(0.8, 1.3).all()


def test_the_noise_of_the_draws_does_not_pass_for_information():
    # No diary has a mode, and the two modes are alike, so only the sum of their weights shows.
    model = {
        "day": {"start": "07:00", "end": "10:00", "step": 30, "travel": "rounded"},
        "data": {"depart_resolution": 0},
        "parameters": {"b_walk": -0.7, "b_bus": -0.5},
        "modes": {name: {"time": 30, "utility": f"b_{name}"} for name in ("walk", "bus")},
        "activities": {"shop": {}},
    }
    tables = random_case(3, persons=100).tables
    tables["trips"] = blurred(logsum.simulate(model, **tables).table, 0, mode=1)
    with pytest.raises(logsum.NoEstimateError):  # on these draws the averaged score has a root
        logsum.estimate(model, method="sa", draws=5, proposal="fixed", seed=1, **tables)
