"""This module holds what all results share, and what `score` and `simulate` return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from logsum.api.loading import FORMAT
from logsum.core.approximation import Approximation
from logsum.core.coded import CodedTable
from logsum.core.errors import InputError, suggestion
from logsum.io.output import write_files
from logsum.policy.summaries import integration_notes
from logsum.report.tables import fixed, headed, render

_NOTEBOOK_ROWS = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Output:
    """Every result can show its tables, and save its files."""

    model_files: tuple[Path, ...] = field(default=())

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables for reading, as a dict of name to DataFrame."""
        return {}

    def files(self) -> dict[str, Any]:
        """Return what `save` writes, as a dict of file name to content."""
        return {}

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the files that the command writes: all of them, or none.

        Parameters
        ----------
        folder : path
            It is made if need be. No input is overwritten, and no file of another command.
        """
        write_files(Path(folder), self._contents(), self.model_files)

    def _contents(self) -> dict[str, Any]:
        """Return `files`, in any form that `write_files` takes."""
        return self.files()

    def to_latex(self, name: str | None = None) -> str:
        """Return tables as LaTeX, for the booktabs package.

        Parameters
        ----------
        name : str, optional
            One of `tables()`. By default, all of them.

        Returns
        -------
        str
        """
        tables = self.tables()
        if name is not None and name not in tables:
            raise InputError(f'there is no table "{name}".{suggestion(name, tables)}')
        chosen = (own for own in tables if name in (None, own))
        return "\n".join(f"% {own}\n{render(self._headed(tables[own]), 'latex_booktabs')}\n" for own in chosen)

    def _headed(self, table: pd.DataFrame) -> pd.DataFrame:
        return headed(table)

    def _repr_html_(self) -> str | None:
        parts = [
            f"<h4>{name.replace('_', ' ')}</h4>{render(self._headed(table.head(_NOTEBOOK_ROWS)), 'html')}"
            + f"<p>The first {_NOTEBOOK_ROWS} of {len(table):,} rows.</p>" * (len(table) > _NOTEBOOK_ROWS)
            for name, table in self.tables().items()
        ]
        return "".join(parts) or None


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows for JSON, with null where a number is missing."""
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Output):
    """A result on a model also says who was left out as infeasible."""

    infeasible: pd.DataFrame  # person, cause, and the kind of cause
    unit: str  # what `persons` and `dropped` count: "days" or "persons"
    widened: int | None = None  # for rounded diaries, the days whose intervals had to grow to admit a plan
    incomplete: dict[str, int] = field(default_factory=dict)  # by column, the days kept that leave it unknown
    approximation: Approximation | None = None  # with fitted values
    _error_file: ClassVar[str] = ""  # where that goes, for a command that writes no other JSON

    @property
    def dropped(self) -> int:
        return len(self.infeasible)

    @property
    def dropped_by_cause(self) -> dict[str, int]:
        return {str(kind): int(count) for kind, count in self.infeasible["kind"].value_counts().items()}

    def tables(self) -> dict[str, pd.DataFrame]:
        if not self.dropped:
            return {}
        kinds = self.infeasible["kind"].value_counts()
        first = self.infeasible.drop_duplicates("kind").set_index("kind").loc[kinds.index]
        examples = [f"person {row.person}: {row.cause}" for row in first.itertuples()]
        return {"dropped": pd.DataFrame({"cause": kinds.index, self.unit: kinds.to_numpy(), "example": examples})}

    def files(self) -> dict[str, Any]:
        files: dict[str, Any] = {"infeasible.csv": self.infeasible[["person", "cause"]]}
        if self.approximation and self._error_file:
            files[self._error_file] = {"format": FORMAT, "approximation": self.approximation.to_dict()}
        return files

    def save(self, folder: str | PathLike[str]) -> None:
        super().save(folder)
        if self._error_file and not self.approximation:  # it would tell of an earlier run
            Path(folder, self._error_file).unlink(missing_ok=True)

    def _counts(self, kept: int) -> dict[str, Any]:
        counts = {"persons": kept, "dropped": self.dropped, "dropped_by_cause": self.dropped_by_cause}
        counts |= {"approximation": self.approximation.to_dict()} if self.approximation else {}
        counts |= {"incomplete": self.incomplete} if self.incomplete else {}
        return counts if self.widened is None else counts | {"widened": self.widened}

    def _headcount(self, kept: int, causes: bool = True) -> str:
        line = f"{kept:,} {self.unit}, none infeasible."
        if self.dropped:
            listed = f":{list_causes(self.infeasible)}" if causes else "."
            line = f"{kept:,} {self.unit} kept, and {self.dropped:,} left out as infeasible{listed}"
        if self.approximation:
            line += f"\n{self.approximation}"
        if self.incomplete:
            line += f"\nIncomplete days: {', '.join(f'{n:,} lack some {name}' for name, n in self.incomplete.items())}."
        return line + f"\nFor {self.widened or 0:,} days, the intervals were widened to admit a plan." * bool(
            self.widened
        )


