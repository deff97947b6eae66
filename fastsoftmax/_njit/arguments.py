"""The types that compiled callers may pass, and their descriptions for the routines."""

from typing import Any

import numba
import numpy as np
from numba import types

from .._kernels.memory.blocks import ABSENT, Matrix, matrix
from .._runtime.jit import inline
from .._runtime.numba_internals import as_dtype, cgutils
from .._simd.convert import KINDS
from .._simd.lowering import Emitter, dtype_of, lowers
from .calls import Unsupported, is_none

FLOATS, WHOLE_NUMBERS = (types.Float,), (types.Integer, types.Boolean)
REALS, NUMBERS = FLOATS + WHOLE_NUMBERS, (types.Float, types.Integer)
_NAMES = {
    FLOATS: "float32 or float64",
    WHOLE_NUMBERS: "integers or booleans",
    REALS: "real numbers",
    NUMBERS: "floats or integers",
}


def ndim_of(kind: Any) -> int:
    return int(getattr(kind, "ndim", 0))


def numpy_dtype(kind: Any) -> np.dtype:
    return np.dtype(as_dtype(dtype_of(kind)))


def check_array(name: str, kind: Any, ndims: Any, family: tuple = REALS) -> None:
    """A number passes for an array of no dimensions."""
    is_array = isinstance(kind, types.Array) and kind.aligned
    if ndim_of(kind) not in ndims or not isinstance(kind.dtype if is_array else kind, family):
        dimensions = " or ".join(f"{ndim}-D" for ndim in ndims)
        raise Unsupported(f"{name} must be a {dimensions} array of {_NAMES[family]}, not {kind}")


def check_optional(name: str, kind: Any, ndims: Any, family: tuple = REALS) -> None:
    if not is_none(kind):
        check_array(name, kind, ndims, family)


def check_number(name: str, kind: Any) -> None:
    if not isinstance(kind, (*REALS, types.Omitted)):
        raise Unsupported(f"{name} must be a number, not {kind}")


def check_out(out: Any, ndim: int, dtype: np.dtype, name: str = "out") -> None:
    is_writable = isinstance(out, types.Array) and out.mutable and out.aligned
    if not (is_none(out) or (is_writable and out.ndim == ndim and numpy_dtype(out) == dtype)):
        raise Unsupported(f"{name} must be a writable {ndim}-D array of {dtype}, not {out}")


def _fields(code: Emitter, array: Any) -> Any:
    return code.context.make_array(code.types[0])(code.context, code.builder, array)


@lowers(matrix, types.Type, returns=numba.typeof(ABSENT))
def _matrix(code: Emitter, value: Any) -> Any:
    """A number is put on the stack, where it lives as long as the calling function."""
    kind, intp = code.types[0], cgutils.intp_t
    if is_none(kind):
        return code.pack([intp(field) for field in ABSENT])
    dtype, strides = numpy_dtype(kind), []
    if isinstance(kind, types.Array):
        start, strides = _fields(code, value).data, code.unpack(_fields(code, value).strides)
        if strides and kind.layout == "C":  # a constant, so that the checks of it fold away
            strides[-1] = intp(dtype.itemsize)
    else:
        stored = code.context.get_value_as_data(code.builder, kind, value)
        start = cgutils.alloca_once_value(code.builder, stored)
    address = code.builder.ptrtoint(start, intp)
    return code.pack([address, intp(KINDS[dtype]), *[intp(0), intp(0), *strides][-2:]])


def shape_of(value: Any) -> tuple[int, int]:
    """The shape that goes with `matrix(value)`."""
    shape = [1, 1, *np.shape(value)]
    return shape[-2], shape[-1]


@lowers(shape_of, types.Type, returns=types.UniTuple(types.intp, 2))
def _shape_of(code: Emitter, value: Any) -> Any:
    shape = code.unpack(_fields(code, value).shape) if ndim_of(code.types[0]) else []
    return code.pack([cgutils.intp_t(1), cgutils.intp_t(1), *shape][-2:])


@inline
def broadcasts(own: tuple[int, int], shape: tuple[int, int]) -> bool:
    return ((own[0] == 1) | (own[0] == shape[0])) & ((own[1] == 1) | (own[1] == shape[1]))


@inline
def stretched(source: Matrix, own: tuple[int, int]) -> Matrix:
    """With no stride along an axis of length 1, so that it serves for any length."""
    address, kind, row_stride, column_stride = source
    return Matrix(address, kind, row_stride * (own[0] != 1), column_stride * (own[1] != 1))


@inline
def spread(value: Any) -> Matrix:
    """An operand that broadcasts against the input, or an absent one."""
    return stretched(matrix(value), shape_of(value))


@inline
def joint(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    """The shape that both broadcast to, if there is one."""
    return b[0] if a[0] == 1 else a[0], b[1] if a[1] == 1 else a[1]
