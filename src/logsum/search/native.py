"""A game's functions are compiled once for each version of their code, and called by address.

Numba's own cache watches one file, so it misses an edit to a helper or a constant elsewhere. Here each function is
copied under a name that holds a digest of everything it refers to. The search calls the copies by address, so it is
itself compiled only once, and it reaches itself the same way, since recursion does not survive Numba's cache.
"""

import dis
import hashlib
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import NumbaError, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from logsum.core.errors import InputError
from logsum.run.compile import cache_on_disk
from logsum.run.digest import CONSTANTS, code_digest, nested_code

_LIBRARIES = {"numpy", "numba", "llvmlite", *sys.stdlib_module_names} - {"__main__"}
_lock = threading.RLock()
_helpers: dict[str, Any] = {}
_entries: dict[str, "Native"] = {}


@dataclass(frozen=True)
class Native:
    call: Callable[..., Any]  # from Python, with no check of the arguments' types
    address: int
    dispatcher: Any  # keeps the code alive


class _Frozen(NamedTuple):
    value: Any
    digest: str
    known: bool = True  # whether the digest covers all that the value means


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _freeze(value: Any, names: list[str], path: tuple[Any, ...]) -> _Frozen:
    """Copy a global as a function that uses `names` sees it. `path` holds the functions and modules that led here."""
    if isinstance(value, CONSTANTS):
        return _Frozen(value, repr(value))
    if isinstance(value, np.ndarray):
        return _Frozen(value, _digest(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()))
    if isinstance(value, tuple):
        items = [_freeze(item, names, path) for item in value]
        plain = all(item.known and item.value is old for item, old in zip(items, value, strict=True))
        return _Frozen(value, _digest(getattr(value, "_fields", ()), [item.digest for item in items]), plain)
    if isinstance(value, type) and issubclass(value, BaseException | tuple):
        return _Frozen(value, _digest(value, getattr(value, "_fields", ()), getattr(value, "_field_defaults", ())))
    if any(value is earlier for earlier in path):
        return _Frozen(value, "itself", isinstance(value, ModuleType))
    if is_jitted(value):
        copy = _copy(value, path)
        if copy.digest not in _helpers or not copy.known:
            signatures = None if value._can_compile else value.nopython_signatures
            _helpers[copy.digest] = njit(signatures, **_options(value))(copy.value)
        return copy._replace(value=_helpers[copy.digest])
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
    if home.startswith("logsum.") and hasattr(value, "__wrapped__"):  # one of our intrinsics
        return _Frozen(value, code_digest(value))
    if home.partition(".")[0] in _LIBRARIES and " at 0x" not in repr(value):
        return _Frozen(value, repr(value), not hasattr(value, "_dispatcher") and not hasattr(value, "class_type"))
    if home.partition(".")[0] == "numpy":
        return _Frozen(value, f"{home}.{value.__name__}")
    if isinstance(value, ModuleType):
        used = {name: _freeze(vars(value)[name], names, (*path, value)) for name in names if name in vars(value)}
        module = ModuleType(value.__name__)
        vars(module).update(vars(value) | {name: item.value for name, item in used.items()})
        digest = _digest([(name, item.digest) for name, item in used.items()])
        return _Frozen(module, digest, all(item.known for item in used.values()))
    return _Frozen(value, str(id(value)), False)


def _options(function: Any) -> dict[str, Any]:
    if not is_jitted(function):
        return {"boundscheck": True}
    options = {name: value for name, value in function.targetoptions.items() if name != "nopython"}
    return options | {"locals": function.locals}


def _copy(given: Any, path: tuple[Any, ...]) -> _Frozen:
    """Return a Python function that refers to fresh copies of the jitted functions that `given` calls."""
    function, path = getattr(given, "py_func", given), (*path, given)
    codes, scope = list(nested_code(function.__code__)), function.__globals__
    names = sorted({name for code in codes for name in code.co_names})
    loaded = {step.argval for code in codes for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    used = {name: _freeze(scope[name], names, path) for name in names if name in loaded and name in scope}
    cells = [_freeze(cell.cell_contents, names, path) for cell in function.__closure__ or ()]
    parts = [*used.values(), *cells, _freeze(function.__defaults__, names, path)]
    text = [
        (code.co_code, code.co_names, code.co_argcount, [c for c in code.co_consts if not isinstance(c, CodeType)])
        for code in codes
    ]
    declared = given.nopython_signatures if is_jitted(given) and not given._can_compile else None
    digest = _digest(text, _options(given), declared, list(used), [part.digest for part in parts])
    copy = FunctionType(
        function.__code__,
        scope | {name: item.value for name, item in used.items()},
        function.__name__,
        function.__defaults__,
        tuple(CellType(cell.value) for cell in cells),
    )
    copy.__qualname__ = f"{function.__name__}_{digest}"
    importable = getattr(sys.modules.get(function.__module__), "__dict__", None) is scope  # the cache imports it
    return _Frozen(copy, digest, importable and all(part.known for part in parts))


def native(function: Any, signature: Any) -> Native:
    """Compile a plain or jitted function, or load it from the disk if nothing that it refers to has changed."""
    if not (is_jitted(function) or isinstance(function, FunctionType)):
        raise InputError(f"{function!r} must be a function.")
    with _lock:
        copy = _copy(function, ())
        key = _digest(copy.digest, signature)
        if key not in _entries or not copy.known:
            dispatcher = njit(copy.value, **_options(function) | {"nogil": True, "no_cpython_wrapper": False})
            if copy.known:
                cache_on_disk(dispatcher, lambda: copy.digest)
            try:
                call = dispatcher.compile(signature)
            except (NumbaError, TypeError) as error:
                raise InputError(f"Numba cannot compile {function.__name__} as {signature}:\n{error}") from None
            result = dispatcher.overloads[signature.args]
            address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
            _entries[key] = Native(call, address, dispatcher)
        return _entries[key]


def caller(signature: Any) -> Any:
    """Make `call(address, arguments)`, with which a kernel runs a native function and passes on its errors."""

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, __: Any, args: Any) -> Any:
            result, kinds, convention = signature.return_type, signature.args, context.call_conv
            given = zip(cgutils.unpack_tuple(builder, args[1]), arguments, kinds, strict=True)
            values = [context.cast(builder, *each) for each in given]
            callee = builder.inttoptr(args[0], convention.get_function_type(result, kinds).as_pointer())
            status, value = convention.call_function(builder, callee, result, kinds, values)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return signature.return_type(types.int64, arguments), generate

    return call
