"""Welfare, scenarios and expected travel, against enumeration, closed forms and a bootstrap."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle, logsumexp
from random_models import random_case

import logsum
from logsum import InputError
from logsum.cli.main import main

PEAK = "(clock('07:00') <= t < clock('09:00'))"


def charge(amount):
    return {"define": {"charge": f"{amount} * {PEAK}"}, "modes": {"car": {"utility": "inherited + cost * charge"}}}


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    model = logsum.example("grid", tmp_path_factory.mktemp("city"), persons=2000, zones=12, step=30)
    return model, logsum.estimate(model)


def expected_trips(oracle, person, plans):
    """Each trip with its plan's probability."""
    top = logsumexp(list(plans.values()))
    return [(trip, math.exp(utility - top)) for plan, utility in plans.items() for trip in plan]


@pytest.mark.parametrize("seed", range(8))
def test_changes_trips_and_totals_equal_enumeration(seed):
    case = random_case(seed)
    case.tables["persons"]["expansion"] = [3, 1, 4, 1.5, 9]
    case.model["data"]["weight"] = "expansion"
    extra = "held * skim.km * peak - purpose_is_shop"
    changes = {
        "define": {"purpose_is_shop": "purpose == 'shop'"},
        "modes": {"bus": {"utility": f"inherited - ({extra})"}},
    }
    whole = case.model | {
        "define": case.model["define"] | changes["define"],
        "modes": case.model["modes"]
        | {"bus": case.model["modes"]["bus"] | {"utility": f"{case.model['modes']['bus']['utility']} - ({extra})"}},
    }
    total = "skim.km * person.age * (mode == 'bus') + (purpose == 'work') * t / 60"
    found = logsum.welfare(
        case.model, changes, money="-held / person.income", by="sex", totals={"x": total}, **case.tables
    )
    people, sums, changed = case.tables["persons"].set_index("person"), Counter(), {}
    for side, oracle in (("base", case.oracle()), ("scenario", Oracle(whole, **case.tables))):
        for person, row in people.iterrows():
            if not (plans := oracle.plans(person)):
                continue
            changed.setdefault(person, []).append(logsumexp(list(plans.values())))
            for (t, origin, destination, mode, purpose, _), share in expected_trips(oracle, person, plans):
                km = oracle.skims[origin, destination]["km"]
                for segment in ("all", row["sex"]):
                    sums[side, segment, mode, f"{t // 60:02}:00"] += row["expansion"] * share
                    value = km * row["age"] * (mode == "bus") + (purpose == "work") * t / 60
                    sums[side, segment] += row["expansion"] * share * value
    money = [(after - before) * people.at[person, "income"] / 0.7 for person, (before, after) in changed.items()]
    assert found.persons["person"].tolist() == list(changed)
    assert found.persons["change"].tolist() == pytest.approx(money, abs=1e-10)
    assert found.total == pytest.approx(people.loc[list(changed), "expansion"] @ np.array(money), abs=1e-9)
    for side in ("base", "scenario"):
        wanted = [sums[side, row.segment, row.mode, row.hour] for row in found.travel.itertuples()]
        assert found.travel[side].tolist() == pytest.approx(wanted, abs=1e-10)
        assert found.totals[side].tolist() == pytest.approx([sums[side, own] for own in found.totals["segment"]])


def test_a_scenario_equal_to_the_base_changes_nothing_exactly(city):
    model, fit = city
    shuffled = pd.read_csv(model.parent / "persons.csv").sample(frac=1, random_state=1)
    for scenario, tables in ((model, None), ({}, {"persons": shuffled})):
        found = logsum.welfare(model, scenario, money="cost", params=fit, by="worker", scenario_tables=tables)
        assert (found.persons["change"] == 0).all()
        assert found.total == 0
    assert found.interval == pytest.approx((0, 0), abs=1e-6)
    same = logsum.welfare(model, model, money="cost", params=fit)
    assert same.interval == (0, 0)
    assert (same.travel["change"] == 0).all()


