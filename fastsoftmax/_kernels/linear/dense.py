"""The fused loop's steps for dense rows."""

from typing import Any

from numpy import finfo, float32, float64

from ..._runtime.jit import inline, routine
from ..._simd.pointer import pointer_at, to_address
from ..._simd.product import TILE_ROWS, Rows
from ..._simd.strip import along
from ..._simd.vector import by_precision, where
from ..linalg.products import (
    add_multiple,
    aim_cursor,
    clear,
    multiply,
    multiply_packed,
    multiply_transposed,
)
from ..memory.blocks import (
    Matrix,
    as_matrix,
    corner,
    direct_rows,
    entry,
    read_block,
    rows_from,
    write_block,
)
from ..reductions.block import Block, Given
from .call import Operands, Request, Shape
from .scratch import Scratch, needs_staging

LARGEST_32, LARGEST_64 = finfo(float32).max, finfo(float64).max
NO_ROW = -1


@routine
def stage(X: Matrix, centre: Matrix, n_rows: int, n_features: int, staged: Rows) -> None:
    """Convert and centre some rows. `centre` is contiguous, and has the computation's dtype."""
    read_block(X, n_rows, n_features, staged)
    if centre.address:
        for i in range(n_rows):
            row = rows_from(staged, i)[0]
            add_multiple(row, -1.0, pointer_at(row, centre.address), n_features)


@routine
def square(rows: Rows, n_rows: int, n_features: int) -> None:
    """In place. They are kept finite, to vanish in a row of zero weight."""
    largest: Any = by_precision(rows[0], LARGEST_32, LARGEST_64)
    for i in range(n_rows):
        x = along(rows_from(rows, i)[0], n_features, 0.0)
        for j in range(len(x)):
            x[j] = where(x[j] * x[j] < largest, x[j] * x[j], largest)


@inline
def load(
    arrays: Operands, shape: Shape, request: Request, scratch: Scratch, start: int, n_rows: int
) -> Rows:
    """The rows from `start`, contiguous and in the computation's dtype. The tiles that multiply
    them will prefetch the next block.
    """
    X, like = corner(arrays.X, start, 0), scratch.staged[0]
    n_products = 1 + (arrays.second_coef.address != 0) + (arrays.grad_coef.address != 0)
    n_passes = n_products * -(-shape.n_classes // TILE_ROWS)
    aim_cursor(scratch.cursor, corner(X, n_rows, 0), (n_rows, shape.n_features), n_passes, like)
    if not needs_staging(arrays, request, like):
        return direct_rows(X, like)
    stage(X, arrays.centre, n_rows, shape.n_features, scratch.staged)
    return scratch.staged


@inline
def forward(x: Rows, coef: Rows, logits: Rows, block: Block, scratch: Scratch) -> None:
    """`logits = x @ coef.T`."""
    n_classes, n_features = scratch.table_shape
    left, right, size = coef, x, (n_classes, block.n_rows, n_features)
    if block.along:
        left, right, size = x, coef, (block.n_rows, n_classes, n_features)
    multiply_transposed(
        logits, left, as_matrix(right), size, scratch.packs, scratch.panels, scratch.cursor
    )


@routine
def screen(
    X: Matrix, x: Rows, block: Block, given: Given, request: Request, n_features: int, staged: Rows
) -> tuple[Rows, int]:
    """For a block whose logits are not all finite: `x` with zeros in the rows that have no weight,
    and the first other row of `X` that is not finite, if that is to be found.
    """
    for i in range(block.n_rows):
        is_ignored = entry(given.labels, 0, i, 0.0) == request.options.ignore_index
        if is_ignored or entry(given.weights, 0, i, 1.0) == 0:
            if to_address(x[0]) != to_address(staged[0]):
                read_block(X, block.n_rows, n_features, staged)
                x = staged
            clear(rows_from(x, i)[0], n_features)
        # Whatever is not finite in a row reaches all its logits, so one tells whether to look.
        elif request.screens and block.logits[0][i * (block.logits[1] if block.along else 1)] * 0:
            for j in range(n_features):
                if entry(X, i, j, 0.0) * 0 != 0:
                    return x, i
    return x, NO_ROW


@inline
def _multiply(
    out: Rows, adds: bool, a: Rows, a_step: int, b: Rows, shape: tuple, scratch: Scratch
) -> None:
    if scratch.packs_backward:
        multiply_packed(out, adds, a, a_step, as_matrix(b), shape, scratch.panels, scratch.cursor)
    else:
        multiply(out, adds, a, a_step, b, shape, scratch.cursor)


@inline
def backward(x: Rows, block: Block, scratch: Scratch, squares: bool, adds: bool) -> None:
    """`sums (+)= residuals.T @ x`."""
    (n_classes, n_features), (r, step) = scratch.table_shape, block.residuals
    if squares:
        square(x, block.n_rows, n_features)
    by_class, by_row = (1, step) if block.along else (step, 1)
    size = n_classes, n_features, block.n_rows
    _multiply(scratch.sums, adds, (r, by_class), by_row, x, size, scratch)


@inline
def write_grad_X(grad_X: Matrix, block: Block, scratch: Scratch) -> None:
    """`grad_X = residuals @ coef`."""
    (n_classes, n_features), (r, step) = scratch.table_shape, block.residuals
    by_class, by_row = (1, step) if block.along else (step, 1)
    size = block.n_rows, n_features, n_classes
    _multiply(scratch.grad_X, False, (r, by_row), by_class, scratch.coef, size, scratch)
    write_block(grad_X, block.n_rows, n_features, scratch.grad_X)
