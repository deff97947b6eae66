"""The solvers' linear algebra. It avoids BLAS, whose idle threads would starve the kernels'."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .._kernels import block_sizes
from .._kernels.linalg import cholesky, vectors
from .._kernels.memory.blocks import aligned_zeros
from .._runtime.threads import count_shares


def dot(a: NDArray, b: NDArray) -> float:
    parts = np.empty(count_shares(a.size, a.size))
    vectors.inner_product(len(parts), a.ravel(), b.ravel(), parts)
    return float(sum(parts.tolist()))


def updater(size: int) -> Callable[[NDArray, float, NDArray, NDArray, NDArray], float]:
    """For flat vectors: set `out` to `x + factor * y`, and return `out . probe`, in one pass."""
    parts = np.empty(n_shares := count_shares(size, size))

    def update(x: NDArray, factor: float, y: NDArray, out: NDArray, probe: NDArray) -> float:
        vectors.combine(n_shares, x, factor, y, out, probe, parts)
        return float(sum(parts.tolist()))

    return update


def plus(x: NDArray, factor: float, y: NDArray) -> NDArray:
    """`x + factor * y`."""
    out, flat = np.empty(x.shape), x.ravel()
    updater(x.size)(flat, float(factor), y.ravel(), out.ravel(), flat)
    return out


def row_lengths(rows: NDArray, units: NDArray, scale: float = 1.0) -> NDArray:
    """Each in its own unit, with no overflow of the squares, nor underflow beside `scale` units."""
    squares = np.einsum("jk,jk->j", rows, rows)
    with np.errstate(over="ignore"):
        lengths = np.sqrt(squares) / units
        doubtful = np.flatnonzero(
            (squares == np.inf) | ((squares < 1e-280) & (scale * units < 1e-100))
        )
        lengths[doubtful] = np.hypot.reduce(rows[doubtful], axis=1) / units[doubtful]
    return lengths


def damping(dtype: np.dtype) -> float:
    """The share of a Gram matrix's diagonal that covers its rounding errors."""
    return 1e-5 if dtype == np.float32 else 1e-12


class Cholesky:
    """Factors of damped semi-definite matrices. Variables with no curvature are held at zero."""

    def __init__(self, matrices: NDArray, size: int) -> None:
        """Factorise the upper triangles in place. They must come from `aligned_zeros`."""
        self.factors = matrices
        diagonals = np.einsum("mjj->mj", matrices[:, :size, :size])
        extra = damping(matrices.dtype) * diagonals
        diagonals += extra
        n_shares = count_shares(
            len(matrices) * size**3 / 6 / block_sizes.MULTIPLY_ADDS_PER_EXP, len(matrices)
        )
        scratch = aligned_zeros(
            (n_shares, block_sizes.CHOLESKY_BLOCK, matrices.shape[2]), matrices.dtype
        )
        floors = np.where(extra > 0, extra / 100, np.inf).astype(matrices.dtype, order="C")
        cholesky.factorise(n_shares, matrices, floors, scratch)

    @classmethod
    def of(cls, matrix: NDArray) -> "Cholesky":
        copy = aligned_zeros((1, *matrix.shape), matrix.dtype)
        copy[0, :, : len(matrix)] = matrix
        return cls(copy, len(matrix))

    def solve(self, right_sides: NDArray) -> NDArray:
        """Solve for each row: with its own factor, or with the only one."""
        rows = np.array(right_sides, self.factors.dtype, order="C", ndmin=2)
        cholesky.solve(count_shares(rows.size * rows.shape[1] / 2, len(rows)), self.factors, rows)
        return rows.reshape(right_sides.shape).astype(np.float64, copy=False)
