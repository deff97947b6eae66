"""The region around a point in which the objective is smooth.

That is the whole space, unless there is an L1 penalty. Then it is the orthant in which no
coefficient changes sign, and vectors hold only the parameters that are free to move.
"""

import numpy as np
from numpy.typing import NDArray

from .algebra import plus
from .preconditioner import Diagonal, Inverse, Preconditioner
from .problem import Point, Problem
from .working_set import working_set


class WholeSpace:
    def __init__(self, point: Point) -> None:
        self.theta, self.slope = point.theta, point.gradient

    def gather(self, full: NDArray) -> NDArray:
        return full

    def scatter(self, values: NDArray) -> NDArray:
        return values

    def restrict(self, preconditioner: Preconditioner) -> Inverse:
        return preconditioner

    def advance(self, length: float, step: NDArray) -> NDArray:
        return plus(self.theta, length, step)

    def unblocked(self, step: NDArray) -> "WholeSpace":
        """Without the parameters that `step` would take out of the region at once."""
        return self


class Orthant(WholeSpace):
    """`free` holds positions in `theta.ravel()`. Their `signs` are 0 where there is no penalty."""

    def __init__(self, problem: Problem, point: Point, free: NDArray, signs: NDArray) -> None:
        self.problem, self.theta, self.free, self.signs = problem, point.theta, free, signs
        self.rows = free // point.theta.shape[1]
        self.point, self.slope = point, self.gather(point.gradient) + problem.l1s[self.rows] * signs

    def unblocked(self, step: NDArray) -> WholeSpace:
        kept = (self.gather(self.theta) != 0) | (step * self.signs >= 0)
        return (
            self
            if kept.all()
            else Orthant(self.problem, self.point, self.free[kept], self.signs[kept])
        )

    def gather(self, full: NDArray) -> NDArray:
        return full.ravel()[self.free]

    def scatter(self, values: NDArray) -> NDArray:
        full = np.zeros(self.theta.shape)
        full.ravel()[self.free] = values
        return full

    def restrict(self, preconditioner: Preconditioner) -> Inverse:
        assert isinstance(preconditioner, Diagonal)
        return preconditioner.restricted(self.free)

    def advance(self, length: float, step: NDArray) -> NDArray:
        """Stop each coefficient at zero rather than let it change sign."""
        moved = self.gather(self.theta) + length * step
        theta = self.scatter(np.where(moved * self.signs < 0, 0.0, moved))
        # A row that is mostly zeros has nothing to gain from a shift.
        crowded = np.flatnonzero(2 * np.bincount(self.rows[self.signs != 0]) > theta.shape[1])
        theta[crowded] = shift_to_least_penalty(self.problem, theta[crowded])
        return theta


def around(problem: Problem, point: Point) -> WholeSpace:
    """With L1: the parameters that are not zero, or whose gradient beats their penalty."""
    if not problem.l1:
        return WholeSpace(point)
    free = working_set(problem, point, 1.0)
    theta, gradient = point.theta.ravel()[free], point.gradient.ravel()[free]
    signs = np.sign(np.where(theta == 0, -gradient, theta))
    return Orthant(problem, point, free, signs * (problem.l1s[free // point.theta.shape[1]] > 0))


def shift_to_least_penalty(problem: Problem, rows: NDArray) -> NDArray:
    """Add to each of these penalised rows of `theta` the number that minimises its penalty.

    The loss cannot tell, so no solver has the curvature to find it. It is the median of the
    row's entries and of the minima that the penalty would have for each count of negative ones.
    """
    n_classes = rows.shape[1]
    pulls = problem.l1 * np.arange(-n_classes, n_classes + 1, 2) / n_classes
    if problem.l2:
        minima = rows.mean(axis=1, keepdims=True) + pulls / problem.l2
    else:
        minima = np.tile(np.where(pulls == 0, 0, np.copysign(np.inf, pulls)), (len(rows), 1))
    return rows - np.sort(np.hstack([rows, minima]), axis=1)[:, [n_classes]]
