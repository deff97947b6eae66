"""With an L1 penalty most features stay at zero, so solve without them and check the rest."""

import math
from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

from . import lbfgs
from .lasso import NEARLY
from .problem import Iterate, Iterations, Point, Problem, Verdict

# The features are chosen again when an iteration first gains less than each of these shares of the
# objective: early, when most can be dropped, and before the work of a proof is spent on too few.
REVIEWS = (3e-3, 1e-5)


def minimise(problem: Problem, point: Point, tol: float) -> Iterations:
    """L-BFGS on the likely features, with more of them until the penalty holds the rest at zero."""
    reviews = list(REVIEWS[1:] if point.theta[:-1].any() else REVIEWS)
    kept = _likely(problem, point)
    while narrow := problem.narrowed(kept) if 0 < 2 * kept.sum() <= len(kept) else None:
        if (outcome := (yield from _among(problem, narrow, kept, point, tol, reviews))) is None:
            return
        point, kept = outcome
    yield from lbfgs.minimise(problem, point, tol)


def _pulls(point: Point) -> NDArray:
    gradient = point.gradient[:-1]
    return np.maximum(gradient.max(axis=1), -gradient.min(axis=1))


def _likely(problem: Problem, point: Point) -> NDArray:
    return point.theta[:-1].any(axis=1) | (_pulls(point) >= NEARLY * problem.l1s[:-1])


def _among(
    problem: Problem, narrow: Problem, kept: NDArray, point: Point, tol: float, reviews: list[float]
) -> Generator[Iterate, None, tuple[Point, NDArray] | None]:
    """Solve on the `kept` features. Returns a point and other features, if those are needed."""
    rows, theta, l1s = np.append(kept, True), np.zeros(point.theta.shape), problem.l1s[:-1]
    start, last = Point(point.theta[rows], point.value, point.gradient[rows]), point.value
    for iterate in lbfgs.minimise(narrow, start, tol):
        theta[rows] = iterate.theta
        if iterate.verdict:
            break
        yield iterate._replace(theta=theta)
        gain, last = last - iterate.value, iterate.value
        if reviews and gain < reviews[0] * last:
            reviews[:] = [share for share in reviews if share * last <= gain]
            point = problem.at(theta.copy())
            likely = _likely(problem, point)
            if (_pulls(point) > l1s)[~kept].any() or 3 * likely.sum() < 2 * kept.sum():
                return point, likely

    # The proof extends to a feature that its dual probabilities leave inside the penalty.
    # By Cauchy and Schwarz, they change its gradient by no more than this.
    point, doubt = problem.at(theta), 0.0
    if iterate.verdict is Verdict.CONVERGED:
        sizes = problem.columns.about_zero(True).root_mean_square
        doubt = 2 * math.sqrt(iterate.proof.divergence) * sizes
    pulls = _pulls(point) + doubt
    if (pulls <= l1s)[~kept].all():
        runaway = None if iterate.runaway is None else np.zeros(theta.shape)
        if runaway is not None:
            runaway[rows] = iterate.runaway
        yield iterate._replace(theta=theta, runaway=runaway)
        return None
    yield iterate._replace(theta=theta, verdict=None)
    return point, kept | (pulls > NEARLY * l1s)
