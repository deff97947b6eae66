"""Newton steps. With an L1 penalty they are proximal Newton steps (Lee, Sun and Saunders, 2014).

Each minimises a quadratic model of the objective, and searches along the way there. The inner
solvers differ in how they have the Hessian: as a matrix (`factorised`), by exact products
(`conjugate`), from stored probabilities (`cached_lasso`), or by columns (`coordinate_lasso`).
"""

from collections.abc import Iterator
from typing import Protocol

from .iterates import Point, Step
from .problem import Problem


class Inner(Protocol):
    def step(self, point: Point, small: float) -> Step | None:
        """A step that predicts less than `small` may be asked for a proof. None ends the stage."""


def steps(problem: Problem, inner: Inner, point: Point, goal: float) -> Iterator[Step]:
    point = problem.evaluated(point)
    while step := inner.step(point, goal * point.value):
        yield step
        point = step.reached or point
