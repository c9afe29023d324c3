"""This module lets the same kernels run on one core, or on a *team* of a GPU's warps.

On a GPU, a vector of lanes is spread over the threads of one warp. Every warp of the team runs the whole kernel, and
takes its `share` of each loop over zones. So a warp *owns* the same zones in every row, and the first warp, which
`leads`, owns rows of one cell. A warp may read or write what another owns only between two calls of `sync`.

The workspace's type says which case holds. On one core these functions compile to nothing.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from logsum.dayplan.kernels.lanes import emit, lane_at, lanes_of, team_call, thread_in_warp
from logsum.run import vector_math as vm

PRIVATE_CELLS = 4  # the first cells of a workspace, of which each warp has its own copy before the workspace begins


def _warp(builder: Any, space: Any) -> tuple[Any, Any]:
    """Return this warp's number, and the team's size."""
    if not lanes_of(space).threads:
        return vm.INT64(0), vm.INT64(1)
    return team_call(builder, "warp", vm.INT64), team_call(builder, "warps", vm.INT64)


def _range(builder: Any, *ends: Any) -> Any:
    made = ir.LiteralStructType([vm.INT64] * 3)(None)
    for index, value in enumerate(ends):
        made = builder.insert_value(made, value, index)
    return made


@intrinsic
def in_team(_: Any, space: Any) -> Any:
    return emit(types.boolean, (space,), lambda b, p: ir.IntType(1)(int(lanes_of(space).threads > 0)))


@intrinsic
def for_space(_: Any, space: Any, alone: Any, team: Any) -> Any:
    """Return the one of two functions that suits the workspace. The other is not compiled."""
    if lanes_of(space).threads:
        return emit(team, (space, alone, team), lambda b, p, one, other: other)
    return emit(alone, (space, alone, team), lambda b, p, one, other: one)


@intrinsic
def warps_in(_: Any, space: Any) -> Any:
    return emit(types.intp, (space,), lambda b, p: _warp(b, space)[1])


@intrinsic
def owns(_: Any, space: Any, index: Any) -> Any:
    """Tell whether this warp's `share` of a loop has this index."""

    def body(b: Any, _: Any, i: Any) -> Any:
        warp, warps = _warp(b, space)
        return b.icmp_signed("==", b.urem(i, warps), warp)

    return emit(types.boolean, (space, types.intp), body)


@intrinsic
def leads(_: Any, space: Any) -> Any:
    return emit(types.boolean, (space,), lambda b, p: b.icmp_signed("==", _warp(b, space)[0], vm.INT64(0)))


@intrinsic
def share(_: Any, space: Any, count: Any) -> Any:
    """Return this warp's part of range(count)."""

    def body(b: Any, _: Any, end: Any) -> Any:
        warp, warps = _warp(b, space)
        return _range(b, warp, end, warps)

    return emit(types.range_state64_type, (space, types.intp), body)


@intrinsic
def thread_share(_: Any, space: Any, count: Any) -> Any:
    """Return this thread's part of range(count). Few items go to different warps, where they need not take turns."""
    lanes = lanes_of(space)

    def body(b: Any, _: Any, end: Any) -> Any:
        warp, warps = _warp(b, space)
        return _range(b, b.add(b.mul(thread_in_warp(b, lanes), warps), warp), end, b.mul(warps, vm.INT64(lanes.step)))

    return emit(types.range_state64_type, (space, types.intp), body)


@intrinsic
def own_lanes(_: Any, space: Any) -> Any:
    """Return the lanes that are in this thread's part of a vector."""
    lanes = lanes_of(space)
    ends = vm.INT64(lanes.whole), vm.INT64(lanes.step)
    return emit(types.range_state64_type, (space,), lambda b, p: _range(b, thread_in_warp(b, lanes), *ends))


@intrinsic
def private(_: Any, space: Any, cell: Any) -> Any:
    """Return the place of this warp's copy of one of the first cells."""

    def body(b: Any, _: Any, index: Any) -> Any:
        return b.sub(index, b.mul(_warp(b, space)[0], vm.INT64(PRIVATE_CELLS)))

    return emit(types.intp, (space, types.intp), body)


@intrinsic
def sync(_: Any, space: Any) -> Any:
    """Wait until every warp of the team has come this far."""
    return emit(types.void, (space,), lambda b, p: lanes_of(space).threads and team_call(b, "sync", ir.VoidType()))


def _add(builder: Any, space: Any, place: Any, value: Any) -> None:
    if lanes_of(space).step == 1:
        builder.store(builder.fadd(builder.load(place), value), place)
        return
    with builder.if_then(builder.fcmp_unordered("!=", value, vm.DOUBLE(0))):
        team_call(builder, "add", ir.VoidType(), builder.ptrtoint(place, vm.INT64), value)


@intrinsic
def add_number(_: Any, space: Any, numbers: Any, index: Any, value: Any) -> Any:
    """Add to an element of an array that other threads may add to at once."""
    kinds = space, numbers, types.intp, types.float64
    return emit(types.void, kinds, lambda b, _, first, i, x: _add(b, space, b.gep(first, [i], inbounds=True), x))


@intrinsic
def add_to_lane(_: Any, space: Any, index: Any, lane: Any, value: Any) -> Any:
    """Add an ordinary number to a lane that other threads may add to at once."""
    kinds = space, types.intp, types.intp, types.float64
    return emit(types.void, kinds, lambda b, p, i, j, x: _add(b, space, lane_at(b, p, i, j, lanes_of(space)), x))


@intrinsic
def swap(_: Any, space: Any, index: Any, lane: Any, expected: Any, value: Any) -> Any:
    """Put `value` in a lane unless another thread has changed it from `expected`. Returns whether that was done."""

    def body(b: Any, floats: Any, i: Any, j: Any, *numbers: Any) -> Any:
        place = lane_at(b, floats, i, j, lanes_of(space))
        if not lanes_of(space).threads:
            b.store(numbers[1], place)
            return ir.IntType(1)(1)
        bits = (b.bitcast(own, vm.INT64) for own in numbers)
        return b.extract_value(b.cmpxchg(b.bitcast(place, vm.INT64.as_pointer()), *bits, "acq_rel", "acquire"), 1)

    return emit(types.boolean, (space, types.intp, types.intp, types.float64, types.float64), body)
