"""Loops, memory, interpolated times, nests, open ends and curved utilities, against the tree of choices."""

import json
import math
import random
import tomllib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from choice_oracle import ChoiceOracle
from conftest import slow_after
from oracle import minutes
from random_models import richer_case
from scipy.stats import chi2

import logsum
from logsum.api.loading import read_model
from logsum.dayplan.inputs import region
from logsum.dayplan.observed import ObservedDays
from logsum.dayplan.scoring import information
from logsum.dayplan.sweep import engine, link_tables, network, schedule, solver, weights
from logsum.estimation.covariance import covariances

BOTH = pytest.mark.parametrize("nested", [False, True])
COLUMNS = ["person", "depart", "origin", "destination", "mode", "activity", "from_activity"]


def trips_of(diaries):
    rows = [
        (person, f"{t // 60}:{t % 60:02}", *rest, None if index else first)
        for person, (first, _, trips) in diaries.items()
        for index, (t, *rest) in enumerate(trips)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def drawn_diaries(case, values=None):
    """Each person's logsum, and for those who have a plan, a diary with its log-probability."""
    oracle, rng = ChoiceOracle(case.model, **case.tables, values=values), random.Random(0)
    logsums = {person: oracle.first_stays(person)[0] for person in oracle.persons}
    drawn = {person: oracle.draw(person, rng) for person, logsum in logsums.items() if logsum > -math.inf}
    return logsums, {person: diary for person, (diary, _) in drawn.items()}, [math.log(p) for _, p in drawn.values()]


def assert_gradient_is_the_slope(model):
    gradient, values = logsum.score(model).gradient, model.parameters["value"]
    direction = np.random.default_rng(0).normal(size=len(gradient)) * np.maximum(values[gradient.index].abs(), 0.01)
    up, down = (
        logsum.score(model, params=values[gradient.index] + h * direction).log_likelihood for h in (1e-6, -1e-6)
    )
    assert gradient @ direction == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-6)


@BOTH
@pytest.mark.parametrize("seed", slow_after(8, range(16)))
def test_scores_equal_the_tree_of_choices(seed, nested):
    case = richer_case(seed, nested, steps=6, persons=3)
    logsums, diaries, logs = drawn_diaries(case)
    model = logsum.load(case.model, trips=trips_of(diaries), **case.tables)
    persons = logsum.score(model).persons
    assert persons["person"].tolist() == list(diaries)
    assert persons["logsum"].tolist() == pytest.approx([logsums[person] for person in diaries], rel=1e-11, abs=1e-11)
    assert persons["log_likelihood"].tolist() == pytest.approx(logs, rel=1e-9, abs=1e-9)
    assert_gradient_is_the_slope(model)


@BOTH
@pytest.mark.parametrize("setting", ["logs", "chunks", "shared tails", "lean lists", "on disk"])
@pytest.mark.parametrize("seed", slow_after(1, range(100, 103)))
def test_every_way_of_sweeping_gives_the_same(seed, setting, nested, monkeypatch):
    case = richer_case(seed, nested, steps=12, persons=80)
    case.model["activities"]["work"]["max_times"] = 1
    monkeypatch.setattr(schedule, "_GROUPS_A_TAIL", (math.inf, math.inf))
    tables = case.tables | {"trips": logsum.simulate(case.model, **case.tables).trips}
    usual = logsum.score(case.model, **tables)
    changes = {
        "logs": (solver, "_HIGHEST", 0),
        "chunks": (engine, "_CHUNK_BYTES", 9000),
        "shared tails": (schedule, "_GROUPS_A_TAIL", (0, 0)),
        "lean lists": (network, "_MOST_KEPT_LINKS", 0),
        "on disk": (network, "memory_size", lambda: 0),
    }
    monkeypatch.setattr(*changes[setting])
    if setting == "lean lists":
        monkeypatch.setattr(network, "_MOST_TILE_BYTES", 0)
        monkeypatch.setattr(link_tables, "_PAIRS_A_BAND", 1)
    score = logsum.score(case.model, **tables)
    pd.testing.assert_frame_equal(score.persons, usual.persons, rtol=1e-10)
    assert score.gradient.tolist() == pytest.approx(usual.gradient.tolist(), rel=1e-8, abs=1e-8)
    pd.testing.assert_frame_equal(logsum.simulate(case.model, **case.tables).trips, tables["trips"])


