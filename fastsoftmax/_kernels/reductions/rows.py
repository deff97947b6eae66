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
from ..._simd.strip import along, moved, prefetch_ahead, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import Vector, first_lane, load, maximum, splat, store, where
from ..block_sizes import ROW_BATCH_BYTES
from ..formulas.softmax import Operation, excess_over_top, find_max, gap_factors
from ..memory.blocks import Rows
from ..variants import variant

MOST_LANES = VECTOR_BYTES // 4
Terms: TypeAlias = tuple[Vector, Vector, Vector]  # to keep in `out`, to hold back, to sum


@inline
def exponentials(difference: Vector, factor: float, largest: Vector) -> Terms:
    """Softmax takes no logarithm, so all its terms are summed alike."""
    term = exp_of_product(difference, factor)
    return term, largest, term


@inline
def logits(difference: Vector, factor: float, largest: Vector) -> Terms:
    """Holding back each lane's largest term keeps the top out of the sum, with no comparison."""
    shifted = difference * factor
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


def _along(
    name: str, terms: Callable, normaliser: Callable, normalise: Callable | None
) -> Callable:
    """The routine of one operation. With no way to `normalise`, the normaliser is the result."""
    keeps, reduces = normalise is not None, normalise is None

    @inline
    @variant(name)
    def advance(j: int, is_plain: bool, strips: tuple, constants: tuple, found: tuple) -> tuple:
        """Take vector `j` of the rows in hand. A plain row has a finite top and no temperature."""
        row, kept, later, earlier = strips
        top, inverse_temperature, has_earlier, earlier_normaliser = constants
        held, summed, later_top = found
        prefetch_ahead(later, j)
        entry, later_top = row[j], maximum(later_top, later[j])
        difference, factor = gap_factors(entry, top, 1.0 if is_plain else inverse_temperature)
        if not is_plain:
            difference = where(entry == top, 0.0, difference)
        partial, held, term = terms(difference, factor, held)
        if keeps:
            kept[j] = partial
            prefetch_ahead(kept, j)
            if has_earlier:
                earlier[j] = normalise(earlier[j], earlier_normaliser)  # type: ignore[misc]
        return held, add(summed, j, term), later_top

    @routine
    @variant(name)
    def along_rows(
        n_rows: int, n_entries: int, x: Rows, out: Rows, inverse_temperature: float
    ) -> None:
        if n_rows == 0:
            return
        (like, x_step), (start, out_step) = x, out
        first_row, first_out = along(like, n_entries, -inf), along(start, n_entries, -inf)
        n_whole, fitting = (
            n_entries // lanes(like),
            ROW_BATCH_BYTES // VECTOR_BYTES // len(first_row),
        )
        batch = min(fitting or 1, min(lanes(like), n_rows))
        tops, later_tops = stack(like, MOST_LANES), stack(like, MOST_LANES)
        peaks, rests = stack(like, MOST_LANES), stack(like, MOST_LANES)
        normalisers = stack(like, MOST_LANES)
        for line in tops, peaks, rests:  # for the lanes that have no row
            store(line, splat(like, 1.0))
        for i in range(batch):
            later_tops[i] = first_lane(find_max(moved(first_row, i * x_step)))

        for first in range(0, n_rows, batch):
            count = min(batch, n_rows - first)
            for slot in range(count):
                i, tops[slot] = first + slot, later_tops[slot]
                row, kept = moved(first_row, i * x_step), moved(first_out, i * out_step)
                later = moved(first_row, min(i + batch, n_rows - 1) * x_step)
                strips = row, kept, later, moved(kept, -batch * out_step)
                constants = (
                    splat(like, tops[slot]),
                    inverse_temperature,
                    first > 0,
                    normalisers[slot],
                )
                j, found = 0, (splat(like, 0.0), empty_sum(like), splat(like, -inf))
                if inverse_temperature == 1 and abs(tops[slot]) < inf:
                    while j < n_whole:  # unlike `for`, this drops the checks for a partial vector
                        j, found = j + 1, advance(j, True, strips, constants, found)
                while j < len(row):
                    j, found = j + 1, advance(j, False, strips, constants, found)
                held, summed, later_top = found
                peak = where(held == 1.0, held, 0.0)
                peaks[slot] = first_lane(row_sum(row, peak))
                rests[slot] = first_lane(row_sum(row, value(summed) + (held - peak)))
                later_tops[slot] = first_lane(row_max(row, later_top))

            store(normalisers, normaliser(load(tops), load(peaks), load(rests)))
            if reduces:
                for slot in range(count):
                    start[(first + slot) * out_step] = normalisers[slot]

        if keeps:
            for i in range(n_rows - batch, n_rows):
                kept, last_normaliser = moved(first_out, i * out_step), normalisers[i % batch]
                for j in range(len(kept)):
                    kept[j] = normalise(kept[j], last_normaliser)  # type: ignore[misc]

    return along_rows


ALONG = {
    Operation.SOFTMAX: _along("softmax", exponentials, inverse_total, multiply),
    Operation.LOG_SOFTMAX: _along("log_softmax", logits, log_total, subtract),
    Operation.LOGSUMEXP: _along("logsumexp", logits, top_and_log_total, None),
}
