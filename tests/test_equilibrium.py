"""Equilibrium, held to two routes worked out by hand and to SciPy's shortest paths."""

import json
import shlex
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import openmatrix
import pandas as pd
import pytest
from pages import follow
from scipy.optimize import brentq
from scipy.sparse import csgraph, csr_array

import logsum
from logsum.cli.main import main
from logsum.examples.regions import REGIONS, region_files
from logsum.io.output import write_files

needs_library = pytest.mark.skipif(not find_spec("aequilibrae"), reason="needs the extra `network`")
NODES = pd.DataFrame({"node_id": ["a", "b", "bend"], "zone_id": ["home", "town", None]})
# From home to town: 10 + v / 100 minutes straight, or 15 + v / 200 round the bend, or as long on a parallel road.
LINKS = pd.DataFrame(
    [(1, "a", "b", 10, 1), (2, "a", "bend", 15, 1 / 3), (3, "bend", "b", 0, 0), (4, "b", "a", 12, 0)],
    columns=["link_id", "from_node_id", "to_node_id", "length", "alpha"],
).assign(directed=True, free_speed=60, lanes=2, capacity=500, beta=1)
PARALLEL = LINKS.replace({"to_node_id": {"bend": "b"}})


def commute(network=None, **tables):
    """9,000 persons go to town and back in a day of two hours, by a car that takes 2 of them or by a bus of 25 minutes.

    Every trip takes one step, and the day has room for just one plan, so the choice is a binary logit.
    """
    toll = " - 0.01 * skim.toll" if "toll" in (network or {}) else ""
    model = {
        "day": {"start": "06:00", "end": "11:00", "step": 60, "travel": "rounded"},
        "periods": {"AM": "06:00", "PM": "08:00"},
        "data": {"weight": "weight"},
        "parameters": {"b_time": -0.1},
        "modes": {
            "car": {"time": "skim.car_time", "utility": f"b_time * time{toll}"},
            "bus": {"time": "25", "utility": "b_time * time"},
        },
        "activities": {"work": {"at": "person.work", "min_times": 1}},
        "network": {"nodes": "", "links": "", "vehicles": {"car": 0.5}, "time": "car_time"} | (network or {}),
    }
    zones, persons = {"zone": ["home", "town"]}, {"person": [1], "home": "home", "work": "town", "weight": 9000}
    given = {
        "zones": pd.DataFrame(zones),
        "persons": pd.DataFrame(persons),
        "skims": {"car_time": 3 + 7 * (1 - np.eye(2))},
    }
    return logsum.load(model, **given | tables) if not toll else (model, given)


def vehicles_at(minutes):
    return 9000 / (1 + np.exp(0.1 * (minutes - 25))) / 2 / 2


@needs_library
@pytest.mark.parametrize("links", [LINKS, PARALLEL])
def test_two_routes_are_as_worked_out_by_hand(links):
    minutes = brentq(lambda t: 100 * (t - 10) + 200 * (t - 15) - vehicles_at(t), 15, 60)
    found = logsum.equilibrium(commute(), nodes=NODES, links=links, gap=1e-7)
    assert found.skims["car_time__AM"] == pytest.approx(np.array([[3, minutes], [12, 3]]), rel=1e-6)
    morning = found.links.query("period == 'AM'").set_index("link_id")
    assert morning.loc[[1, 2, 4], "vehicles"].tolist() == pytest.approx(
        [100 * (minutes - 10), 200 * (minutes - 15), 0], rel=1e-5
    )
    assert morning.loc[[1, 2], "time"].tolist() == pytest.approx([minutes] * 2, rel=1e-6)
    assert found.links["vehicles"].iloc[-1] == pytest.approx(vehicles_at(12) * 2 / 3)  # over three hours


