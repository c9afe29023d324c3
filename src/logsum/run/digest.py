"""This module computes a digest of all the code and constants that go into a compiled function.

The digest is taken from the loaded bytecode and not from files. So it describes what the compiler would see even if
a file has changed since the import, and an edit to a comment or to an unrelated function leaves it as it was.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.extending import is_jitted

CONSTANTS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype)
# Code that these decorators register is compiled into kernels that never name it.
_REGISTERS = re.compile("lower_|overload|infer|register_model|type_callable|extending")


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def code_digest(value: Any, package: str = "logsum") -> str:
    """Hash a value with all that it refers to in logsum and in `package`. Other libraries count by name only."""
    return _Walk({"logsum", package}).digest(value, ())


def _home(value: Any) -> str:
    return value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.packages = packages
        self.seen: dict[Any, int] = {}

    def digest(self, value: Any, names: tuple[str, ...]) -> str:
        return hashlib.sha256(repr(list(self.describe(value, names))).encode()).hexdigest()[:20]

    def describe(self, value: Any, names: tuple[str, ...]) -> Iterator[Any]:
        """Yield plain values that pin down `value`. Of a module, only the attributes in `names` count."""
        if isinstance(value, CONSTANTS):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            yield repr(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        elif isinstance(value, set | frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, tuple | list | dict):
            yield getattr(value, "_fields", len(value))
            for item in value.items() if isinstance(value, dict) else value:
                yield from self.describe(item, names)
        elif isinstance(value, types.Type):  # the name of a named tuple's type leaves out its fields
            members = list(value) if isinstance(value, types.BaseTuple) else []
            yield from self.describe((str(value), type(value), getattr(value, "fields", ()), members), ())
        elif hasattr(value, "return_type") and hasattr(value, "args"):  # a signature
            yield from self.describe((value.return_type, value.args), ())
        elif isinstance(value, partial):
            yield from self.describe((value.func, value.args, value.keywords), names)
        elif _home(value).partition(".")[0] not in self.packages:
            yield _home(value), getattr(value, "__name__", None) or re.sub(" at 0x[0-9a-fA-F]+", "", repr(value))
        elif (key := (id(value), names if isinstance(value, ModuleType) else ())) in self.seen:
            yield self.seen[key]
        else:
            self.seen[key] = len(self.seen)
            yield from self.describe(self._parts(value, names), names)
            yield from self._registered(_home(value))

    def _parts(self, value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, ModuleType):
            return {name: vars(value)[name] for name in names if name in vars(value)}
        if is_jitted(value):
            return value.py_func, sorted(value.targetoptions.items()), value.locals
        if isinstance(value, FunctionType):
            return list(self._function(value))
        if hasattr(value, "__wrapped__"):  # an intrinsic, or a function with a cache
            return value.__wrapped__
        if isinstance(value, type):
            own = [(name, item) for name, item in vars(value).items() if name not in ("__doc__", "__firstlineno__")]
            kept = [(name, item) for name, item in own if isinstance(item, (FunctionType, *CONSTANTS))]
            return value.__bases__, getattr(value, "_fields", ()), getattr(value, "_field_defaults", ()), kept
        return type(value), getattr(value, "__dict__", None)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        codes, scope = list(nested_code(function.__code__)), function.__globals__
        names = tuple(sorted({name for code in codes for name in code.co_names}))
        for code in codes:
            constants = [item for item in code.co_consts if not isinstance(item, CodeType)]
            constants = ["" if item is function.__doc__ and item else item for item in constants]
            yield code.co_code, code.co_names, code.co_varnames, code.co_argcount, constants
        used = [scope[name] for name in names if name in scope]
        used += [import_module(name) for name in names if name.startswith("logsum.")]  # imported in the body
        used += [cell.cell_contents for cell in function.__closure__ or ()]
        yield self.digest((used, function.__defaults__, function.__kwdefaults__), names)

    def _registered(self, module: str) -> Iterator[Any]:
        """Describe the whole of a module that extends Numba with types or operators."""
        if module in self.seen or module not in sys.modules:
            return
        self.seen[module] = len(self.seen)
        scope = vars(sys.modules[module])
        if any(_REGISTERS.match(name) and _home(item).startswith("numba") for name, item in scope.items()):
            yield from self.describe([item for item in scope.values() if callable(item) and _home(item) == module], ())
