"""This module tests one estimate against a larger one that contains it.

With L the log-likelihood, C the [restriction, parameter] contrasts that the smaller model holds at 0, c their values at
the larger model's estimate and V its robust covariance:

    likelihood ratio  2 (L_larger - L_smaller)        robust Wald  c' (C V C')^-1 c

Each is chi-squared, with a degree of freedom for each restriction, only if the smaller model lies inside the larger
one's bounds (Chernoff, 1954) and all the larger one's parameters are identified there (Davies, 1977).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from logsum.core.arrays import Floats
from logsum.core.identity import Identity
from logsum.core.mixture import LATENT
from logsum.estimation.covariance import robust_rank
from logsum.policy.restriction import Restriction, by_formulas, by_sketches

_NO_CHI_SQUARED = "so the statistic has no chi-squared distribution"


class Fitted(NamedTuple):
    """This holds what a comparison needs of one estimate."""

    name: str
    method: str
    log_likelihood: float
    theta: pd.Series  # the free parameters
    at_bound: list[str]
    robust: Floats
    setting: Mapping[str, Any]  # the model's [day] or [markov]
    identity: Identity | None
    plain: Floats | None = None  # the inverse Hessian, by which a robust variance is seen to be zero


class PairTest(NamedTuple):
    """This holds the test between two estimates, or why there is none."""

    smaller: str
    larger: str
    test: str  # "likelihood ratio", "robust Wald" or "none"
    statistic: float = np.nan
    degrees: float = np.nan
    p: float = np.nan
    reason: str = ""  # why there is no likelihood-ratio test


def judge(one: Fitted, other: Fitted) -> PairTest:
    """Test the estimate with fewer parameters against the other, if a valid test exists."""
    small, large = sorted((one, other), key=lambda fit: len(fit.theta))
    none = PairTest(small.name, large.name, "none")
    if reason := _incomparable(small, large):
        return none._replace(reason=reason)
    assert small.identity and large.identity
    if isinstance(restriction := _restriction(small, large), str):
        return none._replace(reason=restriction)
    if bound := [*large.at_bound, *small.at_bound]:
        return none._replace(reason=f"{bound[0]} is at its bound, {_NO_CHI_SQUARED}")
    degrees, gain = len(large.theta) - len(small.theta), large.log_likelihood - small.log_likelihood
    if gain < -0.01:
        return none._replace(reason=f"{large.name} fits worse, so it is at a local maximum. Give it more --starts")
    if large.identity.independent and small.identity.independent:
        test, statistic, reason = "likelihood ratio", max(2 * gain, 0.0), ""
    else:
        test, statistic = "robust Wald", _wald(large, restriction)
        reason = "with weights or clusters, a likelihood ratio has no chi-squared distribution"
        if np.isnan(statistic):
            few = f"there are too few clusters, or too uneven weights, for a Wald test of {degrees} restriction"
            return none._replace(reason=f"{reason}, and {few}{'s' * (degrees > 1)}")
    return PairTest(small.name, large.name, test, statistic, degrees, float(chdtrc(degrees, statistic)), reason)


def _wald(large: Fitted, restriction: Restriction) -> float:
    """Return the statistic, or NaN if some contrast has no robust variance."""
    contrasts = restriction.contrasts()
    used = np.abs(contrasts / restriction.scale).max(axis=0) > 1e-9
    contrasts, gap = contrasts[:, used], contrasts @ (large.theta.to_numpy() - restriction.null)
    plain = np.diag(large.robust.diagonal()) if large.plain is None else large.plain
    variance, yardstick = (contrasts @ matrix[used][:, used] @ contrasts.T for matrix in (large.robust, plain))
    if not np.isfinite(variance + yardstick).all() or robust_rank(variance, yardstick) < len(gap):
        return np.nan
    return float(gap @ np.linalg.solve(variance, gap))


def _incomparable(small: Fitted, large: Fitted) -> str:
    if small.method != large.method:
        return f"their methods differ: {small.method} and {large.method}"
    if small.method != "exact":
        return f"{small.method} does not maximise the likelihood. Estimate both by the exact method"
    # A discount that is a formula is compared with the other formulas.
    skipped = {"discount": None} if any(isinstance(fit.setting.get("discount"), str) for fit in (small, large)) else {}
    if {**small.setting, **skipped} != {**large.setting, **skipped}:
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


def _on_boundary(inner: Mapping[str, Any] | None, outer: Mapping[str, Any] | None) -> str:
    """Say what the smaller model lacks, if it has fewer classes or fewer random terms."""
    forms = [form or {"utilities": {}, "latent": []} for form in (inner, outer)]
    few, many = (sum(label.startswith("classes.") for label in form["utilities"]) for form in forms)
    if max(few, 1) < many:
        return "a class is empty or equals another"
    own, terms = ([name for name in form["latent"] if name != LATENT] for form in forms)
    return f"{next(name for name in terms if name not in own)} has no effect" if len(own) < len(terms) else ""


def _restriction(small: Fitted, large: Fitted) -> Restriction | str:
    """Find how the smaller model restricts the larger, or say why no test follows."""
    assert small.identity and large.identity
    inner, outer = small.identity.form, large.identity.form
    if lacking := _on_boundary(inner, outer):
        edge = f"in the smaller model {lacking}, which is the boundary of the larger one"
        return f"{edge}, {_NO_CHI_SQUARED}. Compare their AIC or BIC"
    if all(form is None or form["linear"] for form in (inner, outer)):
        found = by_sketches(small.theta, large.theta, np.array(small.identity.sketch), np.array(large.identity.sketch))
    elif inner is None or outer is None:
        return f"{(large if inner else small).name} does not record its formulas. Estimate it again"
    else:
        found = by_formulas(small.theta, large.theta, inner, outer)
    if found is None:
        return "neither model is the other with restrictions on its parameters. Compare their AIC or BIC"
    if found.irregular:
        return f"{found.irregular}, {_NO_CHI_SQUARED}. Compare their AIC or BIC"
    for name, (lower, upper) in outer["bounds"].items() if outer else ():
        index = large.theta.index.get_loc(name)
        null, slack = found.null[index], 1e-6 * abs(large.theta[name] - found.null[index])
        if (lower is not None and null <= lower + slack) or (upper is not None and null >= upper - slack):
            return f"the smaller model puts {name} on or beyond its bound in the larger, {_NO_CHI_SQUARED}"
    return found
