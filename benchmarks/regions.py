"""Fitted values on whole regions: time, memory and error. Name the rows to run, or none for all, which takes hours.

python benchmarks/regions.py simulate millions export welfare estimate agreement score coverage
    [--persons N] [--zones Z] [--threads T]
"""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import LAUNCHER, python, yardstick

import logsum
from logsum.api.running import running
from logsum.dayplan.demand.matrices import for_matrices, trip_matrices

ROWS = ["simulate", "millions", "export", "welfare", "estimate", "agreement", "score", "coverage"]
SLOWER_CAR = '[modes.car]\ntime = "1.2 * skim.car_time"\n'
FITTED = "--values", "fitted"


def timed(name, json_file, *arguments):
    """Run a command, and print its cost and any errors that it measured."""
    command = sys.executable, "-m", "logsum", *arguments, "--out", json_file.parent
    wall, gigabytes, processor = map(float, python("-c", LAUNCHER, 0, *command).split())
    print(f"{name}: {wall:.0f} s, {wall / yardstick():.0f} Y, {processor:.0f} CPU s, {gigabytes:.1f} GB", flush=True)
    if found := json.loads(json_file.read_text()).get("approximation"):
        print({key: value for key, value in found.items() if key != "errors"})
        print(pd.DataFrame(found["errors"]).T.round(4).to_string(), flush=True)


def from_zeros(name, model, out, how):
    """Estimate from zeros, and print how far that ends from the truth."""
    truth = logsum.load(model).parameters.query("not fixed")["value"]
    (0 * truth).mask(truth.index.str.endswith("_scale"), 1.0).to_json(zeros := model.parent / "zeros.json")
    timed(name, out / "results.json", "estimate", model, "--params", zeros, *FITTED, *how)
    found = pd.read_csv(out / "parameters.csv", index_col=0).loc[truth.index]
    distances = (found["value"] - truth) / found["std_error"]
    spread = np.sqrt((distances**2).mean())
    print(f"standard errors from the truth: at most {distances.abs().max():.2f}, root mean square {spread:.2f}")


def from_exact_fit(model, results, threads):
    """Return each estimate's distance from the exact one in standard errors, by a Newton step on the exact gradient."""
    gradient = logsum.score(model, params=results, threads=threads).gradient
    stored = json.loads(results.read_text())["covariance"]
    covariance = pd.DataFrame(stored["hessian"], stored["names"], stored["names"], float)
    return covariance @ gradient / np.sqrt(np.diag(covariance))


def coverage(folder, seeds=20):
    """How often the 95% interval holds the true error of each mode's trips, which the exact matrices give."""
    model = logsum.load(logsum.example("medium", folder / "medium"))

    def by_mode(seed, **how):
        with running("export", model, None, None, [], how, seed=seed) as run:  # `export_omx` has no seed to vary
            people = replace(run, spec=for_matrices(run.spec)).population()
            trips = trip_matrices(people, run.spec.parameters.theta, np.arange(len(people.weights))).sum(axis=(1, 2, 3))
            return pd.Series(trips, [f"trips by {mode.name}" for mode in run.spec.modes]), run.facts(people)

    exact, held = by_mode(0)[0], []
    for seed in range(seeds):
        fitted, facts = by_mode(seed, values="fitted", landmarks=16, tolerance=1)
        errors = facts["approximation"].errors.loc[exact.index]
        held.append((fitted / exact - 1).between(errors["low"], errors["high"]))
    print(f"of {seeds} intervals, these hold the true error:\n{sum(held)}")


def run_row(row, folder, persons, zones, threads):
    out, how = folder / "out", ["--threads", threads] * bool(threads)

    def example(name, **usual):
        sizes = usual | {key: size for key, size in (("persons", persons), ("zones", zones)) if size}
        return logsum.example(name, folder / name, **sizes)

    if row in ("simulate", "millions"):
        model = example("region", persons=3_000_000 if row == "millions" else 1_000_000)
        timed(f"region: {row}", out / "simulate-approximation.json", "simulate", model, *FITTED, *how)
    elif row == "export":
        timed(
            "region: export omx", out / "export-approximation.json", "export", "omx", example("region"), *FITTED, *how
        )
    elif row == "welfare":
        (scenario := folder / "slower.toml").write_text(SLOWER_CAR)
        money = "--money", "cost / person.income"
        timed("region: welfare", out / "welfare.json", "welfare", example("region"), scenario, *money, *FITTED, *how)
    elif row == "estimate":
        model = example("large")
        days = logsum.simulate(model, values="fitted", landmarks=512, threads=threads)
        days.trips.to_csv(model.parent / "trips.csv", index=False)
        from_zeros("large: estimate", model, out, how)
    elif row == "agreement":  # its example, and the next, come with exact draws
        from_zeros("medium: estimate", model := example("medium", zones=400), out, how)
        distances = from_exact_fit(model, out / "results.json", threads).abs()
        print(f"standard errors from the exact fit: at most {distances.max():.3f}, in {distances.idxmax()}")
    elif row == "score":
        timed("large: exact score", out / "score.json", "score", example("large", persons=20), *how)
    else:
        coverage(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS)
    for option in ("--persons", "--zones", "--threads"):
        parser.add_argument(option, type=int)
    arguments = parser.parse_args()
    for row in arguments.rows or ROWS:
        with tempfile.TemporaryDirectory() as temporary:
            run_row(row, Path(temporary), arguments.persons, arguments.zones, arguments.threads)
