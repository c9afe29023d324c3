"""These kernels compute the equations in `expectimax`.

A level is a node's distance from the root, and its depth is the number of plies left.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from logsum.core.arrays import Array, Floats
from logsum.core.errors import InputError
from logsum.run.compile import inline, routine
from logsum.search.game import FLOAT, INT, INTS, SCORE, SIGNATURES
from logsum.search.native import caller

# A game's functions are held by address, which is 0 for those that it lacks.
_WHOLE = [*SIGNATURES, "expand", "work", "prior_work", "room", "may_grow", "generation", "visit"]
CONTROL = np.dtype([*((name, np.int64) for name in _WHOLE), ("end_value", float)])
CUT = np.dtype([*((name, np.int64) for name in ("width", "plies", "score", "weight_count")), ("gap", float)])
# A row of the table is a state, then these. Tags and visits are counters, so neither needs clearing.
TAG, VALUE, VISIT, EXTRA = 0, 1, 2, 3
DEPTH_BITS, WORK_BITS = 8, 28
FULL = "the table is full"


class SearchTree(NamedTuple):
    control: Any
    cuts: Array  # by depth
    weights: Floats
    actions: Array  # by level, as are the next five
    values: Floats
    after: Array
    points: Floats
    over: Array
    onward: Floats
    table: Array
    slots: Array  # the rows that a direct-mapped cache would hold, or empty to count as if nothing were evicted
    memory: Array


TREE = types.NamedTuple(
    [
        from_dtype(CONTROL), from_dtype(CUT)[::1], FLOAT[:, ::1], INT[:, ::1], FLOAT[:, ::1], INT[:, :, ::1],
        FLOAT[:, ::1], types.boolean[:, ::1], FLOAT[:, ::1], INT[:, ::1], types.int32[::1], INTS,
    ],
    SearchTree,
)  # fmt: skip
EXPAND = INT(INTS, INT, INT, INT, TREE)
_actions, _seed, _step, _move, _leaf, _leaves = map(caller, SIGNATURES.values())
_score, _expand = caller(SCORE), caller(EXPAND)


@inline
def _hash(state: Array, depth: int) -> Any:
    bits = np.uint64(depth) * np.uint64(0x94D049BB133111EB)
    for word in state:
        bits = (bits ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return np.int64((bits * np.uint64(0xBF58476D1CE4E5B9)) >> np.uint64(32))


@inline
def _find(state: Array, depth: int, bits: int, table: Array, control: Any) -> int:
    """Return the row of a node, which is made if it is new, or -1 if there is no room for it."""
    size, last, tag = len(state), len(table) - 1, control.generation << DEPTH_BITS | depth
    row = bits & last
    while table[row, size + TAG] >> DEPTH_BITS == control.generation:
        differ = table[row, size + TAG] ^ tag
        for word in range(size):
            differ |= table[row, word] ^ state[word]
        if not differ:
            return row
        row = (row + 1) & last
    if not control.room:
        if control.may_grow:
            raise MemoryError(FULL)
        return -1
    control.room -= 1
    for word in range(size):
        table[row, word] = state[word]
    table[row, size + TAG], table[row, size + VISIT] = tag, 0
    return row


@inline
def _state_value(state: Array, depth: int, level: int, tree: SearchTree) -> float:
    control, table, slots, size = tree.control, tree.table, tree.slots, len(state)
    bits = _hash(state, depth)
    row, slot = _find(state, depth, bits, table, control), (bits * len(slots)) >> 32
    visit = table[row, size + VISIT] if row >= 0 else 0
    seen = visit >> WORK_BITS == control.visit
    value = np.int64(table[row, size + VALUE]).view(np.float64)
    if seen and (not len(slots) or slots[slot] == row):
        return value
    work = visit & ((1 << WORK_BITS) - 1)
    if work:  # the last ply is never cut, so its value and its work are the same in every search
        control.work += work
    else:
        before = control.work
        count = _expand(control.expand, (state, depth, depth, level, tree))
        if not count:
            raise InputError("the game reached a state with no legal action, by a move that it did not call over.")
        value = np.float64(tree.values[level, 0])
        for index in range(1, count):
            value = max(value, tree.values[level, index])
        work = control.work - before if depth == 1 else 0
    if row >= 0:
        table[row, size + VALUE] = np.float64(value).view(np.int64)
        table[row, size + VISIT] = control.visit << WORK_BITS | work
        if len(slots) and (slots[slot] < 0 or table[slots[slot], size + TAG] <= table[row, size + TAG]):
            slots[slot] = row
    return value


@routine
def _evaluate(state: Array, count: int, seed: int, plies: int, level: int, tree: SearchTree) -> None:
    """Compute the values of a node's first `count` actions, looking `plies` ahead."""
    control, after, points, over = tree.control, tree.after[level], tree.points[level], tree.over[level]
    onward, strata = tree.onward[level], len(points)
    for index in range(count):
        action = tree.actions[level, index]
        if control.move:
            _move(control.move, (state, action, seed, after, points, over))
        else:
            for i in range(strata):
                for word in range(len(state)):
                    after[i, word] = state[word]
                points[i], over[i] = _step(control.step, (after[i], action, seed, i, strata))
        if plies == 1 and control.leaves:
            _leaves(control.leaves, (after, over, onward, tree.memory))
        else:
            for i in range(strata):
                if not over[i] and plies == 1:
                    onward[i] = _leaf(control.leaf, (after[i],))
                elif not over[i]:
                    onward[i] = _state_value(after[i], plies - 1, level + 1, tree)
        total, live = 0.0, 0
        for i in range(strata):
            total += points[i] + (control.end_value if over[i] else onward[i])
            live += not over[i]
        if total - total != 0:
            raise InputError("the game gave points or a leaf value that is not finite.")
        control.work += strata + live * (plies == 1)
        tree.values[level, index] = total / strata


