"""This module reads a calibration's targets, from [targets] or from a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from math import isnan, nan
from typing import Any

from logsum.api.scenario import FORECAST_TABLES
from logsum.core.datafiles import Source, read_sources
from logsum.core.errors import Faults, InputError, listing, suggestion
from logsum.core.notes import note
from logsum.core.parameters import Parameters
from logsum.core.section import Section

PERSONS = "persons"  # as `per`, the sum of the weights
MOST_TARGETS = 2000
_TEXTS, _NUMBERS = ("total", "per", "adjust"), ("value", "std_error")


@dataclass(frozen=True)
class Target:
    """The sum `total`, over the sum `per` if there is one, is to equal `value`."""

    name: str
    total: Any
    per: Any
    value: float
    std_error: float  # NaN for a hard target
    adjust: str | None

    @property
    def kind(self) -> str:
        return "reported" if self.adjust is None else "hard" if isnan(self.std_error) else "soft"


def forecast_source(document: Mapping[str, Any], name: str, path: str | None, faults: Faults) -> Source:
    """Return where the targets, the nodes or the links are, with what [data] says about reading them."""
    content: dict[str, Any] = {name: path} if path else {}
    for key in ("columns", "missing", "decimal"):
        if (given := document.get("data", {}).get(key)) is not None:
            content[key] = {t: given[t] for t in FORECAST_TABLES if t in given} if isinstance(given, Mapping) else given
    return read_sources(Section(content, "data", faults), FORECAST_TABLES)[name]


def read_targets(document: Mapping[str, Any], given: Any, parameters: Parameters) -> list[Target]:
    """Read and check the targets. `given` is a dict, a data frame or a path, and replaces the model file's."""
    faults = Faults()
    if isinstance(given, Mapping):
        entries = dict(given)
    else:
        entries = dict(Section(document.get("targets", {}), "targets", faults).content) if given is None else {}
        path = Section(document.get("data", {}), "data", faults).text("targets")
        if path or given is not None:
            listed = _rows(forecast_source(document, "targets", path, faults), given)
            for name in listed.keys() & entries.keys():
                faults.add(f"targets.{name}: it is also in the table of targets. Keep one of the two.")
            entries |= listed
    faults.raise_any()
    if not entries:
        raise InputError(
            "targets: there are none. Add [targets] to the model file, with lines such as "
            'bus_trips = { total = "mode == \'bus\'", value = 52000, adjust = "asc_bus" }.'
        )
    if len(entries) > MOST_TARGETS:
        raise InputError(f"targets: there are {len(entries):,}, and the most is {MOST_TARGETS:,}.")
    table = Section(entries, "targets", faults)
    targets = [_target(name, table.section(name), parameters) for name in table]
    faults.raise_any()
    return targets


def _target(name: str, entry: Section, parameters: Parameters) -> Target:
    entry.expect([*_TEXTS, *_NUMBERS], required=["total", *(["value"] if "adjust" in entry else [])])
    value, error = (entry.number(key, 1.0) if key in entry else nan for key in _NUMBERS)
    if error <= 0:
        entry.fault("std_error", f"must be above 0, not {error:g}. For a hard target, leave it out.")
    if (adjust := entry.text("adjust")) is not None and adjust in parameters.curves:
        entry.fault("adjust", f"{adjust} is a curve. Name one knot: {listing(parameters.curves[adjust].names)}.")
    elif adjust is not None and adjust not in parameters.by_name:
        entry.fault("adjust", f'the model has no parameter "{adjust}".{suggestion(adjust, parameters.by_name)}')
    return Target(name, entry.content.get("total"), entry.content.get("per"), value, error, adjust)


def _rows(source: Source, given: Any) -> dict[str, dict[str, Any]]:
    """Return a table's rows as the entries of [targets] that say the same."""
    from logsum.io.ids import spelling
    from logsum.io.tables import open_source

    table = open_source(source, {"targets": given}, ["name", "total", "value"], ["name", *_TEXTS], rows_needed=True)
    columns = {key: table.cells(key).dropna().map(spelling) for key in _TEXTS if table.heading(key)}
    numbers = table.frame[[]].assign(**{key: table.numbers(key) for key in _NUMBERS if table.heading(key)})
    columns |= {key: column.dropna().astype(object) for key, column in numbers.items()}
    if unread := table.frame.columns.difference([table.heading(key) for key in ("name", *columns)]).tolist():
        absent = [key for key in _TEXTS + _NUMBERS if key not in columns]
        for heading in unread:  # a misspelt std_error would turn soft targets into hard ones
            if meant := get_close_matches(heading.casefold(), absent, 1, 0.75):
                raise InputError(f'{table.label}: no target reads the column "{heading}". Did you mean "{meant[0]}"?')
        note(f"{table.label}: no target reads the column {listing(unread)}. They read {', '.join(_TEXTS + _NUMBERS)}.")
    names = table.filled("name").map(spelling)
    if (repeated := names.duplicated().to_numpy()).any():
        raise InputError(f"{table.place(int(repeated.argmax()))}: the name {names[repeated].iloc[0]} is repeated.")
    return {name: {key: own[row] for key, own in columns.items() if row in own.index} for row, name in names.items()}
