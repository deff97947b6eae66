"""The one place that chooses a loop shape for a reduction over some axes of an array.

The shapes are: lanes along a long row; lanes across rows, for short rows and leading axes; and
the chunks of a few very long rows shared among threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _tuning
from ._kernels import losses, rows, streaming
from ._kernels.blocks import Matrix
from ._kernels.panels import buffer_shape, count_strips
from ._kernels.softmax import LOGSUMEXP
from ._layout import Layout, Operands
from ._output import is_plain_out
from ._simd.convert import KINDS
from ._simd.pointer import data_address, lanes
from ._threads import count_shares

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_SMALL = 2 * _tuning.WORK_PER_THREAD


def result_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.type if dtype.kind == "f" else np.float64)


def working_scalar(result: np.dtype, value: float = 1.0) -> np.floating:
    """`value` in the dtype that such a result is computed in, kept finite and above 0."""
    limits = np.finfo(np.float64 if result.itemsize == 8 else np.float32)
    return limits.dtype.type(min(max(value, float(limits.tiny)), float(limits.max)))


def reduce_contiguous(operation: int, x: NDArray, axis: Any, coldness: float, out: Any) -> Any:
    """The result of a plain call on a contiguous array, with no planning. None for other calls."""
    size, ndim, dtype = x.size, x.ndim, x.dtype
    if not (size and ndim and dtype in _FLOATS):
        return None
    is_small = size < _SMALL and x.flags.carray
    kept: Sequence[int] = ()
    if not (is_small or x.flags.c_contiguous):
        return None
    if axis is None or (ndim == 1 and type(axis) is int and -1 <= axis <= 0):
        n_entries, kernel = size, rows.few_rows
    elif type(axis) is not int:
        return None
    elif axis == -1 or axis == ndim - 1:
        n_entries, kernel = x.shape[-1], rows.few_rows
        kept = x.shape[:-1] if operation == LOGSUMEXP else ()
        is_small &= size <= _tuning.FEW_ROWS * n_entries or n_entries > _tuning.SHORT_ROW
    elif (
        axis == 0 and is_small and (len(x) <= _tuning.FEW_ENTRIES or size >= len(x) * lanes(x) / 4)
    ):
        (n_entries, *kept), kernel = x.shape, rows.few_columns
    else:
        return None

    if out is None:
        out = np.empty(kept if operation == LOGSUMEXP else x.shape, dtype)
    elif not is_plain_out(out, x):
        return None
    if is_small:
        if ndim == 1 and operation != LOGSUMEXP:
            kernel(operation, n_entries, x, out, coldness)
            return out
        kernel(operation, n_entries, x.ravel(), out.ravel(), coldness)
        return out if out.ndim else out[()]
    n_rows, kind, step = size // n_entries, KINDS[dtype], dtype.itemsize
    source = Matrix(data_address(x), kind, n_entries * step, step)
    result = Matrix(data_address(out), kind, out.nbytes // n_rows, step)
    done = _reduce_rows(operation, n_rows, n_entries, source, result, dtype.type(coldness))
    return (out if out.ndim else out[()]) if done else None


def _reduce_rows(
    operation: int, n_rows: int, n_entries: int, x: Matrix, out: Matrix, coldness: np.floating
) -> bool:
    """Run direct rows through their own kernels, unless they are too long or too few to share."""
    n_shares = count_shares(n_rows * n_entries, n_rows * (1 + n_entries // _tuning.SPLIT_ROW))
    if n_rows < n_shares or n_entries * coldness.itemsize > _tuning.CACHED_ROW_BYTES:
        return False
    kernel = rows.short_rows if n_entries <= _tuning.SHORT_ROW else rows.long_rows
    kernel(n_shares, operation, n_rows, n_entries, x, out, coldness)
    return True


def reduce(
    operation: int,
    operands: Operands,
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    coldness: np.floating,
) -> None:
    """Run an array function on the non-empty operands that `streaming` lists."""
    layout = Layout(operands, shape, axes, coldness)
    if not _reduce_direct_rows(operation, layout):
        _stream(operation, layout, math.prod(shape))


def _reduce_direct_rows(operation: int, layout: Layout) -> bool:
    extras = (layout.operands[i] for i in (streaming.SECOND, streaming.MASK, streaming.SIGN))
    if len(layout.rows) + len(layout.entries) > 2 or any(extra is not None for extra in extras):
        return False
    n_rows, n_entries, size = layout.rows[0].length, layout.entries[0].length, layout.like.itemsize
    x, out = layout.matrix(streaming.X), layout.matrix(streaming.OUT)
    out_stride = (
        out.row_stride if operation == LOGSUMEXP and n_rows > 1 else out.column_stride or size
    )
    is_direct = (
        x.kind == out.kind == KINDS[layout.like.dtype]
        and x.column_stride == out_stride == size
        and x.row_stride % size == out.row_stride % size == 0
    )
    return is_direct and _reduce_rows(operation, n_rows, n_entries, x, out, layout.like)


def _stream(operation: int, layout: Layout, work: int) -> None:
    panels, table, like = layout.panels(), layout.table(), layout.like
    n_shares = count_shares(work, max(panels.n_panels, panels.n_chunks))
    split = panels.n_panels < n_shares
    scratch = layout.scratch(panels, n_shares, streaming.N_BUFFERS)
    n_strips = count_strips(panels, *buffer_shape(panels, layout.width), layout.width)
    places = panels.n_panels if split else 1
    statistics = np.zeros(
        (n_shares, places, n_strips, streaming.N_STATISTICS, layout.width), like.dtype
    )

    def run(first: int, last: int) -> None:
        streaming.stream(n_shares, operation, first, last, table, panels, scratch, statistics, like)

    first_phase = streaming.FIND_MAX if operation <= LOGSUMEXP else streaming.SUM
    if not split:
        run(first_phase, streaming.WRITE)
        return
    tops, sums = statistics[..., streaming.TOP, :], statistics[..., streaming.PEAK :, :]
    if first_phase == streaming.FIND_MAX:
        tops[:] = -np.inf
        run(streaming.FIND_MAX, streaming.FIND_MAX)
        tops[:] = tops.max(axis=0)
    run(streaming.SUM, streaming.SUM)
    with np.errstate(all="ignore"):
        sums[:] = sums.sum(axis=0, dtype=np.float64)
    run(streaming.WRITE, streaming.WRITE)


def reduce_losses(
    operands: Operands, shape: tuple[int, ...], options: losses.Options, like: np.floating
) -> float:
    """Run the cross-entropy kernel on the non-empty operands that it lists, and sum the losses."""
    layout = Layout(operands, shape, (len(shape) - 1,), like)
    panels = layout.panels(whole_rows=True)
    n_shares = count_shares(math.prod(shape), panels.n_panels)
    table, totals = layout.table(), np.empty(n_shares)
    scratch = layout.scratch(panels, n_shares, losses.buffers_needed(table, panels, options, like))
    losses.losses(n_shares, table, panels, options, scratch, totals, like)
    return float(sum(totals.tolist()))
