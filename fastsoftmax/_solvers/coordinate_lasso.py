"""Newton's inner solver for a lasso of two classes: coordinate descent on columns."""

import math

import numpy as np
from numpy.typing import NDArray

from .._kernels.linear import coordinate_descent as kernel
from . import projection
from .algebra import dot
from .iterates import Point, Step
from .line_search import search_newton_step
from .problem import Problem
from .working_set import Free, limited_working_set

FORCING = 0.1  # of the first sweep's steepest gradient: what a step may leave
MOST_ROUNDS = 200  # of a sweep forward and one back, in one step
NEWCOMERS = 20_000  # the working set may grow by this many, or else double
# A rare feature's few samples may all be saturated, so that it seems free to move without limit.
# Damping holds a parameter of average slope to so many log-odds, and vanishes with the slopes.
USUAL_MOVE = 3
HALVES = np.array([-0.5, 0.5])  # of the log-odds, in the two columns of `theta`


class CoordinateLasso:
    """Its parameters `x` are the log-odds, which are the difference of the columns of `theta`."""

    def __init__(self, problem: Problem) -> None:
        assert problem.sparse_rows is not None
        self.problem, X = problem, problem.sparse_rows.to_scipy(np.float64).tocsc()
        self.columns = kernel.Columns(X.indptr.astype(np.intp), X.indices.astype(np.uint32), X.data)
        self.decrease = math.inf

    def step(self, point: Point, small: float) -> Step:
        """Its decrease is the one that it expects to be left."""
        problem = self.problem
        is_near = self.decrease < small
        if is_near and (last := projection.finish(problem, point, small, self._project)):
            return last
        model, intercept = self._model(point)
        x, n_rounds = self._minimise(model, 4 * small / point.value, FORCING)
        derivative = intercept * point.gradient[-1, 1] + dot(model.gradient, x - model.start)
        derivative += dot(model.l1s, abs(x) - abs(model.start))
        step = self._as_step(point, model, x, intercept)
        reached = search_newton_step(problem, point, step, derivative)
        self.decrease = -derivative / 2 * FORCING**2
        return Step(reached, self.decrease, 3 + n_rounds // 2)

    def _project(self, point: Point, enough: float) -> NDArray:
        model, intercept = self._model(point)
        model = model._replace(start=np.zeros(len(model.start)))
        return self._as_step(point, model, self._minimise(model, enough, forcing=0)[0], intercept)

    def _model(self, point: Point) -> tuple[kernel.Model, float]:
        """The quadratic model, and the step that the intercept would take by itself."""
        problem = self.problem
        curvatures = problem.scale * problem.block.masses(slice(None))
        for rows, p in problem.probabilities(point.theta):
            curvatures[rows] *= p[0] * p[1]
        inverse_total = problem.fit_intercept / max(curvatures.sum(), 1e-300)
        free = Free(point, limited_working_set(problem, point, NEWCOMERS)).places // 2
        free = free[free < len(point.theta) - 1]
        x, l1s, gradient = 2 * point.theta[free, 1], problem.l1s[free], point.gradient[free, 1]
        pulls = np.where(x == 0, np.clip(-gradient, -l1s, l1s), np.copysign(l1s, x))
        sizes = problem.sizes[free]
        mean_slope = (np.abs(gradient + pulls) / sizes).sum() / max(len(free), 1)
        ridge = problem.l2s[free] / 2 + sizes**2 * mean_slope / USUAL_MOVE
        sums, squares = moments = np.empty((2, len(free)))
        kernel.column_moments(self.columns, free, curvatures, moments)
        means = sums * inverse_total
        gradient -= means * point.gradient[-1, 1]
        diagonal = squares * (1 + 1e-12) - means * sums + ridge
        model = kernel.Model(free, curvatures, x, gradient, ridge, l1s, sums, means, diagonal)
        return model, -point.gradient[-1, 1] * inverse_total

    def _minimise(self, model: kernel.Model, enough: float, forcing: float) -> tuple[NDArray, int]:
        """Until the gradient is under `enough` of the penalty, or has fallen by `forcing`.

        A sweep forward and one back are a symmetric step, so Nesterov's momentum suits them. It
        starts again when the gradient has grown by half.
        """
        size = len(model.start)
        state = last_state = np.r_[model.start, np.zeros(len(model.curvatures) + 1)]
        run, forward = 0, math.inf
        for n_rounds in range(1, MOST_ROUNDS + 1):
            last_state, state = state, state + run / (run + 3) * (state - last_state)
            x, pulls = state[:size], state[size:]
            before, forward = forward, kernel.sweep(self.columns, model, x, pulls, True)
            back = kernel.sweep(self.columns, model, x, pulls, False)
            run = run + 1 if forward < 1.5 * before else 0
            if n_rounds == 1:
                enough = max(enough, forcing * forward)
            if back <= enough and forward <= 2 * enough:
                break
        return x, n_rounds

    def _as_step(self, point: Point, model: kernel.Model, x: NDArray, intercept: float) -> NDArray:
        step = np.zeros(point.theta.shape)
        step[model.features] = np.outer(x - model.start, HALVES)
        step[-1] = (intercept - dot(model.means, x - model.start)) * HALVES
        return step
