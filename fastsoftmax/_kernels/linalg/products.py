"""Matrix products: plain loops around a register tile, with packing as a step of its own.

The loops are those of BLIS (Van Zee and van de Geijn, 2015). A block of the right operand is packed
into panels a tile wide, and stays in the level-2 cache while the left operand's rows go past it.
"""

from typing import Any

from numpy import intp

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, kind_of
from ..._simd.pointer import Pointer, lanes, pointer_at, prefetch, register_lanes, to_address
from ..._simd.product import (
    DOT_LINES,
    FLAT_HEIGHTS,
    TILE_BYTES,
    TILE_COLUMNS,
    TILE_ROWS,
    Rows,
    broadcast_tile,
    dot_tile,
)
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE
from ..._simd.vector import first_lane, fma, load, splat, store, sum_lanes
from ..block_sizes import (
    DOT_DEPTH,
    PACKED_BYTES,
    PACKED_DEPTH_BYTES,
    PREFETCHED_BYTES,
    STREAMED_ROWS,
)
from ..memory.blocks import (
    Matrix,
    corner,
    direct_rows,
    fetch,
    flipped,
    from_corner,
    is_direct,
    read_block,
    rows_from,
)

# A cursor is three integers in memory: the next address to prefetch, where to stop, and the bytes
# for each step of a tile. It spreads the loading of the next block over this block's arithmetic.
CURSOR = 3
NEXT, STOP, PACE = range(CURSOR)
NO_CURSOR = 0
DOT_COLUMNS = 2 * TILE_COLUMNS  # of the widest tile of dot products
BYTES_AHEAD = 8 * CACHE_LINE  # along each row of an operand that is not packed, without a cursor


