"""Exact Hessians of some of the parameters, made fit to be factorised."""

import numpy as np
from numpy.typing import NDArray

from .._runtime import routes
from .algebra import Cholesky, damping, dot
from .certificate import least_slope
from .orthant import WholeSpace
from .preconditioner import Inverse
from .problem import Point, Problem

LONGEST_MOVE = 1000  # in log-odds, that a parameter with next to no curvature is given
CORE_PARAMETERS = 600  # at most, that get an exact Hessian beside a diagonal preconditioner
MUCH_DAMPED = 1e-3  # of the gain: if the damping costs more, it has held the step back


def definite_hessian(problem: Problem, point: Point, free: NDArray) -> NDArray:
    """Among the `free` parameters, with curvature added where the true one has none to go by."""
    hessian, n_classes = problem.hessian(point.theta, free), point.theta.shape[1]
    diagonal, rows = np.einsum("jj->j", hessian), free // n_classes
    # Where every sample is saturated, some on the wrong side, there is a slope and no curvature.
    slopes = least_slope(problem, point.theta, point.gradient).ravel()[free]
    np.maximum(diagonal, np.abs(slopes) * problem.sizes[rows] / LONGEST_MOVE, out=diagonal)
    # The loss cannot see one number added to a whole row, and the gradient has no part in that, so
    # curvature there leaves the step unchanged. An L1 penalty does pull along it.
    is_whole = np.bincount(rows)[rows] == n_classes
    cells = np.flatnonzero(is_whole & (problem.l1s[rows] == 0)).reshape(-1, n_classes)
    pins = diagonal[cells].sum(axis=1) / n_classes**2
    hessian[cells[:, :, None], cells[:, None, :]] += pins[:, None, None]
    return hessian


def is_held_back(hessian: NDArray, move: NDArray, gain: float) -> bool:
    """Whether a step went where the matrix has few digits, so that the damping counts."""
    damped = damping(hessian.dtype) * dot(np.diagonal(hessian).copy(), move**2)
    return not damped <= MUCH_DAMPED * gain


def with_exact_core(problem: Problem, point: Point, region: WholeSpace, rough: Inverse) -> Inverse:
    """Add to a `rough` inverse the exact one of the features that their penalty holds least.

    Only among those can columns be so nearly collinear that a diagonal is of no use.
    """
    n_classes, most = point.theta.shape[1], routes.current.core_parameters or CORE_PARAMETERS
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_penalty = problem.factors / (problem.means * problem.sizes)
    relative_penalty[-1] = -1 if problem.fit_intercept else np.inf
    is_core = np.zeros(point.theta.shape, bool)
    is_core[np.argsort(relative_penalty, kind="stable")[: most // n_classes]] = True
    is_core[-1] &= problem.fit_intercept
    places = np.flatnonzero(region.gather(is_core))
    if not len(places):
        return rough
    free = region.gather(np.arange(is_core.size)).ravel()[places]
    factor = Cholesky.of(definite_hessian(problem, point, free))

    def inverse(gradient: NDArray) -> NDArray:
        step = np.ascontiguousarray(rough(gradient))
        step.ravel()[places] += factor.solve(gradient.ravel()[places])
        return step

    return inverse
