"""The steps for CSR rows, in float64.

`coef` and the sums are feature-major, so that an entry is one multiply-add along the classes.
Entries may be unsorted or repeated, since only sums of them are ever taken.
"""

from typing import NamedTuple

from numpy import finfo, float64, int32, int64, intp

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS
from ..._simd.pointer import pointer_at, stack
from ..._simd.product import Rows
from ..block_sizes import SPARSE_PREFETCH
from ..linalg.products import clear
from ..linalg.sparse_row import gather_row, scatter_row
from ..memory.blocks import Matrix, corner, read_block, rows_from, transpose
from ..reductions.block import Block
from .call import Operands, Request, Shape
from .scratch import Scratch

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
def walk(x: Csr, how: int, n_rows: int, n_classes: int, by_sample: Rows, table: Rows) -> None:
    """`by_sample += x @ table`, or `table += x.T @ by_sample`."""
    values, places = stack(float64(0), ENTRIES), stack(intp(0), PLACES)
    i, end = 0, index_at(x.indptr, n_rows)
    for first in range(index_at(x.indptr, 0), end, ENTRIES):
        size = min(ENTRIES, end - first)
        read_block(corner(x.data, 0, first), 1, size, (values, 0))
        if how == SCATTER_SQUARES:
            for m in range(size):
                values[m] = min(values[m] * values[m], LARGEST)
        n_places = min(PLACES, end - first)
        for m in range(n_places):
            places[m] = index_at(x.indices, first + m) * table[1]
        for m in range(n_places, size + SPARSE_PREFETCH):
            places[m] = 0
        done = 0
        while done < size:
            row_end = index_at(x.indptr, i + 1) - first
            row, n_entries = rows_from(by_sample, i)[0], min(row_end, size) - done
            entries = values + done, places + done, n_entries
            if how == GATHER:
                gather_row(row, n_classes, entries, table[0], SPARSE_PREFETCH)
            else:
                scatter_row(table[0], entries, row, table[1], SPARSE_PREFETCH)
            done, i = done + n_entries, i + (row_end <= size)


@inline
def load(
    arrays: Operands, shape: Shape, request: Request, scratch: Scratch, start: int, n_rows: int
) -> Csr:
    """The rows from `start`."""
    return Csr(arrays.X, arrays.indices, corner(arrays.indptr, 0, start))


@inline
def forward(x: Csr, coef: Rows, logits: Rows, block: Block, scratch: Scratch) -> None:
    """`logits = x @ coef.T`."""
    by_sample = logits if block.along else scratch.by_sample
    clear(by_sample[0], block.n_rows * by_sample[1])
    walk(x, GATHER, block.n_rows, block.n_classes, by_sample, coef)
    if not block.along:
        transpose(by_sample, block.n_rows, block.n_classes, logits)


@inline
def backward(x: Csr, block: Block, scratch: Scratch, squares: bool, adds: bool) -> None:
    """`sums (+)= x.T @ residuals`. With `squares`, the rows must repeat no entry."""
    by_sample = block.residuals if block.along else scratch.by_sample
    if not block.along:
        transpose(block.residuals, block.n_classes, block.n_rows, by_sample)
    if not adds:
        clear(scratch.sums[0], scratch.table_shape[0] * scratch.sums[1])
    how = SCATTER_SQUARES if squares else SCATTER
    walk(x, how, block.n_rows, block.n_classes, by_sample, scratch.sums)
