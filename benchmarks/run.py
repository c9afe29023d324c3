"""Measure the rows of docs/performance.md. Run it on an idle machine.

`--quick --write` takes a few minutes, and puts its rows in the page. All rows take about an hour.
"""

import argparse
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import drawn_fit
import large_tables
import numpy as np
import pandas as pd
import sao_paulo
import sweep
from measure import PROCESSOR, call, command, python, show, yardstick

import logsum

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="run just the rows whose label has one of these words")
parser.add_argument("--quick", action="store_true", help="run just the rows that take seconds, and the sweep's")
parser.add_argument("--write", action="store_true", help="put the rows in docs/performance.md")
parser.add_argument("--sao-paulo", type=Path, help="the folder with the survey's files")
parser.add_argument("--rust-bus", type=Path, help="a model folder with Rust's group 4")
parser.add_argument("--peers", help="a Python that has econirl, xlogit and larch, to time beside us")
parser.add_argument("--keep", type=Path, help="a folder for the results of each estimation")
ARGS = parser.parse_args()
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
OUT = WORK / "out"
NOTES = []


@cache
def example(name, persons=None):
    return logsum.example(name, WORK / f"{name}{persons}", persons=persons).parent


def true_values(folder):
    from logsum.api.loading import read_model

    parameters = read_model(folder, None).spec.parameters
    return pd.Series(parameters.theta, parameters.names)


def from_zeros(folder, repeat=1, file="model.toml"):
    model = folder / file
    truth = true_values(model)
    zeros = pd.Series(truth.index.str.endswith("_scale"), truth.index, float)  # and scales of 1
    (WORK / "zeros.json").write_text(zeros.to_json())
    measured = command("estimate", model, "--params", WORK / "zeros.json", "--out", OUT, repeat=repeat)
    results = json.loads((OUT / "results.json").read_text())
    note = f"{results['persons']:,} kept, {results['dropped']:,} dropped"
    if truth.any():
        gap = pd.DataFrame(results["parameters"]).loc["value", truth.index].astype(float) - truth
        covariance = np.array(results["covariance"]["hessian"])
        z, wald = gap / np.sqrt(covariance.diagonal()), gap @ np.linalg.solve(covariance, gap)
        note = f"Wald {wald:.1f} on {len(z)} parameters, largest z {z.abs().max():.1f}"
    NOTES.append(note)
    if ARGS.keep:
        ARGS.keep.mkdir(exist_ok=True)
        shutil.copy(OUT / "results.json", ARGS.keep / f"{folder.name}-{model.stem}.json")
    return measured


def city_with_income():
    folder = Path(shutil.copytree(example("city"), WORK / "income"))
    persons, model = pd.read_csv(folder / "persons.csv"), (folder / "model.toml").read_text()
    persons["income"] = np.random.default_rng(0).lognormal(0, 0.4, len(persons))
    persons.to_csv(folder / "persons.csv", index=False)
    (folder / "model.toml").write_text(model.replace("+ cost *", "+ cost / person.income *"))
    logsum.score(
        folder, persons=persons[:50], trips=pd.read_csv(folder / "trips.csv").query("person <= 50")
    )  # compiles
    measured, plain = command("score", folder, "--out", OUT), score(example("city"))
    NOTES.append(f"{measured[0] / plain[0]:.1f} times the plain one")
    return measured


def resimulated(name, change):
    """Return a copy of `city` whose model file is changed, with three incomes and with diaries of its own."""
    folder = Path(shutil.copytree(example("city"), WORK / name))
    persons = pd.read_csv(folder / "persons.csv", dtype=str)
    persons.assign(income=np.random.default_rng(0).choice([0.5, 1, 2], len(persons))).to_csv(
        folder / "persons.csv", index=False
    )
    (folder / "model.toml").write_text(change((folder / "model.toml").read_text()))
    logsum.simulate(folder).trips.to_csv(folder / "trips.csv", index=False)
    logsum.score(folder)  # compiles
    return folder


@cache
def interpolated():
    return resimulated("interpolated", lambda model: model.replace('travel = "rounded"', ""))


@cache
def curved(fixed):
    """Return `city` with a power of income and a size term, whose two parameters may be fixed."""

    def change(model):
        model = model.replace("+ cost *", "+ cost * person.income ** income_power *")
        model = model.replace("log(zone.retail)", "log(zone.retail + exp(leisure_in_shops) * zone.leisure)")
        flag = str(fixed).lower()
        new = f"income_power = {{ value = -0.6, fixed = {flag} }}\nleisure_in_shops = {{ value = -1, fixed = {flag} }}"
        return model.replace("[parameters]", f"[parameters]\n{new}")

    return resimulated(f"curved-{fixed}", change)


