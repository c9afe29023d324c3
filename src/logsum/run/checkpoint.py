"""The saved state of an unfinished fit."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logsum.io.output import write_files
from logsum.run.progress import log

FORMAT = 1


def _digest(state: object) -> str:
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    fingerprint: str  # of the model, its data and the start values

    def load(self) -> dict[str, Any] | None:
        try:
            saved = json.loads(self.path.read_bytes())
            if saved.get("digest", _digest(saved["state"])) != _digest(saved["state"]):
                raise ValueError
            if saved["format"] == FORMAT and saved["fingerprint"] == self.fingerprint:
                return dict(saved["state"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            self.reject("it cannot be read")
        else:
            self.reject("it belongs to another model, other data or other start values")
        return None

    def reject(self, why: str) -> None:
        log.warning("The checkpoint %s is not used: %s.", self.path, why)

    def save(self, state: dict[str, Any]) -> None:
        content = {"format": FORMAT, "fingerprint": self.fingerprint, "digest": _digest(state), "state": state}
        write_files(self.path.parent, {self.path.name: content})

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
