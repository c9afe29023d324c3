"""The global approximators are least squares on a basis, and scikit-learn's regressors.

Least squares gives U(s) = phi(s) w with w = pinv(Phi) u, where Phi [state, feature] holds the basis phi at the sampled
states and u [state] their backed-up values. The iteration may then diverge (Tsitsiklis and Van Roy, 1996).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander

from logsum.core.arrays import Array, Floats
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import InputError
from logsum.fitted.space import Approximator, LinearSpace, Space, Standardiser

_MOST_TERMS = 5000
_CUTOFF = 1e-11  # of singular values, relative to the largest


class LeastSquares(LinearSpace):
    def __init__(self, states: Floats, basis: Callable[[Floats], Floats]) -> None:
        self.states, self.basis = states, basis

    def features(self, states: Floats) -> Floats:
        return self.basis(states)

    @cached_property
    def projection(self) -> Floats:
        design = self.features(self.states)
        lengths = np.where(design.any(axis=0), np.linalg.norm(design, axis=0), 1)
        return np.linalg.pinv(design / lengths, _CUTOFF) / lengths[:, None]

    def fit(self, targets: Floats) -> Floats:
        return self.projection @ targets


def with_ones(*columns: Floats) -> Floats:
    return np.column_stack([np.ones(len(columns[0])), *columns])


@dataclass
class Linear(Approximator):
    """This fits least squares on the states and an intercept, or on a basis.

    Parameters
    ----------
    basis : callable, optional
        A function from states (n, d) to features (n, m).
    intercept : bool, optional
        Whether to add a constant. By default there is one only without a basis.

    Examples
    --------
    >>> from logsum.fitted import Linear, fit_values
    >>> def square(states, action, rng):
    ...     return states, states**2, True
    >>> fit_values(square, 1, [0, 1, 2], Linear(lambda states: states**2), discount=1).value([0.75]).round(4)
    array([0.5625])
    """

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
        return LeastSquares(states, lambda states: with_ones(scaled(self._columns(states))))

    def settings(self) -> dict[str, Any] | None:
        return None if self.basis else vars(self)


@dataclass
class Polynomial(Approximator):
    """This fits least squares on all products of the columns up to a total degree.

    Parameters
    ----------
    degree : int
        The highest total degree.

    Examples
    --------
    >>> from logsum.fitted import Polynomial, fit_values
    >>> def square(states, action, rng):
    ...     return states, states**2, True
    >>> fit_values(square, 1, [0, 1, 2], Polynomial(2), discount=1).value([0.75]).round(4)
    array([0.5625])
    """

    degree: int = 2

    def __post_init__(self) -> None:
        self.degree = whole_number("degree", self.degree, 0)

    def terms(self, columns: int) -> int:
        """Count the products, for states with this many columns."""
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
        import sklearn.pipeline
    except ImportError:
        raise InputError('a regressor needs scikit-learn: pip install ".[fitted]"') from None
    return sklearn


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
            self.scaled.mean, self.scaled.spread = (
                np.zeros(1),
                np.where(states.any(axis=0), np.abs(states).max(axis=0), 1),
            )
        if any(
            isinstance(p, sklearn.pipeline.Pipeline) or not type(p).__module__.startswith("sklearn.") for p in parts
        ):
            self.scaled.mean, self.scaled.spread = np.zeros(1), np.ones(1)  # the user's own code expects their units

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
