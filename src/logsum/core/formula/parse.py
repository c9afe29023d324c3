"""This module parses a formula into a sum of terms. Where possible, each is a free parameter times a feature."""

import ast
import copy
import keyword
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise

from logsum.core.clock import parse_clock
from logsum.core.errors import InputError, suggestion
from logsum.core.formula.tree import (
    ONE,
    ZERO,
    Node,
    Term,
    apply,
    join,
    number,
    parameters_in,
    text,
    variable,
    variables,
    whole,
)
from logsum.core.limits import MOST_DEPTH, MOST_PARTS, MOST_PARTS_IN_ALL
from logsum.core.parameters import Parameters
from logsum.core.quiet import filtered_warnings
from logsum.core.section import Section, is_number

ANY_NAME = "*"  # in a vocabulary: every bare name is a variable
_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or",
}  # fmt: skip
_FUNCTIONS = ("min", "max", "abs", "exp", "log", "sqrt", "clock", "missing")
_NONLINEAR = ""  # while reading, the parameter of a term that has free parameters only inside its feature
_MOST_PRODUCTS = 16  # terms that a product of two sums is multiplied out to


class Formulas:
    """This reads the formulas of one model file.

    `vocabulary` is every variable that some formula may read, with "person.*" standing for a table's columns.
    Those of them in `optional` give way to a parameter or definition of the same name. `unobserved` are `latent` and
    the random terms, which can be read wherever parameters can.
    """

    def __init__(
        self,
        parameters: Parameters,
        define: Section,
        vocabulary: Collection[str],
        optional: Collection[str] = (),
        unobserved: Collection[str] = (),
    ) -> None:
        taken = {*parameters.by_name, *parameters.curves, *define.content}.intersection(optional)
        vocabulary = (*(name for name in vocabulary if name not in taken), *unobserved)
        self.unobserved = list(unobserved)
        self.parameters, self.definitions = parameters, define.content
        self.vocabulary: Collection[str] = vocabulary
        self.parts = 0  # read so far
        knots = {name for curve in parameters.curves.values() for name in curve.names}
        self.own_names = [*(name for name in parameters.by_name if name not in knots), *parameters.curves]
        reserved = {*_FUNCTIONS, *(name.removesuffix(".*") for name in vocabulary)} - set(optional)
        for table, names in (("parameters", self.own_names), ("define", self.definitions)):
            for name in names:
                if name in reserved or keyword.iskeyword(name):
                    define.faults.add(f'{table}.{name}: formulas already use the name "{name}". Choose another.')
                elif not name.isidentifier() and not (name in parameters.by_name and parameters.by_name[name].fixed):
                    define.faults.add(f"{table}.{name}: a name takes letters, digits and _, and no digit first.")
        for name in self.definitions:
            if name in self.own_names:
                define.fault(name, "is also the name of a parameter.")
            self.terms(define, name, vocabulary)

    def terms(self, table: Section, key: str, readable: Collection[str]) -> tuple[Term, ...]:
        """Read a formula that may hold parameters, as terms. An absent one has none."""
        terms = self._read(table, key, readable, True) or ()
        return tuple(Term(term.parameter or None, term.feature) for term in terms if term.feature != ZERO)

    def value(self, table: Section, key: str, readable: Collection[str]) -> Node | None:
        """Read a formula without parameters, or return None if it is absent."""
        terms = self._read(table, key, readable, False)
        return None if terms is None else _total(terms)

    def expression(self, table: Section, key: str, readable: Collection[str]) -> Node | None:
        """Read a formula that may hold parameters as one tree, or return None if it is absent."""
        terms = self._read(table, key, readable, True)
        return None if terms is None else _total(terms)

    def with_values(self, values: Mapping[str, float]) -> "Formulas":
        """Return a reader in which every parameter is fixed, at its own value or at that in `values`."""
        reader, known = copy.copy(self), self.parameters.by_name
        held = {name: replace(p, fixed=True, value=values.get(name, p.value)) for name, p in known.items()}
        reader.parts, reader.parameters = 0, replace(self.parameters, by_name=held)
        return reader

    def number(
        self, table: Section, key: str, readable: Collection[str], values: Mapping[str, float] | None = None
    ) -> Node:
        """Read a formula in which every parameter is a plain number: its own value, or that in `values`."""
        reader = self.with_values(values or {})
        reader.vocabulary = (*self.vocabulary, *readable)
        return _total(reader._read(table, key, readable, True) or [])

    def _read(self, table: Section, key: str, readable: Collection[str], parameters: bool) -> list[Term] | None:
        if key not in table:
            return None
        if self.parts > MOST_PARTS_IN_ALL:
            raise InputError(
                f"the formulas have more than {MOST_PARTS_IN_ALL:,} parts in all, with definitions written out."
            )
        with table.faults.catch(table.where(key)):
            reading, allowed = _Reading(self, parameters), self.unobserved if parameters else ()
            try:
                terms = reading.formula(table.content[key])
                names = _checked_variables([term.feature for term in terms])
            except (RecursionError, MemoryError):
                raise InputError("the formula is nested too deeply.") from None
            finally:
                self.parts += reading.parts
            for name in () if ANY_NAME in readable else (name for name in names if name not in allowed):
                if name not in readable and f"{name.partition('.')[0]}.*" not in readable:
                    reading.unknown.append(f"{name} cannot be read here. This formula reads {', '.join(readable)}.")
                elif "." not in name and name not in readable:
                    reading.unknown.append(f"{name} cannot be read here by itself.")
            if reading.unknown:
                raise InputError(*reading.unknown)
            return terms
        return None


