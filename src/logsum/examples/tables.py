"""This module makes synthetic table models. Their observations hold only where each person starts."""

from typing import Any

import numpy as np
import pandas as pd

_DATA = """
[data]
choices = "choices.csv"
observations = "observations.csv"
"""
_TRELLIS = f"""\
# Five choices between two lanes: 32 paths.

[markov]
utility = "b_gain * choice.gain + b_cost * choice.cost + b_switch * choice.switch"
{_DATA}
[parameters]
b_gain = 1.0
b_cost = -0.5
b_switch = -0.8
"""
_BUS = f"""\
# Each month, keep the engine or replace it. The model is Rust's (1987); the data are simulated.

[markov]
discount = 0.9999
utility = "-rc if action == 'replace' else -0.001 * theta11 * choice.mileage"
{_DATA}transitions = "transitions.csv"

[parameters]
rc = 10.0
theta11 = 2.3
"""
_ROUTES = f"""\
# Route choice on a grid of two-way streets. A state is the link just travelled, and each goal is an end of its own.

[markov]
utility = "b_time * choice.time + b_link * choice.link + b_left * choice.left + b_u_turn * choice.u_turn"
{_DATA}
[parameters]
b_time = -1.0
b_link = -0.4
b_left = -0.6
b_u_turn = -2.5
"""


def trellis_files(persons: int, seed: int) -> dict[str, Any]:
    rng, rows = np.random.default_rng(seed), []
    for stage in range(5):
        for lane in ("a", "b") if stage else ("start",):
            for action in "ab":
                after = f"{action}{stage + 1}" if stage < 4 else "end"
                switch = int(stage > 0 and action != lane)
                rows.append((f"{lane}{stage or ''}", action, after, *rng.uniform(0, 2, 2).round(2), switch))
    return {
        "model.toml": _TRELLIS.encode(),
        "choices.csv": pd.DataFrame(rows, columns=["state", "action", "next", "gain", "cost", "switch"]),
        "observations.csv": pd.DataFrame({"person": np.arange(1, persons + 1), "state": "start"}),
    }


def bus_files(persons: int, seed: int) -> dict[str, Any]:
    states, months, jumps = 90, 120, (0.39, 0.6, 0.01)
    choices = [(state, action, state) for state in range(states) for action in ("keep", "replace")]
    moves = [
        (state, action, min(state * (action == "keep") + jump, states - 1), chance)
        for state, action, _ in choices
        for jump, chance in enumerate(jumps)
    ]
    transitions = pd.DataFrame(moves, columns=["state", "action", "next", "probability"])
    return {
        "model.toml": _BUS.encode(),
        "choices.csv": pd.DataFrame(choices, columns=["state", "action", "mileage"]),
        "transitions.csv": transitions.groupby(["state", "action", "next"], as_index=False).sum(),
        "observations.csv": pd.DataFrame({"person": np.arange(1, persons + 1).repeat(months), "state": 0}),
    }


def route_files(persons: int, seed: int, side: int = 8, goals: int = 12) -> dict[str, Any]:
    rng, headings = np.random.default_rng(seed), {"east": 1, "north": 1j, "west": -1, "south": -1j}
    nodes = {complex(x, y): y * side + x for y in range(side) for x in range(side)}
    times = {(a, a + way): rng.uniform(0.5, 2) for a in nodes for way in headings.values() if a + way in nodes}
    ends = rng.choice(len(nodes), goals, replace=False)
    links, rows = {(a, b): f"{nodes[a]}>{nodes[b]}" for a, b in times}, []
    for (a, b), link in links.items():
        for action, way in headings.items():
            if (onward := (b, b + way)) in links:
                turn = way / (b - a)
                rows.append((link, action, links[onward], round(times[onward], 2), 1, int(turn == 1j), int(turn == -1)))
        if nodes[b] in ends:
            rows.append((link, "stop", f"at {nodes[b]}", 0, 0, 0, 0))
    starts = {
        "person": np.arange(1, persons + 1),
        "state": rng.choice(list(links.values()), persons),
        "goal": [f"at {node}" for node in np.resize(ends, persons)],
    }
    return {
        "model.toml": _ROUTES.encode(),
        "choices.csv": pd.DataFrame(rows, columns=["state", "action", "next", "time", "link", "left", "u_turn"]),
        "observations.csv": pd.DataFrame(starts),
    }


GENERATORS = {"trellis": (trellis_files, 1000), "bus": (bus_files, 100), "routes": (route_files, 500)}
