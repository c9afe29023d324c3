"""This module tabulates the parts of the model, each on only the axes that it reads."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.dayplan.inputs.columns import Tangent
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels.arguments import (
    BASE,
    BY_TOUR,
    BY_ZONE,
    COMPONENTS_PER_STAY,
    PERSONAL,
    PERSONAL_WEIGHTS,
    RATE,
    SHARED,
    START,
    WANTS_FLOW,
    Flows,
    Gather,
)
from logsum.dayplan.kernels.features import COLUMN_COUNT, OF_STAY, StayTerms
from logsum.dayplan.sweep.layers import States
from logsum.dayplan.sweep.parts import Part, Parts

AXES = ("tour", "state", "step", "age", "zone")
Shape = tuple[int, ...]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """This is one part's table. Arrays are [profile, *AXES], of length 1 along what the part does not read."""

    part: Part
    examples: Ints  # [profile] a person who has it
    values: Floats  # [..., term]
    columns: Ints
    allowed: Bools | None  # for a condition
    undefined: Bools | None  # cells with a missing or infinite value, which count as 0, or as allowed

    @property
    def shape(self) -> Shape:
        return self.values.shape[:-1]

    def utility(self, coefficients: Floats) -> Floats:
        if self.allowed is not None:
            return np.where(self.allowed, 0.0, -np.inf)
        return (self.values.reshape(-1, len(self.columns)) @ coefficients[self.columns]).reshape(self.shape)


class Tabulator:
    """This knows the axes of every part, and where each component's shared and personal tables lie."""

    def __init__(self, region: Region, states: States, parts: Parts) -> None:
        self.region, self.states, self.parts = region, states, parts
        self.tangent = Tangent(region.spec.parameters, region.spec.parameters.theta)
        self.components = np.zeros((parts.component_count, 2, WANTS_FLOW + 1), np.int64)
        self.components[:, PERSONAL, BASE] = PERSONAL_WEIGHTS
        self.shapes: dict[tuple[int, int], Shape] = {}
        for part in parts.parts:
            key = part.component, SHARED if part.profile is None else PERSONAL
            self.shapes[key] = np.broadcast_shapes(self.shapes.get(key, ()), self.shape_of(part))
            self.components[(*key, WANTS_FLOW)] |= part.has_parameters
        if region.spec.tally:
            stays = COMPONENTS_PER_STAY * len(parts.timed)
            counted = (component for component in range(stays) if component % COMPONENTS_PER_STAY in (START, RATE))
            for component in (*counted, *range(stays, parts.component_count)):
                by_step = (1, 1, region.spec.day.steps, 1, 1)
                self.shapes[component, SHARED] = np.broadcast_shapes(self.shapes.get((component, SHARED), ()), by_step)
        for stay in range(len(region.spec.activities), len(parts.timed)):
            if not parts.rules.anchored[stay]:  # at landmarks, a first stay has a factor for each zone
                key, by_zone = (COMPONENTS_PER_STAY * stay + START, SHARED), (1, 1, 1, 1, len(region.zone_ids))
                self.shapes[key] = np.broadcast_shapes(self.shapes.get(key, ()), by_zone)
        self.sizes = [1, 1]  # the first cell of each holds the weight 1, for components without a table
        for (component, side), shape in self.shapes.items():
            self.components[component, side, BASE] += self.sizes[side]
            self.components[component, side, BY_TOUR : BY_ZONE + 1] = _strides(shape)
            self.sizes[side] += math.prod(shape)

    def shape_of(self, part: Part) -> Shape:
        region, steps = self.region, self.region.spec.day.steps
        ages = steps
        if part.activity is not None:
            longest = region.limits.max_steps[part.activity][region.limits.place[part.activity] >= 0]
            ages = min(steps, int(longest.max(initial=1)))
        sizes = (len(region.spec.tours), len(self.states), steps, ages, len(region.zone_ids))
        return tuple(size if axis in part.axes else 1 for axis, size in zip(AXES, sizes, strict=True))

    def bytes_per_profile(self, part: Part) -> int:
        return 8 * (2 * len(part.terms) * (1 + 2 * part.nonlinear) + 3) * math.prod(self.shape_of(part))

    @cached_property
    def shared_blocks(self) -> list[FeatureBlock]:
        return [self.tabulate(part, np.zeros(1, np.int64)) for part in self.parts.parts if part.profile is None]

    def tabulate(self, part: Part, examples: Ints, tangent: Tangent | None = None) -> FeatureBlock:
        """Tabulate a part. One that is not linear is taken at `tangent`, or else at the model file's values."""
        region, shape = self.region, (len(examples), *self.shape_of(part))
        profile, tour, state, step, age, zone = np.indices(shape, sparse=True)
        person, read = examples[profile], np.ones(1, bool)
        if part.activity is not None and region.spec.activities[part.activity].at:
            zone = region.limits.place[part.activity][person]
            read = zone >= 0 if part.profile is not None else region.limits.place[part.activity].max(keepdims=True) >= 0
        counts = self.states.counts[:, state]
        scope = Scope(region, person, step, part.per_step, zone=zone, age=age, tour=tour, counts=counts)
        features = [pair for term in part.terms for pair in (tangent or self.tangent).features(term, scope)]
        tables = [scope.value(part.condition)] if part.condition else [table for _, table in features]
        values = np.empty((*shape, len(tables)))
        for index, table in enumerate(tables):
            values[..., index] = np.where(read, table, 0.0)
        finite = np.isfinite(values)
        undefined = None if finite.all() else ~finite.all(axis=-1)
        if part.condition:
            return FeatureBlock(part, examples, values[..., :0], np.zeros(0, np.int64), values[..., 0] != 0, undefined)
        values[~finite] = 0.0
        return FeatureBlock(
            part, examples, values, np.array([column for column, _ in features], np.int64), None, undefined
        )

    def retabulated(self, blocks: list[FeatureBlock], tangent: Tangent) -> list[FeatureBlock]:
        """Return the blocks, with those that are not linear taken at `tangent`."""
        return [self.tabulate(b.part, b.examples, tangent) if b.part.nonlinear else b for b in blocks]

    def component_view(self, flat: Floats, component: int) -> Floats:
        """Return a component's shared table within an array of all of them."""
        shape, base = self.shapes[component, SHARED], self.components[component, SHARED, BASE]
        return flat[base : base + math.prod(shape)].reshape(1, *shape)

    def shared_utilities(self, blocks: list[FeatureBlock], coefficients: Floats) -> Floats:
        utilities = np.zeros(self.sizes[SHARED])
        for block in blocks:
            self.component_view(utilities, block.part.component)[...] += block.utility(coefficients)
        return utilities


