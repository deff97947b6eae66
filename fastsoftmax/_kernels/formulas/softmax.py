"""The formulas of softmax, on strips: the same code runs along one row or across several.

All that softmax needs to know of a row is its *statistic*: the maximum `top`, and the normaliser
`sum_j exp(x_j - top)` in two parts, `peak` from the entries equal to the maximum and `rest` from
the others. Then `log1p(peak - 1 + rest)` is accurate when one entry dominates. The statistics of
a row's parts merge into that of the row, whether the parts are threads', Dask's or tiles of logits.
"""

import enum
from math import inf, nan
from typing import TypeAlias

from ..._runtime.jit import inline
from ..._simd.elementary import exp, log, log1p, quick_exp
from ..._simd.strip import Strip, prefetch_following, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, any_lane, fma, maximum, splat, where

Statistic: TypeAlias = tuple[Vector, Vector, Vector]  # top, peak, rest


class Operation(enum.IntEnum):
    """What is done to each row. Each has kernels of its own, in tables that it is the key of."""

    SOFTMAX = enum.auto()
    LOG_SOFTMAX = enum.auto()
    LOGSUMEXP = enum.auto()
    SOFTMAX_BACKWARD = enum.auto()
    LOG_SOFTMAX_BACKWARD = enum.auto()


BACKWARD = Operation.SOFTMAX_BACKWARD, Operation.LOG_SOFTMAX_BACKWARD


@inline
def find_max(x: Strip) -> Vector:
    """Each row's maximum. NaN is passed over here, and spoils the sum instead."""
    top = splat(x, -inf)
    for j in range(len(x)):
        top = maximum(top, x[j])
    return row_max(x, top)


@inline
def gap(x: Vector, top: Vector, inverse_temperature: float) -> Vector:
    """`(x - top) / temperature`. Where only the quotient may be finite, both are halved first."""
    half, double = (0.5, 2.0) if inverse_temperature < 1 else (1.0, 1.0)
    return fma(x, splat(x, half), top * -half) * (inverse_temperature * double)


@inline
def shift(x: Vector, top: Vector, inverse_temperature: float) -> Vector:
    """The `gap`, but 0 at the maximum even if that is infinite."""
    return where(x == top, 0.0, gap(x, top, inverse_temperature))


@inline
def sum_exp(
    x: Strip, top: Vector, inverse_temperature: float, out: Strip, keep: bool
) -> tuple[Vector, Vector]:
    """`peak` and `rest`. With `keep`, the exponentials are also stored in `out`."""
    peak, rest = splat(x, 0.0), empty_sum(x)
    for j in range(len(x)):
        prefetch_following(x, j)
        entry = x[j]
        at_top = entry == top
        term = exp(where(at_top, -inf, gap(entry, top, inverse_temperature)))
        peak = where(at_top, peak + 1.0, peak)
        rest = add(rest, j, term)
        if keep:
            out[j] = where(at_top, 1.0, term)
    return row_sum(x, peak), row_sum(x, value(rest))


@inline
def sum_weighted_exp(
    x: Strip, b: Strip, top: Vector, inverse_temperature: float
) -> tuple[Vector, Vector]:
    """`peak` and `rest` of `sum_j b_j exp((x_j - top) / temperature)`."""
    peak, rest = empty_sum(x), empty_sum(x)
    for j in range(len(x)):
        entry, weight = x[j], b[j]
        peak = add(peak, j, where(entry == top, weight, 0.0))
        rest = add(
            rest, j, where(entry == top, 0.0, weight * exp(gap(entry, top, inverse_temperature)))
        )
    return row_sum(x, value(peak)), row_sum(x, value(rest))


@inline
def statistic_of(x: Strip, inverse_temperature: float) -> Statistic:
    top = find_max(x)
    peak, rest = sum_exp(x, top, inverse_temperature, x, False)
    return top, peak, rest


@inline
def rebased(part: Statistic, top: Vector, inverse_temperature: float) -> tuple[Vector, Vector]:
    """What a part adds to the `peak` and `rest` of a row whose maximum is `top`."""
    own_top, peak, rest = part
    lower = (peak + rest) * exp(gap(own_top, top, inverse_temperature))
    return where(own_top == top, peak, 0.0), where(own_top == top, rest, lower)


@inline
def unless_undefined(top: Vector, excess: Vector) -> Vector:
    """The normaliser less 1, or NaN where softmax has no limit: all `-inf`, or several `+inf`."""
    # NaN is added, not selected, or LLVM would combine the three masks, which is slow with AVX2.
    at_inf = excess + where(excess > 0.0, nan, splat(top, 0.0))
    return where(top == inf, at_inf, excess + where(top == -inf, nan, splat(top, 0.0)))


