"""Fitted values against exact solves, on a region small enough to have both."""

import json
import pickle
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import stdtrit

import logsum
from logsum.api.running import running
from logsum.api.values import fitted_run
from logsum.cli.main import main
from logsum.core.approximation import Approximation
from logsum.dayplan.demand.travel import by_pair, expect
from logsum.dayplan.fitting.errors import ExactCheck, draw_clusters, relative_errors
from logsum.dayplan.fitting.neighbourhoods import Surveyor, _capped
from logsum.dayplan.inputs.tally import tallied
from logsum.dayplan.population import DayPlanPopulation
from logsum.dayplan.sweep.expansion import Expansion, _calibrated
from logsum.dayplan.sweep.landmarks import Landmarks, Neighbourhoods, anchors_of, solving_at
from logsum.dayplan.sweep.schedule import cheapest_width
from logsum.dayplan.sweep.solver import Solver
from logsum.estimation import fit as fits

pytestmark = [pytest.mark.xdist_group("fitted values"), pytest.mark.slow]

FITTED = {"values": "fitted", "landmarks": 12, "tolerance": 0.5}
SLOWER = {"modes": {"car": {"time": "1.2 * skim.car_time"}}}


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    """40 zones. Its persons live and work in few of them, so most zones are sampled."""
    model = logsum.example("small", tmp_path_factory.mktemp("fitted") / "region", zones=40, persons=8)
    rng, size = np.random.default_rng(0), 120
    persons = pd.DataFrame({"person": np.arange(size), "home": rng.choice([3, 9, 14, 22, 31, 37], size)})
    work = pd.Series(rng.choice([5, 18], size), dtype="Int64").where(rng.random(size) < 0.5)
    persons = persons.assign(work_zone=work, has_car=rng.integers(0, 2, size), income=1, weight=1)
    persons.to_csv(model.parent / "persons.csv", index=False)
    logsum.simulate(model, seed=1).trips.to_csv(model.parent / "trips.csv", index=False)
    return model


def variant(region, **changes):
    return {"extends": str(region), **changes}


def trips_by_mode(matrices):
    return (
        pd.Series({name: own.sum() for name, own in matrices.items()}).groupby(lambda name: name.split("__")[0]).sum()
    )


def test_chances_are_proportional_up_to_one():
    assert np.allclose(_capped(np.array([1.0, 100, 2, 30, 1]), 3), [0.25, 1, 0.5, 1, 0.25])


def test_expansion_factors_meet_the_total_and_the_mean_time():
    rng = np.random.default_rng(0)
    weights, minutes = rng.random((5, 30)), rng.uniform(2, 40, (5, 30))
    total, mean = rng.uniform(1, 9, 5), rng.uniform(12, 28, 5)
    expanded = weights * _calibrated(weights, minutes, total, total * mean)
    assert np.allclose(expanded.sum(axis=1), total)
    assert np.allclose((expanded * minutes).sum(axis=1) / total, mean, rtol=0.02)


def test_the_interval_of_a_ratio_covers_it():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        exact = pd.DataFrame({"trips": rng.uniform(5, 15, 8)})
        found = relative_errors(exact * rng.normal(1.02, 0.03, (8, 1)), exact).loc["trips"]
        covered += found["low"] < 0.02 < found["high"]
    assert 180 <= covered <= 198


@pytest.mark.parametrize("nests", [{}, {"mode": 1, "destination": 1}], ids=["nested", "plain"])
def test_landmarks_that_hold_every_open_zone_give_the_exact_answer(region, nests):
    """Every table with an axis of zones has to move, and its flows have to move back."""
    is_open = "zone.open and (person.has_car or zone.parking < 150)"
    shop = {
        "available": is_open,
        "starts_day": "-3 + size * zone.x",
        "on_start": "inherited + cost * zone.y * person.has_car",
    }
    model = variant(region, nests=nests, activities={"shop": shop, "leisure": {"available": "zone.open"}})
    zones = pd.read_csv(region.parent / "zones.csv").assign(open=lambda table: table["zone"] % 4 == 1)
    model = logsum.load(
        model,
        zones=zones,
        persons=pd.read_csv(region.parent / "persons.csv").head(60),
        trips=pd.DataFrame(columns=["person", "depart", "origin", "destination", "mode", "activity"]),
    )
    people = model._population(spec := tallied(model._file.spec))
    persons, theta = np.arange(60), spec.parameters.theta
    exact = expect(people.model, theta, persons, np.ones(60), by_pair)

    anchors = anchors_of(people.region, persons)
    needed = np.union1d(np.flatnonzero(zones["open"]), anchors[anchors >= 0])
    combinations = pd.MultiIndex.from_arrays([0 * persons, *anchors]).unique()
    landmarks = Landmarks(needed, np.ones(len(needed)), {})
    everyone = Neighbourhoods(
        pd.Index(zones["zone"]), pd.Series(0, persons), combinations, np.zeros(len(combinations), int), [landmarks]
    )
    with solving_at([everyone]):
        assert all(task.landmarks is landmarks for task in people.model.tasks_for(persons))
        fitted = expect(people.model, theta, persons, np.ones(60), by_pair)
    for name in exact._fields:
        assert np.allclose(getattr(fitted, name), getattr(exact, name), rtol=1e-9, atol=1e-9), name


