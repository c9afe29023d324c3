"""This module matches the text and ids in a formula's comparisons with the cells of the columns compared.

A text in a formula matches cells as a mode's code does: by spelling, then as a number, then whatever the case. Two
texts that differ only in case each keep the cells that are spelt their way. What matches no cell is reported.
"""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from logsum.core.arrays import Array, Floats
from logsum.core.errors import Faults, listing, suggestion
from logsum.core.formula.text import text_code
from logsum.core.formula.tree import ZERO, Node, apply, join, number, text, walk
from logsum.core.notes import note
from logsum.io.ids import Lookup, canonical, spelling
from logsum.io.numerals import MISSING_WORDS, read_number


class Held(NamedTuple):
    """This describes the values that a variable holds."""

    values: Mapping[str, float]  # what formulas see, for each spelling
    complete: bool = False  # whether these are all that exist, as with zones, and not just those of a sample
    ids: bool = False  # whether a number that it is compared to is meant to be one of them


def held_by(cells: pd.Series | Array, values: Floats, complete: bool = False, ids: bool = False) -> Held:
    """Describe a column from its cells, and the value that formulas see for each."""
    cells = pd.Series(cells)
    first = (~cells.duplicated() & cells.notna()).to_numpy()
    return Held(dict(zip(map(spelling, cells[first]), values[first].tolist(), strict=True)), complete, ids or complete)


def results(node: Node) -> list[Node]:
    """Return the formulas that a condition chooses between, or else the formula itself."""
    return [leaf for branch in node.args[1:] for leaf in results(branch)] if node.op == "if" else [node]


def _comparisons(node: Node) -> Iterator[tuple[Node, str, Node]]:
    """Yield each test of equality, a variable on one side of it, and what that is compared to."""
    for part in walk(node):
        if part.op in ("==", "!="):
            for side, other in (part.args, part.args[::-1]):
                yield from ((part, leaf.value, other) for leaf in results(side) if leaf.op == "variable")


def compared_variables(nodes: Iterable[Node]) -> list[tuple[str, str]]:
    """Return the pairs of variables that these formulas test for equality, each in both orders."""
    found = (comparison for node in nodes for comparison in _comparisons(node))
    return list(dict.fromkeys((a, b.value) for _, a, other in found for b in results(other) if b.op == "variable"))


def compared_with_literals(nodes: Iterable[Node]) -> list[str]:
    """Return the variables that these formulas test for equality with a text or a number."""
    found = (comparison for node in nodes for comparison in _comparisons(node))
    return [name for _, name, other in found if any(leaf.op in ("text", "number") for leaf in results(other))]


def match_comparisons(
    formulas: Iterable[tuple[str, Node]], held: Mapping[str, Held], faults: Faults
) -> dict[Node, Node]:
    """Find the cells that each text or id in a comparison means.

    Parameters
    ----------
    formulas
        Every formula of a model, with the key that it was written under.
    held
        What each variable holds. Only variables with text or ids need be given.
    faults
        Gets an id that does not exist, and a text that looks misspelt. Other text that no cell has gets a note,
        since a sample need not have every value.

    Returns
    -------
    dict
        The comparisons that must change, for `respelt`.
    """
    found = [(where, *comparison) for where, node in formulas for comparison in _comparisons(node)]
    meanings: dict[tuple[Node, Node], list[float]] = {}
    for name, own in held.items():
        uses = [(where, test, leaf) for where, test, used, other in found if used == name for leaf in results(other)]
        words = list(dict.fromkeys(leaf.value for _, _, leaf in uses if leaf.op == "text"))
        cells = _cells_meant(words, list(own.values), own.ids)
        for where, test, leaf in dict.fromkeys(uses):
            if leaf.op == "number" and own.ids and leaf.value not in own.values.values():
                (faults.add if own.complete else note)(f"{where}: {_no_such_id(name, leaf.value, own)}")
            elif leaf.op == "text":
                meanings.setdefault((test, leaf), []).extend(own.values[cell] for cell in cells[leaf.value])
        for word, where in {leaf.value: where for where, _, leaf in uses[::-1] if leaf.op == "text"}.items():
            message = f"{where}: {name} is never '{word}'.{suggestion(word, own.values)}"
            if word in cells[word] and len(cells[word]) > 1:
                note(f"{where}: '{word}' stands for each of {listing(cells[word])} in {name}.")
            elif cells[word]:
                continue
            elif word.strip().lower() in MISSING_WORDS:
                faults.add(f"{where}: a cell that says '{word}' is missing. Write missing({name}).")
            elif own.complete or (not any(cells.values()) and _looks_misspelt(word, own.values)):
                faults.add(message)
            else:
                note(message)
    changes: dict[Node, Node] = {}
    for test in dict.fromkeys(test for test, _ in meanings):
        side, other = test.args if (test, results(test.args[1])[0]) in meanings else test.args[::-1]
        meant = {leaf: meanings.get((test, leaf), []) for leaf in results(other) if leaf.op == "text"}
        if any(set(values) - {text_code(leaf.value)} for leaf, values in meant.items()):
            equal = _equals(side, other, meant)
            changes[test] = equal if test.op == "==" else apply("not", equal)
    return changes


