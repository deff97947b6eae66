"""Cheap approximations of the inverse Hessian: the best that the problem can afford.

Class `k`'s own block of the Hessian is `sum_i h_ik x_i x_i^T` plus the penalty, where
`h = w p (1 - p)`. `Diagonal` keeps each block's diagonal, about the `h`-weighted mean of `x`.
`Blocks` keeps either one block that all classes share, or a block for each class and for each
group of classes that are confused mostly with one another. Moving such a group together costs far
less curvature than its members' blocks suggest, and is otherwise the slowest part of a fit.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels.linalg.vectors import scale_centred
from .._kernels.memory.blocks import aligned_zeros
from .._linear.draws import add_weighted_grams
from .._runtime import routes
from .._runtime.threads import count_shares
from .algebra import Cholesky, damping
from .problem import Problem

Inverse = Callable[[NDArray], NDArray]
PRECONDITIONER_BYTES = 100 << 20  # for the blocks; beyond it they are pooled, and then dropped
MOST_CLASS_BLOCKS = 128  # grouping the classes takes time that grows with the cube of their number
ROWS_PER_FEATURE = 3  # drawn for a block; fewer leave its small eigenvalues too noisy to invert
LEAST_ROWS_DRAWN = 2000
WILD_CELL = 1000  # spreads; a sample of rows would miss the curvature of one so far out
LOOSE_GROUP = 0.2  # a group earns a block if less than this share of its confusion is with others
MISSED = 30  # times a block's diagonal: more than the luck of the draw, or a group, explains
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
        self.inverses = _inverse(second)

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

    def restricted(self, free: NDArray, ridge: NDArray | None = None) -> Inverse:
        """The same for vectors of only the `free` parameters, with the others held still."""
        n_classes = len(self.inverse_masses)
        coefs = free[free < self.means.size]
        (rows, classes), means = np.divmod(coefs, n_classes), self.means.ravel()[coefs]
        curvatures = np.maximum(_inverse(self.inverses.ravel()[coefs]) - self.ridge[rows], 0)
        inverses = _inverse(curvatures + (self.ridge if ridge is None else ridge)[rows])
        # A feature's free coefficients meet, when they move together, only the curvature of its
        # other classes. So its block is taken as `diag(h + ridge) - outer(h, h) / sum(h)`.
        shares = curvatures * inverses
        outside = self.totals - np.bincount(rows, shares * curvatures, len(self.totals))
        is_partial = np.bincount(rows, minlength=len(self.totals)) < n_classes
        together = _inverse(np.maximum(outside, LEAST_OUTSIDE * self.totals) * is_partial)
        together = together[rows] * shares

        def solve(centred: NDArray) -> NDArray:
            return inverses * centred + together * np.bincount(rows, shares * centred)[rows]

        def apply(gradient: NDArray) -> NDArray:
            if not self.fit_intercept:
                sums = (
                    np.bincount(classes, inverses * means * v, n_classes) for v in (gradient, means)
                )
                return inverses * (gradient - means * self._holding_force(*sums)[classes])
            # The loss cannot see the intercepts' mean, so a step along it could grow without limit.
            last = gradient[len(coefs) :] - gradient[len(coefs) :].mean()
            step = solve(gradient[: len(coefs)] - means * last[classes])
            shift = last * self.inverse_masses - np.bincount(classes, means * step, n_classes)
            return np.r_[step, shift - shift.mean()]

        return apply


class Blocks:
    """Estimated from rows drawn in proportion to their curvature."""

    def __init__(self, problem: Problem, theta: NDArray, ridge: NDArray, pooled: bool) -> None:
        size, n_classes = theta.shape
        self.groups: NDArray | None = None
        if pooled:
            masses = problem.curvature_moments(theta)[0]
            # A light class has less of the curvature.
            self.boosts = _inverse(masses) * masses.mean()
            masses, shares = masses.sum(keepdims=True), np.ones(1)
        else:
            confusion = problem.confusion(theta)
            self.groups = groups = _find_groups(confusion)
            masses = np.einsum("gk,km,gm->g", groups, confusion, 1 - groups)
            counts = groups.sum(axis=1)
            shares = counts * (n_classes - counts) / (n_classes - 1)  # of a lone class's penalty

        draw = problem.draw(theta, self.groups, _rows_wanted(size) * _inverse(masses))
        # Any point among the rows will do as the origin: the column of ones makes up the rest.
        typical = problem.columns.typical
        self.origin = typical - (0 if problem.centre is None else problem.centre)
        grams = aligned_zeros((len(masses), size, size), problem.dtype)
        weights = draw.weights / n_classes if pooled else draw.weights
        add_weighted_grams(draw._replace(weights=weights), np.tile(typical, (len(grams), 1)), grams)
        diagonals = np.einsum("mjj->mj", grams[:, :, :size])
        diagonals[:, :-1] += np.maximum(ridge, problem.l2s[:-1] * shares[:, None])
        if _is_wild(problem):
            self._add_what_was_missed(problem, theta, diagonals[:, :-1])
        diagonals[:, -1] *= problem.fit_intercept
        self.factors = Cholesky(grams, size)
        self.cost = _blocks_cost(problem, pooled=not _affords_class_blocks(problem))

    def _add_what_was_missed(self, problem: Problem, theta: NDArray, diagonals: NDArray) -> None:
        """Rows too saturated to be drawn may yet have nearly all of a feature's curvature."""
        masses, first, second = problem.curvature_moments(theta)
        exact = second.T - self.origin * (2 * first.T - self.origin * masses[:, None])
        if self.groups is None:
            exact = exact.mean(axis=0, keepdims=True)
        else:
            exact = np.array([exact[group > 0].max(axis=0) for group in self.groups])
        np.copyto(diagonals, exact, "same_kind", where=exact > MISSED * diagonals)

    def __call__(self, gradient: NDArray) -> NDArray:
        # The classes' mean is taken out both before and after, so that the inverse is symmetric.
        rows = np.subtract(gradient.T, gradient.mean(axis=1), order="C")
        rows[:, :-1] -= rows[:, -1:] * self.origin
        if self.groups is None:
            rows = self.factors.solve(rows) * self.boosts[:, None]
        else:
            by_group = self.factors.solve(np.einsum("gk,kj->gj", self.groups, rows))
            rows = np.einsum("gk,gj->kj", self.groups, by_group)
        rows[:, -1] -= np.einsum("kj,j->k", rows[:, :-1], self.origin)
        return np.ascontiguousarray((rows - rows.mean(axis=0)).T)


