"""This is the function behind `logsum check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, running
from logsum.io.output import write_files

if TYPE_CHECKING:
    from logsum.api.check_result import Check


@documented
def check(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    out: Folder | None = None,
    strict: bool = False,
    **options: Unpack[Options],
) -> Check:
    """Check a model and its data, and match each diary to the plan that will be scored.

    Parameters
    ----------
    {model}
    {params}
    {out}
    strict : bool, default False
        Infeasible days are part of the result. With `strict` they raise as in `estimate`, once `out` is written.
    {options}

    Returns
    -------
    Check
        The plans, the infeasible days with their causes and the lines that would admit them, and the time and
        memory to expect.

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> checked = logsum.check(model)
    >>> checked.persons, checked.dropped
    (200, 0)
    """
    with running("check", model, params, out, ["plans.csv", "infeasible.csv", "report.html"], options) as command:
        from logsum.api.check_result import Check
        from logsum.policy.diagnostics import kept_and_dropped
        from logsum.run.speed import slowness

        observed = command.observed()
        if forecast := observed.forecast() if observed.causes.kept else None:
            forecast = forecast._replace(seconds=forecast.seconds * slowness())
        result = Check(
            plans=observed.plans(),
            persons=observed.causes.kept,
            forecast=forecast,
            kept_and_dropped=kept_and_dropped(observed) if observed.causes.kept else None,
            **_remedies(observed),
            ends=getattr(observed, "ends", ()),
            **command.facts(observed),
        )
    written = {} if out is None else write_files(Path(out), result.files(), result.model_files)
    if strict:
        command.stop_if_infeasible(observed, written.get("infeasible.csv"))
    return result


def _remedies(observed: Any) -> dict[str, Any]:
    """Return the result's fields on keeping more days. Only diaries have them."""
    if not observed.causes.found or not hasattr(observed, "diaries"):
        return {}
    from logsum.dayplan.diaries.remedies import find_remedies

    region = getattr(observed, "base", observed).region  # classes and random terms do not change what is feasible
    found = find_remedies(region, observed.diaries, observed.causes)
    return {"remedies": found.table, "lines": found.toml, "admitted": found.admitted}
