"""What a result remembers of its data and its model, so that a later comparison can tell which tests are valid."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Array, Floats, cluster_sums
from logsum.core.streams import mix, open_stream, uniform

_BUCKETS = 2048


class Identity(NamedTuple):
    sample: str  # a digest of the observations as scored, and their weights
    choices: str  # a digest of all that decides what can be chosen
    independent: bool  # neither unequal weights nor clusters, so likelihood ratios have their usual distribution
    sketch: Any  # [row, free parameter, then the rest of the utility] random sums of the features


def digest(*parts: object) -> str:
    """Of arrays and of plain values. Numbers hash alike whatever their type, and so do all NaNs."""
    found = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            values = np.asarray(part, "<f8") + 0.0
            found.update(np.ascontiguousarray(np.where(np.isnan(values), np.nan, values)).data)
        else:
            found.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return found.hexdigest()[:32]


def sketch(keys: Array, features: Floats) -> Floats:
    """Random sums of rows, which keep every linear relation between the columns.

    A row's part in each sum depends on its key alone, so sketches of the same rows can be compared, as far down
    as the shorter one goes.
    """
    bits = mix(open_stream(keys, np.uint64(0)))
    signed = features * (uniform(bits, 0) - 0.5)[:, None]
    sums = cluster_sums(signed, (bits % np.uint64(_BUCKETS)).astype(np.intp))
    cells = np.arange(2 * features.shape[1] + 32, dtype=np.uint64)[:, None] << np.uint64(32)
    return (uniform(mix(cells + np.arange(len(sums), dtype=np.uint64)), 0) - 0.5) @ sums
