"""This module divides persons into neighbourhoods, and draws the landmarks of each.

A larger neighbourhood has more anchors, which makes every person's sweep longer. A smaller one spends more of its time
on making links, and leaves lanes empty. So the persons are halved, as in a k-d tree, for as long as that saves time.

A zone's chance of being drawn follows the root mean square of its share in the trips from the anchors, which makes the
variance of the sums over destinations small. The draw is systematic along a path through the zones, which spreads it.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from logsum.core.arrays import Floats, Ints
from logsum.core.streams import open_stream, uniform
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.sweep.engine import Engine
from logsum.dayplan.sweep.landmarks import Landmarks, Neighbourhoods, anchors_of
from logsum.dayplan.sweep.positions import zone_positions
from logsum.dayplan.sweep.schedule import cheapest_width, widths_at

_AXES = 3
_LINEAR_ZONES = 200  # a sweep's time goes as zones * (zones + this)
_LINK_LANES, _FIXED_COST = 8, 2e5  # making a neighbourhood's links costs as much as so many lanes, and this
_FLOOR = 0.1  # of the landmarks are drawn wherever the anchors lie


def sweep_cost(zones: int, lanes: float) -> float:
    """Return a number in proportion to the time of a sweep."""
    return zones * (zones + _LINEAR_ZONES) * float(lanes)


class Surveyor:
    """This makes neighbourhoods for a model's `persons`, at the parameter `values`.

    `visited` is [person, zone], and flags the zones that a person's landmarks must hold beside their anchors.
    """

    def __init__(self, engine: Engine, persons: Ints, values: Mapping[str, float], visited: csr_array | None) -> None:
        self.engine, self.values, self.zone_count = engine, dict(values), engine.day.zones
        # A batch holds one user class. Classes of a mixture may group persons otherwise, and must agree on diaries.
        is_own = (np.bincount(engine.user_class) >= engine.widest) & (visited is None or not engine.region.spec.mixture)
        self.segments = np.where(is_own[engine.user_class], engine.user_class, -1)[engine.group_of]
        keys = np.vstack([self.segments[persons], anchors_of(engine.region, persons)])
        combination, first = number_alike(list(keys), len(persons))
        order = np.lexsort(keys[:, first])  # so that the order of the persons does not matter
        self.keys, combination = keys[:, first[order]], np.argsort(order)[combination]
        self.anchors, self.persons = self.keys[1:], np.bincount(combination)
        self.groups = np.bincount(combination[np.unique(engine.group_of[persons], return_index=True)[1]])
        self.visited = None
        if visited is not None:
            members = csr_array((np.ones(len(persons)), (combination, persons)), (len(first), len(engine.group_of)))
            self.visited = members @ visited
        self.rare_classes = int(np.count_nonzero(~is_own))
        self.link_share = 1.0  # how often links are made, for each backward sweep or work that takes as long
        self._widths = widths_at(engine, engine.widest)
        self.cost = 0.0  # of a sweep at the latest neighbourhoods
        self._parts: list[Ints] = []  # the combinations in each of those

    @cached_property
    def _positions(self) -> Floats:
        positions = zone_positions(self.engine.region, self.engine.parts.rules)
        positions -= positions.mean(axis=0)
        return positions @ np.linalg.svd(positions, full_matrices=False)[2][:_AXES].T

    @cached_property
    def _path(self) -> Ints:
        """Return the zones in an order that keeps near ones together."""

        def ordered(zones: Ints) -> Iterator[Ints]:
            if len(zones) <= 2:
                yield zones
                return
            for half in _halves(self._positions[zones], np.ones(len(zones), int)):
                yield from ordered(zones[half])

        return np.concatenate(list(ordered(np.arange(self.zone_count))))

    @cached_property
    def _squared_shares(self) -> Floats:
        """Return the squared shares [origin, destination], summed over the modes."""
        squares = np.zeros((self.zone_count,) * 2, np.float32)
        for origins, shares in self.engine.expansion(tuple(self.values.items())).shares():
            squares[origins] = sum(np.square(own) for own in shares)
        return squares

    def _certain(self, rows: Ints) -> Floats:
        """Return the number of these combinations' persons who have each zone as an anchor, or visit it."""
        counts = np.bincount(
            self.anchors[:, rows].ravel() + 1, np.tile(self.persons[rows], len(self.anchors)), self.zone_count + 1
        )[1:]
        return counts if self.visited is None else counts + self.visited[rows].sum(axis=0)

    def _price(self, own_zones: float, count: int, groups: int, classes: int = 1) -> float:
        """Return the cost of a neighbourhood. Its groups' user classes are taken to be equally large."""
        each, classes = -(-groups // classes), min(classes, groups)
        lanes = cheapest_width([each], self._widths)[0] * classes
        zones = min(int(own_zones) + count, self.zone_count)
        return sweep_cost(zones, lanes + self.link_share * _LINK_LANES) + self.link_share * _FIXED_COST

    def _cost(self, rows: Ints, count: int) -> float:
        classes = self.rare_classes if self.keys[0, rows[0]] < 0 else 1
        return self._price(int(np.count_nonzero(self._certain(rows))), count, int(self.groups[rows].sum()), classes)

    def _divided(self, rows: Ints, cost: float, count: int) -> tuple[list[Ints], float]:
        """Return the cheapest division that halving finds, and its cost."""
        if len(rows) == 1:
            return [rows], cost
        groups, own = int(self.groups[rows].sum()), np.count_nonzero(self._certain(rows))
        unit = next((width for width in self._widths if width < groups), 1)
        points = np.hstack([self._positions[zones] for zones in self.anchors[:, rows]])
        halves = [rows[half] for half in _halves(points, self.groups[rows], unit)]
        costs = [self._cost(half, count) for half in halves]
        # It takes several halvings to gain anything while the anchors cover most zones, or by narrower batches.
        crowded = 2 * own > self.zone_count - count and groups > self.engine.widest
        narrower = (
            1 < unit < self.engine.widest and groups / unit * self._price(own * unit / groups, count, unit) < cost
        )
        if sum(costs) >= cost and not (crowded or narrower):
            return [rows], cost
        (first, one), (second, other) = (self._divided(*pair, count) for pair in zip(halves, costs, strict=True))
        return (first + second, one + other) if one + other < cost else ([rows], cost)

    def neighbourhoods(self, count: int, seed: int) -> Neighbourhoods:
        """Return neighbourhoods that each draw `count` landmarks, beside the zones that they must have."""
        kinds = number_alike([self.keys[0], *(self.anchors < 0)], len(self.persons))[0]
        parts = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
        divisions = [self._divided(rows, self._cost(rows, count), count) for rows in parts]
        self._parts, self.cost = [rows for own, _ in divisions for rows in own], sum(cost for _, cost in divisions)
        neighbourhood = np.empty(len(kinds), np.int64)
        for index, rows in enumerate(self._parts):
            neighbourhood[rows] = index
        landmarks = [self._draw(rows, count, seed) for rows in self._parts]
        region, combinations = self.engine.region, pd.MultiIndex.from_arrays(list(self.keys))
        segments = pd.Series(self.segments, region.person_ids)
        return Neighbourhoods(pd.Index(region.zone_ids), segments, combinations, neighbourhood, landmarks)

    def redrawn(self, latest: Neighbourhoods, some: Ints, count: int, seed: int) -> Neighbourhoods:
        """Return the latest neighbourhoods, with other landmarks for `some` of them."""
        new = {index: self._draw(self._parts[index], count, seed) for index in some.tolist()}
        return replace(latest, landmarks=[new.get(index, own) for index, own in enumerate(latest.landmarks)])

    def _draw(self, rows: Ints, count: int, seed: int) -> Landmarks:
        # It depends on the anchors, and not on the neighbourhood's number, which follows the order of the persons.
        key = np.array([zlib.crc32(self.anchors[:, rows].tobytes())], np.uint64)
        start = uniform(open_stream(key, np.uint64(seed)), 0)
        counts = self._certain(rows)
        certain, chances = np.flatnonzero(counts), np.ones(self.zone_count)
        if len(others := self._path[counts[self._path] == 0]) > count:
            near = np.sqrt(counts[certain] @ self._squared_shares[certain])[others]
            anywhere = np.sqrt(self.engine.expansion(tuple(self.values.items())).sizes[others])
            chances[others] = _capped(
                (1 - _FLOOR) * near / (near.sum() or 1) + _FLOOR * anywhere / anywhere.sum(), count
            )
        drawn = others[np.diff(np.floor(start + np.cumsum(chances[others])), prepend=0) > 0]
        zones = np.union1d(drawn, np.flatnonzero(chances == 1))
        return Landmarks(zones, chances[zones], self.values)


def _halves(points: Floats, weights: Ints, unit: int = 1) -> list[Ints]:
    """Split the rows near the median of the column that varies most, so that the first half has whole units."""
    order = np.lexsort(points[:, points.var(axis=0).argsort()].T)
    below = np.cumsum(weights[order])
    wanted = below[-1] / 2 if below[-1] <= unit else unit * (-(-below[-1] // unit) // 2)
    return np.split(order, [np.clip(np.searchsorted(below, wanted, "right"), 1, len(order) - 1)])


def _capped(sizes: Floats, count: int) -> Floats:
    """Return chances of at most 1 that sum to `count`, and are otherwise proportional to the sizes."""
    falling = np.sort(sizes)[::-1]
    return np.minimum(sizes * ((count - np.arange(count)) / np.cumsum(falling[::-1])[::-1][:count]).max(), 1.0)
