"""Time table models against their targets, and against peers on Swissmetro. Run it on an idle machine."""

import argparse
import json
import runpy
import subprocess
import tempfile
from pathlib import Path

import large_tables
import pandas as pd
from measure import call, command, python, yardstick

import logsum

VARIANTS = {  # of the route model
    "a discount": '[markov]\ndiscount = 0.97\nsimulate = "to the end"\n',
    "a scale": '[markov]\nscale = "exp(omega * state.time)"\n[data]\nstates = "states.csv"\n'
    "[parameters]\nomega = -0.1\n",
}
PEERS = {"logit": ("xlogit", "larch", "biogeme"), "nested": ("larch", "biogeme")}


def from_zeros(model, work):
    (work / "zeros.json").write_text(json.dumps(dict.fromkeys(logsum.load(model).parameters.index, 0)))
    return command("estimate", model, "--params", work / "zeros.json", "--out", work / "out")


def routes(work):
    folder = large_tables.routes(work / "routes")
    starts = pd.read_csv(folder / "observations.csv").drop_duplicates("person").drop(columns="action")
    pd.read_csv(folder / "choices.csv").groupby("state")["time"].mean().to_csv(folder / "states.csv")
    for name, changes in VARIANTS.items():
        (model := folder / "variant.toml").write_text(f'extends = "model.toml"\n{changes}')
        logsum.simulate(model, observations=starts, seed=1).observations.to_csv(
            folder / "observations.csv", index=False
        )
        label = f"7,224 links, 450 goals, with {name}"
        yield f"{label}: `score`", 8, command("score", model, "--out", work / "out", repeat=3)
        yield f"{label}: `estimate`", 120, from_zeros(model, work)


def plane(work):
    folder = large_tables.discounted(work / "plane", (400, 250), 0.9999)
    yield "100,000 states on a plane, discount 0.9999: `estimate`", 30, from_zeros(folder, work)


def swissmetro(maker, peers, work):
    runpy.run_path(str(maker))["make"](work)
    frames = {"choices": pd.read_csv(work / "choices.csv"), "observations": pd.read_csv(work / "tasks.csv")}
    for name, others in PEERS.items():
        path, model = work / f"{name}.toml", logsum.load(work / f"{name}.toml")
        loaded, _ = call(lambda model=model: logsum.estimate(model), 21)
        whole, _ = call(lambda path=path: logsum.estimate(path, **frames), 21)
        print(f"Swissmetro {name}: {1000 * loaded:.1f} ms loaded, {1000 * whole:.1f} ms from data frames")
        for peer in others if peers else ():
            try:
                printed = python(Path(__file__).with_name("peer_swissmetro.py"), peer, name, work, executable=peers)
            except subprocess.CalledProcessError:
                print(f"  {peer} did not run")
                continue
            found = json.loads(printed.splitlines()[-1])
            times = f"{found['seconds'] / loaded:.1f} and {found['seconds'] / whole:.1f} times those"
            print(f"  {peer}: {1000 * found['seconds']:.1f} ms, {times}; log-likelihood {found['log_likelihood']:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="any of routes, plane and swissmetro")
    parser.add_argument("--swissmetro", type=Path, help="a script whose make(folder) writes the Swissmetro models")
    parser.add_argument("--peers", help="a Python that has xlogit, larch and biogeme")
    arguments = parser.parse_args()
    wanted, unit = arguments.only or ["routes", "plane", "swissmetro"], yardstick()
    print(f"Y = {unit:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (rows for rows in (routes, plane) if rows.__name__ in wanted):
            for label, target, (seconds, memory) in rows(Path(scratch)):
                print(f"| {label} | {seconds / unit:.1f} Y | {memory:.2f} GB | {target} Y |", flush=True)
        if arguments.swissmetro and "swissmetro" in wanted:
            swissmetro(arguments.swissmetro, arguments.peers, Path(scratch) / "swissmetro")


if __name__ == "__main__":
    main()
