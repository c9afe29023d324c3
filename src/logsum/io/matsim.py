"""This module writes day plans as a MATSim population, after population_v6.dtd."""

import gzip
from collections.abc import Callable
from typing import Any, BinaryIO
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pandas as pd

from logsum.core.arrays import Array

_HEAD = """<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE population SYSTEM "http://www.matsim.org/files/dtd/population_v6.dtd">
<population>
"""
_AGENTS_AT_ONCE = 20_000
_JAVA_CLASSES = {"f": "Double", "i": "Integer", "b": "Boolean"}  # by the kind of dtype


def write_population(
    file: BinaryIO, agents: pd.DataFrame, attributes: pd.DataFrame, activities: pd.DataFrame, crs: str | None
) -> None:
    """Write gzipped XML. The tables are those of `logsum.Agents`, and `attributes` has a row for each agent."""
    counts = agents["trips"].to_numpy() + 1
    firsts = np.cumsum(counts) - counts
    system = f"<attributes>{_attribute('coordinateReferenceSystem', 'String', crs)}</attributes>\n" if crs else ""
    heads = [
        _texts(agents["agent"], lambda agent: f"<person id={quoteattr(str(agent))}><attributes>"),
        *(_attribute_texts(column) for _, column in attributes.items()),
        np.full(len(agents), '</attributes>\n<plan selected="yes">\n', object),
    ]
    parts = [
        _texts(activities["activity"], lambda name: f"<activity type={quoteattr(name)}"),
        _texts(activities["x"], ' x="{:.0f}"'.format),
        _texts(activities["y"], ' y="{:.0f}"'.format),
        _clocks(activities["start_time"]),
        _clocks(activities["end_time"]),
        _texts(
            activities["zone"],
            lambda zone: f"><attributes>{_attribute('zone', 'String', zone)}</attributes></activity>\n",
        ),
        _texts(activities["mode"], lambda mode: f"<leg mode={quoteattr(mode)}/>\n", "</plan></person>\n"),
    ]
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
        packed.write(f"{_HEAD}{system}".encode())
        for first in range(0, len(agents), _AGENTS_AT_ONCE):
            some = slice(first, first + _AGENTS_AT_ONCE)
            begin, size = firsts[first], counts[some].sum()
            cells = np.column_stack([np.full(size, "", object), *(part[begin : begin + size] for part in parts)])
            cells[firsts[some] - begin, 0] = list(map("".join, zip(*(head[some] for head in heads), strict=True)))
            packed.write("".join(cells.ravel().tolist()).encode())
        packed.write(b"</population>\n")


def _texts(column: pd.Series, text_of: Callable[[Any], str], missing: str = "") -> Array:
    """Format each distinct value once."""
    codes, distinct = pd.factorize(column)
    return np.array([*map(text_of, distinct.tolist()), missing], object)[codes]


def _clocks(seconds: pd.Series) -> Array:
    """Format whole seconds as an XML attribute with the column's name."""
    codes, distinct = pd.factorize(seconds)
    minutes, rest = (pd.Series(part) for part in np.divmod(distinct.to_numpy(np.int64), 60))
    texts = _texts(minutes, lambda m: f' {seconds.name}="{m // 60:02}:{m % 60:02}') + _texts(rest, ':{:02}"'.format)
    return np.append(texts, "")[codes]


def _attribute(name: str, java_class: str, value: Any) -> str:
    text = str(value).lower() if java_class == "Boolean" else escape(str(value))
    return f'<attribute name={quoteattr(name)} class="java.lang.{java_class}">{text}</attribute>'


def _attribute_texts(column: pd.Series) -> Array:
    return _texts(
        column, lambda value: _attribute(str(column.name), _JAVA_CLASSES.get(column.dtype.kind, "String"), value)
    )
