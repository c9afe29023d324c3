"""This module integrates over the random terms z, which are independent standard normals, and measures the error.

A rule is a list of *cells*: a unit (a panel or a person), a node z [term], and a weight.

A likelihood, the integral of exp(f(z)) phi(z), may be a narrow peak anywhere. With one or two terms it gets the
trapezoidal rule, h^K times the sum over a grid of step h, whose error falls exponentially in 1 / h (Trefethen and
Weideman, 2014). Each unit's grid covers only where its own integrand is not negligible, and is halved until that
changes nothing.

A mean, the integral of f(z) phi(z), is smooth. It gets Gauss-Hermite rules of rising order, and then such grids.

More terms get scrambled Sobol points, which are doubled. Where a unit's own nodes cost no more than shared ones, they
are moved onto its peak.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, ndtri, softmax

from logsum.core.arrays import Array, Bools, Floats, Ints
from logsum.core.streams import open_stream, uniform

Integrand = Callable[[Ints, Floats], Floats]  # of units [cell] and nodes [cell, term]

MOST_ON_GRID = 2  # terms
TOLERANCE = 1e-6  # relative
FIRST_POINTS = 64
_NEGLIGIBLE = 15.0  # below the largest log of an integrand
_MARGIN = 7.0  # more, within which a cell stays in a rule that other parameter values will use
_HALVINGS = 12
_FARTHEST = 30  # standard deviations
_MOST_NODES = {1: 1500, 2: 12_000}  # for a unit, beyond which its grid is not halved: that takes a jump in z
_SPAN = 2 * (_FARTHEST + 2) << _HALVINGS  # the places along one term of the finest grid
_ORDERS = 4, 6, 9, 14
_STEPS = {1: (0.4, 0.2, 0.1, 0.05, 0.025, 0.0125), 2: (0.4, 0.2, 0.1)}
_SOBOL_MEANS, _SOBOL_TOLERANCE = (256, 1024), 1e-3
_BITS = 30
_TRIAL_POINTS = 128, 128, 256, 256, 512, 512, 1024, 1024
_GOOD_FIT = 0.6  # the effective share of the points, in Kish's sense
_WIDENING = 1.3  # of a peak's covariance
_DEFENSIVE = 8  # points on a peak for each that is not


class Cells(NamedTuple):
    """This holds a rule for each of some units, in the order of the units."""

    unit: Ints
    z: Floats  # [cell, term]
    log_weights: Floats

    def take(self, cells: Any) -> "Cells":
        return Cells(self.unit[cells], self.z[cells], self.log_weights[cells])


class Terms(NamedTuple):
    """This says which of a model's `total` random terms an integral runs over. The others stay at 0."""

    used: list[int]
    total: int

    def spread(self, z: Floats) -> Floats:
        """Turn [cell, used term] into [cell, term]."""
        if len(self.used) == self.total:
            return z
        wide = np.zeros((len(z), self.total))
        wide[:, self.used] = z
        return wide

    def for_all(self, units: Ints, z: Floats, weights: Floats) -> Cells:
        """Give every unit the same nodes."""
        logs = np.log(weights / weights.sum())
        return Cells(units.repeat(len(z)), np.tile(self.spread(z), (len(units), 1)), np.tile(logs, len(units)))


def log_sums(unit: Ints, logs: Floats, count: int) -> Floats:
    """Return the log of each unit's sum of exp(logs)."""
    best = _largest(unit, logs, count)
    best[best == -np.inf] = 0
    with np.errstate(divide="ignore"):
        return best + np.log(np.bincount(unit, np.exp(logs - best[unit]), count))


def _largest(unit: Ints, values: Floats, count: int) -> Floats:
    best = np.full(count, -np.inf)
    np.maximum.at(best, unit, values)
    return best


def _ball(step: float, radius: float, size: int) -> tuple[Floats, Floats]:
    """Return the grid's nodes within `radius`, and the density there."""
    line = step * np.arange(-int(radius / step), int(radius / step) + 1)
    z = np.array(list(product(line, repeat=size))).reshape(len(line) ** size, size)
    z = z[(z**2).sum(axis=1) <= radius**2]
    return z, np.exp(-(z**2).sum(axis=1) / 2)


