"""The one interface between a model with its observations and whatever estimates it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from logsum.core.arrays import Floats


@dataclass(frozen=True)
class Evaluation:
    log_likelihood: float  # weighted, as are the gradient and the Hessian
    gradient: Floats
    hessian: Floats | None = None  # minus the second derivatives; it only guides steps, so it may be rough
    ridge: tuple[int, ...] = ()  # parameters that the model knows to be identified by nothing but an artefact
    ridge_reason: str = ""


@dataclass(frozen=True)
class Information:
    """What standard errors are made of, with s an observation's score and w its weight."""

    log_likelihood: float
    hessian: Floats  # minus the second derivatives
    outer: Floats  # sum of w s s'
    clustered: Floats  # sum of g g', where g sums w s over a cluster
    draws: int = 0  # of plans, where these are not exact
    error: float = 0.0  # then the largest relative standard deviation of a standard error
    sampling: Floats | None = None  # the variance that drawn plans add to the gradient, beyond what `hessian` shows


class Likelihood(Protocol):
    """A log-likelihood in the free parameters, `theta`."""

    @property
    def scale(self) -> Floats:
        """How much one unit of each parameter typically adds to a utility that it enters."""

    @property
    def metric(self) -> Floats:
        """Positive definite: step' metric step is the variance that a step adds to one observation's utility."""

    @property
    def seconds(self) -> float:
        """The nominal cost of `evaluate` on one core. It follows from sizes, never from a clock."""

    @property
    def hessian_seconds(self) -> float:
        """What asking `evaluate` for the Hessian adds."""

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        """Points to begin at, of which the best is taken: far-off values would take many steps to undo."""

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        """Raises RangeError where the likelihood cannot be computed."""

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        """`guide` is a positive definite Hessian from nearby. Unless `exact`, errors may be off by up to 2%."""

    def warm_ups(self) -> Sequence["Likelihood"]:
        """Cheaper likelihoods with nearly the same maximum, smallest first."""

    def fingerprint(self) -> str:
        """Changes whenever the function does."""
