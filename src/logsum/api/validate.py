"""This is the function behind `logsum validate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Unpack

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, as_list, check_seed, running
from logsum.core.errors import InputError
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied

if TYPE_CHECKING:
    from logsum.api.validate_result import Validation

_FILES = ["validation.csv", "validation.json", "infeasible.csv", "tables.tex", "report.html"]


@documented
def validate(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    by: str | Sequence[str] = (),
    length: str = "time",
    holdout: float = 0.2,
    seed: int = 0,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Validation:
    """Set the diaries and their scored plans beside the model's expectation, and rank the misfits.

    Parameters
    ----------
    {model}
    {params}
    {out}
    by : str or list of str, optional
        Person columns to split the results by. "income:4" cuts a column into four classes.
    length : str, default "time"
        The formula of a trip's length, such as "skim.km".
    holdout : float, default 0.2
        This share of the persons is scored at an estimate made without them. 0 skips that estimate.
    seed : int, default 0
        It chooses those persons, and draws the days for measures that have no exact expectation.
    {options}

    Returns
    -------
    Validation

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> found = logsum.validate(model, by="has_car", holdout=0)
    >>> found.measures["by"].unique().tolist()
    ['all', 'has_car']
    """
    check_seed(seed)
    if not (isinstance(holdout, Real) and 0 <= holdout < 1):
        raise InputError(f"holdout must be a share from 0 to below 1, such as 0.2, not {holdout}.")
    with running("validate", model, params, out, _FILES, options, seed=seed) as command:
        if isinstance(command.spec, Spec):
            command = replace(command, spec=tallied(command.spec, length=length))
        import numpy as np

        from logsum.api.maps import ValidationMaps, places_of
        from logsum.api.validate_result import Validation
        from logsum.io.segments import segment
        from logsum.policy.diagnostics import kept_and_dropped, null_values
        from logsum.policy.validation import hold_out, side_by_side, worst_misfits

        observed, parameters = command.observed(), command.spec.parameters
        command.stop_if_infeasible(observed, "`logsum check`")
        if not observed.weights[~observed.causes.infeasible].any():
            raise InputError("every day that is kept has the weight 0.")
        if hasattr(observed, "segments"):  # a table model's go by observation
            segments = observed.segments(as_list(by))
            cell = segments.cell
        else:
            present, cell = np.flatnonzero(observed.weights > 0), np.zeros(len(observed.weights), np.int64)
            segments = segment(observed.persons, as_list(by), present, observed.weights[present], observed.id_columns)
            cell[present] = segments.cell
        maps = ValidationMaps(places_of(command.model, observed))
        described, counts = observed.count_all(parameters.theta, cell, segments.cells, seed)
        measures = side_by_side(described, counts, segments)
        held_out, note = hold_out(observed, parameters, null_values(parameters, command.spec.scales()), holdout, seed)
        result = Validation(
            measures=measures,
            misfits=worst_misfits(measures),
            maps=maps.of(observed, counts),
            held_out=held_out,
            held_out_note=note,
            length=length if isinstance(command.spec, Spec) else None,
            persons=observed.causes.kept,
            kept_and_dropped=kept_and_dropped(observed),
            **command.facts(observed),
        )
    if out is not None:
        result.save(out)
    return result
