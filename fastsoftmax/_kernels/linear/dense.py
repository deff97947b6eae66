"""The steps for dense rows: three matrix products, and what feeds and collects them."""

from typing import Any

from numpy import finfo, float32, float64

from ..._runtime.jit import inline, routine
from ..._runtime.threads import share_of
from ..._simd.convert import SIZE_BITS
from ..._simd.pointer import Pointer, pointer_at, register_lanes, stack, to_address
from ..._simd.product import TILE_COLUMNS, TILE_ROWS, Rows
from ..._simd.strip import along
from ..._simd.vector import by_precision, where
from ..block_sizes import FLUSH_SAMPLES, PREFETCHED_BYTES
from ..formulas.penalty import add_penalty
from ..linalg.products import add_multiple, clear, multiply, multiply_packed, multiply_rows
from ..memory.blocks import (
    Matrix,
    corner,
    direct_rows,
    fetch,
    flipped,
    from_corner,
    read_block,
    rows_from,
    transpose,
    write_block,
)
from . import call as at
from .call import (
    block_logits,
    call_at,
    copy_of,
    either,
    number,
    operand,
    own_part,
    own_share,
    row_weight,
    rows_at,
    tallies,
)
from .steps import CHUNK, count_copies, penalised_coef

LARGEST_32, LARGEST_64 = finfo(float32).max, finfo(float64).max


@inline
def staged_block(call: Pointer, like: Any) -> Rows:
    return rows_from(rows_at(call, at.STAGED_X, like), call[at.BLOCK_PLACE])


@inline
def block_of_X(call: Pointer, start: int) -> Matrix:
    """The rows in hand, in the computation's dtype and contiguous."""
    place = call[at.BLOCK_PLACE] if call[at.STAGED_X] else start
    return corner(either(call, at.STAGED_X, at.X), place, 0)


@routine
def stage(address: int, start: int, count: int, like: Any) -> None:
    """Convert and centre a block of rows."""
    call = call_at(address)
    n_features, staged = call[at.N_FEATURES], staged_block(call, like)
    read_block(corner(operand(call, at.X), start, 0), count, n_features, staged)
    for i in range(count if call[at.CENTRE] else 0):
        add_multiple(rows_from(staged, i)[0], -1.0, pointer_at(like, call[at.CENTRE]), n_features)
    for i in range(count if call[at.BLANKS_UNUSED_ROWS] else 0):
        if row_weight(call, start + i) == 0:
            clear(rows_from(staged, i)[0], n_features)


@routine
def square(address: int, start: int, count: int, like: Any) -> None:
    """Square the staged rows. They are kept finite, to vanish in a row of zero weight."""
    call = call_at(address)
    largest: Any = by_precision(like, LARGEST_32, LARGEST_64)
    for i in range(count):
        x = along(rows_from(staged_block(call, like), i)[0], call[at.N_FEATURES], 0.0)
        for j in range(len(x)):
            x[j] = where(x[j] * x[j] < largest, x[j] * x[j], largest)


