import json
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
    assert results.items() >= (facts | {"day": {"start": "00:00", "end": "24:00", "step": 30}}).items()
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
