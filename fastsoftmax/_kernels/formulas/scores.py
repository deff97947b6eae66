"""What a trainer wants to know of a row of logits, and the gradient of any function of that.

With `p = softmax(z / temperature)`, the scores are the label's `log p`, the entropy
`-sum_k p_k log p_k`, the normaliser's logarithm, the likeliest class, and `sum_k w_k log p_k`.
"""

from math import inf

from ..._runtime.jit import inline
from ..._simd.elementary import exp, log1p
from ..._simd.pointer import lanes
from ..._simd.strip import Strip, prefetch_following, row_max, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, fma, lane_numbers, maximum, splat, where
from .softmax import excess_over_top, find_max, shift, unless_overflowed


@inline
def scores(z: Strip, labels: Vector, inverse_temperature: float, strict: bool) -> tuple:
    """The label's `log p`, the entropy, the first top class, the top, and `log(1 / max(p))`."""
    top, chosen, peak, best = find_max(z), splat(z, 0.0), splat(z, 0.0), splat(z, -inf)
    width, lane = (lanes(top), lane_numbers(top)) if z.along else (1, splat(top, 0.0))
    rest, moment = empty_sum(z), empty_sum(z)
    for j in range(len(z)):
        prefetch_following(z, j)
        at_top, shifted = z[j] == top, shift(z[j], top, inverse_temperature)
        term = where(at_top, 0.0, exp(shifted))
        peak, rest = where(at_top, peak + 1.0, peak), add(rest, j, term)
        moment = add(moment, j, where(term == 0.0, 0.0, term * shifted))
        chosen = where(labels == j, shifted, chosen)
        best = maximum(best, where(at_top, -j * width - lane, -inf))
    excess = excess_over_top(top, row_sum(z, peak), row_sum(z, value(rest)))
    log_total = log1p(unless_overflowed(top, excess, strict))
    entropy = log_total - row_sum(z, value(moment)) / (1.0 + excess)  # neither part is negative
    first = 0.0 - maximum(splat(z, -inf), row_max(z, best))
    return row_sum(z, chosen) - log_total, entropy, where(first < inf, first, 0.0), top, log_total


@inline
def log_probability(z: Vector, normaliser: tuple, inverse_temperature: float) -> Vector:
    """`normaliser` is the row's top and `log(1 / max(p))`, perhaps from an earlier pass."""
    result = shift(z, normaliser[0], inverse_temperature) - normaliser[1]
    return where(result > 0.0, 0.0, result)


@inline
def weighted_log_p(z: Strip, w: Strip, normaliser: tuple, inverse_temperature: float) -> Vector:
    terms = empty_sum(z)
    for j in range(len(z)):
        term = w[j] * log_probability(z[j], normaliser, inverse_temperature)
        terms = add(terms, j, where(w[j] == 0.0, 0.0, term))
    return row_sum(z, value(terms))


@inline
def score_gradient(
    z: Strip, normaliser: tuple, inverse_temperature: float, a: Vector, b: Vector, out: Strip
) -> None:
    """`p (a + b log p)`. It needs nothing of the other classes, so `z` may be any part of a row."""
    for j in range(len(z)):
        log_p = log_probability(z[j], normaliser, inverse_temperature)
        p = exp(log_p)
        out[j] = p * fma(b, where(p == 0.0, 0.0, log_p), a)
