"""Fitted values against exact solves, on a region small enough to have both."""

import json

import numpy as np
import pandas as pd
import pytest

import logsum
from logsum.cli.main import main
from logsum.dayplan.fitting.errors import relative_errors
from logsum.dayplan.fitting.neighbourhoods import _capped
from logsum.dayplan.sweep.expansion import _calibrated

FITTED = {"values": "fitted", "landmarks": 12, "tolerance": 0.5}
SLOWER = {"modes": {"car": {"time": "1.2 * skim.car_time"}}}


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    """40 zones. Its persons live and work in few of them, so most zones are sampled."""
    model = logsum.example("small", tmp_path_factory.mktemp("fitted") / "region", zones=40, persons=8)
    rng, size = np.random.default_rng(0), 400
    persons = pd.DataFrame({"person": np.arange(size), "home": rng.choice([3, 9, 14, 22, 31, 37], size)})
    work = pd.Series(rng.choice([5, 18], size), dtype="Int64").where(rng.random(size) < 0.5)
    persons = persons.assign(work_zone=work, has_car=rng.integers(0, 2, size), income=1, weight=1)
    persons.to_csv(model.parent / "persons.csv", index=False)
    logsum.simulate(model, seed=1).trips.to_csv(model.parent / "trips.csv", index=False)
    return model
