"""This module computes the change in each person's logsum, in money, with its sums and their intervals.

    change = (scenario - base) / -money

A logsum's slope in the parameters is the expected features, so one forward sweep of each model, with the masses
weight / -money, gives the slope of a sum of changes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.arrays import Array, Bools, Floats, Ints, rows_by
from logsum.core.errors import InputError, listing
from logsum.core.formula.quantity import Quantity
from logsum.core.parameters import Parameters
from logsum.core.problem import Population
from logsum.io.ids import Lookup
from logsum.io.segments import Segments
from logsum.policy.intervals import interval, parameter_steps
from logsum.run.progress import describe

_FEW_PRICES = 16  # each sweep has to make its tables


@dataclass(frozen=True)
class Side:
    """This is one of the two models, and where it has the persons who are compared."""

    name: str
    people: Population
    parameters: Parameters
    rows: Ints


class Appraisal:
    def __init__(self, base: Side, scenario: Side, segments: Segments, covariance: pd.DataFrame | None) -> None:
        self.sides, self.base, self.segments = (base, scenario), base, segments
        self.weights = base.people.weights[base.rows]
        self.has_covariance = covariance is not None
        self.covariance = pd.DataFrame(dtype=float) if covariance is None else covariance
        steps = parameter_steps(base.parameters, self.covariance)
        self.steps = {name: step for name, step in steps.items() if not base.parameters.by_name[name].fixed}
        self.distributions: dict[str, pd.DataFrame] = {}  # of the ratios that read a class or a random term

    def _unobserved(self) -> tuple[Mapping[str, Floats], Mapping[str, Any]]:
        """Return the persons' classes and random terms, as `Quantity.at` takes them."""
        return {}, {}

    def _who(self, bad: Bools) -> str:
        ids = self.base.people.person_ids[np.unique(self.base.rows[bad])]
        return "everyone" if bad.all() else f"person {listing(ids.tolist())}"

    def _of_persons(self, quantity: Quantity, slopes: bool = True) -> tuple[Floats, dict[str, Floats]]:
        def columns(name: str) -> tuple[Floats, str | None]:
            values, text = self.base.people.persons.column(name)
            return values[self.base.rows], text

        values, found = quantity.at(columns, self.steps if slopes else {}, *self._unobserved())
        return np.broadcast_to(values, len(self.weights)), found

    def _refuse(self, quantity: Quantity, values: Floats, bad: Floats, rule: str) -> None:
        if bad.any():
            first = "missing" if np.isnan(values[bad][0]) else f"{values[bad][0]:g}"
            raise InputError(f"{quantity.where}: {quantity.source} is {first} for {self._who(bad)}. {rule}")

    def _sums(self, masses: Floats, slopes: Mapping[str, Floats]) -> Floats:
        """Sum the slopes by [segment, parameter]."""
        sums = np.zeros((len(self.segments.labels), len(self.covariance)))
        for name, slope in slopes.items():
            sums[:, self.covariance.index.get_loc(name)] = self.segments.sums(masses * slope)
        return sums

    def _intervals(self, values: Floats, slopes: Floats, divisor: tuple[Floats, dict[str, Floats]]) -> pd.DataFrame:
        if not self.has_covariance:
            return pd.DataFrame(np.nan, range(len(values)), ["std_error", "low", "high"])
        with np.errstate(all="ignore"):
            relative = self._sums(self.weights / divisor[0], divisor[1]) / self.segments.sums(self.weights)[:, None]
            return pd.DataFrame(interval(values, slopes, np.nan_to_num(relative), self.covariance.to_numpy())._asdict())

    def money(self, quantity: Quantity, slopes: bool = True) -> tuple[Floats, dict[str, Floats]]:
        values, found = self._of_persons(quantity, slopes)
        rule = (
            "It is the utility of paying one unit, so it must be finite and below 0: "
            "where paying does not hurt, no change in utility can be put in money."
        )
        self._refuse(quantity, values, ~(np.isfinite(values) & (values < 0)), rule)
        return values, found

    def ratio(self, quantity: Quantity) -> pd.DataFrame:
        """Return a quantity's weighted mean in each segment, or just once if it is the same for all."""
        (values, slopes), sizes = self._of_persons(quantity), self.segments.sums(self.weights)
        self._refuse(quantity, values, ~np.isfinite(values), "A ratio must be finite.")
        with np.errstate(all="ignore"):
            means, mean_slopes = (
                self.segments.sums(self.weights * values) / sizes,
                self._sums(self.weights, slopes) / sizes[:, None],
            )
        ends = self._intervals(means, mean_slopes, self._of_persons(quantity.divisor()))
        return self.segments.labels.assign(value=means).join(ends).head(None if np.ptp(values) else 1)

    def changes(self, money: tuple[Floats, dict[str, Floats]]) -> tuple[pd.DataFrame, pd.DataFrame, list[pd.DataFrame]]:
        """Return the persons, the segments, and each side's expected counts as [segment, count]."""
        segments, weights = self.segments, self.weights
        (base, base_slopes, before), (scenario, scenario_slopes, after) = (
            self._sweep(s, -money[0]) for s in self.sides
        )
        with np.errstate(all="ignore"):
            change = (scenario - base) / -money[0]
            totals, sizes = segments.sums(weights * change), segments.sums(weights)
        if not np.isfinite(totals).all():
            raise InputError("money: it is so near 0 that the changes are beyond the range of floating-point numbers.")
        slopes = scenario_slopes - base_slopes + self._sums(weights * change / -money[0], money[1])
        ends, shares = self._intervals(totals, slopes, money), np.where(sizes > 0, sizes, np.nan)
        table = segments.labels.assign(persons=segments.sums(np.ones(1)).astype(int), weight=sizes, total=totals).join(
            ends
        )
        table = table.assign(mean=totals / shares, mean_low=ends["low"] / shares, mean_high=ends["high"] / shares)
        ids = self.base.people.person_ids[self.base.rows]
        return (
            pd.DataFrame({"person": ids, "base": base, "scenario": scenario, "change": change}),
            table,
            [before, after],
        )

    def _sweep(self, side: Side, price: Floats) -> tuple[Floats, Floats, pd.DataFrame]:
        logsums, slopes, counts = np.empty(len(price)), [], []
        theta, cells = side.parameters.theta, rows_by(self.segments.cell, self.segments.cells)
        for index, own in enumerate(cells):
            describe(f"{side.name}: part {index + 1} of {len(cells)}")
            slope, count = np.zeros(len(theta)), list[pd.Series]()
            for part in self._by_price(side, own, price):
                rows, weights = side.rows[part], self.weights[part]
                alike = np.ptp(price[part]) == 0  # then one sweep serves for both the trips and the slopes
                found = side.people.outlook(theta, rows, weights, alike and self.has_covariance)
                logsums[part] = found.logsums
                count.append(found.counts)
                if self.has_covariance and alike:
                    slope += found.slopes / price[part[0]]
                elif self.has_covariance:
                    slope += side.people.outlook(theta, rows, weights / price[part], True).slopes
            slopes.append(slope)
            counts.append(sum(count[1:], count[0]))
        by_name = pd.DataFrame(slopes, columns=side.parameters.names).reindex(
            columns=self.covariance.index, fill_value=0.0
        )
        members = self.segments.members
        return (
            logsums,
            members @ by_name.to_numpy(float),
            pd.DataFrame(members @ np.array(counts), columns=counts[0].index),
        )

    def _by_price(self, side: Side, own: Ints, price: Floats) -> list[Ints]:
        """Split these persons by their price, where one sweep of each part can replace two of them all."""
        if self.has_covariance and (solves_apart := getattr(side.people, "solves_apart", None)):
            values, labels = np.unique(price[own], return_inverse=True)
            if len(values) <= _FEW_PRICES and solves_apart(side.rows[own], labels):
                return [own[rows] for rows in rows_by(labels, len(values))]
        return [own]


