"""Fitted values on whole regions: time, memory and error. Name the rows to run, or none for all, which takes hours.

python benchmarks/regions.py simulate export welfare estimate coverage [--persons N]
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import command, yardstick

import logsum
from logsum.api.running import running
from logsum.dayplan.demand.matrices import for_matrices, trip_matrices

SLOWER_CAR = '[modes.car]\ntime = "1.2 * skim.car_time"\n'


def timed(name, json_file, *arguments):
    seconds, gigabytes = command(*arguments, "--values", "fitted", "--out", json_file.parent)
    found = json.loads(json_file.read_text())["approximation"]
    print(f"{name}: {seconds:.0f} s, {seconds / yardstick():.0f} Y, {gigabytes:.1f} GB")
    print({key: value for key, value in found.items() if key != "errors"})
    print(pd.DataFrame(found["errors"]).T.round(4), flush=True)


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


def main(folder, rows, persons):
    out = folder / "out"
    if {"simulate", "export", "welfare"} & rows:
        model = logsum.example("region", folder / "region", persons=persons)
    if "simulate" in rows:
        timed("region: simulate", out / "simulate-approximation.json", "simulate", model)
    if "export" in rows:
        timed("region: export omx", out / "export-approximation.json", "export", "omx", model)
    if "welfare" in rows:
        (scenario := folder / "slower.toml").write_text(SLOWER_CAR)
        timed("region: welfare", out / "welfare.json", "welfare", model, scenario, "--money", "cost / person.income")
    if "estimate" in rows:
        model = logsum.example("large", folder / "large", persons=persons)
        logsum.simulate(model, values="fitted", landmarks=512, out=model.parent)
        truth = logsum.load(model).parameters.query("not fixed")["value"]
        zeros = (0 * truth).mask(truth.index.str.endswith("_scale"), 1.0)
        zeros.to_json(folder / "zeros.json")
        timed("large: estimate", out / "results.json", "estimate", model, "--params", folder / "zeros.json")
        found = pd.read_csv(out / "parameters.csv", index_col=0).loc[truth.index]
        print("largest distance from the truth:", ((found["value"] - truth) / found["std_error"]).abs().max())
    if "coverage" in rows:
        coverage(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--persons", type=int)
    arguments = parser.parse_args()
    every = ["simulate", "export", "welfare", "estimate", "coverage"]
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), set(arguments.rows or every), arguments.persons)
