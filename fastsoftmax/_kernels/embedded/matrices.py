"""The array functions on the rows of a matrix, or on the whole of it, with any operands.

Rows go one by one if they are few, or long and contiguous. Otherwise they are streamed, as in a
call from Python, which costs a few hundred nanoseconds to set up.
"""

import functools
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, intp, uint8
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, write
from ..._simd.held import MOST_HELD
from ..._simd.pointer import as_table, lanes, stack
from ..block_sizes import SHORT_ROW
from ..formulas import passes
from ..formulas.passes import Passes
from ..memory.blocks import Matrix, corner, flipped
from ..memory.overlap import deliver, draft_of, may_overlap, overlaps
from ..memory.panels import OUTER_AXES, Panels, block_size, runs_along
from ..reductions.streaming import LOOPS, N_BUFFERS, STATISTICS
from ..variants import variant
from .one_row import ROW, Row, line
from .pairs import PAIR

FEW_ROWS = 16
CAPACITY = 2048  # of a block, whose buffers are on the stack
SCRATCH = 2 * CAPACITY * N_BUFFERS
N_LINES, N_COLUMNS = STATISTICS + 2, OUTER_AXES + 1  # of a table with one outer axis
TABLE = N_LINES * N_COLUMNS


class Operands(NamedTuple):
    """Those of `streaming`. A result for each row has no stride along the row."""

    x: Matrix
    second: Matrix
    mask: Matrix
    offset: Matrix
    out: Matrix
    logsumexp_out: Matrix


@inline
def row_of(operands: Operands, i: int, like: Any) -> Row:
    x, second, mask, offset, out, _ = operands
    return Row(
        line(corner(x, i, 0), like),
        line(corner(second, i, 0), like),
        line(corner(mask, i, 0), uint8(0)),
        line(corner(offset, i, 0), like),
        line(corner(out, i, 0), like),
    )


@inline
def turned(operands: Operands) -> Operands:
    x, second, mask, offset, out, logsumexp_out = operands
    return Operands(
        flipped(x),
        flipped(second),
        flipped(mask),
        flipped(offset),
        flipped(out),
        flipped(logsumexp_out),
    )


@inline
def is_one_row(n_entries: int, operands: Operands) -> bool:
    """Whether each row of every operand starts where the last ended."""
    result = True
    for each in operands:
        result &= each.row_stride == n_entries * each.column_stride
    return result


@routine
def fill(target: Matrix, shape: tuple[int, int], value: float) -> None:
    if not target.address:
        return
    for i in range(shape[0]):
        for j in range(shape[1]):
            write(target.kind, corner(target, i, j).address, value)


