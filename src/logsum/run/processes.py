"""Work in other processes on this machine, which end when this one does."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from logsum.run.threads import thread_count


def in_processes[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Map `work` over `jobs` in order, with one process for each thread that the caller allows."""
    from joblib import Parallel, delayed

    count = max(1, min(thread_count(), len(jobs)))
    workers = Parallel(count, "loky", return_as="generator", initializer=_end_with, initargs=(os.getpid(),))
    yield from workers(delayed(work)(job) for job in jobs)


def _end_with(pid: int) -> None:
    """Watch the parent from a worker, since a parent that is killed outright cannot stop its workers."""
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
