"""Global approximators: least squares on a basis, a neural network, and scikit-learn's regressors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander

from logsum.core.arrays import Array, Floats
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import InputError
from logsum.core.quiet import filtered_warnings
from logsum.fitted.space import Approximator, LinearSpace, Space, Standardiser

_MOST_TERMS = 5000
_TRAINING_STEPS, _TRAINING_STATES = 150, 4000


class LeastSquares(LinearSpace):
    cutoff = 1e-11  # of singular values, relative to the largest

    def __init__(self, states: Floats, basis: Callable[[Floats], Floats]) -> None:
        self.states, self.basis = states, basis

    def features(self, states: Floats) -> Floats:
        return self.basis(states)

    @cached_property
    def projection(self) -> Floats:
        design = self.features(self.states)
        lengths = np.where(design.any(axis=0), np.linalg.norm(design, axis=0), 1)
        return np.linalg.pinv(design / lengths, self.cutoff) / lengths[:, None]

    def fit(self, targets: Floats) -> Floats:
        return self.projection @ targets


def _with_ones(columns: Floats) -> Floats:
    return np.column_stack([np.ones(len(columns)), columns])


@dataclass
class Linear(Approximator):
    """Least squares on the states and an intercept, or on just the columns of `basis(states)`."""

    basis: Callable[[Floats], Any] | None = None
    intercept: bool | None = None

    def __post_init__(self) -> None:
        if self.basis is not None and not callable(self.basis):
            raise InputError("basis must be a function from states (n, d) to features (n, m).")
        self.intercept = self.basis is None if self.intercept is None else bool(self.intercept)

    def _columns(self, states: Floats) -> Floats:
        if self.basis is None:
            return states
        columns = finite_numbers("basis(states)", self.basis(states.copy()))
        if columns.ndim not in (1, 2) or len(columns) != len(states):
            raise InputError(f"basis(states) must have the shape ({len(states)}, m), not {columns.shape}.")
        return columns.reshape(len(states), -1)

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> LeastSquares:
        if not self.intercept:
            return LeastSquares(states, self._columns)
        scaled = Standardiser(self._columns(states))
        return LeastSquares(states, lambda states: _with_ones(scaled(self._columns(states))))

    def settings(self) -> dict[str, Any] | None:
        return None if self.basis else vars(self)


@dataclass
class Polynomial(Approximator):
    """Least squares on all products of the columns up to a total degree."""

    degree: int = 2

    def __post_init__(self) -> None:
        self.degree = whole_number("degree", self.degree, 0)

    def terms(self, columns: int) -> int:
        return math.comb(columns + self.degree, columns)

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> LeastSquares:
        columns, degree = states.shape[1], self.degree
        if (terms := self.terms(columns)) > _MOST_TERMS:
            raise InputError(f"degree {degree} in {columns} columns has {terms:,} terms; the most is {_MOST_TERMS:,}.")
        products = combinations_with_replacement(range(columns + 1), degree)
        powers = np.array([[product.count(column) for column in range(columns)] for product in products])
        low, span = states.min(axis=0), np.ptp(states, axis=0)
        half = np.where(span > 0, span / 2, np.inf)

        def basis(states: Floats) -> Any:
            # Legendre's polynomials span the same functions as powers, and stay well conditioned.
            each = legvander(((states - low) / half - 1).T, degree)
            return math.prod(each[column][:, powers[:, column]] for column in range(columns))

        return LeastSquares(states, basis)


def _scikit_learn() -> Any:
    try:
        import sklearn.exceptions
        import sklearn.neural_network
        import sklearn.pipeline
    except ImportError:
        raise InputError('Neural and regressors need scikit-learn: pip install ".[fitted]"') from None
    return sklearn


@dataclass
class Neural(Approximator):
    """A tanh network. Its last layer is refitted every round, and the others in between runs of rounds."""

    hidden: Sequence[int] = (32, 32)

    def __post_init__(self) -> None:
        sizes = self.hidden if np.iterable(self.hidden) and len(self.hidden) else [self.hidden]
        self.hidden = [whole_number("the size of a hidden layer", size) for size in sizes]

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> "NeuralSpace":
        return NeuralSpace(states, self.hidden, seed, list(learnt.values()))


class NeuralSpace(LeastSquares):
    cutoff = 1e-4  # hidden units are nearly collinear, and their faint combinations extrapolate wildly

    def __init__(self, states: Floats, hidden: Sequence[int], seed: int, layers: list[Floats]) -> None:
        """Each of `layers` has its biases as the first row. Without any, values are linear in the states."""
        self.states, self.hidden, self.seed, self.layers = states, hidden, seed, layers
        self.scaled = Standardiser(states)
        self.trainer: Any = None

    def features(self, states: Floats) -> Floats:
        units = inputs = self.scaled(states)
        for layer in self.layers:
            units = np.tanh(units @ layer[1:] + layer[0])
        return _with_ones(np.hstack([inputs, units]) if self.layers else inputs)

    def trained(self, targets: Floats) -> "NeuralSpace":
        """The next network, whose hidden layers have been trained further on these targets."""
        sklearn = _scikit_learn()
        trainer = self.trainer or sklearn.neural_network.MLPRegressor(
            hidden_layer_sizes=self.hidden, activation="tanh", solver="lbfgs", alpha=1e-5, tol=1e-7,
            max_iter=_TRAINING_STEPS, warm_start=True, random_state=self.seed % 2**32,
        )  # fmt: skip
        some = np.random.default_rng(self.seed).permutation(len(targets))[:_TRAINING_STATES]
        with filtered_warnings("ignore", sklearn.exceptions.ConvergenceWarning):  # the residuals judge that
            trainer.fit(self.scaled(self.states[some]), Standardiser(targets)(targets[some]))
        layers = [np.vstack(layer) for layer in zip(trainer.intercepts_[:-1], trainer.coefs_[:-1], strict=True)]
        network = NeuralSpace(self.states, self.hidden, self.seed, layers)
        network.trainer = trainer
        return network

    def learnt(self) -> dict[str, Array]:
        return {f"layer_{index}": layer for index, layer in enumerate(self.layers)}


def _estimators_in(value: Any) -> Iterator[Any]:
    """Yield an estimator and all that it wraps, those in a search's grid of settings included."""
    if hasattr(value, "fit") and not isinstance(value, type) and not hasattr(value, "rvs"):
        yield value
        value = value.get_params(deep=False) if hasattr(value, "get_params") else None
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _estimators_in(item)


