"""The steps for CSR rows, in float64.

`coef` and the sums are feature-major, so that an entry is one multiply-add along the classes.
Entries may be unsorted or repeated, since only sums of them are ever taken.
"""

from typing import Any, NamedTuple

from numpy import finfo, float64, int32, int64, intp

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS
from ..._simd.pointer import Pointer, pointer_at, stack
from ..._simd.product import Rows
from ..._simd.strip import along
from ..._simd.vector import splat
from ..block_sizes import SAMPLE_BLOCK, SPARSE_PREFETCH
from ..formulas.penalty import add_penalty
from ..linalg.products import clear
from ..linalg.sparse_row import gather_row, scatter_row
from ..memory.blocks import Matrix, corner, read_block, rows_from, transpose
from . import call as at
from .call import (
    block_logits,
    call_at,
    copy_of,
    either,
    number,
    operand,
    own_part,
    rows_at,
    tallies,
)
from .scratch import class_step
from .steps import count_copies, penalised_coef

ENTRIES = 512  # that are converted at a time, on the stack
PLACES = ENTRIES + SPARSE_PREFETCH
LARGEST = finfo(float64).max  # squares are kept finite, to vanish in a row of zero weight
GATHER, SCATTER, SCATTER_SQUARES = range(3)


class Csr(NamedTuple):
    """The three arrays, each a single row. Their dtypes cost less to switch on than to compile."""

    data: Matrix
    indices: Matrix
    indptr: Matrix


@inline
def index_at(array: Matrix, i: int) -> int:
    if array.kind & SIZE_BITS == 4:
        return int(pointer_at(int32(0), array.address)[i])
    return int(pointer_at(int64(0), array.address)[i])


@routine
def walk(call: Pointer, how: int, start: int, count: int, by_sample: Rows, table: Rows) -> None:
    """`by_sample += X[start:][:count] @ table`, or `table += X[start:][:count].T @ by_sample`."""
    values, places = stack(float64(0), ENTRIES), stack(intp(0), PLACES)
    indices, indptr = operand(call, at.INDICES), operand(call, at.INDPTR)
    n_classes, i, end = call[at.N_CLASSES], 0, index_at(indptr, start + count)
    is_shared = how != GATHER and call[at.NEST] == at.OWNS_FEATURES
    low, high = own_part(call, call[at.N_FEATURES])
    for first in range(index_at(indptr, start), end, ENTRIES):
        size = min(ENTRIES, end - first)
        read_block(corner(operand(call, at.X), 0, first), 1, size, (values, 0))
        for m in range(size if how == SCATTER_SQUARES else 0):
            values[m] = min(values[m] * values[m], LARGEST)
        n_places = min(PLACES, end - first)
        for m in range(n_places):
            places[m] = index_at(indices, first + m) * table[1]
        for m in range(n_places, size + SPARSE_PREFETCH):
            places[m] = 0
        done = 0
        while done < size:
            row_end = index_at(indptr, start + i + 1) - first
            row, n_entries = rows_from(by_sample, i)[0], min(row_end, size) - done
            entries = values + done, places + done, n_entries
            if is_shared:
                entries = (
                    entries[0],
                    entries[1],
                    keep_between(entries, low * table[1], high * table[1]),
                )
            if how == GATHER:
                gather_row(row, n_classes, entries, table[0], SPARSE_PREFETCH)
            else:
                scatter_row(table[0], entries, row, table[1], SPARSE_PREFETCH)
            done, i = done + n_entries, i + (row_end <= size)


@inline
def keep_between(entries: tuple, low: int, high: int) -> int:
    """Move the entries whose places are in that range to the front, and count them."""
    (values, places, count), kept = entries, 0
    for m in range(count):
        values[kept], places[kept] = values[m], places[m]
        kept += (low <= places[m]) & (places[m] < high)
    return kept


@routine
def forward(address: int, start: int, count: int, like: Any) -> None:
    """`logits = X @ coef.T`, for each layer."""
    call = call_at(address)
    n_classes = call[at.N_CLASSES]
    for layer in range(1 + (call[at.SECOND_COEF] != 0)):
        logits = block_logits(call, at.SECOND_LOGITS if layer else at.LOGITS, like)
        coef = penalised_coef(call) if layer else either(call, at.PACKED_COEF, at.COEF)
        by_sample = logits if call[at.ALONG] else rows_at(call, at.TRANSPOSED, like)
        clear(by_sample[0], count * by_sample[1])
        walk(call, GATHER, start, count, by_sample, (pointer_at(like, coef.address), n_classes))
        if not call[at.ALONG]:
            transpose(by_sample, count, n_classes, logits)


@inline
def add_sums(call: Pointer, how: int, start: int, count: int, like: Any) -> None:
    residuals, sums = block_logits(call, at.LOGITS, like), rows_at(call, at.SUMS, like)
    if call[at.ALONG]:
        walk(call, how, start, count, residuals, sums)
        return
    by_sample = rows_at(call, at.TRANSPOSED, like)
    for i in range(0, count, call[at.BLOCK_ROWS]):
        size = min(call[at.BLOCK_ROWS], count - i)
        transpose((residuals[0] + i, residuals[1]), call[at.N_CLASSES], size, by_sample)
        walk(call, how, start + i, size, by_sample, sums)


@routine
def backward(address: int, start: int, count: int, like: Any) -> None:
    """`sums += X.T @ residuals`."""
    add_sums(call_at(address), SCATTER, start, count, like)


@routine
def backward_squares(address: int, start: int, count: int, like: Any) -> None:
    """`sums += (X**2).T @ residuals`, for rows that repeat no entry."""
    add_sums(call_at(address), SCATTER_SQUARES, start, count, like)


@routine
def collect(address: int, start: int, count: int, like: Any) -> None:
    """Add up the copies of the sums in order, and the penalty. `GRAD_COEF` is feature-major."""
    call, penalty = call_at(address), 0.0
    n_classes, l2, out = (
        call[at.N_CLASSES],
        number(call, at.L2),
        pointer_at(like, call[at.GRAD_COEF]),
    )
    (first, stop), coef = own_part(call, call[at.N_FEATURES]), penalised_coef(call)
    sums, step = copy_of(call, at.SUMS, 0, like)[0], class_step(n_classes)
    n_copies, apart = count_copies(call), call[at.SUMS + 4] // 8
    for top in range(first, stop, SAMPLE_BLOCK):  # so that the penalty finds `out` in cache
        height = min(SAMPLE_BLOCK, stop - top)
        for j in range(top, top + height):
            result = along(out + j * n_classes, n_classes, 0.0)
            for k in range(len(result)):
                total = splat(like, 0.0)
                for share in range(n_copies):
                    total = total + along(sums + (share * apart + j * step), n_classes, 0.0)[k]
                result[k] = total
        if l2:
            weights = pointer_at(like, coef.address) + top * n_classes
            penalty += add_penalty(l2, weights, height * n_classes, out + top * n_classes, True)
    tallies(call, call[at.SHARE])[at.LOSS] += penalty
