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
from logsum.cli.main import main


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
        assert all((file[name][:] == matrix).all() for name, matrix in found.matrices.items())


def test_matsim_reads_the_simulated_days(grid):
    grid.table("persons")[:60].to_csv(grid.path / "persons.csv", index=False)
    assert (
        main(
            [
                "export",
                "matsim",
                str(grid.path),
                "--out",
                str(grid.out),
                "--seed",
                "4",
                "--repeats",
                "3",
                "--crs",
                "EPSG:3006",
            ]
        )
        == 0
    )
    trips, zones = logsum.simulate(grid, seed=4).trips, grid.table("zones").set_index("zone")
    agents = {person.get("id"): deepcopy(plan) for person, plan in matsim.plan_reader(str(grid.out / "plans.xml.gz"))}
    assert len(agents) == 180
    for row in grid.table("persons").itertuples():
        plan = agents[f"{row.person}_1"]
        own, stays, legs = trips[trips["person"] == row.person], plan[::2], plan[1::2]
        assert [stay.get("type") for stay in stays] == ["home", *own["activity"]]
        assert [float(stay.get("x")) for stay in stays] == zones.loc[[row.home, *own["destination"]], "x"].tolist()
        assert [stay.get("end_time") for stay in stays] == [*(own["depart"] + ":00"), None]
        assert [leg.get("mode") for leg in legs] == own["mode"].tolist()
    tables = matsim.plan_reader_dataframe(str(grid.out / "plans.xml.gz"))
    assert tables.persons["weight"].astype(float).sum() == pytest.approx(60)


def test_plans_hold_only_what_the_dtd_allows_and_names_stay_text(town):
    allowed = {  # the parts of population_v6.dtd that we use: attributes, and the order of children
        "population": (set(), "(attributes )?(person )*"),
        "attributes": (set(), "(attribute )*"),
        "attribute": ({"name", "class"}, ""),
        "person": ({"id"}, "(attributes )?(plan )*"),
        "plan": ({"selected"}, "(attributes )?((activity|leg) )*"),
        "activity": ({"type", "x", "y", "facility", "start_time", "end_time"}, "(attributes )?"),
        "leg": ({"mode", "dep_time"}, ""),
    }
    persons = town.table("persons").astype({"person": object})
    persons.loc[0, "person"] = awkward = '<script>"{é}" & \''
    logsum.export_matsim(town, persons=persons, out=town.out)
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
