"""This module places zones by their travel times, since models need not have coordinates."""

import numpy as np

from logsum.core.arrays import Floats, evenly
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Rules
from logsum.dayplan.inputs.scope import Scope

_PROBES = 48


def zone_positions(region: Region, rules: Rules) -> Floats:
    """Return how far each zone is from a few others, as [zone, other]."""
    day, zones = region.spec.day, np.arange(len(region.zone_ids))
    pairs = Scope(region, 0, day.steps // 2, origin=zones[:, None], destination=evenly(zones, _PROBES))
    positions, trip_types = np.zeros((len(zones), _PROBES)), [rules.trip_types[index] for index in rules.draw_order]
    for time in dict.fromkeys(trip_type.formulas.time for trip_type in trip_types):
        minutes = np.broadcast_to(pairs.value(time), positions.shape)
        if (usable := (minutes > 0) & (minutes < day.step * day.steps)).any():
            positions += np.sqrt(np.where(usable, minutes, minutes[usable].max()) / minutes[usable].mean())
    return positions
