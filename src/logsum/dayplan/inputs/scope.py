"""This module gives the values of a formula's variables, at given persons, zones and times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Floats, Ints
from logsum.core.formula.slopes import Sloped, differentiate
from logsum.core.formula.text import text_code
from logsum.core.formula.tree import Node, evaluate, variables
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import Mode

_AXES = {
    "person": "person", "limit": "person", "origin": "pair", "destination": "pair", "skim": "pair", "zone": "zone",
    "t": "step", "duration": "age", "lasted": "age", "tour": "tour", "done": "state", "count": "state",
}  # fmt: skip


@dataclass(frozen=True)
class Scope:
    """These index arrays broadcast against each other, as rows of a table or as the axes of a grid.

    Beside the model file's variables it knows two of the engine's own: `limit.NAME.ACTIVITY` (see `Limits`),
    and `lasted`, the steps of a stay if it ends after this one.
    """

    region: Region
    person: Any = None
    step: Any = None
    midpoint: bool = False  # `t` is the middle of the step, not its start
    zone: Any = None
    age: Any = None
    tour: Any = None
    counts: Any = None  # [activity, ...] of the stays that have ended
    mode: Mode | None = None
    origin: Any = None
    destination: Any = None
    purpose: Any = None
    previous: Any = None  # the activity left

    def value(self, node: Node, known: dict[Node, Floats] | None = None) -> Floats:
        return evaluate(node, self._lookup, known)

    def sloped(self, node: Node, values: Mapping[str, float], known: dict[Node, Floats] | None = None) -> Sloped:
        """Return the value with the free parameters at `values`, and its slopes in them."""
        return differentiate(node, self._lookup, values, known)

    def _lookup(self, name: str) -> Any:
        region, spec = self.region, self.region.spec
        table, _, column = name.partition(".")
        match table:
            case "person":
                return region.person_columns[column][self.person]
            case "zone" | "origin" | "destination":
                return region.zone_columns[column][getattr(self, table)]
            case "skim":
                skim, size = region.skims[column], len(region.zone_ids)
                first = size * skim.variant_at[self.step] if len(skim.matrices) > 1 else 0
                cells = (first + self.origin) * size + self.destination
                return skim.matrices.reshape(-1).take(cells).astype(float, copy=False)
            case "t":
                return spec.day.time_at(self.step + 0.5 * self.midpoint)
            case "duration":
                return (self.age + 0.5) * spec.day.step
            case "lasted":
                return self.age + 1.0
            case "tour":
                return np.array([text_code(tour) for tour in spec.tours])[self.tour]
            case "purpose" | "previous":
                return np.array([text_code(activity.name) for activity in spec.activities])[getattr(self, table)]
            case "done" | "count":
                counts = self.counts[[activity.name for activity in spec.activities].index(column)]
                return (counts > 0 if table == "done" else counts).astype(float)
            case "limit":
                limit, _, activity = column.partition(".")
                return getattr(region.limits, limit)[int(activity)][self.person].astype(float)
        assert self.mode is not None
        time = self.value(self.mode.time)
        return time if table == "time" else spec.day.to_steps(time) * spec.day.step - time


def axis_of(name: str) -> str:
    return _AXES[name.partition(".")[0]]


def axes_of(*nodes: Node) -> frozenset[str]:
    return frozenset(map(axis_of, variables(*nodes)))


def number_alike(columns: list[Array], size: int) -> tuple[Ints, Ints]:
    """Number the rows so that equal ones share a number. Also returns the first row that has each."""
    numbers = np.zeros(size, np.int64)
    for column in columns:
        codes, distinct = pd.factorize(np.broadcast_to(column, size), use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    first = np.empty(numbers.max(initial=-1) + 1, np.int64)
    first[numbers[::-1]] = np.arange(size)[::-1]
    return numbers, first
