"""Which stages a fit goes through, and when each hands over to the next."""

import math
from collections.abc import Iterator

from .._runtime import routes
from . import dual, lbfgs, newton
from .cached_hessian import stored_bytes
from .cached_lasso import CachedLasso
from .conjugate import ConjugateGradients
from .coordinate_lasso import CoordinateLasso
from .costs import MOST_BYTES, MOST_PARAMETERS, dual_ascent_pays, newton_price
from .curvature import Curvature
from .factorised import Factorised
from .iterates import Point, Step
from .problem import Problem
from .stopping import PATIENCE

STEPS_FOR_A_NEWTON_STEP = 6  # L-BFGS takes about this many times as many steps.
CHEAP_PRICE = 12  # A lasso starts with factorised steps while they cost fewer passes than this.
LONG_PATIENCE = 200  # A method that has not gained tenfold in this many passes is crawling.
NEAR = 1e-3  # After a relative decrease this small, a quadratic model will hold.


def choose_stages(problem: Problem, start: Point) -> list[str]:
    """Cheap steps come first, and hand over to dearer ones that can prove more."""
    is_cold, is_lasso = not start.theta[:-1].any(), problem.l1 > 0
    n_samples, n_classes = problem.samples.shape[0], problem.samples.n_classes
    is_sparse_lasso = is_lasso and problem.sparse_rows is not None
    is_sparse_lasso &= not (problem.may_separate or problem.is_small)
    # With more than two classes, the scalar steps lose to products that take all classes at once.
    by_coordinates = is_sparse_lasso and n_classes == 2
    by_cache = (
        is_sparse_lasso and n_classes > 2 and stored_bytes(n_samples, n_classes) <= MOST_BYTES
    )
    largest_support = min(start.theta.size, n_samples * (n_classes - 1))
    has_head_start = problem.is_small and _head_start_pays(problem, start, is_cold)
    suits = {
        "dual": is_cold and dual_ascent_pays(problem),
        "cheap newton": is_lasso and largest_support <= MOST_PARAMETERS and not by_coordinates,
        "newton-cd": by_coordinates,
        "lbfgs until near": by_cache or (has_head_start and is_lasso),
        "cached newton": by_cache,
        "lbfgs": not problem.is_small or (has_head_start and not is_lasso),
        "newton-cg": not problem.is_small,
        "newton": True,
    }
    first = routes.current.start_with
    stages = [name for name in suits if (suits[name] or name == first) and routes.allows(name)]
    return stages[stages.index(first) :] if first in stages else stages


def _head_start_pays(problem: Problem, start: Point, is_cold: bool) -> bool:
    """Whether L-BFGS may spare a small problem some of its factorised steps.

    A lasso's price is not known beforehand, but its first steps are the dear ones.
    """
    is_dear = is_cold if problem.l1 else newton_price(problem, start) > STEPS_FOR_A_NEWTON_STEP
    return is_dear and not problem.may_separate and routes.takes("head start")


def steps_of(
    stage: str, problem: Problem, curvature: Curvature, start: Point, goal: float
) -> Iterator[Step]:
    """The stage's stepper, on its way from `start` toward the relative gap `goal`."""
    if stage == "dual":
        return dual.steps(problem, start, goal)
    if stage == "lbfgs":
        return lbfgs.steps(problem, curvature, start, until=0.0)
    if stage == "lbfgs until near":
        return lbfgs.steps(problem, curvature, start, until=NEAR)
    exact = problem.in_float64()

    def is_affordable(point: Point) -> bool:
        dearest = CHEAP_PRICE if stage == "cheap newton" else math.inf
        return newton_price(exact, point) < dearest

    inner: newton.Inner
    if stage == "newton-cd":
        inner = CoordinateLasso(exact)
    elif stage == "cached newton":
        inner = CachedLasso(exact)
    elif stage == "newton-cg":
        if newton_price(exact, start) < LONG_PATIENCE / 4:
            return iter(())
        inner = ConjugateGradients(exact, curvature)
    else:
        inner = Factorised(exact, is_affordable)
    return newton.steps(exact, inner, start, goal)


def has_lagged(stage: str, problem: Problem, point: Point, waited: float) -> bool:
    """After so many passes without a tenfold gain, which a factorised step would have made."""
    if waited < PATIENCE or stage in ("dual", "cheap newton", "newton"):
        return False
    price = newton_price(problem, point)
    if stage == "newton-cg":
        return waited >= price
    if stage != "lbfgs":  # what follows a sparse lasso's own steps is slower than they are
        return waited >= min(price, 5 * LONG_PATIENCE)
    if price < math.inf:  # its steps count as iterations, which must not run out
        return waited >= min(price, LONG_PATIENCE / 2)
    return waited >= LONG_PATIENCE and not problem.l1  # in an orthant, what follows is slower
