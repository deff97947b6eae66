"""The region around a point in which the objective is smooth.

That is the whole space, unless there is an L1 penalty. Then it is the orthant in which no
coefficient changes sign, and vectors hold only the parameters that are free to move.
"""

import numpy as np
from numpy.typing import NDArray

from .algebra import plus
from .lasso import shift_to_least_penalty
from .preconditioner import Blocks, Diagonal, Inverse
from .problem import Point, Problem


class WholeSpace:
    def __init__(self, point: Point) -> None:
        self.theta, self.slope = point.theta, point.gradient

    def gather(self, full: NDArray) -> NDArray:
        return full

    def scatter(self, values: NDArray) -> NDArray:
        return values

    def restrict(self, preconditioner: Blocks | Diagonal) -> Inverse:
        return preconditioner

    def advance(self, length: float, step: NDArray) -> NDArray:
        return plus(self.theta, length, step)


class Orthant(WholeSpace):
    """The intercepts, the non-zero coefficients, and the zeros whose gradient beats the penalty."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, l1 = problem, problem.l1
        movable = (point.theta != 0) | (point.gradient > l1) | (point.gradient < -l1)
        movable[-1] = problem.fit_intercept
        self.theta, self.free = point.theta, np.flatnonzero(movable)
        theta, gradient = self.gather(point.theta), self.gather(point.gradient)
        self.signs = np.sign(np.where(theta == 0, -gradient, theta)) * (
            self.free < point.theta[:-1].size
        )
        self.slope = gradient + l1 * self.signs

    def gather(self, full: NDArray) -> NDArray:
        return full.ravel()[self.free]

    def scatter(self, values: NDArray) -> NDArray:
        full = np.zeros(self.theta.shape)
        full.ravel()[self.free] = values
        return full

    def restrict(self, preconditioner: Blocks | Diagonal) -> Inverse:
        assert isinstance(preconditioner, Diagonal)
        return preconditioner.restricted(self.free)

    def advance(self, length: float, step: NDArray) -> NDArray:
        """Stop each coefficient at zero rather than let it change sign."""
        moved = self.gather(self.theta) + length * step
        theta = self.scatter(np.where(moved * self.signs < 0, 0.0, moved))
        # A row that is mostly zeros has nothing to gain from a shift.
        counts = np.bincount(self.free // theta.shape[1], minlength=len(theta))[:-1]
        shift_to_least_penalty(self.problem, theta, np.flatnonzero(2 * counts > theta.shape[1]))
        return theta


def around(problem: Problem, point: Point) -> WholeSpace:
    return Orthant(problem, point) if problem.l1 else WholeSpace(point)
