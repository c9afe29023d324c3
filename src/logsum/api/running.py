"""The steps that every public function shares. Heavy imports wait until the model file has passed its checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from logsum.api.loading import ModelFile, ModelInput, ParamsInput, read_model
from logsum.core.errors import InfeasibleError, InputError, suggestion
from logsum.dayplan.inputs.spec import Spec
from logsum.io.output import prepare_folder
from logsum.markov.spec import MarkovSpec
from logsum.run.cluster import using_cluster
from logsum.run.progress import showing_progress
from logsum.run.threads import using_threads

if TYPE_CHECKING:
    import pandas as pd

    from logsum.core.problem import Observed, People, Population

Folder: TypeAlias = str | PathLike[str]
TableInput: TypeAlias = "pd.DataFrame | str | PathLike[str]"


class Options(TypedDict, total=False):
    """What every function also takes. Tables replace the files under [data]."""

    zones: TableInput
    skims: TableInput | Mapping[str, Any] | Sequence[TableInput]  # a mapping holds square arrays, in the zones' order
    persons: TableInput
    households: TableInput
    trips: TableInput
    choices: TableInput
    transitions: TableInput
    observations: TableInput
    threads: int | None  # every core by default
    scheduler: Any  # a Dask client, or the address of its scheduler
    device: str  # "cpu"
    progress: bool | None  # by default, on a terminal


@dataclass(frozen=True)
class Run:
    spec: Spec | MarkovSpec
    options: Options
    files: tuple[Path, ...]  # the model's own, which must not be overwritten

    def observed(self) -> Observed:
        if isinstance(self.spec, Spec):
            from logsum.dayplan.observed import ObservedDays

            return ObservedDays(self.spec, self.options)
        from logsum.markov.problem import ObservedChoices

        return ObservedChoices(self.spec, self.options)

    def population(self) -> Population:
        if isinstance(self.spec, Spec):
            from logsum.dayplan.population import DayPlanPopulation

            return DayPlanPopulation(self.spec, self.options)
        from logsum.markov.problem import Starters

        return Starters(self.spec, self.options)

    def facts(self, people: People) -> dict[str, Any]:
        """What every result says."""
        return {
            "infeasible": people.causes.to_frame(people.person_ids),
            "unit": people.unit,
            "widened": people.widened,
            "model_files": self.files,
        }

    def stop_if_infeasible(self, people: People, listed_by: object = None) -> None:
        from logsum.api.results import list_causes

        dropped, everyone = len(people.causes.found), len(people.person_ids)
        if not dropped or (self.spec.drop_infeasible and dropped < everyone):
            return
        infeasible = people.causes.to_frame(people.person_ids)
        advice = f"{listed_by} lists them all. " * bool(listed_by) + "Mend the model or the data"
        advice += ', or leave these out with on_infeasible = "drop" under [data]' * (dropped < everyone)
        summary = f"{dropped:,} of {everyone:,} {people.unit} are infeasible:{list_causes(infeasible)}"
        raise InfeasibleError(f"{summary}\n{advice}.", infeasible)


@contextmanager
def running(
    name: str, model: ModelInput, params: ParamsInput, out: Folder | None, writes: list[str], options: Options
) -> Iterator[Run]:
    run = prepare(name, read_model(model, params), options)
    with working(name, out, writes, run.files, options):
        yield run


def prepare(name: str, file: ModelFile, options: Options) -> Run:
    known = [*file.spec.sources, "threads", "scheduler", "device", "progress"]
    for key in options.keys() - known:
        raise TypeError(f"{name}() takes no argument '{key}' for this model.{suggestion(key, known)}")
    given = [item for value in options.values() for item in (value if isinstance(value, list | tuple) else [value])]
    files = file.files + tuple(Path(item).absolute() for item in given if isinstance(item, str | PathLike))
    return Run(file.spec, options, files)


@contextmanager
def working(
    name: str, out: Folder | None, writes: list[str], files: Sequence[Path], options: Options
) -> Iterator[None]:
    if out is not None:
        prepare_folder(Path(out), writes, files)
    if (device := options.get("device", "cpu")) != "cpu":
        raise InputError(f'device: this release has no kernels for "{device}". It computes on the CPU, and on no GPU.')
    threads, cluster = using_threads(options.get("threads")), using_cluster(options.get("scheduler"))
    with threads, cluster, showing_progress(name, options.get("progress")):
        yield


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise InputError(f"the seed must be a whole number from 0 to 2**64 - 1, not {seed}.")


def as_list(names: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))
