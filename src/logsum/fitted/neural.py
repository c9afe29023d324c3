"""This approximator is a neural network, trained by damped Gauss-Newton steps (Levenberg, 1944; Marquardt, 1963).

For a batch of states, with residuals r [state] and the Jacobian J [state, weight] of the network's output, a step adds

    J' (J J' + damping I)^-1 r

to the weights. J J' [state, state] is the sum over layers of (A A') * (D D'), element by element, where
A [state, input] holds a layer's inputs and D [state, unit] the slopes of the output in its units.
So J itself is never built.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from logsum.core.arrays import Array, Floats
from logsum.core.checks import whole_number
from logsum.fitted.model import Outcomes
from logsum.fitted.regression import with_ones
from logsum.fitted.space import Ahead, Approximator, LinearSpace, Standardiser

_BATCH = 700
_GOOD_FIT = 0.0015  # a root mean square residual, in standard deviations, below which training pauses
_LEAST_DAMPING, _DAMPING_BY_ERROR = 3e-4, 15.0  # relative to the mean of J J' on its diagonal
_CUTOFF = 1e-8  # hidden units are nearly collinear, and their faint combinations extrapolate wildly
_BLUR_BY_ERROR, _MOST_BLUR = 25, 0.12  # in standard deviations; the first multiplies the mean square error


@dataclass
class Neural(Approximator):
    """This is a tanh network. Its hidden layers learn in the early rounds, and its last is refitted in every round.

    Parameters
    ----------
    hidden : list of int
        The number of units in each hidden layer.

    Examples
    --------
    >>> import numpy as np
    >>> from logsum.fitted import Neural, fit_values
    >>> def step(states, action, rng):
    ...     return states, np.sin(states), False
    >>> fit_values(step, 1, np.linspace(0, 3, 50), Neural([8]), discount=0.5).value([np.pi / 2]).round(2)
    array([2.])
    """

    hidden: Sequence[int] = (32, 32, 32)

    def __post_init__(self) -> None:
        sizes = self.hidden if np.iterable(self.hidden) and len(self.hidden) else [self.hidden]
        self.hidden = [whole_number("the size of a hidden layer", size) for size in sizes]

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> "NeuralSpace":
        return NeuralSpace(states, self.hidden, seed, list(learnt.values()))


class NeuralSpace(LinearSpace):
    """These functions are linear in the states and in the last hidden layer. Row 0 of a layer holds its biases."""

    def __init__(self, states: Floats, hidden: Sequence[int], seed: int, layers: list[Floats]) -> None:
        self.states, self.seed, self.scaled = states, seed, Standardiser(states)
        rng, sizes = np.random.default_rng(seed), pairwise([states.shape[1], *hidden])
        self.layers = layers or [rng.normal(size=(inputs + 1, units)) / np.sqrt(inputs + 1) for inputs, units in sizes]
        self.output = np.zeros((hidden[-1] + 1, 1))
        self.steps = 0  # of training so far
        self.error = 0.0  # the root mean square residual of late, in standard deviations
        self.pairs, self.precision = 0, np.dtype(float)

    def changed(self, **settings: object) -> "NeuralSpace":
        other = copy(self)
        vars(other).pop("_projection", None)
        vars(other).update(settings)
        return other

    def features(self, states: Floats) -> Floats:
        inputs = self.scaled(states).astype(self.precision)
        return with_ones(inputs, _units(inputs, self.layers)[-1])

    @cached_property
    def _projection(self) -> tuple[Floats, Floats]:
        design = self.features(self.states)
        products = design.T @ design
        lengths = np.sqrt(np.where(design.any(axis=0), products.diagonal(), 1))
        scale = np.outer(lengths, lengths)
        return np.linalg.pinv(products / scale, _CUTOFF, hermitian=True) / scale, design

    def fit(self, targets: Floats) -> Floats:
        inverse, design = self._projection
        return inverse @ (targets @ design)

    def ahead(self, outcomes: Iterable[Outcomes]) -> Ahead:
        """Average each next value over pairs of points on either side of it, further apart the worse the network fits.

        A maximum over actions seeks out the ripples of a poor fit, such as those beside a jump in the true value.
        """
        if not self.pairs:
            return super().ahead(outcomes)
        spread = np.where(np.isfinite(self.scaled.spread), self.scaled.spread, 0)
        shifts = (
            np.random.default_rng([self.seed, 2, self.steps]).normal(size=(self.pairs, *self.states.shape)) * spread
        )
        shifts *= min(_BLUR_BY_ERROR * self.error**2, _MOST_BLUR)
        return super().ahead(each.on_either_side(shifts) for each in outcomes)

    def trained(self, targets: Floats, steps: int, rate: float = 1.0) -> "NeuralSpace":
        """Return the network after more steps on these targets, each shortened to the share `rate`."""
        weights = [layer.astype(np.float32) for layer in (*self.layers, self.output)]
        states, wanted = self.scaled(self.states).astype(np.float32), Standardiser(targets)(targets).astype(np.float32)
        if self.steps and _mean_square(weights, states, wanted) ** 0.5 < _GOOD_FIT:
            return self
        for step in range(self.steps, self.steps + steps):
            batch = np.random.default_rng([self.seed, 1, step]).permutation(len(states))[:_BATCH]
            if _mean_square(weights, states[batch], wanted[batch]) ** 0.5 < _GOOD_FIT:
                break
            _step(weights, states[batch], wanted[batch], rate)
        found = _mean_square(weights, states[:2000], wanted[:2000]) ** 0.5
        error = min(0.8 * self.error + 0.2 * found, 2 * found)
        layers = [layer.astype(float) for layer in weights]
        return self.changed(layers=layers[:-1], output=layers[-1], steps=self.steps + steps, error=error)

    def learnt(self) -> dict[str, Array]:
        return {f"layer_{index}": layer for index, layer in enumerate(self.layers)}


def _units(inputs: Floats, layers: list[Floats]) -> list[Floats]:
    """Return the inputs, and then each hidden layer's outputs."""
    units = [inputs]
    for layer in layers:
        weights = layer.astype(inputs.dtype, copy=False)
        units.append(np.tanh(units[-1] @ weights[1:] + weights[0]))
    return units