@inline
def aim_cursor(cursor: int, rows: Matrix, shape: tuple[int, int], n_passes: int, like: Any) -> None:
    """Have the tiles prefetch those rows, over so many passes through as many of their own."""
    (n_rows, n_columns), size, words = shape, rows.kind & SIZE_BITS, pointer_at(intp(0), cursor)
    is_dense = rows.column_stride == size and rows.row_stride <= 2 * n_columns * size
    is_dense &= n_rows * rows.row_stride <= PREFETCHED_BYTES
    words[NEXT], words[STOP] = rows.address, rows.address + n_rows * rows.row_stride * is_dense
    words[PACE] = max(-(-TILE_COLUMNS * register_lanes(like) * size // n_passes), 16)


@inline
def is_active(cursor: int) -> bool:
    words = pointer_at(intp(0), cursor)
    return cursor != NO_CURSOR and words[NEXT] < words[STOP]


@inline
def advance(cursor: int, n_steps: int, n_spans: int, otherwise: tuple) -> tuple[int, int, int]:
    """What a tile of so many steps should prefetch, unless the cursor has nothing left."""
    if not is_active(cursor):
        return otherwise
    words = pointer_at(intp(0), cursor)
    address, pace = words[NEXT], n_spans * words[PACE]
    words[NEXT] = address + n_steps * pace
    return address, pace, CACHE_LINE


@inline
def even_part(count: int, most: int) -> int:
    """The size of the fewest equal parts that are at most `most`. It is at least 1."""
    return max(-(-count // max(-(-count // most), 1)), 1)


@routine
def multiply_tile(
    out: Rows, adds: bool, a: Rows, a_step: int, b: Rows, shape: tuple, ahead: tuple
) -> None:
    """It is a routine so that nothing else takes a register."""
    broadcast_tile(out, adds, a, a_step, b, shape, ahead)


@routine
def multiply(
    out: Rows, adds: bool, a: Rows, a_step: int, b: Rows, shape: tuple, cursor: int
) -> None:
    """`out (+)= a @ b` with `b` where it lies, for a `shape` (rows, columns, length).

    The entries of a row of `a` are `a_step` apart. It suits a small `b`, or a few rows of `a`.
    """
    (n_rows, n_columns, length), span = shape, TILE_COLUMNS * register_lanes(out[0])
    row_bytes = b[1] * (kind_of(b[0]) & SIZE_BITS)
    height = even_part(n_rows, TILE_ROWS)
    j = 0
    while j < n_columns:
        n_spans = 2 if n_rows <= FLAT_HEIGHTS[-1] and j + 2 * span <= n_columns else 1
        for i in range(0, n_rows, height):
            size = min(height, n_rows - i), min(n_spans * span, n_columns - j), length
            left, right = from_corner(a, i, 0), from_corner(b, 0, j)
            soon = to_address(right[0]) + BYTES_AHEAD + (i > 0) * TILE_BYTES // 2
            ahead = advance(cursor, length, n_spans, (soon, row_bytes, CACHE_LINE))
            multiply_tile(from_corner(out, i, j), adds, left, a_step, right, size, ahead)
        j += n_spans * span


@inline
def pack(b: Matrix, depth: int, width: int, panels: Pointer) -> None:
    """Convert a block into panels a tile wide, each contiguous, reading it in memory's order."""
    span = TILE_COLUMNS * register_lanes(panels)
    height = STREAMED_ROWS if abs(b.column_stride) < abs(b.row_stride) else max(depth, 1)
    copied = width - width % span if is_direct(b, panels) else 0  # which needs no conversion
    for i in range(0, depth, height):
        count = min(height, depth - i)
        for j in range(0, copied, span):
            source, target = direct_rows(corner(b, i, j), panels), panels + (j * depth + i * span)
            for row in range(count):
                for k in range(0, span, lanes(panels)):
                    store(target + (row * span + k), load(rows_from(source, row)[0] + k))
        for j in range(copied, width, span):
            panel = panels + (j * depth + i * span), span
            read_block(corner(b, i, j), count, min(span, width - j), panel)


@inline
def prefetch_tile(out: Rows, n_rows: int) -> None:
    for i in range(n_rows):
        for offset in range(0, TILE_BYTES, CACHE_LINE):
            prefetch(to_address(rows_from(out, i)[0]) + offset)


@routine
def multiply_packed(
    out: Rows,
    adds: bool,
    a: Rows,
    a_step: int,
    b: Matrix,
    shape: tuple,
    panels: Pointer,
    cursor: int,
) -> None:
    """`out (+)= a @ b`, for `b` of any dtype and layout. `panels` holds `PACKED_BYTES`."""
    (n_rows, n_columns, length), span = shape, TILE_COLUMNS * register_lanes(panels)
    itemsize = kind_of(panels) & SIZE_BITS
    most_depth = even_part(length, PACKED_DEPTH_BYTES // itemsize)
    most_width = PACKED_BYTES // itemsize // most_depth // span * span
    for left in range(0, n_columns, most_width):
        width = min(most_width, n_columns - left)
        for top in range(0, max(length, 1), most_depth):
            depth = min(most_depth, length - top)
            pack(corner(b, top, left), depth, width, panels)
            for i in range(0, n_rows, TILE_ROWS):
                rows, height = from_corner(a, i, top * a_step), min(TILE_ROWS, n_rows - i)
                for j in range(0, width, span):
                    size = height, min(span, width - j), depth
                    result, panel = from_corner(out, i, left + j), (panels + j * depth, span)
                    prefetch_tile(result, height)
                    ahead = advance(cursor, depth, 1, (to_address(rows[0]), 0, 0))
                    multiply_tile(result, adds or top > 0, rows, a_step, panel, size, ahead)


@routine
def multiply_rows(
    out: Rows, a: Rows, b: Matrix, shape: tuple, staged: Pointer, cursor: int
) -> None:
    """`out = a @ b.T` by dot products. The rows of `out` are padded to a cache line.

    `staged` takes a block of `b` that has to be converted: `DOT_COLUMNS` rows if `a` is one tile
    high, else up to `PACKED_BYTES`.
    """
    (n_rows, n_columns, length), per_step = shape, register_lanes(staged)
    row_bytes = max(min(length, DOT_DEPTH), 1) * (kind_of(staged) & SIZE_BITS)
    height, most = even_part(n_rows, TILE_ROWS), PACKED_BYTES // row_bytes // DOT_COLUMNS
    # If `b` comes from memory, a few rows of `a` all take each tile of it as it arrives.
    is_streamed = n_rows <= (TILE_ROWS if is_active(cursor) else STREAMED_ROWS)
    lead = DOT_COLUMNS * (1 if is_streamed else most)
    # For one tile of rows the order is the same in blocks of any width, and each block has a cost.
    width = max(n_columns, 1) if n_rows <= TILE_ROWS and is_direct(b, staged) else lead
    for top in range(0, max(length, 1), DOT_DEPTH):
        depth = min(DOT_DEPTH, length - top)
        for first in range(0, n_columns, width):
            count = min(width, n_columns - first)
            block = fetch(corner(b, first, top), count, depth, (staged, depth))
            for i in range(0, n_rows, height):
                size, left = (min(height, n_rows - i), count, depth), from_corner(a, i, top)
                n_spans, n_steps = 2 if size[0] <= FLAT_HEIGHTS[-1] else 1, -(-depth // per_step)
                # Without a cursor, the first tiles of each column prefetch the next block.
                ahead_by = lead + i // height * DOT_LINES
                ahead = to_address(left[0]), 0, 0, 0
                if is_active(cursor):
                    n_tiles = -(-count // (n_spans * TILE_COLUMNS))
                    soon, pace, gap = advance(cursor, n_tiles * n_steps, n_spans, (0, 0, 0))
                    ahead = soon, pace, gap, n_steps * pace // (n_spans * TILE_COLUMNS)
                elif ahead_by < lead + DOT_COLUMNS and is_direct(b, staged):
                    soon = corner(b, first + ahead_by, top).address
                    ahead = soon, per_step * b.column_stride, b.row_stride, b.row_stride
                dot_tile(from_corner(out, i, first), top > 0, left, block, size, ahead)


@routine
def multiply_transposed(
    out: Rows, a: Rows, b: Matrix, shape: tuple, packs: bool, panels: Pointer, cursor: int
) -> None:
    """`out = a @ b.T`, either way."""
    if packs:
        multiply_packed(out, False, a, 1, flipped(b), shape, panels, cursor)
    else:
        multiply_rows(out, a, b, shape, panels, cursor)


@inline
def add_multiple(out: Pointer, factor: float, x: Pointer, length: int) -> None:
    """`out += factor * x`."""
    source, target = along(x, length, 0.0), along(out, length, 0.0)
    for j in range(len(source)):
        target[j] = fma(source[j], factor, target[j])


@inline
def dot(a: Pointer, b: Pointer, length: int) -> float:
    left, right, total = along(a, length, 0.0), along(b, length, 0.0), splat(a, 0.0)
    for j in range(len(left)):
        total = fma(left[j], right[j], total)
    return first_lane(sum_lanes(total))


@inline
def clear(out: Pointer, length: int) -> None:
    for j in range(length):
        out[j] = 0.0
