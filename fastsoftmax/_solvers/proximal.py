"""The minimum of a quadratic model plus the L1 penalty, by products with a cached Hessian.

The proof of an L1 fit is linear in the slope that is left, where the gap itself is quadratic. So
most of such a fit's iterations are spent close to the optimum, where a quadratic model serves as
well as the objective and is several times cheaper.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from .._linear.cached_hessian import CachedHessian
from .algebra import dot
from .curvature import Pair, with_pairs
from .preconditioner import Diagonal, Inverse
from .problem import Point, Problem
from .working_set import NEARLY, working_set

EXACT = 1e-8  # below this relative gain the model holds so well that it is worth solving closely
ROUGHEST = 1e-2  # the share of a step's gain that may be left, until then
MOST_PRODUCTS = 150  # in one step
MEMORY = 12  # pairs; on a quadratic, more add little


class MatrixFreeLasso:
    """The model of the objective about a point, in the parameters `x` of its working set."""

    def __init__(
        self,
        problem: Problem,
        point: Point,
        hessian: CachedHessian,
        diagonal: Diagonal,
        ridge: NDArray,
    ) -> None:
        self.free = working_set(problem, point, NEARLY)
        rows = self.free // point.theta.shape[1]
        self.hessian, self.diagonal, self.l1s = hessian, diagonal, problem.l1s[rows]
        self.ridge, self.dampings = ridge, np.append(ridge, 0)[rows]
        self.x, self.gradient = point.theta.ravel()[self.free], point.gradient.ravel()[self.free]
        self.pairs: deque[Pair] = deque(maxlen=MEMORY)
        self.gain, self.products = 0.0, 0
        self._inverse: tuple[NDArray, Inverse] | None = None
        hessian.move_to(problem.linear(point.theta), self.free)

    def accuracy(self, value: float) -> float:
        return ROUGHEST * min(1, self.gain / value / EXACT)

    def minimise(self, value: float, enough: float) -> None:
        """By OWL-QN with exact line searches, until the slope is under `enough` of the penalty."""
        while self.products < MOST_PRODUCTS:
            signs = np.sign(np.where(self.x == 0, -self.gradient, self.x)) * (self.l1s > 0)
            moving = (self.x != 0) | (np.abs(self.gradient) >= self.l1s)
            slope = (self.gradient + self.l1s * signs) * moving
            if ((np.abs(slope) <= enough * self.l1s) | (self.l1s == 0)).all():
                return
            step = self._quasi_newton_step(moving, slope)
            if -dot(slope, step) / 2 <= self.accuracy(value) * self.gain:
                return
            if not self._advance(step, signs, slope):
                if not self.pairs:
                    return
                self.pairs.clear()

    def _quasi_newton_step(self, moving: NDArray, slope: NDArray) -> NDArray:
        places = np.flatnonzero(moving)
        if self._inverse is None or not np.array_equal(places, self._inverse[0]):
            self._inverse = places, self.diagonal.restricted(self.free[places], self.ridge)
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
        self.gain += length * (descent - length * curvature / 2)
        self.pairs.append(Pair(step, change * (step != 0), curvature))
        return True
