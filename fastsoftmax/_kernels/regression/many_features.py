"""A linear layer with few classes and very long rows: threads own ranges of features.

Each kernel serves one piece of the samples, and takes a chunk of features at a time, so that its
part of `coef` or of the gradient stays in cache. The logits and residuals are class-major.
"""

from typing import NamedTuple

from numpy.typing import NDArray

from ..._runtime.jit import inline
from ..._runtime.threads import Threaded, share_of
from ..._simd.pointer import pointer, register_lanes
from ..block_sizes import STREAMED_ROWS, TILE_COLUMNS, TILE_ROWS
from ..linalg.products import RUNS, add_multiple, add_product, clear, dot_rows
from ..memory.blocks import (
    Matrix,
    Rows,
    corner,
    direct_rows,
    fetch,
    from_corner,
    rows_from,
    rows_of,
    write_block,
)
from .dense import load_block

CHUNK_TILES = STREAMED_ROWS // RUNS  # a chunk is a multiple of this many register tiles wide


class Chunking(NamedTuple):
    n_samples: int
    n_features: int
    n_classes: int
    chunk: int  # features


@inline
def chunks_of(chunking: Chunking, share: int, n_shares: int) -> range:
    first, stop = share_of(-(-chunking.n_features // chunking.chunk), share, n_shares)
    return range(first * chunking.chunk, stop * chunking.chunk, chunking.chunk)


@inline
def following(X: Matrix, chunking: Chunking, i: int, j: int) -> int:
    """The address of row `i` of the chunk at `j`, where the next chunk's rows follow the last."""
    if i >= chunking.n_samples:
        i, j = i - chunking.n_samples, j + chunking.chunk
    return corner(X, i, j).address


@inline
def run_pace(X: Matrix, n_classes: int, width: int) -> int:
    """Bytes of each run to ask for at each step of a tile, to have it all by the last."""
    passes = (n_classes + TILE_ROWS - 1) // TILE_ROWS
    return width * X.column_stride * TILE_COLUMNS // (RUNS * passes)


@inline
def load_chunk(X: Matrix, centre: Matrix, i: int, j: int, shape: tuple, staged: Rows) -> Rows:
    return load_block(corner(X, 0, j), i, shape[0], shape[1], corner(centre, 0, j).address, staged)


@Threaded
def forward(
    share: int,
    n_shares: int,
    chunking: Chunking,
    X: Matrix,
    centre: Matrix,
    coef: Matrix,
    partial: NDArray,
    rooms: NDArray,
) -> None:
    """`partial[share, 0]` gets the logits of a share of the features. `[share, 1]` is scratch."""
    n_samples, n_features, n_classes, chunk = chunking
    total, latest = rows_of(partial[share, 0]), rows_of(partial[share, 1])
    staged = rows_of(rooms[share])
    pace = run_pace(X, n_classes, register_lanes(rooms))
    clear(total[0], n_classes * total[1])
    for j in chunks_of(chunking, share, n_shares):
        width = min(chunk, n_features - j)
        weights = fetch(corner(coef, 0, j), n_classes, width, rows_from(staged, STREAMED_ROWS))
        for i in range(0, n_samples, RUNS):
            count, out = min(RUNS, n_samples - i), from_corner(latest, 0, i)
            x = load_chunk(X, centre, i, j, (count, width), staged)
            upcoming = following(X, chunking, i + STREAMED_ROWS, j)
            dot_rows(out, weights, x, n_classes, count, width, upcoming, pace, X.row_stride)
        for k in range(n_classes):
            add_multiple(rows_from(total, k)[0], 1.0, rows_from(latest, k)[0], n_samples)


@Threaded
def backward(
    share: int,
    n_shares: int,
    chunking: Chunking,
    X: Matrix,
    centre: Matrix,
    coef: Matrix,
    residuals: NDArray,
    adds: bool,
    grad_coef: Matrix,
    grad_X: Matrix,
    rooms: NDArray,
) -> None:
    """`grad_coef (+)= residuals @ X`, and `grad_X = residuals.T @ coef`. Either may be absent."""
    n_samples, n_features, n_classes, chunk = chunking
    staged, r = rows_of(rooms[share]), rows_of(residuals)
    sums, part = rows_from(staged, STREAMED_ROWS), chunk // CHUNK_TILES
    pace = run_pace(X, n_classes, register_lanes(rooms))
    for j in chunks_of(chunking, share, n_shares):
        width = min(chunk, n_features - j)
        if grad_coef.address:
            clear(sums[0], n_classes * sums[1])
            for i in range(0, n_samples, STREAMED_ROWS):
                count = min(STREAMED_ROWS, n_samples - i)
                x = load_chunk(X, centre, i, j, (count, width), staged)
                for row in range(
                    0, STREAMED_ROWS, RUNS
                ):  # each slice fetches some of the next rows
                    first, upcoming = (
                        row // RUNS * part,
                        following(X, chunking, i + STREAMED_ROWS + row, j),
                    )
                    out, a, b = (
                        from_corner(sums, 0, first),
                        from_corner(r, 0, i),
                        from_corner(x, 0, first),
                    )
                    size = max(min(part, width - first), 0)
                    add_product(out, a, 1, b, n_classes, size, count, upcoming, pace, X.row_stride)
            target = corner(grad_coef, 0, j)
            for k in range(n_classes if adds else 0):
                earlier = rows_from(direct_rows(target, residuals), k)[0]
                add_multiple(rows_from(sums, k)[0], 1.0, earlier, width)
            write_block(target, n_classes, width, sums)
        if grad_X.address:
            weights = fetch(corner(coef, 0, j), n_classes, width, sums)
            for i in range(0, n_samples, STREAMED_ROWS):
                count, by_sample = min(STREAMED_ROWS, n_samples - i), (pointer(residuals) + i, 1)
                clear(staged[0], count * staged[1])
                add_product(staged, by_sample, r[1], weights, count, width, n_classes, X.address, 0)
                write_block(corner(grad_X, i, j), count, width, staged)
