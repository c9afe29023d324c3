"""The likelihood of rounded diaries."""

import math
import random
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest
from oracle import logsumexp, minutes
from random_models import diaries, random_case
from scipy.stats import chi2
from test_enumeration import free_values
from test_estimation import ERRORS, zeros
from test_model_file import faults

import logsum
from logsum.dayplan.scoring import information


def overlap(time, low, high, step=30):
    return max(0, min(time + step / 2, high) - max(time - step / 2, low)) / step


def with_rounding(case, resolution, rounding):
    case.model["data"] |= {"depart_resolution": resolution, "depart_rounding": rounding}
    return resolution / 2 if rounding == "nearest" else 0


def as_copies(case, person, reports):
    """Tables in which each report is the diary of one copy of the person."""
    persons = case.tables["persons"].set_index("person").loc[[person] * len(reports)].assign(person=range(len(reports)))
    trips = diaries({index: [(*trip, None) for trip in report] for index, report in enumerate(reports)})
    return case.tables | {"persons": persons, "trips": trips.assign(sequence=range(len(trips)))}


@pytest.mark.parametrize(("resolution", "rounding"), [(60, "nearest"), (60, "down"), (45, "nearest"), (20, "down")])
@pytest.mark.parametrize("seed", range(600, 605))
def test_it_equals_enumeration_and_sums_to_one(seed, resolution, rounding):
    case = random_case(seed, persons=3)
    before, oracle = with_rounding(case, resolution, rounding), case.oracle()
    person, plans = max(((person, oracle.plans(person)) for person in oracle.persons), key=lambda pair: len(pair[1]))
    chances, total = defaultdict(float), logsumexp(list(plans.values()))
    for plan, utility in plans.items():
        options = [
            [
                (time, share)
                for time in range(0, 800, resolution)
                if (share := overlap(t, time - before, time - before + resolution))
            ]
            for t, *_ in plan
        ]
        for times in product(*options):
            report = tuple((time, *trip[1:5]) for (time, _), trip in zip(times, plan, strict=True))
            chances[report] += math.exp(utility - total) * math.prod(share for _, share in times)
    score = logsum.score(case.model, **as_copies(case, person, list(chances)))
    assert (score.dropped, score.widened) == (0, 0)
    assert np.exp(score.persons["log_likelihood"]).tolist() == pytest.approx(list(chances.values()), rel=1e-10)
    assert np.exp(score.persons["log_likelihood"]).sum() == pytest.approx(1, rel=1e-11)


@pytest.mark.parametrize("seed", range(610, 616))
def test_intervals_widen_until_they_hold_a_plan(seed):
    case, rng = random_case(seed, persons=3), random.Random(seed)
    with_rounding(case, 10, "nearest")
    oracle, case.model["data"]["max_shift"] = case.oracle(), 40
    person, plans = max(((person, oracle.plans(person)) for person in oracle.persons), key=lambda pair: len(pair[1]))
    reports, expected, widened = [], {}, 0
    for index, plan in enumerate(rng.choices(list(plans), k=40)):
        times = sorted(rng.randrange(430, 620, 10) for _ in plan)
        reports.append([(time, *trip[1:5]) for time, trip in zip(times, plan, strict=True)])
        alike = [other for other in plans if [trip[1:5] for trip in other] == [trip[1:5] for trip in plan]]
        gap = min(
            max((abs(trip[0] - t) - 5 for trip, t in zip(other, times, strict=True)), default=0) for other in alike
        )
        if gap <= 40:
            half, widened = 5 + gap * (gap >= 15), widened + (gap >= 15)
            expected[index] = sum(
                math.exp(plans[other])
                * math.prod(
                    overlap(trip[0], t - half, t + half) * (abs(trip[0] - t) <= 45)
                    for trip, t in zip(other, times, strict=True)
                )
                for other in alike
            )
    score = logsum.score(case.model, **as_copies(case, person, reports))
    fitting = np.exp(score.persons["log_likelihood"] + score.persons["logsum"])
    assert dict(zip(score.persons["person"], fitting, strict=True)) == pytest.approx(expected, rel=1e-10)
    assert score.to_dict()["widened"] == widened


