"""The measures of a validation against enumeration and a hand count, and the held-out likelihood."""

import itertools
import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from choice_oracle import ChoiceOracle
from oracle import logsumexp
from random_models import diaries, random_case, richer_case

import logsum
from logsum.cli.main import main
from logsum.core.clock import format_clock, parse_clock


def count(oracle, plan, weight, sums):
    """Add one plan to sums[measure, category]."""
    sums["days"] += weight
    sums["trips a day", str(len(plan))] += weight
    for t, origin, destination, mode, purpose, _ in plan:
        sums["trips"] += weight
        sums["km"] += weight * oracle.skims[origin, destination]["km"]
        for key in (("mode", mode), ("purpose", purpose), ("departure hour", f"{t // 60:02}:00")):
            sums[key] += weight
    for t in range(oracle.start, oracle.end, oracle.step):
        doing = ["home", *("(travel)" if t < trip[5] else trip[4] for trip in plan if trip[0] <= t)][-1]
        sums[f"doing: {doing}", f"{t // 60:02}:{t % 60:02}"] += weight


@pytest.mark.parametrize("seed", range(6))
def test_plans_and_expectations_equal_enumeration(seed):
    case = random_case(seed)
    case.tables["persons"]["expansion"] = [3, 1, 4, 2, 9]
    case.model["data"] |= {"weight": "expansion", "depart_resolution": 0}
    oracle, sums, chosen = case.oracle(), {}, {}
    for person, who in oracle.persons.items():
        if plans := oracle.plans(person):
            chosen[person], top = (
                max(plans, key=lambda plan: (len(plan) == 2, plans[plan])),
                logsumexp(list(plans.values())),
            )
        for segment in ("all", who.sex) if plans else ():
            count(oracle, chosen[person], who.expansion, sums.setdefault((segment, "plans"), Counter()))
            for plan, utility in plans.items():
                count(
                    oracle,
                    plan,
                    who.expansion * math.exp(utility - top),
                    sums.setdefault((segment, "model"), Counter()),
                )
    found = logsum.validate(case.model, trips=diaries(chosen), by="sex", length="skim.km", holdout=0, **case.tables)
    rows, checked = found.measures.set_index(["segment", "measure", "category"]).sort_index(), 0
    for (segment, source), own in sums.items():
        assert rows.at[(segment, "means", "trips a day"), source] == pytest.approx(own["trips"] / own["days"])
        if own["trips"]:
            assert rows.at[(segment, "means", "trip length"), source] == pytest.approx(own["km"] / own["trips"])
            assert rows.loc[(segment, "trip length"), source].sum() == pytest.approx(1)
        for (measure, category), total in ((key, total) for key, total in own.items() if len(key) == 2 and key != "km"):
            whole = own["days" if measure.startswith(("doing", "trips")) else "trips"]
            drawn = (measure, source) == ("trips a day", "model")
            share = rows[source].get((segment, measure, category), 0)
            assert share == pytest.approx(total / whole, abs=0.02 if drawn else 1e-9)
            checked += 1
    assert checked > 40


def count_day(oracle, person, day, weight, sums):
    """Add one diary of the tree of choices to sums[measure, category], with each trip taking its own time."""
    first, _, trips = day
    stays, (since, tour) = [first, *(trip[4] for trip in trips)], (oracle.start, None)
    tours = [own.split() for own in " ".join(stays).split("home")]
    tours = [own for index, own in enumerate(tours) if own or 0 < index < len(tours) - 1]
    sums["days"] += weight
    sums["means", "tours a day"] += weight * len(tours)
    sums["tours a day", str(len(tours))] += weight
    sums["stays home", "everyone"] += weight * (not trips)
    sums["day pattern", " > ".join(["home" if first == "home" else "(away)", *stays[1:]])] += weight
    for own in tours:
        sums["stops a tour", str(len(own))] += weight
        sums["stops a tour"] += weight
    for index, (t, origin, destination, mode, purpose) in enumerate(trips):
        left = stays[index]
        if index == 0 or left == "home":
            tour = mode if oracle.model["modes"][mode].get("vehicle") else "none"
        time = oracle.remembered(oracle.trip_facts, person, mode, origin, destination, t, tour, left, purpose)[0]
        time = min(time, trips[index + 1][0] - t) if index + 1 < len(trips) else time
        sums["means", f"minutes a day: {left}"] += weight * (t - since)
        sums["means", "minutes a day: (travel)"] += weight * time
        since = t + time
        for key in (("mode", mode), (f"mode to: {purpose}", mode), f"mode to: {purpose}", "mode", "loops"):
            sums[key] += weight
        anchored = purpose == "home" or "at" in oracle.activities[purpose]
        sums["loops", f"{left} > {left}"] += weight * (left == purpose and anchored)
    sums["means", f"minutes a day: {stays[-1]}"] += weight * (oracle.end - since)


