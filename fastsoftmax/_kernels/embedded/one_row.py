"""The array functions on a single row, with as little as possible before the arithmetic."""

import math
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, TypeAlias

from numpy import float64, uint8

from ..._runtime.jit import inline, routine
from ..._simd.held import MOST_HELD, load_lanes, on_held_strips, store_lanes
from ..._simd.pointer import Pointer, stack, to_address
from ..._simd.strip import Strip, along
from ..._simd.vector import Vector, first_lane, splat, where
from ..formulas import passes
from ..formulas import softmax as formula
from ..formulas.passes import Passes, Strips
from ..memory.blocks import Matrix, direct_rows, flipped
from ..variants import variant

MOST_COPIED = 1024  # entries, on the stack
DECLINED = -1.0  # in place of a loss, which is never negative

Line: TypeAlias = tuple[Pointer, int]  # the first entry, and the elements between entries


@inline
def line(source: Matrix, like: Any) -> Line:
    """The first row of a matrix that has the dtype of `like`."""
    return direct_rows(flipped(source), like)


@inline
def log_total(peak: Vector, rest: Vector) -> Vector:
    """`log(peak + rest)` for one row, with what the sum's rounding lost put back.

    One number's logarithm arrives in half the time of a vector's.
    """
    larger, smaller = first_lane(peak), first_lane(rest)
    total = larger + smaller
    return splat(peak, math.log(total) + (smaller - (total - larger)) / total)


@inline
def tempered(x: Strip, inverse_temperature: float, out: Strip) -> Strip:
    """A row with the same softmax at temperature 1, which spares the usual call a product."""
    if inverse_temperature == 1:
        return x
    top = formula.find_max(x)
    for j in range(len(x)):
        out[j] = where(abs(top) == inf, x[j], formula.gap(x[j], top, inverse_temperature))
    return out


@inline
def softmax(strips: Strips, inverse_temperature: float) -> None:
    x, out = tempered(strips[0], inverse_temperature, strips[2]), strips[2]
    top = formula.find_max(x)
    peak, rest = formula.sum_all_exp(x, top, 1.0, out, True, False)
    one = 1.0 + 0.0 * formula.unless_undefined(top, peak - 1.0)  # or NaN, without waiting for rest
    formula.scale(out, one / (peak + rest))


@inline
def log_softmax(strips: Strips, inverse_temperature: float) -> None:
    x, out = tempered(strips[0], inverse_temperature, strips[2]), strips[2]
    top, peak, rest = formula.statistic_of(x, 1.0)
    shift = formula.unless_undefined(top, log_total(peak, rest))
    formula.store_log_softmax(x, top, 1.0, shift, out)


@inline
def logsumexp(strips: Strips, inverse_temperature: float) -> None:
    if inverse_temperature == 1:  # As a constant, it spares the usual call a product.
        top, peak, rest = formula.statistic_of(strips[0], 1.0)
    else:
        top, peak, rest = formula.statistic_of(strips[0], inverse_temperature)
    strips[2][0] = top * inverse_temperature + log_total(peak, rest)


@inline
def log_of_sum(top: Vector, peak: Vector, rest: Vector) -> Vector:
    """For weights of either sign. A sum of 0 gives `-inf`, and a negative one NaN."""
    total = peak + rest
    is_zero = (total == 0.0) | ((top == -inf) & (total < 0.0))
    return top + where(is_zero, -inf, where(total == inf, inf, log_total(peak, rest)))


@inline
def weighted_logsumexp(strips: Strips, inverse_temperature: float) -> None:
    x, b, out = strips
    top = formula.find_max(x)
    peak, rest = formula.sum_weighted_exp(x, b, top, inverse_temperature)
    out[0] = log_of_sum(top * inverse_temperature, peak, rest)


@inline
def softmax_backward(strips: Strips, inverse_temperature: float) -> None:
    p, grad, out = strips
    formula.softmax_backward(p, grad, formula.sum_grad(p, grad, True), inverse_temperature, out)


@inline
def log_softmax_backward(strips: Strips, inverse_temperature: float) -> None:
    log_p, grad, out = strips
    formula.log_softmax_backward(
        log_p, grad, formula.sum_grad(log_p, grad, False), inverse_temperature, out
    )


@inline
def suits_vectors(n: int, x: Line, out: Line) -> bool:
    """Whether both are contiguous, and either the same or apart."""
    distance = abs(to_address(x[0]) - to_address(out[0]))
    size = to_address(x[0] + n) - to_address(x[0])
    return x[1] == 1 and out[1] == 1 and not 0 < distance < size


class Row(NamedTuple):
    """The entries of one row, of the computation's dtype. An absent line has a null pointer."""

    x: Line
    second: Line  # `b` or `grad`
    mask: Line  # of bytes
    offset: Line
    out: Line


