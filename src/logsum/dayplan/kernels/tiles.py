"""A tile of origins is one vector: the lanes of its first origin, then those of the second, and so on.

With many lanes it spans many registers. With one it fills a single register, so a lone person is vectorised too.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from logsum.dayplan.kernels import vector_math as vm
from logsum.dayplan.kernels.lanes import Lanes, emit, lanes_of, vector_at


def tile_for(width: int) -> int:
    """Say how many origins share each load of a destination's vector."""
    return 8 if width == 1 else 4


def _tile(lanes: Lanes) -> Lanes:
    return Lanes(tile_for(lanes.width) * lanes.width, lanes.logs)


def _joined(builder: Any, pieces: list[Any]) -> Any:
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [vm.pick(builder, one, range(2 * one.type.count), other) for one, other in pairs]
    return pieces[0]


def _pieces(builder: Any, tile: Any, width: int) -> list[Any]:
    return [vm.pick(builder, tile, range(at, at + width)) for at in range(0, tile.type.count, width)]


def _weights(builder: Any, floats: Any, row: Any, width: int) -> Any:
    size = tile_for(width)
    if width == 1:
        return builder.load(vector_at(builder, floats, row, size), align=8)
    first = builder.gep(floats, [builder.mul(row, vm.INT64(size))], inbounds=True)
    scalars = (builder.load(builder.gep(first, [vm.INT64(i)], inbounds=True)) for i in range(size))
    return _joined(builder, [vm.spread(builder, scalar, width) for scalar in scalars])


def _places(builder: Any, floats: Any, row: Any, origins: Any, width: int) -> list[Any]:
    zones = builder.bitcast(origins, vm.INT32.as_pointer())
    offsets = (builder.sext(builder.load(builder.gep(zones, [vm.INT64(i)])), vm.INT64) for i in range(tile_for(width)))
    return [vector_at(builder, floats, builder.add(row, offset), width) for offset in offsets]


def _sum(builder: Any, one: Any, other: Any, logs: bool) -> Any:
    return vm.logaddexp(builder, one, other) if logs else builder.fadd(one, other, flags=vm.FUSE)


@intrinsic
def tile_of(_: Any, space: Any) -> Any:
    return emit(types.intp, (space,), lambda b, p: vm.INT64(tile_for(lanes_of(space).width)))


@intrinsic
def link_weights(_: Any, space: Any, weights: Any, row: Any) -> Any:
    """Put each of a row's weights, in all the lanes of its origin."""
    lanes = lanes_of(space)
    return emit(_tile(lanes), (space, weights, types.intp), lambda b, _, floats, i: _weights(b, floats, i, lanes.width))


@intrinsic
def repeat(_: Any, vector: Any) -> Any:
    return emit(_tile(vector), (vector,), lambda b, v: _joined(b, [v] * tile_for(vector.width)))


@intrinsic
def load_tile(_: Any, space: Any, row: Any, origins: Any) -> Any:
    lanes = lanes_of(space)

    def body(b: Any, floats: Any, first: Any, zones: Any) -> Any:
        return _joined(b, [b.load(place, align=8) for place in _places(b, floats, first, zones, lanes.width)])

    return emit(_tile(lanes), (space, types.intp, origins), body)


@intrinsic
def add_to_row(_: Any, space: Any, row: Any, origins: Any, tile: Any) -> Any:
    width = lanes_of(space).width

    def body(b: Any, floats: Any, first: Any, zones: Any, vector: Any) -> None:
        for place, piece in zip(_places(b, floats, first, zones, width), _pieces(b, vector, width), strict=True):
            b.store(_sum(b, b.load(place, align=8), piece, tile.logs), place, align=8)

    return emit(types.void, (space, types.intp, origins, tile), body)


@intrinsic
def add_origins(_: Any, start: Any, tile: Any) -> Any:
    """Add the tile's sum over its origins to `start`."""

    def body(b: Any, total: Any, vector: Any) -> Any:
        while start.width == 1 and vector.type.count > 1:
            vector = _sum(b, *_pieces(b, vector, vector.type.count // 2), start.logs)  # type: ignore[call-arg]
        for piece in _pieces(b, vector, start.width):
            total = _sum(b, total, piece, start.logs)
        return total

    return emit(start, (start, tile), body)


@intrinsic
def add_link_flows(_: Any, space: Any, flows: Any, weights: Any, row: Any, products: Any) -> Any:
    """Add to flows[row, i], for each origin i of a tile, weights[row, i] times the sum of its products."""
    width = lanes_of(space).width

    def body(b: Any, _: Any, flow: Any, weight: Any, index: Any, tile: Any) -> None:
        if products.logs:
            tile = vm.exp(b, b.fadd(tile, _weights(b, weight, index, width)))
        added = tile if width == 1 else vm.sums(b, _pieces(b, tile, width))
        if not products.logs:
            added = b.fmul(added, b.load(vector_at(b, weight, index, tile_for(width)), align=8), flags=vm.FUSE)
        target = vector_at(b, flow, index, tile_for(width))
        b.store(b.fadd(b.load(target, align=8), added, flags=vm.FUSE), target, align=8)

    return emit(types.void, (space, flows, weights, types.intp, products), body)


def _prefetch(builder: Any, floats: Any, index: Any, nearness: int) -> None:
    kind = ir.FunctionType(ir.VoidType(), [floats.type, vm.INT32, vm.INT32, vm.INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [floats.type], kind)
    builder.call(function, [builder.gep(floats, [index]), vm.INT32(0), vm.INT32(nearness), vm.INT32(1)])


@intrinsic
def fetch_soon(_: Any, array: Any, index: Any) -> Any:
    """Ask the cache for the line of this float. It may lie outside the array."""
    return emit(types.void, (array, types.intp), lambda b, floats, i: _prefetch(b, floats, i, 3))


@intrinsic
def fetch_later(_: Any, array: Any, index: Any) -> Any:
    """Ask the second-level cache for the line of this float."""
    return emit(types.void, (array, types.intp), lambda b, floats, i: _prefetch(b, floats, i, 2))
