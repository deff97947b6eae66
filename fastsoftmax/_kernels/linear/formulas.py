"""What the two loops can be given to do with a block of logits.

A formula leaves each logit's residual in its place, may give each row a result, and returns the
block's loss. It works on strips, so it serves both loops and every storage.
"""

from collections.abc import Callable
from math import inf

from ..._runtime.jit import inline, routine
from ..._simd.pointer import lanes, stack
from ..._simd.strip import Strip, row_max, row_sum
from ..._simd.vector import Vector, fma, lane_numbers, maximum, splat, where
from ..block_sizes import MOST_BLOCK_ROWS
from ..formulas.softmax import find_max, log_softmax, softmax
from ..memory.blocks import flipped, write_block
from ..reductions.block import (
    Block,
    Given,
    for_strip,
    keep_for_strip,
    read_outcomes,
    read_strip,
    strip_at,
    strip_starts,
    sum_of_rows,
)
from ..reductions.losses import block_loss
from .call import Request, Task
from .token_formulas import divergence, score_residuals, token_scores


@inline
def cross_entropy(block: Block, given: Given, request: Request) -> float:
    return block_loss(block, given, request.scale, request.options)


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
    surplus = bound = splat(p, 0.0)
    for k in range(len(p)):
        surplus = fma(p[k], maximum(splat(p, 0.0), -1.0 - change[k]), surplus)
    surplus = row_sum(p, surplus)
    for k in range(len(p)):
        mended = (maximum(change[k], splat(p, -1.0)) - surplus) / (1.0 + surplus)
        change[k] = mended
        bound = fma(p[k] * mended, mended, bound)  # Chi-squared is above KL.
    return row_sum(p, bound)


@routine
def curvature(block: Block, given: Given, request: Request) -> float:
    """The second derivatives of the plain cross-entropy. A dual step's loss is its divergence."""
    like, has_change = block.logits[0], request.task != Task.CURVATURE
    labels, weights = stack(like, MOST_BLOCK_ROWS), stack(like, MOST_BLOCK_ROWS)
    read_outcomes(given, block.n_rows, request.scale, request.options.ignore_index, labels, weights)
    for i in strip_starts(block):
        p, weight = strip_at(block, block.logits, i, 0.0), for_strip(block, weights, i)
        if given.targets.address:
            targets, mass = read_strip(block, given.targets, 0, i, 0.0), splat(like, 0.0)
            for k in range(len(p)):
                mass = mass + targets[k]
            weight = weight * row_sum(p, mass)
        softmax(strip_at(block, block.logits, i, -inf), 1.0, p)
        unused = weight == 0.0  # Such a row's logits may have overflowed.
        change, bound = strip_at(block, block.second_logits, i, 0.0), splat(like, 0.0)
        if has_change:
            centre_change(p, change)
        if request.task == Task.DUAL_STEP:
            bound = where(unused, 0.0, weight * keep_probable(p, change))
        for k in range(len(p)):
            factor = change[k] if has_change else 1.0 - p[k]
            p[k] = where(unused, 0.0, weight * p[k] * factor)
        keep_for_strip(block, weights, i, bound)
    return sum_of_rows(weights, block.n_rows)


@inline
def best_class(scores: Strip) -> Vector:
    """The first class with the highest score."""
    top, best = find_max(scores), splat(scores, -inf)
    width, lane = (lanes(top), lane_numbers(top)) if scores.along else (1, splat(top, 0.0))
    for k in range(len(scores) - 1, -1, -1):
        best = where(scores[k] == top, -k * width - lane, best)
    return 0.0 - row_max(scores, best)


@routine
def predictions(block: Block, given: Given, request: Request) -> float:
    """The results are a row of scores or probabilities for each sample, or its best class."""
    best = stack(block.logits[0], MOST_BLOCK_ROWS)
    for i in strip_starts(block):
        z = strip_at(block, block.logits, i, -inf)
        if request.task == Task.PROBABILITIES:
            softmax(z, 1.0, z)
        elif request.task == Task.LOG_PROBABILITIES:
            log_softmax(z, 1.0, z)
        elif request.task == Task.BEST_CLASS:
            keep_for_strip(block, best, i, best_class(z))
    if request.task == Task.BEST_CLASS:
        write_block(flipped(given.results), 1, block.n_rows, (best, 0))
    elif block.along:
        write_block(given.results, block.n_rows, block.n_classes, block.logits)
    else:
        write_block(flipped(given.results), block.n_classes, block.n_rows, block.logits)
    return 0.0


FORMULAS: dict[int, Callable[[Block, Given, Request], float]] = {
    Task.LOSS: cross_entropy,
    **dict.fromkeys([Task.CURVATURE, Task.HESSIAN_PRODUCT, Task.DUAL_STEP], curvature),
    Task.TOKEN_SCORES: token_scores,
    Task.SCORE_RESIDUALS: score_residuals,
    Task.DIVERGENCE: divergence,
    **{task: predictions for task in Task if task >= Task.SCORES},
}
