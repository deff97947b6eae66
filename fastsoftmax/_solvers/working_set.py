"""With an L1 penalty: the parameters that are not zero, or soon may not be."""

import math

import numpy as np
from numpy.typing import NDArray

from .problem import Point, Problem, Proof

NEARLY = 0.8  # of the penalty; a coefficient with this much gradient may well join in
LEAST_NEWCOMERS = 100  # a factorised working set may grow by this many, or else double


def working_set(
    problem: Problem, point: Point, share: float, doubt: NDArray | float = 0.0
) -> NDArray:
    """A mask of those that are not zero, or whose gradient is above that `share` of the penalty.

    `doubt` is how much larger each feature's gradient might be.
    """
    limits = (share * problem.l1s - doubt)[:, None]
    chosen = (point.theta != 0) | (point.gradient > limits) | (point.gradient < -limits)
    chosen[problem.l1s == 0] = True
    chosen[-1] = problem.fit_intercept
    return chosen


def limited_working_set(problem: Problem, point: Point) -> NDArray:
    """Positions in `theta.ravel()`, with only those newcomers that pull hardest."""
    settled, n_classes = working_set(problem, point, 1.0, -math.inf), point.theta.shape[1]
    keen = np.flatnonzero(working_set(problem, point, NEARLY) & ~settled)
    rows = keen // n_classes
    pulls = (np.abs(point.gradient.ravel()[keen]) - NEARLY * problem.l1s[rows]) / problem.sizes[
        rows
    ]
    settled.flat[keen[np.argsort(-pulls, kind="stable")[: max(LEAST_NEWCOMERS, settled.sum())]]] = (
        True
    )
    # A row that is half there may gain by a shift of it all.
    return np.flatnonzero(settled | (2 * settled.sum(axis=1, keepdims=True) >= n_classes))


def likely_features(problem: Problem, point: Point, proof: Proof | None = None) -> NDArray:
    """A mask of those that have a parameter in the working set."""
    return np.any(working_set(problem, point, NEARLY, _doubt(problem, proof))[:-1], axis=1)


def features_beyond(problem: Problem, point: Point, proof: Proof | None = None) -> NDArray:
    """A mask of those that the penalty does not hold at zero. A `proof` extends to all others."""
    return np.any(working_set(problem, point, 1.0, _doubt(problem, proof))[:-1], axis=1)


def _doubt(problem: Problem, proof: Proof | None) -> NDArray | float:
    """The most that a proof's dual probabilities change a gradient, by Cauchy and Schwarz."""
    if proof is None or proof.gap == math.inf:
        return 0.0
    sizes = problem.columns.about_zero(True).root_mean_square
    return np.append(2 * math.sqrt(max(proof.divergence, 0)) * sizes, 0.0)
