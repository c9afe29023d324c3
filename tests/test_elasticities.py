"""Elasticities against enumeration, their errors against differences in each parameter, and closed modes."""

import copy
import json
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from choice_oracle import ChoiceOracle
from random_models import richer_case

import logsum
from logsum.cli.main import main
from logsum.policy import elasticities as policy


def enumerated(model, tables, km):
    """Each feasible person's weighted trips and distance by mode, from a list of all their days."""
    oracle, found = ChoiceOracle(model, **tables), {}
    for person, who in oracle.persons.items():
        if oracle.first_stays(person)[0] > -math.inf:
            sums = found[person] = Counter()
            for (_, _, trips), chance in oracle.diaries(person).items():
                for _, origin, destination, mode, _ in trips:
                    for name in (mode, "(all)"):
                        sums["trips", name] += who.expansion * chance
                        sums["distance", name] += who.expansion * chance * km[origin, destination]
    return found


def small_case(seed, nested):
    case = richer_case(seed, nested, steps=4, persons=3)
    case.tables["persons"]["expansion"] = [3, 1, 4]
    case.model["data"]["weight"] = "expansion"
    case.model["define"]["toll"] = "skim.km / person.income"
    case.model["modes"]["bus"]["utility"] += " + c0 * toll"
    return case, case.tables["skims"].set_index(["origin", "destination"])["km"].to_dict()


def changed(case, variable, factor):
    model, tables = copy.deepcopy(case.model), {name: table.copy() for name, table in case.tables.items()}
    for name in variable.split(","):
        match name.split("."):
            case ["modes", mode, "time"]:
                model["modes"][mode]["time"] = f"{factor} * ({model['modes'][mode]['time']})"
            case [table, column]:
                tables[f"{table}s"][column] *= factor
            case _:
                model["define"][name] = f"{factor} * ({model['define'][name]})"
    return model, tables


@pytest.mark.parametrize(
    ("seed", "nested", "variable"),
    [
        (0, False, "modes.bus.time"),
        (1, True, "modes.car.time,modes.bus.time"),
        (10, True, "skim.km"),
        (3, False, "toll"),
        (4, True, "person.income"),
        (11, True, "zone.size"),
    ],
)
def test_elasticities_equal_enumeration(seed, nested, variable):
    case, km = small_case(seed, nested)
    up, down = (enumerated(*changed(case, variable, factor), km) for factor in (1.1, 1 / 1.1))
    base = enumerated(case.model, case.tables, km)
    up, down = (sum((side[p] for p in base.keys() & up.keys() & down.keys()), Counter()) for side in (up, down))
    rows = logsum.elasticities(case.model, to=variable, length="skim.km", **case.tables).elasticities
    assert rows["elasticity"].abs().max() > 0.01
    for row in rows.itertuples():
        key = row.measure, row.mode
        assert row.base == pytest.approx(sum(own[key] for own in base.values()), rel=1e-9)
        wanted = math.log(up[key] / down[key]) / math.log(1.21) if up[key] and down[key] else math.nan
        assert row.elasticity == pytest.approx(wanted, abs=1e-8, nan_ok=True)


def test_a_closure_counts_apart_those_who_have_no_day_left():
    case, km = small_case(1, True)
    case.tables["persons"] = case.tables["persons"].assign(cars=[0, 1, 1], worker=[1, 1, 0], work_zone=10)
    case.model["activities"]["work"] = {"at": "person.work_zone", "min_times": "person.worker"}
    case.model["modes"] = {
        "car": {"time": 12, "available": "person.cars", "vehicle": True},
        "bus": {"time": 20, "utility": "c0 * skim.km"},
        "bike": {"time": 30, "available": False, "vehicle": True},
    }
    case.model["nests"] = {"mode": "top"}
    without = copy.deepcopy(case.model)
    without["modes"]["bus"]["available"] = False
    base, after = (enumerated(model, case.tables, km) for model in (case.model, without))
    assert base.keys() - after.keys() == {100}
    before, now = (sum((side[person] for person in after), Counter()) for side in (base, after))
    found = logsum.elasticities(case.model, close=["bus", "bike"], **case.tables)
    bus, bike = found.closures.to_dict("records")
    assert (bus["stranded_persons"], bus["stranded_trips"]) == (1, pytest.approx(base[100]["trips", "bus"]))
    gained = (now["trips", "car"] - before["trips", "car"]) / before["trips", "bus"]
    assert bus["to_other_modes"] == pytest.approx(gained)
    assert found.diversion["share"][:4].tolist() == pytest.approx([gained, -1, 0, gained - 1])
    assert bike["trips"] == 0
    assert math.isnan(bike["to_other_modes"])
    assert "no feasible day without the mode" in repr(found)