def _cells_meant(words: list[str], cells: list[str], ids: bool) -> dict[str, list[str]]:
    meant: dict[str, list[str]] = {word: [] for word in words}
    # Cells that say Yes and YES mean one thing, but ids a and A, or cells 1.1 and 1.10, mean two.
    for cell, index in zip(cells, Lookup(words).find(cells).tolist(), strict=True) if words and not ids else ():
        if index >= 0 and (canonical(cell) == canonical(words[index]) or read_number(cell) is None):
            meant[words[index]].append(cell)
    for word, index in zip(words, Lookup(cells).find(words).tolist(), strict=True):
        if index >= 0 and not meant[word]:
            meant[word] = [cells[index]]
    return meant


def _equals(side: Node, other: Node, meanings: Mapping[Node, list[float]]) -> Node:
    if other.op == "if":
        return apply("if", other.args[0], *(_equals(side, branch, meanings) for branch in other.args[1:]))
    options = [number(value) for value in dict.fromkeys(meanings.get(other, ()))] or [other]
    if other.op == "text" and any(leaf.op == "text" for leaf in results(side)):
        options.append(text(other.value))
    return join("or", [apply("==", side, option) for option in options], ZERO)


def _no_such_id(name: str, value: float, held: Held) -> str:
    if alike := [label for label in held.values if read_number(label) == value]:
        return f"{name} has {listing(alike)}, which are equal as numbers. Put the one that is meant in quotes."
    known = {value: label for label, value in reversed(list(held.values.items()))}  # one spelling of each
    return f"{name} is never {spelling(value)}. Known: {listing(list(known.values())[::-1], 12)}."


def _looks_misspelt(word: str, cells: Iterable[str]) -> bool:
    """Say whether a column of several values has one much like `word`, and not merely numbered differently."""
    word, *others = (re.sub(r"\d+", "0", each.casefold()) for each in (word, *cells))
    if len(others) < 2 or word in others:
        return False
    shortened = any(other.startswith(word) or word.startswith(other) for other in others)
    return shortened or bool(difflib.get_close_matches(word, others, cutoff=0.65))


def respelt[Holder](holder: Holder, changes: Mapping[Node, Node]) -> Holder:
    """Apply `match_comparisons`' changes to a formula, or to all those within tuples, dicts and dataclasses."""

    def changed(item: Any) -> Any:
        if isinstance(item, Node):
            item = changes.get(item, item)
            return item._replace(args=tuple(map(changed, item.args)))
        if isinstance(item, tuple | list):
            return getattr(item, "_make", type(item))(map(changed, item))
        if isinstance(item, dict):
            return {key: changed(value) for key, value in item.items()}
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{f.name: changed(getattr(item, f.name)) for f in fields(item) if f.init})
        return item

    return changed(holder) if changes else holder
