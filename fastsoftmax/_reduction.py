"""The one place that chooses a loop shape for a reduction over some axes of an array.

The shapes are: lanes along a long row; lanes across rows, for short rows and leading axes; and
the chunks of a few very long rows shared among threads.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _tuning
from ._kernels import losses, rows, streaming
from ._kernels.blocks import ABSENT, Matrix
from ._kernels.panels import OUTER_AXES, Panels, buffer_shape, count_strips
from ._kernels.softmax import LOGSUMEXP
from ._output import is_plain_out
from ._simd.convert import KINDS
from ._simd.pointer import lanes
from ._simd.target import CACHE_LINE
from ._threads import count_shares

Operands = Sequence[NDArray | None]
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
    is_small, kept = size < _SMALL and x.flags.carray, ()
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
    source = Matrix(x.ctypes.data, kind, n_entries * step, step)
    result = Matrix(out.ctypes.data, kind, out.nbytes // n_rows, step)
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


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # of each operand


def _merged_axes(
    shape: tuple[int, ...], strides: list[Sequence[int]], chosen: Sequence[int]
) -> list[_Axis]:
    """Those axes, fastest first, with neighbours merged wherever every operand allows it."""
    columns = list(zip(*strides, strict=True))
    axes = [_Axis(shape[i], columns[i]) for i in chosen if shape[i] > 1]
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[0]) or math.inf):
        if merged and axis.strides == tuple(
            merged[-1].length * step for step in merged[-1].strides
        ):
            merged[-1] = _Axis(merged[-1].length * axis.length, merged[-1].strides)
        else:
            merged.append(axis)
    return merged or [_Axis(1, (0,) * len(strides))]


class _Layout:
    """The operands' axes, as rows and entries. An operand's axis of length 1 is broadcast."""

    def __init__(
        self, operands: Operands, shape: tuple[int, ...], axes: tuple[int, ...], like: np.floating
    ) -> None:
        self.operands, self.like, self.width = operands, like, lanes(like)
        strides: list[Sequence[int]] = [
            (0,) * len(shape)
            if a is None
            else [s * (n > 1) for n, s in zip(a.shape, a.strides, strict=True)]
            for a in operands
        ]
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        self.rows = self._block_axis_first(_merged_axes(shape, strides, kept))
        self.entries = self._block_axis_first(_merged_axes(shape, strides, axes))
        row, entry = self.rows[0], self.entries[0]
        rows_are_closer = 0 < abs(row.strides[0]) < abs(entry.strides[0])
        if row.length < self.width:
            self.along = entry.length >= row.length
        else:
            self.along = entry.length > _tuning.SHORT_ROW and not rows_are_closer

    def _block_axis_first(self, axes: list[_Axis]) -> list[_Axis]:
        """Blocks span the fastest axis that fills a vector, or else the longest."""
        best = max(range(len(axes)), key=lambda i: min(axes[i].length, self.width))
        return [axes[best], *axes[:best], *axes[best + 1 :]]

    def matrix(self, operand: int) -> Matrix:
        array = self.operands[operand]
        if array is None:
            return ABSENT
        steps = self.rows[0].strides[operand], self.entries[0].strides[operand]
        return Matrix(array.ctypes.data, KINDS[array.dtype], *steps)

    def table(self) -> NDArray:
        outer = self.rows[1:] + self.entries[1:]
        lines = [
            (*self.matrix(i), *(axis.strides[i] for axis in outer))
            for i in range(len(self.operands))
        ]
        lengths = (0,) * OUTER_AXES + tuple(axis.length for axis in outer)
        return np.array([*lines, lengths], np.intp)

    def panels(self, whole_rows: bool = False) -> Panels:
        n_rows, n_entries, room = (
            self.rows[0].length,
            self.entries[0].length,
            _tuning.BLOCK_ELEMENTS,
        )
        along = self.along or (whole_rows and n_entries * self.width > room)
        if along:
            chunk = n_entries if whole_rows else min(n_entries, room)
            panel = max(1, min(n_rows, room // chunk, _tuning.PANEL_STRIPS))
        else:
            fitting = room // n_entries // self.width * self.width if whole_rows else n_rows
            panel = min(n_rows, fitting, _tuning.PANEL_LANES)
            chunk = n_entries if whole_rows else min(n_entries, room // max(panel, self.width))
        n_panels = -(-n_rows // panel) * math.prod(axis.length for axis in self.rows[1:])
        n_chunks = -(-n_entries // chunk) * math.prod(axis.length for axis in self.entries[1:])
        return Panels(
            along,
            n_rows,
            n_entries,
            panel,
            chunk,
            n_panels,
            n_chunks,
            OUTER_AXES + len(self.rows) - 1,
        )

    def scratch(self, panels: Panels, n_shares: int, n_buffers: int) -> NDArray:
        size = n_buffers * math.prod(buffer_shape(panels, self.width)) + CACHE_LINE
        return np.empty((n_shares, size), self.like.dtype)


def reduce(
    operation: int,
    operands: Operands,
    shape: tuple[int, ...],
    axes: tuple[int, ...],
    coldness: np.floating,
) -> None:
    """Run an array function on the non-empty operands that `streaming` lists."""
    layout = _Layout(operands, shape, axes, coldness)
    if not _reduce_direct_rows(operation, layout):
        _stream(operation, layout, math.prod(shape))


def _reduce_direct_rows(operation: int, layout: _Layout) -> bool:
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


def _stream(operation: int, layout: _Layout, work: int) -> None:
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
    layout = _Layout(operands, shape, (len(shape) - 1,), like)
    panels = layout.panels(whole_rows=True)
    n_shares = count_shares(math.prod(shape), panels.n_panels)
    table, totals = layout.table(), np.empty(n_shares)
    scratch = layout.scratch(panels, n_shares, losses.buffers_needed(table, panels, options, like))
    losses.losses(n_shares, table, panels, options, scratch, totals, like)
    return float(sum(totals.tolist()))
