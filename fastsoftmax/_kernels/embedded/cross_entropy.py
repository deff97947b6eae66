"""The cross-entropy of rows of logits with any strides, and its gradient."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np
from numpy import float64

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp
from ..._simd.held import MOST_HELD, load_lanes, on_held_strips, store_lanes
from ..._simd.pointer import Pointer
from ..._simd.strip import Strip, along, scattered
from ..._simd.vector import first_lane, lane_numbers, splat, sum_lanes, where
from ..formulas.cross_entropy import label_along, label_loss, soft_loss
from ..formulas.outcomes import Outcomes
from ..formulas.softmax import find_max
from ..memory.blocks import ABSENT, Matrix, corner, entry
from ..memory.overlap import deliver, draft_of, may_overlap, overlaps
from ..reductions.weights import total_weight
from ..variants import variant
from .one_row import DECLINED, Line, line, log_total, suits_vectors


@inline
def label_loss_of(logits: Strip, label: int, weight: float, grad: Strip, with_grad: bool) -> float:
    labels, weights = label_along(logits, label), splat(logits, weight)
    return float64(first_lane(label_loss(logits, labels, weights, grad, with_grad, False)))


@on_held_strips
@inline
def held_label_loss(row: Strip, _: Strip, n: int, args: tuple) -> float:
    """`label_loss` with one exponential, and none of its rules for what is not finite."""
    logits, label, weight, grad, with_grad = args
    row[0] = load_lanes(row, logits[0], logits[1], n, -inf)
    top, is_label = find_max(row), lane_numbers(row) == label
    terms = exp(row[0] - top)
    own, others = sum_lanes(where(is_label, terms, 0.0)), sum_lanes(where(is_label, 0.0, terms))
    chosen = logits[0][label * logits[1]] - top
    loss = weight * float64(first_lane(log_total(own, others) - chosen))
    if with_grad and loss < inf:
        residuals = where(is_label, 0.0 - others, terms) * (weight / (own + others))
        store_lanes(grad[0], grad[1], n, residuals)
    return loss


@routine
def contiguous_label_loss(
    n: int, logits: Pointer, label: int, weight: float, grad: Pointer, with_grad: bool
) -> float:
    return label_loss_of(along(logits, n, -inf), label, weight, along(grad, n, 0.0), with_grad)


@routine
def one_label_loss(
    n: int, logits: Line, label: int, weight: float, grad: Line, with_grad: bool
) -> float:
    """One row's loss, where `grad` may overlap `logits`. DECLINED if nothing was done."""
    if not 0 <= label < n:
        return DECLINED
    if n <= MOST_HELD:
        loss = held_label_loss(logits[0], n, (logits, label, weight, grad, with_grad))
        return loss if loss < inf else DECLINED
    if suits_vectors(n, logits, grad if with_grad else logits):
        return contiguous_label_loss(n, logits[0], label, weight, grad[0], with_grad)
    return DECLINED


@inline
def strided(entries: Line, n: int, fill: float) -> Strip:
    return scattered(along(entries[0], n, fill), entries[1])


@inline
def label_row(
    n: int, logits: Line, outcomes: Outcomes, i: int, weight: float, grad: Line, with_grad: bool
) -> float:
    label = int(entry(outcomes.labels, 0, i, 0.0))
    loss = one_label_loss(n, logits, label, weight, grad, with_grad)
    if loss != DECLINED:
        return loss
    return label_loss_of(strided(logits, n, -inf), label, weight, strided(grad, n, 0.0), with_grad)


@inline
def soft_loss_of(
    logits: Strip, targets: Strip, weight: float, grad: Strip, with_grad: bool
) -> float:
    weights, no_z_loss = splat(logits, weight), splat(logits, 0.0)
    return float64(
        first_lane(soft_loss(logits, targets, weights, no_z_loss, grad, with_grad, False))
    )


