"""MushroomRL's fitted Q-iteration on logged rows. It needs an old NumPy, so it runs in a Python of its own."""

import json
import sys
import time

import numpy as np
from fitted_car import HIGH, LOW, mean_return
from mushroom_rl.algorithms.value import FQI
from mushroom_rl.core import MDPInfo
from mushroom_rl.policy import EpsGreedy
from mushroom_rl.utils.parameters import Parameter
from mushroom_rl.utils.spaces import Box, Discrete
from sklearn.neighbors import KNeighborsRegressor

rows, wanted = np.load(sys.argv[1]), float(sys.argv[2])
columns = rows["states"] / (HIGH - LOW), rows["actions"][:, None], rows["rewards"], rows["after"] / (HIGH - LOW)
dataset = list(zip(*columns, rows["done"], rows["done"], strict=True))
agent = FQI(
    MDPInfo(Box(LOW, HIGH), Discrete(3), 0.99, 200),
    EpsGreedy(Parameter(0)),
    KNeighborsRegressor,
    n_iterations=10,
    approximator_params={"input_shape": (2,), "n_actions": 3, "n_neighbors": 5, "n_jobs": -1},
    quiet=True,
)
seconds, history = 0.0, []
for rounds in range(10, 201, 10):
    begun = time.perf_counter()
    agent.fit(dataset)
    seconds += time.perf_counter() - begun
    quality = mean_return(lambda states: agent.approximator.predict(states / (HIGH - LOW)).argmax(axis=1))
    history.append({"rounds": rounds, "seconds": seconds, "return": quality})
    if quality >= wanted:
        break
print(json.dumps(max(history, key=lambda entry: entry["return"])))
