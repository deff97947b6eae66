"""Sparse gradient products, for the tiles of classes whose residuals are nearly all tiny.

What is left out is summed by row and by class, for `_linear/skipping` to put back. Its two signs
are summed apart, or the total could cancel.
"""

from numpy import int32
from numpy.typing import NDArray

from ..._runtime.jit import routine
from ..._runtime.threads import Threaded
from ..._simd.pointer import Pointer, lanes, pointer, pointer_at, stack, to_address
from ..._simd.product import Rows
from ..._simd.strip import along
from ..._simd.vector import any_lane, first_lane, splat, sum_lanes, where
from ..block_sizes import CLASS_TILE, SPARSE_TILE
from ..linalg.products import add_multiple, clear, even_part
from ..memory.blocks import corner, direct_rows, fetch, from_corner, rows_from, rows_of
from .call import Call, unpack

ROW_PLACES = 1 << 16  # An entry's place is its row times this, plus its class in the tile.
N_SIGNS = 2
TILE_SUMS = N_SIGNS * CLASS_TILE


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


@routine
def add_entries(
    out: Rows, values: Pointer, places: Pointer, found: int, transposes: bool, b: Rows, width: int
) -> None:
    """`out += r @ b`, or `r.T @ b` if it `transposes`, for the listed entries of `r`."""
    for m in range(found):
        i, k = divmod(places[m], ROW_PLACES)
        i, k = (k, i) if transposes else (i, k)
        add_multiple(rows_from(out, i)[0], values[m], rows_from(b, k)[0], width)


@Threaded
def multiply_sparse_tiles(
    share: int,
    n_shares: int,
    call: Call,
    tile: int,
    adds: bool,
    residuals: NDArray,
    is_done: NDArray,
    floors: NDArray,
    left_out: tuple[NDArray, NDArray, NDArray],
    parts: NDArray,
    listed: NDArray,
    panels: NDArray,
) -> None:
    """The products of `multiply_gradients`, for the tiles that it can mark as done.

    It adds to each sign's sums of what is `left_out`: by class; for each share, by row; and for
    each share, this piece's sums by class times `coef`.
    """
    arrays, (n_rows, n_features, n_classes), _ = unpack(call)
    (by_class, by_row, of_coef), x = left_out, direct_rows(arrays.X, residuals)
    values, sums = pointer(listed[share]), stack(residuals, TILE_SUMS)
    places = pointer_at(int32(0), to_address(values + listed[share].size // 2))
    chunk = even_part(n_features, tile)
    for first in range(share * tile, n_classes, n_shares * tile):
        r, height = from_corner(rows_of(residuals), 0, first), min(tile, n_classes - first)
        found = find_large(r, n_rows, height, pointer(floors), values, places)
        is_done[first // tile] = found >= 0
        if found < 0:
            continue
        clear(sums, N_SIGNS * height)
        sum_small(r, n_rows, height, pointer(floors), rows_of(by_row[share]), (sums, height))
        for sign in range(N_SIGNS):
            add_multiple(pointer(by_class[sign]) + first, 1.0, sums + sign * height, height)
        for j in range(0, n_features, chunk):
            width = min(chunk, n_features - j)
            if arrays.grad_coef.address:
                out = from_corner(direct_rows(arrays.grad_coef, values), first, j)
                if not adds:
                    for k in range(height):
                        clear(rows_from(out, k)[0], width)
                add_entries(out, values, places, found, True, from_corner(x, 0, j), width)
            if arrays.grad_X.address:
                buffer = pointer(panels[share]), width
                coef = fetch(corner(arrays.coef, first, j), height, width, buffer)
                for sign in range(N_SIGNS):
                    total = pointer(of_coef[share, sign]) + j
                    for k in range(height):
                        factor = sums[sign * height + k]
                        if factor:
                            add_multiple(total, factor, rows_from(coef, k)[0], width)
                out = from_corner(rows_of(parts[share]), 0, j)
                add_entries(out, values, places, found, False, coef, width)
