"""Matrices by purpose and segment, held to totals of trip formulas, and tours held to days worked out by hand."""

import numpy as np
import pandas as pd
import pytest

import logsum
from logsum.api.loading import read_model
from logsum.cli.main import main
from logsum.dayplan.demand.tours import tours_and_trips


def test_matrices_by_purpose_and_segment_are_the_totals_of_those_trips(town):
    whole = logsum.export_omx(town)
    split = logsum.export_omx(town, by="worker", purposes=True, occupancy={"car": 1.25, "bike": "2"}).matrices
    for name, matrix in whole.matrices.items():
        assert sum(own for key, own in split.items() if key.startswith(f"{name}__")) == pytest.approx(matrix, abs=1e-12)
    cases = [(mode, purpose) for mode in ("car", "walk") for purpose in ("home", "work", "shop")]
    weigh = "skim.km * (1 + (origin < destination))"
    totals = {f"{m} {p}": f"(mode == '{m}' and purpose == '{p}' and person.worker) * {weigh}" for m, p in cases}
    expected = logsum.welfare(town, {}, money=-1, totals=totals).totals["base"]
    km = town.table("skims").pivot(index="origin", columns="destination", values="km").loc[whole.zones, whole.zones]
    km = km.to_numpy() * (1 + (whole.zones[:, None] < whole.zones))
    found = [
        sum((own * km).sum() for key, own in split.items() if key.startswith(m) and key.endswith(f"__{p}__worker_1"))
        for m, p in ((f"{mode}__", purpose) for mode, purpose in cases)
    ]
    assert found == pytest.approx(expected.tolist(), rel=1e-9) and min(found) > 0
    car, bike = (split[f"{mode}__AM__work__worker_1"] for mode in ("car", "bike"))
    assert split["vehicles__AM__work__worker_1"] == pytest.approx(car / 1.25 + bike / 2)
    assert split["car_vehicles__AM__work__worker_1"] == pytest.approx(car / 1.25)


@pytest.mark.parametrize(
    ("option", "message"), [("cra=1", 'Did you mean "car"'), ("car=0", "above 0"), ("car=many", "not many")]
)
def test_a_bad_occupancy_is_named(town, capsys, option, message):
    assert main(["export", "omx", str(town.path), "--out", str(town.out), "--occupancy", option]) == 2
    assert message in capsys.readouterr().err


def test_tours_are_those_worked_out_by_hand(town):
    rows = [
        (1, "07:00", "07:10", 1, 2, "walk", "shop", "home"),
        (1, "07:30", "08:10", 2, 3, "bus", "work", None),
        (1, "12:00", "12:10", 3, 4, "walk", "shop", None),
        (1, "12:40", "12:50", 4, 3, "walk", "work", None),
        (1, "17:00", "17:30", 3, 1, "bus", "home", None),
        (1, "18:00", "18:10", 1, 2, "car", "shop", None),
        (1, "18:20", "18:30", 2, 5, "car", "shop", None),
        (1, "19:50", "20:00", 5, 1, "car", "home", None),
        (2, "07:00", "07:10", 3, 2, "walk", "shop", "work"),  # after a night shift
        (2, "08:00", "08:20", 2, 1, "bus", "home", None),
        (2, "20:00", "20:30", 1, 3, "bus", "work", None),
    ]
    columns = ["agent", "depart", "arrive", "origin", "destination", "mode", "activity", "from_activity"]
    tours, trips = tours_and_trips(read_model(town.path, None).spec, pd.DataFrame(rows, columns=columns))
    shown = ["tour_type", "tour_category", "origin", "destination", "start", "end", "tour_mode", "stop_frequency"]
    assert tours[shown].to_numpy().tolist() == [
        ["work", "mandatory", 1, 3, 7, 17, "bus", "1out_0in"],
        ["shop", "atwork", 3, 4, 12, 12, "walk", "0out_0in"],
        ["shop", "non_mandatory", 1, 5, 18, 19, "car", "1out_0in"],
        ["work", "mandatory", 3, 3, 7, 8, "bus", "0out_1in"],
        ["work", "mandatory", 1, 3, 20, 20, "bus", "0out_0in"],
    ]
    assert tours["parent_tour_id"].fillna(0).tolist() == [0, 1, 0, 0, 0]
    assert tours["tour_num"].tolist() == [1, 1, 1, 1, 2]
    assert trips["tour_id"].tolist() == [1, 1, 2, 2, 1, 3, 3, 3, 4, 4, 5]
    assert trips["outbound"].tolist() == [1, 1, 1, 0, 0, 1, 1, 0, 0, 0, 1]
    assert trips["trip_num"].tolist() == [1, 2, 1, 1, 1, 1, 2, 1, 1, 2, 1]
    assert all(
        table.empty for table in tours_and_trips(read_model(town.path, None).spec, pd.DataFrame(columns=columns))
    )


def test_the_tables_hold_the_days_that_simulate_draws(town):
    assert main(["export", "tables", str(town.path), "--out", str(town.out), "--seed", "3"]) == 0
    persons, tours, trips = (pd.read_csv(town.out / f"final_{name}.csv") for name in ("persons", "tours", "trips"))
    drawn = logsum.simulate(town, seed=3).trips[["person", "depart", "destination", "mode"]]
    assert np.array_equal(trips[["person_id", "depart_time", "destination", "trip_mode"]], drawn)
    assert set(trips["tour_id"]) == set(tours["tour_id"]) and len(persons) == len(town.table("persons"))
    housed = town.table("persons").assign(household_id=lambda table: table.index // 2)
    many = logsum.export_tables(town, persons=housed, repeats=3)
    assert many.persons["household_id"].value_counts().eq(2).all()
    assert many.persons["weight"].sum() == pytest.approx(logsum.export_tables(town).persons["weight"].sum())
