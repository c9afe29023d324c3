"""What the sampled estimators need of a model: whole plans, drawn with known probabilities."""

from typing import NamedTuple, Protocol

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import NoEstimateError

FLOOR, LANDMARKS = 0.05, 32  # the fitted proposal's defaults


class Drawn(NamedTuple):
    """Features have a last column for the utility that has no free parameter."""

    features: Floats  # [person, draw, column]
    log_q: Floats  # [person, draw] +inf for a dead end, which so has the weight 0
    observed_log_q: Floats  # [person]


class ExcludedError(NoEstimateError):
    """The proposal could never draw some observed plans, which breaks `sa` and biases `rl`."""

    def __init__(self, detail: str) -> None:
        super().__init__("excluded plans", (), detail)
        self.args = (detail,)

    def __str__(self) -> str:
        return f"{self.reason}. {self.detail}"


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

    def fitted(self, floor: float, landmarks: int) -> "Sampler":
        """One that draws under a fitted value function, and never solves the model exactly."""
