"""This module turns formulas into tables, and the tables' adjoints back into slopes in the parameters.

A formula is split into three parts, of which most formulas have only the first two:

    table = offset + features @ coefficients(theta) + rest(theta)

`offset` [row] and `features` [row, column] read only data, so they are evaluated once. Each coefficient reads only
parameters: it is a bare one in a linear formula, or a product such as -exp(log_b). The rest mixes the two.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Floats
from logsum.core.formula.slopes import differentiate
from logsum.core.formula.tree import (
    ONE,
    ZERO,
    Node,
    Term,
    evaluate,
    factors,
    join,
    largest_subtrees,
    parameter,
    parameters_in,
    variables,
    whole,
)

Lookup = Callable[[str], Any]
_LARGEST = 1e100  # of a table's entry: the squares of its sums must exist


def _nothing(name: str) -> float:
    raise KeyError(name)


class Formula:
    """This is a formula in the free parameters `names`. Its values must be above `above`, and at most `at_most`."""

    def __init__(
        self, terms: Iterable[Term], names: Sequence[str], above: float = -_LARGEST, at_most: float = _LARGEST
    ) -> None:
        self.names, self.above, self.at_most = names, above, at_most
        self.position = {name: index for index, name in enumerate(names)}
        columns: dict[Node, list[Node]] = {}
        rest = []
        for term in terms:
            if not parameters_in(term.feature):
                columns.setdefault(parameter(term.parameter) if term.parameter else ONE, []).append(term.feature)
                continue
            parts = factors(whole(term))
            free, data = ([part for part in parts if bool(parameters_in(part)) == side] for side in (True, False))
            if variables(*free):
                rest.append(whole(term))
            else:
                columns.setdefault(join("*", free, ONE), []).append(join("*", data, ONE))
        self.offset, self.rest = columns.pop(ONE, []), join("+", rest, ZERO)
        self.columns = dict(sorted(columns.items(), key=lambda item: self.position.get(item[0].value, len(names))))
        # The parameters in which it is not linear.
        self.curved = parameters_in(self.rest, *(node for node in self.columns if node.op != "parameter"))
        self.constant = not (self.columns or rest)
        self.reads = {name.partition(".")[0] for name in variables(*self.offset, *sum(columns.values(), rest))}

    def named(self, theta: Floats) -> dict[str, float]:
        return dict(zip(self.names, theta.tolist(), strict=True))

    def coefficients(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return each column's coefficient, and its slopes as [column, parameter]."""
        values, slopes = np.empty(len(self.columns)), np.zeros((len(self.columns), len(theta)))
        named = self.named(theta) if self.curved else {}
        for column, node in enumerate(self.columns):
            if node.op == "parameter":
                values[column], slopes[column, self.position[node.value]] = theta[self.position[node.value]], 1
                continue
            values[column], own = differentiate(node, _nothing, named)
            slopes[column, [self.position[name] for name in own]] = list(own.values())
        return values, slopes


class BoundFormula:
    """This is a formula on some rows of data. Rows whose data are missing are flagged, and hold harmless numbers."""

    def __init__(self, formula: Formula, lookup: Lookup, rows: int) -> None:
        self.formula, self.rows = formula, rows
        self.offset, features = np.zeros(rows), np.zeros((len(formula.columns), rows))
        with np.errstate(all="ignore"):
            for total, nodes in zip((self.offset, *features), (formula.offset, *formula.columns.values()), strict=True):
                for node in nodes:
                    total += evaluate(node, lookup)
        self.missing = np.flatnonzero(~(np.isfinite(self.offset) & np.isfinite(features).all(axis=0)))
        self.offset[self.missing], features[:, self.missing] = 0, 0
        self.features = np.ascontiguousarray(features.T)
        self.known = {node: evaluate(node, lookup) for node in largest_subtrees(formula.rest, lambda _: True)}
        self._last: tuple[bytes, Evaluated] | None = None

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + 8 * self.rows * (2 + len(self.known))

    def at(self, theta: Floats) -> "Evaluated":
        """Evaluate it. Many goals often share one table, so the last is kept."""
        key, last = b"" if self.formula.constant else theta.tobytes(), self._last
        if last is None or last[0] != key:
            self._last = last = key, Evaluated(self, theta)
        return last[1]


