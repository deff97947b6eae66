"""Cheap approximations of the inverse Hessian: the best that the problem can afford.

Class `k`'s own block of the Hessian is `sum_i h_ik x_i x_i^T` plus the penalty, where
`h = w p (1 - p)`. `Diagonal` keeps each block's diagonal, about the `h`-weighted mean of `x`.
`Blocks` keeps them whole. Two classes have the same block.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels.linalg.vectors import scale_centred
from .._kernels.memory.blocks import aligned_zeros
from .._linear.draws import add_weighted_grams
from .._runtime import routes
from .._runtime.threads import count_shares
from .algebra import Cholesky, damping
from .certificate import OUTLIER
from .problem import Problem
from .working_set import Free

Inverse = Callable[[NDArray], NDArray]
BLOCK_BYTES = 100 << 20  # at most, for all the blocks
ROWS_PER_FEATURE = 3  # drawn for a block; fewer leave its small eigenvalues too noisy to invert
LEAST_ROWS_DRAWN = 2000
MISSED = 30  # times a block's diagonal: more than the luck of the draw explains
LEAST_OUTSIDE = 0.03  # of a feature's curvature, that its zero coefficients are taken to have
_NO_CURVATURE = 1e-200  # far enough from underflow that its inverse can be multiplied


class Diagonal:
    cost = 2.0  # of building it, in evaluations of the objective

    def __init__(self, problem: Problem, theta: NDArray, ridge: NDArray) -> None:
        masses, first, second = problem.curvature_moments(theta)
        self.inverse_masses, self.fit_intercept = _inverse(masses), problem.fit_intercept
        self.means = first * self.inverse_masses
        first *= self.means
        second *= 1 + damping(problem.dtype)  # covers the cancellation that follows
        second -= first
        self.totals, self.ridge = second.sum(axis=1), ridge
        second += ridge[:, None]
        self.inverses = _inverse(second, np.minimum(problem.sizes[:-1, None], 1) ** 2)

    def __call__(self, gradient: NDArray) -> NDArray:
        """The step for a gradient. Its rows sum to zero, as the optimum's do without L1."""
        if not self.fit_intercept:
            gradient, scaled = gradient.copy(), self.inverses * self.means
            along_means = (np.einsum("jk,jk->k", scaled, v) for v in (gradient[:-1], self.means))
            gradient[-1] = self._holding_force(*along_means)
        step = np.empty(gradient.shape)
        shifts = np.zeros((count_shares(gradient.size, len(self.means)), gradient.shape[1]))
        scale_centred(len(shifts), gradient, self.means, self.inverses, step, shifts)
        step[-1] = gradient[-1] * self.inverse_masses - shifts.sum(axis=0)
        step[-1] = (step[-1] - step[-1].mean()) * self.fit_intercept
        return step

    def _holding_force(self, pull: NDArray, spread: NDArray) -> NDArray:
        """The gradient that would keep the intercepts still, so that centring works without them.

        The arguments are each class's sums of `inverses * means` times the gradient and the means.
        """
        return pull * _inverse(self.inverse_masses + spread)

    def restricted(self, free: Free, ridge: NDArray | None = None) -> Inverse:
        """The same for vectors of only the `free` parameters, with the others held still."""
        n_classes = len(self.inverse_masses)
        coefs = free.places[free.places < self.means.size]
        (rows, classes), means = np.divmod(coefs, n_classes), self.means.ravel()[coefs]
        curvatures = np.maximum(_inverse(self.inverses.ravel()[coefs]) - self.ridge[rows], 0)
        inverses = _inverse(curvatures + (self.ridge if ridge is None else ridge)[rows])
        # A feature's free coefficients meet, when they move together, only the curvature of its
        # other classes. So its block is taken as `diag(h + ridge) - outer(h, h) / sum(h)`.
        shares = curvatures * inverses
        outside = self.totals - np.bincount(rows, shares * curvatures, len(self.totals))
        is_partial = free.copies * np.bincount(rows, minlength=len(self.totals)) < n_classes
        together = _inverse(np.maximum(outside, LEAST_OUTSIDE * self.totals) * is_partial)
        together = together[rows] * shares

        def solve(vector: NDArray) -> NDArray:
            return inverses * vector + together * np.bincount(rows, shares * vector)[rows]

        def centred(intercepts: NDArray) -> NDArray:
            """The loss cannot see their mean, so a step along it could grow without limit."""
            both = intercepts * [-1, 1] if free.copies == 2 else intercepts
            return both - both.mean()

        def apply(gradient: NDArray) -> NDArray:
            if not self.fit_intercept:
                sums = (
                    np.bincount(classes, inverses * means * v, n_classes) for v in (gradient, means)
                )
                return inverses * (gradient - means * self._holding_force(*sums)[classes])
            last = centred(gradient[len(coefs) :])
            step = solve(gradient[: len(coefs)] - means * last[classes])
            shift = last * self.inverse_masses - np.bincount(classes, means * step, n_classes)
            return np.concatenate([step, shift[1:] if free.copies == 2 else centred(shift)])

        return apply


