"""Print the table of docs/performance.md. Run it on an idle machine; all of it takes about twenty minutes."""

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
from measure import call, command, python, yardstick

import logsum

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="*", help="run just the rows whose label has one of these words")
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
    (WORK / "zeros.json").write_text((0 * truth).to_json())
    measured = command("estimate", model, "--params", WORK / "zeros.json", "--out", OUT, repeat=repeat)
    results = json.loads((OUT / "results.json").read_text())
    note = (
        f"{results['persons']:,} kept, {results['dropped']:,} dropped, log-likelihood {results['log_likelihood']:,.2f}"
    )
    if truth.any():
        gap = pd.DataFrame(results["parameters"]).loc["value", truth.index].astype(float) - truth
        covariance = np.array(results["covariance"]["hessian"])
        z, wald = gap / np.sqrt(covariance.diagonal()), gap @ np.linalg.solve(covariance, gap)
        note += f"; z-scores: mean {z.mean():.2f}, SD {z.std():.2f}, largest {z.abs().max():.2f}"
        note += f"; Wald {wald:.1f} on {len(z)} degrees of freedom"
    NOTES.append(f"{folder.name.removesuffix('None')}/{file}: {note}")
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
    measured, plain = command("score", folder, "--out", OUT), command("score", example("city"), "--out", OUT, repeat=5)
    NOTES.append(f"cost over own income: {measured[0] / plain[0]:.1f} times the plain city (target: 10)")
    return measured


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
    NOTES.append(f"simulate: 2,000,000 persons take {measured[0] / fewer[0]:.1f} times as long as 500,000")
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
    NOTES.append(f"{folder.name}: {measured[0] / plain[0]:.2f} times as long as the plain fit (target: 3)")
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


ROWS = [  # label, target in Y, target in GB, measurement
    ("`city`: `score`, with gradient", 2, None, lambda: command("score", example("city"), "--out", OUT, repeat=5)),
    ("`city`: `estimate`", 18, 1, lambda: from_zeros(example("city"))),
    ("`city`, cost over own income: `score`", None, 2, city_with_income),
    ("`city`, 190,000 persons: `simulate`", 10, None, simulation),
    ("`city`, 2,000,000 persons: `simulate`", None, 4, millions),
    ("`city`: `welfare`, with intervals", 6, None, welfare),
    ("`city`: `validate`", 8, None, lambda: command("validate", example("city"), "--by", "worker", *city_estimate())),
    ("`metro`: `score`, with gradient", 80, 4, lambda: command("score", example("metro"), "--out", OUT)),
    ("`logsum --help`", 0.3, None, lambda: command("--help", repeat=5)),
    ("An error in the model file", 1, None, misspelt),
    ("`grid`: `estimate`", 3, None, lambda: from_zeros(example("grid"), repeat=3)),
    ("`smallnet`: estimate, inside Python", 0.2, None, smallnet),
    ("São Paulo, 5,000 persons: `estimate`", 100, None, lambda: survey(5000)),
    ("São Paulo, all 98,488 persons: `estimate`", 450, 2, lambda: survey(None)),
    ("São Paulo, 5,000 persons, rounded times, mixed tours", None, None, lambda: survey(5000, "model.toml")),
    ("`grid`, 5,000 persons, rounded to the half hour", None, None, lambda: rounded(30, "nearest")),
    ("`grid`, 5,000 persons, rounded down to the hour", None, None, lambda: rounded(60, "down")),
    ("The README's first command, compiling included", 20, None, first_command),
    ("The published study", 90, None, published_study),
    ("The fit on drawn plans: 3,000 by 101 by 20, inside Python", None, None, fit_on_draws),
    ("Rust's buses: estimate, inside Python", 0.1, None, rust_bus),
    ("Route choice, 7,224 links, 450 goals: `estimate`", 10, None, routes),
    ("100,000 states, random moves, discount 0.9999: `estimate`", 30, 2, lambda: discounted("random", None, 0.9999)),
    ("100,000 states on a plane, discount 0.99: `estimate`", 30, 2, lambda: discounted("plane", (400, 250), 0.99)),
    ("The same plane, discount 0.9999: `estimate`", 30, 2, lambda: discounted("slow", (400, 250), 0.9999)),
    ("100,000 states in a cube, discount 0.99: `estimate`", 30, 2, lambda: discounted("cube", (50, 50, 40), 0.99)),
]  # fmt: skip

logsum.estimate(example("smallnet"), method="sa", temperature=1.1)  # compiles
logsum.estimate(example("routes"))
Y = yardstick()
print(f"Y = {Y:.3f} s on {os.cpu_count()} cores\n\n| Work | Time | Memory | Target | Met |\n|---|---|---|---|---|")
for label, most_time, most_memory, measure in ROWS:
    if ARGS.only and not any(word in label for word in ARGS.only):
        continue
    target = ", ".join(f"{limit} {unit}" for limit, unit in ((most_time, "Y"), (most_memory, "GB")) if limit)
    if (measured := measure()) is None:
        print(f"| {label} | skipped: its data was not given | | {target} | |", flush=True)
        continue
    seconds, memory = measured
    met = seconds / Y <= (most_time or np.inf) and (memory or 0) <= (most_memory or np.inf)
    shown = f"{memory:.2f} GB" if memory else ""
    print(
        f"| {label} | {seconds / Y:.3g} Y | {shown} | {target} | {('yes' if met else 'no') * bool(target)} |",
        flush=True,
    )
print("", *NOTES, sep="\n")
