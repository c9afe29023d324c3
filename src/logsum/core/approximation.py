"""This module holds what a run with fitted values reports of their error."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

_COLUMNS = ["error", "std_error", "low", "high"]
MOST_CLUSTERS = 8


def is_settled(last_step: float | None, tolerance: float) -> bool:
    """Tell whether a correction at four times the landmarks, which at least halves the error, leaves little enough."""
    return last_step is None or last_step <= 2 * tolerance


@dataclass(frozen=True, eq=False)
class Approximation:
    """This holds the measured error of a run with `values="fitted"`.

    Attributes
    ----------
    landmarks : int
        The zones that each neighbourhood drew, beside its persons' own.
    neighbourhoods : int
        The sets of persons who share their landmarks.
    zones_solved : float
        The mean number of zones at which a neighbourhood is solved.
    sample_size : int
        The number of persons who were also solved exactly.
    unit : str
        That of the errors: "share of the exact value", or for an estimate "standard errors".
    tolerance : float
        In the same unit.
    errors : DataFrame
        For each headline figure, the `error` of the fitted value, its `std_error`, and a 95% interval from `low` to
        `high`. It is empty where all zones were solved.
    clusters : int
        The independent parts of the sample. The fewer they are, the wider the intervals.
    last_step : float or None
        For an estimate that was corrected at more landmarks, the largest move in the last correction, in standard
        errors. The error that is left is taken to be half of it.
    """

    landmarks: int
    neighbourhoods: int
    zones_solved: float
    sample_size: int
    unit: str
    tolerance: float
    errors: pd.DataFrame
    clusters: int = MOST_CLUSTERS
    last_step: float | None = None

    @classmethod
    def none(cls, zones: int, persons: int, unit: str, tolerance: float) -> "Approximation":
        """Return that of a run which solved all zones for all persons."""
        return cls(zones, 1, zones, persons, unit, tolerance, pd.DataFrame(columns=_COLUMNS, dtype=float), 0)

    @property
    def _margin(self) -> float:
        from scipy.special import stdtr, stdtrit

        # An estimate has dozens of figures, each measured with more noise than the tolerance. One would always fail.
        margin = 4.0 if self.unit == "standard errors" else 1.0
        # Fewer clusters get the margin that noise passes as seldom.
        return float(stdtrit(max(self.clusters - 1, 1), stdtr(MOST_CLUSTERS - 1, margin)))

    @property
    def _excess(self) -> pd.Series:
        return self.errors["error"].abs() - self._margin * self.errors["std_error"]

    @property
    def within_tolerance(self) -> bool:
        """Tell whether no error passes the tolerance by more than its noise.

        With eight clusters that is one standard error, or four in an estimate. Its corrections must have settled too.
        """
        return is_settled(self.last_step, self.tolerance) and not (self._excess > self.tolerance).any()

    @property
    def undecided(self) -> list[str]:
        """List the figures whose interval has errors both within and beyond the tolerance, the widest reach first."""
        low, high = self.errors["low"], self.errors["high"]
        reach = pd.concat([-low, high], axis=1).max(axis=1)
        unsure = (reach > self.tolerance) & (low <= self.tolerance) & (high >= -self.tolerance)
        return list(reach[unsure].sort_values(ascending=False).index)

    def worst(self) -> str:
        """Return a sentence on the largest error, or on the one that most surely passes the tolerance."""
        if self.last_step and not is_settled(self.last_step, self.tolerance):
            return (
                f"The last correction moved an estimate by {self.last_step:.2f} standard errors, and half of that may "
                f"be left. That passes the tolerance of {self.tolerance:.2f}."
            )
        name = (self.errors["error"].abs() if self.within_tolerance else self._excess).idxmax()
        form = "{:.2f} standard errors" if self.unit == "standard errors" else "{:.2%}"
        error, spread, tolerance = (form.format(v) for v in (*self.errors.loc[name, _COLUMNS[:2]], self.tolerance))
        verdict = "That passes the tolerance of"
        if self.within_tolerance:
            verdict = "The tolerance is"
            if name in self.undecided or abs(self.errors.at[name, "error"]) > self.tolerance:
                verdict = "The sample cannot tell whether that passes the tolerance of"
            elif self.undecided:
                verdict = f"The sample cannot tell whether the error in {self.undecided[0]} passes the tolerance of"
        return f"The largest error is {error}, give or take {spread}, in {name}. {verdict} {tolerance}."

    def to_dict(self) -> dict[str, Any]:
        """Return `approximation`, as the JSON files have it."""
        facts = {name: value for name, value in vars(self).items() if name != "errors"}
        verdict = {"within_tolerance": self.within_tolerance, "undecided": self.undecided}
        return facts | verdict | {"errors": self.errors.to_dict("index")}

    def __str__(self) -> str:
        if self.errors.empty:
            return "All zones were solved, so the values are exact."
        return (
            f"Values were fitted from {self.zones_solved:,.0f} zones a person, and checked on {self.sample_size:,} "
            f"persons solved exactly. {self.worst()}"
        )
