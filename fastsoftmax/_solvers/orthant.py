"""The region around a point in which the objective is smooth.

That is the whole space, unless there is an L1 penalty. Then it is the orthant in which no
coefficient changes sign, and vectors hold only the parameters that are free to move.
"""

import numpy as np
from numpy.typing import NDArray

from .algebra import plus
from .iterates import Point
from .preconditioner import Diagonal, Inverse, Preconditioner
from .problem import Problem
from .working_set import Free, working_set


class WholeSpace:
    copies = 1  # as in `Free`

    def __init__(self, point: Point) -> None:
        self.theta, self.gradient = point.theta, point.gradient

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

    def room(self, step: NDArray) -> float:
        """The length of `step` that takes it to the region's edge."""
        return np.inf


class Orthant(WholeSpace):
    """The `signs` of the `free` parameters are 0 where there is no penalty."""

    def __init__(self, problem: Problem, point: Point, free: Free, signs: NDArray) -> None:
        self.problem, self.point, self.theta = problem, point, point.theta
        self.free, self.signs, self.copies = free, signs, free.copies
        self.rows = free.places // point.theta.shape[1]
        self.gradient = free.gather(point.gradient) + problem.l1s[self.rows] * signs

    def unblocked(self, step: NDArray) -> WholeSpace:
        kept = (self.gather(self.theta) != 0) | (step * self.signs >= 0)
        if kept.all():
            return self
        free = Free(self.point, self.free.places[kept])
        return Orthant(self.problem, self.point, free, self.signs[kept])

    def room(self, step: NDArray) -> float:
        x = self.gather(self.theta)
        is_shrinking = (step * self.signs < 0) & (x != 0)
        return float((-x[is_shrinking] / step[is_shrinking]).min(initial=np.inf))

    def gather(self, full: NDArray) -> NDArray:
        return self.free.gather(full)

    def scatter(self, values: NDArray) -> NDArray:
        return self.free.scatter(values)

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
    free = Free(point, working_set(problem, point, 1.0))
    theta, gradient = free.gather(point.theta), free.gather(point.gradient)
    is_penalised = problem.l1s[free.places // point.theta.shape[1]] > 0
    return Orthant(
        problem, point, free, np.sign(np.where(theta == 0, -gradient, theta)) * is_penalised
    )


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
