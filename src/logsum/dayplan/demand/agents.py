"""Several simulated days a person, each an agent of a traffic model."""

import numpy as np
import pandas as pd

from logsum.core.arrays import Floats, Ints, ranks_within
from logsum.core.errors import InputError
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import PLAN
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.io.ids import stream_keys
from logsum.run.memory import require_memory

_BYTES_AN_AGENT = 1000


def zone_places(region: Region) -> pd.DataFrame:
    places = pd.DataFrame({"zone": region.zone_ids})
    for name in ("x", "y") if region.zones.heading("x") or region.zones.heading("y") else ():
        places[name] = values = region.zones.numbers(name)
        if (unknown := ~np.isfinite(values)).any():
            raise InputError(f"{region.zones.place(int(unknown.argmax()))}: {name} is missing, and MATSim needs it.")
    return places


def draw_agents(
    model: DayPlanModel, kept: Ints, theta: Floats, repeats: int, scale: float | None, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A person's first agent has the day that `simulate` gives them."""
    region = model.region
    counts, weights = np.full(len(kept), float(repeats)), region.weights[kept] / repeats
    if scale is not None:  # rounded at random, so that totals are right on average
        luck = uniform(open_stream(~stream_keys(region.person_ids[kept]), np.uint64(seed)), 0)
        counts, weights = np.floor(region.weights[kept] * scale + luck), np.full(len(kept), 1 / scale)
    if not counts.any():
        raise InputError("at this scale there is no agent to write.")
    require_memory(counts.sum() * _BYTES_AN_AGENT, f"{counts.sum():,.0f} agents need", "Ask for fewer.")
    counts = counts.astype(np.int64)
    persons, repeat = kept.repeat(counts), ranks_within(counts)
    ids = region.person_ids[persons]
    plans = model.simulate(theta, persons, ids, seed, repeat)
    names = (
        ids
        if repeats == 1 and scale is None
        else (pd.Series(ids).astype(str) + "_" + (repeat + 1).astype(str)).to_numpy()
    )
    agents = pd.DataFrame(
        {
            "agent": names,
            "person": ids,
            "home": region.zone_ids[region.limits.place[HOME, persons]],
            "weight": weights.repeat(counts),
            "trips": np.bincount(plans.trips[:, PLAN], minlength=len(ids)),
        }
    )
    trips = plans.to_frame(region)
    trips.insert(0, "agent", names[plans.trips[:, PLAN]])
    return agents, trips
