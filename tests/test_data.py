"""Tables and skims as users have them, and diaries that break the rules."""

import h5py
import numpy as np
import pandas as pd
import pytest
from test_model_file import faults

import logsum

TABLES = ["zones", "skims", "persons", "trips"]


def assert_same(folder, clean, **tables):
    score = logsum.score(folder, **tables)
    assert score.log_likelihood == pytest.approx(clean.log_likelihood, rel=1e-13)
    assert score.persons["person"].tolist() == clean.persons["person"].tolist()


def titled(frame, path):
    path.write_text("Survey of 2026\n\n" + frame.to_csv(index=False) + ",,\n\n")


SAVERS = {
    "windows.csv": lambda f, path: f.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "semicolons.csv": lambda f, path: f.to_csv(path, index=False, sep=";", decimal=","),
    "tabs.txt": lambda f, path: f.to_csv(path, index=False, sep="\t", na_rep="NA"),
    "indexed.csv.gz": lambda f, path: f.to_csv(path),
    "capitals.csv": lambda f, path: f.rename(columns=lambda name: f" {name.upper()} ").to_csv(path, index=False),
    "titled.csv": titled,
    "table.parquet": lambda f, path: f.to_parquet(path),
    "sheet.xlsx": lambda f, path: f.to_excel(path, index=False, startrow=2),
}


@pytest.mark.parametrize("style", SAVERS)
def test_tables_as_they_are_saved(town, style):
    for name in TABLES:
        SAVERS[style](town.table(name), town.path / f"{name}-{style}")
    assert_same(town, logsum.score(town), **{name: town.path / f"{name}-{style}" for name in TABLES})


@pytest.mark.parametrize(("mark", "decimal", "grouped"), [(";", ",", "1.260"), ("\t", ".", "1,260")])
def test_thousands_separators_are_not_taken_for_decimals(town, mark, decimal, grouped):
    text = town.table("zones").to_csv(index=False, sep=mark, decimal=decimal)
    (town.path / "zones.csv").write_text(text.replace("1260", grouped))
    assert f'"{grouped}"' in faults(town)


@pytest.mark.parametrize("spell", ["{}.0", "0{}", " {} "])
def test_ids_and_names_in_other_spellings(town, spell):
    clean, trips, zones = logsum.check(town), town.table("trips"), town.table("zones")
    trips = trips.assign(origin=trips["origin"].map(spell.format), person=trips["person"].map(spell.format))
    trips["activity"] = trips["activity"].str.upper()
    result = logsum.check(town, trips=trips, zones=zones.assign(zone=zones["zone"].map(spell.format)))
    pd.testing.assert_frame_equal(result.plans, clean.plans)


def test_ids_may_be_text_and_stay_text_in_a_spreadsheet(town):
    clean, tables = logsum.score(town), {name: town.table(name) for name in TABLES}
    for frame in tables.values():
        for column in frame.columns.intersection(["zone", "origin", "destination", "home", "work_zone", "school_zone"]):
            frame[column] = frame[column].map(lambda zone: "=A1" if zone == 263 else zone)
        if "person" in frame:
            frame["person"] = frame["person"].map("00{}".format)
    logsum.check(town, out=town.out, **tables)
    assert "001,07:00,'=A1,176,bike" in (town.out / "plans.csv").read_text()
    tables["trips"], tables["persons"] = town.out / "plans.csv", tables["persons"].head(9)
    assert logsum.score(town, **tables).log_likelihood == pytest.approx(clean.log_likelihood, rel=1e-13)


def test_column_maps_codes_and_missing_markers(town):
    clean, trips = logsum.score(town), town.table("trips")
    trips = trips.rename(columns={"depart": "DEP TIME"}).replace({"mode": {"car": "4.0"}, "activity": {"home": "Casa"}})
    maps = '[data.columns.trips]\ndepart = "DEP TIME"\n[data.columns.skims]\ncar_time = "SOV"\n'
    town.edit("[parameters]", maps + "[data.missing.persons]\nwork_zone = [-1, 0]\n[parameters]")
    town.edit("vehicle = true", "vehicle = true\ncodes = [4]").edit(
        "[activities.home]", '[activities.home]\ncodes = ["casa"]'
    )
    skims = town.table("skims").rename(columns=lambda name: name.replace("car_time", "SOV"))
    assert_same(town, clean, trips=trips, skims=skims, persons=town.table("persons").fillna({"work_zone": -1}))


