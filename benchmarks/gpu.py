"""The sweep on a GPU, beside the CPU on all cores and on two. Name the rows to run, or none for all.

python benchmarks/gpu.py score estimate region cores
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import call, command, yardstick

import logsum

GPU = "--device", "gpu"


def scored(model, *how, repeat=1):
    """The seconds of the whole command, and its log-likelihood, gradient and logsums."""
    seconds, _ = command("score", model, "--out", out := model.parent / "score", *how, repeat=repeat)
    found = json.loads((out / "score.json").read_text())
    return (
        seconds,
        found["log_likelihood"],
        list(found["gradient"].values()),
        pd.read_csv(out / "persons.csv")["logsum"],
    )


def gaps(gpu, cpu):
    """The largest differences, as shares of the CPU's largest number of that kind."""
    names = "log-likelihood", "gradient", "logsums"
    pairs = zip(names, gpu[1:], cpu[1:], strict=True)
    return ", ".join(f"{name} {np.abs(np.subtract(a, b)).max() / np.abs(b).max():.0e}" for name, a, b in pairs)


def score(name, model, repeat):
    loaded = logsum.load(model)
    seconds, _ = call(lambda: logsum.score(loaded, device="gpu"), repeat)  # which also compiles
    gpu = scored(model, *GPU, repeat=repeat)
    print(f"{name}: score on the GPU {gpu[0]:.1f} s as a command, {seconds:.1f} s on a loaded model", flush=True)
    return gpu


def cores(model, gpu):
    loaded = logsum.load(model)
    seconds, _ = call(lambda: logsum.score(loaded), 1)
    every, two = scored(model), scored(model, "--threads", 2)
    print(f"metro: score on {os.cpu_count()} cores {every[0]:.1f} s as a command, {seconds:.1f} s on a loaded model")
    print(f"metro: score on 2 cores {two[0]:.1f} s, which is {two[0] / every[0]:.1f} times as long")
    print(f"metro: the GPU differs from the CPU in {gaps(gpu, every)}" if gpu else "", flush=True)


def estimate(model):
    # Nobody in its diaries is out at 11:00 but to work, so these two rates have no finite maximum.
    text = model.read_text()
    for curve in ("shop_rate = { ", "leisure_rate = { "):
        text = text.replace(curve, curve + 'fixed = ["11:00"], ')
    (fixed := model.with_name("fixed.toml")).write_text(text)
    truth = logsum.load(fixed).parameters.query("not fixed")["value"]
    (0 * truth).to_json(zeros := model.with_name("zeros.json"))
    seconds, _ = command("estimate", fixed, "--params", zeros, "--out", out := model.parent / "fit", *GPU)
    results = json.loads((out / "results.json").read_text())
    gap = pd.DataFrame(results["parameters"]).loc["value", truth.index].astype(float) - truth
    wald = gap @ np.linalg.solve(results["covariance"]["hessian"], gap)
    print(f"metro: estimate on the GPU {seconds:.0f} s; Wald {wald:.1f} on {len(gap)} parameters", flush=True)


def region(folder):
    model = logsum.example("region", folder, persons=6000)
    seconds, _ = command("simulate", model, "--out", folder, *GPU)
    print(f"region, 6,000 persons: simulate on the GPU {seconds:.0f} s", flush=True)
    persons, trips = (pd.read_csv(folder / f"{name}.csv").query("person <= 60") for name in ("persons", "trips"))
    gpu, cpu = (logsum.score(model, persons=persons, trips=trips, device=device) for device in ("gpu", "cpu"))
    found = ((0, own.log_likelihood, own.gradient, own.persons["logsum"]) for own in (gpu, cpu))
    print(f"region, 60 persons: the GPU differs from the CPU in {gaps(*found)}", flush=True)
    print(f"region, 6,000 persons: score on the GPU {scored(model, *GPU)[0]:.0f} s as a command", flush=True)


def main(folder, rows):
    print(f"Y = {yardstick():.3f} s on {os.cpu_count()} cores", flush=True)
    if rows - {"region"}:
        metro = logsum.example("metro", folder / "metro")
    gpu = score("metro", metro, 3) if "score" in rows else None
    if "estimate" in rows:
        estimate(metro)
    if "cores" in rows:
        cores(metro, gpu)
    if "region" in rows:
        region(folder / "region")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), set(sys.argv[1:] or ["score", "estimate", "region", "cores"]))
