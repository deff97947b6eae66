"""The general kernel of the array functions: any axes, strides, dtype, mask and weights.

A panel's chunks stream past once for each phase, and between chunks only a few vectors per strip
are remembered. So rows may be of any length, and their chunks may be shared among threads.
"""

from math import inf, nan

from numpy.typing import NDArray

from ..._runtime.jit import inline, routine
from ..._runtime.threads import Threaded, share_of
from ..._simd.elementary import exp, log, log1p
from ..._simd.pointer import Pointer, lanes, pointer
from ..._simd.strip import Strip, row_sum
from ..._simd.summation import add, add_compensated, empty_sum, value
from ..._simd.target import VECTOR_BYTES
from ..._simd.vector import Vector, load, maximum, splat, store, where
from ..formulas.softmax import (
    LOG_SOFTMAX,
    LOGSUMEXP,
    SOFTMAX,
    SOFTMAX_BACKWARD,
    excess_over_top,
    find_max,
    shift,
    store_log_softmax,
    sum_exp,
)
from ..memory.blocks import aligned, direct_rows, fetch, is_direct, write_block
from ..memory.panels import Panels, block_of, block_shape, buffer, count_strips, strip_of

X, SECOND, MASK, OUT, SIGN = range(5)  # operands; SECOND is `b`, or a backward function's `grad`
N_BUFFERS = 4
FIND_MAX, SUM, WRITE = range(3)  # phases
TOP, PEAK, PEAK_EXCESS, REST, REST_EXCESS, N_STATISTICS = range(6)  # remembered for each strip
STATISTICS_SIZE = N_STATISTICS * VECTOR_BYTES // 4  # elements, at most


@routine
def hide(x: Strip, mask: Strip, fill: float, out: Strip) -> None:
    for j in range(len(x)):
        out[j] = where(mask[j] == 0.0, fill, x[j])


@inline
def sum_weighted_exp(x: Strip, b: Strip, top: Vector) -> tuple[Vector, Vector]:
    """`peak` and `rest` of `sum_j b_j exp(x_j - top)`."""
    peak, rest = empty_sum(x), empty_sum(x)
    for j in range(len(x)):
        entry, weight = x[j], b[j]
        peak = add(peak, j, where(entry == top, weight, 0.0))
        rest = add(rest, j, where(entry == top, 0.0, weight * exp(entry - top)))
    return row_sum(x, value(peak)), row_sum(x, value(rest))


@inline
def remember_sum(statistic: Pointer, term: Vector) -> None:
    excess = statistic + lanes(statistic)
    total, error = add_compensated(load(statistic), load(excess), term)
    store(statistic, total)
    store(excess, error)


@inline
def forget(statistics: Pointer, n_strips: int) -> None:
    for i in range(n_strips * N_STATISTICS):
        store(
            statistics + i * lanes(statistics), splat(statistics, 0.0 if i % N_STATISTICS else -inf)
        )


@inline
def recall(statistics: Pointer) -> tuple[Vector, Vector, Vector]:
    width = lanes(statistics)
    return load(statistics), load(statistics + PEAK * width), load(statistics + REST * width)


@inline
def sum_chunk(
    operation: int, x: Strip, second: Strip, has_second: bool, coldness: float, statistics: Pointer
) -> None:
    top = load(statistics)
    if not has_second:
        peak, rest = sum_exp(x, top, coldness, x, False)
    elif operation == LOGSUMEXP:
        peak, rest = sum_weighted_exp(x, second, top)
    else:
        terms = empty_sum(x)
        for j in range(len(x)):
            terms = add(terms, j, x[j] * second[j] if operation == SOFTMAX_BACKWARD else second[j])
        peak, rest = splat(x, 0.0), row_sum(x, value(terms))
    remember_sum(statistics + PEAK * lanes(x), peak)
    remember_sum(statistics + REST * lanes(x), rest)


@inline
def write_chunk(
    operation: int, x: Strip, grad: Strip, coldness: float, statistics: Pointer, out: Strip
) -> None:
    top, peak, rest = recall(statistics)
    if operation == SOFTMAX:
        normaliser = 1.0 / (1.0 + excess_over_top(top, peak, rest))
        for j in range(len(x)):
            out[j] = exp(shift(x[j], top, coldness)) * normaliser
    elif operation == LOG_SOFTMAX:
        store_log_softmax(x, top, coldness, log1p(excess_over_top(top, peak, rest)), out)
    elif operation == SOFTMAX_BACKWARD:  # x is p, and rest is sum_k p_k grad_k
        for j in range(len(x)):
            out[j] = x[j] * (grad[j] - rest) * coldness
    else:  # x is log p, and rest is sum_k grad_k
        for j in range(len(x)):
            out[j] = (grad[j] - exp(x[j]) * rest) * coldness


