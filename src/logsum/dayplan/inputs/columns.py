"""This module defines the columns of a plan's features, in which utility is linear near any parameter vector.

A feature is the slope of utility in a free parameter. Two more columns follow those: CONSTANT holds utility less
theta times the slopes, so that features @ coefficients(theta) is the utility itself, and SLACK holds the minutes that
the grid of steps added to trips. For a linear model the features are the same at every theta.
"""

import numpy as np

from logsum.core.arrays import Floats
from logsum.core.formula.slopes import Sloped
from logsum.core.formula.tree import Node, Term, parameters_in, whole
from logsum.core.parameters import Parameters
from logsum.dayplan.inputs.scope import Scope

CONSTANT, SLACK = -2, -1
EXTRA_COLUMNS = 2


def coefficients(theta: Floats) -> Floats:
    """Return the vector that turns features into utility."""
    return np.append(theta, [1.0, 0.0])


class Tangent:
    """This turns terms into features at one parameter vector."""

    def __init__(self, parameters: Parameters, theta: Floats) -> None:
        names = parameters.names
        self.values = dict(zip(names, theta.tolist(), strict=True))
        self.column = {name: index for index, name in enumerate(names)}
        self.constant, self.size = len(names), len(names) + EXTRA_COLUMNS

    def features(self, term: Term, scope: Scope, known: dict[Node, Floats] | None = None) -> list[tuple[int, Floats]]:
        """Find the columns that a term adds to, and what it adds. The columns do not depend on theta."""
        if not parameters_in(term.feature):
            return [
                (self.column[term.parameter] if term.parameter else self.constant, scope.value(term.feature, known))
            ]
        return self.spread(scope.sloped(whole(term), self.values, known))

    def spread(self, found: Sloped) -> list[tuple[int, Floats]]:
        """Lay out a value and its slopes as columns."""
        with np.errstate(all="ignore"):
            rest = found.value - sum(self.values[name] * slope for name, slope in found.slopes.items())
        return [*((self.column[name], slope) for name, slope in found.slopes.items()), (self.constant, rest)]
