"""This module defines what the commands need of a kind of model, beyond its likelihood."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.identity import Identity
from logsum.core.likelihood import Likelihood
from logsum.core.sampling import Sampler

if TYPE_CHECKING:
    import pandas as pd

    from logsum.core.causes import Causes
    from logsum.core.coded import CodedTable

SOURCES = ["diaries", "plans", "model"]  # of a validation
MEANS = "means"


class Scores(NamedTuple):
    log_likelihood: float  # weighted, as is the gradient
    gradient: Floats
    logsums: Floats  # [person kept]
    log_likelihoods: Floats
    classes: Mapping[str, Floats] = {}  # each latent class's posterior probability
    integration: Mapping[str, Any] | None = None  # how good the integral over the random terms is


class Forecast(NamedTuple):
    seconds: float  # of one log-likelihood with its gradient, on all the threads
    memory: float  # bytes, beyond what Python and its libraries take
    threads: int


class Measure(NamedTuple):
    """This is one thing that a validation counts."""

    categories: list[str]
    over: str | None = None  # the count that divides it; by default its own sum
    exact: bool = True  # or the model's side comes from draws
    mean: bool = False  # or shares


class Outlook(NamedTuple):
    """This holds the logsums and expected counts of some persons, who each have a mass."""

    logsums: Floats
    slopes: Floats  # [free parameter] of the sum of mass times logsum
    counts: "pd.Series"  # expected sums, by ("trips", mode, hour) and ("total", name, "")


class People(Protocol):
    @property
    def unit(self) -> str:
        """Return the word that messages count in: "days" or "persons"."""

    @property
    def widened(self) -> int | None:
        """Count the rounded diaries whose intervals had to grow to admit a plan."""

    @property
    def person_ids(self) -> Array: ...

    @property
    def persons(self) -> Any:
        """Return an `io.tables.Table` with a row for each person."""

    @property
    def id_columns(self) -> Collection[str]:
        """List the persons' columns whose numbers are names."""

    @property
    def weights(self) -> Floats:
        """Return the weights as the user gave them."""

    @property
    def causes(self) -> "Causes":
        """Say who is infeasible, and why. Everything else leaves those persons out."""


class Observed(People, Protocol):
    """This is a model with its observations."""

    @property
    def leads_with_robust(self) -> bool: ...

    @property
    def count(self) -> int:
        """Count the observations that are kept."""

    @property
    def clusters(self) -> Ints | None: ...

    def reported(self) -> dict[str, Floats]:
        """Say how much each person reported, infeasible ones too."""

    def forecast(self) -> Forecast:
        """Predict the time, in nominal seconds, and the memory of one gradient."""

    def identity(self) -> Identity: ...

    def count_all(
        self, theta: Floats, cell: Ints, cells: int, seed: int
    ) -> tuple[Mapping[str, Measure], Sequence[Mapping[str, Floats]]]:
        """Count each measure as [cell, category], for each of SOURCES. `cell` is [person]."""

    def log_likelihoods(self, theta: Floats) -> Floats:
        """Return the log-likelihood of each person kept."""

    def plans(self) -> "pd.DataFrame":
        """Return the observations as they are scored."""

    def score(self, theta: Floats) -> Scores: ...

    def likelihood(self, among: Bools = None) -> Likelihood:
        """Return the likelihood of all the persons kept, or of those flagged in `among`."""

    def sampler(self) -> Sampler: ...


class Population(People, Protocol):
    """This is a model with the persons to simulate."""

    @property
    def table_name(self) -> str:
        """Name the table whose layout simulations have."""

    def simulate(self, theta: Floats, seed: int) -> "pd.DataFrame | CodedTable": ...

    def outlook(self, theta: Floats, persons: Ints, masses: Floats, slopes: bool) -> Outlook:
        """Compute these persons' logsums and expected counts. Unless `slopes`, the slopes may be left at 0."""

    def experiment(self, theta: Floats, size: int, seed: int) -> tuple[Likelihood, Callable[[], Sampler]]:
        """Simulate `size` persons like these, and return their likelihood and a way to their sampler."""
