"""Estimates of what a fit's steps would cost, and whether a path would pay.

Work is counted in multiply-adds, never in seconds, so that a fit takes the same steps every time.
"""

import math

import numpy as np

from .._input.samples import AnySamples
from .._kernels.linear.scratch import class_step
from .._linear.hessians import MATRIX_ENTRY, hessian_work
from .._runtime import routes
from .iterates import Point
from .problem import Problem
from .working_set import LEAST_NEWCOMERS

# A small problem has at most so many parameters, and a Hessian of at most so much work. With a
# twelfth of those parameters, a Hessian costs only a few gradients at any number of rows.
SMALL_PARAMETERS, SMALL_HESSIAN_WORK = 1200, 2e9
MOST_PARAMETERS = 5000  # Three copies of a Hessian of so many take 600 MB.
MOST_BYTES = 256 << 20  # A stepper may hold a copy of the rows, or an (n, K) array, of this size.
CSR_ENTRY = 8  # A stored entry costs about as much as this many dense ones.
PASS_OVERHEAD = 5e6  # The Python of an iteration takes as long as this much work.
VECTOR_ENTRY = 400  # Each parameter costs this much on its way through an iteration's vectors.
LASSO_SOLVES = 12  # A proximal step factorises its support about this many times.
EIGENVECTORS = 10  # Those of a symmetric matrix cost this many times the cube of its size.
USUAL_PASSES = 20  # Few fits take fewer.
# SDCA takes passes in proportion to C times a row's squared norm, and L-BFGS to the root of that.
EVEN_ROW_NORM = 40  # Here the two cost the same.


def is_small(samples: AnySamples) -> bool:
    """Whether a whole Hessian is cheap. Such a fit is in float64, and goes on to `tol**2`."""
    n_features, n_params = samples.shape[1], (samples.shape[1] + 1) * samples.n_classes
    if n_params > SMALL_PARAMETERS or routes.current.large:
        return False
    return (
        12 * n_params <= SMALL_PARAMETERS
        or hessian_work(samples, n_features, n_params) <= SMALL_HESSIAN_WORK
    )


def pass_work(problem: Problem) -> float:
    """Of an iteration of L-BFGS."""
    (n_samples, n_features), rows = problem.samples.shape, problem.sparse_rows
    n_entries = n_samples * n_features if rows is None else CSR_ENTRY * rows.n_entries
    by_class = 4 * (n_entries + n_samples) + VECTOR_ENTRY * n_features
    return by_class * problem.samples.n_classes + PASS_OVERHEAD


def newton_price(problem: Problem, point: Point) -> float:
    """What a factorised step from here would cost, in passes. It is `inf` if it does not fit."""
    n_features, n_params = problem.samples.shape[1], point.theta.size
    copies = 2 if problem.samples.n_classes == 2 else 1  # of each parameter
    n_solved = 0
    if problem.l1:  # its working set may grow by half
        n_solved = int(np.count_nonzero(point.theta)) // copies
        n_params = min(copies * (n_solved + max(n_solved // 2, LEAST_NEWCOMERS)), n_params)
        n_features = min(n_params // copies, n_features)
    if n_params > MOST_PARAMETERS or not routes.allows("newton"):
        return math.inf
    work = (
        hessian_work(problem.samples, n_features, n_params)
        + MATRIX_ENTRY * (n_params / copies) ** 2
    )
    work += ((n_params / copies) ** 3 + LASSO_SOLVES * n_solved**3) / 6
    return work / pass_work(problem)


def narrowing_pays(problem: Problem) -> bool:
    """Whether to solve a lasso on copies of the likely columns."""
    is_modest = problem.is_in_memory and 4 * math.prod(problem.samples.shape) <= MOST_BYTES
    may_copy = is_modest or problem.sparse_rows is not None
    return may_copy and not problem.is_small and routes.takes("working set")


def span_pays(problem: Problem) -> bool:
    """Whether finding the rows' principal components costs less than it saves in a usual fit."""
    n_samples, n_features = problem.samples.shape
    is_ridge = problem.l2 > 0 and not problem.l1 and problem.has_one_factor
    if not (is_ridge and problem.is_in_memory) or 8 * n_samples * n_features > MOST_BYTES:
        return False
    work = n_samples**2 * n_features + EIGENVECTORS * n_samples**3
    saved = USUAL_PASSES * pass_work(problem) * (1 - n_samples / (n_features + 1))
    return work < saved and not problem.is_small and routes.takes("span")


def dual_ascent_pays(problem: Problem) -> bool:
    """It starts from zero, and needs labels, CSR rows and an L2 penalty on every feature."""
    if problem.sparse_rows is None or problem.block.y.ndim > 1 or problem.is_small:
        return False
    if problem.l1 or problem.may_separate or problem.centre is not None:
        return False
    (n_samples, n_features), n_classes = problem.samples.shape, problem.samples.n_classes
    # It may always have the memory that L-BFGS would take.
    if 8 * n_samples * class_step(n_classes) > MOST_BYTES and n_samples > 12 * n_features:
        return False
    is_quick = 0 < problem.scaled_row_norm / (problem.scale * n_samples) <= EVEN_ROW_NORM
    return is_quick or routes.current.start_with == "dual"
