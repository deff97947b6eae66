"""Sparse gradient products, for the tiles of classes whose residuals are nearly all tiny.

What is left out is summed by row and by class, and put back as the rank-one matrix that has those
sums. Its two signs are summed apart, or the total could cancel. Each share does so for its own
tiles, so these steps need threads that own classes.
"""

from typing import Any

from numpy import float64, int32

from ..._runtime.jit import routine
from ..._simd.pointer import Pointer, lanes, pointer_at, stack, to_address
from ..._simd.product import Rows
from ..._simd.strip import along
from ..._simd.vector import any_lane, first_lane, splat, sum_lanes, where
from ..block_sizes import CLASS_TILE, PIECE_ROWS, SPARSE_TILE
from ..linalg.products import add_multiple, clear, even_part
from ..memory.blocks import corner, direct_rows, entry, fetch, from_corner, rows_from
from . import call as at
from .call import block_logits, call_at, number, operand, row_weight, rows_at, tallies
from .dense import block_of_X, class_tiles
from .scratch import N_SIGNS
from .strips import sum_of_rows

ROW_PLACES = 1 << 16  # an entry's place is its row times this, plus its class in the tile
TILE_SUMS = N_SIGNS * CLASS_TILE
# `SKIPPED` has a row for each sign of: what is left out of each of the rows in hand; `by_class @
# coef` for those rows; `by_row @ X` for all the rows so far; and in one entry, the total so far.
BY_ROW, COEF_SUMS, X_SUMS, TOTALS = range(0, 4 * N_SIGNS, N_SIGNS)
# The first row of `SKIPPED_TILES` marks the tiles that are done. The others sum by class.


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
def add_weighted_rows(out: Pointer, factors: Pointer, rows: Rows, n_rows: int, width: int) -> None:
    for k in range(n_rows):
        if factors[k]:
            add_multiple(out, factors[k], rows_from(rows, k)[0], width)


@routine
def add_outer(
    out: Rows, n_rows: int, masses: Pointer, total: float, sums: Pointer, width: int
) -> None:
    """`out += outer(masses / total, sums)`."""
    for i in range(n_rows if total else 0):
        if masses[i]:
            add_multiple(rows_from(out, i)[0], masses[i] / total, sums, width)


@routine
def add_entries(
    out: Rows, values: Pointer, places: Pointer, found: int, is_turned: bool, b: Rows, width: int
) -> None:
    """`out += r @ b`, or `r.T @ b` if it `is_turned`, for the listed entries of `r`."""
    for m in range(found):
        i, k = divmod(places[m], ROW_PLACES)
        i, k = (k, i) if is_turned else (i, k)
        add_multiple(rows_from(out, i)[0], values[m], rows_from(b, k)[0], width)


@routine
def sparse_backward(address: int, start: int, count: int, like: Any) -> None:
    """The products of `backward` for the tiles that are sparse enough, which it marks as done."""
    call, floors, by_class = call_at(address), stack(like, PIECE_ROWS), stack(like, TILE_SUMS)
    n_features, x = call[at.N_FEATURES], direct_rows(block_of_X(call, start), like)
    skipped, tiles = rows_at(call, at.SKIPPED, like), rows_at(call, at.SKIPPED_TILES, like)
    for i in range(count):  # the residuals are `p - target` times the weights
        weight = row_weight(call, i) * number(call, at.SCALE) * number(call, at.SKIP_BELOW)
        if weight and call[at.LABELS] and not call[at.TERMS]:
            label = int(entry(operand(call, at.LABELS), 0, i, 0.0))
            weight *= entry(operand(call, at.CLASS_WEIGHT), 0, label, 1.0)
        floors[i] = abs(weight)
    clear(skipped[0], X_SUMS * skipped[1])
    values, step = rows_at(call, at.TRANSPOSED, like)
    places = pointer_at(int32(0), to_address(values + step * call[at.CLASS_TILE] // 2))
    partial, panels = rows_at(call, at.PARTIAL_GRAD_X, like), pointer_at(like, call[at.PANELS])
    chunk = even_part(n_features, call[at.CLASS_TILE])

    for first in class_tiles(call):
        height = min(call[at.CLASS_TILE], call[at.N_CLASSES] - first)
        r = from_corner(block_logits(call, at.LOGITS, like), 0, first)
        found = find_large(r, count, height, floors, values, places)
        tiles[0][first] = found >= 0
        if found < 0:
            continue
        clear(by_class, N_SIGNS * height)
        sum_small(r, count, height, floors, skipped, (by_class, height))
        for sign in range(N_SIGNS):
            add_multiple(
                from_corner(tiles, 1 + sign, first)[0], 1.0, by_class + sign * height, height
            )
        for j in range(0, n_features, chunk):
            width = min(chunk, n_features - j)
            if call[at.GRAD_COEF]:
                out = from_corner(rows_at(call, at.GRAD_COEF, like), first, j)
                for k in range(0 if tallies(call, call[at.SHARE])[at.PENDING_ROWS] else height):
                    clear(rows_from(out, k)[0], width)
                add_entries(out, values, places, found, True, from_corner(x, 0, j), width)
            if call[at.GRAD_X]:
                coef = fetch(
                    corner(operand(call, at.COEF), first, j), height, width, (panels, width)
                )
                for sign in range(N_SIGNS):
                    total = from_corner(skipped, COEF_SUMS + sign, j)[0]
                    add_weighted_rows(total, by_class + sign * height, coef, height, width)
                add_entries(from_corner(partial, 0, j), values, places, found, False, coef, width)

    for sign in range(N_SIGNS):
        by_row, sums = rows_from(skipped, BY_ROW + sign)[0], rows_from(skipped, COEF_SUMS + sign)[0]
        left_out = sum_of_rows(by_row, count)
        rows_from(skipped, TOTALS + sign)[0][0] += left_out
        add_weighted_rows(rows_from(skipped, X_SUMS + sign)[0], by_row, x, count, n_features)
        add_outer(partial, count if call[at.GRAD_X] else 0, by_row, left_out, sums, n_features)


@routine
def put_back(address: int, start: int, count: int, like: Any) -> None:
    """Add what was left out to the finished gradient of `coef`."""
    call = call_at(address)
    skipped, tiles = rows_at(call, at.SKIPPED, like), rows_at(call, at.SKIPPED_TILES, like)
    for first in class_tiles(call):
        out = rows_from(rows_at(call, at.GRAD_COEF, like), first)
        height = min(call[at.CLASS_TILE], call[at.N_CLASSES] - first)
        for sign in range(N_SIGNS):
            masses, sums = (
                from_corner(tiles, 1 + sign, first)[0],
                rows_from(skipped, X_SUMS + sign)[0],
            )
            total = float64(rows_from(skipped, TOTALS + sign)[0][0])
            add_outer(out, height, masses, total, sums, call[at.N_FEATURES])
