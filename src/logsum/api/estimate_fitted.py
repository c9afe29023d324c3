"""This module estimates with fitted values.

Landmarks stand best for all zones at the parameter values that they were chosen at. So a rough fit to a few
neighbourhoods comes first, and the landmarks are chosen again there.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from logsum.core.errors import Faults
from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.core.problem import Observed
from logsum.dayplan.fitting.run import FittedRun
from logsum.estimation.fit import rough_maximum

Fitted = TypeVar("Fitted", bound=tuple[Any, ...])


def fit_at_landmarks(
    run: FittedRun,
    observed: Observed,
    parameters: Parameters,
    search: Callable[[Likelihood, Parameters, Path | None], Fitted],
    checkpoint: Path | None,
) -> Fitted:
    """Call `search`, whose first result is a `Fit`, until the error of that is accepted."""
    everyone = np.ones(observed.causes.kept, bool)  # asks for a new likelihood, at the present landmarks
    if not run.exact:
        rough = dict(zip(parameters.names, rough_maximum(observed.likelihood(everyone), parameters), strict=True))
        run.survey(rough)
        if not hasattr(observed, "mixture"):  # classes have their own starts
            parameters = parameters.with_values(rough, Faults())
    while True:
        own = checkpoint and checkpoint.with_name(f"checkpoint-{run.count}-landmarks-seed-{run.seed}.json")
        found = search(observed.likelihood(everyone), parameters, own)
        fit, leading = found[0], "robust" if observed.leads_with_robust else "hessian"
        std_errors = pd.Series(np.sqrt(fit.covariances[leading].diagonal()), parameters.names)
        accepted = run.accepts_estimate(fit.theta, fit.covariances["hessian"], std_errors)
        if own:
            own.unlink(missing_ok=True)
        if accepted:
            return found
        parameters = parameters.with_values(dict(zip(parameters.names, fit.theta, strict=True)), Faults())
