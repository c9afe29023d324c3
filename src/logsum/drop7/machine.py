"""This module exposes processor instructions that Numba has no name for. LLVM supplies them on any processor."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD, _BYTE, _LANE = ir.IntType(64), ir.IntType(8), ir.IntType(32)
_EIGHT = ir.VectorType(_WORD, 8)


def _llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _on_word(body: Callable[[Any, Any], Any]) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: body(builder, args[0])


@intrinsic
def count(_: Any, bits: Any) -> Any:
    return _on_word(lambda builder, word: builder.ctpop(word))


@intrinsic
def first(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, of which there must be one."""
    return _on_word(lambda builder, word: builder.cttz(word, ir.IntType(1)(1)))


@intrinsic
def reverse_each_byte(_: Any, bits: Any) -> Any:
    return _on_word(lambda builder, word: builder.bswap(builder.bitreverse(word)))


@intrinsic
def least_byte(_: Any, bits: Any) -> Any:
    def body(builder: Any, word: Any) -> Any:
        lanes = builder.bitcast(word, ir.VectorType(_BYTE, 8))
        return builder.zext(_llvm(builder, "llvm.vector.reduce.umin.v8i8", _BYTE, lanes), _WORD)

    return _on_word(body)


@intrinsic(prefer_literal=True)
def zeros(_: Any, size: Any) -> Any:
    """Return a pointer to a constant number of floats on the calling function's stack."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.DoubleType(), size.literal_value)
        room.align = 64
        cgutils.memset(builder, room, _WORD(8 * size.literal_value), 0)
        return room

    return types.CPointer(types.float64)(size), generate


@intrinsic
def insert_sorted(_: Any, floats: Any, start: Any, value: Any) -> Any:
    """Put a value among eight that descend from floats[start], dropping the least. None may be negative, for
    they are compared as integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pick(one: Any, other: Any, lanes: list[int]) -> Any:
            return builder.shuffle_vector(one, other, ir.Constant(ir.VectorType(_LANE, 8), lanes))

        place = builder.bitcast(builder.gep(args[0], [args[1]]), _EIGHT.as_pointer())
        old = builder.load(place, align=8)
        new = pick(builder.insert_element(old, builder.bitcast(args[2], _WORD), _LANE(0)), old, [0] * 8)
        lower = _llvm(builder, "llvm.smin.v8i64", _EIGHT, pick(old, new, [8, *range(7)]), new)
        builder.store(_llvm(builder, "llvm.smax.v8i64", _EIGHT, old, lower), place, align=8)
        return context.get_dummy_value()

    return types.none(floats, types.int64, types.float64), generate
