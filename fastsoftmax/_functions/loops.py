"""The one place that chooses a loop shape for a reduction over some axes of an array.

The shapes are: lanes along a long row; lanes across rows, for short rows and leading axes; and
the stream of blocks, which takes everything else and can share a few long rows among threads.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.formulas import passes
from .._kernels.formulas.softmax import BACKWARD, Operation
from .._kernels.reductions import direct
from .._kernels.reductions.merging import merge_parts
from .._kernels.reductions.streaming import (
    MASK,
    N_BUFFERS,
    OFFSET,
    OUT,
    PER_ROW,
    SECOND,
    STREAMS,
    X,
)
from .._runtime.lazy import cached_property
from .._runtime.threads import WORK_PER_THREAD, count_shares
from .._simd.convert import kind_of
from .._simd.target import VECTOR_BYTES
from .axes import Layout

SMALL_WORK = 2 * WORK_PER_THREAD  # less never gets a second thread, so it need not ask for one


def choose_loop(operation: Operation, layout: Layout) -> Callable[..., None]:
    """What runs the operation. `layout` has the operands that `streaming` lists.

    It takes `x`, `out` and the inverse temperature, and then `second`, `mask`, `offset` and
    `per_row` if any is present. Arrays are given by their `id`.
    """
    choice = _direct_kernel(operation, layout)
    if choice is None:
        stream = Stream(operation, layout)
        return stream.run if stream.work >= SMALL_WORK else stream.alone()
    if layout.n_rows * layout.n_entries >= SMALL_WORK:
        return Direct(operation, layout, *choice).run
    return alone(
        choice[0], operation, layout.like.dtype, layout.n_rows, layout.n_entries, *choice[1]
    )


def alone(
    kernel: Callable, operation: Operation, dtype: np.dtype, *sizes: int
) -> Callable[..., None]:
    """The quickest way to run a kernel of `direct` as a single share."""
    return functools.partial(kernel(operation, dtype).serial, 0, 1, np.array(sizes, np.intp))


def are_short(n_rows: int, n_entries: int) -> bool:
    """Whether contiguous rows are better turned, so that each has a lane."""
    return n_entries <= n_rows and n_entries <= block_sizes.SHORT_ROW


def _direct_kernel(operation: Operation, layout: Layout) -> tuple[Callable, list[int], int] | None:
    """One that works where the operands lie, their strides in it, and its most shares."""
    n_rows, n_entries, size = layout.n_rows, layout.n_entries, layout.like.itemsize
    if operation in BACKWARD:
        return None
    matrices, reduces = [layout.matrix(X), layout.matrix(OUT)], operation is Operation.LOGSUMEXP
    _, kinds, row_strides, entry_strides = zip(*matrices, strict=True)
    if (
        len(layout.rows) + len(layout.entries) > 2
        or any(map(layout.has, (SECOND, MASK, OFFSET, PER_ROW)))
        or set(kinds) != {kind_of(layout.like)}
        or math.gcd(size, *row_strides, *entry_strides) != size
    ):
        return None

    if set(entry_strides[:1] if reduces else entry_strides) == {size}:
        steps = [stride // size for stride in row_strides]
        if are_short(n_rows, n_entries) and (not reduces or steps[1] == 1):
            return direct.short_rows, steps, n_rows
        if n_entries * size > block_sizes.CACHED_ROW_BYTES:
            return None
        n_parts = n_rows * (1 + n_entries // block_sizes.PART_ENTRIES)
        return direct.long_rows, steps, n_parts

    stays_cached = n_entries * VECTOR_BYTES <= block_sizes.CACHED_STRIP_BYTES
    pays = n_entries <= block_sizes.FEW_ENTRIES or (stays_cached and 4 * n_rows >= layout.width)
    if set(row_strides) == {size} and pays:
        steps = [stride // size for stride in entry_strides]
        return direct.columns, steps, n_rows // layout.width
    return None


def pays_to_split(work: int, count: int, n_shares: int) -> bool:
    """Whether the busiest thread gains if that many rows, or panels of them, are cut into parts."""
    unsplit, split = work / count * -(-count // n_shares), work / n_shares
    return unsplit > split * block_sizes.SPLIT_SLOWDOWN + block_sizes.SPLIT_OVERHEAD


class Direct:
    """The launch of a kernel that works where `x` and `out` lie."""

    def __init__(
        self, operation: Operation, layout: Layout, kernel: Callable, steps: list, most_shares: int
    ) -> None:
        self.operation, self.layout = operation, layout
        self.kernel = kernel(operation, layout.like.dtype)
        self.sizes = np.array([layout.n_rows, layout.n_entries, *steps], np.intp)
        self.work, self.most_shares = layout.n_rows * layout.n_entries, most_shares

    @cached_property
    def stream(self) -> "Stream":
        return Stream(self.operation, self.layout)

    def run(self, x: int, out: int, inverse_temperature: float) -> None:
        n_rows, n_shares = self.layout.n_rows, count_shares(self.work, self.most_shares)
        if self.most_shares > n_rows and pays_to_split(self.work, n_rows, n_shares):
            self.stream.run(x, out, inverse_temperature)
        else:
            n_shares = min(n_shares, n_rows)
            self.kernel(n_shares, self.sizes, x, out, inverse_temperature)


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

    def alone(self) -> Callable[..., None]:
        """The quickest way to run it as a single share."""
        table, cuts, shape, dtype = self.table, self.cuts, (1, self.scratch_size), self.dtype
        kernel = self.kernel.serial

        def run(
            x: int,
            out: int,
            inverse_temperature: float,
            second: int = 0,
            mask: int = 0,
            offset: int = 0,
            per_row: int = 0,
        ) -> None:
            arrays, memory = (x, second, mask, offset, out, per_row, 0), np.empty(shape, dtype)
            kernel(0, 1, table.copy(), arrays, cuts, 1, True, True, inverse_temperature, memory)

        return run

    def run(
        self,
        x: int,
        out: int,
        inverse_temperature: float,
        second: int = 0,
        mask: int = 0,
        offset: int = 0,
        per_row: int = 0,
    ) -> None:
        arrays = x, second, mask, offset, out, per_row
        n_shares = count_shares(self.work, self.n_panels * self.n_chunks)
        if self.n_chunks == 1 or not (
            self.always_splits or pays_to_split(self.work, self.n_panels, n_shares)
        ):
            self.launch(
                min(n_shares, self.n_panels), arrays, None, 1, True, True, inverse_temperature
            )
            return
        n_parts = min(max(self.n_parts, n_shares), self.n_chunks)
        statistics = np.empty((1 + n_parts, 3, self.n_rows), self.dtype)
        self.launch(n_shares, arrays, statistics, n_parts, True, False, inverse_temperature)
        merge_parts(statistics, inverse_temperature)
        if self.reduces:
            n_shares = n_parts = 1
        self.launch(n_shares, arrays, statistics, n_parts, False, True, inverse_temperature)

    def launch(
        self,
        n_shares: int,
        arrays: tuple[int, ...],
        statistics: NDArray | None,
        n_parts: int,
        measures: bool,
        finishes: bool,
        inverse_temperature: float,
    ) -> None:
        """`arrays` has the `id` of each operand up to PER_ROW."""
        apart = block_sizes.SHARES_APART // self.dtype.itemsize
        memory = np.empty((n_shares, self.scratch_size + apart), self.dtype)
        planned = (
            self.table.copy(),
            (*arrays, 0 if statistics is None else id(statistics)),
            self.cuts,
        )
        self.kernel(n_shares, *planned, n_parts, measures, finishes, inverse_temperature, memory)
