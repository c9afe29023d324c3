"""This module holds what `validate` returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from logsum.api.loading import FORMAT
from logsum.api.maps import Maps
from logsum.api.results import Result, records
from logsum.core.problem import MEANS, SOURCES
from logsum.io.segments import EVERYONE
from logsum.report.tables import fixed, headed, render


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Result):
    """This holds the observations beside what the model expects. See `validate` for an example.

    Attributes
    ----------
    measures : DataFrame
        For each `by`, `segment`, `measure` and `category`: its value in the `diaries`, the `plans` and the `model`, and
        whether the model's is `exact`. `z` is the plans' value less the model's, in standard errors.
    misfits : DataFrame
        The ten measures with the largest `z`, each by its worst row.
    held_out : DataFrame or None
        The fit to the persons that were estimated on, and to the others.
    held_out_note : str
        How that was done, or why there is no such table.
    maps : Maps
        Its `zones` are the trips by destination, or None for a table model.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    measures: pd.DataFrame
    misfits: pd.DataFrame
    held_out: pd.DataFrame | None
    held_out_note: str
    length: str | None
    persons: int
    kept_and_dropped: pd.DataFrame | None
    maps: Maps

    def tables(self) -> dict[str, pd.DataFrame]:
        whole = self.measures[self.measures["by"] == EVERYONE]
        means = whole[whole["measure"] == MEANS].replace({"category": {"trip length": f"trip length: {self.length}"}})
        misfits, among = self.misfits, self.misfits["by"] + " = " + self.misfits["segment"]
        misfits = misfits.assign(by=among.mask(misfits["by"] == EVERYONE, EVERYONE), z=misfits["z"].map(_tenths))
        tables = {
            "misfits": misfits.drop(columns="segment").rename(columns={"by": "among"}),
            "means": means[["category", *SOURCES]].rename(columns={"category": "mean"}),
            "shares": whole.loc[
                whole["measure"].isin(["mode", "purpose", "action"]), ["measure", "category", *SOURCES]
            ],
            "held_out": self.held_out,
            **super().tables(),
            "kept_and_dropped": self.kept_and_dropped,
        }
        return {name: table for name, table in tables.items() if table is not None and len(table)}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of validation.json."""
        tables = self.tables()
        found = {name: records(tables[name]) if name in tables else None for name in ("means", "shares", "held_out")}
        found["misfits"] = records(self.misfits)
        return {"format": FORMAT, **self._counts(self.persons), **found, "held_out_note": self.held_out_note}

    def files(self) -> dict[str, Any]:
        from logsum.report.validation import validation_page

        page = validation_page(
            self.measures, self.tables(), self.held_out_note, self._headcount(self.persons, False), self.maps.add_to
        )
        written = {
            "validation.csv": self.measures,
            "validation.json": self.to_dict(),
            "tables.tex": self.to_latex().encode(),
        }
        return super().files() | written | self.maps.files() | {"report.html": page}

    def __repr__(self) -> str:
        tables = self.tables()
        titles = {
            "misfits": "The worst misfits. Chance seldom takes z beyond 4.\n",
            "means": "",
            "shares": "",
            "held_out": "",
        }
        parts = [
            title + render(headed(tables[name].head(40)), "plain") for name, title in titles.items() if name in tables
        ]
        return "\n\n".join([self._headcount(self.persons), *parts, self.held_out_note])


def _tenths(value: float) -> str:
    return fixed(value, 1)
