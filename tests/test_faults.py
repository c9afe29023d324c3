"""Real processes that are interrupted, killed or run out of disk. Earlier results stay whole, and a rerun agrees."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from logsum.cli.main import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

# The fault strikes at the second sync to disk that follows a checkpoint or a draft, so no test depends on a clock.
FAULTY = """
import os, resource, signal, sys
import logsum.api.study, logsum.estimation.fit
from logsum.cli.main import run
logsum.api.study._SAVE_EVERY = logsum.estimation.fit._SAVE_EVERY = 0
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
fault, left = sys.argv.pop(1), int(sys.argv.pop(1))
def strike():
    if fault != "full":
        return os.kill(os.getpid(), getattr(signal, fault))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
def sync(file):
    global left
    if (left := left - 1) == 0:
        strike()
os.fsync = sync
if left == 0:
    strike()
run()
"""
STUDY = 'model = "model.toml"\nreplications = 5\nsize = 200\nsa_draws = [5]\n'
STATUS = {"SIGINT": 130, "SIGTERM": 130, "SIGKILL": -9, "full": 2}


def contents(folder):
    """Of the finished files, without the times that a study measures."""
    found = {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.name[0] != "." and "checkpoint" not in path.name
    }
    if "study.json" in found:
        return {
            "study": pd.read_csv(folder / "replications.csv").drop(columns="seconds").to_csv(),
            "files": sorted(found),
        }
    return found


@pytest.mark.parametrize(
    ("command", "fault"),
    [(command, fault) for command in ("estimate", "simulate") for fault in ("SIGINT", "SIGKILL", "full")]
    + [pytest.param("study", fault, marks=pytest.mark.slow) for fault in ("SIGINT", "SIGKILL", "full")]
    + [("estimate --method sa", "SIGTERM")],
)
def test_earlier_results_stay_whole_and_a_rerun_gives_the_same(smallnet, tmp_path, command, fault, caplog):
    (smallnet.path / "study.toml").write_text(STUDY)
    arguments = [*command.split(), str(smallnet.path), "--threads", "1", "--out"]
    assert main([*arguments, str(smallnet.out)]) == 0
    earlier = contents(smallnet.out)
    smallnet.edit("2.756", "1.9")
    assert main([*arguments, str(tmp_path / "undisturbed")]) == 0

    syncs = "2" if command != "simulate" else "0" if fault == "full" else "1"
    done = subprocess.run(
        [sys.executable, "-c", FAULTY, fault, syncs, *arguments, smallnet.out], capture_output=True, text=True
    )
    assert done.returncode == STATUS[fault] and "Traceback" not in done.stderr
    assert contents(smallnet.out) == earlier
    assert fault == "SIGKILL" or not list(smallnet.out.glob(".*"))

    assert main([*arguments, str(smallnet.out)]) == 0
    assert contents(smallnet.out) == contents(tmp_path / "undisturbed") != earlier
    assert ("Resuming" in caplog.text) == (command != "simulate")


def test_results_given_as_params_are_not_overwritten(smallnet, capsys):
    assert smallnet.run("estimate") == 0
    before = (smallnet.out / "results.json").read_bytes()
    assert smallnet.run("estimate", "--params", smallnet.out) == 2
    assert "is an input" in capsys.readouterr().err
    assert (smallnet.out / "results.json").read_bytes() == before
    assert smallnet.run("simulate", "--params", smallnet.out) == 0


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("check", "plans.csv"), ("estimate", "parameters.csv"), ("validate", "validation.csv"),
        ("export omx", "infeasible.csv"), ("export matsim", "infeasible.csv"), ("welfare --money -1 {}", "travel.csv"),
    ],
)  # fmt: skip
def test_no_command_overwrites_a_table_of_the_model(smallnet, command, output):
    (smallnet.path / "zones.csv").rename(smallnet.path / output)
    before = (smallnet.edit('"zones.csv"', f'"{output}"').path / output).read_bytes()
    assert main([*command.format(smallnet.path).split(), str(smallnet.path), "--out", str(smallnet.path)]) == 2
    assert (smallnet.path / output).read_bytes() == before


def test_an_edited_checkpoint_is_not_used(smallnet, caplog):
    from logsum.run.checkpoint import Checkpoint

    checkpoint = Checkpoint(smallnet.path / "checkpoint.json", "mine")
    checkpoint.save({"stage": 1})
    saved = json.loads(checkpoint.path.read_text())
    checkpoint.path.write_text(json.dumps(saved | {"state": {"stage": 99}}))
    assert checkpoint.load() is None and "cannot be read" in caplog.text
    checkpoint.path.write_text(json.dumps({key: value for key, value in saved.items() if key != "digest"}))
    assert checkpoint.load() == {"stage": 1}  # as the first release wrote them
