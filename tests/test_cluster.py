"""A real Dask scheduler with worker processes, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import logsum
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.solver import Solver
from logsum.run import cluster as clusters

QUIET = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1, "silence_logs": 50}
pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.slow]


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **QUIET) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def left_behind(client):
    on_workers = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    central = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.worker_plugins])
    return [name for names in (*on_workers, central) for name in names if name.startswith("logsum")]


def test_results_equal_the_local_ones(client, smallnet, grid):
    assert smallnet.run("estimate", "--scheduler", client.scheduler.address) == 0
    assert json.loads((smallnet.out / "results.json").read_text()) == logsum.estimate(smallnet).to_dict()
    pd.testing.assert_frame_equal(logsum.simulate(grid, scheduler=client).trips, logsum.simulate(grid).trips)
    persons, dearer = grid.table("persons")[:200], {"modes": {"car": {"utility": "inherited + cost * 100"}}}
    here, there = (logsum.welfare(grid, dearer, money="cost", persons=persons, scheduler=s) for s in (None, client))
    assert here.to_dict() == there.to_dict()
    assert not left_behind(client)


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


KILLED = """
import os, sys
from logsum.run.cluster import current_cluster, using_cluster
with using_cluster(sys.argv[1]):
    current_cluster().share([1, 2])
    print(flush=True)
    sys.stdin.read()
"""


def test_a_killed_client_leaves_nothing_on_the_cluster(client):
    command = [sys.executable, "-c", KILLED, client.scheduler.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(left_behind(client)) == 4
        process.kill()
    deadline = time.monotonic() + 30
    while left_behind(client) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left_behind(client)


@pytest.mark.parametrize("library", ["logsum", "pandas"])
def test_a_worker_of_another_release_is_named(client, library):
    def pretend(release):
        __import__(library).__version__ = release

    real = __import__(library).__version__
    with clusters.using_cluster(client):
        (cluster := clusters.current_cluster()).share(table := {"a": 1})
        assert list(cluster.map(lambda: lambda key: table[key], ["a"])) == [1]
        with pytest.raises(KeyError):
            list(cluster.map(lambda: lambda key: table[key], ["b"]))
        client.run(pretend, "0.0.1")  # after the model was sent, as with a worker that joins late
        try:
            with pytest.raises(logsum.InputError, match=rf"worker at tcp://127.0.0.1:\d+ has ({library} )?0.0.1"):
                list(cluster.map(lambda: lambda key: table[key], ["a" if library == "logsum" else "b"]))
        finally:
            client.run(pretend, real)


def test_an_adaptive_cluster_starts_from_no_workers(town):
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **QUIET) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        assert logsum.score(town, scheduler=cluster).to_dict() == logsum.score(town).to_dict()


def test_no_scheduler_and_no_workers(town, monkeypatch):
    monkeypatch.setattr(clusters, "_CONNECT_SECONDS", 0.3)
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 0.2)
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(logsum.InputError, match="no Dask scheduler answers"):
            logsum.score(town, scheduler=f"127.0.0.1:{silent.getsockname()[1]}")
    with LocalCluster(n_workers=0, **QUIET) as empty, pytest.raises(logsum.InputError, match="no worker"):
        logsum.score(town, scheduler=empty.scheduler_address)
