"""The test of one estimate against a larger one that contains it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from logsum.core.arrays import Floats
from logsum.core.identity import Identity

_EXACTLY = 1e-8  # of a column's size: what rounding leaves of a true linear relation


class Fitted(NamedTuple):
    name: str
    method: str
    log_likelihood: float
    theta: pd.Series  # the free parameters
    at_bound: list[str]
    robust: Floats
    setting: object
    identity: Identity | None


class Verdict(NamedTuple):
    smaller: str
    larger: str
    test: str  # "likelihood ratio", "robust Wald" or "none"
    statistic: float = np.nan
    degrees: float = np.nan
    p: float = np.nan
    reason: str = ""  # why there is no likelihood-ratio test


def judge(one: Fitted, other: Fitted) -> Verdict:
    small, large = sorted((one, other), key=lambda fit: len(fit.theta))
    if reason := _incomparable(small, large):
        return Verdict(small.name, large.name, "none", reason=reason)
    assert small.identity and large.identity
    if (restriction := _restriction(small, large)) is None:
        reason = "neither model is the other with restrictions on its parameters. Compare their AIC or BIC"
        return Verdict(small.name, large.name, "none", reason=reason)
    degrees = len(large.theta) - len(small.theta)
    if bound := [*large.at_bound, *small.at_bound]:
        reason = f"{bound[0]} is at its bound, so the statistic has no chi-squared distribution"
        return Verdict(small.name, large.name, "none", reason=reason)
    if large.identity.independent and small.identity.independent:
        test, statistic, reason = "likelihood ratio", max(2 * (large.log_likelihood - small.log_likelihood), 0.0), ""
    else:
        contrasts, gap = restriction
        test, statistic = "robust Wald", float(gap @ np.linalg.solve(contrasts @ large.robust @ contrasts.T, gap))
        reason = "with weights or clusters, a likelihood ratio has no chi-squared distribution"
    return Verdict(small.name, large.name, test, statistic, degrees, float(chdtrc(degrees, statistic)), reason)


def _incomparable(small: Fitted, large: Fitted) -> str:
    if small.method != large.method:
        return f"their methods differ: {small.method} and {large.method}"
    if small.method != "exact":
        return f"{small.method} does not maximise the likelihood. Estimate both by the exact method"
    if small.setting != large.setting:
        return "their [day] or [markov] settings differ"
    if small.identity is None or large.identity is None:
        return f"{(large if small.identity else small).name} does not record its sample. Estimate it again"
    if small.identity.sample != large.identity.sample:
        return "their samples differ: in the persons kept, in their weights, or in the observations as scored"
    if small.identity.choices != large.identity.choices:
        return "they differ in what can be chosen, so neither is a restriction of the other"
    if len(small.theta) == len(large.theta):
        return "they have equally many free parameters, so neither restricts the other. Compare their AIC or BIC"
    return ""


def _restriction(small: Fitted, large: Fitted) -> tuple[Floats, Floats] | None:
    """If the small model's utilities are all among the large one's: contrasts that it sets to 0, and their values."""
    assert small.identity and large.identity
    inner, outer = np.array(small.identity.sketch), np.array(large.identity.sketch)
    wanted = np.column_stack([inner[:, :-1], inner[:, -1] - outer[: len(inner), -1]])
    sizes = np.linalg.norm(wanted, axis=0)
    sizes[-1] += np.linalg.norm(inner[:, -1])
    # A short sketch can always be fitted by enough columns. Then only parameters of the same name may stand in.
    few = len(large.theta) + 8 <= len(inner)
    usable = np.ones(len(large.theta), bool) if few else large.theta.index.isin(small.theta.index)
    scale = np.where((norms := np.linalg.norm(outer[:, :-1], axis=0)) > 0, norms, 1.0)
    columns, mapping = outer[: len(inner), :-1] / scale, np.zeros((len(large.theta), wanted.shape[1]))
    mapping[usable] = np.linalg.lstsq(columns[:, usable], wanted, rcond=1e-12)[0]
    if (np.linalg.norm(columns @ mapping - wanted, axis=0) > _EXACTLY * sizes).any():
        return None
    contrasts = np.linalg.svd(mapping[:, :-1])[0][:, len(small.theta) :].T * scale
    return contrasts, contrasts @ (large.theta.to_numpy() - mapping[:, -1] / scale)
