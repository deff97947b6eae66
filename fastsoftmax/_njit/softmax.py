"""softmax, log_softmax, logsumexp and the backward functions inside `@njit`."""

from functools import cache
from math import inf, nan
from typing import Any

import numpy as np
from numba import types

from .._functions import softmax as public
from .._functions.plan import LEAST_TEMPERATURE
from .._input.dtypes import FLOAT32, LEAST_SAFE, MOST_SAFE
from .._kernels.embedded.matrices import GUARDED, Operands, fill, row_by_row, turned
from .._kernels.formulas import passes
from .._kernels.formulas.passes import Passes
from .._kernels.memory.blocks import Matrix, matrix
from .._kernels.memory.overlap import may_overlap
from .._runtime.jit import step
from .._simd.pointer import pointer, stack_scalar
from .arguments import (
    FLOATS,
    NUMBERS,
    WHOLE_NUMBERS,
    broadcasts,
    check_array,
    check_number,
    check_optional,
    check_out,
    joint,
    ndim_of,
    numpy_dtype,
    shape_of,
    spread,
    stretched,
)
from .calls import Unsupported, compiles, constant, is_none
from .errors import error_check


@cache
def _reducer(
    function: Passes,
    ndim: int,
    dtype: np.dtype,
    is_native: bool,
    is_heated: bool,
    has_offset: bool,
    has_totals: bool,
) -> Any:
    """A step that checks shapes and fills `out`, computing in `dtype`.

    `is_native` if every operand has that dtype, and any mask is of bytes. `is_heated` unless the
    temperature is known to be 1. The `totals` are `logsumexp_out`.
    """
    is_matrix = ndim == 2
    one_by_one, guarded = row_by_row(function, is_matrix=is_matrix), GUARDED[function]
    reduces, weighted = function.store is None, function is passes.WEIGHTED_LOGSUMEXP
    takes_rows, may_widen = is_native and not has_totals, is_heated and dtype == FLOAT32
    may_raise = error_check()
    misfit = f"{'b' if weighted else 'grad'} does not broadcast to the shape of the input"

    @step
    def reduce(
        x: Any,
        second: Any,
        axis: Any,
        temperature: Any,
        where: Any,
        out: Any,
        offset: Any,
        totals: Any,
    ) -> None:
        shape, source = shape_of(x), matrix(x)
        if weighted:
            source, shape = stretched(source, shape), joint(shape, shape_of(second))
        if reduces and has_offset:
            source, shape = stretched(source, shape), joint(shape, shape_of(offset))
        if not broadcasts(shape_of(second), shape):
            raise ValueError(misfit)
        if not broadcasts(shape_of(where), shape):
            raise ValueError("where does not broadcast to the shape of the input")
        if not broadcasts(shape_of(offset), shape):
            raise ValueError("offset does not broadcast to the shape of the input")
        inverse_temperature = 1 / (
            LEAST_TEMPERATURE if temperature < LEAST_TEMPERATURE else np.float64(temperature)
        )
        like, whole, down = dtype.type(0), is_matrix, False
        if axis is not None:
            if not -ndim <= axis < ndim:
                raise ValueError("axis is out of bounds")
            whole, down = False, is_matrix and axis % 2 == 0

        result, wanted = matrix(out), shape
        if reduces:
            result, wanted = _reduced(result, shape, whole, down, out.ndim)
        if shape_of(out) != wanted:
            raise ValueError("out does not have the shape of the result")
        per_row = matrix(totals)
        if has_totals:
            per_row, by_row = _reduced(per_row, shape, whole, down, totals.ndim)
            if shape_of(totals) != by_row:
                raise ValueError("logsumexp_out does not have the shape of the input without axis")
            if may_overlap(result, shape, matrix(totals), by_row):
                raise ValueError("logsumexp_out overlaps out")
        if is_heated and not 0 < temperature < inf:
            if may_raise():
                raise ValueError("temperature must be positive and finite")
            fill(matrix(out), wanted, nan)
            fill(matrix(totals), shape_of(totals), nan)
            return

        safe_in_float32 = LEAST_SAFE < temperature < MOST_SAFE if may_widen else True
        operands = Operands(source, spread(second), spread(where), spread(offset), result, per_row)
        if is_matrix and down:
            shape, operands = (shape[1], shape[0]), turned(operands)
        if may_widen and not safe_in_float32:
            guarded(shape, whole, operands, inverse_temperature, np.float64(0))
        elif not (takes_rows and one_by_one(shape, whole, operands, inverse_temperature, like)):
            guarded(shape, whole, operands, inverse_temperature, like)

    return reduce


