"""This module estimates with fitted values.

Landmarks stand best for all zones at the parameter values that they were chosen at. So a rough fit to a few
neighbourhoods comes first, and the landmarks are chosen again there. The search and the Hessian take many sweeps, and
use few landmarks. Their error is then taken out by Newton steps, each on one gradient at four times as many.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logsum.core.approximation import is_settled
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

    theta, inverse = fit.theta, np.nan_to_num(fit.covariances["hessian"])
    leading = fit.covariances["robust" if observed.leads_with_robust else "hessian"]
    std_errors = pd.Series(np.sqrt(leading.diagonal()), parameters.names)
    settled, steps = run.fixed or run.exact, 0
    while not (settled and run.accepts_estimate(theta, inverse, std_errors)):
        if (steps := steps + 1) > _MOST_STEPS:
            raise NoEstimateError("not converged", [], "More landmarks keep moving the estimates. Use --values exact.")
        run.add_landmarks(GROWTH)
        describe(f"correcting the estimates at {run.count} landmarks")
        likelihood = observed.likelihood(everyone)
        found, before = likelihood.evaluate(theta), theta
        step = inverse @ found.gradient
        theta = np.clip(theta + step, *parameters.bounds)
        run.last_step = float((np.abs(step) / std_errors).fillna(0).max())
        settled = is_settled(run.last_step, run.tolerance) or not run.can_correct
    if steps and has_classes:  # their shares and posteriors must follow
        fit, likelihood, mixed = search(likelihood, starting_at(theta), None)
    elif steps:
        # Along the last step the likelihood is quadratic, to far within the landmarks' error.
        moved = theta - before
        value = found.log_likelihood + moved @ (found.gradient - fit.information.hessian @ moved / 2)
        information = replace(
            fit.information, log_likelihood=value_at(likelihood, theta) if run.exact else float(value)
        )
        fit = replace(fit, theta=theta, information=information, evaluations=fit.evaluations + steps)
    if saved:
        saved.unlink(missing_ok=True)
    return fit, likelihood, mixed
