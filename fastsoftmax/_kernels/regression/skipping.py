"""Sparse gradient products, for the tiles of classes whose residuals are nearly all tiny.

What is left out is summed by row and by class, so that the caller can put it back as the
rank-one matrix that has those sums. Its two signs are summed apart, or the total could cancel.
"""

from numpy import int32
from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import Pointer, lanes, pointer, pointer_at, to_address
from ..._simd.strip import along
from ..._simd.vector import any_lane, first_lane, splat, sum_lanes, where
from ..block_sizes import SPARSE_TILE
from ..linalg.products import add_multiple, clear
from ..memory.blocks import (
    Matrix,
    Rows,
    corner,
    direct_rows,
    fetch,
    from_corner,
    rows_from,
    rows_of,
)
from .many_classes import Tiling

N_SIGNS = 2
ROW_PLACES = 1 << 16  # an entry's place is its row times this, plus its class in the tile


@routine
def find_large(
    r: Rows, n_samples: int, count: int, floors: Pointer, values: Pointer, places: Pointer
) -> int:
    """List the entries above their row's floor, and NaN. Returns how many, or -1 for too many."""
    found, width = 0, lanes(values)
    for i in range(n_samples):
        start, floor = rows_from(r, i)[0], floors[i]
        row = along(start, count, 0.0)
        for j in range(len(row)):
            if any_lane(where(abs(row[j]) < floor, 0.0, splat(row, 1.0)) > 0.0):
                for k in range(j * width, min((j + 1) * width, count)):
                    values[found], places[found] = start[k], i * ROW_PLACES + k
                    found += not abs(start[k]) < floor
        if found * SPARSE_TILE > n_samples * count:
            return -1
    return found


@routine
def sum_small(
    r: Rows, n_samples: int, count: int, floors: Pointer, by_row: Rows, by_class: Rows
) -> None:
    """Add up the other entries. Each result has a row for each sign."""
    gains, losses = along(by_class[0], count, 0.0), along(rows_from(by_class, 1)[0], count, 0.0)
    for i in range(n_samples):
        row = along(rows_from(r, i)[0], count, 0.0)
        above = below = splat(row, 0.0)
        for j in range(len(row)):
            small = where(abs(row[j]) < floors[i], row[j], 0.0)
            gain = where(small > 0.0, small, 0.0)
            gains[j], losses[j] = gains[j] + gain, losses[j] + (small - gain)
            above, below = above + gain, below + (small - gain)
        by_row[0][i] += first_lane(sum_lanes(above))
        by_row[0][by_row[1] + i] += first_lane(sum_lanes(below))


@inline
def add_weighted_rows(out: Pointer, factors: Pointer, rows: Rows, n_rows: int, width: int) -> None:
    for k in range(n_rows):
        if factors[k]:
            add_multiple(out, factors[k], rows_from(rows, k)[0], width)


@Threaded
def sparse_backward(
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
    lists: NDArray,
    floors: NDArray,
    by_row: NDArray,
    by_class: NDArray,
    coef_sums: NDArray,
) -> None:
    """The products of `backward` for the tiles that are sparse enough, which it marks as done.

    What is left out is added to `by_row[share]` and `by_class`, which start as zeros, and
    `coef_sums[share]` gains `by_class @ coef`.
    """
    n_samples, n_features, n_classes, tile, side = tiling
    values = pointer(lists[share])
    places = pointer_at(int32(0), to_address(values + lists[share].size // 2))
    for first in range(share * tile, n_classes, n_shares * tile):
        count, r = min(tile, n_classes - first), from_corner(rows_of(residuals), 0, first)
        found = find_large(r, n_samples, count, pointer(floors), values, places)
        is_done[first // tile] = found >= 0
        if found < 0:
            continue
        left_out = from_corner(rows_of(by_class), 0, first)
        sum_small(r, n_samples, count, pointer(floors), rows_of(by_row[share]), left_out)
        for j in range(0, n_features, side):
            width, x = min(side, n_features - j), from_corner(rows_of(X), 0, j)
            if grad_coef.address:
                out = direct_rows(corner(grad_coef, first, j), X)
                for k in range(0 if adds else count):
                    clear(rows_from(out, k)[0], width)
                for entry in range(found):
                    i, k = divmod(places[entry], ROW_PLACES)
                    add_multiple(rows_from(out, k)[0], values[entry], rows_from(x, i)[0], width)
            if partial_X.size:
                out = from_corner(rows_of(partial_X[share]), 0, j)
                weights = fetch(corner(coef, first, j), count, width, rows_of(blocks[share]))
                for sign in range(N_SIGNS):
                    factors, total = rows_from(left_out, sign)[0], pointer(coef_sums[share, sign])
                    add_weighted_rows(total + j, factors, weights, count, width)
                for entry in range(found):
                    i, k = divmod(places[entry], ROW_PLACES)
                    row = rows_from(weights, k)[0]
                    add_multiple(rows_from(out, i)[0], values[entry], row, width)


@Threaded
def put_back(
    share: int,
    n_shares: int,
    n_rows: int,
    n_features: int,
    out: Matrix,
    left: NDArray,
    means: NDArray,
) -> None:
    """`out += left.T @ means`, for a direct `out`."""
    start, stop = share_of(n_rows, share, n_shares)
    for i in range(start, stop):
        row = direct_rows(corner(out, i, 0), means)[0]
        for sign in range(N_SIGNS):
            if left[sign, i]:
                add_multiple(row, left[sign, i], pointer(means[sign]), n_features)
