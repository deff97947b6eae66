"""Optimisers. They see an objective, never a storage format."""

from ..._data.samples import AnySamples
from . import lbfgs, limits, newton, screening
from .problem import Iterations, Point, Problem


def is_small(samples: AnySamples) -> bool:
    """Whether a whole Hessian is cheap enough to form at every iteration."""
    (n_samples, n_features), n_classes = samples.shape, samples.n_classes
    n_params = (n_features + 1) * n_classes
    multiply_adds = n_samples * n_classes * (n_classes - 1) / 2 * (n_features + 16) ** 2 / 2
    affordable = (
        n_params <= limits.NEWTON_PARAMETERS and multiply_adds <= limits.NEWTON_MULTIPLY_ADDS
    )
    return affordable or n_params <= limits.ALWAYS_NEWTON_PARAMETERS


def minimise(problem: Problem, start: Point, tol: float) -> Iterations:
    """Yield the point after each iteration, and return how the search ended."""
    solver = newton if is_small(problem.samples) else screening if problem.l1 else lbfgs
    return solver.minimise(problem, start, tol)
