"""How far a student's softmax `s` is from a teacher's `t`, and the gradient for the student.

`beta=0` is `KL(t || s)`, and `beta=1` is `KL(s || t)`. Between them it is the generalised
Jensen-Shannon divergence of Agarwal et al. (2024), `beta KL(t || m) + (1 - beta) KL(s || m)`, with
`m = beta t + (1 - beta) s`.
"""

from ..._runtime.jit import inline
from ..._simd.elementary import exp, log, log1p
from ..._simd.strip import Strip, row_sum
from ..._simd.summation import add, empty_sum, value
from ..._simd.vector import Vector, fma, splat, where
from .scores import log_probability
from .softmax import excess_over_top, statistic_of, unless_overflowed


@inline
def normaliser_of(z: Strip, inverse_temperature: float) -> tuple[Vector, Vector]:
    top, peak, rest = statistic_of(z, inverse_temperature)
    return top, log1p(unless_overflowed(top, excess_over_top(top, peak, rest), True))


@inline
def log_ratios(log_s: Vector, log_t: Vector, beta: float) -> tuple[Vector, Vector]:
    """`log(s / m)` and `log(t / m)`, where `m` is `s` at `beta=0` and `t` at `beta=1`."""
    lead = where(log_s == log_t, 0.0, log_t - log_s)
    if beta == 0:
        return splat(lead, 0.0), lead
    if beta == 1:
        return 0.0 - lead, splat(lead, 0.0)
    # `m` over the larger of the two is `1 + change`.
    leads, ratio = lead > 0.0, exp(0.0 - abs(lead))
    of_larger = where(leads, splat(lead, beta), 1 - beta)
    of_smaller = where(leads, splat(lead, 1 - beta), beta)
    change = of_smaller * (ratio - 1.0)
    drop = where(change > -0.5, log1p(change), log(fma(of_smaller, ratio, of_larger)))
    return where(leads, 0.0 - lead, 0.0) - drop, where(leads, 0.0, lead) - drop


@inline
def compare(z: Vector, teacher: Vector, normalisers: tuple, settings: tuple) -> tuple:
    """`s`, `t`, `s log(s / m)` and `t log(t / m)`. `settings` is `1 / temperature` and `beta`."""
    log_s = log_probability(z, normalisers[0], settings[0])
    log_t = log_probability(teacher, normalisers[1], settings[0])
    (s_ratio, t_ratio), s, t = log_ratios(log_s, log_t, settings[1]), exp(log_s), exp(log_t)
    return s, t, where(s == 0.0, 0.0, s * s_ratio), where(t == 0.0, 0.0, t * t_ratio)


@inline
def divergence(z: Strip, teacher: Strip, normalisers: tuple, settings: tuple) -> tuple:
    """The divergence, and `KL(s || m)`."""
    beta, total, of_student = settings[1], empty_sum(z), empty_sum(z)
    for j in range(len(z)):
        s, t, s_term, t_term = compare(z[j], teacher[j], normalisers, settings)
        # `s - t` sums to zero, and cancels the normalisers' rounding where the two are close.
        if beta == 0:
            term = t_term + (s - t)
        elif beta == 1:
            term = s_term + (t - s)
        else:
            term = beta * t_term + (1 - beta) * s_term
        total, of_student = add(total, j, term), add(of_student, j, s_term)
    return row_sum(z, value(total)), row_sum(z, value(of_student))


@inline
def divergence_gradient(
    z: Strip, teacher: Strip, normalisers: tuple, settings: tuple, mean: Vector, weight: Vector
) -> None:
    """In place of `z`, which may be any part of a row. `mean` is the whole row's `KL(s || m)`."""
    inverse_temperature, beta = settings
    factor = weight * (inverse_temperature * (1 - beta if beta < 1 else 1.0))
    for j in range(len(z)):
        s, t, s_term, _ = compare(z[j], teacher[j], normalisers, settings)
        z[j] = where(weight == 0.0, 0.0, factor * (s_term - s * mean if beta else s - t))
