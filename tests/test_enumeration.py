"""The sweep, the matching and the draws against a list of every feasible plan."""

import math
import random
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import slow_after
from oracle import logsumexp, minutes
from random_models import diaries, random_case
from scipy.stats import chi2

import logsum
from logsum.dayplan.sweep import engine, schedule
from logsum.dayplan.sweep.solver import Solver


def observed_case(seed, values=None, **sizes):
    """A random model, everyone's feasible plans, and one of them as each person's diary."""
    case, rng = random_case(seed, **sizes), random.Random(seed)
    oracle = case.oracle(values)
    plans = {person: oracle.plans(person) for person in oracle.persons}
    return case, plans, {person: rng.choice(list(own)) for person, own in plans.items() if own}


def assert_scores_match(case, plans, chosen, values=None):
    score = logsum.score(case.model, params=values, trips=diaries(chosen), **case.tables)
    logsums = [logsumexp(list(plans[person].values())) for person in chosen]
    utilities = [plans[person][plan] for person, plan in chosen.items()]
    assert score.persons["person"].tolist() == list(chosen)
    assert score.persons["logsum"].tolist() == pytest.approx(logsums, rel=1e-11, abs=1e-11)
    assert score.persons["log_likelihood"].tolist() == pytest.approx(
        np.subtract(utilities, logsums), rel=1e-9, abs=1e-9
    )
    assert set(score.infeasible["kind"]) <= {"no feasible plan at all"}
    return score


def plan_features(case, values, names, plans):
    """Utility is linear, so a feature is what one more unit of its parameter adds."""
    raised = [case.oracle(values | {name: values[name] + 1}) for name in names]
    return {
        person: np.array([list(oracle.plans(person).values()) for oracle in raised]).T - np.c_[list(own.values())]
        for person, own in plans.items()
        if own
    }


def free_values(case, factor=1.0):
    values = {name: value for name, value in case.model["parameters"].items() if not isinstance(value, dict)}
    curves = {"by_clock[07:30]": 0.01, "by_clock[10:15]": 0.015, "by_length[0]": 0.02, "by_length[100]": -0.01}
    return {name: factor * value for name, value in (values | curves).items()}


@pytest.mark.parametrize("seed", slow_after(20, range(40)))
def test_logsums_equal_enumeration(seed):
    assert_scores_match(*observed_case(seed))


@cache
def features_of(seed):
    case, plans, _ = observed_case(seed, values := free_values(random_case(seed)), steps=7, persons=3)
    return plan_features(case, values, values, plans)


