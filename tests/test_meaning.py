"""What `travel`, `loop` and `[nests]` mean where a file leaves them out, and what each refuses."""

import json
from pathlib import Path

import pandas as pd
import pytest
from test_model_file import faults

import logsum

STORED = Path(__file__).parent / "stored"
SILENT, OLD_FIT = STORED / "models/smallnet", STORED / "0.2.0/smallnet/exact"
NOTE = "has neither travel nor any loop, so it takes those of the results"
ROUNDED, LOOPS = {"day": {"travel": "rounded"}}, {"activities": {"home": {"loop": 0}, "work": {"loop": 0}}}
COMMANDS = {
    "score": lambda model, **given: logsum.score(model, **given).persons,
    "simulate": lambda model, **given: logsum.simulate(model, **given).trips,
    "omx": lambda model, **given: pd.DataFrame(logsum.export_omx(model, **given).matrices["car"]),
    "elasticities": lambda model, **given: logsum.elasticities(model, to="modes.car.time", **given).matrix(),
    "welfare": lambda model, **given: (
        logsum.welfare(model, {"modes": {"car": {"time": "inherited + 9"}}}, money=-1, **given).persons
    ),
}


def variant(*changes):
    return {"extends": SILENT} | {key: value for change in changes for key, value in change.items()}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_silent_file_takes_the_meaning_of_older_results_and_says_so(command, caplog):
    stated = COMMANDS[command](variant(ROUNDED, LOOPS), params=OLD_FIT)
    assert NOTE not in caplog.text
    pd.testing.assert_frame_equal(COMMANDS[command](SILENT, params=OLD_FIT), stated)
    assert f'{NOTE}: travel = "rounded" and loop = 0 everywhere' in caplog.text


def test_new_results_record_their_travel_and_loops(caplog):
    fit = logsum.estimate(variant({"activities": {"home": {"loop": -0.5}}}))
    assert fit.to_dict()["day"]["travel"] == "interpolated"
    assert logsum.score(SILENT, params=fit).log_likelihood == pytest.approx(fit.log_likelihood, rel=1e-12)
    assert f'{NOTE}: travel = "interpolated" and a loop in home' in caplog.text


def test_plain_values_and_start_values_bring_no_meaning(caplog):
    values = {
        name: own["value"] for name, own in json.loads((OLD_FIT / "results.json").read_text())["parameters"].items()
    }
    stated = logsum.simulate(variant({"day": {"travel": "interpolated"}}), params=values).trips
    pd.testing.assert_frame_equal(logsum.simulate(SILENT, params=values).trips, stated)
    assert logsum.estimate(SILENT, params=OLD_FIT, trips=stated).to_dict()["day"]["travel"] == "interpolated"
    assert NOTE not in caplog.text


@pytest.mark.parametrize("change", [LOOPS, {"day": {"travel": "interpolated"}}])
def test_a_file_that_states_either_is_not_overruled(change):
    assert "estimated with travel = rounded" in faults(variant(change), params=OLD_FIT)


def test_slack_is_refused_under_interpolated_times_with_the_line_to_add():
    waiting = {"modes": {"walk": {"time": 20, "utility": "inherited - 0.01 * slack"}}}
    message = faults(variant(LOOPS, waiting))
    assert "modes.walk.utility: slack" in message and 'travel = "rounded"' in message and "[day]" in message
    by_hand = {"modes": {"walk": {"time": 20, "utility": "inherited - 0.01 * (30 - 20)"}}}
    found, wanted = (logsum.score(variant(ROUNDED, LOOPS, own)).log_likelihood for own in (waiting, by_hand))
    assert found == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize(("activity", "stays"), [("home", ["home"]), ("gym", ["gym", "gym", "home"])])
def test_a_diary_with_a_loop_that_the_model_lacks_names_the_line_to_add(activity, stays):
    model = {
        "day": {"start": "08:00", "end": "14:00", "step": 60},
        "data": {"depart_resolution": 0},
        "modes": {"walk": {"time": 20}},
        "activities": {"home": {}, "gym": {"at": "person.home"}},
    }
    trips = {"person": 1, "origin": 1, "destination": 1, "mode": "walk", "activity": stays}
    tables = {
        "zones": pd.DataFrame({"zone": [1]}),
        "skims": pd.DataFrame({"origin": [1], "destination": [1], "km": [1]}),
        "persons": pd.DataFrame({"person": [1, 2], "home": 1}),
        "trips": pd.DataFrame(trips | {"depart": ["9:00", "11:00", "13:00"][: len(stays)]}),
    }
    assert f"add loop = 0, or a utility, under [activities.{activity}]" in faults(model, **tables)
    model["activities"][activity]["loop"] = 0
    assert logsum.score(model, **tables).dropped == 0


@pytest.mark.parametrize("method", ["sa", "rl"])
@pytest.mark.parametrize("nests", [{"destination": 0.5}, {"slow": {"modes": ["walk", "bicycle"], "scale": 0.5}}])
def test_the_sampled_methods_refuse_nests_by_name(method, nests):
    with pytest.raises(logsum.InputError, match="nests: sa and rl need a plain logit"):
        logsum.estimate(variant(LOOPS, {"nests": nests}), method=method)
