"""This module holds what `elasticities` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from logsum.api.loading import FORMAT
from logsum.api.results import Result, records
from logsum.core.errors import InputError
from logsum.policy.elasticities import ALL_MODES, MEASURES
from logsum.report.tables import fixed, render

_COLUMNS = ["measure", "mode", "base", "elasticity", "std_error", "low", "high"]
_CLOSURES = ["closed", "trips", "to_other_modes", "stranded_persons", "stranded_trips"]


def _stacked(tables: Mapping[str, pd.DataFrame], key: str, columns: list[str]) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame(columns=[key, *columns])
    return pd.concat(tables, names=[key]).reset_index(key).reset_index(drop=True)


def _wide(table: pd.DataFrame, key: str, values: str) -> pd.DataFrame:
    """Give each mode a column, in the model's order."""
    wide = table.pivot(index=key, columns="mode", values=values)
    return wide.reindex(index=table[key].unique(), columns=table["mode"].unique()).rename_axis(columns=None)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Elasticities(Result):
    """This holds the responses of travel to changes and closures. See `elasticities` for an example.

    Attributes
    ----------
    elasticities : DataFrame
        For each `variable`, `measure` ("trips" or "distance") and `mode`: the weighted `base` total, the `elasticity`,
        its `std_error`, and the `low` and `high` ends of a 95% interval. The mode "(all)" is the sum of the others.
    diversion : DataFrame
        For each `closed` mode and each `mode`: its trips in the `base` and `after` the closure, and their difference
        as a `share` of the closed mode's trips. It counts the persons who still have a feasible day.
    closures : DataFrame
        For each `closed` mode: those persons' `trips` by it, and the share that goes `to_other_modes`. The
        `stranded_persons` have no feasible day without it, and made `stranded_trips` by it.
    left_out : dict
        For each variable whose change leaves some persons without a feasible day, their number. Its elasticities are
        those of the others.
    infeasible : DataFrame
        Each `person` who has no feasible day in the base, with the `cause`. `dropped` is their number.
    """

    elasticities: pd.DataFrame
    diversion: pd.DataFrame
    closures: pd.DataFrame
    left_out: dict[str, int]
    length: str
    change: float
    persons: int

    @classmethod
    def of(
        cls,
        responses: Mapping[str, pd.DataFrame],
        left_out: Mapping[str, int],
        diversions: Mapping[str, tuple[pd.DataFrame, dict[str, float]]],
        **facts: Any,
    ) -> "Elasticities":
        by_mode = {name: table for name, (table, _) in diversions.items()}
        return cls(
            elasticities=_stacked(responses, "variable", _COLUMNS),
            diversion=_stacked(by_mode, "closed", ["mode", "base", "after", "share"]),
            closures=pd.DataFrame(
                [{"closed": name, **row} for name, (_, row) in diversions.items()], columns=_CLOSURES
            ),
            left_out={name: count for name, count in left_out.items() if count},
            **facts,
        )

    def matrix(self, measure: str = "trips") -> pd.DataFrame:
        """Return the elasticities with a row for each variable and a column for each mode.

        Parameters
        ----------
        measure : {"trips", "distance"}

        Returns
        -------
        DataFrame
        """
        if measure not in MEASURES:
            raise InputError(f'the measure is "trips" or "distance", not "{measure}".')
        return _wide(self.elasticities[self.elasticities["measure"] == measure], "variable", "elasticity")

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for measure in MEASURES if len(self.elasticities) else ():
            rows = self.elasticities[self.elasticities["measure"] == measure]
            cells = [
                _decimals(value) + f" ({fixed(error, 3)})" * pd.notna(error)
                for value, error in zip(rows["elasticity"], rows["std_error"], strict=True)
            ]
            tables[measure] = _wide(rows.assign(cell=cells), "variable", "cell").reset_index(allow_duplicates=True)
        if len(self.closures):
            rows = self.diversion
            shares = rows["share"].mask(rows["mode"] == rows["closed"]) * (1 - 2 * (rows["mode"] == ALL_MODES))
            wide = _wide(rows.assign(cell=shares.map(_decimals)), "closed", "cell")
            wide = wide.rename(columns={ALL_MODES: "(not made)"})
            wide.insert(0, "its trips", self.closures["trips"].to_numpy(), allow_duplicates=True)
            tables["diversion"] = wide.reset_index(allow_duplicates=True)
        if len(stranded := self.closures[self.closures["stranded_persons"] > 0]):
            tables["stranded"] = stranded.set_axis(["closed", "", "", "persons", "their trips by it"], axis=1).drop(
                columns=""
            )
        return tables | super().tables()

    def _headed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Leave the headings as they are, since they are the user's own modes."""
        return table

    def _captions(self) -> dict[str, str]:
        errors = " Standard errors are in brackets." * bool(self.elasticities["std_error"].notna().any())
        left_out = "".join(
            f" The row {name} leaves out {count:,} persons, who have no feasible day after the change."
            for name, count in self.left_out.items()
        )
        return {
            "trips": f"Elasticities of trips by mode, to changes of {100 * self.change:g}%.{errors}{left_out}",
            "distance": f"Elasticities of distance by mode, measured as {self.length} in the base.",
            "diversion": "Where a closed mode's trips go, as shares of them.",
            "stranded": "These persons have no feasible day without the mode, and its shares leave them out.",
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the content of elasticities.json."""
        tables = {name: records(getattr(self, name)) for name in ("elasticities", "closures", "diversion")}
        setting = {"change": self.change, "length": self.length, "left_out": self.left_out}
        return {"format": FORMAT, **self._counts(self.persons), **setting, **tables}

    def files(self) -> dict[str, Any]:
        from logsum.report.elasticities import elasticities_page

        headcount = self._headcount(self.persons, False)
        return super().files() | {
            "elasticities.csv": self.elasticities,
            "diversion.csv": self.diversion,
            "elasticities.json": self.to_dict(),
            "tables.tex": self.to_latex().encode(),
            "report.html": elasticities_page(self.elasticities, self.tables(), self._captions(), headcount),
        }

    def __repr__(self) -> str:
        tables = self.tables()
        parts = [
            f"{text}\n{render(tables[name], 'plain')}" for name, text in self._captions().items() if name in tables
        ]
        return "\n\n".join([self._headcount(self.persons), *parts])


def _decimals(value: float) -> str:
    return fixed(round(value, 3) + 0.0, 3)  # without a sign on 0
