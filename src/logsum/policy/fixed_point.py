"""This module accelerates the search for x = g(x) by Anderson's method (Walker and Ni 2011).

With the residual f = g(x) - x, and the last few changes of x and f as the rows of X and F [change, cell]:

    c = argmin |w (f - c F)|        next x = x - c X + damping * (f - c F)

The weights w [cell] say how much each cell counts in the fit.
"""

from dataclasses import dataclass, field

import numpy as np

from logsum.core.arrays import Array, Floats

_MEMORY = 6
_RIDGE = 1e-6  # of each change's own size, because an assignment is noisy
_FIRST_DAMPING, _DAMPING = 0.4, 0.6


@dataclass
class Anderson:
    """This keeps a search's history. Changes are kept in single precision, since a region's skims are large."""

    last: list[Floats] = field(default_factory=list)  # x and f
    changes: list[Array] = field(default_factory=list)  # each is [x or f, cell]

    def advance(self, point: Floats, residual: Floats, weights: Floats) -> Floats:
        """Return the next point to try, given the residual at this one."""
        if self.last:
            change = np.array([point - self.last[0], residual - self.last[1]], np.float32)
            self.changes = [*self.changes, change][-_MEMORY:]
        self.last = [point, residual]
        if not self.changes:
            return point + _FIRST_DAMPING * residual
        rows = np.array([change[1] for change in self.changes]) * weights
        products = rows @ rows.T
        sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
        scaled = products / np.outer(sizes, sizes) + _RIDGE * np.eye(len(rows))
        shares = np.linalg.solve(scaled, rows @ (weights * residual) / sizes) / sizes
        following = point + _DAMPING * residual
        for share, (moved, answered) in zip(shares, self.changes, strict=True):
            following -= share * (moved + _DAMPING * answered)
        return following

    def to_arrays(self) -> dict[str, Array]:
        return {"last": np.array(self.last), "changes": np.array(self.changes)}
