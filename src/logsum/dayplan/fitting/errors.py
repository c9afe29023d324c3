"""The error of fitted values is measured by solving a random sample of the persons both ways.

The sample is made of clusters k, each of which the exact sweep solves in one go. With f[k] and e[k] a cluster's fitted
and exact totals, the relative error is estimated as

    r = sum(f - e) / sum(e)

and its variance from the spread of f[k] - e[k] - r e[k], as for any ratio estimator (Cochran, 1977).
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from logsum.core.approximation import MOST_CLUSTERS
from logsum.core.arrays import Floats, Ints, rows_by
from logsum.core.formula.tree import ZERO, variable
from logsum.core.mixture import in_class
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.demand.travel import expect, total_length
from logsum.dayplan.inputs.periods import period_at
from logsum.dayplan.inputs.spec import Tally
from logsum.dayplan.sweep.expansion import typical_person
from logsum.dayplan.sweep.forecast import thread_bytes
from logsum.dayplan.sweep.landmarks import Neighbourhoods, current_neighbourhoods, solving_at
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.io.ids import stream_keys
from logsum.run.cluster import current_cluster
from logsum.run.progress import describe, tracked, without_progress
from logsum.run.threads import in_order, using_threads

_LOGSUM, _LENGTH, _TRIPS = "logsum", "mean trip length", "trips"
_CHECK_BYTES = 4e9  # for all threads of the exact sample, which is not to set the run's peak of memory


def draw_clusters(model: DayPlanModel, persons: Ints, size: int, seed: int, count: int = MOST_CLUSTERS) -> list[Ints]:
    """Return `count` clusters of `size`, in which all `persons` have the same chance to be.

    A batch holds one user class, so each large class is a stratum, and the others together are one more. The clusters
    fall on the strata systematically, in proportion to their persons.
    """
    streams = open_stream(stream_keys(model.region.person_ids[persons]), np.uint64(seed))
    order = np.argsort(uniform(streams, 1))
    persons, start = persons[order], uniform(streams[order[:1]], 0)
    classes = pd.factorize(model.engine.user_class[model.engine.group_of[persons]])[0]  # in a random order
    large = (np.bincount(classes) >= 2 * size)[classes] & (len(persons) >= 2 * count * size)  # so that none runs out
    strata = np.where(large, classes + 1, 0)
    if large.any() and np.count_nonzero(~large) < 2 * size:
        strata[~large] = strata[large][0]
    places = np.searchsorted(np.bincount(strata).cumsum(), (start + np.arange(count)) * len(persons) / count, "right")
    clusters = list[Ints]()
    for stratum, wanted in zip(*np.unique(places, return_counts=True), strict=True):
        drawn = np.flatnonzero(strata == stratum)[: wanted * size]
        clusters += np.array_split(persons[drawn[np.argsort(classes[drawn], kind="stable")]], min(wanted, len(drawn)))
    return clusters


def summarised(residuals: pd.DataFrame, errors: pd.Series, counts: pd.Series | int) -> pd.DataFrame:
    """Return each error with its standard error and 95% interval.

    Rows of `residuals` are the clusters' parts in it, and `counts` says how many clusters have each figure.
    """
    freedom = np.maximum(counts - 1, 1)
    spread = np.sqrt(((residuals - residuals.mean()) ** 2).sum() * counts / freedom)
    if len(residuals) > 1:  # one cluster among several cannot tell its luck from a bias
        spread += errors.abs() * (counts == 1)
    half = spread * stdtrit(freedom, 0.975)
    return pd.DataFrame({"error": errors, "std_error": spread, "low": errors - half, "high": errors + half})


def relative_errors(fitted: pd.DataFrame, exact: pd.DataFrame, per: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Compare totals given as [cluster, figure]. `per` names the figure that divides another. Zeros are left out."""
    kept = exact.columns[exact.sum() != 0]
    ratios = fitted[kept].sum() / exact[kept].sum()
    residuals = (fitted[kept] - ratios * exact[kept]) / exact[kept].sum()
    for name, divisor in (per or {}).items():
        if name in kept:
            ratios[name], residuals[name] = ratios[name] / ratios[divisor], residuals[name] - residuals[divisor]
    return summarised(residuals, ratios - 1, ((exact[kept] != 0) | (fitted[kept] != 0)).sum())


