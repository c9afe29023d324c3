"""This module writes a command's files: all of them or none, and never over an input or another command's file."""

import filecmp
import glob
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logsum.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_ABANDONED_SECONDS = 3600
_INFEASIBLE, _REPORT, _TABLES = _SHARED = "infeasible.csv", "report.html", "tables.tex"
# For each command: the files that show it has written in a folder, and those whose names other commands use too.
_COMMANDS = {
    "calibrate": (["targets.csv"], _SHARED),
    "equilibrium": (["loops.csv"], [_INFEASIBLE, _REPORT]),
    "estimate": (["results.json"], _SHARED),
    "validate": (["validation.json"], _SHARED),
    "welfare": (["welfare.json"], _SHARED),
    "compare": (["comparison.json"], [_REPORT, _TABLES]),
    "study": (["study.json"], [_REPORT]),
    "solve": (["policy.csv"], [_INFEASIBLE, _REPORT]),
    "export": (["trips.omx", "plans.xml.gz", "final_trips.csv"], [_INFEASIBLE]),
    "score": (["score.json"], [_INFEASIBLE]),
    "check": (["plans.csv"], [_INFEASIBLE, _REPORT]),
    "simulate": (["trips.csv", "observations.csv", "trips.parquet", "observations.parquet"], []),
}
_ON_THE_WAY = {"check": ("score", "estimate"), "score": ("check", "estimate")}  # their list gives way to a later one


def prepare_folder(folder: Path, names: Iterable[str], protected: Collection[Path]) -> None:
    """Make the folder, and refuse at once if writing `names` there cannot or must not be done."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write in the folder {folder}.")
    for name in names:
        _refuse_overwriting(folder / name, protected)


def _refuse_overwriting(target: Path, protected: Collection[Path]) -> None:
    if target.exists() and any(path.exists() and target.samefile(path) for path in protected):
        raise InputError(f"{target} is an input, and would be overwritten. Choose another folder.")


def write_files(folder: Path, files: Mapping[str, Any], protected: Collection[Path] = ()) -> dict[str, Path]:
    """Write data frames as CSV, dicts as JSON and bytes as they are; a function gets the open file.

    An iterator gives one CSV's data frames in turn. Old files go only once all new ones are whole.
    Returns the path that each file got.
    """
    prepare_folder(folder, (), ())
    command = next((name for name, (signs, _) in _COMMANDS.items() if files.keys() & set(signs)), None)
    drafts, targets = {name: _hidden(folder / name) for name in files}, {}
    try:
        for name, content in files.items():
            target, draft = folder / name, drafts[name]
            with _naming(target):
                _remove_abandoned(target)
                _write(draft, content)
                differs = target.is_file() and not filecmp.cmp(target, draft, shallow=False)
            if differs:
                _refuse_overwriting(target, protected)
            targets[name] = _own_path(target, command, differs) if command and name in _SHARED else target
        _replace_all({targets[name]: draft for name, draft in drafts.items()})
    finally:
        _remove(drafts.values())
    for name, target in targets.items():
        if target.name != name:
            logging.getLogger("logsum").warning("%s is another command's, so this one's is %s.", name, target)
    return targets


def _own_path(target: Path, command: str, differs: bool) -> Path:
    """Where another command has a file of this name, put the command's name before it, now and from then on."""

    def prefixed(name: str) -> Path:
        return target.with_name(f"{name}-{target.name}")

    taken = differs and any(
        target.name in shared
        and any(target.with_name(sign).exists() for sign in signs)
        and not prefixed(other).exists()
        for other, (signs, shared) in _COMMANDS.items()
        if other != command and command not in _ON_THE_WAY.get(other, ())
    )
    return prefixed(command) if taken or prefixed(command).exists() else target


def _hidden(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex}.part")


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = " If another program, such as Excel, has it open, close it there." * isinstance(error, PermissionError)
        raise InputError(f"cannot write {target}: {error.strerror or error}. No file was changed.{advice}") from None


def _write(path: Path, content: Any) -> None:
    with path.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        elif callable(content):
            content(file)
        elif isinstance(content, dict):
            file.write(json.dumps(content, indent=1, allow_nan=False, ensure_ascii=False).encode() + b"\n")
        else:
            for index, block in enumerate(content if isinstance(content, Iterator) else [content]):
                _inert(block).to_csv(file, header=not index, index=False, lineterminator="\n")
        file.flush()
        os.fsync(file.fileno())


def _replace_all(drafts: Mapping[Path, Path]) -> None:
    """Move each draft to its target. If one cannot be replaced, as when Excel has it open, put the others back."""
    order = sorted(drafts, key=lambda target: target.stat().st_size if target.is_file() else 0)
    copies = {target: _hidden(target) for target in order[:-1] if target.is_file()}  # the last, the largest, needs none
    try:
        for target, copy in copies.items():
            with _naming(target):
                shutil.copyfile(target, copy)
        for target in order:
            with _naming(target):
                drafts[target].replace(target)
    except BaseException:
        moved = [target for target in order if not drafts[target].exists()]
        for target in moved if len(moved) < len(order) else ():
            copies[target].replace(target) if target in copies else target.unlink()
        raise
    finally:
        _remove(copies.values())


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _remove_abandoned(target: Path) -> None:
    """Remove the drafts that a killed run left behind. A live one keeps touching its own."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.part"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()


def _inert(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Quote text that a spreadsheet would run as a formula. Our readers take the quote off again."""
    import pandas as pd

    from logsum.io.ids import SPREADSHEET_FORMULA

    changed = {}
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            risky = {text: f"'{text}" for text in column.unique() if str(text).startswith(SPREADSHEET_FORMULA)}
            if risky:
                changed[name] = column.astype(object).replace(risky)
    headings = {name: f"'{name}" for name in frame.columns if name.startswith(SPREADSHEET_FORMULA)}
    return frame.assign(**changed).rename(columns=headings)
