"""This module reads and checks a model file. It imports nothing heavy, so that mistakes show at once."""

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any

from logsum.api.meaning import Meaning, with_meaning
from logsum.api.scenario import anchored, extended, forecast_files, without_forecast
from logsum.core.errors import InputError
from logsum.core.limits import MOST_FILE_BYTES
from logsum.dayplan.inputs.spec import Spec, read_spec
from logsum.markov.spec import MarkovSpec, read_markov_spec

type ModelInput = str | PathLike[str] | Mapping[str, Any]
FORMAT = 1  # of every JSON file that logsum writes
_MOST_EXTENSIONS = 20


@dataclass(frozen=True)
class ModelFile:
    document: Mapping[str, Any]  # the content, merged with the files that it extends
    spec: Spec | MarkovSpec
    files: tuple[Path, ...]  # the model's own, which no command may overwrite
    extends: bool  # it says only how it differs from another
    adopted: bool  # its `travel` and loops are those of some results


def read_toml(given: ModelInput, usual_name: str) -> tuple[Mapping[str, Any], Path, list[Path]]:
    """Return the content, the folder that its paths start from, and the file if there is one."""
    if isinstance(given, Mapping):
        return given, Path(), []
    path = Path(given) / usual_name if is_folder(given) else Path(given)
    return parse_file(path, tomllib.loads, "TOML", MOST_FILE_BYTES), path.absolute().parent, [path]


def read_document(
    model: ModelInput, base: ModelInput | None = None, depth: int = 0
) -> tuple[dict[str, Any], list[Path], bool]:
    """Merge a model file into those that it extends, and list them all. One that is not whole extends `base`.

    The flag says whether it extends any.
    """
    content, folder, files = read_toml(model, "model.toml")
    if files and not content:
        raise InputError(f"{files[0]} is empty.")
    document = anchored(content, folder)
    whole = document.keys() >= {"day", "modes"} or document.keys() >= {"markov", "data", "parameters"}
    parent = document.pop("extends", None if whole else base)
    if parent is None:
        return document, files, False
    if not isinstance(parent, str | PathLike | Mapping):
        raise InputError('extends: must be a model file in quotes, as in extends = "model.toml".')
    if depth == _MOST_EXTENSIONS:
        raise InputError("extends: these model files extend each other in a circle.")
    if parent is not base and isinstance(parent, str):
        parent = folder / PureWindowsPath(parent).as_posix()
    inherited, others, _ = read_document(parent, depth=depth + 1)
    return extended(inherited, document), files + others, True


def read_model(model: ModelInput, base: ModelInput | None = None, meaning: Meaning | None = None) -> ModelFile:
    """Read and check a model file, without touching its data. A file that is not a whole model extends `base`."""
    written, files, extends = read_document(model, base)
    document = with_meaning(written, meaning)
    spec = spec_of(document, {})
    files += [path for source in spec.sources.values() for path in source.paths] + forecast_files(document)
    for path in files:
        try:
            path.exists()
        except OSError as error:  # such as a name too long, or a folder that may not be read
            raise InputError(f"{path}: {error.strerror}.") from None
    return ModelFile(document, spec, tuple(path.absolute() for path in files), extends, document is not written)


def spec_of(
    document: Mapping[str, Any], values: Mapping[str, object], freed: Collection[str] = ()
) -> Spec | MarkovSpec:
    """Check a model file's content, with `values` in place of its parameters' own, and those in `freed` left free."""
    if "markov" in document and "day" in document:
        raise InputError("the model file has both [day] and [markov]. A model is of one kind.")
    return (read_markov_spec if "markov" in document else read_spec)(without_forecast(document), values, freed)


def is_folder(path: str | PathLike[str]) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (unlike pathlib's, it never raises)


def parse_file(path: Path, parser: Any, language: str, most_bytes: float = 1e9) -> Any:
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
