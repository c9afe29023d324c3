"""Fit a bus-engine model folder with econirl, and print its warm time and estimates. Needs econirl's Python."""

import json
import statistics
import sys
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from econirl import NFXP, RewardSpec

folder = Path(sys.argv[1])
moves, rows = (pd.read_csv(folder / f"{name}.csv") for name in ("transitions", "observations"))
rows["replaced"] = (rows["action"] == "replace").astype(int)
states = moves["state"].max() + 1
transitions, features = np.zeros((2, states, states)), np.zeros((states, 2, 2))
transitions[(moves["action"] == "replace").astype(int), moves["state"], moves["next"]] = moves["probability"]
features[:, 1, 0], features[:, 0, 1] = -1, -0.001 * np.arange(states)


def fit():
    model = NFXP(n_states=int(states), discount=0.9999, utility=RewardSpec(features, names=["rc", "theta11"]))
    return model.fit(rows, state="state", action="replaced", id="person", transitions=transitions)


estimates = fit().params_
print(json.dumps({"seconds": statistics.median(timeit.repeat(fit, number=1, repeat=3)), "estimates": estimates}))
