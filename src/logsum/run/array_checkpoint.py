"""This module keeps the state of an unfinished run whose arrays are too large for JSON."""

from collections.abc import Mapping
from zipfile import BadZipFile

import numpy as np

from logsum.core.arrays import Array
from logsum.io.output import write_files
from logsum.run.checkpoint import FORMAT, Checkpoint


class ArrayCheckpoint(Checkpoint):
    """This is a checkpoint in NumPy's .npz format, whose checksums show any damage."""

    def load(self) -> dict[str, Array] | None:
        try:
            with self.path.open("rb") as file, np.load(file) as saved:
                if saved["format"] == FORMAT and saved["fingerprint"] == self.fingerprint:
                    return dict(saved)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
            self.reject("it cannot be read")
        else:
            self.reject("it belongs to another model, other data or other parameter values")
        return None

    def save(self, state: Mapping[str, Array]) -> None:
        content: dict = {"format": FORMAT, "fingerprint": self.fingerprint, **state}
        write_files(self.path.parent, {self.path.name: lambda file: np.savez(file, **content)})
