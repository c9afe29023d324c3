"""The mountain car (Moore, 1990) on whole arrays, so that the simulator takes none of the time measured."""

import numpy as np

LOW, HIGH = np.array([-1.2, -0.07]), np.array([0.6, 0.07])


def step(states, action, rng=None):
    speed = np.clip(states[:, 1] + 0.001 * (action - 1) - 0.0025 * np.cos(3 * states[:, 0]), LOW[1], HIGH[1])
    place = np.clip(states[:, 0] + speed, LOW[0], HIGH[0])
    speed[(place == LOW[0]) & (speed < 0)] = 0
    return np.column_stack([place, speed]), np.full(len(states), -1.0), (place >= 0.5) & (speed >= 0)


def mean_return(policy):
    """Over 100 starts, spread as Gymnasium's are, with its limit of 200 steps."""
    states, total = np.column_stack([np.linspace(-0.6, -0.4, 100), np.zeros(100)]), 0
    for _ in range(200):
        if len(states):
            total -= len(states)
            states, _, done = step(states, policy(states))
            states = states[~done]
    return total / 100