@pytest.mark.parametrize(("seed", "nested"), [(0, False), (1, True), (2, True)])
def test_tours_patterns_and_minutes_equal_enumeration(seed, nested):
    case = richer_case(seed, nested, steps=4, persons=3)
    case.model["day"]["travel"] = "interpolated"
    case.model["activities"]["home"]["loop"] = 0
    case.model["activities"]["visit"] |= {"starts_day": 0, "ends_day": 0}
    oracle, wanted, rows = ChoiceOracle(case.model, **case.tables), {"plans": Counter(), "model": Counter()}, []
    for person in (person for person in oracle.persons if oracle.first_stays(person)[0] > -math.inf):
        days = oracle.diaries(person)
        chosen = max(days, key=lambda day: ((day[0] == "home") == person % 2, len(day[2]), days[day]))
        rows += [(person, f"{t // 60}:{t % 60:02}", *rest, chosen[0]) for t, *rest in chosen[2]]
        count_day(oracle, person, chosen, 1, wanted["plans"])
        for day, chance in days.items():
            count_day(oracle, person, day, chance, wanted["model"])
    trips = pd.DataFrame(
        rows, columns=["person", "depart", "origin", "destination", "mode", "activity", "from_activity"]
    )
    found, checked = logsum.validate(case.model, trips=trips, holdout=0, **case.tables).measures, set()
    for row, (source, sums) in itertools.product(found.itertuples(), wanted.items()):
        if (row.measure, row.category) in sums:
            share = sums[row.measure, row.category] / sums.get(row.measure, sums["days"])
            noise = 0.6 if "minutes" in row.category else 0.02 if sums.get(row.measure, 1) > 0.3 else 0.1
            assert getattr(row, source) == pytest.approx(share, abs=1e-9 if source == "plans" or row.exact else noise)
            checked.add(row.measure.partition(":")[0])
    assert len(checked) == 8


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    path = logsum.example("tutorial", tmp_path_factory.mktemp("tutorial"), persons=2000, zones=4, step=60)
    return path, pd.read_csv(path.parent / "trips.csv")


def test_the_worst_misfit_is_the_fault_that_was_made(tutorial):
    path, _ = tutorial
    right = logsum.validate(path, by="has_car", holdout=0)
    assert right.misfits["z"].abs().max() < 4
    assert 0.75 < right.measures["z"].std() < 1.25
    worst = logsum.validate({"extends": path, "activities": {"home": {"loop": 0}}}, holdout=0).misfits
    assert {("loops", "home > home"), ("stops a tour", "0")} <= set(
        zip(worst["measure"][:3], worst["category"][:3], strict=True)
    )
    assert (worst["z"][:3].abs() > 10).all()


def test_blanks_are_not_counted_as_data(tutorial):
    path, trips = tutorial
    luck = np.random.default_rng(0).random((3, len(trips)))
    holed = trips.drop(columns="arrive").assign(
        mode=trips["mode"].mask(luck[0] < 0.3), activity=trips["activity"].mask(luck[1] < 0.2), origin=None
    )
    found = logsum.validate({"extends": path, "data": {"depart_resolution": 0}}, trips=holed, holdout=0)
    rows = found.measures.set_index(["measure", "category"]).sort_index()
    for source, (measure, column) in itertools.product(
        ["diaries", "plans"], [("mode", "mode"), ("purpose", "activity")]
    ):
        assert rows.loc[measure, source].to_dict() == pytest.approx(
            holed[column].value_counts(normalize=True).to_dict()
        )
    assert rows.at[("means", "trips a day"), "plans"] == pytest.approx(len(trips) / 2000)
    tours = (trips["activity"] == "home").sum() / 2000
    assert rows.at[("means", "tours a day"), "plans"] == pytest.approx(tours, rel=0.02)
    assert found.misfits["z"].abs().max() < 4


