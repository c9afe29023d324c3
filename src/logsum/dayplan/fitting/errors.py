"""The error of fitted values is measured by solving a random sample of the persons both ways.

The sample is cut into clusters k, each of which the exact sweep solves in one go. With f[k] and e[k] a cluster's fitted
and exact totals, the relative error is estimated as

    r = sum(f - e) / sum(e)

and its variance from the spread of f[k] - e[k] - r e[k], as for any ratio estimator (Cochran, 1977).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from logsum.core.arrays import Floats, Ints
from logsum.core.formula.tree import ZERO, variable
from logsum.core.mixture import in_class
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.demand.travel import expect, link_lengths
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import Tally
from logsum.dayplan.sweep.expansion import typical_person
from logsum.dayplan.sweep.landmarks import Neighbourhoods, solving_at
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.io.ids import stream_keys
from logsum.run.progress import describe

CLUSTERS = 8
_LOGSUM, _LENGTH, _TRIPS = "logsum", "mean trip length", "trips"


def draw_clusters(model: DayPlanModel, persons: Ints, size: int, seed: int) -> list[Ints]:
    """Return a simple random sample of `persons` in clusters of `size`, each of few user classes."""
    luck = uniform(open_stream(stream_keys(model.region.person_ids[persons]), np.uint64(seed)), 1)
    drawn = persons[np.argsort(luck)[: CLUSTERS * size]]
    drawn = drawn[np.argsort(model.engine.user_class[model.engine.group_of[drawn]], kind="stable")]
    return np.array_split(drawn, min(CLUSTERS, len(drawn)))


def summarised(residuals: pd.DataFrame, errors: pd.Series) -> pd.DataFrame:
    """Return each error with its standard error and 95% interval. Rows of `residuals` are the clusters' parts in it."""
    count = len(residuals)
    spread = np.sqrt(count * residuals.var()) if count > 1 else 0 * errors
    half = spread * stdtrit(max(count - 1, 1), 0.975)
    return pd.DataFrame({"error": errors, "std_error": spread, "low": errors - half, "high": errors + half})