def test_a_small_charge_costs_the_charge_times_the_charged_trips(city):
    model, fit = city
    totals = {"charged": f"{PEAK} * (mode == 'car')", "revenue": "charge * (mode == 'car')"}
    found = logsum.welfare(model, charge(0.01), money="cost", params=fit, totals=totals)
    table = found.totals.set_index("name")
    assert table.at["charged", "base"] > 100
    assert found.total == pytest.approx(-0.01 * table.at["charged", "base"], rel=1e-4)
    assert found.total == pytest.approx(-0.01 * table.loc["charged", ["base", "scenario"]].mean(), rel=1e-8)
    assert table.at["revenue", "scenario"] == pytest.approx(0.01 * table.at["charged", "scenario"])
    assert math.isnan(table.at["revenue", "base"])


@pytest.mark.parametrize(
    "scenario", [charge(400), {"modes": {"bus": {"utility": "inherited - 0.3 * time_transit * time"}}}]
)
def test_the_interval_agrees_with_a_parametric_bootstrap(city, scenario):
    from scipy.stats import qmc

    from logsum.api.loading import read_model
    from logsum.dayplan.observed import ObservedDays

    model, fit = city
    covariance = fit.covariances["hessian"] / 4  # as from four times the diaries, so that no draw has a cost above 0
    results = fit.to_dict()
    results["covariance"]["hessian"] = covariance.to_numpy().tolist()
    persons = pd.read_csv(model.parent / "persons.csv")[:40]
    money = "cost * (1 + person.worker)"
    found = logsum.welfare(model, scenario, money=money, params=results, persons=persons)
    trips = logsum.simulate(model, persons=persons).trips
    sides = [ObservedDays(read_model(own, model).spec, {"persons": persons, "trips": trips}) for own in ({}, scenario)]

    def logsums(side, theta):
        return side.score(theta).logsums

    mean = fit.parameters.loc[covariance.index, "value"]
    draws = qmc.MultivariateNormalQMC(mean, covariance, rng=1).random(512)
    prices = draws[:, [covariance.index.get_loc("cost")]] * (1 + persons["worker"].to_numpy())
    totals = [
        ((logsums(sides[1], t) - logsums(sides[0], t)) / -price).sum() for t, price in zip(draws, prices, strict=True)
    ]
    low, high = np.quantile(totals, [0.025, 0.975])
    assert found.interval == pytest.approx((low, high), abs=0.08 * (high - low))
    assert found.segments.at[0, "std_error"] == pytest.approx(np.std(totals), rel=0.15)


def test_a_ratio_has_fiellers_interval(city):
    model, fit = city
    names = ["time_car", "cost"]
    (a, b), ((aa, ab), (_, bb)) = (
        fit.parameters.loc[names, "value"],
        fit.covariances["hessian"].loc[names, names].to_numpy(),
    )
    z2 = 1.959964**2
    ends = 60 * np.sort(np.roots([b * b - z2 * bb, -2 * (a * b - z2 * ab), a * a - z2 * aa]))
    ratios = {"time": "60 * time_car / cost", "own": "60 * time_car * (1 + person.worker) / cost"}
    found = logsum.welfare(model, {}, money="cost", params=fit, ratios=ratios, by="worker").ratios
    for row in (fit.ratio(ratios["time"]), found.iloc[0], found.iloc[2]):
        assert row[["value", "low", "high"]].tolist() == pytest.approx([60 * a / b, *ends], rel=1e-6)
    assert found.iloc[3][["low", "high"]].tolist() == pytest.approx(2 * ends, rel=1e-6)


