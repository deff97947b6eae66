"""A step of preconditioned L-BFGS. With an L1 penalty it is OWL-QN (Andrew and Gao, 2007)."""

from . import orthant
from .algebra import dot
from .curvature import Curvature
from .line_search import search_region
from .problem import Point, Problem, Step


def step(problem: Problem, point: Point, curvature: Curvature) -> Step:
    region = orthant.around(problem, point)
    move = curvature.inverse(region)(-region.slope)
    gain = -dot(region.slope, move) / 2
    curvature.make_room()
    reached = search_region(problem, point, region, move, gain)
    curvature.remember(point, reached)
    return Step(reached, gain, 1)
