"""The minimum of a quadratic model plus the L1 penalty, by coordinate descent on sparse columns.

It serves two classes. With more, its scalar steps lose to products that take all classes at once.
"""

import numpy as np
from numpy.typing import NDArray

from .._input.samples import Samples
from .._input.sparse import Sparse
from .._kernels.linear import coordinate_descent as kernel
from .._kernels.linear.formulas import Task
from .._linear.sums import predicted
from .algebra import dot
from .problem import Point, Problem
from .working_set import limited_working_set

FORCING = 0.1  # of the first slope: what a step may leave
MOST_ROUNDS = 200  # of a sweep forward and one back, in one step
NEWCOMERS = 20_000  # the working set may grow by this many, or else double
# A rare feature's few samples may all be saturated, so that it seems free to move without limit.
# Damping holds a parameter of average slope to so many log-odds, and vanishes with the slopes.
USUAL_MOVE = 3


def _jacobian(problem: Problem, theta: NDArray, free: NDArray) -> kernel.Jacobian:
    block = problem.samples
    assert isinstance(block, Samples)
    assert isinstance(block.X, Sparse)
    X = block.X if problem.centre is None else block.X.about(problem.centre)
    roots = problem.scale * block.masses(slice(None))
    for rows, p in predicted(block, Task.PROBABILITIES, problem.linear(theta), 2):
        roots[rows] = np.sqrt(roots[rows] * p[0] * p[1])
    columns, ends = np.full(len(theta), -1, np.int32), np.zeros(len(free), np.intp)
    columns[free] = np.arange(len(free))
    for _ in "count", "write":
        starts = np.append(0, ends.cumsum())
        entries = np.empty(starts[-1], np.int32), np.empty(starts[-1]), np.zeros(len(free))
        J, ends = kernel.Jacobian(starts, *entries), starts[:-1].copy()
        kernel.transpose_rows(X.arrays(), roots, columns, J, ends)
    return J


class CoordinateLasso:
    """The model of the objective about a point, in the log-odds `x` of its working set."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.free = free = np.flatnonzero(
            np.bincount(limited_working_set(problem, point, NEWCOMERS) // 2)
        )
        self.theta, self.J = point.theta, _jacobian(problem, point.theta, free)
        x = self.theta[free, 1] - self.theta[free, 0]
        pulls, l1s = (point.gradient[free, 1] - point.gradient[free, 0]) / 2, problem.l1s[free]
        slopes = np.abs(pulls + np.where(x == 0, np.clip(-pulls, -l1s, l1s), np.copysign(l1s, x)))
        sizes = problem.sizes[free]
        damping = sizes**2 * (slopes / sizes).sum() / max(len(free), 1) / USUAL_MOVE
        self.terms = kernel.Coordinates(x, pulls, problem.l2s[free] / 2 + damping, l1s)
        self.state = np.r_[x, np.zeros(problem.samples.shape[0])]  # `x`, then the kernel's `r`
        self.gain, self.rounds = 0.0, 0

    def first_slope(self) -> float:
        """The objective's, along the step."""
        x, terms = self.state[: len(self.free)], self.terms
        return dot(terms.gradient, x - terms.start) + dot(terms.l1s, abs(x) - abs(terms.start))

    def minimise(self, enough: float | None = None) -> None:
        """Until the slope is under `enough` of the penalty, or else has fallen by `FORCING`.

        A sweep forward and one back are a symmetric step, so Nesterov's momentum suits them. It
        starts again whenever the value rises.
        """
        J, terms, last, run = self.J, self.terms, self.state, 0
        while self.rounds < MOST_ROUNDS:
            last, self.state = self.state, self.state + run / (run + 3) * (self.state - last)
            x, r = np.split(self.state, [len(self.free)])
            forward, back = kernel.sweep(J, terms, x, r, True), kernel.sweep(J, terms, x, r, False)
            move = x - terms.start
            gain = -self.first_slope() - (dot(terms.ridge * move, move) + dot(r, r)) / 2
            self.gain, self.rounds, run = gain, self.rounds + 1, (run + 1) * (gain >= self.gain)
            enough = FORCING * forward if enough is None else enough
            if back <= enough and forward <= 2 * enough:
                return

    def step(self) -> NDArray:
        step = -self.theta
        step[self.free] += np.outer(self.state[: len(self.free)], [-0.5, 0.5])
        return step
