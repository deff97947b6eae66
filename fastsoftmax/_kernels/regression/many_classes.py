"""A linear layer whose `coef` is far beyond the cache: threads own tiles of classes.

Each kernel serves one piece of the samples. `coef` is read where it lies, in any dtype and layout,
a block of one tile of classes by `side` features at a time.
"""

from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.convert import SIZE_BITS, kind_of
from ..._simd.pointer import Pointer, pointer, register_lanes, to_address
from ..block_sizes import FEW_SAMPLES, TILE_COLUMNS
from ..formulas.penalty import add_penalty
from ..linalg.blocked import NOTHING, Upcoming, multiply
from ..linalg.products import add_multiple, clear, dot_rows
from ..memory.blocks import (
    Matrix,
    Rows,
    corner,
    direct_rows,
    fetch,
    from_corner,
    read_block,
    rows_from,
    rows_of,
    transpose,
    write_block,
)
from .dense import prefetch_pace

STAGED_ROWS = 16  # below each block, for rows being converted: the most lanes that a register has


class Tiling(NamedTuple):
    n_samples: int
    n_features: int
    n_classes: int
    tile: int  # classes, at most `side`
    side: int  # of a block: a multiple of a register tile's width


@inline
def after(coef: Matrix, tiling: Tiling, first: int, j: int, n_shares: int) -> Upcoming:
    """The block of `coef` that a share will need after the one at `[first, j]`."""
    size, j = coef.kind & SIZE_BITS, j + tiling.side
    if j >= tiling.n_features:
        first, j = first + n_shares * tiling.tile, 0
    n_rows = min(tiling.tile, tiling.n_classes - first) if coef.column_stride == size else 0
    row_bytes = min(tiling.side, tiling.n_features - j) * size
    return Upcoming(corner(coef, first, j).address, coef.row_stride, n_rows, row_bytes)


@routine
def read_transposed(source: Matrix, n_rows: int, n_columns: int, staged: Rows, out: Rows) -> None:
    """Converting and transposing are each vectorised, so they are done one after the other."""
    height = register_lanes(out[0])
    for i in range(0, n_rows, height):
        count = min(height, n_rows - i)
        rows = fetch(corner(source, i, 0), count, n_columns, staged)
        transpose(rows, count, n_columns, from_corner(out, 0, i))


@Threaded
def forward(
    share: int,
    n_shares: int,
    tiling: Tiling,
    X: NDArray,
    coef: Matrix,
    intercept: Matrix,
    logits: NDArray,
    blocks: NDArray,
    staging: NDArray,
) -> None:
    """`logits = X @ coef.T + intercept`."""
    n_samples, n_features, n_classes, tile, side = tiling
    x, block, staged = rows_of(X), rows_of(blocks[share]), rows_of(staging[share])
    pace = prefetch_pace(coef, n_samples, 1, register_lanes(X))
    for first in range(share * tile, n_classes, n_shares * tile):
        count, z = min(tile, n_classes - first), from_corner(rows_of(logits), 0, first)
        if n_samples <= FEW_SAMPLES:  # too few to pay for a transpose
            for k in range(0, count, TILE_COLUMNS):
                height, source = min(TILE_COLUMNS, count - k), corner(coef, first + k, 0)
                weights, out = fetch(source, height, n_features, staged), from_corner(z, 0, k)
                upcoming = corner(source, 2 * TILE_COLUMNS, 0).address
                dot_rows(out, x, weights, n_samples, height, n_features, upcoming, pace)
        else:
            for j in range(0, max(n_features, 1), side):
                depth, upcoming_block = (
                    min(side, n_features - j),
                    after(coef, tiling, first, j, n_shares),
                )
                read_transposed(corner(coef, first, j), count, depth, rows_from(block, side), block)
                multiply(
                    z, j > 0, from_corner(x, 0, j), block, n_samples, count, depth, upcoming_block
                )
        if intercept.address:
            bias = fetch(corner(intercept, 0, first), 1, count, block)[0]
            for i in range(n_samples):
                add_multiple(rows_from(z, i)[0], 1.0, bias, count)


