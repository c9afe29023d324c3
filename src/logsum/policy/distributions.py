"""This module finds the distribution of a ratio, such as the value of time, over classes, random terms and persons.

Each statistic is taken on weighted points that stand for the population. Its 95% interval holds the middle 95% of its
values at parameters drawn from the estimate's normal distribution (Krinsky and Robb, 1986). That allows for the skew of
a ratio, and for quantiles, which have no slope where a class is one point.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from logsum.core.arrays import Floats, Ints
from logsum.core.errors import InputError, RangeError
from logsum.core.formula.quantity import Quantity
from logsum.core.formula.text import text_code
from logsum.core.formula.tree import evaluate, variables
from logsum.core.mixture import LATENT, Mixture
from logsum.io.segments import EVERYONE
from logsum.mixture.nodes import sobol_shares
from logsum.mixture.panels import Membership

_QUANTILES = {"5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95}
_STATISTICS = ("mean", "std_dev", *_QUANTILES)
_DRAWS = 512
_POINTS = 4096
_GRID = np.linspace(-7, 7, 1401)


def distribution(
    quantity: Quantity,
    mixture: Mixture,
    membership: Membership,
    persons: tuple[Ints, Floats],
    columns: Callable[[str], tuple[Floats, str | None]],
    covariance: pd.DataFrame | None,
) -> pd.DataFrame:
    """Return the statistics for everyone, and then for each class, with `value`, `std_error`, `low` and `high`.

    `persons` are rows of `membership` with their weights, and `columns` gives a column for those.
    """
    read, (rows, masses) = variables(quantity.node), persons
    terms, of_person = [term for term in mixture.terms if term in read], any("." in name for name in read)
    place, z, weights = _points(masses, len(terms), of_person)
    names = list(mixture.classes) if mixture.has_classes and (LATENT in read or of_person) else [""]
    known = dict(zip(terms, z.T, strict=True)) | {LATENT: np.array(list(map(text_code, names)))[:, None]}
    known = quantity.read(lambda name: ((own := columns(name))[0][place], own[1]), known, mixture.texts)
    parameters, divisor = quantity.formulas.parameters, quantity.divisor()
    free = {name: parameters.by_name[name].value for name in membership.names}
    if not of_person and len(rows) > _POINTS:  # only the mean shares count
        rows, masses = rows[_points(masses, 0, True)[0]], np.ones(_POINTS)

    def statistics(values: dict[str, float]) -> Floats:
        shares = np.ones((1, 1))
        if len(names) > 1:
            theta = np.array([values.get(name, own) for name, own in free.items()])
            shares = np.exp(membership.at(theta, rows[place] if of_person else rows).logs).T
            shares = shares if of_person else shares @ masses[:, None]
        found = np.broadcast_to(evaluate(quantity.node_at(values), known.__getitem__), (len(names), len(weights)))
        parts = [(found.ravel(), (shares * weights).ravel()), *zip(found, shares * weights, strict=True)]
        return np.array([_statistics(*part, bool(terms)) for part in parts[: 1 + len(names) * (len(names) > 1)]])

    centre = statistics({})
    if not np.isfinite(centre).all():
        raise InputError(f"{quantity.where}: {quantity.source} is not finite for everyone.")
    below = np.broadcast_to(evaluate(divisor.node, known.__getitem__), (len(names), len(weights)))
    if terms and set(terms) & set(variables(divisor.node)):  # a divisor that passes through 0 leaves no mean
        crosses = (below.min(axis=1) < 0) & (below.max(axis=1) > 0)
        centre[np.append(crosses.any(), crosses)[: len(centre)], :2] = np.nan
    ends = np.full((3, *centre.shape), np.nan)
    if covariance is not None and (drawn := _drawn(quantity, membership, covariance, statistics)) is not None:
        ends[:] = np.where(np.isnan(centre), np.nan, [drawn.std(axis=0), *np.quantile(drawn, [0.025, 0.975], axis=0)])
    labels = pd.MultiIndex.from_product([[EVERYONE, *names][: len(centre)], _STATISTICS], names=["class", "statistic"])
    table = pd.DataFrame(
        np.stack([centre, *ends], axis=-1).reshape(-1, 4), labels, ["value", "std_error", "low", "high"]
    )
    table = table.reset_index()
    spreads = (table.index < len(_STATISTICS)) | bool(terms or of_person)
    return table[spreads | (table["statistic"] == "mean")].reset_index(drop=True)


def _points(masses: Floats, terms: int, of_person: bool) -> tuple[Ints, Floats, Floats]:
    """Return points that stand for everyone: a place among the persons, the terms [point, term], and a weight."""
    if not of_person and terms < 2:
        z = _GRID if terms else np.zeros(1)
        return np.zeros(len(z), np.int64), z[:, None][:, :terms], np.exp(-(z**2) / 2)
    if not terms and len(masses) <= _POINTS:
        return np.arange(len(masses)), np.zeros((len(masses), 0)), masses
    shares = sobol_shares(1 + terms, _POINTS)
    return np.searchsorted(masses.cumsum(), shares[:, 0] * masses.sum()), ndtri(shares[:, 1:]), np.ones(_POINTS)


def _statistics(values: Floats, weights: Floats, smooth: bool) -> list[float]:
    order = np.argsort(values, kind="stable")
    values, weights = values[order], weights[order] / weights.sum()
    mean, reached, wanted = weights @ values, weights.cumsum(), list(_QUANTILES.values())
    quantiles = np.interp(wanted, reached - weights / 2, values) if smooth else values[np.searchsorted(reached, wanted)]
    return [mean, np.sqrt(weights @ (values - mean) ** 2), *quantiles]


def _drawn(
    quantity: Quantity,
    membership: Membership,
    covariance: pd.DataFrame,
    statistics: Callable[[dict[str, float]], Floats],
) -> Floats | None:
    """Return the statistics at drawn parameters, or None where some that they need has no standard error."""
    known = quantity.formulas.parameters.by_name
    in_shares = {membership.names[index] for index in membership.reads}
    names = [
        name
        for name in covariance.index
        if name in known and (name in in_shares or quantity.node_at({name: known[name].value + 1.0}) != quantity.node)
    ]
    if not names or np.isnan(matrix := covariance.loc[names, names].to_numpy()).any():
        return None
    sizes = np.sqrt(matrix.diagonal())
    variances, axes = np.linalg.eigh(matrix / np.outer(sizes + (sizes == 0), sizes + (sizes == 0)))
    root = axes * np.sqrt(variances.clip(0)) @ axes.T  # the symmetric one, since rounding can flip an axis
    moves = ndtri(sobol_shares(len(names), _DRAWS)) @ root * sizes
    centre = np.array([known[name].value for name in names])
    try:
        with np.errstate(all="ignore"):
            return np.array([statistics(dict(zip(names, centre + move, strict=True))) for move in moves])
    except RangeError:
        return None
