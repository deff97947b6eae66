"""The minimum of a quadratic model plus the L1 penalty, by products with a cached Hessian.

The proof of an L1 fit is linear in the slope that is left, where the gap itself is quadratic. So
most of such a fit's iterations are spent close to the optimum, where a quadratic model serves as
well as the objective and is several times cheaper.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from . import projection
from .algebra import dot
from .cached_hessian import CachedHessian
from .curvature import SETTLED, WARM_GAP, Pair, ridge_for, with_pairs
from .iterates import Point, Step
from .line_search import search_newton_step
from .preconditioner import Diagonal, Inverse
from .problem import Problem
from .working_set import NEARLY, Free, working_set

EXACT = 1e-8  # below this relative decrease the model is worth solving closely
ROUGHEST = 1e-2  # the share of a step's decrease that may be left, until then
MOST_PRODUCTS = 150  # in one step
DAMPING = 0.1  # of L-BFGS's: a rare, saturated feature would overshoot without any
MEMORY = 12  # pairs; on a quadratic, more add little


class CachedLasso:
    """Newton's inner solver for CSR rows. The products have five digits."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.hessian = CachedHessian(problem)
        self.gap = math.nan  # relative, as the last step found it
        self.decrease = math.inf
        self.value = math.inf  # where the preconditioner was built

    def step(self, point: Point, small: float) -> Step:
        """Its decrease is the one that it expects to be left."""
        problem = self.problem
        if self.decrease < small and (
            last := projection.finish(problem, point, small, self._project)
        ):
            return last
        if math.isnan(self.gap):
            self.gap = 10 * WARM_GAP if point.theta[:-1].any() else 1.0
        ridge = DAMPING * ridge_for(problem, self.gap * point.value)
        if self.value - point.value > SETTLED * point.value:
            self.diagonal, self.value = Diagonal(problem, point.theta, ridge), point.value
        model = QuadraticModel(problem, point, self.hessian, self.diagonal, ridge)
        model.minimise(point.value, enough=3 * small / point.value)
        self.gap, step = model.decrease / point.value, model.free.scatter(model.x) - point.theta
        reached = search_newton_step(problem, point, step, -2 * model.decrease)
        self.decrease = model.decrease * model.accuracy(point.value)
        return Step(reached, self.decrease, 2 + model.products // 3)

    def _project(self, point: Point, enough: float) -> NDArray:
        no_ridge = np.zeros(len(point.theta) - 1)
        model = QuadraticModel(self.problem, point, self.hessian, self.diagonal, no_ridge)
        model.x.fill(0)
        model.minimise(math.inf, enough)  # beside an infinite value no decrease is large enough
        return model.free.scatter(model.x)


class QuadraticModel:
    """The model of the objective about a point, in the parameters `x` of its working set."""

    def __init__(
        self,
        problem: Problem,
        point: Point,
        hessian: CachedHessian,
        diagonal: Diagonal,
        ridge: NDArray,
    ) -> None:
        self.point, self.free = point, Free(point, working_set(problem, point, NEARLY))
        rows = self.free.places // point.theta.shape[1]
        self.hessian, self.diagonal, self.l1s = hessian, diagonal, problem.l1s[rows]
        self.ridge = np.maximum(ridge, problem.l2s[:-1])
        self.dampings = np.append(self.ridge, 0)[rows]
        self.x, self.gradient = self.free.gather(point.theta), self.free.gather(point.gradient)
        self.pairs: deque[Pair] = deque(maxlen=MEMORY)
        self.decrease, self.products = 0.0, 0
        self._inverse: tuple[NDArray, Inverse] | None = None
        hessian.move_to(point.theta, self.free.places)

    def accuracy(self, value: float) -> float:
        return ROUGHEST * min(1, self.decrease / value / EXACT)

    def minimise(self, value: float, enough: float) -> None:
        """By OWL-QN with exact line searches, until the slope is under `enough` of the penalty."""
        while self.products < MOST_PRODUCTS:
            signs = np.sign(np.where(self.x == 0, -self.gradient, self.x)) * (self.l1s > 0)
            moving = (self.x != 0) | (np.abs(self.gradient) >= self.l1s)
            slope = (self.gradient + self.l1s * signs) * moving
            if ((np.abs(slope) <= enough * self.l1s) | (self.l1s == 0)).all():
                return
            step = self._quasi_newton_step(moving, slope)
            if -dot(slope, step) / 2 <= self.accuracy(value) * self.decrease:
                return
            if not self._advance(step, signs, slope):
                if not self.pairs:
                    return
                self.pairs.clear()

    def _quasi_newton_step(self, moving: NDArray, slope: NDArray) -> NDArray:
        places = np.flatnonzero(moving)
        if self._inverse is None or not np.array_equal(places, self._inverse[0]):
            self._inverse = (
                places,
                self.diagonal.restricted(Free(self.point, self.free.places[places]), self.ridge),
            )
        inverse = self._inverse[1]

        def precondition(vector: NDArray) -> NDArray:
            result = np.zeros(len(vector))
            result[places] = inverse(vector[places])
            return result

        return with_pairs(precondition, list(self.pairs), slope.shape)(-slope) * moving

    def _advance(self, step: NDArray, signs: NDArray, slope: NDArray) -> bool:
        """To the least value on the line to the end of `step`, with changes of sign stopped."""
        step = np.where((self.x + step) * signs < 0, -self.x, step)
        if not dot(slope, step) < 0:  # the parts that were stopped had made up for others
            step *= slope * step < 0
        change = self.hessian.times(step) + self.dampings * step
        descent, curvature = -dot(slope, step), dot(step, change)
        self.products += 1
        if not (descent > 0 and 0 < curvature < math.inf):
            return False
        to_zero = np.divide(-self.x, step, out=np.full(len(step), np.inf), where=step * signs < 0)
        length = min(descent / curvature, first := to_zero.min(initial=np.inf))
        if length < 1 == first and descent > 0.6 * curvature:
            length = 1.0  # nearly as good, and it leaves exact zeros
        self.x = np.where(to_zero <= length, 0.0, self.x + length * step)
        self.gradient += length * change
        self.decrease += length * (descent - length * curvature / 2)
        self.pairs.append(Pair(step, change * (step != 0), curvature))
        return True
