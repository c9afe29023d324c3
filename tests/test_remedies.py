"""What `check` says would keep more days, held to a run of the model file with those lines."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from random_models import richer_case
from test_data import diary

import logsum
from logsum import check


def gained(model, toml, **tables):
    """The days that a file with these lines keeps beyond the model's own. It must lose none."""
    before, after = (check(own, **tables) for own in (model, {"extends": model} | tomllib.loads(toml)))
    assert set(after.infeasible["person"]) <= set(before.infeasible["person"])
    return after.persons - before.persons


def as_toml(lines):
    """Lines that each begin with their table, as dotted keys."""
    return re.sub(r"(?m)^\[(.*?)\] ", r"\1.", lines)


@pytest.mark.parametrize(
    ("trips", "line"),
    [
        (["9:00 176 176 walk other"], "[activities.other] ends_day = 0"),
        (["9:00 263 176 bike home"], "starts_day = 0"),
        (["9:00 176 176 walk home"], "[activities.home] loop = 0"),
        (["10:00 176 176 bike shop", "12:00 176 176 walk home"], '[modes.bike] vehicle = "preferred"'),
        (["10:00 176 176 car shop", "12:00 176 176 car home"], "[modes.car] available = true"),
        (["20:00 176 176 walk shop", "22:00 176 176 walk home"], '[activities.shop] available = "zone.shops > 0"'),
        (["10:00 176 176 ferry shop", "12:00 176 176 walk home"], '[data.missing.trips] mode = ["ferry"]'),
        (["10:00 176 -1 walk shop", "12:00 -1 176 walk home"], "[data.missing.trips] destination = [-1]"),
        (["10:00 176 176 walk work", "12:00 176 176 walk home"], "[data.derive.trips] activity = "),
        (["12:00 176 176 walk other"] * 4 + ["12:00 176 176 walk home"], "[data] max_shift = 120"),
    ],
)
def test_each_cause_has_the_line_that_admits_the_day(town, trips, line):
    model, tables = town.document(), {"persons": town.table("persons").query("person == 3"), "trips": diary(*trips)}
    del model["activities"]["home"]["loop"]
    model["activities"]["other"] = {}
    result = check(model, **tables)
    (row,) = result.remedies.itertuples()
    assert line in row.lines and line in str(result)
    assert (row.days, row.admits, result.admitted) == (1, 1, 1)
    assert gained(model, result.lines, **tables) == 1


def test_a_day_that_needs_two_lines_is_admitted_by_neither_alone(town):
    persons, trips = town.table("persons").query("person == 3"), diary("12:00 176 176 car shop")
    result = check(town, persons=persons, trips=trips)
    assert result.remedies[["days", "admits"]].to_numpy().tolist() == [[1, 0], [0, 0], [0, 0]]
    assert result.admitted == gained(town.document(), result.lines, persons=persons, trips=trips) == 1


def test_no_line_is_offered_for_trips_that_do_not_join(town):
    trips = diary("10:00 176 176 walk shop", "12:00 263 176 walk home")
    result = check(town, persons=town.table("persons").query("person == 3"), trips=trips)
    assert (result.lines, result.admitted) == ("", 0)
    assert "No line admits" in result.remedies["advice"].item()


@pytest.mark.parametrize("seed", [2])
@pytest.mark.slow
def test_the_counts_are_those_of_the_changed_model_files(seed):
    """Days from one random model, some with a wrong cell, under the rules of another."""
    case, rng = richer_case(seed, False, steps=12, persons=60), np.random.default_rng(seed)
    trips = logsum.simulate(case.model, **case.tables).trips.drop(columns="arrive").astype(object)
    for row in rng.choice(len(trips), 8):
        trips.loc[row, rng.choice(["destination", "mode", "activity"])] = rng.choice([None, "99"])
    model, tables = richer_case(seed + 50, False, steps=12).model, case.tables | {"trips": trips}
    result = check(model, **tables)
    assert len(result.remedies) > 3 and result.remedies["days"].sum() == result.dropped
    assert result.admitted == gained(model, result.lines, **tables) > 0
    for row in result.remedies.itertuples():
        assert row.admits == gained(model, as_toml(row.lines), **tables), row


def test_the_report_compares_kept_and_dropped_persons(town, open_page):
    persons = town.table("persons")
    contrast = check(town, out=town.out).kept_and_dropped.set_index("column")
    wanted = [persons.query(test)["age"].mean() for test in ("person != 10", "person == 10")]
    assert contrast.loc["age", ["kept", "dropped"]].tolist() == pytest.approx(wanted)
    page = open_page(town.out / "report.html")
    assert "ends_day = 0" in page.inner_text("pre") and "Who is left out" in page.inner_text("body")
    assert pd.read_csv(town.out / "infeasible.csv")["person"].tolist() == [10]


def test_a_model_with_classes_gets_the_same_lines(town):
    model = town.document() | {"classes": {"early": 0, "late": 0}}
    model["activities"]["visit"]["on_start"] = "visit_start * (1 if latent == 'early' else 2)"
    assert check(model).lines == check(town).lines != ""
