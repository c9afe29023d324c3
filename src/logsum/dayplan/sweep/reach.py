"""Which hours of which layers a batch of lanes can skip.

A layer is dead before its counts can have been reached, and once what remains to do can no longer be done.
These bounds use the clock alone and only ever keep too much, so skipping is exact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from logsum.core.arrays import Bools, Ints
from logsum.dayplan.inputs.scope import number_alike
from logsum.dayplan.inputs.spec import HOME
from logsum.dayplan.kernels.arguments import COMPONENTS_PER_ACTIVITY, FROM_HOME, RATE, START, TOUR, Batch, Trellis
from logsum.dayplan.sweep.blocks import Tables

NEVER = 10_000  # later than any step


@dataclass(frozen=True)
class Reach:
    """Bounds for the groups of a chunk, which are the last axis."""

    zones: Ints  # [activity]
    opens: Ints  # [activity] the first step at which a stay can start
    closes: Ints
    longest: Ints
    permitted: Bools  # [state, activity]
    first: Ints  # [state] the first departure
    last: Ints  # [state] the last arrival
    running: Bools  # [trip_type]
    tail: Ints  # equal for groups of one user_class whose tail states have the same values; -1 for who has none

    def likeness(self) -> list[Ints]:
        """Sort keys, the major one last, that put groups with the same dead layers side by side."""
        live, size = self.first <= self.last, self.first.shape[1]
        patterns = [number_alike(list(np.packbits(flags, axis=0)), size)[0] for flags in (self.running, live)]
        return [(self.last * live).sum(axis=0), (self.first * live).sum(axis=0), *patterns]


def find_reach(tables: Tables) -> Reach:
    tabulator, persons = tables.tabulator, tables.persons
    limits, states, steps = tabulator.region.limits, tabulator.states, tabulator.region.spec.day.steps
    activities = len(tabulator.parts.timed)
    opens = np.full((activities, len(persons)), 2, np.int16)
    closes = np.full_like(opens, steps - 1)
    running = np.ones((len(tabulator.parts.trip_types), len(persons)), bool)
    for block in tables.blocks:
        if block.allowed is None:
            continue
        hours: Bools = np.broadcast_to(block.allowed.any(axis=(1, 2, 4, 5)), (block.shape[0], steps))
        activity, kind = divmod(block.part.component, COMPONENTS_PER_ACTIVITY)
        profiles = tables.profiles[block]
        if (trip_type := block.part.component - COMPONENTS_PER_ACTIVITY * activities - 1) >= 0:
            running[trip_type] &= hours.any(axis=1)[profiles]
        elif activity < activities and kind in (START, RATE):
            opens[activity] = np.maximum(opens[activity], np.where(hours, np.arange(steps), NEVER).min(1)[profiles])
            closes[activity] = np.minimum(closes[activity], np.where(hours, np.arange(steps), -1).max(1)[profiles])

    shortest, counts = limits.min_steps[:, persons], states.counts.T[:, :, None]
    permitted = (counts < limits.max_times[:, persons]) & (opens <= closes)
    permitted[:, HOME] = True
    moves = [(s, a, after) for (s, a), after in np.ndenumerate(states.after) if after != s]
    first = np.full((len(states), len(persons)), NEVER, np.int16)
    first[0] = 0
    for state, a, after in moves:
        begins = np.maximum(first[state] + 1, opens[a])
        possible = permitted[state, a] & (begins <= closes[a])
        first[after] = np.minimum(first[after], np.where(possible, begins + shortest[a], NEVER))
    last = np.where((counts >= limits.min_times[:, persons]).all(axis=1), steps - 1, -1).astype(np.int16)
    for state, a, after in reversed(moves):
        begins = np.minimum(last[after] - 1 - shortest[a], closes[a])
        last[state] = np.maximum(last[state], np.where(permitted[state, a] & (begins >= opens[a]), begins, -1))
    dead = first > last
    first[dead], last[dead] = NEVER, -1
    ever: Bools = permitted.any(axis=0)
    return Reach(
        zones=np.maximum(limits.place[:, persons], 0),
        opens=np.where(ever, opens, NEVER),
        closes=np.where(ever, closes, -1),
        longest=np.where(ever, np.minimum(limits.max_steps[:, persons], steps), 1),
        permitted=permitted & ~dead[:, None],
        first=first,
        last=last,
        running=running,
        tail=np.where(dead[states.tail :].all(axis=0), -1, _tail_kinds(tables, permitted[states.tail :].any(axis=0))),
    )


def _tail_kinds(tables: Tables, permitted: Bools) -> Ints:
    """`permitted` is [activity, group]. What a group can no longer do does not tell it apart."""
    traits = list(np.where(permitted, tables.tabulator.region.limits.place[:, tables.persons], -2))
    for block in tables.personal:
        activity = block.part.component // COMPONENTS_PER_ACTIVITY
        traits.append(np.where(permitted[activity] if activity < len(permitted) else True, tables.profiles[block], -1))
    return number_alike(traits, len(tables.persons))[0]


def make_batches(reach: Reach, day: Trellis, lanes: Ints) -> list[Batch]:
    """`lanes` is [batch, lane]: the group in each."""

    def by_batch(values: Ints) -> Any:
        return np.moveaxis(values[..., lanes], -2, 0)

    def by_layer(values: Ints) -> Ints:
        return np.repeat(values, day.tours, axis=1)

    running = by_batch(reach.running).any(axis=-1)
    used = (running & (day.trip_types[:, FROM_HOME] > 0)) @ (day.trip_types[:, TOUR, None] == np.arange(day.tours)) | (
        np.arange(day.tours) == 0
    )
    used = np.tile(used, len(reach.first))
    first = np.where(used, by_layer(by_batch(reach.first).min(axis=-1)), NEVER).astype(np.int64)
    last = np.where(used, by_layer(by_batch(reach.last).max(axis=-1)), -1).astype(np.int64)

    longest = by_batch(reach.longest).max(axis=-1).astype(np.int64)
    until = last[:, day.target] - 2
    opens = np.maximum(by_batch(reach.opens).min(axis=-1)[:, None], first[..., None])
    closes = np.minimum(np.minimum(by_batch(reach.closes).max(axis=-1)[:, None], last[..., None]), until)
    until = np.minimum(until, closes + longest[:, None] - 1)
    active = by_layer(by_batch(reach.permitted).any(axis=-1))
    opens[..., HOME], closes[..., HOME], until[..., HOME] = first, last, last
    opens[~active | (opens > closes)] = NEVER
    zones = by_batch(reach.zones).astype(np.int64)
    pins, flexible = np.zeros((len(lanes), 2, day.zones + 1), bool), np.full_like(first, NEVER)
    pins[np.arange(len(lanes))[:, None, None], 0, zones[:, day.anchored]] = pins[:, 1] = True
    for activity in np.flatnonzero(~day.anchored):
        np.minimum.at(flexible.T, day.target[:, activity], opens[..., activity].T + 1)
    windows = np.stack([first, last], -1), np.stack([opens, closes, until], -1)
    fields = (lanes, zones, *windows, longest, running, pins, flexible)
    layers, own = len(day.target), np.tile(np.arange(lanes.shape[1]), (2, 1))
    return [Batch._make((*row, 0, layers, own)) for row in zip(*map(np.ascontiguousarray, fields), strict=True)]