def match_persons(base: Population, scenario: Population) -> Ints:
    """Find the scenario's row for each of the base's persons. Each must have a plan in both or in neither."""
    rows = Lookup(scenario.person_ids).find(base.person_ids)
    strays = {"base": base.person_ids[rows < 0], "scenario": np.delete(scenario.person_ids, rows[rows >= 0])}
    if faults := [f"only the {name} has person {listing(ids.tolist())}." for name, ids in strays.items() if len(ids)]:
        raise InputError(*(f"{fault} Both models must have the same persons." for fault in faults))
    for name, people, own, other in (
        ("scenario", scenario, rows, base.causes.infeasible),
        ("base", base, np.arange(len(rows)), scenario.causes.infeasible[rows]),
    ):
        if len(lost := own[people.causes.infeasible[own] & ~other]):
            faults.append(
                f"person {listing(people.person_ids[lost].tolist())}: feasible in one model, but not in the {name} "
                f"({people.causes.found[int(lost[0])][1]}). That change would be infinite. Give them some way to make "
                "their day, or leave them out of both models."
            )
    if faults:
        raise InputError(*faults)
    return rows


def changed_pairs(*sides: tuple[Array, Mapping[str, Bools]]) -> pd.DataFrame:
    """Count the pairs of zones that the scenario opens or closes, for each mode where there are any.

    Each side is its zone ids, and for each mode whether it has a path, as [origin, destination]. A mode or a zone
    that only one side has is closed in the other.
    """
    (base_zones, base), (zones, scenario) = sides
    found = Lookup(zones).find(base_zones)
    shared, rows = np.flatnonzero(found >= 0), []
    for mode in dict.fromkeys([*base, *scenario]):
        both = 0
        if mode in base and mode in scenario:
            both = int(
                (base[mode][np.ix_(shared, shared)] & scenario[mode][np.ix_(found[shared], found[shared])]).sum()
            )
        before, after = (int(side[mode].sum()) if mode in side else 0 for side in (base, scenario))
        if not before == both == after:
            rows.append((mode, before, after, after - both, before - both))
    return pd.DataFrame(rows, columns=["mode", "base", "scenario", "opened", "closed"])
