"""A grid of `C` from the data, between a penalty that leaves nothing and one that does nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._solvers.iterates import Point
from .._solvers.loop import minimise
from .._solvers.problem import Problem
from .training_set import TrainingSet

_FIRST_DEGREES = 0.03  # of freedom, that an L2 grid's first model has for each class
_FREE = 30  # standard errors: a coefficient's prior this wide no longer restrains it
_LEAST_SPAN = 100
# Encoders have a few dimensions that are all but zero, and would stretch the grid over dozens of
# decades. A feature is taken for one if its variance is this far below that of nine in ten.
_DEAD, _DEAD_THOUGH_TELLING = 1e-6, 1e-12
_TELLING = 0.01  # of the loss: a feature that gains this much alone must get its turn
_NULL_TOL, _INSIDE = 1e-9, 1 - 1e-6  # so that the first L1 model is zero in spite of rounding


class Grid(NamedTuple):
    Cs: list[float]
    all_heard: float  # the `C` from which no telling feature is silenced by its scale


def make_grid(data: TrainingSet, l1_ratio: float, count: int) -> Grid:
    """Both ends follow from the slope and curvature of the loss, without the penalised features."""
    problem = data.problem(1.0, l1_ratio).in_float64()
    point = problem.at(theta := _null_parameters(data, problem))
    masses, first, second = problem.curvature_moments(theta)
    if problem.fit_intercept:
        second -= first * (first / np.where(masses > 0, masses, 1))
    curvatures = second.mean(axis=1) / problem.scale  # of the summed loss, as are the slopes
    counts = (problem.factors[:-1] > 0) & (problem.columns.range > 0) & (curvatures > 0)
    if not counts.any():  # `C` changes nothing
        return Grid(np.geomspace(1, _LEAST_SPAN, count).tolist(), 0.0)
    factors, curvatures = problem.factors[:-1][counts], curvatures[counts]
    slopes = np.abs(point.gradient[:-1][counts]).max(axis=1) / problem.scale

    def freeing(errors: float) -> NDArray:
        """The `C` at which each feature's prior is that many of its standard errors wide."""
        widths = errors / np.sqrt(curvatures)
        return factors * np.maximum(l1_ratio * widths, (1 - l1_ratio) * widths**2)

    is_telling = (slopes / np.sqrt(curvatures)) ** 2 / 2 * problem.scale > _TELLING * point.value
    usual = np.quantile(curvatures, 0.1, method="lower")
    is_alive = curvatures >= usual * np.where(is_telling, _DEAD_THOUGH_TELLING, _DEAD)
    if l1_ratio:
        pulls = np.maximum(slopes, _NULL_TOL * np.sqrt(curvatures)) / factors
        low = _INSIDE * l1_ratio / pulls.max()
    else:
        low = _FIRST_DEGREES / (curvatures / factors).sum()
    high = max(freeing(_FREE)[is_alive].max(), _LEAST_SPAN * low)
    heard = freeing(1.0)[is_alive & is_telling].max(initial=0)
    return Grid(np.geomspace(low, high, count).tolist(), heard)


def _null_parameters(data: TrainingSet, problem: Problem) -> NDArray:
    """The optimum of the intercepts and unpenalised features, with the offset."""
    reach = np.abs(problem.columns.typical) + problem.columns.range
    factors, theta = problem.factors[:-1], data.cold_start()
    if not (is_penalised := (factors > 0) & (reach > 0)).any():
        return theta
    # No slope of the mean loss is larger than its feature is.
    holding = problem.scale * (factors[is_penalised] / reach[is_penalised]).min() / 2
    iterates = minimise(data.problem(holding, 1.0).in_float64(), Point(theta), _NULL_TOL)
    return next(iterate.theta for iterate in iterates if iterate.status)
