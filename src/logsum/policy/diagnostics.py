"""What an estimation report needs of the model and the data, beyond the fit."""

import numpy as np
import pandas as pd

from logsum.core.errors import RangeError
from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.core.problem import Observed
from logsum.estimation.fit import Fit
from logsum.estimation.refit import Profile
from logsum.io.segments import contrast
from logsum.policy.intervals import Z
from logsum.run.progress import describe


def at_zero(observed: Observed, parameters: Parameters) -> float:
    describe("the log-likelihood at zero")
    weights = observed.weights[~observed.causes.infeasible]
    try:
        return float(weights @ observed.log_likelihoods(np.zeros(len(parameters.free))) / weights.mean())
    except RangeError:
        return np.nan


def kept_and_dropped(observed: Observed) -> pd.DataFrame | None:
    if not observed.causes.found:
        return None
    return contrast(
        observed.persons, observed.causes.infeasible, observed.weights, observed.reported(), observed.id_columns
    )


def profiles(
    likelihood: Likelihood, parameters: Parameters, fit: Fit, names: list[str], robust: bool
) -> dict[str, pd.DataFrame]:
    """With weights or clusters, the fall that marks 95% is scaled by the robust variance over the plain one."""
    points, intervals = [], []
    for name in names:
        index, plain = parameters.names.index(name), fit.covariances["hessian"]
        value, variance = fit.theta[index], fit.covariances["robust" if robust else "hessian"][index, index]
        root = Z * np.sqrt(variance / plain[index, index])
        profile = Profile(likelihood, parameters, index, fit.theta, fit.information.log_likelihood, plain)
        low, high = profile.end(-root), profile.end(root)
        profile.fill(low, high)
        points += [(name, at, change) for at, (change, _) in sorted(profile.points.items())]
        intervals.append(
            (name, value, low, high, value - Z * np.sqrt(variance), value + Z * np.sqrt(variance), root**2 / 2)
        )
    columns = ["parameter", "value", "low", "high", "wald_low", "wald_high", "threshold"]
    return {
        "profiles": pd.DataFrame(points, columns=["parameter", "value", "change"]),
        "profile_intervals": pd.DataFrame(intervals, columns=columns),
    }
