"""This module defines expression trees, and evaluates them on arrays.

Every value is a float and NaN means missing. Text is held as a float too (see `text_code`), so that
comparing it needs no second kind of array.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.formula.text import text_code


class Node(NamedTuple):
    """This is an operation on `args`. Leaves are "number", "text", "variable" and "parameter", and carry a `value`."""

    op: str
    args: tuple["Node", ...] = ()
    value: Any = None


class Term(NamedTuple):
    """A term is `feature` times a free parameter, or `feature` alone where `parameter` is None.

    In a utility that is not linear, the feature reads free parameters too.
    """

    parameter: str | None
    feature: Node


def number(value: float) -> Node:
    return Node("number", value=float(value))


def text(value: str) -> Node:
    return Node("text", value=value)


def variable(name: str) -> Node:
    return Node("variable", value=name)


def parameter(name: str) -> Node:
    return Node("parameter", value=name)


ZERO, ONE = number(0), number(1)


def _boxcox(x: Any, power: Any) -> Any:
    return np.where(power == 0, np.log(x), np.expm1(power * np.log(x)) / power)


def _keeping_missing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


def _choose(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, yes, no))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": _keeping_missing(np.power),
    "<": _keeping_missing(np.less),
    "<=": _keeping_missing(np.less_equal),
    ">": _keeping_missing(np.greater),
    ">=": _keeping_missing(np.greater_equal),
    "==": _keeping_missing(np.equal),
    "!=": _keeping_missing(np.not_equal),
    "and": lambda a, b: _choose(a, b, a),
    "or": lambda a, b: _choose(a, a, b),
    "not": lambda a: _choose(a, 0.0, 1.0),
    "if": _choose,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "boxcox": _boxcox,
    "floor": np.floor,
    "missing": lambda a: np.isnan(a).astype(float),
}


def evaluate(node: Node, lookup: Callable[[str], Any], known: Mapping[Node, Floats] | None = None) -> Floats:
    """Return the value of `node`, broadcast over what `lookup` gives for its variables.

    `known` holds ready subtrees.
    """
    with np.errstate(all="ignore"):
        return np.asarray(_value(node, lookup, known), float)


def _value(node: Node, lookup: Callable[[str], Any], known: Mapping[Node, Floats] | None) -> Any:
    if known and node in known:
        return known[node]
    match node.op:
        case "number":
            return node.value
        case "text":
            return text_code(node.value)
        case "variable":
            return lookup(node.value)
    args = [_value(arg, lookup, known) for arg in node.args]
    return operate(node, args)


def operate(node: Node, args: Sequence[Any]) -> Any:
    """Return the value of `node`, given those of its arguments."""
    if node.op == "curve":
        return np.where(np.isnan(args[0]), np.nan, np.interp(args[0], *node.value))
    return OPERATIONS[node.op](*args)


def apply(op: str, *args: Node, value: Any = None) -> Node:
    """Make a new node, with whatever is constant worked out."""
    node = Node(op, args, value)
    if all(arg.op in ("number", "text") for arg in args) and not (op == "if" and args[1].op == "text"):
        return number(float(evaluate(node, lambda _: math.nan)))
    if op in ("if", "and", "or") and args[0].op == "number" and not math.isnan(args[0].value):
        yes, no = {"if": args[1:], "and": args[::-1], "or": args}[op]
        return yes if args[0].value else no
    if op == "*" and ONE in args:
        other = args[args[0] == ONE]
        return other if other.op != "variable" else node  # a bare column could be text, which the product refuses
    return node


def join(op: str, nodes: Sequence[Node], empty: Node) -> Node:
    """Combine by an associative operation, as a balanced tree so that long sums stay shallow."""
    if len(nodes) < 4:
        return reduce(lambda a, b: apply(op, a, b), nodes) if nodes else empty
    half = len(nodes) // 2
    return apply(op, join(op, nodes[:half], empty), join(op, nodes[half:], empty))


def whole(term: Term) -> Node:
    """Return the term as one expression."""
    return apply("*", parameter(term.parameter), term.feature) if term.parameter else term.feature


def walk(node: Node) -> Iterator[Node]:
    yield node
    for arg in node.args:
        yield from walk(arg)


def variables(*nodes: Node) -> list[str]:
    return list(dict.fromkeys(part.value for node in nodes for part in walk(node) if part.op == "variable"))


def parameters_in(*nodes: Node) -> list[str]:
    """List the free parameters that these nodes read."""
    return list(dict.fromkeys(part.value for node in nodes for part in walk(node) if part.op == "parameter"))


def substitute(node: Node, replacements: Mapping[str, Node]) -> Node:
    if not node.args:
        return replacements.get(node.value, node) if node.op == "variable" else node
    return apply(node.op, *(substitute(arg, replacements) for arg in node.args), value=node.value)


def largest_subtrees(node: Node, within: Callable[[str], bool]) -> list[Node]:
    """Find the largest subtrees that read variables for which `within` holds, and no others, nor a parameter."""
    names = variables(node)
    if all(map(within, names)) and not parameters_in(node):
        return [node] if names else []
    return [subtree for arg in node.args for subtree in largest_subtrees(arg, within)]


def conjuncts(node: Node) -> list[Node]:
    return [part for arg in node.args for part in conjuncts(arg)] if node.op == "and" else [node]


def factors(node: Node) -> list[Node]:
    """Split `node` into parts whose product it is."""
    if node.op == "*":
        return factors(node.args[0]) + factors(node.args[1])
    return [*factors(node.args[0]), apply("/", ONE, node.args[1])] if node.op == "/" else [node]


def addends(node: Node) -> list[Node]:
    """Split `node` into parts that sum to it. A product is multiplied out over one of its sides."""
    if node.op not in ("+", "-", "*", "/"):
        return [node]
    left, right = node.args
    if node.op == "+":
        return addends(left) + addends(right)
    if node.op == "-":
        return addends(left) + [apply("*", number(-1), part) for part in addends(right)]
    if len(parts := addends(left)) > 1 or node.op == "/":
        return [apply(node.op, part, right) for part in parts]
    return [apply("*", left, part) for part in addends(right)]