@needs_library
def test_a_toll_turns_drivers_to_the_other_route_and_to_the_bus():
    # 30 at 600 an hour is 3 minutes, to the choice of routes as to the choice of modes.
    cost = brentq(lambda c: 100 * (c - 13) + 200 * (c - 15) - vehicles_at(c), 15, 60)
    tolled = 100 * (cost - 13) / vehicles_at(cost)
    model, tables = commute({"toll": "toll", "distance": "km", "value_of_time": 600})
    found = logsum.equilibrium(model, nodes=NODES, links=LINKS.assign(toll__AM=[30, 0, 0, 0]), gap=1e-7, **tables)
    there = [found.skims[name][0, 1] for name in ("car_time__AM", "toll__AM", "km__AM", "toll__PM")]
    assert there == pytest.approx([cost - 3 * tolled, 30 * tolled, 15 - 5 * tolled, 0], rel=1e-5)
    assert found.periods.at[0, "tolls"] == pytest.approx(2 * 30 * 100 * (cost - 13), rel=1e-5)


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    folder = tmp_path_factory.mktemp("region")
    write_files(folder, region_files(replace(REGIONS["small"], persons=12, zones=9, step=60), seed=1))
    return folder


@needs_library
def test_a_region_meets_wardrops_condition_from_any_start(region):
    out = region / "settled"
    assert main(["equilibrium", str(region / "roads.toml"), "--out", str(out), "--gap", "1e-4"]) == 0
    links, roads = pd.read_csv(out / "links.csv"), pd.read_csv(region / "link.csv", index_col="link_id")
    assert list(links) == ["link_id", "from_node_id", "to_node_id", "period", "vehicles", "time"]
    assert len(links) == 2 * 4 * len(roads) and pd.read_csv(out / "loops.csv")["loop"].max() <= 15
    road = roads.loc[links["link_id"]].reset_index()
    load = links["vehicles"] / (road["lanes"] * road["capacity"])
    assert links["time"].tolist() == pytest.approx(
        (60 * road["length"] / road["free_speed"] * (1 + 0.15 * load**4)).tolist()
    )
    assert load.max() > 1
    trips, between = logsum.export_omx(out).matrices, 1 - np.eye(9)
    with openmatrix.open_file(out / "skims.omx") as new, openmatrix.open_file(region / "skims.omx") as old:
        skims, before = ({name: np.array(file[name]) for name in file.list_matrices()} for file in (new, old))
    for period, hours in {"AM": 2.5, "MD": 6.5, "PM": 3, "EV": 7}.items():
        own, demand = links[links["period"] == period], trips[f"car__{period}"] * between / hours
        ends = own["from_node_id"] - 9001, own["to_node_id"] - 9001
        shortest, flows = csgraph.dijkstra(csr_array((own["time"], ends))), csr_array((own["vehicles"], ends))
        assert flows.sum(axis=1) - flows.sum(axis=0) == pytest.approx(demand.sum(axis=1) - demand.sum(axis=0), abs=1e-6)
        assert -1e-12 < 1 - (demand * shortest).sum() / (own["vehicles"] @ own["time"]) < 1e-4
        times = skims[f"car_time__{period}"]
        assert np.average(np.abs(shortest / times - 1), weights=demand) < 1e-4
        assert (times.diagonal() == before[f"car_time__{period}"].diagonal()).all()
    assert (skims["km"] == before["km"]).all()
    doubled = {name: own * (1 + between * name.startswith("car_time")) for name, own in before.items()}
    again = logsum.equilibrium(region / "roads.toml", skims=doubled, gap=1e-4, threads=1)
    for name, times in again.skims.items():
        assert np.abs(times / skims[name] - 1).mean() < 3e-4


@needs_library
@pytest.mark.parametrize("through", [True, False])
def test_paths_pass_through_a_centroid_unless_that_is_forbidden(through):
    nodes = NODES.assign(zone_id=["home", "town", "far"])
    tables = {"zones": pd.DataFrame({"zone": ["far", "home", "town"]}), "skims": {"car_time": np.full((3, 3), 9.0)}}
    links = LINKS.assign(length=[20, 4, 5, 20], alpha=0, directed=[True, False, False, True])
    found = logsum.equilibrium(commute({"through_centroids": through}, **tables), nodes=nodes, links=links, gap=1e-8)
    assert found.skims["car_time__AM"][1].tolist() == pytest.approx([4, 9, 9 if through else 20], rel=1e-5)