def test_days_that_start_at_a_landmark_stand_for_those_that_start_elsewhere(region):
    model = variant(region, activities={"leisure": {"starts_day": 2}})
    exact, fitted = (logsum.score(model, **how).persons["logsum"] for how in ({}, FITTED | {"landmarks": 2}))
    assert abs((fitted - exact).mean()) < 0.1


def test_the_reported_error_is_that_of_the_matrices(region):
    exact, fitted = logsum.export_omx(region), logsum.export_omx(region, **FITTED)
    true = trips_by_mode(fitted.matrices) / trips_by_mode(exact.matrices) - 1
    reported = fitted.approximation.errors.loc["trips by " + true.index]
    assert exact.approximation is None and fitted.approximation.zones_solved < 20
    assert 1e-6 < true.abs().max() < 0.05
    assert (np.abs(reported["error"].to_numpy() - true) < 4 * reported["std_error"].to_numpy() + 1e-3).all()


def test_all_zones_as_landmarks_are_exact(region):
    fitted = logsum.simulate(region, seed=1, values="fitted", landmarks=40)
    assert fitted.approximation.errors.empty and fitted.trips.equals(logsum.simulate(region, seed=1).trips)


def test_drawn_days_are_feasible_and_do_not_depend_on_the_order_of_persons(region):
    persons = pd.read_csv(region.parent / "persons.csv")
    trips, shuffled = (logsum.simulate(region, persons=own, **FITTED).trips for own in (persons, persons[::-1]))
    assert logsum.check(region, trips=trips).dropped == 0
    assert shuffled.sort_values("person", kind="stable", ignore_index=True).equals(trips)


def test_the_gradient_is_that_of_the_fitted_likelihood(region):
    model = logsum.load(region, trips=pd.read_csv(region.parent / "trips.csv").query("person < 12"))
    with running("estimate", model, None, None, [], FITTED) as command:
        likelihood, theta = command.observed().likelihood(), command.spec.parameters.theta
        assert all(task.landmarks for task in likelihood.sample.tasks)
        step = 1e-6 * np.random.default_rng(0).normal(size=len(theta)) / likelihood.scale
        up, down = (likelihood.evaluate(theta + sign * step).log_likelihood for sign in (1, -1))
        assert np.isclose(likelihood.evaluate(theta).gradient @ step, (up - down) / 2, rtol=1e-5)


def test_welfare_shares_its_landmarks_and_measures_its_own_error(region):
    exact, fitted = (logsum.welfare(region, SLOWER, money="cost", **how) for how in ({}, FITTED))
    assert np.allclose(fitted.persons["change"], exact.persons["change"], rtol=0.1)
    assert abs(fitted.approximation.errors.at["welfare change", "error"] - (fitted.total / exact.total - 1)) < 0.01
    assert fitted.to_dict()["approximation"]["sample_size"] == 120


def test_a_scenario_may_move_the_anchors(region):
    moved = pd.read_csv(region.parent / "persons.csv").replace({"work_zone": {5: 26}})
    exact, fitted = (
        logsum.welfare(region, {}, money="cost", scenario_tables={"persons": moved}, **how).persons
        for how in ({}, FITTED | {"landmarks": 24})
    )
    assert np.allclose(fitted["scenario"], exact["scenario"], atol=0.05)


