"""This is the function behind `logsum check`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.docstrings import documented
from logsum.api.model import AnyModel
from logsum.api.params import ParamsInput
from logsum.api.running import Folder, Options, running
from logsum.api.values import OPTIONS, fitted_run, using_values, values_of
from logsum.dayplan.inputs.spec import Spec
from logsum.io.output import write_files

if TYPE_CHECKING:
    from logsum.api.check_result import Check
    from logsum.core.problem import Forecast, Observed

_FEW_ZONES = 150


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
    asked = {name: cast(dict[str, Any], options).pop(name) for name in OPTIONS if name in options}
    with running("check", model, params, out, ["plans.csv", "infeasible.csv", "report.html"], options) as command:
        from logsum.api.check_result import Check
        from logsum.policy.diagnostics import kept_and_dropped

        observed = command.observed()
        result = Check(
            plans=observed.plans(),
            persons=observed.causes.kept,
            forecast=_forecast(observed) if observed.causes.kept else None,
            fitted_forecast=_fitted_forecast(command.spec, observed, asked),
            kept_and_dropped=kept_and_dropped(observed) if observed.causes.kept else None,
            **_remedies(observed),
            ends=getattr(observed, "ends", ()),
            **command.facts(observed),
        )
    written = {} if out is None else write_files(Path(out), result.files(), result.model_files)
    if strict:
        command.stop_if_infeasible(observed, written.get("infeasible.csv"))
    return result


def _forecast(observed: Observed) -> Forecast:
    from logsum.run.speed import slowness

    forecast = observed.forecast()
    return forecast._replace(seconds=forecast.seconds * slowness())


def _fitted_forecast(spec: Any, observed: Any, asked: dict[str, Any]) -> Forecast | None:
    """Predict an estimate with fitted values. Return None where that would solve all zones anyway."""
    if isinstance(spec, Spec) and len(observed.region.zone_ids) > _FEW_ZONES:
        asked = asked | {"values": "fitted"}
    with using_values("estimate", [spec], asked, 0):
        if run := fitted_run():
            run.prepare(observed, values_of(spec))
        return _forecast(observed) if run and not run.exact else None


def _remedies(observed: Any) -> dict[str, Any]:
    """Return the result's fields on keeping more days. Only diaries have them."""
    if not observed.causes.found or not hasattr(observed, "diaries"):
        return {}
    from logsum.dayplan.diaries.remedies import find_remedies

    region = observed.region  # classes and random terms do not change what is feasible
    found = find_remedies(region, observed.diaries, observed.causes)
    return {"remedies": found.table, "lines": found.toml, "admitted": found.admitted}
