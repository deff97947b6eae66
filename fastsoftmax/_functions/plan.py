"""Plan a call of an array function once, and run it often.

A plan is made from the operands' *forms*, never from the arrays. So it cannot depend on their
values, addresses or flags, and it is right for every call that has the same key. What does depend
on those is checked on every call.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import checks as check
from .._arguments.dtypes import LEAST_MILD, MOST_MILD, result_dtype
from .._arguments.out import check_out, check_writable, spoils
from .._kernels.formulas.softmax import Operation
from .._simd.convert import KINDS
from .axes import Form, Layout, dense_form, kept_shape
from .loops import choose_loop

MOST_PLANS = 2048  # of about 3 kB each
COLDEST = 2.0**-1023  # the least temperature that has an inverse
PYTHON_NUMBERS = int, float, bool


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
    is_mild = type(temperature) is float and LEAST_MILD < temperature < MOST_MILD
    if not is_mild:
        temperature = max(check.check_temperature(temperature), COLDEST)
        is_mild = LEAST_MILD < temperature < MOST_MILD
    if type(x) is not np.ndarray or not KINDS.get(x.dtype):
        if check.is_dask(x):
            from .dask import lazily

            return lazily(
                operation, x, axis, temperature, where, out, second, keepdims, return_sign
            )
        x = check.real_array(x, "a" if operation is Operation.LOGSUMEXP else "x")
    if type(axis) is not int and axis is not None:  # a key would not tell 1.0 from 1
        listed = axis if isinstance(axis, tuple | list) else [axis]
        axis = tuple([check.integer(one, "axis") for one in listed])

    if second is None and where is None and out is None and not (keepdims or return_sign):
        plan = plan_for(operation, axis, is_mild, x.dtype, x.shape, x.strides)
    else:
        given, is_number = second, type(second) in PYTHON_NUMBERS
        second = None if second is None else check.real_array(second, "b")
        where = None if where is None else check.as_array(where, "where")
        if out is not None:
            check_writable(out)
        others = _key(second), _key(where), _key(out), is_number, keepdims, return_sign
        plan = plan_for(operation, axis, is_mild, x.dtype, x.shape, x.strides, *others)
        if out is not None and plan.is_spoilt(out, x, second, where):
            apart = np.empty_like(out, subok=False)
            found = apply(
                operation, x, axis, temperature, where, apart, given, keepdims, return_sign
            )
            out[...] = apart
            return (out, found[1]) if return_sign else out

    result = plan.allocate() if out is None else out
    sign = plan.allocate() if return_sign else None
    plan.run(x, second, where, result, sign, 1 / temperature)
    if out is None and not plan.shape:
        result = result[()]
    return result if sign is None else (result, sign[()])


def _key(array: NDArray | None) -> tuple | None:
    return None if array is None else (array.dtype, array.shape, array.strides)


def joint_dtype(x: np.dtype, second: np.dtype | None, is_number: bool) -> np.dtype:
    """Of the result. A Python number takes the array's precision, as in NumPy's arithmetic."""
    return result_dtype(x if second is None or is_number else np.promote_types(x, second))


def _hollow(form: Form) -> NDArray:
    """An array of that dtype and shape, for the checks that take one."""
    return np.broadcast_to(np.empty((), form.dtype), form.shape)


class Plan:
    """How to run an operation on any arrays of these forms. Making it checks all that they show."""

    def __init__(
        self,
        operation: Operation,
        axis: Any,
        is_mild: bool,
        x_dtype: np.dtype,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        second: Any = None,
        mask: Any = None,
        out: Any = None,
        is_number: bool = False,
        keepdims: bool = False,
        return_sign: bool = False,
    ) -> None:
        operation, x = Operation(operation), Form(x_dtype, shape, strides)
        second, mask, out = (form and Form(*form) for form in (second, mask, out))
        self.reduces = operation is Operation.LOGSUMEXP
        if self.reduces:
            shape = weighted_shape(shape or (1,), second.shape if second else ())
        axes = check.normalise_axes(axis, len(shape))
        if mask:
            check.mask_array(_hollow(mask), shape)
        if second:
            check.broadcast(_hollow(second), shape, "grad")

        dtype = joint_dtype(x.dtype, second and second.dtype, is_number)
        # Weights may lie anywhere in float32's range or beyond, and their products further still.
        is_single = dtype.itemsize < 8 and is_mild and not (self.reduces and second)
        like = np.float32(1) if is_single else np.float64(1)
        kept = kept_shape(shape, axes)
        dropped = axes if self.reduces and not keepdims else ()
        if self.reduces:
            fresh = dense_form(dtype, tuple([n for i, n in enumerate(kept) if i not in dropped]))
        else:
            fresh = dense_form(dtype, shape, x)
        if out:
            check_out(out, fresh.shape, dtype)
        self.shape, self.allocate = fresh.shape, fresh.allocator()

        if 0 in shape:
            self.run: Any = _fill_empty_sums
            return
        result, sign = (out or fresh).expanded(dropped), fresh.expanded(dropped)
        operands = x, second, mask, result, sign if return_sign else None
        layout = Layout((*operands, dense_form(like.dtype, kept, result)), shape, axes, like)
        self.run = choose_loop(operation, layout).run

    def is_spoilt(self, out: NDArray, x: NDArray, second: Any, mask: Any) -> bool:
        if self.reduces:
            return spoils(out, (), (x, second, mask))
        return spoils(out, (x, second), (mask,))


plan_for = functools.lru_cache(MOST_PLANS)(Plan)


def weighted_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise ValueError(f"b has shape {b}, which does not broadcast with {a}") from None


def _fill_empty_sums(x: Any, b: Any, mask: Any, out: NDArray, sign: Any, coldness: float) -> None:
    """With no entries, only logsumexp has anything to write."""
    out[...] = -np.inf
    if sign is not None:
        sign[...] = 0