def test_time_acts_through_the_length_of_a_trip_alone():
    case, _ = small_case(0, False)
    case.model["day"]["travel"] = "interpolated"
    case.model["modes"]["bus"] = {"time": 35, "utility": -1}
    assert logsum.elasticities(case.model, to="modes.bus.time", **case.tables).matrix().iloc[0]["bus"] < -0.1


def test_errors_are_those_of_the_delta_method(smallnet, monkeypatch):
    model = logsum.load(smallnet)
    fit, asked = logsum.estimate(model), {"to": "skim.car_cost", "length": "time"}
    stored = fit.to_dict()["covariance"]
    values = fit.parameters["value"][stored["names"]]

    def at(params):
        return logsum.elasticities(model, params=params, **asked).elasticities["elasticity"]

    slopes = [at(values + step) - at(values - step) for step in 1e-3 * np.linalg.cholesky(stored["hessian"]).T]
    wanted, rows = np.linalg.norm(slopes, axis=0) / 2e-3, logsum.elasticities(model, params=fit, **asked).elasticities
    assert rows["std_error"].to_numpy() == pytest.approx(wanted, rel=1e-3)
    assert (rows["high"] - rows["elasticity"]).to_numpy() == pytest.approx(1.96 * wanted, rel=1e-3)
    monkeypatch.setattr(policy, "_SAMPLE", 100)
    sampled = logsum.elasticities(model, params=fit, **asked).elasticities
    assert sampled["elasticity"].equals(rows["elasticity"])
    assert sampled["std_error"].to_numpy() == pytest.approx(wanted, rel=0.2)
    shuffled = logsum.elasticities(model, params=fit, persons=smallnet.table("persons")[::-1], **asked).elasticities
    pd.testing.assert_frame_equal(shuffled, sampled, rtol=1e-3)  # another sample would differ by percents


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"to": "skim.car_cots"}, "no formula of the model reads skim.car_cots.*skim.car_cost"),
        ({"to": "car.time"}, "modes.car.time"),
        ({"to": "person.home"}, "chooses a zone"),
        ({"close": "cra"}, 'no mode "cra"'),
        ({"change": 0}, "change must be"),
        ({"length": "skim.furlongs"}, "length: .*furlongs"),
        ({"length": "log(time - 100)"}, "length: "),
    ],
)
def test_bad_requests_are_refused_by_name(smallnet, asked, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.elasticities(smallnet, **asked)


def test_a_table_model_is_refused(example):
    with pytest.raises(logsum.InputError, match="need a day-plan model"):
        logsum.elasticities(example("trellis"))


def test_the_only_mode_can_close(smallnet):
    model = smallnet.document()
    model["modes"] = {"car": {"time": 30, "utility": -3}}
    assert logsum.elasticities(model, close="car").closures["stranded_persons"][0] > 0


def test_the_command_writes_its_files(smallnet, open_page):
    assert main(["elasticities", str(smallnet.path), "--out", str(smallnet.out)]) == 0
    rows, stored = pd.read_csv(smallnet.out / "elasticities.csv"), (smallnet.out / "elasticities.json").read_text()
    assert {"modes.walk.time", "skim.car_cost"} <= set(rows["variable"])
    assert [row["closed"] for row in json.loads(stored)["closures"]] == ["car", "passenger", "train", "bicycle", "walk"]
    assert "skim.car\\_cost" in (smallnet.out / "tables.tex").read_text()
    assert "When a mode closes" in open_page(smallnet.out / "report.html").locator("h2").all_inner_texts()