@inline
def _keep(actions: Array, scores: Floats, count: int, width: int, gap: float) -> int:
    """Move the best actions to the front, ties in their given order, and say how many stay."""
    for index in range(1, count):
        action, score, at = actions[index], scores[index], index
        while at and scores[at - 1] < score:
            actions[at], scores[at] = actions[at - 1], scores[at - 1]
            at -= 1
        actions[at], scores[at] = action, score
    kept = min(count, width)
    while scores[kept - 1] < scores[0] - gap:
        kept -= 1
    return kept


@routine
def expand(state: Array, depth: int, plies: int, level: int, tree: SearchTree) -> int:
    """Fill the level's actions and values, and return their number. `plies` is `depth` but for a prior's own view."""
    control, actions, values, cut = tree.control, tree.actions[level], tree.values[level], tree.cuts[depth]
    count = _actions(control.actions, (state, actions))
    if not 0 <= count <= len(actions):
        raise InputError("the game's actions must return their number, from 0 to action_count.")
    seed = _seed(control.seed, (state, depth)) if control.seed else _hash(state, depth)
    if level and count > 1 and (count > cut.width or cut.gap < np.inf):
        before, earlier = control.work, control.prior_work
        if cut.plies:
            _evaluate(state, count, seed, cut.plies, level, tree)
        for index in range(0 if cut.plies else count):
            values[index] = 0.0
            if cut.score:
                weights, strata = tree.weights[depth][: cut.weight_count], tree.points.shape[1]
                values[index], work = _score(cut.score, (state, actions[index], seed, strata, weights))
                control.work += work
                if values[index] != values[index]:
                    raise InputError("the prior gave a score that is not a number.")
        control.prior_work = earlier + control.work - before
        count = _keep(actions, values, count, cut.width, cut.gap)
    _evaluate(state, count, seed, plies, level, tree)
    return count
