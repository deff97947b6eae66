"""Newton's inner solver from an exact Hessian and its Cholesky factor."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._runtime import routes
from .algebra import Cholesky, damping, dot
from .certificate import least_subgradient
from .conjugate import newton_step
from .factorised_lasso import FactorisedLasso
from .iterates import Point, Step
from .line_search import search_newton_step
from .orthant import WholeSpace
from .problem import Problem
from .working_set import Free, limited_working_set

FAST = 0.01  # of the last step's decrease: the most that is left while Newton's method converges
LONGEST_MOVE = 1000  # in log-odds, that a parameter with next to no curvature is given
MUCH_DAMPED = 1e-3  # of the decrease: if the damping costs more, it has held the step back


class Factorised:
    """With L1, the Hessian is a working set's. It goes on while the point `is_affordable`."""

    def __init__(self, problem: Problem, is_affordable: Callable[[Point], bool]) -> None:
        self.problem, self.is_affordable = problem, is_affordable
        self.decrease = 0.0
        self.kept: tuple[Free, NDArray] | None = None  # a Hessian that the next step may use

    def step(self, point: Point, small: float) -> Step | None:
        if not self.is_affordable(point):
            return None
        return self._lasso_step(point, small) if self.problem.l1 else self._step(point, small)

    def _step(self, point: Point, small: float) -> Step:
        """For a proof it is refined by exact products, unless the steps converge fast."""
        problem = self.problem
        free = Free(point, np.arange(point.theta[: None if problem.fit_intercept else -1].size))
        hessian = definite_hessian(problem, point, free)
        factor = Cholesky.of(hessian)

        def inverse(gradient: NDArray) -> NDArray:
            return free.scatter(factor.solve(free.gather(gradient)))

        step = -inverse(point.gradient)
        decrease = -dot(point.gradient, step) / 2
        is_fast, self.decrease = decrease <= FAST * self.decrease, decrease
        is_damped = is_held_back(hessian, free.gather(step), decrease)
        if (is_fast or decrease > small) and not is_damped:
            reached = search_newton_step(problem, point, step, -2 * decrease)
            if reached or decrease > small:
                return Step(reached, decrease, 1, (point, step))
        step, decrease, _ = newton_step(problem, point, WholeSpace(point), inverse, small)
        reached = search_newton_step(problem, point, step, -2 * decrease)
        return Step(reached, decrease, 1, (point, step))

    def _lasso_step(self, point: Point, small: float) -> Step:
        """The proof is linear in the gradient that is left, so the last steps are all refined.

        Once they converge fast they hardly change the Hessian, which is then kept.
        """
        problem, free = self.problem, Free(point, limited_working_set(self.problem, point))
        if self.kept and np.isin(free.places, self.kept[0].places).all() and routes.takes("reuse"):
            free, hessian = self.kept
        else:
            self.kept = None
            hessian = definite_hessian(problem, point, free)
        model = FactorisedLasso(problem, point, free, hessian)
        model.minimise()
        is_short = model.decrease <= min(FAST * self.decrease, FAST**2 * point.value)
        self.decrease, self.kept = model.decrease, (free, hessian) if is_short else None
        is_damped = is_held_back(model.hessian, model.move, model.decrease)
        direction = model.refine(small) if model.decrease <= small or is_damped else model.step()
        reached = search_newton_step(problem, point, model.step(), model.directional_derivative())
        return Step(reached, model.decrease, 1, (point, direction))


def definite_hessian(problem: Problem, point: Point, free: Free) -> NDArray:
    """Among the `free` parameters, with curvature added where the true one has none to go by."""
    hessian, n_classes = problem.loss_hessian(point.theta, free.places), point.theta.shape[1]
    hessian *= free.copies
    diagonal, rows = np.einsum("jj->j", hessian), free.places // n_classes
    diagonal += problem.l2s[rows]
    # Where every sample is saturated, some on the wrong side, there is a slope and no curvature.
    slopes = least_subgradient(problem, point.theta, point.gradient).ravel()[free.places]
    np.maximum(diagonal, np.abs(slopes) * problem.sizes[rows] / LONGEST_MOVE, out=diagonal)
    # The loss cannot see one number added to a whole row, and the gradient has no part in that, so
    # curvature there leaves the step unchanged. An L1 penalty does pull along it.
    is_whole = np.bincount(rows)[rows] == n_classes
    cells = np.flatnonzero(is_whole & (problem.l1s[rows] == 0)).reshape(-1, n_classes)
    pins = diagonal[cells].sum(axis=1) / n_classes**2
    hessian[cells[:, :, None], cells[:, None, :]] += pins[:, None, None]
    return hessian


def is_held_back(hessian: NDArray, move: NDArray, decrease: float) -> bool:
    """Whether a step went where the matrix has few digits, so that the damping counts."""
    damped = damping(hessian.dtype) * dot(np.diagonal(hessian).copy(), move**2)
    return not damped <= MUCH_DAMPED * decrease
