"""Softmax, log_softmax and logsumexp of contiguous rows or columns that fit the cache."""

from math import inf

from numpy.typing import NDArray

from ..._runtime.jit import inline, kernel, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.elementary import exp, log1p
from ..._simd.pointer import lanes, pointer, stack
from ..._simd.strip import Strip, across, along, moved, prefetch_ahead, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import (
    Vector,
    first_lane,
    load_first,
    maximum,
    splat,
    store,
    store_first,
    where,
)
from ..block_sizes import ROW_BATCH_BYTES, SHORT_ROWS_SCRATCH
from ..formulas.softmax import (
    LOG_SOFTMAX,
    LOGSUMEXP,
    SOFTMAX,
    excess_over_top,
    find_max,
    log_softmax,
    logsumexp,
    softmax,
    store_log_softmax,
)
from ..memory.blocks import (
    Matrix,
    Rows,
    corner,
    direct_rows,
    flipped,
    prefetch_rows,
    rows_from,
    transpose,
)

MOST_LANES = VECTOR_BYTES // 4


@inline
def normalise(operation: int, entries: Vector, normaliser: float) -> Vector:
    return entries * normaliser if operation == SOFTMAX else entries - normaliser


@inline
def sum_row(
    operation: int,
    x: Strip,
    top: Vector,
    coldness: float,
    out: Strip,
    later: Strip,
    earlier: Strip,
    normaliser: float,
    has_earlier: bool,
) -> tuple[Vector, Vector, Vector]:
    """`peak` and `rest` of one row, whose result is left in `out` to be normalised.

    The exponentials keep the CPU's arithmetic busy but not its loads and stores. So the same loop
    finds the maximum of a `later` row, which is returned too, and normalises an `earlier` one.
    """
    peak, rest, later_top = splat(x, 0.0), empty_sum(x), splat(x, -inf)
    for j in range(len(x)):
        prefetch_ahead(later, j)
        entry, later_top = x[j], maximum(later_top, later[j])
        shifted = (entry - top) * coldness
        if operation == SOFTMAX:  # it has no logarithm, so its top may be summed with the rest
            term = exp(shifted)
        else:
            term = exp(where(entry == top, -inf, shifted))
            peak = where(entry == top, peak + 1.0, peak)
        rest = add(rest, j, term)
        if operation != LOGSUMEXP:
            out[j] = term if operation == SOFTMAX else shifted
            prefetch_ahead(out, j)
            if has_earlier:
                earlier[j] = normalise(operation, earlier[j], normaliser)
    return row_sum(x, peak), row_sum(x, value(rest)), row_max(x, later_top)


