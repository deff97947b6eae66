"""Softmax, log_softmax and logsumexp with each row in a lane of its own.

That needs no reduction over lanes. It suits rows that lie side by side, as they do over a leading
axis, and rows so short that it pays to turn them.
"""

from collections.abc import Callable

from ..._runtime.jit import inline, routine
from ..._simd.pointer import lanes, stack
from ..._simd.strip import Strip, across
from ..block_sizes import SHORT_ROWS_SCRATCH
from ..formulas.softmax import Operation, log_normaliser, log_softmax, softmax, statistic_of
from ..memory.blocks import Rows, as_matrix, prefetch_rows, rows_from, transpose
from ..variants import variant


@inline
def store_logsumexp(x: Strip, inverse_temperature: float, out: Strip) -> None:
    out[0] = log_normaliser(statistic_of(x, inverse_temperature), inverse_temperature)


def _across(operation: Operation, formula: Callable) -> Callable:
    @routine
    @variant(operation.name)
    def across_rows(
        n_rows: int, n_entries: int, x: Rows, out: Rows, inverse_temperature: float
    ) -> None:
        """The steps of `x` and `out` are between a row's entries."""
        for i in range(0, n_rows, lanes(x[0])):
            strip = across(x[0] + i, x[1], n_entries, n_rows - i, 0.0)
            formula(
                strip, inverse_temperature, across(out[0] + i, out[1], n_entries, n_rows - i, 0.0)
            )

    return across_rows


def _short(operation: Operation, across_rows: Callable) -> Callable:
    reduces = operation is Operation.LOGSUMEXP

    @routine
    @variant(operation.name)
    def short_rows(
        n_rows: int, n_entries: int, x: Rows, out: Rows, inverse_temperature: float
    ) -> None:
        """The rows are contiguous, and so are the results of logsumexp."""
        batch = SHORT_ROWS_SCRATCH // n_entries // lanes(x[0]) * lanes(x[0])
        turned = stack(x[0], SHORT_ROWS_SCRATCH), batch
        for i in range(0, n_rows, batch):
            count, results = min(batch, n_rows - i), rows_from(out, i)
            transpose(rows_from(x, i), count, n_entries, turned)
            prefetch_rows(as_matrix(x), i + batch, i + 2 * batch)
            prefetch_rows(as_matrix(out), i, i + batch)
            across_rows(
                count, n_entries, turned, results if reduces else turned, inverse_temperature
            )
            if not reduces:
                transpose(turned, n_entries, count, results)

    return short_rows


ACROSS = {
    Operation.SOFTMAX: _across(Operation.SOFTMAX, softmax),
    Operation.LOG_SOFTMAX: _across(Operation.LOG_SOFTMAX, log_softmax),
    Operation.LOGSUMEXP: _across(Operation.LOGSUMEXP, store_logsumexp),
}
SHORT = {operation: _short(operation, loop) for operation, loop in ACROSS.items()}
