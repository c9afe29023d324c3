"""Files that earlier releases wrote open whole, and their checkpoints resume.

`stored/models` holds examples as both releases wrote them. `stored/RELEASE/MODEL/RUN` holds the outcome of a whole run,
and the checkpoint of the same run when it was interrupted. Never write these files again.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import logsum

STORED = Path(__file__).parent / "stored"
SAMPLED = {"method": "sa", "draws": 5}
STARTS = {"smallnet": {"delta": 0.02, "theta_travel": 0.5}}  # of the sampled run with a checkpoint


def runs(file):
    folders = sorted(path.parent for path in STORED.glob(f"*/*/*/{file}"))
    assert folders
    return pytest.mark.parametrize("run", folders, ids=lambda path: "-".join(path.parts[-3:]))


def model_of(run):
    return STORED / "models" / run.parent.name


def results_of(run):
    results = json.loads((run / "results.json").read_text())
    return results, pd.DataFrame(results["parameters"]).T[["value", "std_error"]].astype(float)


@runs("results.json")
def test_a_stored_model_and_its_results_give_the_numbers_that_they_gave(run):
    results, parameters = results_of(run)
    score = logsum.score(model_of(run), params=run)
    assert score.log_likelihood == pytest.approx(results["log_likelihood"], rel=1e-10)
    compared = logsum.compare(run, STORED / "0.2.0" / run.parent.name / "exact", names=["own", "other"]).parameters
    assert compared.query("estimate == 'own'")["value"].tolist() == parameters["value"].tolist()
    assert compared["std_error"].notna().all()


@runs("checkpoint.json")
def test_an_exact_fit_resumes(run, tmp_path, caplog):
    shutil.copy(run / "checkpoint.json", tmp_path)
    fit, (results, parameters) = logsum.estimate(model_of(run), out=tmp_path), results_of(run)
    assert "Resuming" in caplog.text
    assert fit.log_likelihood == pytest.approx(results["log_likelihood"], rel=1e-9)
    assert ((fit.parameters["value"] - parameters["value"]).abs() < 1e-3 * parameters["std_error"]).all()


@pytest.mark.parametrize("run", ["exact", "warm-up"])
def test_a_fit_to_rounded_diaries_does_not_resume_on_other_diaries(run, tmp_path, caplog):
    shutil.copy(STORED / "0.2.0/rounded" / run / "checkpoint.json", tmp_path)
    fewer = {
        name: pd.read_csv(STORED / f"models/smallnet/{name}.csv").query("person != 1") for name in ("persons", "trips")
    }
    logsum.estimate(STORED / "models/rounded", out=tmp_path, **fewer)
    assert "Resuming" not in caplog.text and "is not used" in caplog.text


@runs("sampling-checkpoint.json")
def test_a_sampled_fit_resumes(run, tmp_path, caplog):
    shutil.copy(run / "sampling-checkpoint.json", tmp_path)
    fit = logsum.estimate(model_of(run), params=STARTS.get(run.parent.name), out=tmp_path, **SAMPLED)
    assert "Resuming" in caplog.text
    parameters = results_of(run)[1]  # from other draws, if the sampler has changed since
    assert ((fit.parameters["value"] - parameters["value"]).abs() < 3 * parameters["std_error"]).all()


@runs("study-checkpoint.json")
def test_a_study_resumes(run, tmp_path, caplog):
    shutil.copy(run / "study-checkpoint.json", tmp_path)
    found = logsum.study(model_of(run) / "study.toml", out=tmp_path, threads=1).replications
    assert "Resuming after 2 replications" in caplog.text
    stored = pd.read_csv(run / "replications.csv")
    assert len(found) == len(stored)
    assert found.query("replication < 2")["value"].tolist() == pytest.approx(
        stored.query("replication < 2")["value"].tolist(), rel=1e-12, nan_ok=True
    )
