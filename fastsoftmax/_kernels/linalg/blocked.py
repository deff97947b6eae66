"""The product of a tall matrix with a block that stays in the level-2 cache."""

from typing import NamedTuple

from ..._runtime.jit import inline, routine
from ..._simd.pointer import prefetch, prefetch_soon, register_lanes, stack, to_address
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE, REGISTER_BYTES
from ..._simd.tile import add_multiples, add_rows, load_each, put_rows, spaced, zero_tile
from ..block_sizes import STEPS_AHEAD, TALL_TILE_ROWS, TILE_COLUMNS
from ..memory.blocks import Rows, from_corner, rows_from

TILE_BYTES = TILE_COLUMNS * REGISTER_BYTES  # of each row
TILE_ROOM = TALL_TILE_ROWS * TILE_BYTES // 4  # elements, in either precision


class Upcoming(NamedTuple):
    """Rows to fetch from memory while the arithmetic goes on."""

    address: int
    stride: int
    n_rows: int
    row_bytes: int


NOTHING = Upcoming(0, 0, 0, 0)


@inline
def prefetch_run(address: int) -> None:
    for offset in range(0, TILE_BYTES, CACHE_LINE):
        prefetch(address + offset)


@routine
def multiply_tile(
    out: Rows, adds: bool, a: Rows, b: Rows, n_rows: int, length: int, ahead: int, stride: int
) -> None:
    """One register tile of `multiply`. It is a routine so that nothing else takes a register.

    The steps come in a phase for each row. A phase prefetches that row of `out`, and a row of the
    tile at `ahead`: asking for them all at once would stall the arithmetic.
    """
    left = spaced(a[0], a[1], TALL_TILE_ROWS, n_rows)
    right = spaced(b[0], register_lanes(b[0]), TILE_COLUMNS, TILE_COLUMNS)
    tile, steps = zero_tile(left, right), length // TALL_TILE_ROWS + 1
    step = stop = 0
    for phase in range(TALL_TILE_ROWS):
        prefetch_run(to_address(rows_from(out, phase)[0]))
        if ahead:
            prefetch_run(ahead + phase * stride)
        stop = min(stop + steps, length)
        while step < stop:
            soon = to_address(rows_from(b, step + STEPS_AHEAD)[0])
            for offset in range(0, TILE_BYTES, CACHE_LINE):
                prefetch_soon(soon + offset)
            tile = add_multiples(tile, left, step, load_each(right, step * b[1]))
            step += 1
    if adds:
        add_rows(out[0], out[1], n_rows, TILE_COLUMNS, tile)
    else:
        put_rows(out[0], out[1], n_rows, TILE_COLUMNS, tile)


@routine
def multiply(
    out: Rows,
    adds: bool,
    a: Rows,
    b: Rows,
    n_rows: int,
    n_columns: int,
    length: int,
    upcoming: Upcoming,
) -> None:
    """`out = a @ b`, or `out += a @ b`. The rows of `b` are padded to whole tiles."""
    span = TILE_COLUMNS * register_lanes(out[0])
    edge, row_ahead, byte_ahead = (stack(out[0], TILE_ROOM), span), 0, 0
    for i in range(0, n_rows, TALL_TILE_ROWS):
        left, height = rows_from(a, i), min(TALL_TILE_ROWS, n_rows - i)
        for j in range(0, n_columns, span):
            ahead = upcoming.address + row_ahead * upcoming.stride + byte_ahead
            ahead, byte_ahead = ahead * (row_ahead < upcoming.n_rows), byte_ahead + TILE_BYTES
            if byte_ahead >= upcoming.row_bytes:
                row_ahead, byte_ahead = row_ahead + TALL_TILE_ROWS, 0

            target, right, count = from_corner(out, i, j), from_corner(b, 0, j), n_columns - j
            is_whole = count >= span
            room, keeps = target if is_whole else edge, adds and is_whole
            multiply_tile(room, keeps, left, right, height, length, ahead, upcoming.stride)
            for row in range(0 if is_whole else height):
                result = along(rows_from(target, row)[0], count, 0.0)
                product = along(rows_from(edge, row)[0], count, 0.0)
                for k in range(len(result)):
                    result[k] = result[k] + product[k] if adds else product[k]
