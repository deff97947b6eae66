"""Proximal Newton steps for sparse rows under an L1 penalty, with a Hessian that is never formed.

The proof of an L1 fit is linear in the slope that is left, where the gap itself is quadratic. So
most of such a fit's iterations are spent close to the optimum, where a quadratic model serves as
well as the objective and is several times cheaper.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from ..._data.frozen import FrozenHessian, stored_bytes
from ..._data.samples import Samples
from . import limits, newton
from .algebra import dot
from .curvature import Curvature, Pair, with_pairs
from .lasso import NEARLY
from .preconditioner import Diagonal, Inverse
from .problem import Point, Problem
from .stopping import PROMISE, attainable

NEAR = 1e-3  # a relative gain this small means that a quadratic model will hold
EXACT = 1e-8  # below this one it holds so well that it is worth solving closely
ROUGHEST = 1e-2  # the share of a step's gain that may be left, until then
DAMPING = 0.1  # of L-BFGS's caution: a rare, saturated feature would overshoot without any
MOST_STEPS = 15  # half will do, unless float32 is too coarse for the Hessian
MOST_PRODUCTS = 150  # in one step
MEMORY = 12  # pairs; on a quadratic, more add little


def suits(problem: Problem) -> bool:
    block = problem.samples
    is_here = isinstance(block, Samples) and stored_bytes(block) <= limits.DUAL_BYTES
    return (
        is_here and block.is_sparse and problem.l1 > 0 and not (problem.l2 or problem.may_separate)
    )


class Steps:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.taken, self.share = problem, 0, NEAR
        self.hessian: FrozenHessian | None = None

    def take(
        self, point: Point, curvature: Curvature, tol: float
    ) -> tuple[Point | None, float, int]:
        """Where it led, a guess at the gain that is left, and the cost in passes."""
        problem, self.taken = self.problem, self.taken + 1
        if self.taken > MOST_STEPS:
            return None, 0.0, 0
        assert isinstance(problem.samples, Samples)
        self.hessian = self.hessian or FrozenHessian(problem.samples, problem.scale, problem.centre)
        assert isinstance(curvature.preconditioner, Diagonal)
        ridge = DAMPING * curvature.ridge_for(self.share * point.value)
        model = Model(problem, point, self.hessian, curvature.preconditioner, ridge)
        model.minimise(point.value, enough=attainable(tol) * PROMISE / 3)
        self.share = model.gain / point.value
        step = -point.theta
        step.ravel()[model.free] += model.x
        reached = newton.advance(problem, point, step, -2 * model.gain)
        return reached, model.gain * model.accuracy(point.value), 2 + model.products // 3


class Model:
    """Of the objective about a point, in the parameters that are not zero or soon may not be."""

    def __init__(
        self,
        problem: Problem,
        point: Point,
        hessian: FrozenHessian,
        diagonal: Diagonal,
        ridge: NDArray,
    ) -> None:
        chosen = (point.theta != 0) | (np.abs(point.gradient) > NEARLY * problem.l1s[:, None])
        chosen[-1] = problem.fit_intercept
        self.free, self.hessian, self.diagonal = np.flatnonzero(chosen), hessian, diagonal
        self.l1s = problem.l1s[self.free // chosen.shape[1]]
        self.ridge, self.dampings = ridge, np.append(ridge, 0)[self.free // chosen.shape[1]]
        self.x, self.gradient = point.theta.ravel()[self.free], point.gradient.ravel()[self.free]
        self.pairs: deque[Pair] = deque(maxlen=MEMORY)
        self.gain, self.products = 0.0, 0
        self._inverse: tuple[NDArray, Inverse] | None = None
        hessian.freeze(problem.linear(point.theta), self.free)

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
        change = self.hessian.times(step) + self.dampings * step
        descent, curvature = -dot(slope, step), dot(step, change)
        self.products += 1
        if not (descent > 0 and 0 < curvature < math.inf):
            return False
        room = np.divide(-self.x, step, out=np.full(len(step), np.inf), where=step * signs < 0)
        length = min(descent / curvature, first := room.min(initial=np.inf))
        if length < 1 == first and descent > 0.6 * curvature:
            length = 1.0  # nearly as good, and it leaves exact zeros
        self.x = np.where(room <= length, 0.0, self.x + length * step)
        self.gradient += length * change
        self.gain += length * (descent - length * curvature / 2)
        self.pairs.append(Pair(step, change * (step != 0), curvature))
        return True
