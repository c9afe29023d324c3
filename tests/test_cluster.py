"""A real Dask scheduler with worker processes, on loopback."""

import json
import os
import signal
import socket

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import logsum
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.solver import Solver
from logsum.run import cluster as clusters

QUIET = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1, "silence_logs": 50}
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **QUIET) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_results_equal_the_local_ones(client, smallnet, grid):
    assert smallnet.run("estimate", "--scheduler", client.scheduler.address) == 0
    assert json.loads((smallnet.out / "results.json").read_text()) == logsum.estimate(smallnet).to_dict()
    pd.testing.assert_frame_equal(logsum.simulate(grid, scheduler=client).trips, logsum.simulate(grid).trips)
    persons, dearer = grid.table("persons")[:200], {"modes": {"car": {"utility": "inherited + cost * 100"}}}
    here, there = (logsum.welfare(grid, dearer, money="cost", persons=persons, scheduler=s) for s in (None, client))
    assert here.to_dict() == there.to_dict()
    assert not any(client.run(lambda: len(clusters._residents)).values())


def test_sampled_fits_and_studies_equal_the_local_ones(client, smallnet, example):
    here, there = (logsum.estimate(smallnet, method="sa", draws=10, scheduler=s).to_dict() for s in (None, client))
    assert here == there
    for folder in (smallnet, example("trellis")):
        design = {"model": str(folder.path), "replications": 3, "size": 200, "sa_draws": [5]}
        tables = (logsum.study(design, threads=1, scheduler=s).replications for s in (None, client))
        pd.testing.assert_frame_equal(*(table.drop(columns="seconds") for table in tables), check_exact=True)


def test_the_workers_do_the_work_and_get_the_model_once(client, grid, monkeypatch):
    sent, reduce = [], DayPlanModel.__reduce__
    monkeypatch.setattr(DayPlanModel, "__reduce__", lambda self: sent.append(1) or reduce(self))
    monkeypatch.setattr(Solver, "solve", None)
    assert logsum.validate(grid, holdout=0, by="worker", scheduler=client).persons == 3000
    assert len(sent) == 1


def test_a_worker_that_is_killed_changes_nothing(client, grid, monkeypatch):
    wanted, victims, result = logsum.score(grid), list(client.run(os.getpid).values())[:1], clusters.Cluster._result

    def killing(self, future):
        found = result(self, future)
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return found

    monkeypatch.setattr(clusters.Cluster, "_result", killing)
    found = logsum.score(grid, scheduler=client)
    assert not victims
    assert found.to_dict() == wanted.to_dict()
    client.wait_for_workers(2, timeout=60)


def test_a_fault_on_a_worker_keeps_its_kind(client, town):
    name = logsum.score(town).gradient.index[0]
    with pytest.raises(logsum.InputError, match="beyond"):
        logsum.score(town, params={name: 1e250}, scheduler=client)


def test_no_scheduler_and_no_workers(town, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.3)
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 0.2)
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(logsum.InputError, match="no Dask scheduler answers"):
            logsum.score(town, scheduler=f"127.0.0.1:{silent.getsockname()[1]}")
    with LocalCluster(n_workers=0, **QUIET) as empty, pytest.raises(logsum.InputError, match="no worker"):
        logsum.score(town, scheduler=empty.scheduler_address)


def test_there_is_no_gpu(town, capsys):
    assert town.run("score", "--device", "gpu") == 2
    assert "GPU" in capsys.readouterr().err
