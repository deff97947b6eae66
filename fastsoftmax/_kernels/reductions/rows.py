"""Softmax, log_softmax and logsumexp with the lanes along contiguous rows that fit the cache.

Each row takes three plain passes: for its maximum, its exponentials, and its result. Rows go
through each pass in batches, so that no pass waits for the last, and one vector logarithm or
division serves them all.
"""

from collections.abc import Callable
from math import inf

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp, log1p, quick_exp
from ..._simd.pointer import lanes, stack
from ..._simd.strip import Strip, along, assume_whole, moved, prefetch_ahead, row_sum
from ..._simd.summation import RUN
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import Vector, first_lane, load, maximum, splat, store, where
from ..block_sizes import ROW_BATCH_BYTES
from ..formulas.softmax import Operation, excess_over_top, find_max, log_normaliser, shift
from ..memory.blocks import Rows
from ..variants import variant

MOST_LANES = VECTOR_BYTES // 4


def _along(operation: Operation) -> Callable:
    is_log, reduces = operation is not Operation.SOFTMAX, operation is Operation.LOGSUMEXP
    # The error of log_softmax grows with the distance from the top anyway.
    exponential = exp if reduces else quick_exp

    @inline
    @variant(operation.name)
    def add_term(shifted: Vector, held: Vector, run: Vector, out: Strip, j: int) -> tuple:
        """Holding back each lane's largest term keeps the top out of the sum, for `log1p`."""
        term = exponential(shifted)
        if not reduces:
            out[j] = shifted if is_log else term
        if is_log:
            return maximum(held, term), run + where(held < term, held, term)
        return held, run + term

    @routine
    @variant(operation.name)
    def along_rows(
        n_rows: int, n_entries: int, x: Rows, out: Rows, inverse_temperature: float
    ) -> None:
        like, n_whole = x[0], n_entries // lanes(x[0])
        first_row, first_out = along(like, n_entries, -inf), along(out[0], n_entries, -inf)
        batch = min(max(ROW_BATCH_BYTES // VECTOR_BYTES // len(first_row), 1), lanes(like))
        tops = stack(like, MOST_LANES)
        peaks = stack(like, MOST_LANES)
        rests = stack(like, MOST_LANES)
        for line in tops, peaks, rests:  # for the lanes that have no row
            store(line, splat(like, 1.0))
        for first in range(0, n_rows, batch):
            count = min(batch, n_rows - first)
            for i in range(count):
                tops[i] = first_lane(find_max(moved(first_row, (first + i) * x[1])))

            for i in range(count):
                row = moved(first_row, (first + i) * x[1])
                kept = moved(first_out, (first + i) * out[1])
                later, top = moved(row, batch * x[1]), splat(like, tops[i])
                j, held, total, run = 0, splat(like, 0.0), splat(like, 0.0), splat(like, 0.0)
                n_plain = n_whole if inverse_temperature == 1 and abs(tops[i]) < inf else 0
                # This is Kahan's sum of runs. Each run starts from what the total has lost so far.
                while j < len(row):
                    stop = j + 2 * RUN
                    while j < min(stop, n_plain):
                        assume_whole(row, j)
                        prefetch_ahead(later, j)
                        if not reduces:
                            prefetch_ahead(kept, j)
                        j, (held, run) = j + 1, add_term(row[j] - top, held, run, kept, j)
                    while j < min(stop, len(row)):
                        shifted = shift(row[j], top, inverse_temperature)
                        j, (held, run) = j + 1, add_term(shifted, held, run, kept, j)
                    total, run = total + run, run - ((total + run) - total)
                peak = where(held == 1.0, held, 0.0)
                peaks[i] = first_lane(row_sum(row, peak))
                rests[i] = first_lane(row_sum(row, (total + run) + (held - peak)))

            statistic = load(tops), load(peaks), load(rests)
            if reduces:
                store(peaks, log_normaliser(statistic, inverse_temperature))
                for i in range(count):
                    out[0][(first + i) * out[1]] = peaks[i]
                continue
            excess = excess_over_top(*statistic)
            store(peaks, log1p(excess) if is_log else 1.0 / (1.0 + excess))
            for i in range(count):
                kept = moved(first_out, (first + i) * out[1])
                for j in range(len(kept)):
                    kept[j] = kept[j] - peaks[i] if is_log else kept[j] * peaks[i]

    return along_rows


ALONG = {op: _along(op) for op in (Operation.SOFTMAX, Operation.LOG_SOFTMAX, Operation.LOGSUMEXP)}
