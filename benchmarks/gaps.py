"""What blank cells do to the estimates, and what they and days that start or end away from home cost.

Times are CPU seconds on one thread, the least of three runs, so they hold on a busy machine too.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import logsum
from logsum.api.loading import read_model

COLUMNS = ["depart", "origin", "destination", "mode", "activity"]


def blanked(trips, share, seed):
    trips, rng = trips.drop(columns="arrive"), np.random.default_rng(seed)
    return trips.assign(**{name: trips[name].astype(object).mask(rng.random(len(trips)) < share) for name in COLUMNS})


def estimates(folder, replications, share=0.2):
    """Fit the same simulated diaries whole, and with a share of their cells blank."""
    model = logsum.example("smallnet", folder / "smallnet")
    persons = pd.concat([pd.read_csv(model.parent / "persons.csv")] * 5).assign(person=range(1, 1001))
    truth, fits = read_model(model, None).spec.parameters.theta, {"whole": [], "blanked": []}
    for seed in range(replications):
        trips = logsum.simulate(model, persons=persons, seed=seed, threads=1).trips
        for name, own in (("whole", trips), ("blanked", blanked(trips, share, seed))):
            fit = logsum.estimate(model, persons=persons, trips=own, threads=1, progress=False)
            assert fit.dropped == 0
            fits[name].append(fit.parameters)
    values, errors = (
        {name: np.array([fit[key] for fit in fits[name]]) for name in fits} for key in ("value", "std_error")
    )
    table = {}
    for name in fits:
        table[f"bias / SD, {name}"] = (values[name].mean(axis=0) - truth) / values[name].std(axis=0, ddof=1)
        table[f"coverage, {name}"] = (np.abs(values[name] - truth) < 1.96 * errors[name]).mean(axis=0)
    moves = values["blanked"] - values["whole"]
    table["t of the mean move"] = moves.mean(axis=0) / moves.std(axis=0, ddof=1) * np.sqrt(replications)
    table["ratio of SDs"] = values["blanked"].std(axis=0) / values["whole"].std(axis=0)
    table["ratio of standard errors"] = np.median(errors["blanked"] / errors["whole"], axis=0)
    print(pd.DataFrame(table, fit.parameters.index).round(3).to_string())
    print(f"Without any bias, bias / SD has a standard error of {replications**-0.5:.2f}.")


def least_seconds(run):
    def used():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    seconds = []
    for _ in range(3):
        begun = used()
        run()
        seconds.append(used() - begun)
    return min(seconds)


def costs(folder):
    """Time `score` on `city`: as it is, with 5% of cells blank, and with open ends for every activity."""
    whole = logsum.example("city", folder / "city")
    city, head = whole.parent, 'extends = "model.toml"\n[data]\ntrips = "{}.csv"\ndepart_resolution = 0\n'
    blanked(pd.read_csv(city / "trips.csv"), 0.05, 0).to_csv(city / "blank.csv", index=False)
    (city / "blank.toml").write_text(head.format("blank"))
    away = [activity.name for activity in read_model(whole, None).spec.activities[1:]]
    ends = "".join(f"[activities.{name}]\nstarts_day = -12\nends_day = -6\n" for name in away)
    (city / "open.toml").write_text(head.format("open") + ends)
    logsum.simulate(city / "open.toml", threads=1).trips.to_csv(city / "open.csv", index=False)
    rows = {}
    for name in ("model", "blank", "open"):
        path = city / f"{name}.toml"
        command = [sys.executable, "-m", "logsum", "score", path, "--threads", "1", "--out", folder / "out"]
        rows[name] = {
            "Python": least_seconds(lambda: logsum.score(path, threads=1)),  # noqa: B023
            "command": least_seconds(lambda: subprocess.run(command, check=True, capture_output=True)),  # noqa: B023
        }
    table = pd.DataFrame(rows).T
    print(table.join((table / table.loc["model"]).add_suffix(", ratio")).round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["estimates", "costs"])
    parser.add_argument("--replications", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        estimates(Path(scratch), args.replications) if args.part == "estimates" else costs(Path(scratch))
