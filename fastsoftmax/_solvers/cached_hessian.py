"""The Hessian of a sparse fit at one point, as something cheap to multiply by."""

import numpy as np
from numpy.typing import NDArray

from .._kernels.block_sizes import SHARES_APART, SPARSE_PREFETCH
from .._kernels.linear import cached_hessian as kernel
from .._kernels.memory.blocks import ROW_ALIGNMENT, aligned_zeros, padded
from .._runtime.threads import count_shares
from .problem import Problem

_LINE = ROW_ALIGNMENT // 4


def stored_bytes(n_samples: int, n_classes: int) -> int:
    return 4 * n_samples * padded(n_classes, _LINE)


class CachedHessian:
    """Of the loss, to about five digits. `move_to` says where, and among which parameters."""

    def __init__(self, problem: Problem) -> None:
        self.problem, block, X = problem, problem.block, problem.sparse_rows
        assert X is not None
        (n_samples, n_features), self.n_classes = X.shape, block.n_classes
        step, entries = padded(block.n_classes, _LINE), slice(X.indptr[0], X.indptr[-1])
        ends = X.indptr[1:] - X.indptr[0]
        # The intercept is one more entry in each row.
        # An entry that overflows makes the product NaN, and then it is not used.
        with np.errstate(over="ignore"):
            self.data = np.insert(X.data[entries].astype(np.float32), ends, 1)
        self.places = np.insert(X.indices[entries].astype(np.intp), ends, n_features) * step
        self.places = np.append(self.places, np.zeros(SPARSE_PREFETCH, np.intp))
        self.indptr = np.append(0, ends) + np.arange(n_samples + 1, dtype=np.intp)
        self.masses = (block.masses(slice(None)) * (problem.scale * n_samples)).astype(np.float32)

        work = len(self.data) * step / 8
        n_shares = count_shares(work, len(self.data) // (n_features + 1))
        self.p = aligned_zeros((n_samples, step), np.float32)
        self.v = aligned_zeros((n_features + 1, step), np.float32)
        self.sums = aligned_zeros((n_shares, self.v.size), np.float32)
        self.scratch = aligned_zeros((n_shares, step + SHARES_APART // 4), np.float32)

    def move_to(self, theta: NDArray, free: NDArray) -> None:
        """`free` holds positions in `theta.ravel()`."""
        for rows_in_hand, p in self.problem.probabilities(theta):
            self.p[rows_in_hand, : self.n_classes] = p.T
        rows, classes = np.divmod(free, self.n_classes)
        self.free = rows * self.v.shape[1] + classes
        self.v.fill(0)

    def times(self, direction: NDArray) -> NDArray:
        size = np.abs(direction).max() or 1.0  # scaled, so that float32 cannot underflow
        self.v.ravel()[self.free] = direction / size
        rows = self.data, self.places, self.indptr, self.masses
        kernel.multiply(len(self.sums), *rows, self.p, self.v, self.scratch, self.sums)
        return self.sums.take(self.free, axis=1).sum(axis=0, dtype=np.float64) * (
            size / len(self.masses)
        )
