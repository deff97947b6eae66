"""The one place that chooses a loop shape for a reduction over some axes of an array.

The shapes are: lanes along a long row; lanes across rows, for short rows and leading axes; and
the chunks of a few very long rows shared among threads.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments.out import is_plain_out
from .._kernels import block_sizes
from .._kernels.formulas.softmax import LOGSUMEXP
from .._kernels.memory.blocks import Matrix
from .._kernels.memory.panels import buffer_shape, count_strips
from .._kernels.reductions import losses, rows, streaming
from .._runtime.threads import WORK_PER_THREAD, count_shares
from .._simd.convert import KINDS
from .._simd.pointer import data_address, lanes
from .._simd.target import VECTOR_BYTES
from .axes import Layout, Operands

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_SMALL = 2 * WORK_PER_THREAD


def is_few_rows(x: NDArray) -> bool:
    """Whether `x` is contiguous floats, and so small that planning would outlast the kernel."""
    is_plain = x.ndim > 0 and x.dtype in _FLOATS and x.flags.carray
    return is_plain and 0 < x.size < min(_SMALL, block_sizes.FEW_ROWS * x.shape[-1])


def reduce_contiguous(operation: int, x: NDArray, axis: Any, coldness: float, out: Any) -> Any:
    """The result of a plain call on a contiguous array, with no planning. None for other calls."""
    size, shape, dtype = x.size, x.shape, x.dtype
    is_small = size < _SMALL and x.flags.carray
    if not (size and shape and dtype in _FLOATS and (is_small or x.flags.c_contiguous)):
        return None
    kept: tuple[int, ...]
    if axis is None or (len(shape) == 1 and type(axis) is int and -1 <= axis <= 0):
        n_entries, kept, down = size, (), False
    elif type(axis) is int and (axis == -1 or axis == len(shape) - 1):
        n_entries, kept, down = shape[-1], shape[:-1], False
        is_small &= size <= block_sizes.FEW_ROWS * n_entries or n_entries > block_sizes.SHORT_ROW
    elif type(axis) is int and axis == 0 and _suits_columns(size // shape[0], shape[0], x):
        n_entries, kept, down = shape[0], shape[1:], True
    else:
        return None
    if out is None:
        out = np.empty(kept if operation == LOGSUMEXP else shape, dtype)
    elif not is_plain_out(out, x):
        return None

    if is_small and len(shape) == 1 and operation != LOGSUMEXP:  # even flattening would show
        rows.few_rows(operation, size, x, out, coldness)
        return out
    if is_small:
        kernel = rows.few_columns if down else rows.few_rows
        kernel(operation, n_entries, x.ravel(), out.ravel(), coldness)
    else:
        n_rows = size // n_entries
        source, result = _as_rows(x, n_rows, down), _as_rows(out, n_rows, down)
        if not _reduce_direct(operation, n_rows, n_entries, source, result, dtype.type(coldness)):
            return None
    return out if out.ndim else out[()]


def _as_rows(array: NDArray, n_rows: int, down: bool) -> Matrix:
    """A contiguous array as that many rows, which lie end to end or run `down` side by side."""
    size = array.itemsize
    strides = (size, n_rows * size) if down else (array.nbytes // n_rows, size)
    return Matrix(data_address(array), KINDS[array.dtype], *strides)


def _suits_columns(n_rows: int, n_entries: int, like: Any) -> bool:
    """Whether rows side by side fill enough of a vector, and a strip of them stays in cache."""
    fits = n_entries * VECTOR_BYTES <= block_sizes.CACHED_STRIP_BYTES
    return n_entries <= block_sizes.FEW_ENTRIES or (fits and 4 * n_rows >= lanes(like))


def _reduce_direct(
    operation: int, n_rows: int, n_entries: int, x: Matrix, out: Matrix, like: np.floating
) -> bool:
    """Run a kernel that works where the operands lie. False if none suits their shape."""
    work, size = n_rows * n_entries, like.itemsize
    if x.column_stride == size and (out.column_stride == size or operation == LOGSUMEXP):
        n_shares = count_shares(work, n_rows * (1 + n_entries // block_sizes.SPLIT_ROW))
        if n_rows < n_shares or n_entries * size > block_sizes.CACHED_ROW_BYTES:
            return False
        kernel = rows.short_rows if n_entries <= block_sizes.SHORT_ROW else rows.long_rows
    elif x.row_stride == out.row_stride == size and _suits_columns(n_rows, n_entries, like):
        n_shares, kernel = count_shares(work, n_rows // lanes(like)), rows.columns
    else:
        return False
    kernel(n_shares, operation, n_rows, n_entries, x, out, like)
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
    x, out = layout.matrix(streaming.X), layout.matrix(streaming.OUT)
    n_rows, n_entries = layout.rows[0].length, layout.entries[0].length
    is_plain = (
        len(layout.rows) == len(layout.entries) == 1
        and all(operands[i] is None for i in (streaming.SECOND, streaming.MASK, streaming.SIGN))
        and x.kind == out.kind == KINDS[coldness.dtype]
        and not any(stride % coldness.itemsize for stride in (*x[2:], *out[2:]))
    )
    if not (is_plain and _reduce_direct(operation, n_rows, n_entries, x, out, coldness)):
        _stream(operation, layout, math.prod(shape))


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
