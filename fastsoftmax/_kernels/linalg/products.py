"""The two skinny matrix products, each a register tile under plain loops, and their 1-D kin."""

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, prefetch, register_lanes
from ..._simd.strip import along
from ..._simd.target import CACHE_LINE
from ..._simd.tile import (
    add_products,
    add_rows,
    load_each,
    load_first_of_each,
    spaced,
    splat_each,
    store_lane_sums,
    zero_tile,
)
from ..._simd.vector import first_lane, fma, splat, sum_lanes
from ..block_sizes import TILE_COLUMNS, TILE_ROWS
from ..memory.blocks import Rows

RUNS = 4  # that are prefetched side by side, where what comes next is not contiguous


@inline
def prefetch_step(upcoming: int, gap: int | None) -> None:
    if gap is None:  # which is decided at compile time
        prefetch(upcoming)
        prefetch(upcoming + CACHE_LINE)
    else:
        for run in range(RUNS):
            prefetch(upcoming + run * gap)


@routine
def dot_rows(
    out: Rows,
    a: Rows,
    b: Rows,
    n_a: int,
    n_b: int,
    length: int,
    upcoming: int,
    pace: int,
    gap: int | None = None,
) -> int:
    """`out[k, i] = a[k] . b[i]`. The rows of `out` are padded to whole tiles.

    Each step of a tile prefetches the address `upcoming` and moves it on by `pace` bytes.
    With a `gap`, it does so in several runs, that many bytes apart. Returns how far it got.
    """
    width = register_lanes(out[0])
    in_vectors = length - length % width
    for k in range(0, n_a, TILE_ROWS):
        left = spaced(a[0] + k * a[1], a[1], TILE_ROWS, n_a - k)
        for i in range(0, n_b, TILE_COLUMNS):
            right = spaced(b[0] + i * b[1], b[1], TILE_COLUMNS, n_b - i)
            tile = zero_tile(left, right)
            for j in range(0, in_vectors, width):
                prefetch_step(upcoming, gap)
                upcoming += pace
                tile = add_products(tile, load_each(left, j), load_each(right, j))
            if in_vectors < length:
                tail = length - in_vectors
                tile = add_products(
                    tile,
                    load_first_of_each(left, in_vectors, tail),
                    load_first_of_each(right, in_vectors, tail),
                )
            store_lane_sums(out[0] + (k * out[1] + i), out[1], n_a - k, TILE_COLUMNS, tile)
    return upcoming


@routine
def add_product(
    out: Rows,
    a: Rows,
    a_step: int,
    b: Rows,
    n_rows: int,
    n_columns: int,
    length: int,
    upcoming: int,
    pace: int,
    gap: int | None = None,
) -> int:
    """`out[k] += sum_i a[k, i] * b[i]`, where `a[k, i]` is `a_step` elements from `a[k, i + 1]`.

    The rows of `out` are padded to whole vectors. It prefetches as `dot_rows` does.
    """
    width = register_lanes(out[0])
    in_tiles = n_columns - n_columns % (TILE_COLUMNS * width)
    for j in range(0, in_tiles, TILE_COLUMNS * width):
        right = spaced(b[0] + j, width, TILE_COLUMNS, TILE_COLUMNS)
        for k in range(0, n_rows, TILE_ROWS):
            left = spaced(a[0] + k * a[1], a[1], TILE_ROWS, n_rows - k)
            tile = zero_tile(left, right)
            for i in range(length):
                prefetch_step(upcoming, gap)
                upcoming += pace
                tile = add_products(tile, splat_each(left, i * a_step), load_each(right, i * b[1]))
            add_rows(out[0] + (k * out[1] + j), out[1], n_rows - k, TILE_COLUMNS, tile)
    for j in range(in_tiles, n_columns, 2 * width):  # the edge: masked, and two registers wide
        low, high, count = (b[0] + j,), (b[0] + (j + width),), min(2 * width, n_columns - j)
        for k in range(0, n_rows, TILE_ROWS):
            left = spaced(a[0] + k * a[1], a[1], TILE_ROWS, n_rows - k)
            edge = zero_tile(left, low + high)
            for i in range(length):
                prefetch(upcoming)
                upcoming += pace // 2
                entries = load_first_of_each(low, i * b[1], count) + load_first_of_each(
                    high, i * b[1], count - width
                )
                edge = add_products(edge, splat_each(left, i * a_step), entries)
            add_rows(out[0] + (k * out[1] + j), out[1], n_rows - k, 2, edge)
    return upcoming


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
