"""Exact Hessians of some of the parameters, made fit to be factorised."""

import numpy as np
from numpy.typing import NDArray

from .algebra import damping, dot
from .certificate import least_slope
from .problem import Point, Problem

LONGEST_MOVE = 1000  # in log-odds, that a parameter with next to no curvature is given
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