class _Regression(Space):
    def __init__(self, states: Floats, regressor: Any, seed: int) -> None:
        sklearn = _scikit_learn()
        self.states, self.regressor = states, sklearn.clone(regressor, safe=False)
        settings = regressor.get_params() if hasattr(regressor, "get_params") else {}
        # A fit that changes by chance from round to round could never settle.
        if unseeded := [name for name, value in settings.items() if name.endswith("random_state") and value is None]:
            self.regressor.set_params(**dict.fromkeys(unseeded, seed % 2**32))
        self.scaled = Standardiser(states)
        parts = list(_estimators_in(regressor))
        if not all(getattr(part, "fit_intercept", True) for part in parts):
            self.scaled.mean, self.scaled.spread = 0, np.where(states.any(axis=0), np.abs(states).max(axis=0), 1)
        if any(
            isinstance(p, sklearn.pipeline.Pipeline) or not type(p).__module__.startswith("sklearn.") for p in parts
        ):
            self.scaled.mean, self.scaled.spread = 0, np.ones(1)  # the user's own code expects the user's own units

    def fit(self, targets: Floats) -> Any:
        regressor = _scikit_learn().clone(self.regressor, safe=False)
        regressor.fit(self.scaled(self.states), targets)
        return regressor

    def values(self, fit: Any, states: Floats) -> Floats:
        return np.ravel(fit.predict(self.scaled(states))) if len(states) else np.zeros(0)


@dataclass
class _Regressor(Approximator):
    regressor: Any

    def on(self, states: Floats, seed: int = 0, **learnt: Array) -> Space:
        return _Regression(states, self.regressor, seed)

    def settings(self) -> None:
        return None


def as_approximator(given: Any) -> Approximator:
    if isinstance(given, Approximator):
        return given
    if isinstance(given, type) or not (hasattr(given, "fit") and hasattr(given, "predict")):
        raise InputError(
            "the approximator must be Linear(), Polynomial(degree), Neural(), Grid(axes), Neighbours(k), "
            f"Kernel(bandwidth) or a scikit-learn regressor, not {given!r}."
        )
    return _Regressor(given)
