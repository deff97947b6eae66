"""Optimisers. Each yields its iterates, the last of them with a verdict."""

from numpy.typing import NDArray

from . import dual, lbfgs, newton, screening
from .problem import Iterations, Point, Problem


def minimise(problem: Problem, theta: NDArray, known: Point | None, tol: float) -> Iterations:
    """Choose a solver by size, storage and penalty. The point at `theta` may be `known`."""
    if newton.is_cheap(problem.samples):
        if lbfgs.outruns_newton(problem):
            return lbfgs.minimise(problem, known or problem.at(theta), tol, as_newton=True)
        return newton.minimise(problem, known or problem.at(theta), tol)
    if dual.suits(problem) and not theta[:-1].any():
        return dual.minimise(problem, theta[-1].copy(), tol)
    return (screening if problem.l1 else lbfgs).minimise(problem, known or problem.at(theta), tol)