@step
def _reduced(
    out: Matrix, shape: tuple[int, int], whole: bool, down: bool, ndim: int
) -> tuple[Matrix, tuple[int, int]]:
    """Logsumexp's `out` stretched over the input, and the shape that it should have."""
    address, kind, row_stride, column_stride = out
    if whole:
        return Matrix(address, kind, 0, 0), (1, 1)
    if down:
        return Matrix(address, kind, 0, column_stride), (1, shape[1])
    if ndim == 2:
        return Matrix(address, kind, row_stride, 0), (shape[0], 1)
    return Matrix(address, kind, column_stride, 0), (1, shape[0])


def _choose(
    function: Passes,
    inputs: list,
    axis: Any,
    where: Any,
    dtype: np.dtype,
    is_heated: bool,
    offset: Any = types.none,
    totals: Any = types.none,
) -> Any:
    ndim = max(map(ndim_of, [*inputs, offset] if function.store is None else inputs))
    if not (is_none(axis) or isinstance(axis, types.Integer)):
        raise Unsupported(f"axis must be None or an integer, not {axis}")
    check_optional("where", where, range(ndim + 1), WHOLE_NUMBERS)
    check_optional("offset", offset, range(min(ndim, 2) + 1), NUMBERS)
    is_native = all(is_none(each) or numpy_dtype(each) == dtype for each in [*inputs, offset])
    is_native &= is_none(where) or numpy_dtype(where).itemsize == 1
    if not is_none(totals):
        own = numpy_dtype(totals) if isinstance(getattr(totals, "dtype", None), FLOATS) else dtype
        check_out(totals, 0 if is_none(axis) else ndim - 1, own, "logsumexp_out")
    flags = is_heated, not is_none(offset), not is_none(totals)
    return _reducer(function, ndim, dtype, is_native, *flags)


def _joint_dtype(*kinds: Any) -> np.dtype:
    """A number takes the arrays' precision, as it does in NumPy's arithmetic."""
    return np.result_type(*(numpy_dtype(kind) for kind in kinds if isinstance(kind, types.Array)))


@cache
def _forward(reduce: Any, dtype: np.dtype, allocates: bool) -> Any:
    def forward(
        x: Any, axis: Any, temperature: Any, where: Any, out: Any, offset: Any, totals: Any
    ) -> Any:
        result = np.empty(x.shape, dtype) if allocates else out
        reduce(x, None, axis, temperature, where, result, offset, totals)
        if allocates:
            return result
        return out  # A step that does not allocate may return an array only by its argument's name.

    return step(forward, allocates)


@cache
def _backward(reduce: Any, dtype: np.dtype, allocates: bool) -> Any:
    def backward(x: Any, grad: Any, axis: Any, temperature: Any, where: Any, out: Any) -> Any:
        result = np.empty(x.shape, dtype) if allocates else out
        reduce(x, grad, axis, temperature, where, result, None, None)
        if allocates:
            return result
        return out

    return step(backward, allocates)


def _choose_forward(
    function: Passes,
    x: Any,
    axis: Any,
    temperature: Any,
    where: Any,
    out: Any,
    offset: Any,
    totals: Any,
) -> Any:
    check_array("x", x, (1, 2), FLOATS)
    check_number("temperature", temperature)
    check_out(out, x.ndim, dtype := _joint_dtype(x, offset))
    reduce = _choose(function, [x], axis, where, dtype, constant(temperature) != 1, offset, totals)
    return _forward(reduce, dtype, is_none(out))


