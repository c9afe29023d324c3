"""Expansion factors let the trips to a few landmarks stand for the trips to all zones.

For one mode and an origin o, the sweep needs the sum over all destinations d of w[o, d] * Z[d], where w is a trip's
weight and Z the value of arriving. Z is only known at the landmarks j, each taken with the chance p[j]. So the sum is
fitted by that over j of e[o, j] * w[o, j] * Z[j], with

    e[o, j] = 1 + (1 / p[j] - 1) * exp(a[o] + b[o] * time[o, j])

At a = b = 0 this is the estimator of Horvitz and Thompson (1952). We choose a and b so that it is exact if Z is
proportional to the destination's size for the trip's purpose, both for the sum and for the mean travel time: the
calibration of Deville and Särndal (1992). A landmark that was certain keeps e = 1.

Under nests the sum counts with the power s < 1, its scale. A sum with the relative variance v is then worth too little
on average, by the factor exp(-s (1 - s) v / 2), so it is raised by exp((1 - s) v / 2). With all zones as landmarks v is
0, and the sum is exact.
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
_SPREAD = 0.5  # the relative variance of Z over size among zones, as fitted on a synthetic region
_NEWTON_STEPS, _LONGEST_STEP, _RIDGE = 8, 1.5, 0.003  # for b, in units of the mean travel time


class _Totals(NamedTuple):
    """These are sums over all destinations of one mode, for each origin."""

    peak: Floats  # the largest log of a weight, by which the others are scaled
    weight: Floats  # [origin, purposes] of weight times size
    minutes: Floats  # [origin, purposes] of that times travel time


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
        attraction = _attraction(tabulator, tangent, theta, scale)
        self.sizes = _sizes(attraction.sum(axis=0))
        # For each mode: the purposes that share their links, with the scale of their destinations.
        self._purposes: dict[int, dict[tuple[int, ...], float]] = {mode: {} for mode in self.modes}
        for links in tabulator.parts.by_purposes.link_sets:
            if links.leads_to and links.mode in self.modes:
                self._purposes[links.mode][links.leads_to] = self.scales[links.scale]
        self._sizes = {
            mode: np.array([_sizes(attraction[list(purposes)].sum(axis=0)) for purposes in own])
            for mode, own in self._purposes.items()
        }
        self._totals = {mode: self._sum(links) for mode, links in self.modes.items()}

    def _trips(self, links: LinkSet, origins: Ints, destinations: Ints) -> tuple[Floats, Floats]:
        """Return the log of each trip's weight, and its minutes."""
        day, shape = self.region.spec.day, (len(origins), len(destinations))
        scope = Scope(self.region, self.person, day.steps // 2, origin=origins[:, None], destination=destinations)
        minutes = np.broadcast_to(scope.value(links.time), shape)
        with np.errstate(all="ignore"):
            pairs = ((scope.sloped(node, self.values).value for node in term[:2]) for term in links.terms)
            logs = sum(coefficient * feature for coefficient, feature in pairs) / self.scales[links.scale]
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
            parts.append((peak, *(own @ self._sizes[links.mode].T for own in (weights, weights * minutes))))
        return _Totals(*map(np.concatenate, zip(*parts, strict=True)))

    def _shares(self, mode: int, origins: Ints) -> Floats:
        logs = self._trips(self.modes[mode], origins, self.zones)[0]
        weights = _relative(logs, self._totals[mode].peak[origins]) * self.sizes
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), _LEAST_SIZE)

    def shares(self) -> Iterator[tuple[Ints, list[Floats]]]:
        """Yield blocks of origins, with each mode's shares of trips as [origin, destination]."""
        for origins in self._blocks():
            yield origins, [self._shares(mode, origins) for mode in self.modes]

    def log_factors(self, landmarks: Landmarks) -> dict[tuple[int, tuple[int, ...]], Floats]:
        """Return the log of the factors by mode and purposes, as [origin, destination] among the landmarks."""
        if not self.modes or not len(drawn := np.flatnonzero(landmarks.chances < 1)):
            return {}
        zones, rows = landmarks.zones, []  # a row is one origin, for one mode and its purposes
        for mode, links in self.modes.items():
            (logs, minutes), totals = self._trips(links, zones, zones), self._totals[mode]
            weights = _relative(logs, totals.peak[zones])
            for sizes, *sums in zip(self._sizes[mode], totals.weight.T, totals.minutes.T, strict=True):
                rows.append((weights * sizes[zones], minutes, *(own[zones] for own in sums)))
        weights, minutes, total, total_minutes = map(np.concatenate, zip(*rows, strict=True))
        rest, rest_minutes = total - weights.sum(axis=1), total_minutes - np.einsum("ij,ij->i", weights, minutes)
        weights, minutes = weights[:, drawn], minutes[:, drawn]
        others = np.where(np.arange(len(zones))[:, None] == drawn, _OWN_ZONE, 1.0) * (1 / landmarks.chances[drawn] - 1)
        others = np.tile(others, (len(rows), 1))
        tilt = _calibrated(others * weights, minutes, np.where(rest > 1e-9 * total, rest, 0.0), rest_minutes)
        # A link that the typical person lacks has nothing to be calibrated on.
        others *= np.where(weights > 0, tilt, 1.0)
        variance = _SPREAD * (others * (1 + others) * (weights / np.fmax(total, _LEAST_SIZE)[:, None]) ** 2).sum(axis=1)
        scales = {(mode, purposes): scale for mode, own in self._purposes.items() for purposes, scale in own.items()}
        raised = np.maximum(1 - np.array(list(scales.values())), 0).repeat(len(zones)) * variance / 2
        factors = raised[:, None].repeat(len(zones), axis=1)
        factors[:, drawn] += np.log1p(others)
        return dict(zip(scales, np.split(factors, len(rows)), strict=True))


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


def _sizes(attraction: Floats) -> Floats:
    return np.maximum(attraction / (attraction.mean() or 1), _LEAST_SIZE)


def _attraction(tabulator: Tabulator, tangent: Tangent, theta: Floats, scale: float) -> Floats:
    """Return each zone's share in the stays that begin, over all hours, as [activity, zone]. Anchored ones have 0."""
    region, rules = tabulator.region, tabulator.parts.rules
    shape = region.spec.day.steps, len(region.zone_ids)
    shares = np.zeros((len(region.spec.activities), shape[1]))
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
        shares[stay] = own / (own.sum() or 1)
    return shares
