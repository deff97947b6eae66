"""The array functions on the rows of a matrix, or on the whole of it, with any operands."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, intp, uint8
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, kind_of, write
from ..._simd.pointer import Pointer, as_table, lanes, stack
from ..block_sizes import SHORT_ROW
from ..formulas import passes
from ..formulas.passes import Passes
from ..formulas.softmax import Operation
from ..linalg.products import add_multiple
from ..memory.blocks import Matrix, corner, direct_rows, flipped, is_direct, read_block, write_block
from ..memory.overlap import deliver, draft_of, may_overlap, overlaps
from ..memory.panels import OUTER_AXES, Panels, block_size, runs_along
from ..reductions.columns import ACROSS, SHORT
from ..reductions.rows import ALONG
from ..reductions.streaming import LOOPS, N_BUFFERS, STATISTICS, apply_mask
from ..variants import variant
from .one_row import ROW, line

FEW_ROWS = 8  # fewer than this would leave most lanes empty, and are quicker one by one
CAPACITY = 1024  # of a block, whose buffers are on the stack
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
def from_row(operands: Operands, row: int) -> Operands:
    x, second, mask, offset, out, logsumexp_out = operands
    return Operands(
        corner(x, row, 0),
        corner(second, row, 0),
        corner(mask, row, 0),
        corner(offset, row, 0),
        corner(out, row, 0),
        corner(logsumexp_out, row, 0),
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
    for i in range(shape[0] if target.address else 0):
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


def _by_copying(function: Passes) -> Callable[..., None]:
    contiguous, masked, nothing = ROW[function].contiguous, function.masked, function.nothing
    reduces, weighted = function.store is None, function is passes.WEIGHTED_LOGSUMEXP

    @routine
    @variant(function.name)
    def by_copying(
        n: int, operands: Operands, inverse_temperature: float, scratch: Pointer
    ) -> None:
        """One row that fits a block. For that, the stream's bookkeeping would double the time."""
        x, second, mask = (scratch, n), (scratch + CAPACITY, n), (scratch + 2 * CAPACITY, n)
        read_block(operands.x, 1, n, x)
        if operands.offset.address:
            read_block(operands.offset, 1, n, second)
            add_multiple(x[0], 1.0, second[0], n)
        if operands.second.address:
            read_block(operands.second, 1, n, second)
        if operands.mask.address:
            read_block(operands.mask, 1, n, mask)
            apply_mask(x, mask, 1, n, nothing, x)
            apply_mask(second, mask, int(operands.second.address != 0), n, 0.0, second)
        if weighted:  # an entry of zero weight must not set the shift
            apply_mask(x, second, 1, n, nothing, x)
        contiguous(n, x[0], second[0], inverse_temperature, x[0])
        if operands.mask.address and not reduces:
            apply_mask(x, mask, 1, n, masked, x)
        write_block(operands.out, 1, 1 if reduces else n, x)

    return by_copying


def _one_by_one(function: Passes) -> Callable[..., None]:
    in_place, take_parts = ROW[function].in_place, LOOPS[function]
    by_copying = _by_copying(function)
    reduces, weighted = function.store is None, function is passes.WEIGHTED_LOGSUMEXP

    @routine
    @variant(function.name)
    def one_by_one(
        shape: tuple[int, int],
        whole: bool,
        operands: Operands,
        inverse_temperature: float,
        like: Any,
    ) -> None:
        """Take rows one by one where they lie, or else stream them as Python's calls do.

        It computes in the dtype of `like`. `out` is an input's very entries, or apart from it.
        """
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
        x, second, mask, offset, out, logsumexp_out = operands
        is_plain = (
            x.kind == out.kind == kind_of(like)
            and (second.kind == x.kind or not second.address)
            and (mask.kind & SIZE_BITS == 1 or not mask.address)
            and not (whole or offset.address or logsumexp_out.address)
        )
        while is_plain and n_rows:
            entries, result = line(operands.x, like), line(operands.out, like)
            others = line(operands.second, like) if second.address else entries
            shown = line(operands.mask, uint8(0))
            if not in_place(n_entries, entries, others, shown, inverse_temperature, result):
                break
            n_rows, operands = n_rows - 1, from_row(operands, 1)
        scratch = stack(float64(0) if weighted else like, SCRATCH)
        if n_rows == 1 and n_entries <= CAPACITY and not logsumexp_out.address:
            by_copying(n_entries, operands, inverse_temperature, scratch)
        elif n_rows:
            memory = stack(intp(0), TABLE)
            table = as_table(memory, N_LINES, N_COLUMNS)
            panels = tabulate((n_rows, n_entries), whole, operands, lanes(scratch), table)
            take_parts(
                table, panels, (0, panels.n_panels), 1, True, True, inverse_temperature, scratch
            )

    return one_by_one


def _guarded(function: Passes) -> Callable[..., None]:
    reduces, one_by_one = function.store is None, ONE_BY_ONE[function]

    @variant(function.name)
    def guarded(
        shape: tuple[int, int],
        whole: bool,
        operands: Operands,
        inverse_temperature: float,
        like: Any,
    ) -> None:
        """`one_by_one` for results that may overlap the inputs in any way."""
        x, second, mask, offset, out, totals = operands
        by_row, is_spoilt = (1 if whole else shape[0], 1), False
        out_shape = by_row if reduces else shape
        for source in x, second, mask, offset:
            is_spoilt |= overlaps(out, out_shape, source, shape)
            is_spoilt |= may_overlap(source, shape, totals, by_row)
        if not is_spoilt:
            one_by_one(shape, whole, operands, inverse_temperature, like)
            return
        memory = np.empty(out_shape, type(like))
        lines = np.empty(by_row, type(like)) if totals.address else memory
        drafts = draft_of(memory, out), draft_of(lines, totals) if totals.address else totals
        operands = Operands(x, second, mask, offset, drafts[0], drafts[1])
        one_by_one(shape, whole, operands, inverse_temperature, like)
        deliver(memory, out)
        if totals.address:
            deliver(lines, totals)

    return routine(guarded, allocates=True)


def _together(operation: Operation) -> Callable[..., bool]:
    along_rows, short_rows, across_rows = ALONG[operation], SHORT[operation], ACROSS[operation]
    reduces = operation is Operation.LOGSUMEXP

    @routine
    @variant(operation.name)
    def together(
        shape: tuple[int, int], x: Matrix, out: Matrix, inverse_temperature: float, like: Any
    ) -> bool:
        """Run a loop that Python's calls use. False if none suits, and nothing was written."""
        n_rows, n_entries = shape
        if n_rows < FEW_ROWS or n_entries == 0:
            return False
        if overlaps(out, (n_rows, 1 if reduces else n_entries), x, shape):
            return False
        side_by_side = is_direct(flipped(out), like)
        if is_direct(x, like) and (reduces or is_direct(out, like)):
            rows, results = direct_rows(x, like), direct_rows(out, like)
            if n_entries <= min(n_rows, SHORT_ROW) and (side_by_side or not reduces):
                short_rows(n_rows, n_entries, rows, results, inverse_temperature)
            else:
                along_rows(n_rows, n_entries, rows, results, inverse_temperature)
            return True
        if is_direct(flipped(x), like) and side_by_side:
            rows, results = direct_rows(flipped(x), like), direct_rows(flipped(out), like)
            across_rows(n_rows, n_entries, rows, results, inverse_temperature)
            return True
        return False

    return together


ONE_BY_ONE = {function: _one_by_one(function) for function in ROW}
GUARDED = {function: _guarded(function) for function in ROW}
TOGETHER = {passes.OF_OPERATION[operation]: _together(operation) for operation in ALONG}
