"""What the commands need of a kind of model, beyond its likelihood."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from logsum.core.arrays import Array, Floats
from logsum.core.likelihood import Likelihood
from logsum.core.sampling import Sampler

if TYPE_CHECKING:
    import pandas as pd

    from logsum.core.causes import Causes


class Scores(NamedTuple):
    log_likelihood: float  # weighted, as is the gradient
    gradient: Floats
    logsums: Floats  # [person kept]
    log_likelihoods: Floats


class People(Protocol):
    @property
    def unit(self) -> str:
        """What messages count: "days" or "persons"."""

    @property
    def widened(self) -> int | None:
        """For rounded diaries, the days whose intervals had to grow to admit a plan."""

    @property
    def person_ids(self) -> Array: ...

    @property
    def causes(self) -> "Causes":
        """Who is infeasible. Everything else leaves them out."""


class Observed(People, Protocol):
    """A model with its observations."""

    @property
    def leads_with_robust(self) -> bool: ...

    @property
    def count(self) -> int:
        """Of the observations kept."""

    def plans(self) -> "pd.DataFrame":
        """The observations as they are scored."""

    def score(self, theta: Floats) -> Scores: ...

    def likelihood(self) -> Likelihood: ...

    def sampler(self) -> Sampler: ...


class Population(People, Protocol):
    """A model with the persons to simulate."""

    @property
    def table_name(self) -> str:
        """The table whose layout simulations have."""

    def simulate(self, theta: Floats, seed: int) -> "pd.DataFrame": ...

    def experiment(self, theta: Floats, size: int, seed: int) -> tuple[Likelihood, Callable[[], Sampler]]:
        """Simulate `size` persons like these, and return their likelihood and a way to their sampler."""
