"""Time ActivitySim's example prototype_mtc, then `simulate` on the same zones and persons, each on one thread.

PYTHON belongs to an environment that has ActivitySim. FOLDER keeps the example, sharrow's compiled code and our
estimates for the next run. All times are CPU seconds. docs/activitysim.md gives the method and the figures.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from pathlib import Path

import pandas as pd

MODEL = Path(__file__).parents[1] / "docs/models/activitysim.toml"
FIRST_STEP, LAST_STEP = "cdap_simulate", "trip_mode_choice"
FEW_HOUSEHOLDS = 500
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("MKL", "OMP", "OPENBLAS", "NUMBA", "NUMEXPR")}


def run_steps(example, households, sharrow):
    """Run the example on so many households (0 is all), and time each of its day-pattern, tour and trip steps."""
    from activitysim import abm  # noqa: F401  (it registers the steps)
    from activitysim.core.workflow import State

    state = State.make_default(example)
    state.settings.households_sample_size = households
    state.settings.sharrow = "require" if sharrow else False
    state.settings.checkpoints = ["initialize_landuse"]  # `write_tables` needs one, and no timed step should write
    state.filesystem.sharrow_cache_dir = cache = example / "compiled"
    compiled, steps, seconds = set(cache.rglob("*.nbc")), state.settings.models, {}
    for step in [*steps[: steps.index(LAST_STEP) + 1], "write_tables"]:
        begun = time.process_time()
        state.run.by_name(step)
        seconds[step] = time.process_time() - begun
        print(f"{households or 'all'} households, {step}: {seconds[step]:.2f}", flush=True)
    return {
        "steps": {step: seconds[step] for step in steps[steps.index(FIRST_STEP) : steps.index(LAST_STEP) + 1]},
        "persons": len(state.get_dataframe("persons")),
        "trips": len(state.get_dataframe("trips")),
        "compiled": set(cache.rglob("*.nbc")) != compiled,
    }


def time_activitysim(folder, sharrow):
    """Run in ActivitySim's environment, and leave its times and the files that our model reads in the folder."""
    import activitysim
    from activitysim.cli.create import get_example

    example = folder / "prototype_mtc"
    if not example.exists():
        get_example("prototype_mtc", folder)
    survey = Path(activitysim.__file__).parent / "examples/example_estimation/data_test/survey_data"
    for file in [*survey.glob("*.csv"), example / "data/skims.omx", example / "data/land_use.csv"]:
        shutil.copy(file, folder)
    run_steps(example, FEW_HOUSEHOLDS, sharrow)  # compiles, or loads the compiled code
    runs = []
    for households in (FEW_HOUSEHOLDS, 0):
        run = run_steps(example, households, sharrow)
        # More households can reach an expression that the first run never compiled.
        runs.append(run_steps(example, households, sharrow) if run["compiled"] else run)
    (folder / "times.json").write_text(json.dumps([activitysim.__version__, *runs]))


def time_logsum(folder, params):
    """Time `simulate` on the persons whom ActivitySim wrote, with the workplaces, schools and cars it gave them."""
    import logsum

    model = shutil.copy(MODEL, folder)
    if params is None and not (params := folder / "fit").exists():
        logsum.estimate(model, out=params)
    tables = {name: folder / f"prototype_mtc/output/final_{name}.csv" for name in ("persons", "households")}

    def simulate():
        return logsum.simulate(model, params=params, threads=1, **tables)

    days = simulate()  # compiles, or loads the compiled code
    seconds = statistics.median(timeit.repeat(simulate, timer=time.process_time, number=1, repeat=3))
    return {"persons": days.persons, "trips": len(days.trips), "seconds": seconds}


def compare(folder, params):
    version, few, theirs = json.loads((folder / "times.json").read_text())
    for run in (few, theirs):
        run["seconds"] = sum(run["steps"].values())
    ours = time_logsum(folder, params)
    assert ours["persons"] == theirs["persons"], "Both must simulate every person."
    # The difference between two sizes leaves out what a step costs however few the persons are.
    further = {name: theirs[name] - few[name] for name in ("persons", "trips", "seconds")}
    rows = {f"ActivitySim {version}": theirs, f"  beyond {FEW_HOUSEHOLDS} households": further, "logsum": ours}
    table = pd.DataFrame(rows.values(), list(rows), list(further))
    table["persons a core-second"] = rates = table["persons"] / table["seconds"]
    table["logsum over it"] = rates["logsum"] / rates
    print(pd.Series(theirs["steps"]).round(2).to_string(), table.round(2).to_string(), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("folder", metavar="FOLDER", type=lambda text: Path(text).resolve())
    parser.add_argument("--sharrow", action="store_true", help="time ActivitySim with its expressions compiled")
    parser.add_argument("--params", help="a fit of our model; without one, it is estimated first")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.as_peer:
        time_activitysim(given.folder, given.sharrow)
    else:
        given.folder.mkdir(parents=True, exist_ok=True)
        flags = ["--as-peer", "--sharrow"] if given.sharrow else ["--as-peer"]
        # Without -I, tables.py in this folder would hide PyTables.
        peer = [given.python, "-I", __file__, given.python, given.folder, *flags]
        subprocess.run(peer, check=True, stdout=sys.stderr, env=os.environ | ONE_THREAD)
        print(f"25 zones, one thread, {'with' if given.sharrow else 'without'} sharrow\n")
        compare(given.folder, given.params)
