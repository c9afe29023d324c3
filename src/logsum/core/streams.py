"""Each random number is a function of a key, a seed and an index, so no person's depend on another's.

This is SplitMix64 (Steele, Lea and Flood, 2014). The functions work on uint64 arrays, and on scalars inside kernels.
"""

from typing import Any

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def open_stream(key: Any, seed: Any) -> Any:
    return mix(mix(key + _GOLDEN) ^ seed)


def uniform(stream: Any, index: Any) -> Any:
    return (mix(stream + np.uint64(index) * _GOLDEN) >> np.uint64(11)) * 2.0**-53
