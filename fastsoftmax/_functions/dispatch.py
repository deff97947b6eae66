"""The two ways into an array function: a quick one for a plain array, and the general one."""

import operator
from typing import Any

from numpy import ndarray

from .._input import checks as check
from .._input.dtypes import LEAST_SAFE, MOST_SAFE, safe_in_float32
from .._input.matching import paired
from .._input.reading import as_numbers
from .._kernels.formulas.softmax import BACKWARD, Operation
from .in_memory import PYTHON_NUMBERS, apply
from .plan import LEAST_TEMPERATURE, NAMES, plan_for


def without_options(operation: Operation, x: Any, axis: Any, temperature: Any) -> Any:
    is_safe = type(temperature) in PYTHON_NUMBERS and LEAST_SAFE < temperature < MOST_SAFE
    is_plain = type(x) is ndarray and not x.dtype.hasobject and (axis is None or type(axis) is int)
    if not (is_safe and is_plain):
        if check.is_dask(x):
            return with_options(operation, x, axis, temperature)
        x, axis, temperature = _read(operation, x, axis, temperature)
        is_safe = safe_in_float32(temperature)
    allocate, run, shape, tidy = plan_for(operation, axis, is_safe, x.dtype, x.shape, x.strides)
    result, x = allocate(), tidy(x) if tidy else x
    run(id(x), id(result), 1.0 / temperature)
    return result if shape else result[()]


def with_options(
    operation: Operation,
    x: Any,
    axis: Any,
    temperature: Any,
    *,
    second: Any = None,
    where: Any = None,
    offset: Any = None,
    out: Any = None,
    logsumexp_out: Any = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """The options of `apply`, spelled out because `**options` would add a microsecond."""
    if type(x) is not ndarray:
        name, second_name = NAMES[operation]
        if not second is where is offset is None:
            second, where, offset = paired(
                x, name, **{second_name: second}, where=where, offset=offset
            )
        if check.is_dask(x) and operation not in BACKWARD:
            from .dask import lazily

            if not out is logsumexp_out is None:
                name = "logsumexp_out" if out is None else "out"
                raise TypeError(f"{name} cannot be used with a Dask array, whose result is lazy")
            temperature = read_temperature(temperature)
            return lazily(
                operation,
                x,
                axis,
                temperature,
                second=second,
                where=where,
                offset=offset,
                keepdims=keepdims,
                return_sign=return_sign,
            )
    x, axis, temperature = _read(operation, x, axis, temperature)
    return apply(
        operation,
        x,
        axis,
        temperature,
        second=second,
        where=where,
        offset=offset,
        out=out,
        logsumexp_out=logsumexp_out,
        keepdims=keepdims,
        return_sign=return_sign,
    )


def read_temperature(temperature: Any) -> float:
    if type(temperature) is float and LEAST_SAFE < temperature < MOST_SAFE:
        return temperature
    return max(check.check_temperature(temperature), LEAST_TEMPERATURE)


def _read(operation: Operation, x: Any, axis: Any, temperature: Any) -> tuple[ndarray, Any, float]:
    temperature = read_temperature(temperature)
    if type(x) is not ndarray or x.dtype.hasobject:
        if check.is_sparse(x):
            raise TypeError(
                "the input is sparse. To normalise each row's stored entries, pass the data and "
                "indptr of its CSR form to segment_softmax, segment_log_softmax or "
                "segment_logsumexp"
            )
        x = as_numbers(x, 0, NAMES[operation][0])
    if not (axis is None or type(axis) is int):
        try:  # It goes into a key, which would not tell 1.0 from 1.
            axis = tuple(map(operator.index, axis if isinstance(axis, tuple | list) else [axis]))
        except TypeError:
            check.normalise_axes(axis, x.ndim)  # This names the fault.
            raise
    return x, axis, temperature
