"""This module estimates with fitted values.

Landmarks stand best for all zones at the parameter values that they were chosen at. So a rough fit to a few
neighbourhoods comes first, and the landmarks are chosen again there. The search and the Hessian take many sweeps, and
use few landmarks. Their error is then taken out by Newton steps, each on one gradient at four times as many. A long
step must gain what the Hessian foretold. If it does not, neither it nor the standard errors hold, and the search is run
again at those landmarks.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.approximation import is_settled
from logsum.core.arrays import Floats
from logsum.core.errors import Faults, NoEstimateError
from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.core.problem import Observed
from logsum.dayplan.fitting.run import GROWTH, FittedRun
from logsum.estimation.fit import Fit, rough_maximum
from logsum.estimation.newton import value_at
from logsum.run.progress import describe

type Found = tuple[Fit, Likelihood, dict[str, Any]]  # the last holds what a model with classes adds
_MOST_STEPS = 12
_SHORT_STEP, _GAIN_ERROR = 1.0, 0.25  # in standard errors; as a share of the foretold gain


def fit_at_landmarks(
    run: FittedRun,
    observed: Observed,
    parameters: Parameters,
    search: Callable[[Likelihood, Parameters, Path | None], Found],
    checkpoint: Path | None,
) -> Found:
    """Call `search`, correct its estimate, and measure the error that is left."""
    everyone = np.ones(observed.causes.kept, bool)  # asks for a new likelihood, at the present landmarks
    has_classes = hasattr(observed, "mixture")

    def starting_at(theta: Any) -> Parameters:
        return parameters.with_values(dict(zip(parameters.names, theta, strict=True)), Faults())

    start = parameters
    if not run.exact:
        rough = starting_at(rough_maximum(observed.likelihood(everyone), parameters))
        run.survey(dict(zip(parameters.names, rough.theta, strict=True)))
        start = parameters if has_classes else rough  # classes have starts of their own
    saved = checkpoint and checkpoint.with_name(f"checkpoint-{run.count}-landmarks-seed-{run.seed}.json")
    fit, likelihood, mixed = search(observed.likelihood(everyone), start, saved)
    run.end_search()

    def errors_of(fit: Fit) -> tuple[Floats, pd.Series]:
        leading = fit.covariances["robust" if observed.leads_with_robust else "hessian"]
        return np.nan_to_num(fit.covariances["hessian"]), pd.Series(np.sqrt(leading.diagonal()), parameters.names)

    def length(step: Floats) -> float:
        return float((np.abs(step) / errors_of(fit)[1]).fillna(0).max())

    settled, steps = run.fixed or run.exact, 0
    while not (settled and run.accepts_estimate(fit.theta, *errors_of(fit))):
        if (steps := steps + 1) > _MOST_STEPS:
            raise NoEstimateError("not converged", [], "More landmarks keep moving the estimates. Use --values exact.")
        run.add_landmarks(GROWTH)
        describe(f"correcting the estimates at {run.count} landmarks")
        likelihood, before, spent = observed.likelihood(everyone), fit.theta, fit.evaluations + 1
        found = likelihood.evaluate(before)
        step = np.clip(before + errors_of(fit)[0] @ found.gradient, *parameters.bounds) - before
        gain, is_short = step @ (found.gradient - fit.information.hessian @ step / 2), length(step) <= _SHORT_STEP
        foretold = float(found.log_likelihood + gain)
        value = foretold if is_short and not run.exact else value_at(likelihood, before + step)
        if value > -np.inf and (is_short or abs(value - foretold) <= _GAIN_ERROR * gain):
            information = replace(fit.information, log_likelihood=value)
            fit = replace(
                fit, theta=np.clip(before + step, *parameters.bounds), information=information, evaluations=spent
            )
        else:
            fit, likelihood, mixed = search(likelihood, starting_at(before), None)
            fit = replace(fit, evaluations=spent + fit.evaluations)
        run.last_step = length(fit.theta - before)
        settled = is_settled(run.last_step, run.tolerance) or not run.can_correct
    if steps and has_classes:  # their shares and posteriors must follow
        fit, likelihood, mixed = search(likelihood, starting_at(fit.theta), None)
    if saved:
        saved.unlink(missing_ok=True)
    return fit, likelihood, mixed
