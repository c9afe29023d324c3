"""A state holds the counts of stays, as far as some limit or formula can tell them apart."""

import math
from dataclasses import dataclass

import numpy as np

from logsum.core.arrays import Ints
from logsum.core.errors import InputError
from logsum.core.formula.tree import variables
from logsum.core.limits import MOST_LAYERS, MOST_STATES
from logsum.dayplan.inputs.region import Region
from logsum.dayplan.inputs.rules import has_own_loop


@dataclass(frozen=True)
class States:
    """This numbers the states, so that a stay never leads to a lower one."""

    counts: Ints  # [activity, state]; the highest count of an activity stands for that many or more
    after: Ints  # [state, activity] once a stay has ended
    tail: int  # from this state on, one activity with `at` is over for the day; past the end if there is none

    def __len__(self) -> int:
        return len(self.after)


def most_stays(region: Region) -> int:
    """Bound the stays away from home in a day. Each takes a step, and so may the trips and two stays at home."""
    spec = region.spec
    open_ended = any(a.starts_day is not None or a.ends_day is not None for a in spec.activities)
    gap = spec.day.shortest_trip
    return max(spec.day.steps - 2 - gap, 0) // (1 + gap) + 2 * open_ended


def count_states(region: Region) -> States:
    read = set(variables(*(node for _, node in region.spec.formulas())))
    limits, fit, sizes = region.limits, most_stays(region), []
    for index, activity in enumerate(region.spec.activities):
        possible = limits.place[index] >= 0
        least, most = limits.min_times[index][possible], limits.max_times[index][possible]
        told_apart = [int(f"done.{activity.name}" in read), least[least <= fit].max(initial=0)]
        told_apart += [min(most.max(initial=0), fit)] * (f"count.{activity.name}" in read)
        sizes.append(1 + int(max(*told_apart, most[most < fit].max(initial=0))))
    if math.prod(sizes) > (allowed := min(MOST_STATES, MOST_LAYERS // len(region.spec.tours))):
        counted = [f"{a.name} ({size})" for a, size in zip(region.spec.activities, sizes, strict=True) if size > 1]
        raise InputError(
            f"min_times, max_times, done.* and count.* tell {math.prod(sizes):,} combinations of counts apart, and "
            f"the most is {allowed:,}. They come from {', '.join(counted)}. "
            "Leave out the limits that hardly ever bind."
        )
    # Of the anchored activities that a count can close to everyone, the commonest is the leading digit of the state.
    # The tail is entered through a plane of all zones, which loops of that activity and nests would not allow.
    shareable = ~has_own_loop(region) & (region.spec.nests is None)
    closing = [
        int((limits.place[index] >= 0).sum())
        if activity.at
        and shareable[index]
        and sizes[index] > 1
        and (limits.max_times[index][limits.place[index] >= 0] < sizes[index]).all()
        else 0
        for index, activity in enumerate(region.spec.activities)
    ]
    digits = np.argsort(np.negative(closing), kind="stable")
    shape = [sizes[index] for index in digits]
    counts = np.indices(shape).reshape(len(shape), -1)
    after = np.ravel_multi_index(tuple(counts[:, :, None] + np.eye(len(shape), dtype=int)[:, None]), shape, mode="clip")
    tail = len(after) - (len(after) // shape[0] if any(closing) else 0)
    return States(counts[np.argsort(digits)], np.ascontiguousarray(after[:, np.argsort(digits)]), tail)