@cache
def score(folder, repeat=3):
    return command("score", folder, "--out", OUT, repeat=repeat)


@cache
def fit(folder):
    return from_zeros(folder)


def beside(measure, folder, other, name):
    plain, _ = measure(other)
    NOTES.clear()
    measured = measure(folder)
    NOTES.insert(0, f"{measured[0] / plain:.2f} times {name}")
    return measured


def large():
    folder = example("large", 20)
    if not (folder / "trips.csv").exists():
        logsum.simulate(folder).trips.to_csv(folder / "trips.csv", index=False)
    return score(folder, 1)


@cache
def city_estimate():
    logsum.estimate(example("city"), out=WORK / "fit")
    return "--params", WORK / "fit", "--out", OUT


def welfare():
    (WORK / "charge.toml").write_text('[modes.car]\nutility = "inherited + cost * 300 * (420 <= t < 540)"\n')
    options = "--money", "cost", "--by", "worker", "--total", "km=skim.km", *city_estimate()
    return command("welfare", example("city"), WORK / "charge.toml", *options, repeat=3)


def millions():
    fewer = command("simulate", example("city", 500_000), "--out", OUT)
    measured = command("simulate", example("city", 2_000_000), "--out", OUT)
    NOTES.append(f"{measured[0] / fewer[0]:.1f} times 500,000 persons")
    return measured


def misspelt():
    (WORK / "wrong.toml").write_text((example("city") / "model.toml").read_text().replace("time_bike *", "time_bkie *"))
    return command("estimate", WORK / "wrong.toml", repeat=5, status=2)


def smallnet():
    zeros = 0 * true_values(example("smallnet"))
    return call(lambda: logsum.estimate(example("smallnet"), params=zeros))


def survey(persons, file="plain.toml"):
    if ARGS.sao_paulo:
        folder = WORK / f"sao-paulo-{persons or 'all'}"
        sao_paulo.make(ARGS.sao_paulo, folder, persons)
        return from_zeros(folder, file=file)


def rounded(resolution, rounding):
    """Departures spread evenly within their step and then rounded, fitted as exact and as rounded."""
    folder = Path(shutil.copytree(example("grid", 5000), WORK / f"grid-{rounding}-{resolution}"))
    trips, model = pd.read_csv(folder / "trips.csv"), (folder / "model.toml").read_text()
    times = pd.to_timedelta(trips["depart"] + ":00").dt.total_seconds() / 60
    times += 15 * np.random.default_rng(0).uniform(-0.5, 0.5, len(trips))
    trips["depart"] = resolution * np.floor(times / resolution + 0.5 * (rounding == "nearest"))
    trips.drop(columns="arrive").assign(sequence=trips.index).to_csv(folder / "trips.csv", index=False)
    lines = {
        "as-exact.toml": 'depart_resolution = 0\non_infeasible = "drop"',
        "model.toml": f'depart_resolution = {resolution}\ndepart_rounding = "{rounding}"',
    }
    for file, line in lines.items():
        (folder / file).write_text(model.replace("[parameters]", f'depart_unit = "minutes"\n{line}\n[parameters]'))
    plain, measured = from_zeros(folder, 3, "as-exact.toml"), from_zeros(folder, 3)
    NOTES[:] = [f"{measured[0] / plain[0]:.1f} times the fit as exact", NOTES[-1]]
    return measured


def published_study():
    return command("study", example("study") / "study.toml", "--out", OUT)


def fit_on_draws():
    seconds, notes = drawn_fit.measure(WORK, ARGS.peers)
    NOTES.extend(notes)
    return seconds, None


def simulation():
    return command("simulate", example("city", 190_000), "--out", OUT, repeat=3)


def routes():
    return from_zeros(large_tables.routes(WORK / "routes"))


def first_command():
    cold = os.environ | {"NUMBA_CACHE_DIR": str(WORK / "empty cache")}
    steps = ("example", "smallnet", WORK / "demo"), ("estimate", WORK / "demo", "--out", OUT)
    seconds, memory = zip(*(command(*step, env=cold) for step in steps), strict=True)
    return sum(seconds), max(memory)


