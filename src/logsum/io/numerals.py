"""This module reads numbers that are written as text, with either decimal mark."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from logsum.core.errors import InputError

MISSING_WORDS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "<na>"])
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(MISSING_WORDS, np.nan)
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # its mark may start decimals or separate thousands
_OTHER = {".": ",", ",": "."}
_SPACES = re.compile("[ '\u00a0\u202f]")
_SEPARATED = re.compile(r"[+-]?[1-9]\d{0,2}(?:[., '\u00a0\u202f]\d{3})+(?:[.,]\d*)?")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{other} '\u00a0\u202f]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in _OTHER.items()
}


def read_number(text: str) -> float | None:
    """Return the number that a text with a decimal point spells: NaN if it is missing, and None if it is a word."""
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.casefold())


def _with_mark(texts: Iterable[str], mark: str) -> list[str]:
    return [text for text in texts if mark in text and _NUMBER.fullmatch(text.strip().replace(mark, "."))]


def marks_shown(texts: list[str]) -> set[str]:
    """Return the marks that some of these texts use in a way that only a decimal mark is used."""
    return {mark for mark in _OTHER if not all(_EITHER.fullmatch(text.strip()) for text in _with_mark(texts, mark))}


def with_points(
    texts: list[str],
    stated: str | None,
    commas_likely: bool,
    shown_in_file: Callable[[], set[str]],
    refusal: Callable[[str, str], InputError],
) -> list[str]:
    """Rewrite the cells of one column with decimal points and no thousands separators.

    Parameters
    ----------
    texts
        The column's distinct cells.
    stated
        The decimal mark that the model file states, if any.
    commas_likely
        Whether the file is laid out as it is where decimal commas are used.
    shown_in_file
        Gives `marks_shown` of the whole file.
    refusal
        Makes the error for a cell and what is wrong with it.
    """
    grouped = [text for text in texts if _SEPARATED.fullmatch(text) and not _EITHER.fullmatch(text)]
    if stated == "," and not commas_likely and not any("," in text for text in texts):
        stated = None  # the key is meant for other files
    if grouped and not stated:  # such as 1,234.5 or 1 234
        texts = [_SPACES.sub("", text) if _SEPARATED.fullmatch(text) else text for text in texts]
        fits = (
            {mark for mark in _OTHER if _GROUPED[mark].fullmatch(text)}
            for text in grouped
            if text.count(".") + text.count(",") > 1
        )
        marks = set().union(*fits)
        stated = marks.pop() if len(marks) == 1 else None
    if stated:
        separator = re.compile(rf"[^\d+\-{stated}]")
        texts = [separator.sub("", text) if _GROUPED[stated].fullmatch(text) else text for text in texts]
        if contrary := _with_mark(texts, _OTHER[stated]):
            raise refusal(contrary[0], f'does not have the decimal mark "{stated}"')
        return [text.replace(stated, ".") for text in texts]
    commas, points = _with_mark(texts, ","), _with_mark(texts, ".")
    if commas and points:
        raise refusal(commas[0], f'stands beside "{points[0]}"')
    marked = commas or points
    if marked and all(map(_EITHER.fullmatch, marked)):
        if not commas_likely and (points or any(read_number(text.replace(",", ".")) is None for text in texts)):
            return texts
        shown = shown_in_file()
        # Whole numbers beside 1.260 are what a column with thousands separators looks like.
        beside_whole = any(text.isdecimal() and int(text) for text in texts)
        if not commas_likely or (shown == {"."} if commas else shown != {"."} or beside_whole):
            raise refusal(marked[0], "may have decimals or count thousands")
    return [text.replace(",", ".") for text in texts] if commas else texts
