"""Stochastic dual coordinate ascent (SDCA: Shalev-Shwartz and Zhang, 2013), for sparse rows.

Under an L2 penalty that is not too weak it needs a few passes where L-BFGS needs dozens, and keeps
no history. The coefficients leave no dual residual, so the gap is the divergence alone.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._kernels.block_sizes import SHARES_APART
from .._kernels.linear import dual
from .._kernels.linear.scratch import class_step
from .._kernels.memory.blocks import aligned_empty, matrix
from .._runtime.threads import count_shares
from .certificate import relative
from .iterates import Point, Proof, Step
from .problem import Problem
from .stopping import GAP_FACTOR, PATIENCE, Trend

INTERCEPT_RATE = 0.05  # as a share of a row's: more makes the intercepts jitter, and less, lag
LONGEST_ITERATION = 10  # passes; the objective costs half a pass, so it is not found after each
FINEST_TOL = 1e-12  # the divergence is a sum of logarithms, and has no digits far below this
_APART = SHARES_APART // 8  # entries: one for the intercept, and the rest between threads
BOUND_PER_ESTIMATE = 2  # the proof after a pass, over the estimate during it
BALANCING_ROWS = 2000  # enough that each takes a negligible part of the correction


def _zeros(n_rows: int, n_classes: int) -> NDArray:
    step = class_step(n_classes)
    rows = np.ndarray((n_rows, step), np.float64, aligned_empty(8 * n_rows * step))
    rows.fill(0)
    return rows


def steps(problem: Problem, start: Point, goal: float) -> Iterator[Step]:
    """Until the gap has stopped halving, or has no more digits. The points have no gradient."""
    ascent, trend = DualAscent(problem, start.theta[-1]), Trend(2)
    del start
    while trend.waited < PATIENCE:
        passes = ascent.sweep_until(GAP_FACTOR * goal)
        value, proof = ascent.measure()
        trend.record(proof.gap, passes)
        if not FINEST_TOL < proof.gap < math.inf:
            break
        yield Step(Point(ascent.theta, value), proof.gap * value, passes, proof=proof)
    theta = np.array(ascent.theta) if proof.gap < 1 else np.zeros(ascent.theta.shape)
    del ascent
    yield Step(problem.at(theta), proof.gap * value, passes, proof=proof)


class DualAscent:
    """It starts from zero coefficients."""

    def __init__(self, problem: Problem, intercept: NDArray) -> None:
        block, X = problem.block, problem.sparse_rows
        assert X is not None
        (n_samples, n_features), n_classes = block.shape, block.n_classes
        inverse_l2 = problem.scale / problem.l2s[:-1]
        self.problem, self.labels = problem, block.y.astype(np.intp)
        self.state = state = dual.State(
            X.arrays(),
            matrix(X.offset),
            block.masses(slice(None)),
            inverse_l2 if np.ptp(inverse_l2) else inverse_l2[:1],
            INTERCEPT_RATE * problem.scaled_row_norm * problem.fit_intercept,
            _zeros(n_features + 1, n_classes),
            _zeros(n_samples, n_classes),
            _zeros(1, n_classes)[0],
            n_classes,
        )
        state.duals[np.arange(n_samples), self.labels] = 1
        self.theta = state.theta[:, :n_classes]
        self.theta[-1] = intercept
        self.order, self.random = np.flatnonzero(state.weights), np.random.default_rng(0)
        self.passes, self.longest_row = 0, int(np.diff(X.indptr).max())
        self.value = math.log(n_classes) / 4  # a guess, until it is measured

    def sweep_until(self, gap: float) -> int:
        """Until the relative gap seems to be down to that. Returns the passes."""
        passes = 1
        while BOUND_PER_ESTIMATE * self._sweep() > gap * self.value and passes < LONGEST_ITERATION:
            passes += 1
        return passes

    def _buffers(self, *shares: int) -> dual.Row:
        shape = *shares, self.longest_row + _APART
        return dual.Row(np.empty(shape, np.intp), np.empty(shape), np.empty(shape))

    def _sweep(self) -> float:
        """One pass in shuffled order. Returns an estimate of the gap before it."""
        state = self.state
        self.random.shuffle(self.order)
        gap = dual.ascend(state, self.order, self._buffers(2), _zeros(4, state.n_classes))
        self.passes += 1
        # The intercepts are tied to a centre, which now moves to where they are.
        if self.passes > 1:
            state.theta[-1] -= state.intercept_rate * state.surplus
        return self.problem.scale * gap

    def _balance(self) -> bool:
        """Move mass from the classes that have too much to those with too little, in some rows.

        Without a penalty, the intercepts would make any surplus worth an unbounded gain.
        """
        state = self.state
        one_of_each = np.zeros(state.n_classes, np.intp)
        one_of_each[self.labels[self.order]] = self.order
        rows = np.union1d(self.order[:BALANCING_ROWS], one_of_each)
        duals = state.duals[rows]
        excess, lack = np.maximum(state.surplus, 0), np.maximum(-state.surplus, 0)
        held = np.einsum("i,ik->k", state.weights[rows], duals)
        if not (excess <= held).all():
            return False
        if excess.any() and lack.any():
            taken = duals * (excess / np.where(held > 0, held, 1))
            changes = np.outer(taken.sum(axis=1), lack / lack.sum()) - taken
            dual.apply_changes(state, rows, self._buffers(), changes)
        return True

    def measure(self) -> tuple[float, Proof]:
        """The objective, and the bound on its gap."""
        problem, state = self.problem, self.state
        is_balanced = not problem.fit_intercept or self._balance()
        n_shares = count_shares(state.duals.size, len(state.duals))
        totals = np.empty((n_shares, 2))
        dual.audit(
            n_shares,
            state,
            self.labels,
            self._buffers(n_shares),
            _zeros(n_shares, state.n_classes + _APART),
            totals,
        )
        loss, divergence = (problem.scale * totals.sum(axis=0)).tolist()
        self.value = value = loss + problem.l2_penalty(state.theta)
        bound = max(divergence, 0) + FINEST_TOL / 100 * value
        return value, Proof(relative(bound, value), divergence) if is_balanced else Proof()
