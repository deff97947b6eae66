"""Softmax, log_softmax and logsumexp with the lanes along contiguous rows that fit the cache.

Exponentials keep the CPU's arithmetic busy, but not its loads and stores. So the loop that sums one
row also finds the maximum of a later row, and normalises an earlier one. Rows go in batches, so
that one vector logarithm or division serves them all.
"""

from collections.abc import Callable
from math import inf

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp, log1p
from ..._simd.pointer import lanes, stack
from ..._simd.strip import Strip, along, moved, prefetch_ahead, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import Vector, first_lane, load, maximum, splat, store, where
from ..block_sizes import ROW_BATCH_BYTES
from ..formulas.softmax import Operation, excess_over_top, find_max, gap
from ..memory.blocks import Rows
from ..variants import variant

MOST_LANES = VECTOR_BYTES // 4


@inline
def exponentials(shifted: Vector, at_top: Vector, peak: Vector) -> tuple[Vector, Vector, Vector]:
    """What to keep, what to add to `rest`, and `peak`, which only a logarithm needs kept apart."""
    term = exp(shifted)
    return term, term, peak


@inline
def logits(shifted: Vector, at_top: Vector, peak: Vector) -> tuple[Vector, Vector, Vector]:
    return shifted, where(at_top, 0.0, exp(shifted)), where(at_top, peak + 1.0, peak)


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
    keeps = normalise is not None

    @routine
    @variant(name)
    def along_rows(n_rows: int, n_entries: int, x: Rows, out: Rows, coldness: float) -> None:
        (like, x_step), (start, out_step) = x, out
        first_row, first_out = along(like, n_entries, -inf), along(start, n_entries, -inf)
        tops, later_tops = stack(like, MOST_LANES), stack(like, MOST_LANES)
        peaks, rests = stack(like, MOST_LANES), stack(like, MOST_LANES)
        normalisers = stack(like, MOST_LANES)
        batch = max(1, min(ROW_BATCH_BYTES // (len(first_row) * VECTOR_BYTES), lanes(like), n_rows))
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
                earlier, earlier_normaliser = moved(kept, -batch * out_step), normalisers[slot]
                if keeps and abs(tops[slot]) == inf:  # `row - top` would hold NaN
                    shift_by_infinity(row, top, kept)
                    row, top = kept, splat(like, 0.0)

                peak, rest, later_top = splat(like, 0.0), empty_sum(like), splat(like, -inf)
                for j in range(len(row)):
                    prefetch_ahead(later, j)
                    entry, later_top = row[j], maximum(later_top, later[j])
                    shifted = gap(entry, top, coldness) if keeps else entry - top
                    partial, term, peak = terms(shifted, entry == top, peak)
                    rest = add(rest, j, term)
                    if keeps:
                        kept[j] = partial
                        prefetch_ahead(kept, j)
                        if first > 0:
                            earlier[j] = normalise(earlier[j], earlier_normaliser)  # type: ignore[misc]
                peaks[slot] = first_lane(row_sum(row, peak))
                rests[slot] = first_lane(row_sum(row, value(rest)))
                later_tops[slot] = first_lane(row_max(row, later_top))

            store(normalisers, normaliser(load(tops), load(peaks), load(rests)))
            if not keeps:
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
