"""What happens to a block of samples between its logits and its gradient, dense or sparse.

A block's logits are class-major, so that the lanes run across samples.
"""

import enum
from math import nan
from typing import NamedTuple

from numpy import float64

from ..._runtime.jit import inline, routine
from ..._simd.pointer import Pointer, lanes, stack
from ..._simd.strip import Strip, across
from ..._simd.vector import (
    Vector,
    first_lane,
    fma,
    lane_numbers,
    load,
    load_first,
    maximum,
    splat,
    sum_lanes,
    where,
)
from ..block_sizes import LARGEST_SAMPLE_BLOCK
from ..formulas.cross_entropy import cross_entropy, sum_targets
from ..formulas.outcomes import Outcomes
from ..formulas.softmax import find_max, log_softmax, softmax
from ..linalg.products import add_multiple
from ..memory.blocks import (
    Matrix,
    Rows,
    corner,
    fetch,
    flipped,
    prefetch_rows,
    read_block,
    rows_from,
    write_block,
)


class Task(enum.IntEnum):
    """What a pass over the samples is for. The kernels take its `value`."""

    # Sums over samples of `r_ik x_i`, with `r` the residuals that the task defines.
    GRADIENT = enum.auto()
    CURVATURE = enum.auto()
    HESSIAN_PRODUCT = enum.auto()
    DUAL_STEP = enum.auto()
    BACKWARD = enum.auto()  # the residuals are given, as the soft targets
    # Results for each sample.
    SCORES = enum.auto()
    PROBABILITIES = enum.auto()
    LOG_PROBABILITIES = enum.auto()
    BEST_CLASS = enum.auto()


@inline
def has_direction(task: int) -> bool:
    return task == Task.HESSIAN_PRODUCT or task == Task.DUAL_STEP


class Sizes(NamedTuple):
    n_samples: int
    n_features: int
    n_classes: int
    block: int  # samples at a time: a multiple of the vector width


@inline
def add_intercept(logits: Strip, intercept: Pointer) -> None:
    for k in range(len(logits)):
        logits[k] = logits[k] + intercept[k]


@routine
def add_offsets(offsets: Matrix, start: int, count: int, n_classes: int, logits: Rows) -> None:
    """Add those rows of the `(n, K)` offsets, which pass through the room for soft targets."""
    room = rows_from(logits, 2 * n_classes)
    read_block(flipped(corner(offsets, start, 0)), n_classes, count, room)
    for k in range(n_classes):
        add_multiple(rows_from(logits, k)[0], 1.0, rows_from(room, k)[0], count)


@inline
def centre_direction(p: Strip, direction: Strip) -> None:
    """Subtract its mean under `p`, which leaves the relative change that it makes in each `p`."""
    # Measured from a dominant class's entry, the mean is small, and subtracting it cancels nothing.
    origin = mean = splat(p, 0.0)
    for k in range(len(p)):
        origin = where(p[k] > 0.5, direction[k], origin)
    for k in range(len(p)):
        mean = fma(p[k], direction[k] - origin, mean)
    for k in range(len(p)):
        direction[k] = (direction[k] - origin) - mean


@inline
def keep_probable(p: Strip, change: Strip) -> Vector:
    """Mend `change` so that `a = p * (1 + change)` is a distribution, and bound `KL(a, p)`."""
    surplus = divergence = splat(p, 0.0)
    for k in range(len(p)):
        surplus = fma(p[k], maximum(splat(p, 0.0), -1.0 - change[k]), surplus)
    for k in range(len(p)):
        mended = (maximum(change[k], splat(p, -1.0)) - surplus) / (1.0 + surplus)
        change[k] = mended
        divergence = fma(p[k] * mended, mended, divergence)  # chi-squared, which is above KL
    return divergence


