"""Households, derived columns, and real files as their publishers saved them."""

import tomllib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from test_data import assert_same
from test_model_file import faults

import logsum


@pytest.fixture
def joined(town):
    """The town, with home, cars and income moved to a households table."""
    clean, persons = logsum.score(town), town.table("persons").assign(hh=lambda frame: frame["person"] + 50)
    households = persons[["hh", "home", "cars", "income"]].rename(columns={"home": "taz"})[::-1]
    households.to_csv(town.path / "households.csv", index=False)
    persons.drop(columns=["home", "cars", "income"]).to_csv(town.path / "persons.csv", index=False)
    lines = 'households = { file = "households.csv", on = "hh" }\n[data.columns.households]\nhome = "taz"\n'
    return town.edit("[parameters]", lines + "[parameters]"), clean


@pytest.mark.parametrize("mapped_under", ["households", "persons"])
def test_households_columns_become_the_persons(joined, mapped_under):
    town, clean = joined
    assert_same(town.edit("columns.households", f"columns.{mapped_under}"), clean)


def test_faults_of_a_join_are_named(joined):
    town, clean = joined
    households = town.table("households")
    assert "has no hh 51" in faults(town, households=households[:-1])
    assert "hh 60 is repeated" in faults(town, households=pd.concat([households, households]))
    assert "both have a column age" in faults(town, households=households.assign(age=1))
    assert_same(town.edit('home = "taz"', 'home = "taz"\nhead_age = "age"'), clean, households=households.assign(age=1))


def test_households_keep_their_own_decimal_mark(joined):
    town, clean = joined
    households, path = town.table("households"), town.path / "households.csv"
    households.assign(income="2.500").to_csv(path, sep=";", index=False)
    assert 'households.csv, row 2: "2.500" in income' in faults(town)
    households.to_csv(path, sep=";", decimal=",", index=False)
    assert_same(town.edit("[data.columns", 'decimal = { households = "," }\n[data.columns'), clean)


def test_derived_columns(town):
    clean, trips, persons, zones = logsum.score(town), *map(town.table, ["trips", "persons", "zones"])
    trips["purpose"] = trips.pop("activity").replace({"work": "job", "shop": "Errand"})
    derive = """
[data.derive.trips]
at_work = "not missing(person.work_zone) and trip.destination == person.work_zone"
activity = "'work' if purpose == 'job' and at_work else 'shop' if purpose in ('Errand', 'x') else purpose"
[data.derive.persons]
age = "2026 - person.born"
[data.derive.zones]
shops = "shops / 10"
"""
    town.edit("[parameters]", derive + "[parameters]")
    tables = {
        "trips": trips,
        "persons": persons.assign(born=2026 - persons.pop("age")),
        "zones": zones.assign(shops=zones["shops"] * 10),
    }
    assert_same(town, clean, **tables)
    assert 'data.derive.persons.age: the persons frame has no column "bron"' in faults(
        town.edit(".born", ".bron"), **tables
    )


def test_a_preferred_vehicle_forbids_nothing(town):
    persons = town.table("persons").query("person == 3")
    trips = pd.DataFrame({"person": 3, "depart": ["10:00", "12:00"], "origin": 176, "destination": 176})
    trips = trips.assign(mode=["bike", "walk"], activity=["shop", "home"])
    assert logsum.check(town, persons=persons, trips=trips).dropped == 1
    town.edit('65"\nvehicle = true', '65"\nvehicle = "preferred"')
    for modes in (["bike", "walk"], ["walk", "bike"]):
        assert logsum.check(town, persons=persons, trips=trips.assign(mode=modes)).dropped == 0


def test_activitysims_files_as_they_are(shared, monkeypatch):
    model = tomllib.loads((Path(__file__).parents[1] / "docs/models/activitysim.toml").read_text())
    monkeypatch.chdir(shared / "data/activitysim-mtc-25")
    score = logsum.score(model)
    assert len(score.persons) + score.dropped == 3337
    assert score.dropped < 0.02 * 3337


@pytest.mark.parametrize(
    ("file", "lookup", "matrix"),
    [("example.omx", "NO", "IVT"), ("SERPM8-JUPITER-AMHSKIMS.omx", "TAZ_ID", "AM_GP_TIME")],
)
def test_omx_files_from_other_software(shared, file, lookup, matrix):
    path = shared / "data/omx-samples" / file
    with h5py.File(path) as omx:
        ids, times = omx["lookup"][lookup][()], omx["data"][matrix][()]
    # Three hours hold a day at home, and one trip from home to home: its utility is the matrix's diagonal.
    model = {
        "day": {"start": "0:00", "end": "3:00", "step": 60, "travel": "rounded"},
        "modes": {"car": {"time": 1, "utility": f"-skim.{matrix} / 1e3"}},
        "activities": {"home": {"loop": 0}},
    }
    trips = pd.DataFrame(columns=["person", "depart", "origin", "destination", "mode", "activity"])
    persons = pd.DataFrame({"person": ids, "home": ids})
    score = logsum.score(model, zones=pd.DataFrame({"zone": ids[::-1]}), skims=path, persons=persons, trips=trips)
    assert score.persons["logsum"].tolist() == pytest.approx(np.logaddexp(0, -times.diagonal() / 1e3))
