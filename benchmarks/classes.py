"""Recovery, coverage and speed of latent classes and random terms.    classes.py PART... [--threads N]

The parts are grid-classes, grid-random, buses, coverage and city. Each simulates its observations at known values.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import logsum

CALM = {
    "parameters": {"calm": -0.3, "calm_worker": -0.5, "calm_time": 0.03, "calm_shop": 1.0, "calm_leisure": 0.7},
    "classes": {"busy": 0, "calm": "calm + calm_worker * person.worker"},
    "modes": {"car": {"utility": "inherited + calm_time * time * (latent == 'calm')"}},
    "activities": {name: {"on_start": f"inherited + calm_{name} * (latent == 'calm')"} for name in ("shop", "leisure")},
}
HURRIED = {
    "parameters": {"spread": 0.02},
    "random": {"z": "normal"},
    "modes": {mode: {"utility": "inherited + spread * z * time"} for mode in ("car", "bus", "walk")},
}
WORN = {
    "parameters": {"worn": -0.4, "worn_rc": -4.0},
    "classes": {"sound": 0, "worn": "worn"},
    "markov": {"utility": "inherited - worn_rc * (latent == 'worn') * (action == 'replace')"},
}


def timed(function):
    """The result, and the wall and CPU seconds."""
    wall, cpu, result = time.perf_counter(), time.process_time(), function()
    return result, f"{time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} CPU s"


def recover(model, own, **options):
    """Estimate from zeros, and set the estimates of the parameters `own` beside the truth."""
    truth = model.parameters.query("not fixed")["value"]
    fit, seconds = timed(lambda: logsum.estimate(model, params=0 * truth, **options))
    table = fit.parameters.loc[truth.index, ["value", "std_error"]].assign(truth=truth)
    table["z"] = (table["value"] - truth) / table["std_error"]
    print(table.loc[list(own)].round(4), fit.maxima.iloc[:, :3], fit.integration or "", sep="\n")
    print(f"{len(table)} parameters, largest |z| {table['z'].abs().max():.2f}; {seconds}\n")


def grid(folder, change, threads, individuals, days=3):
    logsum.example("grid", folder / "grid")
    persons = pd.read_csv(folder / "grid/persons.csv").head(individuals)
    persons = persons.loc[persons.index.repeat(days)].rename(columns={"person": "individual"})
    persons["person"] = np.arange(len(persons))
    model = {"extends": str(folder / "grid/model.toml"), "data": {"panel": "individual"}} | change
    trips = logsum.simulate(model, persons=persons, seed=1, threads=threads).trips
    recover(logsum.load(model, persons=persons, trips=trips), change["parameters"], threads=threads)


def buses(folder, threads):
    logsum.example("bus", folder / "bus", persons=400)
    model = {"extends": str(folder / "bus/model.toml")} | WORN
    loaded = logsum.load(model, observations=logsum.simulate(model, seed=1).observations)
    recover(loaded, loaded.parameters.query("not fixed").index, threads=threads)


def coverage(threads, replications=100, persons=400, each=8):
    """Binary choices, drawn here with NumPy: two classes, of which one has a normal coefficient."""
    truth, rng = pd.Series({"keen": 2.0, "spread": 0.8, "shy": -1.0, "share": -0.5}), np.random.default_rng(0)
    model = {
        "markov": {"utility": "(keen + spread * z if latent == 'keen' else shy) * choice.x"},
        "parameters": truth.to_dict() | {"keen": 1, "spread": 0, "share": 0},
        "classes": {"keen": 0, "shy": "share"},
        "random": {"z": "normal"},
    }
    states, covered = np.arange(persons * each), []
    for _ in range(replications):
        x, shy = rng.normal(size=len(states)), rng.random(persons) < expit(truth["share"])
        taste = np.where(shy, truth["shy"], rng.normal(truth["keen"], truth["spread"], persons)).repeat(each)
        actions = np.where(rng.random(len(x)) < expit(taste * x), "take", "leave")
        offers = {"action": ["take", "leave"] * len(x), "x": np.column_stack([x, 0 * x]).ravel()}
        tables = {
            "choices": pd.DataFrame({"state": states.repeat(2)} | offers),
            "observations": pd.DataFrame({"person": states // each, "state": states, "action": actions}),
        }
        try:
            found = logsum.estimate(model, starts=1, threads=threads, **tables).parameters
            covered.append((found["value"] - truth).abs() <= 1.96 * found["std_error"])
        except logsum.NoEstimateError as error:  # it counts as a miss
            print(error)
    print(f"95% intervals that cover, of {replications}:\n{pd.DataFrame(covered).sum()}\n")


def city(folder, threads):
    logsum.example("city", folder / "city")
    plain = {"extends": str(folder / "city/model.toml")}
    trips = logsum.simulate(plain | CALM, seed=1, threads=threads).trips
    for name, model in (("plain", plain), ("two classes", plain | CALM)) * 2:
        print(f"score, {name}: {timed(lambda: logsum.score(model, trips=trips, threads=threads))[1]}")  # noqa: B023
    recover(logsum.load(plain | CALM, trips=trips), CALM["parameters"], starts=1, threads=threads)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["grid-classes", "grid-random", "buses", "coverage", "city"])
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "grid-classes": lambda: grid(Path(name), CALM, given.threads, 1000),
            "grid-random": lambda: grid(Path(name), HURRIED, given.threads, 500),
            "buses": lambda: buses(Path(name), given.threads),
            "coverage": lambda: coverage(given.threads),
            "city": lambda: city(Path(name), given.threads),
        }
        for part in given.parts:
            print(part, flush=True)
            parts[part]()
