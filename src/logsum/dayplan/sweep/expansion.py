"""Expansion factors let the trips to a few landmarks stand for the trips to all zones.

For one mode and an origin o, the sweep needs the sum over all destinations d of w[o, d] * Z[d], where w is a trip's
weight and Z the value of arriving. Z is only known at the landmarks j, each taken with the chance p[j]. So the sum is
fitted by that over j of e[o, j] * w[o, j] * Z[j], with

    e[o, j] = 1 + (1 / p[j] - 1) * exp(a[o] + b[o] * time[o, j])

At a = b = 0 this is the estimator of Horvitz and Thompson (1952). We choose a and b so that it is exact if Z is
proportional to the destination's size, both for the sum and for the mean travel time: the calibration of Deville and
Särndal (1992). Without that, the log of a noisy sum would be too low, most of all for walking. A landmark that was
certain keeps e = 1, and with all zones as landmarks the sum is exact.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from logsum.core.arrays import Floats, Ints
from logsum.core.streams import mix
from logsum.dayplan.inputs.columns import Tangent, coefficients
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import Pairs
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels.arguments import COMPONENTS_PER_STAY, RATE, SHARED, START
from logsum.dayplan.sweep.blocks import Tabulator
from logsum.dayplan.sweep.landmarks import Landmarks
from logsum.dayplan.sweep.parts import LinkSet
from logsum.io.ids import stream_keys

_PAIRS_AT_ONCE = 100_000
_LEAST_SIZE = 1e-3  # of the mean, since a zone may attract somebody for reasons of their own
_OWN_ZONE = 0.02  # of 1 / p - 1 within a zone, which is to stand for its neighbours only where no landmark does
_NEWTON_STEPS, _LONGEST_STEP, _RIDGE = 8, 1.5, 0.003  # for b, in units of the mean travel time


class _Totals(NamedTuple):
    """These are sums over all destinations of one mode, for each origin."""

    peak: Floats  # the largest log of weight times size, by which the others are scaled
    weight: Floats
    minutes: Floats  # of weight times travel time


def typical_person(region: Region) -> int:
    """Return a person at random: the same one in any order of the rows."""
    return int(mix(stream_keys(region.person_ids)).argmin())


class Expansion:
    """This holds a typical person's trips around midday, at the parameter `values`."""

    def __init__(self, tabulator: Tabulator, values: Mapping[str, float]) -> None:
        self.region, parameters = tabulator.region, tabulator.region.spec.parameters
        theta = parameters.theta_at(values)
        tangent, self.zones = Tangent(parameters, theta), np.arange(len(self.region.zone_ids))
        self.values, self.person = tangent.values, typical_person(self.region)
        found = [Scope(self.region).sloped(scale, self.values).value for scale in tabulator.parts.rules.scales]
        self.scales = np.fmax(np.array(found, float), 1e-3)
        between = [links for links in tabulator.parts.link_sets if links.pairs in (Pairs.ALL, Pairs.BETWEEN)]
        self.modes = {links.mode: links for links in reversed(between)}
        scale = min((self.scales[links.scale] for links in between), default=1.0)
        self.sizes = _sizes(tabulator, tangent, theta, scale)
        self._totals = {mode: self._sum(links) for mode, links in self.modes.items()}

    def _trips(self, links: LinkSet, origins: Ints, destinations: Ints) -> tuple[Floats, Floats]:
        """Return the log of each trip's weight times its destination's size, and its minutes."""
        day, shape = self.region.spec.day, (len(origins), len(destinations))
        scope = Scope(self.region, self.person, day.steps // 2, origin=origins[:, None], destination=destinations)
        minutes = np.broadcast_to(scope.value(links.time), shape)
        with np.errstate(all="ignore"):
            pairs = ((scope.sloped(node, self.values).value for node in term[:2]) for term in links.terms)
            logs = sum(coefficient * feature for coefficient, feature in pairs) / self.scales[links.scale]
            logs = logs + np.log(self.sizes[destinations])
            exists = (minutes > 0) & (minutes < day.end - day.start) & (scope.value(links.available) != 0)
            exists &= np.isfinite(logs)
        return np.where(exists, logs, -np.inf), np.where(exists, minutes, 0.0)

    def _blocks(self) -> list[Ints]:
        return np.array_split(self.zones, min(-(-(len(self.zones) ** 2) // _PAIRS_AT_ONCE), len(self.zones)))

    def _sum(self, links: LinkSet) -> _Totals:
        parts = []
        for origins in self._blocks():
            logs, minutes = self._trips(links, origins, self.zones)
            weights = _relative(logs, peak := np.fmax(logs.max(axis=1), -1e300))
            parts.append((peak, weights.sum(axis=1), np.einsum("ij,ij->i", weights, minutes)))
        return _Totals(*map(np.concatenate, zip(*parts, strict=True)))

    def _shares(self, mode: int, origins: Ints) -> Floats:
        logs, totals = self._trips(self.modes[mode], origins, self.zones)[0], self._totals[mode]
        return _relative(logs, totals.peak[origins]) / np.maximum(totals.weight[origins, None], 1)

    def shares(self) -> Iterator[tuple[Ints, list[Floats]]]:
        """Yield blocks of origins, with each mode's shares of trips as [origin, destination]."""
        for origins in self._blocks():
            yield origins, [self._shares(mode, origins) for mode in self.modes]

    def log_factors(self, landmarks: Landmarks) -> dict[int, Floats]:
        """Return log e for each mode, as [origin, destination] among the landmarks."""
        zones, others = landmarks.zones, np.tile(1 / landmarks.chances - 1, (len(landmarks.zones), 1))
        others[np.diag_indices(len(zones))] *= _OWN_ZONE
        found = {}
        for mode, links in self.modes.items():
            (logs, minutes), totals = self._trips(links, zones, zones), self._totals[mode]
            weights = _relative(logs, totals.peak[zones])
            rest = totals.weight[zones] - weights.sum(axis=1)
            rest_minutes = totals.minutes[zones] - np.einsum("ij,ij->i", weights, minutes)
            rest = np.where(rest > 1e-9 * totals.weight[zones], rest, 0.0)
            tilt = _calibrated(others * weights, minutes, rest, rest_minutes)
            # A link that the typical person lacks has nothing to be calibrated on.
            found[mode] = np.log1p(others * np.where(logs > -np.inf, tilt, 1.0))
        return found


def _relative(logs: Floats, peak: Floats) -> Floats:
    # NumPy's exp is several times slower where it underflows or meets -inf.
    return np.exp(np.maximum(logs - peak[:, None], -200.0)) * (logs > -np.inf)


def _calibrated(weights: Floats, minutes: Floats, total: Floats, total_minutes: Floats) -> Floats:
    """Return exp(a + b * minutes), with which each row of `weights` has the given sum and nearly the given minutes."""
    known = (total > 0) & (total_minutes > 0) & (weights.sum(axis=1) > 0)
    excess = np.minimum(minutes * np.divide(total, total_minutes, np.zeros(len(total)), where=known)[:, None] - 1, 20)
    slope, tilt, squares = np.zeros(len(total)), np.ones_like(weights), excess**2
    for _ in range(_NEWTON_STEPS):
        tilted = weights * tilt
        sums = np.where(known, tilted.sum(axis=1), 1.0)
        mean, square = (np.einsum("ij,ij->i", tilted, values) / sums for values in (excess, squares))
        step = (mean + _RIDGE * slope) / (square - mean**2 + _RIDGE)
        slope -= _LONGEST_STEP * np.tanh(step / _LONGEST_STEP) * known
        tilt = np.exp(slope[:, None] * excess)
    return tilt * np.divide(total, np.einsum("ij,ij->i", weights, tilt), np.zeros(len(total)), where=known)[:, None]


def _sizes(tabulator: Tabulator, tangent: Tangent, theta: Floats, scale: float) -> Floats:
    """Return how much each zone attracts: its mean share of the stays that begin, over activities and hours."""
    region, rules = tabulator.region, tabulator.parts.rules
    shape, sizes = (region.spec.day.steps, len(region.zone_ids)), np.zeros(len(region.zone_ids))
    with np.errstate(all="ignore"):
        shared = tabulator.shared_utilities(
            tabulator.retabulated(tabulator.shared_blocks, tangent), coefficients(theta)
        )
    for stay in np.flatnonzero(~rules.anchored[: len(region.spec.activities)]).tolist():
        logs = np.zeros(shape)
        for component in (COMPONENTS_PER_STAY * stay + START, COMPONENTS_PER_STAY * stay + RATE):
            if (component, SHARED) in tabulator.shapes:
                logs += tabulator.component_view(shared, component).max(axis=(0, 1, 2, 4)) / scale
        logs = np.where(np.isfinite(logs), logs, -np.inf)
        own = _relative(logs, np.array([np.fmax(logs.max(), -1e300)])).sum(axis=0)
        sizes += own / (own.sum() or 1)
    return np.maximum(sizes / (sizes.mean() or 1), _LEAST_SIZE)
