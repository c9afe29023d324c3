"""This module defines what `solve` returns."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from logsum.api.results import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SolvedModel(Result):
    """This holds a table model's values, policy and flows. See `solve` for an example.

    Each table starts with the columns `person`, `goal`, `period` and `latent`, but only where the answer depends on
    them. `person` is the first of those who share the solve.

    Attributes
    ----------
    values : DataFrame
        `state` and its `value`, which is -inf at a dead end.
    policy : DataFrame
        `state`, `action`, its value `q` and its `probability`. A choice that cannot be made has -inf and 0.
    flows : DataFrame or None
        `state`, `action` and the `expected` weighted number of times that the observed episodes make that choice,
        as `simulate` would run them. It is None without observations.
    stationary : DataFrame or None
        `state` and its `probability` in the long run. It is None unless the chain never ends, and has one such
        distribution.

    Examples
    --------
    >>> logsum.solve(logsum.example("trellis", "lanes")).flows["expected"].sum().round(6)
    np.float64(5000.0)
    """

    values: pd.DataFrame
    policy: pd.DataFrame
    flows: pd.DataFrame | None
    stationary: pd.DataFrame | None
    along: pd.Series | None  # what the report plots against, by state
    observed: pd.DataFrame | None  # state, action, and the weighted number of times that it was observed

    def _own_tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: getattr(self, name) for name in ("values", "policy", "flows", "stationary")}
        return {name: table for name, table in tables.items() if table is not None}

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | self._own_tables()

    def files(self) -> dict[str, Any]:
        from logsum.report.solution import solution_page

        tables = {f"{name}.csv": table for name, table in self._own_tables().items()}
        page = solution_page(self._own_tables(), self.along, self.observed, repr(self))
        return (super().files() if self.dropped else {}) | tables | {"report.html": page}

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the files that the command writes, and remove an earlier solution's that this one lacks."""
        super().save(folder)
        for path in (Path(folder) / f"{name}.csv" for name in {"flows", "stationary"} - self._own_tables().keys()):
            if path.is_file() and not any(own.exists() and path.samefile(own) for own in self.model_files):
                path.unlink()

    def __repr__(self) -> str:
        sizes = [
            f"{self.values[name].nunique(dropna=False):,} {word}" for name, word in _COUNTED if name in self.values
        ]
        lines = [f"Solved for {', '.join(sizes)}."]
        if self.flows is not None:
            lines.append(f"The observed episodes are expected to make {self.flows['expected'].sum():,.1f} choices.")
        if self.dropped:
            lines.append(f"{self.dropped:,} persons are left out as infeasible.")
        return "\n".join(lines + ["The chain has one stationary distribution."] * (self.stationary is not None))


_COUNTED = (
    ("state", "states"),
    ("period", "periods"),
    ("goal", "goals"),
    ("person", "kinds of person"),
    ("latent", "classes"),
)
