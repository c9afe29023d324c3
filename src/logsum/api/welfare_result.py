"""This module holds what `welfare` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.api.loading import FORMAT
from logsum.api.maps import NO_MAPS, Maps
from logsum.api.results import Result, records
from logsum.io.segments import EVERYONE
from logsum.policy.welfare import Appraisal
from logsum.report.tables import headed, render, shown

_SIDES = ["base", "scenario", "change"]


def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["name"]).reset_index(0).reset_index(drop=True) if tables else pd.DataFrame()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Welfare(Result):
    """This holds a scenario's effect in money and in trips. See `welfare` for an example.

    Attributes
    ----------
    total : float
        The sum of the changes in money, with the base's weights as they were given.
    interval : tuple of float
        Its 95% interval, or NaN where there is none.
    persons : DataFrame
        Each `person` with their `base` and `scenario` logsums, and the `change` in money.
    segments : DataFrame
        For everyone, then for each `by` and `segment`: `persons`, `weight`, `total`, `std_error`, `low`, `high`,
        `mean`, `mean_low` and `mean_high`. Each latent class is a segment, by "latent".
    travel : DataFrame
        The expected trips by segment, `mode` and `hour`: `base`, `scenario` and `change`.
    totals : DataFrame
        The same for each `name` of a trip formula.
    ratios : DataFrame
        The `value`, `std_error`, `low` and `high` of each `name`, by segment where it reads the person.
    distributions : DataFrame
        For each `name` of a ratio that reads `latent` or a random term, what `Estimate.distribution` gives.
    pairs : DataFrame or None
        For each `mode` whose paths differ: the pairs of zones that it joins in the `base` and the `scenario`, and how
        many of them are `opened` and `closed`. It is None for a table model.
    maps : Maps
        Its `zones` are the results by home zone, or None for a table model.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    """

    persons: pd.DataFrame
    segments: pd.DataFrame
    travel: pd.DataFrame
    totals: pd.DataFrame
    ratios: pd.DataFrame
    distributions: pd.DataFrame
    pairs: pd.DataFrame | None
    weights: pd.Series
    money: str
    has_covariance: bool
    maps: Maps = NO_MAPS

    @classmethod
    def of(cls, appraisal: Appraisal, prices: Any, ratios: dict[str, pd.DataFrame], **facts: Any) -> "Welfare":
        persons, segments, sides = appraisal.changes(prices)
        labels, counted = appraisal.segments.labels, list(dict.fromkeys([*sides[1].columns, *sides[0].columns]))
        what = pd.DataFrame(counted, columns=["kind", "name", "hour"])
        absent = np.where(what["kind"] == "trips", 0.0, np.nan)  # a mode that a model lacks has no trips in it
        base, scenario = (
            np.where((found := side.columns.get_indexer(counted)) >= 0, side.to_numpy()[:, found], absent).ravel()
            for side in sides
        )
        counts = labels.merge(what, "cross").assign(base=base, scenario=scenario, change=scenario - base)
        trips = counts.pop("kind") == "trips"
        return cls(
            persons=persons,
            segments=segments,
            travel=counts[trips].rename(columns={"name": "mode"}).reset_index(drop=True),
            totals=counts[~trips].drop(columns="hour").reset_index(drop=True),
            ratios=_stacked(ratios),
            distributions=_stacked(appraisal.distributions),
            weights=pd.Series(appraisal.weights),
            has_covariance=appraisal.has_covariance,
            **facts,
        )

    @property
    def total(self) -> float:
        return float(self.segments.at[0, "total"])

    @property
    def interval(self) -> tuple[float, float]:
        """Return the total's 95% interval, with NaN where there is none."""
        return float(self.segments.at[0, "low"]), float(self.segments.at[0, "high"])

    def tables(self) -> dict[str, pd.DataFrame]:
        modes = self.travel.groupby(["by", "segment", "mode"], sort=False, as_index=False)[_SIDES].sum()
        tables = {"segments": self.segments, "totals": self.totals, "ratios": self.ratios, "modes": modes}
        tables |= {"distributions": self.distributions}
        tables |= {} if self.pairs is None else {"pairs": self.pairs}
        return {name: table for name, table in tables.items() if len(table)} | super().tables()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of welfare.json."""
        whole = {key: value for key, value in records(self.segments)[0].items() if key not in ("by", "segment")}
        tables = {
            name: records(self.tables().get(name, pd.DataFrame()))
            for name in (
                "segments",
                "totals",
                "ratios",
                "modes",
                "pairs",
                *["distributions"] * bool(len(self.distributions)),
            )
        }
        return {"format": FORMAT, "money": self.money, **whole, **self._counts(len(self.persons)), **tables}

    def _facts(self) -> dict[str, str]:
        whole = self.segments.iloc[0]

        def with_interval(value: str, low: str, high: str) -> str:
            ends = f" (95% interval: {shown(whole[low])} to {shown(whole[high])})" * bool(np.isfinite(whole[low]))
            return shown(whole[value]) + ends

        return {
            "total change": with_interval("total", "low", "high"),
            "mean change": with_interval("mean", "mean_low", "mean_high"),
            "sum of the weights": shown(whole["weight"]),
            "utility of paying one unit": self.money,
            **{
                f"pairs of zones by {row['mode']}": f"{row['opened']:,} opened, {row['closed']:,} closed"
                for row in ([] if self.pairs is None else records(self.pairs))
            },
        }

    def _note(self) -> str:
        if not self.has_covariance:
            return "There are no intervals: they need an estimate's results.json as --params."
        if self.segments["std_error"].isna().all():
            return (
                "There are no intervals: the estimate lacks a standard error that they need, as with too few clusters."
            )
        if self.segments["low"].isna().all():
            return "The intervals have no ends: at 95%, the estimate cannot tell the utility of money from 0."
        return "Intervals reflect the estimates' covariance alone. There is no simulation noise."

    def files(self) -> dict[str, Any]:
        from logsum.report.welfare import welfare_page

        hourly = self.travel[self.travel["by"] == EVERYONE].drop(columns=["by", "segment"])
        headcount = self._headcount(len(self.persons), False)
        page = welfare_page(
            self._facts(),
            self._note(),
            self.tables(),
            self.persons["change"],
            self.weights,
            hourly,
            headcount,
            self.maps.add_to,
        )
        tables = {"welfare.csv": self.persons, "segments.csv": self.segments, "travel.csv": self.travel}
        return (
            super().files()
            | tables
            | self.maps.files()
            | {"welfare.json": self.to_dict(), "tables.tex": self.to_latex().encode(), "report.html": page}
        )

    def __repr__(self) -> str:
        facts = [f"{name[0].upper()}{name[1:]}: {value}" for name, value in self._facts().items()]
        tables = [
            self.segments[1:].head(40),
            self.totals.query("by == @EVERYONE"),
            self.ratios.head(40),
            self.distributions,
        ]
        shown_tables = [
            f"\n{render(headed(table.dropna(axis=1, how='all')), 'plain')}" for table in tables if len(table)
        ]
        return "\n".join([self._headcount(len(self.persons)), *facts, self._note(), *shown_tables])