@needs_library
@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"links": LINKS.assign(capacity=[500, 0, 500, None])}, "link 2, 4: capacity must be a number above 0"),
        ({"links": LINKS.assign(lanes=[0, 1, 1, 1])}, "link 1: lanes"),
        ({"links": LINKS[:3]}, "no road leads from zone town to zone home"),
        ({"links": LINKS.assign(to_node_id=["b", "c", "b", "a"])}, "link 2: to_node_id c is not in"),
        ({"links": LINKS.assign(directed="maybe")}, "directed must be true or false"),
        ({"nodes": NODES.assign(zone_id=["home", None, None])}, "no road reaches zone town"),
        ({"nodes": NODES.assign(zone_id=["home", "town", "town"])}, "nodes b, bend all have the zone_id town"),
    ],
)
def test_faults_in_the_network_are_named(tables, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.equilibrium(commute(), **{"nodes": NODES, "links": LINKS} | tables)


def one_road(trips):
    return {f"car_time__{period}": (10 + trips[f"car__{period}"] / 400) * (1 - np.eye(2)) for period in ("AM", "PM")}


def test_a_supply_needs_no_library_and_a_checkpoint_saves_the_loops_done(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "aequilibrae.traffic", None)
    model, calls = commute(), []
    with pytest.raises(logsum.InputError, match=r"\[network\]"):
        logsum.equilibrium(model, nodes=NODES, links=LINKS)
    whole = logsum.equilibrium(model, supply=one_road, gap=1e-8)
    minutes = brentq(lambda t: 10 + vehicles_at(t) / 100 - t, 10, 60)
    assert whole.skims["car_time__AM"][0].tolist() == pytest.approx([3, minutes], rel=1e-7)

    def counted(trips):
        calls.append(1)
        return one_road(trips)

    with pytest.raises(logsum.NoEstimateError, match="not converged: AM, PM"):
        logsum.equilibrium(model, supply=counted, gap=1e-8, max_loops=2, out=tmp_path)
    resumed = logsum.equilibrium(model, supply=counted, gap=1e-8, out=tmp_path)
    assert resumed.loops.equals(whole.loops) and len(calls) == whole.loops["loop"].max()
    assert not list(tmp_path.glob("*checkpoint*"))
    for settled in (tmp_path, resumed.model):  # the model came as a dict with data frames
        assert logsum.export_omx(settled).matrices["car__AM"] == pytest.approx(whole.trips["car__AM"], rel=1e-12)


def test_a_command_supplies_the_skims_under_the_files_own_names(town, capsys):
    town.edit("car_time,car_time__AM,car_time__PM", "SOV,SOV__AM,SOV__PM", "skims.csv")
    town.edit("[parameters]", '[data.columns.skims]\ncar_time = "SOV"\n[parameters]')
    (script := town.path / "my assignment.py").write_text(
        "import sys, h5py\n"
        "with h5py.File(sys.argv[1]) as trips, h5py.File(sys.argv[2], 'w') as skims:\n"
        "    skims['lookup/zone'] = trips['lookup/zone'][()]\n"
        "    skims['data/SOV__AM'] = 0 * trips['data/car__AM'][()] + 17\n"
    )
    assert town.run("equilibrium", "--supply", shlex.join([sys.executable, str(script)]), "--gap", 0.01) == 0
    expected = town.table("skims").assign(SOV__AM=17)
    assert logsum.score(town.out).log_likelihood == pytest.approx(
        logsum.score(town, skims=expected).log_likelihood, rel=1e-3
    )
    assert town.run("equilibrium", "--supply", shlex.join([sys.executable, "-c", "exit('no licence')"])) == 2
    assert "status 1.\n  no licence" in capsys.readouterr().err
    with pytest.raises(logsum.InputError, match="it gave SOVV, and not the model's"):
        logsum.equilibrium(town, supply=lambda trips: {"SOVV": trips["car__AM"]})
    (town.out / "model.toml").write_text("# mine")
    with pytest.raises(logsum.InputError, match="a model of its own"):
        logsum.equilibrium(town, supply=one_road, out=town.out)


@needs_library
def test_welfare_maps_the_change_in_traffic_between_two_equilibria(tmp_path, open_page):
    nodes, wider = NODES.assign(x_coord=[0, 9, 5], y_coord=[0, 0, 4]), LINKS.assign(lanes=4).drop([1, 2])
    base = logsum.equilibrium(commute(), nodes=nodes, links=LINKS, out=tmp_path / "base")
    built = logsum.equilibrium(commute(), nodes=nodes, links=wider, out=tmp_path / "built")
    before, after = (
        own.links.merge(own.periods[["period", "hours"]]).eval("n = vehicles * hours").groupby("link_id")["n"].sum()
        for own in (base, built)
    )
    for models, out in (((base.model, built.model), None), ((tmp_path / "base", tmp_path / "built"), tmp_path)):
        links = logsum.welfare(*models, money=-1, out=out).maps.links
        assert links.table["change"].tolist() == pytest.approx(after.sub(before, fill_value=0).tolist())
        assert links.ends[1].tolist() == [[0, 0], [5, 4]]
    assert "vehicle km" in open_page(tmp_path / "base/report.html").inner_text("body")
    assert "change in vehicles a day" in open_page(tmp_path / "report.html").inner_text("body")
    assert logsum.welfare(tmp_path / "base", {}, money=-1).maps.links is None


@pytest.mark.parametrize("kind", ["classes", "random"])
def test_persons_who_differ_unseen_are_calibrated_and_settled_too(kind):
    """The car's constant is `asc` or 1 more, by halves, or else normal around `asc`."""
    model, tables = commute({"toll": "toll"})
    points, shares = ([0, 1], [0.5, 0.5]) if kind == "classes" else np.polynomial.hermite_e.hermegauss(30)
    extra = {"classes": ({"keen": 0, "loath": 0}, "(latent == 'keen')"), "random": ({"z": "normal"}, "z")}[kind]
    model |= {kind: extra[0], "parameters": {"b_time": -0.1, "asc": 0}, "network": {}}
    model["modes"]["car"]["utility"] = f"b_time * time + asc + {extra[1]}"

    def by_car(asc, minutes):
        return np.average(1 / (1 + np.exp(0.1 * (minutes - 25) - asc - np.array(points))), weights=shares)

    target = {"total": "mode == 'car' and purpose == 'work'", "per": "purpose == 'work'", "value": 0.6, "adjust": "asc"}
    calibrated = logsum.calibrate(model, targets={"share": target}, **tables)
    asc = calibrated.parameters.at["asc", "value"]
    assert by_car(asc, 10) == pytest.approx(0.6, rel=1e-5)
    found = logsum.equilibrium(model, params=calibrated, supply=one_road, gap=1e-6, **tables)
    minutes = brentq(lambda t: 10 + 9000 * by_car(asc, t) / 400 - t, 10, 60)
    assert found.skims["car_time__AM"][0, 1] == pytest.approx(minutes, rel=1e-5)


@needs_library
@pytest.mark.slow
def test_the_page_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("docs/equilibrium.md") == []


@pytest.mark.slow
def test_the_walk_through_can_be_followed(tmp_path, monkeypatch):
    pytest.importorskip("aequilibrae")
    monkeypatch.chdir(tmp_path)
    assert follow("docs/forecast.md") == []
    runs = [
        json.loads((tmp_path / f"region/{name}/welfare.json").read_text()) for name in ("fixed-times", "congestion")
    ]
    assert [run["total"] / 1e6 for run in runs] == pytest.approx([-10.28, -7.98], abs=0.005)  # as in the page's table
    assert [run["totals"][0]["scenario"] / 1e6 for run in runs] == pytest.approx([9.74, 9.84], abs=0.005)
    assert [runs[1][end] / 1e6 for end in ("low", "high")] == pytest.approx([-8.23, -7.68], abs=0.005)
