"""This module records why persons' observations are infeasible."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Ints


class Causes:
    """This holds the first cause found for each person: its kind, to count by, and its particulars."""

    def __init__(self, persons: int) -> None:
        self.infeasible = np.zeros(persons, bool)
        self.found: dict[int, tuple[str, str]] = {}

    @property
    def kept(self) -> int:
        return int(np.count_nonzero(~self.infeasible))

    def add(self, persons: Ints, failing: Bools, describe: Callable[[int], tuple[str, str]]) -> None:
        """Record a cause for the persons of the failing rows. `describe` puts a row's fault into words."""
        for row in np.flatnonzero(failing & ~self.infeasible[persons]).tolist():
            if not self.infeasible[persons[row]]:
                self.set(int(persons[row]), *describe(row))

    def leave_out(self, absent: Bools) -> None:
        """Treat these persons as if they were not in the data: they are neither kept nor listed."""
        self.infeasible |= absent
        self.found = {person: cause for person, cause in self.found.items() if not absent[person]}

    def set(self, person: int, kind: str, cause: str) -> None:
        self.infeasible[person], self.found[person] = True, (kind, cause)

    def to_frame(self, person_ids: Array) -> pd.DataFrame:
        persons = sorted(self.found)
        kinds, causes = ([self.found[person][i] for person in persons] for i in range(2))
        return pd.DataFrame({"person": person_ids[persons], "cause": causes, "kind": kinds})
