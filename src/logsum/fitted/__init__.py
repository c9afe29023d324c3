"""This package fits value functions, where states are continuous or too many to list."""

from logsum.fitted.fit import fit_values
from logsum.fitted.gym import Gym
from logsum.fitted.learnt import learn_step
from logsum.fitted.local import Grid, Kernel, Neighbours
from logsum.fitted.neural import Neural
from logsum.fitted.regression import Linear, Polynomial
from logsum.fitted.result import FittedValues, load

__all__ = [
    "FittedValues",
    "Grid",
    "Gym",
    "Kernel",
    "Linear",
    "Neighbours",
    "Neural",
    "Polynomial",
    "fit_values",
    "learn_step",
    "load",
]
