"""Preconditioned L-BFGS. With an L1 penalty it is OWL-QN (Andrew and Gao, 2007)."""

import math
from collections.abc import Iterator

from . import orthant
from .algebra import dot
from .curvature import Curvature
from .iterates import Point, Step
from .line_search import search_region
from .problem import Problem


def steps(problem: Problem, curvature: Curvature, point: Point, until: float) -> Iterator[Step]:
    """It ends once a step predicts a relative decrease below `until`."""
    point, decrease = problem.evaluated(point), math.inf
    while not decrease < until * point.value:
        taken = step(problem, curvature, point)
        point, decrease = taken.reached or point, max(taken.decrease, 0)
        yield taken


def step(problem: Problem, curvature: Curvature, point: Point) -> Step:
    curvature.refresh(problem, point)
    region = orthant.around(problem, point)
    move = curvature.inverse(region)(-region.gradient)
    decrease = -region.copies * dot(region.gradient, move) / 2
    curvature.make_room()
    reached = search_region(problem, point, region, move, decrease)
    curvature.remember(point, reached, decrease)
    return Step(reached, decrease, 1)
