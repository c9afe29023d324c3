"""This module reads the tables of a model file, and refuses unknown keys."""

import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from logsum.core.clock import parse_clock
from logsum.core.errors import Faults, suggestion


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) <= 1.7e308  # type: ignore[operator]


class Section:
    """This is one table of the file. A bad entry adds a fault and reads as its default, so checking goes on."""

    def __init__(self, content: object, path: str, faults: Faults) -> None:
        self.path, self.faults = path, faults
        if not isinstance(content, Mapping):
            faults.add(f"{path}: must be a table, not {content!r}.")
        self.content: Mapping[str, Any] = content if isinstance(content, Mapping) else {}

    def __contains__(self, key: str) -> bool:
        return key in self.content

    def __iter__(self) -> Iterator[str]:
        return iter(self.content)

    def where(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def fault(self, key: str, message: str) -> None:
        self.faults.add(f"{self.where(key)}: {message}")

    def expect(self, known: Iterable[str], required: Iterable[str] = ()) -> "Section":
        known = [*required, *known]
        for key in self.content:
            if key not in known:
                self.fault(key, f"unknown key.{suggestion(str(key), known)}")
        for key in required:
            if key not in self.content:
                self.fault(key, "is required.")
        return self

    def section(self, key: str) -> "Section":
        return Section(self.content.get(key, {}), self.where(key), self.faults)

    def _checked(self, key: str, default: Any, valid: bool, expected: str) -> Any:
        if key in self.content and not valid:
            self.fault(key, f"must be {expected}, not {self.content[key]!r}.")
        return self.content[key] if key in self.content and valid else default

    def number(self, key: str, default: float, least: float = -math.inf) -> float:
        value = self.content.get(key, default)
        valid = (is_number(value) or value == default) and value >= least
        return float(self._checked(key, default, valid, "a number" + (f" of {least:g} or more" * (least > -math.inf))))

    def flag(self, key: str) -> bool:
        return self._checked(key, False, isinstance(self.content.get(key), bool), "true or false")

    def text(self, key: str) -> str | None:
        return self._checked(key, None, isinstance(self.content.get(key), str), "text in quotes")

    def choice(self, key: str, options: tuple[str, ...], default: str | None) -> Any:
        expected = " or ".join(f'"{option}"' for option in options)
        return self._checked(key, default, self.content.get(key) in options, expected)

    def values(self, key: str) -> tuple[Any, ...]:
        """Read a list of numbers and texts. A lone one counts as a list."""
        value = self.content.get(key, [])
        items = value if isinstance(value, list | tuple) else [value]
        valid = all(isinstance(item, str) or is_number(item) for item in items)
        self._checked(key, None, valid, "a list of numbers or texts")
        return tuple(items) if valid else ()

    def clock(self, key: str) -> float | None:
        if key in self.content:
            with self.faults.catch(self.where(key)):
                return parse_clock(str(self.content[key]))
        return None