@inline
def unless_overflowed(top: Vector, excess: Vector, strict: bool) -> Vector:
    """If `strict`, a single `+inf` gives NaN too, which is how PyTorch's users detect it."""
    return where(top == inf, nan, excess) if strict else excess


@inline
def excess_over_top(top: Vector, peak: Vector, rest: Vector) -> Vector:
    return unless_undefined(top, (peak - 1.0) + rest)


@inline
def scale(x: Strip, factor: Vector) -> None:
    for j in range(len(x)):
        x[j] = x[j] * factor


@inline
def store_softmax(
    x: Strip, top: Vector, inverse_temperature: float, total: Vector, out: Strip
) -> None:
    normaliser = 1.0 / total
    for j in range(len(x)):
        term = quick_exp(gap(x[j], top, inverse_temperature))
        out[j] = where(x[j] == top, 1.0, term) * normaliser


@inline
def store_log_softmax(
    x: Strip, top: Vector, inverse_temperature: float, log_total: Vector, out: Strip
) -> None:
    for j in range(len(x)):
        prefetch_following(out, j)
        out[j] = shift(x[j], top, inverse_temperature) - log_total


@inline
def sum_all_exp(
    x: Strip, top: Vector, inverse_temperature: float, out: Strip, keep: bool, for_log: bool
) -> tuple[Vector, Vector]:
    """`sum_exp` for softmax. Unless the sum is `for_log`, a finite top is summed with the rest."""
    if for_log or any_lane(abs(top) == inf):
        return sum_exp(x, top, inverse_temperature, out, keep)
    total = empty_sum(x)
    for j in range(len(x)):
        prefetch_following(x, j)
        term = quick_exp(gap(x[j], top, inverse_temperature))
        total = add(total, j, term)
        if keep:
            prefetch_following(out, j)
            out[j] = term
    return splat(x, 0.0), row_sum(x, value(total))


@inline
def store_exp(x: Strip, top: Vector, inverse_temperature: float, out: Strip) -> Vector:
    """Store `exp((x - top) / temperature)`, and return each row's sum."""
    peak, rest = sum_all_exp(x, top, inverse_temperature, out, True, False)
    return 1.0 + excess_over_top(top, peak, rest)


@inline
def softmax(x: Strip, inverse_temperature: float, out: Strip) -> None:
    total = store_exp(x, find_max(x), inverse_temperature, out)
    scale(out, 1.0 / total)


@inline
def log_softmax(x: Strip, inverse_temperature: float, out: Strip) -> None:
    top, peak, rest = statistic_of(x, inverse_temperature)
    store_log_softmax(x, top, inverse_temperature, log1p(excess_over_top(top, peak, rest)), out)


@inline
def log_normaliser(statistic: Statistic, inverse_temperature: float) -> Vector:
    top, peak, rest = statistic
    return top * inverse_temperature + log1p((peak - 1.0) + rest)


@inline
def signed_log_sum(top: Vector, peak: Vector, rest: Vector) -> tuple[Vector, Vector]:
    """`log |s|` and the sign of `s = exp(top) (peak + rest)`, for weights of either sign."""
    total = peak + rest
    sign = where(total > 0.0, 1.0, where(total < 0.0, -1.0, total))
    excess = (sign * peak - 1.0) + sign * rest
    result = top + where(abs(excess) < 0.5, log1p(excess), log(abs(total)))
    return result, where(result == result, where(top == -inf, 0.0, sign), nan)


@inline
def sum_grad(p: Strip, grad: Strip, weighted: bool) -> Vector:
    """The `total` of a backward formula: `sum_k p_k grad_k` if `weighted`, else `sum_k grad_k`."""
    terms = empty_sum(p)
    for j in range(len(p)):
        terms = add(terms, j, p[j] * grad[j] if weighted else grad[j])
    return row_sum(p, value(terms))


@inline
def softmax_backward(
    p: Strip, grad: Strip, total: Vector, inverse_temperature: float, out: Strip
) -> None:
    for j in range(len(p)):
        out[j] = p[j] * (grad[j] - total) * inverse_temperature


@inline
def log_softmax_backward(
    log_p: Strip, grad: Strip, total: Vector, inverse_temperature: float, out: Strip
) -> None:
    for j in range(len(log_p)):
        out[j] = (grad[j] - exp(log_p[j]) * total) * inverse_temperature
