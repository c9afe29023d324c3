"""Compiled functions pass these named tuples to each other by address.

Numba passes a tuple field by field, and an array as seven numbers or more. A routine that takes the sweep's tuples
would have hundreds of arguments, which is slow both to compile and to call.
"""

import hashlib
from typing import Any

from numba import typeof, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)


class Address(types.Type):
    """This is the place of a tuple's fields, which last as long as the call from Python and never change."""

    def __init__(self, name: str, fields: tuple[str, ...], members: tuple[Any, ...]) -> None:
        self.fields, self.content = fields, types.Tuple(members)
        super().__init__(f"{name}_{hashlib.sha256(repr((fields, members)).encode()).hexdigest()[:12]}")


def by_address[Class: type](kind: Class) -> Class:
    """Decorate a named tuple that only Python makes, and whose fields kernels read by name."""
    typeof_impl.register(kind, lambda value, _: Address(kind.__name__, value._fields, tuple(map(typeof, value))))
    return kind


@register_model(Address)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, address: Address) -> None:
        super().__init__(manager, address, manager.lookup(address.content).get_value_type().as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        value.add_attribute("noalias")  # so that a loop need not read a field again after each store
        return value


@unbox(Address)
def _unbox(address: Address, value: Any, unboxer: Any) -> Any:
    content = unboxer.unbox(address.content, value)
    return NativeValue(cgutils.alloca_once_value(unboxer.builder, content.value), content.is_error, content.cleanup)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Address

    def generic_resolve(self, address: Address, name: str) -> Any:
        return address.content[address.fields.index(name)] if name in address.fields else None


@lower_getattr_generic(Address)
def _field(context: Any, builder: Any, address: Address, value: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, value, 0, address.fields.index(name)))
