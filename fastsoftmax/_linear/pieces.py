"""Cutting the rows into pieces, whose scratch keeps to its cap."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._input.dense import row_index
from .._input.design import RowIndex
from .._input.memory import check_memory
from .._kernels import block_sizes
from .._kernels.linalg.products import DOT_COLUMNS
from .._kernels.linear.call import Operands, Request, Shape, Task
from .._kernels.linear.scratch import needs_staging, pays_to_pack
from .._kernels.memory.blocks import matrix, odd_lines, padded
from .._simd.product import TILE_ROWS
from .._simd.target import CACHE_LINE

BY_ROW = "results", "labels", "targets", "weights", "offset", "terms"
SEARCHED_ROWS = 1 << 16  # at a time, for the rows that count
FEW_ROWS = 64  # Threads are left idle rather than have their scratch cut pieces below this.


class Buffers(NamedTuple):
    """Those with a leading axis of shares have a copy for each thread."""

    staged: NDArray  # the piece of `X`, if it has to be converted
    logits: NDArray  # The formula overwrites them with the residuals.
    second_logits: NDArray
    spare: NDArray  # (shares, 2, classes), for the formula
    parts: NDArray  # (shares, rows, features), of `grad_X`
    transposed: NDArray  # (shares, tile, rows), of the residuals
    panels: NDArray  # (shares, numbers), for packing


class Pieces(NamedTuple):
    n_shares: int
    n_rows: int  # at most
    tile: int  # the classes that a thread takes at a time
    packs: bool  # If not, the logits are dot products.
    buffer_shapes: list[tuple[int, ...]]


def cut_to_fit(
    shape: Shape,
    dtype: np.dtype,
    operands: Operands,
    request: Request,
    n_shares: int,
    most_bytes: int,
    most_rows: int | None,
) -> Pieces:
    (n_rows, n_features, n_classes), size = shape, dtype.itemsize
    line, classes = CACHE_LINE // size, odd_lines(n_classes, size)
    n_shares = max(min(n_shares, n_classes // DOT_COLUMNS), 1)
    with_X = operands._replace(X=matrix(operands.X), centre=matrix(operands.centre))
    stages = operands.X.ndim > 2 or needs_staging(with_X, request, dtype.type(0))
    wants_X = operands.grad_X is not None
    wants = wants_X or operands.grad_coef is not None or operands.grad_intercept is not None
    by_class = [a.dtype.itemsize for a in (operands.targets, operands.offset) if a is not None]
    gathered = n_features * (operands.X.itemsize + size * wants_X) + n_classes * sum(by_class)
    needs_spare = by_class or operands.class_weight is not None or any(request.options[:3])

    def tile_for(n_shares: int) -> int:
        n_tiles = padded(-(-n_classes // block_sizes.CLASS_TILE), n_shares)
        return padded(
            -(-n_classes // n_tiles), line if n_classes >= line * n_shares else DOT_COLUMNS
        )

    def packs(n_rows: int) -> bool:
        n_rows = block_sizes.PREDICTED_ROWS if request.task >= Task.SCORES else n_rows
        return pays_to_pack(n_rows, n_classes, n_features, size)

    def shapes(n_shares: int, n_rows: int) -> list[tuple[int, ...]]:
        features, panel = padded(max(n_features, 1), line), block_sizes.PACKED_BYTES // size
        if n_rows <= TILE_ROWS and not (wants or packs(n_rows)):  # See `multiply_rows`.
            panel = DOT_COLUMNS * min(features, block_sizes.DOT_DEPTH)
        return [
            (n_rows * stages, features),
            (n_rows, classes),
            (n_rows * (operands.second_coef is not None), classes),
            (min(n_shares, n_rows), 2, classes * bool(needs_spare)),
            (n_shares, n_rows * wants_X, features),
            (n_shares, tile_for(n_shares) * wants, odd_lines(n_rows, size)),
            (n_shares, panel),
        ]

    def n_bytes(n_shares: int, n_rows: int) -> int:
        return size * sum(map(math.prod, shapes(n_shares, n_rows))) + n_rows * gathered

    # Narrow rows make longer pieces, to pay for the Python.
    rows = max(block_sizes.PIECE_ROWS, block_sizes.PIECE_BYTES // (size * (n_features + n_classes)))
    rows = max(min(n_rows, most_rows or rows, block_sizes.FLUSH_SAMPLES), 1)
    if n_bytes(n_shares, rows) > most_bytes:  # Give up rows, threads that crowd them out, and rows.
        while rows > 1 and n_bytes(1, rows) > most_bytes:
            rows = rows * 7 // 8
        few = min(rows, FEW_ROWS)
        room = min(n_bytes(1, few) + most_bytes / 3, max(most_bytes, n_bytes(1, 1)))
        while n_shares > 1 and n_bytes(n_shares, few) > room:
            n_shares = n_shares * 3 // 4
        while rows > 1 and n_bytes(n_shares, rows) > most_bytes:
            rows = rows * 7 // 8
        what = f"a pass over {n_classes:,} x {n_features:,} coefficients"
        check_memory(n_bytes(n_shares, rows), what)
    return Pieces(n_shares, rows, tile_for(n_shares), packs(rows), shapes(n_shares, rows))


def rows_that_count(
    n_rows: int, most: int, operands: Operands, request: Request
) -> Iterator[RowIndex]:
    """The rows that count, in even pieces. The results of the others are set to zero."""
    ignored = request.options.ignore_index
    if 0 < n_rows <= most and operands.weights is None and math.isnan(ignored):
        yield slice(0, n_rows)
        return
    for start in range(0, n_rows, SEARCHED_ROWS):
        span = slice(start, min(start + SEARCHED_ROWS, n_rows))
        counts = np.ones(span.stop - start, bool)
        if operands.weights is not None:
            counts &= operands.weights[span] != 0
        if not math.isnan(ignored):
            counts &= operands.labels[span] != np.float64(ignored)
        counted = start + counts.nonzero()[0]
        if len(counted) < len(counts):
            for out in operands.results, operands.grad_X:
                if out is not None:
                    out[row_index(out, start + (~counts).nonzero()[0])] = 0
        n_pieces = -(-len(counted) // most)
        ends = [len(counted) * piece // n_pieces for piece in range(1, n_pieces + 1)]
        for first, stop in itertools.pairwise([0, *ends]):
            low, high = int(counted[first]), int(counted[stop - 1]) + 1
            yield slice(low, high) if high - low == stop - first else counted[first:stop]


def piece_of(operands: Operands, rows: RowIndex) -> Operands:
    """Views of consecutive rows, or copies of listed ones."""
    parts = {name: array[rows] for name in BY_ROW if (array := getattr(operands, name)) is not None}
    X, grad_X = operands.X[row_index(operands.X, rows)], operands.grad_X
    if grad_X is not None:
        is_view = isinstance(rows, slice) and grad_X.ndim == 2
        parts["grad_X"] = grad_X[rows] if is_view else np.empty(X.shape, grad_X.dtype)
    return operands._replace(X=X, **parts)


def deliver_piece(operands: Operands, rows: RowIndex, piece: Operands) -> None:
    """The results that `piece_of` gave copies for."""
    for whole, part in (operands.results, piece.results), (operands.grad_X, piece.grad_X):
        if whole is not None and not (isinstance(rows, slice) and whole.ndim == 2):
            whole[row_index(whole, rows)] = part
