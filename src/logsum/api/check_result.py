"""This module holds what `check` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from logsum.api.results import Result
from logsum.core.errors import listing
from logsum.core.problem import Forecast
from logsum.report.check import check_page

_TOO_LONG = 3600  # seconds of an exact estimate
_GRADIENTS_A_FIT = 5, 40  # warm-ups and standard errors included
_BASE_MEMORY = 0.25e9
_GAPS_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Result):
    """This holds the diaries as they are scored, and the infeasible ones. See `check` for an example.

    Attributes
    ----------
    plans : DataFrame
        The diaries or observations as they are scored, in the layout that they came in.
    persons : int
        The number of persons kept.
    forecast : Forecast or None
        The `seconds` of one gradient, and the `memory` in bytes, on this machine's `threads`.
    fitted_forecast : Forecast or None
        The same with fitted values, where those would save time.
    ends : list
        A table model's states without choices.
    infeasible : DataFrame
        Each `person` who was left out, with the `cause`. `dropped` is their number.
    remedies : DataFrame or None
        Where diaries are infeasible: each kind of `cause` with its `days`, the `lines` of the model file that would
        lift it, and how many days each row's lines alone would admit, as `admits`.
    lines : str
        All those lines as TOML, for a model file that extends this one.
    admitted : int
        The days that all the lines together would admit.
    kept_and_dropped : DataFrame or None
        Where some persons are kept and some are not, the weighted mean of each column of persons for both.
    """

    plans: pd.DataFrame
    persons: int
    forecast: Forecast | None
    fitted_forecast: Forecast | None = None
    ends: Sequence[Any] = ()
    remedies: pd.DataFrame | None = None
    lines: str = ""
    admitted: int = 0
    kept_and_dropped: pd.DataFrame | None = None

    def tables(self) -> dict[str, pd.DataFrame]:
        own = {"remedies": self.remedies, "kept_and_dropped": self.kept_and_dropped, "plans": self.plans}
        return super().tables() | {name: table for name, table in own.items() if table is not None}

    def files(self) -> dict[str, Any]:
        headcount = self._headcount(self.persons, causes=False)
        page = check_page(self.tables(), headcount, self._together(), self.lines, self._cost())
        return super().files() | {"plans.csv": self.plans, "report.html": page}

    def _together(self) -> str:
        return f"All these lines together admit {self.admitted:,} of the {self.dropped:,} {self.unit}."

    def _advice(self) -> str:
        if self.remedies is None or not self.lines:
            return ""
        rows = "".join(
            f"\n{admits:>9,}  {cause}" + "".join(f"\n{'':13}{line}" for line in lines.splitlines())
            for cause, lines, admits in self.remedies[["cause", "lines", "admits"]].itertuples(index=False)
            if lines
        )
        head = "Lines of the model file that lift each cause, and the days that they alone admit:"
        return f"{head}{rows}\n{self._together()}"

    def _contrast(self) -> str:
        if self.kept_and_dropped is None or (gaps := self.kept_and_dropped.dropna().head(_GAPS_SHOWN)).empty:
            return ""
        rows = "".join(
            f"\n{'':11}{row.column}: {row.kept:,.2f} among the kept, {row.dropped:,.2f} among the dropped"
            for row in gaps.itertuples()
        )
        return f"Kept and dropped persons differ most in these means:{rows}"

    def _cost(self) -> str:
        if self.forecast is None:
            return ""
        threads = self.forecast.threads
        text = f"On {threads} thread{'s' * (threads > 1)} of this machine, expect {_expected(self.forecast)}."
        if fitted := self.fitted_forecast:
            slow = self.forecast.seconds * max(_GRADIENTS_A_FIT) > _TOO_LONG
            fitted = fitted._replace(memory=max(fitted.memory, self.forecast.memory))  # it solves a few persons exactly
            text += f" {'That is long: use --values fitted. With it' if slow else 'With fitted values'}, expect"
            text += f" {_expected(fitted)}."
        return text

    def __repr__(self) -> str:
        ends = f"Ends: {listing(self.ends, 40)}." * bool(self.ends)
        parts = self._headcount(self.persons), self._advice(), self._contrast(), ends, self._cost()
        return "\n".join(filter(None, parts))


def _duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds > 5400 else ("min", 60) if seconds > 90 else ("s", 1)
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def _expected(forecast: Forecast) -> str:
    fit = " to ".join(dict.fromkeys(_duration(1 + forecast.seconds * count) for count in _GRADIENTS_A_FIT))
    memory = (_BASE_MEMORY + forecast.memory) / 1e9
    return f"about {_duration(forecast.seconds)} for a gradient, {fit} for an estimate, and {memory:.1f} GB"
