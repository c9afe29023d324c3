"""A tally counts trips by hour and period, their lengths, and totals of trip formulas, beside the logsums."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from logsum.core.errors import Faults
from logsum.core.formula.tree import ZERO, Term, substitute, text
from logsum.core.parameters import Parameter, Parameters
from logsum.core.section import Section
from logsum.dayplan.inputs.periods import read_periods
from logsum.dayplan.inputs.spec import TRIP_READS, Spec, Tally, check_variables

_TOTAL_READS = (*TRIP_READS, "mode")
_LENGTH_READS = ("skim.*", "origin", "destination", "origin.*", "destination.*", "time")


def tallied(
    spec: Spec,
    totals: Mapping[str, Any] | None = None,
    length: Any = None,
    periods: Mapping[str, Any] | None = None,
) -> Spec:
    """Add a tally to a model. `periods` are those of the matrices, as name = when it begins."""
    faults = Faults()
    formulas = spec.reader
    asked = Section({"total": totals or {}, "length": length, "periods": periods or {}}, "", faults)
    table = asked.section("total")
    tally = Tally(
        totals={name: formulas.number(table, name, _TOTAL_READS) for name in table},
        length=None if length is None else formulas.number(asked, "length", _LENGTH_READS),
        periods=read_periods(asked.section("periods"), spec.day),
    )
    for name, node in tally.totals.items():
        check_variables(spec, f"total.{name}", node, faults)
    faults.raise_any()
    return replace(spec, tally=tally)


def with_totals(spec: Spec) -> Spec:
    """Make each total the feature of a parameter that stays at 0. The logsum's slope in it is then the total."""
    totals = {f"total {name}": node for name, node in spec.tally.totals.items()} if spec.tally else {}
    modes = []
    for mode in spec.modes:
        terms = (Term(name, substitute(node, {"mode": text(mode.name)})) for name, node in totals.items())
        modes.append(replace(mode, utility=(*mode.utility, *(term for term in terms if term.feature != ZERO))))
    by_name = {**spec.parameters.by_name, **{name: Parameter(name) for name in totals}}
    return replace(spec, modes=tuple(modes), parameters=Parameters(by_name, spec.parameters.curves))
