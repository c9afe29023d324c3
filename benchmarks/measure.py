"""Timing of whole commands, and the yardstick that makes times comparable between machines."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PROCESSOR = bool(os.environ.get("LOGSUM_BENCHMARK_CPU"))  # count processor seconds, for a machine that is busy
YARDSTICK = """
import statistics, timeit, numpy as np
matrix = np.random.default_rng(0).random((2000, 2000))
print(statistics.median(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=9)[2:]) * 1e11 / 2000**3)
"""
# A child's peak memory counts from its parent's, so a small process stands between us and the command.
LAUNCHER = """
import resource, subprocess, sys, time
begun = time.perf_counter()
assert subprocess.run(sys.argv[2:], capture_output=True).returncode == int(sys.argv[1])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - begun, peak / 1e9, used.ru_utime + used.ru_stime)
"""


def python(*arguments, executable=sys.executable, env=None):
    return subprocess.run(
        [executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True, env=env
    ).stdout


def yardstick():
    """Y: the seconds that BLAS needs, on all cores, for 1e11 float64 multiply-adds."""
    unpinned = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return float(python("-c", YARDSTICK, env=unpinned))


def command(*arguments, repeat=1, env=None, status=0):
    """The median seconds and the peak GB of a `logsum` command."""
    runs = [
        python("-c", LAUNCHER, status, sys.executable, "-m", "logsum", *arguments, env=env).split()
        for _ in range(repeat)
    ]
    return statistics.median(float(run[2 * PROCESSOR]) for run in runs), max(float(run[1]) for run in runs)


def call(function, repeat=7):
    """The median seconds of a call, after one that loads what it needs."""
    function()
    times, clock = [], time.process_time if PROCESSOR else time.perf_counter
    for _ in range(repeat):
        begun = clock()
        function()
        times.append(clock() - begun)
    return statistics.median(times), None


def show(heading, cells, write):
    """Print a row. With `write`, also put it in the table under that heading, in place of the row with its label."""
    print(row := f"| {' | '.join(cells)} |", flush=True)
    if write:
        lines = PAGE.read_text("utf-8").split("\n")
        first = next(at for at in range(lines.index(heading), len(lines)) if lines[at].startswith("|"))
        end = lines.index("", first)
        at = next((at for at in range(first, end) if lines[at].startswith(f"| {cells[0]} |")), end)
        lines[at : at + (at < end)] = [row]
        PAGE.write_text("\n".join(lines), "utf-8")
