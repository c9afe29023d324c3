"""Matrices and MATSim plans, read back by the libraries that their users have."""

import gzip
import math
import re
from collections import Counter
from copy import deepcopy
from xml.etree import ElementTree

import matsim
import numpy as np
import openmatrix
import pandas as pd
import pytest
from oracle import logsumexp
from random_models import random_case

import logsum
from logsum.api.loading import read_model
from logsum.cli.main import main
from logsum.dayplan.demand.agents import list_activities
from logsum.dayplan.population import DayPlanPopulation


@pytest.mark.parametrize("seed", range(6))
def test_matrices_equal_enumeration(seed):
    case = random_case(seed)
    case.tables["persons"]["expansion"] = weights = [3, 1, 4, 0, 9]
    case.model["data"]["weight"] = "expansion"
    found, oracle, sums = (
        logsum.export_omx(case.model, periods={"b": "09:00", "a": "7:50"}, **case.tables),
        case.oracle(),
        Counter(),
    )
    for person, weight in zip(oracle.persons, weights, strict=True):
        plans = oracle.plans(person)
        top = logsumexp(list(plans.values()) or [0])
        for plan, utility in plans.items():
            for t, origin, destination, mode, *_ in plan:
                sums[f"{mode}__{'a' if 470 <= t < 540 else 'b'}", origin, destination] += weight * math.exp(
                    utility - top
                )
    assert len(found.matrices) == 2 * len(case.model["modes"])
    for name, matrix in found.matrices.items():
        assert matrix == pytest.approx(
            np.array([[sums[name, o, d] for d in found.zones] for o in found.zones]), abs=1e-11
        )


def test_matrices_agree_with_the_mean_of_many_simulated_days(grid):
    persons = grid.table("persons")[:100].assign(expansion=np.arange(100) % 7)
    model = grid.document()
    model["data"]["weight"] = "expansion"
    exact, drawn = logsum.export_omx(model, persons=persons), logsum.export_matsim(model, persons=persons, repeats=1500)
    trips = drawn.trips.merge(drawn.agents[["agent", "weight"]])
    period = pd.cut(
        pd.to_timedelta(trips["depart"] + ":00").dt.seconds / 3600, [0, 7, 9.5, 16, 19, 24], right=False, labels=False
    )
    trips["name"] = trips["mode"] + "__" + np.array(["EV", "AM", "MD", "PM", "EV"])[period]
    scores = []
    for name, own in trips.groupby("name"):
        mean, variance = np.zeros((2, 16, 16))
        np.add.at(mean, (own["origin"] - 1, own["destination"] - 1), own["weight"])
        np.add.at(variance, (own["origin"] - 1, own["destination"] - 1), own["weight"] ** 2)
        scores += list(((mean - exact.matrices[name]) / np.sqrt(variance + 1e-30))[exact.matrices[name] > 0.1])
        assert mean.sum() == pytest.approx(exact.matrices[name].sum(), rel=0.05)
    assert len(scores) > 500
    assert np.std(scores) == pytest.approx(1, abs=0.12)
    assert np.abs(scores).max() < 5


def test_the_omx_file_opens_in_openmatrix(town):
    assert (
        main(
            [
                "export",
                "omx",
                str(town.path),
                "--out",
                str(town.out),
                "--period",
                "day=06:00",
                "--period",
                "night=20:00",
            ]
        )
        == 0
    )
    found = logsum.export_omx(town, periods={"day": "06:00", "night": "20:00"})
    with openmatrix.open_file(town.out / "trips.omx") as file:
        assert sorted(file.list_matrices()) == sorted(found.matrices)
        assert tuple(file.shape()) == (5, 5)
        assert list(file.mapping("zone")) == town.table("zones")["zone"].tolist()
        assert [file[name].attrs["CUBE_MAT_NUMBER"] for name in found.matrices] == list(range(1, len(file) + 1))
        assert all((file[name][:] == matrix).all() for name, matrix in found.matrices.items())


def on_a_line(folder, step=1000, x=674_000, y=6_580_000):
    """The zones, from west to east. By default they are in Stockholm, in EPSG:3006."""
    zones = folder.table("zones")
    return zones.assign(x=x + step * np.arange(len(zones)), y=y)


def seconds(clock):
    return pd.Timedelta(clock if clock.count(":") == 2 else f"{clock}:00").total_seconds()