def test_landmarks_are_added_until_the_tolerance_holds(region, monkeypatch, caplog):
    monkeypatch.setattr("logsum.dayplan.fitting.run._LANDMARKS", 2)
    monkeypatch.setattr("logsum.dayplan.fitting.run.FittedRun._saves_time", lambda _: True)
    found = logsum.simulate(region, values="fitted", tolerance=0.04).approximation
    assert found.landmarks > 2 and found.within_tolerance and "Going on with more than 2" in caplog.text


def test_the_command_says_when_it_cannot_add_landmarks(region, tmp_path, caplog):
    command = ["simulate", str(region), "--out", str(tmp_path), "--parquet"]
    assert main([*command, "--values", "fitted", "--landmarks", "2", "--tolerance", "0.001"]) == 0
    written = json.loads((tmp_path / "simulate-approximation.json").read_text())["approximation"]
    assert not written["within_tolerance"] and "none can be added" in caplog.text
    assert {"trips by walk", "trips to shop", "trips in AM", "mean trip length"} < set(written["errors"])
    assert main(command) == 0 and [path.name for path in tmp_path.iterdir()] == ["trips.parquet"]
    assert pd.read_parquet(tmp_path / "trips.parquet").equals(logsum.simulate(region).trips)


def test_an_estimate_is_near_the_exact_one_and_more_landmarks_correct_it(region, monkeypatch, caplog):
    free = ["asc_car", "time_car", "size"]
    fixed = {
        name.partition("[")[0]: {"fixed": True} for name in logsum.load(region).parameters.index if name not in free
    }
    model = variant(region, parameters=fixed)
    trips, persons = (pd.read_csv(region.parent / f"{name}.csv").query("person < 64") for name in ("trips", "persons"))
    exact, fitted = (
        logsum.estimate(model, trips=trips, persons=persons, **how) for how in ({}, FITTED | {"landmarks": 3})
    )
    moves = ((fitted.parameters["value"] - exact.parameters["value"]) / exact.parameters["std_error"])[free]
    assert 0 < moves.abs().max() < 0.3
    assert np.allclose(fitted.approximation.errors.loc[free, "error"], moves, atol=0.02)  # all 64 are in its sample

    monkeypatch.setattr("logsum.dayplan.fitting.run._LANDMARKS", 3)
    monkeypatch.setattr("logsum.dayplan.fitting.run.FittedRun._saves_time", lambda _: True)
    corrected = logsum.estimate(model, trips=trips, persons=persons, values="fitted", tolerance=0.002)
    assert corrected.approximation.landmarks > 12
    assert np.allclose(corrected.parameters["value"], exact.parameters["value"], rtol=1e-3)
    assert np.isclose(corrected.log_likelihood, exact.log_likelihood, atol=1e-3)

    def too_flat_at_first(*given):
        hessians.append(true_covariances(*given))
        return {name: own * (1e4 if len(hessians) == 1 else 1) for name, own in hessians[-1].items()}

    hessians, true_covariances = [], fits.covariances
    with monkeypatch.context() as patch:  # so that the first correction overshoots by far
        patch.setattr(fits, "covariances", too_flat_at_first)
        mended = logsum.estimate(model, trips=trips, persons=persons, values="fitted", tolerance=0.002)
    assert len(hessians) == 2
    assert np.allclose(mended.parameters["value"], exact.parameters["value"], rtol=1e-3)
    assert np.allclose(mended.parameters["std_error"][free], exact.parameters["std_error"][free], rtol=0.05)

    monkeypatch.setattr("logsum.dayplan.fitting.run._TOLERANCES", {"share": 0.01, "standard errors": 0.002})
    for name in ("_DEAR_SWEEP", "_DEAR_GROWTH"):
        monkeypatch.setattr(f"logsum.dayplan.fitting.run.{name}", 0)
    stopped = logsum.estimate(model, trips=trips, persons=persons, values="fitted")
    assert stopped.approximation.landmarks == 12 and not stopped.approximation.within_tolerance
    assert "The last correction moved" in str(stopped) and "give --tolerance" in caplog.text
    assert np.isclose(stopped.log_likelihood, exact.log_likelihood, rtol=1e-3)


