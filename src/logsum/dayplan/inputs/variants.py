"""These functions change a day-plan model as elasticities need: they scale columns, close a mode, and count travel."""

import re
from collections.abc import Collection
from dataclasses import replace

from logsum.core.errors import InputError, suggestion
from logsum.core.formula.tree import ONE, ZERO, Node, apply, number, substitute, text, variable, variables
from logsum.dayplan.inputs.spec import Spec, Tally
from logsum.dayplan.inputs.tally import with_totals

COLUMN_TABLES = ("skim", "person", "zone", "origin", "destination")
_DISTANCE = re.compile(r"skim\.(.*_)?(km|dist|distance|miles|length)(_.*)?", re.IGNORECASE)


def _read_by(spec: Spec) -> list[str]:
    return variables(*(node for _, node in spec.formulas()))


def usual_variables(spec: Spec) -> list[str]:
    """List each mode's time, and the skims that the modes' utilities read."""
    read = variables(*(term.feature for mode in spec.modes for term in mode.utility))
    return [*(f"modes.{mode.name}.time" for mode in spec.modes), *(name for name in read if name.startswith("skim."))]


def usual_length(spec: Spec) -> str:
    """Name the model's one skim that is called like a distance, or else the travel time."""
    found = list(filter(_DISTANCE.fullmatch, _read_by(spec)))
    return found[0] if len(found) == 1 else "time"


def readings_of(spec: Spec, name: str) -> list[str]:
    """List the variables by which formulas read a column. A zone's is also read at a trip's origin and destination."""
    table, _, column = name.partition(".")
    read = [own for own in _read_by(spec) if own.partition(".")[0] in COLUMN_TABLES and "." in own]
    tables = ("zone", "origin", "destination") if table == "zone" else (table,)
    if not (found := [own for own in read if own in [f"{prefix}.{column}" for prefix in tables]]):
        raise InputError(f"no formula of the model reads {name}.{suggestion(name, read)}")
    if name in variables(*(activity.at for activity in spec.activities if activity.at)):
        raise InputError(f"{name} chooses a zone, so it has no size to change.")
    source, own = ("persons", name) if table == "person" else ("zones", f"zone.{column}")
    for derived, formula in spec.sources[source].derive.items() if table != "skim" else ():
        if derived != column and own in variables(formula):
            raise InputError(
                f"the column {derived} is derived from {name}, and would not change with it. "
                f"Move its formula from [data.derive.{source}] to [define]."
            )
    return found


def with_scaled(spec: Spec, names: Collection[str], factor: float) -> Spec:
    """Multiply these variables by `factor`, in every formula that reads them."""
    from logsum.io.comparisons import respelt

    # In two steps, or the variable within each product would be replaced again.
    marked = respelt(spec, {variable(name): Node("scaled", value=name) for name in names})
    products = {Node("scaled", value=name): apply("*", number(factor), variable(name)) for name in names}
    return replace(respelt(marked, products), sources=spec.sources)


def with_closed(spec: Spec, name: str) -> Spec:
    """Make a mode unavailable to everyone."""
    return replace(spec, modes=tuple(replace(m, available=ZERO) if m.name == name else m for m in spec.modes))


def counting_travel(spec: Spec, base: Spec, length: Node) -> Spec:
    """Add parameters at 0, in which the logsum's slopes are the trips by each mode, and then their summed lengths.

    A length that reads `time` takes that of `base`, so that it measures the same in every variant.
    """
    totals = {}
    for measure, size in (("trips", ONE), ("distance", length)):
        for mode in base.modes:
            is_own = apply("==", variable("mode"), text(mode.name))
            totals[f"{measure} by {mode.name}"] = apply("if", is_own, substitute(size, {"time": mode.time}), ZERO)
    return replace(with_totals(replace(spec, tally=Tally(totals, None, {}))), tally=None)
