"""A Newton step from Hessian-vector products, accurate enough to move by or to prove the gap with.

The products keep digits that a Hessian matrix squares away. So they also refine a factorised
step, where columns are nearly collinear or one row has nearly all of a direction's curvature.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import lbfgs, orthant
from .algebra import dot, plus
from .certificate import expected_residual_bound, residual_bounds
from .curvature import SETTLED, Curvature
from .iterates import Point, Step
from .line_search import search_region
from .orthant import WholeSpace
from .preconditioner import Inverse
from .problem import Problem

MOST_PRODUCTS = 500
MOST_ROUNDS = 5  # of a product for each parameter; in exact arithmetic one would do
MOST_IDLE_PRODUCTS = 3000  # Without a real decrease, `max_iter` would let them run for days.
MOST_UNBLOCKINGS = 4  # solves for one step, each on fewer coefficients
WINDOW = 2  # products at least, over which the decrease must have died down
ROUGHEST = 0.05  # of the decrease: the most that the preconditioner may think is left
EXACT = 1e-16  # likewise: so little that nothing needs to die down


class Solution(NamedTuple):
    move: NDArray  # of the region's free parameters
    decrease: float  # as predicted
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
    step, residual, decreases = np.zeros(region.gradient.shape), region.gradient, list[float]()
    direction = inverse(residual)
    size = region.copies * dot(residual, direction)
    most = min(most, MOST_ROUNDS * step.size)
    while size > 0 and len(decreases) < most:
        if not any(residual_bounds(problem, point, region.scatter(residual))):
            break  # what is left is rounding, which a singular Hessian would magnify without limit
        product = region.gather(problem.hessp(point.theta, region.scatter(direction)))
        curvature = region.copies * dot(direction, product)
        if not curvature > size * EXACT:  # too flat to measure: the preconditioner's guess must do
            return Solution(plus(step, -1, direction), sum(decreases) + size / 2, len(decreases))
        step = plus(step, -size / curvature, direction)
        decreases.append(size / curvature * size / 2)
        residual = plus(residual, -size / curvature, product)
        scaled = inverse(residual)
        size, last_size = region.copies * dot(residual, scaled), size
        if _is_accurate(decreases, size / 2) and (
            sum(decreases) > small
            or expected_residual_bound(problem, point, region.scatter(residual)) <= small
        ):
            break
        direction = plus(scaled, size / last_size, direction)
    return Solution(step, sum(decreases), len(decreases))


def _is_accurate(decreases: list[float], left: float) -> bool:
    decrease, window = sum(decreases), max(WINDOW, len(decreases) // 4)
    has_died_down = len(decreases) > window and sum(decreases[-window:]) <= decrease / 2
    return left <= EXACT * decrease or (has_died_down and left <= ROUGHEST * decrease)


class ConjugateGradients:
    """Newton's inner solver in the point's orthant, preconditioned by what L-BFGS has learnt."""

    def __init__(self, problem: Problem, curvature: Curvature) -> None:
        self.problem, self.curvature = problem, curvature
        self.n_products = 0  # since the objective was last well above this `value`
        self.value = math.inf

    def step(self, point: Point, small: float) -> Step | None:
        problem, curvature = self.problem, self.curvature
        is_first = self.value == math.inf
        if point.value < (1 - SETTLED) * self.value:
            self.n_products, self.value = 0, point.value
        if self.n_products > MOST_IDLE_PRODUCTS:
            return None
        # The first step usually gives the proof. If it did not, the old curvature may be to blame.
        most = MOST_PRODUCTS // 5 if is_first else MOST_PRODUCTS
        if not is_first:
            curvature.forget()
        curvature.refresh(problem, point, is_near=True)
        region, n_products = orthant.around(problem, point), 0
        for _ in range(MOST_UNBLOCKINGS):
            solved, inverse = region, curvature.inverse(region)
            move, decrease, count = newton_step(problem, point, region, inverse, small, most)
            n_products, region = n_products + count, solved.unblocked(move)
            if region is solved:
                break
        self.n_products += n_products + 1
        reached = search_region(problem, point, solved, move, decrease)
        # Along collinear columns a step is long, and is spoilt if one of them stops at zero.
        if (room := solved.room(move)) < 1:
            at_edge = problem.at(solved.advance(room * (1 + 1e-15), move))
            reached = at_edge if at_edge.value < (reached or point).value else reached
        if reached is None:  # it may have been blocked by a change of sign
            reached = lbfgs.step(problem, curvature, point).reached
        if reached and not problem.l1:
            # Rounding shifts whole rows. Only the penalty sees that, and no step would undo it.
            reached = problem.at(reached.theta - reached.theta.mean(axis=1, keepdims=True))
        return Step(reached, decrease, 2 * n_products + 1, (point, solved.scatter(move)))