@BOTH
@pytest.mark.parametrize("faintest", [-680, -90], ids=["usual floor", "high floor"])
@pytest.mark.slow
def test_rescaled_products_equal_those_in_logs(faintest, nested, monkeypatch):
    """Steep rates spread one product's values so far that some meet the floor, and some products are refused."""
    case = richer_case(100, nested, steps=12, persons=40)
    tables = case.tables | {"trips": logsum.simulate(case.model, **case.tables).trips}
    home = case.model["activities"]["home"]
    home["per_minute"] = f"{home.get('per_minute', 0)} + 4"
    scores = []
    for least in (0, faintest):
        monkeypatch.setattr(weights, "_FAINTEST_PRODUCT", least)
        scores.append(logsum.score(case.model, **tables))
    assert scores[0].persons["logsum"].max() > 709
    pd.testing.assert_frame_equal(scores[1].persons, scores[0].persons, rtol=1e-12)
    assert scores[1].gradient.tolist() == pytest.approx(scores[0].gradient.tolist(), rel=1e-9, abs=1e-8)


@BOTH
def test_persons_with_their_own_travel_times_get_what_each_gets_alone(nested):
    case = richer_case(100, nested, steps=8, persons=12)
    mode, persons = next(iter(case.model["modes"].values())), case.tables["persons"]
    mode["time"] = f"({mode['time']}) * person.pace"
    tables = case.tables | {"persons": persons.assign(pace=np.linspace(0.5, 1.5, len(persons)))}
    trips = logsum.simulate(case.model, **tables).trips
    together, alone = logsum.score(case.model, trips=trips, **tables), []
    for person in together.persons["person"]:
        own = {
            name: table[table["person"] == person] for name, table in (("persons", tables["persons"]), ("trips", trips))
        }
        alone.append(logsum.score(case.model, **tables | own))
    assert len(alone) > 8
    assert together.log_likelihood == pytest.approx(sum(one.log_likelihood for one in alone), rel=1e-11)
    assert together.gradient.tolist() == pytest.approx(sum(one.gradient for one in alone).tolist(), abs=1e-8)


def test_scales_so_small_that_their_powers_leave_float64():
    case = richer_case(3, True, steps=6, persons=3)
    case.model["nests"]["destination"] = "low"
    case.model["parameters"]["low"] = 0.002
    logsums = {p: ChoiceOracle(case.model, **case.tables).first_stays(p)[0] for p in case.tables["persons"]["person"]}
    model = logsum.load(case.model, trips=logsum.simulate(case.model, **case.tables).trips, **case.tables)
    assert logsum.score(model).persons["logsum"].tolist() == pytest.approx(
        [v for v in logsums.values() if v > -math.inf]
    )
    assert_gradient_is_the_slope(model)


@BOTH
@pytest.mark.parametrize("seed", [200, 202, 203, 204])
def test_probabilities_sum_to_one_and_are_the_frequencies_and_the_expected_trips(seed, nested):
    case, copies = richer_case(seed, nested, steps=4, persons=3), 20_000
    oracle = ChoiceOracle(case.model, **case.tables)
    person, chances = max(
        ((person, oracle.diaries(person)) for person in oracle.persons), key=lambda pair: len(pair[1])
    )

    def crowd(size):
        return case.tables | {
            "persons": case.tables["persons"].set_index("person").loc[[person] * size].assign(person=range(size))
        }

    score = logsum.score(case.model, trips=trips_of(dict(enumerate(chances))), **crowd(len(chances)))
    assert np.exp(score.persons["log_likelihood"]).tolist() == pytest.approx(list(chances.values()), rel=1e-9)
    assert np.exp(score.persons["log_likelihood"]).sum() == pytest.approx(1, rel=1e-11)

    expected = Counter()
    for (*_, trips), chance in chances.items():
        for trip in trips:
            expected[trip[3]] += chance
    matrices = logsum.export_omx(case.model, periods={"day": "07:00"}, **crowd(1)).matrices
    assert {mode: matrices[f"{mode}__day"].sum() for mode in expected} == pytest.approx(dict(expected), rel=1e-9)

    table = logsum.simulate(case.model, seed=seed, **crowd(copies)).trips.reindex(columns=COLUMNS)
    days = {}
    for who, depart, *rest, first in table.to_numpy(object).tolist():
        days.setdefault(who, ("home" if pd.isna(first) else first, rest[0], []))[2].append((minutes(depart), *rest))
    seen = Counter((first, zone, tuple(trips)) for first, zone, trips in days.values())
    seen += Counter({("home", oracle.persons[person].home, ()): copies - len(days)})
    assert seen.keys() <= chances.keys()
    wanted, counts = np.array([(copies * chance, seen[diary]) for diary, chance in chances.items()]).T
    rare = wanted < 5
    wanted, counts = (np.append(cells[~rare], cells[rare].sum() + 1) for cells in (wanted, counts))
    assert chi2.sf(((counts - wanted) ** 2 / wanted).sum(), len(counts) - 1) > 1e-4