def test_money_that_cannot_be_told_from_zero_gives_no_ends(city):
    model, fit = city
    results = fit.to_dict()
    results["parameters"]["cost"]["value"] = -1e-5
    found = logsum.welfare(model, charge(100), money="cost", params=results)
    assert found.total < 0
    assert np.isnan(found.interval).all()
    assert "cannot tell the utility of money from 0" in repr(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": {"cost": 0}}, "cost is 0 for everyone.*below 0"),
        ({"params": {"cost": 0.002}}, "cost is 0.002 for everyone"),
        ({"money": "cost * person.worker"}, "for person .*below 0"),
        ({"money": "cost / person.work_minutes"}, "is missing for person"),
        ({"money": "cots"}, 'money: unknown name "cots". Did you mean "cost"'),
        ({"money": "cost * skim.km"}, "skim.km cannot be read here"),
        ({"params": {"cots": -1}}, 'neither model has a parameter "cots"'),
        ({"by": "wroker"}, 'by wroker: .*Did you mean "worker"'),
        ({"totals": {"x": "mode == 'cra'"}}, "total.x: mode is never 'cra'"),
        ({"totals": {"x": "person.work_minutes"}}, "total: for trips by .* is missing or infinite for person"),
        ({"ratios": {"x": "1 / (cost - cost)"}}, "ratio.x: .* A ratio must be finite"),
        ({"scenario": {"day": {"step": 60}}}, "must agree.*step = 30.*step = 60"),
        ({"scenario": {"modes": {"tram": {"time": "inherited"}}}}, "scenario: modes.tram.time: uses inherited"),
        ({"scenario": {"modes": {"car": {"utilty": "0"}}}}, 'scenario: modes.car.utilty: unknown key'),
        ({"scenario": {"activities": {"work": {"can_start": "zone != 1"}}}}, "not in the scenario .no feasible plan"),
    ],
)  # fmt: skip
def test_refusals(city, arguments, message):
    with pytest.raises(InputError, match=message):
        logsum.welfare(**{"base": city[0], "scenario": {}, "money": "cost"} | arguments)


def test_persons_without_a_plan(grid):
    persons = grid.table("persons")[:30]
    stuck = persons.index[persons["worker"] == 1][0]
    broken = persons.assign(work_minutes=persons["work_minutes"].mask(persons.index == stuck, 1400))
    dropping = grid.document()
    dropping["data"]["on_infeasible"] = "drop"
    with pytest.raises(InputError, match=f"person {stuck + 1}: feasible in one model, but not in the base"):
        logsum.welfare(dropping, {}, money="cost", persons=broken, scenario_tables={"persons": persons})
    with pytest.raises(logsum.InfeasibleError):
        logsum.welfare(grid, {}, money="cost", persons=broken)
    found = logsum.welfare(dropping, charge(100), money="cost", persons=broken)
    assert (len(found.persons), found.dropped) == (29, 1)
    with pytest.raises(InputError, match="only the base has person 30"):
        logsum.welfare(grid, {}, money="cost", persons=persons, scenario_tables={"persons": persons[:29]})


def test_the_command_with_a_scenario_file_in_another_folder(city, tmp_path, open_page):
    model, fit = city
    fit.save(tmp_path / "fit")
    (tmp_path / "policy").mkdir()
    zones = pd.read_csv(model.parent / "zones.csv")
    zones.assign(parking=zones["parking"] + 50).to_csv(tmp_path / "policy/zones.csv", index=False)
    (tmp_path / "policy/dear.toml").write_text(f'extends = "{model.as_posix()}"\n[data]\nzones = "zones.csv"\n')
    options = [
        "--money",
        "cost",
        "--params",
        tmp_path / "fit",
        "--by",
        "work_minutes:3",
        "--total",
        "car=mode == 'car'",
    ]
    assert main(list(map(str, ["welfare", model, tmp_path / "policy/dear.toml", *options, "--out", tmp_path]))) == 0
    persons, results = pd.read_csv(tmp_path / "welfare.csv"), json.loads((tmp_path / "welfare.json").read_text())
    assert list(persons) == ["person", "base", "scenario", "change"]
    assert results["low"] < results["total"] == pytest.approx(persons["change"].sum())
    assert results["total"] < results["high"] < 0
    assert sum(row["total"] for row in results["segments"][1:]) == pytest.approx(results["total"])
    assert -50 * results["totals"][0]["base"] < results["total"] < -50 * results["totals"][0]["scenario"]
    assert "95% interval" in open_page(tmp_path / "report.html").inner_text("dl")
    given = logsum.welfare(model, tmp_path / "policy/dear.toml", money="cost", params=fit, zones=zones)
    assert given.total == pytest.approx(results["total"])
    assert len(logsum.simulate(tmp_path / "policy/dear.toml").trips)


