"""The features in a basis where they are uncorrelated, and where the L2 penalty is still diagonal.

A class's block of the Hessian is far closer to diagonal there, whatever that class's weight.
"""

import contextlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._input.dense import Dense
from .._kernels.linear.formulas import Task
from .._kernels.memory.blocks import aligned_zeros
from .._linear import draws
from .._linear.engine import Linear
from .._linear.sums import predict
from .._runtime.threads import single_threaded
from .algebra import damping
from .problem import Problem

ROWS_PER_CLASS = 100  # at most, that are kept; more save no steps
ROWS_PER_FEATURE = 8  # at most, for the covariance
# Multiply-adds. LAPACK's threads spin for as long as so small a fit lasts, and would delay ours.
SERIAL_WORK = 4e6
SAME_PENALTY = 1.01  # at most, between the factors by which two features' penalties have changed


class Rotation:
    """`z = (x - origin) @ basis`. `problem` is the given one in `z`, on a sample of its rows."""

    def __init__(self, problem: Problem, most_bytes: int) -> None:
        (_, n_features), self.dtype = problem.samples.shape, problem.dtype
        most_rows = most_bytes / (n_features * self.dtype.itemsize * problem.samples.n_classes)
        sample = draws.stratified(problem.samples, min(ROWS_PER_CLASS, most_rows))
        X, masses = sample.X.take(slice(None)), problem.scale * sample.masses(slice(None))

        stride, size = -(-len(X) // (ROWS_PER_FEATURE * n_features)), n_features + 1
        rows, typical = np.arange(0, len(X), stride, dtype=np.intp)[None], problem.columns.typical
        gram = aligned_zeros((1, size, size), self.dtype)
        draws.add_weighted_grams(draws.Draw(X, rows, masses[rows]), typical[None], gram)
        moments = gram[0, :, :size].astype(float) / gram[0, -1, n_features]
        means = moments[:-1, -1] * problem.fit_intercept
        covariance = moments[:-1, :-1] - np.outer(means, means)

        # Where the penalty is lost in a feature's rounding errors, those stand in for it.
        squares = (problem.columns.root_mean_square + (problem.columns.reach == 0)) ** 2
        self.floor = max(damping(self.dtype), 1e-10) * squares / problem.samples.n_classes
        self.roots = roots = self._roots(problem)
        vectors = np.linalg.eigh(covariance / np.outer(roots, roots), "U").eigenvectors
        basis = vectors / roots[:, None]
        norms = np.sqrt(
            np.einsum("jm,jm,j->m", basis, basis, squares + roots**2)
        )  # to suit float32
        self.basis = np.ascontiguousarray(basis / norms, self.dtype)
        self.transposed = np.ascontiguousarray(self.basis.T)
        self.inverse = np.ascontiguousarray(vectors.T * roots * norms[:, None], self.dtype)

        origin = (typical + means).astype(self.dtype)
        self.origin = origin - (0 if problem.centre is None else problem.centre)
        Z = np.empty(X.shape, self.dtype)
        predict(Dense(X), Task.SCORES, Linear(self.transposed, None, self.dtype, origin), Z)
        rotated = replace(sample, X=Dense(Z).with_offset(sample.X.offset))
        self.problem = replace(problem, samples=rotated, centre=None)

    @classmethod
    def of(cls, problem: Problem, most_bytes: int) -> "Rotation":
        """The last one on the path, if the penalty has only been rescaled since."""
        kept = {} if problem.kept is None else problem.kept
        if (last := kept.pop("rotation", None)) and last.dtype == problem.dtype:
            ratios = last._roots(problem) / last.roots
            if ratios.max() <= SAME_PENALTY * ratios.min():
                return kept.setdefault("rotation", last)
        del last  # so that two are never in memory at once
        return kept.setdefault("rotation", cls(problem, most_bytes))

    def _roots(self, problem: Problem) -> NDArray:
        return np.sqrt(np.maximum(problem.l2s[:-1], self.floor))

    def _times(self, matrix: NDArray, coef: NDArray, last: NDArray) -> NDArray:
        result = np.empty((len(coef) + 1, len(last)))
        with (
            single_threaded() if matrix.size * len(last) < SERIAL_WORK else contextlib.nullcontext()
        ):
            predict(Dense(matrix), Task.SCORES, Linear(coef.T, None, self.dtype), result[:-1])
        result[-1] = last
        return result

    def ridge(self, ridge: NDArray) -> NDArray:
        return np.einsum("jm,jm,j->m", self.basis, self.basis, np.maximum(ridge, self.floor))

    def parameters(self, theta: NDArray) -> NDArray:
        last = theta[-1] + np.einsum("j,jk->k", self.origin, theta[:-1])
        return self._times(self.inverse, theta[:-1], last)

    def gradient(self, gradient: NDArray) -> NDArray:
        coef = gradient[:-1] - np.outer(self.origin, gradient[-1])
        return self._times(self.transposed, coef, gradient[-1])

    def back(self, rotated: NDArray) -> NDArray:
        """The inverse of `parameters`."""
        theta = self._times(self.basis, rotated[:-1], rotated[-1])
        theta[-1] -= np.einsum("j,jk->k", self.origin, theta[:-1])
        return theta