@inline
def aim_cursor(call: Pointer, rows: Matrix, n_rows: int, n_passes: int, like: Any) -> None:
    """Have the tiles prefetch those rows, over so many passes through as many of their own."""
    size = rows.kind & SIZE_BITS
    is_dense = rows.column_stride == size and rows.row_stride <= 2 * call[at.N_FEATURES] * size
    is_dense &= n_rows * rows.row_stride <= PREFETCHED_BYTES
    call[at.CURSOR] = rows.address
    call[at.CURSOR_STOP] = rows.address + n_rows * rows.row_stride * is_dense
    call[at.CURSOR_PACE] = max(-(-TILE_COLUMNS * register_lanes(like) * size // n_passes), 16)


@inline
def class_tiles(call: Pointer) -> range:
    """Threads that own classes take turns, since the first tiles may be the only dense ones."""
    (share, n_shares), tile = own_share(call, at.OWNS_CLASSES), call[at.CLASS_TILE]
    return range(share * tile, call[at.N_CLASSES], n_shares * tile)


@inline
def aim_at_next_tile(call: Pointer, coef: Matrix, first: int, count: int, like: Any) -> None:
    tile = call[at.CLASS_TILE]
    first += own_share(call, at.OWNS_CLASSES)[1] * tile
    n_rows = min(tile, call[at.N_CLASSES] - first)
    aim_cursor(call, corner(coef, first, 0), n_rows, -(-count // TILE_ROWS), like)


@routine
def multiply_transposed(call: Pointer, out: Rows, a: Matrix, b: Matrix, n_a: int, n_b: int) -> None:
    """`out = a @ b.T`, where `a` is contiguous and in the computation's dtype."""
    shape, left = (n_a, n_b, call[at.N_FEATURES]), direct_rows(a, out[0])
    panels, cursor = pointer_at(out[0], call[at.PANELS]), to_address(call + at.CURSOR)
    if call[at.PACKS_FORWARD]:
        multiply_packed(out, False, left, flipped(b), shape, panels, cursor)
    else:
        multiply_rows(out, left, b, shape, panels, cursor)


@routine
def forward(address: int, start: int, count: int, like: Any) -> None:
    """`logits = X @ coef.T`, for each layer."""
    call = call_at(address)
    x, n_classes, n_layers = block_of_X(call, start), call[at.N_CLASSES], 1
    n_layers += call[at.SECOND_COEF] != 0
    n_products = n_layers + (call[at.GRAD_COEF] != 0 and call[at.NEST] == at.OWNS_ROWS)
    following = corner(operand(call, at.X), start + count, 0)
    n_following = count * (call[at.NEST] != at.OWNS_CLASSES)
    aim_cursor(call, following, n_following, n_products * -(-n_classes // TILE_ROWS), like)
    for layer in range(n_layers):
        logits = block_logits(call, at.SECOND_LOGITS if layer else at.LOGITS, like)
        coef = penalised_coef(call) if layer else either(call, at.PACKED_COEF, at.COEF)
        if not call[at.ALONG]:
            multiply_transposed(call, logits, coef, x, n_classes, count)
            continue
        for first in class_tiles(call):
            if call[at.PACKS_FORWARD]:
                aim_at_next_tile(call, coef, first, count, like)
            out, width = from_corner(logits, 0, first), min(call[at.CLASS_TILE], n_classes - first)
            multiply_transposed(call, out, x, corner(coef, first, 0), count, width)


@routine
def multiply_residuals(
    call: Pointer, out: Rows, adds: bool, r: Rows, is_turned: bool, b: Matrix, shape: tuple
) -> None:
    """`out (+)= r @ b`, or `r.T @ b` if it `is_turned`."""
    cursor = to_address(call + at.CURSOR)
    if not call[at.PACKS_BACKWARD]:
        a, step = ((r[0], 1), r[1]) if is_turned else (r, 1)
        depth = call[at.BLOCK_ROWS] if not is_turned else shape[2]
        for top in range(0, shape[2], depth):  # few rows side by side, as they may come from memory
            size, right = (shape[0], shape[1], min(depth, shape[2] - top)), corner(b, top, 0)
            left = a[0] + top * step, a[1]
            multiply(out, adds or top > 0, left, step, direct_rows(right, r[0]), size, cursor)
        return
    if is_turned:
        transpose(r, shape[2], shape[0], rows_at(call, at.TRANSPOSED, r[0]))
        r = rows_at(call, at.TRANSPOSED, r[0])
    multiply_packed(out, adds, r, b, shape, pointer_at(r[0], call[at.PANELS]), cursor)


@inline
def own_features(call: Pointer, like: Any) -> tuple[int, int]:
    """The first, and how many. Shares start on a whole tile."""
    span, n_features = TILE_COLUMNS * register_lanes(like), call[at.N_FEATURES]
    share, n_shares = own_share(call, at.OWNS_FEATURES)
    low, high = share_of(-(-n_features // span), share, n_shares)
    return low * span, max(min(high * span, n_features) - low * span, 0)


@routine
def backward(address: int, start: int, count: int, like: Any) -> None:
    """`sums += residuals.T @ X` and `grad_X += residuals @ coef`, a tile of classes at a time."""
    call = call_at(address)
    (left, width), own = own_features(call, like), tallies(call, call[at.SHARE])
    x, coef = corner(block_of_X(call, start), 0, left), either(call, at.PACKED_COEF, at.COEF)
    residuals, is_along = block_logits(call, at.LOGITS, like), call[at.ALONG] != 0
    sums = from_corner(direct_rows(either(call, at.SUMS, at.GRAD_COEF), like), 0, left)
    adds, flushes = own[at.PENDING_ROWS] > 0, call[at.EARLIER_SUMS] != 0
    flushes &= own[at.PENDING_ROWS] + count >= FLUSH_SAMPLES
    own[at.PENDING_ROWS] = 0 if flushes else own[at.PENDING_ROWS] + count
    for first in class_tiles(call):
        height = min(call[at.CLASS_TILE], call[at.N_CLASSES] - first)
        r = from_corner(residuals, 0, first) if is_along else rows_from(residuals, first)
        is_done = call[at.SKIPPED_TILES] and pointer_at(like, call[at.SKIPPED_TILES])[first] != 0
        if call[at.GRAD_COEF] and not is_done:
            out = rows_from(sums, first)
            multiply_residuals(call, out, adds, r, is_along, x, (height, width, count))
        if call[at.GRAD_X] and not is_done:
            if call[at.NEST] == at.OWNS_CLASSES:
                aim_at_next_tile(call, coef, first, count, like)
            out = from_corner(rows_at(call, at.PARTIAL_GRAD_X, like), 0, left)
            weights = corner(coef, first, left)
            multiply_residuals(call, out, True, r, not is_along, weights, (count, width, height))
        for k in range(first, first + height * flushes):
            earlier = from_corner(rows_at(call, at.EARLIER_SUMS, float64(0)), k, left)[0]
            add_wide(earlier, rows_from(sums, k)[0], width)


@inline
def add_wide(total: Pointer, terms: Pointer, length: int) -> None:
    for j in range(length):
        total[j] += terms[j]


@routine
def write_grad_X(address: int, start: int, count: int, like: Any) -> None:
    """Add up the shares' parts in order, and leave them zeroed for the next rows."""
    call = call_at(address)
    n_features, place = call[at.N_FEATURES], call[at.BLOCK_PLACE]
    n_parts = call[at.N_SHARES_PLANNED] if call[at.NEST] == at.OWNS_CLASSES else 1
    first = call[at.SHARE] if call[at.NEST] == at.OWNS_ROWS else 0
    total = rows_from(copy_of(call, at.PARTIAL_GRAD_X, first, like), place)
    for share in range(1, n_parts):
        part = rows_from(copy_of(call, at.PARTIAL_GRAD_X, share, like), place)[0]
        add_multiple(total[0], 1.0, part, count * total[1])
        clear(part, count * total[1])
    write_block(corner(operand(call, at.GRAD_X), start, 0), count, n_features, total)
    clear(total[0], count * total[1])


@routine
def collect(address: int, start: int, count: int, like: Any) -> None:
    """Add up the copies of the gradient of `coef` in order, in float64."""
    call, total = call_at(address), stack(float64(0), CHUNK)
    if not (call[at.SUMS] or call[at.EARLIER_SUMS]) and tallies(call, 0)[at.PENDING_ROWS]:
        return  # it is complete where it is
    line, (first, stop) = (
        at.SUMS if call[at.SUMS] else at.GRAD_COEF,
        own_part(call, call[at.N_CLASSES]),
    )
    for k in range(first, stop):
        for left in range(0, call[at.N_FEATURES], CHUNK):
            width = min(CHUNK, call[at.N_FEATURES] - left)
            clear(total, width)
            for share in range(count_copies(call)):
                if call[at.EARLIER_SUMS]:
                    earlier = copy_of(call, at.EARLIER_SUMS, share, total)
                    add_wide(total, from_corner(earlier, k, left)[0], width)
                if tallies(call, share)[at.PENDING_ROWS]:
                    add_wide(
                        total, from_corner(copy_of(call, line, share, like), k, left)[0], width
                    )
            out = from_corner(rows_at(call, at.GRAD_COEF, like), k, left)[0]
            for j in range(width):
                out[j] = total[j]


@routine
def penalise(address: int, start: int, count: int, like: Any) -> None:
    """Add the L2 penalty to the loss, and to the gradient if there is one."""
    call, buffer, total = call_at(address), stack(like, CHUNK), 0.0
    coef, (first, stop) = penalised_coef(call), own_part(call, call[at.N_CLASSES])
    for k in range(first, stop):
        for left in range(0, call[at.N_FEATURES], CHUNK):
            width = min(CHUNK, call[at.N_FEATURES] - left)
            weights = fetch(corner(coef, k, left), 1, width, (buffer, 0))[0]
            grad = from_corner(rows_at(call, at.GRAD_COEF, like), k, left)[0]
            total += add_penalty(number(call, at.L2), weights, width, grad, call[at.GRAD_COEF] != 0)
    tallies(call, call[at.SHARE])[at.LOSS] += total
