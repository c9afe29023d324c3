"""The error of `sa` and `rl` at 50 draws, on `grid` with times rounded to the half hour and 5% of modes blank.

A parameter's paired excess variance is here the mean square of (sampled less exact estimate), in units of the exact
standard error. That needs few replications, and counts any bias too.
"""

import argparse
import re
import tempfile
import time

import numpy as np
import pandas as pd

import logsum

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replications", type=int, default=10)
parser.add_argument("--travel", choices=["interpolated", "rounded"], default="rounded", help="`grid` has rounded")
ARGS = parser.parse_args()


def diaries(model, seed):
    trips, rng = logsum.simulate(model, seed=seed).table.drop(columns="arrive"), np.random.default_rng(seed)
    clock = trips["depart"].str.split(":", expand=True).astype(int)
    halves = np.floor((60 * clock[0] + clock[1] + rng.uniform(-1e-6, 1e-6, len(trips))) / 30 + 0.5).astype(int)
    trips["depart"] = [f"{half // 2}:{30 * (half % 2):02}" for half in halves]
    trips["mode"] = trips["mode"].mask(rng.random(len(trips)) < 0.05)
    return trips


with tempfile.TemporaryDirectory() as folder:
    model = logsum.example("grid", folder)
    text = re.sub(r"(?m)^depart_resolution.*\n", "", model.read_text()).replace(
        "[data]", "[data]\ndepart_resolution = 30"
    )
    model.write_text(re.sub(r"(?m)^(travel|loop) = .*\n", "", text) if ARGS.travel == "interpolated" else text)
    squares, ratios, seconds = ({method: [] for method in ("exact", "sa", "rl")} for _ in range(3))
    for seed in range(ARGS.replications):
        trips = diaries(model, seed)
        for method in squares:
            begun = time.process_time()
            try:
                fit = logsum.estimate(model, trips=trips, method=method, seed=seed, progress=False).parameters
            except logsum.NoEstimateError as error:
                print(f"replication {seed}, {method}: {error.reason}", flush=True)
                if method == "exact":
                    break
                continue
            seconds[method].append(time.process_time() - begun)
            exact = fit if method == "exact" else exact  # noqa: F821
            squares[method].append(((fit["value"] - exact["value"]) / exact["std_error"]) ** 2)
            ratios[method].append(fit["std_error"] / exact["std_error"])
print(f"exact: {np.median(seconds['exact']):.1f} core-seconds a fit")
for method in ("sa", "rl"):
    excess = pd.concat(squares[method], axis=1).mean(axis=1)
    rates = excess.index.str.contains("_rate")
    print(f"{method}: medians for rates a minute {excess[rates].median():.3f}, others {excess[~rates].median():.3f}")
    print(
        f"{method}: {len(squares[method])} fits; paired excess variance: median {excess.median():.3f} (target: 0.1), "
        f"mean {excess.mean():.3f}, largest {excess.max():.3f} ({excess.idxmax()}); median ratio of standard errors "
        f"{np.nanmedian(ratios[method]):.3f}; {np.median(seconds[method]):.1f} core-seconds a fit"
    )
