"""The threaded steps of the loop by pieces, which `_linear/by_pieces` calls one after another.

For the products, threads take turns at *tiles* of classes, since only the first tiles may be dense.
For the rest they divide the rows. In a `call`, `X` is the piece, and is direct once it is staged.
"""

import functools
from collections.abc import Callable
from typing import Any

from numpy import intp
from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer, stack, to_address
from ..._simd.product import TILE_ROWS
from ..block_sizes import MOST_BLOCK_ROWS, SAMPLE_BLOCK_BYTES
from ..linalg.products import (
    CURSOR,
    NO_CURSOR,
    add_multiple,
    aim_cursor,
    clear,
    multiply_packed,
    multiply_transposed,
)
from ..memory.blocks import (
    Matrix,
    corner,
    direct_rows,
    from_corner,
    rows_from,
    rows_of,
    transpose,
    write_block,
)
from ..reductions.block import Block, given_from
from ..variants import variant
from . import dense
from .call import Call, Shape, given_of, unpack, wants_residuals
from .steps import add_class_sums, add_intercept, add_offset, penalise


@Threaded
def stage_rows(share: int, n_shares: int, call: Call, staged: NDArray) -> None:
    arrays, shape, _ = unpack(call)
    first, stop = share_of(shape.n_rows, share, n_shares)
    target = rows_from(rows_of(staged), first)
    dense.stage(corner(arrays.X, first, 0), arrays.centre, stop - first, shape.n_features, target)


@kernel
def square_rows(staged: NDArray, n_rows: int, n_features: int) -> None:
    dense.square(rows_of(staged), n_rows, n_features)


@inline
def aim_at_tile(cursor: int, coef: Matrix, shape: Shape, first: int, tile: int, like: Any) -> None:
    size = min(tile, shape.n_classes - first), shape.n_features
    aim_cursor(cursor, corner(coef, first, 0), size, -(-shape.n_rows // TILE_ROWS), like)


@Threaded
def multiply_logits(
    share: int, n_shares: int, call: Call, tile: int, packs: bool, logits: NDArray, panels: NDArray
) -> None:
    """`logits = X @ coef.T`."""
    (arrays, shape, _), cursor = unpack(call), to_address(stack(intp(0), CURSOR))
    x, own = direct_rows(arrays.X, logits), pointer(panels[share])
    for first in range(share * tile, shape.n_classes, n_shares * tile):
        # Dot products prefetch for themselves.
        aim_at_tile(cursor, arrays.coef, shape, first + n_shares * tile, tile if packs else 0, own)
        size = shape.n_rows, min(tile, shape.n_classes - first), shape.n_features
        out = from_corner(rows_of(logits), 0, first)
        multiply_transposed(out, x, corner(arrays.coef, first, 0), size, packs, own, cursor)


@functools.cache
def formula_kernel(formula: Callable[..., float]) -> Threaded:
    @Threaded
    @variant(formula.__name__)
    def apply_formula(
        share: int,
        n_shares: int,
        call: Call,
        logits: NDArray,
        second_logits: NDArray,
        spare: NDArray,
        tallies: NDArray,
    ) -> None:
        """A share's tallies are its loss, and the number of its blocks that were not finite."""
        arrays, shape, request = unpack(call)
        first, stop = share_of(shape.n_rows, share, n_shares)
        block_rows = min(max(SAMPLE_BLOCK_BYTES // logits.strides[0], 1), MOST_BLOCK_ROWS)
        for start in range(first, stop, block_rows):
            z, second = rows_from(rows_of(logits), start), rows_from(rows_of(second_logits), start)
            n_rows, wants = min(block_rows, stop - start), wants_residuals(arrays)
            block = Block(n_rows, shape.n_classes, True, z, second, wants, z, rows_of(spare[share]))
            tallies[share, 1] += not add_intercept(block, z, arrays.intercept)
            if arrays.offset.address:
                add_offset(block, corner(arrays.offset, start, 0))
            if arrays.second_coef.address:
                add_intercept(block, second, arrays.second_intercept)
            tallies[share, 0] += formula(block, given_from(given_of(arrays), start), request)

    return apply_formula


@Threaded
def multiply_gradients(
    share: int,
    n_shares: int,
    call: Call,
    tile: int,
    adds: bool,
    residuals: NDArray,
    is_done: NDArray,
    class_sums: NDArray,
    parts: NDArray,
    transposed: NDArray,
    panels: NDArray,
) -> None:
    """`grad_coef (+)= residuals.T @ X`, and `parts[share] += residuals @ coef` for `grad_X`."""
    (arrays, shape, _), cursor = unpack(call), to_address(stack(intp(0), CURSOR))
    (n_rows, n_features, n_classes), own = shape, pointer(panels[share])
    for first in range(share * tile, n_classes, n_shares * tile):
        r, height = from_corner(rows_of(residuals), 0, first), min(tile, n_classes - first)
        if arrays.grad_intercept.address:
            add_class_sums(r, n_rows, height, True, pointer(class_sums) + first)
        if is_done[first // tile]:
            continue
        following = tile if arrays.grad_X.address else 0
        aim_at_tile(cursor, arrays.coef, shape, first + n_shares * tile, following, own)
        if arrays.grad_coef.address:
            out = rows_from(direct_rows(arrays.grad_coef, own), first)
            left = rows_of(transposed[share])
            transpose(r, n_rows, height, left)
            multiply_packed(
                out, adds, left, 1, arrays.X, (height, n_features, n_rows), own, NO_CURSOR
            )
        if arrays.grad_X.address:
            out, weights = rows_of(parts[share]), corner(arrays.coef, first, 0)
            multiply_packed(out, True, r, 1, weights, (n_rows, n_features, height), own, cursor)


@Threaded
def write_grad_X(share: int, n_shares: int, call: Call, parts: NDArray) -> None:
    """Add up the `parts` in order, and leave them zeroed for the next piece."""
    arrays, shape, _ = unpack(call)
    first, stop = share_of(shape.n_rows, share, n_shares)
    total, length = rows_from(rows_of(parts[0]), first), (stop - first) * parts.shape[2]
    for other in range(1, len(parts)):
        part = rows_from(rows_of(parts[other]), first)[0]
        add_multiple(total[0], 1.0, part, length)
        clear(part, length)
    write_block(corner(arrays.grad_X, first, 0), stop - first, shape.n_features, total)
    clear(total[0], length)


@Threaded
def add_penalty(share: int, n_shares: int, call: Call, like: NDArray, tallies: NDArray) -> None:
    arrays, shape, request = unpack(call)
    first, stop = share_of(shape.n_classes, share, n_shares)
    coef = corner(arrays.second_coef if arrays.second_coef.address else arrays.coef, first, 0)
    grad, size = corner(arrays.grad_coef, first, 0), (stop - first, shape.n_features)
    tallies[share, 0] += penalise(request.l2, coef, grad, size, pointer(like))
