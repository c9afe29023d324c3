"""This module estimates the means and covariances of features from drawn plans.

Plans may be drawn at tilted parameters, under which rare events are commoner. Each then counts with its exact
ratio of probabilities, r, and a run of R draws estimates the covariance without bias as
sum over pairs of r r' (f - f')(f - f')' / (R (R - 1)).
"""

from dataclasses import dataclass, field

import numpy as np

from logsum.core.arrays import Array, Floats, Ints, ranks_within
from logsum.dayplan.inputs.columns import EXTRA_COLUMNS
from logsum.dayplan.sweep.model import DayPlanModel
from logsum.dayplan.sweep.solver import Draws, Solved

_RUN = 2048  # plans whose features are in the cache together
_THINNING = 7  # the noise itself need only be known roughly, so one plan in this many serves


@dataclass(frozen=True)
class Drawing:
    counts: Ints  # [group] 0, or at least 2
    seed: int = 0
    tilt: Floats | None = None  # added to the parameters
    logsums: Floats | None = None  # [group] without the tilt
    directions: Floats | None = None  # [parameter, direction] along which to measure the noise
    noise_weights: tuple[Floats, ...] = ()  # [group] each gives one weighted sum of the covariances of the means
    keep: bool = False

    @property
    def request(self) -> Draws:
        def keys(groups: Ints) -> Array:
            counts = self.counts[groups]
            return (np.repeat(groups << 32, counts) + ranks_within(counts)).astype(np.uint64)

        return Draws(self.counts, keys, self.seed)


@dataclass
class Moments:
    """These are sums over groups. They start as plain zeros, which add to any shape."""

    covariance: Floats | float = 0.0  # weighted by the groups' masses
    noise: Floats | float = 0.0  # [direction] the sampling variance of that along each
    mean_noise: Floats | float = 0.0  # [weighting, column, column]
    kept: list[tuple[Floats, Floats]] = field(default_factory=list)  # plans' centred features, and their weights

    def add(self, other: "Moments") -> None:
        self.covariance += other.covariance
        self.noise += other.noise
        self.mean_noise += other.mean_noise
        self.kept += other.kept


def task_moments(model: DayPlanModel, solved: Solved, drawing: Drawing, masses: Floats) -> tuple[Moments, Floats]:
    """Return the moments of a task's drawn plans, and the mean features of each of its groups."""
    assert solved.plans is not None
    counts, moments = drawing.counts[solved.task.groups], Moments()
    means = np.zeros((len(counts), model.columns))
    runs = -(-counts // _RUN)
    owner, rank = np.repeat(np.arange(len(counts)), runs), ranks_within(runs)
    sizes = (counts[owner] + rank) // runs[owner]
    ends = np.cumsum(sizes)
    for chunk in np.unique(ends // (2 * _RUN)).tolist():
        own = ends // (2 * _RUN) == chunk
        groups, size = solved.task.groups[owner[own]], sizes[own]
        plans = solved.plans.between(ends[own][0] - size[0], ends[own][-1])
        features, starts = model.features(plans, solved.utilities), np.cumsum(size) - size
        ratios, weighted = np.ones(len(features)), features
        if drawing.tilt is not None and drawing.logsums is not None:
            raised = np.repeat(solved.logsums[owner[own]] - drawing.logsums[groups], size)
            ratios = np.exp(np.maximum(raised - features[:, :-EXTRA_COLUMNS] @ drawing.tilt, -300))
            weighted = features * ratios[:, None]
        totals, shares = np.add.reduceat(ratios, starts), size / drawing.counts[groups]
        centres = np.add.reduceat(weighted, starts) / totals[:, None]
        np.add.at(means, owner[own], shares[:, None] * centres)
        features -= np.repeat(centres, size, axis=0)
        weights = ratios * np.repeat(masses[groups] * shares * totals / (size * (size - 1.0)), size)
        scaled = features * np.sqrt(weights)[:, None]
        moments.covariance += scaled.T @ scaled
        if drawing.keep:
            moments.kept.append((features[:, :-EXTRA_COLUMNS].astype(np.float32), weights))
        if drawing.directions is not None:
            stride = _THINNING if drawing.noise_weights else 1
            squares = np.square(scaled[::stride, :-EXTRA_COLUMNS] @ drawing.directions)
            moments.noise += stride * np.einsum("ij,ij->j", squares, squares)
        if drawing.noise_weights:
            run, some = np.repeat(np.arange(len(size)), size)[::_THINNING], features[::_THINNING]
            pull = _THINNING * ratios[::_THINNING] ** 2 * ((shares / totals) ** 2 * size / (size - 1))[run]
            moments.mean_noise += np.array([some.T * (pull * w[groups][run]) @ some for w in drawing.noise_weights])
    return moments, means
