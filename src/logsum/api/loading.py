"""From what the user names to a checked model file. Imports nothing heavy, so that mistakes show at once."""

import json
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, TypeAlias

from logsum.api.scenario import anchored, extended
from logsum.core.errors import InputError
from logsum.core.limits import MOST_FILE_BYTES
from logsum.dayplan.inputs.spec import Spec, read_spec
from logsum.markov.spec import MarkovSpec, read_markov_spec

if TYPE_CHECKING:
    import pandas as pd

    from logsum.api.estimate_result import Estimate

ModelInput: TypeAlias = str | PathLike[str] | Mapping[str, Any]
ParamsInput: TypeAlias = "str | PathLike[str] | Mapping[str, Any] | pd.Series | Estimate | Params | None"
FORMAT = 1  # of every JSON file that logsum writes
_MOST_EXTENSIONS = 20


@dataclass(frozen=True)
class ModelFile:
    spec: Spec | MarkovSpec
    files: tuple[Path, ...]  # the model's own, which no command may overwrite


@dataclass(frozen=True)
class Params:
    values: Mapping[str, object] = field(default_factory=dict)
    results: Mapping[str, Any] | None = None  # the whole results.json, if that is what was given
    files: tuple[Path, ...] = ()


def read_toml(given: ModelInput, usual_name: str) -> tuple[Mapping[str, Any], Path, list[Path]]:
    """The content, the folder that its paths start from, and the file if there is one."""
    if isinstance(given, Mapping):
        return given, Path(), []
    path = Path(given) / usual_name if _is_folder(given) else Path(given)
    return _parse(path, tomllib.loads, "TOML", MOST_FILE_BYTES), path.absolute().parent, [path]


def read_document(
    model: ModelInput, base: ModelInput | None = None, depth: int = 0
) -> tuple[dict[str, Any], list[Path]]:
    """A model file merged into those that it extends, and their paths. One that is not whole extends `base`."""
    content, folder, files = read_toml(model, "model.toml")
    if files and not content:
        raise InputError(f"{files[0]} is empty.")
    document = anchored(content, folder)
    whole = document.keys() >= {"day", "modes"} or document.keys() >= {"markov", "data", "parameters"}
    parent = document.pop("extends", None if whole else base)
    if parent is None:
        return document, files
    if not isinstance(parent, str | PathLike | Mapping):
        raise InputError('extends: must be a model file in quotes, as in extends = "model.toml".')
    if depth == _MOST_EXTENSIONS:
        raise InputError("extends: these model files extend each other in a circle.")
    if parent is not base and isinstance(parent, str):
        parent = folder / PureWindowsPath(parent).as_posix()
    inherited, others = read_document(parent, depth=depth + 1)
    return extended(inherited, document), files + others


def read_model(model: ModelInput, params: ParamsInput, freed: Collection[str] = ()) -> ModelFile:
    """Parameters in `freed` are free, whatever the file says."""
    (document, files), given = read_document(model), read_params(params)
    if "markov" in document and "day" in document:
        raise InputError("the model file has both [day] and [markov]. A model is of one kind.")
    spec = (read_markov_spec if "markov" in document else read_spec)(document, given.values, freed)
    day = (given.results or {}).get("day")
    if isinstance(spec, Spec) and isinstance(day, Mapping) and day.get("step", spec.day.step) != spec.day.step:
        raise InputError(
            f"params: these were estimated with step = {day['step']}, and this model has step = {spec.day.step:g}. "
            "Estimates depend on the step: estimate the model again."
        )
    files += given.files
    files += [path for source in spec.sources.values() for path in source.paths]
    for path in files:
        try:
            path.exists()
        except OSError as error:  # such as a name too long, or a folder that may not be read
            raise InputError(f"{path}: {error.strerror}.") from None
    return ModelFile(spec, tuple(path.absolute() for path in files))


def _is_folder(path: str | PathLike[str]) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (unlike pathlib's, it never raises)


def _parse(path: Path, parser: Any, language: str, most_bytes: float = 1e9) -> Any:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} has over {most_bytes:,.0f} bytes, far more than any such file needs.")
        return parser(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {language}: {error}.") from None


def read_params(params: Any) -> Params:
    if params is None or isinstance(params, Params):
        return params or Params()
    files: tuple[Path, ...] = ()
    if isinstance(params, str | PathLike):
        files = (Path(params) / "results.json" if _is_folder(params) else Path(params),)
        params = _parse(files[0], json.loads, "JSON")
    elif hasattr(params, "to_dict"):
        params = params.to_dict()
    if not isinstance(params, Mapping):
        raise InputError("params: must be a results.json, or an object of name to value.")
    if not isinstance(params.get("parameters"), Mapping):
        return Params(params, None, files)
    if isinstance(version := params.get("format"), int) and version > FORMAT:
        raise InputError(f"params: the results have format {version}, from a later logsum. Upgrade to read them.")
    values = {name: e.get("value") if isinstance(e, Mapping) else e for name, e in params["parameters"].items()}
    return Params(values, params, files)
