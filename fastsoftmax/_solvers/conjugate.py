"""A Newton step from Hessian-vector products, accurate enough to move by or to prove the gap with.

The products keep digits that a Hessian matrix squares away. So they also refine a factorised
step, where columns are nearly collinear or one row has nearly all of a direction's curvature.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .algebra import dot, plus
from .certificate import expected_residual_bound, residual_bounds
from .orthant import WholeSpace
from .preconditioner import Inverse
from .problem import Point, Problem

MOST_PRODUCTS = 500
WINDOW = 2  # products at least, over which the gain must have died down
ROUGHEST = 0.05  # of the gain: the most that the preconditioner may think is left
EXACT = 1e-16  # likewise: so little that nothing needs to die down


class Solution(NamedTuple):
    move: NDArray  # of the region's free parameters
    gain: float  # as predicted
    products: int


def newton_step(
    problem: Problem,
    point: Point,
    region: WholeSpace,
    inverse: Inverse,
    small: float,
    most: int = MOST_PRODUCTS,
) -> Solution:
    """By preconditioned conjugate gradients.

    A step that gains less than `small` will be asked for a proof, so it is refined until the
    bound for its dual residual is that small too.
    """
    step, residual, gains = np.zeros(region.slope.shape), region.slope, list[float]()
    direction = inverse(residual)
    size = dot(residual, direction)
    while size > 0 and len(gains) < most:
        if not any(residual_bounds(problem, point, region.scatter(residual))):
            break  # what is left is rounding, which a singular Hessian would magnify without limit
        product = region.gather(problem.hessp(point.theta, region.scatter(direction)))
        curvature = dot(direction, product)
        if not curvature > size * EXACT:  # too flat to measure: the preconditioner's guess must do
            return Solution(plus(step, -1, direction), sum(gains) + size / 2, len(gains))
        step = plus(step, -size / curvature, direction)
        gains.append(size / curvature * size / 2)
        residual = plus(residual, -size / curvature, product)
        scaled = inverse(residual)
        size, last_size = dot(residual, scaled), size
        if _is_accurate(gains, size / 2) and (
            sum(gains) > small
            or expected_residual_bound(problem, point, region.scatter(residual)) <= small
        ):
            break
        direction = plus(scaled, size / last_size, direction)
    return Solution(step, sum(gains), len(gains))


def _is_accurate(gains: list[float], left: float) -> bool:
    gain, window = sum(gains), max(WINDOW, len(gains) // 4)
    has_died_down = len(gains) > window and sum(gains[-window:]) <= gain / 2
    return left <= EXACT * gain or (has_died_down and left <= ROUGHEST * gain)
