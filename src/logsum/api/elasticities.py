"""This is the function behind `logsum elasticities`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack, cast

from logsum.api.docstrings import documented
from logsum.api.loading import spec_of
from logsum.api.model import AnyModel, Model
from logsum.api.params import ParamsInput, read_params
from logsum.api.running import Command, Folder, Options, as_list, running
from logsum.api.scenario import extended
from logsum.core.errors import Faults, InputError, suggestion
from logsum.dayplan.inputs import variants
from logsum.dayplan.inputs.spec import Spec
from logsum.dayplan.inputs.tally import tallied
from logsum.io.inputs import CachedInputs
from logsum.run.progress import describe

if TYPE_CHECKING:
    from logsum.api.elasticities_result import Elasticities
    from logsum.core.problem import Population

_FILES = ["elasticities.csv", "diversion.csv", "elasticities.json", "infeasible.csv", "tables.tex", "report.html"]
_QUANTITIES = {  # the keys whose formulas have a size
    "modes": ("time", "utility"),
    "activities": ("on_start", "per_minute", "min_duration", "max_duration"),
}


@documented
def elasticities(
    model: AnyModel,
    *,
    params: ParamsInput = None,
    to: str | Sequence[str] | None = None,
    close: str | Sequence[str] | None = None,
    length: str | None = None,
    change: float = 0.1,
    out: Folder | None = None,
    **options: Unpack[Options],
) -> Elasticities:
    """Find how the trips and the distance by each mode respond to a variable, and where a closed mode's trips go.

    Every figure is an exact expectation over whole days, so none has simulation noise. Without `to` and `close`, it
    varies each mode's time and each skim that a utility reads, and closes each mode in turn.

    Parameters
    ----------
    {model}
    {params}
        Intervals need an estimate.
    to : str or list of str, optional
        What to vary: a column such as "skim.fare" or "person.income", a name under [define], or the key of a formula
        such as "modes.bus.time". Names that are joined by commas change together.
    close : str or list of str, optional
        The modes to close, one at a time.
    length : str, optional
        The formula of a trip's distance. By default it is the model's one skim that is named like a distance, such as
        "skim.km", or else "time".
    change : float, default 0.1
        Each variable is multiplied by 1 + `change`, and divided by it. The elasticity is that of the arc between them.
    {out}
    {options}

    Returns
    -------
    Elasticities

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> found = logsum.elasticities(model, to="skim.car_cost")
    >>> bool(found.matrix("trips").at["skim.car_cost", "car"] < 0)
    True
    """
    if not (isinstance(change, Real) and 1e-6 <= change <= 1):
        raise InputError(f"change must be a share from 0.000001 to 1, such as 0.1, not {change}.")
    given, factor = read_params(params), 1 + float(change)
    with running("elasticities", model, params, out, _FILES, options) as command:
        if not isinstance(spec := command.spec, Spec):
            raise InputError(
                "elasticities are of trips by mode, so they need a day-plan model. For a table model, give the change "
                "to `logsum welfare` as a scenario, with a --total for each action."
            )
        modes, length = [mode.name for mode in spec.modes], length or variants.usual_length(spec)
        if to is None and close is None:
            to, close = variants.usual_variables(spec), modes
        build, closed, faults = _Variants(command, spec, length), as_list(close or ()), Faults()
        changed = {}
        for name in as_list(to or ()):
            with faults.catch("to"):
                changed[name] = build.scaled(name, factor), build.scaled(name, 1 / factor)
        for name in (name for name in closed if name not in modes):
            faults.add(f'close: there is no mode "{name}".{suggestion(str(name), modes)}')
        faults.raise_any()
        import pandas as pd

        from logsum.api.elasticities_result import Elasticities
        from logsum.api.stored import Stored
        from logsum.policy.elasticities import Demand

        base = build.population(spec)
        command.stop_if_infeasible(base)
        if not base.weights[~base.causes.infeasible].any():
            raise InputError("every person who is kept has the weight 0.")
        covariance = None
        if (given.results or {}).get("covariance") and spec.parameters.free:
            covariance = Stored("params", given).leading_covariance(bool(spec.weight or spec.cluster))
        demand = Demand(base, modes, pd.Series(spec.parameters.theta, spec.parameters.names))
        responses, left_out, diversions = {}, {}, {}
        for name, pair in changed.items():
            describe(name)
            with faults.catch(f"with a change in {name}"):
                sides = [build.population(own) for own in pair]
                able = demand.kept & ~sides[0].causes.infeasible & ~sides[1].causes.infeasible
                if not able.any():
                    raise InputError("nobody has a feasible day on both sides of it. Try a smaller change.")
                up, down = (demand.totals(side, able, covariance is not None) for side in sides)
                responses[name] = demand.elasticities(up, down, factor, covariance)
                left_out[name] = int((demand.kept & ~able).sum())
            faults.raise_any()
        for name in closed:
            describe(f"without {name}")
            diversions[name] = demand.diversion(name, build.population(variants.with_closed(spec, name)))
        facts = {"length": length, "change": float(change), "persons": base.causes.kept, **command.facts(base)}
        result = Elasticities.of(responses, left_out, diversions, **facts)
    if out is not None:
        result.save(out)
    return result


class _Variants:
    """This builds changed copies of a model, which read its tables once between them."""

    def __init__(self, command: Command, spec: Spec, length: str) -> None:
        self.spec, self.file, inputs = spec, command.model._file, command.model._inputs
        self.inputs = inputs if isinstance(inputs, CachedInputs) else CachedInputs(inputs)
        self.measured = tallied(spec, length=length)
        self.formulas = dict(_formula_paths(self.file.document))

    def scaled(self, names: str, factor: float) -> Spec:
        """Multiply each of the formulas and columns that `names` lists."""
        document, columns = self.file.document, []
        for name in as_list([part.strip().removeprefix("define.") for part in str(names).split(",")]):
            if name in self.formulas:
                change: Any = f"inherited * {factor!r}"
                for key in reversed(self.formulas[name]):
                    change = {key: change}
                document = extended(document, change)
            elif "." in name and name.partition(".")[0] in variants.COLUMN_TABLES:
                columns += variants.readings_of(self.spec, name)
            else:
                raise InputError(
                    f'"{name}" is no column such as skim.fare, no name under [define], and no formula such as '
                    f"modes.{self.spec.modes[0].name}.time.{suggestion(name, self.formulas)}"
                )
        spec = self.spec
        if document is not self.file.document:
            values = {name: parameter.value for name, parameter in spec.parameters.by_name.items()}
            spec = cast("Spec", spec_of(document, values, spec.parameters.names))
        return variants.with_scaled(spec, columns, factor)

    def population(self, spec: Spec) -> Population:
        """Build it on a Model of its own, because a Model knows what it has built by the parameters alone."""
        assert self.measured.tally is not None and self.measured.tally.length is not None
        try:
            counting = variants.counting_travel(spec, self.spec, self.measured.tally.length)
            return Model(self.file, self.inputs)._population(counting)
        except InputError as error:
            Model(self.file, self.inputs)._population(spec)  # raises, if the fault is the model's own
            raise InputError(*(f"length: {fault.partition(': ')[2]}" for fault in error.faults[:1])) from None


def _formula_paths(document: Mapping[str, Any]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the name of each formula that can be scaled, with the keys that lead to it."""
    yield from ((name, ("define", name)) for name in document.get("define", {}))
    for table, keys in _QUANTITIES.items():
        for name, entry in document.get(table, {}).items():
            yield from ((f"{table}.{name}.{key}", (table, name, key)) for key in keys if key in entry)
