"""What the sampled estimators need of a model: whole plans, drawn with known probabilities."""

from typing import NamedTuple, Protocol

from logsum.core.arrays import Floats, Ints


class Drawn(NamedTuple):
    """Features have a last column for the utility that has no free parameter."""

    features: Floats  # [person, draw, column]
    log_q: Floats  # [person, draw]
    observed_log_q: Floats  # [person]


class Sampler(Protocol):
    @property
    def observed(self) -> Floats:
        """[person, column] the features of each person's one observed plan."""

    @property
    def weights(self) -> Floats: ...

    @property
    def clusters(self) -> Ints | None: ...

    @property
    def kinds(self) -> Ints:
        """[person] equal for those who face the same choices."""

    def can_draw(self, theta: Floats) -> bool:
        """Whether the model has a value there."""

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        """Independently for each of `persons`. Decisions have probabilities proportional to exp(Q / temperature)."""
