"""With an L1 penalty: the parameters that are not zero, or soon may not be."""

import math

import numpy as np
from numpy.typing import NDArray

from .iterates import Point, Proof
from .problem import Problem

NEARLY = 0.8  # of the penalty; a coefficient with this much gradient may well join in
LEAST_NEWCOMERS = 100  # a factorised working set may grow by this many, or else double


class Free:
    """Some parameters as a vector, given their positions in `theta.ravel()`.

    Two classes have opposite columns, so the second stands for both. An inner product of whole
    arrays is then that of the vectors times `copies`.
    """

    def __init__(self, point: Point, positions: NDArray) -> None:
        self.shape = point.theta.shape
        self.copies = 2 if self.shape[1] == 2 else 1
        self.places = positions[positions % 2 == 1] if self.copies == 2 else positions

    def gather(self, full: NDArray) -> NDArray:
        return full.ravel()[self.places]

    def scatter(self, values: NDArray) -> NDArray:
        full = np.zeros(self.shape)
        full.ravel()[self.places] = values
        if self.copies == 2:
            full[:, 0] -= full[:, 1]
        return full


def working_set(
    problem: Problem, point: Point, share: float, change: NDArray | float = 0.0
) -> NDArray:
    """Positions in `theta.ravel()`: those that are not zero, or whose gradient is above that
    `share` of the penalty. `change` is how much larger each feature's gradient might be.
    """
    limits = np.where(problem.l1s > 0, share * problem.l1s - change, -np.inf)
    limits[-1] = -np.inf if problem.fit_intercept else np.inf
    is_pulled = np.abs(point.gradient).ravel() > np.repeat(limits, point.theta.shape[1])
    return np.flatnonzero(is_pulled | (point.theta.ravel() != 0))


def limited_working_set(problem: Problem, point: Point, least: int = LEAST_NEWCOMERS) -> NDArray:
    """The same, with only those newcomers that pull hardest."""
    free, n_classes = working_set(problem, point, NEARLY), point.theta.shape[1]
    is_settled = (point.theta.ravel()[free] != 0) | (problem.l1s[free // n_classes] == 0)
    keen, room = free[~is_settled], max(least * Free(point, free).copies, int(is_settled.sum()))
    if len(keen) > room:
        rows = keen // n_classes
        pulls = np.abs(point.gradient.ravel()[keen]) - problem.l1s[rows]
        keen = keen[np.argpartition(-pulls / problem.sizes[rows], room)[:room]]
    chosen = np.zeros(point.theta.shape, bool)
    chosen.flat[free[is_settled]] = chosen.flat[keen] = True
    # A row that is half there may gain by a shift of it all.
    chosen[np.flatnonzero(2 * np.bincount(np.flatnonzero(chosen) // n_classes) >= n_classes)] = True
    return np.flatnonzero(chosen)


def pulled_features(
    problem: Problem, point: Point, share: float, proof: Proof | None = None
) -> NDArray:
    """A mask of those that have a parameter in the working set. With a `share` of 1 the penalty
    holds all others at zero, and a `proof` extends to them.
    """
    free = working_set(problem, point, share, _gradient_change(problem, proof))
    return np.bincount(free // point.theta.shape[1], minlength=len(point.theta))[:-1] > 0


def _gradient_change(problem: Problem, proof: Proof | None) -> NDArray | float:
    """The most that a proof's dual probabilities change a gradient, by Cauchy and Schwarz."""
    if proof is None or proof.gap == math.inf:
        return 0.0
    sizes = problem.columns.about_zero(True).root_mean_square
    return np.append(2 * math.sqrt(max(proof.divergence, 0)) * sizes, 0.0)