@cache
def _sobol_bits(size: int, points: int) -> Array:
    from scipy.stats import qmc

    return (qmc.Sobol(size, bits=_BITS, seed=0).random(points) * 2**_BITS).astype(np.uint64)


def sobol_shares(size: int, points: int) -> Floats:
    """Return scrambled Sobol points in the unit cube, as [point, dimension]."""
    return (_sobol_bits(size, points) + 0.5) / 2**_BITS


def sobol(terms: Terms, count: int, points: int, keys: Array | None = None) -> Cells:
    """Return `points` for each unit. With `keys`, each unit's digits are shifted, so that the units' errors cancel."""
    size = len(terms.used)
    if keys is None:
        return terms.for_all(np.arange(count), ndtri(sobol_shares(size, points)), np.ones(points))
    shifts = open_stream(keys[:, None], np.arange(size, dtype=np.uint64)) >> np.uint64(64 - _BITS)
    z = ndtri(((_sobol_bits(size, points) ^ shifts[:, None]) + 0.5).reshape(-1, size) / 2**_BITS)
    return Cells(np.arange(count).repeat(points), terms.spread(z), np.full(len(z), -np.log(points)))


class Peaks(NamedTuple):
    """For each unit, a normal distribution of the used terms that covers its integrand."""

    centres: Floats  # [unit, term]
    roots: Floats  # [unit, term, term] lower triangular, of the covariance
    factors: Ints  # [unit] of the number of points, which is greater where that distribution fits badly
    keys: Array

    def sample(self, units: Ints, terms: Terms, points: int) -> Cells:
        """Return an importance sample. Some points stay standard normal, which bounds the weights."""
        centres, roots, keys = self.centres[units, None], self.roots[units], self.keys[units]
        size, plain = len(terms.used), points // _DEFENSIVE
        moved, kept = (
            sobol(Terms(list(range(size)), size), len(units), count, own).z.reshape(-1, count, size)
            for count, own in ((points, keys), (plain, ~keys))
        )
        z = np.concatenate([centres + moved @ roots.mT, kept], axis=1)
        standard = (z - centres) @ np.linalg.inv(roots).mT
        ratios = (z**2 - standard**2).sum(axis=2) / 2 - np.linalg.slogdet(roots)[1][:, None]
        logs = -np.logaddexp(ratios + np.log(points), np.log(plain))
        return Cells(units.repeat(points + plain), terms.spread(z.reshape(-1, size)), logs.ravel())

    def cells(self, terms: Terms, points: int) -> Cells:
        """Return every unit's rule."""
        parts = (
            self.sample(np.flatnonzero(self.factors == own), terms, points * own) for own in np.unique(self.factors)
        )
        cells = Cells(*map(np.concatenate, zip(*parts, strict=True)))
        return cells.take(np.argsort(cells.unit, kind="stable"))


def find_peaks(logs: Integrand, terms: Terms, keys: Array) -> Peaks:
    """Match each unit's mean and covariance under exp(logs) times the normal density, from trial points."""
    count, size, units = len(keys), len(terms.used), np.arange(len(keys))
    peaks = Peaks(np.zeros((count, size)), np.tile(np.eye(size), (count, 1, 1)), np.ones(count, np.int64), keys)
    for trial, points in enumerate(_TRIAL_POINTS):
        cells = peaks._replace(keys=open_stream(keys, np.uint64(trial))).sample(units, terms, points)
        shares = softmax((logs(cells.unit, cells.z) + cells.log_weights).reshape(len(units), -1), axis=1)
        z, effective = cells.z[:, terms.used].reshape(len(units), -1, size), 1 / (shares**2).sum(axis=1)
        centres, roots = np.einsum("un,unk->uk", shares, z), peaks.roots[units]
        gaps, trust = z - centres[:, None], (effective / (effective + size))[:, None, None]
        spread = trust * _WIDENING * (gaps.mT * shares[:, None]) @ gaps + (1 - trust) * roots @ roots.mT
        poor = effective < _GOOD_FIT * points
        peaks.centres[units[poor]], peaks.roots[units[poor]] = centres[poor], np.linalg.cholesky(spread[poor])
        peaks.factors[units] = 2 ** np.ceil(np.log2(_GOOD_FIT * points / effective)).clip(0, 5)
        units = units[effective < _GOOD_FIT * points / (1 if trial < 2 else 2)]
        if not len(units) or (trial >= 2 and len(units) * points > count * _TRIAL_POINTS[0] * 4):
            break
    return peaks