@routine
def tabulate(
    shape: tuple[int, int], whole: bool, operands: Operands, width: int, table: NDArray
) -> Panels:
    """Describe the operands as `Layout` does. The rows of a `whole` matrix are outer entries."""
    (n_rows, n_outer), n_entries = (1, shape[0]) if whole else (shape[0], 1), shape[1]
    for i in range(len(operands)):
        table[i, 0], table[i, 1], table[i, 2], table[i, 3] = operands[i]
        table[i, OUTER_AXES] = operands[i].row_stride
    table[-1, OUTER_AXES] = n_outer
    rows_are_closer = n_rows > 1 and 0 < abs(operands.x.row_stride) < abs(operands.x.column_stride)
    is_along = runs_along(n_rows, n_entries, rows_are_closer, width)
    panel, chunk = block_size(is_along, n_rows, n_entries, rows_are_closer, width, CAPACITY)
    n_panels, n_chunks = -(-n_rows // panel), -(-n_entries // chunk) * n_outer
    return Panels(is_along, n_rows, n_entries, panel, chunk, n_panels, n_chunks, OUTER_AXES, n_rows)


@inline
def is_spoilt(
    shape: tuple[int, int], by_row: tuple[int, int], reduces: bool, operands: Operands
) -> bool:
    """Whether a result overlaps an input, other than entry for entry."""
    x, second, mask, offset, out, totals = operands
    out_shape = by_row if reduces else shape
    return (
        _spoils(out, out_shape, totals, by_row, x, shape)
        or _spoils(out, out_shape, totals, by_row, second, shape)
        or _spoils(out, out_shape, totals, by_row, mask, shape)
        or _spoils(out, out_shape, totals, by_row, offset, shape)
    )


@inline
def _spoils(
    out: Matrix, out_shape: tuple, totals: Matrix, by_row: tuple, source: Matrix, shape: tuple
) -> bool:
    return overlaps(out, out_shape, source, shape) or may_overlap(source, shape, totals, by_row)


@functools.cache
def row_by_row(function: Passes, is_matrix: bool) -> Callable[..., bool]:
    """It is compiled into each caller, so that for a single row leaves out all about matrices."""
    pair, one_row, reduces = PAIR[function], ROW[function], function.store is None

    @inline
    @variant(f"{function.name}_{is_matrix}")
    def one_by_one(
        shape: tuple[int, int],
        whole: bool,
        operands: Operands,
        inverse_temperature: float,
        like: Any,
    ) -> bool:
        """For operands of the dtype of `like`, and a mask of bytes. False if nothing was done."""
        n_rows, n_entries = shape
        if not is_matrix:
            n_rows = 1
        elif whole:
            if not (n_rows == 1 or is_one_row(n_entries, operands)):
                return False
            n_rows, n_entries = 1, n_rows * n_entries
        elif n_rows > 1:
            is_contiguous = operands.x.column_stride == operands.x.kind & SIZE_BITS
            are_long = is_contiguous and n_entries > SHORT_ROW
            is_quick = are_long or (n_rows <= FEW_ROWS and n_entries <= MOST_HELD)
            if not is_quick or is_spoilt(shape, (n_rows, 1), reduces, operands):
                return False
        for i in range(n_rows):
            row = row_of(operands, i, like)
            is_done = n_entries == 2 and pair(row, inverse_temperature)
            if not (is_done or one_row(n_entries, row, inverse_temperature)):
                return False  # Only the first row can fail, since they are all laid out alike.
        return True

    return one_by_one


def _streamed(function: Passes) -> Callable[..., None]:
    take_parts = LOOPS[function]
    reduces, weighted = function.store is None, function is passes.WEIGHTED_LOGSUMEXP

    @routine
    @variant(function.name)
    def streamed(
        shape: tuple[int, int],
        whole: bool,
        operands: Operands,
        inverse_temperature: float,
        like: Any,
    ) -> None:
        """In the dtype of `like`. `out` is an input's very entries, or apart from it."""
        n_rows, n_entries = shape
        if n_rows * n_entries == 0:
            fill(
                operands.out if reduces else operands.logsumexp_out,
                (1 if whole else n_rows, 1),
                -inf,
            )
            return
        if whole and abs(operands.x.column_stride) > abs(operands.x.row_stride):
            n_rows, n_entries, operands = n_entries, n_rows, turned(operands)
        if whole and (n_rows == 1 or is_one_row(n_entries, operands)):
            n_rows, n_entries, whole = 1, n_rows * n_entries, False
        if whole and n_entries < min(n_rows, lanes(like)):
            n_rows, n_entries, operands = n_entries, n_rows, turned(operands)
        scratch = stack(float64(0) if weighted else like, SCRATCH)
        table = as_table(stack(intp(0), TABLE), N_LINES, N_COLUMNS)
        panels = tabulate((n_rows, n_entries), whole, operands, lanes(scratch), table)
        take_parts(table, panels, (0, panels.n_panels), 1, True, True, inverse_temperature, scratch)

    return streamed


def _guarded(function: Passes) -> Callable[..., None]:
    reduces, streamed = function.store is None, STREAMED[function]

    @variant(function.name)
    def guarded(
        shape: tuple[int, int],
        whole: bool,
        operands: Operands,
        inverse_temperature: float,
        like: Any,
    ) -> None:
        """`streamed` for results that may overlap the inputs in any way."""
        (x, second, mask, offset, out, totals), by_row = operands, (1 if whole else shape[0], 1)
        if not is_spoilt(shape, by_row, reduces, operands):
            streamed(shape, whole, operands, inverse_temperature, like)
            return
        memory = np.empty(by_row if reduces else shape, type(like))
        lines = np.empty(by_row, type(like)) if totals.address else memory
        drafts = draft_of(memory, out), draft_of(lines, totals) if totals.address else totals
        operands = Operands(x, second, mask, offset, drafts[0], drafts[1])
        streamed(shape, whole, operands, inverse_temperature, like)
        deliver(memory, out)
        if totals.address:
            deliver(lines, totals)

    return routine(guarded, allocates=True)


STREAMED = {function: _streamed(function) for function in ROW}
GUARDED = {function: _guarded(function) for function in ROW}
