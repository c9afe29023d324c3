"""This module chooses the zones at which values are backed up, and the weights that spread them over all zones."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans, vq

from logsum.core.arrays import Ints, evenly
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.positions import zone_positions
from logsum.fitted import Neighbours


class LandmarkCells(NamedTuple):
    zones: Ints  # [landmark]
    cells: Ints  # [zone] its nearest landmark, whose value it takes


def place_landmarks(engine: Engine, count: int) -> LandmarkCells:
    """Place at most `count`, each in the middle of a cluster of zones."""
    if engine.day.zones <= count:
        every = np.arange(engine.day.zones)
        return LandmarkCells(every, every.astype(np.uint32))
    positions = zone_positions(engine.region, engine.parts.rules)
    zones = np.unique(vq(kmeans(positions, evenly(positions, count))[0], positions)[0]).astype(np.int64)
    weights = Neighbours(1).on(positions[zones]).features(positions)  # more neighbours only blur the values
    return LandmarkCells(zones, weights.indices.astype(np.uint32))