@inline
def each_row(
    operation: int, n_rows: int, x: Strip, x_step: int, out: Strip, result: Rows, coldness: float
) -> None:
    """Lanes along a row. `x` and `out` are the first rows, and `result` is where `out` lies.

    Rows go in batches, so that one vector logarithm or division serves them all.
    """
    start, out_step = result
    tops, later_tops = stack(start, MOST_LANES), stack(start, MOST_LANES)
    peaks, rests = stack(start, MOST_LANES), stack(start, MOST_LANES)
    normalisers = stack(start, MOST_LANES)
    batch = min(max(1, ROW_BATCH_BYTES // (len(x) * VECTOR_BYTES)), lanes(x), max(n_rows, 1))
    for i in range(min(batch, n_rows)):
        later_tops[i] = first_lane(find_max(moved(x, i * x_step)))

    for first in range(0, n_rows, batch):
        count = min(batch, n_rows - first)
        for slot in range(count):
            i, tops[slot] = first + slot, later_tops[slot]
            row, top = moved(x, i * x_step), splat(x, tops[slot])
            if abs(tops[slot]) == inf and operation != LOGSUMEXP:  # `row - top` would hold NaN
                store_log_softmax(row, top, 1.0, splat(x, 0.0), moved(out, i * out_step))
                row, top = moved(out, i * out_step), splat(x, 0.0)
            peak, rest, later_top = sum_row(
                operation,
                row,
                top,
                coldness,
                moved(out, i * out_step),
                moved(x, min(i + batch, n_rows - 1) * x_step),
                moved(out, (i - batch) * out_step),
                normalisers[slot],
                first > 0,
            )
            peaks[slot], rests[slot] = first_lane(peak), first_lane(rest)
            later_tops[slot] = first_lane(later_top)

        top, peak, rest = (
            load_first(tops, count),
            load_first(peaks, count),
            load_first(rests, count),
        )
        if operation == SOFTMAX:
            store_first(normalisers, count, 1.0 / (1.0 + excess_over_top(top, peak, rest)))
        elif operation == LOG_SOFTMAX:
            store_first(normalisers, count, log1p(excess_over_top(top, peak, rest)))
        else:
            store(normalisers, top + log1p((peak - 1.0) + rest))
            for slot in range(count):
                start[(first + slot) * out_step] = normalisers[slot]

    for i in range(max(n_rows - batch, 0), n_rows if operation != LOGSUMEXP else 0):
        row = moved(out, i * out_step)
        for j in range(len(row)):
            row[j] = normalise(operation, row[j], normalisers[i % batch])


@routine
def along_rows(
    operation: int, n_rows: int, n_entries: int, x: Rows, out: Rows, coldness: float
) -> None:
    row, result = along(x[0], n_entries, -inf), along(out[0], n_entries, -inf)
    one = first_lane(splat(coldness, 1.0))
    # A constant argument gives each common call a loop with nothing in it that is not needed.
    if operation == LOGSUMEXP:
        each_row(LOGSUMEXP, n_rows, row, x[1], result, out, one)
    elif coldness != 1:
        each_row(operation, n_rows, row, x[1], result, out, coldness)
    elif operation == SOFTMAX:
        each_row(SOFTMAX, n_rows, row, x[1], result, out, one)
    else:
        each_row(LOG_SOFTMAX, n_rows, row, x[1], result, out, one)


@routine
def along_columns(
    operation: int, n_entries: int, n_columns: int, x: Rows, out: Rows, coldness: float
) -> None:
    """Reduce down the columns, each in a lane of its own."""
    for j in range(0, n_columns, lanes(x[0])):
        strip = across(x[0] + j, x[1], n_entries, n_columns - j, 0.0)
        result = across(out[0] + j, out[1], n_entries, n_columns - j, 0.0)
        if operation == SOFTMAX:
            softmax(strip, coldness, result)
        elif operation == LOG_SOFTMAX:
            log_softmax(strip, coldness, result)
        else:
            store_first(out[0] + j, n_columns - j, logsumexp(strip))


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
    turned = stack(coldness, SHORT_ROWS_SCRATCH), batch
    for i in range(start, stop, batch):
        count, result = min(batch, stop - i), rows_from(results, i)
        transpose(rows_from(rows, i), count, n_entries, turned)
        prefetch_rows(x, i + batch, i + 2 * batch)
        prefetch_rows(out, i, i + batch)
        target = result if operation == LOGSUMEXP else turned
        along_columns(operation, n_entries, count, turned, target, coldness)
        if operation != LOGSUMEXP:
            transpose(turned, n_entries, count, result)


@Threaded
def columns(
    share: int,
    n_shares: int,
    operation: int,
    n_rows: int,
    n_entries: int,
    x: Matrix,
    out: Matrix,
    coldness: float,
) -> None:
    """For rows that lie side by side in memory already, as they do over a leading axis."""
    start, stop = share_of(n_rows, share, n_shares)
    source = direct_rows(flipped(corner(x, start, 0)), coldness)
    results = direct_rows(flipped(corner(out, start, 0)), coldness)
    along_columns(operation, n_entries, stop - start, source, results, coldness)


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
