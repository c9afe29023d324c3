"""From what the user names to a checked model file. Imports nothing heavy, so that mistakes show at once."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from logsum.core.errors import InputError
from logsum.dayplan.spec import Spec, read_spec
from logsum.markov.spec import MarkovSpec, read_markov_spec

if TYPE_CHECKING:
    import pandas as pd

    from logsum.api.estimate_result import Estimate

ModelInput: TypeAlias = str | PathLike[str] | Mapping[str, Any]
ParamsInput: TypeAlias = "str | PathLike[str] | Mapping[str, Any] | pd.Series | Estimate | None"
FORMAT = 1  # of every JSON file that logsum writes


@dataclass(frozen=True)
class ModelFile:
    spec: Spec | MarkovSpec
    files: tuple[Path, ...]  # the model's own, which no command may overwrite


def read_toml(given: ModelInput, usual_name: str) -> tuple[Mapping[str, Any], Path, list[Path]]:
    """The content, the folder that its paths start from, and the file if there is one."""
    if isinstance(given, Mapping):
        return given, Path(), []
    path = Path(given) / usual_name if Path(given).is_dir() else Path(given)
    return _parse(path, tomllib.loads, "TOML"), path.absolute().parent, [path]


def read_model(model: ModelInput, params: ParamsInput) -> ModelFile:
    document, folder, files = read_toml(model, "model.toml")
    values, step = _read_params(params)
    if "markov" in document and "day" in document:
        raise InputError("the model file has both [day] and [markov]. A model is of one kind.")
    spec = read_markov_spec(document, folder, values) if "markov" in document else read_spec(document, folder, values)
    if step is not None and isinstance(spec, Spec) and step != spec.day.step:
        raise InputError(
            f"params: these were estimated with step = {step}, and this model has step = {spec.day.step:g}. "
            "Estimates depend on the step: estimate the model again."
        )
    files += [path for source in spec.sources.values() for path in source.paths]
    return ModelFile(spec, tuple(path.absolute() for path in files))


def _parse(path: Path, parser: Any, language: str) -> Any:
    try:
        return parser(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid {language}: {error}.") from None


def _read_params(params: Any) -> tuple[Mapping[str, object], float | None]:
    """Values by name, and the step that they were estimated at, if known."""
    if params is None:
        return {}, None
    if isinstance(params, str | PathLike):
        params = _parse(Path(params) / "results.json" if Path(params).is_dir() else Path(params), json.loads, "JSON")
    elif hasattr(params, "to_dict"):
        params = params.to_dict()
    if not isinstance(params, Mapping):
        raise InputError("params: must be a results.json, or an object of name to value.")
    if not isinstance(params.get("parameters"), Mapping):
        return params, None
    if isinstance(version := params.get("format"), int) and version > FORMAT:
        raise InputError(f"params: the results have format {version}, from a later logsum. Upgrade to read them.")
    values = {name: e.get("value") if isinstance(e, Mapping) else e for name, e in params["parameters"].items()}
    return values, params["day"].get("step") if isinstance(params.get("day"), Mapping) else None
