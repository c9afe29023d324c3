"""This is the function behind `logsum welfare`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.docstrings import documented
from logsum.api.meaning import meaning_of
from logsum.api.model import AnyModel, model_of, scenario_of
from logsum.api.params import Params, ParamsInput, read_params, setting_of, supplied_values
from logsum.api.running import Command, Folder, Options, as_list, say_adopted, tables_in, working
from logsum.api.values import fitted_run, values_of
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.formula.quantity import Quantity
from logsum.core.parameters import Parameters
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied
from logsum.markov.spec import MarkovSpec

if TYPE_CHECKING:
    import pandas as pd

    from logsum.api.welfare_result import Welfare
    from logsum.dayplan.population import DayPlanPopulation
    from logsum.markov.population import Starters

_FILES = ["welfare.csv", "welfare.json", "segments.csv", "travel.csv", "infeasible.csv", "tables.tex", "report.html"]


@documented
def welfare(
    base: AnyModel,
    scenario: AnyModel,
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
    """Put a scenario's effect on each person in money, with sums, intervals and the change in travel.

    A person's change is (scenario logsum - base logsum) / -money. Tables given by name serve both models, unless the
    scenario has its own.

    Parameters
    ----------
    base : Model, path or dict
        The model as things are: loaded, or a model file, its folder or its content.
    scenario : Model, path or dict
        Another whole model, or only what differs from `base`.
    money : str or float
        The utility of paying one unit in the base, such as "b_cost / person.income". It must be below 0.
    {params}
        Intervals need an estimate.
    by : str or list of str, optional
        Person columns to split the results by. "income:4" cuts a column into four classes.
    totals : dict, optional
        Trip or choice formulas by name, such as {"km": "skim.km"}. Each gets its expected sum in both models.
    ratios : dict, optional
        Formulas of the parameters by name, such as a value of time. Each gets its value and interval.
    scenario_tables : dict, optional
        Tables by name that replace the scenario's alone.
    {out}
    {options}

    Returns
    -------
    Welfare

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> toll = {"modes": {"car": {"utility": "inherited - 0.00088 * 100"}}}
    >>> loss = logsum.welfare(model, toll, money=-0.00088, totals={"tolls": "100 * (mode == 'car')"})
    >>> -loss.total > float(loss.totals.at[0, "scenario"]) > 0  # those who give up the car lose too
    True
    """
    given = read_params(params)
    first, second = _read_both(base, scenario, given, totals or {}, options, scenario_tables or {})
    price = Quantity("money", money, first.spec.reader)
    quantities = {
        name: Quantity(f"ratio.{name}", formula, first.spec.reader) for name, formula in (ratios or {}).items()
    }
    files = first.files + second.files
    with working("welfare", [first, second], out, _FILES, options):
        import numpy as np

        from logsum.api.maps import WelfareMaps
        from logsum.api.welfare_result import Welfare
        from logsum.io.segments import segment
        from logsum.policy.class_welfare import appraise
        from logsum.policy.welfare import Side, changed_pairs, match_persons

        with _named("base"):
            before = first.population()
        with _named("scenario"):
            after = second.population()
        if tabular := isinstance(first.spec, MarkovSpec):
            after = cast("Starters", after).starting_like(cast("Starters", before))
        rows, kept = match_persons(before, after), np.flatnonzero(~before.causes.infeasible)
        first.stop_if_infeasible(before)
        if not before.weights[kept].any():
            raise InputError("every person who is kept has the weight 0.")
        if run := fitted_run():
            run.compare_scenario(after, values_of(second.spec), rows)
        maps = WelfareMaps.begin(first.model, second.model, before)
        facts, rows = first.facts(before), rows[kept]
        if tabular:
            from logsum.mixture.population import units_for

            before, after, kept, rows = units_for(before, after, kept, rows, as_list(by))
        segments = segment(before.persons, as_list(by), kept, before.weights[kept], before.id_columns)
        sides = (
            Side("base", before, first.spec.parameters, kept),
            Side("scenario", after, second.spec.parameters, rows),
        )
        appraisal = appraise(*sides, segments, _covariance(given, first))
        prices, found = (
            appraisal.money(price),
            {name: appraisal.ratio(quantity) for name, quantity in quantities.items()},
        )
        day_plans = () if tabular else cast("tuple[DayPlanPopulation, ...]", (before, after))
        pairs = changed_pairs(*((own.region.zone_ids, own.open_pairs()) for own in day_plans)) if day_plans else None
        result = Welfare.of(appraisal, prices, found, pairs=pairs, money=str(money), **facts | {"model_files": files})
        result = replace(result, maps=maps.of(before, kept, result.persons))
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
    base: AnyModel,
    scenario: AnyModel,
    given: Params,
    totals: Mapping[str, str],
    options: Options,
    own_tables: Mapping[str, Any],
) -> tuple[Command, Command]:
    tables, meaning = tables_in(options), meaning_of(given.results)
    with _named("base"):
        before = model_of(base, tables, "welfare", meaning)
    with _named("scenario"):
        after = scenario_of(before, scenario, tables, own_tables, meaning)
    say_adopted([before, after], meaning)
    first, second = before._file.spec, after._file.spec
    if setting_of(first.describe()) != setting_of(second.describe()):
        raise InputError(
            f"the two models must agree, but the base has {_shown(first)} and the scenario {_shown(second)}."
        )
    known = first.parameters.by_name.keys() | second.parameters.by_name.keys()
    if unknown := [name for name in given.values if name not in known]:
        raise InputError(*(f'params: neither model has a parameter "{n}".{suggestion(str(n), known)}' for n in unknown))
    with _named("base"):
        first = before._with_values(
            supplied_values(given.only(first.parameters.by_name), first), given.calibrated(first)
        )
    with _named("scenario"):
        if given.results is not None and after._file.extends:
            _refuse_lost_values(before._file.spec.parameters, second.parameters)
        values = supplied_values(given.only(second.parameters.by_name), second)
        second = after._with_values(values, given.calibrated(second))  # free, because intervals need their slopes
    with _named("scenario"):
        _refuse_other_nests(first, second)
        second = _with_totals(second, totals)
    first = _with_totals(first, _readable_in(first, totals))
    return Command(before, first, before._files + given.files), Command(after, second, after._files)


def _refuse_lost_values(base: Parameters, scenario: Parameters) -> None:
    """Refuse a scenario's new value of a free parameter, because the estimate would replace it."""
    start = {parameter.name: parameter.value for parameter in base.free}
    if lost := [p.name for p in scenario.free if p.value != start.get(p.name, p.value)]:
        raise InputError(
            f"it changes {listing(lost)}, but the results supply every free parameter. "
            "To hold a new value, add fixed = true. To keep the estimate, leave the value out."
        )


