"""How a primitive is defined.

A primitive is a plain Python function, which says what it means and is what runs under
`NUMBA_DISABLE_JIT=1`, followed by a `@lowers` function that emits the same thing as LLVM.
These are Numba intrinsics in all but name: `@intrinsic` alone cannot run uncompiled.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from .._runtime.numba_internals import AbstractTemplate, cgutils, infer_global
from .target import REGISTER_BYTES, VECTOR_BYTES

INT32 = ir.IntType(32)


def lane_count(kind: types.Type, size: int = VECTOR_BYTES) -> int:
    """How many of its elements fill `size` bytes, unless the type has a width of its own."""
    return getattr(kind, "width", None) or int(8 * size // dtype_of(kind).bitwidth)


class TypeOfFloats(types.Type):
    """A Numba type that has one variety per floating-point `dtype`.

    A `width` gives its vectors that many lanes, in place of as many as suit the processor.
    """

    def __init__(self, dtype: types.Type, width: int | None = None) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{type(self).__name__}({dtype}{f' x {width}' if width else ''})")


class PointerType(TypeOfFloats):
    pass


class VectorType(TypeOfFloats):
    pass


class MaskType(TypeOfFloats):
    pass


class RegisterType(TypeOfFloats):
    """A member of a tile."""


@register_model(RegisterType)
@register_model(PointerType)
@register_model(VectorType)
@register_model(MaskType)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TypeOfFloats) -> None:
        scalar = manager.lookup(kind.dtype).get_value_type()
        element = ir.IntType(1) if isinstance(kind, MaskType) else scalar
        size = REGISTER_BYTES if isinstance(kind, RegisterType) else VECTOR_BYTES
        vector = ir.VectorType(element, lane_count(kind, size))
        super().__init__(
            manager, kind, scalar.as_pointer() if isinstance(kind, PointerType) else vector
        )


def dtype_of(kind: types.Type) -> types.Type:
    """The element type of a scalar, pointer, vector or array, or of a tuple of them."""
    return dtype_of(kind.dtype) if hasattr(kind, "dtype") else kind


def vector_like(kind: types.Type, *_: types.Type) -> VectorType:
    return VectorType(dtype_of(kind), getattr(kind, "width", None))


def first_vector(*kinds: types.Type) -> VectorType:
    return next(kind for kind in kinds if isinstance(kind, VectorType))


def first(kind: types.Type, *_: types.Type) -> types.Type:
    return kind


class Emitter:
    """An IR builder, the types of the call being lowered, and the idioms that primitives share."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = signature.args, signature.return_type

    def llvm(self, kind: types.Type) -> ir.Type:
        return self.context.get_value_type(kind)

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def math(self, name: str, *args: ir.Value) -> ir.Value:
        return self.call(f"llvm.{name}.{self.mangle(args[0].type)}", args[0].type, *args)

    @staticmethod
    def mangle(vector: ir.VectorType) -> str:
        return f"v{vector.count}{vector.element.intrinsic_name}"

    def shuffle(self, a: ir.Value, b: ir.Value, picks: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(INT32, len(picks))(list(picks)))

    def splat(self, scalar: ir.Value, count: int) -> ir.Value:
        one = self.builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, INT32(0))
        return self.shuffle(one, one, [0] * count)

    def as_vector(
        self, value: ir.Value, kind: types.Type, vector: VectorType, pinned: bool = False
    ) -> ir.Value:
        """Scalars take the vector's dtype, so a Python literal never promotes float32."""
        if isinstance(kind, VectorType):
            return value
        scalar = self.context.cast(self.builder, value, kind, vector.dtype)
        if pinned and not vector.width:
            # The JIT needs two instructions to load a constant, and repeats them inside loops.
            # Behind a fence it is an ordinary value, which is set up once.
            name = f"llvm.arithmetic.fence.{scalar.type.intrinsic_name}"
            scalar = self.call(name, scalar.type, scalar)
        return self.splat(scalar, lane_count(vector))

    def vectors(self, *values: ir.Value, pinned: bool = False) -> list[ir.Value]:
        """The call's last arguments, with scalars broadcast."""
        vector, kinds = first_vector(*self.types), self.types[-len(values) :]
        return [self.as_vector(*pair, vector, pinned) for pair in zip(values, kinds, strict=True)]

    def first_lanes(self, count: ir.Value, lanes: int) -> ir.Value:
        """A mask of the first `count` lanes, for `|count| < 2**31`."""
        index = ir.VectorType(INT32, lanes)(list(range(lanes)))
        return self.builder.icmp_signed(
            "<", index, self.splat(self.builder.trunc(count, INT32), lanes)
        )

    def to_pointer(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        # Numba optimises a callee again after code generation has rewritten `a + b` as an offset
        # from the pointer `b`. If `b` then folds to 0, LLVM would drop the load as undefined.
        # llvmlite's own `add` does not know this attribute.
        set.add(self.builder.function.attributes, "null_pointer_is_valid")
        return self.builder.inttoptr(address, kind)

    # `align=1` throughout: LLVM would otherwise assume that a whole vector is aligned.
    def load(self, pointer: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()), align=1)

    def store(self, pointer: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=1)

    def load_first(self, pointer: ir.Value, count: ir.Value, fill: ir.Value) -> ir.Value:
        vector = fill.type
        pointer = self.builder.bitcast(pointer, vector.as_pointer())
        mask = self.first_lanes(count, vector.count)
        name = f"llvm.masked.load.{self.mangle(vector)}.p0"
        return self.call(name, vector, pointer, INT32(1), mask, fill)

    def store_first(self, pointer: ir.Value, count: ir.Value, value: ir.Value) -> None:
        pointer = self.builder.bitcast(pointer, value.type.as_pointer())
        mask = self.first_lanes(count, value.type.count)
        name = f"llvm.masked.store.{self.mangle(value.type)}.p0"
        self.call(name, ir.VoidType(), value, pointer, INT32(1), mask)

    def prefetch(self, pointer: ir.Value, cache_level: int) -> None:
        read, data = INT32(0), INT32(1)
        pointer = self.builder.bitcast(pointer, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, read, INT32(4 - cache_level), data)

    def unpack(self, value: ir.Value) -> list[ir.Value]:
        return list(cgutils.unpack_tuple(self.builder, value))

    def pack(self, values: Sequence[ir.Value]) -> ir.Value:
        return self.context.make_tuple(self.builder, self.result, values)


Emit = Callable[..., Any]


def lowers(function: Any, *pattern: type, returns: Any = types.void) -> Callable[[Emit], Emit]:
    """Compile calls of `function` whose argument types match `pattern` with the decorated emitter.

    `returns` is a Numba type, or a function of the argument types. `types.Integer` arguments
    arrive as `intp`; `types.IntegerLiteral` ones must be known at compile time.
    """

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Sequence[types.Type], kws: dict[str, types.Type]) -> Any:
            if kws or len(args) != len(pattern) or not all(map(isinstance, args, pattern)):
                return None
            args = [
                types.intp if wanted is types.Integer else arg
                for arg, wanted in zip(args, pattern, strict=True)
            ]
            return (returns if isinstance(returns, types.Type) else returns(*args))(*args)

    infer_global(function)(Template)

    def register(emit: Emit) -> Emit:
        @lower_builtin(function, *pattern)
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            result = emit(Emitter(context, builder, signature), *args)
            return context.get_dummy_value() if result is None else result

        return emit

    return register
