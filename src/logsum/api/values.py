"""This module sets up `values="fitted"` for one call of a public function."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import TYPE_CHECKING, Any

from logsum.core.checks import whole_number
from logsum.core.errors import InputError, suggestion
from logsum.dayplan.inputs.spec import Spec

if TYPE_CHECKING:
    from logsum.dayplan.fitting.run import FittedRun

OPTIONS = ("values", "landmarks", "tolerance")
_KINDS = ("exact", "fitted")
_run: ContextVar[FittedRun | None] = ContextVar("fitted run", default=None)


def fitted_run() -> FittedRun | None:
    """Return this call's landmarks and errors, or None if its values are exact."""
    return _run.get()


def values_of(spec: Any) -> dict[str, float]:
    """Return the free parameters' values by name."""
    return {parameter.name: parameter.value for parameter in spec.parameters.free}


@contextmanager
def using_values(command: str, specs: Sequence[Any], options: Mapping[str, Any], seed: int) -> Iterator[None]:
    """Check the options on values, and have every model that is built meanwhile follow them."""
    kind, landmarks, tolerance = options.get("values", "exact"), options.get("landmarks"), options.get("tolerance")
    if kind not in _KINDS:
        raise InputError(f'values must be "exact" or "fitted", not "{kind}".{suggestion(str(kind), _KINDS)}')
    if kind == "exact":
        if given := [name for name in OPTIONS[1:] if options.get(name) is not None]:
            raise InputError(f"{given[0]} is a setting of fitted values. Add --values fitted, or leave it out.")
        yield
        return
    if not all(isinstance(spec, Spec) for spec in specs):
        raise InputError("values: a table model has no zones to fit values at. It is always solved exactly.")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < float(tolerance) < math.inf):
        raise InputError(f"tolerance must be a number above 0, such as 0.01 for 1%, not {tolerance!r}.")
    from logsum.dayplan.fitting.run import FittedRun
    from logsum.dayplan.sweep.landmarks import solving_at

    landmarks = None if landmarks is None else whole_number("landmarks", landmarks)
    token = _run.set(run := FittedRun(command, landmarks, None if tolerance is None else float(tolerance), int(seed)))
    try:
        with solving_at(run.neighbourhoods):
            yield
    finally:
        _run.reset(token)