def _checked_variables(level: list[Node]) -> list[str]:
    """List the variables, and check the size once more, because multiplying out copies subtrees."""
    roots, size = level, 0
    for _ in range(MOST_DEPTH):
        level, size = [arg for node in level for arg in node.args], size + len(level)
        if size > 5 * MOST_PARTS:
            raise InputError("the formula is too large, once it is multiplied out.")
    if level:
        raise InputError(f"the formula is nested more than {MOST_DEPTH} deep. Put brackets round parts of a long sum.")
    return variables(*roots)


def _total(terms: list[Term]) -> Node:
    return join("+", [whole(term) for term in terms], ZERO)


def _has_free(terms: list[Term]) -> bool:
    return any(term.parameter is not None for term in terms)


def _plain(node: Node) -> list[Term]:
    return [Term(None, node)]


def _scaled(terms: list[Term], op: str, factor: Node) -> list[Term]:
    if not _has_free(terms):  # as written, so that steps and comparisons round as they would in Python
        return _plain(apply(op, _total(terms), factor))
    return [Term(term.parameter, apply(op, term.feature, factor)) for term in terms]


def _smooth(op: str, *operands: list[Term]) -> list[Term]:
    """Apply an operation that need not be linear in its operands."""
    return [Term(_NONLINEAR if any(map(_has_free, operands)) else None, apply(op, *map(_total, operands)))]


def _marked(terms: list[Term]) -> list[Term]:
    return [Term(term.parameter or _NONLINEAR, term.feature) for term in terms]


def _product(left: list[Term], op: str, right: list[Term]) -> list[Term]:
    """Multiply or divide. The terms stay separate, so that each reads few variables."""
    if not _has_free(right):
        return _scaled(left, op, _total(right))
    if op == "/" or len(left) * len(right) > _MOST_PRODUCTS:
        return _scaled(_marked(left), op, _total(right))
    return [
        Term(a.parameter or b.parameter or _NONLINEAR, apply(op, a.feature, whole(b) if a.parameter else b.feature))
        for a in left
        for b in right
    ]


def _branches(condition: Node, yes: list[Term], no: list[Term]) -> list[Term]:
    if not _has_free(yes + no):
        return _plain(apply("if", condition, _total(yes), _total(no)))
    return [Term(term.parameter, apply("if", condition, term.feature, ZERO)) for term in yes] + [
        Term(term.parameter, apply("if", condition, ZERO, term.feature)) for term in no
    ]


