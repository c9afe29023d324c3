"""Calibration and equilibrium on the synthetic regions, and maps of 5,000 zones. Rows can be chosen by word.

Times are those of calls in one Python, with their files, after a small run has loaded the kernels.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import Delaunay

import logsum
from logsum.api.loading import read_model
from logsum.api.maps import WelfareMaps
from logsum.examples.regions import REGIONS, region_files
from logsum.io.output import write_files
from logsum.io.shapes import LinkResults, Places
from logsum.report.page import Page

# Each parameter, how far it is moved, and the target that is to bring it back.
TARGETS = {
    "asc_car": (0.3, "mode == 'car'", "1"),
    "asc_passenger": (-0.2, "mode == 'passenger'", "1"),
    "asc_train": (0.25, "mode == 'train'", None),
    "asc_bus": (-0.3, "mode == 'bus'", None),
    "asc_bike": (0.2, "mode == 'bike'", "1"),
    "time_car": (-0.004, "skim.km * (mode == 'car')", "mode == 'car'"),
    "time_transit": (-0.002, "time * (mode == 'bus')", "mode == 'bus'"),
    "time_slow": (0.004, "time * (mode == 'walk')", "mode == 'walk'"),
    "shop_start": (-0.2, "purpose == 'shop'", "persons"),
    "leisure_start": (0.2, "purpose == 'leisure'", "persons"),
    "work_start[08:00]": (0.3, "purpose == 'work' and 420 <= t < 540", "purpose == 'work'"),
    "home_rate[22:00]": (0.002, "t >= 1260", "1"),
}


@contextmanager
def timed(name):
    """Print the seconds of a block, and then whatever it put in the list."""
    wall, cpu, notes = time.perf_counter(), time.process_time(), []
    yield notes
    times = f"{time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU s"
    print(f"{name}: {times}", *notes, sep="; ", flush=True)


def region(name, folder, share=1.0):
    """Write a region without diaries, with this share of its persons at larger weights."""
    files = region_files(REGIONS[name], seed=1)
    persons = files["persons.csv"].sample(frac=share, random_state=1).sort_index()
    write_files(folder / name, files | {"persons.csv": persons.assign(weight=persons["weight"] / share)})
    return folder / name / "roads.toml"


def calibrate(model, **options):
    start = read_model(model, None).spec.parameters.by_name
    truth = pd.Series({name: start[name].value + move for name, (move, _, _) in TARGETS.items()})
    targets = {name: {"total": total} | ({"per": per} if per else {}) for name, (_, total, per) in TARGETS.items()}
    values = logsum.calibrate(model, params=truth, targets=targets, **options).targets.set_index("name")["before"]
    targets = {name: own | {"value": values[name], "adjust": name} for name, own in targets.items()}
    with timed("export omx"):
        logsum.export_omx(model, out=model.parent / "export", **options)
    with timed("calibrate 12 targets") as notes:
        found = logsum.calibrate(model, targets=targets, out=model.parent / "calibration", **options)
        missed = (found.targets["after"] / found.targets["value"] - 1).abs().max()
        error = (found.parameters["value"] / truth - 1).abs().max()
        notes += [f"{found.sweeps:.1f} sweeps", f"targets off by {missed:.0e}", f"parameters by {error:.0e}"]


def equilibrium(model, **options):
    with timed("equilibrium") as notes:
        found = logsum.equilibrium(model, out=model.parent / "equilibrium", **options)
        last = found.loops.tail(len(found.periods)).max()
        notes += [f"{last['loop']} loops", f"gap {last['gap']:.1e}", f"assignment gap {last['assignment_gap']:.1e}"]


def maps(folder):
    """The four maps of a welfare report, for 5,000 zones and the 30,000 links between neighbours."""
    xy = np.random.default_rng(1).normal(size=(5000, 2))
    pairs = Delaunay(xy).simplices[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    far = np.hypot(*xy[pairs[:, 0]].T)
    links = pd.DataFrame(pairs, columns=["from_node_id", "to_node_id"]).rename_axis("link_id").reset_index()
    links = LinkResults(links.assign(scenario=9000 * np.exp(-far), change=300 * np.sin(3 * far)), xy[pairs], False)
    zones = pd.DataFrame({"zone": range(5000), "mean": xy[:, 0], "accessibility": 1 - np.hypot(*xy.T)})
    with timed("maps") as notes:
        drawn, page = WelfareMaps(Places(xy, False), zones, links), Page("Maps")
        drawn.add_to(page)
        write_files(folder, drawn.files() | {"maps.html": (html := page.render())})
        notes.append(f"{len(html) / 1e6:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="calibrate, equilibrium, maps, region (default: the first three)")
    parser.add_argument("--size", default="medium", choices=["small", "medium"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to keep the files")
    arguments = parser.parse_args()
    rows, options = arguments.rows or ["calibrate", "equilibrium", "maps"], {"threads": arguments.threads}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        if rows != ["maps"]:
            logsum.export_omx(region("small", Path(scratch) / "first"), **options)
        for row in (calibrate, equilibrium):
            if row.__name__ in rows:
                row(region(arguments.size, folder), **options)
        if "maps" in rows:
            maps(folder)
        if "region" in rows:  # 1,454 zones, and a 5% sample of a million persons
            equilibrium(region("region", folder, 0.05), values="fitted", **options)


if __name__ == "__main__":
    main()
