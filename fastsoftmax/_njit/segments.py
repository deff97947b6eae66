"""The segment functions inside `@njit`."""

from functools import cache
from math import inf, nan
from typing import Any

import numpy as np
from numba import types

from .._functions import segments as public
from .._functions.plan import LEAST_TEMPERATURE
from .._input.dtypes import FLOAT32, FLOAT64, LEAST_SAFE, MOST_SAFE
from .._kernels.embedded.matrices import fill
from .._kernels.formulas import passes
from .._kernels.formulas.passes import Passes
from .._kernels.memory.blocks import Matrix, flipped, matrix
from .._kernels.memory.overlap import deliver, draft_of, may_overlap, overlaps
from .._kernels.segments.consecutive import consecutive_loop
from .._kernels.segments.indexed import N_STEPS, STATE, indexed_step
from .._kernels.segments.lines import Segmented
from .._runtime.jit import step
from .arguments import FLOATS, check_array, check_number, check_out, numpy_dtype, shape_of
from .calls import Unsupported, compiles, constant, is_none
from .errors import error_check

MOST_SEGMENTS = 1 << 40  # More would not fit any memory, and their size could overflow.


@step
def _count_by_indptr(indptr: Any, n_entries: int) -> int:
    is_valid = len(indptr) > 0 and indptr[0] == 0 and indptr[-1] == n_entries
    for i in range(1, len(indptr)):
        is_valid &= indptr[i - 1] <= indptr[i]
    if not is_valid:
        raise ValueError("indptr must rise from 0 to the number of entries")
    return len(indptr) - 1


@step
def _count_by_index(index: Any, n_entries: int) -> int:
    lowest, highest = 0, -1
    for i in range(len(index)):
        segment = int(np.intp(index[i]))
        lowest, highest = min(lowest, segment), max(highest, segment)
    if len(index) != n_entries or lowest < 0 or highest >= MOST_SEGMENTS:
        raise ValueError("index must have a segment for each entry, numbered from 0")
    return highest + 1


@cache
def _runner(function: Passes, by_index: bool, working: np.dtype) -> Any:
    consecutive, indexed = consecutive_loop(function), indexed_step(function)

    def run(arrays: Segmented, segments: Matrix, n_entries: int, n_segments: int) -> None:
        if by_index:
            states = np.empty((1, n_segments * arrays.n_columns * STATE), working)
            for each in range(N_STEPS):
                indexed(each, arrays, segments, n_entries, states, 0, 1)
        else:
            consecutive(arrays, segments, 0, n_segments, working.type(0))

    return step(run, allocates=True)


@cache
def _on_segments(
    function: Passes,
    dtype: np.dtype,
    is_matrix: bool,
    by_index: bool,
    allocates: bool,
    may_widen: bool,
) -> Any:
    run, run_wide = _runner(function, by_index, dtype), _runner(function, by_index, FLOAT64)
    count = _count_by_index if by_index else _count_by_indptr
    reduces, has_grad, may_raise = function.store is None, not function.shifts, error_check()

    @step
    def by_entry(array: Any) -> Matrix:
        return matrix(array) if is_matrix else flipped(matrix(array))

    def on_segments(x: Any, grad: Any, indptr: Any, index: Any, temperature: Any, out: Any) -> Any:
        segments = index if by_index else indptr
        n_segments, shape = count(segments, len(x)), (len(x), x.shape[-1] if is_matrix else 1)
        out_shape = (n_segments, shape[1]) if reduces else shape
        if has_grad and shape_of(grad) != shape_of(x):
            raise ValueError("grad does not have the shape of p")
        result = np.empty(out_shape if is_matrix else out_shape[0], dtype) if allocates else out
        if len(result) != out_shape[0] or result.shape[1:] != x.shape[1:]:
            raise ValueError("out does not have the shape of the result")
        target = by_entry(result)
        if not 0 < temperature < inf:
            if may_raise():
                raise ValueError("temperature must be positive and finite")
            fill(target, out_shape, nan)
        elif result.size:
            is_spoilt = may_overlap(target, out_shape, matrix(segments), (1, len(segments)))
            for source in by_entry(x), by_entry(grad):
                is_spoilt |= (
                    may_overlap(target, out_shape, source, shape)
                    if reduces
                    else overlaps(target, shape, source, shape)
                )
            draft = np.empty(out_shape if is_spoilt else (0, 0), dtype)
            written = draft_of(draft, target) if is_spoilt else target
            inverse = 1 / max(np.float64(temperature), LEAST_TEMPERATURE)
            arrays = Segmented(by_entry(x), by_entry(grad), written, shape[1], inverse)
            if may_widen and not LEAST_SAFE < temperature < MOST_SAFE:
                run_wide(arrays, matrix(segments), len(x), n_segments)
            else:
                run(arrays, matrix(segments), len(x), n_segments)
            deliver(draft, target)
        return result

    return step(on_segments, allocates=True)


def _choose(
    function: Passes, x: Any, grad: Any, indptr: Any, index: Any, temperature: Any, out: Any
) -> Any:
    check_array("x" if is_none(grad) else "p", x, (1, 2), FLOATS)
    dtype = numpy_dtype(x)
    if not function.shifts:
        check_array("grad", grad, (x.ndim,), FLOATS)
        dtype = np.promote_types(dtype, numpy_dtype(grad))
    if is_none(indptr) == is_none(index):
        raise Unsupported("exactly one of indptr and index must say what the segments are")
    name, segments = ("indptr", indptr) if is_none(index) else ("index", index)
    if not (getattr(segments, "ndim", 0) == 1 and isinstance(segments.dtype, types.Integer)):
        raise Unsupported(f"{name} must be a 1-D array of integers, not {segments}")
    check_number("temperature", temperature)
    check_out(out, x.ndim, dtype)
    may_widen = dtype == FLOAT32 and constant(temperature) != 1
    return _on_segments(function, dtype, x.ndim == 2, is_none(indptr), is_none(out), may_widen)


@cache
def _without_grad(on_segments: Any) -> Any:
    def forward(x: Any, indptr: Any, index: Any, temperature: Any, out: Any) -> Any:
        return on_segments(x, None, indptr, index, temperature, out)

    return step(forward, allocates=True)


def _register(public_function: Any, function: Passes) -> None:
    @compiles(public_function)
    def choose(x: Any, indptr: Any, index: Any, temperature: Any, out: Any) -> Any:
        return _without_grad(_choose(function, x, types.none, indptr, index, temperature, out))


_register(public.segment_softmax, passes.SOFTMAX)
_register(public.segment_log_softmax, passes.LOG_SOFTMAX)
_register(public.segment_logsumexp, passes.LOGSUMEXP)


@compiles(public.segment_softmax_backward)
def _backward(p: Any, grad: Any, indptr: Any, index: Any, temperature: Any, out: Any) -> Any:
    return _choose(passes.SOFTMAX_BACKWARD, p, grad, indptr, index, temperature, out)