def test_matsim_reads_the_simulated_days(grid):
    persons = grid.table("persons")[:60].assign(income=30_000, kind=["a<b", None] * 30, keen=[True, False] * 30)
    persons.to_csv(grid.path / "persons.csv", index=False)
    (zones := on_a_line(grid)).to_csv(grid.path / "zones.csv", index=False)
    options = "--seed 4 --repeats 3 --crs EPSG:3006 --mode bus=pt"
    options += "".join(f" --attribute {name}" for name in ("income", "employed=worker", "kind", "keen"))
    assert main(["export", "matsim", str(grid.path), "--out", str(grid.out), *options.split()]) == 0
    trips, zones, path = logsum.simulate(grid, seed=4).trips, zones.set_index("zone"), grid.out / "plans.xml.gz"
    agents = {person.get("id"): deepcopy(plan) for person, plan in matsim.plan_reader(str(path))}
    assert len(agents) == 180 and "bus" in set(trips["mode"])
    for row in persons.itertuples():
        plan = agents[f"{row.person}_1"]
        own, stays, legs = trips[trips["person"] == row.person], plan[::2], plan[1::2]
        assert [stay.get("type") for stay in stays] == ["home", *own["activity"]]
        assert [leg.get("mode") for leg in legs] == own["mode"].replace("bus", "pt").tolist()
        places = np.array([[float(stay.get(axis)) for axis in "xy"] for stay in stays])
        assert np.hypot(*(places - zones.loc[[row.home, *own["destination"]], ["x", "y"]].to_numpy()).T).max() < 501
        assert len({tuple(place) for place, stay in zip(places, stays, strict=True) if stay.get("type") == "home"}) == 1
        shifts = {seconds(s.get("end_time")) - seconds(t) for s, t in zip(stays[:-1], own["depart"], strict=True)}
        assert len(shifts) <= 1 and all(0 <= shift < 900 for shift in shifts)
        assert stays[0].get("start_time") is None is stays[-1].get("end_time")
    assert matsim.plan_reader_dataframe(str(path)).persons["weight"].astype(float).sum() == pytest.approx(60)
    root = ElementTree.fromstring(gzip.decompress(path.read_bytes()))
    first, second = ({a.get("name"): (a.get("class")[10:], a.text) for a in root[i][0]} for i in (1, 4))
    assert root[0][0].text == "EPSG:3006" and "kind" not in second
    assert [first[name] for name in ("person", "income", "employed", "kind", "keen")] == [
        ("String", "1"), ("Double", "30000.0"), ("Integer", str(persons.at[0, "worker"])), ("String", "a<b"),
        ("Boolean", "true"),
    ]  # fmt: skip


