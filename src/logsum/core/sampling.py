"""The sampled estimators need a model to draw whole plans, with known probabilities. This is that interface.

A plan y has the probability exp(U(y) - logsum) under the model, and q(y) under the proposal. Its *features* at the
free parameters theta are the slopes of U, and then one more column that makes up the rest:

    U(y) = features(y) @ [theta, 1]

The weights of interpolated travel times count as utility, by their logs. An observation is one plan, or a set S of
plans. A set has the features of its own logsum, log sum over S of exp(U), whose slopes are the mean slopes in S.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import NoEstimateError

FLOOR, LANDMARKS = 0.05, 32  # the fitted proposal's defaults
MEMBERS = 4  # the plans drawn from each observed set

# An array where they are the same at every theta. Otherwise a function of theta, which may raise RangeError.
type Features = Floats | Callable[[Floats], Floats]


def features_at(features: Features, theta: Floats) -> Floats:
    """Return the features at `theta`, as an array."""
    return features(theta) if callable(features) else features


class Sets(NamedTuple):
    """These plans are drawn independently from each observed set, by the model's probabilities within that set."""

    features: Features  # [person, member, column]
    log_q: Floats  # [person, member] under the proposal
    # Of theta and weights [person]: the weighted sum of the slopes' covariances within the sets, [parameter, parameter]
    covariance: Callable[[Floats, Floats], Floats]


class Drawn(NamedTuple):
    """This holds the plans drawn for some persons, and those persons' observations."""

    features: Features  # [person, draw, column]
    log_q: Floats  # [person, draw] +inf for a dead end, which so has the weight 0
    # [person] For a set it is log q(y) - U(y) + the set's logsum, with a member y drawn apart from `sets`.
    observed_log_q: Floats
    observed: Features  # [person, column]
    sets: Sets | None = None  # None where each observation is one plan


class ExcludedError(NoEstimateError):
    """The proposal could never draw some observed plans, which breaks `sa` and biases `rl`."""

    def __init__(self, detail: str) -> None:
        super().__init__("excluded plans", (), detail)
        self.args = (detail,)

    def __str__(self) -> str:
        return f"{self.reason}. {self.detail}"


class Sampler(Protocol):
    """This draws from a plain logit over whole plans. Any other model refuses to make one, and says why."""

    @property
    def weights(self) -> Floats:
        """Return each person's weight. They have the mean 1."""

    @property
    def clusters(self) -> Ints | None:
        """Return each person's cluster, or None where each person is one."""

    @property
    def kinds(self) -> Ints:
        """Number the persons, so that those who face the same choices share a number."""

    def can_draw(self, theta: Floats) -> bool:
        """Say whether the model has a value at `theta`."""

    def draw(self, theta: Floats, temperature: float, count: int, seed: int, persons: Ints) -> Drawn:
        """Draw `count` plans for each of `persons`, independently.

        Decisions have probabilities proportional to exp(Q / temperature), with Q their value at `theta`.
        """

    def fitted(self, floor: float, landmarks: int) -> "Sampler":
        """Return a sampler that draws under a fitted value function, and never solves the model exactly."""
