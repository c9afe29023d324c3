"""This module finds how many draws a simulator needs, and how much error they leave in the values.

With V(m) the values at the sampled states that a fit on m draws gives, the error of V(m) is measured as

    max over states of |V(m) - V(m')|

for a second fit on m' other draws. Whole fits are compared because an error in one expectation adds up over the
periods, and because a maximum over noisy values is biased upward.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from logsum.core.arrays import Floats
from logsum.fitted.iteration import CONVERGED, FEW_DRAWS, Rounds
from logsum.fitted.model import StepModel

Solver = Callable[[StepModel], Rounds]
_AIM, _WORST = 0.005, 0.05  # of the mean size of the values
_MOST_DRAWS = 4096


def _values(solution: Rounds) -> Floats:
    space, targets = solution.periods[0]
    return space.values(space.fit(targets), space.states)


def _with_other_draws(model: StepModel, draws: int) -> StepModel:
    return replace(model, draws=draws, seed=int(np.random.SeedSequence([model.seed, draws]).generate_state(1)[0]))


def measured_error(solve: Solver, model: StepModel, solution: Rounds) -> float:
    """Measure the error of a fit whose number of draws the user chose, against a fit on more."""
    other = solve(_with_other_draws(model, max(2 * model.draws, 16)))
    return float(np.abs(_values(solution) - _values(other)).max())


def with_enough_draws(solve: Solver, model: StepModel, affordable: float) -> tuple[StepModel, Rounds, float]:
    """Fit with four times the draws each time, until two fits agree or more than `affordable` would be needed.

    The error that is returned is mostly that of the earlier fit, so it overstates the error of the one returned.
    """
    draws = 256 if affordable >= 1024 else 64 if affordable >= 64 else 16
    earlier = solve(_with_other_draws(model, draws // 4))
    while True:
        solution = solve(model := replace(model, draws=draws))
        values = _values(solution)
        error, size = float(np.abs(values - _values(earlier)).max()), np.abs(values).mean()
        hopeless = CONVERGED not in (solution.status, earlier.status)
        if error <= _AIM * size or hopeless or 4 * draws > min(affordable, _MOST_DRAWS):
            break
        earlier, draws = solution, 4 * draws
    if solution.status == CONVERGED and error > _WORST * size:
        solution = solution._replace(status=FEW_DRAWS)
    return model, solution, error
