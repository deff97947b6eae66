"""Newton steps. With an L1 penalty they are proximal Newton steps (Lee, Sun and Saunders, 2014).

Each minimises a quadratic model of the objective, and searches along the way there. They differ in
how they have the Hessian: as a matrix, by exact products, by products from stored probabilities, or
by the columns of its square root.
"""

import numpy as np
from numpy.typing import NDArray

from .._input.samples import Samples
from .._linear.cached_hessian import CachedHessian
from . import orthant
from .algebra import Cholesky, dot
from .conjugate import MOST_PRODUCTS, newton_step
from .coordinates import FORCING, CoordinateLasso
from .curvature import WARM_GAP, Curvature, ridge_for
from .hessian import definite_hessian, is_held_back
from .lasso import FactorisedLasso
from .line_search import search_newton_step, search_region
from .preconditioner import Diagonal
from .problem import Point, Problem, Step
from .proximal import MatrixFreeLasso
from .working_set import limited_working_set

FAST = 0.1  # of the last step's gain: the most that a step by an old Hessian may find left
MOST_UNBLOCKINGS = 4  # solves for one step, each on fewer coefficients
DAMPING = 0.1  # of L-BFGS's: a rare, saturated feature would overshoot without any


class Factorised:
    """With L1, the Hessian is a working set's."""

    def __init__(self) -> None:
        self.gain = 0.0

    def step(self, problem: Problem, point: Point, small: float) -> Step:
        """A step that gains less than `small` may be asked for a proof. So it is refined by exact
        products, unless the steps converge as fast as Newton's should.
        """
        if not problem.l1:
            return self._smooth_step(problem, point, small)
        free = limited_working_set(problem, point)
        hessian = definite_hessian(problem, point, free)
        model = FactorisedLasso(problem, point, free, hessian)
        model.minimise()
        # The proof is linear in the slope that is left, so the last steps are always refined.
        is_refined = model.gain <= small or is_held_back(hessian, model.move, model.gain)
        direction = model.refine(small) if is_refined else model.step()
        reached = search_newton_step(problem, point, model.step(), model.first_slope())
        return Step(reached, model.gain, 1, direction)

    def _smooth_step(self, problem: Problem, point: Point, small: float) -> Step:
        free = np.arange(point.theta[: None if problem.fit_intercept else -1].size)
        hessian = definite_hessian(problem, point, free)
        factor = Cholesky.of(hessian)

        def inverse(gradient: NDArray) -> NDArray:
            step = np.zeros(gradient.shape)
            step.ravel()[: len(free)] = factor.solve(gradient.ravel()[: len(free)])
            return step

        step = -inverse(point.gradient)
        gain = -dot(point.gradient, step) / 2
        is_fast, self.gain = gain <= FAST**2 * self.gain, gain
        if (is_fast or gain > small) and not is_held_back(hessian, step.ravel()[: len(free)], gain):
            reached = search_newton_step(problem, point, step, -2 * gain)
            if reached or gain > small:
                return Step(reached, gain, 1, step)
        step, gain, _ = newton_step(problem, point, orthant.WholeSpace(point), inverse, small)
        return Step(search_newton_step(problem, point, step, -2 * gain), gain, 1, step)


def by_conjugate_gradients(
    problem: Problem, point: Point, curvature: Curvature, small: float, is_thorough: bool
) -> Step:
    """In the point's orthant. A thorough step takes more products."""
    region, n_products = orthant.around(problem, point), 0
    for _ in range(MOST_UNBLOCKINGS):
        solved, inverse = region, curvature.inverse(region)
        most = MOST_PRODUCTS if is_thorough else MOST_PRODUCTS // 5
        move, gain, count = newton_step(problem, point, region, inverse, small, most)
        n_products, region = n_products + count, solved.unblocked(move)
        if region is solved:
            break
    reached = search_region(problem, point, solved, move, gain)
    curvature.remember(point, reached)
    return Step(reached, gain, 2 * n_products + 1, solved.scatter(move))


class ByCoordinates:
    """For sparse rows of two classes under an L1 penalty."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def step(self, point: Point, goal: float) -> Step:
        """Its gain is the one that it expects to be left."""
        model = CoordinateLasso(self.problem, point)
        model.minimise()
        reached = search_newton_step(self.problem, point, model.step(), model.first_slope())
        return Step(reached, model.gain * FORCING**2, 3 + model.rounds // 2)


class Cached:
    """For sparse rows under only an L1 penalty. The products have five digits."""

    def __init__(self, problem: Problem, curvature: Curvature) -> None:
        assert isinstance(problem.samples, Samples)
        self.problem, self.curvature, self.gap = problem, curvature, 10 * WARM_GAP
        self.hessian = CachedHessian(problem.samples, problem.scale, problem.centre)

    def _model(self, point: Point) -> MatrixFreeLasso:
        diagonal = self.curvature.preconditioner
        assert isinstance(diagonal, Diagonal)
        ridge = DAMPING * ridge_for(self.problem, self.gap * point.value)
        return MatrixFreeLasso(self.problem, point, self.hessian, diagonal, ridge)

    def step(self, point: Point, goal: float) -> Step:
        """Its gain is the one that it expects to be left. `goal` is the relative gap to prove."""
        model = self._model(point)
        model.minimise(point.value, enough=goal / 3)
        self.gap, step = model.gain / point.value, -point.theta
        step.ravel()[model.free] += model.x
        reached = search_newton_step(self.problem, point, step, -2 * model.gain)
        return Step(reached, model.gain * model.accuracy(point.value), 2 + model.products // 3)