class Tables:
    """This holds the blocks of a chunk, whose groups are represented by `persons`."""

    def __init__(self, tabulator: Tabulator, persons: Ints) -> None:
        self.tabulator, self.persons, self.shared = tabulator, persons, tabulator.shared_blocks
        self.personal: list[FeatureBlock] = []
        self.profiles: dict[Part, Ints] = {block.part: np.zeros(len(persons), np.int64) for block in self.shared}
        for part in sorted(tabulator.parts.parts, key=lambda part: not part.terms):
            if part.profile is not None:
                _, first, self.profiles[part] = np.unique(part.profile[persons], return_index=True, return_inverse=True)
                self.personal.append(tabulator.tabulate(part, persons[first]))
        self.starts = np.cumsum([0, *(math.prod(block.shape) for block in self.personal)])

    def at(self, tangent: Tangent, shared: list[FeatureBlock]) -> "Tables":
        """Return the same tables at other parameter values, where `shared` are the shared blocks there."""
        if not any(block.part.nonlinear for block in self.blocks):
            return self
        _ = self.gather  # made once, for all copies
        moved = copy.copy(self)
        moved.shared, moved.personal = shared, self.tabulator.retabulated(self.personal, tangent)
        vars(moved).pop("stay_terms", None)
        return moved

    @property
    def blocks(self) -> list[FeatureBlock]:
        return [*self.shared, *self.personal]

    @cached_property
    def gather(self) -> Gather:
        entries, bases = [np.zeros((0, 3), np.int64)], np.zeros((len(self.personal), len(self.persons)), np.int64)
        for index, block in enumerate(self.personal):
            component, cells = block.part.component, math.prod(block.shape[1:])
            sources = np.broadcast_to(
                np.arange(cells).reshape(block.shape[1:]), self.tabulator.shapes[component, PERSONAL]
            ).ravel()
            targets = self.tabulator.components[component, PERSONAL, BASE] + np.arange(len(sources))
            entries.append(np.column_stack([targets, sources, np.full(len(sources), index)]))
            bases[index] = self.starts[index] + cells * self.profiles[block.part]
        credited = sum(len(rows) for block, rows in zip(self.personal, entries[1:], strict=True) if block.part.terms)
        return Gather(np.concatenate(entries), credited, bases, self.tabulator.sizes[PERSONAL])

    def personal_utilities(self, coefficients: Floats) -> Floats:
        return np.concatenate([np.zeros(0), *(block.utility(coefficients).ravel() for block in self.personal)])

    def flow_through(self, block: FeatureBlock, flows: Flows) -> Floats:
        if block.part.profile is not None:
            start = self.starts[self.personal.index(block)]
            return flows.personal[start : start + math.prod(block.shape)].reshape(block.shape)
        unread = tuple(axis for axis, size in enumerate(block.shape) if size == 1)
        return self.tabulator.component_view(flows.shared, block.part.component).sum(axis=unread, keepdims=True)

    def add_expected(self, flows: Flows, features: Floats) -> None:
        for block in self.blocks:
            if block.part.has_parameters:
                sums = self.flow_through(block, flows).ravel() @ block.values.reshape(-1, len(block.columns))
                np.add.at(features, block.columns, sums)

    @property
    def _stay_blocks(self) -> list[FeatureBlock]:
        blocks = (block for block in self.blocks if block.part.terms and block.part.activity is not None)
        return sorted(blocks, key=lambda block: block.part.component // COMPONENTS_PER_STAY)

    def stay_utilities(self, coefficients: Floats) -> Floats:
        """Return the utility of each cell of `stay_terms`."""
        return np.concatenate([np.zeros(0), *(block.utility(coefficients).ravel() for block in self._stay_blocks)])

    @cached_property
    def stay_terms(self) -> StayTerms:
        blocks, cells, values, columns = self._stay_blocks, 0, 0, 0
        fields = np.zeros((len(blocks), COLUMN_COUNT + 1), np.int64)
        for row, block in zip(fields, blocks, strict=True):
            by_profile, *strides = _strides(block.shape)
            stay, kind = divmod(block.part.component, COMPONENTS_PER_STAY)
            row[:] = cells, *strides, by_profile, stay, kind, values, columns, len(block.columns)
            cells, values, columns = (
                cells + math.prod(block.shape),
                values + block.values.size,
                columns + len(block.columns),
            )
        return StayTerms(
            fields,
            np.searchsorted(fields[:, OF_STAY], np.arange(len(self.tabulator.parts.timed) + 1)),
            np.concatenate([np.zeros(0), *(block.values.ravel() for block in blocks)]),
            np.concatenate([np.zeros(0, np.int64), *(block.columns for block in blocks)]),
            np.array([self.profiles[block.part] for block in blocks], np.int64).reshape(len(blocks), len(self.persons)),
            self.tabulator.region.spec.day.steps,
        )