@pytest.mark.parametrize(
    ("unit", "write"),
    [
        (None, lambda h, m: f"{h}:{m:02}:00"),
        (None, lambda h, m: f"{(h - 1) % 12 + 1}:{m:02} {'AM' if h % 24 < 12 else 'pm'}"),
        (None, lambda h, m: f"{h % 24}:{m:02}"),
        (None, lambda h, m: pd.Timestamp("2026-03-31") + pd.Timedelta(hours=h, minutes=m)),
        (None, lambda h, m: f"{1 + h // 24:02}/02/2026 {h % 24}:{m:02}"),
        (None, lambda h, m: pd.Timedelta(hours=h, minutes=m)),
        ("hours", lambda h, m: h + m / 60),
        ("minutes", lambda h, m: 60 * h + m),
        ("hhmm", lambda h, m: f"{h:02}{m:02}"),
    ],
)
def test_ways_to_write_a_departure(town, unit, write):
    clean, trips = logsum.check(town).plans, town.table("trips")
    trips["depart"] = [write(*map(int, text.split(":"))) for text in trips["depart"]]
    if unit:
        assert "bare number" in faults(town, trips=trips)
        town.edit("[parameters]", f'depart_unit = "{unit}"\n[parameters]')
    pd.testing.assert_frame_equal(logsum.check(town, trips=trips.sample(frac=1, random_state=0)).plans, clean)


def write_omx(path, skims, order, lookups):
    with h5py.File(path, "w") as file:
        for name in skims.columns[2:]:
            matrix = skims.pivot(index="origin", columns="destination", values=name)
            file[f"data/{name}"] = matrix.reindex(index=order, columns=order).to_numpy()
        for name, ids in lookups.items():
            file[f"lookup/{name}"] = ids
    return path


def test_omx_rows_are_joined_by_id(town):
    clean, skims, order = logsum.score(town), town.table("skims"), [827, 999, 176, 312, 263, 261]
    omx = write_omx(town.path / "a.omx", skims.drop(columns="km"), order, {"district": [1] * 6, "taz": order})
    assert_same(town, clean, skims=[omx, skims[["origin", "destination", "km"]]])
    assert "is in more than one" in faults(town, skims=[omx, skims])
    assert "has no zone lookup" in faults(town, skims=write_omx(town.path / "b.omx", skims, order, {}))
    lacking = write_omx(town.path / "c.omx", skims, order[1:], {"taz": order[1:]})
    assert "lacks or repeats the zones 827" in faults(town, skims=lacking)


def test_omx_without_a_lookup_numbers_its_rows_from_one(grid):
    clean = logsum.score(grid)
    with h5py.File(grid.path / "skims.omx", "a") as file:
        del file["lookup"]
    assert_same(grid, clean, zones=grid.table("zones")[::-1])


@pytest.mark.parametrize("marker", [0, -1, 999999, 1e20, np.inf])
def test_markers_for_no_path_make_a_mode_unavailable(town, marker):
    assert_same(town, logsum.score(town), skims=town.table("skims").fillna({"bus_time": marker}))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("persons", "2,261,1,56", "1,261,1,56", "persons.csv, row 3: each person needs one row"),
        ("persons", "2,261,1,56", "2,999,1,56", "home 999 is no zone (person 2)"),
        ("persons", "2,261,1,56", "2,,1,56", "home is missing for person 2"),
        ("persons", "2,261,1,56", "2,261,1,old", 'person.age holds text ("old" in persons.csv, row 3)'),
        ("persons", "2.21,1,261", "2.21,1,-1", "activities.work.at: -1 is no zone (person 2)"),
        ("persons", "2,261,1,56", "2,261,1,56,7", "persons.csv cannot be read"),
        ("persons", "cars,age", "age,age", "more than one column called age"),
        ("zones", "827,32", "261.0,32", "each zone needs one row"),
        ("skims", "176,261,", "261,263,", "the pair 261 to 263 is repeated"),
        ("skims", "4.52", "far", 'km must hold numbers, but has "far" in skims.csv, row 2'),
        ("trips", "1,07:17", "77,07:17", "not among the persons: 77"),
    ],
)
def test_a_fault_in_a_table_is_named(town, name, old, new, message):
    assert message in faults(town.edit(old, new, f"{name}.csv"))


def diary(*trips):
    return pd.DataFrame(
        [(3, *trip.split()) for trip in trips],
        columns=["person", "depart", "origin", "destination", "mode", "activity"],
    )


