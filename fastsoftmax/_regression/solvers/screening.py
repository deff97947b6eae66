"""With an L1 penalty most features stay at zero, so solve without them and check afterwards."""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from . import lbfgs
from .problem import Iterate, Iterations, Point, Problem, Verdict

NEARLY = 0.8  # of the penalty; a feature with this much gradient may well join in


def minimise(problem: Problem, point: Point, tol: float) -> Iterations:
    """L-BFGS on the likely features, with more of them until the penalty holds the rest at zero."""
    kept, verdict = point.theta[:-1].any(axis=1), None
    while True:
        pull = np.abs(point.gradient[:-1]).max(axis=1, initial=0) / problem.l1
        if verdict and (pull[~kept] <= 1).all():
            return verdict
        kept |= pull > NEARLY
        narrow = problem.narrowed(kept) if 0 < 2 * kept.sum() <= len(kept) else None
        if narrow is None:
            return (yield from lbfgs.minimise(problem, point, tol))
        verdict, theta = yield from _minimise_rows(narrow, point, np.r_[kept, True], tol)
        point = problem.at(theta)


def _minimise_rows(
    narrow: Problem, point: Point, rows: NDArray, tol: float
) -> Generator[Iterate, None, tuple[Verdict, NDArray]]:
    """Solve for only those rows of `theta`, but report all of it."""
    start, theta = Point(point.theta[rows], point.value, point.gradient[rows]), point.theta
    iterations = lbfgs.minimise(narrow, start, tol)
    while True:
        try:
            reached = next(iterations)
        except StopIteration as end:
            return end.value, theta
        theta = np.zeros(theta.shape)
        theta[rows] = reached.theta
        yield Iterate(theta, reached.value)
