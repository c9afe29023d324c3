"""This module chooses the zones at which values are backed up, and the weights that spread them over all zones."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans, vq

from logsum.core.arrays import Floats, Ints, evenly
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.sweep.engine import Engine
from logsum.fitted import Neighbours

_PROBES = 48


class Landmarks(NamedTuple):
    zones: Ints  # [landmark]
    cells: Ints  # [zone] its nearest landmark, whose value it takes


def _positions(engine: Engine) -> Floats:
    """Return how far each zone is from a few others. Models need not have coordinates, but all have travel times."""
    day, zones = engine.region.spec.day, np.arange(engine.day.zones)
    pairs = Scope(engine.region, 0, day.steps // 2, origin=zones[:, None], destination=evenly(zones, _PROBES))
    positions, rules = np.zeros((len(zones), _PROBES)), engine.parts.rules
    trip_types = [rules.trip_types[index] for index in rules.draw_order]
    for time in dict.fromkeys(trip_type.formulas.time for trip_type in trip_types):
        minutes = np.broadcast_to(pairs.value(time), positions.shape)
        if (usable := (minutes > 0) & (minutes < day.step * day.steps)).any():
            positions += np.sqrt(np.where(usable, minutes, minutes[usable].max()) / minutes[usable].mean())
    return positions


def place_landmarks(engine: Engine, count: int) -> Landmarks:
    """Place at most `count`, each in the middle of a cluster of zones."""
    if engine.day.zones <= count:
        every = np.arange(engine.day.zones)
        return Landmarks(every, every.astype(np.uint32))
    positions = _positions(engine)
    zones = np.unique(vq(kmeans(positions, evenly(positions, count))[0], positions)[0]).astype(np.int64)
    weights = Neighbours(1).on(positions[zones]).features(positions)  # more neighbours only blur the values
    return Landmarks(zones, weights.indices.astype(np.uint32))
