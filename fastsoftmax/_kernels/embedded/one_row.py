"""The array functions on a single row, with as little as possible before the arithmetic."""

import math
from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, TypeAlias

from numpy import float64

from ..._runtime.jit import inline, routine
from ..._simd.held import MOST_HELD, load_lanes, on_held_strips, store_lanes
from ..._simd.pointer import Pointer, to_address
from ..._simd.strip import Strip, along
from ..._simd.vector import Vector, first_lane, splat, where
from ..formulas import passes
from ..formulas import softmax as formula
from ..formulas.passes import Passes, Strips
from ..memory.blocks import Matrix, direct_rows, flipped
from ..variants import variant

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
    top, peak, rest = formula.statistic_of(strips[0], 1.0)
    strips[2][0] = top + log_total(peak, rest)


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
    peak, rest = formula.sum_weighted_exp(x, b, top)
    out[0] = log_of_sum(top, peak, rest)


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


class RowRoutines(NamedTuple):
    """Both take `(n, x, second, ..., inverse_temperature, out)`. `second` is `b` or `grad`."""

    in_place: Callable[..., bool]  # takes lines and a mask. False if the row must be copied first
    contiguous: Callable[..., None]  # takes pointers to entries that all take part


def _routines(function: Passes, compute: Callable[[Strips, float], None]) -> RowRoutines:
    nothing, masked = function.nothing, function.masked
    reduces, weighted = function.store is None, function is passes.WEIGHTED_LOGSUMEXP
    has_second = weighted or not function.shifts

    @routine
    @variant(function.name)
    def contiguous(
        n: int, x: Pointer, second: Pointer, inverse_temperature: float, out: Pointer
    ) -> None:
        result = along(out, 1 if reduces else n, nothing)
        compute((along(x, n, nothing), along(second, n, 0.0), result), inverse_temperature)

    @on_held_strips
    @inline
    def short(row: Strip, other: Strip, n: int, args: tuple) -> None:
        x, second, mask, inverse_temperature, out = args
        row[0], shown = load_lanes(row, x[0], x[1], n, nothing), splat(row, 1.0)
        if has_second:
            other[0] = load_lanes(row, second[0], second[1], n, 0.0)
        if to_address(mask[0]):
            shown = load_lanes(row, mask[0], mask[1], n, 0.0)
            row[0] = where(shown == 0.0, nothing, row[0])
            other[0] = where(shown == 0.0, 0.0, other[0])
        if weighted:  # an entry of zero weight must not set the shift
            row[0] = where(other[0] == 0.0, nothing, row[0])
        compute((row, other, row), inverse_temperature)
        if reduces:
            out[0][0] = first_lane(row[0])
        else:
            store_lanes(out[0], out[1], n, where(shown == 0.0, masked, row[0]))

    @routine
    @variant(function.name)
    def in_place(
        n: int, x: Line, second: Line, mask: Line, inverse_temperature: float, out: Line
    ) -> bool:
        if 0 < n <= MOST_HELD:
            short(float64(0) if weighted else x[0], n, (x, second, mask, inverse_temperature, out))
            return True
        if weighted:  # weights are worked in float64, where no exponential that matters underflows
            return False
        if n == 0 or to_address(mask[0]):
            return False
        if not (x[1] == 1 if reduces else suits_vectors(n, x, out) & suits_vectors(n, second, out)):
            return False
        contiguous(n, x[0], second[0], inverse_temperature, out[0])
        return True

    return RowRoutines(in_place, contiguous)


ROW = {
    function: _routines(function, compute)
    for function, compute in [
        (passes.SOFTMAX, softmax),
        (passes.LOG_SOFTMAX, log_softmax),
        (passes.LOGSUMEXP, logsumexp),
        (passes.WEIGHTED_LOGSUMEXP, weighted_logsumexp),
        (passes.SOFTMAX_BACKWARD, softmax_backward),
        (passes.LOG_SOFTMAX_BACKWARD, log_softmax_backward),
    ]
}
