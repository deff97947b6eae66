"""What the loop nest can be given to do with a block of logits.

A formula is a step that leaves each logit's residual in its place, adds to the loss, and may give
each row a result. It works on strips, so it serves every nest and storage: a new loss is one more.
"""

import enum
from math import inf
from typing import Any

from ..._runtime.jit import inline, routine
from ..._simd.pointer import lanes, stack
from ..._simd.strip import Strip, row_max, row_sum
from ..._simd.vector import Vector, first_lane, fma, lane_numbers, maximum, splat, sum_lanes, where
from ..block_sizes import LARGEST_SAMPLE_BLOCK
from ..formulas.cross_entropy import label_along
from ..formulas.options import Options, loss_with_options, needs_blending
from ..formulas.softmax import find_max, log_softmax, softmax
from ..memory.blocks import corner, entry, flipped, write_block
from . import call as at
from .call import block_logits, call_at, numbers_of, operand, tallies
from .strips import (
    add_bias,
    for_strip,
    keep_for_strip,
    logits_from,
    read_outcomes,
    read_strip,
    spare,
    strip_of,
    strip_starts,
    sum_of_rows,
)


class Task(enum.IntEnum):
    """What a pass over the samples is for."""

    # With `cross_entropy`:
    LOSS = enum.auto()
    # With `curvature`, where `h = w p (1 - p)`:
    CURVATURE = enum.auto()  # the residuals are `h`
    HESSIAN_PRODUCT = enum.auto()  # they are the change that the second layer makes in `w p`
    DUAL_STEP = enum.auto()  # the same, but no probability is taken below zero
    # With the formulas of those names in `token_formulas`:
    TOKEN_SCORES = enum.auto()
    SCORE_RESIDUALS = enum.auto()
    DIVERGENCE = enum.auto()
    # With `predictions`:
    SCORES = enum.auto()
    PROBABILITIES = enum.auto()
    LOG_PROBABILITIES = enum.auto()
    BEST_CLASS = enum.auto()


@routine
def cross_entropy(address: int, start: int, count: int, like: Any) -> None:
    """With every option. The results are the rows' losses."""
    call = call_at(address)
    n = numbers_of(call)
    options = Options(n[at.SMOOTHING], n[at.SOFTCAP], n[at.Z_LOSS], 0.0, n[at.STRICT])
    soft, weighted = call[at.TARGETS] != 0, call[at.CLASS_WEIGHT] != 0
    blends = needs_blending(options, soft, weighted)
    labels, weights = stack(like, LARGEST_SAMPLE_BLOCK), stack(like, LARGEST_SAMPLE_BLOCK)
    read_outcomes(call, start, count, weighted and not blends, labels, weights)
    add_bias(call, at.LOGITS, start, count, like)
    for i in strip_starts(call, count, like):
        rows, n_rows = logits_from(call, at.LOGITS, i, like), count - i
        targets, class_weights = blended, capped = spare(call, 0, like), spare(call, 1, like)
        if soft:
            targets = read_strip(
                call, corner(operand(call, at.TARGETS), start + i, 0), n_rows, blended
            )
        if weighted and blends:
            class_weights = read_strip(call, operand(call, at.CLASS_WEIGHT), n_rows, capped)
        z = strip_of(call, rows, n_rows, -inf)
        own = label_along(z, int(labels[i])) if call[at.ALONG] else for_strip(call, labels, i)
        loss = loss_with_options(
            z,
            (soft, strip_of(call, targets, n_rows, 0.0), own),
            for_strip(call, weights, i),
            options,
            call[at.N_CLASSES],
            strip_of(call, class_weights, n_rows, 0.0),
            weighted,
            (strip_of(call, blended, n_rows, 0.0), strip_of(call, capped, n_rows, -inf)),
            strip_of(call, rows, n_rows, 0.0),
            call[at.WANTS_RESIDUALS] != 0,
        )
        keep_for_strip(call, weights, i, loss)
    tallies(call, call[at.SHARE])[at.LOSS] += sum_of_rows(weights, count)
    if call[at.RESULTS]:
        write_block(corner(operand(call, at.RESULTS), 0, start), 1, count, (weights, 0))


@inline
def centre_change(p: Strip, change: Strip) -> None:
    """Subtract its mean under `p`, which leaves the relative change that it makes in each `p`."""
    # Measured from a dominant class's entry, the mean is small, and subtracting it cancels nothing.
    origin = mean = splat(p, 0.0)
    for k in range(len(p)):
        origin = where(p[k] > 0.5, change[k], origin)
    origin = row_sum(p, origin)
    for k in range(len(p)):
        mean = fma(p[k], change[k] - origin, mean)
    mean = row_sum(p, mean)
    for k in range(len(p)):
        change[k] = (change[k] - origin) - mean


