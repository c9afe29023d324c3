"""This module cuts the model's tables down to some landmarks, so that the kernels solve them as a small region.

The tables keep their size and strides. Along the axis of zones, the landmarks' entries move to the front, and their
flows move back.
"""

import math
from dataclasses import replace

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.dayplan.inputs.region import Region, Skim
from logsum.dayplan.kernels.arguments import (
    BASE,
    COMPONENTS_PER_STAY,
    DESTINATION,
    ORIGIN,
    PERSONAL,
    PERSONAL_WEIGHTS,
    SHARED,
    START,
    Gather,
)
from logsum.dayplan.sweep.blocks import Tabulator
from logsum.dayplan.sweep.landmarks import Landmarks


def region_on(region: Region, zones: Ints) -> Region:
    """Return what trips read of a region, for some of its zones."""
    skims = {
        name: Skim(skim.matrices[:, zones[:, None], zones], skim.variant_at) for name, skim in region.skims.items()
    }
    columns = {name: values[zones] for name, values in region.zone_columns.items()}
    return replace(region, zone_ids=region.zone_ids[zones], zone_columns=columns, skims=skims)


class Subregion:
    """This moves tables and plans between all zones and the landmarks. Without landmarks it changes nothing."""

    def __init__(self, tabulator: Tabulator, landmarks: Landmarks | None) -> None:
        self.tabulator, self.landmarks = tabulator, landmarks

    def _rows(self, side: int, components: list[int] | None = None) -> Ints:
        """Return the first cell of each row of zones, as a column."""
        tabulator, rows = self.tabulator, [np.zeros(0, np.int64)]
        for (component, own), shape in tabulator.shapes.items():
            if own == side and shape[-1] > 1 and (components is None or component in components):
                rows.append(tabulator.components[component, side, BASE] + np.arange(0, math.prod(shape), shape[-1]))
        return np.concatenate(rows)[:, None]

    def shared(self, table: Floats, logs: bool) -> Floats:
        """Return the shared factors. A day that starts at a landmark stands for those that start in other zones."""
        if self.landmarks is None:
            return table
        zones, chances, rules = self.landmarks.zones, self.landmarks.chances, self.tabulator.parts.rules
        moved, rows, front = table.copy(), self._rows(SHARED), np.arange(len(zones))
        moved[rows + front] = table[rows + zones]
        first_stays = range(len(rules.spec.activities), len(rules.activity_of))
        cells = self._rows(SHARED, [COMPONENTS_PER_STAY * stay + START for stay in first_stays]) + front
        moved[cells] = moved[cells] - np.log(chances) if logs else moved[cells] / chances
        return moved

    def gather(self, gather: Gather) -> Gather:
        """Return the way in which the landmarks' personal factors get into the lanes."""
        if self.landmarks is None or not len(rows := self._rows(PERSONAL)):
            return gather
        cells, zones = np.arange(PERSONAL_WEIGHTS + gather.size), self.landmarks.zones
        cells[rows + np.arange(len(self.tabulator.region.zone_ids))] = -1
        cells[rows + zones] = rows + np.arange(len(zones))
        entries = np.column_stack([cells[gather.entries[:, 0]], gather.entries[:, 1:]])
        kept = entries[:, 0] >= 0
        return gather._replace(entries=entries[kept], credited=int(kept[: gather.credited].sum()))

    def restore_flows(self, shared: Floats) -> None:
        """Move the flows through the shared tables back to their zones."""
        if self.landmarks is not None:
            rows, front = self._rows(SHARED), np.arange(len(self.landmarks.zones))
            flows, shared[rows + front] = shared[rows + front], 0.0
            shared[rows + self.landmarks.zones] = flows

    def restore_trips(self, trips: Ints) -> None:
        """Give drawn trips their zones."""
        if self.landmarks is not None:
            trips[:, [ORIGIN, DESTINATION]] = self.landmarks.zones[trips[:, [ORIGIN, DESTINATION]]]
