"""Print the speeds in docs/drop7.md, and check longer games against the source's. Run it on an idle machine."""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from measure import command, yardstick

from logsum import drop7

SEED = 0xA51D1000
SCRATCH = tempfile.TemporaryDirectory()


@cache
def roots():
    """Every position of five d4s7 games. The source gives the results of two."""
    published, seeds = {SEED: (317_259, 90), 0xA51D103E: (103_331, 35)}, [*range(SEED, SEED + 4), 0xA51D103E]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        played = dict(zip(seeds, pool.map(lambda seed: list(drop7.turns(drop7.Player(), seed)), seeds), strict=True))
    for seed, expected in published.items():
        assert (sum(turn[2].points for turn in played[seed]), len(played[seed])) == expected
    return [turn[0] for turns in played.values() for turn in turns]


def decision(depth, prior=None, every=2):
    player, positions = drop7.Player(depth, 7, prior), roots()[::every]
    player(positions[-1])
    begun, player.work = time.perf_counter(), 0
    for position in positions:
        player(position)
    seconds = time.perf_counter() - begun
    return seconds / len(
        positions
    ), f"{player.work / len(positions):,.0f} work, at {1e9 * seconds / player.work:.0f} ns"


def whole_command(text, repeat=3):
    writing = [] if text.startswith("advise") else ["--out", SCRATCH.name]
    seconds, memory = command("drop7", *text.split(), *writing, repeat=repeat)
    return seconds, f"{memory:.2f} GB"


def first_advice():
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty}
        seconds, memory = command("drop7", "advise", "8888888", "--disc", 4, env=environment)
    return seconds, f"{memory:.2f} GB"


def games(depth, strata, seed, count, score, moves):
    begun = time.perf_counter()
    means = drop7.play(depth=depth, strata=strata, seed=seed, games=count)[["score", "moves"]].mean()
    assert np.allclose(means, [score, moves], rtol=0, atol=[0.5, 0.005]), means
    return time.perf_counter() - begun, f"score {means['score']:,.2f} and {means['moves']:.2f} moves, as published"


ROWS = [
    ("A d4s7 decision, one core", 0.22, lambda: decision(4)),
    ("A d4s7 decision, `d1` 3,3", None, lambda: decision(4, "d1")),
    ("A d4s7 decision, `best`", None, lambda: decision(4, "best")),
    ("A d5s7 decision, one core", None, lambda: decision(5, every=50)),
    ("The command `advise`", None, lambda: whole_command("advise 0000900/3588488 --disc 6 --drops 3")),
    ("The first command `advise`, compiling included", None, first_advice),
    ("The command `play`, 64 d2s7 games", None, lambda: whole_command("play --depth 2 --games 64")),
    ("The command `study --quick`", None, lambda: whole_command("study --quick", 1)),
]  # fmt: skip
LONG_ROWS = [
    ("check: 64 d3s5 games", None, lambda: games(3, 5, SEED, 64, 305_051, 89.84)),
    ("check: 64 d3s7 games", None, lambda: games(3, 7, SEED, 64, 312_327, 92.27)),
    ("check: a d5s7 game", None, lambda: games(5, 7, SEED + 2, 1, 120_791, 38)),
    ("full-size study", None, lambda: whole_command("study", 1)),
]

parser = argparse.ArgumentParser(description=__doc__)
about = "run just the rows whose label has one of these words; check and full-size run only when named"
parser.add_argument("only", nargs="*", help=about)
only = parser.parse_args().only
drop7.play(depth=3, strata=1, prior="ranking")  # compiles
Y = yardstick()
print(f"Y = {Y:.3f} s on {os.cpu_count()} cores\n\n| Work | Time | | Target |\n|---|---|---|---|")
for label, target, measure in (
    [row for row in ROWS + LONG_ROWS if any(word in row[0] for word in only)] if only else ROWS
):
    seconds, note = measure()
    verdict = f"{target} Y: {'met' if seconds / Y <= target else 'missed'}" if target else ""
    print(f"| {label} | {seconds / Y:.3g} Y | {note} | {verdict} |", flush=True)