def rough(terms: Terms, count: int, keys: Array | None = None) -> Cells:
    """Return a small grid, the same at all parameter values, on which to look for maxima.

    With `keys`, each unit's grid is shifted. Narrow peaks that all line up with one grid make false maxima.
    """
    size, step = len(terms.used), 0.8 if len(terms.used) == 1 else 1.2
    z, weights = _ball(step, 3.9, size)
    if keys is None:
        return terms.for_all(np.arange(count), z, weights)
    z = z + step * (uniform(open_stream(keys, np.uint64(0))[:, None, None], np.arange(size)) - 0.5)
    logs = log_softmax(-(z**2).sum(axis=2) / 2, axis=1)
    return Cells(np.arange(count).repeat(len(weights)), terms.spread(z.reshape(-1, size)), logs.ravel())


class Grids(NamedTuple):
    """These are two rules for the same integrals. The second has half the step, so their gap is the first's error."""

    coarse: Cells
    fine: Cells
    values: Floats  # [unit] the logs of the integrals, by the fine rule
    errors: Floats  # [unit] those by the coarse rule, less `values`


def adapt(logs: Integrand, terms: Terms, count: int, tolerance: float = TOLERANCE) -> Grids:
    """Find a grid for each unit on which the integral of exp(logs) against the normal density is within tolerance."""
    grid, size = _Grid(logs, terms, count), len(terms.used)
    active, level = np.ones(count, bool), np.zeros(count, np.int64)
    values, errors = grid.fill(0, active), np.zeros(count)
    for halving in range(1, _HALVINGS + 1):
        finer = grid.fill(halving, active)
        errors[active], values[active], level[active] = (values - finer)[active], finer[active], halving
        active &= np.abs(errors) > tolerance * np.maximum(np.abs(values), 1)
        active &= np.bincount(grid.unit, minlength=count) < _MOST_NODES[size]
        if not active.any():
            break
    return Grids(grid.cells(level - 1), grid.cells(level), values, errors)


