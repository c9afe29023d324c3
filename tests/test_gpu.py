"""The sweep on a GPU, against enumeration and against the CPU. Without a GPU, its kernels run on a simulated one."""

import math
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from random_models import richer_case
from simulated_gpu import SimulatedGpu
from test_richer_days import BOTH, drawn_diaries, trips_of

import logsum
from logsum.dayplan.sweep import network, schedule, solver
from logsum.run import gpu as gpus
from logsum.run.ptx import ptx_of

pytestmark = pytest.mark.xdist_group("gpu")


@pytest.fixture(scope="module")
def found_gpu():
    try:
        return gpus.open_gpu()
    except logsum.InputError:
        return SimulatedGpu()


@pytest.fixture
def launched(found_gpu, monkeypatch):
    """The names of the kernels that ran on the GPU. The test fails if no sweep did."""
    names, run = set(), gpus.Stream.run
    monkeypatch.setattr(gpus, "open_gpu", lambda: found_gpu)
    monkeypatch.setattr(
        gpus.Stream, "run", lambda own, kernel, *rest: names.add(kernel.__name__) or run(own, kernel, *rest)
    )
    yield names
    assert "sweep_backward" in names


def both(function, *models, **options):
    """On one thread, the team is the whole GPU."""
    return function(*models, **options), function(*models, **options, device="gpu", threads=1)


def assert_same_score(cpu, gpu):
    pd.testing.assert_frame_equal(gpu.persons, cpu.persons, rtol=1e-11, atol=1e-11)
    assert gpu.gradient.tolist() == pytest.approx(cpu.gradient.tolist(), rel=1e-9, abs=1e-9)


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("seed", range(8))
def test_scores_equal_the_tree_of_choices(seed, nested, launched):
    case = richer_case(seed, nested)
    logsums, diaries, logs = drawn_diaries(case)
    cpu, gpu = both(logsum.score, case.model, trips=trips_of(diaries), **case.tables)
    assert gpu.persons["logsum"].tolist() == pytest.approx([logsums[own] for own in diaries], rel=1e-11, abs=1e-11)
    assert gpu.persons["log_likelihood"].tolist() == pytest.approx(logs, rel=1e-9, abs=1e-9)
    assert_same_score(cpu, gpu)


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("setting", ["logs", "shared tails", "lean lists"])
@pytest.mark.parametrize("seed", [100, 101])
def test_every_way_of_sweeping_gives_the_same(seed, setting, nested, launched, monkeypatch):
    case = richer_case(seed, nested, steps=12, persons=80)
    case.model["activities"]["work"]["max_times"] = 1
    monkeypatch.setattr(schedule, "_GROUPS_A_TAIL", (math.inf, math.inf))
    trips = logsum.simulate(case.model, **case.tables).trips
    cpu = logsum.score(case.model, trips=trips, **case.tables)
    changes = {
        "logs": (solver, "_HIGHEST", 0),
        "shared tails": (schedule, "_GROUPS_A_TAIL", (0, 0)),
        "lean lists": (network, "_MOST_KEPT_LINKS", 0),
    }
    monkeypatch.setattr(*changes[setting])
    assert_same_score(cpu, logsum.score(case.model, trips=trips, **case.tables, device="gpu", threads=1))
    pd.testing.assert_frame_equal(logsum.simulate(case.model, **case.tables, device="gpu").trips, trips)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["small", "city"])
def test_a_region_gives_the_same_days_scores_and_matrices(name, tmp_path, launched):
    model = logsum.example(name, tmp_path / name, zones=11, persons=30)
    cpu, gpu = both(logsum.simulate, model)
    pd.testing.assert_frame_equal(gpu.trips, cpu.trips)
    assert_same_score(*both(logsum.score, model, trips=cpu.trips))
    cpu, gpu = both(logsum.export_omx, model)
    assert all(np.allclose(gpu.matrices[name], own, rtol=1e-9, atol=1e-12) for name, own in cpu.matrices.items())


@pytest.mark.slow
@pytest.mark.parametrize("how", [{}, {"method": "sa", "temperature": 1.2, "draws": 20}], ids=["exact", "tempered"])
def test_an_estimate_is_the_same(smallnet, how, launched):
    cpu, gpu = (fit.parameters[["value", "std_error"]] for fit in both(logsum.estimate, smallnet, **how))
    pd.testing.assert_frame_equal(gpu, cpu, rtol=1e-4)


@pytest.mark.slow
def test_the_kernels_assemble_for_a_real_gpu(town, monkeypatch, tmp_path):
    simulated, calls = SimulatedGpu(), {}
    simulated.warp, simulated.widths = gpus.Gpu.warp, gpus.Gpu.widths

    def note(kernel, call):
        calls[kernel.__name__] = ptx_of(kernel, call)
        if kernel.__name__ == "sweep_backward":
            raise KeyboardInterrupt
        return lambda *_: None

    simulated.function = note
    monkeypatch.setattr(gpus, "open_gpu", lambda: simulated)
    with pytest.raises(KeyboardInterrupt):
        logsum.score(town, device="gpu", threads=1)
    ptx = calls["sweep_backward"]
    assert ".entry entry" in ptx and ".extern" not in ptx
    if shutil.which("ptxas"):
        (tmp_path / "kernel.ptx").write_text(ptx)
        subprocess.run(["ptxas", "-arch=sm_90", "kernel.ptx"], check=True, cwd=tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("smallnet", {"device": "GPU"}, 'must be "cpu" or "gpu"'),
        ("smallnet", {"device": "gpu", "scheduler": "anywhere"}, "either a scheduler or the GPU"),
        ("trellis", {"device": "gpu"}, "table model"),
    ],
)
def test_bad_devices_are_refused(example, name, options, message):
    with pytest.raises(logsum.InputError, match=message):
        logsum.score(example(name), **options)


def test_without_the_extra_the_command_names_it(town, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(gpus, "open_gpu", gpus.open_gpu.__wrapped__)
    assert town.run("score", "--device", "gpu") == 2 and 'pip install ".[gpu]"' in capsys.readouterr().err
    assert town.run("score", "--device", "cpu") == 0


def test_a_model_too_large_for_the_gpu_is_refused(town, monkeypatch):
    small = SimulatedGpu()
    small.memory = 1000
    monkeypatch.setattr(gpus, "open_gpu", lambda: small)
    with pytest.raises(logsum.InputError, match="on the GPU, more than half"):
        logsum.score(town, device="gpu")
