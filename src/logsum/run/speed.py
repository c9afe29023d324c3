"""This module measures how fast this machine is."""

import timeit
from functools import cache

import numpy as np

_NOMINAL = 50e9  # multiply-adds a second, of the core that nominal times are for


@cache
def slowness() -> float:
    """Return the factor by which to multiply a nominal time. Call it where BLAS has one thread."""
    matrix = np.ones((256, 256))
    return min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8)) * _NOMINAL / 256**3
