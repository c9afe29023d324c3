"""These vectors have one lane for each person, and stay in the processor's registers.

A workspace is an array whose dtype says how many lanes an element has, and whether it holds exp(V) or V. On
its vectors `+` and `*` mean the sum and product of exp(V) either way, so one kernel serves both forms.
Flows are ordinary numbers in both: `plain` makes them, and `load_plain` reads them.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from logsum.core.arrays import Array, Floats
from logsum.dayplan.kernels import vector_math as vm
from logsum.run.memory import large_zeros


def _register_width() -> int:
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
    return 32 if "+avx512f" in features else 8


WIDE = _register_width()  # four vectors of this many lanes fill half of the registers


def workspace(size: int, width: int) -> Floats:
    """Allocate `size` vectors of zeros, on cache-line boundaries."""
    return large_zeros(size * width, float).reshape(size, width)


def lane_view(floats: Floats, logs: bool) -> Array:
    """View a workspace as the kernels take it."""
    return floats.reshape(-1).view(_dtype(floats.shape[1], logs))


@cache
def _dtype(width: int, logs: bool) -> np.dtype:
    return np.dtype([("logs" if logs else "exps", float, (width,))])


class Lanes(types.Type):
    def __init__(self, width: int, logs: bool) -> None:
        self.width, self.logs = width, logs
        super().__init__(f"Lanes({width}, {logs})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(vm.DOUBLE, lanes.width))


@infer_global(operator.add)
@infer_global(operator.iadd)
@infer_global(operator.mul)
@infer_global(operator.sub)
class _Arithmetic(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return args[0](*args) if len(args) == 2 and isinstance(args[0], Lanes) and args[0] == args[1] else None


@lower_builtin(operator.add, Lanes, Lanes)
@lower_builtin(operator.iadd, Lanes, Lanes)
def _add(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return vm.logaddexp(builder, *args) if signature.return_type.logs else builder.fadd(*args, flags=vm.FUSE)


@lower_builtin(operator.mul, Lanes, Lanes)
def _multiply(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.fadd(*args) if signature.return_type.logs else builder.fmul(*args, flags=vm.FUSE)


@lower_builtin(operator.sub, Lanes, Lanes)
def _subtract(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    assert not signature.return_type.logs, "only ordinary numbers are subtracted"
    return builder.fsub(*args, flags=vm.FUSE)


def lanes_of(space: Any) -> Lanes:
    return Lanes(space.dtype.size // 8, next(iter(space.dtype.fields)).startswith("logs"))


def emit(result: Any, argument_types: tuple[Any, ...], body: Callable[..., Any]) -> Any:
    """Return an intrinsic's signature and code. `body` gets the builder and the arguments, with arrays as pointers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            builder.bitcast(context.make_array(kind)(context, builder, arg).data, vm.DOUBLE.as_pointer())
            if isinstance(kind, types.Array)
            else arg
            for kind, arg in zip(signature.args, args, strict=True)
        ]
        value = body(builder, *values)
        return context.get_dummy_value() if result == types.void else value

    return result(*argument_types), generate


def vector_at(builder: Any, floats: Any, index: Any, width: int) -> Any:
    first = builder.gep(floats, [builder.mul(index, vm.INT64(width))], inbounds=True)
    return builder.bitcast(first, ir.VectorType(vm.DOUBLE, width).as_pointer())


def _lane_at(builder: Any, floats: Any, index: Any, lane: Any, width: int) -> Any:
    return builder.gep(floats, [builder.add(builder.mul(index, vm.INT64(width)), lane)], inbounds=True)


def _loading(space: Any, lanes: Lanes) -> Any:
    return emit(lanes, (space, types.intp), lambda b, p, i: b.load(vector_at(b, p, i, lanes.width), align=8))


@intrinsic
def load(_: Any, space: Any, index: Any) -> Any:
    return _loading(space, lanes_of(space))


@intrinsic
def load_plain(_: Any, space: Any, index: Any) -> Any:
    return _loading(space, Lanes(lanes_of(space).width, False))


@intrinsic
def store(_: Any, space: Any, index: Any, vector: Any) -> Any:
    def body(b: Any, floats: Any, i: Any, value: Any) -> None:
        b.store(value, vector_at(b, floats, i, vector.width), align=8)

    return emit(types.void, (space, types.intp, vector), body)


@intrinsic
def peek(_: Any, space: Any, index: Any, lane: Any) -> Any:
    def body(b: Any, floats: Any, i: Any, j: Any) -> Any:
        return b.load(_lane_at(b, floats, i, j, lanes_of(space).width))

    return emit(types.float64, (space, types.intp, types.intp), body)


@intrinsic
def poke(_: Any, space: Any, index: Any, lane: Any, value: Any) -> Any:
    def body(b: Any, floats: Any, i: Any, j: Any, x: Any) -> None:
        b.store(x, _lane_at(b, floats, i, j, lanes_of(space).width))

    return emit(types.void, (space, types.intp, types.intp, types.float64), body)


@intrinsic
def width_of(_: Any, space: Any) -> Any:
    return emit(types.intp, (space,), lambda b, p: vm.INT64(lanes_of(space).width))


