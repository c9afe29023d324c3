"""This module emits exp, log and logaddexp on LLVM vectors.

LLVM's own call the C library once a lane, ten times as slowly.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
FUSE = ("contract",)  # lets a product and a sum become one instruction; infinities and NaN keep their meaning
_LOG2_HIGH, _LOG2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10  # the first has a short mantissa
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD  # the square root of 1/2
_NEGLIGIBLE = -42.0  # its exp is 6e-19
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits


def constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def pick(builder: Any, one: Any, lanes: Sequence[int], other: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(one, one if other is None else other, mask)


def spread(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(DOUBLE, 1), None), scalar, INT32(0))
    return pick(builder, vector, [0] * width)


def fold(builder: Any, vector: Any, width: int) -> Any:
    """Add the pieces of `vector`, each `width` long."""
    pieces = [pick(builder, vector, range(at, at + width)) for at in range(0, vector.type.count, width)]
    total = pieces[0]
    for piece in pieces[1:]:
        total = builder.fadd(total, piece, flags=FUSE)
    return total


def sums(builder: Any, vectors: Sequence[Any]) -> Any:
    """Return one vector with the sum of each of `vectors`, whose number is a power of two."""
    level = [fold(builder, vector, min(vector.type.count, 8)) for vector in vectors]
    block = 1  # each vector holds partial sums of this many inputs, interleaved
    while len(level) > 1:
        width, merged = level[0].type.count, []
        for one, other in zip(level[::2], level[1::2], strict=True):
            if width == block:
                merged.append(pick(builder, one, range(2 * width), other))
                continue
            low = [i if not i & block else width + i - block for i in range(width)]
            high = [lane + block for lane in low]
            merged.append(builder.fadd(pick(builder, one, low, other), pick(builder, one, high, other)))
        level, block = merged, 2 * block
    total = level[0]
    while total.type.count > block:
        total = fold(builder, total, total.type.count // 2)
    return total


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    total = constant(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = builder.fadd(builder.fmul(total, x, flags=FUSE), constant(x, coefficient), flags=FUSE)
    return total


def _called(body: Callable[..., Any]) -> Callable[..., Any]:
    """Emit `body` once a module and call it, since copies in every caller would take long to compile."""

    def call(builder: Any, *args: Any) -> Any:
        name = f"logsum_{body.__name__}_{args[0].type.count}"
        function = builder.module.globals.get(name)
        if function is None:
            function = ir.Function(builder.module, ir.FunctionType(args[0].type, [arg.type for arg in args]), name)
            function.linkage = "linkonce_odr"
            function.attributes.add("noinline")
            inner = ir.IRBuilder(function.append_basic_block())
            inner.ret(body(inner, *function.args))
        return builder.call(function, args)

    return call


@_called
def exp(builder: Any, x: Any) -> Any:
    """Compute exp(x) for x up to 709, by the series of exp(r) in x = n log 2 + r. It is 0 below -708 and for NaN."""
    in_range = builder.fcmp_ordered(">=", x, constant(x, -708.0))
    _return_unless_any(builder, in_range, constant(x, 0.0))
    x = builder.select(in_range, x, constant(x, 0.0))
    rounded = builder.fadd(builder.fmul(x, constant(x, 1 / math.log(2))), constant(x, _ROUNDER))
    n = builder.fsub(rounded, constant(x, _ROUNDER))
    for part in (_LOG2_HIGH, _LOG2_LOW):
        x = builder.fsub(x, builder.fmul(n, constant(x, part), flags=FUSE), flags=FUSE)
    series = _polynomial(builder, x, [1 / math.factorial(power) for power in range(14)])
    bits = builder.bitcast(rounded, ir.VectorType(INT64, x.type.count))
    power_of_two = builder.bitcast(builder.shl(builder.add(bits, constant(bits, 1023)), constant(bits, 52)), x.type)
    return builder.select(in_range, builder.fmul(series, power_of_two), constant(x, 0.0))


def _return_unless_any(builder: Any, flags: Any, value: Any) -> None:
    mask = builder.bitcast(flags, ir.IntType(flags.type.count))
    with builder.if_then(builder.icmp_unsigned("==", mask, mask.type(0))):
        builder.ret(value)


@_called
def logaddexp(builder: Any, a: Any, b: Any) -> Any:
    """Add to the larger log(1 + e) = 2 atanh(e / (2 + e)), by its series, where e = exp(-|a - b|)."""
    first = builder.fcmp_ordered(">", a, b)
    larger = builder.select(first, a, b)
    gap = builder.fsub(builder.select(first, b, a), larger)
    # Utilities that need logs lie far apart, so the smaller often adds less than rounding does, in every lane.
    _return_unless_any(builder, builder.fcmp_ordered(">", gap, constant(gap, _NEGLIGIBLE)), larger)
    e = exp(builder, gap)
    z = builder.fdiv(e, builder.fadd(e, constant(e, 2.0)))
    series = _polynomial(builder, builder.fmul(z, z), [2 / (2 * power + 1) for power in range(17)])
    return builder.fadd(larger, builder.fmul(z, series))


@_called
def log(builder: Any, x: Any) -> Any:
    """Compute log(x) for x = 2^n m >= 0, with m near 1, by the series of 2 atanh((m - 1) / (m + 1))."""
    bits = builder.bitcast(x, ir.VectorType(INT64, x.type.count))
    biased = builder.lshr(builder.add(bits, constant(bits, (1023 << 52) - _ROOT_HALF_BITS)), constant(bits, 52))
    power = builder.shl(builder.sub(biased, constant(bits, 1023)), constant(bits, 52))
    m = builder.bitcast(builder.sub(bits, power), x.type)
    n = builder.fsub(
        builder.bitcast(builder.or_(biased, constant(bits, 1075 << 52)), x.type), constant(x, 2.0**52 + 1023)
    )
    z = builder.fdiv(builder.fsub(m, constant(x, 1.0)), builder.fadd(m, constant(x, 1.0)))
    series = builder.fmul(z, _polynomial(builder, builder.fmul(z, z), [2 / (2 * power + 1) for power in range(10)]))
    found = builder.fadd(builder.fmul(n, constant(x, math.log(2)), flags=FUSE), series, flags=FUSE)
    found = builder.select(builder.fcmp_ordered("<", x, constant(x, math.inf)), found, x)
    return builder.select(builder.fcmp_ordered("<=", x, constant(x, 0.0)), constant(x, -math.inf), found)