def test_classes_are_fitted_too(region):
    model = variant(
        region, classes={"keen": 0, "loath": -0.5}, modes={"car": {"utility": "inherited - (latent == 'loath')"}}
    )
    exact, fitted = (trips_by_mode(logsum.export_omx(model, **how).matrices) for how in ({}, FITTED))
    assert 1e-6 < (fitted / exact - 1).abs().max() < 0.05


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("smallnet", {"values": "fit"}, 'must be "exact" or "fitted"'),
        ("smallnet", {"tolerance": 0.1}, "Add --values fitted"),
        ("smallnet", {"values": "fitted", "tolerance": 0}, "above 0"),
        ("smallnet", {"values": "fitted", "landmarks": 0}, "landmarks"),
        ("trellis", {"values": "fitted"}, "table model"),
    ],
)
def test_bad_options_are_refused(example, name, options, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.score(example(name), **options)


def test_check_predicts_both_ways_and_advises_when_exact_is_slow(region, monkeypatch):
    assert logsum.check(region).fitted_forecast is None
    checked = logsum.check(region, values="fitted", landmarks=3)
    assert checked.fitted_forecast.seconds < checked.forecast.seconds and "--values" not in str(checked)
    monkeypatch.setattr("logsum.api.check_result._TOO_LONG", 0)
    assert "use --values fitted" in str(checked)


def test_validation_and_elasticities_take_fitted_values(region):
    assert logsum.validate(region, holdout=0, **FITTED).to_dict()["approximation"]["within_tolerance"]
    exact, fitted = (logsum.elasticities(region, to="skim.car_time", close=[], **how) for how in ({}, FITTED))
    assert np.allclose(fitted.elasticities["elasticity"], exact.elasticities["elasticity"], atol=0.02, equal_nan=True)


def test_a_missing_value_on_a_trip_is_found(region):
    model = variant(region, modes={"bus": {"utility": "inherited + cost * log(destination.parking - 50)"}})
    with pytest.raises(logsum.InputError, match=r"modes\.bus\.utility: is missing or infinite for person"):
        logsum.simulate(model, **FITTED)


def test_a_cluster_gives_the_same_days(region):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None, set_as_default=False) as client:
        assert logsum.simulate(region, scheduler=client, **FITTED).trips.equals(logsum.simulate(region, **FITTED).trips)


def judged(errors, spreads, clusters=8):
    errors, half = pd.Series(errors), pd.Series(spreads) * stdtrit(clusters - 1, 0.975)
    table = pd.DataFrame({"error": errors, "std_error": spreads, "low": errors - half, "high": errors + half})
    return Approximation(32, 9, 60.0, 64, "share of the exact value", 0.01, table, clusters)


@pytest.mark.parametrize(
    ("error", "spread", "holds", "undecided", "verdict"),
    [
        (0.005, 0.001, True, False, "The tolerance is"),
        (0.005, 0.01, True, True, "cannot tell whether that"),
        (-0.015, 0.01, True, True, "cannot tell whether that"),
        (0.03, 0.01, False, True, "That passes"),
        (-0.03, 0.001, False, False, "That passes"),
    ],
)
def test_an_error_is_judged_with_its_noise(error, spread, holds, undecided, verdict):
    found = judged({"trips": error}, {"trips": spread})
    assert found.within_tolerance == holds and verdict in str(found)
    assert found.to_dict()["undecided"] == ["trips"] * undecided


def test_an_estimate_that_still_moves_is_not_within_the_tolerance():
    found = judged({"cost": 0.0}, {"cost": 0.001})
    assert replace(found, last_step=0.02).within_tolerance and not replace(found, last_step=0.03).within_tolerance


def test_a_small_but_unsure_error_is_named():
    assert "whether the error in bus" in str(judged({"car": 0.004, "bus": 0.001}, {"car": 0.001, "bus": 0.02}))


@pytest.mark.parametrize("clusters", [3, 8])
def test_noise_fails_a_figure_as_seldom_with_few_clusters(clusters):
    """The true error is the tolerance itself, and Student's t with 7 degrees of freedom passes 1 in 17.5% of cases."""
    parts = np.random.default_rng(0).normal(0.01, 0.002, (20_000, clusters))
    errors, spreads = parts.mean(axis=1), parts.std(axis=1, ddof=1) / np.sqrt(clusters)
    assert abs((judged(errors, spreads, clusters)._excess > 0.01).mean() - 0.175) < 0.01


def test_a_figure_that_one_cluster_has_claims_no_precision():
    exact = pd.DataFrame({"bus": [0.0, 4, 0], "car": [0.0, 4, 5]})
    found = relative_errors(exact.mul([1, 1.05, 1.03], axis=0), exact)
    assert found.at["bus", "low"] < 0 and found.at["car", "low"] < 0 < found.at["car", "std_error"]


