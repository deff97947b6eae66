"""A lasso's proof from the nearest probabilities whose gradient the penalty can hold.

With only an L1 penalty, the residual bound is linear in the steepest gradient beyond the penalty,
and among collinear columns that one falls very slowly. The *projection* is the shortest linearised
step that leaves no gradient beyond it: the proximal step that would be taken if every coefficient
were zero. After that the bound is about `sum |theta * slope|`, which weighs a mean slope instead.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._runtime import routes
from .certificate import least_subgradient, prove
from .iterates import Point, Step
from .problem import Problem
from .stopping import GAP_FACTOR, is_proved


def finish(
    problem: Problem, point: Point, small: float, project: Callable[[Point, float], NDArray]
) -> Step | None:
    """A last step, which stays at the point and has its proof, if one is likely and is found.

    `project` is told the share of the penalty by which a gradient may still exceed it.
    """
    slope, goal = least_subgradient(problem, point.theta, point.gradient), small / point.value
    is_likely = np.abs(point.theta * slope)[:-1].sum() < 2 * GAP_FACTOR * small
    if problem.l2 or not is_likely or not routes.takes("projection"):
        return None
    proof = prove(problem, point, project(point, GAP_FACTOR * goal / 5), goal)
    return Step(point, 0.0, 1, proof=proof) if is_proved(proof, goal) else None