def list_causes(infeasible: pd.DataFrame) -> str:
    """Return lines with the count of each kind of cause, and an example."""
    examples = infeasible.drop_duplicates("kind").set_index("kind")
    return "".join(
        f"\n{count:>9,}  {kind}\n{'':13}person {examples.at[kind, 'person']}: {examples.at[kind, 'cause']}"
        for kind, count in infeasible["kind"].value_counts().items()
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(Result):
    """This holds the log-likelihood, its gradient and each person's logsum. See `score` for an example.

    Attributes
    ----------
    log_likelihood : float
        The sum over persons, with the weights scaled to a mean of 1.
    gradient : Series
        Its slope in each free parameter.
    persons : DataFrame
        Each `person` with their `logsum` and `log_likelihood`, unweighted. With latent classes, `class_NAME` is the
        posterior probability of each.
    integration : dict or None
        With random terms: the `rule`, the `nodes` for a panel, and the `error` of the log-likelihood.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    log_likelihood: float
    gradient: pd.Series
    persons: pd.DataFrame
    integration: Mapping[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the content of score.json."""
        scores = {"log_likelihood": self.log_likelihood, "gradient": self.gradient.to_dict()}
        scores |= {"integration": dict(self.integration)} if self.integration else {}
        return {"format": FORMAT, **scores, **self._counts(len(self.persons))}

    def tables(self) -> dict[str, pd.DataFrame]:
        fit = pd.DataFrame({"measure": ["log-likelihood"], "value": [fixed(self.log_likelihood, 4)]})
        return {"fit": fit, **super().tables(), "persons": self.persons}

    def files(self) -> dict[str, Any]:
        return super().files() | {"persons.csv": self.persons, "score.json": self.to_dict()}

    def __repr__(self) -> str:
        lines = self._headcount(len(self.persons)), f"Log-likelihood {self.log_likelihood:,.4f}"
        return "\n".join([*lines, *integration_notes(self.integration)])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Result):
    """This holds a drawn day, or path, for each person. See `simulate` for an example.

    Attributes
    ----------
    trips, observations : DataFrame
        Both are the simulated table, in the layout that the model reads. Trips also have `arrive`. It is made when
        first asked for, and `save` does not need it.
    persons : int
        The number of persons simulated, including those who never move.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    drawn: pd.DataFrame | CodedTable  # in the layout of the model's trips, with `arrive`, or of its observations
    table_name: str
    persons: int
    parquet: bool = False
    _error_file = "simulate-approximation.json"

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.drawn.to_frame() if isinstance(self.drawn, CodedTable) else self.drawn

    @property
    def trips(self) -> pd.DataFrame:
        return self.table

    observations = trips

    def tables(self) -> dict[str, pd.DataFrame]:
        return super().tables() | {self.table_name: self.table}

    def files(self) -> dict[str, Any]:
        return self._with_table(partial(self.table.to_parquet, index=False) if self.parquet else self.table)

    def _contents(self) -> dict[str, Any]:
        if "table" in vars(self) or not isinstance(self.drawn, CodedTable):  # the caller may have changed it
            return self.files()
        return self._with_table(self.drawn.to_parquet if self.parquet else self.drawn.blocks())

    def _with_table(self, content: Any) -> dict[str, Any]:
        files = {name: own for name, own in super().files().items() if self.dropped or name != "infeasible.csv"}
        return files | {f"{self.table_name}.{'parquet' if self.parquet else 'csv'}": content}

    def __repr__(self) -> str:
        rows = len(self.drawn)
        return f"{self._headcount(self.persons)}\n{rows:,} {self.table_name}, {rows / self.persons:.2f} each."