def rust_bus():
    if ARGS.rust_bus:
        seconds, _ = call(lambda: logsum.estimate(ARGS.rust_bus))
        if ARGS.peers:
            printed = python(Path(__file__).with_name("peer_econirl.py"), ARGS.rust_bus, executable=ARGS.peers)
            peer = json.loads(printed.splitlines()[-1])
            NOTES.append(
                f"econirl: {peer['seconds']:.2f} s, {peer['seconds'] / seconds:.0f} times ours; {peer['estimates']}"
            )
        return seconds, None


def discounted(name, shape, discount):
    return from_zeros(large_tables.discounted(WORK / name, shape, discount))


FIXED = "the same with those fixed"
QUICK = {
    "`city`: `score`, with gradient": lambda: score(example("city")),
    "`city`: `estimate`": lambda: fit(example("city")),
    "`city`, interpolated times: `score`": lambda: beside(score, interpolated(), example("city"), "the rounded one"),
    "`city`, interpolated times: `estimate`": lambda: beside(fit, interpolated(), example("city"), "the rounded one"),
    "`city`, income power and size term: `score`": lambda: beside(score, curved(False), curved(True), FIXED),
    "`city`, income power and size term: `estimate`": lambda: beside(fit, curved(False), curved(True), FIXED),
    "`city`, cost over own income: `score`": city_with_income,
    "`city`, 190,000 persons: `simulate`": simulation,
    "`city`: `welfare`, with intervals": welfare,
    "`city`: `validate`": lambda: command("validate", example("city"), "--by", "worker", *city_estimate()),
    "`medium`: `score`, with gradient": lambda: score(example("medium"), 1),
    "`grid`: `estimate`": lambda: from_zeros(example("grid"), repeat=3),
    "`grid`, 5,000 persons, rounded to the half hour": lambda: rounded(30, "nearest"),
    "`grid`, 5,000 persons, rounded down to the hour": lambda: rounded(60, "down"),
    "`smallnet`: estimate, inside Python": smallnet,
    "The README's first command, compiling included": first_command,
    "`logsum --help`": lambda: command("--help", repeat=5),
    "An error in the model file": misspelt,
    "The fit on drawn plans: 3,000 by 101 by 20, inside Python": fit_on_draws,
    "Rust's buses: estimate, inside Python": rust_bus,
    "Route choice, 7,224 links, 450 goals: `estimate`": routes,
}
SLOW = {
    "`city`, 2,000,000 persons: `simulate`": millions,
    "`metro`: `score`, with gradient": lambda: score(example("metro"), 1),
    "`medium`: `estimate`": lambda: fit(example("medium")),
    "`medium`, 190,000 persons: `simulate`": lambda: command("simulate", example("medium", 190_000), "--out", OUT),
    "`large`, 20 persons: exact `score`": large,
    "São Paulo, 5,000 persons: `estimate`": lambda: survey(5000),
    "São Paulo, all 98,488 persons: `estimate`": lambda: survey(None),
    "The published study": published_study,
    "100,000 states, random moves, discount 0.9999: `estimate`": lambda: discounted("random", None, 0.9999),
    "100,000 states on a plane, discount 0.99: `estimate`": lambda: discounted("plane", (400, 250), 0.99),
    "The same plane, discount 0.9999: `estimate`": lambda: discounted("slow", (400, 250), 0.9999),
    "100,000 states in a cube, discount 0.99: `estimate`": lambda: discounted("cube", (50, 50, 40), 0.99),
}

logsum.estimate(example("smallnet"))  # compiles
logsum.estimate(example("routes"))
logsum.score(example("small", 100))
unit, name = (1.0, "core-s") if PROCESSOR else (yardstick(), "Y")
print(f"1 {name} = {unit:.3f} s on {os.cpu_count()} cores\n\n| Work | Time | Memory | |\n|---|---|---|---|")
for label, measure in (QUICK if ARGS.quick else QUICK | SLOW).items():
    NOTES.clear()
    if ARGS.only and not any(word in label for word in ARGS.only):
        continue
    if (measured := measure()) is None:
        print(f"| {label} | skipped: its data was not given | | |", flush=True)
        continue
    seconds, memory = measured
    cells = [label, f"{seconds / unit:.3g} {name}", f"{memory:.2f} GB" if memory else "", "; ".join(NOTES)]
    show("## Whole commands", cells, ARGS.write)
if not ARGS.only:
    print("\n| Variant of `city` | Edges | A gradient's time an edge |\n|---|---|---|")
    sweep.table(example("city"), ARGS.write)
