"""This module reads [data], which says where a model's tables are and how their columns are named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from logsum.core.errors import suggestion
from logsum.core.formula.parse import ANY_NAME, Formulas
from logsum.core.formula.tree import Node
from logsum.core.parameters import Parameters
from logsum.core.section import Section

# The keys of [data] that say how tables are read, in either kind of model.
READING_KEYS = ("columns", "missing", "derive", "decimal", "time_zone")


@dataclass(frozen=True)
class Source:
    """This is one entry of [data], with its [data.columns] and [data.missing]."""

    name: str
    paths: tuple[Path, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    on: str | None = None  # the column that joins it to another table
    derive: Mapping[str, Node] = field(default_factory=dict)
    labels: tuple[str, ...] = ()  # the name of each path, where the entry is a table of files
    decimal: str | None = None  # the decimal mark, where the model file states it
    time_zone: str | None = None


def read_sources(
    data: Section,
    names: Sequence[str],
    several: Sequence[str] = (),
    joined: Sequence[str] = (),
    derivable: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Source]:
    """Read the entries of [data]. `derivable` says what a table's derived columns may read beside its own."""
    columns, missing = data.section("columns").expect(names), data.section("missing").expect(names)
    derive, sources = data.section("derive").expect(derivable) if derivable else Section({}, "", data.faults), {}
    decimals, time_zone = _decimal_marks(data, names), _time_zone(data)
    for name in names:
        on = None
        labels: tuple[str, ...] = ()
        if name in joined and name in data:
            entry = data.section(name).expect(["file"], required=["on"])
            written, on = [entry.text("file")], entry.text("on")
        elif name in several and isinstance(data.content.get(name), Mapping):
            entry = data.section(name)
            labels, written = tuple(entry), [entry.text(label) for label in entry]
        else:
            written = list(data.values(name)) if name in several else [data.text(name)]
        renames, markers, formulas = columns.section(name), missing.section(name), derive.section(name)
        readable = [ANY_NAME, *(derivable or {}).get(name, ())]
        reader = Formulas(Parameters({}, {}), Section({}, "", data.faults), readable)
        sources[name] = Source(
            name,
            tuple(Path(str(path)) for path in written if path is not None),
            {ours: theirs for ours in renames if (theirs := renames.text(ours))},
            {column: markers.values(column) for column in markers},
            on,
            {column: node for column in formulas if (node := reader.value(formulas, column, readable))},
            labels,
            decimals[name],
            time_zone,
        )
    return sources


def _decimal_marks(data: Section, names: Sequence[str]) -> dict[str, str | None]:
    if isinstance(data.content.get("decimal"), Mapping):
        marks = data.section("decimal").expect(names)
        return {name: marks.choice(name, (".", ","), None) for name in names}
    return dict.fromkeys(names, data.choice("decimal", (".", ","), None))


def _time_zone(data: Section) -> str | None:
    if (name := data.text("time_zone")) is None:
        return None
    from zoneinfo import ZoneInfo, available_timezones

    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggestion(name, sorted(available_timezones()))
        data.fault("time_zone", f'"{name}" is no time zone such as "Europe/Stockholm".{hint}')
    return name
