"""Table models, against enumeration, plain value iteration, the day-plan sweep and Rust's published estimates."""

import itertools
import math
import random

import numpy as np
import pandas as pd
import pytest
from oracle import logsumexp
from random_models import diaries, random_case
from scipy.stats import chi2
from test_enumeration import free_values
from test_estimation import no_estimate, zeros
from test_model_file import faults

import logsum
from logsum.markov import linear, routes


def assert_recovers(folder, start):
    fit = logsum.estimate(folder, params=start)
    truth = pd.Series(folder.document()["parameters"])
    assert ((fit.parameters["value"] - truth) / fit.parameters["std_error"]).abs().max() < 3.5
    assert fit.log_likelihood == pytest.approx(logsum.estimate(folder).log_likelihood, rel=1e-11)


def test_the_trellis_equals_enumeration(example):
    trellis = example("trellis")
    rows, utilities = trellis.table("choices").set_index(["state", "action"]), []
    for actions in itertools.product("ab", repeat=5):
        state, utility = "start", 0
        for action in actions:
            row = rows.loc[state, action]
            state, utility = row["next"], utility + row["gain"] - 0.5 * row["cost"] - 0.8 * row["switch"]
        utilities.append(utility)
    assert logsum.score(trellis).persons["logsum"].tolist() == pytest.approx([logsumexp(utilities)] * 1000, rel=1e-12)


@pytest.mark.parametrize("start", [0, 50, -50])
@pytest.mark.parametrize("name", ["trellis", "bus", "routes"])
def test_true_parameters_are_recovered(example, name, start):
    folder = example(name)
    assert_recovers(folder, dict.fromkeys(zeros(folder), start))


def test_a_value_that_does_not_exist_is_explained(example):
    routes = example("routes")
    assert "does not exist" in faults(routes, params=zeros(routes))
    assert routes.edit("b_link = -0.4", "b_link = 9").run("simulate") == 2


def random_process(seed, kind):
    """Choices as {(state, action): (features, {next: probability})}. States 7 to 9 are ends."""
    rng, choices = random.Random(seed), {}
    for state in range(7):
        for action in rng.sample("abc", rng.randint(2, 3)):
            onward = range(state + 1, 10) if "acyclic" in kind else range(10)
            targets = rng.sample(onward, 1 if "certain" in kind else rng.randint(1, 2))
            chances = [1] if len(targets) == 1 else [0.3, 0.7]
            choices[state, action] = (rng.uniform(1.2, 3), rng.gauss(0, 1)), dict(zip(targets, chances, strict=True))
    return choices


def iterated_values(choices, theta, discount, goal, rounds, start):
    """The values before and after each backup, the last round first."""
    ends = {end: 0 if goal in (None, end) else -math.inf for end in (7, 8, 9)}
    history = [dict.fromkeys(range(7), 0) | ends if start is None else start | ends]
    for _ in range(rounds):
        options = {state: [] for state in range(7)}
        for key in choices:
            options[key[0]].append(q_value(choices, key, theta, discount, history[-1]))
        history.append({s: logsumexp(q) if max(q) > -math.inf else -math.inf for s, q in options.items()} | ends)
    return history[::-1]


def q_value(choices, key, theta, discount, values):
    features, moves = choices[key]
    return theta[0] * features[0] + theta[1] * features[1] + discount * sum(p * values[to] for to, p in moves.items())


def as_model(choices, settings, theta):
    document = {
        "markov": {"utility": "b * choice.x + c * choice.y", "ends": [7, 8, 9]} | settings,
        "parameters": dict(zip("bc", theta, strict=True)),
        "data": {"on_infeasible": "drop"},
    }
    moves = [(*key, to, p) for key, (_, onward) in choices.items() for to, p in onward.items()]
    moves += [(0, next(iter(choices))[1], end, 0) for end in (7, 8, 9)]
    return document, {
        "choices": pd.DataFrame([(*key, *x) for key, (x, _) in choices.items()], columns=["state", "action", "x", "y"]),
        "transitions": pd.DataFrame(moves, columns=["state", "action", "next", "probability"]),
    }


KINDS = {
    "acyclic": {},
    "acyclic, discounted": {"discount": 0.8},
    "discounted": {"discount": 0.9},
    "horizon": {"horizon": 4, "discount": 0.95},
    "certain, horizon": {"horizon": 3},
    "certain": {},
    "undiscounted": {},
}


