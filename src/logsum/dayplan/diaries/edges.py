"""The edges of the graphs in `chains`, as the matching finds them."""

from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import TRIP_COLUMNS

END = -1


class Edges(NamedTuple):
    person: Ints
    level: Ints  # the stay's position in the day
    source: Ints  # nodes; a day starts at the node with its person's number
    target: Ints
    log_share: Floats
    stays: Ints  # [edge, column] as in `kernels.features`
    trips: Ints  # [edge, column] unused where the target is END

    @classmethod
    def joined(cls, parts: list["Edges"]) -> "Edges":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def table(*columns: Ints | int) -> Ints:
    return np.stack(np.broadcast_arrays(*columns), axis=-1).astype(np.int32)


def days_at_home(region: Region, persons: Ints) -> Edges:
    stays = table(HOME, region.limits.place[HOME, persons], 0, 0, 0, region.spec.day.steps)
    trips, zeros = np.zeros((len(persons), TRIP_COLUMNS), np.int32), np.zeros_like(persons)
    return Edges(persons, zeros, persons, zeros + END, zeros.astype(float), stays, trips)
