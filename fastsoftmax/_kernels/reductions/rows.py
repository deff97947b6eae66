"""Softmax, log_softmax and logsumexp with the lanes along contiguous rows that fit the cache.

Exponentials keep the CPU's arithmetic busy, but not its loads and stores. So the loop that sums one
row also finds the maximum of a later row, and normalises an earlier one. Rows go in batches, so
that one vector logarithm or division serves them all.
"""

from collections.abc import Callable
from math import inf
from typing import TypeAlias

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp, log1p, quick_exp
from ..._simd.pointer import lanes, stack
from ..._simd.strip import along, assume_whole, moved, prefetch_ahead, row_max, row_sum
from ..._simd.summation import RUN
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import Vector, first_lane, load, maximum, splat, store, where
from ..block_sizes import ROW_BATCH_BYTES
from ..formulas.softmax import Operation, excess_over_top, find_max, shift
from ..memory.blocks import Rows
from ..variants import variant

MOST_LANES = VECTOR_BYTES // 4
Terms: TypeAlias = tuple[Vector, Vector, Vector]  # to keep in `out`, to hold back, to sum


@inline
def exponentials(shifted: Vector, largest: Vector) -> Terms:
    """Softmax takes no logarithm, so all its terms are summed alike."""
    term = quick_exp(shifted)
    return term, largest, term


@inline
def holding_back(shifted: Vector, term: Vector, largest: Vector) -> Terms:
    """Holding back each lane's largest term keeps the top out of the sum, with no comparison."""
    return shifted, maximum(largest, term), where(largest < term, largest, term)


@inline
def logits(shifted: Vector, largest: Vector) -> Terms:
    return holding_back(shifted, exp(shifted), largest)


@inline
def quick_logits(shifted: Vector, largest: Vector) -> Terms:
    """For log_softmax, whose error grows with the distance from the top anyway."""
    return holding_back(shifted, quick_exp(shifted), largest)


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
        """Take vector `j` of the rows in hand. A plain one is whole, and needs no `shift`."""
        row, kept, later, earlier = strips
        top, inverse_temperature, has_earlier, earlier_normaliser = constants
        held, run, later_top = found
        if is_plain:
            assume_whole(row, j)
        prefetch_ahead(later, j)
        entry, later_top = row[j], maximum(later_top, later[j])
        shifted = entry - top if is_plain else shift(entry, top, inverse_temperature)
        partial, held, term = terms(shifted, held)
        if keeps:
            kept[j] = partial
            prefetch_ahead(kept, j)
            if has_earlier:
                earlier[j] = normalise(earlier[j], earlier_normaliser)  # type: ignore[misc]
        return held, run + term, later_top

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
                held, later_top = splat(like, 0.0), splat(like, -inf)
                j, total, lost = 0, splat(like, 0.0), splat(like, 0.0)
                n_plain = n_whole if inverse_temperature == 1 and abs(tops[slot]) < inf else 0
                # This is Kahan's sum of runs. Each run starts from what the total has lost so far.
                while j < len(row):
                    found, stop = (held, lost, later_top), j + RUN
                    while j < min(stop, n_plain):
                        j, found = j + 1, advance(j, True, strips, constants, found)
                    while j < min(stop, len(row)):
                        j, found = j + 1, advance(j, False, strips, constants, found)
                    held, run, later_top = found
                    total, lost = total + run, run - ((total + run) - total)
                peak = where(held == 1.0, held, 0.0)
                peaks[slot] = first_lane(row_sum(row, peak))
                rests[slot] = first_lane(row_sum(row, (total + lost) + (held - peak)))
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
    Operation.LOG_SOFTMAX: _along("log_softmax", quick_logits, log_total, subtract),
    Operation.LOGSUMEXP: _along("logsumexp", logits, top_and_log_total, None),
}
