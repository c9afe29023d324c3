"""Random numbers that are spread evenly over the draws, so that their mean is nearer the expectation.

Within one draw they are independent, as from any generator. Across m draws, the uniform behind each of them goes round
m evenly spaced points, from a random start and with a random stride: a Latin hypercube.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri


class Stratified(np.random.Generator):
    """Uniform, normal and lognormal numbers are spread. Other kinds are independent between draws."""

    def __init__(self, seed: int, draws: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._draws, self._strides = draws, np.flatnonzero(np.gcd(np.arange(draws), draws) == 1)
        self._common = np.random.PCG64([seed, 1])
        self._start = self._common.state
        self.begin(0)

    def begin(self, draw: int) -> "Stratified":
        self._draw, self._common.state = draw, self._start
        return self

    def _spread(self, size: Any, *arguments: Any) -> Any:
        common, shape = np.random.Generator(self._common), np.broadcast(0, *arguments).shape if size is None else size
        turns = self._strides[common.integers(len(self._strides), size=shape)] * self._draw % self._draws
        return np.maximum((common.random(shape) + turns / self._draws) % 1, 1e-300)

    def random(self, size: Any = None, *rest: Any, **options: Any) -> Any:
        return super().random(size, *rest, **options) if rest or options else self._spread(size)

    def standard_normal(self, size: Any = None, *rest: Any, **options: Any) -> Any:
        return super().standard_normal(size, *rest, **options) if rest or options else ndtri(self._spread(size))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + np.subtract(high, low) * self._spread(size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + np.multiply(scale, ndtri(self._spread(size, loc, scale)))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))
