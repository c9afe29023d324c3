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
    unit: str  # what `persons` and `dropped` count: "days" or "persons"
    widened: int | None = None  # for rounded diaries, the days whose intervals had to grow to admit a plan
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
        counts = {"persons": kept, "dropped": self.dropped, "dropped_by_cause": self.dropped_by_cause}
        return counts if self.widened is None else counts | {"widened": self.widened}

    def _headcount(self, kept: int) -> str:
        line = f"{kept:,} {self.unit}, none infeasible."
        if self.dropped:
            line = (
                f"{kept:,} {self.unit} kept, and {self.dropped:,} left out as infeasible:{list_causes(self.infeasible)}"
            )
        return (
            line + f"\nFor {self.widened:,} days, the intervals were widened to admit a plan." if self.widened else line
        )


def list_causes(infeasible: pd.DataFrame) -> str:
    """Lines with the count of each kind of cause, and an example."""
    examples = infeasible.drop_duplicates("kind").set_index("kind")
    return "".join(
        f"\n{count:>9,}  {kind}\n{'':13}person {examples.at[kind, 'person']}: {examples.at[kind, 'cause']}"
        for kind, count in infeasible["kind"].value_counts().items()
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Result):
    plans: pd.DataFrame  # the diaries or observations as they are scored, in the layout they came in
    persons: int  # days kept

    def files(self) -> dict[str, Any]:
        return super().files() | {"plans.csv": self.plans}

    def __repr__(self) -> str:
        return self._headcount(self.persons)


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
        return f"{self._headcount(len(self.persons))}\nLog-likelihood {self.log_likelihood:,.4f}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Result):
    table: pd.DataFrame  # in the layout of the model's trips, with `arrive`, or of its observations
    table_name: str
    persons: int  # those simulated, even if they never move

    @property
    def trips(self) -> pd.DataFrame:
        return self.table

    observations = trips

    def files(self) -> dict[str, Any]:
        return (super().files() if self.dropped else {}) | {f"{self.table_name}.csv": self.table}

    def __repr__(self) -> str:
        rows = len(self.table)
        return f"{self._headcount(self.persons)}\n{rows:,} {self.table_name}, {rows / self.persons:.2f} each."
