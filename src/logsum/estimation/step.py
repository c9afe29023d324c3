"""One step: the maximum of a quadratic, within bounds and a trust region."""

import numpy as np

from logsum.core.arrays import Floats

_LEAST_DAMPING = 1e-10  # in the metric's units; it keeps steps finite along flat directions


class Quadratic:
    """gain(step) = gradient' step - step' hessian step / 2, with lengths measured by `metric`."""

    def __init__(self, gradient: Floats, hessian: Floats, metric: Floats, lower: Floats, upper: Floats) -> None:
        """`lower` and `upper` bound the step."""
        self.lower, self.upper = lower, upper
        root = np.linalg.cholesky(metric)
        inverse = np.linalg.inv(root)
        curvatures, axes = np.linalg.eigh(inverse @ hessian @ inverse.T)
        # Where the objective is not concave, the size of the curvature still says how far to trust a slope.
        self.curvatures = np.abs(curvatures) + _LEAST_DAMPING
        self.to_axes, self.from_axes = axes.T @ root.T, inverse.T @ axes
        self.slopes = self.from_axes.T @ gradient

    def gain(self, step: Floats) -> float:
        along = self.to_axes @ step
        return float(self.slopes @ along - self.curvatures @ along**2 / 2)

    def length(self, step: Floats) -> float:
        return float(np.linalg.norm(self.to_axes @ step))

    def best(self, damping: float = 0.0) -> Floats:
        curvatures = self.curvatures + damping
        step = self.from_axes @ (self.slopes / curvatures)
        if ((self.lower <= step) & (step <= self.upper)).all():
            return step
        from scipy.optimize import lsq_linear

        matrix = np.sqrt(curvatures)[:, None] * self.to_axes
        sizes = np.linalg.norm(matrix, axis=0)
        bounds = self.lower * sizes, self.upper * sizes
        found = lsq_linear(matrix / sizes, self.slopes / np.sqrt(curvatures), bounds, method="bvls", tol=1e-14)
        return np.select([found.active_mask < 0, found.active_mask > 0], [self.lower, self.upper], found.x / sizes)

    def best_within(self, radius: float) -> Floats:
        """The least damping, to within a tenth, whose step is short enough."""
        step = self.best()
        if self.length(step) <= radius:
            return step
        low, high = _LEAST_DAMPING, float(np.linalg.norm(self.slopes)) / radius
        while high > 1.1 * low:
            middle = float(np.sqrt(low * high))
            low, high = (low, middle) if self.length(self.best(middle)) <= radius else (middle, high)
        return self.best(high)