def _mean_square(weights: list[Array], states: Array, targets: Array) -> float:
    outputs = _units(states, weights[:-1])[-1] @ weights[-1][1:, 0] + weights[-1][0, 0]
    return float(np.mean((targets - outputs) ** 2))


def _step(weights: list[Array], states: Array, targets: Array, rate: float) -> None:
    """Replace the weights by better ones, if a step or a part of it finds any."""
    inputs = [with_ones(units).astype(np.float32) for units in _units(states, weights[:-1])]
    residuals = targets - (inputs[-1] @ weights[-1])[:, 0]
    slopes = [np.ones((len(states), 1), np.float32)]
    for units, layer in zip(inputs[:0:-1], weights[:0:-1], strict=True):
        slopes.insert(0, (slopes[0] @ layer[1:].T) * (1 - units[:, 1:] ** 2))
    products = np.zeros((len(states), len(states)), np.float32)
    for units, slope in zip(inputs, slopes, strict=True):
        products += (units @ units.T) * (slope @ slope.T)
    error = float(np.mean(residuals**2))
    damping = _LEAST_DAMPING + _DAMPING_BY_ERROR * error
    products.flat[:: len(states) + 1] += damping * products.diagonal().mean()
    try:
        shares = rate * cho_solve(cho_factor(products, check_finite=False), residuals, check_finite=False)
    except LinAlgError:  # single precision was too coarse for this batch
        return
    moves = [units.T @ (slope * shares[:, None]) for units, slope in zip(inputs, slopes, strict=True)]
    for part in 1, 0.3, 0.1:
        moved = [layer + part * move for layer, move in zip(weights, moves, strict=True)]
        if _mean_square(moved, states, targets) < error:
            weights[:] = moved
            return
