"""Day-plan models whose utility is not linear in the parameters are estimated, with the right errors."""

import math

import numpy as np
import pandas as pd
import pytest

import logsum


def test_a_coefficient_written_as_an_exponential_reaches_the_same_maximum(smallnet):
    def costing(coefficient, **parameters):
        walk = {"utility": f"theta_travel * 1.948 + {coefficient} * time"}
        return logsum.estimate({"extends": smallnet.path, "parameters": parameters, "modes": {"walk": walk}})

    linear, curved = costing("b", b=0), costing("-exp(log_b)", log_b=0)
    assert curved.log_likelihood == pytest.approx(linear.log_likelihood, abs=1e-5)
    wanted, found = linear.parameters, curved.parameters.rename(index={"log_b": "b"})
    size = math.exp(found.at["b", "value"])
    assert -size == pytest.approx(wanted.at["b", "value"], rel=1e-4)
    for column in ("std_error", "robust_std_error", "bhhh_std_error"):
        by_delta_method = found[column] * np.where(found.index == "b", size, 1)
        assert by_delta_method.tolist() == pytest.approx(wanted[column].tolist(), rel=2e-3)


def test_a_size_term_an_income_power_and_a_box_cox_power_are_recovered_from_zeros():
    truth = {"size": 0.8, "cafes": -0.7, "income_power": 0.6, "power": 0.5, "b_time": -0.5, "b_fare": -0.4, "shop": -1}
    rng, zones = np.random.default_rng(0), np.arange(6)
    skims = pd.MultiIndex.from_product([zones, zones], names=["origin", "destination"]).to_frame(index=False)
    tables = {
        "zones": pd.DataFrame({"zone": zones, "shops": [1, 9, 2, 20, 0.5, 5], "cafes": [30, 0, 8, 2, 1, 15]}),
        "skims": skims.assign(time=rng.uniform(3, 90, 36), fare=rng.uniform(0, 4, 36)),
        "persons": pd.DataFrame(
            {"person": range(3000), "home": rng.choice(zones, 3000), "income": rng.choice([0.4, 1, 3], 3000)}
        ),
    }
    fare = "b_fare * skim.fare / person.income ** income_power"
    model = {
        "day": {"start": "08:00", "end": "14:00", "step": 60},
        "data": {"depart_resolution": 0},
        "parameters": dict.fromkeys(truth, 0),
        "modes": {"bus": {"time": "skim.time", "utility": f"b_time * boxcox(time / 10, power) + {fare}"}},
        "activities": {"shop": {"on_start": "shop + size * log(zone.shops + exp(cafes) * zone.cafes)"}},
    }
    trips = logsum.simulate(model, params=truth, seed=1, **tables).trips
    found = logsum.estimate(model, trips=trips, **tables).parameters
    assert ((found["value"] - pd.Series(truth)).abs() < 3 * found["std_error"]).all()
    assert (found["std_error"] < 0.2 * found["value"].abs()).all()  # so that no error is wide enough to hold zero
