"""How far to go along a descent direction."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .algebra import dot, plus
from .iterates import Point
from .orthant import WholeSpace
from .problem import Problem

# A step is judged by its decrease, as a share of what the first slope promises. At the bottom of a
# parabola that is a half, and after a Newton step down an exponential it is `1 - 1 / e`.
SUFFICIENT, STILL_FALLING, STILL_STRAIGHT = 1e-4, 0.6, 0.9
MOST_RETREATS = 40
MOST_ADVANCES = 60  # enough halvings to find the wall that an outlying, saturated row makes
# Further than this down a separating direction, the probabilities that show it would soon vanish.
LONGEST_FREE_STEP = 4
NOISE = 16  # the objective's rounding error, in units of eps times its value
NOISIEST = 1e-5  # of the objective; a larger change is believed


def noise(problem: Problem, point: Point) -> float:
    """The rounding error of the objective, which grows with the terms that cancel in a logit."""
    terms = problem.largest_term(point.theta)
    return float(np.finfo(problem.dtype).eps) * (NOISE + terms) * point.value


def search_region(
    problem: Problem, point: Point, region: WholeSpace, move: NDArray, decrease: float
) -> Point | None:
    """Along a move of the region's free parameters."""
    longest = LONGEST_FREE_STEP if problem.may_separate else math.inf
    return _search(
        problem,
        point,
        functools.partial(region.advance, step=move),
        -2 * decrease,
        STILL_STRAIGHT,
        longest,
    )


def search_newton_step(problem: Problem, point: Point, step: NDArray, slope: float) -> Point | None:
    """Along the minimum of a quadratic model, which is dear enough to be worth lengthening."""
    longest = 1 if problem.l1 else LONGEST_FREE_STEP if problem.may_separate else math.inf
    return _search(
        problem, point, functools.partial(plus, point.theta, y=step), slope, STILL_FALLING, longest
    )


def _search(
    problem: Problem,
    start: Point,
    path: Callable[[float], NDArray],
    slope: float,
    too_short: float,
    longest: float,
) -> Point | None:
    """A point of `path(length)`, by Goldstein's conditions. None means that no step helps.

    A step is lengthened while its share of the promised decrease is above `too_short`.
    """
    if not slope < 0:
        return None
    best, best_change = None, 0.0
    short, length, long = 0.0, 1.0, math.inf
    for trials in range(MOST_RETREATS + MOST_ADVANCES):
        trial = problem.at(_centred(problem, path(length)))
        change = trial.value - start.value
        if abs(change) <= NOISIEST * start.value and abs(change) <= noise(problem, start):
            change = _change_by_gradient(problem, start, trial)
        if change <= SUFFICIENT * length * slope and change < best_change:
            best, best_change, short = trial, change, length
        else:
            long = length
        if best is None:
            if trials == MOST_RETREATS:
                break
            # The minimum of the parabola through what is known, within reason. NaN takes the least.
            length *= min(0.5, max(0.1, slope * length / (2 * (slope * length - change))))
            continue
        enough = too_short if long == math.inf else STILL_STRAIGHT
        if best_change >= enough * short * slope or short >= longest:
            break
        length = min(2 * short, (short + long) / 2)
    return best


def _centred(problem: Problem, theta: NDArray) -> NDArray:
    """Nothing holds the mean of an unpenalised feature's row, whose drift would cost it digits."""
    if problem.may_separate:
        rows = np.flatnonzero(~problem.is_penalised)
        theta[rows] -= theta[rows].mean(axis=1, keepdims=True)
    return theta


def _change_by_gradient(problem: Problem, start: Point, end: Point) -> float:
    """The trapezoid rule, which stays accurate when the values differ by less than their noise."""
    step = plus(end.theta, -1, start.theta)
    change = (dot(start.gradient, step) + dot(end.gradient, step)) / 2
    if problem.l1:
        change += float(np.einsum("j,jk->", problem.l1s, np.abs(end.theta) - np.abs(start.theta)))
    return change