@BOTH
@pytest.mark.parametrize("seed", range(300, 304))
def test_a_diary_with_gaps_sums_over_all_that_agree_with_it(seed, nested):
    case, rng = richer_case(seed, nested, steps=4, persons=3), random.Random(seed)
    oracle = ChoiceOracle(case.model, **case.tables)
    everyone = {person: own for person in oracle.persons if (own := oracle.diaries(person))}
    diaries = {person: rng.choice(list(own)) for person, own in everyone.items()}
    hidden = {person: [[rng.random() < 0.35 for _ in trip] for trip in diary[2]] for person, diary in diaries.items()}

    def report(person, diary):
        trips = zip(diary[2], hidden[person], strict=True)
        return diary[0], [[cell for cell, blank in zip(*pair, strict=True) if not blank] for pair in trips]

    wanted = [
        sum(
            p
            for other, p in everyone[person].items()
            if len(other[2]) == len(diary[2]) and report(person, other) == report(person, diary)
        )
        for person, diary in diaries.items()
    ]
    trips = trips_of(diaries).astype(object)
    trips[COLUMNS[1:6]] = trips[COLUMNS[1:6]].mask(
        np.array([row for rows in hidden.values() for row in rows], bool).reshape(-1, 5)
    )
    model = logsum.load(case.model, trips=trips, **case.tables)
    assert np.exp(logsum.score(model).persons["log_likelihood"]).tolist() == pytest.approx(wanted, rel=1e-9)
    assert_gradient_is_the_slope(model)


@pytest.mark.parametrize(
    "name", ["as-before", "no-loops", "interpolated", "memory", "nonlinear", "nests", "open-ends", "gaps"]
)
def test_the_village_matches_an_independent_implementation(shared, name):
    folder = shared / "cases" / "village"
    for case in json.loads((folder / "expected.json").read_text())[name]:
        score = logsum.score(folder / f"{name}.toml", params=case["params"])
        assert score.log_likelihood == pytest.approx(case["log_likelihood"], rel=1e-9)
        assert score.persons["logsum"].tolist() == pytest.approx(list(case["logsums"].values()), rel=1e-9)


@pytest.mark.slow
def test_errors_from_subsamples_are_within_two_percent(tmp_path, monkeypatch):
    model = tomllib.loads(logsum.example("small", tmp_path, zones=9, persons=2500, step=60).read_text())
    free = ["mode_scale", "place_scale", "asc_car", "asc_walk", "time_slow", "cost", "size", "shop_start"]
    for name, entry in model["parameters"].items():
        model["parameters"][name] = (
            entry if name in free else (entry if isinstance(entry, dict) else {"value": entry}) | {"fixed": True}
        )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(information, "_EXACT_SECONDS", 0)
    monkeypatch.setattr(information, "_SUBSAMPLES_IN_ALL", 2)
    likelihood = ObservedDays(read_model(model, None).spec, {}).likelihood()
    theta = logsum.estimate(model, hessian="exact").parameters["value"][free].to_numpy()
    guide = likelihood.evaluate(theta, True).hessian
    sampled, exact = (likelihood.information(theta, guide, exact) for exact in (False, True))
    assert sampled.days > 0 == exact.days and 0 < sampled.error <= information.ALLOWED_ERROR
    found, wanted = (covariances(own, np.zeros(8, bool), likelihood.scale) for own in (sampled, exact))
    for kind in wanted:
        assert np.sqrt(found[kind].diagonal()) == pytest.approx(np.sqrt(wanted[kind].diagonal()), rel=0.02)

    fit = logsum.estimate(model, params=dict(zip(free, theta, strict=True)), out="fit")
    assert (
        fit.to_dict()["hessian"]["source"] == "subsamples"
        and "sampled days" in (tmp_path / "fit/report.html").read_text()
    )
    assert "Converged" in str(fit)


def test_large_skims_are_compact_and_can_lie_on_disk(town, monkeypatch):
    table = town.table("skims")
    short = [name for name in table if name not in ("origin", "destination")][::2]
    table = table.astype(dict.fromkeys(short, np.float32)).astype(dict.fromkeys(short, float))
    usual = logsum.score(town, skims=table)
    monkeypatch.setattr(region, "_MANY_ZONES", 0)
    monkeypatch.setattr(region, "memory_size", lambda: 0)
    held = ObservedDays(read_model(town, None).spec, {"skims": table}).region.skims.values()
    assert {skim.matrices.dtype.name for skim in held} == {"float32", "float64"}
    pd.testing.assert_frame_equal(logsum.score(town, skims=table).persons, usual.persons, check_exact=True)
