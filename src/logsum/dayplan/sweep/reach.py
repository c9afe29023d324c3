"""This module finds which hours of which layers a batch of lanes can skip.

A layer is dead before its counts can have been reached, and once what remains to do can no longer be done.
These bounds use the clock alone and only ever keep too much, so skipping is exact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.dayplan.inputs.rules import ends_day
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import (
    COMPONENTS_PER_STAY,
    FIRST,
    FROM_HOME,
    LAST,
    PURPOSES,
    RATE,
    START,
    TOUR,
    Batch,
    Tree,
    Trellis,
)
from logsum.dayplan.sweep.blocks import Tables
from logsum.dayplan.sweep.landmarks import Landmarks

NEVER = 10_000  # later than any step


@dataclass(frozen=True)
class Reach:
    """This holds bounds for the groups of a chunk, which are the last axis."""

    zones: Ints  # [stay type]
    opens: Ints  # [stay type] the first step at which a stay can start
    closes: Ints
    longest: Ints
    permitted: Bools  # [state, stay type]
    first: Ints  # [state] the first departure
    last: Ints  # [state] the last arrival
    running: Bools  # [trip type]
    tail: Ints  # equal for groups of one user class whose tail states have the same values; -1 for who has none

    def likeness(self) -> list[Ints]:
        """Sort keys, the major one last, that put groups with the same dead layers side by side."""
        live, size = self.first <= self.last, self.first.shape[1]
        patterns = [number_alike(list(np.packbits(flags, axis=0)), size)[0] for flags in (self.running, live)]
        return [(self.last * live).sum(axis=0), (self.first * live).sum(axis=0), *patterns]


def find_reach(tables: Tables) -> Reach:
    tabulator, persons, rules = tables.tabulator, tables.persons, tables.tabulator.parts.rules
    spec, limits, states = tabulator.region.spec, tabulator.region.limits, tabulator.states
    steps, gap, stays = spec.day.steps, spec.day.shortest_trip, len(rules.activity_of)
    starts_day, own = np.arange(stays) >= len(spec.activities), np.ix_(rules.activity_of, persons)
    opens, closes = (
        np.repeat(np.where(starts_day, 0, step).astype(np.int16)[:, None], len(persons), 1)
        for step in (1 + gap, steps - 1)
    )
    running = np.ones((len(rules.trip_types), len(persons)), bool)
    for block in tables.blocks:
        if block.allowed is None:
            continue
        hours: Bools = np.broadcast_to(block.allowed.any(axis=(1, 2, 4, 5)), (block.shape[0], steps))
        stay, kind = divmod(block.part.component, COMPONENTS_PER_STAY)
        profiles = tables.profiles[block.part]
        if stay >= stays:
            running[block.part.component - tabulator.parts.first_trip_component] &= hours.any(axis=1)[profiles]
        elif kind in (START, RATE):
            opens[stay] = np.maximum(opens[stay], np.where(hours, np.arange(steps), NEVER).min(1)[profiles])
            closes[stay] = np.minimum(closes[stay], np.where(hours, np.arange(steps), -1).max(1)[profiles])

    shortest, counts = np.where(starts_day[:, None], 1, limits.min_steps[own]), states.counts.T[:, :, None]
    permitted = (counts[:, rules.activity_of] < limits.max_times[own]) & (opens <= closes)
    permitted[:, HOME], permitted[1:, starts_day] = True, False
    following = states.after[:, rules.activity_of]
    moves = [(state, stay, after) for (state, stay), after in np.ndenumerate(following) if after != state]
    first = np.full((len(states), len(persons)), NEVER, np.int16)
    first[0] = 0
    for state, stay, after in moves:
        begins = np.maximum(first[state] + gap * ~starts_day[stay], opens[stay])
        possible = permitted[state, stay] & (begins <= closes[stay])
        first[after] = np.minimum(first[after], np.where(possible, begins + shortest[stay], NEVER))
    complete: Bools = (counts >= limits.min_times[:, persons]).all(axis=1)
    last = np.where(complete, steps - 1, -1).astype(np.int16)
    for stay in np.flatnonzero(ends_day(spec)).tolist():
        last = np.maximum(last, np.where(complete[following[:, stay]] & permitted[:, stay], closes[stay], -1))
    for state, stay, after in reversed(moves):
        begins = np.minimum(last[after] - gap - shortest[stay], closes[stay])
        last[state] = np.maximum(last[state], np.where(permitted[state, stay] & (begins >= opens[stay]), begins, -1))
    dead = first > last
    first[dead], last[dead] = NEVER, -1
    ever: Bools = permitted.any(axis=0)
    return Reach(
        zones=np.maximum(limits.place[own], 0),
        opens=np.where(ever, opens, NEVER),
        closes=np.where(ever, closes, -1),
        longest=np.where(ever, np.minimum(limits.max_steps[own], steps), 1),
        permitted=permitted & ~dead[:, None],
        first=first,
        last=last,
        running=running,
        tail=np.where(dead[states.tail :].all(axis=0), -1, _tail_kinds(tables, permitted[states.tail :].any(axis=0))),
    )


def _tail_kinds(tables: Tables, permitted: Bools) -> Ints:
    """Number the groups by their rest of the day. Only stays that are `permitted` [stay type, group] count."""
    region, activity_of = tables.tabulator.region, tables.tabulator.parts.rules.activity_of
    traits = list(np.where(permitted, region.limits.place[np.ix_(activity_of, tables.persons)], -2))
    for block in tables.personal:
        stay = block.part.component // COMPONENTS_PER_STAY
        traits.append(np.where(permitted[stay] if stay < len(permitted) else True, tables.profiles[block.part], -1))
    return number_alike(traits, len(tables.persons))[0]


def make_batches(
    reach: Reach, day: Trellis, tree: Tree | None, lanes: Ints, landmarks: Landmarks | None = None
) -> list[Batch]:
    """Make the batches. `lanes` holds the group in each [batch, lane]."""

    def by_batch(values: Ints) -> Any:
        return np.moveaxis(values[..., lanes], -2, 0)

    def by_layer(values: Ints) -> Ints:
        return np.repeat(values, day.tours, axis=1)

    running, states, tours = by_batch(reach.running).any(axis=-1), len(reach.first), np.arange(day.tours)
    on_tour = day.trip_types[:, TOUR, None] == tours
    used = np.tile((running & (day.trip_types[:, FROM_HOME] > 0)) @ on_tour | (tours == 0), states)
    first = np.where(used, by_layer(by_batch(reach.first).min(axis=-1)), NEVER).astype(np.int64)
    last = np.where(used, by_layer(by_batch(reach.last).max(axis=-1)), -1).astype(np.int64)

    longest = by_batch(reach.longest).max(axis=-1).astype(np.int64)
    until = np.where(day.ends_day, day.steps - 1, last[:, day.target] - 1 - day.shortest)
    opens = np.maximum(by_batch(reach.opens).min(axis=-1)[:, None], first[..., None])
    closes = np.minimum(np.minimum(by_batch(reach.closes).max(axis=-1)[:, None], last[..., None]), until)
    until = np.minimum(until, closes + longest[:, None] - 1)
    active = by_layer(by_batch(reach.permitted).any(axis=-1)) & (np.tile(tours == 0, states)[:, None] | ~day.starts_day)
    opens[..., HOME], closes[..., HOME], until[..., HOME] = first, last, last
    opens[~active | (opens > closes)] = NEVER

    arrivals = _arrival_windows(day, opens, closes)
    ends = arrivals[..., 1].reshape(len(lanes), states, day.tours, -1)
    live = np.where(running[:, None], ends[:, :, day.trip_types[:, TOUR], day.trip_types[:, PURPOSES]], -1)
    if tree:
        live = np.pad(live, ((0, 0), (0, 0), (0, len(tree.nodes) - len(day.trip_types))))
        for node in range(len(day.trip_types), len(tree.nodes)):
            live[..., node] = live[..., tree.children[tree.nodes[node, FIRST] : tree.nodes[node, LAST]]].max(axis=-1)

    zones = by_batch(reach.zones).astype(np.int64)
    zones = zones if landmarks is None else landmarks.places(zones)
    anchors, flexible = np.zeros((len(lanes), 2, day.zones + 1), bool), np.full_like(first, NEVER)
    anchors[np.arange(len(lanes))[:, None, None], 0, zones[:, day.anchored]] = anchors[:, 1] = True
    for stay in np.flatnonzero(~day.anchored).tolist():
        for tour in tours.tolist() if day.starts_day[stay] else [0]:
            np.minimum.at(flexible.T, day.target[:, stay] + tour, opens[..., stay].T + 1)
    windows = np.stack([first, last], -1), np.stack([opens, closes, until], -1), arrivals
    fields = (lanes, zones, *windows, longest, running, live, anchors, flexible)
    layers, own = len(day.target), np.tile(np.arange(lanes.shape[1]), (2, 1))
    return [Batch._make((*row, 0, layers, own)) for row in zip(*map(np.ascontiguousarray, fields), strict=True)]


def _arrival_windows(day: Trellis, opens: Ints, closes: Ints) -> Ints:
    """Return, by [batch, layer, arrival set], the first and last step at which a stay in that set can begin."""
    windows = np.full((*opens.shape[:2], len(day.arrivals), 2), (NEVER, -1))
    closes = np.where(opens <= closes, closes, -1)
    for tour, index in {(own[TOUR], own[PURPOSES]) for own in day.trip_types.tolist()}:
        own = (slice(None), slice(tour, None, day.tours))
        windows[(*own, index, 0)] = np.maximum(opens[own][..., day.serves[index]].min(axis=-1), 1)
        windows[(*own, index, 1)] = closes[own][..., day.serves[index]].max(axis=-1)
    return windows
