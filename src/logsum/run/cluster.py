"""Work on a Dask cluster, with results in the order that `threads.in_order` gives.

A shared object, such as a model with its skims, goes to each worker once, also to one that joins later. A function
that is sent with a list of jobs goes once too, and refers to shared objects by name.
"""

import io
import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import logsum
from logsum.core.errors import InputError
from logsum.core.quiet import filtered_warnings
from logsum.run.blas import one_blas_thread
from logsum.run.threads import kept

_CONNECT_SECONDS = 10
PATIENCE_SECONDS = 60.0  # with no worker at all, and none on its way
_LIBRARIES = ("logsum", "numpy", "pandas", "scipy", "numba")
_cluster: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


def current_cluster() -> "Cluster | None":
    return _cluster.get()


@contextmanager
def using_cluster(scheduler: Any) -> Iterator[None]:
    """Send work to `scheduler`, which is an address, a client or a cluster. None keeps it on this machine."""
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('scheduler: that needs an extra: pip install ".[dask]".') from None
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            try:
                client = stack.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"scheduler: no Dask scheduler answers at {scheduler} ({error}).") from None
        stack.callback(_cluster.reset, _cluster.set(Cluster(client, stack)))
        yield


class Cluster:
    def __init__(self, client: Any, stack: ExitStack) -> None:
        self.client, self._stack = client, stack
        self._sent: dict[int, tuple[str, Any]] = {}  # by id: its name, and itself so that the id stays its own

    def share(self, item: Any) -> None:
        """Keep `item` on every worker until this call of logsum ends, or its client disconnects."""
        if id(item) in self._sent:
            return
        name = f"logsum-{uuid.uuid4().hex}"
        self._sent[id(item)] = name, item
        self._stack.callback(self._release, name)
        for plugin in _plugins(name, self.client.id, pickle.dumps(item)):
            self.client.register_plugin(plugin, name=name)

    def _release(self, name: str) -> None:
        with suppress(Exception):  # the cluster may be gone, which is not what the user needs to hear first
            self.client.unregister_worker_plugin(name)
        with suppress(Exception):
            self.client.unregister_scheduler_plugin(name)

    def map[Job, Result](self, prepare: Callable[[], Callable[[Job], Result]], jobs: Sequence[Job]) -> Iterator[Result]:
        """Run the jobs. Each worker calls `prepare` once, and then calls its result on each job that it gets."""
        import cloudpickle

        pickler = cloudpickle.Pickler(content := io.BytesIO())
        pickler.persistent_id = lambda item: self._sent.get(id(item), (None,))[0]
        pickler.dump(prepare)
        name, window, counted = f"logsum-{uuid.uuid4().hex}", 0, -1.0
        waiting: deque[Any] = deque()
        work = None
        try:
            # Work is sent without waiting for a worker, since an adaptive cluster starts none until it has some.
            with filtered_warnings("ignore", UserWarning, "Sending large graph"):
                work = self.client.submit(_Work, content.getvalue(), key=name)
            for index, job in enumerate(jobs):
                if not window or time.monotonic() > counted + 1:  # the cluster may have grown
                    window, counted = 4 * max(self._threads(), 2), time.monotonic()
                # The job is pickled, since Dask would otherwise search it for tasks of its own.
                arguments = work, pickle.dumps(job), logsum.__version__
                waiting.append(self.client.submit(_do, *arguments, key=(f"{name}-job", index)))
                while len(waiting) > window:
                    yield self._result(waiting.popleft())
            while waiting:
                yield self._result(waiting.popleft())
        finally:
            with suppress(Exception):
                self.client.cancel([*waiting, work])

    def _threads(self) -> int:
        return int(sum(self.client.nthreads().values()))

    def _result(self, future: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            return self._wait(future)
        except InputError:
            raise
        except Exception as error:
            if differences := self._differences():
                advice = "Install the same releases on every worker as on this machine."
                raise InputError(f"scheduler: {differences}. {advice} The failure was: {error!r}.") from None
            if isinstance(error, KilledWorker | CancelledError | OSError):
                advice = "Workers that die on the same task again and again are usually out of memory."
                raise InputError(f"scheduler: the cluster failed ({error}). {advice}") from None
            raise

    def _wait(self, future: Any) -> Any:
        staffed = time.monotonic()
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=min(2, PATIENCE_SECONDS))
            # Workers that a cluster has asked for may sit in a batch queue for any time.
            if self._threads() or getattr(self.client.cluster, "requested", None):
                staffed = time.monotonic()
            elif time.monotonic() > staffed + PATIENCE_SECONDS:
                raise InputError(f"scheduler: it has had no worker for {PATIENCE_SECONDS:g} seconds.")

    def _differences(self) -> str:
        """Say which libraries of one worker are not this machine's, if any worker has such."""

        def releases(names: Sequence[str]) -> dict[str, str]:  # nested, so that it travels without logsum
            from importlib import import_module, util

            return {name: import_module(name).__version__ if util.find_spec(name) else "none" for name in names}

        here = releases(_LIBRARIES)
        with suppress(Exception):
            for worker, there in self.client.run(releases, _LIBRARIES, on_error="ignore").items():
                if odd := [f"{name} {there[name]} for {here[name]}" for name in here if there[name] != here[name]]:
                    return f"the worker at {worker} has {' and '.join(odd)}"
        return ""


def _plugins(name: str, client_id: str, content: bytes) -> tuple[Any, Any]:
    """Make the plugin that clears up after a client that is killed, and the one that holds `content` on workers.

    Their classes are local and use nothing of logsum's, so that no worker fails to start for lack of it.
    """
    from distributed import SchedulerPlugin, WorkerPlugin

    class Cleaner(SchedulerPlugin):
        def remove_client(self, scheduler: Any, client: str) -> None:
            if client == client_id:
                scheduler.remove_plugin(name)
                if name in scheduler.worker_plugins:
                    scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)

    class Holder(WorkerPlugin):
        def __init__(self, content: bytes) -> None:
            self.content = content

    return Cleaner(), Holder(content)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        from distributed import get_worker

        holder = get_worker().plugins[name]
        return vars(holder).setdefault("item", kept(partial(pickle.loads, holder.content), 1))()


class _Work:
    """This is a pickled function on the workers. Dask copies it between them, and each prepares its own."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.function = kept(lambda: _Unpickler(io.BytesIO(content)).load()(), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Work, (self.content,)


def _do(work: _Work, job: bytes, release: str) -> Any:
    if release != logsum.__version__:
        from distributed import get_worker

        found = f"the worker at {get_worker().address} has {logsum.__version__}"
        raise InputError(f"scheduler: it and every worker need logsum {release}, and {found}.")
    with one_blas_thread():
        return work.function()(pickle.loads(job))
