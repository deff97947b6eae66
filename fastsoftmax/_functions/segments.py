"""Softmax over ragged segments of an array's first axis."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._input import checks as check
from .._input.dtypes import FLOAT32, FLOAT64, safe_in_float32
from .._input.matching import check_indexes, paired
from .._input.memory import check_memory
from .._input.out import deliver, destination
from .._input.reading import as_numbers
from .._kernels.formulas.passes import OF_OPERATION
from .._kernels.formulas.softmax import Operation
from .._kernels.memory.blocks import matrix
from .._kernels.segments.indexed import N_STEPS, STATE
from .._kernels.segments.threaded import consecutive_kernel, indexed_kernel
from .._runtime.threads import count_shares
from .dispatch import read_temperature
from .in_memory import apply
from .loops import SMALL_WORK
from .plan import NAMES, joint_dtype

WORK_PER_ENTRY = 3  # in exponentials
LONG_SEGMENT = 2 * SMALL_WORK  # So many numbers are worth an array function's threads.


def segment_softmax(
    x: ArrayLike,
    indptr: ArrayLike | None = None,
    *,
    index: ArrayLike | None = None,
    temperature: float = 1.0,
    out: NDArray | None = None,
) -> NDArray:
    """Compute the softmax of each segment of the first axis, apart from the others.

    Parameters
    ----------
    x : array_like of shape (m,) or (m, h)
        Each of the `h` columns is normalised by itself.
    indptr : array_like of integers, optional
        As in a CSR matrix, it rises from 0 to `m`. Segment `s` is `x[indptr[s]:indptr[s + 1]]`.
    index : array_like of `m` integers, optional
        In place of `indptr`: each entry's segment, from 0, in any order.
    temperature : float
        `x` is divided by this positive number.
    out : ndarray, optional
        Receives the result. It may be `x` itself.

    Returns
    -------
    ndarray
        The probabilities, in the shape of `x`.

    Examples
    --------
    >>> segment_softmax([0.0, 0.0, 7.0], [0, 2, 3])
    array([0.5, 0.5, 1. ])
    >>> segment_softmax([0.0, 7.0, 0.0], index=[0, 1, 0])
    array([0.5, 1. , 0.5])
    """
    return _on_segments(Operation.SOFTMAX, x, None, indptr, index, temperature, out)


def segment_log_softmax(
    x: ArrayLike,
    indptr: ArrayLike | None = None,
    *,
    index: ArrayLike | None = None,
    temperature: float = 1.0,
    out: NDArray | None = None,
) -> NDArray:
    """Compute `log(segment_softmax(x))` accurately. The parameters are the same.

    Examples
    --------
    >>> segment_log_softmax([0.0, -1000.0, 7.0], [0, 2, 3])
    array([    0., -1000.,     0.])
    """
    return _on_segments(Operation.LOG_SOFTMAX, x, None, indptr, index, temperature, out)


def segment_logsumexp(
    x: ArrayLike,
    indptr: ArrayLike | None = None,
    *,
    index: ArrayLike | None = None,
    temperature: float = 1.0,
    out: NDArray | None = None,
) -> NDArray:
    """Compute `log(sum(exp(x / temperature)))` over each segment, as `segment_softmax` takes them.

    The result has a row for each segment, up to the largest `index`. An empty one gives `-inf`.

    Examples
    --------
    >>> segment_logsumexp([1.0, 7.0], index=[2, 0])
    array([  7., -inf,   1.])
    """
    return _on_segments(Operation.LOGSUMEXP, x, None, indptr, index, temperature, out)


def segment_softmax_backward(
    p: ArrayLike,
    grad: ArrayLike,
    indptr: ArrayLike | None = None,
    *,
    index: ArrayLike | None = None,
    temperature: float = 1.0,
    out: NDArray | None = None,
) -> NDArray:
    """Carry `grad` back through `segment_softmax`, which returned `p`. They have the same shape.

    Examples
    --------
    >>> segment_softmax_backward([0.5, 0.5, 1.0], [1.0, 0.0, 9.0], [0, 2, 3])
    array([ 0.25, -0.25,  0.  ])
    """
    (grad,) = paired(p, "p", grad=grad)
    grad = as_numbers(grad, 0, "grad")
    return _on_segments(Operation.SOFTMAX_BACKWARD, p, grad, indptr, index, temperature, out)


def _on_segments(
    operation: Operation,
    x: Any,
    grad: NDArray | None,
    indptr: Any,
    index: Any,
    temperature: Any,
    out: Any,
) -> NDArray:
    name, temperature = "x" if grad is None else NAMES[operation][0], read_temperature(temperature)
    check_indexes(**{name: x}, index=index)
    x = as_numbers(x, 0, name)
    if x.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (m,) or (m, h), but has shape {x.shape}")
    if grad is not None:
        check.check_shape(grad, x.shape, "grad", "that of p")
    if (indptr is None) == (index is None):
        raise TypeError("exactly one of indptr and index must say what the segments are")
    segments, n_segments = (
        _read_indptr(indptr, len(x)) if index is None else _read_index(index, len(x))
    )

    dtype = joint_dtype(x.dtype, None if grad is None else grad.dtype, is_number=False)
    working = FLOAT32 if dtype.itemsize < 8 and safe_in_float32(temperature) else FLOAT64
    if operation is Operation.LOGSUMEXP:
        result = destination(out, (n_segments, *x.shape[1:]), dtype, (), (x, segments))
    else:
        result = destination(out, x.shape, dtype, (x, grad), (segments,))
    if result.size:
        arrays = [a if a is None or a.ndim == 2 else a[:, None] for a in (x, grad, result)]
        run = _consecutive if index is None else _indexed
        run(operation, arrays, segments, n_segments, temperature, working)
    return deliver(result, out)


def _integers(value: Any, name: str) -> NDArray:
    array = check.real_array(value, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be 1-D, but has shape {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(
            f"{name} must hold integers, but has dtype {array.dtype}. To number other keys, use "
            "np.unique(keys, return_inverse=True)[1] as the index"
        )
    return array


def _read_indptr(value: Any, n_entries: int) -> tuple[NDArray, int]:
    indptr = _integers(value, "indptr")
    if not len(indptr) or indptr[0] != 0 or indptr[-1] != n_entries:
        ends = f"goes from {indptr[0]} to {indptr[-1]}" if len(indptr) else "is empty"
        raise ValueError(f"indptr must rise from 0 to the {n_entries} entries, but {ends}")
    for rows in check.row_chunks(len(indptr) - 1, indptr.itemsize):
        if (falls := indptr[1:][rows] < indptr[rows]).any():
            i = rows.start + int(falls.argmax()) + 1
            raise ValueError(f"indptr[{i}] is {indptr[i]}, but must be at least {indptr[i - 1]}")
    return indptr, len(indptr) - 1


def _read_index(value: Any, n_entries: int) -> tuple[NDArray, int]:
    index = _integers(value, "index")
    check.check_shape(index, (n_entries,), "index", "one segment for each entry")
    if not n_entries:
        return index, 0
    if (highest := check.highest_index(index)) < 0:
        check.refuse_any(index, lambda part: part < 0, "index", "segments are numbered from 0")
    return index, highest + 1


def _call(arrays: list, segments: NDArray, temperature: float) -> tuple:
    return tuple(matrix(a)[:] for a in (*arrays, segments)), arrays[0].shape[1], 1 / temperature


def _consecutive(
    operation: Operation,
    arrays: list,
    indptr: NDArray,
    n_segments: int,
    temperature: float,
    working: np.dtype,
) -> None:
    """Threads divide the entries between two long segments evenly, and then share the next one."""
    (x, grad, out), call = arrays, _call(arrays, indptr, temperature)
    kernel, (n_entries, n_columns) = consecutive_kernel(OF_OPERATION[operation]), x.shape

    def segments_at(entries: Any) -> list[int]:
        """In another dtype, NumPy would convert all of `indptr` for each search."""
        stops = indptr.searchsorted(np.array(entries, indptr.dtype), "right")
        return [stop - 1 for stop in stops.tolist()]

    step, first = max(LONG_SEGMENT // n_columns, 1), 0
    crossed = set(segments_at(range(step - 1, n_entries, step)))
    for stop in *sorted(s for s in crossed if indptr[s + 1] - indptr[s] >= step), n_segments:
        low, high = int(indptr[first]), int(indptr[stop])
        n_shares = count_shares(WORK_PER_ENTRY * (high - low) * n_columns, stop - first)
        middles = [low + (high - low) * share // n_shares for share in range(1, n_shares)]
        cuts = np.array([first, *segments_at(middles), stop], np.intp)
        kernel(n_shares, call, cuts, working.type(0))
        if stop < n_segments:
            rows = slice(high, int(indptr[stop + 1]))
            target = out[stop] if operation is Operation.LOGSUMEXP else out[rows]
            apply(
                operation,
                x[rows],
                0,
                temperature,
                second=None if grad is None else grad[rows],
                out=target,
            )
        first = stop + 1


def _indexed(
    operation: Operation,
    arrays: list,
    index: NDArray,
    n_segments: int,
    temperature: float,
    working: np.dtype,
) -> None:
    """Each thread has a state for every segment, which its entries have to pay for."""
    call, (n_entries, n_columns) = _call(arrays, index, temperature), arrays[0].shape
    n_shares = count_shares(2 * WORK_PER_ENTRY * n_entries * n_columns, n_entries // n_segments)
    shape = n_shares, n_segments * n_columns * STATE
    remedy = "number them from 0 with np.unique(index, return_inverse=True)[1]"
    check_memory(
        shape[0] * shape[1] * working.itemsize, f"an index of {n_segments:,} segments", remedy
    )
    kernel, states = indexed_kernel(OF_OPERATION[operation]), np.empty(shape, working)
    for step in range(N_STEPS):
        kernel(n_shares, call, step, n_entries, states)
