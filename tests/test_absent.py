"""What is not there is never made up: a path that the skims lack, a person of weight 0, a value, a state, memory."""

from types import SimpleNamespace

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


@pytest.mark.parametrize(("gaps", "within"), [(True, False), (False, True)])
def test_a_diagonal_of_0_means_no_path_only_in_a_skim_that_lacks_others(smallnet, gaps, within):
    zones, skims = smallnet.table("zones")["zone"], smallnet.table("skims").assign(train_time=20)
    skims.loc[:3, "train_time"] = 0 if gaps else 20
    skims = pd.concat([skims, pd.DataFrame({"origin": zones, "destination": zones, "train_time": 0, "train_fare": 0})])
    slower = {"extends": smallnet.path, "modes": {"train": {"time": "inherited + 5"}}}
    assert logsum.export_omx(slower, skims=skims).matrices["train"].diagonal().any() == within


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


def test_a_next_state_in_another_case_is_no_new_end(example):
    trellis = example("trellis")
    choices = trellis.table("choices")
    respelt = choices.assign(next=choices["next"].mask(choices.index == 0, choices["next"].str.swapcase()))
    assert not respelt.equals(choices)
    assert logsum.score(trellis, choices=respelt).log_likelihood == logsum.score(trellis).log_likelihood


@pytest.mark.parametrize(("term", "cause"), [("0", "16 zones need"), ("sqrt(t + skim.km)", "modes.car mixes t")])
def test_a_lack_of_memory_is_put_down_to_its_cause(grid, monkeypatch, term, cause):
    monkeypatch.setattr("logsum.dayplan.sweep.network.memory_size", lambda: 0)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    assert cause in faults({"extends": grid.path, "modes": {"car": {"utility": f"inherited - 0.001 * {term}"}}})