def _solve_each(model: DayPlanModel, solve: Callable[[Ints], pd.Series], clusters: Sequence[Ints]) -> list[pd.Series]:
    """Solve the clusters. An exact one is often a single task, so they run side by side as far as memory allows."""
    if current_neighbourhoods() is not None or current_cluster() is not None:
        return list(map(solve, clusters))
    largest = max((task for own in clusters for task in model.tasks_for(own)), key=lambda task: task.width)
    room = max(int(_CHECK_BYTES / thread_bytes(model.engine, largest)), 1)
    threads = min(model.engine.threads_for(largest.width, largest.structure), room)
    together, context = min(threads, len(clusters)), copy_context()

    def alone(persons: Ints) -> pd.Series:
        with using_threads(threads // together), without_progress():
            return solve(persons)

    return list(tracked(in_order(lambda own: context.copy().run(alone, own), clusters, together), len(clusters)))


@dataclass(eq=False)
class ExactCheck:
    """This solves the clusters exactly, once, and at whatever landmarks the run has. `solve` gives each one's sums."""

    solve: Callable[[], list[pd.Series]]
    _known: dict[tuple[Neighbourhoods, ...], pd.DataFrame] = field(default_factory=dict)

    def fitted(self, how: str = "at landmarks") -> pd.DataFrame:
        describe(f"measuring the error: solving a sample {how}")
        return pd.DataFrame(self.solve())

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
    sample, at_landmarks = region.take(rows), dict[int, DayPlanModel]()
    theta = spec.parameters.theta_at(values)

    def sums(own: DayPlanModel, persons: Ints) -> pd.Series:
        weights = sample.weights[persons]
        travel = expect(own, theta, persons, weights, total_length)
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

    def of_class(turn: int, members: Ints) -> list[pd.Series]:
        own = at_landmarks.get(turn) if (is_fitted := current_neighbourhoods() is not None) else None
        own = own or DayPlanModel(replace(sample, spec=replace(specs[turn], tally=tally)), audited=True)
        if is_fitted:  # an exact one holds the links between all zones, so it is let go
            at_landmarks[turn] = own
        return _solve_each(own, partial(sums, own), [np.searchsorted(rows, clusters[index]) for index in members])

    turns = rows_by(np.arange(len(clusters)) * len(specs) // len(clusters), len(specs))
    return ExactCheck(lambda: [row for turn, own in enumerate(turns) if len(own) for row in of_class(turn, own)])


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

    def sums(persons: Ints) -> pd.Series:
        found = observed.likelihood(np.isin(kept, persons)).evaluate(theta)
        return pd.Series(np.append(found.log_likelihood, found.gradient)) * expansion * observed.weights[persons].mean()

    if hasattr(observed, "mixture"):  # its classes take turns in one workspace, and are built as they are needed
        return ExactCheck(lambda: list(map(sums, clusters)))
    return ExactCheck(partial(_solve_each, observed.model, sums, clusters))


def likelihood_errors(comparison: ExactCheck) -> pd.DataFrame:
    """Return the relative error of the log-likelihood."""
    fitted, exact = (own[[0]].set_axis(["log-likelihood"], axis=1) for own in (comparison.fitted(), comparison.exact))
    return relative_errors(fitted, exact)


def estimate_errors(comparison: ExactCheck, inverse: Floats, std_errors: pd.Series) -> pd.DataFrame:
    """Return how far each estimate is from the exact one, in standard errors, by a Newton step with `inverse`."""
    moves = (comparison.fitted() - comparison.exact).to_numpy()[:, 1:] @ inverse
    moves = (pd.DataFrame(moves, columns=std_errors.index) / std_errors).dropna(axis=1)
    return summarised(moves, moves.sum(), len(moves))
