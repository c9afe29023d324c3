"""Gymnasium's classic-control tasks as models for `fit_values`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from logsum.core.arrays import Array, Bools, Floats
from logsum.core.checks import whole_number
from logsum.core.errors import InputError, suggestion
from logsum.fitted.model import as_states

# The states worth fitting, and how many of the first columns are angles that wrap round.
_TASKS = {
    "MountainCar": ([-1.2, -0.07], [0.6, 0.07], 0),
    "MountainCarContinuous": ([-1.2, -0.07], [0.6, 0.07], 0),
    "CartPole": ([-2.4, -3, -0.21, -3], [2.4, 3, 0.21, 3], 0),
    "Pendulum": ([-math.pi, -8], [math.pi, 8], 1),
    "Acrobot": ([-math.pi, -math.pi, -4 * math.pi, -9 * math.pi], [math.pi, math.pi, 4 * math.pi, 9 * math.pi], 2),
}


class Gym:
    """A task by its name, such as "CartPole-v1". States are the task's own, with angles in place of their sines.

    A continuous action is cut into `levels` even values. `options` go to `gymnasium.make`.
    """

    def __init__(self, name: str, levels: int = 5, **options: Any) -> None:
        try:
            import gymnasium
        except ImportError:
            raise InputError('Gym needs Gymnasium: pip install ".[gymnasium]"') from None
        if (task := str(name).partition("-v")[0]) not in _TASKS:
            raise InputError(f'"{name}" is not a classic-control task.{suggestion(task, _TASKS)}')
        self._make = lambda: gymnasium.make(name, **options)
        try:
            self._simulator = self._make().unwrapped
        except gymnasium.error.Error as error:
            raise InputError(str(error)) from None
        self._simulator.reset(seed=0)
        low, high, self._angles = _TASKS[task]
        self.low, self.high, space = np.array(low), np.array(high), self._simulator.action_space
        self._continuous = isinstance(space, gymnasium.spaces.Box)
        self.actions: list[Any] = (
            np.linspace(space.low[0], space.high[0], whole_number("levels", levels, 2)).tolist()
            if self._continuous
            else list(range(space.n))
        )

    def sample(self, count: int, seed: int = 0) -> Floats:
        """States drawn evenly from `low` to `high`."""
        return np.random.default_rng(seed).uniform(self.low, self.high, (whole_number("count", count), len(self.low)))

    def axes(self, nodes: ArrayLike) -> list[Floats]:
        """For `Grid`: this many nodes on every axis, or on each."""
        counts = [whole_number("nodes", count, 2) for count in np.ravel(nodes).tolist()]
        if len(counts) not in (1, len(self.low)):
            raise InputError(f"nodes must be one number or {len(self.low)}, not {len(counts)}.")
        return [np.linspace(*each) for each in zip(self.low, self.high, np.resize(counts, len(self.low)), strict=True)]

    def _wrapped(self, states: list[Any]) -> Floats:
        array = np.array(states, float).reshape(-1, len(self.low))
        array[:, : self._angles] = (array[:, : self._angles] + math.pi) % (2 * math.pi) - math.pi
        return array

    def _native(self, action: Any) -> Any:
        return np.array([action], np.float32) if self._continuous else int(action)

    def step(self, states: ArrayLike, action: Any, rng: np.random.Generator) -> tuple[Floats, Floats, Bools]:
        """Runs the task's own code from each state. A time limit is not part of the state, so it ends nothing."""
        simulator, native, after, rewards, done = self._simulator, self._native(action), [], [], []
        simulator.np_random = rng
        for state in as_states(states, len(self.low)):
            simulator.state, simulator.steps_beyond_terminated = state, None
            _, reward, ended, *_ = simulator.step(native)
            after.append(simulator.state)
            rewards.append(reward)
            done.append(ended)
        return self._wrapped(after), np.array(rewards, float), np.array(done, bool)

    def play(self, policy: Callable[[Floats], Array], episodes: int = 100, seed: int = 0) -> Floats:
        """The total reward of each episode, with the task's own starts and time limit. Episode i has seed + i."""
        games = {index: self._make() for index in range(whole_number("episodes", episodes))}
        totals = np.zeros(episodes)
        for index, game in games.items():
            game.reset(seed=seed + index)
        while games:
            actions = policy(self._wrapped([game.unwrapped.state for game in games.values()]))
            for (index, game), action in zip(list(games.items()), actions, strict=True):
                _, reward, ended, cut_off, _ = game.step(self._native(action))
                totals[index] += reward
                if ended or cut_off:
                    games.pop(index).close()
        return totals
