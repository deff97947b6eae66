"""The proximal Newton step: the minimum of the quadratic model plus the L1 penalty."""

import numpy as np
from numpy.typing import NDArray

from .._kernels.lasso import descend
from .algebra import Cholesky, damping, dot
from .problem import Point, Problem

SWEEPS = 30  # of coordinate descent in a round: about the cost of the round's factorisation
MOST_ROUNDS = 200
FAR, ROUNDS_WHEN_FAR = 0.01, 2  # at such a relative gap the model is not worth solving exactly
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
    x, slope, gain = start.copy(), gradient.copy(), 0.0
    for rounds in range(1, MOST_ROUNDS + 1):
        descend(hessian, penalties, x, slope, SWEEPS)
        _shift_to_medians(problem, x.reshape(point.theta.shape)[:-1])
        reached = _solve_on_support(
            hessian, penalties, x, gradient + np.einsum("jk,k->j", hessian, x - start)
        )
        slope = gradient + np.einsum("jk,k->j", hessian, x - start)
        penalty_change = dot(penalties, np.abs(x) - np.abs(start))
        last_gain, gain = gain, -dot(gradient + slope, x - start) / 2 - penalty_change
        is_far = rounds >= ROUNDS_WHEN_FAR and gain > FAR * point.value
        if is_far or gain <= last_gain or (reached and gain - last_gain <= CLOSE_ENOUGH * gain):
            break
    step = x - start
    return step.reshape(point.theta.shape), dot(gradient, step) + penalty_change, max(gain, 0.0)


def _shift_to_medians(problem: Problem, coef: NDArray) -> None:
    """Shift each row to lower its penalty. The loss cannot tell, so sweeps would not find it."""
    ordered, n_classes = np.sort(coef, axis=1), coef.shape[1]
    shifted = (
        coef - np.clip(0, ordered[:, (n_classes - 1) // 2], ordered[:, n_classes // 2])[:, None]
    )
    old, new = (
        (problem.l1 * np.abs(c) + problem.l2 / 2 * c**2).sum(axis=1) for c in (coef, shifted)
    )
    coef[new < old] = shifted[new < old]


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
