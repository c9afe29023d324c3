"""Times a loop over scenarios on a loaded `city`, beside the same calls on its files."""

import tempfile
import time
from pathlib import Path

import h5py

import logsum


def show(label, call):
    call()
    times = []
    for _ in range(3):
        wall, processor = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    print(f"| {label} | {min(wall for wall, _ in times):.3f} | {min(own for _, own in times):.3f} |", flush=True)


with tempfile.TemporaryDirectory() as folder:
    files = logsum.example("city", folder)
    with h5py.File(Path(folder) / "skims.omx") as omx:
        skims = {name: matrix[()] * (1.1 if name == "fare" else 1) for name, matrix in omx["data"].items()}
    model = logsum.load(files)
    print("| Call | Seconds | Processor seconds |\n|---|---|---|")
    show("`score` of the files", lambda: logsum.score(files))
    show("`score` of the loaded model", lambda: logsum.score(model))
    show("with other `params`", lambda: logsum.score(model, params={"asc_car": -1.0}))
    show("`replace(skims=)`", lambda: model.replace(skims=skims))
    show("`score` after `replace(skims=)`", lambda: logsum.score(model.replace(skims=skims)))
