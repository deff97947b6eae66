"""Softmax, log_softmax and logsumexp with the lanes along contiguous rows that fit the cache.

Exponentials keep the CPU's arithmetic busy, but not its loads and stores. So the loop that sums one
row also finds the maximum of a later row, and normalises an earlier one. Rows go in batches, so
that one vector logarithm or division serves them all.
"""

from collections.abc import Callable
from math import inf
from typing import TypeAlias

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp, exp_of_product, log1p
from ..._simd.pointer import lanes, stack
from ..._simd.strip import Strip, along, moved, prefetch_ahead, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import Vector, first_lane, load, maximum, splat, store, where
from ..block_sizes import ROW_BATCH_BYTES
from ..formulas.softmax import Operation, excess_over_top, find_max, gap, gap_factors, sum_exp
from ..memory.blocks import Rows
from ..variants import variant

MOST_LANES = VECTOR_BYTES // 4
Terms: TypeAlias = tuple[Vector, Vector, Vector]  # to keep in `out`, to hold back, to sum


@inline
def exponentials(x: Vector, top: Vector, coldness: float, largest: Vector) -> Terms:
    """Softmax takes no logarithm, so all its terms are summed alike."""
    difference, factor = gap_factors(x, top, coldness)
    term = exp_of_product(difference, factor)
    return term, largest, term


@inline
def logits(x: Vector, top: Vector, coldness: float, largest: Vector) -> Terms:
    """Holding back each lane's largest term keeps the top out of the sum, with no comparison."""
    shifted = gap(x, top, coldness)
    term = exp(shifted)
    return shifted, maximum(largest, term), where(largest < term, largest, term)


@inline
def inverse_total(top: Vector, peak: Vector, rest: Vector) -> Vector:
    return 1.0 / (1.0 + excess_over_top(top, peak, rest))


@inline
def log_total(top: Vector, peak: Vector, rest: Vector) -> Vector:
    return log1p(excess_over_top(top, peak, rest))


@inline
def top_and_log_total(top: Vector, peak: Vector, rest: Vector) -> Vector:
    return top + log1p((peak - 1.0) + rest)


@inline
def multiply(kept: Vector, normaliser: float) -> Vector:
    return kept * normaliser


@inline
def subtract(kept: Vector, normaliser: float) -> Vector:
    return kept - normaliser


@inline
def shift_by_infinity(x: Strip, top: Vector, out: Strip) -> None:
    for j in range(len(x)):
        out[j] = where(x[j] == top, 0.0, x[j] - top)


def _along(
    name: str, terms: Callable, normaliser: Callable, normalise: Callable | None
) -> Callable:
    """The routine of one operation. With no way to `normalise`, the normaliser is the result."""
    keeps, reduces = normalise is not None, normalise is None

    @inline
    @variant(name)
    def advance(j: int, strips: tuple, coldness: float, constants: tuple, found: tuple) -> tuple:
        """Take vector `j` of the three rows in hand."""
        row, kept, later, earlier = strips
        top, has_earlier, earlier_normaliser = constants
        held, rest, later_top = found
        prefetch_ahead(later, j)
        later_top = maximum(later_top, later[j])
        partial, held, term = terms(row[j], top, coldness, held)
        if keeps:
            kept[j] = partial
            prefetch_ahead(kept, j)
            if has_earlier:
                earlier[j] = normalise(earlier[j], earlier_normaliser)  # type: ignore[misc]
        return held, add(rest, j, term), later_top

    @routine
    @variant(name)
    def along_rows(n_rows: int, n_entries: int, x: Rows, out: Rows, coldness: float) -> None:
        (like, x_step), (start, out_step) = x, out
        first_row, first_out = along(like, n_entries, -inf), along(start, n_entries, -inf)
        tops, later_tops = stack(like, MOST_LANES), stack(like, MOST_LANES)
        peaks, rests = stack(like, MOST_LANES), stack(like, MOST_LANES)
        normalisers = stack(like, MOST_LANES)
        batch = max(1, min(ROW_BATCH_BYTES // (len(first_row) * VECTOR_BYTES), lanes(like), n_rows))
        n_whole = n_entries // lanes(like)
        for ones in tops, peaks, rests:  # for the lanes that have no row
            store(ones, splat(like, 1.0))
        for i in range(min(batch, n_rows)):
            later_tops[i] = first_lane(find_max(moved(first_row, i * x_step)))

        for first in range(0, n_rows, batch):
            count = min(batch, n_rows - first)
            for slot in range(count):
                i, tops[slot] = first + slot, later_tops[slot]
                row, top = moved(first_row, i * x_step), splat(like, tops[slot])
                later = moved(first_row, min(i + batch, n_rows - 1) * x_step)
                kept = moved(first_out, i * out_step)
                if keeps and abs(tops[slot]) == inf:  # `row - top` would hold NaN
                    shift_by_infinity(row, top, kept)
                    row, top = kept, splat(like, 0.0)

                strips = row, kept, later, moved(kept, -batch * out_step)
                constants = top, first > 0, normalisers[slot]
                j, found = 0, (splat(like, 0.0), empty_sum(like), splat(like, -inf))
                # The first loop compiles with no temperature, and no checks for a partial vector.
                while j < n_whole and coldness == 1:
                    j, found = j + 1, advance(j, strips, 1.0, constants, found)
                while j < len(row):
                    j, found = j + 1, advance(j, strips, coldness, constants, found)
                held, summed, later_top = found
                peak = row_sum(row, where(held == 1.0, held, 0.0))
                rest = row_sum(row, value(summed) + where(held == 1.0, 0.0, held))
                if reduces and abs(tops[slot]) == inf:
                    peak, rest = sum_exp(row, top, coldness, row, False)
                peaks[slot], rests[slot] = first_lane(peak), first_lane(rest)
                later_tops[slot] = first_lane(row_max(row, later_top))

            store(normalisers, normaliser(load(tops), load(peaks), load(rests)))
            if reduces:
                for slot in range(count):
                    start[(first + slot) * out_step] = normalisers[slot]

        if keeps:
            for i in range(max(n_rows - batch, 0), n_rows):
                kept, last_normaliser = moved(first_out, i * out_step), normalisers[i % batch]
                for j in range(len(kept)):
                    kept[j] = normalise(kept[j], last_normaliser)  # type: ignore[misc]

    return along_rows


ALONG = {
    Operation.SOFTMAX: _along("softmax", exponentials, inverse_total, multiply),
    Operation.LOG_SOFTMAX: _along("log_softmax", logits, log_total, subtract),
    Operation.LOGSUMEXP: _along("logsumexp", logits, top_and_log_total, None),
}
