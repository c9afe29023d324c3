"""This module reads the [parameters] table, which holds single parameters and curves."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.clock import parse_clock
from logsum.core.errors import Faults, InputError, suggestion
from logsum.core.limits import MOST_PARAMETERS
from logsum.core.section import Section, is_number


@dataclass(frozen=True)
class Parameter:
    name: str
    value: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    fixed: bool = False


@dataclass(frozen=True)
class Curve:
    knots: tuple[float, ...]
    names: tuple[str, ...]
    clock: bool = False  # its knots are clock times


@dataclass(frozen=True)
class Parameters:
    """This holds every parameter by name. A vector `theta` holds the free ones, in this order."""

    by_name: Mapping[str, Parameter]
    curves: Mapping[str, Curve]

    @cached_property
    def free(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.by_name.values() if not parameter.fixed)

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.free]

    @property
    def theta(self) -> Floats:
        return np.array([parameter.value for parameter in self.free], float)

    def theta_at(self, values: Mapping[str, float]) -> Floats:
        """Return `theta`, with these values for the parameters that they name."""
        return np.array([values.get(parameter.name, parameter.value) for parameter in self.free], float)

    @property
    def bounds(self) -> Floats:
        """Return the bounds, as [lower or upper, free parameter]."""
        return np.array([(parameter.lower, parameter.upper) for parameter in self.free], float).reshape(-1, 2).T

    def with_values(self, values: Mapping[str, object], faults: Faults, freed: Collection[str] = ()) -> "Parameters":
        changed = {name: replace(p, fixed=False) if name in freed else p for name, p in self.by_name.items()}
        for name, value in values.items():
            if name not in changed:
                faults.add(f'params: the model has no parameter "{name}".{suggestion(str(name), changed)}')
            elif not is_number(value):
                faults.add(f"params: {name} must be a finite number, not {value!r}.")
            else:
                changed[name] = replace(changed[name], value=float(value))  # type: ignore[arg-type]
        return Parameters(changed, self.curves)


def read_parameters(table: Section) -> Parameters:
    parameters: list[Parameter] = []
    curves = {}
    knots = (entry.get("knots") if isinstance(entry, Mapping) else None for entry in table.content.values())
    if (count := sum(len(own) if isinstance(own, list | tuple) else 1 for own in knots)) > MOST_PARAMETERS:
        raise InputError(f"parameters: there are {count:,}, knots included, and the most is {MOST_PARAMETERS:,}.")
    for name in table:
        if not isinstance(table.content[name], Mapping):
            parameters.append(Parameter(name, table.number(name, 0.0)))
            continue
        entry = table.section(name).expect(["value", "lower", "upper", "fixed", "knots"])
        lower, upper = entry.number("lower", -math.inf), entry.number("upper", math.inf)
        if lower >= upper:
            entry.fault("lower", f"{lower:g} must be below upper, {upper:g}. To hold a value, write fixed = true.")
        if "knots" not in entry:
            parameters.append(Parameter(name, entry.number("value", 0.0), lower, upper, entry.flag("fixed")))
            continue
        curves[name] = Curve((), ())  # a faulty curve is still a known name
        with table.faults.catch(entry.path):
            curves[name], points = _read_curve(name, entry, lower, upper)
            parameters += points
    return Parameters({parameter.name: parameter for parameter in parameters}, curves)


def _read_curve(name: str, entry: Section, lower: float, upper: float) -> tuple[Curve, list[Parameter]]:
    def position(knot: str | float) -> float:
        return parse_clock(knot) if isinstance(knot, str) else float(knot)

    written = entry.values("knots")
    knots = tuple(map(position, written))
    if not knots or any(a >= b for a, b in pairwise(knots)):
        raise InputError("knots must be a list of rising clock times or numbers.")
    values = entry.values("value") or (0.0,)
    if not isinstance(entry.content.get("value"), list | tuple):
        values *= len(knots)
    if len(values) != len(knots) or not all(map(is_number, values)):
        raise InputError(f"value must be one number, or one for each of the {len(knots)} knots.")
    if isinstance(entry.content.get("fixed"), bool):
        fixed = set(knots) if entry.flag("fixed") else set()
    else:
        fixed = set(map(position, entry.values("fixed")))
        if strays := [knot for knot in entry.values("fixed") if position(knot) not in knots]:
            raise InputError(f"fixed names {strays[0]!r}, which is not one of the knots.")
    names = tuple(f"{name}[{knot}]" for knot in written)
    points = zip(names, values, knots, strict=True)
    curve = Curve(knots, names, all(isinstance(knot, str) for knot in written))
    return curve, [Parameter(n, float(value), lower, upper, knot in fixed) for n, value, knot in points]
