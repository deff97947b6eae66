"""The one place that chooses a loop shape for a reduction over some axes of an array.

The shapes are: lanes along a long row; lanes across rows, for short rows and leading axes; and
the stream of blocks, which takes everything else and can share a few long rows among threads.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.formulas import passes
from .._kernels.formulas.softmax import Operation
from .._kernels.reductions import direct
from .._kernels.reductions.merging import merge_parts
from .._kernels.reductions.streaming import MASK, N_BUFFERS, OUT, SECOND, SIGN, STREAMS, X
from .._runtime.threads import WORK_PER_THREAD, Threaded, count_shares
from .._simd.convert import kind_of
from .._simd.target import VECTOR_BYTES
from .axes import Layout

SMALL_WORK = 2 * WORK_PER_THREAD  # less never gets a second thread, so it need not ask for one


def choose_loop(operation: Operation, layout: Layout) -> "Direct | Stream":
    """`layout` has the operands that `streaming` lists."""
    x, out, size = layout.matrix(X), layout.matrix(OUT), layout.like.itemsize
    if (
        len(layout.rows) + len(layout.entries) > 2
        or any(layout.has(operand) for operand in (SECOND, MASK, SIGN))
        or not x.kind == out.kind == kind_of(layout.like)
        or any(stride % size for stride in (*x[2:], *out[2:]))
    ):
        return Stream(operation, layout)

    n_rows, n_entries, reduces = layout.n_rows, layout.n_entries, operation is Operation.LOGSUMEXP
    if x.column_stride == size and (reduces or out.column_stride == size):
        steps = x.row_stride // size, out.row_stride // size
        if n_entries <= min(n_rows, block_sizes.SHORT_ROW) and (not reduces or steps[1] == 1):
            return Direct(operation, layout, direct.SHORT_ROWS[operation], steps, n_rows)
        if n_entries * size <= block_sizes.CACHED_ROW_BYTES:
            n_parts = n_rows * max(1, n_entries // block_sizes.LEAST_SHARE_OF_ROW)
            return Direct(operation, layout, direct.LONG_ROWS[operation], steps, n_parts)
    elif x.row_stride == out.row_stride == size:
        stays_cached = n_entries * VECTOR_BYTES <= block_sizes.CACHED_STRIP_BYTES
        if n_entries <= block_sizes.FEW_ENTRIES or (stays_cached and 4 * n_rows >= layout.width):
            steps, n_strips = (
                (x.column_stride // size, out.column_stride // size),
                n_rows // layout.width,
            )
            return Direct(operation, layout, direct.COLUMNS[operation], steps, n_strips)
    return Stream(operation, layout)


def is_uneven(count: int, n_shares: int) -> bool:
    """Whether sharing out that many whole things leaves the threads idle a fifth of the time."""
    return 5 * count <= 4 * n_shares * -(-count // n_shares)


class Direct:
    """The launch of a kernel that works where `x` and `out` lie."""

    def __init__(
        self, operation: Operation, layout: Layout, kernel: Threaded, steps: tuple, most_shares: int
    ) -> None:
        self.operation, self.layout, self.kernel = operation, layout, kernel
        self.sizes, self.like = (layout.n_rows, layout.n_entries, *steps), layout.like
        self.work, self.most_shares = layout.n_rows * layout.n_entries, most_shares

    @functools.cached_property
    def stream(self) -> "Stream":
        return Stream(self.operation, self.layout)

    def run(self, x: Any, second: None, mask: None, out: Any, sign: None, coldness: float) -> None:
        if self.work < SMALL_WORK:
            self.kernel.serial(0, 1, self.sizes, self.like, id(x), id(out), coldness)
            return
        n_rows, n_shares = self.layout.n_rows, count_shares(self.work, self.most_shares)
        if self.most_shares > n_rows and is_uneven(n_rows, n_shares):
            self.stream.run(x, second, mask, out, sign, coldness)
        else:
            self.kernel(n_shares, self.sizes, self.like, id(x), id(out), coldness)


class Stream:
    """The launches of a general kernel."""

    def __init__(self, operation: Operation, layout: Layout, may_keep: bool = True) -> None:
        panels, self.dtype = layout.panels(), layout.like.dtype
        self.table, self.cuts = layout.table(), tuple(panels)
        self.scratch_size = layout.scratch_size(panels, N_BUFFERS)
        self.n_rows, self.n_panels, self.n_chunks = layout.n_rows, panels.n_panels, panels.n_chunks
        self.work, self.reduces = layout.n_rows * layout.n_entries, operation is Operation.LOGSUMEXP
        self.n_parts = -(-layout.n_entries // block_sizes.PART_ENTRIES)
        panel_bytes = panels.panel_rows * layout.n_entries * self.dtype.itemsize
        stays_cached = panel_bytes <= block_sizes.CACHED_ROW_BYTES

        how = passes.OF_OPERATION[operation]
        # A part is still in cache when its sum follows its maximum, which saves a trip to memory.
        self.always_splits = panels.along and how.shifts and not stays_cached
        if how is passes.LOGSUMEXP and layout.has(SECOND):
            how = passes.WEIGHTED_LOGSUMEXP
        elif how is passes.SOFTMAX and may_keep and stays_cached and layout.is_direct(OUT, panels):
            how = passes.KEPT_SOFTMAX
        self.kernel = STREAMS[how]

    def run(self, x: Any, second: Any, mask: Any, out: Any, sign: Any, coldness: float) -> None:
        arrays = id(x), id(second), id(mask), id(out), id(sign)
        if self.work < SMALL_WORK:
            memory = np.empty((1, self.scratch_size), self.dtype)
            planned = self.table.copy(), (*arrays, 0), self.cuts
            self.kernel.serial(0, 1, *planned, 1, True, True, coldness, memory)
            return
        n_shares = count_shares(self.work, self.n_panels * self.n_chunks)
        if self.n_chunks == 1 or not (self.always_splits or is_uneven(self.n_panels, n_shares)):
            self.launch(n_shares, arrays, None, 1, True, True, coldness)
            return
        n_parts = min(max(self.n_parts, n_shares), self.n_chunks)
        statistics = np.empty((1 + n_parts, 3, self.n_rows), self.dtype)
        self.launch(n_shares, arrays, statistics, n_parts, True, False, coldness)
        merge_parts(statistics, coldness)
        if self.reduces:
            n_shares = n_parts = 1
        self.launch(n_shares, arrays, statistics, n_parts, False, True, coldness)

    def launch(
        self,
        n_shares: int,
        arrays: tuple[int, ...],
        statistics: NDArray | None,
        n_parts: int,
        measures: bool,
        finishes: bool,
        coldness: float,
    ) -> None:
        """`arrays` has the `id` of each operand up to SIGN."""
        memory = np.empty((n_shares, self.scratch_size), self.dtype)
        planned = (
            self.table.copy(),
            (*arrays, 0 if statistics is None else id(statistics)),
            self.cuts,
        )
        self.kernel(n_shares, *planned, n_parts, measures, finishes, coldness, memory)
