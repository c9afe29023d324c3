"""Against the stored answers of an independent implementation."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import logsum
from logsum.examples.city import PRESETS, city_files
from logsum.io.output import write_files


def expected(name):
    return json.loads((Path(__file__).parent / "expected" / f"{name}.json").read_text())


@pytest.mark.parametrize(("name", "index"), [("town", 0), ("town", 1), ("smallnet", 0)])
def test_scores(example, tmp_path, name, index):
    folder, answer = example(name), expected(name)["scores"][index]
    (tmp_path / "params.json").write_text(json.dumps(answer["params"]))
    assert folder.run("score", "--params", tmp_path / "params.json") == 0
    score, persons = json.loads((folder.out / "score.json").read_text()), pd.read_csv(folder.out / "persons.csv")
    assert score["log_likelihood"] == pytest.approx(answer["log_likelihood"], rel=1e-9)
    assert score["gradient"] == pytest.approx(answer["gradient"], rel=1e-9)
    assert dict(zip(persons["person"].astype(str), persons["logsum"], strict=True)) == pytest.approx(
        answer["logsums"], rel=1e-9
    )
    assert (score["persons"], score["dropped"]) == (len(answer["logsums"]), len(expected(name).get("dropped", [])))


def test_the_towns_plans(town):
    result, answer = logsum.check(town), expected("town")
    assert result.infeasible["person"].tolist() == answer["dropped"]
    assert {str(who): list(rows["depart"]) for who, rows in result.plans.groupby("person")} == answer["departures"]


@pytest.mark.parametrize("start", [None, 0, 50, -50])
def test_smallnet_estimates(smallnet, start):
    answer = expected("smallnet")["estimate"]
    fit = logsum.estimate(smallnet, params=None if start is None else dict.fromkeys(answer["parameters"], start))
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], rel=1e-9)
    for name, figures in answer["parameters"].items():
        for key, value in figures.items():
            assert fit.parameters.at[name, key] == pytest.approx(value, rel=1e-6 if key == "value" else 1e-4)


@pytest.mark.parametrize("preset", ["grid", "city", pytest.param("metro", marks=pytest.mark.slow)])
def test_city_logsums(preset, tmp_path):
    answer, files = expected("city-logsums")[preset], city_files(PRESETS[preset], seed=1)
    write_files(tmp_path, files | {"persons.csv": files["persons.csv"].head(len(answer))})
    logsum.simulate(tmp_path, out=tmp_path)
    assert logsum.score(tmp_path).persons["logsum"].tolist() == pytest.approx(list(answer.values()), rel=1e-9)


def test_sao_paulo_keeps_the_same_days(shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools/make_sao_paulo.py", tmp_path, "--persons", "5000"], check=True)
    tables = {name: tmp_path / f"{name}.csv" for name in ("zones", "skims", "persons", "trips")}
    result = logsum.check(Path(__file__).parents[1] / "docs/models/sao-paulo-plain.toml", **tables)
    # The other implementation keeps 4,786. It takes this person's 02:50 as the next morning's, which fits no plan.
    assert result.plans.query("person == 94550100101")["depart"].tolist() == ["03:15", "09:30"]
    assert (result.persons, result.dropped) == (4786 + 1, 214 - 1)
