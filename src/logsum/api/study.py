"""The study of the estimators' errors."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from logsum.api.loading import ModelInput, read_toml
from logsum.api.running import Folder, Run, running
from logsum.core.parameters import Parameters
from logsum.experiments.design import Design, read_design
from logsum.run.checkpoint import Checkpoint
from logsum.run.cluster import current_cluster, using_cluster
from logsum.run.progress import log, tracked
from logsum.run.threads import thread_count, using_threads

if TYPE_CHECKING:
    from logsum.api.study_result import Study
    from logsum.core.problem import Population

_SAVE_EVERY = 2.0  # seconds
_WRITES = ["study.json", "replications.csv", "report.html"]


def study(
    design: ModelInput,
    *,
    out: Folder | None = None,
    threads: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Study:
    """Simulate and fit many times, as a study file or the same as a dict says. With `out`, it resumes.

    `threads` counts worker processes here, and `scheduler` is a Dask cluster to use instead. The numbers, apart from
    times, depend on neither.
    """
    document, folder, _ = read_toml(design, "study.toml")
    plan = read_design(document)
    with running(
        "study", (folder / plan.model).absolute(), None, out, _WRITES, {"threads": threads, "progress": progress}
    ) as run:
        from logsum.api.study_result import Study

        people = run.population()
        run.stop_if_infeasible(people)
        likelihood, make_sampler = people.experiment(run.spec.parameters.theta, plan.size, 0)
        if plan.sa_draws or plan.rl_draws:
            sampler = make_sampler()  # refuses a model that cannot be sampled
            if plan.landmarks:
                sampler.fitted(max(plan.floors), plan.landmarks)
        fingerprint = hashlib.sha256(f"{likelihood.fingerprint()}{run.spec.parameters}{plan}".encode()).hexdigest()
        checkpoint = None if out is None else Checkpoint(Path(out) / "study-checkpoint.json", fingerprint)
        saved = checkpoint.load() if checkpoint else None
        done: list[Any] = saved["replications"] if saved else []
        if done:
            log.warning("Resuming after %d replications.", len(done))
        saved_at, left = time.monotonic(), range(len(done), plan.replications)
        with closing(_replications(run, people, plan, left, scheduler)) as replications:
            for rows in tracked(replications, len(left)):
                done.append(rows)
                if checkpoint and time.monotonic() - saved_at >= _SAVE_EVERY:
                    checkpoint.save({"replications": done})
                    saved_at = time.monotonic()
        result = Study.of(plan, [row for rows in done for row in rows], **run.facts(people))
    if checkpoint is not None:
        result.save(checkpoint.path.parent)
        checkpoint.remove()
    return result


def _replications(
    run: Run, people: Population, plan: Design, numbers: range, scheduler: Any
) -> Generator[Any, None, None]:
    with using_cluster(scheduler):
        if cluster := current_cluster():
            cluster.settle(people)
            parameters = run.spec.parameters
            yield from cluster.map(lambda: partial(_replicate, plan, people, parameters), numbers)
            return
    from joblib import Parallel, delayed

    job, workers = _Job(run, plan), Parallel(max(1, min(thread_count(), len(numbers))), return_as="generator")
    yield from workers(delayed(_replicate_from_files)(job, number) for number in numbers)


class _Job:
    """Equal to its copies in other processes, so that each of those loads the model once."""

    def __init__(self, run: Run, design: Design) -> None:
        self.run, self.design, self.name = run, design, uuid4()

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Job) and other.name == self.name


@lru_cache(1)
def _population(job: _Job) -> Population:
    return job.run.population()


def _replicate_from_files(job: _Job, number: int) -> list[Mapping[str, Any]]:
    return _replicate(job.design, _population(job), job.run.spec.parameters, number)


def _replicate(design: Design, people: Population, parameters: Parameters, number: int) -> list[Mapping[str, Any]]:
    from logsum.experiments.replicate import replicate
    from logsum.run.progress import without_progress

    with using_threads(1), without_progress():
        return list(replicate(design, people, parameters, number))