@routine
def run_phase(
    operation: int,
    phase: int,
    table: NDArray,
    panels: Panels,
    panel: int,
    chunk: int,
    coldness: float,
    scratch: Pointer,
    statistics: Pointer,
) -> None:
    """Take one block through one phase."""
    height, width = block_shape(panels, panel, chunk)
    x_buffer, second_buffer = buffer(panels, scratch, X), buffer(panels, scratch, SECOND)
    has_second, has_mask = table[SECOND, 0] != 0, table[MASK, 0] != 0
    xs = fetch(block_of(table, panels, X, panel, chunk), height, width, x_buffer)
    seconds = second_buffer
    masks = buffer(panels, scratch, MASK)
    outs = buffer(panels, scratch, OUT)
    if has_second:
        seconds = fetch(block_of(table, panels, SECOND, panel, chunk), height, width, seconds)
    if has_mask:
        masks = fetch(block_of(table, panels, MASK, panel, chunk), height, width, masks)
    target = block_of(table, panels, OUT, panel, chunk)
    if is_direct(target, scratch):
        outs = direct_rows(target, scratch)
    nothing = 0.0 if operation == SOFTMAX_BACKWARD else -inf  # an entry of x that has no effect

    for number in range(count_strips(panels, height, width, lanes(scratch))):
        x = strip_of(panels, xs, height, width, number, nothing)
        second = strip_of(panels, seconds, height, width, number, 0.0)
        mask = strip_of(panels, masks, height, width, number, 0.0)
        x_copy = strip_of(panels, x_buffer, height, width, number, nothing)
        if has_mask:
            hide(x, mask, nothing, x_copy)
            x = x_copy
        if has_mask and has_second:
            second_copy = strip_of(panels, second_buffer, height, width, number, 0.0)
            hide(second, mask, 0.0, second_copy)
            second = second_copy
        if has_second and operation == LOGSUMEXP:  # an entry of zero weight must not set the shift
            hide(x, second, nothing, x_copy)
            x = x_copy

        remembered = statistics + number * N_STATISTICS * lanes(scratch)
        if phase == FIND_MAX:
            store(remembered, maximum(load(remembered), find_max(x)))
        elif phase == SUM:
            sum_chunk(operation, x, second, has_second, coldness, remembered)
        else:
            out = strip_of(panels, outs, height, width, number, 0.0)
            write_chunk(operation, x, second, coldness, remembered, out)
            if has_mask:
                hide(out, mask, -inf if operation == LOG_SOFTMAX else 0.0, out)
    if phase == WRITE and not is_direct(target, scratch):
        write_block(target, height, width, outs)


@inline
def signed_log_sum(top: Vector, peak: Vector, rest: Vector) -> tuple[Vector, Vector]:
    """`log |s|` and the sign of `s = exp(top) (peak + rest)`."""
    total = peak + rest
    sign = where(total > 0.0, 1.0, where(total < 0.0, -1.0, total))
    excess = (sign * peak - 1.0) + sign * rest
    result = top + where(abs(excess) < 0.5, log1p(excess), log(abs(total)))
    return result, where(result == result, where(top == -inf, 0.0, sign), nan)


@routine
def write_logsumexp(
    table: NDArray, panels: Panels, panel: int, scratch: Pointer, statistics: Pointer
) -> None:
    height, width = block_shape(panels, panel, 0)
    results, signs = buffer(panels, scratch, X), buffer(panels, scratch, SECOND)
    wants_sign = table[SIGN, 0] != 0
    for number in range(count_strips(panels, height, width, lanes(scratch))):
        top, peak, rest = recall(statistics + number * N_STATISTICS * lanes(scratch))
        result, sign = signed_log_sum(top, peak, rest)
        position = number * (results[1] if panels.along else lanes(scratch))
        store(results[0] + position, result if wants_sign else where(sign < 0.0, nan, result))
        store(signs[0] + position, sign)
    height, width = (height, 1) if panels.along else (1, width)
    write_block(block_of(table, panels, OUT, panel, 0), height, width, results)
    if wants_sign:
        write_block(block_of(table, panels, SIGN, panel, 0), height, width, signs)


@Threaded
def stream(
    share: int,
    n_shares: int,
    operation: int,
    first_phase: int,
    last_phase: int,
    table: NDArray,
    panels: Panels,
    memory: NDArray,
    statistics: NDArray,
    coldness: float,
) -> None:
    """Either every phase on a share of the panels, or one phase on a share of each one's chunks.

    In the second case `statistics[share]` has a place for each panel, and the caller merges the
    shares' statistics between phases.
    """
    split = first_phase == last_phase
    first_panel, stop_panel = (
        (0, panels.n_panels) if split else share_of(panels.n_panels, share, n_shares)
    )
    first_chunk, stop_chunk = (
        share_of(panels.n_chunks, share, n_shares) if split else (0, panels.n_chunks)
    )
    scratch = aligned(coldness, memory[share])
    for panel in range(first_panel, stop_panel):
        remembered = pointer(statistics[share, panel if split else 0])
        if not split:
            forget(remembered, statistics.shape[2])
        for phase in range(first_phase, last_phase + 1):
            if phase != WRITE or operation != LOGSUMEXP:
                for chunk in range(first_chunk, stop_chunk):
                    run_phase(
                        operation, phase, table, panels, panel, chunk, coldness, scratch, remembered
                    )
            elif share == 0 or not split:
                write_logsumexp(table, panels, panel, scratch, remembered)