@pytest.mark.parametrize(
    ("trips", "cause"),
    [
        (["9:00 176 -1 walk shop", "12:00 -1 176 walk home"], "trip 1: destination -1 is no zone"),
        (["9:00 176 176 wlak shop", "12:00 176 176 walk home"], 'no mode "wlak". Did you mean "walk"?'),
        (["NA 176 176 walk shop", "8:00 176 176 walk home"], "trip 2: no departure within 60 minutes of 08:00"),
        (["9:00 176 176 car shop", "12:00 176 176 car home"], "trip 1: car is not available from zone 176 to 176"),
        (["20:00 176 176 walk shop", "22:00 176 176 walk home"], "trip 1: shop is not available in zone 176"),
        (["12:00 176 176 walk shop", "22:00 176 176 walk home"], "ends shop in zone 176 while it is available"),
        (["9:00 263 176 walk home"], "does not start at home"),
        (["9:00 176 176 walk shop"], "does not end at home"),
        (["9:00 176 263 bike home"], "this person's is in zone 176"),
        (["9:00 176 176 walk shop", "12:00 263 176 walk home"], "trip 2: leaves from zone 263"),
        (["9:00 176 176 bike shop", "12:00 176 176 walk home"], "trip 2: goes by walk, but the tour started by bike"),
        (["9:00 176 176 walk shop", "12:00 176 176 bike home"], "trip 2: goes by bike, a vehicle"),
        (["9:00 176 176 walk work", "12:00 176 176 walk home"], "activities.work.at is missing"),
        (["12:00 176 176 walk shop", "3:00 176 176 walk home"], "trip 2: leaves at 27:00"),
        (["12:00 176 176 walk home"] * 4, "trip 4: no departure within 60 minutes of 12:00"),
    ],
)
def test_an_infeasible_day_has_its_cause(town, trips, cause):
    result = logsum.check(town, persons=town.table("persons").query("person == 3"), trips=diary(*trips))
    assert cause in result.infeasible["cause"].item()
    assert result.plans.empty


@pytest.mark.parametrize("column", ["depart", "origin", "destination", "mode", "activity"])
@pytest.mark.parametrize("blank", ["", "NA", None])
def test_a_blank_cell_is_unknown_and_stays_blank(town, column, blank):
    trips = diary("10:00 176 176 walk shop", "12:00 176 176 walk home")
    trips.loc[0, column] = blank
    trips.to_csv(town.path / "trips.csv", index=False)
    result = logsum.check(town, persons=town.table("persons").query("person == 3"))
    assert (result.persons, result.dropped, result.incomplete) == (1, 0, {column: 1})
    assert result.plans[column].isna().tolist() == [True, False]


def test_trips_at_one_time_follow_the_sequence_or_else_the_zones(town):
    persons = town.table("persons").query("person == 3")
    trips = diary("12:00 263 176 bike home", "12:00 176 263 bike shop")
    assert logsum.check(town, persons=persons, trips=trips).plans["activity"].tolist() == ["shop", "home"]
    assert logsum.check(town, persons=persons, trips=trips.assign(sequence=[1, 2])).dropped == 1


def test_infeasible_days_stop_a_run_unless_dropped(town, capsys):
    assert town.run("check") == 0
    assert "1 left out" in capsys.readouterr().out
    town.edit('on_infeasible = "drop"', "")
    assert town.run("score") == town.run("estimate") == town.run("check") == 2
    assert "1  the day does not end at home" in capsys.readouterr().err
    assert pd.read_csv(town.out / "infeasible.csv")["person"].tolist() == [10]


def test_weights_are_scaled_over_the_days_kept(town):
    weights = np.arange(1.0, 11)
    town.edit("[parameters]", 'weight = "w"\n[parameters]')
    score = logsum.score(town, persons=town.table("persons").assign(w=weights))
    assert score.log_likelihood == pytest.approx(weights[:9] / 5 @ score.persons["log_likelihood"])
    assert "w must be a number of 0 or more" in faults(town, persons=town.table("persons").assign(w=weights - 2))


def test_a_survey_in_which_nobody_travels(town):
    persons = town.table("persons").query("person == 3")
    (town.path / "trips.csv").write_text("person,depart,origin,destination,mode,activity\n")
    assert logsum.score(town, persons=persons).persons["logsum"].item() == pytest.approx(10.27312682844306)
