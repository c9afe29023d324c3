"""This module runs the study of the estimators' errors."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from logsum.api.loading import ModelInput, read_toml
from logsum.api.model import Model
from logsum.api.running import Command, Folder, resumed_as_before, running
from logsum.core.errors import InputError
from logsum.core.mixture import refuse_sampling
from logsum.core.parameters import Parameters
from logsum.experiments.design import Design, read_design
from logsum.run.checkpoint import Checkpoint, spell_out
from logsum.run.cluster import current_cluster, using_cluster
from logsum.run.processes import in_processes
from logsum.run.progress import log, tracked
from logsum.run.threads import using_threads

if TYPE_CHECKING:
    from logsum.api.study_result import Study
    from logsum.core.problem import Population

_SAVE_EVERY = 2.0  # seconds
_CHECKPOINT = "study-checkpoint.json"
_WRITES = ["study.json", "replications.csv", "report.html"]
# Stored checkpoints depend on these lists, so a new field never joins them.
_FINGERPRINTED = {
    "Parameters": "by_name curves",
    "Parameter": "name value lower upper fixed",
    "Curve": "knots names clock",
    "Design": "model sizes size sa_draws rl_draws temperature sa_temperature proposal floors landmarks start "
    "share_draws replications seed",
}


def study(
    design: ModelInput,
    *,
    out: Folder | None = None,
    threads: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Study:
    """Simulate data and fit them many times, to measure the estimators' errors.

    The numbers, apart from times, depend on neither `threads` nor `scheduler`.

    Parameters
    ----------
    design : path or dict
        A study file, its folder, or the same content as a dict, whose "model" may be a loaded one.
    out : path, optional
        The folder for the results. A study that was interrupted resumes from its checkpoint there.
    threads : int, optional
        The number of worker processes. By default there is one for each core.
    scheduler : str or distributed.Client, optional
        A Dask cluster to use instead of local processes.
    progress : bool, optional
        Whether to show a progress bar. By default there is one on a terminal.

    Returns
    -------
    Study
        Every replication's estimates, and their bias, spread and coverage.

    Examples
    --------
    >>> import logsum
    >>> model = logsum.example("trellis", "trellis")
    >>> result = logsum.study({"model": str(model), "replications": 3, "size": 200}, threads=1)
    >>> result.replications["replication"].nunique()
    3
    """
    document, folder, _ = read_toml(design, "study.toml")
    loaded = document["model"] if isinstance(document.get("model"), Model) else None
    plan = read_design(document if loaded is None else {**document, "model": "(loaded)"})
    if out is not None and (Path(out) / "searches").is_dir():
        raise InputError(f"{out} holds a study of Drop7, whose study.json this would replace. Choose another folder.")
    model = (folder / plan.model).absolute() if loaded is None else loaded
    conduct = partial(_conduct, plan, out, threads, scheduler, progress)
    return (out is not None and resumed_as_before(model, Path(out) / _CHECKPOINT, conduct)) or conduct(model)


def _conduct(
    plan: Design, out: Folder | None, threads: int | None, scheduler: Any, progress: bool | None, model: Model | Path
) -> Study:
    with running("study", model, None, out, _WRITES, {"threads": threads, "progress": progress}) as run:
        refuse_sampling(run.spec, "a study")
        from logsum.api.study_result import Study

        people = run.population()
        run.stop_if_infeasible(people)
        likelihood, make_sampler = people.experiment(run.spec.parameters.theta, plan.size, 0)
        if plan.sa_draws or plan.rl_draws:
            sampler = make_sampler()  # refuses a model that cannot be sampled
            if plan.landmarks:
                sampler.fitted(max(plan.floors), plan.landmarks)
        checkpoint = None
        if out is not None:
            fingerprint, *earlier = _fingerprints(likelihood.fingerprint(), run.spec.parameters, plan)
            checkpoint = Checkpoint(Path(out) / _CHECKPOINT, fingerprint, tuple(earlier))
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


def _fingerprints(likelihood: str, parameters: Parameters, plan: Design) -> list[str]:
    """Return the study's fingerprint, and then that of the release which had no floors and no clock times."""
    text = likelihood + spell_out(parameters, _FINGERPRINTED) + spell_out(plan, _FINGERPRINTED)
    first = re.sub(r", clock=(True|False)|, floors=\(\), landmarks=None", "", text)
    return [hashlib.sha256(each.encode()).hexdigest() for each in (text, first)]


def _replications(
    run: Command, people: Population, plan: Design, numbers: range, scheduler: Any
) -> Generator[Any, None, None]:
    with using_cluster(scheduler):
        if cluster := current_cluster():
            cluster.share(people)
            parameters = run.spec.parameters
            yield from cluster.map(lambda: partial(_replicate, plan, people, parameters), numbers)
            return
    yield from in_processes(partial(_replicate_from_files, _Job(run, plan)), numbers)


class _Job:
    """This study equals its copies in other processes, so that each of those loads the model once."""

    def __init__(self, run: Command, design: Design) -> None:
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
