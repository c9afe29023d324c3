"""Work on all cores, with results in a fixed order so that sums do not depend on the number of threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from logsum.core.errors import InputError
from logsum.run.blas import one_blas_thread

_threads: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    if chosen := _threads.get():
        return chosen
    if (setting := os.environ.get("NUMBA_NUM_THREADS", "")).isdecimal() and int(setting):
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def kept[Result](function: Callable[..., Result], size: int) -> Callable[..., Result]:
    """Cache as `lru_cache` does, except that threads that want the same result wait for the one that makes it."""
    results: Any = lru_cache(size)(lambda *_: (threading.Lock(), []))
    guard = threading.Lock()

    def call(*arguments: Any) -> Result:
        with guard:
            lock, result = results(*arguments)
        with lock:
            if not result:
                result.append(function(*arguments))
        return result[0]

    return call


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads, or every core. BLAS gets one: its own pool would compete, and would change the rounding."""
    if count is not None and count < 1:
        raise InputError(f"threads must be 1 or more, not {count}.")
    token = _threads.set(count)
    try:
        with one_blas_thread():
            yield
    finally:
        _threads.reset(token)


def in_order[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job], threads: int) -> Iterator[Result]:
    """Map `work` over `jobs`. Few results wait at a time, so memory stays bounded and Ctrl-C is prompt."""
    if threads == 1 or len(jobs) == 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(threads)
    waiting: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > 4 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
