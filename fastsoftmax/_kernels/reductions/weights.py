"""The total weight of some rows, which is the denominator of a mean. Finding it checks them."""

from math import inf, nan

from numpy import float64

from ..._runtime.jit import inline, kernel, routine
from ..._simd.pointer import Pointer, stack
from ..._simd.strip import along
from ..._simd.vector import first_lane, fma, splat, sum_lanes, where
from ..formulas.outcomes import Outcomes
from ..memory.blocks import ABSENT, Matrix, corner, entry, fetch, flipped

BAD_LABEL, BAD_WEIGHT = -1.0, -2.0  # what `total_weight` gives instead of a total
CHUNK = 256  # numbers converted at a time, on the stack
ROUNDER = 2.0**52  # adding this to a label rounds it to an integer


@inline
def or_ones(values: Matrix, count: int, buffer: Pointer) -> Pointer:
    """The start of a single row, which reads as ones if it is absent."""
    if not values.address:
        for i in range(count):
            buffer[i] = 1.0
    return fetch(values, 1, count, (buffer, 0))[0]


@routine
def checked_sum(values: Matrix, factors: Matrix, count: int) -> float:
    """`values @ factors`, for single rows. NaN unless the values are finite and non-negative."""
    buffers = stack(float64(0), CHUNK), stack(float64(0), CHUNK)
    total = splat(buffers[0], 0.0)
    for start in range(0, count, CHUNK):
        size = min(CHUNK, count - start)
        x = along(or_ones(corner(values, 0, start), size, buffers[0]), size, 0.0)
        factor = along(or_ones(corner(factors, 0, start), size, buffers[1]), size, 0.0)
        for j in range(len(x)):
            total = fma(where((x[j] < 0.0) | (x[j] == inf), nan, x[j]), factor[j], total)
    return first_lane(sum_lanes(total))


@inline
def weigh_targets(
    n_rows: int, n_classes: int, targets: Matrix, by_row: Matrix, by_class: Matrix
) -> float:
    """`by_row @ targets @ by_class`, along the longer side."""
    if n_rows > n_classes:
        n_rows, n_classes = n_classes, n_rows
        targets, by_row, by_class = flipped(targets), by_class, by_row
    total = 0.0
    for i in range(n_rows):
        mass = checked_sum(corner(targets, i, 0), by_class, n_classes)
        weight = entry(by_row, 0, i, 1.0)
        total += 0.0 if weight == 0 and mass == inf else weight * mass
    return total


@inline
def weigh_labels(
    n_rows: int, n_classes: int, y: Matrix, by_row: Matrix, by_class: Matrix, ignore_index: float
) -> float:
    """For up to a chunk of rows. NaN if a label is bad."""
    buffer, factors = stack(float64(0), CHUNK), stack(float64(0), CHUNK)
    start = or_ones(y, n_rows, buffer)
    labels = along(start, n_rows, 0.0)
    weights = along(or_ones(by_row, n_rows, factors), n_rows, 0.0)
    counted, total = along(factors, n_rows, 0.0), splat(factors, 0.0)
    for j in range(len(labels)):
        label = labels[j]
        valid = (label > -1.0) & (label < n_classes) & ((abs(label) + ROUNDER) - ROUNDER == label)
        weight = where(label == ignore_index, 0.0, where(valid, weights[j], nan))
        counted[j], total = weight, total + weight
    result = first_lane(sum_lanes(total))
    if by_class.address and result > 0:
        result = 0.0
        for i in range(n_rows):
            if factors[i]:
                result += factors[i] * entry(by_class, 0, int(start[i]), 1.0)
    return result


@kernel
def total_weight(
    n_rows: int, n_classes: int, outcomes: Outcomes, class_weight: Matrix, ignore_index: float
) -> float:
    """The sum of `weight * class_weight * t` over the rows that are not ignored, and the classes.

    BAD_LABEL or BAD_WEIGHT if a label, a target or a row's weight is bad.
    """
    total = 0.0
    for start in range(0, n_rows, CHUNK):
        count, weights = min(CHUNK, n_rows - start), corner(outcomes.weights, 0, start)
        if weights.address and not checked_sum(weights, ABSENT, count) >= 0:
            return BAD_WEIGHT
        if outcomes.soft_targets.address:
            targets = corner(outcomes.soft_targets, start, 0)
            total += weigh_targets(count, n_classes, targets, weights, class_weight)
        else:
            labels = corner(outcomes.labels, 0, start)
            total += weigh_labels(count, n_classes, labels, weights, class_weight, ignore_index)
    return total if total >= 0 else BAD_LABEL
