"""This module defines the errors that users see, and a collector that reports faults together."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

LARGEST_LOGSUM = 1e12  # rounding then moves probabilities by about 1e-3
BEYOND_PRECISION = (
    f"at these parameter values a logsum is beyond {LARGEST_LOGSUM:g}, where floating-point numbers can no longer "
    "tell one choice from another."
)
BEYOND_RANGE = "at these parameter values, utilities are beyond the range of floating-point numbers."


class LogsumError(Exception):
    """Every error that logsum raises on purpose is one of these.

    Examples
    --------
    >>> issubclass(logsum.InputError, logsum.LogsumError), issubclass(logsum.NoEstimateError, logsum.LogsumError)
    (True, True)
    """


class InputError(LogsumError):
    """The input is wrong.

    Attributes
    ----------
    faults : tuple of str
        One message for each thing that is wrong.

    Examples
    --------
    >>> try:
    ...     logsum.score(logsum.example("smallnet", "demo"), params={"delat": 0})
    ... except logsum.InputError as error:
    ...     print(error.faults[0])
    params: the model has no parameter "delat". Did you mean "delta"?
    """

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0]
        return f"{len(self.faults)} problems:" + "".join(f"\n  {fault}" for fault in self.faults)


class InfeasibleError(InputError):
    """The model cannot have produced some observations.

    Attributes
    ----------
    infeasible : DataFrame
        Each such `person`, with the `cause`.

    Examples
    --------
    >>> model = logsum.example("smallnet", "demo")
    >>> trips = pd.read_csv("demo/trips.csv")
    >>> trips.loc[0, "mode"] = "ferry"
    >>> try:
    ...     logsum.score(model, trips=trips)
    ... except logsum.InfeasibleError as error:
    ...     print(error.infeasible["cause"][0])
    trip 1: the model has no mode "ferry". Known: car, passenger, train, bicycle, walk.
    """

    def __init__(self, message: str, infeasible: "pd.DataFrame | None" = None) -> None:
        super().__init__(message)
        self.infeasible = infeasible


class RangeError(InputError):
    """The model has no value at these parameter values, or none that float64 can hold."""


class NoEstimateError(LogsumError):
    """A fit has no estimate.

    Attributes
    ----------
    reason : str
        "not identified", "no finite maximum", "not converged", "weight collapse" or "excluded plans". From
        `calibrate`, "targets cannot be met" or "targets contradict each other".
    parameters : tuple of str
        The parameters concerned, or the targets of a calibration, or the periods of an equilibrium.

    Examples
    --------
    >>> idle = {"extends": str(logsum.example("smallnet", "demo")), "parameters": {"unused": 0}}
    >>> try:
    ...     logsum.estimate(idle)
    ... except logsum.NoEstimateError as error:
    ...     print(error.reason, error.parameters)
    not identified ('unused',)
    """

    def __init__(self, reason: str, parameters: Sequence[str], detail: str) -> None:
        super().__init__(reason, parameters, detail)
        self.reason, self.parameters, self.detail = reason, tuple(parameters), detail

    def __str__(self) -> str:
        return f"{self.reason}: {', '.join(self.parameters)}. {self.detail}"


class Faults:
    """This gathers faults, so that one run shows them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        if message not in self.messages:
            self.messages.append(message)

    @contextmanager
    def catch(self, where: str = "") -> Iterator[None]:
        """Note an InputError from the block, and carry on after it."""
        try:
            yield
        except InputError as error:
            for fault in error.faults:
                self.add(f"{where}: {fault}" if where else fault)

    def raise_any(self) -> None:
        if self.messages:
            raise InputError(*self.messages)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    by_folded = {str(option).casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f' Did you mean "{by_folded[nearest[0]]}"?'
    return f" Known: {listing(list(by_folded.values()), 12)}." if by_folded else ""


def listing(items: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
