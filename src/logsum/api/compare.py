"""This is the function behind `logsum compare`, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from logsum.api.docstrings import documented
from logsum.api.loading import FORMAT
from logsum.api.params import ParamsInput, read_params
from logsum.api.results import Output, records
from logsum.api.stored import Stored
from logsum.core.errors import InputError
from logsum.policy.nesting import PairTest, judge
from logsum.report.tables import render, shown


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Output):
    """This holds several estimates side by side, with tests between them. See `compare` for an example.

    Attributes
    ----------
    fit : DataFrame
        The measures of fit, with a column for each estimate.
    parameters : DataFrame
        The `value`, `fixed` and `std_error` of each `parameter` in each `estimate`.
    tests : DataFrame
        For each pair: `smaller`, `larger`, `test`, `statistic`, `degrees`, `p`, and the `reason` if no
        likelihood-ratio test is valid.
    """

    fit: pd.DataFrame
    parameters: pd.DataFrame
    tests: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = self.parameters
        cells = [f"{shown(r.value)} ({'fixed' if r.fixed else shown(r.std_error, 3)})" for r in rows.itertuples()]
        wide = rows.assign(cell=cells).pivot(index="parameter", columns="estimate", values="cell")
        wide = wide.reindex(rows["parameter"].unique(), columns=rows["estimate"].unique())
        return {"fit": self.fit, "parameters": wide.reset_index(allow_duplicates=True), "tests": self.tests}

    def _headed(self, table: pd.DataFrame) -> pd.DataFrame:
        return table

    def _verdicts(self) -> list[str]:
        lines = []
        for row in self.tests.itertuples():
            refusal = f"No likelihood-ratio test: {row.reason}." * bool(row.reason)
            test = f"By {row.test}: {row.statistic:,.2f} on {row.degrees:g} degrees of freedom, p = {row.p:.3g}."
            lines.append(
                f"{row.smaller} against {row.larger}. {refusal} {test * (row.test != 'none')}".replace(
                    "  ", " "
                ).strip()
            )
        return lines

    def files(self) -> dict[str, Any]:
        from logsum.report.comparison import comparison_page

        tables = {"parameters": records(self.parameters), "tests": records(self.tests)}
        return {
            "comparison.json": {"format": FORMAT, **tables},
            "comparison.csv": self.parameters,
            "tests.csv": self.tests,
            "tables.tex": self.to_latex().encode(),
            "report.html": comparison_page(self.tables(), self._verdicts()),
        }

    def __repr__(self) -> str:
        return "\n\n".join(
            [render(self.tables()["parameters"], "plain"), render(self.fit, "plain"), "\n".join(self._verdicts())]
        )


@documented
def compare(
    *estimates: ParamsInput, names: Sequence[str] | None = None, out: str | PathLike[str] | None = None
) -> Comparison:
    """Set estimates side by side, and test each pair against each other where a test is valid.

    Parameters
    ----------
    *estimates : Estimate or path
        Two or more estimates, results.json files or their folders.
    names : list of str, optional
        A name for each. By default they come from the paths, or else are A, B and so on.
    {out}

    Returns
    -------
    Comparison

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> full = logsum.estimate(model)
    >>> restricted = {"extends": model, "parameters": {"beta": {"value": 0, "fixed": True}}}
    >>> found = logsum.compare(logsum.estimate(restricted, params=full), full)
    >>> bool(found.tests.at[0, "p"] < 0.001)
    True
    """
    if len(estimates) < 2:
        raise InputError("give two or more estimates to compare.")
    given = [read_params(estimate) for estimate in estimates]
    names = _names([own.files for own in given]) if names is None else list(map(str, names))
    if len(set(names)) != len(names) or len(names) != len(given):
        raise InputError(f"names: give {len(given)} different ones, one for each estimate.")
    stored = [Stored(name, own) for name, own in zip(names, given, strict=True)]
    parameters = [
        own.parameters[["value", "fixed"]].assign(std_error=own.parameters[own.leading_error()].astype(float))
        for own in stored
    ]
    table = pd.concat(parameters, keys=names, names=["estimate", "parameter"]).swaplevel().reset_index()
    result = Comparison(
        fit=pd.DataFrame({own.name: own.facts for own in stored}).reset_index(names="measure", allow_duplicates=True),
        parameters=table,
        tests=pd.DataFrame([judge(a.fitted, b.fitted) for a, b in combinations(stored, 2)], columns=PairTest._fields),
        model_files=tuple(
            path for own in given for path in (*own.files, *(p.with_name("report.html") for p in own.files))
        ),
    )
    if out is not None:
        result.save(out)
    return result


def _names(files: list[tuple[Path, ...]]) -> list[str]:
    """Return the shortest ends of the paths that tell them apart, or else letters."""
    parts = [[part for part in own[0].absolute().parts if part != "results.json"] for own in files if own]
    for length in range(1, max(map(len, parts), default=0) + 1):
        if len(set(names := ["/".join(own[-length:]).removesuffix(".json") for own in parts])) == len(files):
            return names
    return [chr(ord("A") + index % 26) * (1 + index // 26) for index in range(len(files))]
