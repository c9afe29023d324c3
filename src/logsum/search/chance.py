"""This module makes stratified draws for a game's functions. They depend on the node's seed and not on the action.

With n strata, stratum i of a move draws for the event e the number

    u(e, i) = (pi_e(i) + v(e, i)) / n

where pi_e is a pseudo-random permutation of 0, ..., n - 1 and v is uniform on [0, 1). So each event falls once in each
of n equal parts, and different events are independent. This is the Latin hypercube of McKay, Beckman and Conover
(1979). All arguments are scalars.
"""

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
def event_key(seed: int, event: int, tag: int) -> int:
    return mix(seed ^ tag ^ ((event + 1) * STRIDE))


@inline
def rotated_point(key: int, stratum: int, strata: int) -> int:
    """Return a point below strata * 2**32. The key rotates the strata, and each stratum has its own jitter."""
    part = np.int64(np.uint64(stratum + key) % np.uint64(strata))
    return (part << 32) + mix(key ^ ((stratum + 1) * GOLDEN))


@inline
def _shuffled(key: int, stratum: int, strata: int) -> int:
    """Permute the strata by a Feistel network on two halves of their bits, repeated until the result is in range."""
    half = 1
    while 1 << 2 * half < strata:
        half += 1
    mask, index = (1 << half) - 1, stratum % strata
    while True:
        high, low = index >> half, index & mask
        for turn in range(4):
            high, low = low, high ^ mix(key + (4 * low + turn + 1) * STRIDE) & mask
        index = high << half | low
        if index < strata:
            return index


@inline
def _point(seed: int, event: int, stratum: int, strata: int, tag: int) -> int:
    key = event_key(seed, event, tag)
    # A rotation alone would tie the events together. One of them may keep its order, which saves the shuffle.
    return rotated_point(key, _shuffled(key, stratum, strata) if event or tag else stratum, strata)


@inline
def uniform(seed: int, event: int, stratum: int, strata: int, tag: int = 0) -> float:
    """Draw a number in [0, 1), inside a game's function. Over the strata, one falls in each of `strata` equal parts.

    Parameters
    ----------
    seed, stratum, strata : int
        What the search passed to the game's function.
    event : int
        The number of this draw within the move. Different events are independent.
    tag : int
        Another tag starts an independent series of events.

    Returns
    -------
    float

    Examples
    --------
    >>> from logsum import search
    >>> def step(state, action, seed, stratum, strata):
    ...     return 10 * (search.uniform(seed, 0, stratum, strata) < 0.25), True
    >>> bet = search.Game(state_size=1, action_count=1, actions=lambda state, out: 1, step=step, leaf=lambda state: 0)
    >>> search.Search(bet, depth=1, strata=8).decide([0]).values
    array([2.5])
    """
    return _point(seed, event, stratum, strata, tag) / (strata << 32)


@inline
def roll(sides: int, seed: int, event: int, stratum: int, strata: int, tag: int = 0) -> int:
    """Roll a die, inside a game's function. Where `strata` is a multiple of `sides`, each face comes equally often.

    Parameters
    ----------
    sides : int
        The number of faces.
    seed, event, stratum, strata, tag : int
        As for `uniform`.

    Returns
    -------
    int
        A face from 1 to `sides`.

    Examples
    --------
    >>> from logsum import search
    >>> def step(state, action, seed, stratum, strata):
    ...     return search.roll(6, seed, 0, stratum, strata) + search.roll(6, seed, 1, stratum, strata), True
    >>> dice = search.Game(state_size=1, action_count=1, actions=lambda state, out: 1, step=step, leaf=lambda state: 0)
    >>> search.Search(dice, depth=1, strata=6).decide([0]).values
    array([7.])
    """
    return face(sides, _point(seed, event, stratum, strata, tag), strata)


@inline
def face(sides: int, point: int, strata: int) -> int:
    """Turn a point below strata * 2**32 into a die's face."""
    if strata == sides:
        return 1 + (point >> 32)
    return 1 + int(sides * (point / (strata << 32)))
