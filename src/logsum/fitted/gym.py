"""This module turns Gymnasium's environments into models for `fit_values`."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import product
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from logsum.core.arrays import Array, Bools, Floats
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import InputError
from logsum.fitted.model import as_states

# For Gymnasium's own classic-control classes: the states worth fitting, and how many leading columns are angles.
_KNOWN = {
    "MountainCarEnv": ([-1.2, -0.07], [0.6, 0.07], 0),
    "Continuous_MountainCarEnv": ([-1.2, -0.07], [0.6, 0.07], 0),
    "CartPoleEnv": ([-2.4, -3, -0.21, -3], [2.4, 3, 0.21, 3], 0),
    "PendulumEnv": ([-math.pi, -8], [math.pi, 8], 1),
    "AcrobotEnv": ([-math.pi, -math.pi, -4 * math.pi, -9 * math.pi], [math.pi, math.pi, 4 * math.pi, 9 * math.pi], 2),
}
_PASSIVE_WRAPPERS = {"TimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
_TRIAL_STEPS, _CHECKED_STEPS, _MOST_ACTIONS = 2000, 50, 10_000
_ADVICE = "Pass get_state(env) and set_state(env, state), which read and write all that a step depends on."


class Gym:
    """This turns a Gymnasium environment whose state can be set into a model for `fit_values`.

    Parameters
    ----------
    name : str, gymnasium.Env or callable
        A registered name such as "CartPole-v1", an environment to copy, or a function that makes one.
    levels : int
        The number of even values into which each continuous action is cut.
    low, high : array (d,), optional
        The range that `sample` and `axes` cover. By default it is the observation space if that describes the state,
        and otherwise what random play reaches.
    get_state, set_state : callable, optional
        `get_state(env)` returns the unwrapped environment's state as numbers, and `set_state(env, state)` restores it.
        By default its methods of those names are used, or else its attribute `state` or `s`.
    **options
        Passed to `gymnasium.make`.

    Attributes
    ----------
    actions : list
        The actions, to pass to `fit_values`.

    Examples
    --------
    >>> from logsum.fitted import Grid, Gym, fit_values
    >>> cliff = Gym("CliffWalking-v1")
    >>> fit = fit_values(cliff.step, cliff.actions, cliff.sample(1), Grid(cliff.axes(48)), discount=0.99)
    >>> cliff.play(fit.policy, episodes=1)
    array([-13.])
    """

    def __init__(
        self,
        name: Any,
        levels: int = 5,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        get_state: Callable[[Any], ArrayLike] | None = None,
        set_state: Callable[[Any, Any], Any] | None = None,
        **options: Any,
    ) -> None:
        try:
            import gymnasium
        except ImportError:
            raise InputError('Gym needs Gymnasium: pip install ".[gymnasium]"') from None
        if isinstance(name, gymnasium.Env):
            self._make: Callable[[], Any] = partial(deepcopy, name)
        elif isinstance(name, str) or callable(name):
            self._make = partial(name, **options) if callable(name) else partial(gymnasium.make, name, **options)
        else:
            raise InputError(f"Gym takes a name, an environment or a function that makes one, not {name!r}.")
        try:
            self._simulator = self._make()
        except gymnasium.error.Error as error:
            raise InputError(str(error)) from None
        self._simulator.reset(seed=0)
        while type(self._simulator).__name__ in _PASSIVE_WRAPPERS:  # they only cost time
            self._simulator = self._simulator.env
        self._space, core = self._simulator.action_space, self._simulator.unwrapped
        self.actions = _listed(self._space, levels)
        self._get, self._set = _accessors(core, get_state, set_state)
        known = get_state is None and type(core).__module__.startswith("gymnasium.") and _KNOWN.get(type(core).__name__)
        self._form: Callable[[Floats], Any] | None = None  # the known classes take a row as it is
        self._whole = False
        least, most, self._angles = known or (*self._explore(), 0)
        self.low = finite_numbers("low", least if low is None else low).ravel()
        self.high = finite_numbers("high", most if high is None else high).ravel()
        if not len(self.low) == len(self.high) == len(least) or (self.low > self.high).any():
            raise InputError(f"low and high must each have {len(least)} numbers, and low must not be the larger.")

    def _read(self, game: Any) -> Floats:
        return np.array(self._get(game.unwrapped), float).ravel()

    def _explore(self) -> tuple[Floats, Floats]:
        """Play at random, to learn the form and the range of a state, and to check that setting one is enough."""
        game, rng, moves, whole, observed = self._make(), np.random.default_rng(0), [], True, True
        game.reset(seed=0)
        example = deepcopy(self._get(game.unwrapped))
        try:
            seen = [self._read(game)]
        except (TypeError, ValueError):
            raise InputError(
                f"the environment's state is not an array of numbers, but {example!r}. {_ADVICE}"
            ) from None
        for index in range(_TRIAL_STEPS):
            before, action = self._read(game), self.actions[rng.integers(len(self.actions))]
            if checked := index < _CHECKED_STEPS:
                game.unwrapped.np_random = np.random.default_rng(index)
            observation, reward, ended, cut_off, _ = game.step(self._native(action))
            seen += [before, after := self._read(game)]
            whole &= np.asarray(self._get(game.unwrapped)).dtype.kind in "iub"
            if checked:
                moves.append((index, before, action, np.r_[after, reward, ended]))
                shown = np.asarray(observation if not isinstance(observation, tuple) else (), object).ravel()
                numbers = shown.shape == after.shape and all(isinstance(item, Real) for item in shown)
                observed &= numbers and np.allclose(shown.astype(float), after, atol=1e-6)
            if ended or cut_off:
                game.reset()
        self._whole, self._form = whole, partial(_like, example, whole)
        self._check(moves[::-1])
        reached = np.min(seen, axis=0), np.max(seen, axis=0)
        stated = _range_of(game.observation_space) if observed else None
        game.close()
        if stated is None:
            return reached
        low, high = (np.where(np.abs(end) < 1e30, end, own) for end, own in zip(stated, reached, strict=True))
        return low, high

    def _check(self, moves: list[Any]) -> None:
        """Repeat logged moves in another order. One that ends otherwise depends on more than the state."""

        def repeated(index: int, before: Floats, action: Any) -> Floats:
            parts = self._moves(before[None], action, np.random.default_rng(index))
            return np.concatenate([np.ravel(part) for part in parts])

        same = partial(np.allclose, rtol=1e-4, atol=1e-6)
        for *move, result in moves:
            self._simulator.reset(seed=0)
            if not same(first := repeated(*move), result):
                self._simulator.reset(seed=0)
                if same(first, repeated(*move)):  # otherwise the environment has a random generator of its own
                    raise InputError(f"the environment's step depends on more than the state that was set. {_ADVICE}")

    def sample(self, count: int, seed: int = 0) -> Floats:
        """Draw states evenly from `low` to `high`.

        Parameters
        ----------
        count : int
            The number of states.
        seed : int
            The seed of the draws.

        Returns
        -------
        array (count, d)
        """
        rng, shape = np.random.default_rng(seed), (whole_number("count", count), len(self.low))
        states = rng.uniform(self.low, self.high + self._whole, shape)
        return np.floor(states) if self._whole else states

    def axes(self, nodes: ArrayLike) -> list[Floats]:
        """Return axes for `Grid`, from `low` to `high`. Whole numbers stay whole.

        Parameters
        ----------
        nodes : int or list of int
            The number of nodes on every axis, or on each.

        Returns
        -------
        list of array
        """
        counts = [whole_number("nodes", count, 2) for count in np.ravel(nodes).tolist()]
        if len(counts) not in (1, len(self.low)):
            raise InputError(f"nodes must be one number or {len(self.low)}, not {len(counts)}.")
        axes = [np.linspace(*each) for each in zip(self.low, self.high, np.resize(counts, len(self.low)), strict=True)]
        return [np.unique(axis.round() if self._whole else axis) for axis in axes]

    def _wrapped(self, states: list[Any]) -> Floats:
        array = np.array(states, float).reshape(-1, len(self.low))
        array[:, : self._angles] = (array[:, : self._angles] + math.pi) % (2 * math.pi) - math.pi
        return array

    def _native(self, action: Any) -> Any:
        return np.array(action, self._space.dtype).reshape(self._space.shape) if self._space.shape else int(action)

    def _moves(self, states: Floats, action: Any, rng: np.random.Generator) -> tuple[list[Any], list[Any], list[Any]]:
        core, native, after, rewards, done = self._simulator.unwrapped, self._native(action), [], [], []
        core.np_random, read, write, step = rng, self._get, self._set, self._simulator.step
        for state in map(self._form, states.copy()) if self._form else states.copy():
            write(core, state)
            core.steps_beyond_terminated = None  # CartPole pays nothing once any episode has ended
            _, reward, ended, _, _ = step(native)
            after.append(np.array(read(core), float) if self._form else read(core))  # others may reuse their array
            rewards.append(reward)
            done.append(ended)
        return after, rewards, done

    def step(self, states: ArrayLike, action: Any, rng: np.random.Generator) -> tuple[Floats, Floats, Bools]:
        """Run the environment's own code from each state. A time limit is not part of the state, so it ends nothing.

        Parameters
        ----------
        states : array (n, d)
            The environment's own states, not its observations.
        action : one of `actions`
            The action to take in all of them.
        rng : Generator
            The source of the environment's random numbers.

        Returns
        -------
        next_states : array (n, d)
        rewards, done : array (n,)
        """
        after, rewards, done = self._moves(as_states(states, len(self.low)), action, rng)
        return self._wrapped(after), np.array(rewards, float), np.array(done, bool)

    def play(
        self, policy: Callable[[Floats], Array], episodes: int = 100, seed: int = 0, most_steps: int = 10_000
    ) -> Floats:
        """Return each episode's total reward, under the environment's own starts and time limit.

        Parameters
        ----------
        policy : callable
            A function from states (n, d) to n actions, such as `FittedValues.policy`.
        episodes : int
            The number of episodes.
        seed : int
            Episode i has the seed `seed + i`.
        most_steps : int
            An episode that has not ended by then is stopped.

        Returns
        -------
        array (episodes,)
        """
        games = {index: self._make() for index in range(whole_number("episodes", episodes))}
        totals = np.zeros(episodes)
        for index, game in games.items():
            game.reset(seed=seed + index)
        for left in reversed(range(whole_number("most_steps", most_steps))):
            actions = policy(self._wrapped([self._read(game) for game in games.values()]))
            for (index, game), action in zip(list(games.items()), actions, strict=True):
                _, reward, ended, cut_off, _ = game.step(self._native(action))
                totals[index] += reward
                if ended or cut_off or not left:
                    games.pop(index).close()
            if not games:
                break
        return totals


def _accessors(core: Any, read: Any, write: Any) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]:
    if (read is None) != (write is None):
        raise InputError("give both get_state and set_state, or neither.")
    if read is not None:
        return read, write
    if hasattr(core, "get_state") and hasattr(core, "set_state"):
        return type(core).get_state, type(core).set_state
    for name in ("state", "s"):
        if hasattr(core, name) and not callable(getattr(core, name)):
            return attrgetter(name), lambda env, state: setattr(env, name, state)  # noqa: B023
    raise InputError(f"{type(core).__name__} has no attribute state or s, so its state cannot be set. {_ADVICE}")


def _like(example: Any, whole: bool, state: Floats) -> Any:
    """Give a row of states the type and shape that the environment uses."""
    array = (state.round().astype(np.int64) if whole else state).reshape(np.shape(example))
    if isinstance(example, np.ndarray):
        return array
    return tuple(array.tolist()) if isinstance(example, tuple) else array.tolist()


def _range_of(space: Any) -> tuple[Floats, Floats] | None:
    """Return the least and the greatest value of each column, for the spaces that are arrays of numbers."""
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return space.low.ravel().astype(float), space.high.ravel().astype(float)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.ravel(space.start), np.ravel(space.start + counts - 1)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int).ravel(), np.ones(space.shape, int).ravel()
    return None


def _listed(space: Any, levels: int) -> list[Any]:
    """List a space's actions, as numbers where it has one column and as tuples where it has more."""
    if (ends := _range_of(space)) is None or not np.isfinite(ends).all():
        raise InputError(f"the actions must be Discrete, MultiDiscrete, MultiBinary or a bounded Box, not {space}.")
    levels, continuous = whole_number("levels", levels, 2), space.dtype.kind == "f"
    columns: list[Any] = [
        np.linspace(low, high, levels).tolist() if continuous else range(int(low), int(high) + 1)
        for low, high in zip(*ends, strict=True)
    ]
    if (count := math.prod(map(len, columns))) > _MOST_ACTIONS:
        raise InputError(f"{space} gives {count:,} actions, and the most is {_MOST_ACTIONS:,}.")
    return list(columns[0] if len(columns) == 1 else product(*columns))
