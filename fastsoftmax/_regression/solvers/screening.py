"""With an L1 penalty most features stay at zero, so solve without them and check afterwards."""

import math

import numpy as np

from . import lbfgs
from .lasso import NEARLY
from .problem import Iterations, Point, Problem, Verdict


def minimise(problem: Problem, point: Point, tol: float) -> Iterations:
    """L-BFGS on the likely features, with more of them until the penalty holds the rest at zero."""
    l1s = problem.l1s[:-1]
    pulls = np.abs(point.gradient[:-1]).max(axis=1)
    kept = point.theta[:-1].any(axis=1) | (l1s == 0)
    while True:
        kept |= pulls > NEARLY * l1s
        narrow = problem.narrowed(kept) if 0 < 2 * kept.sum() <= len(kept) else None
        if narrow is None:
            yield from lbfgs.minimise(problem, point, tol)
            return
        rows, theta = np.append(kept, True), np.zeros(point.theta.shape)
        start = Point(point.theta[rows], point.value, point.gradient[rows])
        for iterate in lbfgs.minimise(narrow, start, tol):
            theta[rows] = iterate.theta
            if iterate.verdict:
                break
            yield iterate._replace(theta=theta)

        # The proof extends to a feature that its dual probabilities leave inside the penalty.
        # By Cauchy and Schwarz, they change its gradient by no more than this.
        point, doubt = problem.at(theta), 0.0
        if iterate.verdict is Verdict.CONVERGED:
            sizes = problem.columns.about_zero(True).root_mean_square
            doubt = 2 * math.sqrt(iterate.proof.divergence) * sizes
        pulls = np.abs(point.gradient[:-1]).max(axis=1) + doubt
        if (pulls <= l1s)[~kept].all():
            runaway = np.zeros(theta.shape)
            runaway[rows] = 0 if iterate.runaway is None else iterate.runaway
            yield iterate._replace(theta=theta, runaway=runaway)
            return
        yield iterate._replace(theta=theta, verdict=None)
