"""The nested examples: their people behave as people do, and the regions equal their reference."""

import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest

import logsum

MONEY = "cost / person.income"


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    return logsum.load(logsum.example("tutorial", tmp_path_factory.mktemp("tutorial"), persons=100))


def test_a_minute_saved_is_worth_about_the_same_wherever_it_falls_in_a_step(tutorial):
    pair = "(origin == 7 and destination == 9)"

    def at(minutes):
        scenario = {"modes": {"car": {"time": f"{minutes} if {pair} else inherited"}}}
        found = logsum.welfare(tutorial, scenario, money=MONEY, totals={"trips": f"{pair} * (mode == 'car')"})
        return found.total, float(found.totals.at[0, "scenario"])

    times = [19, 20, 21, 24, 25, 29, 30, 39, 40, 41]  # either side of two steps and two marks
    welfare, trips = np.array([at(minutes) for minutes in times]).T
    values = -np.diff(welfare) / np.diff(times) / np.sqrt(trips[1:] * trips[:-1])
    assert 0 < values.max() < 1.5 * values.min()
    assert abs(at(20 - 1e-6)[0] - welfare[1]) < 1e-3 * (welfare[0] - welfare[1])


def test_slower_cars_raise_every_other_mode_and_a_closed_mode_loses_its_trips_to_the_others(tutorial):
    found = logsum.elasticities(tutorial, to="modes.car.time", close=["car", "bus", "bike", "walk"])
    slower = found.matrix().iloc[0]
    assert slower["car"] < slower["(all)"] < 0 < slower[["bus", "bike", "walk"]].min()
    assert found.closures["to_other_modes"].between(0.5, 1).all()


def test_the_tutorials_days_look_like_a_surveys(tutorial):
    rows = logsum.validate(tutorial, holdout=0).measures.set_index(["measure", "category"])["model"].to_dict()
    assert 2.5 < rows["means", "trips a day"] < 4
    assert 1.1 < rows["means", "stops a tour"] < 1.6
    assert 0.05 < rows["stays home", "everyone"] < 0.2
    assert rows["loops", "home > home"] == 0


def test_the_small_region_responds_in_the_same_way(tmp_path):
    model = logsum.example("small", tmp_path, persons=40)
    found = logsum.elasticities(model, to="modes.car.time", close=["car", "bus", "walk"])
    assert found.closures["to_other_modes"].between(0.5, 1).all()
    assert found.matrix().iloc[0][["train", "bus", "bike", "walk"]].min() > 0


def test_a_region_has_the_numbers_of_its_reference(shared, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("logsum.examples.regions._MOST_WORK", 0)
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    logsum.example("region", ours, persons=50, zones=20, seed=3)
    assert "no trips.csv" in caplog.text
    assert not (ours / "trips.csv").exists()
    sizes = ["--persons", "50", "--zones", "20", "--seed", "3"]
    subprocess.run([sys.executable, "-B", shared / "tools/make_region.py", "region", theirs, *sizes], check=True)
    for name in ("model.toml", "roads.toml"):
        assert tomllib.loads((ours / name).read_text()) == tomllib.loads((theirs / name).read_text())
    for name in ("zones.csv", "persons.csv", "node.csv", "link.csv"):
        own, wanted = pd.read_csv(ours / name), pd.read_csv(theirs / name)
        wanted[wanted.columns.intersection(["x", "y", "x_coord", "y_coord"])] *= 1000
        pd.testing.assert_frame_equal(own[wanted.columns], wanted, check_dtype=False)


@pytest.mark.slow
def test_the_report_of_a_nested_fit_tests_each_scale(tmp_path, open_page):
    model = logsum.example("tutorial", tmp_path, persons=1500, zones=5, step=60)
    fit = logsum.estimate(model, out=tmp_path / "fit")
    scales = fit.parameters.loc[["mode_scale", "place_scale"]]
    assert fit.scales["t_against_1"].tolist() == pytest.approx(
        ((scales["value"] - 1) / scales["robust_std_error"]).tolist()
    )
    null = {name: float(name in scales.index) for name in fit.parameters.index}
    assert fit.to_dict()["log_likelihood_at_zero"] == pytest.approx(logsum.score(model, params=null).log_likelihood)
    table = open_page(tmp_path / "fit/report.html").locator("table", has_text="t against above").inner_text()
    assert "destination" in table and "<0.0001" in table