@inline
def keep_probable(p: Strip, change: Strip) -> Vector:
    """Mend `change` so that `a = p * (1 + change)` is a distribution, and bound `KL(a, p)`."""
    surplus = divergence = splat(p, 0.0)
    for k in range(len(p)):
        surplus = fma(p[k], maximum(splat(p, 0.0), -1.0 - change[k]), surplus)
    surplus = row_sum(p, surplus)
    for k in range(len(p)):
        mended = (maximum(change[k], splat(p, -1.0)) - surplus) / (1.0 + surplus)
        change[k] = mended
        divergence = fma(p[k] * mended, mended, divergence)  # chi-squared, which is above KL
    return row_sum(p, divergence)


@routine
def curvature(address: int, start: int, count: int, like: Any) -> None:
    """The second derivatives of the plain cross-entropy. A dual step's loss is its divergence."""
    call = call_at(address)
    labels, weights = stack(like, LARGEST_SAMPLE_BLOCK), stack(like, LARGEST_SAMPLE_BLOCK)
    read_outcomes(call, start, count, False, labels, weights)
    add_bias(call, at.LOGITS, start, count, like)
    if call[at.SECOND_COEF]:
        add_bias(call, at.SECOND_LOGITS, start, count, like)
    for i in strip_starts(call, count, like):
        rows, weight = logits_from(call, at.LOGITS, i, like), for_strip(call, weights, i)
        p, divergence = strip_of(call, rows, count - i, 0.0), splat(like, 0.0)
        if call[at.TARGETS]:
            source, mass = corner(operand(call, at.TARGETS), start + i, 0), splat(like, 0.0)
            own = read_strip(call, source, count - i, spare(call, 0, like))
            targets = strip_of(call, own, count - i, 0.0)
            for k in range(len(p)):
                mass = mass + targets[k]
            weight = weight * row_sum(p, mass)
        softmax(strip_of(call, rows, count - i, -inf), 1.0, p)
        unused = weight == 0.0  # such a row's logits may have overflowed
        change = strip_of(call, logits_from(call, at.SECOND_LOGITS, i, like), count - i, 0.0)
        if call[at.SECOND_COEF]:
            centre_change(p, change)
        if call[at.TASK] == Task.DUAL_STEP:
            divergence = where(unused, 0.0, weight * keep_probable(p, change))
        for k in range(len(p)):
            factor = change[k] if call[at.SECOND_COEF] else 1.0 - p[k]
            p[k] = where(unused, 0.0, weight * p[k] * factor)
        keep_for_strip(call, weights, i, divergence)
    tallies(call, call[at.SHARE])[at.LOSS] += sum_of_rows(weights, count)


@inline
def best_class(scores: Strip) -> Vector:
    """The first class with the highest score."""
    top, best = find_max(scores), splat(scores, -inf)
    width, lane = (lanes(top), lane_numbers(top)) if scores.along else (1, splat(top, 0.0))
    for k in range(len(scores) - 1, -1, -1):
        best = where(scores[k] == top, -k * width - lane, best)
    return 0.0 - row_max(scores, best)


@routine
def predictions(address: int, start: int, count: int, like: Any) -> None:
    """The results are a row of scores or probabilities for each sample, or its best class."""
    call, poison = call_at(address), splat(like, 0.0)
    task, best = call[at.TASK], stack(like, LARGEST_SAMPLE_BLOCK)
    for i in strip_starts(call, count, like):
        z = strip_of(call, logits_from(call, at.LOGITS, i, like), count - i, 0.0)
        for k in range(len(z)):
            poison = poison + z[k] * 0.0  # turns NaN at a score that is not finite
    own = tallies(call, call[at.SHARE])
    own[at.NOT_FINITE] += first_lane(sum_lanes(poison)) != 0
    for k in range(0 if start else call[at.N_CLASSES]):
        size = abs(entry(operand(call, at.INTERCEPT), 0, k, 0.0))
        if not size <= own[at.LARGEST_INTERCEPT]:
            own[at.LARGEST_INTERCEPT] = size if size == size else inf
    add_bias(call, at.LOGITS, start, count, like)
    for i in strip_starts(call, count, like):
        z = strip_of(call, logits_from(call, at.LOGITS, i, like), count - i, -inf)
        if task == Task.PROBABILITIES:
            softmax(z, 1.0, z)
        elif task == Task.LOG_PROBABILITIES:
            log_softmax(z, 1.0, z)
        elif task == Task.BEST_CLASS:
            keep_for_strip(call, best, i, best_class(z))
    out, logits = corner(operand(call, at.RESULTS), start, 0), block_logits(call, at.LOGITS, like)
    if task == Task.BEST_CLASS:
        write_block(flipped(out), 1, count, (best, 0))
    elif call[at.ALONG]:
        write_block(out, count, call[at.N_CLASSES], logits)
    else:
        write_block(flipped(out), call[at.N_CLASSES], count, logits)