def relative_errors(fitted: pd.DataFrame, exact: pd.DataFrame, per: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Compare totals given as [cluster, figure]. `per` names the figure that divides another. Zeros are left out."""
    kept = exact.columns[exact.sum() != 0]
    ratios = fitted[kept].sum() / exact[kept].sum()
    residuals = (fitted[kept] - ratios * exact[kept]) / exact[kept].sum()
    for name, divisor in (per or {}).items():
        if name in kept:
            ratios[name], residuals[name] = ratios[name] / ratios[divisor], residuals[name] - residuals[divisor]
    return summarised(residuals, ratios - 1)


@dataclass(eq=False)
class ExactCheck:
    """This solves each cluster exactly, once, and at whatever landmarks the run has. `solve` gives a cluster's sums."""

    solve: Callable[[int], pd.Series]
    count: int
    _known: dict[tuple[Neighbourhoods, ...], pd.DataFrame] = field(default_factory=dict)

    def fitted(self, how: str = "at landmarks") -> pd.DataFrame:
        rows = []
        for index in range(self.count):
            describe(f"measuring the error: sample {index + 1} of {self.count}, {how}")
            rows.append(self.solve(index))
        return pd.DataFrame(rows)

    def mean(self, draws: Sequence[Sequence[Neighbourhoods]]) -> pd.DataFrame:
        """Return the mean of the fitted sums at each of these."""
        for draw in map(tuple, draws):
            if draw not in self._known:
                with solving_at(draw):
                    self._known[draw] = self.fitted()
        return sum(self._known[tuple(draw)] for draw in draws) / len(draws)

    @cached_property
    def exact(self) -> pd.DataFrame:
        with solving_at(None):
            return self.fitted("exactly")


def compare_travel(model: DayPlanModel, values: Mapping[str, float], clusters: Sequence[Ints]) -> ExactCheck:
    """Compare expected trips. With classes, the clusters take them in turn, with any random terms at 0."""
    region, spec = model.region, model.region.spec
    rows = np.unique(np.concatenate([*clusters, [typical_person(region)]]))
    specs = [spec]
    if mixture := spec.mixture:
        specs = [in_class(mixture.whole, name, dict.fromkeys(mixture.terms, ZERO)) for name in mixture.classes]
    tally = Tally({}, (spec.tally and spec.tally.length) or variable("time"), {})
    sample, models = region.take(rows), dict[int, DayPlanModel]()
    theta = spec.parameters.theta_at(values)

    def solve(index: int) -> pd.Series:
        if (turn := index * len(specs) // len(clusters)) not in models:
            models.clear()  # each holds the links between all zones
            models[turn] = DayPlanModel(replace(sample, spec=replace(specs[turn], tally=tally)), audited=True)
        persons = np.searchsorted(rows, clusters[index])
        weights = sample.weights[persons]
        travel = expect(models[turn], theta, persons, weights, _total_length)
        if index == len(clusters) - 1:
            models.clear()
        periods = np.bincount(period_at(spec.day, spec.periods), travel.trips.sum(axis=0), len(spec.periods))
        return pd.Series(
            {
                _TRIPS: travel.trips.sum(),
                **{f"trips by {own.name}": n for own, n in zip(spec.modes, travel.trips.sum(axis=1), strict=True)},
                **{f"trips to {own.name}": n for own, n in zip(spec.activities, travel.starts, strict=True)},
                **{f"trips in {name}": n for name, n in zip(spec.periods, periods, strict=False)},
                _LENGTH: travel.on_links[0],
                _LOGSUM: weights @ travel.logsums,
            }
        )

    return ExactCheck(solve, len(clusters))


def _total_length(network: Any, flows: Floats) -> Floats:
    return np.array([flows[: network.size] @ np.nan_to_num(link_lengths(network), posinf=0, neginf=0)])


def travel_errors(
    base: ExactCheck, scenario: ExactCheck | None, draws: Sequence[Sequence[Neighbourhoods]]
) -> pd.DataFrame:
    """Return the errors of the base's travel, and of the change in a scenario's logsums, over `draws` of landmarks."""
    exact, fitted = base.exact.copy(), base.mean(draws)
    if scenario:
        for table, other in ((exact, scenario.exact), (fitted, scenario.mean(draws))):
            table["welfare change"] = (other[_LOGSUM] - table[_LOGSUM]).round(9)
    return relative_errors(fitted.drop(columns=_LOGSUM), exact.drop(columns=_LOGSUM), {_LENGTH: _TRIPS})


def compare_likelihoods(observed: Any, theta: Floats, clusters: Sequence[Ints]) -> ExactCheck:
    """Compare the log-likelihood, which is the first figure, and its gradient. All are scaled to the whole sample."""
    kept = np.flatnonzero(~observed.causes.infeasible)
    expansion = len(kept) / sum(observed.weights[own].sum() for own in clusters)

    def solve(index: int) -> pd.Series:
        found = observed.likelihood(np.isin(kept, clusters[index])).evaluate(theta)
        return (
            pd.Series(np.append(found.log_likelihood, found.gradient))
            * expansion
            * observed.weights[clusters[index]].mean()
        )

    return ExactCheck(solve, len(clusters))


def likelihood_errors(comparison: ExactCheck) -> pd.DataFrame:
    """Return the relative error of the log-likelihood."""
    fitted, exact = (own[[0]].set_axis(["log-likelihood"], axis=1) for own in (comparison.fitted(), comparison.exact))
    return relative_errors(fitted, exact)


def estimate_errors(comparison: ExactCheck, inverse: Floats, std_errors: pd.Series) -> pd.DataFrame:
    """Return how far each estimate is from the exact one, in standard errors, by a Newton step with `inverse`."""
    moves = (comparison.fitted() - comparison.exact).to_numpy()[:, 1:] @ inverse
    moves = (pd.DataFrame(moves, columns=std_errors.index) / std_errors).dropna(axis=1)
    return summarised(moves, moves.sum())
