"""The function behind `logsum welfare`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.loading import ModelInput, Params, ParamsInput, read_document, read_model, read_params
from logsum.api.running import Folder, Options, Run, as_list, prepare, working
from logsum.core.errors import Faults, InputError, suggestion
from logsum.core.formula.quantity import Quantity
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied
from logsum.markov.spec import MarkovSpec

if TYPE_CHECKING:
    import pandas as pd

    from logsum.api.welfare_result import Welfare

_FILES = ["welfare.csv", "welfare.json", "segments.csv", "travel.csv", "infeasible.csv", "tables.tex", "report.html"]


def welfare(
    base: ModelInput,
    scenario: ModelInput,
    *,
    money: str | float,
    params: ParamsInput = None,
    by: str | Sequence[str] = (),
    totals: Mapping[str, str] | None = None,
    ratios: Mapping[str, str] | None = None,
    scenario_tables: Mapping[str, Any] | None = None,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Welfare:
    """Each person's change in logsum, in money, with sums, intervals, and the change in travel.

    `scenario` is a whole model, or only what differs from `base`. `money` is the utility of paying one unit in the
    base. Intervals need an estimate as `params`. `by` names person columns. `totals` are trip formulas and `ratios`
    formulas of the parameters, each by name. Tables given here serve both models, unless the scenario names its own
    or has them in `scenario_tables`.
    """
    given = read_params(params)
    first, second = _read_both(base, scenario, given, totals or {}, options, scenario_tables or {})
    price = Quantity("money", money, first.spec.reader)
    quantities = {
        name: Quantity(f"ratio.{name}", formula, first.spec.reader) for name, formula in (ratios or {}).items()
    }
    files = first.files + second.files
    with working("welfare", out, _FILES, files, options):
        import numpy as np

        from logsum.api.welfare_result import Welfare
        from logsum.io.segments import segment
        from logsum.policy.welfare import Appraisal, Side, match_persons

        with _named("base"):
            before = first.population()
        with _named("scenario"):
            after = second.population()
        rows, kept = match_persons(before, after), np.flatnonzero(~before.causes.infeasible)
        first.stop_if_infeasible(before)
        if not before.weights[kept].any():
            raise InputError("every person who is kept has the weight 0.")
        segments = segment(before.persons, as_list(by), kept, before.weights[kept], before.id_columns)
        sides = (
            Side("base", before, first.spec.parameters, kept),
            Side("scenario", after, second.spec.parameters, rows[kept]),
        )
        appraisal = Appraisal(*sides, segments, _covariance(given, first))
        prices, found = (
            appraisal.money(price),
            {name: appraisal.ratio(quantity) for name, quantity in quantities.items()},
        )
        result = Welfare.of(appraisal, prices, found, money=str(money), **first.facts(before) | {"model_files": files})
    if out is not None:
        result.save(Path(out))
    return result


@contextmanager
def _named(which: str) -> Iterator[None]:
    faults = Faults()
    with faults.catch(which):
        yield
    faults.raise_any()


def _read_both(
    base: ModelInput,
    scenario: ModelInput,
    given: Params,
    totals: Mapping[str, str],
    options: Options,
    own_tables: Mapping[str, Any],
) -> tuple[Run, Run]:
    estimated = ((given.results or {}).get("covariance") or {}).get("names", ())
    files = []
    for which, model in (("base", base), ("scenario", scenario)):
        with _named(which):
            document, paths = read_document(model, base if which == "scenario" else None)
            names = read_model(document, None).spec.parameters.by_name
            own = replace(given, values={name: value for name, value in given.values.items() if name in names})
            file = read_model(document, own, estimated)
            files.append(replace(file, files=file.files + tuple(path.absolute() for path in paths)))
    first, second = (file.spec for file in files)
    known = first.parameters.by_name.keys() | second.parameters.by_name.keys()
    if unknown := [name for name in given.values if name not in known]:
        raise InputError(*(f'params: neither model has a parameter "{n}".{suggestion(str(n), known)}' for n in unknown))
    if first.describe() != second.describe():
        raise InputError(
            f"the two models must agree, but the base has {_shown(first)} and the scenario {_shown(second)}."
        )
    if isinstance(first, Spec) and isinstance(second, Spec):
        with _named("scenario"):
            second = tallied(second, totals)
        files = [replace(files[0], spec=tallied(first, _readable_in(first, totals))), replace(files[1], spec=second)]
    elif totals:
        raise InputError("total: a table model has no trips to sum a formula over.")
    kept = {
        key: v
        for key, v in options.items()
        if key not in first.sources or first.sources[key].paths == second.sources[key].paths
    }
    return prepare("welfare", files[0], options), prepare("welfare", files[1], cast(Options, kept | dict(own_tables)))


def _shown(spec: Spec | MarkovSpec) -> str:
    setting = spec.describe()
    return "; ".join(
        f"[{table}] " + ", ".join(f"{key} = {v}" for key, v in own.items()) for table, own in setting.items()
    )


def _readable_in(base: Spec, totals: Mapping[str, str]) -> dict[str, str]:
    """A total that uses the scenario's own names has no value in the base."""
    readable = {}
    for name, formula in totals.items():
        with Faults().catch():
            tallied(base, {name: formula})
            readable[name] = formula
    return readable


def _covariance(given: Params, run: Run) -> pd.DataFrame | None:
    from logsum.api.stored import Stored

    if not (given.results or {}).get("covariance"):
        return None
    weighted = isinstance(run.spec, Spec) and bool(run.spec.weight or run.spec.cluster)
    return Stored("params", given).leading_covariance(weighted)
