"""Fitted value iteration alternates a backup at sampled states with a fit to the results (Gordon, 1995).

    u(s) = max over a of E[r(s, a) + discount * U(s')],    U = the approximator's fit to u

The states s are an array [state, column], r is the reward of the action a, s' is the next state, and u is [state].
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from logsum.core.arrays import Floats
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import Faults
from logsum.fitted import iteration
from logsum.fitted.backup import BellmanOperator, policy_shares
from logsum.fitted.draws import Solver, measured_error, with_enough_draws
from logsum.fitted.local import Grid, Neighbours
from logsum.fitted.model import Step, StepModel, as_actions, as_states, per_state
from logsum.fitted.neural import NeuralSpace
from logsum.fitted.regression import as_approximator
from logsum.fitted.result import FittedValues
from logsum.fitted.space import LinearSpace
from logsum.run.progress import log
from logsum.run.threads import using_threads

_MOST_OUTCOMES = 2e7  # states times actions times draws, when the number of draws is left to us


def fit_values(
    step: Step,
    actions: Iterable[Any] | int,
    states: ArrayLike,
    approximator: Any,
    *,
    discount: float,
    draws: int | None = None,
    seed: int = 0,
    initial: ArrayLike | Callable[[Floats], ArrayLike] | None = None,
    temperature: float = 0.0,
    policy: Callable[[Floats], ArrayLike] | None = None,
    horizon: int | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    threads: int | None = None,
) -> FittedValues:
    """Fit the value function of a model that is given as a simulator. Look at `converged` before using it.

    Parameters
    ----------
    step : callable
        `step(states, action, rng)` returns `(next_states, rewards, done)` for a batch of states. A model that knows its
        transitions returns a list of `(probability, next_states, rewards, done)`. A reward of -inf bars an action.
    actions : list or int
        The actions, which may be any objects, or their number.
    states : array (n, d)
        The states at which values are backed up.
    approximator : object
        `Grid`, `Neighbours`, `Kernel`, `Linear`, `Polynomial`, `Neural`, or a scikit-learn regressor.
    discount : float
        From 0 to 1. At 1, episodes must end or there must be a horizon.
    draws : int, optional
        The number of calls of a random `step` that stand in for its expectation. By default it rises until the values
        no longer depend on it.
    seed : int
        The seed of the draws, and of an approximator that needs one.
    initial : float, array (n,) or callable, optional
        The values to start from, 0 by default. With a `horizon`, they are the values after the last decision.
    temperature : float
        Above 0, the logsum is backed up in place of the maximum.
    policy : callable, optional
        A function from states to actions or their probabilities, to evaluate in place of the best policy.
    horizon : int, optional
        The number of decisions. Each period then has its own fit.
    tolerance : float, optional
        The distance to the fixed point, relative to the largest value: 1e-10 for local approximators, else 1e-6.
    max_iterations : int, optional
        The most rounds. By default there are several times as many as a contraction needs.
    threads : int, optional
        By default every core is used.

    Returns
    -------
    FittedValues
        The values, the policy, and whether they converged.

    Examples
    --------
    >>> from logsum.fitted import Linear, fit_values
    >>> def halve(states, action, rng):
    ...     return states / 2, states[:, 0], False
    >>> fit = fit_values(halve, 1, [0, 1, 2], Linear(), discount=1)
    >>> fit.converged, fit.value([3]).round(4)
    (True, array([6.]))
    """
    _check(step, discount, temperature, tolerance, policy, draws=draws, horizon=horizon, max_iterations=max_iterations)
    model = StepModel(step, as_actions(actions), int(draws or 1), whole_number("seed", seed, 0))
    states, approximator = as_states(states), as_approximator(approximator)
    with using_threads(threads):
        space = approximator.on(states, model.seed)
        shares = None if policy is None else policy_shares(policy, space.states, model.actions)
        targets = _initial(initial, states, space.states, isinstance(approximator, Grid))

    def solve(model: StepModel) -> iteration.Rounds:
        with using_threads(threads):
            backup = BellmanOperator(space, model, float(discount), float(temperature), shares)
            return iteration.solve(backup, targets, horizon, tolerance, max_iterations)

    error: float | Callable[[], float] = 0.0
    if draws is not None:
        solution = solve(model)
        error = partial(_error_if_random, solve, model, solution)
    elif model.seems_random(space.states) or ((solution := solve(model)) and model.drew):
        # A linear space averages over the draws once. The others work through all of them again and again.
        outcomes = _MOST_OUTCOMES / (1 if isinstance(space, LinearSpace) and not isinstance(space, NeuralSpace) else 8)
        model, solution, error = with_enough_draws(solve, model, outcomes / len(space.states) / len(model.actions))
    if solution.status != iteration.CONVERGED:
        rounds = len(solution.residuals)
        log.warning("Fitted value iteration did not converge: %s, after %d rounds.", solution.status, rounds)
    return FittedValues(model, approximator, solution, float(discount), float(temperature), error)


def _error_if_random(solve: Solver, model: StepModel, solution: iteration.Rounds) -> float:
    random = model.drew or model.seems_random(solution.periods[0][0].states)
    return measured_error(solve, model, solution) if random else 0.0


def _check(step: Any, discount: Any, temperature: Any, tolerance: Any, policy: Any, **counts: int | None) -> None:
    faults = Faults()
    if not callable(step):
        faults.add("step must be a function: step(states, action, rng).")
    if not (isinstance(discount, Real) and 0 <= float(discount) <= 1):
        faults.add(f"discount must be from 0 to 1, not {discount!r}.")
    if not (isinstance(temperature, Real) and 0 <= float(temperature) < math.inf):
        faults.add(f"temperature must be 0 or more, not {temperature!r}.")
    elif temperature and policy is not None:
        faults.add("give a temperature or a policy, not both: a given policy leaves no choice to soften.")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < float(tolerance) < 1):
        faults.add(f"tolerance must be between 0 and 1, not {tolerance!r}.")
    for name, count in counts.items():
        if count is not None:
            with faults.catch():
                whole_number(name, count)
    faults.raise_any()


def _initial(initial: Any, given: Floats, used: Floats, on_nodes: bool) -> Floats:
    """Return the start values at the states where values are backed up, which for a grid are not those given."""
    if callable(initial):
        return finite_numbers("initial(states)", per_state("initial(states)", initial(used.copy()), len(used)))
    if (values := finite_numbers("initial", 0 if initial is None else initial)).size == 1:
        return per_state("initial", values.item(), len(used))
    values = per_state("initial", values, len(given))
    return Neighbours(1).on(given).values(values, used) if on_nodes else values
