"""A scenario is a model file that says only how it differs from another. This module merges the two."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from logsum.core.errors import InputError

_INHERITED = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])inherited\b""")
_DEFAULTS = {"available": 1, "can_start": 1, "utility": 0, "on_start": 0, "per_minute": 0, "min_times": 0}
_DEFAULTS |= {"discount": 1, "terminal": 0, "scale": 1}
_FILES = (
    "zones",
    "skims",
    "persons",
    "households",
    "trips",
    "choices",
    "transitions",
    "observations",
    "states",
    "file",
    "targets",
    "nodes",
    "links",
    "shapes",
)
_WITH_PATHS = ("data", "network", "map")
_FORECAST_KEYS = ("targets", "network", "map")
FORECAST_TABLES = ("targets", "nodes", "links")


def anchored(document: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make the paths of its tables absolute, so that they hold from any folder."""

    def moved(key: str, value: Any) -> Any:
        if key in _FILES and isinstance(value, str):
            return str(folder.absolute() / PureWindowsPath(value).as_posix())
        if key in _FILES and isinstance(value, list):
            return [moved(key, item) for item in value]
        if key == "skims" and isinstance(value, Mapping):
            return {name: moved("file", item) for name, item in value.items()}
        if key in (*_WITH_PATHS, "households") and isinstance(value, Mapping):
            return {inner: moved(inner, item) for inner, item in value.items()}
        return value

    return {key: moved(key, value) if key in _WITH_PATHS else value for key, value in document.items()}


def without_forecast(document: Mapping[str, Any]) -> dict[str, Any]:
    """Set aside what only calibration, equilibrium and maps read. None of it changes the model itself."""
    kept = {key: value for key, value in document.items() if key not in _FORECAST_KEYS}
    if isinstance(data := document.get("data"), Mapping):
        kept["data"] = {key: value for key, value in data.items() if key != "targets"}
        for key in ("columns", "missing", "decimal"):
            if isinstance(data.get(key), Mapping):
                kept["data"][key] = {name: own for name, own in data[key].items() if name not in FORECAST_TABLES}
    return kept


def forecast_files(document: Mapping[str, Any]) -> list[Path]:
    """List the files that those parts name."""
    tables = (table for key in _WITH_PATHS if isinstance(table := document.get(key), Mapping))
    return [Path(own) for t in tables for key in (*FORECAST_TABLES, "shapes") if isinstance(own := t.get(key), str)]


def extended(base: Mapping[str, Any], changes: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """Merge tables key by key, and replace anything else. A formula may read the old one as `inherited`."""
    merged = dict(base)
    for key, value in changes.items():
        old = base.get(key, _DEFAULTS.get(key))
        if path == "parameters." and isinstance(old, Mapping) != isinstance(value, Mapping) and key in base:
            old, value = (entry if isinstance(entry, Mapping) else {"value": entry} for entry in (old, value))
        if isinstance(value, Mapping):
            value = extended(old if isinstance(old, Mapping) else {}, value, f"{path}{key}.")
        elif isinstance(value, str) and (path.partition(".")[0] not in _WITH_PATHS or path.startswith("data.derive.")):
            value = _with_inherited(value, old, f"{path}{key}")
        merged[key] = value
    return merged


def _with_inherited(formula: str, old: Any, where: str) -> str:
    def replacement(match: re.Match[str]) -> str:
        if not match[1] and old is None:
            raise InputError(f"{where}: uses inherited, but the model that it extends has no such formula.")
        return match[1] or f"({old})"

    return _INHERITED.sub(replacement, formula)
