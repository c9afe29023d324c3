"""Logsum measures the machine that it runs on, and leaves it and the host program as it found them."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, make_dataclass
from types import SimpleNamespace

import psutil
import pytest
from threadpoolctl import threadpool_info

import logsum
from logsum.core.quiet import filtered_warnings
from logsum.run import memory
from logsum.run.checkpoint import spell_out
from logsum.run.threads import using_threads


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("groups", "files", "size"),
    [
        ("0::/", {"memory.max": "max"}, 9000),
        ("0::/", {"memory.max": "2000\n"}, 2000),
        ("0::/job/step", {"job/memory.max": "3000", "job/step/memory.max": "max", "other/memory.max": "1"}, 3000),
        ("4:memory:/docker/abc\n3:cpu:/x", {"memory/memory.limit_in_bytes": "4000"}, 4000),
        ("4:memory:/job", {"memory/memory.limit_in_bytes": 2**63, "memory/job/memory.limit_in_bytes": 5000}, 5000),
    ],
)
def test_memory_is_the_lowest_cap(tmp_path, monkeypatch, groups, files, size):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=9000))
    assert memory.memory_size() == size
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    assert memory.memory_size() == 9000


@pytest.mark.parametrize("block", [lambda: using_threads(1), filtered_warnings])
def test_calls_that_overlap_in_two_threads_restore_blas_and_the_warning_filters(block):
    def settings():
        return threadpool_info(), list(warnings.filters)

    before, first, second = settings(), block(), block()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        during = other.submit(threadpool_info).result()
        first.__exit__(None, None, None)
        assert other.submit(threadpool_info).result() == during
        other.submit(second.__exit__, None, None, None).result()
        assert settings() == other.submit(settings).result() == before


def test_filters_that_a_library_leaves_behind_in_overlapping_threads_are_removed():
    before, first, second = list(warnings.filters), *(warnings.catch_warnings(action="always") for _ in range(2))
    with using_threads(1), ThreadPoolExecutor(1) as pool:
        first.__enter__()
        pool.submit(using_threads(1)(second.__enter__)).result()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert warnings.filters != before
    assert warnings.filters == before


def test_estimates_in_a_hosts_threads_change_nothing_of_the_hosts(smallnet):
    alone = logsum.estimate(smallnet).to_dict()
    with ThreadPoolExecutor(4) as pool:
        before = threadpool_info(), list(warnings.filters)
        assert list(pool.map(lambda _: logsum.estimate(smallnet).to_dict(), range(4))) == [alone] * 4
        assert (threadpool_info(), warnings.filters) == before


ENDLESS = """
import time
from logsum.run.processes import in_processes
from logsum.run.threads import using_threads
with using_threads(2):
    for _ in in_processes(time.sleep, [0, 600]):
        print(flush=True)
"""


def test_workers_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        try:
            parent.communicate(timeout=30)  # the pipes close when the last process that holds them has ended
        except subprocess.TimeoutExpired:
            for child in children:
                child.kill()
            raise
    assert len(children) >= 2


def test_a_new_setting_changes_a_fingerprint_only_where_it_is_used():
    @dataclass
    class Design:
        size: int

    later, always = make_dataclass("Design", [("size", int), ("rounds", int, 1)]), {"Design": "size"}
    assert spell_out(later(5), always) == spell_out(Design(5), always) == "Design(size=5)"
    assert spell_out(later(5, 2), always) == "Design(size=5, rounds=2)"