@on_held_strips
@inline
def held_soft_loss(row: Strip, other: Strip, n: int, args: tuple) -> float:
    logits, targets, weight, grad, with_grad = args
    row[0] = load_lanes(row, logits[0], logits[1], n, -inf)
    other[0] = load_lanes(row, targets[0], targets[1], n, 0.0)
    loss = soft_loss_of(row, other, weight, row, with_grad)
    if with_grad:
        store_lanes(grad[0], grad[1], n, row[0])
    return loss


@inline
def soft_row(
    n: int, logits: Line, outcomes: Outcomes, i: int, weight: float, grad: Line, with_grad: bool
) -> float:
    targets = line(corner(outcomes.soft_targets, i, 0), logits[0])
    if n <= MOST_HELD:
        return held_soft_loss(logits[0], n, (logits, targets, weight, grad, with_grad))
    if logits[1] == 1 and targets[1] == 1 and (grad[1] == 1 or not with_grad):
        row, masses = along(logits[0], n, -inf), along(targets[0], n, 0.0)
        return soft_loss_of(row, masses, weight, along(grad[0], n, 0.0), with_grad)
    apart = strided(logits, n, -inf), strided(targets, n, 0.0), strided(grad, n, 0.0)
    return soft_loss_of(apart[0], apart[1], weight, apart[2], with_grad)


@inline
def scaled(outcomes: Outcomes, total: float) -> Outcomes:
    """For a mean. An invalid total makes every result NaN."""
    scale = 1 / total if total > 0 else 0.0 if total == 0 else nan
    return Outcomes(outcomes.labels, outcomes.soft_targets, outcomes.weights, scale)


def _sum_losses(name: str, row_loss: Callable[..., float]) -> Callable[..., float]:
    @routine
    @variant(name)
    def sum_losses(
        shape: tuple[int, int],
        logits: Matrix,
        outcomes: Outcomes,
        total: float,
        grad: Matrix,
        like: Any,
    ) -> float:
        """Divided by `total`. `grad` may be absent. Soft targets have the dtype of the logits."""
        (n_rows, n_classes), scale, loss = shape, scaled(outcomes, total).scale, 0.0
        for i in range(n_rows if n_classes else 0):
            row, result = line(corner(logits, i, 0), like), line(corner(grad, i, 0), like)
            weight = entry(outcomes.weights, 0, i, 1.0) * scale
            loss += row_loss(n_classes, row, outcomes, i, weight, result, grad.address != 0)
        return loss if total > 0 and n_classes else nan

    return sum_losses


@inline
def denominator(shape: tuple[int, int], outcomes: Outcomes, is_mean: bool) -> float:
    """Negative if a label, a target or a weight is bad."""
    total = total_weight(shape[0], shape[1], outcomes, ABSENT, nan)
    return total if is_mean or total < 0 else 1.0


def _guarded(name: str, sum_losses: Callable[..., float]) -> Callable[..., float]:
    @variant(name)
    def guarded(
        shape: tuple[int, int],
        logits: Matrix,
        outcomes: Outcomes,
        is_mean: bool,
        grad: Matrix,
        like: Any,
    ) -> float:
        """`sum_losses` for unchecked outcomes, and a `grad` that may overlap any input."""
        total, by_row = denominator(shape, outcomes, is_mean), (1, shape[0])
        if not (
            overlaps(grad, shape, logits, shape)
            or may_overlap(outcomes.soft_targets, shape, grad, shape)
            or may_overlap(outcomes.labels, by_row, grad, shape)
            or may_overlap(outcomes.weights, by_row, grad, shape)
        ):
            return sum_losses(shape, logits, outcomes, total, grad, like)
        memory = np.empty(shape, type(like))
        loss = sum_losses(shape, logits, outcomes, total, draft_of(memory, grad), like)
        deliver(memory, grad)
        return loss

    return routine(guarded, allocates=True)


sum_label_losses, sum_soft_losses = _sum_losses("labels", label_row), _sum_losses("soft", soft_row)
label_cross_entropy = _guarded("labels", sum_label_losses)
soft_cross_entropy = _guarded("soft", sum_soft_losses)
