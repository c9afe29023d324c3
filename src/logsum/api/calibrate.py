"""This is the function behind `logsum calibrate`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from logsum.api.docstrings import documented
from logsum.api.meaning import meaning_of
from logsum.api.model import AnyModel, Model, model_of
from logsum.api.params import Params, ParamsInput, read_params, supplied_values
from logsum.api.running import Command, Folder, Options, TableInput, say_adopted, tables_in, working
from logsum.api.targets import PERSONS, Target, read_targets
from logsum.core.errors import InputError, listing
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied
from logsum.markov.spec import MarkovSpec

if TYPE_CHECKING:
    from logsum.api.calibrate_result import Calibration
    from logsum.core.arrays import Floats, Ints
    from logsum.core.problem import Population
    from logsum.policy.totals import Ratios

_FILES = ["results.json", "targets.csv", "infeasible.csv", "tables.tex", "report.html"]


@documented
def calibrate(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    targets: Mapping[str, Mapping[str, Any]] | TableInput | None = None,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Calibration:
    """Move the parameters that the targets name, and no others, until the model's expected totals meet the targets.

    Parameters
    ----------
    {model}
    {params}
        With an estimate, the result has a covariance in which the adjusted parameters follow the others.
    targets : dict, DataFrame or path, optional
        These replace the model file's: by name, each target's `total`, `per`, `value`, `adjust` and `std_error`.
    {out}
    {options}

    Returns
    -------
    Calibration
        Every function takes it as `params`.

    Raises
    ------
    NoEstimateError
        If some hard targets cannot be met, or contradict each other. Its `parameters` are their names.

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> trips = {"total": "1", "per": "persons", "value": 5.5, "adjust": "theta_travel"}
    >>> found = logsum.calibrate(model, targets={"trips_a_day": trips})
    >>> round(float(found.targets.at[0, "after"]), 4)
    5.5
    """
    given = read_params(params)
    own = model_of(model, tables_in(options), "calibrate", meaning := meaning_of(given.results))
    say_adopted([own], meaning)
    wanted = read_targets(own._file.document, targets, own._file.spec.parameters)
    adjusted = list(dict.fromkeys(target.adjust for target in wanted if target.adjust))
    files = own._files + given.files + ((Path(targets).absolute(),) if isinstance(targets, str | PathLike) else ())
    command = Command(own, _spec_for(own, given, wanted, adjusted), files)
    with working("calibrate", [command], out, _FILES, options):
        if out is not None:
            _keep_estimate(Path(out))
        people = command.population()
        command.stop_if_infeasible(people)
        if not people.weights[~people.causes.infeasible].any():
            raise InputError("every person who is kept has the weight 0.")
        from logsum.api.calibrate_result import calibrated

        ratios, written = _ratios(people, command.spec, wanted, adjusted), own._file.spec.parameters
        facts = command.facts(people) | {"persons": people.causes.kept}
        result = calibrated(wanted, ratios, command.spec, written, given, facts)
    if out is not None:
        result.save(out)
    return result


def _keep_estimate(folder: Path) -> None:
    """Refuse to write over an estimate, whose file has the same name."""
    with suppress(OSError, ValueError, TypeError):
        if "calibration" not in json.loads((path := folder / "results.json").read_bytes()):
            raise InputError(f"{path} is an estimate, and would be overwritten. Choose another folder.")


def _formulas(targets: Sequence[Target]) -> dict[str, str]:
    """Return each distinct formula, with the key that it first stands under."""
    found: dict[str, str] = {}
    for target in targets:
        for key, formula in (("total", target.total), ("per", target.per)):
            if key == "total" or formula not in (None, PERSONS):
                found.setdefault(str(formula), f"{target.name}.{key}")
    return found


def _spec_for(model: Model, given: Params, targets: Sequence[Target], adjusted: Sequence[str]) -> Spec | MarkovSpec:
    """Return the model with the adjusted parameters free, and with the targets' formulas as its totals."""
    written, totals = model._file.spec, {key: formula for formula, key in _formulas(targets).items()}
    values, freed = supplied_values(given, written), [*adjusted, *given.calibrated(written)]

    def with_totals(spec: Spec | MarkovSpec) -> tuple[Spec | MarkovSpec, Mapping[str, Any]]:
        if isinstance(spec, MarkovSpec):
            return (counted := spec.with_totals(totals)), counted.totals
        days = tallied(spec, totals)
        return days, days.tally.totals if days.tally else {}

    model._with_values(values)  # a fault here is not the targets'
    try:
        free = model._with_values(values, freed)
    except InputError as error:
        fixed = listing([name for name in freed if written.parameters.by_name[name].fixed])
        raise InputError(
            *(f"targets: to be adjusted, {fixed} must be free to move. {f}" for f in error.faults)
        ) from None
    try:
        spec, nodes = with_totals(free)
    except InputError as error:
        raise InputError(*(fault.replace("total.", "targets.", 1) for fault in error.faults)) from None
    for name in adjusted:  # in a total, a parameter is a plain number, which would stay behind
        moved = free.reader.with_values({name: 1.01 * free.parameters.by_name[name].value + 1e-3})
        for key, node in with_totals(replace(free, reader=moved))[1].items():
            if node != nodes[key]:
                raise InputError(f"targets.{key}: reads {name}, which is being adjusted. Write a number in its place.")
    return spec


def _ratios(people: Population, spec: Spec | MarkovSpec, targets: Sequence[Target], adjusted: list[str]) -> Ratios:
    import numpy as np

    from logsum.policy.totals import Ratios

    formulas, parameters = _formulas(targets), spec.parameters
    place = {formula: index for index, formula in enumerate(formulas)}
    above = np.array([place[str(target.total)] for target in targets])
    below = np.array([-1 if t.per is None else -2 if t.per == PERSONS else place[str(t.per)] for t in targets])
    columns = np.array([parameters.names.index(name) for name in adjusted], int)
    return Ratios(people, parameters.theta, columns, list(formulas.values()), (above, below), _tilted(people, spec))


def _tilted(people: Population, spec: Spec | MarkovSpec) -> Callable[[Floats, Ints, Floats], Floats] | None:
    """Return the slopes of the logsum in the parameters and the totals, for a model whose totals are such slopes."""
    if not isinstance(spec, Spec):
        return None
    from logsum.dayplan.demand.travel import expect
    from logsum.dayplan.population import DayPlanPopulation

    if type(people) is not DayPlanPopulation:
        return None
    return lambda theta, persons, masses: expect(people.model, theta, persons, masses).features[: len(theta)]
