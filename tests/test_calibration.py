"""Calibration, held to constants that were moved on purpose and to the closed forms of a static logit."""

import json
from math import log

import numpy as np
import pandas as pd
import pytest

import logsum

SHOPPING = {"total": "purpose == 'shop'", "adjust": "shop_start"}
TARGETS = {
    "car_share": {"total": "mode == 'car'", "per": "1", "adjust": "asc_car"},
    "bike_trips": {"total": "mode == 'bike'", "adjust": "asc_bike"},  # which the file fixes
    "km": {"total": "skim.km", "per": "persons", "adjust": "b_time"},
    "early": {"total": "t < clock('08:00')", "adjust": "home_rate[06:00]"},  # a fixed knot
}
MOVED = {"asc_car": 0.4, "asc_bike": -1.7, "b_time": -0.05, "home_rate[06:00]": 0.002}
DEARER = {"modes": {"car": {"utility": "inherited - 0.3"}}}


def totals(model, params, targets):
    """The targets' values by way of `welfare`."""
    formulas = {name: own["total"] for name, own in targets.items()} | {"trips": "1"}
    found = logsum.welfare(model, {}, money=-1, params=params, totals=formulas)
    sums = dict(zip(found.totals["name"], found.totals["base"], strict=True))
    below = {"1": sums["trips"], "persons": len(found.persons), None: 1}
    return {name: sums[name] / below[own.get("per")] for name, own in targets.items()}


def test_moved_constants_come_back_and_every_command_takes_them(town, open_page):
    wanted = totals(town, MOVED, TARGETS)
    rows = [{"name": name, **own, "value": wanted[name]} for name, own in TARGETS.items()]
    pd.DataFrame([*rows, {"name": "walks", "total": "mode == 'walk'", "value": 3}]).to_csv(town.path / "counts.csv")
    town.edit("[data]\n", '[data]\ntargets = "counts.csv"\n')
    diaries = (town.path / "trips.csv").rename(town.path / "away.csv")
    assert town.run("calibrate") == 0
    diaries.rename(town.path / "trips.csv")
    values = {
        name: own["value"] for name, own in json.loads((town.out / "results.json").read_text())["parameters"].items()
    }
    assert values == pytest.approx(logsum.load(town).parameters["value"].to_dict() | MOVED, rel=1e-4)
    table = pd.read_csv(town.out / "targets.csv", index_col="name")
    assert list(table) == ["value", "before", "after"] and table.at["walks", "after"] != pytest.approx(3)
    assert table["before"][:4].to_dict() == pytest.approx(totals(town, None, TARGETS))
    assert totals(town, town.out, TARGETS) == pytest.approx(wanted, rel=1e-6)
    assert logsum.score(town, params=town.out).log_likelihood == logsum.score(town, params=values).log_likelihood
    assert "home_rate[06:00]" in open_page(town.out / "report.html").inner_text("body")
    # A scenario's own fixed value still holds.
    other = {"parameters": {"asc_bike": {"value": values["asc_bike"] - 1, "fixed": True}}}
    assert logsum.welfare(town, other, money=-1, params=town.out).total < 0


def test_intervals_allow_for_adjusted_parameters_following_the_others(smallnet):
    smallnet.edit("[parameters]\n", "[parameters]\nasc = { value = 0, fixed = true }\n")
    model = logsum.load(smallnet.edit('"theta_travel * (2.756', '"asc + theta_travel * (2.756'))
    targets = {
        "cars": {"total": "mode == 'car'", "per": "1", "value": 0.5, "adjust": "asc"},
        "shopping": {"total": "purpose == 'shop'", "value": 300, "adjust": "beta0_shop"},
    }
    fit = logsum.estimate(model)
    found = logsum.calibrate(model, params=fit, targets=targets)
    error = fit.parameters.at["beta0_shop", "std_error"]
    move = found.parameters.at["beta0_shop", "value"] - fit.parameters.at["beta0_shop", "value"]
    assert found.moves.set_index("parameter").at["beta0_shop", "in_std_errors"] == pytest.approx(move / error)
    # An estimate that errs along one line alone: its interval is what calibrating again, a little way along, gives.
    line, results = fit.parameters["std_error"].dropna(), fit.to_dict()
    results["covariance"] |= dict.fromkeys(
        ["hessian", "robust"], (np.outer(line, line) + 1e-9 * np.diag(line**2)).tolist()
    )
    along = logsum.calibrate(model, params=results, targets=targets)
    starts = (found.parameters["value"].add(step * line, fill_value=0) for step in (0.01, -0.01))
    ends = [logsum.calibrate(model, params=start, targets=targets) for start in starts]
    middle, up, down = (logsum.welfare(model, DEARER, money=-1, params=own) for own in (along, *ends))
    assert middle.segments.at[0, "std_error"] == pytest.approx(abs(up.total - down.total) / 0.02, rel=0.003)
    assert logsum.compare(fit, found).tests.at[0, "test"] == "none"


def logit(targets, persons=1000, params=None, **parameters):
    """One choice among a, b and c, each with a constant. The first 300 persons cannot have c."""
    model = {
        "markov": {
            "utility": "a * (action == 'a') + b * (action == 'b') + c * (action == 'c') + 0 * idle",
            "available": "action != 'c' or person.able",
        },
        "parameters": {"a": 0, "b": 0, "c": 0, "idle": 0} | parameters,
        "targets": targets,
    }
    choices = pd.DataFrame({"state": "start", "action": list("abc"), "next": "end"})
    people = pd.DataFrame({"person": range(persons), "state": "start", "able": np.arange(persons) >= 300})
    return logsum.calibrate(model, params=params, choices=choices, observations=people)


