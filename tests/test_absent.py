"""What is not there counts for nothing: a path that the skims lack, a person of weight 0, and a missing value."""

import numpy as np
import pandas as pd
import pytest
from test_model_file import faults

import logsum


@pytest.mark.parametrize("time", ["inherited + 5", "max(inherited, 10)", "0.5 * (inherited + 10)"])
def test_a_change_of_time_opens_no_path_that_the_skims_lack(smallnet, time):
    skims = smallnet.table("skims")
    lacking = skims.index % 2 == 0  # the table has no rows within zones
    skims["train_time"] = np.where(lacking, 0, 10 + skims.index)
    slower = {"extends": smallnet.path, "modes": {"train": {"time": time}}}
    zeros, blanks = (
        logsum.export_omx(slower, skims=own) for own in (skims, skims.replace({"train_time": {0: np.nan}}))
    )
    assert zeros.matrices["train"] == pytest.approx(blanks.matrices["train"], rel=1e-12)
    assert (zeros.matrices["train"] > 0).sum() == (~lacking).sum()
    assert logsum.welfare(smallnet, slower, money=-1, skims=skims).pairs.empty


@pytest.mark.parametrize("data", [{}, {"cluster": "family"}])
def test_persons_of_weight_0_change_no_figure_of_an_estimate(smallnet, data):
    persons, trips = smallnet.table("persons"), smallnet.table("trips")
    persons = persons.assign(expansion=persons.index % 3, family=persons.index // 2)
    model, present = {"extends": smallnet.path, "data": {"weight": "expansion", **data}}, persons.query("expansion > 0")
    found = logsum.estimate(model, persons=persons)
    wanted = logsum.estimate(model, persons=present, trips=trips[trips["person"].isin(present["person"])])
    pd.testing.assert_frame_equal(found.parameters, wanted.parameters, rtol=1e-5)
    pd.testing.assert_frame_equal(found.tables()["fit"], wanted.tables()["fit"])


def test_a_missing_income_is_the_only_cause_named(smallnet):
    persons = smallnet.table("persons").assign(income=2.0, age=40)
    persons.loc[4, "income"] = np.nan
    utility = "inherited - 0.001 * (skim.car_cost + skim.car_time) * person.age / person.income"
    message = faults({"extends": smallnet.path, "modes": {"passenger": {"utility": utility}}}, persons=persons)
    assert "income" in message and f"person {persons.at[4, 'person']}" in message
    assert not any(name in message for name in ("car_cost", "car_time", "person.age"))
