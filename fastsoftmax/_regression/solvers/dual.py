"""Dual coordinate ascent, for sparse rows under an L2 penalty that is not too weak.

It needs a few passes where L-BFGS needs dozens, keeps no history, and carries its own proof: the
coefficients leave the dual probabilities no slope, so the gap is their divergence alone.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..._data.samples import Samples
from ..._data.sparse import Sparse
from ..._kernels.memory.blocks import aligned_empty, matrix
from ..._kernels.regression import dual
from ..._kernels.regression.csr import class_step
from ..._runtime.threads import count_shares
from . import lbfgs, limits
from .certificate import relative
from .problem import Iterate, Iterations, Problem, Proof, Verdict
from .stopping import PROMISE, is_promise_kept

INTERCEPT_FREEDOM = 0.05  # as a share of a row's: more makes the intercepts jitter, and less, lag
LONGEST_ITERATION = 10  # passes; the objective costs half a pass, so it is not found after each
SLOWEST_RATE = 0.3  # of the gap over such an iteration; beyond it L-BFGS is quicker
FINEST_TOL = 1e-12  # the divergence is a sum of logarithms, and has no digits far below this
_APART = 16  # entries: one for the intercept, and the rest to keep threads off each other's lines
BOUND_PER_ESTIMATE = 2  # the proof after a pass, over the estimate during it
BALANCING_ROWS = 2000  # enough that each takes a negligible part of the correction


def _freedom(problem: Problem) -> tuple[NDArray, float]:
    """Each feature's inverse penalty, and the mean of its product with a row's squares."""
    freedom = problem.scale / problem.l2s[:-1]
    return freedom, float((freedom * problem.columns.root_mean_square**2).sum())


def suits(problem: Problem) -> bool:
    block = problem.samples
    if not (isinstance(block, Samples) and isinstance(block.X, Sparse) and block.y.ndim == 1):
        return False
    if problem.l1 or problem.may_separate or problem.centre is not None:
        return False
    n_samples, n_features = block.shape
    fits = (
        8 * n_samples * class_step(block.n_classes) <= limits.DUAL_BYTES
        or n_samples <= limits.DUAL_COEF_COPIES * n_features
    )
    mean_weight = 1 / (problem.scale * n_samples)
    with np.errstate(over="ignore", invalid="ignore"):
        return fits and 0 < mean_weight * _freedom(problem)[1] <= limits.DUAL_STIFFNESS


def _zeros(n_rows: int, n_classes: int) -> NDArray:
    step = class_step(n_classes)
    rows = np.ndarray((n_rows, step), np.float64, aligned_empty(8 * n_rows * step))
    rows.fill(0)
    return rows


class Ascent:
    def __init__(self, problem: Problem, intercept: NDArray) -> None:
        block = problem.samples
        assert isinstance(block, Samples)
        assert isinstance(block.X, Sparse)
        (n_samples, n_features), n_classes = block.shape, block.n_classes
        freedom, per_row = _freedom(problem)
        self.problem, self.labels = problem, block.y.astype(np.intp)
        self.state = state = dual.State(
            block.X.arrays(),
            matrix(block.X.offset),
            block.masses(slice(None)),
            freedom if np.ptp(freedom) else freedom[:1],
            INTERCEPT_FREEDOM * per_row * problem.fit_intercept,
            _zeros(n_features + 1, n_classes),
            _zeros(n_samples, n_classes),
            _zeros(1, n_classes)[0],
            n_classes,
        )
        state.duals[np.arange(n_samples), self.labels] = 1
        self.theta = state.theta[:, :n_classes]
        self.theta[-1] = intercept
        self.order, self.random = np.flatnonzero(state.weights), np.random.default_rng(0)
        self.passes, self.longest_row = 0, int(np.diff(block.X.indptr).max())

    def _rooms(self, *shares: int) -> dual.Row:
        shape = *shares, self.longest_row + _APART
        return dual.Row(np.empty(shape, np.intp), np.empty(shape), np.empty(shape))

    def sweep(self) -> float:
        """One pass in shuffled order. Returns an estimate of the gap before it."""
        state = self.state
        self.random.shuffle(self.order)
        gap = dual.ascend(state, self.order, self._rooms(2), _zeros(4, state.n_classes))
        self.passes += 1
        if (
            self.passes > 1
        ):  # the intercepts are tied to a centre, which now moves to where they are
            state.theta[-1] -= state.intercept_freedom * state.surplus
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
            dual.apply_changes(state, rows, self._rooms(), changes)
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
            self._rooms(n_shares),
            _zeros(n_shares, state.n_classes),
            totals,
        )
        loss, divergence = (problem.scale * totals.sum(axis=0)).tolist()
        value = loss + problem.l2_penalty(state.theta)
        bound = max(divergence, 0) + FINEST_TOL / 100 * value
        return value, Proof(relative(bound, value), divergence) if is_balanced else Proof()


def minimise(problem: Problem, intercept: NDArray, tol: float) -> Iterations:
    """From zero coefficients. L-BFGS finishes what this is slow at."""
    ascent, last = Ascent(problem, intercept), math.inf
    value = math.log(len(intercept)) / 4  # a guess, until it is measured
    while True:
        passes = 1
        while (
            BOUND_PER_ESTIMATE * ascent.sweep() > PROMISE * tol * value
            and passes < LONGEST_ITERATION
        ):
            passes += 1
        value, proof = ascent.measure()
        if is_promise_kept(proof, tol):
            yield Iterate(ascent.theta, value, Verdict.CONVERGED, proof)
            return
        is_slow = not proof.gap < last * SLOWEST_RATE ** (passes / LONGEST_ITERATION)
        if math.isfinite(value):
            yield Iterate(ascent.theta, value)
        if is_slow or proof.gap <= FINEST_TOL:
            break
        last = proof.gap
    theta = np.array(ascent.theta) if proof.gap < 1 else np.zeros(ascent.theta.shape)
    del ascent
    yield from lbfgs.minimise(problem, problem.at(theta), tol)
