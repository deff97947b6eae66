"""A bound on the distance from the optimal objective, by duality.

For any probabilities `a`, `logsumexp(z) >= a . z + entropy(a)` at every `z`, and the two differ by
`KL(a, p)` where the model has the probabilities `p`. So with one `a` for each sample, the loss lies
above a plane: one that is their mean divergence below it at this point, and whose slope is the
gradient with `a` in place of `p`. The gap is at most that divergence, plus what can be gained on
the plane, where only the penalty curves. The slope is the dual residual, and that second part is
the *residual bound*.

`a = p` has no divergence and all of the gradient. The probabilities after a linearised Newton step
have a divergence of about the gap, and next to no slope.
"""

import math

import numpy as np
from numpy.typing import NDArray

from .._input.dtypes import FLOAT64
from .algebra import Cholesky, plus
from .problem import Point, Problem, Proof

_EPS = float(np.finfo(FLOAT64).eps)
# Of a slope, in units of its feature's size times the loss, which bounds the mean residual.
ROUNDING = 16 * _EPS
# Where no penalty says how far the optimum can be, a slope beyond rounding counts as if it were
# this many log-odds for each feature's size. So it must be brought below about 1e-13.
FARTHEST = 1e8
# Terms of a logit that are this large must cancel, and the digits that they lose join the bound.
CANCELLING = 1e4
FINEST_GAP = 1e-17  # a relative gap below this is none that float64 can show
MOST_CORRECTED_CLASSES = 2000  # for the intercepts' own (K, K) Hessian
MOST_CORRECTIONS = 3  # of the intercepts; each leaves only what clipping and damping cost it


def least_slope(problem: Problem, theta: NDArray, gradient: NDArray) -> NDArray:
    """The objective's smallest subgradient."""
    if not problem.l1:
        return gradient
    l1s = problem.l1s[:, None]
    return gradient + np.where(theta == 0, np.clip(-gradient, -l1s, l1s), np.copysign(l1s, theta))


def residual_bounds(
    problem: Problem, point: Point, slope: NDArray, passed_on: NDArray | float = 0.0
) -> tuple[float, float]:
    """The most that can be gained down this `least_slope`: by the features, and the intercepts."""
    noise = ROUNDING * min(point.value, 1) * problem.sizes - passed_on / math.sqrt(slope.shape[1])
    lengths = np.sqrt(np.einsum("jk,jk->j", slope, slope)) - noise * math.sqrt(slope.shape[1])
    rows = np.flatnonzero(lengths[:-1] > 0)
    intercepts = FARTHEST * max(float(lengths[-1]), 0)
    lengths, l1s, l2s = lengths[rows], problem.l1s[rows], problem.l2s[rows]
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        far, held = FARTHEST * lengths / problem.sizes[rows], lengths**2 / (2 * l2s)
        features = held[held < far].sum() + np.sqrt((far[~(held < far)] ** 2).sum())
        if problem.l1:
            # The L1 penalty of the optimum is no more than this point's objective.
            steepest = np.abs(slope[rows]).max(axis=1) - noise[rows]
            journey = problem.l1_penalty(point.theta) + point.value
            by_l1 = journey * (steepest / l1s)[l1s > 0].max(initial=0)
            features = min(features, by_l1 + np.sqrt((far[l1s == 0] ** 2).sum()))
    return float(features) if np.isfinite(slope).all() else math.inf, intercepts


def expected_residual_bound(problem: Problem, point: Point, slope: NDArray) -> float:
    """What `prove` will be left with. Correcting the intercepts passes some of their slope on."""
    if not corrects_intercepts(problem):
        return sum(residual_bounds(problem, point, slope))
    return residual_bounds(problem, point, slope, passed_on=problem.means * math.hypot(*slope[-1]))[
        0
    ]


def corrects_intercepts(problem: Problem) -> bool:
    """Whether `prove` will itself remove a slope that is left in the intercepts."""
    return problem.fit_intercept and problem.samples.n_classes <= MOST_CORRECTED_CLASSES


def relative(bound: float, value: float) -> float:
    """A bound on `value - optimum`, as one on that over the optimum."""
    return (
        0.0
        if bound <= FINEST_GAP * value
        else bound / (value - bound)
        if bound < value
        else math.inf
    )


def prove(problem: Problem, point: Point, step: NDArray | None, goal: float) -> Proof:
    """By the probabilities after a linearised `step`. The point must be computed in float64.

    While the intercepts' residual bound is above the relative `goal`, they take a Newton step.
    """
    best, intercepts_inverse = Proof(), None
    terms = problem.largest_term(point.theta)
    blur = _EPS * terms * point.value if terms > CANCELLING else 0.0
    for corrections in range(MOST_CORRECTIONS + 1):
        divergence, gradient = 0.0, point.gradient
        if step is not None:
            divergence, change = problem.dual_step(point.theta, step)
            gradient = plus(gradient, 1, change)
        features, intercepts = residual_bounds(
            problem, point, least_slope(problem, point.theta, gradient)
        )
        gap = relative(divergence + features + intercepts + blur, point.value)
        best = min(best, Proof(gap, divergence))
        is_worth_correcting = intercepts > max(features + divergence, goal * point.value) / 10
        is_hopeless = corrections > 0 and features + divergence > 100 * goal * point.value
        if is_hopeless or not (is_worth_correcting and corrects_intercepts(problem)):
            break
        intercepts_inverse = intercepts_inverse or _factorise_intercepts(problem, point.theta)
        step = np.zeros(gradient.shape) if step is None else step.copy()
        step[-1] -= intercepts_inverse.solve(gradient[-1])
    return best


def _factorise_intercepts(problem: Problem, theta: NDArray) -> Cholesky:
    confusion = problem.confusion(theta)
    outward = confusion.sum(axis=1)
    # The loss cannot see a shift of them all, so the class with the most curvature is held still.
    outward[outward.argmax()] = 0
    return Cholesky.of(np.diag(outward) - confusion)
