"""A bound on the distance from the optimal objective, by duality.

For any probabilities `a`, `logsumexp(z) >= a . z + entropy(a)` at every `z`, and the two differ by
`KL(a, p)` where the model has the probabilities `p`. So with one `a` for each sample, the loss lies
above a plane: one that is their mean divergence below it at this point, and whose slope is the
gradient with `a` in place of `p`. The gap is at most that divergence, plus what can be gained on
the plane, where only the penalty curves. The slope is the dual residual, and that second part is
the *residual bound*.

`a = p` has no divergence and all of the gradient. The probabilities after a linearised Newton step
have a divergence of about the gap, and next to no slope.

A step cancels the gradient, and beside an outlier the other rows' part can be rounded away with
it. So the rounding errors that such cells cause are measured, and added to the slope and to the
divergence.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT64
from .algebra import Cholesky, plus, row_lengths
from .iterates import Point, Proof
from .problem import FARTHEST, Problem

_EPS = float(np.finfo(FLOAT64).eps)
# Of a slope, as a share of its feature's unit times the loss, which bounds the mean residual.
ROUNDING = 16 * _EPS
# Terms of a logit that are this large must cancel, and the digits that they lose join the bound.
CANCELLING = 1e4
OUTLIER = 1000  # units; the rounding that a cell beyond this causes is measured, not assumed
FARTHEST_IF_ROUNDED = 1e4  # what `FARTHEST` is for a slope that such rounding may hide
UNDERFLOW = 1e-296  # an objective near this has lost terms that count
FINEST_GAP = 1e-17  # a relative gap below this is none that float64 can show
MOST_CORRECTED_CLASSES = 2000  # for the intercepts' own (K, K) Hessian
MOST_CORRECTIONS = 3  # of the intercepts; each leaves only what clipping and damping cost it


def least_subgradient(problem: Problem, theta: NDArray, gradient: NDArray) -> NDArray:
    """The objective's smallest subgradient."""
    if not problem.l1:
        return gradient
    l1s = problem.l1s[:, None]
    return gradient + np.where(theta == 0, np.clip(-gradient, -l1s, l1s), np.copysign(l1s, theta))


def residual_bounds(
    problem: Problem,
    point: Point,
    slope: NDArray,
    error: NDArray | float = 0.0,
    distance: float = FARTHEST,
) -> tuple[float, float]:
    """The most that can be gained down this `least_subgradient`: by features, and by intercepts.

    `error` is how much longer each of its rows might be, over that `distance`.
    """
    units, scale = problem.units, min(point.value, 1) or 1
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        error, noise = np.asarray(error / units), ROUNDING * scale
        lengths = row_lengths(slope, units, scale) + error - noise * math.sqrt(slope.shape[1])
        if np.isnan(lengths).any():
            return math.inf, math.inf
        rows = np.flatnonzero(lengths[:-1] > 0)
        intercepts = FARTHEST * max(float(lengths[-1]), 0)
        lengths, error, units, l1s = lengths[rows], error[rows], units[rows], problem.l1s[rows]
        held = (lengths * units / np.sqrt(2 * problem.l2s[rows])) ** 2
        rounded = np.minimum(lengths, 2 * error)  # what rounding may have added, and may hide
        far = FARTHEST * (lengths - rounded) + distance * rounded
        features = held[held < far].sum() + np.hypot.reduce(far[~(held < far)], initial=0)
        if problem.l1:
            errors = ((error - noise) * units)[l1s > 0]
            by_l1 = _l1_bound(problem, point, slope, rows[l1s > 0], errors)
            features = min(features, by_l1 + np.hypot.reduce(far[l1s == 0], initial=0))
    return float(features), intercepts


def _l1_bound(
    problem: Problem, point: Point, slope: NDArray, rows: NDArray, errors: NDArray
) -> float:
    """For those `rows`. Going back to zero gains `theta . slope`. Going out again gains only where
    the gradient beats the penalty, and the optimum's penalty is no more than this objective.
    """
    theta, slope, l1s = point.theta[rows], slope[rows], problem.l1s[rows, None]
    excess = np.abs(slope)
    excess = np.where(
        np.sign(slope) == np.sign(theta), np.maximum(-excess, excess - 2 * l1s), excess
    )
    back = float(np.einsum("jk,jk->", theta, slope) + (np.abs(theta) * errors[:, None]).sum())
    return max(back + point.value * float(((excess + errors[:, None]) / l1s).max(initial=0)), 0)


