"""Work on a Dask cluster, with results in the order that `threads.in_order` gives.

A *resident*, such as a model with its skims, goes to each worker once, also to one that joins later. A function that
is sent with a list of jobs goes once too, and refers to residents by name.
"""

import io
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import logsum
from logsum.core.errors import InputError
from logsum.run.threads import kept, one_blas_thread

Job = TypeVar("Job")
Result = TypeVar("Result")
_CONNECT_SECONDS = 10
PATIENCE_SECONDS = 60.0  # with no worker at all
_cluster: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)
_residents: dict[str, Callable[[], Any]] = {}  # on a worker


def current_cluster() -> "Cluster | None":
    return _cluster.get()


@contextmanager
def using_cluster(scheduler: Any) -> Iterator[None]:
    """`scheduler` is an address or a client, or None for this machine alone."""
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

    def threads(self) -> int:
        """Of all the workers. Waits for a first one."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (count := sum(self.client.nthreads().values())):
            if time.monotonic() > deadline:
                raise InputError(f"scheduler: it has had no worker for {PATIENCE_SECONDS:g} seconds.")
            time.sleep(0.1)
        return int(count)

    def settle(self, resident: Any) -> None:
        if id(resident) in self._sent:
            return
        name = f"logsum-{uuid.uuid4().hex}"
        self._sent[id(resident)] = name, resident
        self._stack.callback(self._evict, name)
        try:
            self.client.register_plugin(_plugin_class()(name, logsum.__version__, pickle.dumps(resident)))
        except (ImportError, InputError) as error:
            raise InputError(f"scheduler: it and every worker need logsum {logsum.__version__} ({error}).") from None

    def _evict(self, name: str) -> None:
        with suppress(Exception):  # the cluster may be gone, which is not what the user needs to hear first
            self.client.unregister_worker_plugin(name)

    def map(self, prepare: Callable[[], Callable[[Job], Result]], jobs: Sequence[Job]) -> Iterator[Result]:
        """Each worker calls `prepare` once, and what that returns on its share of the jobs."""
        import cloudpickle

        pickler = cloudpickle.Pickler(content := io.BytesIO())
        pickler.persistent_id = lambda item: self._sent.get(id(item), (None,))[0]
        pickler.dump(prepare)
        name, window = f"logsum-{uuid.uuid4().hex}", 4 * self.threads()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the graph is large
            work = self.client.submit(_Work, content.getvalue(), key=name)
        waiting: deque[Any] = deque()
        try:
            for index, job in enumerate(jobs):
                # Pickled, since Dask would otherwise search the job for tasks of its own.
                waiting.append(self.client.submit(_do, work, pickle.dumps(job), key=(f"{name}-job", index)))
                if len(waiting) > window:
                    yield self._result(waiting.popleft())
            while waiting:
                yield self._result(waiting.popleft())
        finally:
            with suppress(Exception):
                self.client.cancel([*waiting, work])

    def _result(self, future: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            while True:
                with suppress(TimeoutError):
                    return future.result(timeout=2)
                self.threads()
        except (KilledWorker, CancelledError, OSError) as error:
            advice = "Workers that die on the same task again and again are usually out of memory."
            raise InputError(f"scheduler: the cluster failed ({error}). {advice}") from None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return _residents[name]()


class _Work:
    """Lives on the workers. Dask copies it between them, and each prepares its own."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.function = kept(lambda: _Unpickler(io.BytesIO(content)).load()(), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Work, (self.content,)


def _do(work: _Work, job: bytes) -> Any:
    return work.function()(pickle.loads(job))


def _take_in(name: str, version: str, content: bytes) -> None:
    if version != logsum.__version__:
        raise InputError(f"a worker has {logsum.__version__}")
    _residents[name] = kept(lambda: pickle.loads(content), 1)


@cache
def _plugin_class() -> Any:
    from distributed import WorkerPlugin

    class Resident(WorkerPlugin):
        def __init__(self, name: str, version: str, content: bytes) -> None:
            self.name, self.version, self.content = name, version, content

        def setup(self, worker: Any) -> None:
            _take_in(self.name, self.version, self.content)
            self.limit = one_blas_thread()

        def teardown(self, worker: Any) -> None:
            _release(self.name)
            self.limit.restore_original_limits()

    return Resident


def _release(name: str) -> None:
    _residents.pop(name, None)
