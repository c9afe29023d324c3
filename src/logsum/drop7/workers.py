"""This module plays games on all cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from logsum.run.progress import tracked
from logsum.run.threads import thread_count


def across_threads[Result](work: Callable[[int, Callable[[], None]], Result], seeds: Sequence[int]) -> list[Result]:
    """Map `work` over games. One can last minutes, so it is given a check to call, which ends it after Ctrl-C."""
    stopped = threading.Event()

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    with ThreadPoolExecutor(thread_count()) as pool:
        try:
            return list(tracked(pool.map(lambda seed: work(seed, check), seeds), len(seeds)))
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
