import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import logsum
from logsum.cli.main import main


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_results_hold_what_the_contract_names(smallnet):
    assert smallnet.run("estimate", "--method", "exact") == 0
    results = json.loads((smallnet.out / "results.json").read_text())
    facts = {"format": 1, "method": "exact", "converged": True, "persons": 200, "dropped": 0}
    assert results.items() >= facts.items()
    assert results["day"].items() >= {"start": "00:00", "end": "24:00", "step": 30}.items()
    position = results["covariance"]["names"].index("beta")
    variance = results["covariance"]["robust"][position][position]
    assert results["parameters"]["beta"]["robust_std_error"] == pytest.approx(variance**0.5)


@pytest.mark.parametrize("command", ["score", "simulate"])
def test_no_command_overwrites_the_models_files(town, command, capsys):
    before, town.out = contents(town.path), town.path
    assert town.run(command) == 2
    assert "would be overwritten" in capsys.readouterr().err
    assert contents(town.path) == before


def test_an_example_does_not_overwrite_an_edited_one(town):
    assert main(["example", "town", str(town.path)]) == 0
    before = contents(town.edit("-0.6", "-0.7").path)
    assert main(["example", "town", str(town.path)]) == 2
    assert contents(town.path) == before


def test_a_full_disk_leaves_earlier_results_whole(town, monkeypatch, capsys):
    def fill_the_disk(frame, file, **options):
        file.write(b"person,")
        raise OSError(28, "No space left on device")

    assert town.run("score") == 0
    before = contents(town.out)
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    assert town.edit("-0.6", "-0.7").run("score") == 2
    assert "No space left" in capsys.readouterr().err
    assert contents(town.out) == before


def test_a_city_comes_in_any_size(tmp_path):
    model = logsum.example("city", tmp_path, zones=7, persons=30, step=30)
    assert len(logsum.score(model).persons) == 30
    assert len(pd.read_csv(tmp_path / "zones.csv")) == 7


def test_long_work_shows_a_progress_bar(smallnet, monkeypatch, capsys):
    monkeypatch.setattr("logsum.run.progress._QUIET_SECONDS", 0)
    logsum.estimate(smallnet, progress=True)
    assert "%|" in capsys.readouterr().err


def test_stored_results_still_open(smallnet):
    score = logsum.score(smallnet, params=Path(__file__).parent / "stored/results-format-1.json")
    assert score.log_likelihood == pytest.approx(-1520.8603131690288, rel=1e-12)


def test_no_command_replaces_anothers_files(smallnet, caplog):
    smallnet.edit("[data]", '[data]\non_infeasible = "drop"').edit(",walk,", ",sledge,", "trips.csv")
    model, out = logsum.load(smallnet), smallnet.out
    fit = logsum.estimate(model, out=out)
    assert fit.dropped == 1
    others = {
        "validate": logsum.validate(model, holdout=0),
        "welfare": logsum.welfare(model, {}, money=-1),
        "compare": logsum.compare(fit, fit),
        "export": logsum.export_omx(model),
        "score": logsum.score(model, trips=smallnet.table("trips")[:0]),
    }
    for result in others.values():
        before = contents(out)
        result.save(out)
        assert contents(out).items() > before.items()
    assert {"validate-report.html", "compare-tables.tex", "welfare-infeasible.csv"} <= contents(out).keys()
    assert "validate-report.html" in caplog.text
    before = contents(out)
    logsum.validate(model, holdout=0, params={"delta": 0.02}, out=out)
    changed = {name for name, content in contents(out).items() if before.get(name) != content}
    assert changed == {"validation.csv", "validation.json", "validate-report.html", "validate-tables.tex"}


def test_the_list_of_a_check_gives_way_to_that_of_the_mended_model(smallnet):
    assert smallnet.edit(",walk,", ",sledge,", "trips.csv").run("check") == 2
    assert smallnet.edit(",sledge,", ",walk,", "trips.csv").run("score") == 0
    assert pd.read_csv(smallnet.out / "infeasible.csv").empty


@pytest.mark.parametrize("locked", ["infeasible.csv", "persons.csv", "score.json"])
def test_a_locked_file_is_named_and_nothing_changes(town, monkeypatch, capsys, locked):
    def replace(source, target, move=os.replace):  # as on Windows, while Excel has the file open
        if locked in (Path(source).name, Path(target).name):
            raise PermissionError(13, "Access is denied")
        move(source, target)

    assert town.run("score") == 0
    if locked != "infeasible.csv":
        (town.out / "infeasible.csv").unlink()
    before = contents(town.out)
    monkeypatch.setattr(os, "replace", replace)
    assert town.edit("-0.6", "-0.7").run("score") == 2
    assert str(town.out / locked) in capsys.readouterr().err
    assert contents(town.out) == before


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("example town {}", 0), ("score {}", 2)])
def test_a_closed_pipe_gives_no_traceback(tmp_path, arguments, status):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "logsum", *(word.format(tmp_path) for word in arguments.split())]
    done = subprocess.run(command, stdout=writing, stderr=writing if status else subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr or b"") == (status, b"")


def test_incomplete_days_are_counted_by_column(smallnet):
    trips = smallnet.table("trips")
    first = trips.drop_duplicates("person").index
    trips.loc[first[:2], "mode"] = trips.loc[first[2:3], "activity"] = None
    score = logsum.score(smallnet, trips=trips)
    assert score.to_dict()["incomplete"] == score.incomplete == {"mode": 2, "activity": 1}
    assert "2 lack some mode" in repr(score)