@pytest.mark.parametrize(("rounding", "shift"), [("down", 0), ("nearest", 60)])
def test_rounded_reports_are_no_misfit(tutorial, rounding, shift):
    path, trips = tutorial
    exact = trips["depart"].map(parse_clock) + np.random.default_rng(0).uniform(-30, 30, len(trips))
    said = trips.drop(columns="arrive").assign(depart=((exact + shift) // 120 * 120).map(format_clock))
    model = {"extends": path, "data": {"depart_resolution": 120, "depart_rounding": rounding}}
    found = logsum.validate(model, trips=said.assign(sequence=said.index), holdout=0)
    assert found.misfits["z"].abs().max() < 4


def test_persons_of_weight_0_are_absent(smallnet):
    persons, model = smallnet.table("persons").assign(expansion=1, kind="a"), smallnet.document()
    persons.loc[:30, ["expansion", "kind"]] = 0, "b"
    model["data"]["weight"], trips = "expansion", smallnet.table("trips")
    only = {"persons": persons[31:], "trips": trips[trips["person"].isin(persons["person"][31:])]}
    one, other = (logsum.validate(model, by="kind", holdout=0, **own).measures for own in ({"persons": persons}, only))
    pd.testing.assert_frame_equal(one, other)


def test_diaries_count_as_reported_with_the_dropped_days(grid):
    persons = grid.table("persons").query("worker == 0 and has_car == 1")[:3].assign(person=[1, 2, 3], home=1)
    trips = pd.DataFrame(
        [
            (1, "10:02", 1, 1, "car", "leisure"), (1, "12:07", 1, 1, "car", "home"),
            (2, "15:00", 1, 2, "rocket", "leisure"), (2, "30:00", 2, 1, "bus", "home"),
        ],
        columns=["person", "depart", "origin", "destination", "mode", "activity"],
    )  # fmt: skip
    model = grid.document()
    model["data"]["on_infeasible"] = "drop"
    found = logsum.validate(model, persons=persons, trips=trips, holdout=0)
    rows = found.measures.set_index(["measure", "category"]).sort_index()[["diaries", "plans"]]
    assert rows.loc["means", "trips a day"].tolist() == pytest.approx([4 / 3, 1])
    assert rows.loc["mode", "(other)"].tolist() == [0.25, 0]
    assert rows.loc["departure hour", "(other)"].tolist() == [0.25, 0]
    assert rows.loc["trips a day", "0"].tolist() == pytest.approx([1 / 3, 1 / 2])
    assert rows.loc["doing: leisure", "11:00"].tolist() == pytest.approx([1 / 3, 1 / 2])
    assert rows.loc["doing: leisure", "20:00"].tolist() == pytest.approx([1 / 3, 0])
    assert rows.loc["minutes a stay: leisure", "600 or more"].tolist() == [0.5, 0]


def test_the_held_out_likelihood_is_that_of_a_fit_without_them(smallnet):
    persons, trips = smallnet.table("persons"), smallnet.table("trips")
    persons["half"] = persons.index % 2
    model = smallnet.document()
    model["data"]["cluster"] = "half"
    table = logsum.validate(model, persons=persons, holdout=0.5).held_out.set_index("part")
    halves = [
        {"persons": own, "trips": trips[trips["person"].isin(own["person"])]} for _, own in persons.groupby("half")
    ]
    wanted = [
        logsum.score(smallnet, params=logsum.estimate(smallnet, **one), **other).log_likelihood
        for one, other in (halves, halves[::-1])
    ]
    assert min(abs(table.at["held out", "log_likelihood"] - value) for value in wanted) < 0.05
    assert table["persons"].tolist() == [100, 100]


def test_a_held_out_fit_without_a_maximum_gives_no_number(smallnet):
    model = smallnet.document()
    model["parameters"]["asc_kite"] = 0
    model["modes"]["kite"] = {"time": 30, "utility": "asc_kite"}
    found = logsum.validate(model)
    assert found.held_out is None
    assert "no finite maximum: asc_kite" in found.held_out_note


@pytest.mark.parametrize("name", ["bus", "routes", "trellis"])
def test_a_table_model_at_its_own_values_expects_what_it_draws(example, name):
    found = logsum.validate(example(name))
    assert found.measures["model"].sum() == pytest.approx(1)
    assert found.measures["model"].to_numpy() == pytest.approx(found.measures["plans"].to_numpy(), abs=0.02)
    assert np.isfinite(found.held_out["log_likelihood"]).all()


def test_the_command_writes_a_report(grid, open_page):
    assert main(["validate", str(grid.path), "--by", "work_start", "--by", "has_car", "--out", str(grid.out)]) == 0
    page = open_page(grid.out / "report.html")
    assert {"By has_car", "Held-out persons", "Who is doing what"} <= set(page.locator("h2").all_inner_texts())
    assert page.locator("h2").first.inner_text() == "The worst misfits"
    assert set(pd.read_csv(grid.out / "validation.csv")["by"]) == {"all", "work_start", "has_car"}
