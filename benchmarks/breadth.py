"""Every command on a small and a large city that nothing was tuned on, and growth at ten times each size.

Times are whole commands, so reading, matching, writing and drawing count. `python` is the same work inside a running
Python, without files. `compile` is what the first run on a machine adds. Rows can be chosen by word.
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

from measure import call, command, yardstick

import logsum
from logsum.cli.arguments import make_parser

CHARGE = '[modes.car]\nutility = "inherited + cost * 300 * (420 <= t < 540)"\n'
BASE = {"zones": 30, "persons": 3000, "step": 15}
SIZES = {"small": BASE, "large": {"zones": 250, "persons": 20_000, "step": 15}}
GROWTH = {"persons": {"persons": 30_000}, "zones": {"zones": 300}, "steps": {"step": 1.5}, "parameters": {}}
COMMANDS = {
    "check": "check {0}",
    "score": "score {0}",
    "estimate": "estimate {0}",
    "estimate --method sa": "estimate {0} --method sa",
    "simulate": "simulate {0}",
    "validate": "validate {0} --by worker",
    "welfare": "welfare {0} {0}/charge.toml --money cost --params {0}/estimate --by worker",
    "compare": "compare {0}/estimate {0}/estimate",
    "export omx": "export omx {0}",
    "export matsim": "export matsim {0} --repeats 5",
}
GROWING = ["check", "score", "simulate", "export omx"]


def city(folder, sizes, more_parameters=False):
    model = logsum.example("city", folder, seed=7, **sizes)
    (folder / "charge.toml").write_text(CHARGE)
    if more_parameters:  # 600 more knots, on a curve of the trips' length
        text = model.read_text().replace(
            "[parameters]\n", f"[parameters]\nby_time = {{ knots = {list(range(600))} }}\n"
        )
        model.write_text(re.sub(r'per_minute = "shop_rate\(t\)', r"\g<0> + by_time((t - 480) / 1.3)", text))
    return folder


def words(name, folder):
    return [*COMMANDS[name].format(folder).split(), "--out", str(folder / name.replace(" ", ""))]


def in_python(name, folder):
    arguments = vars(make_parser().parse_args(words(name, folder))) | {"out": None}
    function = getattr(logsum, "_".join(filter(None, [arguments.pop("command"), arguments.pop("format", None)])))
    estimates = arguments.pop("estimates", ())
    return call(lambda: function(*estimates, **arguments), 1)[0]


def breadth(work, chosen):
    small, large = (city(work / name, sizes) for name, sizes in SIZES.items())
    print("| Command | compile | small | python | GB | large | GB |\n|---|---|---|---|---|---|---|")
    for name in chosen:
        cold, _ = command(*words(name, small), env=os.environ | {"NUMBA_CACHE_DIR": str(work / f"cache {name}")})
        inside = in_python(name, small)
        (seconds, memory), (long, most) = command(*words(name, small)), command(*words(name, large))
        times = (f"{max(value, 0) / Y:.2f}" for value in (cold - seconds, seconds, inside))
        print(f"| `{name}` | {' | '.join(times)} | {memory:.2f} | {long / Y:.1f} | {most:.2f} |", flush=True)


def growth(work):
    base = city(work / "base", BASE)
    folders = [city(work / name, BASE | sizes, name == "parameters") for name, sizes in GROWTH.items()]
    print(f"\n| In Python, ten times the | {' | '.join(GROWTH)} |\n|---|---|---|---|---|")
    for name in GROWING:
        plain = in_python(name, base)
        print(
            f"| `{name}` | {' | '.join(f'{in_python(name, folder) / plain:.1f}' for folder in folders)} |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="commands' names, or growth; welfare and compare need estimate")
    only, Y = parser.parse_args().only, yardstick()
    print(f"Y = {Y:.3f} s. Times are in Y.\n")
    with tempfile.TemporaryDirectory() as scratch:
        if chosen := [name for name in COMMANDS if not only or name in only]:
            breadth(Path(scratch), chosen)
        if not only or "growth" in only:
            growth(Path(scratch))
