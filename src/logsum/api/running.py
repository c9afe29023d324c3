"""These steps are shared by every public function. Heavy imports wait until the model file has passed its checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from logsum.api.loading import read_document
from logsum.api.meaning import Meaning, is_silent, meaning_of
from logsum.api.model import AnyModel, Model, model_of
from logsum.api.params import ParamsInput, read_params, supplied_values
from logsum.api.values import OPTIONS, fitted_run, using_values
from logsum.core.errors import InfeasibleError, InputError
from logsum.dayplan.inputs.spec import Spec
from logsum.io.output import prepare_folder
from logsum.markov.spec import MarkovSpec
from logsum.run.checkpoint import only_resuming
from logsum.run.cluster import using_cluster
from logsum.run.progress import log, showing_progress
from logsum.run.threads import using_threads

if TYPE_CHECKING:
    import pandas as pd

    from logsum.core.problem import Observed, People, Population

type Folder = str | PathLike[str]
type TableInput = "pd.DataFrame | str | PathLike[str]"
_HOW_TO_RUN = ("threads", "scheduler", "progress", *OPTIONS)


class Options(TypedDict, total=False):
    """Every function on a model also takes these. Tables replace the files under [data]."""

    zones: TableInput
    skims: TableInput | Mapping[str, Any] | Sequence[TableInput]  # a mapping holds square arrays, in the zones' order
    persons: TableInput
    households: TableInput
    trips: TableInput
    choices: TableInput
    transitions: TableInput
    observations: TableInput
    states: TableInput
    values: Literal["exact", "fitted"]
    landmarks: int | None
    tolerance: float | None
    threads: int | None  # every core by default
    scheduler: Any  # a Dask client, or the address of its scheduler
    progress: bool | None  # by default, on a terminal


@dataclass(frozen=True)
class Command:
    """This is one call of a public function: the model, with the parameter values of this call."""

    model: Model
    spec: Spec | MarkovSpec
    files: tuple[Path, ...]  # the inputs, which must not be overwritten

    def observed(self) -> Observed:
        return self.model._observed(self.spec)

    def population(self) -> Population:
        return self.model._population(self.spec)

    def facts(self, people: People) -> dict[str, Any]:
        """Return the fields that every result has."""
        return {
            "infeasible": people.causes.to_frame(people.person_ids),
            "unit": people.unit,
            "widened": people.widened,
            "incomplete": dict(getattr(people, "incomplete", None) or {}),  # only diaries have gaps
            "approximation": run.approximation if (run := fitted_run()) else None,
            "model_files": self.files,
        }

    def stop_if_infeasible(self, people: People, listed_by: object = None) -> None:
        from logsum.api.results import list_causes

        dropped = len(people.causes.found)
        everyone = dropped + people.causes.kept
        if not dropped or (self.spec.drop_infeasible and dropped < everyone):
            return
        infeasible = people.causes.to_frame(people.person_ids)
        advice = f"{listed_by} lists them all. " * bool(listed_by) + "Mend the model or the data"
        advice += ', or leave these out with on_infeasible = "drop" under [data]' * (dropped < everyone)
        summary = f"{dropped:,} of {everyone:,} {people.unit} are infeasible:{list_causes(infeasible)}"
        raise InfeasibleError(f"{summary}\n{advice}.", infeasible)


@contextmanager
def running(
    name: str,
    model: AnyModel,
    params: ParamsInput,
    out: Folder | None,
    writes: list[str],
    options: Options,
    start_values: bool = False,
    seed: int = 0,
) -> Iterator[Command]:
    """Prepare a command on one model. `start_values` says that `params` only start a search."""
    given = read_params(params)
    own = model_of(model, tables_in(options), name, meaning := None if start_values else meaning_of(given.results))
    say_adopted([own], meaning)
    spec = own._with_values(supplied_values(given, own._file.spec, start_values))
    command = Command(own, spec, own._files + given.files)
    with working(name, [command], out, writes, options, seed):
        yield command


def say_adopted(models: Sequence[Model], meaning: Meaning | None, source: str = "results") -> None:
    """Tell the user where a model's `travel` and loops came from, if not from its file."""
    if meaning and any(model._file.adopted for model in models):
        log.warning("The model file has neither travel nor any loop, so it takes those of the %s: %s.", source, meaning)


def resumed_as_before[Result](model: AnyModel, checkpoint: Path, run: Callable[[Model], Result]) -> Result | None:
    """Finish a run that began with rounded times and loops, if the model file is silent and the checkpoint says so."""
    if not checkpoint.is_file() or not is_silent(
        model._file.document if isinstance(model, Model) else read_document(model)[0]
    ):
        return None
    with only_resuming(lambda: say_adopted([older], Meaning(), "checkpoint")):
        older = model_of(model, {}, "", Meaning())
        return run(older)
    return None


def tables_in(options: Options) -> dict[str, Any]:
    return {name: table for name, table in options.items() if name not in _HOW_TO_RUN}


@contextmanager
def working(
    name: str, commands: Sequence[Command], out: Folder | None, writes: list[str], options: Options, seed: int = 0
) -> Iterator[None]:
    """Check the output folder, set up threads, cluster and progress bar, and wait for the models to be free."""
    if out is not None:
        prepare_folder(Path(out), writes, [path for command in commands for path in command.files])
    with ExitStack() as stack:
        for lock in sorted((command.model._lock for command in commands), key=id):  # one order, so no deadlock
            stack.enter_context(lock)
        stack.enter_context(using_threads(options.get("threads")))
        stack.enter_context(using_cluster(options.get("scheduler")))
        stack.enter_context(showing_progress(name, options.get("progress")))
        stack.enter_context(using_values(name, [command.spec for command in commands], options, seed))
        yield


def check_seed(seed: int) -> None:
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise InputError(f"the seed must be a whole number from 0 to 2**64 - 1, not {seed}.")


def as_list(names: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names))
