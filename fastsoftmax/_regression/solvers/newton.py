"""Newton steps: exact for small problems, and by conjugate gradients to check large ones."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .algebra import Cholesky, dot, plus
from .lasso import minimise_quadratic
from .line_search import search_far
from .problem import Iterations, Point, Problem
from .stopping import Judge

MOST_CG_STEPS = 200
CG_WINDOW = 2  # steps at least, over which the gain must have died down
CG_RESIDUAL = 0.05  # of a gain that matters: covers a preconditioner that is this far off
CG_EXHAUSTED = 1e-8  # likewise; further steps would only magnify rounding errors


def minimise(problem: Problem, point: Point, tol: float) -> Iterations:
    """Newton's method with the whole Hessian. It goes past `tol`, for the coefficients' sake."""
    judge, size = Judge(problem, tol, polish=min(tol, tol**2)), point.theta.size
    while True:
        hessian = _pin_class_means(problem, problem.hessian(point.theta)).reshape(size, size)
        if problem.l1:
            step, slope, gain = minimise_quadratic(problem, point, hessian)
        else:
            step = -Cholesky.of(hessian).solve(point.gradient.ravel()).reshape(point.theta.shape)
            slope = dot(point.gradient, step)
            gain = -slope / 2
        reached = search_far(problem, point, step, slope)
        yield (point := reached or point)
        if verdict := judge.verdict(point, step, gain, stuck=reached is None):
            return verdict


def _pin_class_means(problem: Problem, hessian: NDArray) -> NDArray:
    """Give curvature to adding one number to a whole row, which the loss cannot see.

    The gradient has no part in those directions, so the step is unchanged. An L1 penalty does
    pull along them, and then only the intercepts are pinned.
    """
    rows = np.einsum("jkjm->jkm", hessian)[-1 if problem.l1 else 0 :]
    rows += (np.einsum("jkk->j", rows) / rows.shape[1] ** 2)[:, None, None]
    return hessian


def conjugate_gradients(
    multiply: Callable[[NDArray], NDArray],
    precondition: Callable[[NDArray], NDArray],
    slope: NDArray,
    small: float,
    least_steps: int,
) -> tuple[NDArray, float]:
    """A Newton step from Hessian products, and its predicted gain.

    Stops when what is left looks negligible beside the gain so far, or beside a `small` one.
    A direction that is far flatter than the preconditioner thinks shows only after the others are
    done with, so it asks for far more before `least_steps`.
    """
    step, residual, gains = np.zeros(slope.shape), -slope, list[float]()
    direction = precondition(residual)
    size = dot(residual, direction)
    while size > 0 and len(gains) < MOST_CG_STEPS:
        product = multiply(direction)
        curvature = dot(direction, product)
        if not curvature > 0:  # too flat to measure: the preconditioner's guess has to do
            return plus(step, 1, direction), sum(gains) + size / 2
        step = plus(step, size / curvature, direction)
        gains.append(size**2 / curvature / 2)
        residual = plus(residual, -size / curvature, product)
        scaled = precondition(residual)
        size, last_size = dot(residual, scaled), size
        window, matters = max(CG_WINDOW, len(gains) // 4), max(sum(gains), small)
        has_died_down = len(gains) >= window and sum(gains[-window:]) <= matters / 2
        allowance = CG_RESIDUAL if len(gains) >= least_steps else CG_EXHAUSTED
        if has_died_down and size / 2 <= allowance * matters:
            break
        direction = plus(scaled, size / last_size, direction)
    return step, sum(gains)
