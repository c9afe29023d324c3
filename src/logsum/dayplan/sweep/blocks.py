"""The parts of the model as tables of numbers, each on only the axes it reads."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logsum.core.arrays import Bools, Floats, Ints
from logsum.dayplan.inputs.columns import columns_of
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.scope import Scope
from logsum.dayplan.kernels import features as feature_kernel
from logsum.dayplan.kernels.arguments import (
    BASE,
    BY_TOUR,
    BY_ZONE,
    COMPONENTS_PER_ACTIVITY,
    PERSONAL,
    PERSONAL_WEIGHTS,
    RATE,
    SHARED,
    START,
    WANTS_FLOW,
    Flows,
    Gather,
)
from logsum.dayplan.sweep.layers import States
from logsum.dayplan.sweep.parts import Part, Parts

AXES = ("tour", "state", "step", "age", "zone")
Shape = tuple[int, ...]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape)]


@dataclass(frozen=True, eq=False)
class Block:
    """A part on its tabulator. Arrays are [profile, *AXES], of length 1 along what the part does not read."""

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
    """The axes of every part, and where each component's shared and personal tables lie."""

    def __init__(self, region: Region, states: States, parts: Parts) -> None:
        self.region, self.states, self.parts = region, states, parts
        self.components = np.zeros((parts.component_count, 2, WANTS_FLOW + 1), np.int64)
        self.components[:, PERSONAL, BASE] = PERSONAL_WEIGHTS
        self.shapes: dict[tuple[int, int], Shape] = {}
        for part in parts.parts:
            key = part.component, SHARED if part.profile is None else PERSONAL
            self.shapes[key] = np.broadcast_shapes(self.shapes.get(key, ()), self.shape_of(part))
            self.components[(*key, WANTS_FLOW)] |= any(term.parameter for term in part.terms)
        if region.spec.tally:
            stays = COMPONENTS_PER_ACTIVITY * len(parts.timed)
            counted = (component for component in range(stays) if component % COMPONENTS_PER_ACTIVITY in (START, RATE))
            for component in (*counted, *range(stays + 1, parts.component_count)):
                by_step = (1, 1, region.spec.day.steps, 1, 1)
                self.shapes[component, SHARED] = np.broadcast_shapes(self.shapes.get((component, SHARED), ()), by_step)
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
        return 8 * (2 * len(part.terms) + 3) * math.prod(self.shape_of(part))

    @cached_property
    def shared_blocks(self) -> list[Block]:
        return [self.tabulate(part, np.zeros(1, np.int64)) for part in self.parts.parts if part.profile is None]

    def tabulate(self, part: Part, examples: Ints) -> Block:
        region, shape = self.region, (len(examples), *self.shape_of(part))
        profile, tour, state, step, age, zone = np.indices(shape, sparse=True)
        person, read = examples[profile], np.ones(1, bool)
        if part.activity is not None and region.spec.activities[part.activity].at:
            zone = region.limits.place[part.activity][person]
            read = zone >= 0 if part.profile is not None else region.limits.place[part.activity].max(keepdims=True) >= 0
        counts = self.states.counts[:, state]
        scope = Scope(region, person, step, part.per_step, zone=zone, age=age, tour=tour, counts=counts)
        values = np.empty((*shape, len(part.nodes)))
        for index, node in enumerate(part.nodes):
            values[..., index] = np.where(read, scope.value(node), 0.0)
        finite = np.isfinite(values)
        undefined = None if finite.all() else ~finite.all(axis=-1)
        if part.condition:
            return Block(part, examples, values[..., :0], np.zeros(0, np.int64), values[..., 0] != 0, undefined)
        values[~finite] = 0.0
        return Block(part, examples, values, columns_of(part.terms, region.spec.parameters), None, undefined)

    def component_view(self, flat: Floats, component: int) -> Floats:
        """A component's shared table within an array of all of them."""
        shape, base = self.shapes[component, SHARED], self.components[component, SHARED, BASE]
        return flat[base : base + math.prod(shape)].reshape(1, *shape)

    def shared_utilities(self, coefficients: Floats) -> Floats:
        utilities = np.zeros(self.sizes[SHARED])
        for block in self.shared_blocks:
            self.component_view(utilities, block.part.component)[...] += block.utility(coefficients)
        return utilities


class Tables:
    """The blocks of a chunk, whose groups are represented by `persons`."""

    def __init__(self, tabulator: Tabulator, persons: Ints) -> None:
        self.tabulator, self.persons = tabulator, persons
        self.personal: list[Block] = []
        self.profiles: dict[Block, Ints] = {
            block: np.zeros(len(persons), np.int64) for block in tabulator.shared_blocks
        }
        for part in sorted(tabulator.parts.parts, key=lambda part: not part.terms):
            if part.profile is not None:
                _, first, profiles = np.unique(part.profile[persons], return_index=True, return_inverse=True)
                self.personal.append(tabulator.tabulate(part, persons[first]))
                self.profiles[self.personal[-1]] = profiles
        self.starts = np.cumsum([0, *(math.prod(block.shape) for block in self.personal)])

    @property
    def blocks(self) -> list[Block]:
        return [*self.tabulator.shared_blocks, *self.personal]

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
            bases[index] = self.starts[index] + cells * self.profiles[block]
        credited = sum(len(rows) for block, rows in zip(self.personal, entries[1:], strict=True) if block.part.terms)
        return Gather(np.concatenate(entries), credited, bases, self.tabulator.sizes[PERSONAL])

    def personal_utilities(self, coefficients: Floats) -> Floats:
        return np.concatenate([np.zeros(0), *(block.utility(coefficients).ravel() for block in self.personal)])

    def flow_through(self, block: Block, flows: Flows) -> Floats:
        if block.part.profile is not None:
            start = self.starts[self.personal.index(block)]
            return flows.personal[start : start + math.prod(block.shape)].reshape(block.shape)
        unread = tuple(axis for axis, size in enumerate(block.shape) if size == 1)
        return self.tabulator.component_view(flows.shared, block.part.component).sum(axis=unread, keepdims=True)

    def add_expected(self, flows: Flows, features: Floats) -> None:
        for block in self.blocks:
            if any(term.parameter for term in block.part.terms):
                sums = self.flow_through(block, flows).ravel() @ block.values.reshape(-1, len(block.columns))
                np.add.at(features, block.columns, sums)

    @cached_property
    def stay_terms(self) -> feature_kernel.StayTerms:
        blocks = [block for block in self.blocks if block.part.terms and block.part.activity is not None]
        fields = np.zeros((len(blocks), feature_kernel.COLUMN_COUNT + 1), np.int64)
        values = columns = 0
        for row, block in zip(fields, blocks, strict=True):
            by_profile, *strides = _strides(block.values.shape)[:-1]
            activity = block.part.component // COMPONENTS_PER_ACTIVITY
            row[:] = values, *strides, by_profile, activity, block.part.per_step, columns, len(block.columns)
            values, columns = values + block.values.size, columns + len(block.columns)
        return feature_kernel.StayTerms(
            fields,
            np.concatenate([np.zeros(0), *(block.values.ravel() for block in blocks)]),
            np.concatenate([np.zeros(0, np.int64), *(block.columns for block in blocks)]),
            np.array([self.profiles[block] for block in blocks], np.int64).reshape(len(blocks), len(self.persons)),
        )