def people_of(region, count, incomes):
    """Persons whose income sets their user class."""
    persons = pd.read_csv(region.parent / "persons.csv").sample(count, replace=True, random_state=0)
    return persons.assign(person=np.arange(count), income=np.resize(incomes, count))


def test_clusters_are_of_one_class_and_give_everyone_the_same_chance(region):
    persons = people_of(region, 200, [1] * 11 + [2] * 6 + [3, 4, 5])
    model = logsum.load(region, persons=persons, trips=pd.read_csv(region.parent / "trips.csv")[:0])
    day_model, incomes, drawn = model._population(model._file.spec).model, persons["income"].to_numpy(), []
    for seed in range(300):
        clusters = draw_clusters(day_model, np.arange(200), 8, seed, 3)
        assert len(np.unique(np.concatenate(clusters))) == 24 and list(map(len, clusters)) == [8] * 3
        assert all(len(np.unique(np.minimum(incomes[own], 3))) == 1 for own in clusters)  # the rare ones are together
        drawn += clusters
    assert np.allclose(
        np.bincount(incomes[np.concatenate(drawn)])[1:] / 7200, [0.55, 0.3, 0.05, 0.05, 0.05], atol=0.025
    )


def test_a_dear_check_has_fewer_clusters_and_threads_do_not_change_it(region, monkeypatch):
    monkeypatch.setattr("logsum.dayplan.fitting.run._CHEAP_CHECK", 0)
    threads, solve = set(), Solver.solve

    def noting(solver, task):
        threads.update([threading.get_ident()] * (task.landmarks is None))
        return solve(solver, task)

    monkeypatch.setattr(Solver, "solve", noting)
    for command in (logsum.simulate, logsum.score):
        one = command(region, threads=1, **FITTED).approximation
        threads.clear()
        two = command(region, threads=2, **FITTED).approximation
        assert threads and threading.get_ident() not in threads
        assert one.clusters == 3 and one.errors["error"].abs().max() > 1e-6 and one.errors.equals(two.errors)


def test_an_undecided_figure_gets_more_draws(region, monkeypatch):
    monkeypatch.setattr("logsum.dayplan.fitting.run._NEIGHBOURHOODS_A_DRAW", 2**-5)
    monkeypatch.setattr("logsum.dayplan.fitting.run._DRAWS", (1, 2))
    monkeypatch.setattr("logsum.dayplan.fitting.run._CHEAP_CHECK", 0)
    draws, mean = [], ExactCheck.mean
    monkeypatch.setattr(ExactCheck, "mean", lambda check, some: draws.append(len(some)) or mean(check, some))
    sure = logsum.simulate(region, **FITTED).approximation
    assert draws == [1] and not sure.undecided
    logsum.simulate(region, **FITTED | {"tolerance": abs(sure.errors.at["trips", "error"])})
    assert draws == [1, 1, 2]


@pytest.mark.parametrize("nests", [{}, {"mode": 1, "destination": 1}], ids=["nested", "plain"])
def test_trips_are_counted_without_the_flows_on_links(region, nests):
    model = logsum.load(variant(region, nests=nests))
    people = model._population(spec := tallied(model._file.spec))
    full, quick = (people.outlook(spec.parameters.theta, np.arange(8), np.ones(8), slopes) for slopes in (True, False))
    assert full.slopes.any() and not quick.slopes.any() and quick.counts.sum() > 8
    assert np.allclose(quick.counts, full.counts, rtol=1e-12) and np.array_equal(quick.logsums, full.logsums)


def test_welfare_sweeps_each_price_once_where_prices_follow_the_classes(region, monkeypatch):
    tables = {"persons": people_of(region, 24, [1, 2])}
    model, swept, outlook = logsum.load(region), [], DayPlanPopulation.outlook
    names = model._file.spec.parameters.names
    covariance = pd.DataFrame(np.diag((0.1 * model._file.spec.parameters.theta) ** 2), names, names)
    monkeypatch.setattr("logsum.api.welfare._covariance", lambda *_: covariance)
    monkeypatch.setattr(DayPlanPopulation, "outlook", lambda *own: swept.append(len(own[2])) or outlook(*own))
    once = logsum.welfare(region, SLOWER, money="cost / person.income", **tables)
    assert swept == [12] * 4
    monkeypatch.setattr("logsum.policy.welfare._FEW_PRICES", 0)
    twice = logsum.welfare(region, SLOWER, money="cost / person.income", **tables)
    assert swept[4:] == [24] * 4 and once.interval[0] < once.total
    for name, table in twice.tables().items():
        pd.testing.assert_frame_equal(once.tables()[name], table, rtol=1e-9)


