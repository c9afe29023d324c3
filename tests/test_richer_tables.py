"""Every key of a table model, against plain value iteration, differences, simulation and Swissmetro's maxima."""

import itertools
import math
import runpy

import numpy as np
import pandas as pd
import pytest
from pages import follow
from table_oracle import FORMULAS, PERSONS, Case
from test_estimation import no_estimate
from test_model_file import faults

import logsum
from logsum.api.loading import read_model
from logsum.markov import blocks, linear
from logsum.markov import likelihood as likelihoods
from logsum.markov.problem import ObservedChoices

EVERY = {*FORMULAS, "nests"}
CASES = {
    "every key": Case(1, "exits", EVERY),
    "with a horizon": Case(2, "exits", EVERY | {"horizon"}),
    "acyclic": Case(3, "acyclic exits", EVERY),
    "nested routes": Case(4, "certain", EVERY - {"discount"}),
    "undiscounted": Case(5, "exits", {"utility", "available", "terminal"}),
    "static": Case(8, "static exits", {"utility", "available"}),
    "static and nested": Case(9, "static exits", EVERY),
    "linear routes": Case(6, "certain", set()),
    "paths": Case(7, "certain", {"utility", "terminal", "available", "horizon"}),
}
GOALS = [None, 5, 2]


def every_choice(case):
    """One observation of each choice, for each person, goal and period."""
    rows = itertools.product(PERSONS.values(), GOALS, range(case.horizon or 1), case.choices)
    frame = pd.DataFrame([(*row[:3], *row[3]) for row in rows], columns=["income", "goal", "period", "state", "action"])
    return frame.assign(person=range(len(frame)), weight=1 + frame.index % 3)


