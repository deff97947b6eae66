"""The cross-entropy `-weight * sum_k t_k log p_k` of a strip of logits, and its gradient."""

from math import inf
from typing import TypeAlias

from ..._runtime.jit import inline
from ..._simd.elementary import exp, log1p
from ..._simd.pointer import lanes
from ..._simd.strip import Strip, prefetch_following, row_max, row_sum
from ..._simd.summation import RUN, add, add_compensated, empty_sum, value
from ..._simd.vector import Vector, lane_numbers, maximum, splat, where
from .softmax import excess_over_top, find_max, shift, sum_exp, unless_overflowed, unless_undefined

# Whether the targets are soft; their strip if so; and if not, each lane's label: the `j` at which
# its target is 1. Labels are only ever compared, so a bad one cannot reach outside an array.
Targets: TypeAlias = tuple[bool, Strip, Vector]


@inline
def label_along(logits: Strip, label: int) -> Vector:
    """One row's label, for a strip along that row."""
    j, lane = divmod(label, lanes(logits))
    return where(lane_numbers(logits) == lane, splat(logits, j), -1.0)


@inline
def target(targets: Targets, j: int) -> Vector:
    soft, values, labels = targets
    return values[j] if soft else where(labels == j, splat(labels, 1.0), 0.0)


@inline
def label_residuals(
    logits: Strip, labels: Vector, weight: Vector, grad: Strip, with_grad: bool, strict: bool
) -> tuple[Vector, Vector]:
    """Store `weight * (p - onehot)`. Returns the normaliser less 1, and the label's shifted logit.

    The label's exponential is kept apart from the `others`, so `p - 1` never cancels.
    """
    top, chosen, j_in_lanes = splat(logits, -inf), splat(logits, 0.0), splat(logits, 0.0)
    for j in range(len(logits)):
        top, chosen = maximum(top, logits[j]), where(labels == j_in_lanes, logits[j], chosen)
        j_in_lanes = j_in_lanes + 1.0
    top, chosen = row_max(logits, top), row_sum(logits, chosen)

    own, others, lost, to_label = splat(top, 0.0), splat(top, 0.0), splat(top, 0.0), labels
    for first in range(0, len(logits), RUN):
        run = splat(top, 0.0)
        for j in range(first, min(first + RUN, len(logits))):
            if logits.along:
                prefetch_following(logits, j)
            term, is_label = exp(shift(logits[j], top, 1.0)), to_label == 0.0
            own, run = where(is_label, term, own), run + where(is_label, 0.0, term)
            to_label = to_label - 1.0
            if with_grad:
                grad[j] = term
        others, lost = add_compensated(others, lost, run)
    own, others = row_sum(logits, own), row_sum(logits, others)
    excess = unless_overflowed(top, unless_undefined(top, (own - 1.0) + others), strict)

    if with_grad:
        factor, to_label = weight / (1.0 + excess), labels
        for j in range(len(logits)):
            residual = where(to_label == 0.0, 0.0 - others, grad[j]) * factor
            grad[j], to_label = where(weight == 0.0, 0.0, residual), to_label - 1.0
    return excess, shift(chosen, top, 1.0)


@inline
def loss_of_label(weight: Vector, excess: Vector, chosen: Vector) -> Vector:
    return where(weight == 0.0, 0.0, weight * (log1p(excess) - chosen))


@inline
def label_loss(
    logits: Strip, labels: Vector, weight: Vector, grad: Strip, with_grad: bool, strict: bool
) -> Vector:
    excess, chosen = label_residuals(logits, labels, weight, grad, with_grad, strict)
    return loss_of_label(weight, excess, chosen)


@inline
def sum_targets(logits: Strip, targets: Strip, top: Vector) -> tuple[Vector, Vector, Vector]:
    """The targets' mass at the top logit, their mass elsewhere, and `sum_k t_k (z_k - top)`."""
    tops, others, products = empty_sum(logits), empty_sum(logits), empty_sum(logits)
    for j in range(len(logits)):
        t, shifted = targets[j], shift(logits[j], top, 1.0)
        tops = add(tops, j, where(shifted == 0.0, t, 0.0))
        others = add(others, j, where(shifted == 0.0, 0.0, t))
        products = add(products, j, t * where(t == 0.0, 0.0, shifted))
    return (
        row_sum(logits, value(tops)),
        row_sum(logits, value(others)),
        row_sum(logits, value(products)),
    )


@inline
def soft_loss(
    logits: Strip,
    targets: Strip,
    weight: Vector,
    z_weight: Vector,
    grad: Strip,
    with_grad: bool,
    strict: bool,
) -> Vector:
    """With `z_weight * logsumexp(logits)**2` added, which pulls the normaliser towards 1."""
    top = find_max(logits)
    top_mass, other_mass, shifted_targets = sum_targets(logits, targets, top)
    mass = top_mass + other_mass
    peak, rest = sum_exp(logits, top, 1.0, grad, with_grad)
    excess = unless_overflowed(top, excess_over_top(top, peak, rest), strict)
    log_total, unused = log1p(excess), (weight == 0.0) | (mass == 0.0)
    logsumexp = where(z_weight == 0.0, 0.0, top + log_total)
    if with_grad:
        top_probability, pull = 1.0 / (1.0 + excess), 2.0 * z_weight * logsumexp
        # When one logit dominates, p * mass - t would cancel at it. This is the same without that.
        dominant = excess < 0.5
        at_dominant = (other_mass + pull - top_mass * excess) * top_probability
        for j in range(len(logits)):
            term = grad[j]
            residual = term * ((mass + pull) * top_probability) - targets[j]
            residual = where(dominant & (term == 1.0), at_dominant, residual)
            grad[j] = where(unused, 0.0, weight * residual)
    loss = mass * log_total - shifted_targets + z_weight * logsumexp * logsumexp
    return where(unused, 0.0, weight * loss)