@inline
def is_given(entries: Line) -> bool:
    return to_address(entries[0]) != 0


def _row_routine(function: Passes, compute: Callable[[Strips, float], None]) -> Callable[..., bool]:
    nothing, masked = function.nothing, function.masked
    reduces, weighted = function.store is None, function is passes.WEIGHTED_LOGSUMEXP
    has_second = weighted or not function.shifts

    @on_held_strips
    @inline
    def short(entries: Strip, other: Strip, n: int, args: tuple) -> None:
        (x, second, mask, offset, out), inverse_temperature = args
        entries[0], shown = load_lanes(entries, x[0], x[1], n, nothing), splat(entries, 1.0)
        if is_given(offset):
            entries[0] = entries[0] + load_lanes(entries, offset[0], offset[1], n, 0.0)
        if has_second:
            other[0] = load_lanes(entries, second[0], second[1], n, 0.0)
        if is_given(mask):
            shown = load_lanes(entries, mask[0], mask[1], n, 0.0)
            entries[0] = where(shown == 0.0, nothing, entries[0])
            other[0] = where(shown == 0.0, 0.0, other[0])
        if weighted:  # An entry of zero weight must not set the shift.
            entries[0] = where(other[0] == 0.0, nothing, entries[0])
        compute((entries, other, entries), inverse_temperature)
        if reduces:
            out[0][0] = first_lane(entries[0])
        else:
            store_lanes(out[0], out[1], n, where(shown == 0.0, masked, entries[0]))

    @routine
    @variant(function.name)
    def contiguous(
        n: int, x: Pointer, second: Pointer, inverse_temperature: float, out: Pointer
    ) -> None:
        result = along(out, 1 if reduces else n, nothing)
        compute((along(x, n, nothing), along(second, n, 0.0), result), inverse_temperature)

    @routine
    @variant(function.name)
    def long(n: int, row: Row, inverse_temperature: float) -> bool:
        """On the row where it lies if that is plain, or else on a copy that has its options."""
        x, second, mask, offset, out = row
        if not (weighted or is_given(mask) or is_given(offset)):
            fits = x[1] == 1 if reduces else suits_vectors(n, x, out)
            if fits and (not has_second or suits_vectors(n, second, out)):
                contiguous(n, x[0], second[0], inverse_temperature, out[0])
                return True
        if n > MOST_COPIED:
            return False
        # Weights are worked in float64, where no exponential that matters underflows.
        entries = stack(float64(0) if weighted else x[0], MOST_COPIED)
        others, shown = stack(entries, MOST_COPIED), stack(uint8(0), MOST_COPIED)
        gather(x, n, entries)
        if is_given(offset):
            gather(offset, n, others)
            for j in range(n):
                entries[j] += others[j]
        if has_second:
            gather(second, n, others)
        if is_given(mask):
            gather(mask, n, shown)
            hide(shown, n, entries, nothing)
            if has_second:
                hide(shown, n, others, 0.0)
        if weighted:
            hide(others, n, entries, nothing)
        contiguous(n, entries, others, inverse_temperature, entries)
        if is_given(mask) and not reduces:
            hide(shown, n, entries, masked)
        for j in range(1 if reduces else n):
            out[0][j * out[1]] = entries[j]
        return True

    @routine
    @variant(function.name)
    def one_row(n: int, row: Row, inverse_temperature: float) -> bool:
        """`out` may overlap the inputs. False if the row is empty or too long to copy."""
        if 0 < n <= MOST_HELD:
            short(float64(0) if weighted else row.x[0], n, (row, inverse_temperature))
            return True
        return n > 0 and long(n, row, inverse_temperature)

    return one_row


@inline
def gather(source: Line, n: int, out: Pointer) -> None:
    if source[1] == 1:  # As a constant, it lets LLVM use vectors.
        for j in range(n):
            out[j] = source[0][j]
    else:
        for j in range(n):
            out[j] = source[0][j * source[1]]


@inline
def hide(mask: Pointer, n: int, entries: Pointer, fill: float) -> None:
    for j in range(n):
        entries[j] = entries[j] if mask[j] else type(entries[j])(fill)


ROW = {
    function: _row_routine(function, compute)
    for function, compute in [
        (passes.SOFTMAX, softmax),
        (passes.LOG_SOFTMAX, log_softmax),
        (passes.LOGSUMEXP, logsumexp),
        (passes.WEIGHTED_LOGSUMEXP, weighted_logsumexp),
        (passes.SOFTMAX_BACKWARD, softmax_backward),
        (passes.LOG_SOFTMAX_BACKWARD, log_softmax_backward),
    ]
}
