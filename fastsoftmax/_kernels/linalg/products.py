"""Matrix products: plain loops around a register tile, with packing as a step of its own.

The loops are those of BLIS (Van Zee and van de Geijn, 2015). A block of the right operand is packed
into panels a tile wide, and stays in the level-2 cache while the left operand's rows go past it.
"""

from collections.abc import Callable

from numpy import intp

from ..._runtime.jit import inline, routine
from ..._simd.convert import SIZE_BITS, kind_of
from ..._simd.pairs import pair_tile, paired, paired_neighbours
from ..._simd.pointer import Pointer, lanes, pointer_at, prefetch, register_lanes, stack, to_address
from ..._simd.product import (
    DOT_LINES,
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
from ..block_sizes import DOT_DEPTH, PACKED_BYTES, PACKED_DEPTH_BYTES, STREAMED_ROWS
from ..memory.blocks import (
    Matrix,
    corner,
    direct_rows,
    fetch,
    from_corner,
    is_direct,
    read_block,
    rows_from,
)
from ..variants import variant

# A cursor is three integers in memory: the next address to prefetch, where to stop, and the bytes
# for each step of a tile. It spreads the loading of the next block over this block's arithmetic.
NEXT, STOP, PACE = range(3)
NO_CURSOR = 0
BYTES_AHEAD = 8 * CACHE_LINE  # along each row of an operand that is not packed, without a cursor
PAIRS = PACKED_DEPTH_BYTES // 8  # of bfloat16 numbers, that a left row of float32 makes
TILE_PAIRS = TILE_ROWS * PAIRS


@inline
def is_active(cursor: int) -> bool:
    words = pointer_at(intp(0), cursor)
    return cursor != NO_CURSOR and words[NEXT] < words[STOP]


@inline
def advance(cursor: int, n_steps: int, otherwise: tuple) -> tuple[int, int, int]:
    """What a tile of so many steps should prefetch, unless the cursor has nothing left."""
    if not is_active(cursor):
        return otherwise
    words = pointer_at(intp(0), cursor)
    address = words[NEXT]
    words[NEXT] = address + n_steps * words[PACE]
    return address, words[PACE], CACHE_LINE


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
    for j in range(0, n_columns, span):
        for i in range(0, n_rows, height):
            size = min(height, n_rows - i), min(span, n_columns - j), length
            left, right = from_corner(a, i, 0), from_corner(b, 0, j)
            soon = to_address(right[0]) + BYTES_AHEAD + (i > 0) * TILE_BYTES // 2
            ahead = advance(cursor, length, (soon, row_bytes, CACHE_LINE))
            multiply_tile(from_corner(out, i, j), adds, left, a_step, right, size, ahead)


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
def multiply_pair_tile(
    out: Rows, adds: bool, a: Rows, a_step: int, b: Rows, shape: tuple, ahead: tuple
) -> None:
    pair_tile(out, adds, a, a_step, b, (shape[0], shape[1], (shape[2] + 1) // 2), ahead)


@inline
def pair_panels(panels: Pointer, depth: int, width: int) -> None:
    """Merge each two rows of each panel into one row of bfloat16 pairs."""
    span = TILE_COLUMNS * register_lanes(panels)
    for j in range(0, width, span):
        for row in range(0, depth, 2):
            for k in range(j * depth, j * depth + span, lanes(panels)):
                low = panels + (row * span + k)
                high = load(low + span) if row + 1 < depth else splat(low, 0.0)
                store(panels + (row // 2 * span + k), paired(load(low), high))


@inline
def pair_along(rows: Rows, n_rows: int, depth: int, buffer: Pointer) -> Rows:
    """The left operand of a tile, with each two neighbouring entries as a bfloat16 pair."""
    for i in range(n_rows):
        x = along(rows_from(rows, i)[0], depth, 0.0)
        for j in range(0, len(x), 2):
            following = x[j + 1] if j + 1 < len(x) else splat(x, 0.0)
            store(buffer + (i * PAIRS + j // 2 * lanes(x)), paired_neighbours(x[j], following))
    return buffer, PAIRS


def packed_product(in_pairs: bool) -> Callable[..., None]:
    tile = multiply_pair_tile if in_pairs else multiply_tile

    @routine
    @variant("bfloat16" if in_pairs else "exact")
    def multiply_packed(
        out: Rows, adds: bool, a: Rows, b: Matrix, shape: tuple, panels: Pointer, cursor: int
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
                if in_pairs:
                    pair_panels(panels, depth, width)
                for i in range(0, n_rows, TILE_ROWS):
                    rows, height = from_corner(a, i, top), min(TILE_ROWS, n_rows - i)
                    if in_pairs:
                        rows = pair_along(rows, height, depth, stack(panels, TILE_PAIRS))
                    for j in range(0, width, span):
                        size = height, min(span, width - j), depth
                        result, panel = from_corner(out, i, left + j), (panels + j * depth, span)
                        prefetch_tile(result, height)
                        n_steps = depth // 2 if in_pairs else depth
                        ahead = advance(cursor, n_steps, (to_address(rows[0]), 0, 0))
                        tile(result, adds or top > 0, rows, 1, panel, size, ahead)

    return multiply_packed


multiply_packed = packed_product(in_pairs=False)
multiply_in_pairs = packed_product(in_pairs=True)  # it rounds float32 operands to bfloat16


@routine
def multiply_rows(
    out: Rows, a: Rows, b: Matrix, shape: tuple, staged: Pointer, cursor: int
) -> None:
    """`out = a @ b.T` by dot products. The rows of `out` are padded to `TILE_COLUMNS`.

    `staged` takes a block of `b` that has to be converted: `TILE_COLUMNS` rows if `a` is one tile
    high, else up to `PACKED_BYTES`.
    """
    (n_rows, n_columns, length), per_step = shape, register_lanes(staged)
    row_bytes = max(min(length, DOT_DEPTH), 1) * (kind_of(staged) & SIZE_BITS)
    height, most = even_part(n_rows, TILE_ROWS), PACKED_BYTES // row_bytes // TILE_COLUMNS
    # If `b` comes from memory, a few rows of `a` all take each tile of it as it arrives.
    is_streamed = n_rows <= (TILE_ROWS if is_active(cursor) else STREAMED_ROWS)
    lead = TILE_COLUMNS * (1 if is_streamed else most)
    # For one tile of rows the order is the same in blocks of any width, and each block has a cost.
    width = max(n_columns, 1) if n_rows <= TILE_ROWS and is_direct(b, staged) else lead
    for top in range(0, max(length, 1), DOT_DEPTH):
        depth = min(DOT_DEPTH, length - top)
        for first in range(0, n_columns, width):
            count = min(width, n_columns - first)
            block = fetch(corner(b, first, top), count, depth, (staged, depth))
            for i in range(0, n_rows, height):
                # Without a cursor, the first tiles of each column prefetch the next block.
                ahead_by, left = lead + i // height * DOT_LINES, from_corner(a, i, top)
                for j in range(0, count, TILE_COLUMNS):
                    soon = (
                        corner(b, first + j + ahead_by, top).address,
                        per_step * b.column_stride,
                        b.row_stride,
                    )
                    is_first = ahead_by < lead + TILE_COLUMNS and is_direct(b, staged)
                    idle = soon if is_first else (to_address(left[0]), 0, 0)
                    size = min(height, n_rows - i), min(TILE_COLUMNS, count - j), depth
                    result, ahead = (
                        from_corner(out, i, first + j),
                        advance(cursor, -(-depth // per_step), idle),
                    )
                    dot_tile(result, top > 0, left, rows_from(block, j), size, ahead)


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
