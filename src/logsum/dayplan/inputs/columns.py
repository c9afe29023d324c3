"""The columns of a plan's features: the free parameters, then two more."""

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.formula.tree import Term
from logsum.core.parameters import Parameters

CONSTANT, SLACK = -2, -1  # utility that has no free parameter; minutes that the rounding to steps added to trips
EXTRA_COLUMNS = 2


def columns_of(terms: tuple[Term, ...], parameters: Parameters) -> Ints:
    names = parameters.names
    return np.array([names.index(term.parameter) if term.parameter else len(names) for term in terms], np.int64)


def coefficients(theta: Floats) -> Floats:
    """Features times these are utility."""
    return np.append(theta, [1.0, 0.0])
