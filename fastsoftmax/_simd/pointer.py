"""Typed addresses.

Kernels take pointers rather than arrays, so one compiled kernel serves every layout, read-only
memory, and buffers that belong to C.
"""

import ctypes
import operator
import sys
from typing import Any

import numpy as np
from llvmlite.ir import Value
from numba import types
from numpy.typing import NDArray

from .._runtime.numba_internals import cgutils, llvm_value
from .lowering import Emitter, PointerType, dtype_of, first, lane_count, lowers
from .target import CACHE_LINE, REGISTER_BYTES, VECTOR_BYTES


class Pointer:
    """`p[i]` is an element, and `p + i` points at it. Nothing is checked."""

    def __init__(self, address: int, dtype: np.dtype, owner: object = None) -> None:
        self.address, self.dtype, self.owner = int(address), dtype, owner

    def window(self, count: int) -> NDArray:
        """The first `count` elements as an array. For the uncompiled primitives only."""
        memory = ctypes.c_char * (max(int(count), 0) * self.dtype.itemsize)
        return np.frombuffer(memoryview(memory.from_address(self.address)), self.dtype)

    def __add__(self, offset: int) -> "Pointer":
        return Pointer(self.address + int(offset) * self.dtype.itemsize, self.dtype, self.owner)

    def __getitem__(self, index: int) -> Any:
        return (self + index).window(1)[0]

    def __setitem__(self, index: int, value: float) -> None:
        (self + index).window(1)[0] = value


@lowers(operator.add, PointerType, types.Integer, returns=first)
def _add(code: Emitter, p: Value, offset: Value) -> Value:
    return code.builder.gep(p, [offset])


@lowers(operator.getitem, PointerType, types.Integer, returns=lambda p, _: p.dtype)
def _get(code: Emitter, p: Value, index: Value) -> Value:
    return code.builder.load(code.builder.gep(p, [index]), align=1)


@lowers(operator.setitem, PointerType, types.Integer, types.Boolean)
@lowers(operator.setitem, PointerType, types.Integer, types.Number)
def _set(code: Emitter, p: Value, index: Value, value: Value) -> None:
    value = code.context.cast(code.builder, value, code.types[2], code.types[0].dtype)
    code.store(code.builder.gep(p, [index]), value)


def _pointer_like(kind: types.Type, *_: types.Type) -> PointerType:
    return PointerType(dtype_of(kind))


HEADER_BYTES = object.__basicsize__  # NumPy's C API puts an array's data pointer right after these


def data_address(array: NDArray) -> int:
    """`array.ctypes.data`, five times faster."""
    return ctypes.c_ssize_t.from_address(id(array) + HEADER_BYTES).value


def check_array_layout() -> None:
    """Kernels find an array's data from its `id`. If that were wrong, they would corrupt memory."""
    view = np.empty(3)[1:]
    if sys.implementation.name != "cpython" or data_address(view) != view.ctypes.data:
        raise ImportError(
            "fastsoftmax needs CPython, and arrays whose data pointer follows their header, which "
            f"NumPy {np.__version__} on {sys.implementation.name} does not have"
        )


check_array_layout()


def pointer(array: NDArray) -> Pointer:
    """The array's first element."""
    return Pointer(data_address(array), array.dtype, array)


@lowers(pointer, types.Array, returns=_pointer_like)
def _pointer(code: Emitter, array: Value) -> Value:
    return code.context.make_array(code.types[0])(code.context, code.builder, array).data


def pointer_at(like: Any, address: int) -> Pointer:
    """`address`, as a pointer to the dtype of `like`."""
    return Pointer(address, like.dtype)


@lowers(pointer_at, types.Type, types.Integer, returns=_pointer_like)
def _pointer_at(code: Emitter, like: Value, address: Value) -> Value:
    return code.to_pointer(address, code.llvm(code.result))


def to_address(p: Any) -> int:
    """The address that a `Pointer`, or a C pointer, holds."""
    return p.address if isinstance(p, Pointer) else ctypes.cast(p, ctypes.c_void_p).value or 0


@lowers(to_address, PointerType, returns=types.intp)
@lowers(to_address, types.CPointer, returns=types.intp)
def _to_address(code: Emitter, p: Value) -> Value:
    return code.builder.ptrtoint(p, cgutils.intp_t)


def stack(like: Any, count: int) -> Pointer:
    """Aligned scratch of a constant size, which lives as long as the calling function."""
    return pointer(np.empty(count, like.dtype))


@lowers(stack, types.Type, types.IntegerLiteral, returns=_pointer_like)
def _stack(code: Emitter, like: Value, count: Value) -> Value:
    with code.builder.goto_entry_block():
        size = cgutils.intp_t(code.types[1].literal_value)
        memory = code.builder.alloca(code.llvm(code.result.dtype), size)
    memory.align = CACHE_LINE
    return memory


def stack_scalar(like: Any) -> NDArray:
    """A 0-d array that is not on the heap, and must not outlive the calling function."""
    return np.empty((), like.dtype)


def _array_at(code: Emitter, data: Value, shape: list[Value]) -> Value:
    array = code.context.make_array(code.result)(code.context, code.builder)
    itemsize = cgutils.intp_t(code.context.get_abi_sizeof(code.llvm(code.result.dtype)))
    strides = [code.builder.mul(shape[1], itemsize), itemsize] if shape else []
    code.context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
    )
    return llvm_value(array)


@lowers(stack_scalar, types.Type, returns=lambda like: types.Array(dtype_of(like), 0, "C"))
def _stack_scalar(code: Emitter, like: Value) -> Value:
    return _array_at(code, cgutils.alloca_once(code.builder, code.llvm(code.result.dtype)), [])


def as_table(p: Pointer, n_rows: int, n_columns: int) -> NDArray:
    """A 2-D array on memory that it does not own."""
    return p.window(n_rows * n_columns).reshape(n_rows, n_columns)


@lowers(as_table, PointerType, types.Integer, types.Integer, returns=lambda p, *_: p.dtype[:, ::1])
def _as_table(code: Emitter, p: Value, *shape: Value) -> Value:
    return _array_at(code, p, list(shape))


def lanes(like: Any) -> int:
    """How many elements of the dtype of `like` a vector holds: a compile-time constant."""
    return int(VECTOR_BYTES // like.dtype.itemsize)


def register_lanes(like: Any) -> int:
    """The same for one register of a tile."""
    return int(REGISTER_BYTES // like.dtype.itemsize)


def _constant_lanes(size: int) -> Any:
    return lambda like: types.literal(lane_count(like, size))


@lowers(lanes, types.Type, returns=_constant_lanes(VECTOR_BYTES))
@lowers(register_lanes, types.Type, returns=_constant_lanes(REGISTER_BYTES))
def _lanes(code: Emitter, like: Value) -> Value:
    return cgutils.intp_t(code.result.literal_value)


def prefetch(address: int) -> None:
    """Start loading a cache line into the level-2 cache. Any address is safe."""


@lowers(prefetch, types.Integer)
def _prefetch(code: Emitter, address: Value) -> None:
    code.prefetch(code.to_pointer(address, cgutils.voidptr_t), cache_level=2)
