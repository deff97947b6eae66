"""The cross-entropy of rows of logits with any strides, and its gradient."""

from math import inf, nan
from typing import Any

import numpy as np
from numpy import float64

from ..._runtime.jit import inline, routine
from ..._simd.elementary import exp
from ..._simd.held import MOST_HELD, load_lanes, on_held_strips, store_lanes
from ..._simd.pointer import Pointer, lanes, pointer, stack
from ..._simd.strip import Strip, along
from ..._simd.vector import first_lane, lane_numbers, splat, sum_lanes, where
from ..block_sizes import MOST_BLOCK_ROWS, SHORT_ROW
from ..formulas.cross_entropy import label_along, label_loss
from ..formulas.options import PLAIN
from ..formulas.outcomes import Outcomes
from ..formulas.softmax import find_max
from ..memory.blocks import ABSENT, Matrix, corner, is_direct, padded
from ..memory.overlap import deliver, draft_of, keep_alive, may_overlap, overlaps
from ..reductions.block import Given, given_from
from ..reductions.losses import logits_loss
from ..reductions.weights import total_weight
from .one_row import DECLINED, Line, log_total, suits_vectors

CAPACITY = 2048  # numbers of a block, which is on the stack with its two strips
SCRATCH = 3 * CAPACITY


@on_held_strips
@inline
def held_label_loss(row: Strip, _: Strip, n: int, args: tuple) -> float:
    """`label_loss` with one exponential, and none of its rules for what is not finite."""
    logits, label, grad, with_grad = args
    row[0] = load_lanes(row, logits[0], logits[1], n, -inf)
    top, is_label = find_max(row), lane_numbers(row) == label
    terms = exp(row[0] - top)
    own, others = sum_lanes(where(is_label, terms, 0.0)), sum_lanes(where(is_label, 0.0, terms))
    chosen = logits[0][label * logits[1]] - top
    loss = float64(first_lane(log_total(own, others) - chosen))
    if with_grad and loss < inf:
        residuals = where(is_label, 0.0 - others, terms) * (1.0 / (own + others))
        store_lanes(grad[0], grad[1], n, residuals)
    return loss


@routine
def contiguous_label_loss(
    n: int, logits: Pointer, label: int, grad: Pointer, with_grad: bool
) -> float:
    z, out = along(logits, n, -inf), along(grad, n, 0.0)
    return float64(
        first_lane(label_loss(z, label_along(z, label), splat(z, 1.0), out, with_grad, False))
    )


@routine
def one_label_loss(n: int, logits: Line, label: int, grad: Line, with_grad: bool) -> float:
    """One row's loss, where `grad` may overlap `logits`. DECLINED if nothing was done."""
    if not 0 <= label < n:
        return DECLINED
    if n <= MOST_HELD:
        loss = held_label_loss(logits[0], n, (logits, label, grad, with_grad))
        return loss if loss < inf else DECLINED
    if suits_vectors(n, logits, grad if with_grad else logits):
        return contiguous_label_loss(n, logits[0], label, grad[0], with_grad)
    return DECLINED


@inline
def mean_scale(total: float) -> float:
    """An invalid total makes every result NaN."""
    return 1 / total if total > 0 else 0.0 if total == 0 else nan


@routine
def sum_losses(
    shape: tuple[int, int],
    logits: Matrix,
    outcomes: Outcomes,
    total: float,
    grad: Matrix,
    scratch: Pointer,
) -> float:
    """Divided by `total`. `grad` may be absent.

    `scratch` has `SCRATCH` numbers, or for longer rows that are not direct, three padded rows.
    """
    (n_rows, n_classes), width, loss = shape, lanes(scratch), 0.0
    if n_classes == 0:
        return nan
    is_along = n_classes > min(SHORT_ROW, 4 * n_rows)
    fitting = (
        CAPACITY // padded(n_classes, width) if is_along else CAPACITY // n_classes // width * width
    )
    block_rows = min(max(fitting, 1), MOST_BLOCK_ROWS)
    given = Given(outcomes.labels, outcomes.weights, ABSENT, outcomes.soft_targets, ABSENT, ABSENT)
    for i in range(0, n_rows, block_rows):
        size = min(block_rows, n_rows - i), n_classes
        rows = corner(logits, i, 0), corner(grad, i, 0)
        loss += logits_loss(
            size,
            is_along,
            rows[0],
            rows[1],
            given_from(given, i),
            mean_scale(total),
            PLAIN,
            scratch,
        )
    return loss if total > 0 else nan


@inline
def denominator(shape: tuple[int, int], outcomes: Outcomes, is_mean: bool) -> float:
    """Negative if a label, a target or a weight is bad."""
    total = total_weight(shape[0], shape[1], outcomes, ABSENT, nan)
    return total if is_mean or total < 0 else 1.0


def cross_entropy(
    shape: tuple[int, int],
    logits: Matrix,
    outcomes: Outcomes,
    is_mean: bool,
    grad: Matrix,
    like: Any,
) -> float:
    """`sum_losses` for unchecked outcomes, any strides, and a `grad` that may overlap any input."""
    total, by_row = denominator(shape, outcomes, is_mean), (1, shape[0])
    is_spoilt = (
        overlaps(grad, shape, logits, shape)
        or may_overlap(outcomes.soft_targets, shape, grad, shape)
        or may_overlap(outcomes.labels, by_row, grad, shape)
        or may_overlap(outcomes.weights, by_row, grad, shape)
    )
    fits = True
    if shape[1] > CAPACITY:
        for rows in logits, grad, outcomes.soft_targets:
            fits &= rows.address == 0 or is_direct(rows, like)
    if fits and not is_spoilt:
        return sum_losses(shape, logits, outcomes, total, grad, stack(like, SCRATCH))
    scratch = np.empty(max(3 * padded(shape[1], lanes(like)), SCRATCH), type(like))
    draft = np.empty(shape if is_spoilt else (0, 0), type(like))
    out = draft_of(draft, grad) if is_spoilt else grad
    loss = sum_losses(shape, logits, outcomes, total, out, pointer(scratch))
    deliver(draft, grad)
    keep_alive(scratch)
    return loss


routine(cross_entropy, allocates=True)