class _Reading:
    """This walks over one formula. Fixed parameters become numbers."""

    def __init__(self, formulas: Formulas, parameters_allowed: bool) -> None:
        self.formulas, self.parameters_allowed = formulas, parameters_allowed
        self.open_definitions: list[str] = []
        self.unknown: list[str] = []
        self.parts = 0

    def formula(self, source: object) -> list[Term]:
        if isinstance(source, bool) or is_number(source):
            return _plain(number(source))  # type: ignore[arg-type]
        if not isinstance(source, str):
            raise InputError(f"must be a finite number or a formula in quotes, not {source!r}.")
        try:
            with filtered_warnings():
                tree = ast.parse(source.strip().replace("\r", " ").replace("\n", " "), mode="eval")
        except (SyntaxError, ValueError) as error:
            hint = " To compare, write ==." if " = " in source else ""
            raise InputError(f'cannot read "{source}": {error.args[0]}.{hint}') from None
        return self.terms(tree.body)

    def terms(self, syntax: ast.expr) -> list[Term]:
        self.parts += 1
        if self.parts > MOST_PARTS:
            raise InputError(f"the formula has more than {MOST_PARTS:,} parts, with its definitions written out.")
        match syntax:
            case ast.Constant(value=str(value)):
                return _plain(text(value))
            case ast.Constant(value=value) if isinstance(value, bool) or is_number(value):
                return self.formula(value)
            case ast.Name(id=name):
                return self.name(name)
            case ast.Attribute(value=ast.Name(id=table), attr=column):
                if f"{table}.*" in self.formulas.vocabulary:
                    return _plain(variable(f"{table}.{column}"))
                tables = [name.removesuffix(".*") for name in self.formulas.vocabulary if name.endswith(".*")]
                return self.unknown_name(table, tables)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.terms(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _scaled(self.terms(operand), "*", number(-1))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _plain(apply("not", self.plain(operand, syntax)))
            case ast.BinOp(op=op) if type(op) in _SYMBOLS:
                return self.arithmetic(syntax, _SYMBOLS[type(op)])
            case ast.BoolOp(op=op, values=[*first, last]):
                symbol, rest = _SYMBOLS[type(op)], self.terms(last)
                head = join(symbol, [self.plain(operand, syntax) for operand in first], ONE)
                if not _has_free(rest):
                    return _plain(apply(symbol, head, _total(rest)))
                return _branches(head, rest, []) if symbol == "and" else _branches(head, _plain(head), rest)
            case ast.IfExp(test=test, body=yes, orelse=no):
                return _branches(self.plain(test, syntax), self.terms(yes), self.terms(no))
            case ast.Compare(left=left, ops=ops, comparators=others):
                pairs = zip(ops, pairwise([left, *others]), strict=True)
                return _plain(join("and", [self.comparison(op, a, b, syntax) for op, (a, b) in pairs], ONE))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                return self.call(name, args, syntax)
        hint = " For a power, write **." if isinstance(getattr(syntax, "op", None), ast.BitXor) else ""
        raise InputError(f'"{ast.unparse(syntax)}" is not part of the formula language.{hint}')

    def plain(self, syntax: ast.expr, within: ast.expr) -> Node:
        """Read an operand that must hold no free parameter."""
        terms = self.terms(syntax)
        if _has_free(terms):
            free = parameters_in(_total(terms))[:1] or ["a parameter"]
            raise InputError(
                f'"{ast.unparse(within)}" jumps as {free[0]} changes. A free parameter cannot decide a condition, '
                "or enter // or %. Fix it, or write a smooth formula."
            )
        return _total(terms)

    def arithmetic(self, syntax: ast.BinOp, op: str) -> list[Term]:
        if op in ("//", "%"):
            return _plain(apply(op, self.plain(syntax.left, syntax), self.plain(syntax.right, syntax)))
        left, right = self.terms(syntax.left), self.terms(syntax.right)
        if op == "**":
            return _smooth(op, left, right)
        if op == "*" and not _has_free(left):
            return _scaled(right, op, _total(left))
        if op in ("*", "/"):
            return _product(left, op, right)
        if not _has_free(left + right):
            return _plain(apply(op, _total(left), _total(right)))
        return left + (right if op == "+" else _scaled(right, "*", number(-1)))

    def comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr, within: ast.expr) -> Node:
        value = self.plain(left, within)
        if type(op) in _SYMBOLS:
            return apply(_SYMBOLS[type(op)], value, self.plain(right, within))
        if isinstance(op, ast.Is | ast.IsNot):
            raise InputError(f'"{ast.unparse(within)}": write == to compare, or missing(x).')
        options = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
        if options == [right] and not isinstance(right, ast.Constant):
            raise InputError(f'"{ast.unparse(within)}": "in" takes a list in brackets, such as (1, 2).')
        found = join("or", [apply("==", value, self.plain(option, within)) for option in options], ZERO)
        return found if isinstance(op, ast.In) else apply("not", found)

    def name(self, name: str) -> list[Term]:
        formulas = self.formulas
        if name in formulas.vocabulary or ANY_NAME in formulas.vocabulary:
            return _plain(variable(name))
        if name in formulas.parameters.curves:
            raise InputError(f"{name} is a curve: call it, as in {name}(t).")
        if name in formulas.parameters.by_name:
            self.allow_parameter(name)
            known = formulas.parameters.by_name[name]
            return _plain(number(known.value)) if known.fixed else [Term(name, ONE)]
        if name not in formulas.definitions:
            return self.unknown_name(name, [*formulas.own_names, *formulas.definitions, *formulas.vocabulary])
        if name in self.open_definitions:
            raise InputError(f"{' -> '.join([*self.open_definitions, name])}: a definition cannot use itself.")
        self.open_definitions.append(name)
        terms = self.formula(formulas.definitions[name])
        self.open_definitions.pop()
        return terms

    def unknown_name(self, name: str, known: list[str]) -> list[Term]:
        self.unknown.append(f'unknown name "{name}".{suggestion(name, known)}')
        return _plain(ONE)

    def allow_parameter(self, name: str) -> None:
        if not self.parameters_allowed:
            raise InputError(f"the parameter {name} cannot appear here: parameters belong in utilities.")

    def call(self, name: str, args: list[ast.expr], within: ast.expr) -> list[Term]:
        curves = self.formulas.parameters.curves
        if name not in (known := [*_FUNCTIONS, "boxcox", *curves]):
            raise InputError(f'"{name}" is no function or curve.{suggestion(name, known)}')
        operands = [_plain(self.plain(arg, within)) if name == "missing" else self.terms(arg) for arg in args]
        values, free = list(map(_total, operands)), any(map(_has_free, operands))
        if name == "boxcox" and name not in curves:
            if len(values) != 2:
                raise InputError(f'"{ast.unparse(within)}": boxcox takes a value and a power.')
            return _smooth(name, *operands)
        if name in ("min", "max"):
            if len(values) < 2:
                raise InputError(f'"{ast.unparse(within)}": {name} takes two or more values.')
            return [Term(_NONLINEAR if free else None, join(name, values, ZERO))]
        if len(values) != 1:
            raise InputError(f'"{ast.unparse(within)}": {name} takes one value.')
        if name == "clock":
            if values[0].op != "text":
                raise InputError(f"\"{ast.unparse(within)}\": clock takes a time in quotes, as in clock('07:30').")
            return _plain(number(parse_clock(values[0].value)))
        if name not in curves:
            return _smooth(name, *operands)
        return _marked(self.curve(name, values[0])) if free else self.curve(name, values[0])

    def curve(self, name: str, at: Node) -> list[Term]:
        self.allow_parameter(name)
        curve = self.formulas.parameters.curves[name]
        points = [self.formulas.parameters.by_name[point] for point in curve.names]

        def through(heights: list[float]) -> Node:
            return apply("curve", at, value=(curve.knots, tuple(heights)))

        self.parts += len(points)
        terms = [Term(p.name, through([float(p is other) for other in points])) for p in points if not p.fixed]
        if any(point.fixed for point in points):
            terms += _plain(through([point.value * point.fixed for point in points]))
        return terms
