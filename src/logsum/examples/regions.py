"""This module makes synthetic regions: the cities with a nested model and a road network. The numbers are invented."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import Delaunay

from logsum.examples.city import PRESETS, City, geography

REGIONS = {
    name: replace(PRESETS["city"], zones=zones, persons=persons, km=km, workers=0.55)
    for name, zones, persons, km in (
        ("small", 16, 4000, 5),
        ("medium", 144, 6243, 6),
        ("region", 1454, 1_000_000, 12),
        ("large", 4236, 6000, 18),
    )
}
_MOST_WORK = 5e9  # pairs of zones times kinds of person, which takes some minutes to simulate
_FIRST_NODE = 9001
_ROADS = """\
# The model with expansion weights and a road network.
extends = "model.toml"

[data]
weight = "weight"

[network]
nodes = "node.csv"
links = "link.csv"
vehicles = { car = 1 }
time = "car_time"
"""


def takes_long(region: City) -> bool:
    """Say whether simulating everyone's day would keep the user waiting for too long."""
    kinds = 6 * region.zones * (region.zones + 1)  # by car, income, home and workplace
    return region.zones**2 * min(region.persons, kinds) > _MOST_WORK


def region_files(region: City, seed: int) -> dict[str, Any]:
    """Return a model folder without its diaries, by file name."""
    files, rng = geography(region, seed), np.random.default_rng(seed)
    wider = 0.35 * np.log(region.km / 6)  # a wider region has less within reach: keep trips a day about the same
    model = (Path(__file__).parent / "region.toml.in").read_text(encoding="utf-8")
    starts = {"shop_start": round(-3.1 + wider, 2), "leisure_start": round(-3.9 + wider, 2)}
    persons = files["persons.csv"][["person", "home", "has_car", "work_zone"]].assign(
        income=rng.choice([0.5, 1, 2], region.persons), weight=round(60_000 * region.zones**0.5 / region.persons, 4)
    )
    texts = {"model.toml": model.format(step=region.step, **starts).encode(), "roads.toml": _ROADS.encode()}
    return files | texts | {"persons.csv": persons} | _roads(files["zones.csv"], rng)


def _roads(zones: pd.DataFrame, rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Join neighbouring zones by two-way roads, in the layout of GMNS."""
    km = zones[["x", "y"]].to_numpy() / 1000
    ends = Delaunay(km).simplices[:, [0, 1, 1, 2, 2, 0]] if len(km) > 2 else np.arange(len(km) // 2 * 2)
    one, other = np.unique(np.sort(ends.reshape(-1, 2)), axis=0).T
    lanes = rng.choice([1, 1, 2], len(one))
    nodes = {
        "node_id": _FIRST_NODE + zones.index,
        "x_coord": zones["x"],
        "y_coord": zones["y"],
        "zone_id": zones["zone"],
    }
    links = {
        "link_id": np.arange(len(one)) + 1,
        "from_node_id": _FIRST_NODE + one,
        "to_node_id": _FIRST_NODE + other,
        "directed": False,
        "lanes": lanes,
        "capacity": 700,
        "length": (0.5 + 1.2 * np.hypot(*(km[one] - km[other]).T)).round(3),
        "free_speed": 25 + 12 * lanes,
    }
    return {"node.csv": pd.DataFrame(nodes), "link.csv": pd.DataFrame(links)}