@pytest.mark.parametrize(("text", "message"), [('extends = "model.toml"', "in a circle"), ("", "is empty")])
def test_a_scenario_file_that_says_nothing_is_refused(town, tmp_path, text, message):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        logsum.welfare(town, tmp_path, money=-1)


def test_results_of_the_first_release_give_intervals(smallnet):
    path = Path(__file__).parent / "stored/results-format-1.json"
    name = next(name for name, entry in json.loads(path.read_text())["parameters"].items() if entry["value"] < 0)
    mode = next(iter(smallnet.document()["modes"]))
    found = logsum.welfare(smallnet, {"modes": {mode: {"utility": f"inherited + {name}"}}}, money=name, params=path)
    assert found.interval[0] < found.total < found.interval[1] < 0


def test_a_table_model_has_its_closed_form():
    choices = pd.DataFrame({"state": "s", "action": ["a", "b"], "next": "end", "price": [1.0, 2.0]})
    observations = pd.DataFrame({"person": range(30), "state": "s", "action": ["a"] * 20 + ["b"] * 10})
    model = {"markov": {"utility": "cost * choice.price"}, "parameters": {"cost": 0}}
    tables = {"choices": choices, "observations": observations}
    fit = logsum.estimate(model, **tables)
    dearer = {"markov": {"utility": "inherited + cost * (action == 'a')"}}
    found = logsum.welfare(model, dearer, money="cost", params=fit, **tables)

    def total(cost):
        return 30 * (math.log(2) + 2 * cost - np.logaddexp(cost, 2 * cost)) / -cost

    cost, error = fit.parameters.loc["cost", ["value", "std_error"]]
    assert found.total == pytest.approx(total(-math.log(2)))
    slope = (total(cost + 1e-5) - total(cost - 1e-5)) / 2e-5
    assert found.segments.at[0, "std_error"] == pytest.approx(abs(slope) * error, rel=1e-5)
    assert b"The change in welfare" in found.files()["report.html"]


def test_pairs_that_open_or_close_are_counted(smallnet):
    skims = smallnet.table("skims")
    between = skims.index[skims["origin"] != skims["destination"]]
    base, scenario = (skims.assign(train_time=20.0 * ~skims.index.isin(cut)) for cut in (between[:2], between[1:5]))
    own = {"skims": scenario, "zones": smallnet.table("zones")[::-1]}
    found = logsum.welfare(smallnet, {}, money=-1, skims=base, scenario_tables=own)
    assert found.pairs[["mode", "opened", "closed"]].to_numpy().tolist() == [["train", 1, 3]]
    assert "1 opened, 3 closed" in repr(found) and found.to_dict()["pairs"][0]["closed"] == 3
    assert logsum.welfare(smallnet, {}, money=-1).pairs.empty


def test_a_scenario_that_lost_the_nests_is_refused(town):
    plain = town.document()
    nested = plain | {"nests": {"mode": "s"}, "parameters": plain["parameters"] | {"s": 0.5}}
    for pair in ((nested, plain), (plain, nested)):
        with pytest.raises(logsum.InputError, match=r"scenario: it has (no )?\[nests\].*extends"):
            logsum.welfare(*pair, money=-1)
    assert logsum.welfare(nested, plain, money=-1, params={"s": 1}).total == pytest.approx(0, abs=1e-9)
