"""Writing files so that none is ever left half written, and no input is overwritten."""

import filecmp
import glob
import json
import os
import time
import uuid
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logsum.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_ABANDONED_SECONDS = 3600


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


def write_files(folder: Path, files: Mapping[str, Any], protected: Collection[Path] = ()) -> None:
    """Write data frames as CSV, dicts as JSON and bytes as they are; a function gets the open file.

    Old files go only once all new ones are whole.
    """
    prepare_folder(folder, (), ())
    drafts = {folder / name: folder / f".{name}.{uuid.uuid4().hex}.part" for name in files}
    try:
        for (target, draft), content in zip(drafts.items(), files.values(), strict=True):
            _remove_abandoned(target)
            with draft.open("wb") as file:
                if isinstance(content, bytes):
                    file.write(content)
                elif callable(content):
                    content(file)
                elif isinstance(content, dict):
                    file.write(json.dumps(content, indent=1, allow_nan=False, ensure_ascii=False).encode() + b"\n")
                else:
                    _inert(content).to_csv(file, index=False, lineterminator="\n")
                file.flush()
                os.fsync(file.fileno())
            if target.is_file() and not filecmp.cmp(target, draft, shallow=False):
                _refuse_overwriting(target, protected)
        for target, draft in drafts.items():
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}.") from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _remove_abandoned(target: Path) -> None:
    """Drafts that a killed run left behind. A live one keeps touching its own."""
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