def exact_logs(case, values, rows):
    solved = {key: case.solve(values, *key) for key in itertools.product({*PERSONS.values()}, GOALS)}
    keys = zip(rows["income"], rows["goal"], rows["period"], rows["state"], rows["action"], strict=True)
    shares = [
        solved[income, None if goal != goal else int(goal)][t][2].get((s, a), 0) for income, goal, t, s, a in keys
    ]
    return np.array([math.log(share) if share else -math.inf for share in shares])


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_scores_and_derivatives_equal_value_iteration(name, apart, monkeypatch):
    if apart:  # as large models are solved
        monkeypatch.setattr(blocks, "_LARGE_GROUP", 0)
        monkeypatch.setattr(linear, "_ALWAYS_FACTORISED", 0)
    case = CASES[name]
    model, rows = case.model, every_choice(case)
    model["data"]["weight"], values = "weight", model["parameters"]
    observed = ObservedChoices(read_model(model).spec, case.tables | {"observations": rows})
    likelihood, theta, exact = observed.likelihood(), np.array([*values.values()]), exact_logs(case, values, rows)
    kept = exact > -np.inf
    assert (~observed.causes.infeasible).tolist() == kept.tolist()
    terms, steps = likelihood.at(theta), 1e-5 * np.eye(len(theta))
    assert terms.log_likelihoods == pytest.approx(exact[kept], abs=1e-9)

    def slopes(function):
        return np.array([(function(theta + h) - function(theta - h)) / 2e-5 for h in steps]).T

    scores, signed = slopes(lambda at: likelihood.at(at).log_likelihoods), np.cos(np.arange(kept.sum()))
    assert terms.scores() == pytest.approx(scores, abs=1e-7)
    assert terms.gradient(signed) == pytest.approx(signed @ scores, abs=1e-6)
    weights = rows["weight"][kept] / rows["weight"][kept].mean()
    assert observed.score(theta).gradient == pytest.approx(weights @ scores, rel=1e-6, abs=1e-6)
    hessian = -slopes(lambda at: likelihood.evaluate(at).gradient)
    assert likelihood.information(theta, hessian, True).hessian == pytest.approx(hessian, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_solve_equals_value_iteration(name):
    case, persons = CASES[name], pd.DataFrame({"person": [*PERSONS], "income": [*PERSONS.values()]})
    starts = pd.DataFrame({"person": ["p", "q"], "state": 0, "period": 0})
    solved = logsum.solve(case.model, goals=[5, 2], persons=persons, observations=starts, **case.tables)
    assert ("person" in solved.values, "period" in solved.policy) == (bool(case.keys), bool(case.horizon))
    assert set(solved.values.get("person", "p")) <= {"p", "q"}
    assert solved.stationary is None
    found = {
        key: case.solve(case.model["parameters"], PERSONS[key[0]], key[1]) for key in itertools.product("pq", GOALS)
    }

    def exact(table, part, *keys):
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        places = [
            (found[row.get("person", "p"), row["goal"]][row.get("period", 0)], *map(row.get, keys)) for row in rows
        ]
        return pytest.approx([own[part][key[0] if part == 0 else tuple(key)] for own, *key in places], abs=1e-9)

    assert solved.values["value"].tolist() == exact(solved.values, 0, "state")
    assert solved.policy["q"].tolist() == exact(solved.policy, 1, "state", "action")
    assert solved.policy["probability"].tolist() == exact(solved.policy, 2, "state", "action")


@pytest.mark.parametrize("name", CASES)
def test_flows_equal_simulated_counts_in_any_order_of_rows(name):
    case, person = CASES[name], np.arange(6000).repeat(2)
    starts = pd.DataFrame({"person": person, "state": person % 2, "income": 1 + person % 5 // 3, "period": 0})
    tables = case.tables | {"observations": starts.assign(goal=np.where(person % 3, np.nan, 2))}
    paths, solved = logsum.simulate(case.model, **tables).observations, logsum.solve(case.model, **tables)
    expected = solved.flows.groupby(["state", "action"])["expected"].sum()
    counts = paths.groupby(["state", "action"]).size().reindex(expected.index, fill_value=0)
    assert ((counts - expected).abs() <= 4.5 * np.sqrt(expected)).all()
    assert expected.sum() >= 4000
    shuffled = {name: table.sample(frac=1, random_state=1) for name, table in tables.items()}
    again = logsum.simulate(case.model, **shuffled).observations.sort_values("person", kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(again, paths)


def test_welfare_sums_episodes_and_totals_over_choices():
    case = CASES["acyclic"]
    starts = pd.DataFrame({"person": [1, 2], "state": [0, 1], "income": [1.0, 2.0], "w": [2, 3]})
    model, tables = case.model, case.tables | {"observations": starts}
    model["data"]["weight"] = "w"
    scenario = {"markov": {"utility": "inherited - (action == 'a')"}}
    found = logsum.welfare(model, scenario, money=-1, totals={"a": "action == 'a'"}, **tables)
    exact = [case.solve(model["parameters"], income, None)[0][0][state] for state, income in ((0, 1), (1, 2))]
    assert found.persons["base"].tolist() == pytest.approx(exact)
    flows = logsum.solve(model, **tables).flows
    assert found.totals.at[0, "base"] == pytest.approx(flows.query("action == 'a'")["expected"].sum())
    assert found.totals.at[0, "scenario"] < -found.total < found.totals.at[0, "base"]


@pytest.mark.parametrize("name", ["acyclic", "with a horizon", "nested routes", "paths"])
def test_observed_episodes_are_found_in_any_order(name):
    case, person = CASES[name], np.arange(60)
    starts = pd.DataFrame({"person": person, "state": person % 3, "income": 1.0, "period": 0})
    paths = logsum.simulate(case.model, observations=starts, **case.tables).observations
    if name != "acyclic":  # three episodes a person
        paths["person"] //= 3
    expected = logsum.solve(case.model, observations=starts, **case.tables).flows
    found = logsum.solve(case.model, observations=paths.sample(frac=1, random_state=1), **case.tables).flows
    pd.testing.assert_frame_equal(found, expected)


def test_a_static_logit_has_an_episode_in_each_row():
    choices = pd.DataFrame({"state": [1, 1, 2, 2], "action": [*"abab"], "x": [0, 1, 0, 2]})
    rows = pd.DataFrame({"person": [7, 7, 7, 8], "state": [1, 2, 2, 1], "action": [*"abab"]})
    model, tables = (
        {"markov": {"utility": "b * choice.x"}, "parameters": {"b": 1}},
        {"choices": choices, "observations": rows},
    )
    charge = {"markov": {"utility": "inherited - 1"}}
    assert logsum.welfare(model, charge, money=-1, **tables).persons["change"].tolist() == pytest.approx([-3, -1])
    by_state = logsum.welfare(model, charge, money=-1, by="state", **tables).segments
    assert by_state["total"].tolist() == pytest.approx([-4, -2, -2])
    assert logsum.simulate(model, **tables).observations["state"].tolist() == [1, 2, 2, 1]
    measures = logsum.validate(model, by="state", holdout=0, **tables).measures.query("category == 'b'")
    assert measures["model"].tolist()[1:] == pytest.approx([1 / (1 + math.exp(-x)) for x in (1, 2)])
    assert "needs a horizon" in faults({"markov": {"utility": "period"}}, **tables)
    assert logsum.score(
        {"markov": {"utility": "period * choice.x"}, "parameters": {"period": 1}}, **tables
    ).gradient.size


def test_the_stationary_distribution_is_the_policys_own(example):
    bus = example("bus")
    solved = logsum.solve(bus)
    moves = solved.policy.merge(bus.table("transitions"), on=["state", "action"])
    shares = solved.stationary.set_index("state")["probability"]
    onward = moves["state"].map(shares) * moves["probability_x"] * moves["probability_y"]
    assert onward.groupby(moves["next"]).sum().tolist() == pytest.approx(shares.tolist(), abs=1e-13)
    assert shares.sum() == pytest.approx(1)
    assert b"Dots are the observed shares" in solved.files()["report.html"]


def recovers(model, truth, tables, start, **options):
    paths = logsum.simulate(model | {"parameters": truth}, seed=2, **tables).observations
    fit = logsum.estimate(model | {"parameters": start}, **tables | {"observations": paths}, **options)
    errors = fit.parameters["robust_std_error"]
    assert ((fit.parameters["value"] - pd.Series(truth)) / errors).abs().max() < 3.5
    return errors


def test_a_discount_is_recovered_only_where_it_is_identified(example):
    bus = example("bus")
    tables = {name: bus.table(name) for name in ("choices", "transitions", "observations")}
    model = {"markov": {"utility": "-rc if action == 'replace' else -0.01 * cost * state", "discount": "beta"}}
    truth = {"rc": 4.0, "cost": 2.0, "beta": 0.9}
    tables["observations"] = pd.DataFrame({"person": np.arange(1000).repeat(100), "state": 0})
    assert recovers(model, truth, tables, dict.fromkeys(truth, 0))["beta"] < 0.05
    # Where both actions lead to the same state, the future cannot matter.
    tables["transitions"] = tables["choices"].assign(next=(tables["choices"]["state"] + 1) % 90, probability=1)
    tables["observations"] = bus.table("observations")
    assert no_estimate(model | {"parameters": truth}, **tables) == ("not identified", {"beta"})


def test_a_scale_that_varies_by_link_is_recovered(example):
    routes = example("routes")
    choices, model = routes.table("choices"), routes.document()
    states = choices.groupby("state", as_index=False).size()
    model = {"markov": model["markov"] | {"scale": "exp(omega * (state.size - 4))"}}
    truth, tables = routes.document()["parameters"] | {"omega": -0.2}, {"choices": choices, "states": states}
    assert (
        recovers(model, truth, tables | {"observations": routes.table("observations")}, dict.fromkeys(truth, 0))[
            "omega"
        ]
        < 0.05
    )


@pytest.mark.parametrize("method", ["exact", "sa"])
def test_a_linear_model_written_otherwise_has_the_same_maximum(example, method):
    trellis = example("trellis")
    linear_fit = logsum.estimate(trellis, method=method).parameters.loc["b_cost"]
    trellis.edit("b_cost * ", "-exp(log_cost) * ").edit("b_cost = -0.5", f"log_cost = {math.log(0.5)}")
    fit = logsum.estimate(trellis, method=method).parameters.loc["log_cost"]
    assert -math.exp(fit["value"]) == pytest.approx(linear_fit["value"], rel=1e-4)
    assert math.exp(fit["value"]) * fit["std_error"] == pytest.approx(linear_fit["std_error"], rel=1e-3)


def test_weights_count_as_repeats_and_a_weight_of_0_as_absence(example):
    trellis = example("trellis")
    rows = trellis.table("observations").query("person <= 90")
    repeated = pd.concat([rows[rows["person"] % 3 > n].eval(f"person = person + {100 * n}") for n in (0, 1)])
    plain = logsum.estimate(trellis, observations=repeated)
    trellis.edit("[data]", '[data]\nweight = "w"')
    fit = logsum.estimate(trellis, observations=rows.assign(w=rows["person"] % 3))
    assert fit.parameters["value"].tolist() == pytest.approx(plain.parameters["value"].tolist())
    assert (fit.persons, fit.dropped, fit.log_likelihood) == (60, 0, pytest.approx(plain.log_likelihood * 60 / 90))
    assert "differs between the rows of one person" in faults(trellis, observations=rows.assign(w=rows.index))


def test_broken_routes_are_counted_by_cause_in_any_order(example):
    routes = example("routes")
    rows = routes.table("observations")
    first, second = (rows.index[rows["person"] == person] for person in rows["person"].value_counts().index[[40, 41]])
    broken = rows.drop([first[2], second[-1]])
    for table in (broken, broken.sample(frac=1, random_state=1)):
        causes = logsum.check(routes, observations=table).dropped_by_cause
        assert causes == {"a route jumps between states": 1, "a route stops short of its goal": 1}
    together = rows.assign(person=rows["person"] // 3).sample(frac=1, random_state=1)
    logsums = [logsum.score(routes, observations=table).persons["logsum"].sum() for table in (rows, together)]
    assert logsums[1] == pytest.approx(logsums[0])
    assert "Ends: at " in repr(logsum.check(routes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"markov": {"ends": [5]}}, "has no choices in state 6"),
        ({"markov": {"ends": [5, 6, 66]}}, 'markov.ends: there is no state "66"'),
        ({"markov": {"scale": "spread - state.z"}}, "markov.scale: at these parameter values it is -"),
        ({"markov": {"discount": "patience * 3"}}, "it is 1.5. It must be from 0 to 1"),
        ({"markov": {"utility": "log(b) * choice.x"}}, "it is missing or undefined for (state"),
        ({"markov": {"terminal": "goal.z"}}, "goal.z cannot be read here"),
        ({"markov": {"available": "person.age > 3"}}, 'has no column "age"'),
        ({"nests": {"pair": {"actions": ["a", "e"]}}}, 'there is no action "e"'),
        ({"nests": {"other": {"actions": ["a"], "scale": 1}}}, "a is in pair too"),
        ({"parameters": {"within": 0}}, "nests.pair.scale: at these parameter values it is 0"),
    ],
)
def test_a_bad_key_is_refused_by_name(changes, message):
    case = CASES["every key"]
    assert message in faults({"extends": case.model} | changes, observations=every_choice(case), **case.tables)


def test_swissmetros_maxima(shared, tmp_path):
    runpy.run_path(str(shared / "tools/make_swissmetro.py"))["make"](tmp_path)
    plain, nested = (logsum.estimate(tmp_path / f"{name}.toml") for name in ("logit", "nested"))
    assert [plain.log_likelihood, nested.log_likelihood] == pytest.approx([-5331.252, -5236.900], abs=1e-3)
    assert plain.parameters["value"].tolist() == pytest.approx([-0.7012, -0.1546, -1.2779, -1.0838], abs=1e-4)
    assert nested.parameters["value"].tolist() == pytest.approx([-0.5119, -0.1672, -0.8987, -0.8567, 0.4868], abs=1e-4)
    assert "likelihood ratio" in repr(logsum.compare(plain, nested))


@pytest.mark.parametrize("page", ["engine-demand", "route-choice", "swissmetro"])
def test_a_walk_through_can_be_followed(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if page == "swissmetro":
        survey = pd.read_csv(request.getfixturevalue("shared") / "data/swissmetro/swissmetro.csv.gz")
        survey.to_csv("swissmetro.dat", sep="\t", index=False)
    assert follow(f"docs/{page}.md") == []


def test_turns_give_the_logit_over_paths():
    # A square at 60 degrees north, where a degree east is half as long: 1 to 4 by way of 2, or of 3.
    nodes = pd.DataFrame({"osmid": [1, 2, 3, 4], "x": [10, 10.002, 10, 10.004], "y": [60, 60, 60.001, 60.001]})
    links = pd.DataFrame({"u": [1, 2, 1, 3], "v": [2, 4, 3, 4], "key": 0, "length": [1, 2, 3, 1.5]})
    network = logsum.turns(links.set_index(["u", "v", "key"]), nodes.set_index("osmid"), zones=[1, 4], degrees=True)
    assert network["choices"]["angle"][:2].tolist() == pytest.approx([45, -90], abs=0.1)
    model = {"markov": {"utility": "-choice.length - 0.25 * choice.left"}}
    trip = pd.DataFrame({"person": [1], "state": "from 1", "goal": "to 4"})
    flows = logsum.solve(model, observations=trip, **network).flows.groupby("action")["expected"].sum()
    assert flows["2-4-0"] == pytest.approx(1 / (1 + math.exp(3.25 - 4.5)))
    with pytest.raises(logsum.InputError, match="no link has the node 9"):
        logsum.turns(links, zones=[9])


def test_many_goals_are_fitted_on_a_sample_first(example, monkeypatch):
    routes = example("routes")
    rows = routes.table("observations").assign(pace=lambda frame: 1 + frame["person"] % 7 / 100)
    model = {"extends": routes.document(), "markov": {"utility": "(inherited) * person.pace", "discount": 0.99}}
    tables = {"observations": rows, "choices": routes.table("choices")}
    together = logsum.estimate(model, **tables).parameters
    monkeypatch.setattr(blocks, "_LARGE_GROUP", 0)
    monkeypatch.setattr(likelihoods, "_SECONDS_TO_WARM_UP", 0)
    assert len(ObservedChoices(read_model(model).spec, tables).likelihood().warm_ups()) == 1
    pd.testing.assert_frame_equal(logsum.estimate(model, **tables).parameters, together, rtol=1e-6)