Preconditioner = Diagonal | Blocks


class Builder:
    """Chooses between them."""

    def __init__(self, problem: Problem) -> None:
        # With L1, blocks do harm: their steps rely on coefficients that then stop at zero.
        is_dense = not (problem.samples.is_sparse or problem.l1) and _affords(problem, 1)
        self.is_diagonal = routes.current.preconditioner == "diagonal" or not is_dense

    def build(self, problem: Problem, theta: NDArray, ridge: NDArray) -> Preconditioner:
        """`ridge` stands in for the L2 penalty, feature by feature, and is at least as large."""
        if self.is_diagonal:
            routes.record("diagonal")
            return Diagonal(problem, theta, ridge)
        is_pooled = not _affords_class_blocks(problem)
        routes.record("pooled" if is_pooled else "class blocks")
        # While every coefficient is zero, the classes' blocks differ only by a factor.
        return Blocks(problem, theta, ridge, is_pooled or not theta[:-1].any())


def _is_wild(problem: Problem) -> bool:
    """Whether rows that a sample would miss may have most of some feature's curvature."""
    return problem.may_separate or (problem.columns.reach > WILD_CELL * problem.sizes[:-1]).any()


def _affords(problem: Problem, n_blocks: float) -> bool:
    return bool(
        n_blocks * problem.samples.shape[1] ** 2 * problem.dtype.itemsize <= PRECONDITIONER_BYTES
    )


def _affords_class_blocks(problem: Problem) -> bool:
    n_classes = problem.samples.n_classes
    # Two classes have the same block.
    is_allowed = routes.current.preconditioner in (None, "class blocks") and routes.allows(
        "class blocks"
    )
    return is_allowed and 2 < n_classes <= MOST_CLASS_BLOCKS and _affords(problem, 1.5 * n_classes)


def _rows_wanted(size: int) -> int:
    return max(ROWS_PER_FEATURE * size, LEAST_ROWS_DRAWN)


def _blocks_cost(problem: Problem, pooled: bool) -> float:
    """Multiply-adds for the Gram matrices and their factors, over those of an evaluation."""
    n_samples, size = problem.samples.shape
    per_block = (min(n_samples, _rows_wanted(size)) / 2 + size / 6) * size**2
    return 2 + per_block / (2 * n_samples * size * (problem.samples.n_classes if pooled else 1))


def _find_groups(confusion: NDArray) -> NDArray:
    """Rows of 0 and 1: each class alone, then the loosest groups of confused classes."""
    n_classes = len(confusion)
    clusters, between, merged = np.eye(n_classes), confusion.copy(), []
    for _ in range(n_classes - 3 if routes.takes("groups") else 0):
        outward = between.sum(axis=1)
        attraction = between * _inverse(outward[:, None] + outward)
        a, b = divmod(int(attraction.argmax()), n_classes)
        if a == b:
            break
        clusters[a] += clusters[b]
        between[a] += between[b]
        between[:, a] += between[:, b]
        between[b] = between[:, b] = between[a, a] = 0
        looseness = between[a].sum() / np.einsum("k,km->", clusters[a], confusion)
        if looseness < LOOSE_GROUP:
            merged.append((looseness, clusters[a].copy()))
    merged.sort(key=lambda group: group[0])
    return np.vstack([np.eye(n_classes), *(members for _, members in merged[: n_classes // 2])])


def _inverse(values: NDArray) -> NDArray:
    """`1 / values`, and 0 where there is no curvature to invert."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > _NO_CURVATURE)