def _refuse_other_nests(base: Spec | MarkovSpec, scenario: Spec | MarkovSpec) -> None:
    """Refuse other nests in the scenario, which alone would change the logsums. A new option may bring its own."""
    added = isinstance(base, Spec) and {m.name for m in cast("Spec", scenario).modes} - {m.name for m in base.modes}
    if bool(base.nests) == bool(scenario.nests) or (scenario.nests and (added or isinstance(base, MarkovSpec))):
        return
    from logsum.core.formula.slopes import differentiate

    nested = base if base.nests else scenario
    values = {name: parameter.value for name, parameter in nested.parameters.by_name.items()}
    if (scales := nested.scales()) and all(differentiate(own[1], lambda _: math.nan, values)[0] == 1 for own in scales):
        return
    raise InputError(
        f"it has {'no ' * (nested is base)}[nests] and the base has {'them' if nested is base else 'none'}, so their "
        "logsums differ whatever else changes. Make its `extends` name the base's file, or give both the same [nests]."
    )


def _shown(spec: Spec | MarkovSpec) -> str:
    return ", ".join(f"{key} = {value}" for key, value in setting_of(spec.describe()).items())


def _with_totals(spec: Spec | MarkovSpec, totals: Mapping[str, str]) -> Spec | MarkovSpec:
    return tallied(spec, totals) if isinstance(spec, Spec) else spec.with_totals(totals)


def _readable_in(base: Spec | MarkovSpec, totals: Mapping[str, str]) -> dict[str, str]:
    """Keep the totals that the base can read. One that uses the scenario's own names has no value there."""
    readable = {}
    for name, formula in totals.items():
        with Faults().catch():
            _with_totals(base, {name: formula})
            readable[name] = formula
    return readable


def _covariance(given: Params, command: Command) -> pd.DataFrame | None:
    from logsum.api.stored import Stored

    if not (given.results or {}).get("covariance"):
        return None
    weighted = bool(command.spec.weight or command.spec.cluster)
    return Stored("params", given).leading_covariance(weighted)
