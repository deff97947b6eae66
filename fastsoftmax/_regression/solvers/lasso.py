"""The proximal Newton step: the minimum of the quadratic model plus the L1 penalty."""

import numpy as np
from numpy.typing import NDArray

from ..._kernels.linalg.lasso import descend
from .algebra import Cholesky, damping, dot
from .problem import Point, Problem

SWEEPS = 30  # of coordinate descent in a round: about the cost of the round's factorisation
MOST_ROUNDS = 50
QUICK_ROUNDS = 2
FAR = 0.01  # at such a relative gap the model is worth only the quick rounds
CLOSE_ENOUGH = 1e-3  # a round that adds less than this share of the gain is the last


def minimise_quadratic(
    problem: Problem, point: Point, hessian: NDArray
) -> tuple[NDArray, float, float]:
    """The step, the objective's slope along it, and its predicted gain.

    Coordinate descent finds which coefficients are zero, but crawls when features are correlated.
    A linear solve on the others has the opposite strengths, so the two take turns.
    """
    start, gradient = point.theta.ravel(), point.gradient.ravel()
    penalties = np.where(np.arange(start.size) < point.theta[:-1].size, problem.l1, 0.0)
    np.einsum("jj->j", hessian)[:] *= 1 + damping(hessian.dtype)
    x, gain, features = start.copy(), 0.0, np.arange(len(point.theta) - 1)

    def slope() -> NDArray:
        return gradient + np.einsum("jk,k->j", hessian, x - start)

    for rounds in range(1, MOST_ROUNDS + 1):
        descend(hessian, penalties, x, slope(), SWEEPS)
        shift_to_least_penalty(problem, x.reshape(point.theta.shape), features)
        # A solve that falls short zeroes a coefficient, which a sweep might only bring back.
        # So after the first rounds it is repeated, on ever fewer coefficients, until it arrives.
        reached = _solve_on_support(hessian, penalties, x, slope())
        while not reached and rounds > QUICK_ROUNDS:
            reached = _solve_on_support(hessian, penalties, x, slope())
        penalty_change = dot(penalties, np.abs(x) - np.abs(start))
        last_gain, gain = gain, -dot(gradient + slope(), x - start) / 2 - penalty_change
        is_far = rounds >= QUICK_ROUNDS and gain > FAR * point.value
        if is_far or (reached and gain - last_gain <= CLOSE_ENOUGH * abs(gain)):
            break
    step = x - start
    return step.reshape(point.theta.shape), dot(gradient, step) + penalty_change, max(gain, 0.0)


def shift_to_least_penalty(problem: Problem, coef: NDArray, rows: NDArray) -> None:
    """Add to each of these rows the number that minimises its penalty.

    The loss cannot tell, so neither solver has the curvature to find it. It is the median of the
    row's entries and of the minima that the penalty would have for each count of negative ones.
    """
    entries, n_classes = coef[rows], coef.shape[1]
    pulls = problem.l1 * np.arange(-n_classes, n_classes + 1, 2) / n_classes
    if problem.l2:
        minima = entries.mean(axis=1, keepdims=True) + pulls / problem.l2
    else:
        minima = np.tile(np.where(pulls == 0, 0, np.copysign(np.inf, pulls)), (len(entries), 1))
    coef[rows] = entries - np.sort(np.hstack([entries, minima]), axis=1)[:, [n_classes]]


def _solve_on_support(hessian: NDArray, penalties: NDArray, x: NDArray, slope: NDArray) -> bool:
    """Move `x` toward the minimum for its signs, until one would change. True if it got there."""
    support = np.flatnonzero((x != 0) | (penalties == 0))
    signs = np.sign(x[support]) * (penalties[support] > 0)
    step = -Cholesky.of(hessian[support][:, support]).solve(
        slope[support] + penalties[support] * signs
    )
    room = np.divide(-x[support], step, out=np.full(len(step), np.inf), where=step * signs < 0)
    length = room.min(initial=1.0)
    x[support] = np.where(room <= length, 0.0, x[support] + length * step)
    return bool(length == 1)
