"""Every plan that fits a rounded diary, as a small graph with a logsum of its own.

A node is a day's start, or one possible departure of one of its trips. An edge is a stay and the trip that ends it,
or the last stay, which leads to the end. Its weight is exp(utility) times the share of that departure's step which
lies in the reported interval. The logsum is to the diary what utility is to a single plan.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints, rows_by
from logsum.dayplan.diaries.edges import END, Edges
from logsum.dayplan.inputs.columns import coefficients
from logsum.dayplan.kernels.arguments import PLAN
from logsum.dayplan.sweep.model import DayPlanModel

_EDGES_AT_ONCE = 50_000


class _Level(NamedTuple):
    """The edges that leave the nodes of one position in the day, in the order of those nodes."""

    nodes: Ints
    starts: Ints  # [node] its first edge
    source: Ints  # [edge] into `nodes`
    target: Ints
    features: Any  # sparse [edge, column]
    log_shares: Floats


@dataclass(frozen=True)
class Fitting:
    logsums: Floats  # [day]
    expected: Floats  # the features of fitting plans, summed with the days' weights
    by_day: Floats | None  # [day, column]
    covariance: Floats | None  # summed likewise


class Chains:
    def __init__(self, model: DayPlanModel, edges: Edges, persons: Ints) -> None:
        """`edges` hold exactly the days of `persons`."""
        from scipy import sparse

        used, numbers = np.unique(np.concatenate([persons, edges.source, edges.target]), return_inverse=True)
        self.roots, source, target = np.split(numbers, [len(persons), len(persons) + len(edges.source)])
        self.size, self.columns, self.levels = len(used), model.columns, []
        for rows in rows_by(edges.level, edges.level.max() + 1):
            rows = rows[np.argsort(source[rows], kind="stable")]
            nodes, starts, within = np.unique(source[rows], return_index=True, return_inverse=True)
            chunks = np.array_split(rows, -(-len(rows) // _EDGES_AT_ONCE))
            features = sparse.vstack([sparse.csr_array(_features(model, edges, chunk)) for chunk in chunks], "csr")
            self.levels.append(_Level(nodes, starts, within, target[rows], features, edges.log_share[rows]))

    def solve(self, theta: Floats, weights: Floats, moments: bool) -> Fitting:
        values = np.zeros(self.size)
        chances: list[Floats] = []
        for level in reversed(self.levels):
            worth = level.features @ coefficients(theta) + level.log_shares + values[level.target]
            best = np.maximum.reduceat(worth, level.starts)
            exps = np.exp(worth - best[level.source])
            totals = np.add.reduceat(exps, level.starts)
            values[level.nodes] = best + np.log(totals)
            chances.insert(0, exps / totals[level.source])
        visits, flows, expected = np.zeros(self.size), [], np.zeros(self.columns)
        visits[self.roots] = weights
        for level, chance in zip(self.levels, chances, strict=True):
            flows.append(visits[level.nodes][level.source] * chance)
            visits += np.bincount(level.target, flows[-1], self.size)
            expected += flows[-1] @ level.features
        if not moments:
            return Fitting(values[self.roots], expected, None, None)
        # The covariance of a day's features is the sum of what each of its choices of an edge adds.
        onward, covariance = np.zeros((self.size, self.columns)), np.zeros((self.columns, self.columns))
        for level, chance, flow in reversed(list(zip(self.levels, chances, flows, strict=True))):
            features = level.features + onward[level.target]
            onward[level.nodes] = means = np.add.reduceat(chance[:, None] * features, level.starts)
            features -= means[level.source]
            features *= np.sqrt(flow)[:, None]
            covariance += features.T @ features
        return Fitting(values[self.roots], expected, onward[self.roots], covariance)


def _features(model: DayPlanModel, edges: Edges, rows: Ints) -> Floats:
    persons, moving = edges.person[rows], np.flatnonzero(edges.target[rows] != END)
    features, trips = model.stay_features(persons, np.arange(len(rows)), edges.stays[rows]), edges.trips[rows[moving]]
    trips[:, PLAN] = moving
    model.add_trip_features(persons, trips, features)
    return features
