"""Where a model's tables are, and how their columns are named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from logsum.core.section import Section


@dataclass(frozen=True)
class Source:
    """One entry of [data], with its [data.columns] and [data.missing]."""

    name: str
    paths: tuple[Path, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)


def read_sources(data: Section, names: Sequence[str], folder: Path, several: Sequence[str] = ()) -> dict[str, Source]:
    columns, missing = data.section("columns").expect(names), data.section("missing").expect(names)
    sources = {}
    for name in names:
        written = data.values(name) if name in several else [data.text(name)]
        paths = tuple(folder / PureWindowsPath(str(path)).as_posix() for path in written if path is not None)
        renames, markers = columns.section(name), missing.section(name)
        sources[name] = Source(
            name,
            paths,
            {ours: theirs for ours in renames if (theirs := renames.text(ours))},
            {column: markers.values(column) for column in markers},
        )
    return sources