class _Grid:
    """This holds the cells evaluated so far. A key numbers a unit with its place on the finest grid."""

    def __init__(self, logs: Integrand, terms: Terms, count: int) -> None:
        self.logs, self.terms, self.count, self.size = logs, terms, count, len(terms.used)
        self.strides, self.per_unit = _SPAN ** np.arange(self.size), _SPAN**self.size
        self.keys, self.unit, self.heights = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
        self.best = np.full(count, -np.inf)
        first = _ball(1.0, 5.0, self.size)[0].astype(np.int64) << _HALVINGS
        self._add((np.arange(count)[:, None] * self.per_unit + np.sort((first + _SPAN // 2) @ self.strides)).ravel())

    def _places(self, keys: Ints) -> Ints:
        return keys[:, None] // self.strides % _SPAN - _SPAN // 2

    def _add(self, keys: Ints) -> Ints:
        """Evaluate these new cells, and return the keys of those that matter."""
        unit, z = keys // self.per_unit, self._places(keys) / 2**_HALVINGS
        heights = self.logs(unit, self.terms.spread(z)) + _log_density(z)
        np.maximum.at(self.best, unit, heights)
        order = np.argsort(both := np.append(self.keys, keys), kind="stable")
        self.keys, self.unit = both[order], np.append(self.unit, unit)[order]
        self.heights = np.append(self.heights, heights)[order]
        return keys[(heights > self.best[unit] - _NEGLIGIBLE) & (np.abs(z).max(axis=1) < _FARTHEST)]

    def fill(self, level: int, active: Bools) -> Floats:
        """Spread out from the cells that matter, by this level's step. Return the logs of the integrals."""
        moves = np.array(list(product((-1, 0, 1), repeat=self.size))) @ self.strides << (_HALVINGS - level)
        edge = self.keys[active[self.unit] & (self.heights > self.best[self.unit] - _NEGLIGIBLE)]
        while len(edge):
            near = np.sort((edge + moves[:, None]).ravel(), kind="stable")
            near = near[np.diff(near, prepend=-1) != 0]
            new = near[self.keys[np.searchsorted(self.keys, near).clip(max=len(self.keys) - 1)] != near]
            edge = self._add(new) if len(new) else new
        return log_sums(self.unit, self.heights, self.count) - self.size * level * np.log(2)

    def cells(self, level: Ints) -> Cells:
        """Return each unit's rule at its `level`."""
        places, own = self._places(self.keys), level[self.unit]
        kept = ~(places % (1 << (_HALVINGS - own))[:, None]).any(axis=1)
        top = _largest(self.unit[kept], self.heights[kept], self.count)
        kept &= self.heights >= top[self.unit] - _NEGLIGIBLE - _MARGIN
        z = places[kept] / 2**_HALVINGS
        return Cells(self.unit[kept], self.terms.spread(z), _log_density(z) - self.size * own[kept] * np.log(2))


def _log_density(z: Floats) -> Floats:
    return -((z**2).sum(axis=1) + z.shape[1] * np.log(2 * np.pi)) / 2


def _rules_for_means(size: int) -> list[Callable[[], tuple[Floats, Floats]]]:
    def hermite(order: int) -> tuple[Floats, Floats]:
        z, weights = (np.array(list(product(own, repeat=size))) for own in np.polynomial.hermite_e.hermegauss(order))
        return z, weights.prod(axis=1)

    def points(count: int) -> tuple[Floats, Floats]:
        return ndtri(sobol_shares(size, count)), np.ones(count)

    if size > MOST_ON_GRID:
        return [partial(points, count) for count in _SOBOL_MEANS]
    return [*(partial(hermite, order) for order in _ORDERS), *(partial(_ball, h, 7.5, size) for h in _STEPS[size])]


def average(values: Integrand, terms: Terms, count: int, least: float = 1e-11) -> tuple[Cells, Floats]:
    """Find a rule for each unit's mean of `values`, [cell] or [cell, column]. Return it, and the values at its cells.

    An error of `least` is allowed in any mean.
    """
    units = np.arange(count)
    if not terms.used:
        cells = Cells(units, np.zeros((count, terms.total)), np.zeros(count))
        return cells, values(units, cells.z)
    rules, done, last = _rules_for_means(len(terms.used)), [], np.empty(0)
    tolerance = TOLERANCE if len(terms.used) <= MOST_ON_GRID else _SOBOL_TOLERANCE
    for rule in rules:
        z, weights = rule()
        cells = terms.for_all(units, z, weights)
        found = values(cells.unit, cells.z)
        table = found.reshape(len(units), len(z), -1)
        means, sizes = (weights @ own / weights.sum() for own in (table, np.abs(table)))
        settled = np.full(len(units), rule is rules[-1])
        if rule is not rules[0]:
            settled |= ~(np.abs(means - last) > tolerance * sizes + least).any(axis=1)
        done.append((*cells.take(settled.repeat(len(z))), found[settled.repeat(len(z))]))
        units, last = units[~settled], means[~settled]
        if not len(units):
            break
    *parts, found = map(np.concatenate, zip(*done, strict=True))
    order = np.argsort(parts[0], kind="stable")
    return Cells(*parts).take(order), found[order]


def means(cells: Cells, values: Floats) -> Floats:
    """Return each unit's weighted sum of `values` [cell]."""
    return np.bincount(cells.unit, np.exp(cells.log_weights) * values)
