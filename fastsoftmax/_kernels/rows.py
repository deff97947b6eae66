"""Softmax, log_softmax and logsumexp of contiguous rows that fit the cache: the common case."""

from math import inf

from numpy.typing import NDArray

from .._jit import inline, kernel, routine
from .._simd.elementary import log1p
from .._simd.pointer import lanes, pointer, stack
from .._simd.strip import Strip, across, along, moved
from .._simd.target import VECTOR_BYTES
from .._simd.vector import first_lane, load_first, splat, store, store_first
from .._threads import Threaded, share_of
from .._tuning import ROW_BATCH_BYTES, SHORT_ROWS_SCRATCH
from .blocks import Matrix, Rows, direct_rows, prefetch_rows, rows_from, transpose
from .softmax import (
    LOG_SOFTMAX,
    LOGSUMEXP,
    SOFTMAX,
    excess_over_top,
    find_max,
    log_softmax,
    logsumexp,
    scale,
    softmax,
    store_exp,
    store_log_softmax,
    sum_exp,
)

MOST_LANES = VECTOR_BYTES // 4


@inline
def each_row(
    operation: int, n_rows: int, x: Strip, x_step: int, out: Strip, result: Rows, coldness: float
) -> None:
    """Lanes along a row. `x` and `out` are the first rows, and `result` is where `out` lies.

    Each step of the formula is done for a batch of rows before the next, so that the rows overlap
    in the CPU, and one vector logarithm serves them all.
    """
    start, out_step = result
    tops, sums = stack(start, MOST_LANES), stack(start, MOST_LANES)
    batch = max(1, min(lanes(x), ROW_BATCH_BYTES // (len(x) * VECTOR_BYTES)))
    for first in range(0, n_rows, batch):
        count = min(batch, n_rows - first)
        rows, outs = moved(x, first * x_step), moved(out, first * out_step)
        for i in range(count):
            tops[i] = first_lane(find_max(moved(rows, i * x_step)))

        if operation == SOFTMAX:
            for i in range(count):
                row, top = moved(rows, i * x_step), splat(x, tops[i])
                sums[i] = first_lane(store_exp(row, top, coldness, moved(outs, i * out_step)))
            for i in range(count):
                scale(moved(outs, i * out_step), splat(x, 1 / sums[i]))
            continue

        for i in range(count):
            row, top = moved(rows, i * x_step), splat(x, tops[i])
            peak, rest = sum_exp(row, top, coldness, row, False)
            defined = peak - 1.0 + rest
            sums[i] = first_lane(
                defined if operation == LOGSUMEXP else excess_over_top(top, peak, rest)
            )
        store(sums, log1p(load_first(sums, count)))
        for i in range(count):
            if operation == LOGSUMEXP:
                start[(first + i) * out_step] = tops[i] + sums[i]
            else:
                row, top = moved(rows, i * x_step), splat(x, tops[i])
                store_log_softmax(row, top, coldness, splat(x, sums[i]), moved(outs, i * out_step))


@routine
def along_rows(
    operation: int, n_rows: int, n_entries: int, x: Rows, out: Rows, coldness: float
) -> None:
    row, result = along(x[0], n_entries, -inf), along(out[0], n_entries, 0.0)
    each_row(operation, n_rows, row, x[1], result, out, coldness)


@routine
def along_columns(
    operation: int, n_entries: int, n_columns: int, x: Rows, out: Rows, coldness: float
) -> None:
    """Reduce down the columns, each in a lane of its own."""
    for j in range(0, n_columns, lanes(x[0])):
        columns = across(x[0] + j, x[1], n_entries, n_columns - j, 0.0)
        result = across(out[0] + j, out[1], n_entries, n_columns - j, 0.0)
        if operation == SOFTMAX:
            softmax(columns, coldness, result)
        elif operation == LOG_SOFTMAX:
            log_softmax(columns, coldness, result)
        else:
            store_first(out[0] + j, n_columns - j, logsumexp(columns))


@Threaded
def long_rows(
    share: int,
    n_shares: int,
    operation: int,
    n_rows: int,
    n_entries: int,
    x: Matrix,
    out: Matrix,
    coldness: float,
) -> None:
    start, stop = share_of(n_rows, share, n_shares)
    rows, results = direct_rows(x, coldness), direct_rows(out, coldness)
    along_rows(
        operation,
        stop - start,
        n_entries,
        rows_from(rows, start),
        rows_from(results, start),
        coldness,
    )


@Threaded
def short_rows(
    share: int,
    n_shares: int,
    operation: int,
    n_rows: int,
    n_entries: int,
    x: Matrix,
    out: Matrix,
    coldness: float,
) -> None:
    """Transpose a batch of rows into columns, which need no reduction over lanes."""
    start, stop = share_of(n_rows, share, n_shares)
    rows, results = direct_rows(x, coldness), direct_rows(out, coldness)
    batch = SHORT_ROWS_SCRATCH // n_entries // lanes(coldness) * lanes(coldness)
    columns = stack(coldness, SHORT_ROWS_SCRATCH), batch
    for i in range(start, stop, batch):
        count, result = min(batch, stop - i), rows_from(results, i)
        transpose(rows_from(rows, i), count, n_entries, columns)
        prefetch_rows(x, i + batch, i + 2 * batch)
        prefetch_rows(out, i, i + batch)
        target = result if operation == LOGSUMEXP else columns
        along_columns(operation, n_entries, count, columns, target, coldness)
        if operation != LOGSUMEXP:
            transpose(columns, n_entries, count, result)


@kernel
def few_rows(operation: int, n_entries: int, x: NDArray, out: NDArray, coldness: float) -> None:
    """The cheapest way in, for small calls. The arrays are contiguous and flattened."""
    n_rows = len(x) // n_entries
    rows, results = (pointer(x), n_entries), (pointer(out), len(out) // n_rows)
    along_rows(operation, n_rows, n_entries, rows, results, x.dtype.type(coldness))


@kernel
def few_columns(operation: int, n_entries: int, x: NDArray, out: NDArray, coldness: float) -> None:
    """Like `few_rows`, over the first axis."""
    width = len(x) // n_entries
    along_columns(
        operation,
        n_entries,
        width,
        (pointer(x), width),
        (pointer(out), width),
        x.dtype.type(coldness),
    )