@pytest.mark.parametrize("goals", [[None], [7, 8, None]])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_every_kind_equals_value_iteration(seed, kind, goals):
    choices, settings, theta = random_process(seed, kind), KINDS[kind], np.array([-1.0, 0.3])
    discount, horizon = settings.get("discount", 1), settings.get("horizon")
    rows = [(*key, goal, period) for key in choices for goal in goals for period in range(horizon or 1)]

    def exact(theta):
        values = {goal: iterated_values(choices, theta, discount, goal, horizon or 400, None) for goal in goals}
        q = np.array([q_value(choices, (s, a), theta, discount, values[goal][t + 1]) for s, a, goal, t in rows])
        feasible = q > -100  # going round for ever only falls towards -inf
        return feasible, q[feasible] - np.array([values[goal][t][s] for s, _, goal, t in rows])[feasible]

    feasible, log_likelihoods = exact(theta)
    observations = pd.DataFrame(rows, columns=["state", "action", "goal", "period"]).assign(person=range(len(rows)))
    document, tables = as_model(choices, settings, theta)
    score = logsum.score(document, observations=observations, **tables)
    assert score.persons["person"].tolist() == np.flatnonzero(feasible).tolist()
    assert score.persons["log_likelihood"].tolist() == pytest.approx(log_likelihoods, abs=1e-9)
    slopes = [(exact(theta + h)[1].sum() - exact(theta - h)[1].sum()) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert score.gradient.tolist() == pytest.approx(slopes, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_simulated_choices_and_standard_errors(kind):
    choices, theta = random_process(5, kind), [-1.0, 0.3]
    document, tables = as_model(choices, KINDS[kind], theta)
    starts = pd.DataFrame({"person": np.arange(6000).repeat(3), "period": 0})
    starts = starts.assign(state=starts["person"] % 3, goal=np.where(starts["person"] % 2, 8, np.nan))
    paths = logsum.simulate(document, observations=starts, seed=1, **tables).observations
    fit = logsum.estimate(document, observations=paths, **tables)
    gap = fit.parameters["value"] - theta
    assert chi2.sf(gap @ np.linalg.inv(fit.covariances["hessian"]) @ gap, 2) > 0.001

    def gradient(change):
        return logsum.score(document, params=fit.parameters["value"] + change, observations=paths, **tables).gradient

    hessian = np.array([(gradient(-h) - gradient(h)) / 2e-5 for h in 1e-5 * np.eye(2)])
    assert np.linalg.inv(fit.covariances["hessian"]) == pytest.approx(hessian, rel=1e-6)
    alone = logsum.simulate(document, observations=starts[starts["person"] >= 5990], seed=1, **tables).observations
    assert alone.to_numpy().tolist() == paths[paths["person"] >= 5990].to_numpy().tolist()


@pytest.mark.parametrize("name", ["bus", "routes"])
def test_every_solver_gives_the_same(example, name, monkeypatch):
    folder = example(name)
    plain = logsum.estimate(folder).parameters
    monkeypatch.setattr(linear, "_ALWAYS_FACTORISED", 0)
    monkeypatch.setattr(routes, "LARGEST_UTILITY", -math.inf)
    pd.testing.assert_frame_equal(logsum.estimate(folder).parameters, plain, rtol=1e-6)


def test_routes_far_below_the_range_of_exp(example):
    routes = example("routes")
    choices, first = routes.table("choices"), routes.table("observations").iloc[0]
    best = {first["goal"]: 0.0}
    for _ in range(40):  # so steep a cost leaves only the quickest route, and the logsum is minus its time
        for state, after, time in choices[["state", "next", "time"]].to_numpy().tolist():
            best[state] = min(best.get(state, math.inf), time + best.get(after, math.inf))
    score = logsum.score(routes, params=zeros(routes) | {"b_time": -1e4})
    assert score.persons["logsum"][0] == pytest.approx(-1e4 * best[first["state"]], abs=1)


def test_a_day_plan_model_written_as_a_table():
    case = random_case(2, steps=8, persons=1)
    oracle, values = case.oracle(), free_values(case)
    plans = oracle.plans(100)
    raised = {name: case.oracle(values | {name: value + 1}).plans(100) for name, value in values.items()}
    # A state is the trips so far. A day's utility is paid by the choice that ends it.
    rows = {(str(plan[:n]), str(plan[n])): {"next": str(plan[: n + 1])} for plan in plans for n in range(len(plan))}
    for plan, utility in plans.items():
        features = {f"x{i}": own[plan] - utility for i, own in enumerate(raised.values())}
        rows[str(plan), "stay home"] = {"next": "end", "base": utility} | features
    choices = pd.DataFrame.from_dict(rows, orient="index").fillna(0).rename_axis(["state", "action"])
    terms = " + ".join(f"b{i} * choice.x{i}" for i in range(len(values)))
    table = {"markov": {"utility": f"choice.base + {terms}"}, "parameters": {f"b{i}": 0 for i in range(len(values))}}
    day = max(plans, key=len)
    path = [(1, str(day[:n]), str(day[n]) if n < len(day) else "stay home") for n in range(len(day) + 1)]
    as_table = logsum.score(
        table, choices=choices, observations=pd.DataFrame(path, columns=["person", "state", "action"])
    )
    as_day = logsum.score(case.model, trips=diaries({100: day}), **case.tables)
    assert len(plans) > 50
    assert as_table.persons["logsum"][0] == pytest.approx(as_day.persons["logsum"][0], rel=1e-12)
    assert as_table.gradient.tolist() == pytest.approx(as_day.gradient[list(values)].tolist(), rel=1e-9, abs=1e-9)


def test_one_step_is_a_multinomial_logit():
    choices = pd.DataFrame({"state": "asked", "action": ["car", "bus", "walk"], "next": "done"})
    observations = pd.DataFrame(
        {"person": range(60), "state": "asked", "action": ["car"] * 30 + ["bus"] * 20 + ["walk"] * 10}
    )
    document = {
        "markov": {"utility": "car * (action == 'car') + bus * (action == 'bus')"},
        "parameters": {"car": 0, "bus": 0},
    }
    fit = logsum.estimate(document, choices=choices, observations=observations)
    assert fit.parameters["value"].tolist() == pytest.approx([math.log(3), math.log(2)])
    assert fit.parameters["std_error"].tolist() == pytest.approx([(1 / 30 + 1 / 10) ** 0.5, (1 / 20 + 1 / 10) ** 0.5])
    assert no_estimate(document, choices=choices, observations=observations[:30]) == (
        "no finite maximum",
        {"car", "bus"},
    )
    document["markov"]["utility"] += " + walk * (action == 'walk')"
    document["parameters"]["walk"] = 0
    assert no_estimate(document, choices=choices, observations=observations) == (
        "not identified",
        {"car", "bus", "walk"},
    )


def test_robust_errors_cluster_by_person(example):
    bus = example("bus")
    once = bus.table("observations")
    single, double = (logsum.estimate(bus, observations=rows).parameters for rows in (once, pd.concat([once, once])))
    assert double["robust_std_error"].tolist() == pytest.approx(single["robust_std_error"].tolist(), rel=1e-6)
    assert double["bhhh_std_error"].tolist() == pytest.approx((single["bhhh_std_error"] / 2**0.5).tolist(), rel=1e-6)


def test_rusts_published_estimates(shared):
    fit = logsum.estimate(shared / "cases/rust-bus")
    assert fit.parameters["value"].tolist() == pytest.approx([10.0750, 2.2930], abs=2e-4)
    assert fit.parameters["bhhh_std_error"].tolist() == pytest.approx([1.582, 0.639], abs=1e-3)
    assert fit.log_likelihood == pytest.approx(-163.584, abs=1e-3)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("choices.csv", "1,keep,1", "0,keep,1", "choices.csv, row 4: state 0, action keep is repeated"),
        ("choices.csv", "1,keep,1", "1,keep,", "is missing or infinite for (state 1, action keep)"),
        ("transitions.csv", "89,keep,89,1", "89,keep,90,1", "has no choices in state 90, though moves lead there"),
        ("transitions.csv", "0,keep,0,0.39", "0,keep,0,1.19", "state 0, action keep: its probabilities sum to 1.8"),
        ("transitions.csv", "0,keep,0,0.39", "0,keep,0,-0.39", "has the probability -0.39"),
        ("transitions.csv", "0,keep,0,", "0,kepe,0,", "action kepe is not among the choices"),
        ("observations.csv", "1,0,keep", "1,0,kepe", 'row 2: there is no action kepe. Did you mean "keep"?'),
        ("observations.csv", "1,0,keep", "1,200,keep", "state 200 is not in the model"),
        ("model.toml", "'replace'", "'replase'", 'Did you mean "replace"?'),
        ("model.toml", "choice.mileage", "choice.milage", 'Did you mean "mileage"?'),
        ("model.toml", "0.9999", "1", "runs in a cycle for ever"),
        ("model.toml", "0.9999", "1.5", "must be 1 or less"),
        ("model.toml", "0.9999", "0.9\nhorizon = 5", 'has no column "period"'),
    ],
)
def test_a_bad_table_is_refused_by_name(example, file, old, new, message):
    assert message in faults(example("bus").edit(old, new, file))


@pytest.mark.parametrize("chance", [1, 0.5])
def test_a_cycle_worth_nothing_is_explained(chance):
    choices = pd.DataFrame([("a", "on", 0), ("b", "back", 0), ("b", "out", 1)], columns=["state", "action", "x"])
    moves = [("a", "on", "b", 1), ("b", "back", "a", 1), ("b", "out", "end", chance), ("b", "out", "other", 1 - chance)]
    message = faults(
        {"markov": {"utility": "b * choice.x"}, "parameters": {"b": -1}},
        choices=choices,
        transitions=pd.DataFrame(moves, columns=["state", "action", "next", "probability"]),
        observations=pd.DataFrame([(1, "a", "on")], columns=["person", "state", "action"]),
    )
    assert "a -> b" in message
    assert "is worth 0" in message