def expected_residual_bound(problem: Problem, point: Point, slope: NDArray) -> float:
    """What `prove` will be left with. Correcting the intercepts passes some of their slope on."""
    if not corrects_intercepts(problem):
        return sum(residual_bounds(problem, point, slope))
    return residual_bounds(problem, point, slope, problem.means * math.hypot(*slope[-1]))[0]


def corrects_intercepts(problem: Problem) -> bool:
    """Whether `prove` will itself remove a slope that is left in the intercepts."""
    return problem.fit_intercept and problem.samples.n_classes <= MOST_CORRECTED_CLASSES


def relative(bound: float, value: float) -> float:
    """A bound on `value - optimum`, as one on that over the optimum."""
    if bound <= FINEST_GAP * value:
        return 0.0
    return bound / (value - bound) if bound < value else math.inf


def prove(problem: Problem, point: Point, step: NDArray | None, goal: float) -> Proof:
    """By the probabilities after a linearised `step`. The point must be computed in float64.

    While the intercepts' residual bound is above the relative `goal`, they take a Newton step.
    """
    best, intercepts_inverse = Proof(), None
    terms = problem.largest_term(point.theta)
    cancelled = 4 * _EPS * terms * point.value if terms > CANCELLING else 0.0
    cancelled += UNDERFLOW * (point.value > 0)
    limits = OUTLIER * problem.units[:-1]
    limits[problem.columns.range + problem.sizes[:-1] <= limits] = np.inf
    error: NDArray | float = 0.0
    for corrections in range(MOST_CORRECTIONS + 1):
        divergence, gradient = 0.0, point.gradient
        if step is not None:
            divergence, change = problem.dual_step(point.theta, step)
            gradient = plus(gradient, 1, change)
        if (limits < np.inf).any():
            errors = problem.rounding_errors(
                point.theta, 0 * gradient if step is None else step, limits
            )
            divergence, error = divergence + errors[-1], np.append(errors[:-1], 0)
        slope = least_subgradient(problem, point.theta, gradient)
        features, intercepts = residual_bounds(problem, point, slope, error, FARTHEST_IF_ROUNDED)
        gap = relative(divergence + features + intercepts + cancelled, point.value)
        best = min(best, Proof(gap, divergence))
        is_worth_correcting = intercepts > max(features + divergence, goal * point.value) / 10
        is_hopeless = corrections > 0 and features + divergence > 100 * goal * point.value
        if is_hopeless or not (is_worth_correcting and corrects_intercepts(problem)):
            break
        intercepts_inverse = intercepts_inverse or _factorise_intercepts(problem, point.theta)
        step = np.zeros(gradient.shape) if step is None else step.copy()
        step[-1] -= intercepts_inverse.solve(gradient[-1])
    return best


def gap_off_centre(problem: Problem, theta: NDArray, gap: float) -> float:
    """A relative `gap`, once the intercepts have been rounded beside `centre @ coef`.

    Moving each logit by `e` at most adds a curvature term of at most `2 e^2 exp(2 e)` times the
    loss. Its gradient term is within the geometric mean of that and the gap, twice.
    """
    if problem.centre is None:
        return gap
    error = 2 * _EPS * float(np.einsum("j,jk->k", abs(problem.centre), abs(theta[:-1])).max())
    if error > 1:
        return math.inf
    total = (math.sqrt(gap) + math.sqrt(2) * error * math.exp(error)) ** 2
    return total if total > FINEST_GAP else 0.0


def _factorise_intercepts(problem: Problem, theta: NDArray) -> Cholesky:
    confusion = problem.confusion(theta)
    outward = confusion.sum(axis=1)
    # The loss cannot see a shift of them all, so the class with the most curvature is held still.
    outward[outward.argmax()] = 0
    return Cholesky.of(np.diag(outward) - confusion)
