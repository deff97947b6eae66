"""The automatic values of `C`: a walk from a penalty that leaves nothing, to ever weaker ones.

Where it should end cannot be told beforehand. A feature on a small scale, or the difference of two
large ones, comes into the model only after many decades in which nothing changes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .._solvers.iterates import Point
from .._solvers.loop import minimise
from .._solvers.problem import Problem
from .model import Model
from .trainer import Fitted, Trainer
from .training_set import TrainingSet

ROUGH_TOL = 1e-4  # It moves a held-out score by far less than that score's standard error.
DECADES_IN_A_COUNT = 10  # So the default count of 20 gives two values in each decade.
LEVEL = 1e-3  # The model is level while its objective falls by less than this share in a decade.
MOST_LEVEL_DECADES = 16  # With L2, that finds a difference in two columns' eighth digit.
VANISHED = 1e-3  # Once the training loss is this share of the first, nothing is left to explain.
FIRST_DEGREES = 0.03  # The first L2 model has this many degrees of freedom for each class.
FREE = 30  # A prior that is this many standard errors wide does not restrain a coefficient.
NULL_TOL, INSIDE = 1e-9, 1 - 1e-6  # These keep the first L1 model at zero in spite of rounding.


class Walk:
    """Each `C` follows from the fit at the last. A step is tenfold while the model is level."""

    def __init__(self, trainer: Trainer, count: int) -> None:
        self.scout = trainer.but(tol=ROUGH_TOL, callback=None, progress=False)
        self.first, self.all_free = _least_range(trainer.data, trainer.settings.l1_ratio)
        self.step = DECADES_IN_A_COUNT / count  # in decades, as are the next two
        self.last_step = self.level_for = 0.0
        self.first_loss = self.objective = math.inf
        self.settled = self.first  # the first `C` since which the model has been level

    def after(self, fitted: Fitted) -> float | None:
        """The next `C`, unless a weaker penalty has nothing to add."""
        fall, self.objective = self.objective - fitted.objective, fitted.objective
        if not self.last_step:
            self.first_loss = fitted.loss
        if fall < LEVEL * self.last_step * fitted.objective:
            if not self.level_for:
                self.settled = fitted.model.C
            elif self.level_for <= self.last_step and self._stays_level(fitted.model):
                return None
            self.level_for += self.last_step
            self.last_step = max(self.step, 1)
        else:
            self.level_for, self.last_step, self.settled = 0.0, self.step, fitted.model.C
        C = fitted.model.C * 10**self.last_step
        has_ended = math.isinf(C) or (self.level_for >= MOST_LEVEL_DECADES and self.all_free < C)
        return C if fitted.loss > VANISHED * self.first_loss and not has_ended else None

    def _stays_level(self, model: Model) -> bool:
        """Whether one fit at the far end proves it. That stops as soon as it has gained enough."""
        near = self.scout.fit_after([model], model.C)
        least = (1 - LEVEL) * near.objective
        scout = self.scout.but(callback=lambda model: model.history[-1] < least)
        far_C = max(model.C * 10.0**MOST_LEVEL_DECADES, self.all_free)
        return scout.fit_after([near.model], far_C).model.converged


def changing_range(trainer: Trainer, count: int) -> list[float]:
    """So many values, even in the logarithm, over the range in which a walk's model changes."""
    walk = Walk(trainer, DECADES_IN_A_COUNT)
    C: float | None = walk.first
    trail = list[Fitted]()
    while C is not None and not (trail and trail[-1].ran_out):
        trail = [*trail[-1:], walk.scout.fit_after([each.model for each in trail], C)]
        C = walk.after(trail[-1])
    return np.geomspace(walk.first, max(walk.settled, 10 * walk.first), count).tolist()


def _least_range(data: TrainingSet, l1_ratio: float) -> tuple[float, float]:
    """The `C` that holds every feature at zero, and one that would hold none if it were alone."""
    problem = data.problem(1.0, l1_ratio).in_float64()
    theta = _null_parameters(data, problem)
    masses, first, second = problem.curvature_moments(theta)
    if problem.fit_intercept:
        second -= first * (first / np.where(masses > 0, masses, 1))
    curvatures = second.mean(axis=1) / problem.scale  # of the summed loss, as are the slopes
    counts = (problem.factors[:-1] > 0) & (problem.columns.range > 0) & (curvatures > 0)
    if not counts.any():  # `C` changes nothing
        return 1.0, 1.0
    factors, curvatures = problem.factors[:-1][counts], curvatures[counts]
    widths = FREE / np.sqrt(curvatures)
    with np.errstate(over="ignore"):
        all_free = float((factors * (l1_ratio * widths + (1 - l1_ratio) * widths * widths)).max())
    if not l1_ratio:
        return float(FIRST_DEGREES / (curvatures / factors).sum()), all_free
    slopes = np.abs(problem.at(theta).gradient[:-1][counts]).max(axis=1) / problem.scale
    pulls = np.maximum(slopes, NULL_TOL * np.sqrt(curvatures)) / factors
    return float(INSIDE * l1_ratio / pulls.max()), all_free


def _null_parameters(data: TrainingSet, problem: Problem) -> NDArray:
    """The optimum of the intercepts and unpenalised features, with the offset."""
    reach = np.abs(problem.columns.typical) + problem.columns.range
    factors, theta = problem.factors[:-1], data.cold_start()
    if not (is_penalised := (factors > 0) & (reach > 0)).any():
        return theta
    # No slope of the mean loss is larger than its feature is.
    holding = problem.scale * (factors[is_penalised] / reach[is_penalised]).min() / 2
    iterates = minimise(data.problem(holding, 1.0).in_float64(), Point(theta), NULL_TOL)
    return next(iterate.theta for iterate in iterates if iterate.status)