@pytest.mark.parametrize("parquet", [False, True])
def test_days_written_in_blocks_are_the_file_of_the_whole_table(region, tmp_path, monkeypatch, parquet):
    persons = people_of(region, 40, [1]).assign(person=lambda own: own["person"].map("={}".format))
    whole = logsum.simulate(region, persons=persons, parquet=parquet)
    assert len(whole.trips) > 50
    whole.save(tmp_path / "whole")
    monkeypatch.setattr("logsum.dayplan.sweep.plans._TRIPS_AT_ONCE", 5)
    monkeypatch.setattr("logsum.core.coded._CSV_ROWS", 7)
    days = logsum.simulate(region, persons=persons, parquet=parquet, out=tmp_path / "blocks")
    (path,) = (tmp_path / "blocks").iterdir()
    assert path.read_bytes() == (tmp_path / "whole" / path.name).read_bytes()
    assert repr(days) == repr(whole) and "table" not in vars(days)
    assert pickle.loads(pickle.dumps(days)).trips.equals(whole.trips)


def test_batches_made_when_needed_draw_the_same_days(region, monkeypatch):
    persons = people_of(region, 120, [1, 1, 1, 2, 3])
    held = logsum.simulate(region, persons=persons, **FITTED).trips
    monkeypatch.setattr("logsum.dayplan.sweep.schedule._MOST_GROUPS_HELD", 0)
    monkeypatch.setattr("logsum.dayplan.sweep.schedule._LANDMARK_TASK_SECONDS", 0)  # a task for each batch
    assert logsum.simulate(region, persons=persons, **FITTED).trips.equals(held)
    with running("simulate", region, None, None, [], FITTED | {"persons": persons}) as command:
        task = command.population().model.tasks_for(np.arange(120))[0]
    sent = pickle.loads(pickle.dumps(task))
    assert not isinstance(task.jobs, list) and isinstance(sent.jobs, list) and sent.width == task.width


@pytest.mark.parametrize(("counts", "width"), [([1], 1), ([2], 8), ([16], 8), ([17], 32), ([8, 8], 8), ([1] * 9, 1)])
def test_the_cheapest_width_is_chosen(counts, width):
    assert cheapest_width(counts, [32, 8, 1])[1] == width


def test_a_search_makes_each_neighbourhoods_links_once(region, monkeypatch):
    made, make = [], Expansion.log_factors
    monkeypatch.setattr(Expansion, "log_factors", lambda *own: made.append(own[1]) or make(*own))
    monkeypatch.setattr(Surveyor, "_divided", lambda _, rows, cost, count: (np.array_split(rows, 2), cost))
    with running("estimate", region, None, None, [], FITTED | {"threads": 1}) as command:
        likelihood, theta = command.observed().likelihood(), command.spec.parameters.theta
        kept = [likelihood.value(theta * factor) for factor in (1, 1.1)]
        assert len(made) == len(set(made)) > 2
        fitted_run().end_search()
        assert likelihood.value(theta * 1.1) == kept[1] and len(made) > len(set(made))


@pytest.mark.parametrize("classes", [{}, {"classes": {"keen": 0, "loath": -0.5}}], ids=["plain", "classes"])
def test_a_day_that_needs_one_far_zone_is_never_lost(region, classes):
    persons = pd.read_csv(region.parent / "persons.csv").head(16)
    persons = persons.assign(errand=np.where(persons["person"] < 8, 25 + persons["person"] % 4, 0))
    shop = {"min_times": "person.errand > 0", "available": "person.errand == 0 or zone.number == person.errand"}
    car = {"utility": "inherited - (latent == 'loath')"} if classes else {}
    model = variant(region, activities={"shop": shop}, modes={"car": car}, **classes)
    tables = {"persons": persons, "zones": pd.read_csv(region.parent / "zones.csv").eval("number = zone")}
    days = logsum.simulate(model, **tables, **FITTED | {"landmarks": 2})
    shopped = days.trips.query("activity == 'shop' and person < 8")
    assert set(shopped["person"]) == set(range(8)) and (shopped["destination"] == 25 + shopped["person"] % 4).all()
    assert np.isfinite(days.approximation.errors.to_numpy()).all() and not days.approximation.errors.empty
