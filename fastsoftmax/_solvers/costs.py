"""What each method would cost a problem, and whether it fits in memory.

Work is counted in multiply-adds, never in seconds, so that a fit takes the same steps every time.
"""

import math

import numpy as np

from .._input.samples import AnySamples, Samples
from .._input.sparse import Sparse
from .._kernels.linear.scratch import class_step
from .._linear.cached_hessian import stored_bytes
from .._linear.hessians import hessian_work
from .._runtime import routes
from .preconditioner import ROWS_PER_FEATURE
from .problem import Method, Point, Problem

# A small problem has at most so many parameters, and a Hessian of at most so much work. With a
# twelfth of those parameters, a Hessian costs only a few gradients at any number of rows.
SMALL_PARAMETERS, SMALL_HESSIAN_WORK = 1200, 2e9
MOST_PARAMETERS = 5000  # for a Hessian: three copies of such a one are 600 MB
SLOWEST_NEWTON_STEP = 2e11  # seconds' worth; a dearer one is taken only once it has been paid for
STEPS_FOR_A_NEWTON_STEP = (
    6  # L-BFGS takes about this many times as many, with a good preconditioner
)
LASSO_SOLVES = 12  # the further factorisations of a proximal step, as whole ones of its Hessian
CSR_ENTRY = 8  # it costs about as much as this many dense ones
PASS_OVERHEAD = 5e6  # the Python of an iteration
# SDCA takes passes in proportion to C times a row's squared norm, and L-BFGS to the root of that.
EVEN_ROW_NORM = 40  # where the two cost the same
RARE_FEATURE = 12  # entries in a column, on average
PROBABILITY_BYTES = 256 << 20  # for an (n, K) array that a method holds
LBFGS_COPIES = 12  # of the parameters; SDCA may always have the memory that those would take


def is_small(samples: AnySamples) -> bool:
    """Whether a whole Hessian is cheap enough to form at every iteration."""
    n_params = (samples.shape[1] + 1) * samples.n_classes
    is_cheap = (
        n_params <= SMALL_PARAMETERS
        and hessian_work(samples, samples.shape[1]) <= SMALL_HESSIAN_WORK
    )
    return (is_cheap or 12 * n_params <= SMALL_PARAMETERS) and not routes.current.large


def newton_work(problem: Problem, n_params: int) -> float:
    """Of forming a Hessian and factorising it."""
    return hessian_work(problem.samples, min(n_params, problem.samples.shape[1])) + n_params**3 / 6


def pass_work(problem: Problem) -> float:
    """Of an iteration of L-BFGS."""
    samples = problem.samples
    (n_samples, n_features), X = samples.shape, getattr(samples, "X", None)
    n_entries = CSR_ENTRY * X.n_entries if isinstance(X, Sparse) else n_samples * n_features
    return 4 * (n_entries + n_samples) * samples.n_classes + PASS_OVERHEAD


def first_method(problem: Problem, is_cold: bool) -> Method:
    """The cheapest of those that suit. `is_cold` means that every coefficient starts at zero."""
    samples, each_pass = problem.samples, pass_work(problem)
    (n_samples, n_features), estimates = samples.shape, {}  # the work for each unit of progress
    if is_small(samples):
        estimates[Method.NEWTON] = newton_work(problem, (n_features + 1) * samples.n_classes)
        # Only blocks of the Hessian precondition L-BFGS well enough to compete.
        is_dense = isinstance(samples, Samples) and not samples.is_sparse
        is_smooth = not (problem.l1 or problem.may_separate)
        if (
            is_dense
            and is_smooth
            and n_samples >= ROWS_PER_FEATURE * n_features
            and routes.takes("head start")
        ):
            estimates[Method.LBFGS] = STEPS_FOR_A_NEWTON_STEP * each_pass
    else:
        estimates[Method.LBFGS] = each_pass
        if is_cold and (norm := _dual_row_norm(problem)):
            estimates[Method.DUAL] = each_pass * math.sqrt(norm / EVEN_ROW_NORM)
    forced = [method for method in estimates if method == routes.current.start_with]
    return min(forced or estimates, key=estimates.__getitem__)


def is_allowed(method: Method) -> bool:
    return method not in routes.current.without


def _dual_row_norm(problem: Problem) -> float:
    """A row's mean weight times its scaled squared norm, or 0 if SDCA cannot serve."""
    block, (n_samples, n_features) = problem.samples, problem.samples.shape
    if not (is_allowed(Method.DUAL) and isinstance(block, Samples) and block.is_sparse):
        return 0.0
    if block.y.ndim > 1 or problem.l1 or problem.may_separate or problem.centre is not None:
        return 0.0
    n_bytes = 8 * n_samples * class_step(block.n_classes)
    if n_bytes > PROBABILITY_BYTES and n_samples > LBFGS_COPIES * n_features:
        return 0.0
    norm = problem.scaled_row_norm / (problem.scale * n_samples)
    return norm if norm < math.inf else 0.0


def rough_newton_methods(problem: Problem) -> list[Method]:
    """For an L1 penalty on sparse rows, whose proof needs many iterations close to the optimum.

    The best is first. Coordinate descent is quick among rare features, and slow among common ones
    that are collinear, as dummies are.
    """
    (n_samples, n_features), X = problem.samples.shape, getattr(problem.samples, "X", None)
    fits = stored_bytes(n_samples, problem.samples.n_classes) <= PROBABILITY_BYTES
    if not (problem.l1 and isinstance(X, Sparse) and fits) or problem.may_separate:
        return []
    is_binary, is_rare = problem.samples.n_classes == 2, X.n_entries <= RARE_FEATURE * n_features
    suits = {
        Method.CACHED_NEWTON: not problem.l2,
        Method.NEWTON_CD: is_binary and (is_rare or not problem.l2),
    }
    methods = [method for method in suits if suits[method] and is_allowed(method)]
    return methods[::-1] if is_rare else methods


def newton_step_in_passes(problem: Problem, point: Point) -> tuple[float, bool]:
    """What a factorised step from here would cost, or `inf`, and whether it would be quick."""
    n_params = point.theta.size
    if problem.l1:  # its working set may double
        n_params = min(2 * np.count_nonzero(point.theta) + point.theta.shape[1], n_params)
    if n_params > MOST_PARAMETERS or not is_allowed(Method.NEWTON):
        return math.inf, False
    work = newton_work(problem, n_params) + bool(problem.l1) * LASSO_SOLVES * n_params**3 / 6
    return work / pass_work(problem), work <= SLOWEST_NEWTON_STEP