@pytest.mark.parametrize("factor", [1, 30, 3000])
@pytest.mark.parametrize("seed", slow_after(3, range(100, 105)))
def test_gradient_equals_enumeration_at_any_size(seed, factor):
    values = free_values(random_case(seed), factor)
    case, plans, chosen = observed_case(seed, values, steps=7, persons=3)
    score = assert_scores_match(case, plans, chosen, values)
    gradient = 0
    for person, features in features_of(seed).items():
        utilities = np.array(list(plans[person].values()))
        shares = np.exp(utilities - logsumexp(utilities))
        gradient += features[list(plans[person]).index(chosen[person])] - shares @ features
    assert score.gradient[list(values)].tolist() == pytest.approx(gradient, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("seed", range(200, 206))
def test_gradient_equals_finite_differences_on_longer_days(seed):
    case = random_case(seed, steps=24, persons=40)
    tables = case.tables | {"trips": logsum.simulate(case.model, **case.tables).trips}
    values = free_values(case)
    gradient = logsum.score(model := logsum.load(case.model, **tables)).gradient
    for name, value in values.items():
        up, down = (logsum.score(model, params={name: value + h}).log_likelihood for h in (1e-6, -1e-6))
        assert gradient[name] == pytest.approx((up - down) / 2e-6, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("seed", slow_after(4, range(300, 310)))
@pytest.mark.slow
def test_every_way_of_batching_gives_the_same(seed, monkeypatch):
    case = random_case(seed, steps=14, persons=150)
    case.model["activities"]["work"]["max_times"] = 1
    monkeypatch.setattr(schedule, "_GROUPS_A_TAIL", (math.inf, math.inf))
    tables = case.tables | {"trips": logsum.simulate(case.model, **case.tables).trips}
    plain = logsum.score(case.model, **tables)
    for setting in (
        (engine, "_WORKSPACE_BYTES", 0),
        (engine, "_CHUNK_BYTES", 3000),
        (schedule, "_GROUPS_A_TAIL", (0, 0)),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(*setting)
            score, trips = logsum.score(case.model, **tables), logsum.simulate(case.model, **case.tables).trips
        assert score.persons["logsum"].tolist() == pytest.approx(plain.persons["logsum"].tolist(), rel=1e-12, abs=1e-12)
        assert score.gradient.tolist() == pytest.approx(plain.gradient.tolist(), rel=1e-9, abs=1e-8), setting
        pd.testing.assert_frame_equal(trips, tables["trips"])


def tiny_model(activities, steps=9):
    model = {
        "day": {"start": "00:00", "end": f"{steps}:00", "step": 60, "travel": "rounded"},
        "parameters": {"b": -1.0},
        "modes": {"walk": {"time": 60, "utility": "b"}},
        "activities": activities,
    }
    skims = pd.DataFrame({"origin": [1], "destination": [1]})
    return model, {
        "zones": pd.DataFrame({"zone": [1]}),
        "skims": skims,
        "persons": pd.DataFrame({"person": [1], "home": [1]}),
    }


@pytest.mark.parametrize(
    ("activities", "needs_logs"),
    [
        ({"shop": {"on_start": -999}}, False),
        ({"shop": {"per_minute": "-20 * (t > 200)"}}, False),
        ({"shop": {"on_start": -999, "min_times": 1}}, True),
        # The best day dips below the least float, climbs past the greatest, and dips again.
        ({"shop": {"on_start": -800, "per_minute": "0 if t > 3000 else 1.3"}, "home": {"on_start": -800}}, True),
    ],
)
def test_underflow_is_told_harmless_from_harmful(activities, needs_logs, monkeypatch):
    from oracle import Oracle

    model, tables = tiny_model(activities | {"home": {"on_start": -800} if needs_logs else {}}, 30 if needs_logs else 9)
    model["activities"]["shop"]["max_times"], model["activities"]["home"]["loop"] = 1, 0
    model["modes"]["walk"]["available"] = "purpose == 'shop' or t > 1500" if needs_logs else True
    plans = Oracle(model, **tables).plans(1)
    attempts, attempt = [], Solver._attempt
    monkeypatch.setattr(Solver, "_attempt", lambda *args, logs: (attempts.append(logs), attempt(*args, logs))[1])
    score = logsum.score(model, trips=diaries({1: next(iter(plans))}), **tables)
    assert score.persons["logsum"][0] == pytest.approx(logsumexp(list(plans.values())), rel=1e-12)
    assert any(attempts) == needs_logs


@pytest.mark.parametrize("factor", [1, 1500])
@pytest.mark.parametrize("seed", range(400, 406))
def test_simulated_frequencies_are_the_exact_probabilities(seed, factor):
    case, copies = random_case(seed, steps=8, persons=3), 20_000
    # Every minute of the day gains the same, which changes no probability but overflows exp.
    for table in case.model["activities"].values():
        table["per_minute"] += f" + {(factor - 1) / 100}"
    for table in case.model["modes"].values():
        table["utility"] = f"{table.get('utility', 0)} + {(factor - 1) / 100} * (time + slack)"
    oracle = case.oracle()
    person, plans = max(((person, oracle.plans(person)) for person in oracle.persons), key=lambda pair: len(pair[1]))
    crowd = case.tables["persons"].set_index("person").loc[[person] * copies].assign(person=range(copies))
    trips = logsum.simulate(case.model, seed=seed, **case.tables | {"persons": crowd}).trips
    days = dict.fromkeys(range(copies), ())
    for who, depart, *rest, arrive in trips.to_numpy(object).tolist():
        days[who] += ((minutes(depart), *rest, minutes(arrive)),)
    seen, total = Counter(days.values()), logsumexp(list(plans.values()))
    assert seen.keys() <= plans.keys()
    expected, counts = np.array([(copies * math.exp(utility - total), seen[plan]) for plan, utility in plans.items()]).T
    rare = expected < 5
    expected, counts = (np.append(cells[~rare], cells[rare].sum() + 1) for cells in (expected, counts))
    assert chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1) > 1e-4


@pytest.mark.parametrize("seed", range(500, 520))
def test_diaries_get_the_nearest_feasible_plan(seed):
    case, plans, chosen = observed_case(seed, persons=6)
    rng = random.Random(seed)
    shift = case.model["data"]["max_shift"] = rng.choice([0, 20, 45, 60])
    reported, nearest = {}, {}
    for person, plan in chosen.items():
        times = sorted(max(420, trip[0] + rng.choice([0, 0, -15, 15, -31, 40, 70])) for trip in plan)
        reported[person] = [(time, *trip[1:]) for time, trip in zip(times, plan, strict=True)]
        fitting = [
            (sum(gap**2 for gap in gaps), [trip[0] for trip in other])
            for other in plans[person]
            if [trip[1:5] for trip in other] == [trip[1:5] for trip in plan]
            and max(gaps := [abs(trip[0] - time) for trip, time in zip(other, times, strict=True)], default=0) <= shift
        ]
        if fitting:
            nearest[person] = min(fitting)[1]
    result = logsum.check(case.model, trips=diaries(reported), **case.tables)
    assert set(result.infeasible["person"]) == plans.keys() - nearest.keys()
    for person, departures in nearest.items():
        assert [minutes(text) for text in result.plans.loc[result.plans["person"] == person, "depart"]] == departures
