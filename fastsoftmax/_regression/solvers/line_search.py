"""How far to go along a descent direction."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .algebra import dot, plus
from .problem import Point, Problem

SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the slope promises
MOST_TRIALS = 30
NOISE = 16  # the objective's rounding error, in units of eps times its value
STILL_STEEP = 0.25  # of the first slope; a full Newton step down an exponential leaves 1 / e


def noise(problem: Problem) -> float:
    """The relative rounding error of the objective."""
    return NOISE * float(np.finfo(problem.dtype).eps)


def search(
    problem: Problem, start: Point, path: Callable[[float], NDArray], slope: float
) -> Point | None:
    """Backtrack along `path(length)` from length 1. None means that no step helps."""
    length = 1.0
    if not slope < 0:
        return None
    for _ in range(MOST_TRIALS):
        trial = problem.at(path(length))
        change = trial.value - start.value
        if abs(change) <= noise(problem) * start.value:
            change = _change_by_gradient(problem, start, trial)
        if change <= SUFFICIENT_DECREASE * length * slope:
            return trial
        # The minimum of the parabola through what is known, within reason. NaN takes the least.
        shrink = slope * length / (2 * (slope * length - change))
        length *= min(0.5, max(0.1, shrink))
    return None


def _change_by_gradient(problem: Problem, start: Point, end: Point) -> float:
    """The trapezoid rule, which stays accurate when the values differ by less than their noise."""
    step = plus(end.theta, -1, start.theta)
    change = (dot(start.gradient, step) + dot(end.gradient, step)) / 2
    if problem.l1:
        change += problem.l1 * float((np.abs(end.theta[:-1]) - np.abs(start.theta[:-1])).sum())
    return change


def search_far(problem: Problem, start: Point, step: NDArray, slope: float) -> Point | None:
    """`search` along `step`, and twice as far if that is better: for steps dear to find."""
    best = search(problem, start, lambda length: plus(start.theta, length, step), slope)
    if best is not None and not problem.l1 and dot(best.gradient, step) < STILL_STEEP * slope:
        further = problem.at(plus(start.theta, 2, step))
        return further if further.value < best.value else best
    return best