def share(action, value, **more):
    return {"total": f"action == '{action}'", "per": "1", "value": value, "adjust": action} | more


def test_shares_that_sum_to_one_are_no_contradiction():
    found = logit({"a": share("a", 0.1), "b": share("b", 0.3), "c": share("c", 0.6)}).parameters["value"]
    assert found["b"] - found["a"] == pytest.approx(log(3), abs=1e-5)
    assert found["c"] - found["a"] == pytest.approx(log(4 * 0.6 / 0.1), abs=1e-4)  # 6 in 7 of those who can


def test_soft_targets_are_weighted_least_squares_under_the_hard_ones():
    twice = {"one": share("a", 0.2, std_error=0.01), "other": share("a", 0.3, std_error=0.02)}
    assert logit(twice).targets["after"].tolist() == pytest.approx([0.22, 0.22], abs=1e-7)
    found = logit({"a": share("a", 0.3, std_error=0.01), "b": share("b", 0.4, std_error=0.02), "c": share("c", 0.5)})
    assert found.targets["after"].tolist() == pytest.approx([0.26, 0.24, 0.5], abs=1e-6)


def test_a_soft_target_brings_its_own_error_and_a_hard_one_none():
    entries = {
        name: {"value": 0, "fixed": False, "at_bound": False, "std_error": 1} for name in ("a", "b", "c", "idle")
    }
    estimate = {"method": "exact", "log_likelihood": -1, "persons": 9, "dropped": 0, "observations": 9}
    estimate |= {"parameters": entries, "markov": {"discount": 1, "horizon": None}}
    estimate["covariance"] = {"names": list(entries), "hessian": np.eye(4).tolist(), "robust": np.eye(4).tolist()}
    for more, own in (({}, 0), ({"std_error": 0.01}, 0.01 / (0.2 * 0.8))):  # a = b + logit(share), where none has c
        errors = logit({"a": share("a", 0.2, **more)}, 300, estimate).parameters["std_error"]
        assert errors.tolist() == pytest.approx([np.hypot(1, own), 1, 1, 1], rel=1e-5)


@pytest.mark.parametrize(
    ("targets", "reason", "names"),
    [
        ({"a": share("a", 0.1), "rail": share("c", 0.75)}, "cannot be met", ["rail"]),
        ({"a": share("a", 0.2), "b": share("b", -0.1)}, "cannot be met", ["b"]),
        ({"a": share("a", 0.5), "none": share("b", 0)}, "cannot be met", ["none"]),
        ({"a": share("a", 0.2, adjust="idle")}, "cannot be met", ["a"]),
        ({"a": share("a", 0.2), "all": share("b", 2, total="1", per="persons")}, "cannot be met", ["all"]),
        ({"a": share("a", 0.2), "b": share("b", 0.3), "c": share("c", 0.501)}, "contradict", ["a", "b", "c"]),
        ({"a": share("a", 0.2), "again": share("a", 0.25), "c": share("c", 0.4)}, "contradict", ["a", "again"]),
    ],
)
def test_impossible_and_contradictory_targets_are_named(targets, reason, names):
    with pytest.raises(logsum.NoEstimateError, match=reason) as caught:
        logit(targets)
    assert sorted(caught.value.parameters) == names


def test_bounds_hold():
    with pytest.raises(logsum.NoEstimateError, match="within their bounds"):
        logit({"a": share("a", 0.9)}, a={"value": 0, "upper": 1})
    found = logit({"a": share("a", 0.9, std_error=0.1)}, a={"value": 0, "upper": 1})
    assert found.moves.loc[0, ["after", "at_bound"]].tolist() == [1, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"adjust": "shop_strat"}, 'targets.x.adjust: .* Did you mean "shop_start"'),
        ({"adjust": "home_rate"}, r"Name one knot: home_rate\[06:00\]"),
        ({"total": "purpose == shop"}, "targets.x.total"),
        ({"total": "shop_start * 2"}, "reads shop_start, which is being adjusted"),
        ({"per": "time < 0"}, "targets.x.per: its sum is 0"),
        ({"std_error": 0}, "std_error: must be above 0"),
        ({"valeu": 1}, 'Did you mean "value"'),
    ],
)
def test_faults_in_a_target_are_named(town, change, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.calibrate(town, targets={"x": SHOPPING | {"value": 5} | change})


def test_a_failure_exits_3_and_an_estimate_is_never_overwritten(town, capsys):
    town.edit("[define]", '[targets]\ncars = { total = "mode == \'car\'", value = -1, adjust = "asc_car" }\n[define]')
    assert town.run("calibrate") == 3 and "cars" in capsys.readouterr().err
    assert not list(town.out.iterdir())
    (town.out / "results.json").write_text('{"parameters": {}}')
    assert town.run("calibrate") == 2 and "is an estimate" in capsys.readouterr().err


def test_a_misspelt_column_does_not_make_soft_targets_hard(town):
    table = pd.DataFrame([SHOPPING | {"name": "x", "value": 5, "Std Error": 1}])
    with pytest.raises(logsum.InputError, match=r'"Std Error". Did you mean "std_error"'):
        logsum.calibrate(town, targets=table)
