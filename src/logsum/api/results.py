"""What `check`, `score` and `simulate` return."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from logsum.api.loading import FORMAT
from logsum.io.output import write_files


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    infeasible: pd.DataFrame  # person, cause, and the kind of cause
    model_files: tuple[Path, ...] = field(default=())

    @property
    def dropped(self) -> int:
        return len(self.infeasible)

    @property
    def dropped_by_cause(self) -> dict[str, int]:
        return {str(kind): int(count) for kind, count in self.infeasible["kind"].value_counts().items()}

    def files(self) -> dict[str, Any]:
        """What `save` writes, by file name."""
        return {"infeasible.csv": self.infeasible[["person", "cause"]]}

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the files that the command writes."""
        write_files(Path(folder), self.files(), self.model_files)

    def _counts(self, kept: int) -> dict[str, Any]:
        return {"persons": kept, "dropped": self.dropped, "dropped_by_cause": self.dropped_by_cause}

    def _days(self, kept: int) -> str:
        if not self.dropped:
            return f"{kept:,} days, none infeasible."
        return f"{kept:,} days kept, and {self.dropped:,} left out as infeasible:{list_causes(self.infeasible)}"


def list_causes(infeasible: pd.DataFrame) -> str:
    """Lines with the count of each kind of cause, and an example."""
    examples = infeasible.drop_duplicates("kind").set_index("kind")
    return "".join(
        f"\n{count:>9,}  {kind}\n{'':13}person {examples.at[kind, 'person']}: {examples.at[kind, 'cause']}"
        for kind, count in infeasible["kind"].value_counts().items()
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Result):
    plans: pd.DataFrame  # the diaries as they are scored, in the trips layout
    persons: int  # days kept

    def files(self) -> dict[str, Any]:
        return super().files() | {"plans.csv": self.plans}

    def __repr__(self) -> str:
        return self._days(self.persons)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(Result):
    log_likelihood: float
    gradient: pd.Series  # by free parameter
    persons: pd.DataFrame  # person, logsum, log_likelihood; unweighted

    def to_dict(self) -> dict[str, Any]:
        """The content of score.json."""
        scores = {"log_likelihood": self.log_likelihood, "gradient": self.gradient.to_dict()}
        return {"format": FORMAT, **scores, **self._counts(len(self.persons))}

    def files(self) -> dict[str, Any]:
        return super().files() | {"persons.csv": self.persons, "score.json": self.to_dict()}

    def __repr__(self) -> str:
        return f"{self._days(len(self.persons))}\nLog-likelihood {self.log_likelihood:,.4f}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Result):
    trips: pd.DataFrame  # in the trips layout, with `arrive`
    persons: int  # days simulated, those spent at home included

    def files(self) -> dict[str, Any]:
        return (super().files() if self.dropped else {}) | {"trips.csv": self.trips}

    def __repr__(self) -> str:
        return f"{self._days(self.persons)}\n{len(self.trips):,} trips, {len(self.trips) / self.persons:.2f} a day."
