"""An array function with any options, on arrays that are in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._input import checks as check
from .._input.dtypes import result_dtype, safe_in_float32
from .._input.out import check_out, check_writable, deliver, overlaps
from .._input.reading import as_numbers
from .._kernels.formulas.softmax import BACKWARD, Operation
from .plan import NAMES, plan_for

PYTHON_NUMBERS = float, int, bool
_LOGSUMEXP = Operation.LOGSUMEXP  # It is bound once, because an enum's members are slow to look up.


def apply(
    operation: Operation,
    x: NDArray,
    axis: Any,
    temperature: float,
    *,
    second: Any = None,
    where: Any = None,
    offset: Any = None,
    out: Any = None,
    logsumexp_out: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`second` is `b`, or a backward function's `grad`. The `temperature` has been checked."""
    is_safe = safe_in_float32(temperature)
    is_number = type(second) in PYTHON_NUMBERS and operation not in BACKWARD
    if second is not None:
        if operation not in BACKWARD:  # An array of weights may span all of float32's range.
            is_safe = is_safe and is_number and safe_in_float32(second)
        second = (
            np.array(float(second)) if is_number else check.real_array(second, NAMES[operation][1])
        )
    if where is not None and type(where) is not np.ndarray:
        where = check.as_array(where, "where")
    if offset is not None:
        offset = read_offset(offset, x.dtype)
    result, per_row = out, logsumexp_out
    if out is not None:
        # Overwriting an input entry for entry does no harm.
        in_place, apart = (x, second, offset), (where,)
        if operation is _LOGSUMEXP:
            result = _place(out, "out", (), in_place + apart)
        else:
            result = _place(out, "out", in_place, apart)
    if logsumexp_out is not None:
        per_row = _place(logsumexp_out, "logsumexp_out", (), (x, where, offset))
        if out is not None and overlaps(logsumexp_out, (), (out,)):
            raise ValueError("logsumexp_out overlaps out: give each memory of its own")
    options = (
        None if second is None else (second.dtype, second.shape, second.strides),
        None if where is None else (where.dtype, where.shape, where.strides),
        None if offset is None else (offset.dtype, offset.shape, offset.strides),
        None if result is None else (result.dtype, result.shape, result.strides),
        None if per_row is None else (per_row.dtype, per_row.shape, per_row.strides),
        is_number,
        keepdims,
        return_sign,
    )
    allocate, run, _, _ = plan_for(operation, axis, is_safe, x.dtype, x.shape, x.strides, options)

    result = allocate() if out is None else result
    per_row = allocate() if return_sign else per_row
    if second is where is offset is per_row is None:
        run(id(x), id(result), 1.0 / temperature)
    else:
        run(id(x), id(result), 1.0 / temperature, id(second), id(where), id(offset), id(per_row))
    if logsumexp_out is not None:
        deliver(per_row, logsumexp_out)
    result = deliver(result, out)
    return (result, per_row[()]) if return_sign else result


def _place(out: Any, name: str, in_place: tuple, apart: tuple) -> NDArray:
    """`out`, or a draft like it if writing there could change an input."""
    check_writable(out, name)
    if not overlaps(out, in_place, apart):
        return out
    check_out(out, out.shape, out.dtype, name)  # The plan sees only the draft's strides.
    return np.empty_like(out, subok=False)


def read_offset(offset: Any, of_input: np.dtype) -> NDArray:
    """A Python number takes the input's precision, as in NumPy's arithmetic."""
    if type(offset) in (float, int):
        return np.array(offset, result_dtype(of_input))
    if type(offset) is not np.ndarray or offset.dtype.hasobject:
        offset = as_numbers(offset, 0, "offset")
    check_offset(offset.dtype)
    return offset


def check_offset(dtype: np.dtype) -> None:
    if dtype.kind == "b":
        raise TypeError("offset is boolean, but is added to the input: pass a mask as where")
