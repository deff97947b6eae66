"""Optimisers. Each yields its iterates, the last of them with a verdict."""

from numpy.typing import NDArray

from . import dual, lbfgs, newton, screening
from .problem import Iterations, Problem


def minimise(problem: Problem, theta: NDArray, tol: float) -> Iterations:
    """Choose a solver from the problem's size, storage and penalty."""
    if newton.is_cheap(problem.samples):
        return newton.minimise(problem, problem.at(theta), tol)
    if dual.suits(problem) and not theta[:-1].any():
        return dual.minimise(problem, theta[-1].copy(), tol)
    return (screening if problem.l1 else lbfgs).minimise(problem, problem.at(theta), tol)
