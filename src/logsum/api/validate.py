"""The function behind `logsum validate`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Unpack

from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, as_list, check_seed, running
from logsum.core.errors import InputError
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied

if TYPE_CHECKING:
    from logsum.api.validate_result import Validation

_FILES = ["validation.csv", "validation.json", "infeasible.csv", "tables.tex", "report.html"]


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
    """The diaries, the scored plans and the model's expectation side by side, for everyone and `by` person columns.

    `length` is the formula of a trip's length, such as "skim.km". The share `holdout` of the persons is scored at an
    estimate made without them.
    """
    check_seed(seed)
    if not (isinstance(holdout, Real) and 0 <= holdout < 1):
        raise InputError(f"holdout must be a share from 0 to below 1, such as 0.2, not {holdout}.")
    with running("validate", model, params, out, _FILES, options) as command:
        if isinstance(command.spec, Spec):
            command = replace(command, spec=tallied(command.spec, length=length))
        import numpy as np

        from logsum.api.validate_result import Validation
        from logsum.io.segments import segment
        from logsum.policy.diagnostics import kept_and_dropped
        from logsum.policy.validation import hold_out, side_by_side

        observed, parameters = command.observed(), command.spec.parameters
        command.stop_if_infeasible(observed, "`logsum check`")
        if not observed.weights[~observed.causes.infeasible].any():
            raise InputError("every day that is kept has the weight 0.")
        everyone = np.arange(len(observed.person_ids))
        segments = segment(observed.persons, as_list(by), everyone, observed.weights, observed.id_columns)
        measures = side_by_side(*observed.count_all(parameters.theta, segments.cell, segments.cells, seed), segments)
        held_out, note = hold_out(observed, parameters, holdout, seed)
        result = Validation(
            measures=measures,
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