def _choose_backward(
    function: Passes,
    name: str,
    x: Any,
    grad: Any,
    axis: Any,
    temperature: Any,
    where: Any,
    out: Any,
) -> Any:
    check_array(name, x, (1, 2), FLOATS)
    check_array("grad", grad, range(x.ndim + 1))
    check_number("temperature", temperature)
    dtype = np.promote_types(numpy_dtype(x), numpy_dtype(grad))
    check_out(out, x.ndim, dtype)
    reduce = _choose(function, [x, grad], axis, where, dtype, constant(temperature) != 1)
    return _backward(reduce, dtype, is_none(out))


@compiles(public.softmax)
def _softmax(
    x: Any, axis: Any, temperature: Any, where: Any, out: Any, offset: Any, logsumexp_out: Any
) -> Any:
    return _choose_forward(passes.SOFTMAX, x, axis, temperature, where, out, offset, logsumexp_out)


@compiles(public.log_softmax)
def _log_softmax(
    x: Any, axis: Any, temperature: Any, where: Any, out: Any, offset: Any, logsumexp_out: Any
) -> Any:
    return _choose_forward(
        passes.LOG_SOFTMAX, x, axis, temperature, where, out, offset, logsumexp_out
    )


@compiles(public.softmax_backward)
def _softmax_backward(p: Any, grad: Any, axis: Any, temperature: Any, where: Any, out: Any) -> Any:
    return _choose_backward(passes.SOFTMAX_BACKWARD, "p", p, grad, axis, temperature, where, out)


@compiles(public.log_softmax_backward)
def _log_softmax_backward(
    log_p: Any, grad: Any, axis: Any, temperature: Any, where: Any, out: Any
) -> Any:
    function = passes.LOG_SOFTMAX_BACKWARD
    return _choose_backward(function, "log_p", log_p, grad, axis, temperature, where, out)


@cache
def _summing(reduce: Any, dtype: np.dtype, ndim: int, result_ndim: int, has_out: bool) -> Any:
    first_axis = 2 - result_ndim

    def logsumexp(
        a: Any,
        axis: Any,
        b: Any,
        keepdims: Any,
        where: Any,
        out: Any,
        offset: Any,
        temperature: Any,
    ) -> Any:
        result: Any
        if has_out:
            result = out
        elif result_ndim:
            n_rows, n_columns = joint(joint(shape_of(a), shape_of(b)), shape_of(offset))
            kept = 1, 1
            if axis is not None and ndim == 2:
                kept = (1, n_columns) if axis % 2 == 0 else (n_rows, 1) if keepdims else (1, n_rows)
            result = np.empty(kept[first_axis:], dtype)
        else:
            result = stack_scalar(dtype.type(0))
        reduce(a, b, axis, temperature, where, result, offset, None)
        if has_out:
            return out
        if result_ndim:
            return result
        return pointer(result)[0]

    return step(logsumexp, allocates=bool(result_ndim) and not has_out)


@compiles(public.logsumexp)
def _logsumexp(
    a: Any, axis: Any, b: Any, keepdims: Any, where: Any, out: Any, offset: Any, temperature: Any
) -> Any:
    check_array("a", a, (1, 2), FLOATS)
    check_optional("b", b, range(3))
    check_optional("offset", offset, range(3), NUMBERS)
    check_number("temperature", temperature)
    if constant(keepdims) is NotImplemented:
        raise Unsupported("keepdims must be written as True or False: it sets the result's type")
    inputs = [a] if is_none(b) else [a, b]
    dtype, ndim = _joint_dtype(*inputs, offset), max(map(ndim_of, [*inputs, offset]))
    result_ndim = ndim if constant(keepdims) else 0 if is_none(axis) else ndim - 1
    check_out(out, result_ndim, dtype)
    function = passes.LOGSUMEXP if is_none(b) else passes.WEIGHTED_LOGSUMEXP
    reduce = _choose(function, inputs, axis, where, dtype, constant(temperature) != 1, offset)
    return _summing(reduce, dtype, ndim, result_ndim, not is_none(out))
