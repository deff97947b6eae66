"""Named tuples that compiled functions pass by address.

Numba passes a tuple as one argument for each number in it, and copies them all at each assignment.
For a hundred numbers, that is most of what compiling the function costs.
"""

from typing import Any, TypeVar

from llvmlite.ir import Value
from numba import types
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from .._runtime.numba_internals import AttributeTemplate, cgutils
from .lowering import INT32, Emitter, lowers

Fields = TypeVar("Fields", bound=tuple)


class AddressedType(types.Type):
    """Its fields are read by name, as the tuple's are."""

    def __init__(self, named: Any) -> None:
        self.named = named
        super().__init__(f"Addressed({named}, {named.fields})")


@register_model(AddressedType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: AddressedType) -> None:
        super().__init__(manager, kind, manager.lookup(kind.named).get_value_type().as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = AddressedType

    def generic_resolve(self, kind: AddressedType, name: str) -> types.Type:
        return kind.named[kind.named.fields.index(name)]


@lower_getattr_generic(AddressedType)
def _field(context: Any, builder: Any, kind: AddressedType, address: Value, name: str) -> Value:
    return builder.load(builder.gep(address, [INT32(0), INT32(kind.named.fields.index(name))]))


def by_address(fields: Fields) -> Fields:
    """A copy that lives as long as the calling function."""
    return fields


@lowers(by_address, types.BaseNamedTuple, returns=AddressedType)
def _by_address(code: Emitter, fields: Value) -> Value:
    return cgutils.alloca_once_value(code.builder, fields)
