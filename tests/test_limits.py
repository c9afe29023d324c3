"""Past a limit comes a quick refusal, under a cap on memory and time. And no file can make us run code."""

import ast
import json
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import pandas as pd
import pytest

import logsum
from logsum.api.loading import read_model
from logsum.core.limits import MOST_DEPTH

# One process runs every case, each within its own allowance of processor time.
CAPPED = """
import contextlib, io, json, resource, sys, time
from logsum.cli.main import main
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
found = []
for folder in sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30, resource.RLIM_INFINITY))
    with contextlib.redirect_stderr(said := io.StringIO()):
        found.append((main(["simulate", folder, "--out", folder + "/out", "--threads", "1"]), said.getvalue()))
print(json.dumps(found))
"""


def add(folder, text):
    (folder.path / "model.toml").write_text((folder.path / "model.toml").read_text() + text)


def many_zones(count):
    def change(folder):
        zones = folder.table("zones")
        more = pd.concat([zones[:1]] * (count - len(zones))).assign(zone=range(1000, 1000 + count - len(zones)))
        pd.concat([zones, more]).to_csv(folder.path / "zones.csv", index=False)

    return change


def hollow_skims(folder):
    with h5py.File(folder.path / "skims.omx", "w") as file:
        file.create_dataset("data/km", (10**6, 10**6), float, chunks=True)
    folder.edit("skims.csv", "skims.omx")


def defined(lines):
    return lambda folder: folder.edit("[define]", "[define]\n" + "\n".join(lines))


DOUBLING = ["d0 = 't'", *(f"d{i + 1} = 'd{i} + d{i}'" for i in range(60))]
CASES = {
    "zones.csv has 50,000 zones, and the most is 10,000": many_zones(50_000),
    "GB of memory, more than half": many_zones(10_000),
    "skims.omx has 1,000,000 zones": hollow_skims,
    "more than 2,880 steps": lambda folder: folder.edit("step = ", "step = 1e-9 # "),
    "combinations of counts": lambda f: add(f, "".join(f"\n[activities.a{i}]\nmax_times = 3" for i in range(40))),
    "modes: there are 5,0": lambda folder: add(folder, "".join(f"\n[modes.m{i}]\ntime = 5" for i in range(5000))),
    "parameters: there are 50,0": lambda f: f.edit("[parameters]", f"[parameters]\nc.knots = {list(range(50_000))}"),
    "more than 20,000 parts": defined(DOUBLING[:16]),
    "parts in all": defined([*DOUBLING[:12], *(f"e{i} = 'd11'" for i in range(20_000))]),
    "nested more than 200 deep": defined([f"deep = '{'t + ' * 300}t'"]),
    "nested too deeply": defined([f"deep = '{'t + ' * 100_000}t'"]),
    "has over 2,000,000 bytes": lambda folder: add(folder, "#" * 3_000_000),
    "is not valid TOML": lambda folder: add(folder, "\nx = " + "[" * 100_000),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps a process as Linux does")
@pytest.mark.slow
def test_each_limit_gives_a_quick_refusal(example, tmp_path):
    folders = []
    for index, change in enumerate(CASES.values()):
        change(town := example("town"))
        folders.append(town.path.rename(tmp_path / str(index)))
    done = subprocess.run([sys.executable, "-c", CAPPED, *folders], capture_output=True, text=True, check=True)
    for message, (status, said) in zip(CASES, json.loads(done.stdout), strict=True):
        assert (status, message) == (2, message if message in said else said[:300])


def test_the_deepest_formula_works(smallnet):
    model = smallnet.document()
    mode = next(iter(model["modes"].values()))
    mode["utility"] += " + (" + "time * 0 + " * (MOST_DEPTH - 5) + "0)"
    assert logsum.estimate(model, out=smallnet.out).log_likelihood == pytest.approx(
        logsum.estimate(smallnet).log_likelihood
    )
    spec = read_model(model, None).spec
    assert pickle.loads(pickle.dumps(spec)).modes == spec.modes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"zones.csv"', f'"{"z" * 300}"', "too long|no such file"),  # Python 3.14 takes it as absent
        ('"zones.csv"', '"\\u0000"', "no such file"),
        ("0.3 * skim.km", "0.3 * skim.km) - (1e308", "beyond the range"),
    ],
)
def test_what_fuzzing_found(town, old, new, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.score(town.edit(old, new))


def test_formulas_and_stored_files_are_never_run(smallnet, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    smallnet.out.mkdir()
    for name in ("checkpoint.json", "values.json", "persons.pkl"):
        (smallnet.out / name).write_bytes(pickle.dumps(Trap()))
    code = f"__import__('pathlib').Path('{(tmp_path / 'ran').as_posix()}').touch()"
    for attempt in (
        lambda: logsum.score(smallnet, params=smallnet.out / "values.json"),
        lambda: logsum.compare(smallnet.out / "values.json", smallnet.out / "values.json"),
        lambda: logsum.score(smallnet, persons=smallnet.out / "persons.pkl"),
        lambda: logsum.score({"extends": str(smallnet.path), "define": {"x": code}}),
        lambda: logsum.welfare(smallnet, {}, money=code),
        lambda: logsum.validate(smallnet, length=code),
    ):
        with pytest.raises(logsum.InputError):
            attempt()
    assert logsum.estimate(smallnet, out=smallnet.out).converged
    assert not (tmp_path / "ran").exists()


def test_the_source_has_no_eval_and_unpickles_only_between_our_own_processes():
    found = set()
    for path in Path(logsum.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(text := path.read_text(encoding="utf-8"))):
            runs = isinstance(node, ast.Name) and node.id in ("eval", "exec", "pickle")
            if runs or "allow_pickle=True" in text or "read_pickle" in text:
                found.add(path.name)
    assert found == {"cluster.py", "compile.py"}  # the second reads back the machine code that Numba cached
