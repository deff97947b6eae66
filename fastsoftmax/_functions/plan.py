"""Plan a call of an array function once, and run it often.

A plan is made from the operands' *forms*, never from the arrays. So it cannot depend on their
values, addresses or flags, and it is right for every call that has the same key. What does depend
on those is checked on every call.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.dtypes import ObjectDType
from numpy.typing import NDArray

from .._input import checks as check
from .._input import dtypes
from .._input.dtypes import LEAST_SAFE, MOST_SAFE, result_dtype
from .._input.matching import warn_of_column_order, warn_of_order
from .._input.out import check_out, check_writable, overlaps
from .._input.reading import as_numbers
from .._kernels.formulas.softmax import BACKWARD, Operation
from .axes import Form, Layout, dense_form, kept_shape
from .loops import Stream, choose_loop

MOST_PLANS = 4096  # of about 3 kB each
LEAST_TEMPERATURE = 2.0**-1023  # the least temperature that has an inverse
NAMES = {  # of `x` and `second`
    Operation.SOFTMAX: ("x", ""),
    Operation.LOG_SOFTMAX: ("x", ""),
    Operation.LOGSUMEXP: ("a", "b"),
    Operation.SOFTMAX_BACKWARD: ("p", "grad"),
    Operation.LOG_SOFTMAX_BACKWARD: ("log_p", "grad"),
}
_LOGSUMEXP = Operation.LOGSUMEXP  # bound once, because an enum's members are slow to look up
NO_ENTRY = np.array(-np.inf)
PYTHON_NUMBERS = float, int, bool

# What makes a new result, what runs the operation as `choose_loop` says, and the result's shape.
Plan: TypeAlias = tuple[Callable[[], NDArray], Callable[..., None], tuple[int, ...]]


def apply(
    operation: Operation,
    x: Any,
    axis: Any,
    temperature: Any,
    where: Any,
    out: Any,
    second: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """Any function but the Jacobian. `second` is `b`, or a backward function's `grad`."""
    if type(temperature) in PYTHON_NUMBERS and LEAST_SAFE < temperature < MOST_SAFE:
        safe_in_float32 = True
    else:
        temperature = max(check.check_temperature(temperature), LEAST_TEMPERATURE)
        safe_in_float32 = LEAST_SAFE < temperature < MOST_SAFE
    if type(x) is not ndarray or type(dtype := x.dtype) is ObjectDType:
        if check.is_dask(x) and operation not in BACKWARD:
            from .dask import lazily

            return lazily(
                operation, x, axis, temperature, where, out, second, keepdims, return_sign
            )
        x = _read_input(operation, x, second, where)
        dtype = x.dtype
    if type(axis) is not int and axis is not None:
        axis = _integers(axis, x.ndim)

    if second is None and where is None and out is None and not keepdims and not return_sign:
        allocate, run, shape = plan_for(operation, axis, safe_in_float32, dtype, x.shape, x.strides)
        result = allocate()
        run(id(x), id(result), 1.0 / temperature)
        return result if shape else result[()]

    given, second_form, mask_form, out_form = second, None, None, None
    is_number = type(second) in PYTHON_NUMBERS and operation not in BACKWARD
    if second is not None:
        if is_number:
            second = np.array(float(second))
        elif type(second) is not ndarray or type(second.dtype) is ObjectDType:
            second = check.real_array(second, NAMES[operation][1])
        second_form = second.dtype, second.shape, second.strides
        if operation not in BACKWARD:  # an array of weights may span all of float32's range
            safe_in_float32 = is_number and dtypes.safe_in_float32(given)
    if where is not None:
        where = where if type(where) is ndarray else check.as_array(where, "where")
        mask_form = where.dtype, where.shape, where.strides
    if out is not None:
        check_writable(out)
        out_form = out.dtype, out.shape, out.strides
    options = second_form, mask_form, out_form, is_number, keepdims, return_sign
    allocate, run, shape = plan_for(
        operation, axis, safe_in_float32, dtype, x.shape, x.strides, options
    )
    if out is not None and (
        overlaps(out, (), (x, second, where))
        if operation is _LOGSUMEXP
        else overlaps(out, (x, second), (where,))
    ):
        apart = np.empty_like(out, subok=False)
        found = apply(operation, x, axis, temperature, where, apart, given, keepdims, return_sign)
        out[...] = apart
        return (out, found[1]) if return_sign else out

    result = allocate() if out is None else out
    sign = allocate() if return_sign else None
    if second is None and where is None and sign is None:
        run(id(x), id(result), 1.0 / temperature)
    else:
        run(id(x), id(result), 1.0 / temperature, id(second), id(where), id(sign))
    if out is None and not shape:
        result = result[()]
    return result if sign is None else (result, sign[()])


