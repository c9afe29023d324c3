"""This module defines the interface between a model with its observations and whatever estimates it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from logsum.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Evaluation:
    """This holds the log-likelihood at one point, with its derivatives."""

    log_likelihood: float  # weighted, as are the gradient and the Hessian
    gradient: Floats
    hessian: Floats | None = None  # minus the second derivatives; it only guides steps, so it may be rough
    ridge: tuple[int, ...] = ()  # parameters that the model knows to be identified by nothing but an artefact
    ridge_reason: str = ""
    # The rest come with a Hessian, and only from a likelihood that is not concave.
    exact: bool = False  # `hessian` is the true one, even where that is indefinite, so the search need not correct it
    scale: Floats | None = None  # `Likelihood.scale` at this point; 0 for a parameter that has no effect here
    metric: Floats | None = None  # `Likelihood.metric` at this point; it may be singular


@dataclass(frozen=True)
class Information:
    """This holds the matrices for standard errors, where s is an observation's score and w its weight."""

    log_likelihood: float
    hessian: Floats  # minus the second derivatives
    outer: Floats  # sum of w s s'
    clustered: Floats  # sum of g g', where g sums w s over a cluster
    draws: int = 0  # of plans, where these are not exact
    error: float = 0.0  # then the largest relative standard deviation of a standard error
    sampling: Floats | None = None  # the variance that drawn plans add to the gradient, beyond what `hessian` shows
    clusters: float = math.inf  # how many `clustered` sums over, from `effective_clusters`
    days: int = 0  # in subsamples, where `hessian` comes from those; `error` then holds too


class Likelihood(Protocol):
    """This is a log-likelihood in the free parameters, `theta`.

    Two more attributes are optional: `concave` (see `is_concave`) and `default_starts` (see `default_starts`).
    """

    @property
    def scale(self) -> Floats:
        """Return how much one unit of each parameter typically adds to a utility that it enters."""

    @property
    def metric(self) -> Floats:
        """Return a positive definite M, where step' M step is the variance that a step adds to a utility."""

    @property
    def seconds(self) -> float:
        """Return the nominal cost of `evaluate` on one core. It follows from sizes, never from a clock."""

    @property
    def hessian_seconds(self) -> float:
        """Return the seconds that asking `evaluate` for the Hessian adds."""

    def starts(self, given: Floats, bounds: Floats) -> list[Floats]:
        """Offer points to begin at. The best is taken, since far-off values would take many steps to undo."""

    def evaluate(self, theta: Floats, hessian: bool = False) -> Evaluation:
        """Compute the value and its derivatives, or raise RangeError where there is none."""

    def information(self, theta: Floats, guide: Floats, exact: bool) -> Information:
        """Measure what standard errors need.

        `guide` is a positive definite Hessian from nearby. Unless `exact`, the errors may be off by up to 2%.
        """

    def warm_ups(self) -> Sequence["Likelihood"]:
        """Return cheaper likelihoods with nearly the same maximum, smallest first."""

    def fingerprint(self) -> str:
        """Return a digest that changes whenever the function does."""


def is_concave(likelihood: Likelihood) -> bool:
    """Tell whether the search may trust the Hessian of `evaluate`, and the scale and metric, everywhere.

    A likelihood with nests, mixtures or utilities that are not linear sets its attribute `concave` to False.
    """
    return bool(getattr(likelihood, "concave", True))


def default_starts(likelihood: Likelihood) -> int:
    """Say how many starts to try by default. A mixture sets its attribute `default_starts` above 1."""
    return int(getattr(likelihood, "default_starts", 1))


def effective_clusters(weights: Floats, clusters: Ints | None) -> float:
    """Return Kish's effective number of clusters, (sum of W)^2 / sum of W^2, for their total weights W.

    Without clusters, each observation is its own.
    """
    totals = weights if clusters is None else np.bincount(clusters, weights)
    return float(totals.sum() ** 2 / (totals @ totals))
