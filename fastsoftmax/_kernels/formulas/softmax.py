"""The formulas of softmax, on strips: the same code runs along one row or across several.

A row's normaliser `sum_j exp(x_j - top)` is kept in two parts: `peak`, the count of entries equal
to the maximum, and `rest`. Then `log1p(peak - 1 + rest)` is accurate when one entry dominates.
"""

from math import inf, nan

from ..._runtime.jit import inline
from ..._simd.elementary import exp, log1p
from ..._simd.strip import Strip, prefetch_following, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, any_lane, maximum, splat, where

SOFTMAX, LOG_SOFTMAX, LOGSUMEXP, SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD = range(5)


@inline
def find_max(x: Strip) -> Vector:
    """Each row's maximum. NaN is passed over here, and spoils the sum instead."""
    top = splat(x, -inf)
    for j in range(len(x)):
        top = maximum(top, x[j])
    return row_max(x, top)


@inline
def shift(x: Vector, top: Vector, coldness: float) -> Vector:
    """`(x - top) / temperature`, which is 0 at the maximum even if that is infinite."""
    return where(x == top, 0.0, (x - top) * coldness)


@inline
def sum_exp(
    x: Strip, top: Vector, coldness: float, out: Strip, keep: bool
) -> tuple[Vector, Vector]:
    """`peak` and `rest`. With `keep`, the exponentials are also stored in `out`."""
    peak, rest = splat(x, 0.0), empty_sum(x)
    for j in range(len(x)):
        prefetch_following(x, j)
        entry = x[j]
        at_top = entry == top
        term = exp(where(at_top, -inf, (entry - top) * coldness))
        peak = where(at_top, peak + 1.0, peak)
        rest = add(rest, j, term)
        if keep:
            out[j] = where(at_top, 1.0, term)
    return row_sum(x, peak), row_sum(x, value(rest))


@inline
def unless_undefined(top: Vector, excess: Vector) -> Vector:
    """The normaliser less 1, or NaN where softmax has no limit: all `-inf`, or several `+inf`."""
    return where((top == -inf) | ((top == inf) & (excess > 0.0)), nan, excess)


@inline
def excess_over_top(top: Vector, peak: Vector, rest: Vector) -> Vector:
    return unless_undefined(top, (peak - 1.0) + rest)


@inline
def scale(x: Strip, factor: Vector) -> None:
    for j in range(len(x)):
        x[j] = x[j] * factor


@inline
def store_log_softmax(
    x: Strip, top: Vector, coldness: float, log_total: Vector, out: Strip
) -> None:
    for j in range(len(x)):
        prefetch_following(out, j)
        out[j] = shift(x[j], top, coldness) - log_total


@inline
def store_exp(x: Strip, top: Vector, coldness: float, out: Strip) -> Vector:
    """Store `exp((x - top) / temperature)`, and return each row's sum."""
    if any_lane(abs(top) == inf):
        peak, rest = sum_exp(x, top, coldness, out, True)
        return 1.0 + excess_over_top(top, peak, rest)
    total = empty_sum(x)
    for j in range(len(x)):
        prefetch_following(x, j)
        prefetch_following(out, j)
        term = exp((x[j] - top) * coldness)
        out[j] = term
        total = add(total, j, term)
    return row_sum(x, value(total))


@inline
def softmax(x: Strip, coldness: float, out: Strip) -> None:
    total = store_exp(x, find_max(x), coldness, out)
    scale(out, 1.0 / total)


@inline
def log_softmax(x: Strip, coldness: float, out: Strip) -> None:
    top = find_max(x)
    peak, rest = sum_exp(x, top, coldness, out, False)
    store_log_softmax(x, top, coldness, log1p(excess_over_top(top, peak, rest)), out)


@inline
def logsumexp(x: Strip) -> Vector:
    top = find_max(x)
    peak, rest = sum_exp(x, top, 1.0, x, False)
    return top + log1p((peak - 1.0) + rest)