@routine
def sum_columns(rows: Rows, n_rows: int, n_columns: int, room: Pointer, totals: Pointer) -> None:
    clear(room, n_columns)
    for i in range(n_rows):
        add_multiple(room, 1.0, rows_from(rows, i)[0], n_columns)
    for k in range(n_columns):
        totals[k] += room[k]


@Threaded
def backward(
    share: int,
    n_shares: int,
    tiling: Tiling,
    X: NDArray,
    coef: Matrix,
    residuals: NDArray,
    is_done: NDArray,
    adds: bool,
    grad_coef: Matrix,
    partial_X: NDArray,
    blocks: NDArray,
    flipped_tiles: NDArray,
    grad_intercept: NDArray,
) -> None:
    """`grad_coef (+)= residuals.T @ X`, and `partial_X[share] += residuals @ coef`.

    Whichever gradient is absent or empty is left out, as are the products of tiles that are done.
    """
    n_samples, n_features, n_classes, tile, side = tiling
    block, flipped = rows_of(blocks[share]), rows_of(flipped_tiles[share])
    samples = Matrix(to_address(pointer(X)), kind_of(X), X.strides[0], X.strides[1])
    for first in range(share * tile, n_classes, n_shares * tile):
        count, r = min(tile, n_classes - first), from_corner(rows_of(residuals), 0, first)
        if len(grad_intercept):
            sum_columns(r, n_samples, count, block[0], pointer(grad_intercept) + first)
        if is_done[first // tile]:
            continue
        if grad_coef.address:
            transpose(r, n_samples, count, flipped)
            for j in range(0, n_features, side):
                out, width = direct_rows(corner(grad_coef, first, j), X), min(side, n_features - j)
                for i in range(0, n_samples, side):
                    a, depth = from_corner(flipped, 0, i), min(side, n_samples - i)
                    read_block(corner(samples, i, j), depth, width, block)  # into few pages
                    multiply(out, adds or i > 0, a, block, count, width, depth, NOTHING)
        for j in range(0, n_features if partial_X.size else 0, side):
            out, width = from_corner(rows_of(partial_X[share]), 0, j), min(side, n_features - j)
            read_block(corner(coef, first, j), count, width, block)
            upcoming = after(coef, tiling, first, j, n_shares)
            multiply(out, True, r, block, n_samples, width, count, upcoming)


@Threaded
def collect_X(
    share: int, n_shares: int, n_samples: int, n_features: int, partial_X: NDArray, grad_X: Matrix
) -> None:
    """Add up the shares in order, and leave them zeroed for the next piece."""
    start, stop = share_of(n_samples, share, n_shares)
    for i in range(start, stop):
        total = pointer(partial_X[0, i])
        for other in range(1, len(partial_X)):
            add_multiple(total, 1.0, pointer(partial_X[other, i]), n_features)
        write_block(corner(grad_X, i, 0), 1, n_features, (total, 0))
        for other in range(len(partial_X)):
            clear(pointer(partial_X[other, i]), n_features)


@Threaded
def penalise(
    share: int,
    n_shares: int,
    n_classes: int,
    n_features: int,
    coef: Matrix,
    l2: float,
    grad_coef: Matrix,
    staging: NDArray,
    totals: NDArray,
) -> None:
    """Each share's part of the L2 penalty, whose gradient is added to `grad_coef` if present."""
    start, stop = share_of(n_classes, share, n_shares)
    total = 0.0
    for k in range(start, stop):
        weights = fetch(corner(coef, k, 0), 1, n_features, rows_of(staging[share]))[0]
        slopes = direct_rows(corner(grad_coef, k, 0), staging)[0]
        total += add_penalty(l2, weights, n_features, slopes, grad_coef.address != 0)
    totals[share] = total
