"""These random numbers are spread evenly over the draws, so that their mean is nearer the expectation.

Within one draw the numbers are independent, as from any generator. Across m draws, the uniform behind each of them is

    u(draw) = (k + s) / m  if k < m / 2,  and  (k + 1 - s) / m  otherwise,    k = P[(a * draw + b) mod m]

where the offset s, the stride a and the start b are random for each number, and P is one random permutation. So it
falls once in each of m equal parts, which is the Latin hypercube of McKay, Beckman and Conover (1979). The upper half
mirrors the lower, so normal numbers have a mean of exactly 0 when m is even: an error in a drift would add up over
the periods. Arrays have whatever shape the caller asks for.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri


class Stratified(np.random.Generator):
    """Uniform, normal, lognormal, exponential and whole numbers are spread. Other kinds are independent."""

    def __init__(self, seed: int, draws: int) -> None:
        super().__init__(np.random.PCG64(seed))
        self._draws, self._strides = draws, np.flatnonzero(np.gcd(np.arange(draws), draws) == 1)
        self._source, self._unused = np.random.default_rng([seed, 1]), self.bit_generator.state
        parts = self._source.permutation(draws)
        upper = 2 * parts >= draws
        self._edges, self._signs = (parts + upper) / draws, np.where(upper, -1, 1) / draws
        self._calls: dict[int, Any] = {}  # the shape, strides, starts and offsets of a draw's first call, second...
        self.begin(0)

    def begin(self, draw: int) -> "Stratified":
        self._draw, self._call = draw, 0
        return self

    @property
    def used(self) -> bool:
        """Tell whether any number has been drawn."""
        return bool(self._calls) or self.bit_generator.state != self._unused

    def _spread(self, size: Any, *arguments: Any) -> Any:
        if size is None:
            size = np.broadcast(0, *arguments).shape
        shape, source = tuple(size) if np.iterable(size) else (size,), self._source
        if self._calls.get(self._call, [None])[0] != shape:
            strides = self._strides[source.integers(len(self._strides), size=shape)]
            self._calls[self._call] = shape, strides, source.integers(self._draws, size=shape), source.random(shape)
        _, strides, starts, offsets = self._calls[self._call]
        self._call += 1
        part = (strides * self._draw + starts) % self._draws
        return np.minimum(np.maximum(self._edges[part] + self._signs[part] * offsets, 1e-300), 1 - 2**-53)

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

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return np.multiply(scale, -np.log(self._spread(size, scale)))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """Draw whole numbers, for `choice` too."""
        first, last = (0, low) if high is None else (low, high)
        count = np.asarray(last, float) - np.asarray(first, float) + endpoint
        if not ((count > 0) & (count < 2**31)).all():
            return super().integers(low, high, size, dtype, endpoint)
        return (first + (count * self._spread(size, count)).astype(np.int64)).astype(dtype)
