"""This module saves and loads the state of an unfinished run."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from logsum.core.errors import InputError
from logsum.io.output import write_files
from logsum.run.progress import log

FORMAT = 1
_announce: ContextVar[Callable[[], None] | None] = ContextVar("announce", default=None)


def _digest(state: object) -> str:
    return hashlib.sha256(json.dumps(state).encode()).hexdigest()


def spell_out(value: Any, always: Mapping[str, str]) -> str:
    """Write nested dataclasses as text for a fingerprint, which stays the same when one of them gains a field.

    `always` lists, for each class by name, the fields that are always written. Any other is written only where it
    differs from its default. So a new field's default must mean what the class meant without that field.
    """
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {spell_out(item, always)}" for key, item in value.items()) + "}"
    if not is_dataclass(value):
        return repr(value)
    names = always.get(kind := type(value).__name__, "").split()
    for field in sorted(fields(value), key=lambda field: field.name):
        default = field.default_factory() if callable(field.default_factory) else field.default
        if field.name not in names and field.compare and getattr(value, field.name) != default:
            names.append(field.name)
    return f"{kind}({', '.join(f'{name}={spell_out(getattr(value, name), always)}' for name in names)})"


@contextmanager
def only_resuming(announce: Callable[[], None]) -> Iterator[None]:
    """Give up the block quietly unless it gets as far as resuming from a checkpoint. If it does, call `announce`."""
    token = _announce.set(announce)
    try:
        yield
    except InputError:
        if _announce.get() is None:
            raise
    finally:
        _announce.reset(token)


@dataclass(frozen=True)
class Checkpoint:
    """This is a file that holds a run's state, and is used only by the same run."""

    path: Path
    fingerprint: str  # of the model, its data and the start values
    earlier: tuple[str, ...] = ()  # what earlier releases wrote for the same
    recognises: Callable[[dict[str, Any]], bool] = lambda _: False  # a state whose fingerprint cannot be made again

    def load(self) -> dict[str, Any] | None:
        try:
            saved = json.loads(self.path.read_bytes())
            if saved.get("digest", _digest(saved["state"])) != _digest(saved["state"]):
                raise ValueError
            known = saved["fingerprint"] in (self.fingerprint, *self.earlier)
            if saved["format"] == FORMAT and (known or self.recognises(saved["state"])):
                if announce := _announce.get():
                    _announce.set(None)
                    announce()
                return dict(saved["state"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            self.reject("it cannot be read")
        else:
            self.reject("it belongs to another model, other data or other start values")
        return None

    def stored_fingerprint(self) -> str:
        """Return the fingerprint in the checkpoint that has just been loaded."""
        return str(json.loads(self.path.read_bytes())["fingerprint"])

    def reject(self, why: str) -> None:
        if _announce.get():
            raise InputError(why)
        log.warning("The checkpoint %s is not used: %s.", self.path, why)

    def save(self, state: dict[str, Any]) -> None:
        content = {"format": FORMAT, "fingerprint": self.fingerprint, "digest": _digest(state), "state": state}
        write_files(self.path.parent, {self.path.name: content})

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
