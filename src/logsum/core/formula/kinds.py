"""This module checks that formulas do not mix text and numbers, once the tables say which columns hold which."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from logsum.core.errors import InputError, suggestion
from logsum.core.formula.tree import Node


class Text(NamedTuple):
    """This holds what is known of a variable that holds text."""

    about: str  # such as: person.sex holds text ("F" on line 2)
    options: Collection[str] | None = None  # every value it can take, where the model file fixes them
    numbers_too: bool = False  # ids may mix both
    computable: bool = False  # ids such as 103.10 are numbers, which may be put in quotes


def require_number(node: Node, text_of: Callable[[str], Text | None]) -> None:
    """Refuse a formula whose result is text, or that computes with text."""
    if (found := _text_in(node, text_of)) and not found.computable:
        raise InputError(f"a number is needed, but {found.about}.")


def require_any(node: Node, text_of: Callable[[str], Text | None]) -> None:
    """Refuse a formula that computes with text; its result may be text."""
    _text_in(node, text_of)


def _text_in(node: Node, text_of: Callable[[str], Text | None]) -> Text | None:
    match node.op:
        case "text":
            return Text(f"'{node.value}' is text")
        case "variable":
            return text_of(node.value)
        case "missing":
            require_any(node.args[0], text_of)
        case "if":
            require_number(node.args[0], text_of)
            yes, no = (_text_in(branch, text_of) for branch in node.args[1:])
            if not (found := [branch for branch in (yes, no) if branch]):
                return None
            numbers_too = len(found) < 2 or any(branch.numbers_too for branch in found)
            return Text(found[0].about, None, numbers_too, all(branch.computable for branch in found))
        case "==" | "!=":
            _check_comparable(node.args[0], node.args[1], text_of)
            _check_comparable(node.args[1], node.args[0], text_of)
        case _:
            for arg in node.args:
                require_number(arg, text_of)
    return None


def _check_comparable(one: Node, other: Node, text_of: Callable[[str], Text | None]) -> None:
    found = _text_in(one, text_of)
    if found is None:
        return
    if not found.numbers_too and not _text_in(other, text_of):
        name = other.value if other.op == "variable" else "a number"
        raise InputError(f"{found.about}, so it can never equal {name}.")
    if found.options is not None and other.op == "text" and other.value not in found.options:
        raise InputError(f"{one.value} is never '{other.value}'.{suggestion(other.value, found.options)}")