@routine
def residuals(
    task: int,
    sizes: Sizes,
    outcomes: Outcomes,
    offsets: Matrix,
    start: int,
    count: int,
    logits: Rows,
    intercept: Pointer,
    totals: Pointer,
) -> None:
    """Turn a block's `X @ coef.T` into its residuals, in place.

    `logits` has three sets of rows: the logits, those of a Hessian product's direction, and room
    for soft targets. `totals`, in float64, gains each class's sum of residuals and then the loss.
    """
    first, step = logits
    n_classes, width = sizes.n_classes, lanes(first)
    soft = outcomes.soft_targets.address != 0
    label_buffer = stack(first, LARGEST_SAMPLE_BLOCK)
    weight_buffer = stack(first, LARGEST_SAMPLE_BLOCK)
    labels = fetch(corner(outcomes.labels, 0, start), 1, count, (label_buffer, 0))[0]
    weights = fetch(corner(outcomes.weights, 0, start), 1, count, (weight_buffer, 0))[0]
    is_given = task == Task.BACKWARD
    prefetch_rows(flipped(outcomes.labels), start + count, start + 2 * count)
    soft_targets = first + (0 if is_given else 2 * n_classes * step)
    if offsets.address and not is_given:
        add_offsets(offsets, start, count, n_classes, logits)
    if soft:
        read_block(
            flipped(corner(outcomes.soft_targets, start, 0)), n_classes, count, (soft_targets, step)
        )

    loss = splat(first, 0.0)
    for i in range(0, 0 if is_given else count, width):
        z = across(first + i, step, n_classes, count - i, 0.0)
        add_intercept(z, intercept)
        targets = (
            soft,
            across(soft_targets + i, step, n_classes, count - i, 0.0),
            load_first(labels + i, count - i),
        )
        weight = load_first(weights + i, count - i) if outcomes.weights.address else splat(z, 1.0)
        weight = where(lane_numbers(z) < count - i, weight * outcomes.scale, 0.0)
        if task == Task.GRADIENT:
            loss = loss + cross_entropy(z, targets, weight, z, True)
            continue
        if soft:
            top_mass, other_mass, _ = sum_targets(z, targets[1], find_max(z))
            weight = weight * (top_mass + other_mass)
        softmax(z, 1.0, z)
        unused = weight == 0.0  # such a row's logits may have overflowed
        if task == Task.CURVATURE:
            for k in range(n_classes):
                z[k] = where(unused, 0.0, weight * z[k] * (1.0 - z[k]))
            continue
        change = across(first + (n_classes * step + i), step, n_classes, count - i, 0.0)
        add_intercept(change, intercept + n_classes)
        centre_direction(z, change)
        if task == Task.DUAL_STEP:
            loss = loss + where(unused, 0.0, weight * keep_probable(z, change))
        for k in range(n_classes):
            z[k] = where(unused, 0.0, weight * z[k] * change[k])

    in_vectors = count - count % width
    for k in range(n_classes):
        row = first + k * step
        total = load_first(row + in_vectors, count - in_vectors)
        for i in range(0, in_vectors, width):
            total = total + load(row + i)
        totals[k] += float64(first_lane(sum_lanes(total)))
    totals[n_classes] += float64(first_lane(sum_lanes(loss)))


@inline
def best_class(scores: Strip) -> Vector:
    """The first class with the highest score."""
    top, best = find_max(scores), splat(scores, nan)
    for k in range(len(scores) - 1, -1, -1):
        best = where(scores[k] == top, k, best)
    return best


@routine
def predictions(
    task: int,
    n_classes: int,
    offsets: Matrix,
    start: int,
    count: int,
    logits: Rows,
    intercept: Pointer,
    out: Matrix,
) -> bool:
    """Write a block's results, given its `X @ coef.T`. Returns whether every score was finite."""
    first, step = logits
    poison = splat(first, 0.0)  # turns NaN at a score that is not finite
    for i in range(0, count, lanes(first)):
        z = across(first + i, step, n_classes, count - i, 0.0)
        for k in range(n_classes):
            poison = fma(z[k], 0.0, poison)
    if offsets.address:
        add_offsets(offsets, start, count, n_classes, logits)
    for i in range(0, count, lanes(first)):
        z = across(first + i, step, n_classes, count - i, 0.0)
        add_intercept(z, intercept)
        if task == Task.PROBABILITIES:
            softmax(z, 1.0, z)
        elif task == Task.LOG_PROBABILITIES:
            log_softmax(z, 1.0, z)
        elif task == Task.BEST_CLASS:
            z[0] = best_class(z)
    write_block(
        flipped(corner(out, start, 0)), 1 if task == Task.BEST_CLASS else n_classes, count, logits
    )
    return bool(first_lane(sum_lanes(poison)) == 0)
