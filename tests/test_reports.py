"""The estimation report, profiles, comparisons, and users' text in all of them."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import chi2, norm

import logsum
from logsum.cli.main import main

STORED = Path(__file__).parent / "stored/results-format-1.json"


def holding(folder, **values):
    model = folder.document()
    model["parameters"] |= {name: {"value": value, "fixed": True} for name, value in values.items()}
    return model


def first_free(folder, count=1):
    return list(logsum.score(folder).gradient.index[:count])


def coin(heads, tails, **entry):
    tables = {
        "choices": pd.DataFrame({"state": "s", "action": ["heads", "tails"], "next": "end"}),
        "observations": pd.DataFrame(
            {"person": range(heads + tails), "state": "s", "action": ["heads"] * heads + ["tails"] * tails}
        ),
    }
    return {"markov": {"utility": "b * (action == 'heads')"}, "parameters": {"b": {"value": 0} | entry}}, tables


def test_the_fit_of_a_coin_has_its_closed_form():
    model, tables = coin(18, 2)
    fit = logsum.estimate(model, profile="b", **tables)

    def log_likelihood(b):
        return 18 * b - 20 * np.logaddexp(0, b)

    top = log_likelihood(math.log(9))
    assert fit.log_likelihood_at_zero == pytest.approx(20 * math.log(0.5))
    assert fit.rho_squared == pytest.approx(1 - top / (20 * math.log(0.5)))
    row = fit.tables()["parameters"].iloc[0]
    assert row["p"] == pytest.approx(2 * norm.sf(math.log(9) * math.sqrt(1.8)))
    ends = [brentq(lambda b: top - log_likelihood(b) - chi2.ppf(0.95, 1) / 2, *span) for span in ((0, 2.1), (2.2, 9))]
    assert fit.profile_intervals.loc[0, ["low", "high"]].tolist() == pytest.approx(ends, abs=1e-3)
    assert fit.profiles["change"].tolist() == pytest.approx(
        (log_likelihood(fit.profiles["value"]) - top).tolist(), abs=1e-9
    )
    model, tables = coin(18, 2, upper=3)
    assert logsum.estimate(model, profile="b", **tables).profile_intervals.at[0, "high"] == 3


def test_a_profile_ends_where_a_fit_with_that_value_held_is_rejected(smallnet):
    (name,) = first_free(smallnet)
    fit = logsum.estimate(smallnet, profile=[name])
    for end in fit.profile_intervals.loc[0, ["low", "high"]]:
        test = logsum.compare(fit, logsum.estimate(holding(smallnet, **{name: end}))).tests.iloc[0]
        assert (test["test"], test["degrees"]) == ("likelihood ratio", 1)
        assert test["p"] == pytest.approx(0.05, abs=5e-4)
    with pytest.raises(logsum.InputError, match="no free parameter"):
        logsum.estimate(smallnet, profile="nothing")


def test_the_estimation_report(grid, open_page):
    trips, persons = grid.table("trips"), grid.table("persons")
    spoilt = persons.query("worker == 1")["person"][:200]
    trips.loc[trips["person"].isin(spoilt), "mode"] = "rocket"
    trips.to_csv(grid.path / "trips.csv", index=False)
    grid.edit("[parameters]", 'on_infeasible = "drop"\n[parameters]')
    assert grid.run("estimate", "--profile", "cost") == 0
    results, page = json.loads((grid.out / "results.json").read_text()), open_page(grid.out / "report.html")
    zeros = dict.fromkeys(results["covariance"]["names"], 0)
    assert results["log_likelihood_at_zero"] == pytest.approx(logsum.score(grid, params=zeros).log_likelihood)
    assert (
        results["profiles"]["cost"]["low"]
        < results["parameters"]["cost"]["value"]
        < results["profiles"]["cost"]["high"]
    )
    text = page.inner_text("body")
    for wanted in (
        f"{results['log_likelihood']:,.2f}",
        f"{results['aic']:,.2f}",
        "shop_start\tshop_size",
        'no mode "rocket"\t200',
    ):
        assert wanted in text
    kept = persons.loc[~persons["person"].isin(spoilt), "worker"].mean()
    assert f"worker\t{kept:.4g}\t1\t" in text
    assert [image.get_attribute("alt") for image in page.locator("img").all()] == [
        "home_rate",
        "shop_rate",
        "leisure_rate",
        "cost",
    ]
    assert pd.read_csv(grid.out / "parameters.csv")["value"].tolist() == pytest.approx(
        [p["value"] for p in results["parameters"].values()]
    )
    assert r"home\_rate[07:00]" in (grid.out / "tables.tex").read_text()


def test_tests_between_estimates(smallnet):
    a, b = first_free(smallnet, 2)
    persons, trips, full = smallnet.table("persons"), smallnet.table("trips"), logsum.estimate(smallnet)
    value = full.parameters["value"]
    held = logsum.estimate(holding(smallnet, **{a: 1.1 * value[a], b: value[b]}), persons=persons[::-1])
    tied = smallnet.document()
    del tied["parameters"][b]
    tied["define"] = tied.get("define", {}) | {b: f"{0.9 * value[b] / value[a]} * {a}"}
    for small, degrees in ((held, 2), (logsum.estimate(tied), 1)):
        test = logsum.compare(full, small).tests.iloc[0]
        statistic = 2 * (full.log_likelihood - small.log_likelihood)
        assert test[["smaller", "test", "degrees"]].tolist() == ["B", "likelihood ratio", degrees]
        assert test[["statistic", "p"]].tolist() == pytest.approx([statistic, chi2.sf(statistic, degrees)])

    mode = next(iter(smallnet.document()["modes"]))
    other, barred = holding(smallnet, **{a: 1.1 * value[a]}), holding(smallnet, **{a: value[a]})
    other["modes"][mode]["utility"] += " + 0.01 * (t > 700)"
    barred["modes"]["kite"] = {"time": 30, "utility": -30}
    fewer = {"persons": persons[1:], "trips": trips[trips["person"] != persons["person"][0]]}
    refused = {
        "samples differ": logsum.estimate(holding(smallnet, **{a: value[a]}), **fewer),
        "methods differ: exact and sa": logsum.estimate(smallnet, method="sa"),
        "equally many": full,
        "neither model is the other": logsum.estimate(other),
        "differ in what can be chosen": logsum.estimate(barred),
        "does not record its sample": STORED,
    }
    for reason, fit in refused.items():
        comparison = logsum.compare(full, fit)
        assert comparison.tests.at[0, "test"] == "none" and math.isnan(comparison.tests.at[0, "p"])
        assert reason in repr(comparison)


def test_weights_turn_the_test_into_a_robust_wald_test(smallnet):
    (name,) = first_free(smallnet)
    smallnet.table("persons").assign(w=lambda t: 1 + t.index % 3).to_csv(smallnet.path / "persons.csv", index=False)
    smallnet.edit("[data]", '[data]\nweight = "w"')
    full = logsum.estimate(smallnet)
    value, error = full.parameters.loc[name, ["value", "robust_std_error"]]
    test = logsum.compare(full, logsum.estimate(holding(smallnet, **{name: value + 1.5 * error}))).tests.iloc[0]
    assert (test["test"], test["statistic"]) == ("robust Wald", pytest.approx(2.25))


@pytest.mark.parametrize("name", ["<script>alert(1)</script>", "=1+1", "$x_{%}\\é中"])
@pytest.mark.slow
def test_names_stay_text(name, smallnet, tmp_path, open_page):
    model, persons, trips = smallnet.document(), smallnet.table("persons"), smallnet.table("trips")
    model["parameters"][name] = {"value": 1, "fixed": True}
    model["data"]["on_infeasible"] = "drop"
    persons[name] = np.where(persons.index % 2, name, "plain")
    trips = trips.astype({"destination": object})
    trips.loc[0, "destination"] = name
    fit = logsum.estimate(model, persons=persons, trips=trips)
    results = {
        "parameters.csv": fit,
        "comparison.csv": logsum.compare(fit, fit, names=[name, "other"]),
        "validation.csv": logsum.validate(model, persons=persons, trips=trips, by=name, holdout=0),
        "segments.csv": logsum.welfare(model, {}, money=-1, persons=persons, by=name, totals={name: "1"}),
    }
    for file, result in results.items():
        result.save(tmp_path / file)
        page = open_page(tmp_path / file / "report.html")
        assert name in page.text_content("body") and not page.locator("script").count()
        assert "<script" not in result._repr_html_()
        assert "$x" not in result.to_latex().replace(r"\$", "")
        assert ("'" * name.startswith("=") + name) in pd.read_csv(tmp_path / file / file).to_numpy()
        for path in (tmp_path / file).glob("*.csv"):
            assert not any(str(cell).startswith("=") for cell in pd.read_csv(path, header=None).to_numpy().ravel())


def test_compare_as_a_command(smallnet, tmp_path, capsys):
    logsum.estimate(smallnet, out=tmp_path / "new")
    assert main(["compare", str(tmp_path / "new"), str(STORED), "--out", str(tmp_path / "both")]) == 0
    assert set(pd.read_csv(tmp_path / "both/comparison.csv")["estimate"]) == {"new", "results-format-1"}
    assert main(["compare", str(tmp_path / "new"), str(STORED), "--out", str(tmp_path / "new")]) == 2
    (tmp_path / "values.json").write_text("{}")
    assert main(["compare", str(tmp_path / "new"), str(tmp_path / "values.json"), "--out", str(tmp_path / "both")]) == 2
    assert "values: this is not a whole results.json" in capsys.readouterr().err


def test_the_study_report_opens(smallnet, tmp_path, open_page):
    design = {"model": str(smallnet.path / "model.toml"), "replications": 3, "size": 100}
    logsum.study(design, out=tmp_path, threads=1)
    assert open_page(tmp_path / "report.html").locator("img").count()
