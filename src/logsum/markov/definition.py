"""This module joins a model file to its tables, so that its formulas can be evaluated on any part of the process."""

import weakref
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError
from logsum.core.formula.tree import ONE, ZERO, Node, Term, addends, apply, number, variable
from logsum.markov.bellman import BellmanTables
from logsum.markov.formulas import BoundFormula, Formula
from logsum.markov.process import Process
from logsum.markov.spec import MarkovSpec
from logsum.markov.variables import NEST, RowScope

_MOST_KEPT_BYTES = 4e8  # of formulas evaluated on their data; any beyond are evaluated anew each time


class Definition:
    """This holds all that defines a table model, apart from who starts where and what they choose."""

    def __init__(self, spec: MarkovSpec, process: Process, columns: Mapping[str, Floats], person_ids: Array) -> None:
        self.spec, self.process, self.columns, self.person_ids = spec, process, columns, person_ids
        self._kept: dict[Hashable, BoundFormula] = {}
        self._kept_bytes = np.zeros(1)

    def formula(self, node: Node, **limits: float) -> Formula:
        return Formula([Term(None, part) for part in addends(node)], self.spec.parameters.names, **limits)

    @cached_property
    def formulas(self) -> BellmanTables:
        """Return each table's formula, or None where it keeps the default or is one discount for all."""
        spec, nest_scale = self.spec, ONE
        for index, nest in enumerate(spec.nests):
            nest_scale = apply("if", apply("==", variable(NEST), number(index)), nest.scale, nest_scale)
        return BellmanTables(
            utility=Formula(spec.utility, spec.parameters.names),
            discount=None if spec.discount.op == "number" else self.formula(spec.discount, above=-1e-300, at_most=1),
            terminal=None if spec.terminal == ZERO else self.formula(spec.terminal),
            scale=None if spec.scale == ONE else self.formula(spec.scale, above=1e-100),
            nest_scale=self.formula(apply("*", nest_scale, spec.scale), above=1e-100) if spec.nests else None,
        )

    @cached_property
    def available(self) -> Formula | None:
        return None if self.spec.available == ONE else Formula([Term(None, self.spec.available)], ())

    @property
    def periods(self) -> int:
        """Count the periods that differ."""
        return self.process.horizon or 1

    @property
    def may_diverge(self) -> bool:
        """Tell whether cycles can make the value infinite."""
        return not (self.spec.discounted or self.process.horizon or self.process.acyclic)

    def bind(self, formula: Formula, scope: RowScope, kept: dict[Any, BoundFormula] | None) -> BoundFormula:
        """Evaluate what `formula` reads of the data, and keep that in `kept`, or here if the rows are the process's."""
        shared = () if kept is not None else (("goal", scope.goal), ("person", scope.person))
        key = formula, *(value for name, value in (*shared, ("period", scope.period)) if name in formula.reads)
        kept = self._kept if kept is None else kept
        if (bound := kept.get(key)) is None:
            bound = BoundFormula(formula, scope.lookup, len(scope.state))
            if (len(key) == 1 and shared) or self._kept_bytes[0] + bound.nbytes < _MOST_KEPT_BYTES:
                kept[key] = bound
                self._kept_bytes += bound.nbytes
                weakref.finalize(bound, self._kept_bytes.__isub__, bound.nbytes)  # a block's go when it does
        return bound

    def refuse_endless(self, goals: Any) -> None:
        """Refuse an undiscounted model in which somebody's episode can never end."""
        process = self.process
        if self.may_diverge and process.deciding == process.size and process.outcomes.all() and np.any(goals < 0):
            raise InputError(
                "every state has choices, so the process runs in a cycle for ever, and without a discount its value "
                "does not exist. Give [markov] a discount below 1 or a horizon, or add an end."
            )