class Evaluated:
    """This is a table at given parameters, with its derivatives in them."""

    def __init__(self, bound: BoundFormula, theta: Floats) -> None:
        formula = self.formula = bound.formula
        self.features, self.known, self.missing, self.theta = bound.features, bound.known, bound.missing, theta.copy()
        coefficients, self._chain, rest, self._rest_slopes = self._parts(theta)
        with np.errstate(all="ignore"):
            self.values = bound.features @ coefficients + bound.offset
            self.values += rest
        # The rows at which it is out of range, or has no slope. They matter only if the solver needs them.
        valid: Bools = (self.values > formula.above) & (self.values <= formula.at_most)
        if not np.isfinite(self._chain).all():
            valid[:] = False
        for slope in self._rest_slopes.values():
            valid &= np.isfinite(slope)
        self.invalid, self._chain = np.flatnonzero(~valid), np.where(np.isfinite(self._chain), self._chain, 0)
        self.invalid_values = self.values[self.invalid]
        self.values[self.invalid] = 1.0

    def _parts(self, theta: Floats) -> tuple[Floats, Floats, Any, Mapping[int, Floats]]:
        formula = self.formula
        if formula.rest == ZERO:
            return *formula.coefficients(theta), 0.0, {}
        rest, slopes = differentiate(formula.rest, _nothing, formula.named(theta), self.known)
        return *formula.coefficients(theta), rest, {formula.position[name]: slope for name, slope in slopes.items()}

    def _on_valid_rows(self, slope: Floats) -> Floats:
        slope = np.array(np.broadcast_to(slope, len(self.values)))
        slope[self.invalid] = 0
        return slope

    @cached_property
    def slopes(self) -> Floats:
        """Return the slopes, as [row, parameter]."""
        if not self.formula.curved and len(self._chain) == len(self.theta):
            return self.features
        slopes = self.features @ self._chain
        for index, slope in self._rest_slopes.items():
            slopes[:, index] += self._on_valid_rows(slope)
        return slopes

    def factored_slopes(self) -> tuple[Floats, Floats]:
        """Return `slopes` as two factors, of which the first is the same at all parameters if the formula allows."""
        return (self.slopes, np.eye(len(self.theta))) if self._rest_slopes else (self.features, self._chain)

    def _pulled(self, adjoints: Floats, by_column: Floats, chain: Floats, rest: Mapping[int, Floats]) -> Floats:
        gradient = by_column @ chain
        for index, slope in rest.items():
            gradient[index] += adjoints @ np.where(adjoints == 0, 0, slope)
        return gradient

    def pull(self, adjoints: Floats) -> Floats:
        """Return the gradient of sum(adjoints * table)."""
        return self._pulled(adjoints, adjoints @ self.features, self._chain, self._rest_slopes)

    def curvature(self, adjoints: Floats) -> Floats:
        """Return the Hessian of sum(adjoints * table), from differences of its analytic gradient. It solves nothing."""
        matrix = np.zeros((len(self.theta),) * 2)
        by_column = adjoints @ self.features if self.formula.curved else matrix
        for index in (self.formula.position[name] for name in self.formula.curved):
            step = np.zeros(len(self.theta))
            step[index] = 1e-5 * max(abs(self.theta[index]), 1 / max(np.abs(self.slopes[:, index]).mean(), 1))
            with np.errstate(all="ignore"):
                sides = [self._pulled(adjoints, by_column, *self._parts(self.theta + s)[1::2]) for s in (step, -step)]
            inside = [bool(np.isfinite(side).all()) for side in sides]  # at the edge of its domain, one side serves
            ahead, behind = (side if ok else self.pull(adjoints) for side, ok in zip(sides, inside, strict=True))
            matrix[index] = (ahead - behind) / (max(sum(inside), 1) * step[index])
        return (matrix + matrix.T) / 2
