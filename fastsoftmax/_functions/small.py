"""Plans for small arrays, for which working out a `Layout` would take many times the call."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT32, FLOAT64
from .._kernels.block_sizes import BLOCK_ELEMENTS
from .._kernels.formulas.softmax import Operation
from .._kernels.reductions import direct
from .loops import alone, are_short

# What makes a new result, what runs the operation as `choose_loop` says, the result's shape, and
# what first makes a contiguous copy of the input, if that is needed.
Plan: TypeAlias = tuple[
    Callable[[], NDArray], Callable[..., None], tuple[int, ...], Callable[..., NDArray] | None
]

_REDUCES = {Operation.SOFTMAX: False, Operation.LOG_SOFTMAX: False, Operation.LOGSUMEXP: True}
_WORKING = {np.dtype(code): FLOAT32 if code == "f" else FLOAT64 for code in "fd?bBhHiIlLqQ"}


def small_plan(
    operation: Operation,
    axis: Any,
    given: np.dtype,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> Plan | None:
    """For one block at most, without options, over all its axes or over the first or the last."""
    dtype = _WORKING.get(given)
    reduces = _REDUCES.get(operation)
    size = math.prod(shape)
    ndim = len(shape)
    if dtype is None or reduces is None or not (ndim and 0 < size <= BLOCK_ELEMENTS):
        return None
    step, is_c = given.itemsize, True
    for length, stride in zip(reversed(shape), reversed(strides)):  # noqa: B905  They are as long.
        is_c, step = is_c and (stride == step or length == 1), step * length
    if not is_c and ndim > 2:
        return None
    is_fortran = not is_c and ndim == 2 and 0 < abs(strides[0]) < abs(strides[1])
    is_dense = is_c or (is_fortran and strides == (given.itemsize, given.itemsize * shape[0]))

    if axis is None:
        n_entries, rows, is_along = size, shape[:0], True
    elif axis == -1 or axis == ndim - 1:
        n_entries, rows, is_along = shape[-1], shape[:-1], not is_fortran
    elif axis == 0 or axis == -ndim:
        n_entries, rows, is_along = shape[0], shape[1:], is_fortran
    else:
        return None
    n_rows = size // n_entries
    if is_along or n_rows == 1:
        kernel = direct.short_rows if are_short(n_rows, n_entries) else direct.long_rows
        run = alone(
            kernel, operation, dtype, n_rows, n_entries, n_entries, 1 if reduces else n_entries
        )
    else:
        run = alone(direct.columns, operation, dtype, n_rows, n_entries, n_rows, n_rows)

    order = "F" if is_fortran else "C"
    tidy = (
        None
        if is_dense and given == dtype
        else functools.partial(np.array, dtype=dtype, order=order)
    )
    shape = rows if reduces else shape
    return functools.partial(np.empty, shape, dtype, order), run, shape, tidy
