"""The functions behind the commands.

`model` is a model file, its folder, or the file's content as a dict. `params` replaces its parameter values: a dict,
a Series, an Estimate, or a JSON file. `zones`, `skims`, `persons` and `trips` replace the files under [data], by data
frames or paths. Heavy imports wait until the model file has passed its checks.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from logsum.api.loading import ModelFile, ModelInput, ParamsInput, read_model
from logsum.core.errors import InputError, suggestion
from logsum.io.output import prepare_folder
from logsum.run.progress import showing_progress
from logsum.run.threads import using_threads

if TYPE_CHECKING:
    import pandas as pd

    from logsum.api.estimate_result import Estimate
    from logsum.api.results import Check, Score, Simulation
    from logsum.dayplan.observed import Observed

Folder: TypeAlias = str | PathLike[str]
TableInput: TypeAlias = "pd.DataFrame | str | PathLike[str]"


class Options(TypedDict, total=False):
    """What every function also takes."""

    zones: TableInput
    skims: TableInput | Mapping[str, Any] | Sequence[TableInput]  # a mapping holds square arrays, in the zones' order
    persons: TableInput
    trips: TableInput
    threads: int | None  # every core by default
    progress: bool | None  # by default, on a terminal


class InfeasibleError(InputError):
    """Days that the model cannot have produced. `infeasible` lists each person with the cause."""

    def __init__(self, message: str, infeasible: pd.DataFrame | None = None) -> None:
        super().__init__(message)
        self.infeasible = infeasible


@contextmanager
def _running(
    name: str, model: ModelInput, params: ParamsInput, out: Folder | None, writes: list[str], options: Options
) -> Iterator[ModelFile]:
    for key in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{name}() has no argument '{key}'.{suggestion(key, Options.__annotations__)}")
    file = read_model(model, params)
    given = [item for value in options.values() for item in (value if isinstance(value, list | tuple) else [value])]
    paths = tuple(Path(item).absolute() for item in given if isinstance(item, str | PathLike))
    file = ModelFile(file.spec, file.files + paths)
    if out is not None:
        prepare_folder(Path(out), writes, file.files)
    with using_threads(options.get("threads")), showing_progress(name, options.get("progress")):
        yield file


def _stop_if_infeasible(file: ModelFile, infeasible: pd.DataFrame, everyone: int, listed_by: str) -> None:
    from logsum.api.results import list_causes

    if len(infeasible) == everyone:
        raise InfeasibleError(f"all {everyone:,} days are infeasible:{list_causes(infeasible)}", infeasible)
    if len(infeasible) and not file.spec.drop_infeasible:
        raise InfeasibleError(
            f"{len(infeasible):,} of {everyone:,} days are infeasible:{list_causes(infeasible)}\n{listed_by}"
            'Mend the model or the data, or leave these days out with on_infeasible = "drop" under [data].',
            infeasible,
        )


def _observe(file: ModelFile, options: Options) -> tuple[Observed, dict[str, Any]]:
    """The diaries as plans, and what every result says of the days left out."""
    from logsum.dayplan.observed import observe

    observed = observe(file.spec, options)
    return observed, {
        "infeasible": observed.causes.to_frame(observed.model.world.person_ids),
        "model_files": file.files,
    }


def _usable(file: ModelFile, options: Options) -> tuple[Observed, dict[str, Any]]:
    observed, common = _observe(file, options)
    _stop_if_infeasible(file, common["infeasible"], len(observed.causes.infeasible), "`logsum check` lists them all. ")
    return observed, common


def check(
    model: ModelInput,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    strict: bool = False,
    **options: Unpack[Options],
) -> Check:
    """Check a model and its data, and match each diary to the plan that will be scored.

    Infeasible days are part of the result. With `strict`, they raise as they would in `estimate`, once `out` is written.
    """
    with _running("check", model, params, out, ["plans.csv", "infeasible.csv"], options) as file:
        from logsum.api.results import Check

        observed, common = _observe(file, options)
        result = Check(
            plans=observed.plans.to_frame(observed.model.world), persons=len(observed.plans.persons), **common
        )
    if out is not None:
        result.save(out)
    if strict:
        listed = f"{Path(out) / 'infeasible.csv'} lists them all. " if out is not None else ""
        _stop_if_infeasible(file, result.infeasible, result.persons + result.dropped, listed)
    return result


def score(
    model: ModelInput, *, params: ParamsInput = None, out: Folder | None = None, **options: Unpack[Options]
) -> Score:
    """The exact log-likelihood, its gradient, and each person's logsum."""
    with _running("score", model, params, out, ["score.json", "persons.csv", "infeasible.csv"], options) as file:
        import pandas as pd

        from logsum.api.results import Score

        observed, common = _usable(file, options)
        likelihood, parameters = observed.likelihood(), file.spec.parameters
        logsums, log_likelihoods, gradient = likelihood.score(parameters.theta)
        ids = observed.model.world.person_ids[observed.plans.persons]
        result = Score(
            log_likelihood=float(likelihood.sample.weights @ log_likelihoods),
            gradient=pd.Series(gradient, parameters.names, name="gradient"),
            persons=pd.DataFrame({"person": ids, "logsum": logsums, "log_likelihood": log_likelihoods}),
            **common,
        )
    if out is not None:
        result.save(out)
    return result


def estimate(
    model: ModelInput,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    method: Literal["exact"] = "exact",
    hessian: Literal["auto", "exact"] = "auto",
    max_steps: int = 200,
    **options: Unpack[Options],
) -> Estimate:
    """Maximum-likelihood estimates, starting from the model's values. Raises NoEstimateError where there are none.

    With `out`, an interrupted fit resumes from a checkpoint there. `hessian="exact"` insists on exact standard
    errors, where they would otherwise come from drawn plans to save time.
    """
    for name, value, known in (("method", method, ["exact"]), ("hessian", hessian, ["auto", "exact"])):
        if value not in known:
            raise InputError(f'there is no {name} "{value}".{suggestion(value, known)}')
    with _running("estimate", model, params, out, ["results.json", "infeasible.csv"], options) as file:
        from logsum.api.estimate_result import Estimate
        from logsum.estimation.fit import maximise

        spec, (observed, common) = file.spec, _usable(file, options)
        checkpoint = None if out is None else Path(out) / "checkpoint.json"
        fit = maximise(observed.likelihood(), spec.parameters, hessian == "exact", max_steps, checkpoint)
        result = Estimate.of(
            fit,
            spec.parameters,
            robust=bool(spec.weight or spec.cluster),
            persons=len(observed.plans.persons),
            day=spec.day.describe(),
            **common,
        )
    if out is not None and checkpoint is not None:
        result.save(out)
        checkpoint.unlink(missing_ok=True)
    return result


def simulate(
    model: ModelInput,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Simulation:
    """Draw one day for each person, exactly. It depends on the seed, the person's id and the model alone."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise InputError(f"the seed must be a whole number from 0 to 2**64 - 1, not {seed}.")
    with _running("simulate", model, params, out, [], options) as file:
        from logsum.api.results import Simulation
        from logsum.dayplan.observed import population

        day_model, causes = population(file.spec, options)
        infeasible = causes.to_frame(day_model.world.person_ids)
        _stop_if_infeasible(file, infeasible, len(causes.infeasible), "")
        plans = day_model.simulate(file.spec.parameters.theta, (~causes.infeasible).nonzero()[0], seed)
        trips = plans.to_frame(day_model.world)
        result = Simulation(trips=trips, persons=len(plans.persons), infeasible=infeasible, model_files=file.files)
    if out is not None:
        result.save(out)
    return result
