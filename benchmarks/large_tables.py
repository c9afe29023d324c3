"""Large table models, with observations simulated at their true values."""

import numpy as np
import pandas as pd

import logsum
from logsum.examples.tables import route_files
from logsum.io.output import write_files

DISCOUNTED = """\
[markov]
discount = {discount}
utility = "{utility}"

[data]
choices = "choices.csv"
transitions = "transitions.csv"
observations = "observations.csv"

[parameters]
{parameters}
"""


def simulated(folder, files):
    write_files(folder, files)
    write_files(folder, logsum.simulate(folder, seed=1).files())
    return folder


def routes(folder):
    """7,224 links, 450 goals and 1,800 routes."""
    return simulated(folder, route_files(1800, seed=1, side=43, goals=450))


def discounted(folder, shape, discount, states=100_000):
    """Three actions with three outcomes each. They lead anywhere, or to neighbours on a grid of this shape."""
    rng = np.random.default_rng(1)
    state, action = np.divmod(np.arange(3 * states), 3)
    if shape is None:
        after = rng.integers(states, size=(len(state), 3))
    else:
        places = np.array(np.unravel_index(state, shape))[..., None] + rng.integers(-1, 2, (len(shape), len(state), 3))
        after = np.ravel_multi_index(tuple(places), shape, mode="clip")
    features = {f"x{i}": rng.normal(size=len(state)).round(3) for i in range(10)}
    transitions = {"state": state.repeat(3), "action": action.repeat(3), "next": after.ravel()}
    model = DISCOUNTED.format(
        discount=discount,
        utility=" + ".join(f"b{i} * choice.x{i}" for i in range(10)),
        parameters="\n".join(f"b{i} = {value:.2f}" for i, value in enumerate(np.linspace(-0.5, 0.4, 10))),
    )
    starts = {"person": np.arange(2000).repeat(50), "state": rng.integers(states, size=2000).repeat(50)}
    files = {
        "model.toml": model.encode(),
        "choices.csv": pd.DataFrame({"state": state, "action": action} | features),
        "transitions.csv": pd.DataFrame(transitions | {"probability": np.tile([0.5, 0.3, 0.2], len(state))}),
        "observations.csv": pd.DataFrame(starts),
    }
    return simulated(folder, files)
