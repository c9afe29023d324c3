"""Whatever a model file names matches something or is reported, and ids are read in one way."""

import numpy as np
import pandas as pd
import pytest
from test_data import TABLES, assert_same, diary
from test_model_file import faults

import logsum
from logsum.api.loading import read_model
from logsum.core.causes import Causes
from logsum.core.errors import Faults
from logsum.dayplan.diaries.reading import open_trips, read_diaries
from logsum.dayplan.inputs.day import Day
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.region import load_region, open_persons
from logsum.io.ids import Lookup, number_ids

ZONES = [261, 827, 176, 312, 263]
ZONE_COLUMNS = ["zone", "origin", "destination", "home", "work_zone", "school_zone"]


def with_utility(town, term):
    return town.edit('utility = "', f'utility = "{term} + ')


def logsums(town, **tables):
    return logsum.score(town, **tables).persons["logsum"].tolist()


def rename_zones(town, names):
    for name in TABLES:
        frame = town.table(name)
        for column in frame.columns.intersection(ZONE_COLUMNS):
            frame[column] = frame[column].map(dict(zip(ZONES, names, strict=True)))
        frame.to_csv(town.path / f"{name}.csv", index=False)


@pytest.mark.parametrize(
    "test",
    ["person.owns == 'yes'", "'NO' != person.owns", "person.owns in ('YES', 'Yes')", "person.owns == person.says"],
)
def test_text_matches_whatever_the_case(town, test):
    persons = town.table("persons")
    old = persons["age"] > 40
    persons = persons.assign(owns=np.where(old, "Yes", "No"), says="YES")
    clean = logsums(with_utility(town, "(person.age > 40)"))
    assert logsums(town.edit("(person.age > 40)", f"({test})"), persons=persons) == clean


def test_texts_that_differ_only_in_case_keep_their_own_cells(town, caplog):
    persons = town.table("persons").assign(kind=lambda frame: np.where(frame["age"] > 40, "a", "A"))
    clean = logsums(with_utility(town, "(person.age > 40)"))
    town.edit("(person.age > 40)", "(person.kind == 'a' and person.kind != 'A')")
    assert logsums(town, persons=persons) == clean
    town.edit(" and person.kind != 'A'", " and person.age > 40")
    assert logsums(town, persons=persons) == clean
    assert "'a' stands for each of" in caplog.text


def test_text_that_no_cell_has_is_reported(town, caplog):
    clean, persons = logsums(town), town.table("persons").assign(job=["worker", "retired"] * 5)
    assert logsums(with_utility(town, "(person.job == 'student')"), persons=persons) == clean
    assert "person.job is never 'student'" in caplog.text
    assert "never 'retierd'. Did you mean \"retired\"?" in faults(town.edit("student", "retierd"), persons=persons)
    assert "Write missing(person.job)" in faults(town.edit("retierd", "NA"), persons=persons)


def test_derived_columns_match_text_in_the_same_way(town):
    clean, trips = logsum.score(town), town.table("trips")
    trips["activity"] = trips["activity"].replace({"work": "JOB"})
    derive = "[data.derive.trips]\nactivity = \"'work' if activity == 'job' else activity\"\n"
    assert_same(town.edit("[parameters]", derive + "[parameters]"), clean, trips=trips)


def test_a_zone_that_does_not_exist_is_refused(town):
    assert "destination is never 999" in faults(with_utility(town, "(destination == 999)"))


def test_codes_markers_and_maps_that_match_nothing_are_noted(town, caplog):
    clean = logsum.score(town)
    assert not caplog.text
    extra = '[data.missing.persons]\nage = [-9]\n[data.missing.skims]\nkm = [-8]\n[data.columns.skims]\nfare = "F"\n'
    town.edit("[parameters]", extra + "[parameters]").edit("vehicle = true", "vehicle = true\ncodes = [44]")
    assert_same(town, clean)
    for words in ("no cell of persons.csv is -9", "km: no cell is -8", 'no matrix "F"', "the code 44 (modes.car)"):
        assert words in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ["103.10", "103.20", "7", "104.01", "105.00"],
        ["1.1", "1.10", "1.100", "2", "3"],
        ["1E2", "10E1", "100", "4", "5"],
        [f"1234567890123456{last}" for last in range(5)],
        [f"123456789012345678901234{last}" for last in range(5)],
        ["a", "A", "Malmö", "true", "inf"],
    ],
)
def test_any_names_for_zones_give_the_same_result(town, names):
    with_utility(town, "(destination == 827) + 0.5 * (origin == person.work_zone if person.worker else 0)")
    derive = "[data.derive.trips]\nactivity = \"activity if activity != 'home' or destination == person.home else 0\"\n"
    derive += '[data.derive.persons]\nwork_zone = "work_zone if age > 0 else home"\n'
    clean = logsum.score(town.edit("[parameters]", derive + "[parameters]"))
    rename_zones(town, names)
    assert_same(town.edit("== 827", f"== '{names[1]}'"), clean)


def test_ids_match_as_numbers_where_that_is_unambiguous():
    known = Lookup(["103.10", "1.1", "1.10", "12345678901234567", "12345678901234568", "1000"])
    assert known.find(["103.1", "103,1", "1.10", "1.100", "1e3", "12345678901234568"]).tolist() == [0, 0, 2, -1, 5, 4]
    assert known.find(np.array([103.1, 1.1, 12345678901234568.0])).tolist() == [0, -1, -1]
    assert known.find(np.array([103.1], np.float32)).tolist() == [0]
    ids, places = number_ids([pd.Series(["a2", "1.10"]), pd.Series(["A2", "1.1", "b", None])])
    assert (ids.tolist(), places[1].tolist()) == (["a2", "1.10", "b"], [0, 1, 2, -1])