def rounded(trips, step, resolution, rounding):
    """Spread departures evenly within their step, then round them as people would."""
    times = trips["depart"].map(minutes) + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(trips))
    times = resolution * np.floor(times / resolution + 0.5 * (rounding == "nearest")).astype(int)
    return trips.drop(columns="arrive", errors="ignore").assign(
        depart=[f"{t // 60}:{t % 60:02}" for t in times], sequence=range(len(trips))
    )


@pytest.mark.parametrize("seed", range(620, 623))
def test_its_gradient_equals_finite_differences(seed):
    case = random_case(seed, steps=20, persons=40)
    tables = case.tables | {"trips": rounded(logsum.simulate(case.model, **case.tables).trips, 30, 60, "down")}
    with_rounding(case, 60, "down")
    gradient = logsum.score(case.model, **tables).gradient
    for name, value in free_values(case).items():
        up, down = (logsum.score(case.model, params={name: value + h}, **tables).log_likelihood for h in (1e-6, -1e-6))
        assert gradient[name] == pytest.approx((up - down) / 2e-6, rel=1e-5, abs=1e-4)


def test_standard_errors_come_from_the_full_hessian(smallnet):
    trips = rounded(smallnet.table("trips"), 30, 120, "nearest")
    smallnet.edit("[parameters]", "depart_resolution = 120\n[parameters]")
    fit = logsum.estimate(smallnet, trips=trips)
    steps = np.diag(1e-4 * fit.parameters["std_error"])
    up, down = (
        [logsum.score(smallnet, params=fit.parameters["value"] + s * h, trips=trips) for h in steps] for s in (1, -1)
    )
    pairs = list(zip(up, down, 2 * steps.diagonal(), strict=True))
    hessian = np.array([(b.gradient - a.gradient) / h for a, b, h in pairs])
    scores = np.array([(a.persons["log_likelihood"] - b.persons["log_likelihood"]) / h for a, b, h in pairs])
    assert fit.parameters["std_error"].tolist() == pytest.approx(np.sqrt(np.linalg.inv(hessian).diagonal()), rel=1e-4)
    assert fit.parameters["bhhh_std_error"].tolist() == pytest.approx(
        np.sqrt(np.linalg.inv(scores @ scores.T).diagonal()), rel=1e-4
    )
    assert fit.log_likelihood == pytest.approx(
        logsum.score(smallnet, params=fit, trips=trips).log_likelihood, rel=1e-12
    )


@pytest.mark.parametrize(("resolution", "rounding"), [(30, "nearest"), (60, "down")])
@pytest.mark.slow
def test_rounded_diaries_give_back_the_parameters(grid, monkeypatch, resolution, rounding):
    start, trips = zeros(grid), rounded(grid.table("trips"), 15, resolution, rounding)
    assert f"Add depart_resolution = {resolution} under [data]" in faults(grid, trips=trips)
    grid.edit("[parameters]", f'depart_resolution = {resolution}\ndepart_rounding = "{rounding}"\n[parameters]')
    fit = logsum.estimate(grid, params=start, trips=trips, hessian="exact")
    ratio = 2 * (fit.log_likelihood - logsum.score(grid, trips=trips).log_likelihood)
    assert (fit.dropped, fit.widened) == (0, 0)
    assert 0.001 < chi2.cdf(ratio, len(start)) < 0.999
    monkeypatch.setattr(information, "_EXACT_SECONDS", 0)
    drawn = logsum.estimate(grid, params=fit, trips=trips)
    assert drawn.hessian_draws > 0
    assert (drawn.parameters[ERRORS] / fit.parameters[ERRORS] - 1).abs().max().max() < 0.02


def test_simulated_days_need_no_resolution_even_if_they_heap(grid):
    model = grid.document()
    for mode in model["modes"].values():
        mode["available"] = f"t % 60 == 0 and {mode.get('available', 1)}"
    model["activities"]["work"].pop("max_duration")
    trips = logsum.simulate(model).trips
    assert logsum.check(model, trips=trips).dropped == 0
    assert "look rounded" in faults(model, trips=trips.drop(columns="arrive"))
    model["data"]["depart_resolution"] = 0
    pd.testing.assert_frame_equal(logsum.check(model, trips=trips.drop(columns="arrive")).plans, trips)
