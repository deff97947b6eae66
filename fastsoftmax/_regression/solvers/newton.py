"""Newton's method with a factorised Hessian; with an L1 penalty, that of a working set."""

import functools

import numpy as np
from numpy.typing import NDArray

from ..._data.hessians import hessian_work
from ..._data.samples import AnySamples
from . import lasso, limits, orthant
from .algebra import Cholesky, dot, plus
from .conjugate import newton_step
from .hessian import definite_hessian, is_doubtful
from .line_search import STILL_FALLING, search
from .problem import Iterations, Point, Problem
from .stopping import Judge, attainable

# Further than this down a separating direction, the probabilities that show it would soon vanish.
LONGEST_FREE_STEP = 4
FAST = 0.1  # of the last step's gain: the most that a step by an old Hessian may find left


def is_cheap(samples: AnySamples) -> bool:
    """Whether a whole Hessian is cheap enough to form at every iteration."""
    n_params = (samples.shape[1] + 1) * samples.n_classes
    work = hessian_work(samples, n_params)
    affordable = n_params <= limits.NEWTON_PARAMETERS and work <= limits.NEWTON_MULTIPLY_ADDS
    return affordable or n_params <= limits.ALWAYS_NEWTON_PARAMETERS


def step_work(samples: AnySamples, n_params: int) -> float:
    """The multiply-adds of forming a Hessian and factorising it."""
    return hessian_work(samples, n_params) + n_params**3 / 6


def polish(tol: float) -> float:
    """Small problems go past `tol`, for the coefficients' sake."""
    return min(tol, tol**2)


def minimise(problem: Problem, point: Point, tol: float) -> Iterations:
    judge = Judge(tol, polish(tol))
    iterate = _ProximalIteration() if problem.l1 else _smooth_iteration
    while True:
        step, gain, reached = iterate(problem, point, attainable(tol) * point.value)
        yield judge.rule(problem, point, step, gain, reached)
        point = reached or point


def advance(problem: Problem, point: Point, step: NDArray, slope: float) -> Point | None:
    """Search along a Newton step, which is dear enough to be worth lengthening."""
    longest = 1 if problem.l1 else LONGEST_FREE_STEP if problem.may_separate else np.inf
    path = functools.partial(plus, point.theta, y=step)
    return search(problem, point, path, slope, STILL_FALLING, longest)


def _smooth_iteration(
    problem: Problem, point: Point, small: float
) -> tuple[NDArray, float, Point | None]:
    free = np.arange(point.theta[: None if problem.fit_intercept else -1].size)
    hessian = definite_hessian(problem, point, free)
    factor = Cholesky.of(hessian)

    def inverse(gradient: NDArray) -> NDArray:
        step = np.zeros(gradient.shape)
        step.ravel()[: len(free)] = factor.solve(gradient.ravel()[: len(free)])
        return step

    step = -inverse(point.gradient)
    gain = -dot(point.gradient, step) / 2
    if is_doubtful(hessian, step.ravel()[: len(free)], gain, small):
        step, gain, _ = newton_step(problem, point, orthant.WholeSpace(point), inverse, small)
    return step, gain, advance(problem, point, step, -2 * gain)


class _ProximalIteration:
    """Near the optimum a Hessian changes little, so it is kept while its steps converge fast."""

    def __init__(self) -> None:
        self.last: lasso.Quadratic | None = None
        self.may_reuse = True

    def __call__(
        self, problem: Problem, point: Point, small: float
    ) -> tuple[NDArray, float, Point | None]:
        last, self.last = self.last, None
        if self.may_reuse and last is not None and last.still_serves(point):
            proving, gain, reached = self._step(problem, point, last.free, last.hessian, small)
            if reached is not None and gain <= FAST * last.gain:
                return proving, gain, reached
            self.may_reuse, self.last = False, None
        del last  # so that two Hessians are never in memory at once
        free = lasso.working_set(problem, point)
        return self._step(problem, point, free, definite_hessian(problem, point, free), small)

    def _step(
        self, problem: Problem, point: Point, free: NDArray, hessian: NDArray, small: float
    ) -> tuple[NDArray, float, Point | None]:
        self.last = model = lasso.Quadratic(problem, point, free, hessian)
        model.minimise()
        proving = model.step()
        if is_doubtful(hessian, model.move, model.gain, small):
            proving = model.refine(small)
        return proving, model.gain, advance(problem, point, model.step(), model.first_slope())
