"""Timing of whole commands, and the yardstick that makes times comparable between machines."""

import os
import statistics
import subprocess
import sys
import time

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
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - begun, peak / 1e9)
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
    return statistics.median(float(run[0]) for run in runs), max(float(run[1]) for run in runs)


def call(function, repeat=7):
    """The median seconds of a call, after one that loads what it needs."""
    function()
    times = []
    for _ in range(repeat):
        begun = time.perf_counter()
        function()
        times.append(time.perf_counter() - begun)
    return statistics.median(times), None
