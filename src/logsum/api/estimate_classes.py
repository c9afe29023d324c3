"""This module holds what `estimate` does, and what its result shows, for a model with classes or random terms."""

from typing import Any

import numpy as np
import pandas as pd

from logsum.core.likelihood import Likelihood
from logsum.core.parameters import Parameters
from logsum.estimation.fit import Fit
from logsum.mixture.fit import maximise_mixture
from logsum.mixture.summary import Heterogeneity
from logsum.policy.diagnostics import weighted_means
from logsum.policy.intervals import interval


def fit_classes(
    observed: Any, likelihood: Any, parameters: Parameters, *settings: Any
) -> tuple[Fit, Likelihood, dict[str, Any]]:
    """Return the fit, the likelihood on its last nodes, and the fields that an Estimate gains.

    The `settings` are those of `maximise_mixture`.
    """
    found = maximise_mixture(likelihood, parameters, *settings)
    summary, members = Heterogeneity.of(observed, found), None
    if len(names := list(observed.mixture.classes)) > 1:
        weights = np.zeros((len(observed.person_ids), len(names)))
        weights[observed.kept] = summary.person_weights
        members = weighted_means(observed.persons, weights, observed.id_columns).set_axis(names, axis=1)
    return found.fit, found.likelihood, {"heterogeneity": summary, "members": members}


def class_table(summary: Heterogeneity, covariance: pd.DataFrame) -> pd.DataFrame:
    """Return each class's share. Its interval is taken on the logit scale, so it stays within 0 and 1."""
    from scipy.special import expit, logit

    shares = summary.shares
    with np.errstate(all="ignore"):
        slopes = summary.share_slopes / (shares * (1 - shares))[:, None]
        error, low, high = interval(logit(shares), slopes, 0 * slopes, covariance.to_numpy())
    columns = {"share": shares, "std_error": error * shares * (1 - shares), "low": expit(low), "high": expit(high)}
    facts = {"panels": summary.panels, "certainty": summary.certainty}
    return pd.DataFrame({"class": list(summary.mixture.classes)} | columns | facts)


def class_tables(
    summary: Heterogeneity | None, members: pd.DataFrame | None, covariance: pd.DataFrame
) -> dict[str, Any]:
    """Return the tables of the classes, if there are several."""
    if summary is None or members is None:
        return {}
    by_class = {"members": members, "typical": summary.habits}
    tables = {name: t.reset_index(names="(measure)") for name, t in by_class.items() if len(t)}
    return {"classes": class_table(summary, covariance)} | tables
