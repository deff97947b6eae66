"""The array functions on the rows of a matrix, or on the whole of it, with any strides and mask."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy import float64, uint8

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, kind_of
from ..._simd.pointer import Pointer, stack
from ..._simd.strip import along
from ..._simd.vector import first_lane, maximum, splat
from ..block_sizes import SHORT_ROW
from ..formulas import passes
from ..formulas.passes import Passes
from ..formulas.softmax import Operation, find_max
from ..memory.blocks import Matrix, corner, direct_rows, flipped, is_direct, read_block, write_block
from ..memory.overlap import deliver, draft_of, overlaps
from ..reductions.columns import ACROSS, SHORT
from ..reductions.rows import ALONG
from ..reductions.streaming import apply_mask
from ..variants import variant
from .one_row import ROW, line, log_of_sum

FEW_ROWS = 8  # fewer than this would leave most lanes empty, and are quicker one by one
CHUNK = 512  # entries copied at a time
SCRATCH = 3 * CHUNK  # on the stack, for the three inputs


class Operands(NamedTuple):
    """`second` and `mask` may be absent. For logsumexp, `out` has no stride along a row."""

    x: Matrix
    second: Matrix
    mask: Matrix
    out: Matrix


@inline
def corners(operands: Operands, row: int, column: int) -> Operands:
    x, second, mask, out = operands
    return Operands(
        corner(x, row, column),
        corner(second, row, column),
        corner(mask, row, column),
        corner(out, row, column),
    )


@inline
def turned(operands: Operands) -> Operands:
    x, second, mask, out = operands
    return Operands(flipped(x), flipped(second), flipped(mask), flipped(out))


@inline
def is_one_row(n_entries: int, operands: Operands) -> bool:
    """Whether each row of every operand starts where the last ended."""
    result = True
    for each in operands:
        result &= each.row_stride == n_entries * each.column_stride
    return result


@routine
def read_chunk(
    operands: Operands, height: int, width: int, nothing: float, weighted: bool, scratch: Pointer
) -> None:
    """Copy a block of each input, end to end, with the entries that take no part made harmless."""
    x, second, mask = (scratch, width), (scratch + CHUNK, width), (scratch + 2 * CHUNK, width)
    read_block(operands.x, height, width, x)
    if operands.mask.address:
        read_block(operands.mask, height, width, mask)
        apply_mask(x, mask, 1, height * width, nothing, x)
    if operands.second.address:
        read_block(operands.second, height, width, second)
        if operands.mask.address:
            apply_mask(second, mask, 1, height * width, 0.0, second)
        if weighted:  # an entry of zero weight must not set the shift
            apply_mask(x, second, 1, height * width, -inf, x)


@inline
def write_chunk(
    operands: Operands, height: int, width: int, masked: float, scratch: Pointer
) -> None:
    results = scratch, width
    if operands.mask.address:
        apply_mask(results, (scratch + 2 * CHUNK, width), 1, height * width, masked, results)
    write_block(operands.out, height, width, results)


def _by_copying(function: Passes) -> Callable[..., None]:
    _, sums, store, masked, nothing, shifts, _ = function
    reduces, weighted = store is None, function is passes.WEIGHTED_LOGSUMEXP
    contiguous = ROW[function].contiguous

    @inline
    def fetch(operands: Operands, shape: tuple[int, int], chunk: int, scratch: Pointer) -> tuple:
        """A chunk is some whole rows, or a part of one long row."""
        (n_rows, n_entries), width = shape, min(shape[1], CHUNK)
        band, part = divmod(chunk, (n_entries + width - 1) // width)
        row, column = band * (CHUNK // width), part * width
        height, width = min(CHUNK // width, n_rows - row), min(width, n_entries - column)
        here = corners(operands, row, column)
        read_chunk(here, height, width, nothing, weighted, scratch)
        x = along(scratch, height * width, nothing)
        return (x, along(scratch + CHUNK, height * width, 0.0), x), here, height, width

    @inline
    def in_chunks(
        shape: tuple[int, int], operands: Operands, inverse_temperature: float, scratch: Pointer
    ) -> None:
        n_rows, n_entries = shape
        width = min(n_entries, CHUNK)
        n_chunks = -(-n_rows // (CHUNK // width)) * -(-n_entries // width)
        top, peak, rest = splat(scratch, -inf), 0.0, 0.0  # the sums are in float64
        for chunk in range(n_chunks if shifts else 0):
            top = maximum(top, find_max(fetch(operands, shape, chunk, scratch)[0][0]))
        for chunk in range(n_chunks):
            more = sums(fetch(operands, shape, chunk, scratch)[0], top, inverse_temperature)
            peak, rest = peak + float64(first_lane(more[0])), rest + float64(first_lane(more[1]))
        statistic = top, splat(top, peak), splat(top, rest)
        if reduces:
            scratch[0] = first_lane(log_of_sum(*statistic))
        else:
            for chunk in range(n_chunks):
                strips, here, height, width = fetch(operands, shape, chunk, scratch)
                store(strips, statistic, inverse_temperature)  # type: ignore[misc]
                write_chunk(here, height, width, masked, scratch)

    @routine
    @variant(function.name)
    def by_copying(
        shape: tuple[int, int], operands: Operands, inverse_temperature: float, like: Any
    ) -> None:
        """Treat all the entries as one row."""
        (n_rows, n_entries), scratch = shape, stack(float64(0) if weighted else like, SCRATCH)
        if n_rows * n_entries > CHUNK:
            in_chunks(shape, operands, inverse_temperature, scratch)
        elif n_rows * n_entries:
            read_chunk(operands, n_rows, n_entries, nothing, weighted, scratch)
            contiguous(n_rows * n_entries, scratch, scratch + CHUNK, inverse_temperature, scratch)
            if not reduces:
                write_chunk(operands, n_rows, n_entries, masked, scratch)
        else:
            scratch[0] = -inf
        if reduces:
            write_block(operands.out, 1, 1, (scratch, 0))

    return by_copying


def _one_by_one(function: Passes) -> Callable[..., None]:
    in_place, by_copying = ROW[function].in_place, _by_copying(function)

    @routine
    @variant(function.name)
    def one_by_one(
        shape: tuple[int, int],
        whole: bool,
        operands: Operands,
        inverse_temperature: float,
        like: Any,
    ) -> None:
        """Computes in the dtype of `like`. `out` is an input's very entries, or apart from it."""
        n_rows, n_entries = shape
        if whole and abs(operands.x.column_stride) > abs(operands.x.row_stride):
            n_rows, n_entries, operands = n_entries, n_rows, turned(operands)
        if whole and not is_one_row(n_entries, operands):
            by_copying((n_rows, n_entries), operands, inverse_temperature, like)
            return
        if whole:
            n_rows, n_entries = 1, n_rows * n_entries
        x, second, mask, out = operands
        is_native = (
            x.kind == out.kind == kind_of(like)
            and (second.kind == x.kind or not second.address)
            and (mask.kind & SIZE_BITS == 1 or not mask.address)
        )
        for i in range(n_rows):
            row = corners(operands, i, 0)
            entries, shown = line(row.x, like), line(row.mask, uint8(0))
            others = line(row.second, like) if second.address else entries
            if not (
                is_native
                and in_place(
                    n_entries, entries, others, shown, inverse_temperature, line(row.out, like)
                )
            ):
                by_copying((1, n_entries), row, inverse_temperature, like)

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
        """`one_by_one` for an `out` that may overlap the inputs in any way."""
        x, second, mask, out = operands
        out_shape = (1 if whole else shape[0], 1) if reduces else shape
        is_spoilt = False
        for source in x, second, mask:
            is_spoilt |= overlaps(out, out_shape, source, shape)
        if is_spoilt:
            memory = np.empty(out_shape, type(like))
            draft = draft_of(memory, out)
            one_by_one(shape, whole, Operands(x, second, mask, draft), inverse_temperature, like)
            deliver(memory, out)
        else:
            one_by_one(shape, whole, operands, inverse_temperature, like)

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
