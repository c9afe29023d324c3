"""Fitted value iteration: at sampled states, back up u = max(reward + discount * E U(next)); refit U; repeat."""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from logsum.core.arrays import Floats
from logsum.core.checks import finite_numbers, whole_number
from logsum.core.errors import Faults
from logsum.fitted import iteration
from logsum.fitted.backup import Backup, policy_shares
from logsum.fitted.local import Grid, Neighbours
from logsum.fitted.model import Model, Step, as_actions, as_states, per_state
from logsum.fitted.regression import Network, as_approximator
from logsum.fitted.result import FittedValues
from logsum.fitted.space import Averager
from logsum.run.progress import log
from logsum.run.threads import using_threads


def fit_values(
    step: Step,
    actions: Iterable[Any] | int,
    states: ArrayLike,
    approximator: Any,
    *,
    discount: float,
    draws: int = 1,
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

    `step(states, action, rng)` returns `(next_states, rewards, done)` for a batch, and `draws` calls stand in for the
    expectation; or it returns a list of `(probability, next_states, rewards, done)`, and the expectation is exact. A
    reward of -inf marks an action as unavailable.

    `initial` is a number, a value for each of `states`, or a function of states. With a `horizon` it is the value
    after the last decision. A `temperature` above 0 backs up the logsum in place of the maximum, and a `policy`
    backs up that policy's value. `tolerance` is relative to the largest value.
    """
    _check(step, discount, temperature, tolerance, policy, draws=draws, horizon=horizon, max_iterations=max_iterations)
    model = Model(step, as_actions(actions), int(draws), whole_number("seed", seed, 0))
    states, approximator = as_states(states), as_approximator(approximator)
    with using_threads(threads):
        space = approximator.on(states, model.seed)
        shares = None if policy is None else policy_shares(policy, space.states, model.actions)
        backup = Backup(space, model, float(discount), float(temperature), shares)
        targets = _initial(initial, states, space.states, isinstance(approximator, Grid))
        if horizon:
            periods, residuals, status = iteration.backward(backup, targets, horizon)
            bound = 0.0 if isinstance(space, Averager) else None
        else:
            solver = iteration.train if isinstance(space, Network) else iteration.iterate
            if isinstance(space, Averager) and discount < 1:
                solver, tolerance = iteration.solve_finite, tolerance or 1e-10
            tolerance = tolerance or 1e-6
            run = solver(backup, targets, tolerance, max_iterations or iteration.usual_rounds(discount, tolerance))
            periods, residuals, status, bound = [(run.space, run.targets)], run.residuals, run.status, run.error_bound
    if status != iteration.CONVERGED:
        log.warning("Fitted value iteration did not converge: %s, after %d rounds.", status, len(residuals))
    return FittedValues(model, approximator, periods, backup.discount, backup.temperature, residuals, status, bound)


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
        if count is not None or name == "draws":
            with faults.catch():
                whole_number(name, count)
    faults.raise_any()


def _initial(initial: Any, given: Floats, used: Floats, on_nodes: bool) -> Floats:
    """At the states where values are backed up, which for a grid are not those given."""
    if callable(initial):
        return finite_numbers("initial(states)", per_state("initial(states)", initial(used.copy()), len(used)))
    if (values := finite_numbers("initial", 0 if initial is None else initial)).size == 1:
        return per_state("initial", values.item(), len(used))
    values = per_state("initial", values, len(given))
    return Neighbours(1).on(given).values(values, used) if on_nodes else values