def _read_input(operation: Operation, x: Any, second: Any, where: Any) -> NDArray:
    name, second_name = NAMES[operation]
    if second is not None or where is not None:
        paired = {name: x, second_name: second, "where": where}
        warn_of_order(**paired)
        warn_of_column_order(**paired)
    return as_numbers(x, 0, name)


def _integers(axis: Any, ndim: int) -> tuple[int, ...]:
    """For a key, which would not tell 1.0 from 1."""
    try:
        return tuple(map(operator.index, axis if isinstance(axis, (tuple, list)) else [axis]))
    except TypeError:
        return check.normalise_axes(axis, ndim)  # which names the fault


def joint_dtype(x: np.dtype, second: np.dtype | None, is_number: bool) -> np.dtype:
    """Of the result. A Python number takes the array's precision, as in NumPy's arithmetic."""
    return result_dtype(x if second is None or is_number else np.promote_types(x, second))


def _hollow(form: Form) -> NDArray:
    """An array of that dtype and shape, for the checks that take one."""
    return np.broadcast_to(np.empty((), form.dtype), form.shape)


@functools.lru_cache(MOST_PLANS)
def plan_for(
    operation: Operation,
    axis: Any,
    safe_in_float32: bool,
    x_dtype: np.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    options: tuple = (None, None, None, False, False, False),
) -> Plan:
    """How to run an operation on any arrays of these forms. It checks all that the forms show."""
    operation, x = Operation(operation), Form(x_dtype, shape, strides)
    second, mask, out = (form and Form(*form) for form in options[:3])
    is_number, keepdims, return_sign = options[3:]
    reduces = operation is _LOGSUMEXP
    shape = _checked_shape(operation, x, second, mask)
    axes = check.normalise_axes(axis, len(shape))
    dtype = joint_dtype(x.dtype, second.dtype if second else None, is_number)
    like = np.float32(1) if dtype.itemsize < 8 and safe_in_float32 else np.float64(1)

    kept, dropped = kept_shape(shape, axes), axes if reduces and not keepdims else ()
    if reduces:
        fresh = dense_form(dtype, tuple([n for i, n in enumerate(kept) if i not in dropped]))
    else:
        fresh = dense_form(dtype, shape, x)
    if out:
        check_out(out, fresh.shape, dtype)
    result, sign = (
        (out or fresh).expanded(dropped),
        fresh.expanded(dropped) if return_sign else None,
    )
    outputs = result, sign, dense_form(like.dtype, kept, result)

    allocate = fresh.allocator()
    if 0 in fresh.shape:
        return allocate, lambda *arguments: None, fresh.shape
    if 0 in shape:  # a logsumexp of no entries is that of one `-inf`
        stream = Stream(operation, Layout((NO_ENTRY, None, None, *outputs), kept, axes, like))
        return allocate, lambda x, *others: stream.run(id(NO_ENTRY), *others), fresh.shape
    layout = Layout((x, second, mask, *outputs), shape, axes, like)
    return allocate, choose_loop(operation, layout), fresh.shape


def _checked_shape(
    operation: Operation, x: Form, second: Form | None, mask: Form | None
) -> tuple[int, ...]:
    """What the operands broadcast to, once their dtypes have been accepted."""
    if operation in BACKWARD and not second:
        raise TypeError("grad must hold real numbers, but is None")
    for form, name in zip((x, second), NAMES[operation], strict=True):
        if form:
            check.real_array(np.empty(0, form.dtype), name)
    shape = x.shape
    if operation is _LOGSUMEXP:
        shape = weighted_shape(shape or (1,), second.shape) if second else shape or (1,)
    elif second:
        check.broadcast(_hollow(second), shape, "grad")
    if mask:
        check.mask_array(_hollow(mask), shape)
    return shape


def weighted_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise ValueError(f"b has shape {b}, which does not broadcast with {a}") from None