class Blocks:
    """Estimated from rows drawn in proportion to their curvature."""

    def __init__(self, problem: Problem, theta: NDArray, ridge: NDArray) -> None:
        size, n_blocks = len(theta), _count_blocks(problem)
        masses = problem.class_curvatures(theta)[:n_blocks]
        draw = problem.draw(theta, _rows_wanted(size) * _inverse(masses))
        # Any point among the rows will do as the origin: the column of ones makes up the rest.
        typical = problem.columns.typical
        self.origin = typical - (0 if problem.centre is None else problem.centre)
        grams = aligned_zeros((n_blocks, size, size), problem.dtype)
        add_weighted_grams(draw, np.tile(typical, (n_blocks, 1)), grams)
        diagonals = np.einsum("mjj->mj", grams[:, :, :size])
        diagonals[:, :-1] += ridge
        if problem.may_separate or (problem.columns.range > OUTLIER * problem.sizes[:-1]).any():
            self._add_what_was_missed(problem, theta, diagonals[:, :-1])
        diagonals[:, -1] *= problem.fit_intercept
        self.factors = Cholesky(grams, size)
        self.cost = blocks_cost(problem)

    def _add_what_was_missed(self, problem: Problem, theta: NDArray, diagonals: NDArray) -> None:
        """Rows too saturated to be drawn may yet have nearly all of a feature's curvature."""
        masses, first, second = problem.curvature_moments(theta)
        exact = second.T - self.origin * (2 * first.T - self.origin * masses[:, None])
        exact = exact[: len(diagonals)]
        np.copyto(diagonals, exact, "same_kind", where=exact > MISSED * diagonals)

    def __call__(self, gradient: NDArray) -> NDArray:
        # The classes' mean is taken out both before and after, so that the inverse is symmetric.
        rows = np.subtract(gradient.T, gradient.mean(axis=1), order="C")
        rows[:, :-1] -= rows[:, -1:] * self.origin
        rows = self.factors.solve(rows)
        rows[:, -1] -= np.einsum("kj,j->k", rows[:, :-1], self.origin)
        return np.ascontiguousarray((rows - rows.mean(axis=0)).T)


Preconditioner = Diagonal | Blocks


def choose_preconditioner(problem: Problem, n_steps: int) -> type[Preconditioner]:
    """Blocks may save no steps, so they are bought once the steps so far have cost as much."""
    forced = routes.current.preconditioner
    cost = blocks_cost(problem) if routes.allows("class blocks") else math.inf
    has_blocks = cost <= n_steps if forced is None else forced == "class blocks" and cost < math.inf
    routes.record("class blocks" if has_blocks else "diagonal")
    return Blocks if has_blocks else Diagonal


def _count_blocks(problem: Problem) -> int:
    return 1 if problem.samples.n_classes == 2 else problem.samples.n_classes


def _rows_wanted(size: int) -> int:
    return max(ROWS_PER_FEATURE * size, LEAST_ROWS_DRAWN)


def blocks_cost(problem: Problem) -> float:
    """Of the Gram matrices and their factors, in passes. It is `inf` if they cannot serve."""
    n_samples, size = problem.samples.shape[0], problem.samples.shape[1] + 1
    n_bytes = 1.5 * _count_blocks(problem) * size**2 * problem.dtype.itemsize
    # With L1, blocks do harm: their steps rely on coefficients that then stop at zero.
    if problem.samples.is_sparse or problem.l1 or n_bytes > BLOCK_BYTES:
        return math.inf
    per_block = (min(n_samples, _rows_wanted(size)) / 2 + size / 6) * size**2
    return 2 + per_block * _count_blocks(problem) / (
        2 * n_samples * size * problem.samples.n_classes
    )


def _inverse(values: NDArray, unit: NDArray | float = 1.0) -> NDArray:
    """`1 / values`, and 0 where there is no curvature to invert."""
    least = np.maximum(_NO_CURVATURE * unit, np.finfo(float).smallest_normal)
    return np.divide(1, values, out=np.zeros(values.shape), where=values > least)