def test_skims_may_cover_zones_whose_ids_equal_ours_as_numbers(town):
    clean = logsum.score(town)
    rename_zones(town, ["1.1", "2", "3", "4", "5"])
    skims = pd.read_csv(town.path / "skims.csv", dtype=str)
    assert_same(town, clean, skims=pd.concat([skims.assign(origin="1.10", km="99").head(1), skims]))


@pytest.mark.parametrize("word", ["NA", "n/a", "#N/A", "NULL "])
def test_missing_words_are_missing_in_every_column(town, word):
    persons = town.table("persons").assign(family=[word, word, *"abcdefgh"])
    assert "person is missing" in faults(town, persons=persons.assign(person=persons["family"]))
    town.edit("[parameters]", 'cluster = "family"\n[parameters]')
    assert f'family is missing ("{word.strip()}")' in faults(town, persons=persons)


def test_matrices_of_renamed_periods_are_not_ignored(town):
    clean, skims = logsum.score(town), town.table("skims")
    assert "no period reads car_time_AM" in faults(town, skims=skims.rename(columns={"car_time__AM": "car_time_AM"}))
    message = faults(town.edit("AM =", "AM_peak ="))
    assert "car_time__AM" in message and "AM_peak" in message
    town.edit("[parameters]", '[data.columns.skims]\ncar_time__AM_peak = "car_time__MA"\n[parameters]')
    assert 'no matrix "car_time__MA"' in faults(town)
    assert_same(town.edit("__MA", "__AM"), clean)


@pytest.mark.parametrize(
    ("periods", "expected"),
    [({"night": 0, "day": 360}, [0, 1, 1, 0]), ({"a": 0, "b": 360, "c": 1440}, [0, 1, 1, 2]), ({"a": 360}, [0] * 4)],
)
def test_a_period_from_before_the_day_begins_again(periods, expected):
    assert period_at(Day(300, 1500, 60), periods)[[0, 1, 18, 19]].tolist() == expected


def test_a_period_that_covers_no_step_is_refused(town):
    assert "periods.late: begins at 40:00, and covers no step" in faults(
        town.edit("AM =", 'late = "40:00"\nEA = "1:00"\nAM =')
    )


def test_a_zone_without_rows_in_the_skims_is_named(town):
    skims = town.table("skims")
    assert "no row for zone 827" in faults(town, skims=skims.query("origin != 827 and destination != 827"))
    assert "no row from zone 827" in faults(town, skims=skims.query("origin != 827"))


@pytest.fixture
def errand():
    return diary("04:55 176 263 bike shop", "12:00 263 176 bike home")


@pytest.fixture
def nights(town):
    """A day of 24 hours, in which shops never close."""
    document = town.document()
    document["day"] = {"start": "05:00", "end": "29:00", "step": 15}
    document["activities"] = {"home": {"loop": 0}, "shop": {}}
    document["modes"] = {"bike": {"time": 15}}
    document["parameters"], document["define"] = {}, {}
    return lambda trips, **data: (
        logsum.check(
            document | {"data": document["data"] | data},
            persons=town.table("persons").query("person == 3"),
            trips=trips,
        )
        .plans["depart"]
        .tolist()
    )


def test_a_first_trip_just_before_the_day_is_shifted(nights, errand):
    for trips in (errand, errand.assign(sequence=[1, 2]), errand.assign(depart="2026-03-01 " + errand["depart"])):
        assert nights(trips) == ["05:15", "12:00"]


def test_an_early_trip_is_the_next_mornings_unless_told(nights):
    trips = diary("04:20 176 176 bike home", "12:00 176 176 bike home")
    assert nights(trips) == nights(trips.assign(sequence=[2, 1])) == ["12:00", "28:15"]
    assert nights(trips.assign(depart=["2026-03-02 04:20", "2026-03-01 12:00"])) == ["12:00", "28:15"]
    assert nights(trips.assign(sequence=[1, 2])) == ["05:15", "12:00"]
    assert nights(trips.assign(depart="2026-03-01 " + trips["depart"])) == ["05:15", "12:00"]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-02-05T21:30:00Z", "2024-02-06T03:00:00.000Z"],
        ["2024-07-05 22:30:00+00", "2024-07-06 06:00:00+02:00"],
        pd.to_datetime(["2024-02-05 21:30", "2024-02-06 03:00"], utc=True),
    ],
)
def test_times_in_utc_are_converted(nights, errand, times):
    assert nights(errand.assign(depart=times), time_zone="Australia/Sydney") == ["08:30", "14:00"]
    with pytest.raises(logsum.InputError, match=r"is in UTC.*time_zone"):
        nights(errand.assign(depart=times))
    with pytest.raises(logsum.InputError, match='Did you mean "Australia/Sydney"'):
        nights(errand, time_zone="Australia/Sidney")


def test_an_early_trip_is_this_mornings_where_only_that_fits(town):
    town.edit('end = "', 'end = "40:00" # ').edit('start = "', 'start = "05:00" # ')
    spec, problems = read_model(town, None).spec, Faults()
    frames = {"trips": diary("04:50 176 176 bike home", "12:00 176 176 bike home")}
    region = load_region(spec, frames, open_persons(spec, frames, problems), problems)

    def departures(fitting):
        return read_diaries(region, open_trips(spec, frames, None), Causes(10), fitting).depart.tolist()

    assert departures(lambda diaries: diaries.person) == [720, 1730]
    assert departures(lambda diaries: diaries.person[diaries.is_last & (diaries.depart < 1440)]) == [290, 720]
