"""This module reads formulas of the parameters and the person, such as the utility of money or a value of time.

They may use parameters anywhere, in conditions too, so their slopes are central differences.
"""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.errors import Faults
from logsum.core.formula.kinds import Text, require_number
from logsum.core.formula.parse import Formulas
from logsum.core.formula.tree import Node, evaluate, variables
from logsum.core.section import Section

_READS = ("person.*",)
Columns = Callable[[str], tuple[Floats, str | None]]  # a person column's values, and its first text if it has any


class Quantity:
    """This is a formula, named `where` in messages, with every parameter at its current value."""

    def __init__(self, where: str, source: Any, formulas: Formulas) -> None:
        self.where, self.source, self.formulas = where, source, formulas
        self.node = self.node_at({})

    def node_at(self, values: Mapping[str, float]) -> Node:
        """Return the formula with these parameters at other values."""
        faults = Faults()
        node = self.formulas.number(Section({self.where: self.source}, "", faults), self.where, _READS, values)
        faults.raise_any()
        return node

    def divisor(self) -> "Quantity":
        """Return the product of what the formula divides by, at its outermost level."""

        def below(syntax: ast.expr) -> list[ast.expr]:
            match syntax:
                case ast.BinOp(op=ast.Div(), left=left, right=right):
                    return [*below(left), right]
                case ast.BinOp(op=ast.Mult(), left=left, right=right):
                    return below(left) + below(right)
                case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=operand):
                    return below(operand)
                case ast.Name(id=name) if name in self.formulas.definitions:
                    return below(_syntax(self.formulas.definitions[name]))
            return []

        factors = [f"({ast.unparse(factor)})" for factor in below(_syntax(self.source))]
        return Quantity(self.where, " * ".join(factors) or 1, self.formulas)

    def read(self, columns: Columns, unobserved: Mapping[str, Floats], texts: Mapping[str, Text]) -> dict[str, Floats]:
        """Return its variables. `unobserved` holds `latent` and the random terms, and `texts` describes those."""
        faults, read, texts = Faults(), dict(unobserved), dict(texts)
        with faults.catch(self.where):
            for name in (name for name in variables(self.node) if name not in unobserved):
                read[name], text = columns(name.partition(".")[2])
                texts |= {name: Text(f"{name} holds text ({text})")} if text else {}
            require_number(self.node, texts.get)
        faults.raise_any()
        return read

    def at(
        self,
        columns: Columns,
        steps: Mapping[str, float],
        unobserved: Mapping[str, Floats] = {},
        texts: Mapping[str, Text] = {},
    ) -> tuple[Floats, dict[str, Floats]]:
        """Return the value for each person, and its slopes in those parameters of `steps` that it reads."""
        read, slopes = self.read(columns, unobserved, texts), {}
        for name, step in steps.items():
            value = self.formulas.parameters.by_name[name].value
            if (above := self.node_at({name: value + step})) != self.node:
                ends = [evaluate(node, read.__getitem__) for node in (above, self.node_at({name: value - step}))]
                with np.errstate(all="ignore"):
                    slopes[name] = (ends[0] - ends[1]) / (2 * step)
        return evaluate(self.node, read.__getitem__), slopes


def _syntax(source: Any) -> ast.expr:
    return ast.parse(" ".join(str(source).split()), mode="eval").body
