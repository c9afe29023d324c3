"""Where a model's tables are, and how their columns are named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from logsum.core.formula.parse import ANY_NAME, Formulas
from logsum.core.formula.tree import Node
from logsum.core.parameters import Parameters
from logsum.core.section import Section

READING_KEYS = ("columns", "missing", "derive")  # of [data]: how the tables are read, in either kind of model


@dataclass(frozen=True)
class Source:
    """One entry of [data], with its [data.columns] and [data.missing]."""

    name: str
    paths: tuple[Path, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    on: str | None = None  # the column that joins it to another table
    derive: Mapping[str, Node] = field(default_factory=dict)


def read_sources(
    data: Section,
    names: Sequence[str],
    several: Sequence[str] = (),
    joined: Sequence[str] = (),
    derivable: Mapping[str, Sequence[str]] | None = None,
) -> dict[str, Source]:
    """`derivable` says what the derived columns of a table may read, beside its own columns by their bare names."""
    columns, missing = data.section("columns").expect(names), data.section("missing").expect(names)
    derive, sources = data.section("derive").expect(derivable) if derivable else Section({}, "", data.faults), {}
    for name in names:
        on = None
        if name in joined and name in data:
            entry = data.section(name).expect(["file"], required=["on"])
            written, on = [entry.text("file")], entry.text("on")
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
        )
    return sources
