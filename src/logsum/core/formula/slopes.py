"""This module evaluates formulas with their slopes in the free parameters, by forward-mode differentiation.

Each operation passes on slope = sum over its arguments of (its partial derivative) * (the argument's slope). Slopes
broadcast against the value, and are kept only for the parameters that a formula reads.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.formula.tree import Node, evaluate, operate


class Sloped(NamedTuple):
    """This holds a value, and its slope in each parameter that it depends on."""

    value: Floats
    slopes: dict[str, Floats]


def differentiate(
    node: Node, lookup: Callable[[str], Any], values: Mapping[str, float], known: Mapping[Node, Floats] | None = None
) -> Sloped:
    """Evaluate `node` with the free parameters at `values`. `lookup` and `known` are as for `evaluate`."""

    def visit(node: Node) -> Sloped:
        if node.op == "parameter":
            return Sloped(np.asarray(values[node.value], float), {node.value: np.ones(())})
        if not node.args or (known and node in known):
            return Sloped(evaluate(node, lookup, known), {})
        args = [visit(arg) for arg in node.args]
        plain = [arg.value for arg in args]
        value = np.asarray(operate(node, plain), float)
        slopes: dict[str, Floats] = {}
        for index, arg in enumerate(args):
            if arg.slopes and (partial := _partial(node, index, value, *plain)) is not None:
                for name, slope in arg.slopes.items():
                    slopes[name] = slopes.get(name, 0.0) + _chain(partial, slope)
        return Sloped(value, slopes)

    with np.errstate(all="ignore"):
        return visit(node)


def _chain(partial: Any, slope: Floats) -> Floats:
    """Multiply for the chain rule.

    A zero wins over an infinite or missing factor, as in a branch not taken, or in sqrt(b * x) where x is 0.
    """
    product = np.asarray(partial * slope)
    return np.where((partial == 0) | (slope == 0), 0.0, product) if np.isnan(product.sum()) else product


def _partial(node: Node, index: int, value: Floats, a: Floats, b: Any = None, _: Any = None) -> Any:
    """Return the derivative in argument `index`, or None for a condition."""
    match node.op, index:
        case ("+", _) | ("-", 0):
            return 1.0
        case "-", 1:
            return -1.0
        case "*", _:
            return a if index else b
        case "/", _:
            return -value / b if index else 1 / b
        case "**", 0:
            return np.where(b == 0, 0.0, b * a ** (b - 1))
        case "**", 1:
            return np.where(a == 0, 0.0, value * np.log(a))
        case "exp", _:
            return value
        case "log", _:
            return 1 / a
        case "sqrt", _:
            return 0.5 / value
        case "abs", _:
            return np.where(a < 0, -1.0, 1.0)
        case "min" | "max", _:
            return np.where(a == b, 0.5, value == (b if index else a))
        case "boxcox", _:
            return _boxcox_by_power(a, b, value) if index else a ** (b - 1)
        case ("if", 1) | ("and", 1):
            return (a != 0) * 1.0
        case ("if", 2) | ("or", 1):
            return (a == 0) * 1.0
        case "curve", _:
            knots, heights = node.value
            return np.r_[0, np.diff(heights) / np.diff(knots), 0][np.searchsorted(knots, a, "right")]
    return None


def _boxcox_by_power(x: Floats, power: Floats, value: Floats) -> Floats:
    log = np.log(x)
    z = power * log
    series = log**2 * (1 / 2 + z * (1 / 3 + z * (1 / 8 + z / 30)))  # the closed form cancels near the power 0
    return np.where(np.abs(z) < 1e-3, series, (np.where(x == 0, 0.0, log * np.exp(z)) - value) / power)
