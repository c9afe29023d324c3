"""One step of the search maximises a quadratic, within bounds and a trust region.

    maximise  g' s - s' H s / 2   subject to  lower <= s <= upper  and  s' M s <= radius^2

The gradient g and the step s are [parameter]. H, minus the Hessian, and the metric M are [parameter, parameter].
The radius is met by adding a multiple of M to H (Levenberg and Marquardt), and the bounds by block principal pivoting
(Judice and Pires, 1994).
"""

from functools import cached_property

import numpy as np

from logsum.core.arrays import Floats

_LEAST_DAMPING = 1e-10  # in the metric's units; it keeps steps finite along flat directions
_MOST_PIVOTS = 60


class Quadratic:
    """This predicts the gain of a step. `lower` and `upper` bound the step, and `metric` measures it."""

    def __init__(self, gradient: Floats, hessian: Floats, metric: Floats, lower: Floats, upper: Floats) -> None:
        self.gradient, self.metric, self.lower, self.upper = gradient, metric, lower, upper
        pressed_down, pressed_up = (lower >= 0) & (gradient <= 0), (upper <= 0) & (gradient >= 0)
        self.sides = np.select([pressed_down, pressed_up], [-1, 1], 0)  # the bound that holds each, at the last solve
        root = np.linalg.cholesky(metric)
        inverse = np.linalg.inv(root)
        curvatures, axes = np.linalg.eigh(inverse @ hessian @ inverse.T)
        if self.sides.any() and curvatures[0] < -1e-9 * abs(curvatures[-1]):
            # A maximum on a bound need not be concave across it, and that must not distort the other curvatures.
            apart = np.where(np.outer(self.sides == 0, self.sides == 0), hessian, 0.0)
            np.fill_diagonal(apart, np.where(self.sides, np.abs(hessian.diagonal()), hessian.diagonal()))
            curvatures, axes = np.linalg.eigh(inverse @ apart @ inverse.T)
        # Where the objective is not concave, the size of the curvature still says how far to trust a slope.
        self.curvatures = np.abs(curvatures) + _LEAST_DAMPING
        self.to_axes, self.from_axes = axes.T @ root.T, inverse.T @ axes
        self.slopes = self.from_axes.T @ gradient

    @cached_property
    def matrix(self) -> Floats:
        """Return the Hessian as it is used, which is positive definite."""
        return self.to_axes.T * self.curvatures @ self.to_axes

    @cached_property
    def newton(self) -> Floats:
        """Return the best step of any length."""
        return self._best(0.0)

    def gain(self, step: Floats) -> float:
        along = self.to_axes @ step
        return float(self.slopes @ along - self.curvatures @ along**2 / 2)

    def length(self, step: Floats) -> float:
        return float(np.linalg.norm(self.to_axes @ step))

    def best_within(self, radius: float) -> Floats:
        """Find the least damping, to within a tenth, whose step is short enough, and return that step."""
        if self.length(self.newton) <= radius:
            return self.newton
        low, high = _LEAST_DAMPING, float(np.linalg.norm(self.slopes)) / radius
        while high > 1.1 * low:
            middle = float(np.sqrt(low * high))
            low, high = (low, middle) if self.length(self._best(middle)) <= radius else (middle, high)
        return self._best(high)

    def _best(self, damping: float) -> Floats:
        step = self.from_axes @ (self.slopes / (self.curvatures + damping))
        if ((self.lower <= step) & (step <= self.upper)).all():
            return step
        bounded = self._by_pivoting(self.matrix + damping * self.metric)
        return self._by_least_squares(self.curvatures + damping) if bounded is None else bounded

    def _by_pivoting(self, matrix: Floats) -> Floats | None:
        """Guess which bounds hold, solve for the other parameters, and mend all wrong guesses at once."""
        from scipy.linalg import cho_factor, cho_solve

        sides, fewest, patience = self.sides.copy(), np.inf, 0
        for _ in range(_MOST_PIVOTS):
            free, step = sides == 0, np.select([sides < 0, sides > 0], [self.lower, self.upper], 0.0)
            if free.any():
                block = matrix[free][:, free]
                block.flat[:: len(block) + 1] *= 1 + 1e-13  # or rounding makes a flat direction's curvature negative
                try:
                    factor = cho_factor(block, overwrite_a=True, check_finite=False)
                except np.linalg.LinAlgError:
                    return None
                step[free] = cho_solve(factor, (self.gradient - matrix @ step)[free], check_finite=False)
            pulled_in = (sides * (self.gradient - matrix @ step) < 0) & (self.lower < self.upper)
            wanted = np.select([step < self.lower, step > self.upper, pulled_in], [-1, 1, 0], sides)
            wrong = np.flatnonzero(wanted != sides)
            if not len(wrong):
                self.sides = sides
                return step
            fewest, patience = (len(wrong), 5) if len(wrong) < fewest else (fewest, patience - 1)
            mended = wrong if patience > 0 else wrong[-1:]  # one at a time cannot cycle
            sides[mended] = wanted[mended]
        return None

    def _by_least_squares(self, curvatures: Floats) -> Floats:
        """This is far slower than pivoting, but copes with a matrix that is singular to rounding."""
        from scipy.optimize import lsq_linear

        moving, step = self.lower < self.upper, np.zeros(len(self.lower))
        matrix, lower, upper = np.sqrt(curvatures)[:, None] * self.to_axes[:, moving], self.lower, self.upper
        sizes = np.linalg.norm(matrix, axis=0)
        bounds = lower[moving] * sizes, upper[moving] * sizes
        found = lsq_linear(matrix / sizes, self.slopes / np.sqrt(curvatures), bounds, method="bvls", tol=1e-14)
        held = [found.active_mask < 0, found.active_mask > 0]
        step[moving] = np.select(held, [lower[moving], upper[moving]], found.x / sizes)
        return step
