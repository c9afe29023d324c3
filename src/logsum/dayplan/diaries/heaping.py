"""This module detects departures that were plainly rounded to something coarser than the model's step."""

import math

import numpy as np

from logsum.core.arrays import Floats

_GRIDS = (5, 10, 15, 20, 30, 60, 120)  # minutes


def heaping(departures: Floats, step: float) -> str | None:
    """Say so, if the departures heap.

    Times on the model's own grid fall on a coarser one by chance; heaping is halfway from that to always.
    """
    seconds, heaps = np.round(60 * departures[np.isfinite(departures)]), {}
    for grid in (grid for grid in _GRIDS if grid > step):
        common = math.gcd(60 * grid, round(60 * step))
        chance, could, do = common / (60 * grid), (seconds % common == 0).sum(), (seconds % (60 * grid) == 0).sum()
        beyond_luck = do - chance * could > 5 * math.sqrt(chance * (1 - chance) * could)
        if beyond_luck and do > could * (1 + chance) / 2 and do > 0.3 * len(seconds):
            heaps[do - chance * could] = grid, do / len(seconds)
    if heaps:
        grid, share = heaps[max(heaps)]
        return (
            f"{share:.0%} of the departures are at multiples of {grid} minutes, and the step is {step:g}: they look "
            f"rounded, and taking them as exact would bias the estimates. Add depart_resolution = {grid} under [data], "
            'with depart_rounding = "down" if they were cut short. To take them as exact, add depart_resolution = 0.'
        )
    return None
