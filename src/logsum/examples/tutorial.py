"""The tutorial's town is a nested model on few zones, so that each step of the tutorial takes seconds."""

from pathlib import Path
from typing import Any

import numpy as np

from logsum.examples.city import City, geography

TOWN = City(zones=12, persons=5000, step=20, end=23, km=4, workers=0.55, modes=())
_WORKPLACES = 4  # zones. Persons alike in home, workplace, car and income are solved once
_GROUPS, _INCOMES = np.array(["1 low", "2 middle", "3 high"]), np.array([0.5, 1.0, 2.0])


def tutorial_files(town: City, seed: int) -> dict[str, Any]:
    """Return a model folder without its diaries, by file name."""
    files, rng = geography(town, seed), np.random.default_rng([seed, 1])
    persons = files["persons.csv"].drop(columns=["work_start", "work_minutes"])
    centres = persons["work_zone"].value_counts().index[:_WORKPLACES].to_numpy(int)
    if len(centres):
        persons["work_zone"] = persons["work_zone"].mask(persons["worker"] == 1, rng.choice(centres, town.persons))
    group = np.minimum(rng.integers(0, 3, town.persons) + persons["has_car"] * (rng.random(town.persons) < 0.3), 2)
    finer = 2 * np.log(TOWN.step / town.step)  # a finer grid holds more plans: keep trips a day about the same
    starts = {"shop_start": round(-3.8 - finer, 2), "leisure_start": round(-5.2 - finer, 2)}
    model = (Path(__file__).parent / "tutorial.toml.in").read_text(encoding="utf-8")
    return files | {
        "model.toml": model.format(step=town.step, **starts).encode(),
        "persons.csv": persons.assign(income_group=_GROUPS[group], income=_INCOMES[group], expansion=40),
    }
