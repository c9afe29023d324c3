"""Stratified draws, for use in a game's functions. They depend on the node's seed and not on the action."""

import numpy as np

from logsum.run.compile import inline

LOW_32 = 0xFFFFFFFF
GOLDEN, STRIDE = 0x9E3779B9, 0x85EBCA6B


@inline
def mix(bits: int) -> int:
    """Scramble the low 32 bits."""
    word = np.uint32(bits)
    word = np.uint32((word ^ (word >> np.uint32(16))) * np.uint32(0x7FEB352D))
    word = np.uint32((word ^ (word >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.int64(word ^ (word >> np.uint32(16)))  # type: ignore[return-value]


@inline
def _point(seed: int, event: int, stratum: int, strata: int, tag: int) -> int:
    """A point below strata * 2**32. Each event rotates the strata, and each stratum has its own jitter."""
    bits = mix(seed ^ tag ^ ((event + 1) * STRIDE))
    part = np.int64(np.uint64(stratum + bits) % np.uint64(strata))
    return (part << 32) + mix(bits ^ ((stratum + 1) * GOLDEN))


@inline
def uniform(seed: int, event: int, stratum: int, strata: int, tag: int = 0) -> float:
    """A number in [0, 1). Over the strata, one falls in each of `strata` equal parts."""
    return _point(seed, event, stratum, strata, tag) / (strata << 32)


@inline
def roll(sides: int, seed: int, event: int, stratum: int, strata: int, tag: int = 0) -> int:
    """A die from 1 to `sides`. With as many strata as sides, each face comes once."""
    if strata == sides:
        return 1 + (_point(seed, event, stratum, sides, tag) >> 32)
    return 1 + int(sides * uniform(seed, event, stratum, strata, tag))