def test_places_fill_their_zones_and_times_their_steps(town):
    zones = on_a_line(town)
    found = logsum.export_matsim(town, zones=zones, repeats=300)
    stays = found.activities.astype({"zone": int}).merge(zones, "left", "zone", suffixes=("", "0"))
    offsets = (stays["x"] - stays["x0"] + 1j * (stays["y"] - stays["y0"])).to_numpy() / 500
    step = 60 * town.document()["day"]["step"]
    for share in (
        np.abs(offsets) ** 2,
        np.angle(offsets) / (2 * np.pi) + 0.5,
        stays["end_time"].dropna() % step / step,
    ):
        assert np.quantile(share, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    assert not (stays["end_time"] < stays["start_time"]).any()
    same = (stays[["agent", "x", "y"]] == stays[["agent", "x", "y"]].shift()).all(axis=1)
    assert (stays["activity"] == stays["activity"].shift())[same].all()
    centres = logsum.export_matsim(town, zones=zones.assign(r=0), spread="r").activities
    assert set(centres["x"]) <= set(zones["x"])


def test_a_day_may_start_and_end_away_from_home(town):
    region = DayPlanPopulation(read_model(town).spec, {}).region
    home, away = region.zone_ids[:2]
    mode, activity = region.spec.modes[0].name, region.spec.activities[1].name
    agents = pd.DataFrame({"agent": [1, 2], "home": home, "trips": [2, 0]})
    trips = pd.DataFrame(
        [("07:00", "07:34:30", away, home, "home", activity), ("07:30", "25:10", home, away, activity, None)],
        columns=["depart", "arrive", "origin", "destination", "activity", "from_activity"],
    ).assign(mode=mode)
    stays = list_activities(region, agents, trips, pd.DataFrame(), {}, 0)
    assert stays["activity"].tolist() == [activity, "home", activity, "home"]
    assert stays["zone"].tolist() == [away, home, away, home]
    assert (stays.loc[1:2, "start_time"] - stays.at[0, "end_time"]).tolist() == [1800, 65400]


@pytest.mark.parametrize(
    ("place", "options", "crs", "first"),
    [
        ((1, 674, 6580), {"crs": "EPSG:3006", "unit": "km"}, "EPSG:3006", (674_000, 6_580_000)),
        ((1, 2, 3), {"unit": "km"}, None, (2000, 3000)),
        # On its central meridian, UTM's northing is 0.9996 times the meridian's arc: 4,984,944 m to 45 degrees.
        ((0.02, 15, 45), {"crs": "EPSG:4326"}, "EPSG:32633", (500_000, 4_982_950)),
        ((0.02, -45, -45), {"crs": "EPSG:4326"}, "EPSG:32723", (500_000, 5_017_050)),
        ((0.02, 15, 45), {"crs": "EPSG:4326", "to_crs": "EPSG:25833"}, "EPSG:25833", (500_000, 4_982_950)),
    ],
)
def test_coordinates_become_metres(town, place, options, crs, first):
    found = logsum.export_matsim(town, zones=on_a_line(town, *place), **options)
    assert found.crs == crs
    assert found.zones.loc[0, ["x", "y"]].tolist() == pytest.approx(first, abs=2)


def test_a_system_in_feet_becomes_one_in_metres(town):
    found = logsum.export_matsim(town, zones=on_a_line(town, 10_000, 990_000, 210_000), crs="EPSG:2263")
    assert found.crs == "EPSG:32618"
    assert 2 * found.zones["radius"].to_numpy() == pytest.approx(3048, rel=1e-3)


@pytest.mark.parametrize(
    ("place", "options", "message"),
    [
        ((0.02, 18, 59), {}, "do not look like metres"),
        ((2, 674, 6580), {}, "do not look like metres"),
        ((2, 0, 0), {"crs": "EPSG:3006"}, "outside the area that SWEREF99 TM is for"),
        ((1000, 6_580_000, 674_000), {"crs": "EPSG:3006"}, "x is the easting"),
        ((), {"crs": "EPSG:4326"}, "outside the area"),
        ((0.02, -45, -23), {"crs": "EPSG:4326", "to_crs": "EPSG:3006"}, "to_crs: .*outside the area"),
        ((), {"crs": "EPSG:3006", "to_crs": "EPSG:4326"}, "not in metres"),
        ((), {"crs": "Sweden"}, "no known map coordinate system"),
        ((), {"spread": -1}, "spread: must be"),
        ((), {"modes": {"cra": "car"}}, 'Did you mean "car"'),
        ((), {"attributes": "hmoe"}, 'attribute hmoe: .*Did you mean "home"'),
    ],
)
def test_matsim_refusals(town, place, options, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.export_matsim(town, zones=on_a_line(town, *place), **options)


def test_plans_without_coordinates_are_not_written(town):
    with pytest.raises(logsum.InputError, match="no columns x and y"):
        logsum.export_matsim(town).save(town.out)


def test_plans_hold_only_what_the_dtd_allows_and_names_stay_text(town):
    allowed = {  # the parts of population_v6.dtd that we use: attributes, and the order of children
        "population": (set(), "(attributes )?(person )*"),
        "attributes": (set(), "(attribute )*"),
        "attribute": ({"name", "class"}, ""),
        "person": ({"id"}, "(attributes )?(plan )*"),
        "plan": ({"selected"}, "(attributes )?((activity|leg) )*"),
        "activity": ({"type", "x", "y", "start_time", "end_time"}, "(attributes )?"),
        "leg": ({"mode"}, ""),
    }
    persons = town.table("persons").astype({"person": object})
    persons.loc[0, "person"] = awkward = '<script>"{é}" & \''
    logsum.export_matsim(town, persons=persons, zones=on_a_line(town), out=town.out)
    root = ElementTree.fromstring(gzip.decompress((town.out / "plans.xml.gz").read_bytes()))
    assert root[0].get("id") == root[0][0][0].text == awkward
    for element in root.iter():
        names, children = allowed[element.tag]
        assert set(element.attrib) <= names
        assert re.fullmatch(children, "".join(f"{child.tag} " for child in element))


def test_a_scale_gives_agents_of_equal_weight(grid):
    model = grid.document()
    model["data"]["weight"] = "expansion"
    persons = grid.table("persons").assign(expansion=lambda table: 5 + table["person"] % 20)
    agents = logsum.export_matsim(model, persons=persons, scale=0.1).agents
    assert (agents["weight"] == 10).all() and agents["agent"].is_unique
    assert agents["weight"].sum() == pytest.approx(persons["expansion"].sum(), rel=0.02)
    with pytest.raises(logsum.InputError, match=r"agents need about .* GB of memory"):
        logsum.export_matsim(model, persons=persons, scale=1e9)
