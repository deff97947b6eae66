"""Plan a call of an array function once, and run it often.

A plan is made from the operands' *forms*, never from the arrays. So it cannot depend on their
values, addresses or flags, and it is right for every call that has the same key. What does depend
on those is checked on every call.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input import dtypes
from .._input.dtypes import result_dtype
from .._input.memory import check_result
from .._input.out import check_out
from .._kernels.formulas.softmax import BACKWARD, Operation
from .axes import Form, Layout, dense_form, kept_shape
from .loops import Stream, choose_loop
from .small import Plan, small_plan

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


class Options(NamedTuple):
    """The other operands, each as the fields of its `Form` or None, and the flags."""

    second: Any = None
    mask: Any = None
    offset: Any = None
    out: Any = None
    logsumexp_out: Any = None
    is_number: bool = False  # `second` was given as a Python number
    keepdims: bool = False
    return_sign: bool = False


def joint_dtype(x: np.dtype, second: np.dtype | None, is_number: bool) -> np.dtype:
    """Of the result. A Python number takes the array's precision, as in NumPy's arithmetic."""
    if second is None or is_number:
        return result_dtype(x)
    try:
        return result_dtype(np.promote_types(x, second))
    except TypeError:  # NumPy has no rule for bfloat16 beside float16 or a wide integer
        return result_dtype(
            np.result_type(*(np.float32 if d.itemsize <= 2 else d for d in (x, second)))
        )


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
    options: tuple = (),
) -> Plan:
    """How to run an operation on any arrays of these forms. It checks all that the forms show."""
    if (
        safe_in_float32
        and not options
        and (plan := small_plan(operation, axis, x_dtype, shape, strides))
    ):
        return plan
    operation, x, given = Operation(operation), Form(x_dtype, shape, strides), Options(*options)
    second, mask, offset, out, per_row = (form and Form(*form) for form in given[:5])
    reduces = operation is _LOGSUMEXP
    shape = _checked_shape(operation, x, second, mask, offset)
    axes = check.normalise_axes(axis, len(shape))
    if offset:
        check.broadcast(check.real_array(_hollow(offset), "offset"), shape, "offset")
        x_dtype = joint_dtype(x_dtype, offset.dtype, False)
    dtype = joint_dtype(x_dtype, second.dtype if second else None, given.is_number)
    like = np.float32(1) if dtype.itemsize < 8 and safe_in_float32 else np.float64(1)

    kept, dropped = kept_shape(shape, axes), axes if reduces and not given.keepdims else ()
    if reduces:
        fresh = dense_form(dtype, tuple([n for i, n in enumerate(kept) if i not in dropped]))
    else:
        fresh = dense_form(dtype, shape, x)
    if out:
        check_out(out, fresh.shape, dtype)
    else:
        check_result(fresh.shape, dtype.itemsize)
    if per_row:
        rows = tuple([n for i, n in enumerate(shape) if i not in axes])
        is_float = dtypes.is_float(per_row.dtype) and per_row.dtype.itemsize <= 8
        check_out(per_row, rows, per_row.dtype if is_float else dtype, "logsumexp_out")
        per_row = per_row.expanded(axes)
    elif given.return_sign:
        per_row = fresh.expanded(dropped)
    result = (out or fresh).expanded(dropped)
    outputs = result, per_row, dense_form(like.dtype, kept, result)

    if 0 not in shape:
        layout = Layout((x, second, mask, offset, *outputs), shape, axes, like)
        return fresh.allocator(), choose_loop(operation, layout), fresh.shape, None
    if 0 in kept or not (reduces or per_row):
        return fresh.allocator(), lambda *arguments: None, fresh.shape, None
    # A logsumexp of no entries is that of one `-inf`.
    outputs = outputs if reduces else (per_row, None, outputs[2])  # type: ignore[assignment]
    run = Stream(_LOGSUMEXP, Layout((NO_ENTRY, None, None, None, *outputs), kept, axes, like)).run
    if reduces:
        return fresh.allocator(), lambda x, *others: run(id(NO_ENTRY), *others), fresh.shape, None
    return fresh.allocator(), lambda *ids: run(id(NO_ENTRY), ids[-1], 1.0), fresh.shape, None


def _checked_shape(
    operation: Operation, x: Form, second: Form | None, mask: Form | None, offset: Form | None
) -> tuple[int, ...]:
    """What the operands broadcast to, once their dtypes have been accepted."""
    if operation in BACKWARD and not second:
        raise TypeError("grad must hold real numbers, but is None")
    for form, name in zip((x, second), NAMES[operation], strict=True):
        if form:
            check.real_array(np.empty(0, form.dtype), name)
    shape = x.shape
    if operation is _LOGSUMEXP:
        shape = enlarged(shape or (1,), second.shape if second else (), "b")
        shape = enlarged(shape, offset.shape if offset else (), "offset")
    elif second:
        check.broadcast(_hollow(second), shape, "grad")
    if mask:
        check.mask_array(_hollow(mask), shape)
    return shape


def enlarged(a: tuple[int, ...], b: tuple[int, ...], name: str) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise ValueError(f"{name} has shape {b}, which does not broadcast with {a}") from None