@intrinsic
def in_logs(_: Any, space: Any) -> Any:
    return emit(types.boolean, (space,), lambda b, p: ir.IntType(1)(int(lanes_of(space).logs)))


@intrinsic
def spread(_: Any, space: Any, value: Any) -> Any:
    """A number that is in the workspace's form, in every lane."""
    lanes = lanes_of(space)
    return emit(lanes, (space, types.float64), lambda b, p, x: vm.spread(b, x, lanes.width))


def _filled(space: Any, lanes: Lanes, value: float) -> Any:
    vector = ir.Constant(ir.VectorType(vm.DOUBLE, lanes.width), [value] * lanes.width)
    return emit(lanes, (space,), lambda b, p: vector)


@intrinsic
def nothing(_: Any, space: Any) -> Any:
    """Return the value of no plan at all."""
    lanes = lanes_of(space)
    return _filled(space, lanes, -math.inf if lanes.logs else 0.0)


@intrinsic
def no_flow(_: Any, space: Any) -> Any:
    return _filled(space, Lanes(lanes_of(space).width, False), 0.0)


@intrinsic
def plain(_: Any, vector: Any) -> Any:
    return emit(Lanes(vector.width, False), (vector,), lambda b, v: vm.exp(b, v) if vector.logs else v)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return emit(types.float64, (vector,), lambda b, v: b.extract_element(vm.sums(b, [v]), vm.INT32(0)))


@intrinsic
def dot(_: Any, weight: Any, one: Any, other: Any) -> Any:
    """Return ordinary numbers, in one register at most, whose `total` is that of `weight * one * other`."""
    width = min(one.width, 8)

    def body(b: Any, w: Any, x: Any, y: Any) -> Any:
        if one.logs:
            return vm.fold(b, vm.exp(b, b.fadd(b.fadd(x, y), vm.spread(b, w, one.width))), width)
        pieces = [[vm.pick(b, own, range(at, at + width)) for own in (x, y)] for at in range(0, one.width, width)]
        summed = reduce(partial(b.fadd, flags=vm.FUSE), [b.fmul(*pair, flags=vm.FUSE) for pair in pieces])
        return b.fmul(summed, vm.spread(b, w, width), flags=vm.FUSE)

    return emit(Lanes(width, False), (types.float64, one, other), body)


@intrinsic
def larger(_: Any, one: Any, other: Any) -> Any:
    return emit(one, (one, other), lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x))


@intrinsic
def smaller_unless_zero(_: Any, one: Any, other: Any) -> Any:
    """Return the smaller of the two, but pass over an `other` of 0. `one` is at most 1."""

    def body(b: Any, x: Any, y: Any) -> Any:
        y = b.select(b.fcmp_ordered(">", y, vm.constant(y, 0.0)), y, vm.constant(y, 1.0))
        return b.select(b.fcmp_ordered("<", y, x), y, x)

    return emit(one, (one, other), body)


@intrinsic
def fill(_: Any, space: Any, value: Any) -> Any:
    """Put an ordinary number in every lane."""
    width = lanes_of(space).width
    return emit(Lanes(width, False), (space, types.float64), lambda b, p, x: vm.spread(b, x, width))


@intrinsic
def log_of(_: Any, vector: Any) -> Any:
    """Return the logarithm, as an ordinary number."""
    return emit(Lanes(vector.width, False), (vector,), lambda b, v: v if vector.logs else vm.log(b, v))


@intrinsic
def exp_of(_: Any, numbers: Any) -> Any:
    """Return the exp of ordinary numbers up to 709, and 0 for NaN."""
    return emit(numbers, (numbers,), vm.exp)


@intrinsic
def lift(_: Any, space: Any, numbers: Any) -> Any:
    """Put ordinary numbers in the workspace's form, which undoes `plain`."""
    lanes = lanes_of(space)
    return emit(lanes, (space, numbers), lambda b, p, v: vm.log(b, v) if lanes.logs else v)


@intrinsic
def from_log(_: Any, space: Any, logs: Any) -> Any:
    """Put exp(logs) in the workspace's form. What float64 cannot hold goes to the ends of its range, to be noticed."""
    lanes = lanes_of(space)

    def body(b: Any, _: Any, x: Any) -> Any:
        if lanes.logs:
            return x
        held = b.select(b.fcmp_ordered("<", x, vm.constant(x, 700.0)), x, vm.constant(x, 700.0))
        held = b.select(b.fcmp_ordered(">", held, vm.constant(x, -700.0)), held, vm.constant(x, -700.0))
        return vm.exp(b, b.select(b.fcmp_ordered("==", x, vm.constant(x, -math.inf)), x, held))

    return emit(lanes, (space, logs), body)


@intrinsic
def over(_: Any, one: Any, other: Any) -> Any:
    """Divide `one` by `other`. The result is the value of no plan wherever `other` is."""

    def body(b: Any, x: Any, y: Any) -> Any:
        none = vm.constant(x, -math.inf if one.logs else 0.0)
        return b.select(b.fcmp_ordered(">", y, none), b.fsub(x, y) if one.logs else b.fdiv(x, y), none)

    return emit(one, (one, other), body)
